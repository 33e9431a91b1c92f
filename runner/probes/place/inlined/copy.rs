//! Finds where each call begins in the inlined copies of one function within another.

use std::collections::HashMap;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register, UsedMemory};

use crate::probes::place::flow::{FlowGraph, Nodes};
use crate::probes::place::passes::Passes;
use crate::probes::place::role::Roles;
use crate::probes::place::x86;
use crate::symbols::{Body, Code, Declaration, Position};

pub struct Copies<'b> {
    body: &'b Body,
    flow: FlowGraph,
    /// The code that belongs to no line.
    merged: Nodes,
    scopes: &'b [usize],
    /// Each mark's scope and address.
    marks: Vec<(usize, u64)>,
}

impl<'b> Copies<'b> {
    /// `None` if the code around them cannot be read.
    pub fn new(code: &Code, body: &'b Body, function: &Declaration, scopes: &'b [usize]) -> Option<Self> {
        let flow = FlowGraph::of(code, body.entry).ok()?;
        let merged = flow.select(|it| body.position(it.ip()).line == 0);
        Some(Self { body, flow, merged, scopes, marks: marks(body, function, scopes) })
    }

    /// LLVM gives the code that it merged from several copies a scope with no line. That is a call of its own only where
    /// nothing else is left of them.
    pub fn is_call(&self, scope: usize) -> bool {
        let Self { body, flow, scopes, .. } = self;
        let others = || flow.select(|it| scopes.iter().any(|other| *other != scope && self.holds(*other, it)));
        let is_own = |node: &usize| self.holds(scope, &flow.instructions[*node]);
        body.scopes[scope].call.line != 0 || flow.after([flow.entry], &others()).iter().any(is_own)
    }

    /// The breakpoints for each call that a copy stands for. Empty if the code does not show the calls.
    pub fn calls(&self, code: &Code, scope: usize) -> Vec<Roles> {
        let Self { flow, merged, .. } = self;
        let own = flow.select(|it| self.holds(scope, it));
        // Code that the compiler made of several pieces has no line, and may be this copy's.
        let barriers = &(&flow.select(is_call_or_branch) - merged) - &own;
        if flow.is_vectorized(&own) {
            return Vec::new();
        }
        let marked = self.marks.iter().filter(|(owner, _)| *owner == scope).filter_map(|(_, at)| flow.at(*at));
        let mut calls = Vec::from_iter(marked.map(|site| Nodes::from([site])));
        if calls.is_empty() {
            calls.extend(self.blocks(&own, &barriers));
        }
        let calls = Vec::from_iter(calls.iter().map(|sites| Passes::find(code, flow, sites, &barriers, merged).roles));
        // A copy may be one locked instruction, with no other in its block.
        if calls.iter().flat_map(Roles::keys).any(|at| x86::is_locked(code, *at)) { Vec::new() } else { calls }
    }

    fn holds(&self, scope: usize, instruction: &Instruction) -> bool {
        self.body.scopes[scope].holds(instruction.ip())
    }

    /// Where the blocks start that run only if the copy does. The optimizer moves what has no effect to where it may run
    /// more often or less, so that counts only in a copy that has nothing else.
    fn blocks(&self, own: &Nodes, barriers: &Nodes) -> Option<Nodes> {
        let Self { body, flow, .. } = self;
        let position = |node: &usize| body.position(flow.address(*node));
        let mut factory = InstructionInfoFactory::new();
        let effects = own.iter().copied().filter(|node| has_effect(&mut factory, &flow.instructions[*node]));
        let mut evidence = Vec::from_iter(effects);
        let is_pure = evidence.is_empty();
        if is_pure {
            let last = own.iter().map(position).rfind(|position| position.line != 0);
            evidence.extend(own.iter().filter(|node| Some(position(node)) == last));
        }

        // LLVM leaves no trace of whose loop it unrolled, so code that comes twice in a row may be one call or two.
        let mut alike: HashMap<_, Vec<usize>> = HashMap::new();
        for node in &evidence {
            let kind = is_pure.then(|| flow.instructions[*node].mnemonic());
            alike.entry((position(node), kind)).or_default().push(*node);
        }
        let follows = |nodes: &[usize], first: &usize| {
            let later = flow.after([*first], barriers);
            nodes.iter().any(|other| other != first && later.contains(other))
        };
        let comes_twice = |nodes: &Vec<usize>| nodes.len() > 1 && nodes.iter().any(|first| follows(nodes, first));
        // The instructions of one macro share a position too, but they are adjacent.
        let is_interrupted = |nodes: &[usize]| {
            evidence.iter().filter(|node| (nodes[0]..=nodes[nodes.len() - 1]).contains(node)).count() > nodes.len()
        };
        let is_unrolled = match is_pure {
            true => alike.iter().any(|((_, kind), nodes)| *kind != Some(Mnemonic::Mov) && comes_twice(nodes)),
            false => alike.values().all(|nodes| comes_twice(nodes) && (alike.len() == 1 || is_interrupted(nodes))),
        };
        if evidence.is_empty() || is_unrolled && !body.marks_statements {
            return None;
        }
        let start = |node| std::iter::successors(Some(node), |node| flow.previous_in_block(*node)).last();
        evidence.into_iter().map(start).collect()
    }
}

/// Where a function's name is written.
pub fn position(body: &Body, function: &Declaration) -> Option<Position> {
    let position = Position { file: body.file(&function.file)?, line: function.line, column: function.column };
    Some(position).filter(|position| position.column != 0)
}

/// gcc marks the start of each inlined call by a row for the function's name, and repeats it when it unrolls a loop.
fn marks(body: &Body, function: &Declaration, scopes: &[usize]) -> Vec<(usize, u64)> {
    let mut marks = Vec::from_iter(scopes.iter().filter_map(|scope| Some((*scope, body.scopes[*scope].entry?))));
    let (mut unmatched, name) = (marks.clone(), position(body, function));
    for row in body.rows.iter().filter(|row| body.marks_statements && row.is_statement && Some(row.position) == name) {
        if let Some(at) = unmatched.iter().position(|(_, entry)| *entry == row.address) {
            unmatched.swap_remove(at);
            continue;
        }
        let Some(scope) = body.nearest(scopes, row.address) else { continue };
        // Other instances of a template have the same rows.
        let is_other = |other: usize| !scopes.contains(&other) && body.scopes[other].entry == Some(row.address);
        if row.address != body.entry && body.scopes[scope].entry.is_some() && !(0..body.scopes.len()).any(is_other) {
            marks.push((scope, row.address));
        }
    }
    marks
}

/// A call or a branch, which the optimizer does not move past the effects of other code.
fn is_call_or_branch(it: &Instruction) -> bool {
    matches!(it.flow_control(), FlowControl::ConditionalBranch | FlowControl::Call | FlowControl::IndirectCall)
}

fn has_effect(factory: &mut InstructionInfoFactory, it: &Instruction) -> bool {
    let is_store = |used: &UsedMemory| {
        let is_local =
            used.base() == Register::RSP || used.base() == Register::RBP && used.displacement().cast_signed() < 0;
        !is_local && matches!(used.access(), OpAccess::Write | OpAccess::ReadWrite)
    };
    is_call_or_branch(it) || factory.info(it).used_memory().iter().any(is_store)
}
