//! Notices that a file's bytes change between a variant's samples. While nothing touches the file, that costs one `stat`.

use std::fs::{File, Metadata};
use std::path::PathBuf;

use super::find::Role;
use crate::host::page_cache;
use crate::symbols::Stamp;

/// How much of a file's start is compared, beside its size.
const COMPARED_BYTES: u64 = 256 << 20;
/// A file that is replaced can be seen twice: half written, and whole. Data that is written more often is an output.
const MOST_WRITES: u32 = 2;

pub struct Watch {
    pub path: PathBuf,
    role: Role,
    /// Hooks run between the samples.
    has_hooks: bool,
    stamp: Option<Stamp>,
    /// The size and the checksum.
    content: (u64, u32),
    looks: u32,
    /// The looks that found another stamp.
    writes: u32,
    /// The looks that found other bytes.
    changes: u32,
    /// The number of samples before the first change.
    changed_after: Option<u32>,
}

impl Watch {
    pub fn new(path: PathBuf, role: Role, has_hooks: bool) -> Self {
        Self {
            path,
            role,
            has_hooks,
            stamp: None,
            content: (0, 0),
            looks: 0,
            writes: 0,
            changes: 0,
            changed_after: None,
        }
    }

    /// Looks at the file before a sample, when there have been `samples` others.
    pub fn look(&mut self, samples: u32) {
        self.looks += 1;
        if self.is_output() {
            return;
        }
        let Some(file) = self.path.metadata().ok().filter(Metadata::is_file) else { return };
        let stamp = Some(Stamp::of(&file));
        let last_stamp = std::mem::replace(&mut self.stamp, stamp);
        if stamp == last_stamp {
            return;
        }
        let content = self.read(&file);
        let last_content = std::mem::replace(&mut self.content, content);
        // The first execution may fill a cache, or bring a database up to date.
        if last_stamp.is_some() && (self.role != Role::Data || self.looks > 2) {
            self.writes += 1;
            self.changes += u32::from(content != last_content);
            self.changed_after = self.changed_after.or((content != last_content).then_some(samples));
        }
    }

    /// The number of samples that were taken before the file became another, if it did.
    pub fn changed_after(&self) -> Option<u32> {
        let was_mostly_still = self.looks > 2 * (self.writes + 1);
        // A hook that builds other bytes each time, as with a shuffled layout, makes noise and no second version.
        let is_always_new = self.has_hooks && self.changes > 1 && self.changes + 1 == self.looks;
        let is_change = if self.role == Role::Data { was_mostly_still && !self.is_output() } else { !is_always_new };
        self.changed_after.filter(|_| is_change)
    }

    /// Whether the workload or its hooks keep writing the file.
    fn is_output(&self) -> bool {
        self.role == Role::Data && self.writes > MOST_WRITES
    }

    fn read(&self, file: &Metadata) -> (u64, u32) {
        let checksum = File::open(&self.path).and_then(|it| page_cache::checksum(it, file.len().min(COMPARED_BYTES)));
        let checksum = checksum.inspect_err(|error| log::debug!("cannot read {}: {error}", self.path.display()));
        (file.len(), checksum.unwrap_or_default())
    }
}
