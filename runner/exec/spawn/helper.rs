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
use super::oom::OomWatch;
use super::protocol::{self, Coverage, Ended, Launch, Reply, Step};
use super::reap::{self, Waited};
use super::stall::StallWatch;
use super::stop::stop;
use super::usage::{self, Audit, Usage};
use crate::host::tasks;

/// It does not hold "runner", so that the helper outlives `pkill -9 runner` and ends the workload.
pub const NAME: &CStr = c"spawner";
/// How often a long execution is checked for orphans to reap and for stopped processes, at most.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// The first and the longest wait between two looks of a survey. Each is a quarter longer than the one before.
const SURVEY_WAITS: [Duration; 2] = [Duration::from_micros(500), Duration::from_millis(100)];
/// How often a hook is continued after it has stopped for the terminal. `bash -i` does without it after 17 tries.
const TERMINAL_TRIES: u32 = 20;
const TERMINAL_RETRY: Duration = Duration::from_millis(20);
const SPIN_TIME: Duration = Duration::from_micros(300);
/// By how much a child's resident memory may grow between its reading of that and its exec.
const RSS_SLACK: u64 = 256 << 10;
/// How many executions are audited after one whose `rusage` was partial, so that its rivals bear the same cost.
const FOLLOW_UP_AUDITS: u32 = 64;

struct Helper<'s> {
    socket: &'s UnixStream,
    starter: Starter,
    oom: OomWatch,
    audits_owed: u32,
}

/// A child that has been started.
struct Child {
    pid: Pid,
    pidfd: OwnedFd,
    audit: Option<io::Result<Audit>>,
}

/// Serves the socket that is standard input, until it closes.
pub fn serve() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::thread::set_name(NAME)?;
    child::set_up_signals();
    // Without this each child's peak memory starts higher, which only a plain fork allows for.
    let refusal = launcher::share_relro().err().and_then(|error| error.raw_os_error());
    // Orphans become our children instead of init's, however they daemonize.
    process::set_child_subreaper(Some(process::getpid()))?;
    let helper = Helper { socket: &socket, starter: Starter::new(refusal)?, oom: OomWatch::new(), audits_owed: 0 };
    let Err(error) = helper.serve_launches();
    reap::kill_descendants();
    let runner_left = [io::ErrorKind::UnexpectedEof, io::ErrorKind::BrokenPipe, io::ErrorKind::ConnectionReset];
    if runner_left.contains(&error.kind()) { Ok(()) } else { Err(error) }
}

