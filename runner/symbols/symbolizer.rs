//! Resolves addresses from anywhere in a process, keeping what it has opened.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::elf::{Elf, Stamp};
use super::frame::{Resolved, Unresolved};
use super::image::Image;
use super::jit::JitMap;
use super::kernel::Kernel;
use super::vdso;

/// Reads no file until an address needs it.
#[derive(Default)]
pub struct Symbolizer {
    files: HashMap<PathBuf, Opened>,
    vdso: Option<Result<Image, Unresolved>>,
    kernel: Kernel,
    jit_maps: HashMap<u32, JitMap>,
}

struct Opened {
    stamp: Option<Stamp>,
    image: Result<Image, Unresolved>,
}

impl Symbolizer {
    /// An offset in the file that is at `path` now.
    pub fn file_offset(&mut self, path: &Path, offset: u64) -> Resolved<'_> {
        self.image(path)?.resolve_offset(offset)
    }

    pub fn image(&mut self, path: &Path) -> Result<&Image, Unresolved> {
        let is_stale = |opened: &Opened| match &opened.image {
            Ok(image) => image.is_stale(),
            Err(_) => opened.stamp != Stamp::at(path),
        };
        if self.files.get(path).is_none_or(is_stale) {
            let stamp = Stamp::at(path);
            let elf = Elf::open(path, &path.to_string_lossy());
            let image = elf.map(Image::new).map_err(|problem| Unresolved::Unreadable(problem.message));
            self.files.insert(path.to_owned(), Opened { stamp, image });
        }
        self.files[path].image.as_ref().map_err(Unresolved::clone)
    }

    /// An offset in the vDSO of a 64-bit process.
    pub fn vdso(&mut self, offset: u64) -> Resolved<'_> {
        self.vdso.get_or_insert_with(vdso::open).as_ref().map_err(Unresolved::clone)?.resolve_offset(offset)
    }

    /// An address in the running kernel, a module or a BPF program.
    pub fn kernel(&mut self, address: u64) -> Resolved<'_> {
        self.kernel.resolve(address)
    }

    /// An address in code that a process generated and listed in `/tmp/perf-PID.map`.
    pub fn jit(&mut self, pid: u32, address: u64) -> Resolved<'_> {
        self.jit_maps.entry(pid).or_default().resolve(&JitMap::path(pid), address)
    }

    /// Drops the perf maps that were read. Call it when their processes have ended, since a pid can be used again.
    pub fn forget_jit_maps(&mut self) {
        self.jit_maps.clear();
    }
}
