//! Keeps a call from counting twice, or not at all, where it goes through code that the compiler put before a function:
//! a C++ thunk, a variant of a constructor or destructor, a Rust shim, or a Go wrapper.
//!
//! If that code passes the call on, it gets no probe. If the function was inlined into it, it is one more entry.

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::{FlowControl, Instruction};

use super::flow::FlowGraph;
use super::x86;
use crate::format::{Warning, WarningKind};
use crate::problem::listed;
use crate::symbols::thunks::{self, Destructor};
use crate::symbols::{Code, Wanted, Wrappers, clones, go_names, rust};

#[derive(Default)]
pub struct Forwarders {
    /// The entries that only pass calls on.
    pub dropped: BTreeSet<u64>,
    /// The functions that they lead to, where those were not named.
    pub added: BTreeMap<u64, String>,
    /// The entries that hold an inlined copy of their function, with its name.
    pub holders: BTreeMap<u64, String>,
    pub caveats: Vec<Warning>,
}

/// The function that a Go wrapper stands for.
enum Wrapped {
    Called(u64),
    Inlined(String),
}

impl Forwarders {
    /// `addresses` are the entries that `name` selects.
    pub fn find(code: &Code, name: &str, is_glob: bool, addresses: &BTreeSet<u64>) -> Self {
        let mut found = Self::default();
        let mut functions: BTreeMap<String, Vec<(u64, &str)>> = BTreeMap::new();
        for (address, symbol) in
            code.names_among(addresses).filter(|(_, it)| it.starts_with("_Z") || it.starts_with("_R"))
        {
            functions.entry(thunks::source_name(symbol)).or_default().push((address, clones::original(symbol)));
        }
        functions.iter().for_each(|(function, variants)| found.add_variants(code, function, variants));
        if code.elf.is_go() {
            found.add_wrappers(code, name, is_glob, addresses);
        }
        found
    }

    /// `variants` are the entries and symbols of one `function` of C++ or Rust.
    fn add_variants(&mut self, code: &Code, function: &str, variants: &[(u64, &str)]) {
        let mut is_unsure = false;
        for address in BTreeSet::from_iter(variants.iter().map(|(address, _)| *address)) {
            let symbols = Vec::from_iter(variants.iter().filter(|(at, _)| *at == address).map(|(_, symbol)| *symbol));
            let only_forwards = symbols.iter().all(|symbol| thunks::is_forwarder(symbol));
            // A clone that calls its original recurses, and so does an instance of a Rust generic that calls another.
            let others = variants.iter().filter(|(_, symbol)| !symbols.contains(symbol));
            let others = BTreeSet::from_iter(others.map(|(address, _)| *address));
            if !only_forwards && (others.is_empty() || rust::spellings(symbols[0]).is_some()) {
                continue;
            }
            let leads_to_other = |it: &Instruction| match x86::target(code, it) {
                Some(target) => others.contains(&target) || code.import_at(target).as_deref() == Some(function),
                None => code.import_in(it.ip_rel_memory_address()).as_deref() == Some(function),
            };
            let forwards = if others.is_empty() { Some(false) } else { always_reaches(code, address, leads_to_other) };
            is_unsure |= forwards.is_none() && only_forwards;
            if forwards.unwrap_or(only_forwards) {
                self.dropped.insert(address);
            } else if only_forwards || symbols.iter().all(|it| thunks::destructor(it) == Some(Destructor::Complete)) {
                self.holders.insert(address, thunks::short_source_name(symbols[0]));
            }
        }
        if is_unsure {
            let what = format!("misses the calls of `{function}` through any thunk into which it was inlined");
            self.caveats.push(Warning::new(WarningKind::ProbeMissesCalls, what).advice("build with `-fno-inline`"));
        }
    }

