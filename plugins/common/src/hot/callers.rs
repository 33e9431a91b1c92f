//! The inclusive values of functions, and which of them say something that no other row does.

use std::collections::HashMap;

use runner_sdk::{Function, Map, Profile};

/// Two values are as good as one if the smaller is this share of the larger.
const NEARLY_ALL: f64 = 0.95;

/// A function in all the profiles that are compared.
struct Caller<'a, const N: usize> {
    function: &'a Function,
    inclusive: [f64; N],
    own: f64,
    /// It is the outermost frame of a stack.
    is_entry: bool,
    /// The last stack that was added, so that a recursion counts once.
    stack: Option<(usize, usize)>,
}

/// Each function's value with that of its callees, in each profile. A function is left out if that is hardly more than
/// its own value, or than that of one callee which nothing else calls, unless the program calls a library there.
pub fn inclusive<const N: usize>(profiles: [&Profile; N]) -> Map<[f64; N]> {
    let mut callers = Map::<Caller<N>>::new();
    // By caller and callee. Only a callee's outermost frame counts.
    let mut calls = HashMap::<(usize, usize), f64>::new();
    for (side, profile) in profiles.into_iter().enumerate() {
        let ids = Vec::from_iter(profile.functions.iter().map(|function| {
            let entry = callers.entry(function.label());
            let id = entry.index();
            entry.or_insert(Caller { function, inclusive: [0.0; N], own: 0.0, is_entry: false, stack: None });
            id
        }));
        for (number, stack) in profile.stacks.iter().enumerate() {
            let mut previous = None;
            for id in profile.charged(stack).iter().filter_map(|at| ids.get(*at).copied()) {
                let caller = &mut callers[id];
                caller.is_entry |= previous.is_none();
                if caller.stack.replace((side, number)) != Some((side, number)) {
                    caller.inclusive[side] += stack.value;
                    if let Some(previous) = previous {
                        *calls.entry((previous, id)).or_default() += stack.value;
                    }
                }
                previous = Some(id);
            }
            if let Some(last) = previous {
                callers[last].own += stack.value;
            }
        }
    }
    let totals = Vec::from_iter(callers.values().map(|caller| caller.inclusive.iter().sum::<f64>()));
    let mut is_shown = Vec::from_iter(callers.values().zip(&totals).map(|(it, total)| it.own < NEARLY_ALL * total));
    for ((outer, inner), value) in calls {
        let (caller, callee) = (&callers[outer], &callers[inner]);
        let leaves_program = !caller.is_entry && !is_of_system(caller.function) && is_of_system(callee.function);
        is_shown[outer] &= leaves_program || value < NEARLY_ALL * totals[outer].max(totals[inner]);
    }
    let shown = callers.into_iter().zip(is_shown).filter(|(_, is_shown)| *is_shown);
    shown.map(|((label, caller), _)| (label, caller.inclusive)).collect()
}

fn is_of_system(function: &Function) -> bool {
    function.kernel || function.binary.as_ref().is_some_and(|it| it.starts_with("/lib") || it.starts_with("/usr/lib"))
}
