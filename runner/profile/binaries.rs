//! The files that processes have mapped.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use object::read::ReadCache;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol};

use super::cfi::Rule;
use super::code::Code;
use super::finder::{Absence, Finder, Found};
use super::generated::{Generated, PerfMap, Runtime};
use super::machine::SIGNAL_RETURN;
use super::records::{Identity, Mapped};
use crate::symbols::{self, Elf, Recent};

pub const VDSO: &str = "[vdso]";
const MEMFD: &str = "/memfd:";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BinaryId(pub u32);

/// All that the executions of one variant have mapped. A file that was rebuilt in between is another binary.
#[derive(Default)]
pub struct Binaries {
    all: Vec<Binary>,
    ids: HashMap<(PathBuf, Option<Version>), BinaryId>,
    /// Those of this execution, by what the kernel tells of them.
    current: HashMap<(PathBuf, Identity), BinaryId>,
    finder: Finder,
    /// The code that is in no file.
    pub generated: Generated,
}

pub struct Binary {
    /// As its process sees it.
    pub path: PathBuf,
    pub runtime: Option<Runtime>,
    /// `None` for a file that could not be opened, and for the vDSO.
    version: Option<Version>,
    /// Open until the end of the execution, so that a workload may delete what it ran.
    found: Result<Found, Absence>,
    /// Read when a stack first leads here. It is `Some(None)` for what is no 64-bit ELF file.
    code: Option<Option<Arc<Code>>>,
    has_sought_debug_frame: bool,
    signal_returns: HashMap<u64, bool>,
}

/// The device, the inode, the size and the time of the last write.
type Version = (u64, u64, u64, i64, i64);

/// The code that all variants and diagnostics share.
fn shared_code() -> MutexGuard<'static, Option<Recent<Option<Arc<Code>>>>> {
    static SHARED: Mutex<Option<Recent<Option<Arc<Code>>>>> = Mutex::new(None);
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Binaries {
    /// `None` for memory that is no file's, which is where a JIT puts its code.
    pub fn identify(&mut self, mapped: &Mapped) -> Option<BinaryId> {
        const ANONYMOUS: [&str; 4] = ["//anon", "/dev/zero", "/anon_hugepage", "/SYSV"];
        let name = mapped.path.as_os_str().as_bytes();
        let is_file = name.starts_with(b"/") && !ANONYMOUS.iter().any(|start| name.starts_with(start.as_bytes()));
        let id = match is_file {
            true => self.file(mapped),
            false => (name == VDSO.as_bytes()).then(|| self.entry(&mapped.path, None)),
        };
        let runtime = id.and_then(|id| self.get(id).runtime);
        if id.is_none() || runtime.is_some() {
            self.generated.note(mapped.pid, runtime);
            self.perf_map(mapped.pid);
        }
        id
    }

    fn file(&mut self, mapped: &Mapped) -> Option<BinaryId> {
        let key = (mapped.path.clone(), mapped.identity.clone());
        let known = self.current.get(&key).copied();
        if known.is_some_and(|id| mapped.identity != Identity::Unknown && self.get(id).readable().is_ok()) {
            return known;
        }
        let found = self.finder.find(mapped);
        // A program may be run from memory, but more often that is a JIT's.
        let is_elf = |Found { file, .. }: &Found| starts_with(file, 0, &object::elf::ELFMAG);
        if mapped.path.as_os_str().as_bytes().starts_with(MEMFD.as_bytes()) && !found.as_ref().is_ok_and(is_elf) {
            return None;
        }
        let version = found.as_ref().ok().and_then(|found| found.file.metadata().ok()).as_ref().map(version);
        let id = match known.filter(|id| self.get(*id).version.is_none()) {
            // What this process leads to also names the samples of one that ended too soon.
            Some(id) => id,
            None if version.is_none() => self.push(&mapped.path),
            None => self.entry(&mapped.path, version),
        };
        let binary = self.get(id);
        if binary.found.is_err() {
            (binary.found, binary.version, binary.code) = (found, version, None);
        }
        self.current.insert(key, id);
        Some(id)
    }

    fn entry(&mut self, path: &Path, version: Option<Version>) -> BinaryId {
        let key = (path.to_owned(), version);
        let id = self.ids.get(&key).copied().unwrap_or_else(|| self.push(path));
        *self.ids.entry(key).or_insert(id)
    }

    fn push(&mut self, path: &Path) -> BinaryId {
        self.all.push(Binary {
            path: path.to_owned(),
            runtime: Runtime::of(path),
            version: None,
            found: Err(Absence::Gone),
            code: None,
            has_sought_debug_frame: false,
            signal_returns: HashMap::new(),
        });
        BinaryId(self.all.len() as u32 - 1)
    }

    pub fn get(&mut self, id: BinaryId) -> &mut Binary {
        &mut self.all[id.0 as usize]
    }

    /// Where a process of this execution would write its perf map.
    pub fn perf_map(&mut self, pid: u32) -> &Path {
        &self.generated.perf_maps.entry(pid).or_insert_with(|| PerfMap::of(pid, self.finder.root_of(pid))).path
    }

    /// Ends an execution. What has been read of its files stays only in what all variants share.
    pub fn close_files(&mut self) {
        for binary in self.all.iter_mut().filter(|binary| binary.found.is_ok()) {
            binary.found = Err(Absence::Gone);
            (binary.code, binary.has_sought_debug_frame, binary.signal_returns) = Default::default();
        }
        self.current.clear();
        self.finder.end_execution();
        shared_code().get_or_insert_default().end_execution(|_| false);
    }
}

