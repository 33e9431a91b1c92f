//! Reads an ELF file in place.

use std::ffi::{CStr, OsStr};
use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::Mmap;
use object::elf::{ELFCLASS64, ELFMAG, PF_W, PF_X, PT_INTERP, PT_LOAD, PT_NOTE, SHT_NOBITS};
use object::read::elf::{ElfFile64, ProgramHeader, SectionHeader};
use object::{Endianness, Object, ObjectSection, SectionKind};

use crate::format::Binary;
use crate::host::root::{self, Root};
use crate::problem::Problem;

/// A 64-bit ELF file that is whole.
#[derive(Clone)]
pub struct Elf {
    pub path: PathBuf,
    /// What errors call it.
    pub(super) name: String,
    /// `None` for an image that is no file.
    pub stamp: Option<Stamp>,
    pub(super) segments: Vec<Segment>,
    /// The root of the process that it was found in, where its debug files may be too.
    pub root: Option<Arc<Root>>,
    data: Data,
}

#[derive(Clone)]
enum Data {
    Mapped(Arc<Mmap>),
    Resident(&'static [u8]),
    Inflated(Arc<Vec<u8>>),
}

/// The part of a loaded segment that the file holds.
#[derive(Clone)]
pub(super) struct Segment {
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub is_writable: bool,
    is_code: bool,
}

/// Changes when a path's file is rewritten or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    file: (u64, u64),
    size: u64,
    changed: (i64, i64),
}

impl Elf {
    pub fn open(path: &Path, name: &str) -> Result<Self, Problem> {
        let elf = Self::open_any(path, name)?;
        // An object file's addresses are all relative to sections that start at zero.
        if elf.bytes().get(16..18).is_some_and(|kind| matches!(kind, [1, 0] | [0, 1])) {
            return Err(not_elf(name).help("it is an object file; name the program or library that it is linked into"));
        }
        Ok(elf)
    }

    /// Takes an object file too, which is the type of `.dwp` files and of those that `dwz` makes.
    pub(super) fn open_any(path: &Path, name: &str) -> Result<Self, Problem> {
        let unreadable = |error| {
            Problem::of_file(&format!("cannot read {name}"), &error)
                .help("a path is the host's, and starts from the workload's folder; `setup` can build the file")
        };
        // Opening a pipe would wait for a writer.
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Err(not_elf(name));
        }
        let file = File::open(path).map_err(unreadable)?;
        Self::map(&file, path, name, Root::behind(path).map(Arc::new))
    }

    /// Takes a file that may have no path here.
    pub fn of_file(file: &File, name: &str, root: Option<Arc<Root>>) -> Result<Self, Problem> {
        Self::map(file, &root::name_behind(&root::link_to(file)).unwrap_or_else(|_| name.into()), name, root)
    }

    fn map(file: &File, path: &Path, name: &str, root: Option<Arc<Root>>) -> Result<Self, Problem> {
        let unreadable = |error| Problem::of_file(&format!("cannot read {name}"), &error);
        let stamp = Stamp::of(&file.metadata().map_err(unreadable)?);
        // SAFETY: the mapping is only read, with every offset checked. Whoever keeps an `Elf` while other programs run
        // compares its stamp before it goes on reading, so that a file that was cut short meanwhile is not touched.
        let data = unsafe { Mmap::map(file) }.map_err(unreadable)?;
        Ok(Self { root, ..Self::parse(path, name, Some(stamp), Data::Mapped(Arc::new(data)))? })
    }

    /// A file that this one holds in a compressed form.
    pub(super) fn embedded(&self, image: Vec<u8>) -> Result<Self, Problem> {
        Self::parse(&self.path, &self.name, self.stamp, Data::Inflated(Arc::new(image)))
    }

    pub(super) fn resident(image: &'static [u8], name: &str) -> Result<Self, Problem> {
        Self::parse(Path::new(name), name, None, Data::Resident(image))
    }

    fn parse(path: &Path, name: &str, stamp: Option<Stamp>, data: Data) -> Result<Self, Problem> {
        let mut elf =
            Self { path: path.to_owned(), name: name.to_owned(), stamp, segments: Vec::new(), root: None, data };
        if elf.bytes().starts_with(b"#!") {
            return Err(not_elf(name).help("it is a script; name its interpreter, or a program that it runs"));
        }
        if !elf.bytes().strip_prefix(&ELFMAG).is_some_and(|rest| rest.starts_with(&[ELFCLASS64])) {
            return Err(not_elf(name));
        }
        elf.segments = segments(elf.bytes())
            .ok_or_else(|| Problem::input(format!("{name} is truncated or corrupt")).help("build or copy it again"))?;
        Ok(elf)
    }

    pub fn describe(&self) -> Binary {
        let home = self.home();
        let folder = home.parent().filter(|_| home.starts_with("/proc")).and_then(|link| root::name_behind(link).ok());
        let path = folder.zip(home.file_name()).map_or(home.clone(), |(folder, name)| folder.join(name));
        Binary { path: path.to_string_lossy().into_owned(), build_id: self.build_id() }
    }

    /// The file's name, with no links in it. It may be that in its root.
    pub(super) fn home(&self) -> PathBuf {
        let name = match self.path.starts_with("/proc") {
            true => root::name_behind(&self.path).ok(),
            false => self.path.canonicalize().ok().filter(|_| self.root.is_none()),
        };
        name.unwrap_or_else(|| self.path.clone())
    }

    /// Whether the file has changed. What is mapped of it may then be gone, and must not be read.
    pub(super) fn is_stale(&self) -> bool {
        Stamp::at(&self.path) != self.stamp
    }

    pub fn is_go(&self) -> bool {
        /// The type and owner of the note that holds Go's build id.
        const NOTE: &[u8] = b"\x04\0\0\0Go\0\0";
        let Some(file) = self.file() else { return false };
        // Some tools that strip remove the sections, and some garble their names.
        let notes = file.elf_program_headers().iter().filter(|header| header.p_type(file.endian()) == PT_NOTE);
        let mut notes = notes.filter_map(|header| header.data(file.endian(), self.bytes()).ok());
        [".gopclntab", ".go.buildinfo", ".note.go.buildid"].iter().any(|name| file.section_by_name(name).is_some())
            || notes.any(|notes| memchr::memmem::find(notes, NOTE).is_some())
    }

    /// The dynamic loader that it asks for.
    pub fn interpreter(&self) -> Option<PathBuf> {
        let file = self.file()?;
        let header = file.elf_program_headers().iter().find(|header| header.p_type(file.endian()) == PT_INTERP)?;
        let path = CStr::from_bytes_until_nul(header.data(file.endian(), self.bytes()).ok()?).ok()?;
        Some(OsStr::from_bytes(path.to_bytes()).into())
    }

    /// Where in the file the code at a link-time address is.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.segment_at(address).map(|segment| segment.offset + (address - segment.address))
    }

    /// The link-time address of what is at an offset in the file.
    pub(super) fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            offset.checked_sub(segment.offset).filter(|at| *at < segment.size).map(|at| segment.address + at)
        })
    }

    /// An executable segment may hold the headers and constants too, so sections tell it where there are any.
    pub(super) fn is_code(&self, address: u64) -> bool {
        let Some(file) = self.file().filter(|file| !file.elf_section_table().is_empty()) else {
            return self.segment_at(address).is_some_and(|segment| segment.is_code);
        };
        let mut code = file.sections().filter(|section| section.kind() == SectionKind::Text);
        code.any(|section| address.checked_sub(section.address()).is_some_and(|at| at < section.size()))
    }

    #[inline]
    fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| address.checked_sub(segment.address).is_some_and(|at| at < segment.size))
    }

    /// What the file holds from a link-time address to the end of its segment.
    #[inline]
    pub(super) fn bytes_at(&self, address: u64) -> Option<&[u8]> {
        let segment = self.segment_at(address)?;
        let start = segment.offset + (address - segment.address);
        self.bytes().get(start as usize..(segment.offset + segment.size) as usize)
    }

    pub(super) fn build_id(&self) -> Option<String> {
        self.file()?.build_id().ok()?.map(hex)
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.file().is_some_and(|file| file.section_by_name(name).is_some())
    }

    pub fn file(&self) -> Option<ElfFile64<'_>> {
        ElfFile64::parse(self.bytes()).ok()
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        match &self.data {
            Data::Mapped(mapping) => mapping,
            Data::Resident(image) => image,
            Data::Inflated(image) => image,
        }
    }
}

