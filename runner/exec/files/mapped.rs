//! Has the kernel list the code that one execution maps. That finds what no look at a command can: the programs that
//! a script starts, and libraries that are opened later.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use indexmap::IndexSet;
use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Sampler};
use rustix::process::Pid;
use rustix::time::{ClockId, Timespec, clock_gettime};

use super::find::{Role, Used};

/// Room on each CPU for about 3,000 mappings. Later ones are lost.
const RING_SIZE: usize = 256 << 10;

pub struct Mappings {
    rings: Vec<Sampler>,
    since: Timespec,
}

impl Mappings {
    /// Follows a process that waits to exec, and its descendants, while they run on `cpus`.
    pub fn follow(pid: Pid, cpus: &[usize]) -> io::Result<Self> {
        let mut builder = Builder::new(Software::DUMMY);
        builder.observe_pid(pid.as_raw_pid()).inherit(true).enable_on_exec(true).mmap(true);
        let rings = cpus.iter().map(|cpu| builder.one_cpu(*cpu).build()?.sampled(RING_SIZE));
        Ok(Self { rings: rings.collect::<io::Result<_>>()?, since: clock_gettime(ClockId::Realtime) })
    }

    /// The files, less those that the execution has written itself.
    pub fn files(mut self) -> Vec<Used> {
        let mut paths = IndexSet::new();
        for ring in &mut self.rings {
            while let Some(record) = ring.next_record() {
                if let Ok(Record::Mmap(mapping)) = record.parse_record() {
                    paths.insert(PathBuf::from(mapping.filename_os()));
                }
            }
        }
        let used = |path: PathBuf| {
            let file = path.metadata().ok().filter(|file| path.is_absolute() && file.is_file())?;
            let is_older = (file.ctime(), file.ctime_nsec()) < (self.since.tv_sec, self.since.tv_nsec);
            let id = (file.dev(), file.ino());
            is_older.then_some(Used { path, role: Role::Library, id, size: file.len(), service: None })
        };
        paths.into_iter().filter_map(used).collect()
    }
}
