//! A thread that waits on files, and can be cancelled.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

/// Dropping it cancels the thread, and waits for it.
pub struct Worker<T> {
    /// Readable once the thread has ended. Closing it cancels the thread, so it is dropped first.
    pub socket: UnixStream,
    thread: jod_thread::JoinHandle<T>,
}

impl<T: Send + 'static> Worker<T> {
    /// `work` must return once the descriptor that it is given is readable.
    pub fn start(name: &str, work: impl FnOnce(BorrowedFd<'_>) -> T + Send + 'static) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let thread = jod_thread::Builder::new().name(name.to_owned()).spawn(move || work(theirs.as_fd()))?;
        Ok(Self { socket, thread })
    }

    /// Cancels the thread if it is still running, and gives its result.
    pub fn finish(self) -> T {
        drop(self.socket);
        self.thread.join()
    }
}
