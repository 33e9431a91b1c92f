//! What an address resolves to.

use std::borrow::Cow;
use std::fmt;

use smallvec::{SmallVec, smallvec};

pub type Resolved<'a> = Result<Frames<'a>, Unresolved>;

/// The frames at one address, innermost first and never none: each was inlined into the next. Most
/// addresses have one or two, which then need no allocation.
pub type Frames<'a> = SmallVec<[Frame<'a>; 2]>;

/// Names are borrowed from the binary where it holds them as they are shown, as Go's does.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Frame<'a> {
    /// Demangled.
    pub function: Cow<'a, str>,
    pub file: Option<Cow<'a, str>>,
    pub line: Option<u32>,
}

/// Why an address has no name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unresolved {
    /// The kernel shows this user zeros for its addresses.
    Hidden,
    /// It is in code whose symbols were removed.
    Stripped,
    /// No function contains it: it is data, padding or not mapped.
    Outside,
    /// The process wrote no `/tmp/perf-PID.map`.
    NoJitMap,
    /// The file that would name it cannot be opened. The text names the file.
    Unreadable(String),
    /// A table that would name it makes no sense.
    Corrupt(&'static str),
}

impl<'a> Frame<'a> {
    /// A frame of which only the name is known, as all that there is at an address.
    pub fn alone(function: impl Into<Cow<'a, str>>) -> Frames<'a> {
        smallvec![Self { function: function.into(), file: None, line: None }]
    }
}

impl fmt::Display for Unresolved {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Hidden => "kernel addresses are hidden by kptr_restrict",
            Self::Stripped => "the file is stripped",
            Self::Outside => "outside any function",
            Self::NoJitMap => "the process wrote no perf map",
            Self::Unreadable(why) => why,
            Self::Corrupt(why) => why,
        })
    }
}
