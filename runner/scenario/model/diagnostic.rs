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
    /// source, the runner makes it, but a `trace` needs one. `trace` and `perf` are taken in the first round only, and
    /// a `trace` adds the metric `trace-bytes`.
    #[serde(rename = "type")]
    pub kind: Field<DiagnosticType>,
    /// A source for `cpu`, `heap` and `trace`: the address of a server with Go's `net/http/pprof`. `/debug/pprof/` is
    /// added unless the path has a folder `pprof`. There is no TLS, proxy or redirect. A heap's `alloc_*` is what the
    /// execution added, and its `inuse_*` is from each process's last snapshot.
    pub http: Option<Text>,
    /// A source: words to add to the end of the command, so that the workload writes `{{ file }}`. Every file whose
    /// path starts with that is taken and summed, so each process can write `{{ file }}.PID` once. Two traces are an
    /// error. Empty files and links count as none. A service cannot be the writer.
    pub args: Option<Command>,
    /// A source: variables that have the workload write `{{ file }}`.
    #[serde(default)]
    pub env: Named<Text>,
    /// Which values of a source's profile to show, such as `inuse_space`. By default `cpu` or `alloc_space`, or the
    /// nearest that it has. The saved file keeps them all.
    pub sample_type: Option<Text>,
    /// The flags of `perf record`, which must be 5.12 or later. Since it may run as root, they cannot hold a command,
    /// an output, other processes or CPUs, or a program to compile or load. It runs in a temporary folder, so give
    /// files by absolute paths.
    pub flags: Option<Command>,
    /// How long a server may take to answer, by default 30s, or perf to start or finish, by default 10m.
    pub timeout: Option<Field<Duration>>,
    /// What to sample by, named as a counter is. By default `cycles`, else `cpu-clock`. Those give CPU time. Any other,
    /// such as `page-faults` or `cycles:u`, gives estimated counts, in which the end of a burst is charged to whatever
    /// has the next event.
    pub event: Option<Text>,
    /// The samples in each second on a CPU. By default, 999. It is a mean: each execution gets its own, from 0.55 to
    /// 1.65 times this, so that the rounds sample different moments.
    pub frequency: Option<Field<Count<1, 100_000>>>,
    /// How much of the stack a sample copies, from 1KiB to 62KiB. By default 62KiB, or down to 16KiB where little
    /// memory may be locked.
    pub stack_size: Option<Text>,
    /// A service to observe in place of the workload, while the workload drives it. The runner's own `heap` cannot take
    /// one.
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
