//! Why a stack lacks its outer callers, and what would bring them back.

use std::path::Path;

use crate::plan::LARGEST_STACK_SIZE;

/// What kept the caller of a stack's last frame from being found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Cause {
    /// It is beyond the copy of the stack.
    TooDeep,
    /// It is beyond the copy, and beyond the most frames that the kernel walks.
    TooMany,
    /// The kernel ended the copy early, at a page that was not in memory.
    Uncopied,
    /// Of this wait's stack only the top was copied.
    TopOnly,
    /// No unwind table covers the code, and its frame pointer leads nowhere.
    NoTable,
    /// Generated code, or Go's, has no frame pointer.
    NoFramePointer,
    /// Go's frame pointers end early, as they do on arm64 when an old release has moved a goroutine's stack.
    StaleFramePointer,
    /// The table's rule needs a register that is not known.
    UnknownRegister,
    /// It is on another stack.
    OtherStack,
    /// The table leads to an address that holds no code.
    Stray,
    ReturnProbe,
    Unreadable,
    Not64Bit,
    /// The sample is at an address that holds no code.
    Unmapped,
}

/// A cause, and the last frame that was found.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Truncation {
    pub cause: Cause,
    pub function: String,
    /// Empty for code that is in no file.
    pub binary: String,
}

impl Truncation {
    /// The cause, as the end of a sentence on the stacks, and the advice. `stack_size` is what a sample copies.
    pub fn explain(&self, stack_size: u32) -> (String, String) {
        let Self { cause, function, binary } = self;
        let [size, largest] = [stack_size, LARGEST_STACK_SIZE].map(|size| size >> 10);
        let code = match Path::new(binary).file_name().map(|name| name.to_string_lossy()) {
            Some(name) if *function == format!("[{name}]") => format!("code in {binary}"),
            Some(_) => format!("`{function}` in {binary}"),
            None => format!("`{function}`"),
        };
        let (why, advice): (String, &str) = match cause {
            Cause::TooDeep if size < largest => {
                return (format!("they are deeper than {size}KiB"), format!("raise `stack-size`, up to {largest}KiB"));
            }
            Cause::TooDeep => (
                format!("they are deeper than the {largest}KiB that a sample can copy"),
                "own times and inner callers still hold",
            ),
            Cause::TooMany => {
                ("they have more frames than the kernel follows".into(), "raise the sysctl kernel.perf_event_max_stack")
            }
            Cause::Uncopied => (
                format!("the kernel stopped copying in the frame of {code}, at a page that was not in memory"),
                "own times and inner callers still hold; a large local array that is only partly used does that",
            ),
            Cause::TopOnly => (
                "the waits were too many to copy each stack whole, and those that were copied leave a doubt".into(),
                "their times and inner callers still hold",
            ),
            Cause::NoTable => (
                format!("{code} has neither an unwind table nor a frame pointer"),
                "own times still hold; for callers, build it with unwind tables (-fasynchronous-unwind-tables, or \
                 `.cfi` directives in assembly), or install a debug file that has them",
            ),
            Cause::NoFramePointer => (
                format!("{code} keeps no frame pointer"),
                "own times still hold; for callers, have its compiler keep frame pointers",
            ),
            Cause::StaleFramePointer => (
                format!("Go's frame pointers end at {code}"),
                "own times and inner callers still hold; a recent Go keeps them right when it moves a stack",
            ),
            Cause::UnknownRegister => (
                format!("{code} keeps the address of its frame in a register that is not sampled"),
                "own times and inner callers still hold",
            ),
            Cause::OtherStack => (
                format!(
                    "the callers of {code} are on another stack, as those of a coroutine or a signal handler can be"
                ),
                "own times and inner callers still hold",
            ),
            Cause::Stray => (
                format!("the return address of {code} is no code"),
                "if a coroutine starts there, nothing is lost; if it is assembly, its `.cfi` directives are wrong",
            ),
            Cause::ReturnProbe => (
                format!("a return probe has replaced the return address of {code}"),
                "remove other tracers' return probes; for the scenario's own, use `observe: apart`",
            ),
            Cause::Unreadable => (format!("{binary} could not be read"), "keep it in place, and readable by this user"),
            Cause::Not64Bit => (
                format!("{} is not 64-bit ELF code", if binary.is_empty() { "the program" } else { binary }),
                "profile a 64-bit build",
            ),
            Cause::Unmapped => (
                "the kernel told of no code at their addresses".into(),
                "if samples were lost too, lower `frequency`: the records of mappings are lost with them",
            ),
        };
        (why, advice.to_owned())
    }
}
