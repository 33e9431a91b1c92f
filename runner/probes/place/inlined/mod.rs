//! Finds where the inlined copies of a function begin.

mod copy;
mod destructors;

use std::collections::{BTreeMap, BTreeSet};

use copy::Copies;
use destructors::Destructors;

use super::role::Roles;
use crate::symbols::{Body, Code, DebugInfo, Declaration, Sections, Wanted, clones, thunks};

/// Past this many copies, none is probed.
const MOST_COPIES: usize = 2000;

#[derive(Default)]
pub struct Inlined {
    /// The functions that were inlined. One that several units have comes once for each.
    pub functions: Vec<Declaration>,
    pub copies: usize,
    /// The copies that `roles` leaves out.
    pub unseen: usize,
    /// Why copies are unseen, unless it is that the optimizer has hidden their calls.
    pub obstacle: Option<&'static str>,
    pub roles: Roles,
    /// A function was compiled without debug information, so nothing would show its copies.
    pub lacks_debug_info: bool,
}

/// The functions to look for.
pub struct Query<'a> {
    /// As the user wrote it.
    pub name: &'a str,
    pub wanted: Wanted<'a>,
    /// The entries of those that have code of their own.
    pub addresses: &'a BTreeSet<u64>,
    /// The entry of the only one that is meant, if the name could stand for static functions of other files too.
    pub own: Option<u64>,
    /// The thunks and wrappers among `addresses`, each with the function that it holds. Its entry counts that copy.
    pub holders: &'a BTreeMap<u64, String>,
}

impl Inlined {
    /// The error says why the debug information cannot be read.
    pub fn find(code: &Code, query: &Query<'_>) -> Result<Self, String> {
        let Some(sections) = Sections::of(&code.elf)? else {
            let wrappers = code.go_wrappers();
            let copies = code.go_inlined_calls(|name| query.wanted.has(name) && !wrappers.has_inlined(name));
            let copies = copies.saturating_sub(query.holders.len());
            let obstacle = Some("the program was built with `-w` or `-s`, and has no debug information");
            let lacks_debug_info = !code.elf.is_go();
            return Ok(Self { copies, unseen: copies, obstacle, lacks_debug_info, ..Self::default() });
        };
        let found = DebugInfo::new(&sections).and_then(|source| {
            let lacks_debug_info = !code.elf.is_go() && !source.describes(query.addresses)?;
            Ok(Self { lacks_debug_info, ..Self::search(code, &source, query)? })
        });
        found.map_err(|error| format!("it is corrupt: {error}"))
    }

    fn search(code: &Code, source: &DebugInfo<'_>, query: &Query<'_>) -> gimli::Result<Self> {
        let mut origins = source.inlined(&query.wanted)?;
        // What a wrapper or a thunk calls is counted in its place, and to resume a coroutine is no call.
        let wrappers = code.go_wrappers();
        let is_forwarder =
            |symbol: &str| symbol != query.name && (thunks::is_forwarder(symbol) || clones::is_resumed(symbol));
        let is_go = code.elf.is_go();
        origins.retain(|_, (it, _)| {
            !(it.symbol.as_deref().is_some_and(is_forwarder) || is_go && wrappers.has_inlined(&it.name))
        });
        // gcc gives the body of a coroutine no symbol there, only the coroutine's name.
        let coroutines = BTreeSet::from_iter(code.coroutines().into_iter().map(thunks::short_source_name));
        origins.retain(|_, (it, _)| !(it.is_artificial && it.symbol.is_none() && coroutines.contains(&it.name)));
        let destructors = Destructors::among(code, query.addresses);
        // Static functions of different files can share a name.
        if let Some(own) = query.own.filter(|_| !origins.is_empty() && !code.elf.is_go())
            && let Some(own) = source.declarations_at(&[own].into())?.remove(&own)
        {
            origins.retain(|_, (declaration, _)| declaration.is_same(&own));
        }
        let (mut inlined, mut seen) = (Self::default(), BTreeSet::new());
        for unit in BTreeSet::from_iter(origins.values().flat_map(|(_, units)| units)) {
            // The linker keeps one of the units' copies of a template, and may point them all at it.
            for body in source.bodies(*unit, code)?.iter().filter(|body| seen.insert(body.entry)) {
                let mut copies: BTreeMap<_, Vec<usize>> = BTreeMap::new();
                let function_of = |number: usize| origins.get_key_value(&body.scopes[number].origin?);
                let call = |number: usize| {
                    let (origin, (function, _)) = function_of(number).filter(|_| number > 0)?;
                    let is_same =
                        |other: usize| function_of(other).is_some_and(|(_, (it, _))| it.name == function.name);
                    (!destructors.passes_on(code, body, number, function, is_same)).then_some((origin, function))
                };
                for (number, scope) in body.scopes.iter().enumerate() {
                    let Some((origin, function)) = call(number) else { continue };
                    let mut around = std::iter::successors(scope.parent, |parent| body.scopes[*parent].parent);
                    if query.holders.get(&body.entry) == Some(&function.name) && !around.any(|it| call(it).is_some()) {
                        continue;
                    }
                    // gcc splits a function in two, and may inline the rest of a call as if it were another.
                    if Some(scope.call) != copy::position(body, function) {
                        copies.entry(origin).or_default().push(number);
                    }
                }
                for (origin, scopes) in copies {
                    inlined.add(code, body, &origins[origin].0, &scopes);
                }
            }
        }
        if inlined.copies > MOST_COPIES {
            (inlined.unseen, inlined.roles) = (inlined.copies, Roles::new());
            inlined.obstacle = Some("that is too many to probe");
        } else if !code.is_x86_64() {
            inlined.obstacle = Some("the runner reads only x86-64 code");
        }
        Ok(Self { functions: origins.into_values().map(|(function, _)| function).collect(), ..inlined })
    }

    /// Adds the copies of one function in another.
    fn add(&mut self, code: &Code, body: &Body, function: &Declaration, scopes: &[usize]) {
        let has_room = self.copies + scopes.len() <= MOST_COPIES;
        let copies = has_room.then(|| Copies::new(code, body, function, scopes)).flatten();
        for scope in scopes.iter().filter(|scope| copies.as_ref().is_none_or(|copies| copies.is_call(**scope))) {
            let calls = copies.as_ref().map(|copies| copies.calls(code, *scope)).unwrap_or_default();
            self.copies += 1;
            self.unseen += usize::from(calls.is_empty());
            for (address, role) in calls.into_iter().flatten() {
                self.roles.entry(address).or_default().add_call(role);
            }
        }
    }
}
