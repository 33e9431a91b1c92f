//! `runner symbolize`: from addresses to functions, files and lines.

use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};

use super::{Exit, console};
use crate::format::{Warning, WarningKind};
use crate::problem::Problem;
use crate::symbols::{Elf, Frame, Image, JitMap, Resolved, Symbolizer, Unresolved, debuginfod, how_to_unhide};

#[derive(clap::Args)]
#[command(override_usage = "runner symbolize [--json] [--offsets] BINARY [ADDR]...\n       \
                            runner symbolize [--json] --kernel|--vdso|--jit PID [ADDR]...")]
pub struct Args {
    /// A program or library, then hex addresses as `nm` prints them. With none, they are read from standard input
    #[arg(value_name = "BINARY | ADDR")]
    words: Vec<String>,
    /// The addresses are offsets in the file
    #[arg(long, group = "source")]
    offsets: bool,
    /// Look in the running kernel, its modules and its BPF programs
    #[arg(long, group = "source")]
    kernel: bool,
    /// Look in the vDSO, by offset
    #[arg(long, group = "source")]
    vdso: bool,
    /// Look in the /tmp/perf-PID.map that a JIT compiler wrote
    #[arg(long, group = "source", value_name = "PID")]
    jit: Option<u32>,
    /// Print a JSON object on a line for each address. It has `address` (hex text); the innermost `function`, `file`
    /// and `line`, each null if unknown; `inlined`, a list of those three for each function that it was inlined into,
    /// outermost last; and `reason` if the address has no name
    #[arg(long)]
    json: bool,
}

/// A line of `--json`.
#[derive(serde::Serialize)]
struct Line<'a> {
    /// A kernel address is too large for the numbers of many JSON readers.
    address: std::fmt::Arguments<'a>,
    function: Option<&'a str>,
    file: Option<&'a str>,
    line: Option<u32>,
    inlined: &'a [Frame<'a>],
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

pub fn run(args: &Args) -> Result<Exit> {
    if !args.kernel && !args.vdso && args.jit.is_none() {
        return in_binary(args).map(|()| Exit::Done);
    }
    let (mut symbolizer, mut is_any_hidden) = (Symbolizer::default(), false);
    for_batches(&args.words, |addresses| {
        let mut text = String::new();
        for &address in addresses {
            let resolved = match args.jit {
                Some(pid) => symbolizer.jit(&JitMap::path(pid), address),
                None if args.vdso => symbolizer.vdso(address),
                None => symbolizer.kernel(address),
            };
            is_any_hidden |= resolved == Err(Unresolved::Hidden);
            text += &if args.json { as_json(address, &resolved)? } else { as_text(address, &resolved) };
        }
        console::print(&text)
    })?;
    if is_any_hidden {
        warn(
            WarningKind::HiddenAddresses,
            "the kernel hides its addresses from this user".to_owned(),
            Some(how_to_unhide()),
        );
    }
    Ok(Exit::Done)
}

fn in_binary(args: &Args) -> Result<()> {
    let (binary, words) = args.words.split_first().ok_or_else(|| {
        Problem::input("there is no binary to look in").help("run `runner symbolize BINARY ADDR`, or pass `--kernel`")
    })?;
    let path = Path::new(binary);
    let elf = Elf::open(path, binary).map_err(|problem| {
        if path.exists() { problem } else { problem.help("the first argument is the binary's path") }
    })?;
    let image = Image::new(elf);
    for_batches(words, |addresses| {
        // The files are checked once for each batch, since that takes far longer than a lookup.
        let (is_stale, mut text) = (image.is_stale(), String::new());
        for &address in addresses {
            let resolved = match (is_stale, args.offsets) {
                (true, _) => Err(Unresolved::Unreadable(format!("{binary} has changed since it was opened"))),
                (false, true) => image.resolve_offset(address),
                (false, false) => image.resolve(address),
            };
            text += &if args.json { as_json(address, &resolved)? } else { as_text(address, &resolved) };
        }
        console::print(&text)
    })?;
    if let Some(why) = image.dwarf_error() {
        warn(
            WarningKind::UnreadableDwarf,
            format!("files, lines or inlined calls are missing, as the DWARF of {binary} cannot be read: {why}"),
            None,
        );
    }
    if let Some(why) = debuginfod::failure() {
        warn(WarningKind::UnreadableDwarf, format!("a debug file of {binary} may be missing: {why}"), None);
    }
    Ok(())
}

/// Hands over the addresses in `words`. With none, it hands over those of standard input whenever it would wait for
/// more, so that another program can ask one at a time.
fn for_batches(words: &[String], mut answer: impl FnMut(&[u64]) -> Result<()>) -> Result<()> {
    if !words.is_empty() {
        return answer(&words.iter().map(|word| address(word)).collect::<Result<Vec<_>, _>>()?);
    }
    let mut input = BufReader::with_capacity(1 << 16, std::io::stdin().lock());
    let (mut line, mut batch) = (Vec::new(), Vec::new());
    while input.read_until(b'\n', &mut line).context("cannot read standard input")? > 0 {
        let parsed: Result<(), Problem> = String::from_utf8_lossy(&line)
            .split_whitespace()
            .try_for_each(|word| address(word).map(|address| batch.push(address)));
        if parsed.is_err() || !input.buffer().contains(&b'\n') {
            answer(&std::mem::take(&mut batch))?;
        }
        parsed?;
        line.clear();
    }
    Ok(())
}

fn address(word: &str) -> Result<u64, Problem> {
    let digits = word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")).unwrap_or(word);
    u64::from_str_radix(digits, 16).map_err(|_| {
        let start: String = word.chars().take(40).collect();
        Problem::input(format!("`{start}` is not an address")).help("write it in hex, as in `0x401136`")
    })
}

fn as_text(address: u64, resolved: &Resolved<'_>) -> String {
    let describe = |Frame { function, file, line }: &Frame<'_>| {
        let text = match (file, line) {
            (Some(file), Some(line)) => format!("{function} at {file}:{line}"),
            (Some(file), None) => format!("{function} at {file}"),
            (None, _) => function.to_string(),
        };
        // Names come from the binary, and must not steer the terminal.
        text.replace(char::is_control, "\u{fffd}")
    };
    match resolved {
        Ok(frames) => {
            format!("{address:#x} {}\n", Vec::from_iter(frames.iter().map(describe)).join("\n  inlined into "))
        }
        Err(reason) => format!("{address:#x} ?? ({reason})\n"),
    }
}

fn as_json(address: u64, resolved: &Resolved<'_>) -> Result<String> {
    let frames = resolved.as_deref().unwrap_or_default();
    let innermost = frames.first();
    let line = Line {
        address: format_args!("{address:#x}"),
        function: innermost.map(|frame| &*frame.function),
        file: innermost.and_then(|frame| frame.file.as_deref()),
        line: innermost.and_then(|frame| frame.line),
        inlined: frames.get(1..).unwrap_or_default(),
        reason: resolved.as_ref().err().map(Unresolved::to_string),
    };
    Ok(serde_json::to_string(&line)? + "\n")
}

fn warn(kind: WarningKind, message: String, advice: Option<String>) {
    console::warn(&Warning { advice, ..Warning::new(kind, message) });
}
