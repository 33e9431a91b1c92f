//! The start of Go's table, which says where its parts are.

use super::{u32_at, u64_at};

/// Named for the Go release that introduced it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layout {
    Go1_2,
    /// Split the table into parts, and numbered files within each compilation unit.
    Go1_16,
    /// Replaced addresses with 32-bit offsets.
    Go1_18,
    /// Added the line of a function's declaration, and shortened the records of inlined calls.
    Go1_20,
}

/// The parts are offsets in the file, each known to be inside it.
#[derive(Clone, Debug)]
pub struct Header {
    pub(super) layout: Layout,
    /// The size of the smallest instruction, which is the unit of distances in code.
    pub(super) quantum: u64,
    pub(super) count: usize,
    /// Each function's entry and the offset of its record, in order, and then the end of the last.
    pub(super) index: usize,
    pub(super) records: usize,
    pub(super) names: usize,
    /// From a file's number to the offset of its name.
    pub(super) file_index: usize,
    pub(super) file_names: usize,
    /// Runs of code that share a value, such as a line.
    pub(super) runs: usize,
    /// The address that entries count from. It is the start of Go's code, which follows any C code in `.text`.
    pub(super) text: u64,
    pub(super) inlining: Option<Inlining>,
    /// The runtime's `findfunctab`, which leads from an address to about its place in the index.
    pub(super) buckets: Option<usize>,
}

/// Where functions keep the calls that were inlined into them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Inlining {
    /// Which of a record's pointers to data leads there.
    pub slot: usize,
    /// The address that those pointers count from.
    pub base: u64,
}

impl Header {
    /// What follows the first byte in every layout, for 64-bit little-endian code.
    pub(super) const SIGNATURE: &[u8] = b"\xff\xff\xff\0\0";

    /// What only the rest of the binary can tell, `text` in some versions, `inlining` and `buckets`, is left unset.
    pub(super) fn parse(file: &[u8], start: usize) -> Option<Self> {
        let &[magic, 0xff, 0xff, 0xff, 0, 0, quantum @ (1 | 2 | 4), 8] = file.get(start..)?.first_chunk()? else {
            return None;
        };
        let layout = match magic {
            0xfb => Layout::Go1_2,
            0xfa => Layout::Go1_16,
            0xf0 => Layout::Go1_18,
            0xf1 => Layout::Go1_20,
            _ => return None,
        };
        let word = |number: usize| u64_at(file, start + 8 + 8 * number);
        let inside = |offset: u64| start.checked_add(offset as usize).filter(|at| *at <= file.len());
        let count = u32::try_from(word(0)?).ok().filter(|count| *count > 0)? as usize;
        let (text, [names, file_index, file_names, runs, records], index) = match layout {
            Layout::Go1_2 => {
                let index = start + 16;
                let file_index = inside(u32_at(file, index + 16 * count + 8)?.into())?;
                (0, [start, file_index, start, start, start], index)
            }
            _ => {
                let (text, first) = if layout == Layout::Go1_16 { (0, 2) } else { (word(2)?, 3) };
                let part = |number: usize| inside(word(first + number)?);
                (text, [part(0)?, part(1)?, part(2)?, part(3)?, part(4)?], part(4)?)
            }
        };
        let (quantum, inlining, buckets) = (quantum.into(), None, None);
        let header = Self {
            layout,
            quantum,
            count,
            index,
            records,
            names,
            file_index,
            file_names,
            runs,
            text,
            inlining,
            buckets,
        };
        (index + (2 * count + 1) * header.width() <= file.len()).then_some(header)
    }

    /// Whether the program is surely recent enough to keep the current goroutine in a register.
    pub fn has_goroutine_register(&self) -> bool {
        self.layout >= Layout::Go1_18
    }

    /// The size of an entry, and of a pointer to data.
    #[inline]
    pub(super) fn width(&self) -> usize {
        if self.layout >= Layout::Go1_18 { 4 } else { 8 }
    }
}
