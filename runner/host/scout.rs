//! Finds the files that a workload means by some names, where it has a root of its own.
//!
//! Its processes are traced, and so stop as they exit, when all their files are still mapped. No program is too short.

use std::collections::{HashMap, HashSet};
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
    /// The workload also runs another file under the same name.
    pub has_namesake: bool,
    /// The folder here that is the root of the file's process.
    top: PathBuf,
    /// The file's folder and that root, if no path here leads to them.
    held: Option<Arc<(OwnedFd, Arc<Root>)>>,
}

/// A file's device and inode.
type FileId = (u64, u64);

impl Location {
    /// Where its debug files may be.
    pub fn root(&self) -> Option<Arc<Root>> {
        self.held.as_ref().map(|held| Arc::clone(&held.1)).or_else(|| Root::at(&self.top).map(Arc::new))
    }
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
            let (mut located, mut files) = (Located::new(), HashMap::<&str, HashSet<FileId>>::new());
            at_each_exit(|pid| {
                for name in &names {
                    let Some((file, location)) = locate(pid, name, &cwd, is_named) else { continue };
                    files.entry(name).or_default().insert(file);
                    located.extend(location.filter(|_| !located.contains_key(name)).map(|it| (name.clone(), it)));
                }
            });
            located.iter_mut().for_each(|(name, location)| location.has_namesake = files[&**name].len() > 1);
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

/// The file that a process has mapped under a name, and where that is, unless the name leads to the same file here.
fn locate(pid: u32, name: &str, cwd: &Path, is_named: IsNamed) -> Option<(FileId, Option<Location>)> {
    let (root, own) = (Root::of(pid), PathBuf::from(format!("/proc/{pid}")));
    let id = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let top = own.join("root").read_link().ok()?;
    let inside = |outer: &Path| Path::new("/").join(outer.strip_prefix(&top).unwrap_or(outer));
    let folders = [Some(cwd.to_owned()), own.join("cwd").read_link().ok().map(|outer| inside(&outer))];
    let wanted = match &root {
        _ if !name.contains('/') => None,
        Some(root) => folders.iter().flatten().find_map(|it| id(&root::link_to(&root.open(&it.join(name)).ok()?))),
        None => id(&cwd.join(name)),
    };

    let mut links = own.join("map_files").read_dir().ok()?.flatten().map(|entry| entry.path());
    let (file, outer) = links.find_map(|link| {
        let (file, outer) = (id(&link)?, root::name_behind(&link).ok()?);
        (wanted == Some(file) || is_named(outer.file_name()?.to_str()?, name)).then_some((file, outer))
    })?;
    let Some(root) = root else {
        // The programs that set up a root have libraries of the same names, and are not meant.
        return wanted.map(|_| (file, None));
    };
    let path = inside(&outer);
    if id(&if wanted.is_some() { cwd.join(name) } else { path.clone() }) == Some(file) {
        return wanted.map(|_| (file, None));
    }
    // Where a path here will do, nothing is kept in use that a hook may want to unmount.
    let (path, held) = if id(&outer) == Some(file) {
        (outer, None)
    } else {
        let folder = root.find(path.parent()?).ok()?;
        (root::link_to(&folder).join(path.file_name()?), Some(Arc::new((folder, Arc::new(root)))))
    };
    Some((file, Some(Location { path, has_namesake: false, top, held })))
}
