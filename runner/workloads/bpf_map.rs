//! Fills a BPF array from user space.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;
use std::time::Duration;

use libbpf_rs::libbpf_sys as sys;
use memmap2::MmapOptions;

use super::timed;
use crate::host::user;
use crate::plan::MapFill;
use crate::problem::Problem;
use crate::scenario::FillMethod;

type Row = [u8; 8];

/// The time of the fill alone: the map and the rows exist before it.
pub fn run(fill: &MapFill) -> Result<Duration, Problem> {
    let map = Array::new(fill.entries, fill.mmapable).map_err(|error| refused("create", &error))?;
    let keys: Vec<u32> = (0..fill.entries).collect();
    let rows: Vec<Row> = keys.iter().map(|key| row(*key)).collect();
    let batch = fill.batch as usize;
    let (filled, time) = timed(|| match fill.method {
        FillMethod::Each => keys.iter().zip(&rows).try_for_each(|(key, row)| map.update(key, row)),
        FillMethod::Batch => {
            keys.chunks(batch).zip(rows.chunks(batch)).try_for_each(|(keys, rows)| map.update_batch(keys, rows))
        }
        FillMethod::Mmap => map.copy_in(&rows),
    });
    filled.map_err(|error| refused("fill", &error))?;
    verify(&map, fill.entries)?;
    Ok(time)
}

/// Different for each key, and never the zero that a new map holds.
fn row(key: u32) -> Row {
    (u64::from(!key) << 32 | u64::from(key)).to_ne_bytes()
}

/// Reads through a system call, which sees what a BPF program would however the rows were written.
fn verify(map: &Array, entries: u32) -> Result<(), Problem> {
    let held = map.read_all(entries).map_err(|error| refused("read back", &error))?;
    match (0..entries).find(|key| held.get(*key as usize) != Some(&row(*key))) {
        Some(key) => Err(Problem::run(format!("row {key} of the BPF array does not hold what was written to it"))),
        None => Ok(()),
    }
}

fn refused(action: &str, error: &io::Error) -> Problem {
    let help = match error.raw_os_error() {
        Some(libc::EPERM) if !user::is_root() => {
            let problem = Problem::run("the built-in `bpf-map-fill` needs root");
            return problem.help(format!("run `{}`", user::sudo_command()));
        }
        Some(libc::EPERM) => "a container needs CAP_BPF, and a seccomp profile that allows the `bpf` system call",
        Some(libc::ENOMEM | libc::E2BIG) => "lower `entries`",
        _ => "it needs Linux 5.6 or later, with BPF",
    };
    Problem::io(&format!("cannot {action} a BPF array"), error).help(help)
}

/// It calls libbpf directly, so that no check of a wrapper's is timed.
struct Array(OwnedFd);

impl Array {
    fn new(entries: u32, mmapable: bool) -> io::Result<Self> {
        let options = sys::bpf_map_create_opts {
            sz: size_of::<sys::bpf_map_create_opts>() as _,
            map_flags: if mmapable { sys::BPF_F_MMAPABLE } else { 0 },
            ..Default::default()
        };
        let (name, key_size, row_size) = (c"runner_fill".as_ptr(), size_of::<u32>() as u32, size_of::<Row>() as u32);
        // SAFETY: the name and the options outlive the call.
        let fd = status(unsafe {
            sys::bpf_map_create(sys::BPF_MAP_TYPE_ARRAY, name, key_size, row_size, entries, &options)
        })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    fn update(&self, key: &u32, row: &Row) -> io::Result<()> {
        let (key, row) = (ptr::from_ref(key).cast(), row.as_ptr().cast());
        // SAFETY: they point to a key and a row of the map's sizes.
        status(unsafe { sys::bpf_map_update_elem(self.0.as_raw_fd(), key, row, 0) }).map(drop)
    }

    fn update_batch(&self, keys: &[u32], rows: &[Row]) -> io::Result<()> {
        let mut count = keys.len().min(rows.len()) as u32;
        let (keys, rows) = (keys.as_ptr().cast(), rows.as_ptr().cast());
        // SAFETY: they point to at least `count` keys and rows of the map's sizes.
        status(unsafe { sys::bpf_map_update_batch(self.0.as_raw_fd(), keys, rows, &mut count, ptr::null()) }).map(drop)
    }

    /// Mapping and unmapping are part of it, as they are for a program that fills a map once.
    fn copy_in(&self, rows: &[Row]) -> io::Result<()> {
        let bytes = rows.as_flattened();
        // SAFETY: no program or other process has this map, so nothing else touches its memory.
        let mut memory = unsafe { MmapOptions::new().len(bytes.len()).map_mut(&self.0) }?;
        memory.copy_from_slice(bytes);
        Ok(())
    }

    /// An array's rows come in the order of their keys.
    fn read_all(&self, entries: u32) -> io::Result<Vec<Row>> {
        let (mut keys, mut rows) = (vec![0_u32; entries as usize], vec![Row::default(); entries as usize]);
        let (mut count, mut last_key) = (entries, 0_u32);
        // SAFETY: the buffers have room for `count` keys and rows, and an array's position is one key.
        let result = status(unsafe {
            let (keys, rows, position) =
                (keys.as_mut_ptr().cast(), rows.as_mut_ptr().cast(), (&raw mut last_key).cast());
            sys::bpf_map_lookup_batch(
                self.0.as_raw_fd(),
                ptr::null_mut(),
                position,
                keys,
                rows,
                &mut count,
                ptr::null(),
            )
        });
        match result {
            // That is how the kernel says that it reached the end.
            Err(error) if error.raw_os_error() != Some(libc::ENOENT) => Err(error),
            _ => {
                rows.truncate(count as usize);
                Ok(rows)
            }
        }
    }
}

/// libbpf returns an error's number, negated.
fn status(code: i32) -> io::Result<i32> {
    if code < 0 { Err(io::Error::from_raw_os_error(-code)) } else { Ok(code) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_that_was_not_written_is_noticed() {
        let map = match Array::new(3, false) {
            Err(error) if !crate::skip::skip(&format!("it needs BPF: {error}")) => return,
            map => map.unwrap(),
        };
        map.update_batch(&[0, 2], &[row(0), row(2)]).unwrap();
        assert!(verify(&map, 3).unwrap_err().message.starts_with("row 1 "));
        map.update(&1, &row(1)).unwrap();
        verify(&map, 3).unwrap();
    }
}
