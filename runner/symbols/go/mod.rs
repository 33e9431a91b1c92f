//! Go's own table of functions and lines, `.gopclntab`. The runtime needs it for tracebacks, so stripping leaves it.
//!
//! It is read where it is mapped, and nothing is built from it.

mod header;
mod locate;
pub mod names;
mod runs;
mod table;
mod text;

pub use header::Header;
pub use locate::locate;
pub use table::{StackFrame, Table, Wrappers};

use super::elf::Elf;
use super::frame::Unresolved;

const CORRUPT: Unresolved = Unresolved::Corrupt("Go's function table is corrupt");

/// `None` if the binary has no table, or one that cannot be read.
pub fn usable_header(elf: &Elf) -> Option<Header> {
    locate(elf).inspect_err(|why| log::debug!("ignoring the Go table of {}: {why}", elf.name)).ok()?
}

#[inline]
fn u32_at(data: &[u8], offset: usize) -> Option<u32> {
    data.get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
}

#[inline]
fn u64_at(data: &[u8], offset: usize) -> Option<u64> {
    data.get(offset..)?.first_chunk().copied().map(u64::from_le_bytes)
}
