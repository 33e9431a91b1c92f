//! Forwards libbpf's log, and keeps what it says about a failed call.

use std::cell::RefCell;
use std::io;

use libbpf_rs::PrintLevel;

use crate::problem::Problem;

const LOG_LINES: usize = 15;
// libbpf puts the verifier's log between these, and the program's name in quotes before the first.
const VERIFIER_BEGIN: &str = "': -- BEGIN PROG LOAD LOG --\n";
const VERIFIER_END: &str = "-- END PROG LOAD LOG --";

thread_local! {
    static WARNINGS: RefCell<String> = const { RefCell::new(String::new()) };
}

/// A call of libbpf that failed.
pub struct Failure {
    pub error: libbpf_rs::Error,
    /// libbpf sets `errno` on every failure. `error` has one kind for EPERM and EACCES, and none for ESRCH.
    pub errno: io::Error,
    warnings: String,
}

/// Runs `call`, and keeps libbpf's warnings if it fails.
pub fn capture<T>(call: impl FnOnce() -> libbpf_rs::Result<T>) -> Result<T, Failure> {
    let is_logged = log::log_enabled!(target: "libbpf", log::Level::Debug);
    libbpf_rs::set_print(Some((if is_logged { PrintLevel::Debug } else { PrintLevel::Warn }, |level, text| {
        log::debug!(target: "libbpf", "{}", text.trim_start_matches("libbpf: ").trim_end());
        if level == PrintLevel::Warn {
            WARNINGS.with_borrow_mut(|warnings| warnings.push_str(&text));
        }
    })));
    WARNINGS.take();
    call().map_err(|error| Failure { error, errno: io::Error::last_os_error(), warnings: WARNINGS.take() })
}

impl Failure {
    /// `what` is the step that failed.
    pub fn problem(&self, what: &str) -> Problem {
        Problem::run(format!("{what}: {:#}", self.error)).noticing_files(&self.errno)
    }

    /// The program that the verifier refused, if that is what happened.
    pub fn refused_program(&self) -> Option<&str> {
        Some(self.warnings.split_once(VERIFIER_BEGIN)?.0.rsplit_once('\'')?.1)
    }

    /// The last lines of the verifier's log, or else of libbpf's.
    pub fn log_tail(&self) -> String {
        let log = self.warnings.split_once(VERIFIER_BEGIN).map_or(&*self.warnings, |(_, log)| log);
        let log = log.split(VERIFIER_END).next().unwrap_or_default();
        let lines = Vec::from_iter(log.lines().filter(|line| !line.starts_with("processed ")));
        lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
    }
}
