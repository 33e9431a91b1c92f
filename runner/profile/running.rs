//! The records that a running service would have given by now, had it been sampled from its start.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use rustix::process::Pid;

use super::records::{Mapped, Record};
use crate::host::tasks;

/// A record for each of the service's threads and executable mappings. A process that has gone meanwhile is left out.
/// Only `with_waits` are the threads that are blocked marked so.
pub fn records(service: Pid, with_waits: bool) -> Vec<Record> {
    let mut records = Vec::new();
    for process in tasks::of_service(service) {
        let pid = process.as_raw_pid() as u32;
        records.extend(threads_of(process).map(|thread| Record::Found {
            pid,
            thread,
            is_blocked: with_waits && is_blocked(pid, thread),
        }));
        let maps = fs::read(format!("/proc/{}/maps", tasks::live_thread(process)));
        let maps =
            maps.inspect_err(|error| log::debug!("cannot read the mappings of {pid}: {error}")).unwrap_or_default();
        records.extend(maps.split(|byte| *byte == b'\n').filter_map(|line| code(pid, line)).map(Record::Mapped));
    }
    records
}

pub fn threads(service: Pid) -> Vec<u32> {
    tasks::of_service(service).into_iter().flat_map(threads_of).collect()
}

fn threads_of(process: Pid) -> impl Iterator<Item = u32> {
    tasks::thread_ids(process).into_iter().map(|thread| thread.as_raw_pid() as u32)
}

fn is_blocked(pid: u32, thread: u32) -> bool {
    let status = fs::read(format!("/proc/{pid}/task/{thread}/status")).unwrap_or_default();
    status.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"State:\tS") || line.starts_with(b"State:\tD"))
}

/// Reads a line of `maps`, if it is executable.
pub fn code(pid: u32, line: &[u8]) -> Option<Mapped> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (range, access, offset, _device, inode) = (text()?, text()?, text()?, text()?, text()?);
    let (hex, (start, end)) = (|text| u64::from_str_radix(text, 16).ok(), range.split_once('-')?);
    let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
    let mapped =
        Mapped { pid, addresses: hex(start)?..hex(end)?, offset: hex(offset)?, inode: inode.parse().ok(), path };
    access.contains('x').then_some(mapped)
}
