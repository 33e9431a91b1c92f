//! What the runner and its helper say to each other over a socket.

use std::ffi::CString;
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
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::host::user::User;
use crate::plan::Stop;

/// A process to start. Its standard output and standard error travel with it, as descriptors.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub program: CString,
    pub args: Strings,
    pub env: Strings,
    pub cwd: CString,
    pub stdin: CString,
    /// A file that the process creates or empties for its standard output, in place of the descriptor.
    pub stdout: Option<CString>,
    /// Its standard error is the runner's own, and not a pipe.
    pub inherits_stderr: bool,
    pub user: Option<User>,
    /// Empty to inherit the helper's.
    pub cpus: Vec<usize>,
    /// Reply `Suspended` before the exec, and wait for a `Release`.
    pub suspend: bool,
    /// A hook's descendants live on until the helper ends, as a daemon that `setup` starts must. It also keeps the
    /// controlling terminal, by which `sudo` finds a password that was given earlier.
    pub is_hook: bool,
    /// Check whether `rusage` covers every process of the tree.
    pub audit: bool,
    /// If the audit gets no counters, look at the tree often, for a parent whose children the kernel forgets.
    pub survey: bool,
    /// Before what it leaves running is killed, see whether that goes on working. Its work meanwhile adds to the CPU time.
    pub watch_leftovers: bool,
    /// Report how long the process has waited for a CPU.
    pub wants_run_delay: bool,
    /// How to end it when the runner shuts its writing side. With none, and when the socket closes, it is killed.
    pub stop: Option<Stop>,
}

impl Launch {
    /// The bytes that its strings and lists take in a child's memory.
    pub fn size(&self) -> usize {
        let paths = [&self.program, &self.cwd, &self.stdin].into_iter().chain(&self.stdout);
        let groups = self.user.as_ref().map_or(0, |user| size_of_val(&user.groups[..]));
        self.args.size() + self.env.size() + paths.map(|path| path.count_bytes() + 1).sum::<usize>() + groups
    }
}

/// C strings in one allocation, which is quick to send.
#[derive(Clone, Debug)]
pub struct Strings(Vec<u8>);

impl Strings {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Where each string starts.
    pub fn offsets(&self) -> impl Iterator<Item = usize> {
        memchr::memchr_iter(0, &self.0).scan(0, |next, end| Some(std::mem::replace(next, end + 1)))
    }

    /// The bytes that the strings and a pointer to each take on a program's stack.
    pub fn size(&self) -> usize {
        self.0.len() + memchr::memchr_iter(0, &self.0).count() * size_of::<usize>()
    }

    pub fn push(&mut self, string: CString) {
        self.0.extend(string.as_bytes_with_nul());
    }
}

// As one block: the derived forms take a byte at a time.
impl Serialize for Strings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Strings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(bytes.to_vec()))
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
    /// A process was stopped by a signal and the rest of the tree was idle, so it was killed.
    Stalled,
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
    /// How long the first thread waited for a CPU. It is zero unless it was asked for and the kernel tells.
    pub run_delay: Duration,
    /// This and the next two are of the process and every descendant that was waited for.
    pub user_time: Duration,
    pub system_time: Duration,
    /// `None` if it is no more than the process held before its exec, after a plain fork.
    pub max_rss: Option<u64>,
    pub coverage: Coverage,
    pub was_audited: bool,
    /// An audit would add next to nothing to an execution like this one.
    pub is_cheap_to_audit: bool,
    /// How many descendants outlived the process and were killed.
    pub leftovers: usize,
    /// They were watched, and still had much to do.
    pub left_work: bool,
    /// Set only after a failure.
    pub oom_kill: Option<OomKill>,
    /// Why the process was started by a plain fork, and not by the launcher.
    pub launcher_errno: Option<i32>,
    /// Why its audit had no counters.
    pub audit_errno: Option<i32>,
}

/// How much of a process tree its `rusage` covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Coverage {
    #[default]
    Whole,
    /// Some processes are not in it. This is the CPU time of all, by a counter.
    CpuTimeOnly(Duration),
    /// Some processes may not be in it, and there was no counter.
    Partial,
}

/// Where the kernel's OOM killer ended a process, shortly before a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OomKill {
    /// In the memory cgroup that the process was started in.
    InCgroup,
    OnHost,
}

/// What starting a process can fail at.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Step {
    Fork,
    /// Giving up the controlling terminal. It fails only if that has hung up, so a child goes on.
    Terminal,
    Cpus,
    User,
    Cwd,
    Stdin,
    Stdout,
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
