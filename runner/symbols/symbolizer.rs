//! Resolves addresses from anywhere in a process, keeping what it has opened.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::elf::Elf;
use super::frame::{Resolved, Unresolved};
use super::image::Image;
use super::jit::JitMap;
use super::kernel::Kernel;
use super::recent::Recent;
use super::vdso;
use crate::host::root::Root;

/// Reads no file until an address needs it.
#[derive(Default)]
pub struct Symbolizer {
    files: Recent<Result<Image, Unresolved>>,
    vdso: Option<Result<Image, Unresolved>>,
    kernel: Kernel,
    jit_maps: HashMap<PathBuf, JitMap>,
}

impl Symbolizer {
    /// The one that all of this thread's profiles share. The kernel's symbols alone take megabytes.
    pub fn shared() -> Rc<RefCell<Self>> {
        thread_local!(static SHARED: RefCell<Weak<RefCell<Symbolizer>>> = RefCell::default());
        SHARED.with_borrow_mut(|shared| {
            let symbolizer = shared.upgrade().unwrap_or_default();
            *shared = Rc::downgrade(&symbolizer);
            symbolizer
        })
    }

    /// What names the code in an open file. Its debug files may be in `root`.
    pub fn image(&mut self, file: &File, root: Option<&Arc<Root>>) -> Result<&Image, Unresolved> {
        let read = || {
            let elf = Elf::of_file(file, "the file", root.cloned());
            elf.map(Image::new).map_err(|problem| Unresolved::Unreadable(problem.message))
        };
        let image = self.files.get(file, |image| image.as_ref().is_ok_and(Image::is_stale), read);
        image.map_err(|error| Unresolved::Unreadable(error.to_string()))?.as_ref().map_err(Unresolved::clone)
    }

    /// An offset in the vDSO of a 64-bit process.
    pub fn vdso(&mut self, offset: u64) -> Resolved<'_> {
        self.vdso.get_or_insert_with(vdso::open).as_ref().map_err(Unresolved::clone)?.resolve_offset(offset)
    }

    /// An address in the running kernel, a module or a BPF program.
    pub fn kernel(&mut self, address: u64) -> Resolved<'_> {
        self.kernel.resolve(address)
    }

    /// An address in code that a process generated and listed in the perf map at `path`.
    pub fn jit(&mut self, path: &Path, address: u64) -> Resolved<'_> {
        self.jit_maps.entry(path.to_owned()).or_default().resolve(path, address)
    }

    /// Call it when an execution's addresses have their names. Files may change from then on, and pids be used again.
    pub fn end_execution(&mut self) {
        self.jit_maps.clear();
        self.files.end_execution(|image| image.as_ref().is_ok_and(Image::holds_root));
    }
}
