//! The smallest of our processes, from which each child starts.
//!
//! A child's peak memory starts from that of the address space that it leaves at its exec, and to copy an address
//! space takes a fifth of a run of `true`. So the helper forks once, and each child borrows that copy until its exec,
//! as after a `vfork`. The child's parent is the helper all the same.
//!
//! A process maps 64 KiB of code around each place that it runs, so the launcher and its children only make system
//! calls that the helper has prepared. That is for their size alone: they have all of the helper's mappings, so
//! whatever else the compiler has them call or read is there.

use std::ffi::{c_int, c_long, c_void};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::mm::{self, MprotectFlags, MremapFlags};
use rustix::net::SendFlags;
use rustix::process::{self, DumpableBehavior, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};

use super::protocol::Step;
use super::syscalls::{Header, Syscall, SyscallList, execute, run_child, shared_memory};

/// The bytes that a child has for its stack. It runs three small functions, and touches one page.
const STACK: usize = 32 << 10;

/// Dropping it ends the process, and none of the children.
pub struct Launcher {
    pub pid: Pid,
    socket: UnixStream,
    pidfd: OwnedFd,
}

/// All that the launcher's process uses.
struct Arguments<'a> {
    clone: unsafe extern "C" fn(extern "C" fn(*mut c_void) -> c_int, *mut c_void, c_int, *mut c_void, ...) -> c_int,
    header: *mut Header,
    stack: *mut c_void,
    /// A child's pid, or the negated `errno`.
    answer: *mut c_int,
    at_first: &'a [Syscall],
    before_each: &'a [Syscall],
    after_each: &'a [Syscall],
}

impl Launcher {
    /// Forks a launcher whose children run `list`. It keeps every descriptor that is open.
    pub fn fork(list: &SyscallList) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let (mut stack, mut answer) = (Box::<[u128]>::new_uninit_slice(STACK / size_of::<u128>()), 0);
        let (their_fd, answer) = (theirs.as_raw_fd() as usize, &raw mut answer);
        let mut before_each = vec![Syscall(Step::Fork, libc::SYS_read, [their_fd, answer as _, 1, 0])];
        if process::dumpable_behavior() == Ok(DumpableBehavior::Dumpable) {
            // A child that changes its user clears this for the memory that it borrows, and counters need it.
            before_each.push(Syscall(Step::Fork, libc::SYS_prctl, [libc::PR_SET_DUMPABLE as _, 1, 0, 0]));
        }
        let arguments = Arguments {
            clone: libc::clone,
            header: list.header,
            stack: stack.as_mut_ptr_range().end.cast(),
            answer,
            at_first: &[Syscall(Step::Fork, libc::SYS_close, [socket.as_raw_fd() as _, 0, 0, 0])],
            before_each: &before_each,
            after_each: &[Syscall(Step::Fork, libc::SYS_write, [their_fd, answer as _, size_of::<c_int>(), 0])],
        };
        // SAFETY: the calls write only to `answer`, which the launcher keeps since it never returns. It clones only at
        // the word of `request`, whose caller answers for that.
        let pid = unsafe { fork(std::hint::black_box(&arguments)) };
        let pid = Pid::from_raw(pid.max(0) as i32).ok_or_else(io::Error::last_os_error)?;
        drop(theirs);
        Ok(Self { pid, socket, pidfd: process::pidfd_open(pid, PidfdFlags::empty())? })
    }

    /// Asks for a child that runs the list.
    ///
    /// # Safety
    ///
    /// The terms of [`run_child`] hold for the list. The child before must have ended, since they share one stack.
    pub unsafe fn request(&mut self) -> io::Result<()> {
        Ok(rustix::net::send(&self.socket, &[0], SendFlags::NOSIGNAL).map(drop)?)
    }

    /// Waits for the child that was asked for.
    pub fn child(&mut self) -> io::Result<Pid> {
        let mut answer = [0; size_of::<c_int>()];
        self.socket.read_exact(&mut answer)?;
        let answer = c_int::from_ne_bytes(answer);
        Pid::from_raw(answer.max(0)).ok_or_else(|| io::Error::from_raw_os_error(-answer))
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        let _ = process::pidfd_send_signal(&self.pidfd, Signal::KILL);
        let ended = WaitIdOptions::EXITED | WaitIdOptions::from_bits_retain(libc::__WALL as _);
        let _ = rustix::io::retry_on_intr(|| process::waitid(WaitId::PidFd(self.pidfd.as_fd()), ended));
    }
}

/// Returns only in the helper. The launcher serves until its socket closes.
///
/// It is forked with no signal for its exit, so that a plain `wait` tells whether the helper has other children.
///
/// # Safety
///
/// Each pointer must be valid, and each call fit for [`execute`]. `before_each` must succeed only when the terms of
/// [`Launcher::request`] are met.
#[inline(never)]
unsafe fn fork(arguments: &Arguments<'_>) -> c_long {
    extern "C" fn child(header: *mut c_void) -> c_int {
        // SAFETY: only the `clone` below calls this, when the terms of `Launcher::request` are met.
        unsafe { run_child(header) }
    }
    // SAFETY: the launcher is a copy of this process that takes no lock and allocates nothing. A child shares only
    // `errno` with it, which the launcher sets only if the helper has gone.
    unsafe {
        let header = arguments.header;
        let pid = ((*header).syscall)(libc::SYS_clone, 0_usize, 0_usize, 0_usize, 0_usize, 0_usize);
        if pid != 0 {
            return pid;
        }
        let mut failed = execute(header, arguments.at_first);
        while let ([], []) = (failed, execute(header, arguments.before_each)) {
            let pid = (arguments.clone)(child, arguments.stack, libc::CLONE_VM | libc::CLONE_PARENT, header as *mut _);
            *arguments.answer = if pid < 0 { 0_i32.wrapping_sub(*(*header).errno) } else { pid };
            failed = execute(header, arguments.after_each);
        }
        loop {
            ((*header).syscall)(libc::SYS_exit_group, 0_usize);
        }
    }
}

/// Moves our relocated read-only data, which is most of the helper's private memory, to shared memory at the same
/// address. A fork then maps only those of its pages that it reads.
pub fn share_relro() -> io::Result<()> {
    static RELOCATED: &u8 = &0;
    let is_relro = |line: &str| {
        let (start, end) = line.split_once(" r--p ")?.0.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        range.contains(&(&raw const RELOCATED as usize)).then_some((range.start as *mut c_void, range.len()))
    };
    let Some((start, size)) = std::fs::read_to_string("/proc/self/maps")?.lines().find_map(is_relro) else {
        return Ok(());
    };
    let copy = shared_memory(size)?;
    // SAFETY: one call replaces a read-only mapping by another with the same bytes, so no reader can tell.
    unsafe {
        copy.copy_from_nonoverlapping(start, size);
        mm::mprotect(copy, size, MprotectFlags::READ)?;
        mm::mremap_fixed(copy, size, size, MremapFlags::MAYMOVE, start)?;
    }
    Ok(())
}
