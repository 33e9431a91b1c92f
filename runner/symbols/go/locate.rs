//! Finds Go's table in a binary, and the addresses that it counts from.
//!
//! Those are in the runtime's description of the module, which starts with a pointer to the table.

use std::ops::Range;

use object::elf::{DT_RELA, DT_RELASZ, R_AARCH64_RELATIVE, R_X86_64_RELATIVE, Rela64};
use object::read::elf::{Dyn, ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSection};

use super::header::{Header, Inlining, Layout};
use super::{CORRUPT, Table, u64_at};
use crate::symbols::elf::Elf;
use crate::symbols::frame::Unresolved;

// Fields of the module's description, in words, from Go 1.16 on.
const NAMES: u64 = 1;
const BUCKETS: u64 = 19;
const CODE_END: u64 = 21;
const TEXT: u64 = 22;
/// Where the address of the functions' data may be. Releases move it and keep the table's magic number: it is word 38 in
/// Go 1.18, 40 in Go 1.20 and 43 in Go 1.27.
const FUNCTION_DATA: Range<u64> = 38..56;

/// `None` if it is no Go binary.
pub fn locate(elf: &Elf) -> Result<Option<Header>, Unresolved> {
    // A debug file has no segments.
    let Some(file) = elf.file().filter(|_| !elf.segments.is_empty()) else { return Ok(None) };
    let binary = Binary { elf, file };
    let section = [".gopclntab", ".data.rel.ro.gopclntab"].iter().find_map(|name| binary.file.section_by_name(name));
    let (mut header, module) = match section {
        Some(section) => {
            let start = elf.offset_of(section.address()).ok_or(CORRUPT)? as usize;
            let unknown = Unresolved::Corrupt("Go's function table is corrupt, or from a Go that is too new");
            let header = Header::parse(elf.bytes(), start).ok_or(unknown)?;
            let module = (header.layout >= Layout::Go1_18).then(|| binary.module_of(&header, start)).flatten();
            (header, module)
        }
        None if elf.is_go() => binary.search().ok_or(Unresolved::Corrupt("Go's function table is missing"))?,
        None => return Ok(None),
    };
    let field = |word| binary.pointer(module?.checked_add(8 * word)?);
    header.inlining = match header.layout {
        // Before Go 1.13, which added this section, the slots changed between releases that the layout does not tell apart.
        Layout::Go1_2 => binary.file.section_by_name(".go.buildinfo").map(|_| Inlining { slot: 4, base: 0 }),
        Layout::Go1_16 => Some(Inlining { slot: 3, base: 0 }),
        Layout::Go1_18 | Layout::Go1_20 => None,
    };
    if header.layout >= Layout::Go1_18 {
        // From Go 1.26 the header holds zero, as it does earlier wherever the linker leaves it to the loader.
        header.text = field(TEXT).or(Some(header.text).filter(|text| *text != 0)).ok_or(CORRUPT)?;
        header.buckets = field(BUCKETS).and_then(|address| Some(elf.offset_of(address)? as usize));
    }
    let code = Table::new(elf, &header).code().ok_or(CORRUPT)?;
    if header.layout >= Layout::Go1_18 && field(CODE_END).is_some_and(|end| end != code.end) {
        // Entries then count from several starts, and from the first alone most names would be wrong.
        return Err(Unresolved::Corrupt("the linker moved parts of Go's code apart"));
    }
    if !elf.is_code(code.start) {
        return Err(CORRUPT);
    }
    if header.layout < Layout::Go1_18 {
        return Ok(Some(header));
    }
    // Without its inlined calls, the table would give one function's name with another's lines.
    let with_base = |base| Header { inlining: Some(Inlining { slot: 3, base }), ..header.clone() };
    let sound = FUNCTION_DATA.filter_map(field).map(with_base).find(|it| Table::new(elf, it).has_sound_inlining());
    sound.map(Some).ok_or(Unresolved::Corrupt("Go's table of inlined calls is corrupt, or from a Go that is too new"))
}

struct Binary<'a> {
    elf: &'a Elf,
    file: ElfFile64<'a>,
}

impl Binary<'_> {
    /// Searches for a table that the linker merged into another section. Only one that the module points to will do, since a
    /// program may carry other Go programs as data.
    fn search(&self) -> Option<(Header, Option<u64>)> {
        let bytes = self.elf.bytes();
        memchr::memmem::find_iter(bytes, Header::SIGNATURE).find_map(|after_magic| {
            let start = after_magic.checked_sub(1)?;
            let header = Header::parse(bytes, start)?;
            let module = self.module_of(&header, start)?;
            Some((header, Some(module)))
        })
    }

    /// The address of the description of the module whose table is at the offset `start`.
    fn module_of(&self, header: &Header, start: usize) -> Option<u64> {
        let table = self.elf.address_of(start as u64)?;
        let is_it = |module: &u64| {
            let field = |word| self.pointer(module.checked_add(8 * word)?);
            // In the oldest layout it starts with a slice of the table, and then a slice of the index.
            let (word, part) = if header.layout == Layout::Go1_2 { (3, header.index) } else { (NAMES, header.names) };
            field(0) == Some(table) && field(word) == table.checked_add((part - start) as u64)
        };
        if let Some(section) = self.file.section_by_name(".go.module") {
            return Some(section.address()).filter(is_it);
        }
        let section = self.file.section_by_name(".noptrdata").map(|section| section.address());
        let writable = self.elf.segments.iter().filter(|segment| segment.is_writable).map(|segment| segment.address);
        let written = section.into_iter().chain(writable).find_map(|from| {
            let data = self.elf.bytes_at(from)?;
            memchr::memmem::find_iter(data, &table.to_le_bytes()).map(|at| from + at as u64).find(is_it)
        });
        written.or_else(|| self.relocations().filter(|(_, value)| *value == table).map(|(at, _)| at).find(is_it))
    }

    /// Some linkers leave a pointer zero in the file, with its value only in the loader's instructions.
    fn pointer(&self, address: u64) -> Option<u64> {
        match u64_at(self.elf.bytes_at(address)?, 0)? {
            0 => self.relocations().find(|(at, _)| *at == address).map(|(_, value)| value),
            value => Some(value),
        }
    }

    /// Each place that the loader fills with an address in this file, and that address.
    fn relocations(&self) -> impl Iterator<Item = (u64, u64)> {
        let endian = self.file.endian();
        let entries = self.relocation_table().unwrap_or_default().iter();
        entries
            .filter(move |entry| matches!(entry.r_type(endian, false), R_X86_64_RELATIVE | R_AARCH64_RELATIVE))
            .map(move |entry| (entry.r_offset.get(endian), entry.r_addend.get(endian) as u64))
    }

    /// Found as the loader finds it, which takes no section headers.
    fn relocation_table(&self) -> Option<&[Rela64<Endianness>]> {
        let endian = self.file.endian();
        let mut headers = self.file.elf_program_headers().iter();
        let tags = headers.find_map(|header| header.dynamic(endian, self.elf.bytes()).ok()?)?;
        let value = |tag| tags.iter().find(|entry| entry.d_tag(endian) == tag).map(|entry| entry.d_val(endian));
        let table = self.elf.bytes_at(value(DT_RELA)?)?.get(..value(DT_RELASZ)? as usize)?;
        object::pod::slice_from_all_bytes(table).ok()
    }
}
