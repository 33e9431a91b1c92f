//! What a child does, from its start to its exec.

use std::ffi::CStr;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::board::{Board, Call, Head};
use super::protocol::{Launch, RELEASE_SIZE, Step, Strings};
use crate::host::cpus;

/// The size of a board for a launch. What a board has held stays in each later child's peak memory, so a large one
/// serves only launches of its own size.
pub fn board_size(launch: &Launch) -> usize {
    const USUAL: usize = 64 << 10;
    const ALL_BUT_STRINGS: usize = 4 << 10;
    let paths = [&launch.program, &launch.cwd, &launch.stdin].map(|path| path.as_c_str());
    let strings = launch.args.iter().chain(launch.env.iter()).chain(paths);
    let strings: usize = strings.map(|string| string.count_bytes() + 1 + size_of::<usize>()).sum();
    let groups = launch.user.as_ref().map_or(0, |user| size_of_val(&user.groups[..]));
    (ALL_BUT_STRINGS + strings + groups).next_multiple_of(USUAL)
}

/// Writes the calls by which a child becomes `launch`. A suspended one reads its release from `socket`.
pub fn prepare(launch: &Launch, socket: BorrowedFd<'_>, board: &mut Board) -> io::Result<()> {
    let put = |board: &mut Board, string: &CStr| board.put(string.to_bytes_with_nul());
    let [program, cwd, stdin] = [&launch.program, &launch.cwd, &launch.stdin].map(|path| put(board, path));
    let [args, env] = [&launch.args, &launch.env].map(|strings: &Strings| {
        let pointers = Vec::from_iter(strings.iter().map(|string| put(board, string)).chain([0]));
        board.put(&pointers)
    });
    let head = board.head() as usize;
    let note_clock =
        |clock: i32, field: usize| Call(Step::Exec, libc::SYS_clock_gettime, [clock as _, head + field, 0, 0]);

    let mut calls = Vec::new();
    if launch.suspend {
        let release = board.put(&[0_u8; RELEASE_SIZE]);
        calls.push(Call(Step::Fork, libc::SYS_read, [socket.as_raw_fd() as _, release, RELEASE_SIZE, 0]));
    }
    calls.extend([
        // In a group of its own, a script's `kill 0` reaches only its own processes.
        Call(Step::Fork, libc::SYS_setpgid, [0; 4]),
        Call(Step::Fork, libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as _, board.put(&[0_u64]), 0, 8]),
    ]);
    if !launch.cpus.is_empty() {
        let cpus = cpus::set(&launch.cpus)?;
        calls.push(Call(Step::Cpus, libc::SYS_sched_setaffinity, [0, size_of_val(&cpus), board.put(&[cpus]), 0]));
    }
    if let Some(user) = &launch.user {
        calls.extend([
            Call(Step::User, libc::SYS_setgroups, [user.groups.len(), board.put(&user.groups), 0, 0]),
            Call(Step::User, libc::SYS_setgid, [user.gid as _, 0, 0, 0]),
            Call(Step::User, libc::SYS_setuid, [user.uid as _, 0, 0, 0]),
        ]);
    }
    // These come after the change of user, which clears the first, and so that the user opens only what they may.
    calls.extend([
        Call(Step::Fork, libc::SYS_prctl, [libc::PR_SET_PDEATHSIG as _, libc::SIGKILL as _, 0, 0]),
        Call(Step::Cwd, libc::SYS_chdir, [cwd, 0, 0, 0]),
        // A file opens on the lowest free descriptor.
        Call(Step::Stdin, libc::SYS_close, [0; 4]),
        Call(Step::Stdin, libc::SYS_openat, [libc::AT_FDCWD as _, stdin, libc::O_RDONLY as _, 0]),
        note_clock(libc::CLOCK_THREAD_CPUTIME_ID, offset_of!(Head, note.spent)),
        note_clock(libc::CLOCK_MONOTONIC, offset_of!(Head, note.started)),
        Call(Step::Exec, libc::SYS_execve, [program, args, env, 0]),
    ]);
    board.finish(&calls);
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
