//! Keeps the start and the end of what a service prints, in a file of bounded size.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use regex::bytes::Regex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::exec::spawn::{self, PIPE_SIZE};
use crate::host::user::User;
use crate::host::worker::Worker;

/// How much is kept of the start, and again of the end.
const KEPT: u64 = 4 << 20;
const CHUNK: usize = 64 << 10;
/// A writer pays for each time that it wakes a reader, so after a small read the pipe is left to fill for this long.
const BATCH_DELAY: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };

/// The output of all the processes that one service has in a case and variant.
pub struct Log {
    /// It has no name, so that nothing is left of it however the runner ends. Past `KEPT` it is a ring.
    file: File,
    kept: u64,
    /// The bytes of the whole stream. One thread at a time adds to it.
    length: AtomicU64,
    /// Where the latest process's output starts.
    latest: AtomicU64,
    has_gap: AtomicBool,
}

/// Copies one process's output to the log. Dropping it takes what is left in the pipe.
pub struct Copier {
    _thread: Worker<()>,
    has_matched: Arc<AtomicBool>,
}

impl Log {
    /// `folder` should be on a disk, which the usual one for temporary files may not be.
    pub fn new(folder: &Path) -> io::Result<Self> {
        let (length, latest, has_gap) = Default::default();
        Ok(Self { file: tempfile::tempfile_in(folder)?, kept: KEPT, length, latest, has_gap })
    }

    /// Makes the pipe for another process, whose lines are searched for `pattern`.
    pub fn open(self: &Arc<Self>, user: Option<&User>, pattern: Option<Regex>) -> io::Result<(Copier, OwnedFd)> {
        if self.length() > self.latest.load(Ordering::SeqCst) {
            let is_mid_line = self.read(self.length() - 1..self.length())? != b"\n";
            self.append(&b"\n--- runner: the service starts again ---\n"[usize::from(!is_mid_line)..]);
        }
        self.latest.store(self.length(), Ordering::SeqCst);
        let (reader, writer) = spawn::pipe(user)?;
        let has_matched = Arc::new(AtomicBool::new(false));
        let search = Search { pattern, line: Vec::new(), has_matched: Arc::clone(&has_matched) };
        let log = Arc::clone(self);
        let _thread = Worker::start("service-log", move |ended| log.copy(reader, ended, search))?;
        Ok((Copier { _thread, has_matched }, writer))
    }

    /// The end of what the latest process printed.
    pub fn tail(&self) -> String {
        let start = self.length().saturating_sub(self.kept.min(8 << 10)).max(self.latest.load(Ordering::SeqCst));
        String::from_utf8_lossy(&self.read(start..self.length()).unwrap_or_default()).into_owned()
    }

    pub fn is_empty(&self) -> bool {
        self.length() == 0
    }

    /// Writes the whole log. No process may be adding to it.
    pub fn write_to(&self, mut to: impl Write) -> io::Result<()> {
        let length = self.length();
        let (head, tail) = (length.min(self.kept), length.saturating_sub(self.kept).max(self.kept));
        let copy = |range: Range<u64>, to: &mut dyn Write| {
            let mut chunks = range.clone().step_by(CHUNK).map(|at| at..range.end.min(at + CHUNK as u64));
            chunks.try_for_each(|chunk| to.write_all(&self.read(chunk)?))
        };
        copy(0..head, &mut to)?;
        if tail > self.kept {
            write!(to, "\n--- runner: {} bytes are left out ---\n", tail - head)?;
        }
        copy(tail..length, &mut to)?;
        if self.has_gap.load(Ordering::SeqCst) {
            writeln!(to, "\n--- runner: some of this log could not be written, and is left out ---")?;
        }
        Ok(())
    }

