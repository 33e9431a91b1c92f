//! What the runner and its helper say to each other over a socket.

use std::ffi::{CStr, CString};
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::host::user::User;
use crate::plan::Stop;

/// A process to start. Its standard output and standard error travel with it, as descriptors.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    pub program: CString,
    pub args: Strings,
    pub env: Strings,
    pub cwd: CString,
    pub stdin: CString,
    pub user: Option<User>,
    /// Empty to inherit the helper's.
    pub cpus: Vec<usize>,
    /// Reply `Suspended` before the exec, and wait for a `Release`.
    pub suspend: bool,
    /// Let descendants live on until the helper ends, as a daemon that `setup` starts must.
    pub spare_descendants: bool,
    /// How to end it when the runner shuts its writing side. With none, and when the socket closes, it is killed.
    pub stop: Option<Stop>,
}

/// C strings in one allocation, which is quick to send.
#[derive(Debug, Serialize, Deserialize)]
pub struct Strings(Vec<u8>);

impl Strings {
    pub fn iter(&self) -> impl Iterator<Item = &CStr> {
        self.0.split_inclusive(|byte| *byte == 0).filter_map(|bytes| CStr::from_bytes_until_nul(bytes).ok())
    }
}

impl FromIterator<CString> for Strings {
    fn from_iter<I: IntoIterator<Item = CString>>(strings: I) -> Self {
        Self(strings.into_iter().flat_map(CString::into_bytes_with_nul).collect())
    }
}

#[derive(Serialize)]
pub struct Release;

/// The bytes that a `Release` takes: a length of zero.
pub const RELEASE_SIZE: usize = LENGTH;

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Suspended {
        pid: i32,
    },
    Ended(Ended),
    NotStarted {
        step: Step,
        errno: i32,
    },
    /// The process stopped to read or set up the terminal, and was killed.
    WantedTerminal,
    /// It was asked to stop, and no descendant is left.
    Stopped {
        had_to_kill: bool,
        /// The status of its first process, if another signal than the one that was sent ended that.
        crash: Option<i32>,
    },
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ended {
    /// As `wait` gives it.
    pub status: i32,
    pub wall_time: Duration,
    pub user_time: Duration,
    pub system_time: Duration,
    /// `None` if it is no more than the process held before its exec, after a plain fork.
    pub max_rss: Option<u64>,
    /// How many descendants outlived the process and were killed.
    pub leftovers: usize,
    /// Why the process was started by a plain fork, and not by the launcher.
    pub launcher_errno: Option<i32>,
}

/// What starting a process can fail at.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Step {
    Fork,
    Cpus,
    User,
    Cwd,
    Stdin,
    Exec,
}

const LENGTH: usize = size_of::<u32>();

pub fn send(socket: &UnixStream, message: &impl Serialize, files: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; LENGTH]).map_err(io::Error::other)?;
    let length = u32::try_from(frame.len() - LENGTH).map_err(io::Error::other)?;
    frame[..LENGTH].copy_from_slice(&length.to_ne_bytes());
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    let mut rest = frame.as_slice();
    while !rest.is_empty() {
        let sent =
            retry_on_intr(|| rustix::net::sendmsg(socket, &[IoSlice::new(rest)], &mut control, SendFlags::NOSIGNAL))?;
        rest = &rest[sent..];
        control.clear();
    }
    Ok(())
}

pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut length = [0; LENGTH];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
    let received =
        retry_on_intr(|| rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut length)], &mut control, flags))?;
    if received.bytes < LENGTH {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut files = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            files.extend(rights);
        }
    }
    let mut body = vec![0; u32::from_ne_bytes(length) as usize];
    socket.read_exact(&mut body)?;
    Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, files))
}
