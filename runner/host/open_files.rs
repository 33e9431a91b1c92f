//! The limit on open files. Counters and samplers take a file for each CPU, so a large host outgrows the usual 1,024.

use std::fs::File;
use std::sync::OnceLock;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};

static GIVEN: OnceLock<Rlimit> = OnceLock::new();

/// Lets the runner open as many files as it is allowed to.
pub fn raise() {
    let given = GIVEN.get_or_init(|| getrlimit(Resource::Nofile));
    // The limit that was given may well be enough.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: given.maximum, ..*given });
}

/// Gives a child the limit that the runner started with, since a program's behaviour can depend on it.
pub fn restore(child: Pid) -> std::io::Result<()> {
    GIVEN.get().map_or(Ok(()), |given| Ok(prlimit(Some(child), Resource::Nofile, *given).map(drop)?))
}

/// Holds files open, which shows that there is room for them and keeps that room.
pub fn reserve(count: usize) -> std::io::Result<Vec<File>> {
    (0..count).map(|_| File::open("/dev/null")).collect()
}
