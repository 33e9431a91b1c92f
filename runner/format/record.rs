//! `record.json`: everything that a run measured. Times are seconds and sizes are bytes.

use serde::{Deserialize, Serialize};

use super::{
    Artifact, Binary, Bisect, Check, Conditions, Host, Map, Observation, Probe, Revision, Sample, Shard, Shards,
    Warning, is_default,
};

/// The metric that every process has.
pub const WALL_TIME: &str = "wall-time";
/// The user and system time of a whole process tree, unless the scenario has a metric of its own by this name.
pub const CPU_TIME: &str = "cpu-time";
/// A process's CPU time in user mode.
pub const USER_TIME: &str = "user-time";
/// A process's CPU time in the kernel.
pub const SYSTEM_TIME: &str = "system-time";
/// The time of one operation. It is the main metric of a case that has it.
pub const SEC_PER_OP: &str = "sec/op";
/// The counter of the instructions that Valgrind has executed for a process tree.
pub const SIMULATED_INSTRUCTIONS: &str = "simulated-instructions";
/// The [`Case::format`] of a Go benchmark.
#[doc(hidden)]
pub const GOBENCH: &str = "gobench";
/// The key of [`Variant::settings`] that says where standard output went.
#[doc(hidden)]
pub const STDOUT_SETTING: &str = "stdout";
/// The key of [`Variant::settings`] that has the bytes of standard input.
#[doc(hidden)]
pub const STDIN_SIZE_SETTING: &str = "stdin-size";

/// Everything that a run measured, with the scenario and the host's facts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Record {
    /// The version of this format.
    pub version: u32,
    /// How the run ended.
    pub status: Status,
    /// Why the run failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// The experiment.
    #[serde(default)]
    pub scenario: ScenarioInfo,
    /// How the experiment was carried out.
    #[serde(default)]
    pub run: RunInfo,
    /// The machine that it ran on. Of several, it has the facts that they share.
    #[serde(default)]
    pub host: Host,
    /// The machines of a run that was merged from shards or resumed elsewhere, by the names that its samples give.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hosts: Map<Host>,
    /// The part of a run that this record is, with `--shard`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shard: Option<Shard>,
    /// The parts that it was merged from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shards: Option<Shards>,
    /// What each metric means.
    #[serde(default)]
    pub metrics: Map<Metric>,
    /// The cases and their variants in report order. One that is not listed takes its place from its first sample.
    #[serde(default)]
    pub cases: Vec<Case>,
    /// The samples, in the order in which they ran.
    pub samples: Vec<Sample>,
    /// The files that diagnostics produced.
    #[serde(default)]
    pub artifacts: Vec<Artifact>,
    /// With `explain`, where the time went in the variants that differ, and in their baselines.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observations: Vec<Observation>,
    /// What else went on in the host while each case ran.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Conditions>,
    /// What went amiss while measuring or reading.
    #[serde(default)]
    pub warnings: Vec<Warning>,
    /// The inputs of `runner compare` or `runner history`. Empty for a run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Vec<Input>,
    /// The earlier run that `--baseline` named, copied so that this record stands alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub baseline: Option<Baseline>,
    /// What `runner bisect` found. The samples are then those of its last measurement.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bisect: Option<Bisect>,
}

#[cfg(schema)]
impl Record {
    /// Whether it is a shard that has only some of each case's rounds.
    pub fn has_share_of_rounds(&self) -> bool {
        self.shard.as_ref().is_some_and(|shard| shard.split == super::Split::Rounds && shard.count > 1)
    }

    /// Whether its only execution was cut short, and left profiles but no sample.
    pub fn has_only_profiles(&self) -> bool {
        self.samples.is_empty() && self.artifacts.iter().any(|artifact| artifact.sampling.is_some())
    }
}

/// How a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// Every case ran all its rounds.
    #[default]
    Complete,
    /// A signal ended the run.
    Interrupted,
    /// A workload, a hook or the host failed.
    Failed,
}

