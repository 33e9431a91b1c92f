//! Finds a binary's DWARF, in itself or its debug file, and inflates it.

use std::convert::Infallible;
use std::io::Read;
use std::ops::Range;

use gimli::{EndianSlice, NativeEndian, SectionId};
use object::{CompressedFileRange, CompressionFormat, Object, ObjectSection};

use super::debug_file;
use super::elf::Elf;

pub type Reader<'a> = EndianSlice<'a, NativeEndian>;

/// The sections that describe code. The location lists of variables, which are as large again, are left out.
const NEEDED: [SectionId; 11] = [
    SectionId::DebugInfo,
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugCuIndex,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// Nothing reads these, but a unit of a `.dwp` package cannot be had without them.
const NEEDED_IN_PACKAGE: [SectionId; 4] =
    [SectionId::DebugLoc, SectionId::DebugLocLists, SectionId::DebugMacinfo, SectionId::DebugMacro];

pub struct Sections {
    pub(super) elf: Elf,
    held: Vec<(SectionId, Content)>,
}

enum Content {
    InFile(Range<usize>),
    Inflated(Vec<u8>),
}

impl Sections {
    /// `None` if the binary has no DWARF. An error says why what it has cannot be read.
    pub fn of(binary: &Elf) -> Result<Option<Self>, String> {
        let elf = if has_dwarf(binary) { Some(binary.clone()) } else { debug_file::find(binary).filter(has_dwarf) };
        let Some(elf) = elf else { return Ok(None) };
        if is_split(&elf) {
            return Err("it is split into .dwo files, by `-gsplit-dwarf`".to_owned());
        }
        if elf.has_section(".gnu_debugaltlink") || elf.has_section(".debug_sup") {
            return Err("`dwz` has moved part of it to a file that several binaries share".to_owned());
        }
        Self::read(elf).map(Some)
    }

    /// Takes the sections of this very file, which may be a `.dwp` package or a supplementary file.
    pub(super) fn read(elf: Elf) -> Result<Self, String> {
        let read = |id: &SectionId| {
            let plain = NEEDED.contains(id).then(|| range(&elf, id.name())).flatten();
            let range = plain.or_else(|| range(&elf, id.dwo_name()?))?;
            Some(content(&elf, range).map(|content| (*id, content)))
        };
        let held = NEEDED.iter().chain(&NEEDED_IN_PACKAGE).filter_map(read).collect::<Result<_, _>>()?;
        Ok(Self { elf, held })
    }

    pub(super) fn dwarf(&self) -> gimli::Dwarf<Reader<'_>> {
        let Ok(dwarf) = gimli::Dwarf::load(|id| Ok::<_, Infallible>(self.get(id)));
        dwarf
    }

    pub(super) fn get(&self, id: SectionId) -> Reader<'_> {
        let bytes = match self.held.iter().find(|(held, _)| *held == id) {
            Some((_, Content::InFile(range))) => self.elf.bytes().get(range.clone()).unwrap_or_default(),
            Some((_, Content::Inflated(bytes))) => bytes,
            None => &[],
        };
        EndianSlice::new(bytes, NativeEndian)
    }
}

pub(super) fn has_dwarf(elf: &Elf) -> bool {
    range(elf, SectionId::DebugInfo.name()).is_some()
}

/// Without its other half, split DWARF gives lines of inlined code under the name of the function around it.
pub(super) fn is_split(elf: &Elf) -> bool {
    let strings = elf.file().and_then(|file| file.section_by_name(".debug_str")?.data().ok());
    elf.has_section(".debug_addr") && strings.is_some_and(|strings| memchr::memmem::find(strings, b".dwo\0").is_some())
}

fn range(elf: &Elf, name: &str) -> Option<CompressedFileRange> {
    let file = elf.file()?;
    let section = file.section_by_name(name).or_else(|| file.section_by_name(&name.replacen('.', ".z", 1)))?;
    section.compressed_file_range().ok().filter(|range| range.compressed_size > 0)
}

fn content(elf: &Elf, range: CompressedFileRange) -> Result<Content, String> {
    let within = range.offset as usize..range.offset.saturating_add(range.compressed_size) as usize;
    match range.format {
        CompressionFormat::None => Ok(Content::InFile(within)),
        CompressionFormat::Zlib => {
            let mut bytes = Vec::new();
            let stream = flate2::bufread::ZlibDecoder::new(elf.bytes().get(within).unwrap_or_default());
            match stream.take(range.uncompressed_size).read_to_end(&mut bytes) {
                Ok(size) if size as u64 == range.uncompressed_size => Ok(Content::Inflated(bytes)),
                _ => Err("a compressed section is corrupt".to_owned()),
            }
        }
        CompressionFormat::Zstandard => {
            Err("it is compressed with zstd, which `objcopy --decompress-debug-sections` undoes".to_owned())
        }
        _ => Err("it is compressed with something other than zlib".to_owned()),
    }
}
