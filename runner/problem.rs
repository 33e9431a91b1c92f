//! An error that says what failed, where, and what to do.
//!
//! Code returns `anyhow::Result`. A [`Problem`] anywhere in the chain adds a place, advice and the exit code;
//! any other error counts as a failure of the run.

use std::io;

/// An error for the user to act on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub fault: Fault,
    pub message: String,
    pub location: Option<Box<Location>>,
    /// Output that explains the failure, such as the end of a workload's standard error.
    pub output: Option<String>,
    pub help: Option<String>,
    /// Files or space ran out. Any step can meet that, and a step's own advice does not foresee it, so `help` stays.
    pub is_shortage: bool,
}

const OUT_OF_FILES: &str = "raise the limit on open files with `ulimit -n`";
const OUT_OF_SPACE: &str = "free some space on that disk, or use another with `--out DIR` or TMPDIR";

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
        let (fault, message) = (Fault::Input, message.into());
        Self { fault, message, location: None, output: None, help: None, is_shortage: false }
    }

    /// A file or folder that the user named cannot be used. `what` is the step that failed.
    pub fn of_file(what: &str, error: &io::Error) -> Self {
        Self::input(format!("{what}: {error}")).noticing_shortage(error)
    }

    /// A system call failed that is not about a file's content. `what` is the step.
    pub fn io(what: &str, error: &io::Error) -> Self {
        Self::run(format!("{what}: {error}")).noticing_files(error)
    }

    /// What any error amounts to, with all its context in the message.
    pub fn of(error: &anyhow::Error) -> Self {
        let inner = error.downcast_ref().cloned().unwrap_or_else(|| Self::run(""));
        let problem = Self { message: format!("{error:#}"), ..inner };
        error.chain().filter_map(|cause| cause.downcast_ref()).fold(problem, Self::noticing_shortage)
    }

    pub fn run(message: impl Into<String>) -> Self {
        Self { fault: Fault::Run, ..Self::input(message) }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        if self.is_shortage { self } else { Self { help: Some(help.into()), ..self } }
    }

    pub fn at(self, location: Option<Location>) -> Self {
        Self { location: location.map(Box::new), ..self }
    }

    /// Puts words before the message, and keeps the fault and the advice.
    pub fn prefixed(self, words: &str) -> Self {
        Self { message: format!("{words} {}", self.message), ..self }
    }

    pub fn output(self, output: &str) -> Self {
        let output = output.trim_end();
        Self { output: (!output.is_empty()).then(|| output.to_owned()), ..self }
    }

    /// Advises the name that `typed` probably meant, or else lists the choices.
    pub fn suggest<S: AsRef<str>>(self, typed: &str, known: impl IntoIterator<Item = S>) -> Self {
        let known: Vec<S> = known.into_iter().collect();
        let choices = listed(known.iter().map(|name| format!("`{}`", name.as_ref())));
        let problem = if known.is_empty() { self } else { self.help(format!("choose from {choices}")) };
        problem.did_you_mean(closest(typed, known.iter().map(S::as_ref)))
    }

    /// Replaces the advice with the name that was probably meant, if there is one.
    pub fn did_you_mean(self, name: Option<&str>) -> Self {
        if let Some(name) = name { self.help(format!("did you mean `{name}`?")) } else { self }
    }

    /// Makes it a shortage if its `cause` is that the process has run out of open files.
    pub fn noticing_files(self, cause: &io::Error) -> Self {
        if cause.raw_os_error() == Some(libc::EMFILE) { self.shortage(OUT_OF_FILES) } else { self }
    }

    /// Only for the error of a file: the kernel also says ENOSPC when it is out of counters or map entries.
    fn noticing_shortage(self, error: &io::Error) -> Self {
        let is_out = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        if is_out { self.shortage(OUT_OF_SPACE) } else { self.noticing_files(error) }
    }

    fn shortage(self, advice: &str) -> Self {
        Self { fault: Fault::Run, help: Some(advice.to_owned()), is_shortage: true, ..self }
    }
}

/// Choices for a message: the first twenty, and an ellipsis if there are more.
pub fn listed(mut choices: impl Iterator<Item = String>) -> String {
    let first = Vec::from_iter(choices.by_ref().take(20)).join(", ");
    if choices.next().is_some() { first + ", …" } else { first }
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
        // Any letter is one slip from any other.
        .filter(|(distance, name)| *distance <= allowed && *distance < name.len().max(typed.len()))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

impl Location {
    pub fn new(file: &str, source: &str, line: usize, column: usize) -> Self {
        let text = source.lines().nth(line.saturating_sub(1)).unwrap_or_default().to_owned();
        Self { file: file.to_owned(), line, column, text }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_suggested_only_if_something_of_it_was_typed() {
        assert_eq!(["m", "N", "ns"].map(|typed| closest(typed, ["n"])), [None, Some("n"), Some("n")]);
    }

    #[test]
    fn a_shortage_is_the_hosts_fault_and_outweighs_a_steps_own_advice() {
        for (errno, fault, help) in [
            (libc::EMFILE, Fault::Run, OUT_OF_FILES),
            (libc::ENOSPC, Fault::Run, OUT_OF_SPACE),
            (libc::EDQUOT, Fault::Run, OUT_OF_SPACE),
            (libc::ENOENT, Fault::Input, "name another"),
        ] {
            let problem = Problem::of_file("cannot save", &io::Error::from_raw_os_error(errno)).help("name another");
            assert_eq!((problem.fault, problem.help.as_deref()), (fault, Some(help)));
        }
        let full = || io::Error::from_raw_os_error(libc::ENOSPC);
        let of = |error: anyhow::Error| Problem::of(&error.context("cannot write")).help;
        assert_eq!(of(full().into()).as_deref(), Some(OUT_OF_SPACE));
        assert_eq!(of(Problem::run(format!("no counter is left: {}", full())).into()), None);
    }
}
