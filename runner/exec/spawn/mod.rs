//! Runs processes through helpers, one at a time in each, and watches their output, timeouts and the runner's signals.
//! It knows nothing of scenarios, samples or BPF.
//!
//! A helper is the runner's own binary, started again. For one execution:
//!
//! 1. The helper has its launcher clone a child, while the runner still stores the last sample.
//! 2. The runner sends a [`Launch`], and the helper writes the child's system calls into shared memory.
//! 3. If there are collectors, the child waits while the runner attaches them to its pid.
//! 4. The child notes the time and execs.
//! 5. The helper sees it exit, notes the time, kills whatever it left, and replies with what the tree has used.
//!
//! Workloads share one helper. Hooks have another, which spares their daemons until `cleanup` is done. Each process of
//! a service has its own, and so has each variant in a lockstep round.

mod background;
mod capture;
mod child;
mod helper;
mod launcher;
mod oom;
mod protocol;
mod reap;
mod stall;
mod stop;
mod syscalls;
mod usage;

use std::borrow::Cow;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Once;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;

pub use background::{Background, Stopped};
use capture::Capture;
pub use capture::{Output, PIPE_SIZE, pipe};
pub use helper::serve;
pub use protocol::{Coverage, Ended, Launch, OomKill, Step};
use protocol::{Release, Reply};
pub use reap::Orphans;

use super::interrupt::Interrupt;
use super::pause;
use crate::host::{OWN_EXECUTABLE, open_files, tasks};

/// The only argument, when the runner is to be a helper.
pub const ARGUMENT: &str = "__helper";
/// How much of standard output is kept for `parse`.
pub const STDOUT_LIMIT: usize = 16 << 20;
const STDERR_LIMIT: usize = 4 << 10;
/// A launch that is smaller than an earlier one by this many bytes gets a new helper.
const LAUNCH_SLACK: usize = 32 << 10;
/// How long the pipes are left to fill after a read, since a writer pays for each time that it wakes a reader.
const BATCH_DELAY: Duration = Duration::from_millis(2);
/// After a read of this many bytes there is no delay, since the pipe could fill up during it.
const BATCH_LIMIT: usize = 256 << 10;
const IGNORE: &dyn Fn(&[u8]) = &|_| ();

/// Where standard output goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stdout {
    /// To `/dev/zero`, which takes writes as `/dev/null` does. GNU grep and tar recognize that one, and skip work.
    Discard,
    DevNull,
    /// To a pipe that is read, and kept nowhere.
    Pipe,
    /// To the runner's own.
    Inherit,
    /// To a file that the process creates or empties, as its user and from its folder, before its clock starts.
    File(CString),
    /// To a pipe, whose end is kept for `parse`.
    Keep,
    WithStderr,
}

pub struct Finished {
    pub end: End,
    pub stdout: Output,
    pub stderr: Output,
}

pub enum End {
    Ended(Ended),
    NotStarted(Step, io::Error),
    WantedTerminal,
    Stalled,
    TimedOut(Duration),
}

/// Runs one process at a time. Dropping it kills whatever they left running.
pub struct Spawner<'i> {
    interrupt: &'i Interrupt,
    helper: Option<Helper>,
}

/// A process that has not been waited for. Dropping it kills the process tree.
pub struct Started<'s, 'i> {
    spawner: &'s mut Spawner<'i>,
    helper: Helper,
    /// Standard error, and then standard output if that is a pipe.
    captures: Vec<Capture>,
    /// It is given each piece of standard output, if that is a pipe.
    pub on_stdout: &'s dyn Fn(&[u8]),
    is_hook: bool,
    since: Instant,
    /// The helper's reply that has not been acted on. That to a suspended launch lasts until the release.
    reply: Option<Reply>,
}

/// The runner's end of a helper process. Dropping it makes the helper kill its descendants and exit.
struct Helper {
    socket: UnixStream,
    process: Child,
    zero: File,
    /// The pipe of the last execution, which no process has any more.
    stderr: Option<Capture>,
    largest_launch: usize,
}

impl<'i> Spawner<'i> {
    pub fn new(interrupt: &'i Interrupt) -> Self {
        Self { interrupt, helper: None }
    }

