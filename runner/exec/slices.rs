//! Has the scheduler alternate the processes on one CPU every millisecond.
//!
//! By itself it switches only at its timer's ticks, up to 10 ms apart, and noise that is shorter than a turn falls on one
//! variant alone.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_setaffinity};

const TURN: Duration = Duration::from_millis(1);
/// The shortest time slice that the kernel grants. It has run out whenever a turn ends.
const SLICE: Duration = Duration::from_micros(100);

/// A thread that wakes on the CPU at the end of each turn, so that the scheduler picks anew. Dropping it ends the thread.
pub struct Ticker {
    _stop: mpsc::Sender<()>,
    _thread: jod_thread::JoinHandle,
}

impl Ticker {
    pub fn start(cpu: usize) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let thread = jod_thread::Builder::new().spawn(move || {
            let mut cpus = CpuSet::new();
            cpus.set(cpu);
            if let Err(error) = sched_setaffinity(None, &cpus) {
                return log::debug!("cannot move the ticker to CPU {cpu}: {error}");
            }
            shorten(None);
            while stopped.recv_timeout(TURN) == Err(RecvTimeoutError::Timeout) {}
        })?;
        Ok(Self { _stop: stop, _thread: thread })
    }
}

/// Gives a process and its future children, or else this thread, the shortest time slice. Its share of the CPU stays the
/// same. Kernels before 6.12 ignore the request.
pub fn shorten(pid: Option<Pid>) {
    let (pid, size) = (Pid::as_raw(pid), size_of::<libc::sched_attr>());
    // SAFETY: the struct is plain numbers, and both calls keep within the size that they are given.
    let has_failed = unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        libc::syscall(libc::SYS_sched_getattr, pid, &raw mut attributes, size, 0) < 0 || {
            attributes.sched_runtime = SLICE.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, pid, &raw const attributes, 0) < 0
        }
    };
    if has_failed {
        log::debug!("cannot shorten a time slice: {}", io::Error::last_os_error());
    }
}
