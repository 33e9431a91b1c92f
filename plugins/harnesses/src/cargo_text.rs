//! What `cargo bench` prints. One run of it can hold the lines of both libtest and criterion.

use runner_sdk::Result;

use crate::suite::Suite;
use crate::{criterion, libtest};

/// Returns the format that it found.
pub fn read(text: &str, suite: &mut Suite) -> Result<Option<&'static str>> {
    // criterion ends a line of progress with a carriage return, so as to write over it.
    let lines = Vec::from_iter(text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()));
    let is_libtest = libtest::read(&lines, suite)?;
    let is_criterion = criterion::read_lines(&lines, suite)?;
    Ok(is_criterion.then_some(criterion::FORMAT).or(is_libtest.then_some(libtest::FORMAT)))
}
