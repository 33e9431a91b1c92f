//! The temporary folder that a pack is unpacked into.
//!
//! A small process, the keeper, makes it, and removes it when its standard input closes. So the folder goes however
//! the runner ends: signals are caught only while a run lasts, and the files are needed before that and after.

use std::ffi::OsString;
use std::fs::Permissions;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::host::{OWN_EXECUTABLE, Scratch};
use crate::problem::Problem;

/// The argument that makes the runner the keeper.
pub const ARGUMENT: &str = "--keep-unpacked";

pub struct Folder {
    path: PathBuf,
    keeper: Child,
}

impl Folder {
    /// An empty folder that only this user can enter.
    pub fn new() -> Result<Self> {
        let mut command = Command::new(OWN_EXECUTABLE);
        command.arg0("runner").arg(ARGUMENT).process_group(0);
        let keeper = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        let mut folder = Self { path: PathBuf::new(), keeper: keeper.context("cannot start a process")? };
        let mut path = Vec::new();
        BufReader::new(folder.keeper.stdout.take().context("there is no pipe")?).read_until(0, &mut path)?;
        if path.pop() != Some(0) {
            let problem = Problem::run(format!("cannot unpack into {}", std::env::temp_dir().display()));
            return Err(problem.help("set TMPDIR to a folder that you can write").into());
        }
        folder.path = OsString::from_vec(path).into();
        Ok(folder)
    }

    /// It is absolute, and has no links.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.keeper.wait();
    }
}

/// Runs the keeper: makes the folder, prints its path, and removes it once standard input closes.
pub fn keep() -> Result<()> {
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    // Commands may run as any user, so all may pass through this folder. None may list it, or guess the name inside.
    let outer = Scratch::new()?;
    let private = Permissions::from_mode(0o700);
    let inner =
        tempfile::Builder::new().prefix("pack-").rand_bytes(12).permissions(private).tempdir_in(outer.path())?;
    let path = inner.keep().canonicalize()?;
    std::fs::set_permissions(outer.path(), Permissions::from_mode(0o711))?;
    let mut stdout = io::stdout();
    stdout.write_all(&[path.as_os_str().as_bytes(), b"\0"].concat()).and_then(|()| stdout.flush())?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}
