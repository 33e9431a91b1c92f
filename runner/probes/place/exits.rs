//! Finds the instructions at which calls end. Probes there leave the stack as it is, so they are safe on any program.

use std::collections::BTreeSet;

use iced_x86::{FlowControl, Instruction};

use super::role::{Role, Roles};
use super::x86;
use crate::symbols::Code;

/// How far a chain of tail calls is followed, in functions beyond the probed ones.
const MOST_FOLLOWED: usize = 64;

#[derive(Default)]
pub struct Exits {
    pub roles: Roles,
    /// Where each function that the calls can end in starts.
    pub functions: BTreeSet<u64>,
    /// The tail calls and their targets. After a call was left with no return, they tell a tail call from a new call of
    /// its target at the same stack depth.
    pub tail_calls: Roles,
    /// Some jump leads to code that is not known, so a call may end unseen.
    pub has_unresolved_jump: bool,
}

impl Exits {
    /// Follows jumps out of the functions: to their cold parts, and to what they call last.
    pub fn find(code: &Code, entries: &BTreeSet<u64>) -> Result<Self, &'static str> {
        let mut exits = Self::default();
        // The probed functions come off first, so that the limit leaves none of them out.
        let mut pending = std::collections::VecDeque::from_iter(entries.iter().copied());
        while let Some(address) = pending.pop_front() {
            if code.extent(address).is_some_and(|extent| exits.functions.contains(&extent.start)) {
                continue;
            }
            let function = match x86::function_at(code, address) {
                Err(why) if entries.contains(&address) => return Err(why),
                Ok(function) if exits.functions.len() < entries.len() + MOST_FOLLOWED => function,
                _ => {
                    exits.has_unresolved_jump = true;
                    continue;
                }
            };
            exits.functions.extend(function.first().map(|first| first.ip()));
            for instruction in &function {
                let flow = instruction.flow_control();
                match (flow, x86::target(code, instruction)) {
                    (FlowControl::Return, _) => exits.add(instruction.ip(), Role::EXIT),
                    (FlowControl::Call | FlowControl::IndirectCall, _) => {}
                    (_, Some(target)) if entries.contains(&target) => {
                        if let Some(role) = Role::looping(instruction, target) {
                            exits.add(instruction.ip(), role);
                        }
                    }
                    (_, Some(target)) => {
                        exits.add_tail_call(code, instruction, target);
                        pending.push_back(target);
                    }
                    (FlowControl::IndirectBranch, None) => exits.has_unresolved_jump = true,
                    (_, None) => {}
                }
            }
        }
        Ok(exits)
    }

    /// Whether every call that returns would do so unseen.
    pub fn misses_all_returns(&self) -> bool {
        self.has_unresolved_jump && !self.roles.values().any(|role| role.has(Role::EXIT))
    }

    fn add_tail_call(&mut self, code: &Code, jump: &Instruction, target: u64) {
        let is_function = code.extent(target).is_some_and(|extent| extent.start == target)
            && !code.is_cold(target)
            && code.may_be_called(target)
            && x86::can_be_probed(code, target);
        if let Some(role) = Role::looping(jump, target).filter(|_| is_function) {
            *self.tail_calls.entry(jump.ip()).or_default() |= role;
            *self.tail_calls.entry(target).or_default() |= Role::ABANDON;
        }
    }

    fn add(&mut self, address: u64, role: Role) {
        *self.roles.entry(address).or_default() |= role;
    }
}
