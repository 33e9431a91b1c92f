//! A process that runs beside others, with a helper to itself, until it is stopped.

use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;

use super::protocol::{self, Ended, Launch, Release, Reply};
use super::{End, Helper};
use crate::exec::interrupt::Interrupt;
use crate::host::tasks;

const LOST: &str = "lost the helper process that runs a service";

/// Dropping it kills the process and its descendants.
pub struct Background {
    helper: Helper,
    pub pid: Pid,
}

pub enum Stopped {
    InOrder,
    /// Some of its processes outlasted the timeout.
    Killed,
    /// Another signal ended it while it was stopping.
    Crashed(End),
    /// It had ended before it was asked to.
    Died(End),
}

impl Background {
    /// The process waits to exec until it is released. `launch` must ask for that, and say how to stop it.
    pub fn fork(launch: &Launch, output: BorrowedFd<'_>) -> Result<Result<Self, End>> {
        let helper = Helper::start().context("cannot start the helper process")?;
        protocol::send(&helper.socket, launch, &[output, output]).context(LOST)?;
        Ok(match protocol::receive(&helper.socket).context(LOST)?.0 {
            Reply::Suspended { pid } => Ok(Self { helper, pid: Pid::from_raw(pid).context(LOST)? }),
            reply => Err(End::of(reply).context(LOST)?),
        })
    }

    pub fn release(&self) -> Result<()> {
        protocol::send(&self.helper.socket, &Release, &[]).context(LOST)
    }

    /// How the process ended, if it has or does within `timeout`. An end is reported only once.
    pub fn ended(&self, timeout: Duration) -> Result<Option<End>> {
        let deadline = Instant::now() + tasks::exit_timeout(self.pid, timeout);
        if !is_readable([self.as_fd()], Some(deadline))?[0] {
            return Ok(None);
        }
        End::of(protocol::receive(&self.helper.socket).context(LOST)?.0).context(LOST).map(Some)
    }

    /// Signals the process, and waits for it and its descendants. A signal to the runner cuts that short.
    pub fn stop(self, interrupt: &Interrupt) -> Result<Stopped> {
        if let Some(end) = self.ended(Duration::ZERO)? {
            return Ok(Stopped::Died(end));
        }
        self.helper.socket.shutdown(Shutdown::Write).context(LOST)?;
        while !is_readable([self.as_fd(), interrupt.as_fd()], None)?[0] {
            interrupt.check()?;
        }
        Ok(match protocol::receive(&self.helper.socket).context(LOST)?.0 {
            Reply::Stopped { crash: Some(status), .. } => {
                Stopped::Crashed(End::Ended(Ended { status, ..Ended::default() }))
            }
            Reply::Stopped { had_to_kill: false, .. } => Stopped::InOrder,
            Reply::Stopped { had_to_kill: true, .. } => Stopped::Killed,
            reply => Stopped::Died(End::of(reply).context(LOST)?),
        })
    }
}

/// Readable once the process has ended.
impl AsFd for Background {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.helper.socket.as_fd()
    }
}

fn is_readable<const N: usize>(files: [BorrowedFd<'_>; N], deadline: Option<Instant>) -> Result<[bool; N]> {
    let mut events = files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN));
    let left = || deadline.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
    rustix::io::retry_on_intr(|| poll(&mut events, left().as_ref())).context("cannot wait for a service")?;
    Ok(events.map(|event| !event.revents().is_empty()))
}