    pub fn interrupt(&self) -> &'i Interrupt {
        self.interrupt
    }

    /// The processes that hooks have left running, without their children.
    pub fn left_running(&self) -> Vec<Pid> {
        let children = self.helper.iter().flat_map(|helper| tasks::children(Pid::from_child(&helper.process)));
        children.filter(|child| !tasks::is_named(*child, helper::NAME.to_bytes())).collect()
    }

    /// Starts a process. With `launch.suspend` it is held before its exec, until it is released.
    pub fn start(&mut self, launch: &Launch, stdout: &Stdout) -> Result<Started<'_, 'i>> {
        self.interrupt.check()?;
        // What a launcher has held stays in the peak memory of each later child. A hook's helper must stay.
        let size = launch.size();
        let kept = self.helper.take().filter(|helper| launch.is_hook || helper.largest_launch < size + LAUNCH_SLACK);
        let mut helper = kept.map_or_else(Helper::start, Ok).context("cannot start the helper process")?;
        helper.largest_launch = helper.largest_launch.max(size);

        let capture = |limit| Capture::new(limit, launch.user.as_ref()).context("cannot create a pipe");
        let reused = helper.stderr.take().and_then(|stderr| stderr.reuse(launch.user.as_ref()));
        let mut captures = vec![reused.map_or_else(|| capture(STDERR_LIMIT), Ok)?];
        let (own_stdout, null);
        let (mut launch, mut output) = (Cow::Borrowed(launch), None);
        match stdout {
            Stdout::Discard => output = Some(helper.zero.as_fd()),
            Stdout::DevNull => {
                null = File::options().write(true).open("/dev/null").context("cannot open /dev/null")?;
                output = Some(null.as_fd());
            }
            Stdout::Pipe => captures.push(capture(0)?),
            Stdout::Inherit => {
                own_stdout = io::stdout();
                output = Some(own_stdout.as_fd());
            }
            Stdout::File(path) => launch.to_mut().stdout = Some(path.clone()),
            Stdout::Keep => captures.push(capture(STDOUT_LIMIT)?),
            Stdout::WithStderr => {}
        }
        let output = output.unwrap_or(captures[captures.len() - 1].writer());
        let own_stderr = io::stderr();
        let errors = if launch.inherits_stderr { own_stderr.as_fd() } else { captures[0].writer() };
        protocol::send(&helper.socket, &*launch, &[output, errors]).context(LOST)?;
        let (since, is_hook) = (pause::now(), launch.is_hook);
        let mut started = Started { spawner: self, helper, captures, on_stdout: IGNORE, is_hook, since, reply: None };
        if launch.suspend {
            await_replies(std::slice::from_mut(&mut started), &[], None)?;
        }
        Ok(started)
    }
}

impl Started<'_, '_> {
    /// The process while it is held before its exec. `None` too if it could not be started, which `wait` explains.
    pub fn held_pid(&self) -> Option<Pid> {
        if let Some(Reply::Suspended { pid }) = self.reply { Pid::from_raw(pid) } else { None }
    }

    /// Lets the process exec, if it is held.
    pub fn release(&mut self) -> Result<()> {
        if self.held_pid().is_some() {
            protocol::send(&self.helper.socket, &Release, &[]).context(LOST)?;
            (self.reply, self.since) = (None, pause::now());
        }
        Ok(())
    }

