//! Looks up functions, lines and inlined calls in Go's table.
//!
//! The steps of a lookup are inlined into one function, since passing their results through memory is much of its time.

use std::collections::HashSet;
use std::hint::black_box;
use std::ops::Range;

use super::header::{Header, Layout};
use super::runs::Runs;
use super::text::Text;
use super::{CORRUPT, names, u32_at, u64_at};
use crate::symbols::elf::Elf;
use crate::symbols::frame::{Frame, Frames, Unresolved};
use crate::symbols::functions::Function;

// The 32-bit fields of a function's record, which follow its entry.
const NAME: usize = 0;
const FRAME_SIZE_RUNS: usize = 3;
const FILE_RUNS: usize = 4;
const LINE_RUNS: usize = 5;
const EXTRA_RUN_COUNT: usize = 6;
/// Where its compilation unit starts in the index of files. The oldest layout has none.
const UNIT: usize = 7;
/// Which of the extra runs numbers the inlined calls.
const CALL_RUNS: usize = 2;
const TOP_FRAME: u32 = 1;

#[derive(Clone, Copy)]
pub struct Table<'a> {
    elf: &'a Elf,
    data: &'a [u8],
    header: &'a Header,
}

/// What a function has on the stack while some of its code runs.
#[derive(Clone)]
pub struct StackFrame {
    pub code: Range<u64>,
    /// How far the stack pointer is from where it was at the entry.
    pub size: u32,
    /// The function starts a thread or a goroutine, so nothing called it.
    pub is_outermost: bool,
}

/// The functions that the compiler generated to pass a call on: from an interface, a value, `go` or `defer`, or
/// between calling conventions.
#[derive(Default)]
pub struct Wrappers<'a> {
    entries: HashSet<u64>,
    inlined: HashSet<&'a str>,
}

impl Wrappers<'_> {
    pub fn has_entry(&self, address: u64) -> bool {
        self.entries.contains(&address)
    }

    /// Whether an inlined function of this name is one.
    pub fn has_inlined(&self, name: &str) -> bool {
        self.inlined.contains(name) || names::has_types(name) && names::enclosing(name).is_none()
    }
}

/// What the table holds on one function.
#[derive(Clone, Copy)]
struct Record {
    entry: u64,
    /// The offset of its fields in the file.
    fields: usize,
}

impl<'a> Table<'a> {
    pub fn new(elf: &'a Elf, header: &'a Header) -> Self {
        Self { elf, data: elf.bytes(), header }
    }

    #[inline]
    pub fn covers(&self, address: u64) -> bool {
        self.code().is_some_and(|code| code.contains(&address))
    }

    /// Fills an empty list, for an address that it covers. There are none in the padding after a function, and in C
    /// code, which it lists without saying where it ends.
    pub fn frames(&self, address: u64, frames: &mut Frames<'a>) -> Result<(), Unresolved> {
        self.unfold(address, frames).ok_or(CORRUPT)
    }

    /// Whether an address that the table covers, and has no frames for, is padding between functions.
    pub fn is_padding(&self, address: u64) -> bool {
        self.record_at(address).and_then(|record| self.field(record, LINE_RUNS)).is_some_and(|runs| runs != 0)
    }