/// What the scenario said.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct ScenarioInfo {
    /// The scenario's name.
    pub name: String,
    /// The path of its file, as it was given. `runner bench` and a pack have none.
    #[serde(skip_serializing_if = "is_default")]
    pub file: Option<String>,
    /// The question that it asks.
    #[serde(skip_serializing_if = "is_default")]
    pub description: Option<String>,
    /// The top-level params, after `--set` and with their templates left as written.
    pub params: Map<String>,
    /// The values of `--set`, as they were given.
    #[serde(skip_serializing_if = "is_default")]
    pub set: Vec<String>,
    /// The values of `--variant`.
    #[serde(skip_serializing_if = "is_default")]
    pub variant_globs: Vec<String>,
    /// The limits that make the run a gate.
    pub checks: Vec<Check>,
    /// What the verdict and checks with no metric go by, in the cases that have it and name none of their own.
    #[serde(skip_serializing_if = "is_default")]
    pub main_metric: Option<String>,
    /// The metrics of the workload's counters, which tells them from those that it printed.
    #[serde(skip_serializing_if = "is_default")]
    pub counters: Option<Vec<String>>,
}

/// How a run was carried out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct RunInfo {
    /// The version of `runner` that measured.
    #[serde(skip_serializing_if = "is_default")]
    pub runner_version: Option<String>,
    /// When the run started, in RFC 3339 and UTC.
    #[serde(skip_serializing_if = "is_default")]
    pub started: Option<String>,
    /// How long the run took, or the longest of its shards.
    #[serde(skip_serializing_if = "is_default")]
    pub duration: Option<f64>,
    /// The order of the executions, which decides the statistical test.
    pub order: Order,
    /// The seed that shuffled the rounds.
    #[serde(skip_serializing_if = "is_default")]
    pub seed: Option<u64>,
    /// The unrecorded rounds before each case's first.
    #[serde(skip_serializing_if = "is_default")]
    pub warmup: Option<u32>,
    /// The half-width, as a fraction, that the run aimed for in the interval of the main metric's change.
    #[serde(skip_serializing_if = "is_default")]
    pub precision: Option<f64>,
    /// What ended each case before its time was up. The intervals and p-values allow for it.
    #[serde(skip_serializing_if = "is_default")]
    pub until: Option<Until>,
    /// The CPUs that workloads were pinned to.
    #[serde(skip_serializing_if = "is_default")]
    pub cpus: Vec<usize>,
    /// Whether an inconclusive check fails the run.
    #[serde(skip_serializing_if = "is_default")]
    pub strict: bool,
    /// The flags of `runner run` that decide what it does, which `--resume` takes over.
    #[serde(skip_serializing_if = "is_default")]
    pub flags: Vec<String>,
    /// A hash of the scenario, its params and those flags, by which the parts of one run are known.
    #[serde(skip_serializing_if = "is_default")]
    pub plan_digest: Option<String>,
}

/// The order in which a case's variants run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Order {
    /// Each round runs every variant once, shuffled. Variants are compared round against round.
    #[default]
    Interleaved,
    /// All rounds of one variant run before the next variant's. Drift can then pose as a difference.
    Sequential,
    /// Most rounds run all variants at once on one CPU. The others are interleaved, and are their check.
    Lockstep,
    /// One that is newer than this SDK.
    #[cfg(not(schema))]
    #[serde(other)]
    Unknown,
}

/// What a case adds rounds for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Until {
    /// Every check passes or fails, or with no check the verdict is clear.
    Decided,
    /// One that is newer than this SDK.
    #[cfg(not(schema))]
    #[serde(other)]
    Unknown,
}

/// What a metric means.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Metric {
    /// `s` for seconds, `B` for bytes, `B/s`, `count`, or any other text. Empty when unknown.
    pub unit: String,
    /// The direction of an improvement. A metric with none gets no verdict.
    pub better: Option<Better>,
    /// The metric has no noise, such as a file's size, so that any difference is real.
    #[serde(skip_serializing_if = "is_default")]
    pub exact: bool,
}

/// The direction of an improvement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Better {
    /// Less is better, as for a time.
    Lower,
    /// More is better, as for a throughput.
    Higher,
}

/// A workload with one combination of the matrix: a row of the report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Case {
    /// A name such as `compress/level=9`.
    pub name: String,
    /// For a suite's benchmark, the case whose process ran it.
    #[serde(skip_serializing_if = "is_default")]
    pub parent: Option<String>,
    /// For a suite's benchmark, the format that its results were found in, such as `gobench` or `jmh`.
    #[serde(skip_serializing_if = "is_default")]
    pub format: Option<String>,
    /// For a Go benchmark, its package.
    #[serde(skip_serializing_if = "is_default")]
    pub package: Option<String>,
    /// The value of each axis of the matrix.
    #[serde(skip_serializing_if = "is_default")]
    pub matrix: Map<String>,
    /// The `main-metric` of its workload. A suite's benchmark has that of its parent.
    #[serde(skip_serializing_if = "is_default")]
    pub main_metric: Option<String>,
    /// The variants in their order. The first is the baseline.
    pub variants: Vec<Variant>,
}

