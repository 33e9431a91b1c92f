//! Runs one process at a time through a helper, and watches its output, its timeout and the runner's signals.

mod board;
mod capture;
mod child;
mod helper;
mod lasting;
mod launcher;
mod protocol;
mod reap;
mod stop;

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;

use capture::Capture;
pub use capture::{Output, PIPE_SIZE, pipe};
pub use helper::serve;
pub use lasting::{Lasting, Stopped};
pub use protocol::{Ended, Launch, Step};
use protocol::{Release, Reply};
pub use reap::Orphans;

use super::interrupt::Interrupt;
use crate::host::{OWN_EXECUTABLE, open_files};

/// The only argument, when the runner is to be a helper.
pub const ARGUMENT: &str = "__helper";
/// How much of standard output is kept for `parse`.
pub const STDOUT_LIMIT: usize = 16 << 20;
const STDERR_LIMIT: usize = 4 << 10;
/// A writer pays for each time that it wakes a reader, so after a read the pipes are left to fill for this long,
const REST: Duration = Duration::from_millis(2);
/// unless so much came that they could fill up meanwhile.
const TORRENT: usize = 256 << 10;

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

/// Dropping it kills whatever it started.
pub struct Spawner<'i> {
    interrupt: &'i Interrupt,
    helper: Option<Helper>,
}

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

    /// Runs a process to its end. If it is launched suspended, `attach` is called before it may exec.
    /// It is killed, with an error, as soon as one of `services` is readable.
    pub fn run(
        &mut self,
        launch: &Launch,
        stdout: Stdout,
        timeout: Option<Duration>,
        services: &[BorrowedFd<'_>],
        attach: &mut dyn FnMut(Pid) -> Result<()>,
    ) -> Result<Finished> {
        self.interrupt.check()?;
        // Every early return drops the helper, which kills the process tree.
        let helper = self.helper.take().map_or_else(Helper::start, Ok).context("cannot start the helper process")?;
        let capture = |limit| Capture::new(limit, launch.user.as_ref()).context("cannot create a pipe");
        let mut captures = vec![capture(STDERR_LIMIT)?];
        if stdout == Stdout::Keep {
            captures.push(capture(STDOUT_LIMIT)?);
        }
        let output =
            if stdout == Stdout::Discard { helper.null.as_fd() } else { captures[captures.len() - 1].writer() };
        protocol::send(&helper.socket, launch, &[output, captures[0].writer()]).context(LOST)?;

        let mut started = Instant::now();
        let end = loop {
            let deadline = timeout.map(|timeout| started + timeout);
            match self.wait(&helper, &mut captures, services, deadline)? {
                None => break End::TimedOut(timeout.unwrap_or_default()),
                Some(Reply::Suspended { pid }) => {
                    attach(Pid::from_raw(pid).context(LOST)?)?;
                    protocol::send(&helper.socket, &Release, &[]).context(LOST)?;
                    started = Instant::now();
                }
                Some(reply) => break End::of(reply).context(LOST)?,
            }
        };
        self.helper = Some(helper).filter(|_| !matches!(end, End::TimedOut(_)));
        let mut outputs = captures.into_iter().map(Capture::finish);
        Ok(Finished { end, stderr: outputs.next().unwrap_or_default(), stdout: outputs.next().unwrap_or_default() })
    }

    /// The helper's next reply, or `None` at the deadline.
    fn wait(
        &self,
        helper: &Helper,
        captures: &mut [Capture],
        services: &[BorrowedFd<'_>],
        deadline: Option<Instant>,
    ) -> Result<Option<Reply>> {
        let mut is_resting = false;
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let pipes = captures.iter().filter(|_| !is_resting).map(Capture::reader);
            let files = [helper.socket.as_fd(), self.interrupt.as_fd()]
                .into_iter()
                .chain(services.iter().copied())
                .chain(pipes);
            let pause = left.into_iter().chain(is_resting.then_some(REST)).min();
            let mut events: Vec<_> = files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)).collect();
            match poll(&mut events, pause.and_then(|pause| Timespec::try_from(pause).ok()).as_ref()) {
                Err(rustix::io::Errno::INTR) => continue,
                polled => polled.context("cannot wait for the workload")?,
            };
            let ready: Vec<bool> = events.iter().map(|event| !event.revents().is_empty()).collect();
            if ready[1] {
                self.interrupt.check()?;
            }
            if ready[2..][..services.len()].contains(&true) {
                bail!("a service has ended");
            }
            if ready[0] {
                return Ok(Some(protocol::receive(&helper.socket).context(LOST)?.0));
            }
            if left.is_some_and(|left| left.is_zero()) {
                return Ok(None);
            }
            let most_read = captures.iter_mut().map(Capture::read).max().unwrap_or(0);
            is_resting = (1..TORRENT).contains(&most_read);
        }
    }
}

const LOST: &str = "lost the helper process that runs the workload";

impl End {
    /// `None` for a reply that tells of no end.
    fn of(reply: Reply) -> Option<Self> {
        match reply {
            Reply::Ended(ended) => Some(Self::Ended(ended)),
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