    /// A function's size is zero unless it has lines.
    pub fn functions(self) -> impl Iterator<Item = Function<'a>> {
        (0..self.header.count).filter_map(move |number| {
            let record = self.record(number)?;
            Some(Function {
                name: self.name(self.field(record, NAME)?)?.to_str()?,
                address: record.entry,
                size: self.runs(self.field(record, LINE_RUNS)?).last().map_or(0, |(end, _)| end),
                is_indirect: false,
                is_old_version: false,
                is_local: false,
            })
        })
    }

    /// The stack frame of each stretch of Go code, by address.
    pub fn stack_frames(self) -> impl Iterator<Item = StackFrame> {
        (0..self.header.count).filter_map(move |number| self.record(number)).flat_map(move |record| {
            let runs = self.runs(self.field(record, FRAME_SIZE_RUNS).unwrap_or(0));
            // The second byte of the last fixed field holds the flags, from Go 1.17 on.
            let flags = self.field(record, self.fixed_fields() - 1).map_or(0, |field| field >> 8);
            let is_outermost = self.header.layout != Layout::Go1_2 && flags & TOP_FRAME != 0;
            runs.scan(record.entry, move |start, (distance, size)| {
                let end = record.entry.checked_add(distance)?;
                Some(StackFrame { code: std::mem::replace(start, end)..end, size: size.try_into().ok()?, is_outermost })
            })
        })
    }

    /// How far the stack pointer is, at an address, from where it was at the function's entry.
    pub fn frame_size(&self, address: u64) -> Option<i32> {
        let record = self.record_at(address).filter(|_| self.covers(address))?;
        self.value(self.field(record, FRAME_SIZE_RUNS)?, address.checked_sub(record.entry)?)
    }

    /// The name of the function of each inlined call that has code.
    pub fn inlined_names(self) -> impl Iterator<Item = &'a str> {
        self.inlined_functions().map(|(name, _)| name)
    }

    pub fn wrappers(self) -> Wrappers<'a> {
        let records = || (0..self.header.count).filter_map(move |number| self.record(number));
        // The first byte of the last fixed field has the function's kind.
        let kind = |record| self.field(record, self.fixed_fields() - 1).map_or(0, |field| field as u8);
        let mut counts = [0; 256];
        records().for_each(|record| counts[usize::from(kind(record))] += 1);
        // The number for wrappers differs between releases. Every other kind but the first is that of one function.
        let wrapper = (1..=u8::MAX).max_by_key(|kind| counts[usize::from(*kind)]);
        let wrapper = wrapper.filter(|_| self.header.inlining.is_some());
        // The runtime and assembly mark functions of their own so, to hide them from tracebacks.
        let is_marked = |name: &str, kind| Some(kind) == wrapper && !name.starts_with("runtime.");
        let entry = |record| {
            let name = self.name(self.field(record, NAME)?)?.to_str()?;
            let file = self.file(record, self.value(self.field(record, FILE_RUNS)?, 0)?)?.to_str()?;
            (file == "<autogenerated>" || is_marked(name, kind(record)) && !file.ends_with(".s"))
                .then_some(record.entry)
        };
        let inlined = self.inlined_functions().filter(|(name, kind)| is_marked(name, *kind)).map(|(name, _)| name);
        Wrappers { entries: records().filter_map(entry).collect(), inlined: inlined.collect() }
    }

    /// Whether the first lists of inlined calls make sense, which they do only if they are read from the right place.
    pub(super) fn has_sound_inlining(self) -> bool {
        const SAMPLE: usize = 16;
        let (size, name_at, site_at) = self.call_layout();
        let mut names = HashSet::new();
        let records = (0..self.header.count).filter_map(|number| self.record(number));
        let is_sound = records.filter(|record| self.inlining_of(*record).is_some()).take(SAMPLE).all(|record| {
            let Some((runs, calls)) = self.inlined_calls(record) else { return false };
            let mut check = |number: i32| {
                let call = calls.get(number as usize * size..)?;
                let (name, site) = (u32_at(call, name_at)?, u32_at(call, site_at)?);
                names.insert(name);
                self.name(name)?.to_str()?;
                // A call's site is in the same function, in a caller that is numbered before it.
                (self.value(runs, site.into())? < number).then_some(())
            };
            self.runs(runs).filter(|(_, number)| *number >= 0).all(|(_, number)| check(number).is_some())
        });
        // Zeros would pass for calls of the first function.
        is_sound && names != HashSet::from([0])
    }

    /// The name and the kind of the function of each inlined call that has code.
    fn inlined_functions(self) -> impl Iterator<Item = (&'a str, u8)> {
        let (size, name_at, _) = self.call_layout();
        let kind_at = if self.header.layout == Layout::Go1_20 { 0 } else { 2 };
        let lists = (0..self.header.count).filter_map(move |number| self.inlined_calls(self.record(number)?));
        lists.flat_map(move |(runs, calls)| {
            let count =
                self.runs(runs).filter_map(|(_, number)| usize::try_from(number).ok()).max().map_or(0, |it| it + 1);
            let function = move |call: &[u8]| Some((self.name(u32_at(call, name_at)?)?.to_str()?, call[kind_at]));
            calls.chunks_exact(size).take(count).filter_map(function)
        })
    }

    #[inline]
    pub(super) fn code(&self) -> Option<Range<u64>> {
        Some(self.entry(0)?..self.entry(self.header.count)?)
    }

    /// Follows each inlined call to the instruction that stands for its call site. It adds no frame for an address
    /// with no line, and gives `None` if the table is corrupt.
    #[inline(always)]
    fn unfold(&self, address: u64, frames: &mut Frames<'a>) -> Option<()> {
        let record = self.record_at(address)?;
        let mut distance = address.checked_sub(record.entry)?;
        let (size, name_at, site_at) = self.call_layout();
        let (line_runs, file_runs) = (self.field(record, LINE_RUNS)?, self.field(record, FILE_RUNS)?);
        let own_name = self.field(record, NAME)?;
        let (call_runs, calls) = self.inlined_calls(record).unwrap_or_default();
        // These lie far apart. Touched now, they miss the cache together, and not one after another.
        let Header { runs, names, .. } = *self.header;
        for (part, offset) in [(runs, line_runs), (runs, file_runs), (names, own_name)] {
            black_box(self.data.get(part + offset as usize).copied());
        }
        // A caller is numbered before its callees, so this ends.
        let mut callee = usize::MAX;
        loop {
            let number = self.value(call_runs, distance).and_then(|number| usize::try_from(number).ok());
            let file = self.value(file_runs, distance).and_then(|number| self.file(record, number));
            let Some(line) = self.value(line_runs, distance) else { return frames.is_empty().then_some(()) };
            let call = match number {
                Some(number) => Some(calls.get(number * size..).filter(|_| number < callee)?),
                None => None,
            };
            let function = self.name(call.map_or(Some(own_name), |call| u32_at(call, name_at))?)?;
            let line = u32::try_from(line).ok().filter(|line| *line != 0);
            frames.push(Frame { function: function.into(), file: file.map(Into::into), line });
            let Some((number, call)) = number.zip(call) else { return Some(()) };
            (callee, distance) = (number, u32_at(call, site_at)?.into());
        }
    }

    #[inline(always)]
    fn name(&self, offset: u32) -> Option<Text<'a>> {
        let start = self.header.names + offset as usize;
        // Names do not share their ends, so one that starts inside another is no name.
        let starts_a_name = offset == 0 || self.data.get(start - 1) == Some(&0) || self.header.layout == Layout::Go1_2;
        Text::until_zero(self.data.get(start..)?).filter(|name| starts_a_name && !name.is_empty())
    }

    #[inline(always)]
    fn file(&self, record: Record, number: i32) -> Option<Text<'a>> {
        let number = usize::try_from(number).ok()?;
        let slot = match self.header.layout {
            // The first slot holds their count.
            Layout::Go1_2 => Some(number).filter(|number| *number > 0)?,
            _ => self.field(record, UNIT)? as usize + number,
        };
        let name = u32_at(self.data, self.header.file_index + 4 * slot)?;
        Text::until_zero(self.data.get(self.header.file_names + name as usize..)?)
    }

    /// The runs that number a function's inlined calls, and the array of those calls.
    #[inline]
    fn inlined_calls(&self, record: Record) -> Option<(u32, &'a [u8])> {
        let (runs, address) = self.inlining_of(record)?;
        Some((runs, self.elf.bytes_at(address)?))
    }

    /// Those runs, and the address of that array.
    #[inline(always)]
    fn inlining_of(&self, record: Record) -> Option<(u32, u64)> {
        let inlining = self.header.inlining?;
        let fixed_fields = self.fixed_fields();
        // The last byte of the fixed fields counts the pointers to data. They follow the extra runs, aligned.
        let pointer_count = (self.field(record, fixed_fields - 1)? >> 24) as usize;
        let run_count = self.field(record, EXTRA_RUN_COUNT)? as usize;
        if run_count <= CALL_RUNS || pointer_count <= inlining.slot {
            return None;
        }
        let width = self.header.width();
        let pointers = (record.fields + 4 * (fixed_fields + run_count)).next_multiple_of(width);
        let pointer =
            self.number(pointers + width * inlining.slot).filter(|pointer| *pointer != u64::from(u32::MAX))?;
        let calls = Some(inlining.base.wrapping_add(pointer)).filter(|address| *address != 0)?;
        Some((self.field(record, fixed_fields + CALL_RUNS)?, calls))
    }

    /// The size of an inlined call's record, and where in it the name and the call site are.
    fn call_layout(&self) -> (usize, usize, usize) {
        if self.header.layout == Layout::Go1_20 { (16, 4, 8) } else { (20, 12, 16) }
    }

    fn fixed_fields(&self) -> usize {
        match self.header.layout {
            Layout::Go1_2 => 8,
            Layout::Go1_16 | Layout::Go1_18 => 9,
            Layout::Go1_20 => 10,
        }
    }

    #[inline]
    fn record_at(&self, address: u64) -> Option<Record> {
        let index = self.data.get(self.header.index..)?.get(..2 * self.header.count * self.header.width())?;
        let sought = address.checked_sub(self.header.text)?;
        if let Some(number) = self.number_by_bucket(index.as_chunks().0, sought) {
            return self.record(number);
        }
        let before = match self.header.width() {
            4 => index.as_chunks::<8>().0.partition_point(|pair| u32_at(pair, 0).map(u64::from) <= Some(sought)),
            _ => index.as_chunks::<16>().0.partition_point(|pair| u64_at(pair, 0) <= Some(sought)),
        };
        self.record(before.checked_sub(1)?)
    }

    /// Finds a function by the buckets, as Go's runtime does. The index confirms the answer, so wrong buckets only cost a search.
    #[inline]
    fn number_by_bucket(&self, index: &[[u8; 8]], sought: u64) -> Option<usize> {
        // A bucket has the number of the first function in a page, and then how many later that of each sixteenth is.
        const PAGE: usize = 4096;
        const PARTS: usize = 16;
        let sought = u32::try_from(sought).ok()?;
        let (page, part) = (sought as usize / PAGE, sought as usize % PAGE / (PAGE / PARTS));
        let bucket = self.data.get(self.header.buckets? + page * (4 + PARTS)..)?;
        let first = u32_at(bucket, 0)? as usize + usize::from(*bucket.get(4 + part)?);
        let before = index.get(first..)?.iter().position(|pair| u32_at(pair, 0) > Some(sought))?;
        Some(first + before.checked_sub(1)?)
    }

    #[inline(always)]
    fn record(&self, number: usize) -> Option<Record> {
        let width = self.header.width();
        let offset = u32::try_from(self.number(self.header.index + (2 * number + 1) * width)?).ok()?;
        let (entry, start) = (self.entry(number)?, self.header.records + offset as usize);
        // A record repeats its entry, which shows whether the index led to the right one.
        (self.header.text.checked_add(self.number(start)?)? == entry).then_some(Record { entry, fields: start + width })
    }

    #[inline]
    fn entry(&self, number: usize) -> Option<u64> {
        self.header.text.checked_add(self.number(self.header.index + 2 * number * self.header.width())?)
    }

    #[inline]
    fn field(&self, record: Record, field: usize) -> Option<u32> {
        u32_at(self.data, record.fields + 4 * field)
    }

    #[inline(always)]
    fn number(&self, offset: usize) -> Option<u64> {
        if self.header.width() == 4 { u32_at(self.data, offset).map(u64::from) } else { u64_at(self.data, offset) }
    }

    /// The value at a distance from the function's entry.
    #[inline(always)]
    fn value(&self, runs: u32, distance: u64) -> Option<i32> {
        self.runs(runs).value_at(distance)
    }

    /// An offset of zero means that there are none.
    #[inline(always)]
    fn runs(&self, offset: u32) -> Runs<'a> {
        let encoded = self.data.get(self.header.runs + offset as usize..).filter(|_| offset != 0).unwrap_or_default();
        Runs::new(encoded, self.header.quantum)
    }
}
