//! Brings a file into the page cache afresh, and tells whether two files were left alike.
//!
//! How a file entered the cache decides the size of its folios, and so what it costs to map. A linker's output and its
//! copy can differ by a quarter of their run time.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use super::find::{Role, Used, is_installed};
use crate::host::page_cache;
use crate::scenario::Restart;
use crate::symbols::Stamp;

/// How much of a file's start is levelled. A binary's code comes before its debug information.
const BYTES_PER_FILE: u64 = 256 << 20;
/// Data is not level if more of it than this stays as it was. Of code no page may stay: those that another process has
/// mapped are the ones that every process uses.
const MOST_KEPT: f64 = 0.25;
/// Reading a smaller file takes microseconds, however it is cached.
const SMALLEST_DATA: u64 = 64 << 10;

/// A file in which the variants differ.
pub struct Levelled {
    pub file: Used,
    /// The most of its start that is levelled.
    limit: u64,
    /// The file as it was last written to storage.
    synced: Option<Stamp>,
    /// The type that `statfs` gives.
    file_system: Option<i64>,
    attempts: u32,
    /// The attempts that left the file unlevel.
    failures: u32,
}

/// Why two variants' files are not cached alike, if they are not.
pub fn unevenness(first: &[Levelled], second: &[Levelled]) -> Option<String> {
    let seconds = own_inputs(second, first);
    own_inputs(first, second).into_iter().find_map(|one| {
        let (other, why) = seconds.iter().find_map(|other| Some((other, one.unlike(other)?)))?;
        Some(format!("of {} and {}, {why}", one.file.path.display(), other.file.path.display()))
    })
}

/// The inputs that a variant has and another lacks. A library counts only if it is a good part of that code: two
/// unrelated programs may each bring a small one of the same name.
fn own_inputs<'a>(files: &'a [Levelled], others: &[Levelled]) -> Vec<&'a Levelled> {
    let is_own = |it: &&Levelled| !it.is_output() && others.iter().all(|other| other.file.id != it.file.id);
    let mut own = Vec::from_iter(files.iter().filter(is_own));
    let code: u64 = own.iter().filter(|it| it.file.role.is_mapped()).map(|it| it.file.size).sum();
    own.retain(|it| it.file.role != Role::Library || it.file.size >= code / 10);
    own
}

impl Levelled {
    /// `budget` is the most bytes to level.
    pub fn new(file: Used, budget: u64) -> Self {
        // No folio lies across a multiple of this.
        const HUGE_PAGE: u64 = 2 << 20;
        let limit = BYTES_PER_FILE.min(budget / HUGE_PAGE * HUGE_PAGE);
        Self { file, limit, synced: None, file_system: None, attempts: 0, failures: 0 }
    }

    pub fn length(&self) -> u64 {
        self.file.size.min(self.limit)
    }

    /// Whether the file was levelled, and is one of those that the runner has mapped since, as it does for symbols.
    pub fn is_pinned(&self, mapped_inodes: &[u64]) -> bool {
        self.attempts > 0 && self.file.path.metadata().is_ok_and(|file| mapped_inodes.contains(&file.ino()))
    }

    pub fn is_new(&self) -> bool {
        self.attempts == 0
    }

    /// A service that runs on holds its files. Syncing an output would change what the next execution has to do.
    pub fn can_be_levelled(&self) -> bool {
        self.is_new() || self.file.service != Some(Restart::Never) && !self.is_output()
    }

    fn is_output(&self) -> bool {
        self.file.role == Role::Data && self.is_written()
    }

    /// Frees its pages ahead of [`Self::level`], which tells of any error.
    pub fn evict(&self) {
        let _ = self.open().and_then(|file| page_cache::evict(&file, self.limit));
    }

