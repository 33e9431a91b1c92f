//! Why a variant differs from its baseline: what the runner observed, and the causes that the analysis finds in it.

use serde::{Deserialize, Serialize};

use super::{Map, is_default};

/// Why one variant takes more or less time than its baseline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Explanation {
    /// The case's name.
    pub case: String,
    /// The variant that is compared against.
    pub baseline: String,
    /// The variant that is compared.
    pub variant: String,
    /// The metric whose change it explains. All its figures are seconds of that metric.
    pub metric: String,
    /// The difference that the timed rounds found.
    pub delta: f64,
    /// The part of `delta` that is waiting and not computing, where that is known.
    pub waiting: Option<f64>,
    /// Largest first. They do not overlap, and one may have the other sign than `delta`.
    pub causes: Vec<Cause>,
    /// `delta` less that of all causes.
    pub unexplained: f64,
    /// What kept the runner from seeing more, each in one sentence.
    #[serde(skip_serializing_if = "is_default")]
    pub notes: Vec<String>,
}

/// A function whose time has changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Cause {
    /// Whether it computes or waits.
    pub kind: CauseKind,
    /// The deepest function of the user's own program whose inclusive time holds the change.
    pub function: String,
    /// Its source file.
    pub file: Option<String>,
    /// The line of that file at which most of the change is spent.
    pub line: Option<u32>,
    /// The function of a library or the kernel in which that time ends up, unless it is spent in `function` itself.
    pub via: Option<String>,
    /// The difference in its time.
    pub delta: f64,
    /// The lower end of the difference's 95% interval.
    pub low: f64,
    /// The upper end of the difference's 95% interval.
    pub high: f64,
    /// The counts that have changed with it.
    #[serde(skip_serializing_if = "is_default")]
    pub evidence: Vec<Evidence>,
}

/// How a thread spends time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum CauseKind {
    /// On a CPU, in user mode or in the kernel.
    #[default]
    Cpu,
    /// Off the CPU.
    Wait,
    /// One that is newer than this SDK.
    #[cfg(not(schema))]
    #[serde(other)]
    Unknown,
}

/// A count of the whole workload in one execution, in both variants.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Evidence {
    /// What was counted, in the plural: `fsync calls`, `allocations` or `page faults`.
    pub what: String,
    /// The baseline's count.
    pub before: f64,
    /// The variant's count.
    pub after: f64,
}

/// Where one variant's time went in the untimed executions that explain a change. The n-th executions of a case's
/// variants ran one after the other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Observation {
    /// The case's name.
    pub case: String,
    /// The variant's name.
    pub variant: String,
    /// `wall-time` if it holds the time that delayed the end, `cpu-time` if all time on a CPU, or `sec/op` if the time in
    /// the user's functions while a harness ran this benchmark alone.
    pub metric: String,
    /// That time in each execution, whether a stack holds it or not.
    pub totals: Vec<f64>,
    /// The part of each total that was spent off the CPU.
    pub waits: Vec<f64>,
    /// For `sec/op`, what the harness printed in each execution. The stacks tell the shares of that.
    #[serde(skip_serializing_if = "is_default")]
    pub results: Vec<f64>,
    /// The functions that the stacks refer to.
    pub functions: Vec<ObservedFunction>,
    /// The stacks that hold most of the time.
    pub stacks: Vec<ObservedStack>,
    /// The counts of one execution, by their names in an [`Evidence`].
    pub counts: Map<f64>,
    /// What kept the runner from seeing more, each in one sentence.
    #[serde(skip_serializing_if = "is_default")]
    pub notes: Vec<String>,
}

/// A function of the user's own program.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct ObservedFunction {
    /// Its demangled name.
    pub name: String,
    /// Its source file.
    #[serde(skip_serializing_if = "is_default")]
    pub file: Option<String>,
}

/// A chain of calls in the user's own program, and the time at its end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct ObservedStack {
    /// Whether the time was spent computing or waiting.
    pub kind: CauseKind,
    /// Positions in `functions`, outermost first. A recursion appears once.
    pub frames: Vec<usize>,
    /// For each frame, the line at which it spent most of this time, or 0.
    pub lines: Vec<u32>,
    /// The function of a library or the kernel that the last frame had called.
    #[serde(skip_serializing_if = "is_default")]
    pub via: Option<String>,
    /// What it did there, by the name of a count of the observation.
    #[serde(skip_serializing_if = "is_default")]
    pub activity: Option<String>,
    /// The seconds in each execution.
    pub values: Vec<f64>,
}
