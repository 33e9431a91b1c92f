//! What is known to be amiss with a place before anything runs.

use crate::format::WarningKind;

#[derive(Clone, Debug)]
pub struct Caveat {
    pub kind: WarningKind,
    /// The warning's message, after the probe's name.
    pub what: String,
    pub advice: &'static str,
}
