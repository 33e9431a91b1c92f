//! Counts the allocations of C, C++ and Rust programs, and samples their stacks, by preloading `preload/heap.c`.

mod allocator;
mod log;
mod plumbing;
mod programs;

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;
use rustix::process::Pid;

use self::allocator::Allocators;
use self::log::{Log, Record};
use self::programs::Programs;
use crate::format::Map;
use crate::host::Scratch;
use crate::instrument::{Additions, Target};
use crate::problem::Problem;
use crate::profile::{CopiedStacks, pprof};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/heap.so"));
const LIBRARY_NAME: &str = "librunner-heap.so";
const PRELOAD: &str = "LD_PRELOAD";
const COLUMNS: [(&str, &str); 3] = [("samples", "count"), ("alloc_objects", "count"), ("alloc_space", "bytes")];

/// Serves the executions of one workload, one at a time.
pub struct Tracker {
    target: Target,
    env: Map<String>,
    log: File,
    allocators: RefCell<Allocators>,
    /// `None` if it only counts.
    stacks: Option<RefCell<CopiedStacks<3>>>,
    _folder: Scratch,
}

/// One execution.
pub struct Tracking<'t> {
    tracker: &'t Tracker,
    held: Pid,
}

/// What a whole process tree has allocated.
pub struct Allocations {
    pub count: u64,
    pub bytes: u64,
    /// The profile, or the reason that there is none.
    pub profile: Result<pprof::Profile, Problem>,
}

impl Tracker {
    /// One that only counts adds about fifteen system calls to each program's start, and none after that. The error's
    /// message is a reason, such as "`./app` is linked statically".
    pub fn new(target: &Target, wants_stacks: bool) -> Result<Self, Problem> {
        if target.builtin.is_some() {
            return Err(Problem::run("the allocations of a built-in workload are not counted"));
        }
        let mut allocators = Allocators::new(&target.surroundings);
        allocators.check(&target.program)?;
        let (folder, library) = install()?;
        let user = target.surroundings.user.as_ref();
        let create = || {
            let log = File::create_new(library.with_added_extension("log"))?;
            std::os::unix::fs::fchown(&log, user.map(|user| user.uid), None)?;
            folder.open_to(user).map(|()| log)
        };
        let log = create().map_err(|error| Problem::io("the log of allocations cannot be created", &error))?;
        let others = target.surroundings.env.get(OsStr::new(PRELOAD)).map(|others| format!(":{}", others.display()));
        Ok(Self {
            target: target.clone(),
            env: Map::from([(PRELOAD.to_owned(), format!("{}{}", library.display(), others.unwrap_or_default()))]),
            log,
            allocators: allocators.into(),
            stacks: wants_stacks.then(|| CopiedStacks::new(LIBRARY_NAME).into()),
            _folder: folder,
        })
    }

    /// What the workload's command needs in each execution that is tracked.
    pub fn additions(&self) -> Additions<'_> {
        Additions { args: &[], env: &self.env, wrapper: None }
    }

    /// Tracks a process that waits to exec the target, with all its threads and children.
    pub fn attach(&self, held: Pid) -> Result<Tracking<'_>, Problem> {
        log::reset(&self.log, self.stacks.is_some())
            .map_err(|error| Problem::io("the log of allocations cannot be written", &error))?;
        Ok(Tracking { tracker: self, held })
    }
}

impl Tracking<'_> {
    /// Reads what the tree has left, once it has ended. The error's message is a reason.
    pub fn finish(self) -> Result<Allocations, Problem> {
        let Tracker { target, allocators, stacks, .. } = self.tracker;
        let mut programs = Programs::new(self.held, &target.program);
        let read = self.read(&mut programs);
        let profile = stacks.as_ref().map(|stacks| plumbing::without(stacks.borrow_mut().take(COLUMNS)));
        // The stacks can take hundreds of megabytes, which need never reach the disk.
        let emptied = log::reset(&self.tracker.log, false).and(read);
        let log = emptied.map_err(|error| Problem::io("the log of allocations cannot be read", &error))?;
        programs.check(&mut allocators.borrow_mut(), &target.surroundings)?;
        let unwritten = || Problem::run("a process could not write to the log of allocations");
        if log.lost_notes > 0 {
            return Err(unwritten());
        }
        let profile = profile.ok_or_else(|| Problem::run("no stacks were asked for"));
        let profile = if log.lost_samples > 0 { Err(unwritten()) } else { profile };
        Ok(Allocations { count: log.allocations, bytes: log.bytes, profile })
    }

    fn read(&self, programs: &mut Programs) -> io::Result<Log<'_>> {
        let mut log = Log::open(&self.tracker.log)?;
        let mut stacks = self.tracker.stacks.as_ref().map(RefCell::borrow_mut);
        while let Some(record) = log.next_record()? {
            match (record, &mut stacks) {
                (Record::Note(note, pid, path), _) => programs.add(note, pid, path),
                (Record::Maps(number, text), Some(stacks)) => stacks.add_maps(number, text),
                (Record::Sample { maps, bytes, interval, registers, stack }, Some(stacks)) => {
                    // Dividing by the chance of being sampled makes each sum an unbiased estimate.
                    let objects = -1.0 / (-(bytes as f64) / interval as f64).exp_m1();
                    stacks.add(maps, registers, stack, [1.0, objects, objects * bytes as f64]);
                }
                (_, None) => {}
            }
        }
        Ok(log)
    }
}

/// Whether this host can preload the library. The error's message is a reason.
pub fn check() -> Result<(), Problem> {
    install().map(drop)
}

/// Writes the library to a new folder, and gives its path.
fn install() -> Result<(Scratch, PathBuf), Problem> {
    let folder = Scratch::new()?;
    let unfit = |why| Err(Problem::run(format!("the temporary folder {why}")).help("set TMPDIR to another folder"));
    let write = |path: &Path| {
        std::fs::write(path, LIBRARY)?;
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755))?;
        std::path::absolute(path)
    };
    let library = write(&folder.path().join(LIBRARY_NAME))
        .map_err(|error| Problem::io("the library that counts allocations cannot be written", &error))?;
    if library.to_str().is_none_or(|path| path.contains([' ', ':', '$'])) {
        return unfit("has a path that LD_PRELOAD cannot hold");
    }
    if rustix::fs::statvfs(&library).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
        return unfit("is mounted `noexec`, so no library can be preloaded from it");
    }
    Ok((folder, library))
}
