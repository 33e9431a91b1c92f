//! A temporary folder that goes whatever is in it, and however the runner ends.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::keeper::{self, Kept};
use super::user::User;
use crate::problem::Problem;

/// The folder behind `{{ tmp }}`. All have names of one length, since the size of its arguments can sway a program.
pub struct Scratch {
    path: PathBuf,
    _kept: Kept,
}

impl Scratch {
    pub fn new() -> Result<Self, Problem> {
        let folder = tempfile::Builder::new().prefix("runner-").permissions(Permissions::from_mode(0o700)).tempdir();
        folder.map(|folder| Self { _kept: Kept::new(folder.path()), path: folder.keep() }).map_err(|error| {
            Problem::io("cannot create a scratch folder", &error).help("set TMPDIR to a folder that you can write")
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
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
        keeper::remove(&self.path).unwrap_or_else(|error| log::debug!("cannot remove {:?}: {error}", self.path));
    }
}
