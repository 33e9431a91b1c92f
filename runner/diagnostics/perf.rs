//! Runs `perf record` beside a process, so that the workload is started, timed and judged as always.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::net::SendFlags;
use rustix::process::{Pid, Signal};

use super::output_files::OutputFiles;
use crate::host::Scratch;
use crate::http::{Error, WaitLimit};
use crate::problem::Problem;

/// Dropping it kills perf.
pub struct Perf {
    process: Child,
    /// perf takes commands on it and acknowledges them. It closes when perf ends.
    control: UnixStream,
    timeout: Duration,
    folder: Scratch,
}

const DATA: &str = "perf.data";
const LOG: &str = "log";

impl Perf {
    /// Proves that perf is there, and takes these flags from this user. The error's message is a reason.
    pub fn check(flags: &[String], timeout: Duration) -> Result<(), Problem> {
        // These spare the trial a second's wait, and copies of binaries in ~/.debug.
        let flags = [flags, &["--no-bpf-event", "--no-buildid-cache"].map(str::to_owned)].concat();
        let tried = UnixStream::pair().map_err(Error::from).and_then(|(never, _open)| {
            Self::start(&flags, &[rustix::process::getpid()], timeout, never.as_fd())?.finish(never.as_fd())
        });
        tried
            .map(drop)
            .map_err(|why| why.problem().help("install perf 5.12 or later, and try `perf record` with these `flags`"))
    }

    /// Returns once perf records the processes, with their threads and later children. A child that is forked while
    /// perf itself starts may be missed.
    pub fn start(flags: &[String], pids: &[Pid], timeout: Duration, cancel: BorrowedFd<'_>) -> Result<Self, Error> {
        let folder = Scratch::new().map_err(Error::Failed)?;
        let ((control, theirs), log) = (UnixStream::pair()?, File::create(folder.path().join(LOG))?);
        let pids = Vec::from_iter(pids.iter().map(|pid| pid.as_raw_pid().to_string())).join(",");
        let mut command = Command::new("perf");
        // Whatever else the flags have it write goes with the folder.
        command.current_dir(folder.path());
        command.args(["record", "--control=fd:0,0", "--pid", &pids, "--output"]).arg(folder.path().join(DATA));
        command.args(flags).stdin(OwnedFd::from(theirs)).stdout(log.try_clone()?).stderr(log);
        // SAFETY: the closure makes one system call, and allocates nothing.
        unsafe { command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)) };
        // In a group of its own, Ctrl-C reaches only the runner.
        let process = command.process_group(0).spawn().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Problem::run("there is no program `perf` on PATH"),
            _ => Problem::io("perf cannot be run", &error),
        })?;
        // It holds perf's end of the stream.
        drop(command);
        let mut perf = Self { process, control, timeout, folder };
        perf.send("ping\n");
        if perf.await_ack(WaitLimit::new(timeout, cancel))? { Ok(perf) } else { Err(perf.failure()) }
    }

    /// Has perf finish its file. With some flags it writes several.
    pub fn finish(mut self, cancel: BorrowedFd<'_>) -> Result<Vec<File>, Error> {
        self.send("stop\n");
        let wait_limit = WaitLimit::new(self.timeout, cancel);
        while self.await_ack(wait_limit)? {}
        if !self.process.wait()?.success() {
            return Err(self.failure());
        }
        let unusable = |why: Problem| Error::Failed(why.prefixed("what perf wrote cannot be used, since"));
        let written = OutputFiles::at(&self.folder.path().join(DATA), None)?;
        let files: Vec<File> = written.files().collect::<Result<_, _>>().map_err(unusable)?;
        if files.is_empty() { Err(unusable(Problem::run("it is empty"))) } else { Ok(files) }
    }

    fn send(&self, command: &str) {
        // perf ends by itself once all that it records has ended.
        let _ = rustix::net::send(&self.control, command.as_bytes(), SendFlags::NOSIGNAL);
    }

    /// Whether an acknowledgement came, and not perf's end.
    fn await_ack(&self, wait_limit: WaitLimit<'_>) -> Result<bool, Error> {
        match wait_limit.wait(self.control.as_fd(), PollFlags::IN) {
            Err(Error::TimedOut) => Err(Error::failed(format!("perf did not answer within {:?}", self.timeout))),
            waited => waited.map(|()| matches!((&self.control).read(&mut [0; 64]), Ok(1..))),
        }
    }

    /// Quotes the start of perf's complaint, which its usage follows.
    fn failure(&mut self) -> Error {
        let status = self.process.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        let mut said = [0; 400];
        let read = File::open(self.folder.path().join(LOG)).and_then(|log| log.read_at(&mut said, 0));
        let said = String::from_utf8_lossy(&said[..read.unwrap_or(0)]);
        let lines = said.lines().map(str::trim).take_while(|line| !line.starts_with("Usage:"));
        let said = Vec::from_iter(lines.filter(|line| !line.is_empty()).take(3).flat_map(str::split_whitespace));
        Error::failed(format!("perf failed ({status}): {}", said.join(" ")).trim_end_matches([':', ' ']))
    }
}

impl Drop for Perf {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
