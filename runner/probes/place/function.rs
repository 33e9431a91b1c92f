//! From the name in a `uprobe` place to all the code that its calls run.

use std::collections::{BTreeMap, BTreeSet};

use super::folded::Folded;
use super::forwarders::Forwarders;
use super::inlined::{Inlined, Query};
use super::role::Roles;
use super::{coroutines, ifunc, merged, recursion, same_name, simd, x86};
use crate::format::{Warning, WarningKind};
use crate::plan::Probe;
use crate::problem::Problem;
use crate::symbols::{Code, Declaration, Glob, Wanted, rust};

const MOST_MATCHES: usize = 1000;

#[derive(Clone, Default)]
pub struct Function {
    /// The entry addresses.
    pub addresses: BTreeSet<u64>,
    /// The names at those addresses, if the place stands for several symbols.
    pub matches: BTreeMap<u64, String>,
    /// The implementations of each function that is picked at load time, of which one may hand a call on to another.
    pub implementations: Vec<BTreeSet<u64>>,
    /// The breakpoints that count inlined calls.
    pub inlined: Roles,
    pub caveats: Vec<Warning>,
}

pub fn is_glob(code: &Code, name: &str) -> bool {
    name.replace("(*", "").contains(['*', '?']) && !code.has_function(name)
}

/// Whether the file has any code under a name, other than inlined copies.
pub fn has_code(code: &Code, name: &str) -> bool {
    if is_glob(code, name) {
        let glob = Glob::new(name);
        return !code.matching(name).is_empty() || code.resolvers().any(|(_, symbol)| glob.matches(symbol));
    }
    code.has_function(name) || code.resolver(name).is_some() || !code.orphaned_copies(name).is_empty()
}

impl Function {
    /// Inlined copies are searched for only if it `is_measured`, and probed only if its calls are to be counted.
    pub fn find(code: &Code, probe: &Probe, is_measured: bool, is_counted: bool) -> Result<Self, Problem> {
        let (binary, name) = probe.parts();
        let is_glob = is_glob(code, name);
        let mut own = if is_glob { Self::matching } else { Self::named }(code, probe, is_measured);
        // A copy takes other arguments than the source says, which matters only to a program that reads them.
        if own.is_err()
            && is_measured
            && !is_glob
            && let copies = code.orphaned_copies(name)
            && !copies.is_empty()
        {
            let caveats = same_name::check_one(code, binary, name, &copies)?.into_iter().collect();
            own = Ok(Self { caveats, ..Self::of(copies) });
        }
        if !is_measured || name.starts_with("0x") || own.is_err() && has_code(code, name) {
            return own;
        }
        let asked = Wanted::new(name, is_glob, []);
        let mut addresses = own.as_ref().map(|own| own.addresses.clone()).unwrap_or_default();
        let forwarders = Forwarders::find(code, name, is_glob, &addresses);
        addresses.extend(forwarders.added.keys());
        addresses.retain(|address| !forwarders.dropped.contains(address));
        let picked = BTreeSet::from_iter(own.iter().flat_map(|own| &own.implementations).flatten().copied());
        let folded = Folded::find(code, &asked, &(&addresses - &picked));
        addresses.retain(|address| !folded.stubs.contains(address));

        let Forwarders { holders, added, caveats, .. } = forwarders;
        let symbols = code.names_among(&addresses).map(|(_, symbol)| symbol).filter(|it| !folded.twins.contains(it));
        let wanted = Wanted::new(name, is_glob, symbols.chain(holders.values().map(String::as_str)));
        let is_rust = code.names_among(&addresses).any(|(_, symbol)| rust::spellings(symbol).is_some());
        let is_one = !is_glob && !is_rust && folded.twins.is_empty() && picked.is_empty();
        let first = addresses.iter().copied().find(|address| is_one && !holders.contains_key(address));
        let found = Inlined::find(code, &Query { name, wanted, addresses: &addresses, own: first, holders: &holders });

        let own = own.map(|own| own.with_entries(addresses, added));
        let mut function = Self::with_inlined(own, code, probe, &found, is_counted)?;
        let inlined = found.as_ref().map_or(&[][..], |inlined| &inlined.functions);
        function.caveats.extend(caveats.into_iter().chain(folded.caveats));
        function.caveats.extend(merged::caveat(code, name, &asked, &function.addresses));
        function.caveats.extend(coroutines::caveat(code, probe, &function.addresses, inlined));
        function.caveats.extend((is_glob && name.ends_with("operator*")).then(|| {
            let what = format!("takes `{name}` for a glob over all operators, since no symbol has that name");
            Warning::new(WarningKind::ProbeSharesCode, what).advice("for `operator*` alone, write its mangled name")
        }));
        function.caveats.extend(simd::caveat(code, &function.addresses));
        function.caveats.extend(is_counted.then(|| recursion::caveat(code, &function.addresses)).flatten());
        Ok(function)
    }

