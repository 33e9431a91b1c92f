//! What a binary says about unwinding its code. Its addresses are those of link time, so it serves every process.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use object::elf::{PF_X, PT_LOAD};
use object::read::ReadRef;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object};

use super::cfi::Tables;
use crate::symbols::{Elf, Image, StackFrame, hex};

/// The code at a program's entry point is this short, and often has no call frame information.
const ENTRY_SIZE: u64 = 128;

pub struct Code {
    /// The offsets of each executable segment in the file, and its address.
    pub segments: Vec<(Range<u64>, u64)>,
    pub build_id: String,
    entry: u64,
    go_frames: Vec<StackFrame>,
    tables: Mutex<Tables>,
}

impl Code {
    /// `None` for what is no 64-bit ELF file. `mapped` gives the same file, which only Go's table needs.
    pub fn read<'a>(data: impl ReadRef<'a>, mapped: impl FnOnce() -> Option<Elf>) -> Option<Self> {
        let elf = ElfFile64::<Endianness, _>::parse(data);
        let elf = elf.inspect_err(|error| log::debug!("cannot unwind through a file: {error}")).ok()?;
        let endian = elf.endian();
        let headers = elf.elf_program_headers().iter();
        let executable =
            headers.filter(|header| header.p_type(endian) == PT_LOAD && header.p_flags(endian) & PF_X != 0);
        let segments = executable
            .map(|header| (header.file_range(endian), header.p_vaddr(endian)))
            .map(|((offset, size), address)| (offset..offset.saturating_add(size), address))
            .collect();
        let build_id = elf.build_id().ok().flatten().unwrap_or_default();
        let has = |name| elf.section_by_name(name).is_some();
        let may_be_go = [".gopclntab", ".go.buildinfo", ".note.go.buildid"].into_iter().any(has) || !has(".text");
        let go = may_be_go.then(mapped).flatten().filter(Elf::is_go);
        Some(Self {
            segments,
            build_id: hex(build_id),
            entry: elf.entry(),
            go_frames: go.map(|elf| Image::new(elf).go_stack_frames()).unwrap_or_default(),
            tables: Mutex::new(Tables::of(&elf)),
        })
    }

    pub fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a `.debug_frame` has yet to be read, and could cover an address that no table does.
    pub fn lacks_debug_frame_at(&self, address: u64) -> bool {
        self.go_frames.is_empty() && !self.is_entry(address) && !self.tables().has_debug_frame()
    }

    pub fn is_entry(&self, address: u64) -> bool {
        self.entry != 0 && address.wrapping_sub(self.entry) < ENTRY_SIZE
    }

    /// `None` outside Go code.
    pub fn go_frame(&self, address: u64) -> Option<&StackFrame> {
        let after = self.go_frames.partition_point(|frame| frame.code.end <= address);
        self.go_frames.get(after).filter(|frame| frame.code.contains(&address))
    }

    /// The link-time address of a mapping's start, which may be on the page before its segment's first byte.
    pub fn mapped_address(&self, offset: u64) -> Option<u64> {
        let (offsets, address) = self.segments.iter().find(|(offsets, _)| offset < offsets.end)?;
        Some(address.wrapping_add(offset).wrapping_sub(offsets.start))
    }

    /// The link-time address of the code at an offset in the file.
    pub fn address(&self, offset: u64) -> Option<u64> {
        let (offsets, address) = self.segments.iter().find(|(offsets, _)| offsets.contains(&offset))?;
        address.checked_add(offset - offsets.start)
    }
}
