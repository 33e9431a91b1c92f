//! A cache of what has been read of files, whose size does not grow with the number of variants.

use std::collections::HashMap;
use std::fs::File;
use std::io;

use super::elf::Stamp;
use crate::host::root;

/// For how many executions a value outlasts its last use.
const LIFETIME: u64 = 16;

pub struct Recent<V> {
    entries: HashMap<Stamp, Entry<V>>,
    execution: u64,
}

struct Entry<V> {
    value: V,
    last_used: u64,
    lifetime: u64,
}

impl<V> Default for Recent<V> {
    fn default() -> Self {
        Self { entries: HashMap::new(), execution: 0 }
    }
}

impl<V> Recent<V> {
    /// The value for the file as it is now. One from an earlier execution is read again if it `is_stale`.
    pub fn get(&mut self, file: &File, is_stale: impl FnOnce(&V) -> bool, read: impl FnOnce() -> V) -> io::Result<&V> {
        let (stamp, now) = (Stamp::of(&file.metadata()?), self.execution);
        if self.entries.get(&stamp).is_some_and(|entry| entry.last_used < now && is_stale(&entry.value)) {
            self.entries.remove(&stamp);
        }
        let entry = self.entries.entry(stamp).or_insert_with(|| {
            let lifetime = if root::is_on_first_mount(file) { LIFETIME } else { 0 };
            Entry { value: read(), last_used: now, lifetime }
        });
        entry.last_used = now;
        Ok(&entry.value)
    }

    /// Drops the values that are not worth keeping, or not safe to keep, for the next execution.
    pub fn end_execution(&mut self, must_go: impl Fn(&V) -> bool) {
        self.execution += 1;
        self.entries.retain(|_, entry| entry.last_used + entry.lifetime >= self.execution && !must_go(&entry.value));
    }
}
