//! Finds where the inlined copies of a function begin.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, OpAccess, Register};

use super::flow::{Flow, Nodes};
use super::passes::Passes;
use super::place::{FileVersion, version};
use super::role::Roles;
use crate::symbols::{Body, Code, Declaration, Position, Sections, Source, Wanted};

/// Past this many copies, none is probed.
const MOST_COPIES: usize = 2000;

#[derive(Default)]
pub struct Inlined {
    /// The functions that were inlined. One that several units have comes once for each.
    pub functions: Vec<Declaration>,
    pub copies: usize,
    /// The copies that `roles` leaves out.
    pub unseen: usize,
    pub roles: Roles,
}

/// What is inlined, or why the debug information cannot be read.
type Found = Rc<Result<Inlined, String>>;

thread_local! {
    /// Each case and variant asks again, and the answer takes all of a binary's debug information.
    static KNOWN: RefCell<HashMap<(Option<FileVersion>, String), Found>> = RefCell::default();
}

impl Inlined {
    /// `addresses` are the functions that `name` stands for and that have code of their own.
    pub fn find(code: &Code, name: &str, is_glob: bool, addresses: &BTreeSet<u64>) -> Found {
        let search = || {
            let wanted = Wanted::new(name, is_glob, code.names_among(addresses).map(|(_, symbol)| symbol));
            let Some(sections) = Sections::of(&code.elf)? else {
                let copies = code.go_inlined_calls(|name| wanted.has(name));
                return Ok(Self { copies, unseen: copies, ..Self::default() });
            };
            let own = addresses.first().copied().filter(|_| !is_glob);
            let found = Source::new(&sections).and_then(|source| Self::search(code, &source, &wanted, own));
            found.map_err(|error| format!("it is corrupt: {error}"))
        };
        let key = (version(&code.elf.path), name.to_owned());
        KNOWN.with_borrow_mut(|known| Rc::clone(known.entry(key).or_insert_with(|| Rc::new(search()))))
    }

    fn search(code: &Code, source: &Source<'_>, wanted: &Wanted<'_>, own: Option<u64>) -> gimli::Result<Self> {
        let mut origins = source.inlined(wanted)?;
        // Static functions of different files can share a name.
        if let Some(own) = own.filter(|_| !origins.is_empty())
            && let Some(own) = source.declaration_at(own)?.filter(|own| own.line != 0 && !code.elf.is_go())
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
                    if Some(scope.call) != position(body, function) || function.column == 0 {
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
        }
        Ok(Self { functions: origins.into_values().map(|(function, _)| function).collect(), ..inlined })
    }

    /// Adds the copies of one function in another.
    fn add(&mut self, code: &Code, body: &Body, function: &Declaration, scopes: &[usize]) {
        self.copies += scopes.len();
        let Some(flow) = (self.copies <= MOST_COPIES).then(|| Flow::of(code, body.entry).ok()).flatten() else {
            self.unseen += scopes.len();
            return;
        };
        let marks = marks(body, function, scopes);
        for scope in scopes {
            let is_own = |it: &Instruction| body.scopes[*scope].holds(it.ip());
            // Code that the compiler made of several pieces has no line, and may be this copy's.
            let walls = flow.select(|it| is_turn(it) && !is_own(it) && body.position(it.ip()).line != 0);
            let marked = marks.iter().filter(|(owner, _)| owner == scope).filter_map(|(_, at)| flow.at(*at));
            let mut calls = Vec::from_iter(marked.map(|site| Nodes::from([site])));
            if calls.is_empty() {
                calls.extend(Some(blocks(&flow, body, &flow.select(is_own))).filter(|sites| !sites.is_empty()));
            }
            self.unseen += usize::from(calls.is_empty());
            for (address, role) in calls.iter().flat_map(|sites| Passes::find(code, &flow, sites, &walls).roles) {
                self.roles.entry(address).or_default().add_call(role);
            }
        }
    }
}

fn position(body: &Body, function: &Declaration) -> Option<Position> {
    Some(Position { file: body.file(&function.file)?, line: function.line, column: function.column })
}

/// gcc marks the start of each inlined call by a row for the function's name, and repeats it when it unrolls a loop.
/// Returns each mark's scope and address.
fn marks(body: &Body, function: &Declaration, scopes: &[usize]) -> Vec<(usize, u64)> {
    let mut marks = Vec::from_iter(scopes.iter().filter_map(|scope| Some((*scope, body.scopes[*scope].entry?))));
    let (mut unmatched, name) = (marks.clone(), position(body, function).filter(|it| it.column != 0));
    // Other instances of a template have the same rows.
    let all = Vec::from_iter(0..body.scopes.len());
    for row in body.rows.iter().filter(|row| body.marks_statements && row.is_statement && Some(row.position) == name) {
        if let Some(at) = unmatched.iter().position(|(_, entry)| *entry == row.address) {
            unmatched.swap_remove(at);
            continue;
        }
        let Some(scope) = body.nearest(scopes, row.address) else { continue };
        let is_other = |other: &usize| !scopes.contains(other) && body.scopes[*other].entry == Some(row.address);
        if row.address != body.entry && body.scopes[scope].entry.is_some() && !all.iter().any(is_other) {
            marks.push((scope, row.address));
        }
    }
    marks
}

/// Where the blocks start that run if and only if a copy does. The optimizer moves what has no effect to where it may
/// run more often or less, so that counts only in a copy that has nothing else.
fn blocks(flow: &Flow, body: &Body, own: &Nodes) -> Nodes {
    let mut factory = InstructionInfoFactory::new();
    let mut has_effect = |it: &Instruction| {
        let is_store = |used: &iced_x86::UsedMemory| {
            used.base() != Register::RSP && matches!(used.access(), OpAccess::Write | OpAccess::ReadWrite)
        };
        is_turn(it) || factory.info(it).used_memory().iter().any(is_store)
    };
    let mut telling = Vec::from_iter(own.iter().copied().filter(|node| has_effect(&flow.instructions[*node])));
    if telling.is_empty() {
        let position = |node: &usize| body.position(flow.address(*node));
        let last = own.iter().map(position).rfind(|position| position.line != 0);
        telling.extend(own.iter().filter(|node| Some(position(node)) == last));
    }
    let start = |node| std::iter::successors(Some(node), |node| flow.partner_before(*node)).last();
    telling.into_iter().filter_map(start).collect()
}

/// A call or a branch, which the optimizer does not move past the effects of other code.
fn is_turn(it: &Instruction) -> bool {
    matches!(it.flow_control(), FlowControl::ConditionalBranch | FlowControl::Call | FlowControl::IndirectCall)
}
