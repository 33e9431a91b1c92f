//! What unwinding needs to know of the processor.

pub use native::*;

/// The registers that say where a thread is, and lead to its caller.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    /// The frame pointer, in code that keeps one.
    pub fp: u64,
    /// The link register, where there is one.
    pub link: Option<u64>,
}

#[cfg(target_arch = "x86_64")]
mod native {
    use super::Registers;

    /// BP, SP and IP, as `asm/perf_regs.h` numbers them.
    pub const SAMPLED_REGISTERS: u64 = 0b111 << 6;
    /// `mov rax, 15; syscall`: the call of `rt_sigreturn` that a signal handler returns to.
    pub const SIGNAL_RETURN: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
    /// Where the interrupted PC, SP and frame pointer then are above the stack pointer, in a `ucontext_t`.
    pub const SIGNAL_FRAME: [u64; 3] = [168, 160, 120];
    pub const SIGNAL_LINK: Option<u64> = None;
    pub const RETURN_ADDRESS_BITS: u64 = u64::MAX;

    impl Registers {
        pub fn from_sampled(mut next: impl FnMut() -> Option<u64>) -> Option<Self> {
            Some(Self { fp: next()?, sp: next()?, pc: next()?, link: None })
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod native {
    use super::Registers;

    /// X29, LR, SP and PC, as `asm/perf_regs.h` numbers them.
    pub const SAMPLED_REGISTERS: u64 = 0b1111 << 29;
    /// `mov x8, #139; svc #0`: the call of `rt_sigreturn` that a signal handler returns to.
    pub const SIGNAL_RETURN: &[u8] = &[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4];
    /// Where the interrupted PC, SP and frame pointer then are above the stack pointer, in an `rt_sigframe`.
    pub const SIGNAL_FRAME: [u64; 3] = [568, 560, 544];
    /// Where the link register is, which alone has the caller of a function that calls nothing.
    pub const SIGNAL_LINK: Option<u64> = Some(552);
    /// A return address may carry a signature above these.
    pub const RETURN_ADDRESS_BITS: u64 = u64::MAX >> 16;

    impl Registers {
        pub fn from_sampled(mut next: impl FnMut() -> Option<u64>) -> Option<Self> {
            Some(Self { fp: next()?, link: Some(next()?), sp: next()?, pc: next()? })
        }
    }
}
