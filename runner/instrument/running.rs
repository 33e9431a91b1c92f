//! Finds a process that the runner did not start, and makes sure that it is the one that was meant.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Access, access};
use rustix::process::{Pid, PidfdFlags, getpid, pidfd_open};
use rustix::time::{ClockId, clock_gettime};

use crate::host::{tasks, user};
use crate::plan::{PidSource, Running};
use crate::problem::Problem;
use crate::text;

/// Some file systems round the time of a write down by this much.
const COARSEST_FILE_TIME: Duration = Duration::from_secs(2);

const NOT_RUNNING: &str =
    "check that it runs, with `pgrep -a NAME`; in a scenario, only the service's own `setup` can start it in time";

/// When a `pid` was first looked up, which vetting does before anything runs.
static FIRST_LOOKUP: LazyLock<Duration> = LazyLock::new(since_boot);

/// A process that is only observed.
pub struct RunningProcess {
    pub pid: Pid,
    /// A path that leads to its very program, even one that has been replaced or is in a container.
    pub program: PathBuf,
    /// It stays with the process when the pid goes to another.
    pidfd: OwnedFd,
}

impl RunningProcess {
    /// The fault is the input's, unless this user lacks privileges or the host lacks something else.
    pub fn find(Running { source, origin }: &Running) -> Result<Self, Problem> {
        let found = match source {
            PidSource::Number(pid) => Self::open(*pid, *FIRST_LOOKUP),
            PidSource::File(path) => read_pidfile(path).and_then(|(pid, written)| {
                Self::open(pid, written).map_err(|why| why.prefixed(&format!("{} names {pid}, but", path.display())))
            }),
        };
        found.map_err(|problem| problem.at(origin.location()))
    }

    /// Whether it has exited, or does within `timeout`.
    pub fn has_exited(&self, timeout: Duration) -> bool {
        let (mut events, timeout) = ([PollFd::new(&self.pidfd, PollFlags::IN)], Timespec::try_from(timeout).ok());
        rustix::io::retry_on_intr(|| poll(&mut events, timeout.as_ref())) != Ok(0)
    }

    /// `named` is the time since boot by which the process had this id.
    fn open(number: i32, named: Duration) -> Result<Self, Problem> {
        let missing = || Problem::input(format!("there is no process {number}")).help(NOT_RUNNING);
        let pid = Pid::from_raw(number).ok_or_else(missing)?;
        let process = tasks::process_of(pid).ok_or_else(missing)?;
        if process == getpid() {
            return Err(Problem::input(format!("process {number} is the runner itself")).help("name another"));
        }
        if process != pid {
            let problem = Problem::input(format!("{number} is a thread of process {process}"));
            return Err(problem.help(format!("name {process}: all its threads are observed")));
        }
        if std::iter::successors(tasks::parent(getpid()), |pid| tasks::parent(*pid)).any(|ancestor| ancestor == pid) {
            let message = format!("the runner descends from process {number}, and would be observed as its child");
            return Err(
                Problem::input(message).help("name a process below it, or start the runner from another session")
            );
        }
        let pidfd = pidfd_open(pid, PidfdFlags::empty()).map_err(|errno| match errno {
            rustix::io::Errno::SRCH => missing(),
            _ => Problem::io(&format!("cannot watch process {number}"), &errno.into()),
        })?;
        // What `/proc` tells is of the pidfd's process only if that is still there afterwards.
        let (program, started) = (tasks::program(pid), tasks::started(pid));
        let mut found = Self { pid, program: PathBuf::new(), pidfd };
        if found.has_exited(Duration::ZERO) {
            return Err(Problem { message: format!("process {number} has exited"), ..missing() });
        }
        if started.is_some_and(|started| started > named) {
            let problem = Problem::input(format!("the id {number} has since gone to another process"));
            return Err(problem.help(format!("if `ps {number}` shows the right one after all, write `pid: {number}`")));
        }
        found.program = program.map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => Problem::run(format!("this user may not observe process {number}"))
                .help(if user::is_root() {
                    "in a container, add the capability SYS_PTRACE".to_owned()
                } else {
                    format!("it is another user's, or has privileges; run `{}`", user::sudo_command_for_another_run())
                }),
            _ => Problem::input(format!("process {number} runs no program")).help("a kernel thread cannot be observed"),
        })?;
        Ok(found)
    }
}

/// Readable once the process has exited.
impl AsFd for RunningProcess {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

/// The id on the first line, and the latest time since boot at which it can have been written.
pub fn read_pidfile(path: &Path) -> Result<(i32, Duration), Problem> {
    let shown = path.display();
    let file =
        access(path, Access::READ_OK).map_err(io::Error::from).and_then(|()| path.metadata()).map_err(|error| {
            let problem = Problem::of_file(&format!("cannot read the pidfile {shown}"), &error);
            match error.kind() {
                io::ErrorKind::PermissionDenied => {
                    Problem::run(problem.message).help(format!("run `{}`", user::sudo_command_for_another_run()))
                }
                _ => problem.help(NOT_RUNNING),
            }
        })?;
    // Opening a pipe would wait for a writer.
    if !file.is_file() {
        return Err(Problem::input(format!("the pidfile {shown} is not a file")));
    }
    let text = text::read(path, 1 << 20).map_err(|error| Problem::of(&error))?;
    // PostgreSQL follows the id with other facts.
    let ids = Vec::from_iter(text.split_whitespace().map_while(|word| word.parse::<i32>().ok().filter(|id| *id > 0)));
    let [pid] = ids[..] else {
        let what = if ids.is_empty() { "does not start with a process's id" } else { "holds several ids" };
        let help = "it must hold one, that of the parent of them all, as `pgrep -o NAME` prints it";
        return Err(Problem::input(format!("the pidfile {shown} {what}")).help(help));
    };
    let age = file.modified().ok().and_then(|written| written.elapsed().ok()).unwrap_or_default();
    Ok((pid, (since_boot() + COARSEST_FILE_TIME).saturating_sub(age)))
}

fn since_boot() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default()
}