    /// `added` names the `addresses` that it did not have.
    fn with_entries(mut self, addresses: BTreeSet<u64>, added: BTreeMap<u64, String>) -> Self {
        added.into_iter().for_each(|(address, name)| _ = self.matches.entry(address).or_insert(name));
        self.matches.retain(|address, _| addresses.contains(address));
        Self { addresses, ..self }
    }

    /// Adds the inlined copies to a function's `own` code, or makes a function of them if it has none.
    fn with_inlined(
        own: Result<Self, Problem>,
        code: &Code,
        probe: &Probe,
        found: &Result<Inlined, String>,
        is_counted: bool,
    ) -> Result<Self, Problem> {
        let (_, name) = probe.parts();
        let inlined = match found {
            Ok(inlined) if inlined.copies > 0 => inlined,
            Ok(inlined) => return own.map(|own| own.warn_if_no_debug_info(code, name, inlined)),
            Err(why) => {
                let what = format!("cannot look for inlined copies in the debug information: {why}");
                let own = own.map_err(|unknown| unknown.output(&what))?;
                return Ok(own.misses_inlined(what, "its calls leave out any that were inlined"));
            }
        };
        let obstacle = inlined.obstacle.unwrap_or("unrolling, vectorizing or merging has hidden the calls");
        let only = format!("`{}` exists only as {}", probe.place, copies(inlined.copies));
        let own = match own {
            Ok(own) => own,
            Err(_) if !is_counted => {
                let problem = Problem::input(format!("{only}, with no return to see"));
                return Err(problem.help("use `uprobe` with `count`, or time a `region` of its lines"));
            }
            Err(_) if inlined.roles.is_empty() => {
                return Err(Problem::input(format!("{only}: {obstacle}")).help(NO_INLINING));
            }
            Err(_) if is_glob(code, name) || code.elf.is_go() => Self::default(),
            Err(_) => Self::only_inlined(probe, inlined)?,
        };
        if !is_counted {
            let what = format!("does not see the calls that go to {} of `{name}`", copies(inlined.copies));
            return Ok(own.misses_inlined(what, "`uprobe` with `count` sees them, and a `region` can time them"));
        }
        let mut own = Self { inlined: inlined.roles.clone(), ..own };
        if inlined.unseen > 0 {
            let what = format!("does not see the calls that go to {} of `{name}`: {obstacle}", copies(inlined.unseen));
            own = own.misses_inlined(what, NO_INLINING);
        }
        if let counted @ 1.. = inlined.copies - inlined.unseen {
            let what = format!(
                "includes {} of `{name}`, so its count is off where the optimizer merged, moved or removed calls",
                copies(counted)
            );
            own.caveats.push(Warning::new(WarningKind::ProbeCountsInlined, what).advice(NO_INLINING));
        }
        Ok(own)
    }

    fn of(named: impl IntoIterator<Item = (u64, String)>) -> Self {
        let matches = BTreeMap::from_iter(named);
        Self { addresses: matches.keys().copied().collect(), matches, ..Self::default() }
    }

    fn misses_inlined(mut self, what: String, advice: &'static str) -> Self {
        self.caveats.push(Warning::new(WarningKind::ProbeMissesInlined, what).advice(advice));
        self
    }

    /// A library's exports and IFUNC implementations need no warning, since outside callers cannot inline them.
    fn warn_if_no_debug_info(self, code: &Code, name: &str, inlined: &Inlined) -> Self {
        let plain = self.implementations.iter().fold(self.addresses.clone(), |rest, picked| &rest - picked);
        if !inlined.lacks_debug_info || plain.is_empty() || code.are_exported(&plain) {
            return self;
        }
        let what = format!("misses any calls of `{name}` that were inlined, which only debug information would show");
        self.misses_inlined(what, "build with `-g`, or in Cargo with `debug = 1`; neither changes the code")
    }

    /// Adds the implementations that the code at `resolver` picks from.
    fn add_picked(&mut self, code: &Code, resolver: u64, name: &str) -> Result<(), Problem> {
        let picked = ifunc::implementations(code, resolver, name)?;
        self.implementations.push(picked.keys().copied().collect());
        self.addresses.extend(picked.keys());
        self.matches.extend(picked);
        Ok(())
    }

