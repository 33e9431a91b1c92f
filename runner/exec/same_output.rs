//! `same-output`: compares what two executions printed, a block at a time.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

use super::interrupt::Interrupt;
use crate::format::{Warning, WarningKind};
use crate::problem::Problem;

/// The most bytes that are shown on each side of a difference.
const CONTEXT: u64 = 40;
/// The most bytes of one output that are kept. The rest is compared by its length and a checksum.
const MOST_KEPT: u64 = 64 << 20;

/// What a variant printed in one execution.
pub struct Printed {
    variant: String,
    /// The start of the output. The file is on disk, and has no name.
    file: File,
    length: u64,
    /// The checksum of what is not in `file`.
    rest: crc32fast::Hasher,
}

/// Where two outputs first differ.
struct Difference {
    offset: u64,
    /// From 1.
    line: u64,
    line_start: u64,
}

impl Printed {
    /// Keeps what `execute` passes to the function that it is given.
    pub fn capture(variant: String, execute: impl FnOnce(&dyn Fn(&[u8])) -> Result<()>) -> Result<Self> {
        let no_file = |error| {
            Problem::io("cannot keep the output for `same-output`", &error).help("set TMPDIR to a folder with room")
        };
        let file = tempfile::tempfile().map_err(no_file)?;
        let state = RefCell::new((Self { variant, file, length: 0, rest: Default::default() }, Ok(())));
        execute(&|bytes| {
            let (printed, result) = &mut *state.borrow_mut();
            if result.is_ok() {
                *result = printed.add(bytes);
            }
        })?;
        let (printed, result) = state.into_inner();
        Ok(result.map(|()| printed).map_err(no_file)?)
    }

    fn add(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (kept, rest) = bytes.split_at(bytes.len().min(MOST_KEPT.saturating_sub(self.length) as usize));
        self.length += bytes.len() as u64;
        self.rest.update(rest);
        self.file.write_all(kept)
    }

    /// Warns if the baseline of a case printed nothing, as a variant that does no work would too.
    pub fn emptiness(&self, case: &str) -> Option<Warning> {
        if self.length > 0 {
            return None;
        }
        let message =
            format!("in case `{case}`, the baseline prints nothing, so `same-output` cannot tell if work is skipped");
        let warning = Warning { case: Some(case.to_owned()), ..Warning::new(WarningKind::CheckSkipped, message) };
        Some(warning.advice("have the workload print its result, or a checksum of it"))
    }

    /// Fails if the baseline, which printed this, printed something else `again`.
    pub fn check_repeats(&self, again: &Self, interrupt: &Interrupt) -> Result<()> {
        let Some((place, texts)) = self.differs(again, ["first", "second"], interrupt)? else { return Ok(()) };
        let problem = Problem::run(format!(
            "`same-output` cannot be checked: the baseline's own output differs between two executions, {place}"
        ));
        Err(problem
            .output(&texts)
            .help("keep times, ids and random order out of the output, or drop `same-output`")
            .into())
    }

    /// Fails if `other` printed something else than the baseline, which printed this.
    pub fn check_same(&self, other: &Self, interrupt: &Interrupt) -> Result<()> {
        let Some((place, texts)) = self.differs(other, ["baseline", "variant"], interrupt)? else { return Ok(()) };
        let problem = Problem::run(format!("its output differs from that of the baseline `{}`, {place}", self.variant));
        Err(problem.output(&texts).help("`same-output` times only variants that print the same bytes").into())
    }

    /// The place of the first difference, and a line for each side's text there.
    fn differs(&self, other: &Self, titles: [&str; 2], interrupt: &Interrupt) -> Result<Option<(String, String)>> {
        let files = [&self.file, &other.file];
        let width = titles[0].len().max(titles[1].len());
        let lines = |a, b| format!("{:width$}  {a}\n{:width$}  {b}", titles[0], titles[1]);
        let Some(at) = first_difference(files, interrupt).context("cannot compare the outputs")? else {
            let [a, b] =
                [self, other].map(|it| format!("{} bytes, checksum {:08x}", it.length, it.rest.clone().finalize()));
            return Ok((a != b).then(|| (format!("past the first {} MiB", MOST_KEPT >> 20), lines(a, b))));
        };
        let place = format!("at line {}, byte {}", at.line, at.offset - at.line_start + 1);
        let [a, b] = files.map(|file| excerpt(file, &at));
        Ok(Some((place, lines(a?, b?))))
    }
}

fn first_difference(files: [&File; 2], interrupt: &Interrupt) -> Result<Option<Difference>> {
    let [mut a, mut b] = files.map(|file| BufReader::with_capacity(1 << 20, file));
    a.rewind().and(b.rewind())?;
    let mut at = Difference { offset: 0, line: 1, line_start: 0 };
    loop {
        interrupt.check()?;
        let (ours, theirs) = (a.fill_buf()?, b.fill_buf()?);
        let same = &ours[..ours.iter().zip(theirs).take_while(|(a, b)| a == b).count()];
        if same.is_empty() {
            return Ok((!ours.is_empty() || !theirs.is_empty()).then_some(at));
        }
        at.line += memchr::memchr_iter(b'\n', same).count() as u64;
        at.line_start = memchr::memrchr(b'\n', same).map_or(at.line_start, |end| at.offset + end as u64 + 1);
        let length = same.len();
        at.offset += length as u64;
        a.consume(length);
        b.consume(length);
    }
}

/// The line around a difference, in quotes, with all that a terminal would hide or act on escaped.
fn excerpt(file: &File, at: &Difference) -> io::Result<String> {
    let (start, size) = (at.line_start.max(at.offset.saturating_sub(CONTEXT)), file.metadata()?.len());
    if start == size {
        return Ok("(the output has ended)".to_owned());
    }
    let mut bytes = vec![0; (size.min(at.offset + CONTEXT) - start) as usize];
    file.read_exact_at(&mut bytes, start)?;
    let line = bytes.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
    let escaped = |chunk: std::str::Utf8Chunk<'_>| {
        let valid = format!("{:?}", chunk.valid());
        format!("{}{}", &valid[1..valid.len() - 1], chunk.invalid().escape_ascii())
    };
    let dots = |is_cut: bool| if is_cut { "…" } else { "" };
    let goes_on = !line.ends_with(b"\n") && start + (line.len() as u64) < size;
    Ok(format!(
        "{}\"{}\"{}",
        dots(start > at.line_start),
        String::from_iter(line.utf8_chunks().map(escaped)),
        dots(goes_on)
    ))
}
