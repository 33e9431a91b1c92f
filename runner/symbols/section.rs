//! The debug sections of one file, inflated where they are compressed.

use std::convert::Infallible;
use std::io::Read;
use std::ops::Range;

use gimli::{EndianSlice, NativeEndian, SectionId};
use object::{CompressedFileRange, CompressionFormat, Object, ObjectSection};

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

pub struct FileSections {
    /// `None` if the sections are copies.
    pub elf: Option<Elf>,
    held: Vec<(SectionId, Content)>,
}

enum Content {
    InFile(Range<usize>),
    Owned(Vec<u8>),
}

impl FileSections {
    /// The DWARF of a binary, a debug file or a supplementary file. An error says why it cannot be read.
    pub fn plain(elf: Elf) -> Result<Self, String> {
        Self::read(elf, NEEDED.iter().map(|id| (*id, id.name())))
    }

    /// The DWARF of a `.dwp` package.
    pub fn package(elf: Elf) -> Result<Self, String> {
        Self::read(elf, NEEDED.iter().chain(&NEEDED_IN_PACKAGE).filter_map(|id| Some((*id, id.dwo_name()?))))
    }

    /// A copy of the DWARF in a `.dwo` file. A program has thousands, which the next build rewrites.
    pub fn split(elf: Elf) -> Result<Self, String> {
        let sections = Self::read(elf, NEEDED.iter().filter_map(|id| Some((*id, id.dwo_name()?))))?;
        let held = sections.held.iter().map(|(id, _)| (*id, Content::Owned(sections.get(*id).to_vec())));
        Ok(Self { elf: None, held: held.collect() })
    }

    fn read(elf: Elf, names: impl Iterator<Item = (SectionId, &'static str)>) -> Result<Self, String> {
        let mut held = Vec::new();
        for (id, name) in names {
            // gcc gives each type unit of a `.dwo` file a section of its own.
            held.push(match ranges(&elf, name)[..] {
                [] => continue,
                [only] => (id, content(&elf, only)?),
                ref all => {
                    let parts: Result<Vec<_>, _> = all.iter().map(|range| bytes(&elf, *range)).collect();
                    (id, Content::Owned(parts?.concat()))
                }
            });
        }
        Ok(Self { elf: Some(elf), held })
    }

    pub fn dwarf(&self) -> gimli::Dwarf<Reader<'_>> {
        let Ok(dwarf) = gimli::Dwarf::load(|id| Ok::<_, Infallible>(self.get(id)));
        dwarf
    }

    pub fn get(&self, id: SectionId) -> Reader<'_> {
        let bytes = match self.held.iter().find(|(held, _)| *held == id) {
            Some((_, Content::InFile(range))) => self.elf.as_ref().and_then(|elf| elf.bytes().get(range.clone())),
            Some((_, Content::Owned(bytes))) => Some(&bytes[..]),
            None => None,
        };
        EndianSlice::new(bytes.unwrap_or_default(), NativeEndian)
    }
}

pub fn has_dwarf(elf: &Elf) -> bool {
    !ranges(elf, SectionId::DebugInfo.name()).is_empty()
}

/// A copy of the section with this name.
pub fn copy(elf: &Elf, name: &str) -> Option<Vec<u8>> {
    let copy = bytes(elf, *ranges(elf, name).first()?);
    copy.inspect_err(|why| log::debug!("cannot read {name} of {}: {why}", elf.name)).ok()
}

fn ranges(elf: &Elf, name: &str) -> Vec<CompressedFileRange> {
    let (Some(file), old_name) = (elf.file(), name.replacen('.', ".z", 1)) else { return Vec::new() };
    let named = file.sections().filter(|section| section.name().is_ok_and(|own| own == name || own == old_name));
    named.filter_map(|section| section.compressed_file_range().ok()).filter(|range| range.compressed_size > 0).collect()
}

fn bytes(elf: &Elf, range: CompressedFileRange) -> Result<Vec<u8>, String> {
    Ok(match content(elf, range)? {
        Content::InFile(within) => elf.bytes().get(within).unwrap_or_default().to_vec(),
        Content::Owned(bytes) => bytes,
    })
}

fn content(elf: &Elf, range: CompressedFileRange) -> Result<Content, String> {
    let within = range.offset as usize..range.offset.saturating_add(range.compressed_size) as usize;
    let (mut packed, mut bytes) = (elf.bytes().get(within.clone()).unwrap_or_default(), Vec::new());
    let size = range.uncompressed_size;
    let is_read = match range.format {
        CompressionFormat::None => return Ok(Content::InFile(within)),
        CompressionFormat::Zlib => flate2::bufread::ZlibDecoder::new(packed).take(size).read_to_end(&mut bytes).is_ok(),
        // Linkers compress in parallel, which gives several frames.
        CompressionFormat::Zstandard => loop {
            let (left, frame) = (size - bytes.len() as u64, ruzstd::decoding::StreamingDecoder::new(&mut packed));
            let is_read = frame.is_ok_and(|frame| frame.take(left).read_to_end(&mut bytes).is_ok());
            if !is_read || bytes.len() as u64 == size {
                break is_read;
            }
        },
        _ => return Err("it is compressed with something other than zlib or zstd".to_owned()),
    };
    let is_whole = is_read && bytes.len() as u64 == size;
    if is_whole { Ok(Content::Owned(bytes)) } else { Err("a compressed section is corrupt".to_owned()) }
}
