//! Finds the callers of a sample, from its registers and its copy of the stack.
//!
//! A stack is whole only if something says that its last frame has no caller. Any other end is marked as truncated,
//! with its cause.

mod jit;
mod probed;

use super::binaries::Binaries;
use super::cfi::{Fault, Frame};
use super::code::Code;
use super::machine::{RETURN_ADDRESS_BITS, Registers, SIGNAL_FRAME, SIGNAL_LINK};
use super::processes::{Place, Process};
use super::records::{Extent, Sample};
use super::truncation::Cause;
use crate::symbols::StackFrame;

/// More than the largest copy of a stack can hold, so it only ends a walk that goes in circles.
const MOST_FRAMES: usize = 8192;
/// The size to which a thread's stack may grow by default.
const USUAL_STACK: u64 = 8 << 20;

/// Gives the address that uprobes have hidden from a place, as [`super::uprobes::Notes::address`] does.
pub type Hidden<'a> = &'a mut dyn FnMut(u64) -> Option<u64>;

/// Puts the frames of a sample in `frames`, innermost first.
pub fn stack(
    sample: &Sample,
    process: &mut Process,
    binaries: &mut Binaries,
    longest_chain: usize,
    hidden: Hidden<'_>,
    frames: &mut Vec<Place>,
) {
    frames.clear();
    process.are_maps_current = false;
    // A return address may already belong to the next line or function, and the byte before it to the call.
    let calls = sample.kernel_chain.iter().enumerate().map(|(depth, at)| at.wrapping_sub(u64::from(depth > 0)));
    frames.extend(calls.map(Place::Kernel));

    let first = sample.registers.filter(|registers| process.locate(registers.pc).is_some());
    process.is_in_exec &= first.is_none();
    let cause = match first {
        Some(first) => {
            let is_chain_cut = sample.kernel_chain.len() + sample.user_chain.len() >= longest_chain;
            Walk { sample, first, is_chain_cut, process, binaries, hidden, frames }.run()
        }
        // Within an exec the registers are still those of the old program, which no longer calls anything.
        None if !frames.is_empty() && (process.is_in_exec || sample.registers.is_none()) => None,
        None => {
            frames.push(Place::Unknown);
            Some(Cause::Unmapped)
        }
    };
    frames.extend(cause.map(Place::Truncated));
}

struct Walk<'a> {
    sample: &'a Sample,
    first: Registers,
    is_chain_cut: bool,
    process: &'a mut Process,
    binaries: &'a mut Binaries,
    hidden: Hidden<'a>,
    frames: &'a mut Vec<Place>,
}

enum Step {
    Caller(Frame),
    /// The frame that a signal interrupted.
    Interrupted(Registers),
    Root,
    Lost(Cause),
}

/// The part of a thread's stack that a sample holds.
#[derive(Clone, Copy)]
struct Memory<'a> {
    start: u64,
    bytes: &'a [u8],
    is_full: bool,
}

