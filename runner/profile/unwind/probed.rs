//! Unwinds through what uprobes have changed. The kernel gives a probed process a page with a slot for the trampoline
//! that probed calls return to, and others in which it runs copies of probed instructions.

use super::{Memory, Step, Walk};
use crate::profile::machine::Registers;
use crate::profile::processes::Place;
use crate::profile::truncation::Cause;

/// The size of a slot. The first is the trampoline's.
const SLOT: u64 = if cfg!(target_arch = "x86_64") { 128 } else { 4 };
/// How far below its caller's stack pointer the kernel takes a call's return address to be.
const RETURN_SLOT: u64 = if cfg!(target_arch = "x86_64") { 8 } else { 0 };

impl Walk<'_> {
    /// Goes on from a frame that is at `offset` in the page of the uprobes.
    pub(super) fn through_probe(
        &mut self,
        offset: u64,
        registers: Registers,
        is_call: bool,
        memory: Memory<'_>,
    ) -> Step {
        let Registers { pc, sp, .. } = registers;
        if is_call {
            let hidden = (self.hidden)(sp.wrapping_sub(RETURN_SLOT));
            return hidden
                .map_or(Step::Lost(Cause::ReturnProbe), |pc| Step::Caller(Registers { pc, ..registers }.into()));
        }
        let within = offset % SLOT;
        // On arm64 an instruction fills its slot, so a thread that has stepped over it is at the start of the next.
        let stepped = cfg!(target_arch = "aarch64").then_some(SLOT);
        for into in [within].into_iter().chain(stepped).filter(|into| offset >= SLOT + into) {
            if let Some(original) = (self.hidden)(pc - into) {
                return Step::Interrupted(Registers { pc: original.wrapping_add(into), ..registers });
            }
        }
        self.frames.push(Place::Uprobe);
        // The trampoline is a breakpoint, or on x86-64 pushes three registers, makes a system call and pops two. That
        // call puts the return address where the first was.
        let pushed = match offset {
            _ if offset >= SLOT => return Step::Lost(Cause::ReturnProbe),
            0 => 0,
            1 if !self.sample.kernel_chain.is_empty() => 0,
            1 | 16 => 8,
            2 | 15 => 16,
            _ => 24,
        };
        let sp = sp.wrapping_add(pushed);
        let restored = memory.word(sp.wrapping_sub(RETURN_SLOT)).filter(|pc| offset >= 13 && self.is_code(*pc));
        let caller = restored.or_else(|| (self.hidden)(sp.wrapping_sub(RETURN_SLOT)));
        caller.map_or(Step::Lost(Cause::ReturnProbe), |pc| Step::Caller(Registers { pc, sp, ..registers }.into()))
    }
}
