//! The system calls by which a child becomes the program, in memory that the helper shares with it until its exec.
//! The child reports there too, which unlike a pipe wakes nobody.

use std::ffi::{c_int, c_long, c_void};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::ptr::{null_mut, slice_from_raw_parts};

use rustix::mm::{Advice, MapFlags, ProtFlags};
use rustix::time::Timespec;

use super::protocol::{RELEASE_SIZE, Step};

/// The size of the largest launch that a list holds. No exec takes more than 6 MiB of arguments and variables.
pub const CAPACITY: usize = 7 << 20;
/// Only the pages that are used take memory.
const SIZE: usize = 8 << 20;

pub struct SyscallList {
    pub header: *mut Header,
    used: usize,
    steps: Vec<Step>,
}

/// The start of the shared memory. The calls and their arguments follow it.
pub struct Header {
    pub report: Report,
    /// What every child does first: it waits for its outputs, which come when `calls` are ready.
    prologue: [Syscall; 4],
    calls: *const [Syscall],
    message: libc::msghdr,
    buffer: libc::iovec,
    word: [u8; RELEASE_SIZE],
    control: [usize; 8],
    /// libc's `syscall`. A call through this pointer maps no page of the global offset table.
    pub syscall: unsafe extern "C" fn(c_long, ...) -> c_long,
    /// Where libc keeps `errno`, which is the same address in a child.
    pub errno: *const c_int,
}

/// What to blame if the call fails, its number, and its arguments. It is only data until [`execute`] is given it.
#[derive(Clone, Copy)]
pub struct Syscall(pub Step, pub c_long, pub [usize; 4]);

/// What a child tells the helper. It holds only integers, so any bytes are a valid one.
#[derive(Clone, Copy)]
pub struct Report {
    /// The monotonic clock just before the exec, so that neither starting the child nor attaching is timed.
    pub started: Timespec,
    /// The CPU time that the child had used by then.
    pub spent: Timespec,
    /// What else it had used.
    pub usage: libc::rusage,
    /// After a failure: how many calls were left, with the one that failed.
    calls_left: usize,
    errno: c_int,
}

impl SyscallList {
    /// An empty list, whose children receive their outputs from the second of a pair of sockets.
    pub fn new((ours, theirs): &(UnixStream, UnixStream)) -> io::Result<Self> {
        let header: *mut Header = shared_memory(SIZE)?.cast();
        let close = |file: i32| Syscall(Step::Fork, libc::SYS_close, [file as _, 0, 0, 0]);
        // SAFETY: the mapping is new and has room for a header, whose other fields may be zero.
        unsafe {
            let message = &raw mut (*header).message;
            (*header).buffer = libc::iovec { iov_base: (&raw mut (*header).word).cast(), iov_len: RELEASE_SIZE };
            ((*message).msg_iov, (*message).msg_iovlen) = (&raw mut (*header).buffer, 1);
            (*message).msg_control = (&raw mut (*header).control).cast();
            (*message).msg_controllen = size_of_val(&(*header).control) as _;
            // The outputs arrive on the lowest free descriptors, which are thus 1 and 2.
            let receive = Syscall(Step::Fork, libc::SYS_recvmsg, [theirs.as_raw_fd() as _, message as _, 0, 0]);
            (*header).prologue = [close(ours.as_raw_fd()), close(1), close(2), receive];
            ((*header).syscall, (*header).errno) = (libc::syscall, libc::__errno_location());
        }
        let mut list = Self { header, used: 0, steps: Vec::new() };
        list.finish(&[]);
        Ok(list)
    }

    /// Copies what a call points to into the shared memory, and gives its address. The list must have room.
    pub fn put<T: Copy>(&mut self, items: &[T]) -> usize {
        let start = self.used.max(size_of::<Header>()).next_multiple_of(align_of::<T>());
        self.used = start + size_of_val(items);
        assert!(self.used <= SIZE, "the launch was within the capacity");
        // SAFETY: the place is aligned and inside the mapping, to which this process holds no reference.
        unsafe {
            let place = self.header.byte_add(start).cast::<T>();
            place.copy_from_nonoverlapping(items.as_ptr(), items.len());
            place as usize
        }
    }

    /// Stores the calls for the next child, and clears the report. A later `put` overwrites their arguments.
    pub fn finish(&mut self, calls: &[Syscall]) {
        self.steps = calls.iter().map(|call| call.0).collect();
        let calls = slice_from_raw_parts(self.put(calls) as *const Syscall, calls.len());
        // SAFETY: the header is mapped, and zero is a valid report. A child in its prologue uses none of these fields.
        unsafe { ((*self.header).report, (*self.header).calls) = (std::mem::zeroed(), calls) };
        self.used = 0;
    }

    /// The report of a child that has ended, or the step at which it failed and the `errno`.
    pub fn report(&self) -> Result<Report, (Step, c_int)> {
        // SAFETY: the header is mapped, and whatever a child has written is a valid report.
        let report = unsafe { (&raw const (*self.header).report).read_volatile() };
        let failed = report.calls_left.checked_sub(1).and_then(|after| self.steps.iter().nth_back(after));
        failed.map_or(Ok(report), |step| Err((*step, report.errno)))
    }
}

impl Drop for SyscallList {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own. Other processes have theirs.
        let _ = unsafe { rustix::mm::munmap(self.header.cast(), SIZE) };
    }
}

/// Maps zeroed memory that a fork shares, and counts as its own only where it touches it.
pub fn shared_memory(size: usize) -> io::Result<*mut c_void> {
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::NORESERVE);
    // SAFETY: a new mapping at an address of the kernel's choice, and advice that changes none of its bytes.
    unsafe {
        let memory = rustix::mm::mmap_anonymous(null_mut(), size, access, flags)?;
        // This fails only on a kernel that has no huge pages.
        let _ = rustix::mm::madvise(memory, size, Advice::LinuxNoHugepage);
        Ok(memory)
    }
}

/// The life of a child: it makes the calls of a list until one replaces the process, or else reports and exits.
///
/// # Safety
///
/// `header` must be a list's. From when the child is sent its outputs, the calls must be fit for [`execute`] and stay so.
#[inline(always)]
pub unsafe fn run_child(header: *mut c_void) -> ! {
    let header = header as *mut Header;
    // SAFETY: the caller's promise.
    unsafe {
        if execute(header, &(*header).prologue).is_empty() {
            (*header).report.calls_left = execute(header, &*(*header).calls).len();
            (*header).report.errno = *(*header).errno;
        }
        loop {
            ((*header).syscall)(libc::SYS_exit_group, 127_usize);
        }
    }
}

/// Makes calls until one fails, and gives the rest from that one on.
///
/// # Safety
///
/// `header` must be a list's. Each call's arguments must be valid for it, and it must harm no memory that is in use.
#[inline(always)]
pub unsafe fn execute(header: *const Header, mut calls: &[Syscall]) -> &[Syscall] {
    while let [Syscall(step, number, [a, b, c, d]), rest @ ..] = calls {
        // SAFETY: the caller's promise.
        let result = unsafe { ((*header).syscall)(*number, *a, *b, *c, *d, 0_usize) };
        // The end of a socket means that the other side has given up.
        let is_end = result == 0 && matches!(*number, libc::SYS_read | libc::SYS_recvmsg);
        if is_end || (result < 0 && !matches!(step, Step::Terminal)) {
            break;
        }
        calls = rest;
    }
    calls
}
