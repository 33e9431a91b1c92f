//! The smallest of our processes, from which each child starts.
//!
//! A child's peak memory starts from that of the address space that it leaves at its exec, and to copy an address
//! space takes a fifth of a run of `true`. So the helper forks once, without most of its memory, and each child
//! borrows that copy until its exec, as after a `vfork`. The child's parent is the helper all the same.
//!
//! A process maps 64 KiB of code around each place that it runs. So the launcher and its children only make system
//! calls that the helper has prepared: they allocate nothing, and lack even the table that links us to libc.

use std::ffi::{c_int, c_long, c_void};
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::mm::Advice;
use rustix::process::{self, DumpableBehavior, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};

use super::board::{Board, Call, Head, Syscall};
use super::protocol::{self, RELEASE_SIZE, Release, Step};

/// The bytes that a child has for its stack, of which it touches one page.
const STACK: usize = 32 << 10;

/// Dropping it ends the process, and none of the children.
pub struct Launcher {
    pub board: Board,
    socket: UnixStream,
    pidfd: OwnedFd,
}

/// All that the launcher's process uses.
struct Orders<'a> {
    clone: unsafe extern "C" fn(extern "C" fn(*mut c_void) -> c_int, *mut c_void, c_int, *mut c_void, ...) -> c_int,
    head: *mut Head,
    stack: *mut c_void,
    /// A child's pid, or the negated `errno`.
    answer: *mut c_int,
    at_first: &'a [Call],
    before_each: &'a [Call],
    after_each: &'a [Call],
}

impl Launcher {
    /// The calling process must have one thread. The launcher keeps every descriptor but `outputs`.
    pub fn fork(board: Board, outputs: &[OwnedFd; 2]) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let (mut stack, mut answer) = (Box::<[u128]>::new_uninit_slice(STACK / size_of::<u128>()), 0);
        let (mut word, mut control) = ([0_u8; RELEASE_SIZE], [0_usize; 8]);
        let mut buffer = libc::iovec { iov_base: word.as_mut_ptr().cast(), iov_len: word.len() };
        // SAFETY: `msghdr` is plain data, for which zero is valid.
        let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (&raw mut buffer, 1);
        (message.msg_control, message.msg_controllen) = (control.as_mut_ptr().cast(), size_of_val(&control) as _);

