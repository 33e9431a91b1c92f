//! Finds the files that a workload means by some names, where it has a root of its own.
//!
//! Its processes are traced, and so stop as they exit, when all their files are still mapped. No program is too short.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use rustix::process::Pid;

use super::root::{self, Root};

/// The files that differ from those of the same names here.
pub type Located = HashMap<String, Location>;

/// Tells whether a file's name, which is the first, is meant by a name with no `/`.
pub type IsNamed = fn(&str, &str) -> bool;

#[derive(Clone)]
pub struct Location {
    /// It leads to the file from the runner, for as long as this value lives.
    pub path: PathBuf,
    _folder: Option<Arc<(OwnedFd, Root)>>,
}

pub struct Scout(JoinHandle<Located>);

impl Scout {
    /// Follows a process that waits to exec in the folder `cwd`, and its descendants.
    pub fn follow(held: Pid, names: Vec<String>, cwd: PathBuf, is_named: IsNamed) -> io::Result<Self> {
        let (sender, seized) = mpsc::channel();
        // Only the thread that has seized a process may resume it.
        let work = move || {
            let follow = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
            let _ = sender.send(request(libc::PTRACE_SEIZE as _, held.as_raw_pid(), follow | libc::PTRACE_O_TRACEEXIT));
            let mut located = Located::new();
            at_each_exit(|pid| {
                for name in &names {
                    if !located.contains_key(name) {
                        located.extend(locate(pid, name, &cwd, is_named).map(|found| (name.clone(), found)));
                    }
                }
            });
            located
        };
        let thread = thread::Builder::new().name("scout".into()).spawn(work)?;
        seized.recv().map_err(io::Error::other)?.map(|()| Self(thread))
    }

    /// Call it once all the processes have ended.
    pub fn finish(self) -> Located {
        self.0.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// Resumes this thread's tracees whenever they stop, until none is left.
fn at_each_exit(mut visit: impl FnMut(u32)) {
    loop {
        let mut status = 0;
        // SAFETY: the call writes only `status`.
        let pid = unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::__WNOTHREAD) };
        if pid < 0 && io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            return;
        }
        if pid > 0 && libc::WIFSTOPPED(status) {
            let event = status >> 16;
            if event == libc::PTRACE_EVENT_EXIT {
                visit(pid as u32);
            }
            // It fails only for a process that has been killed meanwhile.
            let _ = request(libc::PTRACE_CONT as _, pid, if event == 0 { libc::WSTOPSIG(status) } else { 0 });
        }
    }
}

fn request(request: libc::c_long, pid: i32, data: i32) -> io::Result<()> {
    // SAFETY: these requests take no pointer.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, request, libc::c_long::from(pid), 0_usize, data as usize) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The file that a process has mapped under a name, unless that leads to the same file here.
fn locate(pid: u32, name: &str, cwd: &Path, is_named: IsNamed) -> Option<Location> {
    let (root, own) = (Root::of(pid)?, PathBuf::from(format!("/proc/{pid}")));
    let id = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let top = own.join("root").read_link().ok()?;
    let inside = |outer: &Path| Path::new("/").join(outer.strip_prefix(&top).unwrap_or(outer));
    let folders = [Some(cwd.to_owned()), own.join("cwd").read_link().ok().map(|outer| inside(&outer))];
    let opened = folders.iter().flatten().find_map(|folder| root.open(&folder.join(name)).ok());
    let wanted = opened.filter(|_| name.contains('/')).and_then(|file| id(&root::link_to(&file)));

    let mut links = own.join("map_files").read_dir().ok()?.flatten().map(|entry| entry.path());
    let (file, outer) = links.find_map(|link| {
        let (file, outer) = (id(&link)?, root::name_behind(&link).ok()?);
        (wanted == Some(file) || is_named(outer.file_name()?.to_str()?, name)).then_some((file, outer))
    })?;
    let path = inside(&outer);
    if id(&if wanted.is_some() { cwd.join(name) } else { path.clone() }) == Some(file) {
        return None;
    }
    // Where a path here will do, nothing is kept in use that a hook may want to unmount.
    if id(&outer) == Some(file) {
        return Some(Location { path: outer, _folder: None });
    }
    let folder = root.find(path.parent()?).ok()?;
    Some(Location { path: root::link_to(&folder).join(path.file_name()?), _folder: Some(Arc::new((folder, root))) })
}