impl Stamp {
    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::of)
    }

    pub fn is_same_file(self, other: Self) -> bool {
        self.file == other.file
    }

    pub fn of(file: &Metadata) -> Self {
        Self { file: (file.dev(), file.ino()), size: file.size(), changed: (file.ctime(), file.ctime_nsec()) }
    }
}

/// `None` unless the file holds all that its headers promise, at addresses that do not wrap.
fn segments(data: &[u8]) -> Option<Vec<Segment>> {
    let file = ElfFile64::<Endianness>::parse(data).ok()?;
    let (endian, sections) = (file.endian(), file.elf_section_table());
    let is_held =
        |(offset, size): (u64, u64)| size == 0 || offset.checked_add(size).is_some_and(|end| end <= data.len() as u64);
    if !sections.iter().filter_map(|section| section.file_range(endian)).all(is_held) {
        return None;
    }
    // A debug file may keep the segments of the program that it was split from, and holds none of them.
    if sections.section_by_name(endian, b".text").is_some_and(|(_, text)| text.sh_type(endian) == SHT_NOBITS) {
        return Some(Vec::new());
    }
    let loaded = file.elf_program_headers().iter().filter(|header| header.p_type(endian) == PT_LOAD);
    loaded
        .map(|header| {
            let ((offset, size), address, flags) =
                (header.file_range(endian), header.p_vaddr(endian), header.p_flags(endian));
            let segment = Segment { address, offset, size, is_code: flags & PF_X != 0, is_writable: flags & PF_W != 0 };
            (is_held((offset, size)) && address.checked_add(size).is_some()).then_some(segment)
        })
        .collect()
}

fn not_elf(name: &str) -> Problem {
    Problem::input(format!("{name} is not a 64-bit ELF program or library"))
}

/// A build id as it is written.
pub fn hex(build_id: &[u8]) -> String {
    build_id.iter().map(|byte| format!("{byte:02x}")).collect()
}
