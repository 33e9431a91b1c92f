//! What the runner's user may do, who commands run as, and who owns the results.

use std::ffi::{CString, OsString};
use std::path::Path;

use nix::unistd::{self, Gid, Uid};
use rustix::thread::{CapabilitySet, capabilities};
use serde::{Deserialize, Serialize};

use crate::shell::quote;

/// An account that a process can become.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: OsString,
    pub home: OsString,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Whether the runner has these capabilities, or SYS_ADMIN, which BPF and perf events take in place of their own.
pub fn is_capable(wanted: CapabilitySet) -> bool {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    (held.contains(wanted) || held.contains(CapabilitySet::SYS_ADMIN)) && !is_in_user_namespace()
}

/// Whether the runner may load BPF programs that trace.
pub fn may_trace() -> bool {
    is_capable(CapabilitySet::BPF | CapabilitySet::PERFMON)
}

/// Advice for a user who lacks `capabilities`, such as "the capability PERFMON".
pub fn how_to_get(capabilities: &str) -> String {
    if is_in_user_namespace() {
        "run as the host's own root: capabilities in a user namespace, as in a rootless container, do not count".into()
    } else if is_root() {
        format!("in a container, add {capabilities}")
    } else {
        "run under sudo".to_owned()
    }
}

/// The host's own namespace maps every id to itself. A kernel with no others has no map.
fn is_in_user_namespace() -> bool {
    super::files::read("/proc/self/uid_map").is_some_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]))
}

/// The user who ran `sudo runner`.
pub fn invoking() -> Option<User> {
    let (uid, gid) = sudo_ids()?;
    // An id with no entry in the user database must still not run as root.
    let unlisted = || User { name: uid.to_string().into(), home: "/".into(), uid, gid, groups: vec![gid] };
    Some(User { gid, ..find(&uid.to_string()).unwrap_or_else(unlisted) })
}

/// Gives a file or folder that the runner created to the user who ran `sudo runner`.
pub fn hand_over(path: &Path) {
    // Some file systems have no owners, which must not cost the user the file.
    if let Some((uid, gid)) = sudo_ids()
        && let Err(error) = std::os::unix::fs::lchown(path, Some(uid), Some(gid))
    {
        log::debug!("cannot give {} to the user {uid}: {error}", path.display());
    }
}

/// The runner's own command line under sudo, for a run that is refused.
pub fn sudo_command() -> String {
    under_sudo(arguments())
}

/// The same without `--out`, for a run that may go on and so take that folder.
pub fn sudo_command_for_another_run() -> String {
    let (mut words, mut kept, mut is_own) = (arguments(), Vec::new(), true);
    while let Some(word) = words.next() {
        is_own &= word != "--";
        match word.strip_prefix("--out").filter(|_| is_own) {
            Some("") => drop(words.next()),
            Some(rest) if rest.starts_with('=') => {}
            _ => kept.push(word),
        }
    }
    under_sudo(kept.into_iter())
}

fn arguments() -> impl Iterator<Item = String> {
    std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned())
}

/// It names the binary by its path, since sudo replaces PATH.
fn under_sudo(arguments: impl Iterator<Item = String>) -> String {
    let program = std::env::current_exe().unwrap_or_else(|_| "runner".into());
    arguments
        .fold(format!("sudo {}", quote(&program.to_string_lossy())), |line, word| format!("{line} {}", quote(&word)))
}

fn sudo_ids() -> Option<(u32, u32)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    let uid = id("SUDO_UID").filter(|uid| *uid != 0 && is_root())?;
    Some((uid, id("SUDO_GID").unwrap_or(uid)))
}

/// Looks an account up by its name or number.
pub fn find(name: &str) -> Option<User> {
    let found =
        name.parse().map_or_else(|_| unistd::User::from_name(name), |uid| unistd::User::from_uid(Uid::from_raw(uid)));
    let user = found.inspect_err(|error| log::debug!("cannot look up the user {name}: {error}")).ok()??;
    let groups = unistd::getgrouplist(&CString::new(user.name.as_str()).ok()?, user.gid).unwrap_or_else(|error| {
        log::debug!("cannot list the groups of {name}: {error}");
        vec![user.gid]
    });
    let groups = groups.into_iter().map(Gid::as_raw).collect();
    Some(User { name: user.name.into(), home: user.dir.into(), uid: user.uid.as_raw(), gid: user.gid.as_raw(), groups })
}
