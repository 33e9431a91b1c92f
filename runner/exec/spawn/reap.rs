//! Waits for and kills the descendants of a subreaper.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};

use super::usage::Usage;
use crate::host::tasks;

/// How long to wait for killed processes. One in an uninterruptible sleep does not die at once.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Waited {
    /// A child that ended or stopped, with its status and what it used.
    Child(Pid, i32, libc::rusage),
    AllRunning,
    NoChildren,
}

/// Makes the runner the parent of what a helper leaves behind if that is killed, by a workload or for want of memory.
pub struct Orphans {
    /// The children from before the run, which a shell may have left us, as it does for `> >(tee log)`.
    inherited: Vec<Pid>,
}

impl Orphans {
    /// If the run `observes` a process that it did not start, that may be an inherited child, whose own orphans must
    /// not be killed. The runner then adopts none.
    pub fn adopt(observes: bool) -> std::io::Result<Self> {
        let inherited = children();
        process::set_child_subreaper((!observes || inherited.is_empty()).then(process::getpid))?;
        Ok(Self { inherited })
    }

    /// Kills the orphans. Every helper must have ended.
    pub fn kill(self) {
        kill_all_but(&self.inherited, &mut Usage::default());
    }
}

/// Takes the news of one child, without blocking.
pub fn wait() -> Waited {
    let mut status = 0;
    // SAFETY: zero is a valid `rusage`, and both pointers are valid for the call.
    let (pid, usage) = unsafe {
        let mut usage = std::mem::zeroed();
        (libc::wait4(-1, &mut status, libc::WNOHANG | libc::WUNTRACED | libc::__WALL, &mut usage), usage)
    };
    match pid {
        -1 => Waited::NoChildren,
        pid => Pid::from_raw(pid).map_or(Waited::AllRunning, |pid| Waited::Child(pid, status, usage)),
    }
}

/// Waits until one child has ended, and reaps it.
pub fn wait_for(pid: Pid) -> std::io::Result<()> {
    let ended = WaitIdOptions::EXITED | WaitIdOptions::from_bits_retain(libc::__WALL as _);
    Ok(rustix::io::retry_on_intr(|| process::waitid(WaitId::Pid(pid), ended)).map(drop)?)
}

/// Whether there is a child that signals its exit. Every orphan does, and the launcher does not.
pub fn has_ordinary_children() -> bool {
    process::waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_ok()
}

/// Kills children until there are none, since each one's own then become ours. Returns the number killed.
///
/// A child's pid cannot go to another process before we have reaped it, so no unrelated process is ever hit.
pub fn kill_descendants() -> usize {
    kill_all_but(&[], &mut Usage::default())
}

/// As [`kill_descendants`], but for some children. What the others have used is added to `used`.
pub fn kill_all_but(spared: &[Pid], used: &mut Usage) -> usize {
    let mut killed = HashSet::new();
    let mut since = None;
    loop {
        match wait() {
            Waited::Child(_, status, usage) => {
                if !libc::WIFSTOPPED(status) {
                    used.add(&usage);
                }
                continue;
            }
            Waited::NoChildren => break,
            Waited::AllRunning => {}
        }
        let mut children = children();
        children.retain(|child| !spared.contains(child));
        let refused = children.iter().filter(|child| process::kill_process(**child, Signal::KILL).is_err()).count();
        let none_can_be_killed = (refused > 0 || !spared.is_empty()) && refused == children.len();
        killed.extend(children);
        if none_can_be_killed || since.get_or_insert_with(Instant::now).elapsed() > KILL_TIMEOUT {
            break;
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    killed.len()
}

pub fn children() -> Vec<Pid> {
    tasks::children(process::getpid())
}
