//! Turns the signals that would end the runner into an error, so that a run unwinds in order.

use std::cell::Cell;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

/// sudo and timeout deliver one signal twice, and the echo must not cut `cleanup` short.
const REPEAT_WINDOW: Duration = Duration::from_millis(500);

/// The stream that each signal writes to, and whether a signal ends the process. Handlers last as long as the process.
static HANDLERS: OnceLock<(UnixStream, Arc<AtomicBool>)> = OnceLock::new();

/// The error of a run that a signal ended.
#[derive(Debug)]
pub struct Interrupted;

pub struct Interrupt {
    signals: &'static UnixStream,
    last: Cell<Option<Instant>>,
    is_deferring: Cell<bool>,
    /// The first signal came during [`Self::deferring`], and no check has failed for it yet.
    is_pending: Cell<bool>,
    is_fatal: &'static AtomicBool,
}

impl Interrupt {
    /// Catches the signals until it is dropped. After that they end the process at once, with `exit_code`.
    pub fn catch(exit_code: i32) -> io::Result<Self> {
        let (signals, is_fatal) = match HANDLERS.get() {
            Some(handlers) => handlers,
            None => install(exit_code).map(|handlers| HANDLERS.get_or_init(|| handlers))?,
        };
        is_fatal.store(false, Ordering::SeqCst);
        Ok(Self { signals, last: Cell::new(None), is_deferring: false.into(), is_pending: false.into(), is_fatal })
    }

    /// Fails once for each signal, so that `cleanup` can run after the first and a second can end it.
    pub fn check(&self) -> Result<(), Interrupted> {
        let arrived = matches!({ self.signals }.read(&mut [0; 64]), Ok(1..));
        if arrived && self.last.get().is_none_or(|last| last.elapsed() >= REPEAT_WINDOW) {
            let is_first = self.last.replace(Some(Instant::now())).is_none();
            self.is_pending.set(is_first);
            if !is_first {
                return Err(Interrupted);
            }
        }
        if !self.is_deferring.get() && self.is_pending.take() { Err(Interrupted) } else { Ok(()) }
    }

    /// Sleeps, unless a signal comes first.
    pub fn sleep(&self, time: Duration) -> Result<(), Interrupted> {
        // It fails only if a signal ends it.
        let _ = poll(&mut [PollFd::new(self, PollFlags::IN)], Timespec::try_from(time).ok().as_ref());
        self.check()
    }

    /// Lets work that undoes something finish. The first signal fails the next check after it, and only a second
    /// fails one within.
    pub fn deferring<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = self.is_deferring.replace(true);
        let result = work();
        self.is_deferring.set(before);
        result
    }

    /// Whether a check has ever seen a signal.
    pub fn has_fired(&self) -> bool {
        self.last.get().is_some()
    }
}

/// Readable when a signal has arrived.
impl AsFd for Interrupt {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        // After a signal the process is about to exit anyway, and an echo would change its exit code.
        self.is_fatal.store(!self.has_fired(), Ordering::SeqCst);
    }
}

fn install(exit_code: i32) -> io::Result<(UnixStream, Arc<AtomicBool>)> {
    let (signals, writer) = UnixStream::pair()?;
    signals.set_nonblocking(true)?;
    let is_fatal = Arc::new(AtomicBool::new(false));
    // nohup ignores SIGHUP so that a long run survives its terminal.
    let others = [SIGHUP, SIGQUIT, SIGALRM, SIGUSR1, SIGUSR2].into_iter().filter(|signal| !is_ignored(*signal));
    for signal in [SIGINT, SIGTERM].into_iter().chain(others) {
        signal_hook::flag::register_conditional_shutdown(signal, exit_code, Arc::clone(&is_fatal))?;
        signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
    }
    Ok((signals, is_fatal))
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: `sigaction` is plain data, and with no new action the call only reads the current one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

impl std::fmt::Display for Interrupted {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}
