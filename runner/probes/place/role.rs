//! What an instruction is to a probe. The programs get it as the link's cookie, which `bpf/cookie.h` reads.

use std::collections::BTreeMap;
use std::ops::BitOrAssign;

use iced_x86::{FlowControl, Instruction};

use crate::probes::abi::cookie;

/// The instructions to probe, by address.
pub type Roles = BTreeMap<u64, Role>;

#[derive(Clone, Copy, Debug, Default)]
pub struct Role {
    flags: u32,
    /// For `count`, how many more calls than one begin here. For `latency`, the bytes from a function's entry to its
    /// end, or in a region those from the stack or frame pointer to the return address.
    pub amount: i32,
}

impl Role {
    pub const ENTRY: Self = Self::new(cookie::ENTRY.0);
    pub const EXIT: Self = Self::new(cookie::EXIT.0);
    pub const LOOP: Self = Self::new(cookie::LOOP_IF.0 | cookie::LOOP_ELSE.0);
    pub const GO: Self = Self::new(cookie::GO.0);
    pub const OWN: Self = Self::new(cookie::OWN.0);
    pub const REGION: Self = Self::new(cookie::REGION.0);
    pub const ABANDON: Self = Self::new(cookie::ABANDON.0);
    pub const FRAME_POINTER: Self = Self::new(cookie::FRAME_POINTER.0);
    pub const AWAITS_RETURN: Self = Self::new(cookie::AWAITS_RETURN.0);

    const fn new(flags: u32) -> Self {
        Self { flags, amount: 0 }
    }

    /// The role of an instruction that can jump back to `entry`, which is then no new call. `None` if the processor's
    /// flags do not tell whether it will.
    pub fn looping(instruction: &Instruction, entry: u64) -> Option<Self> {
        let (if_taken, otherwise) = (cookie::LOOP_IF.0, cookie::LOOP_ELSE.0);
        let flags = match instruction.flow_control() {
            FlowControl::ConditionalBranch if instruction.is_jcc_short_or_near() => {
                let condition = (instruction.condition_code() as u32 - 1) << cookie::CONDITION_SHIFT.0;
                let way = |to: u64, flag: u32| if to == entry { flag } else { 0 };
                condition | way(instruction.near_branch_target(), if_taken) | way(instruction.next_ip(), otherwise)
            }
            FlowControl::ConditionalBranch => return None,
            FlowControl::IndirectBranch if !instruction.is_ip_rel_memory_operand() => return None,
            _ => Self::LOOP.flags,
        };
        Some(Self::new(flags))
    }

    pub fn has(self, role: Self) -> bool {
        self.flags & role.flags != 0
    }

    /// Adds what another call does at the same instruction, for `count`.
    pub fn add_call(&mut self, other: Self) {
        self.amount += other.amount + i32::from(self.has(Self::ENTRY) && other.has(Self::ENTRY));
        self.flags |= other.flags;
    }

    pub fn cookie(self, slot: u32) -> u64 {
        u64::from(self.amount.cast_unsigned()) << 32 | u64::from(self.flags | slot)
    }
}

impl BitOrAssign for Role {
    fn bitor_assign(&mut self, role: Self) {
        self.flags |= role.flags;
    }
}