    /// A user's own program, which is not `is_measured`, may read arguments, and variants and thunks take others.
    fn named(code: &Code, probe: &Probe, is_measured: bool) -> Result<Self, Problem> {
        let (binary, name) = probe.parts();
        if let Some(resolver) = code.resolver(name) {
            let mut function = Self::default();
            function.add_picked(code, resolver, name)?;
            function.caveats.extend(ifunc::shared_code_caveat(code, &[resolver].into(), &function.addresses));
            return Ok(function);
        }
        let given = name.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let mut entries = if is_measured && given.is_none() { code.variants(name) } else { BTreeMap::new() };
        let address = match (entries.keys().next().map_or_else(|| code.address(name), |first| Ok(*first)), given) {
            (Err(unknown), Some(address)) => {
                x86::check_start(code, address, binary).ok_or(unknown)?.map(|()| address)?
            }
            (address, _) => address?,
        };
        if given.is_some() {
            return Ok(Self { addresses: [address].into(), ..Self::default() });
        }
        entries.entry(address).or_insert_with(|| name.to_owned());
        let addresses = BTreeSet::from_iter(entries.keys().copied());
        // The whole copies that the optimizer made of a function take some of its calls.
        let mut copies = code.copies_of(&Vec::from_iter(code.names_among(&addresses).map(|(_, symbol)| symbol)));
        copies.retain(|address, _| !addresses.contains(address));
        let caveats = same_name::keep_own(code, address, &mut copies).into_iter().collect();
        entries.extend(copies);
        if is_measured {
            entries.extend(code.thunks_of(&addresses).into_iter().chain(code.go_closure_copies(address)));
        }
        if entries.len() == 1 {
            return Ok(Self { addresses, ..Self::default() });
        }
        Ok(Self { caveats, ..Self::of(entries) })
    }

    fn matching(code: &Code, probe: &Probe, is_measured: bool) -> Result<Self, Problem> {
        let (binary, glob) = probe.parts();
        let mut function = Self::of(code.matching(glob));
        let count = function.addresses.len();
        if count > MOST_MATCHES {
            return Err(Problem::input(format!("`{glob}` matches {count} functions of {binary}"))
                .help(format!("narrow it to at most {MOST_MATCHES}")));
        }
        let pattern = Glob::new(glob);
        let resolvers = BTreeMap::from_iter(code.resolvers().filter(|(_, symbol)| pattern.matches(symbol)));
        let unseen = resolvers.iter().filter_map(|(resolver, name)| function.add_picked(code, *resolver, name).err());
        let unseen = Vec::from_iter(unseen);
        if function.addresses.is_empty() {
            let none = Problem::input(format!("no function of {binary} matches `{glob}`"))
                .help("a glob is matched against the whole of each name, without C++'s parameters");
            return Err(unseen.into_iter().next().unwrap_or(none));
        }
        let leaves_out =
            |why: Problem| Warning::new(WarningKind::ProbeMissesCalls, format!("leaves out a match: {why}"));
        function.caveats.extend(unseen.into_iter().map(leaves_out));
        let picked = function.implementations.iter().flatten().copied().collect();
        function.caveats.extend(ifunc::shared_code_caveat(code, &resolvers.into_keys().collect(), &picked));
        if is_measured {
            let thunks = code.thunks_of(&function.addresses);
            function.addresses.extend(thunks.keys());
            function.matches.extend(thunks);
        }
        Ok(function)
    }

    /// For a name with no code of its own. Fails if it stands for several functions.
    fn only_inlined(probe: &Probe, inlined: &Inlined) -> Result<Self, Problem> {
        let (binary, name) = probe.parts();
        let place = |it: &Declaration| format!("{}:{}", it.file.display(), it.line);
        let places = BTreeSet::from_iter(inlined.functions.iter().map(place));
        if places.len() > 1 {
            let places = Vec::from_iter(places);
            return Err(Problem::input(format!("{binary} has {} inlined functions named `{name}`", places.len()))
                .help(format!("add C++'s parameters, or count a `region` in one of them: {}", places.join(", "))));
        }
        Ok(Self::default())
    }
}

const NO_INLINING: &str = "for an exact count, build with the function marked as never to be inlined";

fn copies(count: usize) -> String {
    if count == 1 { "an inlined copy".to_owned() } else { format!("{count} inlined copies") }
}
