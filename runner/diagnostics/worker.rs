//! A thread that reads from a server while an execution runs.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::thread::JoinHandle;

use rustix::event::PollFlags;

use crate::http::{Error, WaitLimit};

/// Dropping it cancels the thread, and waits for it.
pub struct Worker<T> {
    /// Each side learns of the other's end by the end of this stream.
    line: UnixStream,
    thread: Option<JoinHandle<T>>,
}

impl<T: Send + 'static> Worker<T> {
    /// `work` must return once the descriptor that it is given is readable.
    pub fn start(work: impl FnOnce(BorrowedFd<'_>) -> T + Send + 'static) -> io::Result<Self> {
        let (line, theirs) = UnixStream::pair()?;
        let thread = std::thread::Builder::new().name("fetch".to_owned()).spawn(move || work(theirs.as_fd()))?;
        Ok(Self { line, thread: Some(thread) })
    }

    /// Cancels the thread if it outlasts `wait_limit`. Gives how the wait ended, and the thread's result.
    pub fn finish(mut self, wait_limit: WaitLimit<'_>) -> (Result<(), Error>, T) {
        let waited = wait_limit.wait(self.line.as_fd(), PollFlags::IN);
        let _ = self.line.shutdown(Shutdown::Both);
        let joined = self.thread.take().expect("only this and the drop take it").join();
        (waited, joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }
}

impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        let _ = self.line.shutdown(Shutdown::Both);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
