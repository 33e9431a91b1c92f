//! Everything that is printed: reports on standard output, and all else on standard error.

use std::fmt::Write as _;
use std::io::{ErrorKind, Write as _};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use unicode_width::UnicodeWidthStr;

use crate::format::{Warning, words};
use crate::problem::{Location, Problem};

const ERROR: Style = AnsiColor::Red.on_default().bold();
const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const HELP: Style = AnsiColor::Cyan.on_default().bold();
const GUTTER: Style = AnsiColor::Blue.on_default().bold();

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
    let mut text = format!("{WARNING}warning:{WARNING:#} {}\n", message(&warning.message));
    if let Some(advice) = &warning.advice {
        let _ = writeln!(text, "{HELP}help:{HELP:#} {}", message(advice));
    }
    to_stderr(&text);
}

pub fn error(error: &anyhow::Error) {
    let problem = Problem::of(error);
    let mut text = format!("{ERROR}error:{ERROR:#} {}\n", message(&problem.message));
    if let Some(location) = &problem.location {
        text += &snippet(location);
    }
    for line in problem.output.iter().flat_map(|output| output.lines()) {
        let _ = writeln!(text, "  {GUTTER}|{GUTTER:#} {}", printable(&unstyled(line)));
    }
    if let Some(help) = &problem.help {
        let _ = writeln!(text, "{HELP}help:{HELP:#} {}", message(help));
    }
    to_stderr(&text);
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
    // Nowhere is left to report a failure to.
    let _ = anstream::stderr().write_all(text.as_bytes());
}
