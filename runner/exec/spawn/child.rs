//! Starts a child, and decides what it does until its exec.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::net::RecvFlags;
use rustix::process::{Pid, Signal, kill_process};

use super::launcher::Launcher;
use super::protocol::{self, Launch, RELEASE_SIZE, Release, Step, Strings};
use super::reap;
use super::syscalls::{CAPACITY, Header, Report, Syscall, SyscallList, run_child};
use crate::host::cpus;

/// A child that was cloned longer ago than this is replaced, since a program can read when its process began.
const MAX_AGE: Duration = Duration::from_millis(5);

/// Starts children one after another: through a launcher, or by a plain fork on a host that refuses its `clone`.
pub struct Starter {
    /// Its children run `list`.
    pub launcher: Option<Launcher>,
    /// The `errno` with which the launcher was refused.
    pub refusal: Option<i32>,
    list: SyscallList,
    /// Our end and the children's. A new child waits there for its outputs, which tell it that the list is ready.
    sockets: (UnixStream, UnixStream),
    /// When the launcher was asked for the next child, if that was ahead of its launch.
    requested: Option<Instant>,
    terminal: Option<File>,
}

impl Starter {
    pub fn new(refusal: Option<i32>) -> io::Result<Self> {
        let sockets = UnixStream::pair()?;
        let list = SyscallList::new(&sockets)?;
        let terminal = rustix::fs::open("/dev/tty", OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
        Ok(Self { launcher: None, refusal, list, sockets, requested: None, terminal: terminal.ok().map(File::from) })
    }

    /// Has the next child cloned while the runner prepares its launch. After a failure `start` tries again.
    ///
    /// # Safety
    ///
    /// The child before it must have ended, since they run on one stack.
    pub unsafe fn clone_ahead(&mut self) {
        if self.refusal.is_none() && self.requested.is_none() {
            // SAFETY: the caller's promise, and no other child has been asked for.
            self.requested = unsafe { self.request() }.ok().map(|_| Instant::now());
        }
    }

    /// Starts a child, and calls `attach` before it does anything. A suspended one reads its release from `socket`.
    ///
    /// # Safety
    ///
    /// The child before it must have ended, since they run one list on one stack.
    pub unsafe fn start<T>(
        &mut self,
        launch: &Launch,
        [stdout, stderr]: &[OwnedFd; 2],
        socket: BorrowedFd<'_>,
        attach: impl FnOnce(Pid) -> io::Result<T>,
    ) -> io::Result<T> {
        self.prepare(launch, socket).inspect_err(|_| self.list.finish(&[]))?;
        // SAFETY: the caller's promise.
        let pid = unsafe { self.next_child() }?;
        let release = || protocol::send(&self.sockets.0, &Release, &[stdout.as_fd(), stderr.as_fd()]);
        attach(pid).and_then(|attached| release().map(|()| attached)).or_else(|error| dismiss(pid).and(Err(error)))
    }

    /// The report of the last child, which has ended, or the step at which it failed and the `errno`.
    pub fn report(&self) -> Result<Report, (Step, i32)> {
        let report = self.list.report()?;
        if report.started == Default::default() {
            // The child was killed before its exec, and may have left its outputs for the next one to find.
            let _ = rustix::net::recv(&self.sockets.1, &mut [0; RELEASE_SIZE], RecvFlags::DONTWAIT);
        }
        Ok(report)
    }

    /// A new child that waits for its outputs.
    ///
    /// # Safety
    ///
    /// As for `start`.
    unsafe fn next_child(&mut self) -> io::Result<Pid> {
        while self.refusal.is_none() {
            let requested = self.requested.take();
            let is_stale = requested.is_some_and(|at| at.elapsed() > MAX_AGE);
            let cloned = match self.launcher.as_mut().filter(|_| requested.is_some()) {
                Some(launcher) => launcher.child(),
                // SAFETY: the caller's promise, and a stale child has been reaped.
                None => unsafe { self.request() }.and_then(Launcher::child),
            };
            match cloned {
                Ok(pid) if is_stale => dismiss(pid)?,
                Ok(pid) => return Ok(pid),
                Err(error) => {
                    self.launcher = None;
                    let refusals = [libc::EPERM, libc::EACCES, libc::ENOSYS, libc::EINVAL];
                    self.refusal = Some(error.raw_os_error().filter(|errno| refusals.contains(errno)).ok_or(error)?);
                }
            }
        }
        // SAFETY: as in `request`. The child makes the list's calls and nothing else.
        unsafe {
            match libc::fork() {
                0 => run_child(self.list.header.cast()),
                pid => Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error),
            }
        }
    }

    /// # Safety
    ///
    /// As for `start`.
    unsafe fn request(&mut self) -> io::Result<&mut Launcher> {
        let launcher = self.launcher.take().map_or_else(|| Launcher::fork(&self.list), Ok)?;
        let launcher = self.launcher.insert(launcher);
        // SAFETY: a child reads the calls only when `start` has sent its outputs, and they then stay as they are until
        // it has ended. Each pointer that `prepare` puts in a call leads into the list, to a value of the right type.
        unsafe { launcher.request() }?;
        Ok(launcher)
    }

