//! The folder, environment and user that a process gets, and where they lead a program's name.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::user::{User, is_root};
use crate::format::Map;

/// What `execvp` searches when PATH is not set.
const DEFAULT_PATH: &str = "/usr/local/bin:/bin:/usr/bin";

#[derive(Clone, Debug)]
pub struct Surroundings {
    pub cwd: PathBuf,
    /// The whole environment.
    pub env: BTreeMap<OsString, OsString>,
    /// `None` keeps the runner's own.
    pub user: Option<User>,
}

impl Surroundings {
    /// The runner's environment, as that user's, with `added` on top.
    pub fn new(cwd: &Path, added: &Map<String>, user: Option<User>) -> Self {
        let mut env: BTreeMap<OsString, OsString> = std::env::vars_os().collect();
        env.insert("PWD".into(), cwd.components().collect::<PathBuf>().into());
        if let Some(User { name, home, .. }) = &user {
            env.extend([("HOME", home), ("USER", name), ("LOGNAME", name)].map(|(key, to)| (key.into(), to.clone())));
        }
        env.extend(added.iter().map(|(name, value)| (name.into(), value.into())));
        Self { cwd: cwd.to_owned(), env, user }
    }

    /// The variables that give interpreters this seed for their hash tables, less those that are set already.
    pub fn hash_seeds(&self, seed: u32) -> Map<String> {
        let unset =
            ["PYTHONHASHSEED", "PERL_HASH_SEED"].into_iter().filter(|name| !self.env.contains_key(OsStr::new(name)));
        unset.map(|name| (name.to_owned(), seed.to_string())).collect()
    }

    /// A name with a `/` is a path, which need not exist. Any other is looked up on PATH.
    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        if name.contains('/') {
            return Some(self.cwd.join(name));
        }
        let folders = self.env.get(OsStr::new("PATH")).map_or(OsStr::new(DEFAULT_PATH), OsString::as_os_str);
        let is_program =
            |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
        std::env::split_paths(folders).map(|folder| self.cwd.join(folder).join(name)).find(is_program)
    }

    /// A process for a quick question, which is not measured.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.cwd).env_clear().envs(&self.env).stdin(Stdio::null());
        if let Some(User { uid, gid, groups, .. }) = self.user.clone().filter(|_| is_root()) {
            // `Command::uid` would drop the user's groups, which may be what lets them read the program.
            // SAFETY: the closure makes three system calls, on a list that it owns, and allocates nothing.
            unsafe {
                command.pre_exec(move || {
                    let failed = libc::setgroups(groups.len(), groups.as_ptr()) < 0
                        || libc::setgid(gid) < 0
                        || libc::setuid(uid) < 0;
                    if failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
                })
            };
        }
        command
    }
}
