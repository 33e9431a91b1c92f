//! Who commands run as, and who owns the results.

use std::ffi::{CStr, CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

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

/// The user who ran `sudo runner`.
pub fn invoking() -> Option<User> {
    let (uid, gid) = sudo_ids()?;
    // An id with no entry in the user database must still not run as root.
    let unlisted = || User { name: uid.to_string().into(), home: "/".into(), uid, gid, groups: vec![gid] };
    Some(User { gid, ..find(&uid.to_string()).unwrap_or_else(unlisted) })
}

/// Gives a file or folder that the runner created to the user who ran `sudo runner`.
pub fn hand_over(path: &Path) {
    if let Some((uid, gid)) = sudo_ids() {
        // Some file systems have no owners. The result is worth more than its owner.
        let _ = std::os::unix::fs::lchown(path, Some(uid), Some(gid));
    }
}

/// This very command, under sudo. It names the binary by its path, since sudo replaces PATH.
pub fn sudo_command() -> String {
    let program = std::env::current_exe().unwrap_or_else(|_| "runner".into()).into_os_string();
    let words = std::iter::once(program).chain(std::env::args_os().skip(1));
    words.fold("sudo".to_owned(), |line, word| format!("{line} {}", quote(&word.to_string_lossy())))
}

fn sudo_ids() -> Option<(u32, u32)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    let uid = id("SUDO_UID").filter(|uid| *uid != 0 && is_root())?;
    Some((uid, id("SUDO_GID").unwrap_or(uid)))
}

/// Looks an account up by its name or number.
pub fn find(name: &str) -> Option<User> {
    let c_name = CString::new(name).ok()?;
    let mut buffer = vec![0; 64 << 10];
    // SAFETY: `passwd` is plain data, for which zero is valid.
    let mut entry: libc::passwd = unsafe { std::mem::zeroed() };
    let mut found = std::ptr::null_mut();
    // SAFETY: each pointer is valid for the call, and the buffer's length is its own.
    unsafe {
        match name.parse() {
            Ok(uid) => libc::getpwuid_r(uid, &mut entry, buffer.as_mut_ptr(), buffer.len(), &mut found),
            Err(_) => libc::getpwnam_r(c_name.as_ptr(), &mut entry, buffer.as_mut_ptr(), buffer.len(), &mut found),
        }
    };
    if found.is_null() {
        return None;
    }
    // SAFETY: on success these are C strings inside `buffer`, which is still alive.
    let (name, home) = unsafe { (CStr::from_ptr(entry.pw_name), CStr::from_ptr(entry.pw_dir)) };
    Some(User {
        name: OsString::from_vec(name.to_bytes().to_vec()),
        home: OsString::from_vec(home.to_bytes().to_vec()),
        uid: entry.pw_uid,
        gid: entry.pw_gid,
        groups: groups(name, entry.pw_gid),
    })
}

fn groups(name: &CStr, gid: u32) -> Vec<u32> {
    /// The kernel's `NGROUPS_MAX`.
    const MOST: i32 = 65_536;
    let mut groups = vec![0; MOST as usize];
    let mut count = MOST;
    // SAFETY: `groups` has room for `count` ids.
    if unsafe { libc::getgrouplist(name.as_ptr(), gid, groups.as_mut_ptr(), &mut count) } < 0 {
        return vec![gid];
    }
    groups[..count as usize].to_vec()
}
