//! The files that processes have mapped, and what each says about unwinding its code.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use framehop::{CacheNative, ExplicitModuleSectionInfo, MayAllocateDuringUnwind, Module, Unwinder, UnwinderNative};
use object::elf::{PF_X, PT_LOAD};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::read::{ReadCache, ReadRef};
use object::{Endianness, Object, ObjectSection, ObjectSymbol};

use super::generated::{Generated, Runtime};
use super::machine::SIGNAL_RETURN;
use super::records::Mapped;
use crate::symbols::{self, Elf, Image, StackFrame};

pub const VDSO: &str = "[vdso]";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BinaryId(pub u32);

/// All that the executions of one variant have mapped. A file that was rebuilt in between is another binary.
#[derive(Default)]
pub struct Binaries {
    all: Vec<Binary>,
    ids: HashMap<(PathBuf, Option<Version>), BinaryId>,
    /// The code that is in no file.
    pub generated: Generated,
}

pub struct Binary {
    pub path: PathBuf,
    pub runtime: Option<Runtime>,
    /// `None` for a file that had gone before it could be opened, and for the vDSO.
    version: Option<Version>,
    /// Open until the end of the execution, so that a workload may delete what it ran.
    file: Option<File>,
    /// Read when a stack first leads here. It is `Some(None)` for what is no 64-bit ELF file.
    code: Option<Option<Box<Code>>>,
    signal_returns: HashMap<u64, bool>,
}

/// The device, the inode, the size and the time of the last write.
type Version = (u64, u64, u64, i64, i64);

/// A binary's code. Its addresses are those of link time, so one cache of rules serves every process.
pub struct Code {
    /// The offsets of each executable segment in the file, and its address.
    pub segments: Vec<(Range<u64>, u64)>,
    pub build_id: String,
    pub entry: u64,
    go_frames: Vec<StackFrame>,
    /// `None` without call frame information.
    pub unwinder: Option<UnwinderNative<Vec<u8>, MayAllocateDuringUnwind>>,
    pub rules: CacheNative<MayAllocateDuringUnwind>,
}

impl Binaries {
    /// `None` for memory that is no file's, which is where a JIT puts its code.
    pub fn identify(&mut self, mapped: &Mapped) -> Option<BinaryId> {
        const ANONYMOUS: [&str; 5] = ["//anon", "/memfd:", "/dev/zero", "/anon_hugepage", "/SYSV"];
        let name = mapped.path.as_os_str().as_bytes();
        let is_file = name.starts_with(b"/") && !ANONYMOUS.iter().any(|start| name.starts_with(start.as_bytes()));
        if !is_file && name != VDSO.as_bytes() {
            self.generated.note(mapped.pid, None);
            return None;
        }
        let runtime = Runtime::of(&mapped.path);
        if runtime.is_some() {
            self.generated.note(mapped.pid, runtime);
        }
        // An overlay file system has devices of its own, and may use the upper bits of an inode's number.
        let is_it = |found: &Metadata| found.is_file() && mapped.inode.is_none_or(|it| it as u32 == found.ino() as u32);
        // Root can still reach a file that has been replaced, or is in a container.
        let Range { start, end } = mapped.addresses;
        let link = PathBuf::from(format!("/proc/{}/map_files/{start:x}-{end:x}", mapped.pid));
        let mut paths = [&mapped.path, &link].into_iter().filter(|_| is_file);
        let found = paths.find_map(|path| Some((path, path.metadata().ok().filter(is_it)?)));
        let version = found.as_ref().map(|(_, file)| version(file));
        let id = *self.ids.entry((mapped.path.clone(), version)).or_insert_with(|| {
            let (path, signal_returns) = (mapped.path.clone(), HashMap::new());
            self.all.push(Binary { path, runtime, version, file: None, code: None, signal_returns });
            BinaryId(self.all.len() as u32 - 1)
        });
        let binary = self.get(id);
        if let Some((path, _)) = found.filter(|_| binary.file.is_none()) {
            let file = File::open(path);
            binary.file = file.inspect_err(|error| log::debug!("cannot open {}: {error}", binary.path.display())).ok();
        }
        Some(id)
    }

    pub fn get(&mut self, id: BinaryId) -> &mut Binary {
        &mut self.all[id.0 as usize]
    }

    /// Ends an execution. Drops the code of files that it did not map, since a program may be built anew for each.
    pub fn close_files(&mut self) {
        for binary in &mut self.all {
            if binary.file.take().is_none() && binary.version.is_some() {
                (binary.code, binary.signal_returns) = Default::default();
            }
        }
    }
}

impl Binary {
    pub fn is_vdso(&self) -> bool {
        self.path == Path::new(VDSO)
    }

