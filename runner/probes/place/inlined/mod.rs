//! Finds where the inlined copies of a function begin.

mod copy;

use std::collections::{BTreeMap, BTreeSet};

use copy::Copies;

use super::role::Roles;
use crate::symbols::{Body, Code, DebugInfo, Declaration, Sections, Wanted};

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

impl Inlined {
    /// `addresses` are the functions that `name` stands for and that have code of their own. The error says why
    /// the debug information cannot be read.
    pub fn find(code: &Code, name: &str, is_glob: bool, addresses: &BTreeSet<u64>) -> Result<Self, String> {
        let wanted = Wanted::new(name, is_glob, code.names_among(addresses).map(|(_, symbol)| symbol));
        let Some(sections) = Sections::of(&code.elf)? else {
            let copies = code.go_inlined_calls(|name| wanted.has(name));
            let obstacle = Some("the program was built with `-w` or `-s`, and has no debug information");
            let lacks_debug_info = !code.elf.is_go();
            return Ok(Self { copies, unseen: copies, obstacle, lacks_debug_info, ..Self::default() });
        };
        let own = addresses.first().copied().filter(|_| !is_glob);
        let found = DebugInfo::new(&sections).and_then(|source| {
            let lacks_debug_info = !code.elf.is_go() && !source.describes(addresses)?;
            Ok(Self { lacks_debug_info, ..Self::search(code, &source, &wanted, own)? })
        });
        found.map_err(|error| format!("it is corrupt: {error}"))
    }

    fn search(code: &Code, source: &DebugInfo<'_>, wanted: &Wanted<'_>, own: Option<u64>) -> gimli::Result<Self> {
        let mut origins = source.inlined(wanted)?;
        // Static functions of different files can share a name.
        if let Some(own) = own.filter(|_| !origins.is_empty() && !code.elf.is_go())
            && let Some(own) = source.declarations_at(&[own].into())?.remove(&own)
        {
            origins.retain(|_, (declaration, _)| declaration.is_same(&own));
        }
        let (mut inlined, mut seen) = (Self::default(), BTreeSet::new());
        for unit in BTreeSet::from_iter(origins.values().flat_map(|(_, units)| units)) {
            // The linker keeps one of the units' copies of a template, and may point them all at it.
            for body in source.bodies(*unit, code)?.iter().filter(|body| seen.insert(body.entry)) {
                let mut copies: BTreeMap<_, Vec<usize>> = BTreeMap::new();
                for (number, scope) in body.scopes.iter().enumerate().skip(1) {
                    let Some((origin, (function, _))) = scope.origin.and_then(|it| origins.get_key_value(&it)) else {
                        continue;
                    };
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
