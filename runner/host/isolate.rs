//! Runs native code on untrusted input in a child process, where the kernel bounds its time and memory.
//!
//! A template engine's fuel does not see all that a template can do. A list that is nested in itself a million times
//! is cheap to build, yet printing it takes quadratic time and freeing it overflows the stack. Nothing at all bounds
//! the WASM compiler.
//!
//! The child is the runner's own binary, executed again. It reads a [`Task`] from its standard input, and writes the
//! task's output and then its reply to its standard output.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, Resource, Rlimit, Signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::OWN_EXECUTABLE;

/// Separates the child's output from its reply, which is JSON and so never holds this byte.
const END_OF_OUTPUT: u8 = 0xff;
/// The memory that the child needs however little it does.
const SLACK: u64 = 16 << 20;

/// Work for a child process. The value is the request.
pub trait Task: Serialize {
    /// The hidden subcommand for which the runner calls [`serve`] with this type.
    const ARGUMENT: &'static str;
    /// The CPU time after which the child dies. Unlike [`Limits::time`], a busy machine does not use it up.
    const CPU_TIME: Option<Duration> = None;
    type Reply: Serialize + DeserializeOwned;

    fn perform(self, output: &mut dyn Write) -> Self::Reply;
}

/// What one plugin, or one template, may use.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub time: Duration,
    pub memory: u64,
    pub output: usize,
}

pub enum Outcome<T> {
    /// The task's output, and its reply.
    Finished(Vec<u8>, T),
    OutOfTime,
    TooMuchOutput,
    /// The child ran out of memory, stack or CPU time.
    Died,
}

pub fn run<T: Task>(task: &T, limits: Limits) -> Result<Outcome<T::Reply>> {
    let mut command = Command::new(own_executable());
    // Ctrl-C is for the parent to handle: in the parent's process group, the child would seem to have hit a limit.
    command.arg(T::ARGUMENT).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let request = postcard::to_stdvec(&(std::process::id(), limits.memory, task))?;
    let mut child = command.spawn().with_context(|| format!("cannot execute {}", command.get_program().display()))?;
    let outcome = exchange(&mut child, request, limits);
    if !matches!(outcome, Ok(Outcome::Finished(..) | Outcome::Died)) {
        child.kill().unwrap_or_else(|error| log::debug!("cannot kill `{}`: {error}", T::ARGUMENT));
    }
    let status = child.wait();
    log::debug!("`{}` ended: {status:?}", T::ARGUMENT);
    match outcome {
        // Output that was cut short may happen to end like a reply.
        Ok(Outcome::Finished(..)) if status.is_ok_and(|status| !status.success()) => Ok(Outcome::Died),
        outcome => outcome,
    }
}

/// Reports need no `/proc`. Without it the binary is found by the name that started it.
fn own_executable() -> OsString {
    match fs::metadata(OWN_EXECUTABLE) {
        Ok(_) => OWN_EXECUTABLE.into(),
        Err(error) => {
            log::debug!("executing the runner by its name, not as {OWN_EXECUTABLE}: {error}");
            env::args_os().next().unwrap_or_default()
        }
    }
}

/// The whole life of the child that [`run`] starts.
pub fn serve<T: Task + Deserialize<'static>>() -> Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // The parent explains a crash, so it needs no core dump.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let mut request = Vec::new();
    io::stdin().read_to_end(&mut request)?;
    // The task borrows from the request until the process ends.
    let (parent, memory, task): (u32, u64, T) = postcard::from_bytes(request.leak())?;
    ensure!(parent_id() == parent, "the parent ended before the death signal was set");
    limit_memory(memory)?;
    if let Some(time) = T::CPU_TIME {
        limit_cpu_time(time);
    }
    // `Stdout` itself would write line by line.
    let mut pipe = BufWriter::with_capacity(64 << 10, File::from(io::stdout().as_fd().try_clone_to_owned()?));
    let reply = task.perform(&mut pipe);
    pipe.write_all(&[END_OF_OUTPUT])?;
    serde_json::to_writer(&mut pipe, &reply)?;
    Ok(pipe.flush()?)
}

/// Lets the address space grow by `bytes`. Without `/proc` its size is unknown, and only a template's fuel bounds it.
fn limit_memory(bytes: u64) -> Result<()> {
    let Ok(sizes) = fs::read_to_string("/proc/self/statm") else { return Ok(()) };
    let pages: u64 = sizes.split(' ').next().unwrap_or_default().parse()?;
    let Rlimit { current, maximum } = process::getrlimit(Resource::As);
    let allowed = (pages * rustix::param::page_size() as u64 + SLACK).saturating_add(bytes);
    Ok(process::setrlimit(Resource::As, Rlimit { current: Some(allowed.min(current.unwrap_or(u64::MAX))), maximum })?)
}

/// Has this process killed once it has used this much more CPU time. `RLIMIT_CPU` would take only whole seconds.
fn limit_cpu_time(time: Duration) {
    // SAFETY: zero is valid for all three, which are plain data, and each pointer is valid for its call.
    unsafe {
        let (mut event, mut timer, mut expiry): (libc::sigevent, libc::timer_t, libc::itimerspec) = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGKILL);
        (expiry.it_value.tv_sec, expiry.it_value.tv_nsec) = (time.as_secs() as _, time.subsec_nanos().into());
        // With no timer, `Limits::time` still ends the process.
        if libc::timer_create(libc::CLOCK_PROCESS_CPUTIME_ID, &mut event, &mut timer) == 0 {
            libc::timer_settime(timer, 0, &expiry, std::ptr::null_mut());
        }
    }
}

/// The child reads the whole request before it writes anything, so neither pipe can block the other.
fn exchange<R: DeserializeOwned>(child: &mut Child, request: Vec<u8>, limits: Limits) -> Result<Outcome<R>> {
    let (mut stdin, mut stdout) = child.stdin.take().zip(child.stdout.take()).context("the child has no pipes")?;
    match stdin.write_all(&request) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => log::debug!("the child read no request: {error}"),
        written => written?,
    }
    drop((stdin, request));
    let start = Instant::now();
    let (mut bytes, mut buffer) = (Vec::new(), vec![0; 64 << 10]);
    loop {
        let Some(left) = limits.time.checked_sub(start.elapsed()) else { return Ok(Outcome::OutOfTime) };
        match poll(&mut [PollFd::new(&stdout, PollFlags::IN)], Timespec::try_from(left).ok().as_ref()) {
            Ok(0) | Err(Errno::INTR) => continue,
            ready => ready?,
        };
        match stdout.read(&mut buffer)? {
            0 => break,
            count if bytes.len() + count > limits.output => return Ok(Outcome::TooMuchOutput),
            count => bytes.extend_from_slice(&buffer[..count]),
        }
    }
    let Some(end) = bytes.iter().rposition(|byte| *byte == END_OF_OUTPUT) else { return Ok(Outcome::Died) };
    let reply = serde_json::from_slice(&bytes[end + 1..]).ok();
    bytes.truncate(end);
    Ok(reply.map_or(Outcome::Died, |reply| Outcome::Finished(bytes, reply)))
}
