//! The allocator of the built-ins. A large request is a great many short strings, for which the standard one is slow.

use std::alloc::{GlobalAlloc, Layout, System};
use std::arch::wasm32::{memory_grow, memory_size};
use std::cell::Cell;
use std::ptr;

/// Small blocks have a multiple of this size, and this alignment.
const STEP: usize = 8;
/// The standard allocator gets those that are larger.
const LARGEST: usize = 1024;
const PAGE: usize = 64 << 10;
/// Memory grows up to a multiple of this, so that the host can back it with huge pages.
const HUGE_PAGE: usize = 2 << 20;

#[global_allocator]
static HEAP: Heap = Heap { freed: [const { Cell::new(ptr::null_mut()) }; _], next: Cell::new(0), left: Cell::new(0) };

struct Heap {
    /// For each number of steps, the last block that was freed. It starts with the address of the one before.
    freed: [Cell<*mut u8>; LARGEST / STEP + 1],
    /// The address and the size of the memory that no block has had yet.
    next: Cell<usize>,
    left: Cell<usize>,
}

// SAFETY: a plugin has one thread.
unsafe impl Sync for Heap {}

// SAFETY: a small block is cut from memory that this heap grew itself, and is handed out again only once it is freed.
// Its layout alone decides which allocator has a block.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        let Some(steps) = steps(layout) else { return unsafe { System.alloc(layout) } };
        let block = self.freed[steps].get();
        if block.is_null() {
            return self.cut(steps * STEP);
        }
        // SAFETY: `dealloc` wrote that address, and nothing has had the block since.
        self.freed[steps].set(unsafe { block.cast::<*mut u8>().read() });
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match steps(layout) {
            // SAFETY: the block is no longer in use, and has the size and the alignment for an address.
            Some(steps) => unsafe { block.cast::<*mut u8>().write(self.freed[steps].replace(block)) },
            // SAFETY: `System` gave it.
            None => unsafe { System.dealloc(block, layout) },
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises a live block of that layout, and a size that is valid with its alignment.
        unsafe {
            let resized = Layout::from_size_align_unchecked(size, layout.align());
            match (steps(layout), steps(resized)) {
                (None, None) => System.realloc(block, layout, size),
                (old, new) if old == new => block,
                _ => {
                    let moved = self.alloc(resized);
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, layout.size().min(size));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}

impl Heap {
    fn cut(&self, size: usize) -> *mut u8 {
        if self.left.get() < size {
            let more = HUGE_PAGE - memory_size::<0>() * PAGE % HUGE_PAGE;
            match memory_grow::<0>(more / PAGE) {
                usize::MAX => return ptr::null_mut(),
                pages => self.next.set(pages * PAGE),
            }
            self.left.set(more);
        }
        self.left.update(|left| left - size);
        ptr::with_exposed_provenance_mut(self.next.replace(self.next.get() + size))
    }
}

/// The size of a small block.
fn steps(layout: Layout) -> Option<usize> {
    (layout.size() <= LARGEST && layout.align() <= STEP).then(|| layout.size().div_ceil(STEP))
}
