//! Everything that is printed: reports on standard output, and all else on standard error.

use std::fmt::Write as _;
use std::io::{ErrorKind, IsTerminal, Write as _};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use unicode_width::UnicodeWidthStr;

use crate::format::{Warning, words};
use crate::problem::{Location, Problem};

const ERROR: Style = AnsiColor::Red.on_default().bold();
const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const HELP: Style = AnsiColor::Cyan.on_default().bold();
const PASSED: Style = AnsiColor::Green.on_default().bold();
const GUTTER: Style = AnsiColor::Blue.on_default().bold();

/// The columns to fill where a stream does not tell its own.
pub const USUAL_WIDTH: usize = 100;

/// Whether anything has been printed on standard error.
static HAS_SPOKEN: AtomicBool = AtomicBool::new(false);

/// The columns of a stream that is a terminal.
pub fn width(stream: &(impl AsFd + IsTerminal)) -> Option<usize> {
    let columns = rustix::termios::tcgetwinsize(stream).ok().map(|size| usize::from(size.ws_col));
    stream.is_terminal().then(|| columns.filter(|columns| *columns > 0).unwrap_or(USUAL_WIDTH))
}

/// Writes to standard output. A reader that has left, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Like [`print`], but drops the styles where standard output takes none.
pub fn print_styled(text: &str) -> Result<()> {
    match anstream::AutoStream::choice(&std::io::stdout()) {
        anstream::ColorChoice::Never => print(&printable(&unstyled(text))),
        _ => print(text),
    }
}

pub fn note(text: &str) {
    to_stderr(&format!("{}\n", printable(text)));
}

pub fn warn(warning: &Warning) {
    let mut text = labelled("warning:", WARNING, &warning.message);
    if let Some(advice) = &warning.advice {
        text += &labelled("help:", HELP, advice);
    }
    to_stderr(&text);
}

pub fn error(error: &anyhow::Error) {
    let problem = Problem::of(error);
    let mut text = labelled("error:", ERROR, &problem.message);
    if let Some(location) = &problem.location {
        text += &snippet(location);
    }
    for line in problem.output.iter().flat_map(|output| output.lines()) {
        let _ = writeln!(text, "  {GUTTER}|{GUTTER:#} {}", printable(&unstyled(line)));
    }
    if let Some(help) = &problem.help {
        text += &labelled("help:", HELP, help);
    }
    to_stderr(&text);
}

/// The last line of a run that has checks.
pub fn gate(has_passed: bool, why: &str) {
    to_stderr(&if has_passed { labelled("Gate passed:", PASSED, why) } else { labelled("Gate failed:", ERROR, why) });
}

/// Sets the messages so far apart from a report that follows them on the same terminal.
pub fn end_paragraph() {
    if HAS_SPOKEN.load(Relaxed) && std::io::stderr().is_terminal() && std::io::stdout().is_terminal() {
        to_stderr("\n");
    }
}

/// A log gets a message as one line, for the tools that search it.
fn labelled(label: &str, style: Style, text: &str) -> String {
    let (text, columns) = (message(text), width(&std::io::stderr()).unwrap_or(usize::MAX));
    format!("{style}{label}{style:#} {}\n", wrapped(&text, label.len() + 1, columns))
}

/// Breaks text that starts at a column between its words. What is in backticks stays whole, so that it can be pasted.
fn wrapped(text: &str, mut column: usize, columns: usize) -> String {
    const INDENT: &str = "  ";
    let (mut lines, mut is_quoted) = (String::new(), false);
    let is_gap = |character: char| {
        is_quoted ^= character == '`';
        character == ' ' && !is_quoted || character == '\n'
    };
    for word in text.split_inclusive(is_gap) {
        if !lines.is_empty() && column > INDENT.len() && column + word.trim_end().width() > columns {
            lines.truncate(lines.trim_end_matches(' ').len());
            lines.extend(["\n", INDENT]);
            column = INDENT.len();
        }
        lines += word;
        column = if word.ends_with('\n') { 0 } else { column + word.width() };
    }
    lines
}

fn snippet(Location { file, line, column, text }: &Location) -> String {
    /// How much of a long line is shown on each side of the column.
    const CONTEXT: usize = 100;
    let index = column.saturating_sub(1);
    let part = |skip, take| printable(&text.chars().skip(skip).take(take).collect::<String>()).replace('\t', "    ");
    let (before, after) = (part(index.saturating_sub(CONTEXT), index.min(CONTEXT)), part(index, CONTEXT));
    let margin = " ".repeat(line.to_string().len() + 1);
    let indent = " ".repeat(before.width());
    format!(
        "{margin}{GUTTER}-->{GUTTER:#} {}:{line}:{column}\n\
         {margin} {GUTTER}|{GUTTER:#}\n \
         {GUTTER}{line} |{GUTTER:#} {before}{after}\n\
         {margin} {GUTTER}|{GUTTER:#} {indent}{ERROR}^{ERROR:#}\n",
        words::line(file)
    )
}

/// Keeps text from a file or a workload from steering the terminal. Line breaks and tabs stay.
pub fn printable(text: &str) -> String {
    let cells = |line: &str| line.split('\t').map(words::line).collect::<Vec<_>>().join("\t");
    text.split('\n').map(cells).collect::<Vec<_>>().join("\n")
}

/// Later lines are indented, so that a name with a line break cannot pose as another message.
pub fn message(text: &str) -> String {
    printable(text).replace('\n', "\n  ")
}

fn unstyled(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

fn to_stderr(text: &str) {
    HAS_SPOKEN.store(true, Relaxed);
    // Nowhere is left to report a failure to.
    let _ = anstream::stderr().write_all(text.as_bytes());
}