        let (line, answer) = (theirs.as_raw_fd() as usize, &raw mut answer);
        let close = |file: i32| Call(Step::Fork, libc::SYS_close, [file as _, 0, 0, 0]);
        // The outputs arrive on the lowest free descriptors, which are thus 1 and 2.
        let mut before_each = vec![Call(Step::Fork, libc::SYS_recvmsg, [line, &raw mut message as _, 0, 0])];
        if process::dumpable_behavior() == Ok(DumpableBehavior::Dumpable) {
            // A child that changes its user clears this for the memory that it borrows, and counters need it.
            before_each.push(Call(Step::Fork, libc::SYS_prctl, [libc::PR_SET_DUMPABLE as _, 1, 0, 0]));
        }
        let tell = Call(Step::Fork, libc::SYS_write, [line, answer as _, size_of::<c_int>(), 0]);
        let orders = Orders {
            clone: libc::clone,
            head: board.head(),
            stack: stack.as_mut_ptr_range().end.cast(),
            answer,
            at_first: &[socket.as_raw_fd(), outputs[0].as_raw_fd(), outputs[1].as_raw_fd(), 1, 2].map(close),
            before_each: &before_each,
            after_each: &[close(1), close(2), tell],
        };
        // SAFETY: every pointer in the orders leads to a value of the right type that lives until this returns.
        let pid = unsafe { fork(std::hint::black_box(&orders)) };
        let pid = Pid::from_raw(pid.max(0) as i32).ok_or_else(io::Error::last_os_error)?;
        drop(theirs);
        Ok(Self { board, socket, pidfd: process::pidfd_open(pid, PidfdFlags::empty())? })
    }

    /// Starts a child that makes the calls on the board. The child before it must have ended.
    pub fn start(&mut self, [stdout, stderr]: &[OwnedFd; 2]) -> io::Result<Pid> {
        protocol::send(&self.socket, &Release, &[stdout.as_fd(), stderr.as_fd()])?;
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
/// Each call's arguments must be valid for it.
#[inline(never)]
unsafe fn fork(orders: &Orders<'_>) -> c_long {
    // SAFETY: a plain fork. The launcher touches only what was made before it, and never returns. One child at a time
    // uses the stack.
    unsafe {
        let head = orders.head;
        let pid = ((*head).syscall)(libc::SYS_clone, 0_usize, 0_usize, 0_usize, 0_usize, 0_usize);
        if pid != 0 {
            return pid;
        }
        let mut failed = make(head, orders.at_first);
        while let ([], []) = (failed, make(head, orders.before_each)) {
            let pid = (orders.clone)(child, orders.stack, libc::CLONE_VM | libc::CLONE_PARENT, head as *mut c_void);
            *orders.answer = if pid < 0 { 0_i32.wrapping_sub(*(*head).errno) } else { pid };
            failed = make(head, orders.after_each);
        }
        loop {
            ((*head).syscall)(libc::SYS_exit_group, 0_usize);
        }
    }
}

/// Makes the calls on the board, until one fails or replaces the process.
extern "C" fn child(head: *mut c_void) -> c_int {
    let head = head as *mut Head;
    // SAFETY: the helper has filled in the board, and leaves it alone until this child has ended.
    unsafe {
        if let [Call(step, ..), ..] = make(head, &*(*head).calls) {
            (*head).note.failure = Some((*step, *(*head).errno));
        }
    }
    127
}

/// Gives the calls from the first that failed.
///
/// # Safety
///
/// Each call's arguments must be valid for it.
#[inline(always)]
unsafe fn make(head: *const Head, mut calls: &[Call]) -> &[Call] {
    while let [Call(_, number, [a, b, c, d]), rest @ ..] = calls {
        // SAFETY: the caller's promise.
        let result = unsafe { ((*head).syscall)(*number, *a, *b, *c, *d, 0_usize) };
        // The end of a socket means that the other side has given up.
        if result < 0 || (result == 0 && matches!(*number, libc::SYS_read | libc::SYS_recvmsg)) {
            break;
        }
        calls = rest;
    }
    calls
}

/// Keeps out of the launcher the mappings that it has no use for: other libraries, and our read-only data with its
/// many relocated pages.
pub fn travel_light() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let mappings: Vec<(Range<usize>, &str, &str)> = maps.lines().filter_map(file_mapping).collect();
    let file_at = |address: usize| mappings.iter().find(|(range, ..)| range.contains(&address)).map(|(.., file)| *file);
    let (Some(libc), Some(own)) = (file_at(libc::syscall as Syscall as usize), file_at(fork as *const () as usize))
    else {
        return;
    };
    // On arm64, libc's `clone` reads the processor's features from the loader's data.
    // SAFETY: it has no preconditions.
    let loader = file_at(unsafe { libc::getauxval(libc::AT_BASE) } as usize);
    for (range, access, file) in &mappings {
        if *file != libc && Some(*file) != loader && (*file != own || *access == "r--p") {
            // SAFETY: this changes nothing for the helper itself. If it fails, the launcher is only larger.
            let _ = unsafe { rustix::mm::madvise(range.start as *mut _, range.len(), Advice::LinuxDontFork) };
        }
    }
}

/// Reads the addresses, access and inode from a line of `maps`, if it is a private mapping of a file.
fn file_mapping(line: &str) -> Option<(Range<usize>, &str, &str)> {
    let [range, access, _offset, _device, inode, ..] = Vec::from_iter(line.split_whitespace())[..] else { return None };
    let (start, end) = range.split_once('-')?;
    let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
    (inode != "0" && access.ends_with('p')).then_some((range, access, inode))
}
