//! Starts a child, and decides what it does until its exec.

use std::ffi::CStr;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::process::Pid;

use super::launcher::Launcher;
use super::protocol::{Launch, RELEASE_SIZE, Step, Strings};
use super::syscalls::{Header, Report, Syscall, SyscallList, run_child};
use crate::host::cpus;

/// Starts children one after another: through a launcher, or by a plain fork on a host that refuses its `clone`.
pub struct Starter {
    /// Its children run `list`.
    pub launcher: Option<Launcher>,
    list: Option<SyscallList>,
    /// The `errno` with which the launcher was refused.
    pub refusal: Option<i32>,
}

impl Starter {
    pub fn new(refusal: Option<i32>) -> Self {
        Self { launcher: None, list: None, refusal }
    }

    /// Starts a child, which reports in the list. A suspended one reads its release from `socket`.
    ///
    /// # Safety
    ///
    /// The child before it must have ended, since it may be running on the same stack and list.
    pub unsafe fn start(&mut self, launch: &Launch, outputs: &[OwnedFd; 2], socket: BorrowedFd<'_>) -> io::Result<Pid> {
        let size = list_size(launch);
        if self.list.as_ref().is_some_and(|list| list.size != size) {
            (self.launcher, self.list) = (None, None);
        }
        let list = self.list.take().map_or_else(|| SyscallList::new(size), Ok)?;
        let list = self.list.insert(list);
        if self.refusal.is_none() {
            prepare(launch, None, socket, list)?;
            let launcher = self.launcher.take().map_or_else(|| Launcher::fork(list, outputs), Ok);
            // SAFETY: each pointer that `prepare` has put in a call leads into the list, to a value of the type that
            // the call takes. The list stays as it is until the next start, and the rest is the caller's promise.
            let started = launcher.and_then(|launcher| unsafe { self.launcher.insert(launcher).start(outputs) });
            let Err(error) = &started else { return started };
            self.launcher = None;
            match error.raw_os_error() {
                Some(errno @ (libc::EPERM | libc::EACCES | libc::ENOSYS | libc::EINVAL)) => self.refusal = Some(errno),
                _ => return started,
            }
        }
        prepare(launch, Some(outputs), socket, list)?;
        // SAFETY: the list is fit as above, and the child makes its calls and nothing else.
        unsafe {
            match libc::fork() {
                0 => run_child(list.header.cast()),
                pid => Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error),
            }
        }
    }

    /// The report of the last child, or the step at which it failed and the `errno`.
    pub fn report(&self) -> Result<Report, (Step, i32)> {
        self.list.as_ref().map_or(Err((Step::Fork, libc::ECHILD)), SyscallList::report)
    }
}

/// The size of the list for a launch. What a list has held stays in each later child's peak memory, so a large one
/// serves only launches of its own size.
fn list_size(launch: &Launch) -> usize {
    const USUAL: usize = 64 << 10;
    const ALL_BUT_STRINGS: usize = 4 << 10;
    let paths = [&launch.program, &launch.cwd, &launch.stdin].map(|path| path.as_c_str());
    let strings = launch.args.iter().chain(launch.env.iter()).chain(paths);
    let strings: usize = strings.map(|string| string.count_bytes() + 1 + size_of::<usize>()).sum();
    let groups = launch.user.as_ref().map_or(0, |user| size_of_val(&user.groups[..]));
    (ALL_BUT_STRINGS + strings + groups).next_multiple_of(USUAL)
}

/// Writes the calls by which a child becomes `launch`. Only the child of a plain fork needs `outputs`.
fn prepare(
    launch: &Launch,
    outputs: Option<&[OwnedFd; 2]>,
    socket: BorrowedFd<'_>,
    list: &mut SyscallList,
) -> io::Result<()> {
    let put = |list: &mut SyscallList, string: &CStr| list.put(string.to_bytes_with_nul());
    let [program, cwd, stdin] = [&launch.program, &launch.cwd, &launch.stdin].map(|path| put(list, path));
    let [args, env] = [&launch.args, &launch.env].map(|strings: &Strings| {
        let pointers = Vec::from_iter(strings.iter().map(|string| put(list, string)).chain([0]));
        list.put(&pointers)
    });
    let header = list.header as usize;
    let read_clock =
        |clock: i32, field: usize| Syscall(Step::Exec, libc::SYS_clock_gettime, [clock as _, header + field, 0, 0]);

    let redirect = |(file, to): (&OwnedFd, _)| Syscall(Step::Fork, libc::SYS_dup3, [file.as_raw_fd() as _, to, 0, 0]);
    let mut calls = Vec::from_iter(outputs.into_iter().flatten().zip([1, 2]).map(redirect));
    if launch.suspend {
        let release = list.put(&[0_u8; RELEASE_SIZE]);
        calls.push(Syscall(Step::Fork, libc::SYS_read, [socket.as_raw_fd() as _, release, RELEASE_SIZE, 0]));
    }
    calls.extend([
        // In a group of its own, a script's `kill 0` reaches only its own processes.
        Syscall(Step::Fork, libc::SYS_setpgid, [0; 4]),
        Syscall(Step::Fork, libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as _, list.put(&[0_u64]), 0, 8]),
    ]);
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
        // A file opens on the lowest free descriptor.
        Syscall(Step::Stdin, libc::SYS_close, [0; 4]),
        Syscall(Step::Stdin, libc::SYS_openat, [libc::AT_FDCWD as _, stdin, libc::O_RDONLY as _, 0]),
    ]);
    let usage = header + offset_of!(Header, report.usage);
    calls.extend(outputs.map(|_| Syscall(Step::Exec, libc::SYS_getrusage, [libc::RUSAGE_SELF as _, usage, 0, 0])));
    calls.extend([
        read_clock(libc::CLOCK_THREAD_CPUTIME_ID, offset_of!(Header, report.spent)),
        read_clock(libc::CLOCK_MONOTONIC, offset_of!(Header, report.started)),
        Syscall(Step::Exec, libc::SYS_execve, [program, args, env, 0]),
    ]);
    list.finish(&calls);
    Ok(())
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
