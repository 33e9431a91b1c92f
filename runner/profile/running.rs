//! The records that a running service would have given by now, had it been sampled from its start.

use std::ffi::OsStr;
use std::fs;
use std::io::IoSliceMut;
use std::os::unix::ffi::OsStrExt;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustix::process::Pid;

use super::events::Sampler;
use super::machine::Registers;
use super::records::{Identity, Mapped, Record, Sample};
use crate::host::tasks;

/// A record for each of the service's threads and executable mappings. A process that has gone meanwhile is left out.
pub fn records(service: Pid, sampler: &Sampler) -> Vec<Record> {
    let mut records = Vec::new();
    for process in tasks::of_service(service) {
        let pid = process.as_raw_pid() as u32;
        let maps = fs::read(format!("/proc/{}/maps", tasks::live_thread(process)));
        let maps =
            maps.inspect_err(|error| log::debug!("cannot read the mappings of {pid}: {error}")).unwrap_or_default();
        records.extend(maps.split(|byte| *byte == b'\n').filter_map(|line| code(pid, line)).map(Record::Mapped));
        records.extend(tasks::thread_ids(process).into_iter().map(|thread| {
            let thread = thread.as_raw_pid() as u32;
            // A timeline has no use for the waits that began before it.
            let copy = || if sampler.keeps_timeline() { None } else { copy_stack(thread, sampler.stack_size) };
            let blocked = (sampler.has_switches && is_blocked(pid, thread)).then(|| copy().unwrap_or_default());
            Record::Found { pid, thread, blocked }
        }));
    }
    records
}

fn is_blocked(pid: u32, thread: u32) -> bool {
    let status = fs::read(format!("/proc/{pid}/task/{thread}/status")).unwrap_or_default();
    status.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"State:\tS") || line.starts_with(b"State:\tD"))
}

/// Reads a blocked thread's stack without stopping it, if this user could attach a debugger.
fn copy_stack(thread: u32, size: u32) -> Option<Sample> {
    /// It is not told. This one leads nowhere, and 0 would mark the outermost frame.
    const FRAME_POINTER: u64 = 1;
    let call = fs::read_to_string(format!("/proc/{thread}/syscall")).ok()?;
    let mut words = call.split_whitespace().rev().map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let (pc, sp) = (words.next()??, words.next()??);
    let registers = Some(Registers { pc, sp, fp: FRAME_POINTER, link: None });
    Some(Sample { registers, stack: read_memory(thread, sp, size)?, ..Sample::default() })
}

/// Up to `size` bytes of a thread's memory.
pub fn read_memory(thread: u32, address: u64, size: u32) -> Option<Vec<u8>> {
    let (mut bytes, thread) = (vec![0; size as usize], nix::unistd::Pid::from_raw(thread as i32));
    let from = RemoteIoVec { base: address as usize, len: bytes.len() };
    let copied = process_vm_readv(thread, &mut [IoSliceMut::new(&mut bytes)], &[from]).ok()?;
    bytes.truncate(copied);
    Some(bytes)
}

/// Reads a line of `maps`, if it is executable.
pub fn code(pid: u32, line: &[u8]) -> Option<Mapped> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (range, access, offset, _device, inode) = (text()?, text()?, text()?, text()?, text()?);
    let (hex, (start, end)) = (|text| u64::from_str_radix(text, 16).ok(), range.split_once('-')?);
    let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
    let identity = inode.parse().map_or(Identity::Unknown, Identity::Inode);
    let mapped = Mapped { pid, addresses: hex(start)?..hex(end)?, offset: hex(offset)?, identity, path };
    access.contains('x').then_some(mapped)
}