impl Binary {
    pub fn is_vdso(&self) -> bool {
        self.path == Path::new(VDSO)
    }

    /// The very file that ran, unless it has been written to since.
    pub fn readable(&self) -> Result<&Found, Absence> {
        let found = self.found.as_ref().map_err(|why| *why)?;
        let is_unchanged = found.file.metadata().is_ok_and(|now| Some(version(&now)) == self.version);
        if is_unchanged { Ok(found) } else { Err(Absence::Gone) }
    }

    /// No mapping of the file is kept, since the workload may cut it short at any time.
    pub fn code(&mut self) -> Option<&Code> {
        if self.code.is_none() {
            self.code = Some(match self.readable() {
                Ok(Found { file, .. }) => {
                    let read = || Code::read(&ReadCache::new(file), || self.elf()).map(Arc::new);
                    shared_code().get_or_insert_default().get(file, |_| false, read).ok().cloned().flatten()
                }
                Err(_) if self.is_vdso() => symbols::vdso_image().and_then(|it| Code::read(it, || None)).map(Arc::new),
                Err(_) => None,
            });
        }
        self.code.as_ref()?.as_deref()
    }

    /// How to find the caller of the code at a link-time address. `None` if no table covers it.
    pub fn rule(&mut self, address: u64) -> Option<Rule> {
        let code = self.code()?;
        let rule = code.tables().rule(address);
        if rule.is_some()
            || !code.lacks_debug_frame_at(address)
            || std::mem::replace(&mut self.has_sought_debug_frame, true)
        {
            return rule;
        }
        let section = symbols::debug_frame(&self.elf()?)?;
        let mut tables = self.code()?.tables();
        tables.add_debug_frame(section);
        tables.rule(address)
    }

    fn elf(&self) -> Option<Elf> {
        let Found { file, root } = self.readable().ok()?;
        Elf::of_file(file, &self.path.to_string_lossy(), root.clone()).ok()
    }

    /// The link-time address of each dynamic symbol that starts with `prefix`, by the rest of its name.
    pub fn exports(&self, prefix: &str) -> Vec<(String, u64)> {
        let Ok(data) = self.readable().map(|found| ReadCache::new(&found.file)) else { return Vec::new() };
        let Ok(elf) = ElfFile64::<Endianness, _>::parse(&data) else { return Vec::new() };
        let symbols = elf.dynamic_symbols();
        symbols.filter_map(|it| Some((it.name().ok()?.strip_prefix(prefix)?.to_owned(), it.address()))).collect()
    }

    /// Whether the code at this offset ends the handling of a signal. On arm64 that is in the vDSO.
    pub fn is_signal_return(&mut self, offset: u64) -> bool {
        let Self { path, found, signal_returns, .. } = self;
        *signal_returns.entry(offset).or_insert_with(|| match found {
            Ok(Found { file, .. }) => starts_with(file, offset, SIGNAL_RETURN),
            Err(_) => {
                let image = symbols::vdso_image().filter(|_| path == Path::new(VDSO));
                image.and_then(|image| image.get(offset as usize..)).is_some_and(|code| code.starts_with(SIGNAL_RETURN))
            }
        })
    }
}

fn starts_with(file: &File, offset: u64, start: &[u8]) -> bool {
    let mut bytes = vec![0; start.len()];
    file.read_exact_at(&mut bytes, offset).is_ok() && bytes == start
}

fn version(file: &Metadata) -> Version {
    (file.dev(), file.ino(), file.size(), file.mtime(), file.mtime_nsec())
}
