//! An error that says what failed, where, and what to do.
//!
//! Code returns `anyhow::Result`. A [`Problem`] anywhere in the chain adds a place, advice and the exit code;
//! any other error counts as a failure of the run.

use std::fmt;

/// An error for the user to act on.
#[derive(Clone, Debug)]
pub struct Problem {
    pub fault: Fault,
    pub message: String,
    pub location: Option<Box<Location>>,
    /// Output that explains the failure, such as the end of a workload's standard error.
    pub output: Option<String>,
    pub help: Option<String>,
}

/// What is to blame, which decides the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The scenario, an input file or the usage.
    Input,
    /// A workload, the host or a plugin.
    Run,
}

/// A place in a text file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: String,
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    /// The whole line.
    pub text: String,
}

impl Problem {
    pub fn input(message: impl Into<String>) -> Self {
        Self { fault: Fault::Input, message: message.into(), location: None, output: None, help: None }
    }

    pub fn run(message: impl Into<String>) -> Self {
        Self { fault: Fault::Run, ..Self::input(message) }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub fn at(self, location: Option<Location>) -> Self {
        Self { location: location.map(Box::new), ..self }
    }

    pub fn output(self, output: &str) -> Self {
        let output = output.trim_end();
        Self { output: (!output.is_empty()).then(|| output.to_owned()), ..self }
    }

    /// Advises the name that `typed` probably meant, or else lists the choices.
    pub fn suggest<S: AsRef<str>>(self, typed: &str, known: impl IntoIterator<Item = S>) -> Self {
        const MOST_LISTED: usize = 20;
        let known: Vec<S> = known.into_iter().collect();
        if let Some(name) = closest(typed, known.iter().map(S::as_ref)) {
            return self.help(format!("did you mean `{name}`?"));
        }
        if known.is_empty() {
            return self;
        }
        let listed: Vec<String> = known.iter().take(MOST_LISTED).map(|name| format!("`{}`", name.as_ref())).collect();
        let more = if known.len() > MOST_LISTED { ", …" } else { "" };
        self.help(format!("choose from {}{more}", listed.join(", ")))
    }
}

/// Advice for running out of something, which any step can do, and which its own advice does not foresee.
pub fn shortage(error: &anyhow::Error) -> Option<&'static str> {
    const SPACE: &str = "free some space on that disk, or use another with `--out DIR` or TMPDIR";
    let message = format!("{error:#}");
    let advice = [(libc::EMFILE, "raise the limit with `ulimit -n`"), (libc::ENOSPC, SPACE), (libc::EDQUOT, SPACE)];
    // The kernel also says ENOSPC when it is out of counters or map entries.
    let applies =
        |errno| errno == libc::EMFILE || message.contains("cannot write") || message.contains("cannot create");
    let named = |errno| message.contains(&std::io::Error::from_raw_os_error(errno).to_string());
    advice.into_iter().find(|(errno, _)| named(*errno) && applies(*errno)).map(|(_, advice)| advice)
}

/// The known name that is within a few slips of `typed`. Case and `_` for `-` are no slips.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |name: &str| name.to_lowercase().replace('_', "-");
    let typed = plain(typed);
    let allowed = (typed.chars().count() / 3).clamp(1, 4);
    known
        .into_iter()
        .filter(|name| name.len().abs_diff(typed.len()) <= allowed)
        .map(|name| (strsim::osa_distance(&typed, &plain(name)), name))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

impl Location {
    pub fn new(file: &str, source: &str, line: usize, column: usize) -> Self {
        let text = source.lines().nth(line.saturating_sub(1)).unwrap_or_default().to_owned();
        Self { file: file.to_owned(), line, column, text }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}
