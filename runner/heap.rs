//! The system's allocator, until a process turns to reporting.
//!
//! A large record and its analysis are millions of small blocks, and the system's allocator spends more on handing
//! them out and on their page faults than the analysis does on arithmetic. After [`pool`] they are cut from huge pages,
//! and kept for reuse once freed. A general allocator of that kind would serve from the process's start, and so add to
//! each workload's `max-rss`, and would reserve addresses ahead, which is how a fork's memory is limited.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

const HUGE_PAGE: usize = 2 << 20;
/// What a thread takes of a huge page at a time.
const RUN: usize = 64 << 10;
/// The largest size and alignment of a pooled block.
const LARGEST: usize = 1024;
const MOST_ALIGNED: usize = 16;
/// Pooled sizes are multiples of this, which has room for the link of a free list.
const WORD: usize = size_of::<*mut u8>();

static IS_POOLING: AtomicBool = AtomicBool::new(false);
/// The next run of the current huge page, or the end of one that is used up.
static NEXT_RUN: AtomicPtr<u8> = AtomicPtr::new(null_mut());

thread_local! {
    static POOL: Pool = const {
        Pool { next: Cell::new(null_mut()), left: Cell::new(0), free: [const { Cell::new(null_mut()) }; _] }
    };
}

/// Pools small blocks for the rest of the process's life, and never gives their memory back.
pub fn pool() {
    IS_POOLING.store(true, Relaxed);
}

/// Asks for huge pages in the mapping that holds this range. It is only a hint, and changes no content.
pub fn prefer_huge_pages(start: *mut u8, length: usize) {
    // Not rustix's `page_size`, which allocates before Linux 6.4, and would come back here.
    // SAFETY: it has no preconditions.
    let offset = start.addr() % unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    // SAFETY: the advice changes neither the content of any memory nor who may use it.
    let _ = unsafe { mm::madvise(start.wrapping_sub(offset).cast(), length + offset, Advice::LinuxHugepage) };
}

pub struct Heap;

/// One thread's share.
struct Pool {
    next: Cell<*mut u8>,
    left: Cell<usize>,
    /// For each [`Class`], the first free block, which holds the address of the next.
    free: [Cell<*mut u8>; 2 * (LARGEST / WORD + 1)],
}

/// Small blocks that can stand in for each other. The system is asked for the same layout, so its blocks can too.
#[derive(Clone, Copy, PartialEq)]
struct Class(Layout);

impl Class {
    #[inline]
    fn of(size: usize, align: usize) -> Option<Self> {
        if size > LARGEST || align > MOST_ALIGNED {
            return None;
        }
        Layout::from_size_align(size.next_multiple_of(WORD), align.max(WORD)).ok().map(Self)
    }

    #[inline]
    fn index(self) -> usize {
        2 * (self.0.size() / WORD) + usize::from(self.0.align() > WORD)
    }
}

impl Pool {
    #[inline]
    fn take(&self, class: Class) -> *mut u8 {
        let free = &self.free[class.index()];
        if !free.get().is_null() {
            // SAFETY: `give` wrote the link, and nothing has used the block since.
            return free.replace(unsafe { free.get().cast::<*mut u8>().read() });
        }
        if self.left.get() < LARGEST + MOST_ALIGNED {
            let Some(run) = take_run() else { return null_mut() };
            self.next.set(run);
            self.left.set(RUN);
        }
        // A run ends on a boundary, so what is left of it tells how far the next block is from one.
        let padding = self.left.get() & (class.0.align() - 1);
        let block = self.next.get().wrapping_add(padding);
        self.next.set(block.wrapping_add(class.0.size()));
        self.left.set(self.left.get() - padding - class.0.size());
        block
    }

    /// # Safety
    ///
    /// The block is of that class, and is not used again.
    #[inline]
    unsafe fn give(&self, class: Class, block: *mut u8) {
        // SAFETY: a block of any class has the size and alignment of a pointer.
        unsafe { block.cast::<*mut u8>().write(self.free[class.index()].replace(block)) }
    }
}

