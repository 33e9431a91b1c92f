//! A temporary folder that goes whatever is in it.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use super::user::{self, User};
use crate::problem::Problem;

/// The folder behind `{{ tmp }}`. All have names of one length, since the size of its arguments can sway a program.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Result<Self, Problem> {
        let folder = tempfile::Builder::new().prefix("runner-").permissions(Permissions::from_mode(0o700)).tempdir();
        folder.map(Self).map_err(|error| {
            Problem::io("cannot create a scratch folder", &error).help("set TMPDIR to a folder that you can write")
        })
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Lets these users write in it. Several share it as they do `/tmp`.
    pub fn open_to<'u>(&self, users: impl IntoIterator<Item = &'u User>) -> io::Result<()> {
        let users = Vec::from_iter(users.into_iter().filter(|user| user.uid != 0));
        let Some(first) = users.first() else { return Ok(()) };
        if users.iter().any(|user| user.uid != first.uid) {
            std::fs::set_permissions(self.path(), Permissions::from_mode(0o1777))?;
        }
        std::os::unix::fs::chown(self.path(), Some(first.uid), Some(first.gid))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        /// Go's module cache, for one, is made of folders that their owner may not write.
        fn unlock(folder: &Path) {
            let _ = std::fs::set_permissions(folder, Permissions::from_mode(0o700));
            let entries = folder.read_dir().into_iter().flatten().flatten();
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .for_each(|entry| unlock(&entry.path()));
        }

        // Root needs no permission, and must not be led elsewhere by a link that the workload's user swaps in.
        if !user::is_root() {
            unlock(self.0.path());
        }
    }
}
