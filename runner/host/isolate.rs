//! Runs native code on untrusted input in a child process, where the kernel bounds it.
//!
//! Fuel does not see all that a template can do. A list that is nested in itself a million times is cheap to
//! build, yet printing it takes quadratic time and freeing it overflows the stack. Nothing at
//! all bounds the WASM compiler.

use std::fs;
use std::io::{self, BufWriter, PipeReader, PipeWriter, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, DumpableBehavior, Pid, Resource, Rlimit, Signal, WaitOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Parts the child's output from its result, which is JSON and so never holds this byte.
const END_OF_OUTPUT: u8 = 0xff;
/// The memory that the child needs however little it does.
const SLACK: u64 = 16 << 20;

/// What one plugin, or one template, may use.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub time: Duration,
    pub memory: u64,
    pub output: usize,
}

pub enum Outcome<T> {
    /// What the work wrote, and what it returned.
    Finished(Vec<u8>, T),
    OutOfTime,
    TooMuchOutput,
    /// It ran out of memory, stack or CPU time.
    Died,
}

/// `work` must only compute: it runs in a fork, where a lock that another thread held is never released.
pub fn run<T: Serialize + DeserializeOwned>(
    limits: Limits,
    work: impl FnOnce(&mut dyn Write) -> T,
) -> io::Result<Outcome<T>> {
    let (reader, writer) = io::pipe()?;
    // SAFETY: the child takes no lock but the allocator's, which libc makes safe across a fork, and never returns.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => {
            drop(reader);
            let _ = catch_unwind(AssertUnwindSafe(|| serve(writer, limits, work)));
            // SAFETY: it ends the process, and runs none of the destructors that belong to the parent.
            unsafe { libc::_exit(0) }
        }
        child => Pid::from_raw(child).ok_or(Errno::SRCH)?,
    };
    drop(writer);
    let outcome = collect(reader, limits);
    if !matches!(outcome, Ok(Outcome::Finished(..) | Outcome::Died)) {
        let _ = process::kill_process(child, Signal::KILL);
    }
    let status = retry_on_intr(|| process::waitpid(Some(child), WaitOptions::empty())).ok().flatten();
    match outcome {
        // Output that was cut short may happen to end like a result.
        Ok(Outcome::Finished(..)) if status.is_some_and(|(_, status)| status.signaled()) => Ok(Outcome::Died),
        outcome => outcome,
    }
}

/// For the work to call: it dies once it has used this much CPU time. `RLIMIT_CPU` would take only whole seconds.
pub fn limit_cpu_time(time: Duration) {
    // SAFETY: zero is valid for all three, which are plain data, and each pointer is valid for its call.
    unsafe {
        let (mut event, mut timer, mut expiry): (libc::sigevent, libc::timer_t, libc::itimerspec) = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGKILL);
        (expiry.it_value.tv_sec, expiry.it_value.tv_nsec) = (time.as_secs() as _, time.subsec_nanos().into());
        // With no timer, `Limits::time` still ends it.
        if libc::timer_create(libc::CLOCK_PROCESS_CPUTIME_ID, &mut event, &mut timer) == 0 {
            libc::timer_settime(timer, 0, &expiry, std::ptr::null_mut());
        }
    }
}

fn serve<T: Serialize>(pipe: PipeWriter, limits: Limits, work: impl FnOnce(&mut dyn Write) -> T) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // Without /proc, only a template's fuel bounds memory.
    if let Some(size) = address_space() {
        let Rlimit { current, maximum } = process::getrlimit(Resource::As);
        let allowed = size.saturating_add(SLACK).saturating_add(limits.memory).min(current.unwrap_or(u64::MAX));
        process::setrlimit(Resource::As, Rlimit { current: Some(allowed), maximum })?;
    }
    // The parent explains a crash, so it needs neither a core dump nor the runtime's last words.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let _ = fs::File::options().write(true).open("/dev/null").map(rustix::stdio::dup2_stderr);

    let mut pipe = BufWriter::with_capacity(64 << 10, pipe);
    let result = work(&mut pipe);
    pipe.write_all(&[END_OF_OUTPUT])?;
    serde_json::to_writer(&mut pipe, &result)?;
    pipe.flush()
}

fn address_space() -> Option<u64> {
    let pages: u64 = fs::read_to_string("/proc/self/statm").ok()?.split(' ').next()?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

fn collect<T: DeserializeOwned>(mut pipe: PipeReader, limits: Limits) -> io::Result<Outcome<T>> {
    let start = Instant::now();
    let (mut bytes, mut buffer) = (Vec::new(), vec![0; 64 << 10]);
    loop {
        let Some(left) = limits.time.checked_sub(start.elapsed()) else { return Ok(Outcome::OutOfTime) };
        match poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Timespec::try_from(left).ok().as_ref()) {
            Ok(0) | Err(Errno::INTR) => continue,
            ready => ready?,
        };
        match pipe.read(&mut buffer)? {
            0 => break,
            count if bytes.len() + count > limits.output => return Ok(Outcome::TooMuchOutput),
            count => bytes.extend_from_slice(&buffer[..count]),
        }
    }
    let Some(end) = bytes.iter().rposition(|byte| *byte == END_OF_OUTPUT) else { return Ok(Outcome::Died) };
    let result = serde_json::from_slice(&bytes[end + 1..]).ok();
    bytes.truncate(end);
    Ok(result.map_or(Outcome::Died, |result| Outcome::Finished(bytes, result)))
}
