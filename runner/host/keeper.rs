//! A small process that removes the runner's temporary files if the runner cannot, as after SIGKILL or an abort.
//!
//! It reads their paths from standard input, and removes those that are still listed when that closes.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, BufRead, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::{OWN_EXECUTABLE, user};

/// The argument that makes the runner the keeper.
pub const ARGUMENT: &str = "__keep";
const ADD: u8 = b'+';
const FORGET: u8 = b'-';
/// The workload is killed at the same moment, and may still be writing.
const TRIES: usize = 20;
const PAUSE: Duration = Duration::from_millis(50);

/// A file or folder that the keeper knows of. Drop it after that has been removed.
pub struct Kept {
    path: PathBuf,
    keeper: Option<Arc<Keeper>>,
}

/// It runs for as long as anything is kept.
struct Keeper(Child);

impl Kept {
    pub fn new(path: &Path) -> Self {
        let kept = Self { path: std::path::absolute(path).unwrap_or(path.to_owned()), keeper: Keeper::shared() };
        kept.tell(ADD);
        kept
    }

    fn tell(&self, what: u8) {
        let Some(mut input) = self.keeper.as_ref().and_then(|keeper| keeper.0.stdin.as_ref()) else { return };
        let told = input.write_all(&[&[what], self.path.as_os_str().as_bytes(), b"\0"].concat());
        told.unwrap_or_else(|error| log::debug!("the keeper of temporary files has gone: {error}"));
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.tell(FORGET);
    }
}

impl Keeper {
    fn shared() -> Option<Arc<Self>> {
        static SHARED: Mutex<Weak<Keeper>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let keeper = shared.upgrade().or_else(|| {
            let mut command = Command::new(OWN_EXECUTABLE);
            command.arg0("runner").arg(ARGUMENT).process_group(0);
            let child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
            let child = child.inspect_err(|error| log::debug!("cannot start the keeper of temporary files: {error}"));
            Some(Arc::new(Self(child.ok()?)))
        })?;
        *shared = Arc::downgrade(&keeper);
        Some(keeper)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // It has nothing left to do.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs the keeper.
pub fn serve() -> io::Result<()> {
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    let (mut paths, mut message) = (HashSet::new(), Vec::new());
    while io::stdin().lock().read_until(0, &mut message)? > 0 {
        match &message[..] {
            [ADD, path @ .., 0] => drop(paths.insert(PathBuf::from(OsStr::from_bytes(path)))),
            [FORGET, path @ .., 0] => drop(paths.remove(Path::new(OsStr::from_bytes(path)))),
            _ => {}
        }
        message.clear();
    }
    for _ in 0..TRIES {
        paths.retain(|path| remove(path).is_err_and(|error| error.kind() != io::ErrorKind::NotFound));
        if paths.is_empty() {
            break;
        }
        std::thread::sleep(PAUSE);
    }
    Ok(())
}

/// Removes a file, or a folder whatever is in it.
pub fn remove(path: &Path) -> io::Result<()> {
    /// Go's module cache, for one, is made of folders that their owner may not write.
    fn unlock(folder: &Path) {
        let _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
        let entries = folder.read_dir().into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .for_each(|entry| unlock(&entry.path()));
    }

    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    // Root needs no permission, and must not be led elsewhere by a link that the workload's user swaps in.
    if !user::is_root() {
        unlock(path);
    }
    fs::remove_dir_all(path)
}
