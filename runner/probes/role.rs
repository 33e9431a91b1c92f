//! What an instruction is to a probe. The programs get it as the link's cookie, which `bpf/cookie.h` reads.

use std::collections::BTreeMap;
use std::ops::BitOrAssign;

use iced_x86::{FlowControl, Instruction};

/// The instructions to probe, by address.
pub type Roles = BTreeMap<u64, Role>;

#[derive(Clone, Copy, Debug, Default)]
pub struct Role {
    flags: u32,
    /// For `count`, how many more calls than one begin here. For `latency`, the bytes from a function's entry to its
    /// end, or in a region those from the stack or frame pointer to the return address.
    pub amount: i32,
}

const CONDITION_SHIFT: u32 = 24;

impl Role {
    pub const ENTRY: Self = Self::bit(16);
    pub const EXIT: Self = Self::bit(17);
    const LOOP_IF: Self = Self::bit(18);
    const LOOP_ELSE: Self = Self::bit(19);
    /// Either of the two.
    pub const LOOP: Self = Self { flags: Self::LOOP_IF.flags | Self::LOOP_ELSE.flags, amount: 0 };
    pub const GO: Self = Self::bit(20);
    pub const OWN: Self = Self::bit(21);
    pub const REGION: Self = Self::bit(22);
    pub const ABANDON: Self = Self::bit(23);
    pub const FRAME_POINTER: Self = Self::bit(28);
    pub const AWAITS_RETURN: Self = Self::bit(29);

    const fn bit(bit: u32) -> Self {
        Self { flags: 1 << bit, amount: 0 }
    }

    /// For an instruction that can go on to the entry at `entry` without that being a new call. `None` if the flags do
    /// not tell whether it will.
    pub fn looping(instruction: &Instruction, entry: u64) -> Option<Self> {
        let (if_taken, otherwise) = (Self::LOOP_IF.flags, Self::LOOP_ELSE.flags);
        let flags = match instruction.flow_control() {
            FlowControl::ConditionalBranch if instruction.is_jcc_short_or_near() => {
                let condition = (instruction.condition_code() as u32 - 1) << CONDITION_SHIFT;
                let way = |to: u64, flag: u32| if to == entry { flag } else { 0 };
                condition | way(instruction.near_branch_target(), if_taken) | way(instruction.next_ip(), otherwise)
            }
            FlowControl::ConditionalBranch => return None,
            FlowControl::IndirectBranch if !instruction.is_ip_rel_memory_operand() => return None,
            _ => Self::LOOP.flags,
        };
        Some(Self { flags, amount: 0 })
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
