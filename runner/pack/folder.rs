//! The temporary folder that a pack is unpacked into.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::host::Scratch;
use crate::problem::Problem;

pub struct Folder {
    path: PathBuf,
    _outer: Scratch,
}

impl Folder {
    /// An empty folder that only this user can enter.
    pub fn new() -> Result<Self> {
        // Commands may run as any user, so all may pass through the outer folder. None may list it, or guess the name
        // inside.
        let make = || -> Result<Self> {
            let (outer, private) = (Scratch::new()?, Permissions::from_mode(0o700));
            let inner = tempfile::Builder::new()
                .prefix("pack-")
                .rand_bytes(12)
                .permissions(private)
                .tempdir_in(outer.path())?;
            std::fs::set_permissions(outer.path(), Permissions::from_mode(0o711))?;
            Ok(Self { path: inner.keep().canonicalize()?, _outer: outer })
        };
        make().map_err(|_| {
            let problem = Problem::run(format!("cannot unpack into {}", std::env::temp_dir().display()));
            problem.help("set TMPDIR to a folder that you can write").into()
        })
    }

    /// It is absolute, and has no links.
    pub fn path(&self) -> &Path {
        &self.path
    }
}
