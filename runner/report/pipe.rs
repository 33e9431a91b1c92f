//! A guest's output, held in memory.
//!
//! wasmtime's own memory pipe answers a guest that overflows it with an error number, which the guest may ignore
//! until its time is up. This one stops the guest, and can keep just the end of what was written.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError};

use super::limits::Exceeded;

#[derive(Clone)]
pub struct Pipe(Arc<Mutex<Buffer>>);

struct Buffer {
    bytes: Vec<u8>,
    /// How much more may be written.
    room: usize,
    /// How much of the end is kept.
    kept: usize,
}

impl Pipe {
    pub fn whole(limit: usize) -> Self {
        Self::new(limit, limit)
    }

    /// Keeps as much as an error message can show.
    pub fn tail(limit: usize) -> Self {
        Self::new(limit, 4096)
    }

    fn new(room: usize, kept: usize) -> Self {
        Self(Arc::new(Mutex::new(Buffer { bytes: Vec::new(), room, kept })))
    }

    pub fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.buffer().bytes)
    }

    fn buffer(&self) -> MutexGuard<'_, Buffer> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl OutputStream for Pipe {
    fn write(&mut self, bytes: Bytes) -> Result<(), StreamError> {
        let mut buffer = self.buffer();
        buffer.room = buffer.room.checked_sub(bytes.len()).ok_or_else(|| StreamError::Trap(Exceeded::Output.into()))?;
        buffer.bytes.extend_from_slice(&bytes);
        let excess = buffer.bytes.len().saturating_sub(buffer.kept);
        buffer.bytes.drain(..excess);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), StreamError> {
        Ok(())
    }

    fn check_write(&mut self) -> Result<usize, StreamError> {
        Ok(1 << 20)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Pipe {
    async fn ready(&mut self) {}
}

impl IsTerminal for Pipe {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Pipe {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 writes this way, and no plugin is linked to it.
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(MemoryOutputPipe::new(0))
    }
}
