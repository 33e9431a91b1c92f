//! A guest's standard input, which another thread writes while the guest reads, so that the runner never holds it whole.

use std::io::{self, BufWriter, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use tokio::io::AsyncRead;
use wasmtime_wasi::cli::{IsTerminal, StdinStream};
use wasmtime_wasi::p2::{InputStream, Pollable, StreamError};

const CHUNK_SIZE: usize = 256 << 10;
const CHUNKS_AHEAD: usize = 32;

pub type Writer = BufWriter<Sender>;

/// Dropping the writer ends the input, and dropping the feed fails the writer.
pub fn new() -> (Writer, Feed) {
    let (sender, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
    let unread = Unread { current: Bytes::new(), chunks };
    (BufWriter::with_capacity(CHUNK_SIZE, Sender(sender)), Feed(Arc::new(Mutex::new(unread))))
}

pub struct Sender(SyncSender<Bytes>);

#[derive(Clone)]
pub struct Feed(Arc<Mutex<Unread>>);

struct Unread {
    current: Bytes,
    chunks: Receiver<Bytes>,
}

impl Write for Sender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(Bytes::copy_from_slice(bytes)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl InputStream for Feed {
    /// It may block, but only on a writer that computes and waits for nothing else.
    fn read(&mut self, size: usize) -> Result<Bytes, StreamError> {
        let Unread { current, chunks } = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        while current.is_empty() {
            *current = chunks.recv().map_err(|_| StreamError::Closed)?;
        }
        Ok(current.split_to(size.min(current.len())))
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Feed {
    async fn ready(&mut self) {}
}

impl IsTerminal for Feed {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdinStream for Feed {
    fn p2_stream(&self) -> Box<dyn InputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 reads this way, and no plugin is linked to it.
    fn async_stream(&self) -> Box<dyn AsyncRead + Send + Sync> {
        Box::new(tokio::io::empty())
    }
}
