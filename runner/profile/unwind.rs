//! Finds the callers of a sample, from its registers and its copy of the stack.
//!
//! A stack is whole only if something says that its last frame has no caller. Any other end is marked as truncated.

mod jit;

use framehop::{FrameAddress, Unwinder};

use super::binaries::{Binaries, Code};
use super::generated::Runtime;
use super::machine::{Registers, SIGNAL_FRAME};
use super::processes::{Place, Process};
use super::records::Sample;
use crate::symbols::StackFrame;

/// More than the largest copy of a stack can hold, so it only ends a walk that goes in circles.
const MOST_FRAMES: usize = 8192;
/// The code at a program's entry point is this short, and often has no call frame information.
const ENTRY_SIZE: u64 = 128;
/// The size to which a thread's stack may grow by default.
const USUAL_STACK: u64 = 8 << 20;

/// Puts the frames of a sample in `frames`, innermost first.
pub fn stack(
    sample: &Sample,
    process: &mut Process,
    binaries: &mut Binaries,
    longest_chain: usize,
    frames: &mut Vec<Place>,
) {
    frames.clear();
    process.are_maps_current = false;
    // A return address may already belong to the next line or function, and the byte before it to the call.
    let calls = sample.kernel_chain.iter().enumerate().map(|(depth, at)| at.wrapping_sub(u64::from(depth > 0)));
    frames.extend(calls.map(Place::Kernel));

    let first = sample.registers.filter(|registers| process.locate(registers.pc).is_some());
    process.is_in_exec &= first.is_none();
    let gap = match first {
        Some(first) => {
            let is_chain_cut = sample.kernel_chain.len() + sample.user_chain.len() >= longest_chain;
            Walk { sample, first, is_chain_cut, process, binaries, frames }.run()
        }
        // Within an exec the registers are still those of the old program, which no longer calls anything.
        None if !frames.is_empty() && (process.is_in_exec || sample.registers.is_none()) => None,
        None => {
            frames.push(Place::Unknown);
            Some(Place::Truncated)
        }
    };
    frames.extend(gap);
}

struct Walk<'a> {
    sample: &'a Sample,
    first: Registers,
    is_chain_cut: bool,
    process: &'a mut Process,
    binaries: &'a mut Binaries,
    frames: &'a mut Vec<Place>,
}

enum Step {
    Caller(Registers),
    /// The frame that a signal interrupted.
    Interrupted(Registers),
    Root,
    /// The caller is beyond the copy of the stack.
    TooDeep,
    Lost,
}

/// The part of a thread's stack that a sample holds.
#[derive(Clone, Copy)]
struct Memory<'a> {
    start: u64,
    bytes: &'a [u8],
}

impl Walk<'_> {
    /// Gives what stands for the rest of the stack, unless it reached the outermost frame.
    fn run(&mut self) -> Option<Place> {
        let memory = Memory { start: self.first.sp, bytes: &self.sample.stack };
        let (mut registers, mut is_call) = (self.first, false);
        while self.frames.len() < MOST_FRAMES {
            let Some(place) = self.process.locate(registers.pc.wrapping_sub(u64::from(is_call))) else { break };
            let step = match place {
                Place::Binary(id, offset) if is_call && self.binaries.get(id).is_signal_return(offset + 1) => {
                    before_signal(registers, memory)
                }
                Place::Jit(_, address) => self.through_jit(address, registers, is_call, memory),
                _ => {
                    self.frames.push(place);
                    self.step(place, registers, is_call, memory)
                }
            };
            (registers, is_call) = match step {
                Step::Caller(caller) => (caller, true),
                Step::Interrupted(frame) => (frame, false),
                Step::Root => return None,
                Step::TooDeep => return Some(Place::TooDeep),
                Step::Lost => break,
            };
        }
        let last = self.frames.last().copied().and_then(|place| self.code(place));
        last.is_none_or(|(code, address)| address.wrapping_sub(code.entry) >= ENTRY_SIZE).then_some(Place::Truncated)
    }

    fn step(&mut self, place: Place, registers: Registers, is_call: bool, memory: Memory<'_>) -> Step {
        if let Some(StackFrame { size, is_outermost, .. }) = self.go_frame(place) {
            if is_outermost {
                return Step::Root;
            }
            let frameless = if is_call { None } else { go_caller_without_frame(registers, size.into(), memory) };
            // A function that has switched stacks has no return address where its size says.
            return match frameless.filter(|caller| self.is_code(caller.pc)) {
                Some(caller) => Step::Caller(self.with_saved_frame_pointer(caller, memory)),
                None if registers.fp == 0 => Step::Root,
                None => self.by_frame_pointer(registers, memory),
            };
        }
        let step = match self.code(place) {
            Some((code, address)) if code.unwinder.is_some() => by_table(code, address, registers, is_call, memory),
            Some(_) => return self.by_frame_pointer(registers, memory),
            // Of a file that cannot be read, it is not known whether it keeps frame pointers.
            None => return Step::Lost,
        };
        // V8's builtins are in no table, so framehop takes a sampled one to have no frame. Many have.
        let may_be_builtin = !is_call && self.process.runtime == Some(Runtime::Node);
        match step {
            Step::Caller(caller) if may_be_builtin && !self.is_code(caller.pc) => {
                self.by_frame_pointer(registers, memory)
            }
            Step::Lost if may_be_builtin => self.by_frame_pointer(registers, memory),
            step => step,
        }
    }

    fn is_code(&self, address: u64) -> bool {
        self.process.locate(address).is_some()
    }

    /// Go's assembly, such as that of SHA-256, may use the frame pointer for data. The caller's is then the one that
    /// was saved under the return address, which is believed only if it points where the caller's size says.
    fn with_saved_frame_pointer(&mut self, caller: Registers, memory: Memory<'_>) -> Registers {
        let frame = self.process.locate(caller.pc.wrapping_sub(1)).and_then(|place| self.go_frame(place));
        let expected = frame.map(|frame| caller.sp.wrapping_add(frame.size.into()).wrapping_sub(8));
        let saved = memory.word(caller.sp.wrapping_sub(16)).filter(|saved| Some(*saved) == expected);
        Registers { fp: saved.unwrap_or(caller.fp), ..caller }
    }

    fn by_frame_pointer(&mut self, Registers { sp, fp, .. }: Registers, memory: Memory<'_>) -> Step {
        match memory.frame(fp) {
            Some((outer, pc)) if fp >= sp => Step::Caller(Registers { pc, sp: fp + 16, fp: outer, link: None }),
            Some(_) => Step::Lost,
            None => self.by_chain(fp, memory),
        }
    }

    /// Goes on in the chain that the kernel walked, for a frame that is beyond the copy or on another stack.
    fn by_chain(&mut self, fp: u64, memory: Memory<'_>) -> Step {
        let chain = &self.sample.user_chain;
        let walked = std::iter::successors(Some(self.first.fp), |fp| Some(memory.frame(*fp)?.0));
        let Some(depth) = walked.take(chain.len()).position(|known| known == fp) else { return Step::Lost };
        let mut is_go = false;
        for address in &chain[depth + 1..] {
            let Some(place) = self.process.locate(address.wrapping_sub(1)) else { return Step::Lost };
            match place {
                Place::Jit(_, address) => drop(self.push_jit(address, true, None)),
                _ => self.frames.push(place),
            }
            let frame = self.go_frame(place);
            if frame.as_ref().is_some_and(|frame| frame.is_outermost) {
                return Step::Root;
            }
            is_go = frame.is_some();
            if !is_go && !matches!(place, Place::Jit(..)) {
                return Step::Lost;
            }
        }
        if is_go && !self.is_chain_cut { Step::Root } else { Step::Lost }
    }

    fn go_frame(&mut self, place: Place) -> Option<StackFrame> {
        self.code(place).and_then(|(code, address)| code.go_frame(address).cloned())
    }

    fn code(&mut self, place: Place) -> Option<(&mut Code, u64)> {
        let Place::Binary(id, offset) = place else { return None };
        let code = self.binaries.get(id).code()?;
        code.address(offset).map(|address| (code, address))
    }
}

