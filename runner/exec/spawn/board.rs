//! Memory that the helper shares with each child until its exec: the calls to make, and a note of how they went.
//! Unlike a pipe, it wakes nobody.

use std::ffi::c_long;
use std::io;
use std::ptr::{null_mut, slice_from_raw_parts};

use rustix::mm::{MapFlags, ProtFlags};
use rustix::time::Timespec;

use super::protocol::Step;

pub struct Board {
    head: *mut Head,
    pub size: usize,
    used: usize,
}

/// The start of a board.
pub struct Head {
    pub note: Note,
    pub calls: *const [Call],
    pub syscall: Syscall,
    /// Where the C library keeps `errno`, which is the same place in a child.
    pub errno: *const i32,
}

pub type Syscall = unsafe extern "C" fn(c_long, ...) -> c_long;

/// One system call, and what to blame if it fails.
#[derive(Clone, Copy)]
pub struct Call(pub Step, pub c_long, pub [usize; 4]);

/// What a child tells the helper.
#[derive(Clone, Copy, Default)]
pub struct Note {
    /// The monotonic clock just before the exec, so that neither starting the child nor attaching is timed.
    pub started: Timespec,
    /// The CPU time that the child had used by then.
    pub spent: Timespec,
    pub failure: Option<(Step, i32)>,
}

impl Board {
    pub fn new(size: usize) -> io::Result<Self> {
        assert!(size >= size_of::<Head>());
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice.
        let head = unsafe { rustix::mm::mmap_anonymous(null_mut(), size, access, MapFlags::SHARED) }?.cast();
        let mut board = Self { head, size, used: 0 };
        board.finish(&[]);
        Ok(board)
    }

    pub fn head(&self) -> *mut Head {
        self.head
    }

    /// Copies what a call points to, and gives its address. The board must have room.
    pub fn put<T: Copy>(&mut self, items: &[T]) -> usize {
        let start = self.used.max(size_of::<Head>()).next_multiple_of(align_of::<T>());
        self.used = start + size_of_val(items);
        assert!(self.used <= self.size, "the board was sized for its launch");
        // SAFETY: the place is aligned and inside the mapping, which no child uses now.
        unsafe {
            let place = self.head.byte_add(start).cast::<T>();
            place.copy_from_nonoverlapping(items.as_ptr(), items.len());
            place as usize
        }
    }

    /// Makes the board ready for a child. What is put after this is for the next one.
    pub fn finish(&mut self, calls: &[Call]) {
        let calls = slice_from_raw_parts(self.put(calls) as *const Call, calls.len());
        // SAFETY: the mapping has room for a head, and no child uses it now.
        unsafe {
            let errno = libc::__errno_location();
            self.head.write_volatile(Head { note: Note::default(), calls, syscall: libc::syscall, errno });
        }
        self.used = 0;
    }

    /// Only for when the child has ended.
    pub fn note(&self) -> Note {
        // SAFETY: the head has been written, and no other process writes it now.
        unsafe { self.head.read_volatile().note }
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own. Other processes have theirs.
        let _ = unsafe { rustix::mm::munmap(self.head.cast(), self.size) };
    }
}
