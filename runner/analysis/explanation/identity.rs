//! Finds what has become of the functions that only one side has. One that was renamed is joined with its new name. One
//! that was inlined, split or merged gives its time to its caller.

use indexmap::IndexMap;

use super::stacks::Stacks;

/// Functions whose times are this near each other are taken for one, even where there are other candidates.
const SIMILAR: f64 = 0.75;
/// A function was made of its caller's code if the caller has lost this share of the function's time.
const INLINED: f64 = 0.25;

/// A function of one side.
#[derive(Clone, Copy)]
struct Lone {
    function: usize,
    side: usize,
    time: f64,
    /// The caller under which it has most of that time, and its depth there.
    caller: Option<usize>,
    depth: usize,
}

/// Functions with less than `least` seconds cannot be a cause, and sampling may have missed them on the other side.
pub fn match_functions(stacks: &mut Stacks, least: f64) {
    let mut decided = vec![false; stacks.functions.len()];
    // Callers come first, since a callee is matched under its caller.
    loop {
        let mut lone = lone_functions(stacks);
        lone.retain(|it| it.time >= least && !decided[it.function]);
        let Some(first) = lone.iter().min_by_key(|it| it.depth).copied() else { return };
        lone.retain(|it| it.caller == first.caller);
        lone.iter().for_each(|it| decided[it.function] = true);
        match_siblings(stacks, lone);
    }
}

fn match_siblings(stacks: &mut Stacks, siblings: Vec<Lone>) {
    let (mut old, mut new): (Vec<Lone>, Vec<Lone>) = siblings.into_iter().partition(|it| it.side == 0);
    while let Some((before, after)) = renamed(stacks, &old, &new) {
        let (before, after) = (old.swap_remove(before).function, new.swap_remove(after).function);
        stacks.functions[after][0] = stacks.functions[before][0].take();
        let frames = stacks.all.iter_mut().flat_map(|stack| &mut stack.frames);
        frames.filter(|(function, _)| *function == before).for_each(|(function, _)| *function = after);
    }
    let is_rearranged = !old.is_empty() && !new.is_empty();
    let folded = Vec::from_iter(old.iter().chain(&new).filter(|it| it.caller.is_some()));
    let folded = Vec::from_iter(folded.into_iter().filter(|it| is_rearranged || is_inlined(stacks, it)));
    for stack in &mut stacks.all {
        stack.frames.retain(|(function, _)| !folded.iter().any(|it| it.function == *function));
    }
}

/// The positions of the likeliest pair.
fn renamed(stacks: &Stacks, old: &[Lone], new: &[Lone]) -> Option<(usize, usize)> {
    let last_word = |it: &Lone| stacks.name(it.function).rsplit([':', '.', '/']).next();
    let likeness = |&(before, after): &(usize, usize)| {
        let (before, after) = (&old[before], &new[after]);
        f64::from(u8::from(last_word(before) == last_word(after)))
            + before.time.min(after.time) / before.time.max(after.time)
    };
    let pairs = (0..old.len()).flat_map(|before| (0..new.len()).map(move |after| (before, after)));
    let best = pairs.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    (likeness(&best) >= SIMILAR || old.len() == 1 && new.len() == 1).then_some(best)
}

/// Whether the rest of its caller has less time on the function's side.
fn is_inlined(stacks: &Stacks, lone: &Lone) -> bool {
    let own = stacks.all.iter().filter(|stack| stack.frames.last().map(|(function, _)| *function) == lone.caller);
    let lost: f64 = own.map(|stack| if stack.side == lone.side { -stack.mean } else { stack.mean }).sum();
    lost >= INLINED * lone.time
}

fn lone_functions(stacks: &Stacks) -> Vec<Lone> {
    let mut calls = IndexMap::<usize, Vec<Lone>>::new();
    for stack in &stacks.all {
        for (depth, &(function, _)) in stack.frames.iter().enumerate() {
            if stacks.functions[function][1 - stack.side].is_none() {
                let caller = depth.checked_sub(1).map(|outer| stack.frames[outer].0);
                let known = calls.entry(function).or_default();
                match known.iter_mut().find(|it| it.caller == caller) {
                    Some(known) => known.time += stack.mean,
                    None => known.push(Lone { function, side: stack.side, time: stack.mean, caller, depth }),
                }
            }
        }
    }
    let summed = |calls: Vec<Lone>| {
        let time = calls.iter().map(|it| it.time).sum();
        Some(Lone { time, ..calls.into_iter().max_by(|a, b| a.time.total_cmp(&b.time))? })
    };
    calls.into_values().filter_map(summed).collect()
}