/// It takes no lock, which a fork could inherit held.
#[cold]
fn take_run() -> Option<*mut u8> {
    let advance = |run: *mut u8| (!run.addr().is_multiple_of(HUGE_PAGE)).then(|| run.wrapping_add(RUN));
    let used_up = match NEXT_RUN.fetch_update(AcqRel, Acquire, advance) {
        Ok(run) => return Some(run),
        Err(end) => end,
    };
    let page = map_huge_page()?;
    if NEXT_RUN.compare_exchange(used_up, page.wrapping_add(RUN), AcqRel, Acquire).is_ok() {
        return Some(page);
    }
    // SAFETY: another thread was quicker, and none has seen this page.
    let _ = unsafe { mm::munmap(page.cast(), HUGE_PAGE) };
    take_run()
}

/// Maps twice the size, since only an aligned range can be a huge page.
fn map_huge_page() -> Option<*mut u8> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel chooses the place.
    let start = unsafe { mm::mmap_anonymous(null_mut(), 2 * HUGE_PAGE, access, MapFlags::PRIVATE) }.ok()?.cast::<u8>();
    let before = HUGE_PAGE - start.addr() % HUGE_PAGE;
    let page = start.wrapping_add(before);
    for (spare, length) in [(start, before), (page.wrapping_add(HUGE_PAGE), HUGE_PAGE - before)] {
        // SAFETY: it is an unused part of the new mapping. The kernel refuses an empty one.
        let _ = unsafe { mm::munmap(spare.cast(), length) };
    }
    prefer_huge_pages(page, HUGE_PAGE);
    Some(page)
}

/// Passes on a block of the system's, or null.
#[inline]
fn large(block: *mut u8, size: usize) -> *mut u8 {
    if size >= HUGE_PAGE && !block.is_null() && IS_POOLING.load(Relaxed) {
        // Advice for less than the whole would split its mapping, which could then grow only by a copy.
        // SAFETY: the block is live, and came from `malloc`.
        prefer_huge_pages(block, unsafe { libc::malloc_usable_size(block.cast()) });
    }
    block
}

// SAFETY: a block that has no class is the system's from start to end. One that has a class has that class's layout,
// wherever it came from. The pool hands it to one owner at a time, and since pooling never ends, and whoever frees
// a block has learnt of it from its maker, none of the pool's goes to the system.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match Class::of(layout.size(), layout.align()) {
            Some(class) if IS_POOLING.load(Relaxed) => POOL.with(|pool| pool.take(class)),
            // SAFETY: the size is at least the caller's, which is not zero.
            class => large(unsafe { System.alloc(class.map_or(layout, |class| class.0)) }, layout.size()),
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract, and a new block has room for its size.
        unsafe {
            if Class::of(layout.size(), layout.align()).is_none() {
                return large(System.alloc_zeroed(layout), layout.size());
            }
            let block = self.alloc(layout);
            if !block.is_null() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract, which makes the new layout valid. Both blocks hold what is copied.
        unsafe {
            if [layout.size(), size].iter().all(|size| Class::of(*size, layout.align()).is_none()) {
                return large(System.realloc(block, layout, size), size);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                ptr::copy_nonoverlapping(block, moved, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match Class::of(layout.size(), layout.align()) {
            // SAFETY: the caller is done with the block, which `alloc` made for this class.
            Some(class) if IS_POOLING.load(Relaxed) => POOL.with(|pool| unsafe { pool.give(class, block) }),
            // SAFETY: the system made the block, with this layout.
            class => unsafe { System.dealloc(block, class.map_or(layout, |class| class.0)) },
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    /// A vector's items all equal its number, so two that overlap spoil one. Its type gives the alignment.
    fn churn<T: Copy + PartialEq + From<u8>>(blocks: &mut [Vec<T>], seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..50_000 {
            let number = random.usize(..blocks.len());
            let (block, item) = (&mut blocks[number], T::from(number as u8));
            assert!(block.as_ptr().is_aligned() && block.iter().all(|found| *found == item));
            let length = random.usize(..1200 / size_of::<T>());
            if random.bool() {
                *block = vec![T::from(0); length];
                assert!(block.iter().all(|found| *found == T::from(0)));
                block.clear();
            }
            block.resize(length, item);
            block.shrink_to_fit();
        }
    }

    #[test]
    fn blocks_keep_their_content_and_alignment_across_the_switch_and_across_threads() {
        let mut sets = vec![(vec![Vec::<u8>::new(); 4000], vec![Vec::<u128>::new(); 4000]); 4];
        for round in 0..3 {
            thread::scope(|scope| {
                for (bytes, wide) in &mut sets {
                    scope.spawn(move || (churn(bytes, round), churn(wide, round), churn(bytes, round + 9)));
                }
            });
            super::pool();
        }
    }
}
