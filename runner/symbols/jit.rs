//! The map that a JIT compiler writes for perf: a line `START SIZE name` for each function, in hex.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::elf::Stamp;
use super::frame::{Frame, Resolved, Unresolved};

/// Follows one map as it grows.
#[derive(Default)]
pub struct JitMap {
    /// From a start to an end and a name. None overlap.
    functions: BTreeMap<u64, (u64, String)>,
    stamp: Option<Stamp>,
    inode: u64,
    /// The last whole line that was read, and its offset. If it is still there, the file has only grown.
    last_line: (Vec<u8>, u64),
}

impl JitMap {
    pub fn path(pid: u32) -> PathBuf {
        format!("/tmp/perf-{pid}.map").into()
    }

    pub fn resolve(&mut self, path: &Path, address: u64) -> Resolved<'_> {
        self.catch_up(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Unresolved::NoJitMap,
            _ => Unresolved::Unreadable(format!("cannot read {}: {error}", path.display())),
        })?;
        self.name_at(address).map(Frame::alone).ok_or(Unresolved::Outside)
    }

    /// Goes by what has been read so far.
    pub fn name_at(&self, address: u64) -> Option<&str> {
        let (_, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.functions.values().map(|(_, name)| name.as_str())
    }

    /// Reads what is new in the file.
    pub fn catch_up(&mut self, path: &Path) -> io::Result<()> {
        if self.stamp == Some(Stamp::of(&path.symlink_metadata()?)) {
            return Ok(());
        }
        // Anyone can put a link or a pipe in /tmp, and the runner may be root.
        let mut file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a file"));
        }
        let mut text = read_from(&mut file, self.last_line.1)?;
        if metadata.ino() != self.inode || !text.starts_with(&self.last_line.0) {
            if self.last_line.1 > 0 {
                text = read_from(&mut file, 0)?;
            }
            *self = Self { inode: metadata.ino(), ..Self::default() };
        }
        let new = &text[self.last_line.0.len()..];
        // A line without its end is still being written.
        for line in new.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            self.add(&String::from_utf8_lossy(line));
            self.last_line = (line.to_vec(), self.last_line.1 + self.last_line.0.len() as u64);
        }
        self.stamp = Some(Stamp::of(&metadata));
        Ok(())
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let hex = |field: &str| u64::from_str_radix(field.strip_prefix("0x").unwrap_or(field), 16).ok();
        let (start, rest) = line.trim().split_once(' ')?;
        let (size, name) = rest.trim_start().split_once(' ')?;
        let start = hex(start)?;
        let end = start.checked_add(hex(size).filter(|size| *size > 0)?)?;
        // Memory that is used again no longer holds the old function, not even the part that is left.
        while let Some((&old, _)) = self.functions.range(..end).next_back().filter(|(_, (end, _))| start < *end) {
            self.functions.remove(&old);
        }
        self.functions.insert(start, (end, name.trim_start().to_owned()));
        Some(())
    }
}

fn read_from(file: &mut File, offset: u64) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.read_to_end(&mut text)?;
    Ok(text)
}
