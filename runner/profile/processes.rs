//! Follows what code each process has at which address.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::binaries::BinaryId;
use super::generated::{FunctionId, Runtime};
use super::hotspot::HotSpot;
use super::records::Mapped;
use super::truncation::Cause;
use crate::symbols::JitMap;

/// Where a frame's code is, in terms that outlast its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Place {
    /// An offset in a file.
    Binary(BinaryId, u64),
    Kernel(u64),
    /// An address in memory that a process made executable.
    Jit(u32, u64),
    /// A function in such memory, which was named while its process ran.
    Generated(FunctionId),
    Unknown,
    /// In the page that the kernel gives a process for its uprobes.
    Uprobe,
    /// Stands for the callers that could not be found.
    Truncated(Cause),
    /// Stands for callers that were found, and had too few samples for a place in a large profile.
    Rare,
    /// The innermost frame of a wait for a CPU.
    Runnable,
    /// Stands for the stack of a wait that began before the sampling.
    Earlier,
}

#[derive(Default)]
pub struct Processes(HashMap<u32, Process>);

#[derive(Default)]
pub struct Process {
    pub pid: u32,
    /// By start. They do not overlap.
    regions: BTreeMap<u64, Region>,
    threads: HashSet<u32>,
    /// The old program is gone, and the new one has not been seen to run.
    pub is_in_exec: bool,
    pub runtime: Option<Runtime>,
    /// Opened when a stack first leads to Java code. It is `Some(None)` for a JVM that cannot be read.
    pub hotspot: Option<Option<HotSpot>>,
    /// The perf maps of this process and of those whose code it has inherited, by pid.
    maps: HashMap<u32, (JitMap, PathBuf)>,
    /// Whether `maps` have caught up with their files since the sample that is being unwound.
    pub are_maps_current: bool,
    /// Its page for uprobes, which it gets when it first needs one.
    uprobes: Option<Range<u64>>,
}

#[derive(Clone, Copy)]
struct Region {
    end: u64,
    offset: u64,
    binary: Option<BinaryId>,
    /// The process that mapped it, which is an ancestor if it was inherited.
    creator: u32,
}

impl Processes {
    pub fn get(&mut self, pid: u32) -> &mut Process {
        self.0.entry(pid).or_insert_with(|| Process::new(pid))
    }

    pub fn exec(&mut self, pid: u32) {
        self.0.insert(pid, Process { is_in_exec: true, ..Process::new(pid) });
    }

    pub fn fork(&mut self, pid: u32, parent: u32, thread: u32) {
        if pid == parent {
            self.get(pid).threads.insert(thread);
        } else {
            let Process { regions, runtime, .. } = self.get(parent);
            let (regions, runtime) = (regions.clone(), *runtime);
            self.0.insert(pid, Process { regions, runtime, ..Process::new(pid) });
        }
    }

    /// The first thread may end before the others.
    pub fn exit(&mut self, pid: u32, thread: u32) {
        let threads = &mut self.get(pid).threads;
        threads.remove(&thread);
        if threads.is_empty() {
            self.0.remove(&pid);
        }
    }
}

impl Process {
    fn new(pid: u32) -> Self {
        Self { pid, threads: HashSet::from([pid]), ..Self::default() }
    }

    /// The kernel does not tell of unmapping, so a mapping replaces the parts of older ones that it covers.
    pub fn map(&mut self, mapped: &Mapped, binary: Option<BinaryId>) {
        let (start, end) = (mapped.addresses.start, mapped.addresses.end);
        let covered = self.regions.range(..end).rev().take_while(|(_, old)| old.end > start);
        for (old_start, old) in Vec::from_iter(covered.map(|(start, region)| (*start, *region))) {
            self.regions.remove(&old_start);
            if old_start < start {
                self.regions.insert(old_start, Region { end: start, ..old });
            }
            if old.end > end {
                self.regions.insert(end, Region { offset: old.offset.wrapping_add(end - old_start), ..old });
            }
        }
        self.regions.insert(start, Region { end, offset: mapped.offset, binary, creator: self.pid });
        self.runtime = Runtime::of(&mapped.path).max(self.runtime);
        if mapped.path == Path::new("[uprobes]") {
            self.uprobes = Some(start..end);
        }
    }

    pub fn is_probed(&self) -> bool {
        self.uprobes.is_some()
    }

    pub fn offset_in_uprobes(&self, address: u64) -> Option<u64> {
        self.uprobes.as_ref().filter(|page| page.contains(&address)).map(|page| address - page.start)
    }

    /// The start, the binary and the offset of each mapping of a file.
    pub fn files(&self) -> impl Iterator<Item = (u64, BinaryId, u64)> {
        self.regions.iter().filter_map(|(start, region)| Some((*start, region.binary?, region.offset)))
    }

    /// What the process's perf map calls the code at an address. Inherited code may be only in its creator's.
    pub fn listed_at(&mut self, address: u64, mut path_of: impl FnMut(u32) -> PathBuf) -> Option<&str> {
        let pids = [self.pid, self.regions.range(..=address).next_back()?.1.creator];
        for pid in pids {
            self.are_maps_current &= self.maps.contains_key(&pid);
            self.maps.entry(pid).or_insert_with(|| (JitMap::default(), path_of(pid)));
        }
        if !std::mem::replace(&mut self.are_maps_current, true) {
            // The reason for a map that cannot be read is found when the execution has ended.
            self.maps.values_mut().for_each(|(map, path)| drop(map.catch_up(path)));
        }
        pids.iter().find_map(|pid| self.maps[pid].0.name_at(address))
    }

    /// `None` for an address that holds no code.
    pub fn locate(&self, address: u64) -> Option<Place> {
        let (start, region) = self.regions.range(..=address).next_back().filter(|(_, region)| address < region.end)?;
        Some(match region.binary {
            Some(binary) => Place::Binary(binary, region.offset.wrapping_add(address - start)),
            None => Place::Jit(self.pid, address),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::records::Identity;

    fn map(processes: &mut Processes, pid: u32, addresses: Range<u64>, binary: Option<u32>) {
        let mapped = Mapped { pid, addresses, offset: 1000, identity: Identity::Unknown, path: "".into() };
        processes.get(pid).map(&mapped, binary.map(BinaryId));
    }

    #[test]
    fn a_mapping_replaces_only_what_it_covers() {
        let mut processes = Processes::default();
        map(&mut processes, 1, 100..200, Some(0));
        map(&mut processes, 1, 200..300, Some(1));
        map(&mut processes, 1, 120..130, None);
        map(&mut processes, 1, 190..210, Some(2));
        let in_binary = |id, offset| Some(Place::Binary(BinaryId(id), offset));
        for (address, place) in [
            (99, None),
            (119, in_binary(0, 1019)),
            (120, Some(Place::Jit(1, 120))),
            (130, in_binary(0, 1030)),
            (209, in_binary(2, 1019)),
            (210, in_binary(1, 1010)),
            (300, None),
        ] {
            assert_eq!(processes.get(1).locate(address), place, "{address}");
        }
    }

    #[test]
    fn code_is_inherited_at_fork_and_lasts_until_exec_or_the_last_thread() {
        let mut processes = Processes::default();
        map(&mut processes, 1, 100..200, Some(0));
        processes.fork(2, 1, 2);
        processes.fork(2, 2, 3);
        processes.exec(1);
        processes.exit(2, 2);
        assert_eq!(processes.get(1).locate(100), None);
        assert_eq!(processes.get(2).locate(100), Some(Place::Binary(BinaryId(0), 1000)));
        processes.exit(2, 3);
        assert!(!processes.0.contains_key(&2));
    }
}
