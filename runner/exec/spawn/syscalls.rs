//! The system calls by which a child becomes the program, in memory that the helper shares with it until its exec.
//! The child reports there too, which unlike a pipe wakes nobody.

use std::ffi::{c_int, c_long, c_void};
use std::io;
use std::ptr::{null_mut, slice_from_raw_parts};

use rustix::mm::{MapFlags, ProtFlags};
use rustix::time::Timespec;

use super::protocol::Step;

pub struct SyscallList {
    pub header: *mut Header,
    pub size: usize,
    used: usize,
    steps: Vec<Step>,
}

/// The start of the shared memory. The calls and their arguments follow it.
pub struct Header {
    pub report: Report,
    calls: *const [Syscall],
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
    /// Filled in only by the child of a plain fork.
    pub usage: libc::rusage,
    /// After a failure: how many calls were left, with the one that failed.
    calls_left: usize,
    errno: c_int,
}

impl SyscallList {
    pub fn new(size: usize) -> io::Result<Self> {
        assert!(size >= size_of::<Header>());
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice.
        let header = unsafe { rustix::mm::mmap_anonymous(null_mut(), size, access, MapFlags::SHARED) }?.cast();
        let mut list = Self { header, size, used: 0, steps: Vec::new() };
        list.finish(&[]);
        Ok(list)
    }

    /// Copies what a call points to into the shared memory, and gives its address. The list must have room.
    pub fn put<T: Copy>(&mut self, items: &[T]) -> usize {
        let start = self.used.max(size_of::<Header>()).next_multiple_of(align_of::<T>());
        self.used = start + size_of_val(items);
        assert!(self.used <= self.size, "the list was sized for its launch");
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
        // SAFETY: the mapping has room for a header, and zero is a valid report.
        unsafe {
            let (report, errno) = (std::mem::zeroed(), libc::__errno_location());
            self.header.write_volatile(Header { report, calls, syscall: libc::syscall, errno });
        }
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
        let _ = unsafe { rustix::mm::munmap(self.header.cast(), self.size) };
    }
}

/// The life of a child: it makes the calls of a list until one replaces the process, or else reports and exits.
///
/// # Safety
///
/// `header` must be that of a finished list that nothing changes meanwhile, whose calls are fit for [`execute`].
#[inline(always)]
pub unsafe fn run_child(header: *mut c_void) -> ! {
    let header = header as *mut Header;
    // SAFETY: the caller's promise.
    unsafe {
        (*header).report.calls_left = execute(header, &*(*header).calls).len();
        (*header).report.errno = *(*header).errno;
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
    while let [Syscall(_, number, [a, b, c, d]), rest @ ..] = calls {
        // SAFETY: the caller's promise.
        let result = unsafe { ((*header).syscall)(*number, *a, *b, *c, *d, 0_usize) };
        // The end of a socket means that the other side has given up.
        if result < 0 || (result == 0 && matches!(*number, libc::SYS_read | libc::SYS_recvmsg)) {
            break;
        }
        calls = rest;
    }
    calls
}
