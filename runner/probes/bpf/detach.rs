//! Takes a probe away without waiting for the kernel's grace period.
//!
//! Closing a link takes up to 130 ms, but its breakpoint goes at the start. So links are closed on threads, and the
//! run goes on as soon as a private mapping of the probed code shows the original byte again.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use libbpf_rs::Link;
use memmap2::{Mmap, MmapOptions};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

const MOST_CLOSING: usize = 64;

/// A view of a link's probed instructions as a new process would map them.
pub struct BreakpointView {
    mapping: Mmap,
    /// Each instruction's place in the mapping, and its first byte in the file.
    originals: Vec<(usize, u8)>,
}

impl BreakpointView {
    /// Make the view before attaching. The kernel then refuses a bad instruction at once, and not silently at exec.
    pub fn new(path: &Path, offsets: &[u64]) -> io::Result<Self> {
        let file = File::open(path)?;
        let (first, last) = (*offsets.iter().min().unwrap_or(&0), *offsets.iter().max().unwrap_or(&0));
        let original = |offset: &u64| {
            let mut byte = [0];
            file.read_exact_at(&mut byte, *offset).map(|()| ((offset - first) as usize, byte[0]))
        };
        let originals = offsets.iter().map(original).collect::<io::Result<_>>()?;
        let size = (last - first) as usize + 1;
        // SAFETY: only the kernel reads the mapping, so it may change or vanish.
        let mapping = unsafe { MmapOptions::new().offset(first).len(size).map_copy_read_only(&file) }?;
        Ok(Self { mapping, originals })
    }

    /// Reads through the kernel, since touching the mapping of a file that has been truncated would be fatal.
    fn may_see_breakpoint(&self) -> bool {
        self.originals.iter().rev().any(|&(at, original)| {
            let (mut byte, from) = ([0], RemoteIoVec { base: self.mapping.as_ptr().addr() + at, len: 1 });
            process_vm_readv(Pid::this(), &mut [IoSliceMut::new(&mut byte)], &[from]) != Ok(1) || byte[0] != original
        })
    }
}

/// The links that are still closing. Dropping it waits for them, so that nothing of ours stays in the kernel.
#[derive(Default)]
pub struct LinkCloser(VecDeque<JoinHandle<()>>);

impl LinkCloser {
    /// Returns once no new process can meet the links' breakpoints.
    pub fn close(&mut self, links: Vec<(Link, BreakpointView)>) {
        let mut closing = Vec::new();
        for (link, view) in links {
            match thread::Builder::new().spawn(move || drop(link)) {
                Ok(thread) => closing.push((thread, view)),
                Err(error) => log::debug!("closed a link in place, since no thread could start: {error}"),
            }
        }
        for (thread, view) in closing {
            // Another tracer may keep the breakpoint there for good.
            while view.may_see_breakpoint() && !thread.is_finished() {
                thread::sleep(Duration::from_micros(50));
            }
            self.0.push_back(thread);
        }
        self.0.retain(|thread| !thread.is_finished());
        self.join_down_to(MOST_CLOSING);
    }

    fn join_down_to(&mut self, most: usize) {
        for thread in self.0.drain(..self.0.len().saturating_sub(most)) {
            let _ = thread.join();
        }
    }
}

impl Drop for LinkCloser {
    fn drop(&mut self) {
        self.join_down_to(0);
    }
}
