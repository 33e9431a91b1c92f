//! Notices functions that the compiler or the linker folded into one because their code was the same.
//!
//! A linker leaves both names at one address. gcc may instead leave one function as a jump to the other, and send its
//! callers straight there.

use std::collections::{BTreeMap, BTreeSet};

use super::{same_name, x86};
use crate::format::{Warning, WarningKind};
use crate::problem::listed;
use crate::symbols::{Code, DebugInfo, Sections, Wanted, clones, rust, thunks};

/// The size of `endbr64` and a jump.
const LONGEST_STUB: u64 = 9;

const ADVICE: &str = "to tell them apart, link without `--icf`, and build with gcc's `-fno-ipa-icf`";

#[derive(Default)]
pub struct Folded<'c> {
    /// The symbols of other functions at the probed addresses.
    pub twins: BTreeSet<&'c str>,
    /// The entries that only jump to a twin which is probed too.
    pub stubs: BTreeSet<u64>,
    pub caveats: Vec<Warning>,
}

impl<'c> Folded<'c> {
    pub fn find(code: &'c Code, asked: &Wanted<'_>, addresses: &BTreeSet<u64>) -> Self {
        let mut found = Self::default();
        let names = symbols_at(code, addresses);
        found.twins = twins(code, asked, &names);
        if !found.twins.is_empty() {
            let what = format!("also sees the calls of {}, with the same code", quoted(found.twins.iter().copied()));
            found.caveats.push(Warning::new(WarningKind::ProbeSharesCode, what).advice(ADVICE));
        }
        found.add_stubs(code, &names.into_keys().collect());
        found
    }

    fn add_stubs(&mut self, code: &Code, addresses: &BTreeSet<u64>) {
        let small = code.sizes().filter(|(_, size)| (1..=LONGEST_STUB).contains(size));
        let mut jumps = BTreeMap::from_iter(small.filter_map(|(at, _)| Some((at, x86::only_jumps_to(code, at)?))));
        jumps.retain(|from, to| {
            (addresses.contains(from) || addresses.contains(to)) && code.extent(*to).is_some_and(|it| it.start == *to)
        });
        let ends = BTreeSet::from_iter(jumps.iter().flat_map(|(from, to)| [*from, *to]));
        let symbols = BTreeMap::from_iter(code.names_among(&ends));
        let exports = code.exports();
        // The callers of what a library exports still go to its own symbol.
        jumps.retain(|from, to| {
            let is_other = |it: &str| clones::is_part(it) || thunks::is_forwarder(it) || rust::spellings(it).is_some();
            let is_whole = |at| symbols.get(at).is_some_and(|symbol| !is_other(symbol));
            is_whole(from) && is_whole(to) && !exports.contains(from)
        });
        if jumps.is_empty() {
            return;
        }
        // A function that the source has end with a call is described like any other, and one that was folded is not.
        let declared = same_name::declarations(code, ends);
        jumps.retain(|from, _| !declared.contains_key(from));
        let is_sure = |to: &u64| declared.contains_key(to);
        self.stubs.extend(jumps.iter().filter(|(_, to)| is_sure(to) && addresses.contains(to)).map(|(from, _)| *from));
        self.stubs.retain(|stub| addresses.contains(stub));
        jumps.retain(|from, _| !self.stubs.contains(from));
        let (inward, outward): (Vec<_>, Vec<_>) = jumps.iter().partition(|(_, to)| addresses.contains(to));
        let mut warn = |kind, jumps: &[(&u64, &u64)], sure: String, unsure: String| {
            let warning = match jumps.iter().all(|(_, to)| is_sure(to)) {
                true => Warning::new(kind, sure).advice(ADVICE),
                false => Warning::new(kind, unsure).advice("build with `-g`, which tells that from a tail call"),
            };
            self.caveats.extend((!jumps.is_empty()).then_some(warning));
        };
        let stubs = quoted(inward.iter().map(|(from, _)| symbols[*from]));
        let sure = format!("also sees the calls of {stubs}, which the compiler folded into the same code");
        let unsure =
            format!("also sees the calls of {stubs}, which only jumps to it, and may have been folded into it");
        warn(WarningKind::ProbeSharesCode, &inward, sure, unsure);
        let kept = quoted(outward.iter().map(|(_, to)| symbols[*to]));
        let sure = format!("misses the calls that go straight to {kept}, into which the compiler folded its function");
        let unsure = format!("is on a jump to {kept}, and misses calls if the compiler folded its function into that");
        warn(WarningKind::ProbeMissesCalls, &outward, sure, unsure);
    }
}

