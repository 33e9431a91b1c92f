//! Runs one process at a time through a helper, and watches its output, its timeout and the runner's signals.

mod background;
mod capture;
mod child;
mod helper;
mod launcher;
mod protocol;
mod reap;
mod stop;
mod syscalls;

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
pub use protocol::{Ended, Launch, Step};
use protocol::{Release, Reply};
pub use reap::Orphans;

use super::interrupt::Interrupt;
use crate::host::{OWN_EXECUTABLE, open_files};

/// The only argument, when the runner is to be a helper.
pub const ARGUMENT: &str = "__helper";
/// How much of standard output is kept for `parse`.
pub const STDOUT_LIMIT: usize = 16 << 20;
/// Why an execution has no `max_rss`.
pub const RSS_HIDDEN: &str = "this host allows only a plain fork, and the program used no more memory than that copies";
const STDERR_LIMIT: usize = 4 << 10;
/// How long the pipes are left to fill after a read, since a writer pays for each time that it wakes a reader.
const BATCH_DELAY: Duration = Duration::from_millis(2);
/// After a read of this many bytes there is no delay, since the pipe could fill up during it.
const BATCH_LIMIT: usize = 256 << 10;

/// Where standard output goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stdout {
    Discard,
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
    /// Standard error, and then standard output if that is kept.
    captures: Vec<Capture>,
    since: Instant,
    /// The reply to a suspended launch, until the release.
    early_reply: Option<Reply>,
}

/// The runner's end of a helper process. Dropping it makes the helper kill its descendants and exit.
struct Helper {
    socket: UnixStream,
    process: Child,
    null: File,
}

impl<'i> Spawner<'i> {
    pub fn new(interrupt: &'i Interrupt) -> Self {
        Self { interrupt, helper: None }
    }

    pub fn interrupt(&self) -> &'i Interrupt {
        self.interrupt
    }

    /// Starts a process. With `launch.suspend` it is held before its exec, until it is released.
    pub fn start(&mut self, launch: &Launch, stdout: Stdout) -> Result<Started<'_, 'i>> {
        self.interrupt.check()?;
        let helper = self.helper.take().map_or_else(Helper::start, Ok).context("cannot start the helper process")?;
        let capture = |limit| Capture::new(limit, launch.user.as_ref()).context("cannot create a pipe");
        let mut captures = vec![capture(STDERR_LIMIT)?];
        if stdout == Stdout::Keep {
            captures.push(capture(STDOUT_LIMIT)?);
        }
        let output =
            if stdout == Stdout::Discard { helper.null.as_fd() } else { captures[captures.len() - 1].writer() };
        protocol::send(&helper.socket, launch, &[output, captures[0].writer()]).context(LOST)?;
        let mut started = Started { spawner: self, helper, captures, since: Instant::now(), early_reply: None };
        if launch.suspend {
            started.early_reply = started.next_reply(&[], None)?;
        }
        Ok(started)
    }
}

impl Started<'_, '_> {
    /// The process while it is held before its exec. `None` too if it could not be started, which `wait` explains.
    pub fn held_pid(&self) -> Option<Pid> {
        if let Some(Reply::Suspended { pid }) = self.early_reply { Pid::from_raw(pid) } else { None }
    }

    /// Lets the process exec, if it is held.
    pub fn release(&mut self) -> Result<()> {
        if self.held_pid().is_some() {
            protocol::send(&self.helper.socket, &Release, &[]).context(LOST)?;
            (self.early_reply, self.since) = (None, Instant::now());
        }
        Ok(())
    }

    /// Releases the process, and reads its output until it ends. `timeout` counts from its release.
    /// It is killed, with an error, as soon as one of `services` is readable.
    pub fn wait(mut self, timeout: Option<Duration>, services: &[BorrowedFd<'_>]) -> Result<Finished> {
        self.release()?;
        let reply = match self.early_reply.take() {
            None => self.next_reply(services, timeout.map(|timeout| self.since + timeout))?,
            reply => reply,
        };
        let end = reply.map_or(timeout.map(End::TimedOut), End::of).context(LOST)?;
        self.spawner.helper = Some(self.helper).filter(|_| !matches!(end, End::TimedOut(_)));
        let mut outputs = self.captures.into_iter().map(Capture::finish);
        Ok(Finished { end, stderr: outputs.next().unwrap_or_default(), stdout: outputs.next().unwrap_or_default() })
    }

    /// The helper's next reply, or `None` at the deadline.
    fn next_reply(&mut self, services: &[BorrowedFd<'_>], deadline: Option<Instant>) -> Result<Option<Reply>> {
        let (socket, interrupt) = (&self.helper.socket, self.spawner.interrupt);
        let mut is_batching = false;
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let pipes = self.captures.iter().filter(|_| !is_batching).map(Capture::reader);
            let files = [socket.as_fd(), interrupt.as_fd()].into_iter().chain(services.iter().copied()).chain(pipes);
            let pause = left.into_iter().chain(is_batching.then_some(BATCH_DELAY)).min();
            let mut events: Vec<_> = files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)).collect();
            match poll(&mut events, pause.and_then(|pause| Timespec::try_from(pause).ok()).as_ref()) {
                Err(rustix::io::Errno::INTR) => continue,
                polled => polled.context("cannot wait for the workload")?,
            };
            let ready: Vec<bool> = events.iter().map(|event| !event.revents().is_empty()).collect();
            if ready[1] {
                interrupt.check()?;
            }
            if ready[2..][..services.len()].contains(&true) {
                bail!("a service has ended");
            }
            if ready[0] {
                return Ok(Some(protocol::receive(socket).context(LOST)?.0));
            }
            if left.is_some_and(|left| left.is_zero()) {
                return Ok(None);
            }
            let most_read = self.captures.iter_mut().map(Capture::read).max().unwrap_or(0);
            is_batching = (1..BATCH_LIMIT).contains(&most_read);
        }
    }
}

const LOST: &str = "lost the helper process that runs the workload";

impl End {
    /// `None` for a reply that does not report the end of a process.
    fn of(reply: Reply) -> Option<Self> {
        match reply {
            Reply::Ended(ended) => {
                static LOGGED: Once = Once::new();
                if let Some(error) = ended.launcher_errno.map(io::Error::from_raw_os_error) {
                    LOGGED.call_once(|| log::debug!("cannot use the launcher, so each process is forked: {error}"));
                }
                Some(Self::Ended(ended))
            }
            Reply::WantedTerminal => Some(Self::WantedTerminal),
            Reply::NotStarted { step, errno } => Some(Self::NotStarted(step, io::Error::from_raw_os_error(errno))),
            Reply::Suspended { .. } | Reply::Stopped { .. } => None,
        }
    }
}

impl Helper {
    fn start() -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let null = File::options().write(true).open("/dev/null")?;
        // In a group of its own it outlives a SIGKILL of the runner's group, for long enough to end the workload.
        let process = Command::new(OWN_EXECUTABLE)
            .arg0(helper::NAME.to_string_lossy().as_ref())
            .arg(ARGUMENT)
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()?;
        let helper = Self { socket, process, null };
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