    fn add_wrappers(&mut self, code: &Code, name: &str, is_glob: bool, addresses: &BTreeSet<u64>) {
        let (wrappers, asked) = (code.go_wrappers(), Wanted::new(name, is_glob, []));
        let has_others = addresses.iter().any(|address| !wrappers.has_entry(*address));
        let mut wider = BTreeSet::new();
        for &first in addresses.iter().filter(|address| wrappers.has_entry(**address)) {
            let wrapper = name_at(code, first);
            let Some((last, wrapped)) = unwrap(code, &wrappers, first) else {
                if is_glob && has_others {
                    self.dropped.insert(first);
                } else if !is_glob && is_method(&wrapper) {
                    let what = format!("is on `{wrapper}`, a wrapper that only calls through an interface go to");
                    let advice = "probe the method that it leads to";
                    self.caveats.push(Warning::new(WarningKind::ProbeMissesCalls, what).advice(advice));
                }
                continue;
            };
            let (function, is_asked) = match wrapped {
                Wrapped::Called(body) => {
                    self.dropped.insert(first);
                    self.added.insert(body, name_at(code, body));
                    (name_at(code, body), addresses.contains(&body))
                }
                Wrapped::Inlined(function) => {
                    self.dropped.extend((last != first).then_some(first));
                    self.added.insert(last, name_at(code, last));
                    self.added.extend(code.variants(&function).into_iter().filter(|(at, _)| !wrappers.has_entry(*at)));
                    self.holders.insert(last, function.clone());
                    let is_asked = asked.has(&function);
                    (function, is_asked)
                }
            };
            if !is_asked
                && (!go_names::is_same_function(&wrapper, &function) || is_glob && go_names::has_types(&wrapper))
            {
                wider.insert(format!("`{function}`"));
            }
        }
        if !wider.is_empty() {
            let what = format!("sees every call of {}, since `{name}` is only a wrapper", listed(wider.into_iter()));
            self.caveats
                .push(Warning::new(WarningKind::ProbeSharesCode, what).advice("probe a caller to tell them apart"));
        } else if !is_glob && go_names::has_types(name) {
            let what = format!("sees the calls of every instance with the shape of `{name}`, which share its code");
            let advice =
                "types with one underlying type have one shape, and so have all pointers; a caller tells them apart";
            self.caveats.push(Warning::new(WarningKind::ProbeSharesCode, what).advice(advice));
        }
    }
}

/// Whether every call of the function at `entry` that returns has made a call or jump that `is_sought`. Recursion has a
/// way out that does not. `None` if the code cannot be read.
fn always_reaches(code: &Code, entry: u64, is_sought: impl Fn(&Instruction) -> bool) -> Option<bool> {
    use FlowControl::{Call, IndirectBranch, IndirectCall, UnconditionalBranch};
    let flow = FlowGraph::of(code, entry).ok()?;
    let sought = flow.select(|it| {
        matches!(it.flow_control(), Call | IndirectCall | UnconditionalBranch | IndirectBranch) && is_sought(it)
    });
    let reached = flow.after([flow.entry], &sought);
    Some(!reached.is_disjoint(&sought) && (&reached - &sought).is_disjoint(&flow.exits))
}

/// Follows wrappers from `entry` to a function of the source. It gives the last of them too.
fn unwrap(code: &Code, wrappers: &Wrappers<'_>, mut entry: u64) -> Option<(u64, Wrapped)> {
    /// From a pointer to a value, to an embedded field, to a shape, to assembly.
    const LONGEST_CHAIN: usize = 8;
    for _ in 0..LONGEST_CHAIN {
        match wrapped_by(code, wrappers, entry)? {
            Wrapped::Called(next) if wrappers.has_entry(next) => entry = next,
            wrapped => return Some((entry, wrapped)),
        }
    }
    None
}

/// A wrapper has its function's identifier, which tells that from the runtime's helpers that it calls too.
fn wrapped_by(code: &Code, wrappers: &Wrappers<'_>, entry: u64) -> Option<Wrapped> {
    let (identifier, extent) = (go_names::identifier(&name_at(code, entry)), code.extent(entry)?);
    let is_namesake = |name: &str| go_names::identifier(name) == identifier;
    x86::function_at(code, entry).ok()?.iter().find_map(|it| {
        let frames = code.go_frames(it.ip());
        match frames.iter().rev().skip(1).find(|frame| !wrappers.has_inlined(&frame.function)) {
            Some(frame) => is_namesake(&frame.function).then(|| Wrapped::Inlined(frame.function.to_string())),
            None => x86::target(code, it)
                .filter(|target| !extent.contains(target) && is_namesake(&name_at(code, *target)))
                .map(Wrapped::Called),
        }
    })
}

fn name_at(code: &Code, address: u64) -> String {
    code.go_frames(address).pop().map(|frame| frame.function.into_owned()).unwrap_or_default()
}

/// Whether a wrapper has the name of a method, and not one that shows what it is, such as `main.T.Close-fm`.
fn is_method(wrapper: &str) -> bool {
    let plain = go_names::generic(wrapper);
    let is_generated = plain.starts_with("type") && plain.contains(".eq.")
        || plain.ends_with("-fm")
        || [".func", ".gowrap", ".deferwrap"].iter().any(|word| plain.contains(word));
    !is_generated && plain.rsplit('/').next().is_some_and(|name| name.matches('.').count() == 2)
}
