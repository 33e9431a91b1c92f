//! Tells from the library's notes whether it has seen every program of an execution.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};
use rustix::process::Pid;

use super::allocator::{Allocators, USE_MALLOC};
use super::log::Note;
use crate::host::Surroundings;
use crate::problem::Problem;

#[derive(Default)]
pub struct Programs {
    /// The program that each of these processes has gone on to, and that has yet to load the library.
    awaited: IndexMap<u64, PathBuf>,
    /// The files of the programs that have loaded it.
    started: IndexSet<PathBuf>,
    /// The names that programs were run by. One that cannot load it may have gone on to one that did.
    named: IndexSet<PathBuf>,
    /// The processes that have ever loaded it.
    known: HashSet<u64>,
    other_allocator: Option<PathBuf>,
    has_isolated_python: bool,
}

impl Programs {
    pub fn new(first: Pid, program: &Path) -> Self {
        Self { awaited: [(first.as_raw_pid() as u64, program.to_owned())].into(), ..Self::default() }
    }

    pub fn add(&mut self, note: Note, pid: u64, path: &[u8]) {
        let path = PathBuf::from(OsStr::from_bytes(path));
        match note {
            Note::Started => {
                self.named.extend(self.awaited.swap_remove(&pid));
                self.known.insert(pid);
                self.started.insert(path);
            }
            Note::Spawned if self.known.contains(&pid) => drop(self.named.insert(path)),
            Note::Executing | Note::Spawned => drop(self.awaited.insert(pid, path)),
            Note::ExecFailed => drop(self.awaited.swap_remove(&pid)),
            Note::OtherAllocator => self.other_allocator = Some(path),
            Note::IsolatedPython => self.has_isolated_python = true,
        }
    }

    /// Fails if the counts lack any program's allocations. The error's message is a reason.
    pub fn check(&self, allocators: &mut Allocators, around: &Surroundings) -> Result<(), Problem> {
        let names = self.awaited.values().chain(&self.named);
        names.filter_map(|name| around.find_program(name.to_str()?)).try_for_each(|path| allocators.check(&path))?;
        if let Some(name) = self.awaited.values().next() {
            return Err(Problem::run(format!("`{}` did not load the library that counts allocations", name.display()))
                .help(
                    "every program of the workload must be linked dynamically, and be started with LD_PRELOAD kept",
                ));
        }
        if let Some(library) = &self.other_allocator {
            let message = format!("`{}` replaces the C library's allocator", library.display());
            return Err(Problem::run(message).help(USE_MALLOC));
        }
        if self.has_isolated_python {
            let problem = Problem::run("Python keeps its objects in a heap of its own under `-E` and `-I`");
            return Err(problem.help("leave that flag out, and set `PYTHONMALLOC: malloc` in the workload's `env`"));
        }
        self.started.iter().try_for_each(|path| match path.exists() {
            true => allocators.check(path),
            false => Err(Problem::run(format!("`{}` was deleted before its allocator was known", path.display()))),
        })
    }
}