impl Walk<'_> {
    /// Gives the reason, unless it reached the outermost frame.
    fn run(&mut self) -> Option<Cause> {
        let (first, kernel_depth) = (self.first, self.frames.len());
        let cause = self.run_from(first)?;
        // On x86-64, a thread that has just met a breakpoint is a byte past the instruction that it has yet to run.
        if cfg!(target_arch = "x86_64") && kernel_depth > 0 && self.process.is_probed() && cause == Cause::Stray {
            let stray = self.frames.split_off(kernel_depth);
            self.run_from(Registers { pc: first.pc.wrapping_sub(1), ..first })?;
            self.frames.splice(kernel_depth.., stray);
        }
        Some(cause)
    }

    fn run_from(&mut self, first: Registers) -> Option<Cause> {
        let memory = Memory { start: first.sp, bytes: &self.sample.stack, is_full: self.sample.extent == Extent::Full };
        let (mut frame, mut is_call) = (Frame::from(first), false);
        for _ in 0..MOST_FRAMES {
            (frame, is_call) = match self.step(frame, is_call, memory) {
                Step::Caller(mut caller) => {
                    caller.registers.pc &= RETURN_ADDRESS_BITS;
                    (caller, true)
                }
                Step::Interrupted(registers) => (registers.into(), false),
                Step::Root => return None,
                Step::Lost(_) if self.sample.extent == Extent::Of32Bit => return Some(Cause::Not64Bit),
                Step::Lost(cause) => {
                    let last = self.frames.last().copied().and_then(|place| self.code(place));
                    return last.is_none_or(|(code, address)| !code.is_entry(address)).then_some(cause);
                }
            };
        }
        Some(Cause::Stray)
    }

    /// Adds a frame, and finds the next.
    fn step(&mut self, frame: Frame, is_call: bool, memory: Memory<'_>) -> Step {
        let registers = frame.registers;
        if let Some(offset) = self.process.offset_in_uprobes(registers.pc) {
            return self.through_probe(offset, registers, is_call, memory);
        }
        let Some(place) = self.process.locate(registers.pc.wrapping_sub(u64::from(is_call))) else {
            return Step::Lost(Cause::Stray);
        };
        let (id, offset) = match place {
            Place::Binary(id, offset) => (id, offset),
            _ => return self.through_jit(registers.pc - u64::from(is_call), registers, is_call, memory),
        };
        if is_call && self.binaries.get(id).is_signal_return(offset + 1) {
            return before_signal(registers, memory);
        }
        self.frames.push(place);
        if let Some(go) = self.go_frame(place) {
            return self.through_go(&go, registers, is_call, memory);
        }
        let binary = self.binaries.get(id);
        // Of a file that cannot be read, it is not known whether it keeps frame pointers.
        let Some(code) = binary.code() else {
            return Step::Lost(if binary.readable().is_ok() { Cause::Not64Bit } else { Cause::Unreadable });
        };
        let Some(address) = code.address(offset) else { return Step::Lost(Cause::Stray) };
        let Some(rule) = binary.rule(address) else { return self.without_rule(place, registers, is_call, memory) };
        match rule.caller(frame, |address| memory.word(address)) {
            Ok(Some(caller)) if caller.registers.sp >= registers.sp => Step::Caller(caller),
            Ok(Some(_)) => Step::Lost(Cause::OtherStack),
            Ok(None) => Step::Root,
            Err(Fault::Unread(address)) => Step::Lost(memory.lack(address)),
            Err(Fault::Unusable) => self.by_frame_pointer(registers, memory, Cause::UnknownRegister),
        }
    }

    fn without_rule(&mut self, place: Place, registers: Registers, is_call: bool, memory: Memory<'_>) -> Step {
        let Some((code, address)) = self.code(place) else { return Step::Lost(Cause::Unreadable) };
        let (has_tables, is_planted) = {
            let tables = code.tables();
            (!tables.is_empty(), tables.starts_function(address.wrapping_add(1)))
        };
        if code.is_entry(address) {
            return Step::Root;
        }
        // No call leads back to a function's first byte. `makecontext` puts such an address under a coroutine.
        if let (true, Place::Binary(id, offset)) = (is_call && is_planted, place) {
            self.frames.pop();
            self.frames.push(Place::Binary(id, offset + 1));
            return Step::Root;
        }
        // What a compiler's tables leave out is mostly stubs and assembly with no frame.
        let frameless = match registers.link {
            _ if is_call || !has_tables => None,
            Some(link) => Some(Registers { pc: link, link: None, ..registers }),
            None => memory.word(registers.sp).map(|pc| Registers { pc, sp: registers.sp + 8, ..registers }),
        };
        match frameless.filter(|caller| self.is_code(caller.pc)) {
            Some(caller) => Step::Caller(caller.into()),
            None if self.would_skip_frames(registers, memory) => Step::Lost(Cause::NoTable),
            None => self.by_frame_pointer(registers, memory, Cause::NoTable),
        }
    }

    /// On arm64, code with no frame pointer leaves that of an outer function as it is. The return addresses that lie
    /// before its frame give that away.
    fn would_skip_frames(&self, Registers { sp, fp, .. }: Registers, memory: Memory<'_>) -> bool {
        cfg!(target_arch = "aarch64")
            && (sp..fp).step_by(8).map_while(|address| memory.word(address)).any(|word| self.is_code(word))
    }

    fn through_go(&mut self, frame: &StackFrame, registers: Registers, is_call: bool, memory: Memory<'_>) -> Step {
        if frame.is_outermost {
            return Step::Root;
        }
        let frameless = if is_call { None } else { go_caller_without_frame(registers, frame.size.into(), memory) };
        // A function that has switched stacks has no return address where its size says.
        match frameless.filter(|caller| self.is_code(caller.pc)) {
            Some(caller) => Step::Caller(self.with_saved_frame_pointer(caller, memory).into()),
            None if registers.fp == 0 => Step::Root,
            None => self.by_frame_pointer(registers, memory, Cause::NoFramePointer),
        }
    }

    fn is_code(&self, address: u64) -> bool {
        self.process.locate(address & RETURN_ADDRESS_BITS).is_some()
    }

    /// Go's assembly, such as that of SHA-256, may use the frame pointer for data. The caller's is then the one that
    /// was saved under the return address, which is believed only if it points where the caller's size says.
    fn with_saved_frame_pointer(&mut self, caller: Registers, memory: Memory<'_>) -> Registers {
        let frame = self.process.locate(caller.pc.wrapping_sub(1)).and_then(|place| self.go_frame(place));
        let expected = frame.map(|frame| caller.sp.wrapping_add(frame.size.into()).wrapping_sub(8));
        let saved = memory.word(caller.sp.wrapping_sub(16)).filter(|saved| Some(*saved) == expected);
        Registers { fp: saved.unwrap_or(caller.fp), ..caller }
    }

    /// `cause` is the reason if the frame pointer leads nowhere.
    fn by_frame_pointer(&mut self, Registers { sp, fp, .. }: Registers, memory: Memory<'_>, cause: Cause) -> Step {
        match memory.frame(fp) {
            Some((outer, pc)) if fp >= sp && self.is_code(pc) => {
                Step::Caller(Registers { pc, sp: fp + 16, fp: outer, link: None }.into())
            }
            Some(_) => Step::Lost(cause),
            None => self.by_chain(fp, memory, cause),
        }
    }

    /// Goes on in the chain that the kernel walked, for a frame that is beyond the copy or on another stack.
    fn by_chain(&mut self, fp: u64, memory: Memory<'_>, cause: Cause) -> Step {
        let chain = &self.sample.user_chain;
        let walked = std::iter::successors(Some(self.first.fp), |fp| Some(memory.frame(*fp)?.0));
        let Some(depth) = walked.take(chain.len()).position(|known| known == fp) else {
            // With no chain, or past its end, only the copy could have told.
            let is_unseen = (chain.is_empty() || self.is_chain_cut) && memory.is_just_beyond(fp);
            return Step::Lost(if is_unseen { memory.lack(fp) } else { cause });
        };
        let mut is_go = false;
        for address in &chain[depth + 1..] {
            let Some(place) = self.process.locate(address.wrapping_sub(1)) else { return Step::Lost(cause) };
            match place {
                Place::Jit(_, address) => drop(self.push_jit(address, true, None)),
                _ => self.frames.push(place),
            }
            let frame = self.go_frame(place);
            if frame.as_ref().is_some_and(|frame| frame.is_outermost) {
                return Step::Root;
            }
            is_go = frame.is_some();
            // Native code may keep no frame pointer, and its table is of no use without the memory.
            if !is_go && !matches!(place, Place::Jit(..)) {
                return Step::Lost(memory.lack(fp));
            }
        }
        match self.is_chain_cut {
            true => Step::Lost(Cause::TooMany),
            false if is_go && cfg!(target_arch = "aarch64") => Step::Lost(Cause::StaleFramePointer),
            false if is_go => Step::Root,
            false => Step::Lost(cause),
        }
    }

    fn go_frame(&mut self, place: Place) -> Option<StackFrame> {
        self.code(place).and_then(|(code, address)| code.go_frame(address).cloned())
    }

    fn code(&mut self, place: Place) -> Option<(&Code, u64)> {
        let Place::Binary(id, offset) = place else { return None };
        let code = self.binaries.get(id).code()?;
        code.address(offset).map(|address| (code, address))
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

/// Not every C library has a table for a signal's frame.
fn before_signal(registers: Registers, memory: Memory<'_>) -> Step {
    let saved = |offset| memory.word(registers.sp.wrapping_add(offset));
    match SIGNAL_FRAME.map(saved) {
        [Some(pc), Some(sp), Some(fp)] => {
            Step::Interrupted(Registers { pc, sp, fp, link: SIGNAL_LINK.and_then(saved) })
        }
        _ => Step::Lost(memory.lack(registers.sp.wrapping_add(SIGNAL_FRAME[0]))),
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

    /// Why the copy lacks an address of the stack.
    fn lack(self, address: u64) -> Cause {
        match self.is_just_beyond(address) {
            true if self.is_full => Cause::TooDeep,
            true => Cause::Uncopied,
            false => Cause::OtherStack,
        }
    }

    /// The caller's frame pointer and the return address, which a frame pointer points to.
    fn frame(self, fp: u64) -> Option<(u64, u64)> {
        Some((self.word(fp)?, self.word(fp.checked_add(8)?)?))
    }
}