/// A named way to run a case: a column of the report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Variant {
    /// The variant's name.
    pub name: String,
    /// The command or the built-in's name, with its templates left as written.
    #[serde(skip_serializing_if = "is_default")]
    pub command: Option<String>,
    /// The params that differ from the top-level ones, with their templates left as written.
    #[serde(skip_serializing_if = "is_default")]
    pub params: Map<String>,
    /// What else it ran with, by the scenario's keys, such as `stdin`, `cwd`, `prepare` and `env.NAME`, with templates
    /// left as written. `stdin-size` is in bytes. Empty if the release that measured did not keep this.
    #[serde(skip_serializing_if = "is_default")]
    pub settings: Map<String>,
    /// The operations in one execution.
    #[serde(skip_serializing_if = "is_default")]
    pub ops: Option<u64>,
    /// The unrecorded executions right before each of its samples.
    #[serde(skip_serializing_if = "is_default")]
    pub settle: u32,
    /// The program that ran. With a shell, it is the script's first program outside the system's folders, or else its
    /// first other than `cat`. It is the shell only if none can be found.
    #[serde(skip_serializing_if = "is_default")]
    pub binary: Option<Binary>,
    /// The commit that it measured, where there is one.
    #[serde(skip_serializing_if = "is_default")]
    pub revision: Option<Revision>,
    /// The probes that were attached while it was timed, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub probes: Map<Probe>,
    /// The probes that had an execution of their own, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub observers: Map<Probe>,
    /// The servers that it drove, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub services: Map<Service>,
}

/// A server that the workload drove.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Service {
    /// The command, with its templates left as written. Empty for a process that already ran.
    pub command: String,
    /// The id of the process, if it already ran and was only observed.
    #[serde(skip_serializing_if = "is_default")]
    pub pid: Option<u32>,
    /// The file that named that process, as it was written.
    #[serde(skip_serializing_if = "is_default")]
    pub pidfile: Option<String>,
    /// `round` if each sample had a fresh process, or `never`.
    pub restart: String,
    /// The program that ran.
    #[serde(skip_serializing_if = "is_default")]
    pub binary: Option<Binary>,
}

/// One input of `runner compare` or `runner history`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Input {
    /// The name by which reports know it.
    pub label: String,
    /// The path as it was given.
    pub path: String,
    /// `record`, `gobench`, `hyperfine`, or the format that a parser found, such as `jmh`.
    #[cfg_attr(schema, schemars(with = "String"))]
    pub format: Format,
    /// The configuration lines of Go benchmark text that hold for all its results, such as `goos`, or a parser's `config`.
    pub config: Map<String>,
    /// The machine of a record.
    pub host: Option<Host>,
    /// For `runner history`, the commit that it measured.
    #[serde(skip_serializing_if = "is_default")]
    pub revision: Option<Revision>,
    /// For `runner history`, when it was measured.
    #[serde(skip_serializing_if = "is_default")]
    pub started: Option<String>,
}

/// The SDK was released with text in [`Input::format`], so only the runner has the enum there.
#[cfg(schema)]
type Format = InputFormat;
#[cfg(not(schema))]
type Format = String;

/// What kind of file an input of `runner compare` is.
#[cfg(schema)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InputFormat {
    Record,
    Gobench,
    Hyperfine,
    /// One that a parser found, or that a later version wrote.
    #[serde(untagged)]
    Other(String),
}

#[cfg(schema)]
impl InputFormat {
    pub fn is_parsed(&self) -> bool {
        matches!(self, Self::Other(name) if !name.is_empty())
    }
}

#[cfg(schema)]
impl Default for InputFormat {
    fn default() -> Self {
        Self::Other(String::new())
    }
}

/// An earlier run that each variant is compared with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Baseline {
    /// The path as it was given.
    pub path: String,
    /// When that run started.
    pub started: Option<String>,
    /// The machine that it ran on.
    pub host: Host,
    /// Its samples. The analysis calls their variants `<variant>@baseline`.
    pub samples: Vec<Sample>,
}