/// For a region, whose functions start at `entries`. Instances of one template all hold the region, so they are no twins.
pub fn region_caveat(code: &Code, entries: &BTreeSet<u64>) -> Option<Warning> {
    let names = symbols_at(code, entries);
    let firsts = Vec::from_iter(names.values().filter_map(BTreeSet::first).copied());
    let generic = |symbol: &str| rust::generic(&thunks::short_source_name(symbol));
    let generics = BTreeSet::from_iter(firsts.iter().map(|symbol| generic(symbol)));
    let mut twins = twins(code, &Wanted::new("", false, firsts), &names);
    twins.retain(|twin| !generics.contains(&generic(twin)));
    let shared = names.into_values().find(|symbols| !symbols.is_disjoint(&twins))?;
    let what = format!("sees the passes of all of {}, which share their code", quoted(shared.into_iter()));
    Some(Warning::new(WarningKind::ProbeSharesCode, what).advice(ADVICE))
}

/// Go folds nothing, and its table may spell a name otherwise than its symbol.
fn symbols_at<'c>(code: &'c Code, addresses: &BTreeSet<u64>) -> BTreeMap<u64, BTreeSet<&'c str>> {
    let mut names: BTreeMap<u64, BTreeSet<&str>> = BTreeMap::new();
    for (address, symbol) in code.names_among(addresses).filter(|(at, _)| code.go_source(*at).is_none()) {
        names.entry(address).or_default().insert(symbol);
    }
    names
}

/// The symbols that share an address with one that was asked for, and are no mere aliases of it.
fn twins<'c>(code: &Code, asked: &Wanted<'_>, names: &BTreeMap<u64, BTreeSet<&'c str>>) -> BTreeSet<&'c str> {
    let (mut twins, mut unsure) = (BTreeSet::new(), Vec::new());
    for symbols in names.values().filter(|symbols| symbols.len() > 1) {
        let is_asked = |symbol: &&str| {
            let function = clones::unnumbered(symbol);
            asked.has(symbol) || asked.has(thunks::target(function).as_deref().unwrap_or(function))
        };
        let (own, others): (Vec<&str>, Vec<&str>) = symbols.iter().copied().partition(is_asked);
        let is_new = |other: &&str| own.iter().all(|own| thunks::source_name(own) != thunks::source_name(other));
        let (mangled, plain): (Vec<&str>, Vec<&str>) =
            others.into_iter().filter(|_| !own.is_empty()).filter(is_new).partition(|it| is_mangled(it));
        twins.extend(mangled);
        unsure.extend((!plain.is_empty()).then_some((own, plain)));
    }
    // In C, only debug information tells a second function from a second name.
    let all = unsure.iter().flat_map(|(own, plain)| own.iter().chain(plain));
    let all = BTreeSet::from_iter(all.map(|it| clones::unnumbered(it)));
    let read = || {
        let sections = Sections::of(&code.elf).ok()??;
        let source = DebugInfo::new(&sections).ok()?;
        Some((source.defined(&all).ok()?, source.own_units >= code.c_files()))
    };
    let (defined, is_whole) = if all.is_empty() { None } else { read() }.unwrap_or_default();
    let is_defined = |symbol: &&&str| defined.contains(clones::unnumbered(symbol));
    for (own, plain) in &unsure {
        let functions =
            BTreeSet::from_iter(own.iter().chain(plain).filter(is_defined).map(|it| clones::unnumbered(it)));
        let is_twin = |other: &&&str| match functions.len() {
            1 if is_whole => false,
            2.. if is_defined(other) => true,
            _ => !own.iter().any(|own| is_alias(own, other)),
        };
        twins.extend(plain.iter().filter(is_twin));
    }
    twins
}

/// Whether two symbols are spelled as a C library spells the names of one function: as `malloc` and `__libc_malloc`.
fn is_alias(own: &str, other: &str) -> bool {
    let is_reserved = |symbol: &str| symbol.starts_with("__") || symbol.starts_with("_IO_");
    let [own_stem, other_stem] = [own, other].map(|it| it.trim_start_matches('_').trim_end_matches("64"));
    is_reserved(other)
        || is_reserved(own) && own.contains(other_stem)
        || own_stem.eq_ignore_ascii_case(other_stem) && !own_stem.ends_with('_')
}

fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

fn quoted<'a>(symbols: impl Iterator<Item = &'a str>) -> String {
    listed(BTreeSet::from_iter(symbols.map(|symbol| format!("`{}`", thunks::source_name(symbol)))).into_iter())
}
