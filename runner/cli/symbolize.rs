//! `runner symbolize`: from addresses to functions, files and lines.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};

use super::{Exit, console};
use crate::format::{Warning, WarningKind};
use crate::problem::Problem;
use crate::symbols::{Elf, Frame, Image, Resolved, Symbolizer, Unresolved, how_to_unhide};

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
    /// Print a JSON object on a line for each address
    #[arg(long)]
    json: bool,
}

/// What is to be printed for the addresses so far.
struct Answers {
    is_json: bool,
    text: String,
    is_any_hidden: bool,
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
    let mut answers = Answers { is_json: args.json, text: String::new(), is_any_hidden: false };
    if !args.kernel && !args.vdso && args.jit.is_none() {
        return in_binary(args, &mut answers).map(|()| Exit::Done);
    }
    let mut symbolizer = Symbolizer::new();
    for_batches(&args.words, |addresses| {
        for &address in addresses {
            let resolved = match args.jit {
                Some(pid) => symbolizer.jit(pid, address),
                None if args.vdso => symbolizer.vdso(address),
                None => symbolizer.kernel(address),
            };
            answers.add(address, &resolved)?;
        }
        answers.print()
    })?;
    if answers.is_any_hidden {
        warn(
            WarningKind::HiddenAddresses,
            "the kernel hides its addresses from this user".to_owned(),
            Some(how_to_unhide()),
        );
    }
    Ok(Exit::Done)
}

fn in_binary(args: &Args, answers: &mut Answers) -> Result<()> {
    let (binary, words) = args.words.split_first().ok_or_else(|| {
        Problem::input("there is no binary to look in").help("run `runner symbolize BINARY ADDR`, or pass `--kernel`")
    })?;
    let path = Path::new(binary);
    let elf = Elf::open(path, binary).map_err(|problem| {
        if path.exists() { problem } else { problem.help("the first argument is the binary's path") }
    })?;
    let image = Image::new(elf);
    for_batches(words, |addresses| {
        // Once for each wait, since it takes far longer than a lookup.
        let is_stale = image.is_stale();
        for &address in addresses {
            let resolved = match (is_stale, args.offsets) {
                (true, _) => Err(Unresolved::Unreadable(format!("{binary} has changed since it was opened"))),
                (false, true) => image.resolve_offset(address),
                (false, false) => image.resolve(address),
            };
            answers.add(address, &resolved)?;
        }
        answers.print()
    })?;
    if let Some(why) = image.dwarf_error() {
        warn(
            WarningKind::UnreadableDwarf,
            format!("files and lines are missing, as the DWARF of {binary} cannot be read: {why}"),
            None,
        );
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

impl Answers {
    fn add(&mut self, address: u64, resolved: &Resolved<'_>) -> Result<()> {
        self.is_any_hidden |= matches!(resolved, Err(Unresolved::Hidden));
        if self.is_json { self.add_json(address, resolved) } else { Ok(self.add_text(address, resolved)?) }
    }

    fn add_text(&mut self, address: u64, resolved: &Resolved<'_>) -> std::fmt::Result {
        let frames = match resolved {
            Ok(frames) => frames,
            Err(reason) => return writeln!(self.text, "{address:#x} ?? ({reason})"),
        };
        write!(self.text, "{address:#x} ")?;
        for (depth, Frame { function, file, line }) in frames.iter().enumerate() {
            self.text.extend([if depth > 0 { "  inlined into " } else { "" }, &shown(function)]);
            if let Some(file) = file {
                self.text.extend([" at ", &shown(file)]);
                line.iter().try_for_each(|line| write!(self.text, ":{line}"))?;
            }
            self.text.push('\n');
        }
        Ok(())
    }

    fn add_json(&mut self, address: u64, resolved: &Resolved<'_>) -> Result<()> {
        let frames = resolved.as_deref().unwrap_or_default();
        let innermost = frames.first();
        self.text += &serde_json::to_string(&Line {
            address: format_args!("{address:#x}"),
            function: innermost.map(|frame| &*frame.function),
            file: innermost.and_then(|frame| frame.file.as_deref()),
            line: innermost.and_then(|frame| frame.line),
            inlined: frames.get(1..).unwrap_or_default(),
            reason: resolved.as_ref().err().map(Unresolved::to_string),
        })?;
        self.text.push('\n');
        Ok(())
    }

    fn print(&mut self) -> Result<()> {
        console::print(&self.text)?;
        self.text.clear();
        Ok(())
    }
}

/// Names come from the binary, and must not steer the terminal.
fn shown(name: &str) -> Cow<'_, str> {
    // With no early exit, it looks at many bytes at once.
    let is_plain = name.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~'));
    if is_plain { name.into() } else { name.replace(char::is_control, "\u{fffd}").into() }
}

fn warn(kind: WarningKind, message: String, advice: Option<String>) {
    console::warn(&Warning { advice, ..Warning::new(kind, message) });
}
