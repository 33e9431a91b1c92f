//! Names and unwinds frames of generated code, which has no unwind tables.
//!
//! Names are looked up while the process runs, since a runtime may later put other code at the same address.

use super::{Memory, Step, Walk};
use crate::profile::generated::Runtime;
use crate::profile::hotspot::{self, Code, HotSpot};
use crate::profile::jit_names::PYTHON_TAG;
use crate::profile::machine::Registers;
use crate::profile::processes::Place;
use crate::profile::truncation::Cause;

/// How far below its frame pointer a frame of the JVM's interpreter keeps its caller's stack pointer, and its method.
const CALLER_SP: u64 = 8;
const METHOD: u64 = 24;

/// How a frame leads to its caller.
pub(super) enum Layout {
    FramePointer,
    /// Python's, which on x86-64 keeps a frame pointer only in some releases.
    Trampoline,
    JvmInterpreter,
    /// The JVM's other code. The size is that of the frame, if it is known to have one now.
    JvmCompiled(Option<u64>),
}

impl Walk<'_> {
    pub(super) fn through_jit(
        &mut self,
        address: u64,
        registers: Registers,
        is_call: bool,
        memory: Memory<'_>,
    ) -> Step {
        let Registers { sp, fp, link, .. } = registers;
        let layout = self.push_jit(address, is_call, memory.word(fp.wrapping_sub(METHOD)));
        // On x86-64 a call leaves the stack pointer an odd multiple of 8, and a function then makes it even.
        let is_frameless = !is_call && link.is_none() && sp % 16 == 8;
        let returning = |slot: u64, fp| Some(Registers { pc: memory.word(slot)?, sp: slot + 8, fp, link: None });
        let caller = match layout {
            Layout::Trampoline if cfg!(target_arch = "x86_64") && fp != sp => {
                return returning(sp | 8, fp).map_or(Step::Lost(memory.lack(sp | 8)), |it| Step::Caller(it.into()));
            }
            Layout::JvmInterpreter => {
                let caller_sp = memory.word(fp.wrapping_sub(CALLER_SP)).filter(|caller_sp| *caller_sp > fp);
                caller_sp.zip(memory.frame(fp)).map(|(sp, (fp, pc))| Registers { pc, sp, fp, link: None })
            }
            Layout::JvmCompiled(size) => {
                let frameless = returning(sp, fp).filter(|caller| is_frameless && self.is_code(caller.pc));
                let saved = size.and_then(|size| sp.checked_add(size)?.checked_sub(16));
                frameless.or_else(|| returning(saved? + 8, memory.word(saved?)?))
            }
            Layout::Trampoline | Layout::FramePointer => None,
        };
        match caller.filter(|caller| self.is_code(caller.pc)) {
            Some(caller) => Step::Caller(caller.into()),
            None => self.by_frame_pointer(registers, memory, Cause::NoFramePointer),
        }
    }

    /// Adds the frames at an address. `method` is the word in which a frame of the JVM's interpreter has its method.
    pub(super) fn push_jit(&mut self, address: u64, is_call: bool, method: Option<u64>) -> Layout {
        let is_jvm = self.process.runtime == Some(Runtime::Jvm);
        if is_jvm && let Some(layout) = self.push_java(address, is_call, method) {
            return layout;
        }
        let unnamed = Place::Jit(self.process.pid, address);
        // A JVM writes its map as it exits, so whatever the file says of its code now is out of date.
        let name = self.process.listed_at(address, |pid| self.binaries.perf_map(pid).to_owned());
        let name = name.filter(|name| !is_jvm || name.starts_with(PYTHON_TAG));
        self.frames.push(name.map_or(unnamed, |name| Place::Generated(self.binaries.generated.add_listed(name))));
        if name.is_some_and(|name| name.starts_with(PYTHON_TAG)) { Layout::Trampoline } else { Layout::FramePointer }
    }

    /// Adds nothing if the JVM's memory does not tell what is there.
    fn push_java(&mut self, address: u64, is_call: bool, method: Option<u64>) -> Option<Layout> {
        if self.process.hotspot.is_none() {
            self.process.hotspot = Some(self.open_hotspot());
        }
        let (generated, hotspot) = (&mut self.binaries.generated, self.process.hotspot.as_mut()?.as_mut()?);
        Some(match hotspot.code(address, generated)? {
            Code::Interpreter => {
                self.frames.push(Place::Generated(hotspot.method(method?, generated)?));
                Layout::JvmInterpreter
            }
            Code::Compiled(code) => {
                self.frames.extend(code.functions.into_iter().map(Place::Generated));
                Layout::JvmCompiled(code.frame_size.filter(|_| is_call || code.is_frame_complete))
            }
        })
    }

    fn open_hotspot(&mut self) -> Option<HotSpot> {
        let binaries = &mut *self.binaries;
        let is_jvm = |(_, id, _): &_| binaries.get(*id).runtime == Some(Runtime::Jvm);
        let (start, id, offset) = self.process.files().find(is_jvm)?;
        let binary = binaries.get(id);
        let bias = start.wrapping_sub(binary.code()?.mapped_address(offset)?);
        let exports = binary.exports(hotspot::EXPORTS).into_iter().map(|(name, at)| (name, at.wrapping_add(bias)));
        HotSpot::open(self.process.pid, &exports.collect())
    }
}