    /// A path at which the very file that ran can be read now.
    pub fn readable_path(&self) -> Option<PathBuf> {
        let is_it = |found: std::io::Result<Metadata>| found.is_ok_and(|found| Some(version(&found)) == self.version);
        if is_it(self.path.metadata()) {
            return Some(self.path.clone());
        }
        self.file.as_ref().filter(|file| is_it(file.metadata())).map(path_of)
    }

    /// No mapping of the file is kept, since the workload may cut it short at any time.
    pub fn code(&mut self) -> Option<&mut Code> {
        if self.code.is_none() {
            self.code = Some(match &self.file {
                Some(file) => Code::read(&ReadCache::new(file), Some(&path_of(file))),
                None => symbols::vdso_image().filter(|_| self.is_vdso()).and_then(|image| Code::read(image, None)),
            });
        }
        self.code.as_mut()?.as_deref_mut()
    }

    /// The link-time address of each dynamic symbol that starts with `prefix`, by the rest of its name.
    pub fn exports(&self, prefix: &str) -> Vec<(String, u64)> {
        let Some(data) = self.file.as_ref().map(ReadCache::new) else { return Vec::new() };
        let Ok(elf) = ElfFile64::<Endianness, _>::parse(&data) else { return Vec::new() };
        let symbols = elf.dynamic_symbols();
        symbols.filter_map(|it| Some((it.name().ok()?.strip_prefix(prefix)?.to_owned(), it.address()))).collect()
    }

    /// Whether the code at this offset ends the handling of a signal.
    pub fn is_signal_return(&mut self, offset: u64) -> bool {
        *self.signal_returns.entry(offset).or_insert_with(|| {
            let mut code = [0; SIGNAL_RETURN.len()];
            self.file
                .as_ref()
                .is_some_and(|file| file.read_exact_at(&mut code, offset).is_ok() && code == SIGNAL_RETURN)
        })
    }
}

impl Code {
    fn read<'a>(data: impl ReadRef<'a>, path: Option<&Path>) -> Option<Box<Self>> {
        let elf = ElfFile64::<Endianness, _>::parse(data);
        let elf = elf.inspect_err(|error| log::debug!("cannot unwind through {path:?}: {error}")).ok()?;
        let endian = elf.endian();
        let headers = elf.elf_program_headers().iter();
        let executable =
            headers.filter(|header| header.p_type(endian) == PT_LOAD && header.p_flags(endian) & PF_X != 0);
        let segments: Vec<_> = executable
            .map(|header| (header.file_range(endian), header.p_vaddr(endian)))
            .map(|((offset, size), address)| (offset..offset.saturating_add(size), address))
            .collect();

        let addresses = |name| elf.section_by_name(name).map(|it| it.address()..it.address().saturating_add(it.size()));
        let bytes = |name| Some(elf.section_by_name(name)?.uncompressed_data().ok()?.into_owned());
        let is_go = [".gopclntab", ".go.buildinfo", ".note.go.buildid"].into_iter().any(|it| addresses(it).is_some());
        // framehop keeps 32 bits of an address, counted from a base.
        let base = segments.iter().map(|(_, address)| *address).min()?;
        let sections = ExplicitModuleSectionInfo {
            base_svma: base,
            text_svma: addresses(".text"),
            got_svma: addresses(".got"),
            eh_frame_svma: addresses(".eh_frame"),
            eh_frame: bytes(".eh_frame"),
            eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
            eh_frame_hdr: bytes(".eh_frame_hdr"),
            debug_frame: (!is_go && addresses(".eh_frame").is_none()).then(|| bytes(".debug_frame")).flatten(),
            ..ExplicitModuleSectionInfo::default()
        };
        let unwinder = (sections.eh_frame.is_some() || sections.debug_frame.is_some()).then(|| {
            let mut unwinder = UnwinderNative::new();
            unwinder.add_module(Module::new(String::new(), base..u64::MAX, base, sections));
            unwinder
        });
        let build_id = elf.build_id().ok().flatten().unwrap_or_default();
        let build_id = build_id.iter().map(|byte| format!("{byte:02x}")).collect();
        let go = path.filter(|_| is_go).and_then(|path| Elf::open(path, "").ok());
        let go_frames = go.map(|elf| Image::new(elf).go_stack_frames()).unwrap_or_default();
        let rules = CacheNative::new();
        Some(Box::new(Self { segments, build_id, entry: elf.entry(), go_frames, unwinder, rules }))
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

/// A path that leads to the open file, whatever has become of its name.
fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn version(file: &Metadata) -> Version {
    (file.dev(), file.ino(), file.size(), file.mtime(), file.mtime_nsec())
}