impl Helper<'_> {
    fn serve_launches(mut self) -> io::Result<Infallible> {
        // The launcher is forked when the runner has set our limits, and before a launch has made our heap grow.
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(self.socket, PollFlags::IN)], None))?;
        let mut clones_ahead = true;
        loop {
            if clones_ahead {
                // SAFETY: the loop goes on only when `supervise` has seen the last child end, or has killed it.
                unsafe { self.starter.clone_ahead() };
            }
            spin_until_readable(self.socket);
            let (launch, outputs) = protocol::receive::<Launch>(self.socket)?;
            let outputs: [OwnedFd; 2] = outputs.try_into().map_err(|_| io::Error::from_raw_os_error(libc::EMFILE))?;
            if launch.stop.is_some() {
                rustix::thread::set_name(tasks::SERVICE_HELPER)?;
            }
            self.oom.reset();
            let is_audited = launch.audit || self.audits_owed > 0;
            let attach = |pid| {
                let pidfd = process::pidfd_open(pid, PidfdFlags::empty())?;
                Ok(Child { pid, pidfd, audit: is_audited.then(|| Audit::attach(pid)) })
            };
            // SAFETY: as above.
            let started = unsafe { self.starter.start(&launch, &outputs, self.socket.as_fd(), attach) };
            drop(outputs);
            let reply = match started.map_err(|error| error.raw_os_error().unwrap_or(libc::EPIPE)) {
                Ok(child) => self.supervise(child, &launch)?,
                Err(errno @ libc::E2BIG) => Reply::NotStarted { step: Step::Exec, errno },
                Err(errno) => Reply::NotStarted { step: Step::Fork, errno },
            };
            protocol::send(self.socket, &reply, &[])?;
            // What follows a hook is a timed execution, which a clone would disturb.
            clones_ahead = !launch.is_hook && launch.stop.is_none();
        }
    }

    /// Waits for a child, and then kills what it has left running unless it is a hook.
    fn supervise(&mut self, Child { pid, pidfd, audit }: Child, launch: &Launch) -> io::Result<Reply> {
        if launch.suspend {
            protocol::send(self.socket, &Reply::Suspended { pid: pid.as_raw_pid() }, &[])?;
        }
        let launcher = self.starter.launcher.as_ref().map(|launcher| launcher.pid);
        let (mut used, mut coverage, mut stall) = (Usage::default(), Coverage::Whole, StallWatch::default());
        let (mut timeout, mut terminal_stops, mut killed_for) = (CHECK_EVERY, 0, None);
        let began = read_clock(ClockId::Monotonic);
        let lacks_counters = matches!(audit, Some(Err(_)));
        let mut survey = (lacks_counters && launch.survey).then_some(SURVEY_WAITS[0]);
        let roots = || {
            let mut roots = if launch.is_hook { vec![pid] } else { reap::children() };
            roots.retain(|root| Some(*root) != launcher);
            roots
        };
        let mut run_delay = None;
        let (ended, status) = 'waiting: loop {
            // Not `IN` for the socket: a suspended child reads its release from there.
            let mut events = [PollFd::new(&pidfd, PollFlags::IN), PollFd::new(self.socket, PollFlags::RDHUP)];
            rustix::io::retry_on_intr(|| {
                poll(&mut events, Timespec::try_from(survey.unwrap_or(timeout)).ok().as_ref())
            })?;
            let ended = (!events[0].revents().is_empty()).then(|| read_clock(ClockId::Monotonic));
            match (events[1].revents(), launch.stop) {
                (PollFlags::RDHUP, Some(how)) if ended.is_none() => {
                    self.starter.launcher = None;
                    return stop(pid, how, self.socket);
                }
                (PollFlags::RDHUP, Some(_)) => {}
                (hung_up, _) if !hung_up.is_empty() => return Err(io::ErrorKind::UnexpectedEof.into()),
                _ => {}
            }
            if ended.is_none() {
                let before = read_clock(ClockId::ThreadCPUTime);
                if lacks_counters && coverage == Coverage::Whole && usage::has_unwaited_children(roots()) {
                    coverage = Coverage::Partial;
                }
                if survey.is_none() && stall.is_stalled(roots(), launch.stop.is_some()) {
                    killed_for = Some(Reply::Stalled);
                }
                survey = survey.map(|wait| wait * 5 / 4).filter(|wait| *wait <= SURVEY_WAITS[1]);
                self.oom.recent_kill();
                // However large the tree, the checks take a thousandth of a CPU.
                timeout = CHECK_EVERY.max((read_clock(ClockId::ThreadCPUTime) - before) * 1000);
            } else if lacks_counters && coverage == Coverage::Whole {
                coverage = usage::coverage_by_signals(pid);
            }
            if launch.wants_run_delay {
                run_delay = tasks::run_delay(pid);
            }
            while let Waited::Child(child, status, usage) = reap::wait() {
                if !libc::WIFSTOPPED(status) {
                    used.add(&usage);
                    if child == pid {
                        break 'waiting (ended.unwrap_or_else(|| read_clock(ClockId::Monotonic)), status);
                    }
                } else if launch.is_hook && matches!(libc::WSTOPSIG(status), libc::SIGTTIN | libc::SIGTTOU) {
                    (timeout, terminal_stops) = (TERMINAL_RETRY, terminal_stops + 1);
                    if terminal_stops > TERMINAL_TRIES {
                        killed_for = Some(Reply::WantedTerminal);
                    } else {
                        let _ = process::kill_process_group(pid, Signal::CONT);
                    }
                }
            }
            if killed_for.is_some() {
                // The first process may have left its group.
                process::kill_process_group(pid, Signal::KILL).or(process::kill_process(pid, Signal::KILL))?;
            }
        };
        let oom_kill = if status == 0 { None } else { self.oom.recent_kill() };
        let has_leftovers = !launch.is_hook && reap::has_ordinary_children();
        let left_work = has_leftovers && launch.watch_leftovers && usage::keeps_working(roots, ended - began);
        let leftovers = if has_leftovers { reap::kill_all_but(launcher.as_slice(), &mut used) } else { 0 };
        let report = match (self.starter.report(), killed_for) {
            (Err((step, errno)), _) => return Ok(Reply::NotStarted { step, errno }),
            (Ok(_), Some(reply)) => return Ok(reply),
            (Ok(report), None) => report,
        };

        let used = used.since_exec(&report.usage, Duration::try_from(report.spent).unwrap_or_default());
        let wall_time = ended.saturating_sub(Duration::try_from(report.started).unwrap_or_default());
        let was_audited = audit.is_some();
        let audited = audit.map(|audit| audit?.finish(&used));
        let audit_errno = audited.as_ref().and_then(|audited| audited.as_ref().err()?.raw_os_error());
        let coverage = audited.and_then(Result::ok).unwrap_or(coverage);
        let is_whole = coverage == Coverage::Whole;
        self.audits_owed = if is_whole { self.audits_owed.saturating_sub(1) } else { FOLLOW_UP_AUDITS };
        // A fork's peak starts from its copy of the helper, which hides a smaller one of the program's.
        let is_own_peak =
            self.starter.refusal.is_none() || used.max_rss > report.usage.ru_maxrss as u64 * 1024 + RSS_SLACK;
        Ok(Reply::Ended(Ended {
            status,
            wall_time,
            run_delay: run_delay.unwrap_or_default(),
            user_time: used.user_time,
            system_time: used.system_time,
            max_rss: is_own_peak.then_some(used.max_rss),
            coverage,
            was_audited,
            is_cheap_to_audit: used.is_cheap_to_audit(wall_time),
            leftovers,
            left_work,
            oom_kill,
            launcher_errno: self.starter.refusal,
            audit_errno,
        }))
    }
}

fn read_clock(clock: ClockId) -> Duration {
    Duration::try_from(clock_gettime(clock)).unwrap_or_default()
}

/// Stays awake for a moment, since the next launch tends to follow at once and an idle CPU is slow to wake.
/// Nothing is being timed meanwhile.
fn spin_until_readable(socket: &UnixStream) {
    let start = Instant::now();
    while start.elapsed() < SPIN_TIME && rustix::io::ioctl_fionread(socket) == Ok(0) {
        std::thread::yield_now();
    }
}
