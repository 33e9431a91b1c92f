//! The addresses that uprobes hide from a sample, which `bpf/hidden.bpf.c` notes as each is taken.
//!
//! A return probe replaces a return address on the stack, and a probed instruction runs in a page of the kernel's.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libbpf_rs::{MapCore, MapHandle, ObjectBuilder};

use crate::host::Aligned;

static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/hidden.bpf.o")));

/// A note and its sample are taken in one interrupt, and so at most this many nanoseconds apart.
const SLACK: u64 = 1_000_000;

pub struct HiddenAddresses {
    program: OwnedFd,
    notes: MapHandle,
}

/// Reads the notes of one execution, for samples that come in their order.
pub struct Notes<'h> {
    source: &'h HiddenAddresses,
    /// Each is `struct note`.
    recent: VecDeque<[u64; 4]>,
}

impl HiddenAddresses {
    /// It needs root, and a kernel with BTF.
    pub fn load() -> libbpf_rs::Result<Self> {
        let object = ObjectBuilder::default().name("runner")?.open_memory(&OBJECT.0)?.load()?;
        let lacking = || libbpf_rs::Error::from_raw_os_error(libc::ENOENT);
        Ok(Self {
            program: object.progs().next().ok_or_else(lacking)?.as_fd().try_clone_to_owned()?,
            notes: MapHandle::try_from(&object.maps().find(|map| map.name() == "notes").ok_or_else(lacking)?)?,
        })
    }

    /// For each event that takes whole stacks to run.
    pub fn program(&self) -> BorrowedFd<'_> {
        self.program.as_fd()
    }

    pub fn notes(&self) -> Notes<'_> {
        Notes { source: self, recent: VecDeque::new() }
    }
}

impl Notes<'_> {
    /// The address that belongs at `place`, in the sample of this time and CPU. The place is a slot of the stack, or
    /// that of a probed instruction's copy.
    pub fn address(&mut self, time: u64, cpu: u32, place: u64) -> Option<u64> {
        let is_past = |[then, ..]: &[u64; 4]| then + SLACK < time;
        while self.recent.front().is_some_and(is_past) {
            self.recent.pop_front();
        }
        while self.recent.back().is_none_or(|[then, ..]| *then <= time + SLACK)
            && let Ok(Some(bytes)) = self.source.notes.lookup_and_delete(&[])
        {
            let note = std::array::from_fn(|at| u64::from_ne_bytes(bytes.as_chunks().0[at]));
            self.recent.extend(Some(note).filter(|note| !is_past(note)));
        }
        let own = self
            .recent
            .iter()
            .filter(|[then, on, at, _]| then.abs_diff(time) <= SLACK && (*on, *at) == (cpu.into(), place));
        own.min_by_key(|[then, ..]| then.abs_diff(time)).map(|[.., address]| *address)
    }
}
