//! Keeps the end of what a process prints, in bounded memory.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::pipe::{self, PipeFlags};

use crate::host::user::User;

const CHUNK: usize = 64 << 10;
/// A large pipe lets a talkative workload go on without waiting for the runner.
pub const PIPE_SIZE: usize = 1 << 20;

pub struct Capture {
    reader: File,
    /// Held while the process runs, so that its exit does not wake the runner in the time that is measured.
    writer: OwnedFd,
    /// The user and group that the pipe was given to.
    owner: Option<(u32, u32)>,
    kept: VecDeque<u8>,
    limit: usize,
    total: usize,
}

/// The end of a stream.
#[derive(Debug, Default)]
pub struct Output {
    pub text: String,
    /// The start of the stream is missing from `text`.
    pub is_cut: bool,
    /// The bytes of the whole stream.
    pub total: usize,
}

/// A pipe for the output of a process that runs as `user`. Its reading end does not block.
pub fn pipe(user: Option<&User>) -> io::Result<(File, OwnedFd)> {
    let (reader, writer) = pipe::pipe_with(PipeFlags::CLOEXEC)?;
    rustix::fs::fcntl_setfl(&reader, OFlags::NONBLOCK)?;
    // Past a user's quota the pipe just stays small.
    if let Err(error) = pipe::fcntl_setpipe_size(&reader, PIPE_SIZE) {
        log::debug!("a pipe keeps its small size: {error}");
    }
    if let Some(user) = user {
        // Opening `/dev/stderr` opens the pipe anew, which only its owner may.
        std::os::unix::fs::fchown(&writer, Some(user.uid), Some(user.gid))?;
    }
    Ok((reader.into(), writer))
}

impl Capture {
    pub fn new(limit: usize, user: Option<&User>) -> io::Result<Self> {
        let (reader, writer) = pipe(user)?;
        let owner = user.map(|user| (user.uid, user.gid));
        Ok(Self { reader, writer, owner, kept: VecDeque::new(), limit, total: 0 })
    }

    pub fn reader(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }

    pub fn writer(&self) -> BorrowedFd<'_> {
        self.writer.as_fd()
    }

    /// Takes what is there, but no more than a pipeful, so that an endless stream cannot hold off a timeout.
    /// `copy` is given all of it. Returns the number of bytes read.
    pub fn read(&mut self, copy: &dyn Fn(&[u8])) -> usize {
        let (mut chunk, before) = (Vec::new(), self.total);
        for _ in 0..PIPE_SIZE / CHUNK {
            chunk.clear();
            let ran_dry = (&self.reader).take(CHUNK as u64).read_to_end(&mut chunk).is_err();
            copy(&chunk);
            self.kept.extend(&chunk[chunk.len().saturating_sub(self.limit)..]);
            self.total += chunk.len();
            if let Some(excess @ 1..) = self.kept.len().checked_sub(self.limit) {
                self.kept.drain(..excess);
            }
            if ran_dry {
                break;
            }
        }
        self.total - before
    }

    /// What has been read. If none of its descendants is left, the pipe can then serve another.
    pub fn take(&mut self) -> Output {
        let (mut bytes, total) = (Vec::from(std::mem::take(&mut self.kept)), std::mem::take(&mut self.total));
        let is_cut = total > bytes.len();
        // Half a line could be read as another number.
        if let Some(end) = bytes.iter().position(|byte| *byte == b'\n').filter(|end| is_cut && end + 1 < bytes.len()) {
            bytes.drain(..=end);
        }
        Output { text: String::from_utf8_lossy(&bytes).into_owned(), is_cut, total }
    }

    /// Makes the pipe as good as new for a process of `user`, if it can be.
    pub fn reuse(self, user: Option<&User>) -> Option<Self> {
        // The last process shared the writing end, and may have made it non-blocking or resized the pipe.
        let is_fit = self.owner == user.map(|user| (user.uid, user.gid))
            && rustix::fs::fcntl_setfl(&self.writer, OFlags::empty()).is_ok()
            && pipe::fcntl_getpipe_size(&self.writer) == Ok(PIPE_SIZE);
        is_fit.then_some(self)
    }

    pub fn close(self) {
        let Self { mut reader, writer, .. } = self;
        drop(writer);
        // A daemon that a hook started still has the pipe, and closing it would kill that daemon at its next write.
        if !matches!(reader.read(&mut [0]), Ok(0))
            && rustix::fs::fcntl_setfl(&reader, OFlags::empty()).is_ok()
            && let Err(error) = std::thread::Builder::new().spawn(move || io::copy(&mut reader, &mut io::sink()))
        {
            log::debug!("cannot start a thread to drain a daemon's output: {error}");
        }
    }
}