    /// Releases the process, and reads its output until it ends. `timeout` counts from its release, but for pauses.
    /// It is killed, with an error, as soon as one of `services` is readable.
    pub fn wait(mut self, timeout: Option<Duration>, services: &[BorrowedFd<'_>]) -> Result<Finished> {
        self.release()?;
        let deadline = timeout.and_then(|timeout| self.since.checked_add(timeout));
        await_replies(std::slice::from_mut(&mut self), services, deadline)?;
        self.finish(timeout)
    }

    /// Releases several processes in their order, and waits for them all. They share the `timeout`.
    pub fn wait_all(mut all: Vec<Self>, timeout: Option<Duration>) -> Result<Vec<Finished>> {
        all.iter_mut().try_for_each(Self::release)?;
        await_replies(&mut all, &[], timeout.and_then(|timeout| pause::now().checked_add(timeout)))?;
        all.into_iter().map(|started| started.finish(timeout)).collect()
    }

    /// A process with no reply by now has run into its `timeout`.
    fn finish(mut self, timeout: Option<Duration>) -> Result<Finished> {
        let end = self.reply.take().map_or(timeout.map(End::TimedOut), End::of).context(LOST)?;
        self.read();
        let Self { spawner, helper, mut captures, is_hook, .. } = self;
        let mut helper = Some(helper).filter(|_| !matches!(end, End::TimedOut(_)));
        let [stderr, stdout] = [0, 1].map(|at| captures.get_mut(at).map(Capture::take).unwrap_or_default());
        let mut captures = captures.into_iter();
        if let (Some(helper), End::Ended(Ended { leftovers: 0, .. }), false) = (&mut helper, &end, is_hook) {
            helper.stderr = captures.next();
        }
        captures.for_each(Capture::close);
        spawner.helper = helper;
        Ok(Finished { end, stdout, stderr })
    }

    /// Reads the pipes, and returns the most bytes that one gave.
    fn read(&mut self) -> usize {
        let copies = [IGNORE, self.on_stdout];
        self.captures.iter_mut().zip(copies).map(|(capture, copy)| capture.read(copy)).max().unwrap_or(0)
    }
}

/// Reads the pipes of the processes until each one's helper has replied, or until the deadline.
fn await_replies(all: &mut [Started<'_, '_>], services: &[BorrowedFd<'_>], deadline: Option<Instant>) -> Result<()> {
    let mut is_batching = false;
    loop {
        let mut pending = Vec::from_iter(all.iter_mut().filter(|started| started.reply.is_none()));
        let Some(interrupt) = pending.first().map(|started| started.spawner.interrupt) else { return Ok(()) };
        let left = deadline.map(|deadline| deadline.saturating_duration_since(pause::now()));
        let sockets = pending.iter().map(|started| started.helper.socket.as_fd());
        let pipes = pending.iter().flat_map(|started| &started.captures).filter(|_| !is_batching).map(Capture::reader);
        let files = [interrupt.as_fd()].into_iter().chain(services.iter().copied()).chain(sockets).chain(pipes);
        let timeout = left.into_iter().chain(is_batching.then_some(BATCH_DELAY)).min();
        let mut events: Vec<_> = files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)).collect();
        match poll(&mut events, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref()) {
            Err(rustix::io::Errno::INTR) => continue,
            polled => polled.context("cannot wait for the workload")?,
        };
        let ready: Vec<bool> = events.iter().map(|event| !event.revents().is_empty()).collect();
        if ready[0] {
            interrupt.check()?;
        }
        let (of_services, of_helpers) = ready[1..].split_at(services.len());
        if of_services.contains(&true) {
            bail!("a service has ended");
        }
        let mut most_read = 0;
        for (started, has_replied) in pending.iter_mut().zip(of_helpers) {
            match has_replied {
                true => started.reply = Some(protocol::receive(&started.helper.socket).context(LOST)?.0),
                false => most_read = most_read.max(started.read()),
            }
        }
        if left.is_some_and(|left| left.is_zero()) {
            return Ok(());
        }
        is_batching = (1..BATCH_LIMIT).contains(&most_read);
    }
}

const LOST: &str = "lost the helper process that runs the workload";

impl End {
    /// `None` for a reply that does not report the end of a process.
    fn of(reply: Reply) -> Option<Self> {
        match reply {
            Reply::Ended(ended) => {
                static LOGGED: [Once; 2] = [const { Once::new() }; 2];
                let fallbacks = [
                    (ended.launcher_errno, "cannot use the launcher, so each process is forked"),
                    (ended.audit_errno, "cannot count the CPU time of children that are not waited for"),
                ];
                for ((errno, what), logged) in fallbacks.into_iter().zip(&LOGGED) {
                    if let Some(error) = errno.map(io::Error::from_raw_os_error) {
                        logged.call_once(|| log::debug!("{what}: {error}"));
                    }
                }
                Some(Self::Ended(ended))
            }
            Reply::WantedTerminal => Some(Self::WantedTerminal),
            Reply::Stalled => Some(Self::Stalled),
            Reply::NotStarted { step, errno } => Some(Self::NotStarted(step, io::Error::from_raw_os_error(errno))),
            Reply::Suspended { .. } | Reply::Stopped { .. } => None,
        }
    }
}

impl Helper {
    fn start() -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let zero = File::options().write(true).open("/dev/zero")?;
        // Its environment would be in each child's peak memory. It needs only what leads to its libraries.
        let for_loader = std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"LD_"));
        // In a group of its own it outlives a SIGKILL of the runner's group, for long enough to end the workload.
        let process = Command::new(OWN_EXECUTABLE)
            .arg0(helper::NAME.to_string_lossy().as_ref())
            .arg(ARGUMENT)
            .env_clear()
            .envs(for_loader)
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()?;
        let helper = Self { socket, process, zero, stderr: None, largest_launch: 0 };
        open_files::restore(Pid::from_child(&helper.process))?;
        Ok(helper)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = self.process.wait();
    }
}
