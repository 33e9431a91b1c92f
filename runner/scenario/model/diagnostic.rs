//! The keys of a diagnostic.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Command, Named};
use crate::scenario::field::{Count, Field, Text, keywords};

/// Something that shows where a workload's time or memory goes, and is kept as a file.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Diagnostic {
    /// A `cpu`, `wait` or `heap` profile, a table of `syscalls`, an execution `trace`, or a file of `perf`. With no
    /// source, the runner makes it: for `perf`, by running `perf record`. A `trace` needs a source.
    #[serde(rename = "type")]
    pub kind: Field<DiagnosticType>,
    /// A source: the address of a server with Go's `/debug/pprof/`.
    pub http: Option<Text>,
    /// A source: words to add to the command, so that the workload writes `{{ file }}`.
    pub args: Option<Command>,
    /// A source: variables that have the workload write `{{ file }}`.
    #[serde(default)]
    pub env: Named<Text>,
    /// Which values of a source's profile to show, such as `inuse_space`. By default, those that fit `type`.
    pub sample_type: Option<Text>,
    /// The flags of `perf record`.
    pub flags: Option<Command>,
    /// How long a server may take to answer, by default 30s, or perf to start or finish, by default 10m.
    pub timeout: Option<Field<Duration>>,
    /// What to sample by, named as a counter is. By default `cycles`, else `cpu-clock`.
    pub event: Option<Text>,
    /// The samples in each second on a CPU. By default, 999.
    pub frequency: Option<Field<Count<1, 100_000>>>,
    /// How much of the stack a sample copies, from 1KiB to 62KiB. By default all 62, if memory can be locked for it.
    pub stack_size: Option<Text>,
    /// A service to observe in place of the workload, while the workload drives it.
    pub target: Option<Text>,
    /// Stop the run if it cannot be collected: before anything runs, if that can be known.
    pub required: Option<Field<bool>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiagnosticType {
    Cpu,
    Wait,
    Heap,
    Syscalls,
    Trace,
    Perf,
}

keywords!(DiagnosticType, "a type of diagnostic", {
    "cpu" => Self::Cpu, "wait" => Self::Wait, "heap" => Self::Heap, "trace" => Self::Trace, "perf" => Self::Perf,
    "syscalls" => Self::Syscalls,
});