    pub fn level(&mut self) {
        let kept = self.reload().inspect_err(|error| log::debug!("cannot level {}: {error}", self.file.path.display()));
        let kept = kept.unwrap_or(1.0);
        if self.attempts == 0 {
            log::debug!(
                "levelled {} bytes of {}; {:.0}% stayed cached",
                self.length(),
                self.file.path.display(),
                kept * 100.0
            );
        }
        self.attempts += 1;
        self.failures += u32::from(kept > if self.file.role.is_mapped() { 0.0 } else { MOST_KEPT });
    }

    fn reload(&mut self) -> io::Result<f64> {
        let file = self.open()?;
        self.file_system = Some(rustix::fs::fstatfs(&file)?.f_type as _);
        let metadata = file.metadata()?;
        let (stamp, length) = (Stamp::of(&metadata), self.limit.min(metadata.len()));
        if length == 0 {
            return Ok(1.0);
        }
        // Dirty pages cannot be dropped.
        if self.synced.replace(stamp) != Some(stamp) {
            file.sync_data().unwrap_or_else(|error| log::debug!("cannot sync {}: {error}", self.file.path.display()));
        }
        page_cache::reload(&file, length)
    }

    /// Opening a pipe that has taken the file's place would wait for a writer.
    fn open(&self) -> io::Result<File> {
        if self.file.path.metadata()?.is_file() {
            File::open(&self.file.path)
        } else {
            Err(io::Error::other("it is not a file"))
        }
    }

    /// Whether most of the file has left the cache, or `None` if that cannot be told.
    pub fn is_cold(&self) -> Option<bool> {
        let file = self.open().ok()?;
        let length = self.limit.min(file.metadata().ok()?.len());
        Some(length > 0 && page_cache::resident_share(&file, length)? < 0.5)
    }

    /// Whether the file was written since it was levelled.
    pub fn is_written(&self) -> bool {
        self.synced.is_some_and(|synced| Stamp::at(&self.file.path) != Some(synced))
    }

    /// Why this file and one of another variant are not cached alike, if they are two builds or copies of one thing.
    ///
    /// Unrelated programs, such as bash and dash, have no equal state to be brought to, and are compared as they are.
    fn unlike(&self, other: &Self) -> Option<String> {
        if !self.is_counterpart_of(other) {
            return None;
        }
        let file_system = self.file_system?;
        if file_system != other.file_system? {
            return Some("they are on different kinds of file system".to_owned());
        }
        let stuck = Vec::from_iter([self, other].into_iter().filter(|file| 2 * file.failures > file.attempts));
        // These hold files in the cache alone, and all in one way. An overlay may lie on one of them.
        let may_be_memory = matches!(file_system, libc::TMPFS_MAGIC | libc::OVERLAYFS_SUPER_MAGIC);
        match (&stuck[..], [self, other].into_iter().find(|file| file.is_too_large())) {
            ([_, _], _) if may_be_memory => None,
            (_, Some(it)) => Some(format!("{} is past the limit on what is levelled", it.file.path.display())),
            ([it, ..], _) => Some(format!("{} stays cached, as when another process runs it", it.file.path.display())),
            ([], None) => None,
        }
    }

    fn is_too_large(&self) -> bool {
        let used = if self.file.role.is_mapped() { self.file.size.min(BYTES_PER_FILE) } else { self.file.size };
        (self.length() as f64) < (1.0 - MOST_KEPT) * used as f64
    }

    fn is_counterpart_of(&self, other: &Self) -> bool {
        let (smaller, larger) = (self.file.size.min(other.file.size), self.file.size.max(other.file.size));
        let least_ratio = match self.file.role {
            _ if self.file.role != other.file.role => return false,
            Role::Script | Role::Data if smaller < SMALLEST_DATA => return false,
            _ if self.file.path.file_name() == other.file.path.file_name() => 0.5,
            _ if is_installed(&self.file.path) && is_installed(&other.file.path) => return false,
            Role::Program | Role::Script => 0.95,
            Role::Library | Role::Data => 1.0,
        };
        smaller as f64 >= least_ratio * larger as f64
    }
}
