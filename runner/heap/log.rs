//! Reads the log that `preload/log.h` lays out. The workload can write anything there.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;

use crate::profile::Registers;

const HEADER_WORDS: usize = 512;
/// The words of a record, and of each shard of the counts.
const WORDS: usize = 8;
const FIRST_SHARD: usize = 2 * WORDS;
const LARGEST_PAYLOAD: u64 = 64 << 10;

pub struct Log<'f> {
    pub allocations: u64,
    pub bytes: u64,
    pub lost_samples: u64,
    pub lost_notes: u64,
    records: BufReader<&'f File>,
    payload: Vec<u8>,
}

pub enum Record<'l> {
    /// An allocation of so many `bytes`, which was sampled with a mean of `interval` bytes between samples.
    Sample { maps: u64, bytes: u64, interval: u64, registers: Registers, stack: &'l [u8] },
    /// The next piece of the copy of `/proc/self/maps` with this number.
    Maps(u64, &'l [u8]),
    /// A process id and a path.
    Note(Note, u64, &'l [u8]),
}

#[derive(Clone, Copy)]
pub enum Note {
    /// The process has loaded the library into this program.
    Started,
    Executing,
    ExecFailed,
    /// It has been started with this program, and may have said so already.
    Spawned,
    /// This library has the `malloc` that comes after the runner's.
    OtherAllocator,
    /// The process is a Python that ignores `PYTHONMALLOC`.
    IsolatedPython,
}

/// Empties the log for an execution.
pub fn reset(file: &File, wants_stacks: bool) -> io::Result<()> {
    let mut header = [0; HEADER_WORDS];
    header[..2].copy_from_slice(&[wants_stacks.into(), fastrand::u64(..)]);
    file.set_len(size_of_val(&header) as u64)?;
    file.write_all_at(header.map(u64::to_ne_bytes).as_flattened(), 0)
}

impl<'f> Log<'f> {
    pub fn open(mut file: &'f File) -> io::Result<Self> {
        file.rewind()?;
        let mut records = BufReader::with_capacity(LARGEST_PAYLOAD as usize, file);
        let header: [u64; HEADER_WORDS] = words(&mut records)?;
        let sum =
            |field: usize| header[FIRST_SHARD + field..].iter().step_by(WORDS).copied().fold(0, u64::wrapping_add);
        let [_, _, lost_samples, lost_notes, ..] = header;
        Ok(Self { allocations: sum(0), bytes: sum(1), lost_samples, lost_notes, records, payload: Vec::new() })
    }

    pub fn next_record(&mut self) -> io::Result<Option<Record<'_>>> {
        let [kind, size, subject, bytes, interval, pc, sp, fp] = loop {
            match words::<WORDS>(&mut self.records) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
                // A process was killed between reserving this room and writing to it.
                Ok([0, ..]) => {}
                record => break record?,
            }
        };
        let overwritten = || io::Error::other("the workload has overwritten it");
        if size > LARGEST_PAYLOAD {
            return Err(overwritten());
        }
        self.payload.clear();
        let room = size.next_multiple_of(size_of::<[u64; WORDS]>() as u64);
        self.records.by_ref().take(room).read_to_end(&mut self.payload)?;
        self.payload.truncate(size as usize);
        let note = |note| Record::Note(note, subject, &self.payload);
        Ok(Some(match kind {
            1 if bytes > 0 && interval > 0 => {
                let registers = Registers { pc, sp, fp, link: None };
                Record::Sample { maps: subject, bytes, interval, registers, stack: &self.payload }
            }
            2 => Record::Maps(subject, &self.payload),
            3 => note(Note::Started),
            4 => note(Note::Executing),
            5 => note(Note::ExecFailed),
            6 => note(Note::Spawned),
            7 => note(Note::OtherAllocator),
            8 => note(Note::IsolatedPython),
            _ => return Err(overwritten()),
        }))
    }
}

fn words<const N: usize>(file: &mut impl Read) -> io::Result<[u64; N]> {
    let mut bytes = [[0; size_of::<u64>()]; N];
    file.read_exact(bytes.as_flattened_mut())?;
    Ok(bytes.map(u64::from_ne_bytes))
}