    fn copy(&self, mut pipe: File, ended: BorrowedFd<'_>, mut search: Search) {
        let mut chunk = vec![0; CHUNK];
        loop {
            let mut events = [PollFd::new(&ended, PollFlags::IN), PollFd::new(&pipe, PollFlags::IN)];
            let _ = poll(&mut events, None);
            let (is_last, mut taken) = (!events[0].revents().is_empty(), 0);
            while taken < PIPE_SIZE {
                match pipe.read(&mut chunk) {
                    Ok(0) => return,
                    Ok(count) => {
                        self.append(&chunk[..count]);
                        search.add(&chunk[..count]);
                        taken += count;
                    }
                    Err(_) => break,
                }
            }
            if is_last {
                return;
            }
            if taken < CHUNK {
                let _ = poll(&mut [PollFd::new(&ended, PollFlags::IN)], Some(&BATCH_DELAY));
            }
        }
    }

    /// A full disk must not stall the service, so what cannot be written is dropped.
    fn append(&self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (offset, room) = self.place(self.length());
            let (now, later) = bytes.split_at(bytes.len().min(room));
            if let Err(error) = self.file.write_all_at(now, offset) {
                log::debug!("cannot write a service's log: {error}");
                return self.has_gap.store(true, Ordering::SeqCst);
            }
            self.length.fetch_add(now.len() as u64, Ordering::SeqCst);
            bytes = later;
        }
    }

    fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
        let mut done = 0;
        while done < bytes.len() {
            let (offset, room) = self.place(range.start + done as u64);
            let end = bytes.len().min(done + room);
            self.file.read_exact_at(&mut bytes[done..end], offset)?;
            done = end;
        }
        Ok(bytes)
    }

    /// Where a byte of the stream is in the file, and how many fit there in a row.
    fn place(&self, position: u64) -> (u64, usize) {
        let within = position % self.kept;
        (if position < self.kept { within } else { self.kept + within }, (self.kept - within) as usize)
    }

    fn length(&self) -> u64 {
        self.length.load(Ordering::SeqCst)
    }
}

impl Copier {
    pub fn has_matched(&self) -> bool {
        self.has_matched.load(Ordering::SeqCst)
    }
}

struct Search {
    /// `None` once it has matched.
    pattern: Option<Regex>,
    /// The end of the line that is being printed.
    line: Vec<u8>,
    has_matched: Arc<AtomicBool>,
}

impl Search {
    fn add(&mut self, bytes: &[u8]) {
        let Some(pattern) = &self.pattern else { return };
        self.line.extend(bytes);
        if self.line.split(|byte| matches!(byte, b'\n' | b'\r')).any(|line| pattern.is_match(line)) {
            self.has_matched.store(true, Ordering::SeqCst);
            self.pattern = None;
        }
        let start = memchr::memrchr(b'\n', &self.line).map_or(0, |at| at + 1);
        self.line.drain(..start.max(self.line.len().saturating_sub(CHUNK)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_middle_of_a_long_log_is_left_out() {
        let text = "abcdefghijklmnopqrstuvwxyz";
        for (length, step) in (0..=text.len()).flat_map(|length| [1, 3, 26].map(|step| (length, step))) {
            let log = Log { kept: 4, ..Log::new(&std::env::temp_dir()).unwrap() };
            text.as_bytes()[..length].chunks(step).for_each(|bytes| log.append(bytes));
            let mut written = Vec::new();
            log.write_to(&mut written).unwrap();
            let expected = match length {
                ..=8 => text[..length].to_owned(),
                _ => format!("abcd\n--- runner: {} bytes are left out ---\n{}", length - 8, &text[length - 4..length]),
            };
            assert_eq!(String::from_utf8(written).unwrap(), expected);
            assert_eq!(log.tail(), text[length.saturating_sub(4)..length]);
            assert!(log.file.metadata().unwrap().len() <= 8);
        }
    }

    #[test]
    fn a_pattern_matches_across_reads_and_not_across_lines() {
        let pattern = Some(Regex::new(r"^ready\s80$").unwrap());
        for (reads, matches) in
            [(["x\nrea", "dy 80"], true), (["ready", "\n80\n"], false), (["ready 8", "0\r\n"], true)]
        {
            let mut search = Search { pattern: pattern.clone(), line: Vec::new(), has_matched: Arc::default() };
            reads.iter().for_each(|read| search.add(read.as_bytes()));
            assert_eq!(search.has_matched.load(Ordering::SeqCst), matches, "{reads:?}");
        }
    }
}
