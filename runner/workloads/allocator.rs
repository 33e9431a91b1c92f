//! The process's allocator, which counts on request.
//!
//! The rest of the time it adds one read of a flag, and writes nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static BYTES: AtomicU64 = AtomicU64::new(0);
static COUNT: AtomicU64 = AtomicU64::new(0);

/// As in Go's benchmarks, growing a block counts as allocating its new size, and freeing subtracts nothing.
pub struct Allocated {
    pub bytes: u64,
    pub count: u64,
}

/// What the process allocates during `work`. It must have no other thread that allocates.
pub fn count<T>(work: impl FnOnce() -> T) -> (T, Allocated) {
    IS_COUNTING.store(true, Relaxed);
    let result = work();
    IS_COUNTING.store(false, Relaxed);
    (result, Allocated { bytes: BYTES.swap(0, Relaxed), count: COUNT.swap(0, Relaxed) })
}

#[inline]
fn note(size: usize) {
    if IS_COUNTING.load(Relaxed) {
        // An atomic addition would cost as much as the allocation, in a loop that is being timed.
        BYTES.store(BYTES.load(Relaxed).wrapping_add(size as u64), Relaxed);
        COUNT.store(COUNT.load(Relaxed).wrapping_add(1), Relaxed);
    }
}

struct Counting;

// SAFETY: every call goes unchanged to `System`, and `note` neither allocates nor panics.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note(layout.size());
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        note(layout.size());
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        note(size);
        // SAFETY: the caller keeps the same contract, and the block came from `System`.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract, and the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}
