//! Finds a binary's DWARF, in itself or its debug file, and inflates it.

use std::io::Read;
use std::ops::Range;

use gimli::SectionId;
use object::{CompressedFileRange, CompressionFormat, Object, ObjectSection};
use rayon::prelude::*;

use crate::symbols::elf::Elf;
use crate::symbols::{debug_file, dwarf};

/// Those that describe code. The lists of where variables are kept are as large again.
const NEEDED: [SectionId; 9] = [
    SectionId::DebugInfo,
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

pub struct Sections {
    elf: Elf,
    held: Vec<(SectionId, Content)>,
}

enum Content {
    InFile(Range<usize>),
    Inflated(Vec<u8>),
}

impl Sections {
    /// `None` if the binary has no DWARF. An error says why what it has cannot be read.
    pub fn of(binary: &Elf) -> Result<Option<Self>, String> {
        let has_dwarf = |elf: &Elf| range(elf, SectionId::DebugInfo).is_some();
        let elf = match has_dwarf(binary) {
            true => Some(Elf::open(&binary.path, &binary.name).map_err(|problem| problem.message)?),
            false => debug_file::find(binary).filter(has_dwarf),
        };
        let Some(elf) = elf else { return Ok(None) };
        if dwarf::is_split(&elf) {
            return Err("it is split into .dwo files, by `-gsplit-dwarf`".to_owned());
        }
        if elf.has_section(".gnu_debugaltlink") || elf.has_section(".debug_sup") {
            return Err("`dwz` has moved part of it to a file that several binaries share".to_owned());
        }
        let read = |id: &SectionId| Some(content(&elf, range(&elf, *id)?).map(|content| (*id, content)));
        let held = NEEDED.par_iter().filter_map(read).collect::<Result<_, _>>()?;
        Ok(Some(Self { elf, held }))
    }

    pub(super) fn get(&self, id: SectionId) -> &[u8] {
        match self.held.iter().find(|(held, _)| *held == id) {
            Some((_, Content::InFile(range))) => self.elf.bytes().get(range.clone()).unwrap_or_default(),
            Some((_, Content::Inflated(bytes))) => bytes,
            None => &[],
        }
    }
}

fn range(elf: &Elf, id: SectionId) -> Option<CompressedFileRange> {
    let file = elf.file()?;
    let section =
        file.section_by_name(id.name()).or_else(|| file.section_by_name(&id.name().replacen('.', ".z", 1)))?;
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
