//! From the name in a `uprobe` place to all the code that its calls run.

use std::collections::{BTreeMap, BTreeSet};

use super::inlined::Inlined;
use super::role::Roles;
use super::{ifunc, same_name, x86};
use crate::format::{Warning, WarningKind};
use crate::plan::Probe;
use crate::problem::Problem;
use crate::symbols::{Code, Declaration};

const MOST_MATCHES: usize = 1000;

#[derive(Clone, Default)]
pub struct Function {
    /// The entry addresses.
    pub addresses: BTreeSet<u64>,
    /// The names at those addresses, if the place stands for several symbols.
    pub matches: Vec<String>,
    /// The addresses are implementations of one function, of which one may hand a call on to another.
    pub is_ifunc: bool,
    /// The breakpoints that count inlined calls.
    pub inlined: Roles,
    pub caveats: Vec<Warning>,
}

impl Function {
    /// Inlined copies are searched for only if it `is_measured`, and probed only if its calls are to be counted.
    pub fn find(code: &Code, probe: &Probe, is_measured: bool, is_counted: bool) -> Result<Self, Problem> {
        let (binary, name) = probe.parts();
        let is_glob = name.replace("(*", "").contains(['*', '?']) && !code.has_function(name);
        let mut own = if is_glob { Self::matching(code, probe) } else { Self::named(code, probe) };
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
        let has_code = || if is_glob { !code.matching(name).is_empty() } else { code.has_function(name) };
        if !is_measured || name.starts_with("0x") || own.is_err() && has_code() {
            return own;
        }
        let none = BTreeSet::new();
        let found = Inlined::find(code, name, is_glob, own.as_ref().map_or(&none, |own| &own.addresses));
        let inlined = match &found {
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
            Err(_) if is_glob => Self::default(),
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
        let (addresses, matches) = named.into_iter().unzip();
        Self { addresses, matches, ..Self::default() }
    }

    fn misses_inlined(mut self, what: String, advice: &'static str) -> Self {
        self.caveats.push(Warning::new(WarningKind::ProbeMissesInlined, what).advice(advice));
        self
    }

    /// A library's exports and IFUNC implementations need no warning, since outside callers cannot inline them.
    fn warn_if_no_debug_info(self, code: &Code, name: &str, inlined: &Inlined) -> Self {
        if !inlined.lacks_debug_info || self.is_ifunc || code.are_exported(&self.addresses) {
            return self;
        }
        let what = format!("misses any calls of `{name}` that were inlined, which only debug information would show");
        self.misses_inlined(what, "build with `-g`, or in Cargo with `debug = 1`; neither changes the code")
    }

    fn named(code: &Code, probe: &Probe) -> Result<Self, Problem> {
        let (binary, name) = probe.parts();
        if let Some(resolver) = code.resolver(name) {
            let mut function = Self { is_ifunc: true, ..Self::of(ifunc::implementations(code, resolver, name)?) };
            function.caveats.extend(ifunc::shared_code_caveat(code, resolver, &function.addresses));
            return Ok(function);
        }
        let given = name.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let address = match (code.address(name), given) {
            (Err(unknown), Some(address)) => {
                x86::check_start(code, address, binary).ok_or(unknown)?.map(|()| address)?
            }
            (address, _) => address?,
        };
        // The whole copies that the optimizer made of a function take some of its calls.
        let mut copies = if given.is_some() { BTreeMap::new() } else { code.copies_of(&code.names_at(address)) };
        copies.remove(&address);
        let caveats = same_name::keep_own(code, address, &mut copies).into_iter().collect();
        if copies.is_empty() {
            return Ok(Self { addresses: [address].into(), ..Self::default() });
        }
        Ok(Self { caveats, ..Self::of(std::iter::once((address, name.to_owned())).chain(copies)) })
    }

    fn matching(code: &Code, probe: &Probe) -> Result<Self, Problem> {
        let (binary, glob) = probe.parts();
        let matches = code.matching(glob);
        match matches.len() {
            0 => Err(Problem::input(format!("no function of {binary} matches `{glob}`"))
                .help("a glob is matched against the whole of each name, without C++'s parameters")),
            1..=MOST_MATCHES => Ok(Self::of(matches)),
            count => Err(Problem::input(format!("`{glob}` matches {count} functions of {binary}"))
                .help(format!("narrow it to at most {MOST_MATCHES}"))),
        }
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
