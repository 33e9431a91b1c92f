//! The small process that starts, times and reaps.
//!
//! The runner cannot be that process: its memory would count towards each child's peak, and a child would pay for
//! the detach of the BPF links that it holds.
//! When the runner closes the socket or dies, the helper kills every descendant and leaves.

use std::convert::Infallible;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, PidfdFlags, Signal};
use rustix::time::{ClockId, clock_gettime};

use super::child::{self, Starter};
use super::launcher;
use super::protocol::{self, Ended, Launch, Reply, Step};
use super::reap::{self, Waited};
use super::stop::stop;

/// It does not hold "runner", so that the helper outlives `pkill -9 runner` and ends the workload.
pub const NAME: &CStr = c"spawner";
/// How often a long execution is checked for orphans to reap, and for having stopped at the terminal.
const CHECK_EVERY: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
const SPIN_TIME: Duration = Duration::from_micros(300);
/// By how much a child's resident memory may grow between its reading of that and its exec, in KiB.
const RSS_SLACK: libc::c_long = 256;

/// Serves the socket that is standard input, until it closes.
pub fn serve() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::thread::set_name(NAME)?;
    child::set_up_signals();
    // Without this each child's peak memory starts higher, which only a plain fork allows for.
    let refusal = launcher::share_relro().err().and_then(|error| error.raw_os_error());
    // Orphans become our children instead of init's, however they daemonize.
    process::set_child_subreaper(Some(process::getpid()))?;
    let Err(error) = serve_launches(&socket, Starter::new(refusal));
    reap::kill_descendants();
    let runner_left = [io::ErrorKind::UnexpectedEof, io::ErrorKind::BrokenPipe, io::ErrorKind::ConnectionReset];
    if runner_left.contains(&error.kind()) { Ok(()) } else { Err(error) }
}

fn serve_launches(socket: &UnixStream, mut starter: Starter) -> io::Result<Infallible> {
    loop {
        spin_until_readable(socket);
        let (launch, outputs) = protocol::receive::<Launch>(socket)?;
        let outputs: [OwnedFd; 2] = outputs.try_into().map_err(|_| io::Error::from_raw_os_error(libc::EMFILE))?;
        // SAFETY: the loop goes on only when `supervise` has seen the last child end, or has killed it.
        let started = unsafe { starter.start(&launch, &outputs, socket.as_fd()) };
        drop(outputs);
        let reply = match started {
            Ok(pid) => supervise(pid, &launch, socket, &mut starter)?,
            Err(error) => Reply::NotStarted { step: Step::Fork, errno: error.raw_os_error().unwrap_or(libc::EPIPE) },
        };
        protocol::send(socket, &reply, &[])?;
    }
}

/// Stays awake for a moment, since the next launch tends to follow at once and an idle CPU is slow to wake.
/// Nothing is being timed meanwhile.
fn spin_until_readable(socket: &UnixStream) {
    let start = Instant::now();
    while start.elapsed() < SPIN_TIME && rustix::io::ioctl_fionread(socket) == Ok(0) {
        std::thread::yield_now();
    }
}

/// Waits for a child, and then kills what it has left running unless that is to be spared.
fn supervise(pid: Pid, launch: &Launch, socket: &UnixStream, starter: &mut Starter) -> io::Result<Reply> {
    let pidfd = process::pidfd_open(pid, PidfdFlags::empty())?;
    if launch.suspend {
        protocol::send(socket, &Reply::Suspended { pid: pid.as_raw_pid() }, &[])?;
    }
    let now = || clock_gettime(ClockId::Monotonic);
    let mut wanted_terminal = false;
    let (ended, status, usage) = 'waiting: loop {
        // Not `IN` for the socket: a suspended child reads its release from there.
        let mut events = [PollFd::new(&pidfd, PollFlags::IN), PollFd::new(socket, PollFlags::RDHUP)];
        rustix::io::retry_on_intr(|| poll(&mut events, Some(&CHECK_EVERY)))?;
        let ended = (!events[0].revents().is_empty()).then(now);
        match (events[1].revents(), launch.stop) {
            (PollFlags::RDHUP, Some(how)) if ended.is_none() => {
                starter.launcher = None;
                return stop(pid, how, socket);
            }
            (PollFlags::RDHUP, Some(_)) => {}
            (hung_up, _) if !hung_up.is_empty() => return Err(io::ErrorKind::UnexpectedEof.into()),
            _ => {}
        }
        while let Waited::Child(child, status, usage) = reap::wait() {
            if !libc::WIFSTOPPED(status) && child == pid {
                break 'waiting (ended.unwrap_or_else(now), status, usage);
            }
            if libc::WIFSTOPPED(status) && matches!(libc::WSTOPSIG(status), libc::SIGTTIN | libc::SIGTTOU) {
                wanted_terminal = true;
                process::kill_process_group(pid, Signal::KILL)?;
            }
        }
    };
    let mut leftovers = 0;
    if !launch.spare_descendants && reap::has_ordinary_children() {
        starter.launcher = None;
        leftovers = reap::kill_descendants();
    }
    let report = match starter.report() {
        Err((step, errno)) => return Ok(Reply::NotStarted { step, errno }),
        Ok(_) if wanted_terminal => return Ok(Reply::WantedTerminal),
        Ok(report) => report,
    };
    let duration = |time: Timespec| Duration::try_from(time).unwrap_or_default();
    let [user, system] =
        [usage.ru_utime, usage.ru_stime].map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000));
    // The kernel knows the sum exactly and the split only from its ticks, so both give up a share of the time
    // before the exec.
    let after_exec = 1.0 - duration(report.spent).div_duration_f64(user + system).min(1.0);
    // A fork's peak starts from its copy of the helper, which hides a smaller one of the program's.
    let is_own_peak = starter.refusal.is_none() || usage.ru_maxrss > report.usage.ru_maxrss + RSS_SLACK;
    Ok(Reply::Ended(Ended {
        status,
        wall_time: duration(ended - report.started),
        user_time: user.mul_f64(after_exec),
        system_time: system.mul_f64(after_exec),
        max_rss: is_own_peak.then_some(usage.ru_maxrss as u64 * 1024),
        leftovers,
        launcher_errno: starter.refusal,
    }))
}
