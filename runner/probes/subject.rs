//! The process that is probed.

use std::path::PathBuf;

use crate::host::Surroundings;
use crate::plan::Builtin;

#[derive(Clone)]
pub struct Subject {
    pub program: PathBuf,
    pub builtin: Option<Builtin>,
    pub surroundings: Surroundings,
    /// For a service, a number that no other service running at the same time has.
    pub service: Option<usize>,
}
