//! Finds where a thread begins a pass through some of a function's code: a region, or an inlined call.
//!
//! That code has many instructions, in any order, and some in loops. A pass begins when the thread comes to one of them
//! from outside: from the function's entry, or from a barrier: an instruction that no pass goes beyond.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind};

use super::flow::{FlowGraph, Nodes};
use super::role::{Role, Roles};
use crate::symbols::Code;

pub struct Passes {
    /// The instructions to probe so that each pass is seen to begin once.
    pub roles: Roles,
    /// The instructions that can run during a pass, with the barriers at which it ends.
    pub inside: Nodes,
}

impl Passes {
    /// A pass begins at the first of `sites` that runs. No site is a barrier. `merged` is the code that belongs to no
    /// line, as when the compiler has one instruction serve both a pass and what comes before it.
    pub fn find(code: &Code, flow: &FlowGraph, sites: &Nodes, barriers: &Nodes, merged: &Nodes) -> Self {
        let barriers = barriers - sites;
        let past_barriers = barriers.iter().flat_map(|barrier| &flow.next[*barrier]).copied();
        let outside = flow.after(past_barriers.chain([flow.entry]), sites);
        let mut entries = &outside & sites;
        let mut inside = flow.after(entries.iter().copied(), &barriers);
        // Nothing is seen to lead to the handler of an exception.
        for site in sites {
            if !inside.contains(site) {
                entries.insert(*site);
                inside.extend(flow.after([*site], &barriers));
            }
        }

        let is_within_pass = |node: &usize| {
            sites.contains(node) || inside.contains(node) && !outside.contains(node) && !barriers.contains(node)
        };
        let is_shared = |node: &usize| {
            merged.contains(node) && inside.contains(node) && !barriers.contains(node) && flow.next[*node].len() == 1
        };
        let mut roles = Roles::new();
        let mut add = |node: usize, role| *roles.entry(flow.address(node)).or_default() |= role;
        for entry in entries {
            let (mut repeats, mut arrivals, mut leading) = (Vec::new(), Vec::new(), vec![entry]);
            let mut is_direct = true;
            while let Some(node) = leading.pop() {
                for &before in &flow.previous[node] {
                    if is_within_pass(&before) {
                        repeats.push((before, node));
                    } else if is_shared(&before) {
                        leading.push(before);
                        is_direct = false;
                    } else {
                        arrivals.push(before);
                    }
                }
            }
            if !repeats.is_empty() && is_direct && can_probe_predecessors(flow, &arrivals, entry) {
                arrivals.into_iter().for_each(|arrival| add(arrival, Role::ENTRY));
                continue;
            }
            add(flow.probeable(code, entry), Role::ENTRY);
            for (repeat, to) in repeats {
                if let Some(role) = Role::looping(&flow.instructions[repeat], flow.address(to)) {
                    add(repeat, role);
                }
            }
        }
        Self { roles, inside }
    }
}

/// Whether probing the predecessors `arrivals` can replace probing `node`, which spares a loop a hit per iteration.
pub fn can_probe_predecessors(flow: &FlowGraph, arrivals: &[usize], node: usize) -> bool {
    let is_idle = |it: &Instruction| {
        let has_memory = it.op_kinds().any(|kind| kind == OpKind::Memory) || it.is_string_instruction();
        matches!(it.flow_control(), FlowControl::Next | FlowControl::UnconditionalBranch)
            && it.encoding() == iced_x86::EncodingKind::Legacy
            && (!has_memory || matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Lea))
    };
    node != flow.entry
        && !flow.has_unresolved_jump
        && !arrivals.is_empty()
        && arrivals.iter().all(|arrival| is_idle(&flow.instructions[*arrival]))
}
