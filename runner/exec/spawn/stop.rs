//! How the helper ends a service: it asks, waits for every descendant, and kills those that are left.

use std::collections::HashSet;
use std::io;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, Signal};

use super::protocol::Reply;
use super::reap::{self, Waited};
use crate::plan::Stop;

const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
/// A longer gap between two looks means that the run was paused, which does not count towards the timeout.
const LONGEST_STEP: Duration = Duration::from_millis(250);

/// `pid` is a child that has not been reaped, so that neither it nor its group can be an unrelated process.
pub fn stop(pid: Pid, Stop { signal, timeout }: Stop, socket: &UnixStream) -> io::Result<Reply> {
    let asked = Signal::from_named_raw(signal).unwrap_or(Signal::TERM);
    let (mut waited, mut last_look) = (Duration::ZERO, Instant::now());
    // A stopped process handles no signal until it is continued.
    for signal in [asked, Signal::CONT] {
        let _ = process::kill_process_group(pid, signal);
    }
    let (mut seen, mut crash) = (HashSet::new(), None);
    let had_to_kill = loop {
        waited += std::mem::replace(&mut last_look, Instant::now()).elapsed().min(LONGEST_STEP);
        match reap::wait() {
            Waited::Child(child, status, _) => {
                let is_crash = child == pid && libc::WIFSIGNALED(status) && libc::WTERMSIG(status) != signal;
                crash = crash.or(is_crash.then_some(status));
                continue;
            }
            Waited::NoChildren => break false,
            Waited::AllRunning if waited >= timeout => break reap::kill_descendants() > 0,
            Waited::AllRunning => {}
        }
        // A descendant that left the group is signalled once its parent has gone, which makes it our child.
        for child in reap::children() {
            if seen.insert(child) && process::getpgid(Some(child)) != Ok(pid) {
                let _ = process::kill_process(child, asked);
            }
        }
        let mut runner_left = [PollFd::new(socket, PollFlags::HUP)];
        if rustix::io::retry_on_intr(|| poll(&mut runner_left, Some(&POLL_INTERVAL)))? > 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    };
    Ok(Reply::Stopped { had_to_kill, crash })
}