    /// Writes the calls by which a child becomes `launch`.
    fn prepare(&mut self, launch: &Launch, socket: BorrowedFd<'_>) -> io::Result<()> {
        if launch.size() > CAPACITY {
            return Err(io::Error::from_raw_os_error(libc::E2BIG));
        }
        let list = &mut self.list;
        let put = |list: &mut SyscallList, string: &CStr| list.put(string.to_bytes_with_nul());
        let [program, cwd, stdin] = [&launch.program, &launch.cwd, &launch.stdin].map(|path| put(list, path));
        let [args, env] = [&launch.args, &launch.env].map(|strings: &Strings| {
            let start = list.put(strings.as_bytes());
            list.put(&Vec::from_iter(strings.offsets().map(|offset| start + offset).chain([0])))
        });
        let header = list.header as usize;
        let read_clock =
            |clock: i32, field: usize| Syscall(Step::Exec, libc::SYS_clock_gettime, [clock as _, header + field, 0, 0]);
        // A file opens on the lowest free descriptor.
        let reopen = |step, descriptor, path, flags: i32| {
            let open = Syscall(step, libc::SYS_openat, [libc::AT_FDCWD as _, path, flags as _, 0o666]);
            [Syscall(step, libc::SYS_close, [descriptor, 0, 0, 0]), open]
        };

        let mut calls = Vec::with_capacity(32);
        if launch.suspend {
            let release = list.put(&[0_u8; RELEASE_SIZE]);
            calls.push(Syscall(Step::Fork, libc::SYS_read, [socket.as_raw_fd() as _, release, RELEASE_SIZE, 0]));
        }
        calls.extend([
            // In a group of its own, a script's `kill 0` reaches only its own processes.
            Syscall(Step::Fork, libc::SYS_setpgid, [0; 4]),
            Syscall(Step::Fork, libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as _, list.put(&[0_u64]), 0, 8]),
        ]);
        if let Some(terminal) = self.terminal.as_ref().filter(|_| !launch.is_hook) {
            // Not `setsid`, which would also put the process in a scheduling group of its own.
            let arguments = [terminal.as_raw_fd() as _, libc::TIOCNOTTY as _, 0, 0];
            calls.push(Syscall(Step::Terminal, libc::SYS_ioctl, arguments));
        }
        if !launch.cpus.is_empty() {
            let cpus = cpus::set(&launch.cpus)?;
            calls.push(Syscall(Step::Cpus, libc::SYS_sched_setaffinity, [0, size_of_val(&cpus), list.put(&[cpus]), 0]));
        }
        if let Some(user) = &launch.user {
            calls.extend([
                Syscall(Step::User, libc::SYS_setgroups, [user.groups.len(), list.put(&user.groups), 0, 0]),
                Syscall(Step::User, libc::SYS_setgid, [user.gid as _, 0, 0, 0]),
                Syscall(Step::User, libc::SYS_setuid, [user.uid as _, 0, 0, 0]),
            ]);
        }
        // These come after the change of user, which clears the first, and so that the user opens only what they may.
        calls.extend([
            Syscall(Step::Fork, libc::SYS_prctl, [libc::PR_SET_PDEATHSIG as _, libc::SIGKILL as _, 0, 0]),
            Syscall(Step::Cwd, libc::SYS_chdir, [cwd, 0, 0, 0]),
        ]);
        calls.extend(reopen(Step::Stdin, 0, stdin, libc::O_RDONLY));
        if let Some(path) = &launch.stdout {
            calls.extend(reopen(Step::Stdout, 1, put(list, path), libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC));
        }
        let usage = header + offset_of!(Header, report.usage);
        calls.extend([
            Syscall(Step::Exec, libc::SYS_getrusage, [libc::RUSAGE_SELF as _, usage, 0, 0]),
            read_clock(libc::CLOCK_THREAD_CPUTIME_ID, offset_of!(Header, report.spent)),
            read_clock(libc::CLOCK_MONOTONIC, offset_of!(Header, report.started)),
            Syscall(Step::Exec, libc::SYS_execve, [program, args, env, 0]),
        ]);
        list.finish(&calls);
        Ok(())
    }
}

/// Kills and reaps a child that is still waiting for its outputs.
fn dismiss(pid: Pid) -> io::Result<()> {
    kill_process(pid, Signal::KILL)?;
    reap::wait_for(pid)
}

/// Sets up the helper's own signals, which each child inherits.
pub fn set_up_signals() {
    // SAFETY: the set is plain data that is initialized before it is used, and a default action needs no handler.
    unsafe {
        // The runner decides what these mean, and still needs the helper for `cleanup`. A child unblocks them.
        let mut blocked = std::mem::zeroed();
        libc::sigemptyset(&mut blocked);
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
            libc::sigaddset(&mut blocked, signal);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &blocked, std::ptr::null_mut());
        // Rust ignores SIGPIPE, which a program must not inherit. With SIGCHLD ignored, none could be waited for.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
    }
}