fn by_table(code: &mut Code, address: u64, registers: Registers, is_call: bool, memory: Memory<'_>) -> Step {
    let at = if is_call {
        FrameAddress::from_return_address(address.wrapping_add(1))
    } else {
        Some(FrameAddress::from_instruction_pointer(address))
    };
    let (Some(unwinder), Some(at)) = (&code.unwinder, at) else { return Step::Lost };
    let mut outer = registers.to_framehop();
    let mut is_beyond = false;
    let mut read = |address| memory.word(address).ok_or_else(|| is_beyond = memory.is_just_beyond(address));
    match unwinder.unwind_frame(at, &mut outer, &mut code.rules, &mut read) {
        Ok(Some(pc)) => Step::Caller(Registers::from_framehop(pc, &outer)),
        // framehop also stops at a zero that it comes across. Only the table's word holds with nothing to read.
        Ok(None) => {
            let mut blind = Registers { fp: registers.sp, ..registers }.to_framehop();
            let is_stated = unwinder.unwind_frame(at, &mut blind, &mut code.rules, &mut |_| Err(())) == Ok(None);
            if is_stated { Step::Root } else { Step::Lost }
        }
        Err(_) if is_beyond => Step::TooDeep,
        Err(_) => Step::Lost,
    }
}

/// In a Go function that needs no frame, or has yet to make it, the frame pointer would skip the caller.
fn go_caller_without_frame(registers: Registers, size: u64, memory: Memory<'_>) -> Option<Registers> {
    if let Some(link) = registers.link {
        return (size == 0).then_some(Registers { pc: link, link: None, ..registers });
    }
    let slot = registers.sp.checked_add(size).filter(|slot| *slot != registers.fp.wrapping_add(8))?;
    Some(Registers { pc: memory.word(slot)?, sp: slot + 8, ..registers })
}

/// framehop cannot follow the expressions that describe a signal's frame.
fn before_signal(registers: Registers, memory: Memory<'_>) -> Step {
    match SIGNAL_FRAME.map(|offset| memory.word(registers.sp.wrapping_add(offset))) {
        [Some(pc), Some(sp), Some(fp)] => Step::Interrupted(Registers { pc, sp, fp, link: None }),
        _ => Step::Lost,
    }
}

impl Memory<'_> {
    fn word(self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        Some(u64::from_ne_bytes(*self.bytes.get(offset..)?.first_chunk()?))
    }

    /// Whether an address that the copy lacks could be in the same stack, and is not just a stray value.
    fn is_just_beyond(self, address: u64) -> bool {
        address.checked_sub(self.start).is_some_and(|depth| depth < USUAL_STACK)
    }

    /// The caller's frame pointer and the return address, which a frame pointer points to.
    fn frame(self, fp: u64) -> Option<(u64, u64)> {
        Some((self.word(fp)?, self.word(fp.checked_add(8)?)?))
    }
}
