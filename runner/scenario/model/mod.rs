//! The keys of a scenario. The comments on them are the descriptions in its JSON Schema.

mod diagnostic;
mod probe;
mod report;
mod service;
mod source;

use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

pub use diagnostic::*;
pub use probe::*;
pub use report::*;
pub use service::*;
pub use source::*;

use super::field::{Count, Cpus, Field, MapOr, Name, Placed, Share, Short, Text, keywords};
use crate::format::{Better, Order, Statistic, Until};

/// The largest whole number that a JSON reader keeps exactly.
pub const LARGEST: u64 = (1 << 53) - 1;
pub const MOST_ROUNDS: u64 = 1_000_000;

pub type Named<T> = IndexMap<Name, T>;
pub type OneOrMore<T> = Short<T, Vec<T>>;
/// A line to split, or a list of words.
pub type Command = OneOrMore<Text>;
/// One command, or a list of them of which at least one is a list.
pub type Hook = Short<Text, Vec<Command>>;
pub type Axis = MapOr<Range, OneOrMore<Text>>;
pub type Param = Short<Text, RequiredParam>;
pub type Counter = Short<Text, LongCounter>;

/// An experiment: what to run, in which variants, what to measure and how to report it. Only `version` and `workloads`
/// are required. An unknown key is an error, except a top-level one that starts with `x-`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
#[schemars(extend("patternProperties" = {"^x-": true}))]
pub struct Scenario {
    /// The version of this format: 1.
    #[serde(rename = "version")]
    pub _version: Field<Count<1, 1>>,
    /// The name of the experiment and of its result folder. By default, the file's stem.
    pub name: Option<Text>,
    /// The question that the experiment asks.
    pub description: Option<Text>,
    /// Files to build on, from this file's folder and with no `{{ }}`. Later ones override earlier ones. Mappings merge
    /// by key, with the inherited keys first. `null` or a bare `key:` deletes an inherited key, and any other value
    /// replaces it. Anchors and `x-` keys belong to their own file.
    // Loading takes the key out. It is here for the schema, and for the advice on a mistyped key.
    #[serde(rename = "extends")]
    pub _extends: Option<OneOrMore<Name>>,
    /// Globs of the files that `runner pack` adds, from the scenario's folder, with `*`, `?`, `[a-z]` and `**`. A
    /// folder stands for all that is in it. Names that start with a dot must be spelled out. A glob that matches
    /// nothing is an error.
    pub files: Option<OneOrMore<Text>>,
    /// The git repository whose revisions the variants run, and how to build them.
    pub source: Option<SourceCode>,
    /// Values for `{{ }}`, which may refer to each other. A name is an identifier: `my_size`, not `my-size`. A
    /// variant's params override the matrix, which overrides the workload's, which override these. `--set NAME=VALUE`
    /// replaces one.
    #[serde(default)]
    pub params: Named<Param>,
    /// Params with several values, each a list or a range. Every combination is a case. `--set AXIS=V,W` runs only some
    /// values.
    #[serde(default)]
    pub matrix: Named<Axis>,
    /// What to run, by name.
    pub workloads: Named<Workload>,
    /// The ways to run each case, by name. The first is the baseline. With none, there is one named `default`.
    #[serde(default)]
    pub variants: Named<Option<Variant>>,
    /// Servers that the workloads drive, by name. They start in this order, and stop in reverse. With any, no param may
    /// be named `port` or `services`.
    #[serde(default)]
    pub services: Named<Service>,
    /// How often, in what order and where to run. It sees only the top-level params, as `counters`, `metrics`, `checks`
    /// and `reports` do. `rounds`, `warmup` and `settle` also see a case's, and `timeout` a variant's.
    #[serde(default)]
    pub run: Run,
    /// Events to count over the workload's threads and children, by perf's names.
    #[serde(default)]
    pub counters: Vec<Counter>,
    /// Probes that observe every variant, by name. Together they get one execution of their own in each round.
    #[serde(default)]
    pub probes: Named<Probe>,
    /// Profiles of every variant, by name. Each gets an execution of its own.
    #[serde(default)]
    pub diagnostics: Named<Diagnostic>,
    /// `true` names the functions behind each change, from further executions after a case's timed rounds.
    pub explain: Option<Short<Field<bool>, Explain>>,
    /// What the parsed metrics mean.
    #[serde(default)]
    pub metrics: Named<Metric>,
    /// What the verdict, `precision` and checks with no `metric` go by. By default `cpu-time` in lockstep, else
    /// `sec/op` if all of a case's variants have it, else `wall-time`. A name that no case has is an error.
    pub main_metric: Option<Text>,
    /// Limits that make the run a gate. One whose cases or variants `--case` or `--variant` leaves out is skipped with
    /// a warning, unless no check would be left.
    #[serde(default)]
    pub checks: Vec<Placed<Check>>,
    /// The reports to render. By default, `table`. `--plugin`, `--template`, `--option` or `--output` replaces the
    /// list.
    pub reports: Option<Vec<Placed<Report>>>,
}

/// A param with no default.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequiredParam {
    /// `true`: the value must come from `--set`.
    pub required: Field<bool>,
}

/// The values of an axis, from one number to another.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Range {
    /// The first value.
    pub from: Text,
    /// The last value, if a step leads to it.
    pub to: Text,
    /// The distance between two values. It is 1 by default, and required if an end has a fraction.
    pub step: Option<Text>,
}

/// Something to run: a command or a built-in.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Workload {
    /// A list of words, or a line that is split as a shell would. A bare program name is looked up on `PATH`. A param
    /// is always one word, and `{{ flags | safe }}` splices several.
    pub command: Option<Command>,
    /// A built-in workload, in place of `command`.
    pub builtin: Option<Field<BuiltinName>>,
    /// The built-in's settings.
    #[serde(default)]
    pub with: Named<Text>,
    /// Run the command and the hooks with `/bin/sh -c`, whose start is part of the time. Params are quoted to suit the
    /// quotes around them. Where that cannot be done, as after `<<` or between backticks, it is an error.
    pub shell: Option<Field<bool>>,
    /// Environment variables to add.
    #[serde(default)]
    pub env: Named<Text>,
    /// The folder to run in, from the scenario's, which is the default. It must exist before `setup`.
    pub cwd: Option<Text>,
    /// A file to read as standard input, from `cwd`. By default there is no input. A pipe can be read only once, so it
    /// is copied under `TMPDIR` for all executions, unless `prepare` names it or leaves a process running to feed it.
    pub stdin: Option<Text>,
    /// Where standard output goes. `discard`, the default, is `/dev/zero`, since GNU grep and tar skip their work for
    /// `dev-null`. `pipe` is emptied by the runner, and `inherit` is its own. A `parse` with no `file` needs the pipe.
    pub stdout: Option<Short<Field<Stdout>, StdoutFile>>,
    /// Where standard error goes. By default `pipe`, whose last 4 KiB a failure shows. Writing to it is part of the
    /// time. `inherit` is the runner's own.
    pub stderr: Option<Field<Stderr>>,
    /// Before timing, check that every variant prints the very bytes that the baseline prints, and that the baseline
    /// prints them twice. Else the run ends with exit code 3. Standard error and files are not compared. Each variant
    /// has another `{{ tmp }}` and other ports, so it must not print those.
    pub same_output: Option<Field<bool>>,
    /// The account to run as. By default, the one who ran `runner` or `sudo runner`. With a built-in, it is for the
    /// hooks alone.
    pub user: Option<Text>,
    /// Runs once for each case and variant. All variants' run before the first round, so each must build into a place
    /// of its own, such as `{{ tmp }}`. A list of lists is several commands.
    pub setup: Option<Hook>,
    /// Runs before every execution, warm-ups too.
    pub prepare: Option<Hook>,
    /// Runs after every execution, even one that failed.
    pub conclude: Option<Hook>,
    /// Runs once for each case and variant, at the end, even after a failure or a signal. A daemon that a hook started
    /// is killed after it.
    pub cleanup: Option<Hook>,
    /// The exit codes that count as success. By default, 0.
    pub exit_codes: Option<OneOrMore<Field<Count<0, 255>>>>,
    /// The operations in one execution. Adds the metric `sec/op`, the wall time of each.
    pub ops: Option<Field<Count<1, LARGEST>>>,
    /// How to read metrics or benchmarks from standard output. Colour codes are ignored, and finding nothing is an
    /// error. `json` takes the numbers of the object that ends the output, by their paths, as in `latency.p99`. A
    /// number in a list, or in an object with over 100, counts only if `metrics` names it, as in `jobs.0.iops`. A
    /// `null` is missing, and so is a number that the first execution printed and a later one does not. The other
    /// formats are those of benchmark harnesses, which `auto` tells apart.
    pub parse: Option<Short<Field<OutputFormat>, LongParse>>,
    /// A main metric in place of the top-level one.
    pub main_metric: Option<Text>,
    /// Params for this workload alone.
    #[serde(default)]
    pub params: Named<Param>,
    /// More axes for this workload alone.
    #[serde(default)]
    pub matrix: Named<Axis>,
    /// Variants in place of the top-level ones.
    #[serde(default)]
    pub variants: Named<Option<Variant>>,
    /// Settings in place of the top-level ones.
    #[serde(default)]
    pub run: WorkloadRun,
}

/// Standard output to a file.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StdoutFile {
    /// The file, from the workload's folder. It is emptied before each execution's clock starts.
    pub file: Text,
}

/// `parse` in its long form: one of `regex`, `format` and `plugin`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LongParse {
    /// A regular expression for each metric, in which `^` and `$` match at each line. With no match the metric is
    /// missing. The first group of the last match holds a number, or one with a unit: `136us`, `64KiB`, `1.5MB/s` or
    /// `45.2k`. `MB` is 1000², or 1024² if the metric's `unit` is binary.
    pub regex: Option<Named<Text>>,
    /// A built-in format.
    pub format: Option<Field<OutputFormat>>,
    /// The path of a parser's `.wasm` file. It sees only the top-level params, as `sha256` and `options` do.
    pub plugin: Option<Text>,
    /// The digest that the plugin must have.
    pub sha256: Option<Text>,
    /// The plugin's options.
    #[serde(default)]
    pub options: Named<OptionValue>,
    /// A file or a folder to read in place of standard output, from the workload's folder. Every execution must write
    /// it anew, and the runner never removes it. Of a folder, only the files that the execution wrote are read. A name
    /// that ends in `.gz` is unpacked.
    pub file: Option<Text>,
}

/// A named way to run a case.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Variant {
    /// Anything that git resolves to a commit, to be built at `{{ source_dir }}`. By default that is the working tree,
    /// as it is.
    pub revision: Option<Text>,
    /// Params that override all others. `--set VARIANT.NAME=VALUE` replaces one. A plain `--set` of such a param is an
    /// error, since it would compare a thing with itself.
    #[serde(default)]
    pub params: Named<Param>,
    /// Environment variables to add, for the workload and the services.
    #[serde(default)]
    pub env: Named<Text>,
    /// A command in place of the workload's.
    pub command: Option<Command>,
    /// A `setup` in place of the workload's.
    pub setup: Option<Hook>,
    /// A `prepare` in place of the workload's.
    pub prepare: Option<Hook>,
    /// A `conclude` in place of the workload's.
    pub conclude: Option<Hook>,
    /// A `cleanup` in place of the workload's.
    pub cleanup: Option<Hook>,
    /// Settings that override those of the workload's built-in.
    #[serde(default)]
    pub with: Named<Text>,
    /// Probes that are attached while the variant is timed, so that their cost is measured.
    #[serde(default)]
    pub probes: Named<Probe>,
}

/// How often, in what order and where to run.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Run {
    /// The samples of each variant. By default at least 10, as many as the checks need, then until `max-time`. With
    /// `precision` or `until` it is the least number. `--rounds` overrides all three.
    pub rounds: Option<Field<Count<1, MOST_ROUNDS>>>,
    /// The fewest rounds, in place of 10. Checks, `precision` and `until` may need more.
    pub min_rounds: Option<Field<Count<1, MOST_ROUNDS>>>,
    /// The most rounds, however much time is left.
    pub max_rounds: Option<Field<Count<1, MOST_ROUNDS>>>,
    /// The unrecorded rounds before the first. By default, 1.
    pub warmup: Option<Field<Count<0, MOST_ROUNDS>>>,
    /// Unrecorded executions of a variant right before each of its samples, so that no sample pays for what another
    /// variant did. If neither this nor the rounds are fixed, the runner tries 1 and then 4 once it finds carry-over.
    pub settle: Option<Field<Count<0, MOST_ROUNDS>>>,
    /// The longest that one execution may take. Past it, the whole process tree is killed. By default there is no
    /// limit.
    pub timeout: Option<Field<Duration>>,
    /// What a workload's failure or timeout does. `stop`, the default, ends the run with exit code 3. `missing` records
    /// the sample as missing and goes on. `ignore` does that for a timeout, and times a failure like any other
    /// execution. A hook or a service that fails, a program that cannot start, output that cannot be parsed, and a
    /// failure during `same-output` always end the run.
    pub on_failure: Option<Field<OnFailure>>,
    /// `interleaved`, the default, shuffles the variants in each round. `sequential` runs each from `setup` to
    /// `cleanup` before the next. `lockstep` runs them at once on one CPU, which shows far smaller changes in CPU time.
    pub order: Option<Field<Order>>,
    /// Fixes the shuffle. By default it is random, and recorded.
    pub seed: Option<Field<Count<0, { u64::MAX }>>>,
    /// The CPUs to pin the workload to, such as `2`, `[2, 3]` or `2-5`. The runner moves to the others. Hooks are not
    /// pinned.
    pub cpus: Option<OneOrMore<Field<Cpus>>>,
    /// Add rounds until the interval of the main metric's change has this half-width, such as `1%`. For a lone variant
    /// it is the median's interval.
    pub precision: Option<Field<Share>>,
    /// `decided` goes on until every check passes or fails, or with no check until the verdict is clear.
    pub until: Option<Field<Until>>,
    /// The time after which a case adds no rounds beyond those that it needs: by default 3s, or 60s with `precision` or
    /// `until`.
    pub max_time: Option<Field<Duration>>,
    /// `apart`, the default, gives top-level probes and diagnostics executions of their own. `together` attaches them
    /// to the timed one, which saves executions and disturbs the times.
    pub observe: Option<Field<Observe>>,
    /// `level`, the default, brings the files in which variants differ into the page cache in one way. `keep` leaves
    /// them, as for a cache that `setup` has emptied. One that `prepare` or `conclude` empties stays empty either way.
    pub page_cache: Option<Field<PageCache>>,
}

/// How changes are explained.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Explain {
    /// The time after which a case's explanation adds no further rounds. By default, 10s.
    pub max_time: Option<Field<Duration>>,
}

/// The settings of `run` that one workload can have for itself.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct WorkloadRun {
    /// The samples of each variant.
    pub rounds: Option<Field<Count<1, MOST_ROUNDS>>>,
    /// The unrecorded rounds before the first.
    pub warmup: Option<Field<Count<0, MOST_ROUNDS>>>,
    /// Unrecorded executions of a variant right before each of its samples.
    pub settle: Option<Field<Count<0, MOST_ROUNDS>>>,
    /// The longest that one execution may take.
    pub timeout: Option<Field<Duration>>,
    /// What a failure or a timeout does.
    pub on_failure: Option<Field<OnFailure>>,
}

/// A counter in its long form.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LongCounter {
    /// One event.
    pub event: Option<Text>,
    /// Events that are scheduled as one, so that their ratios hold. If they do not fit the free counters, all are
    /// missing. One that the host lacks is left out.
    pub group: Option<Vec<Text>>,
    /// Stop before anything runs if this host cannot count it.
    pub required: Option<Field<bool>>,
}

/// What a parsed metric means.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Metric {
    /// The unit that the workload prints it in, by default that of its first value. Times are stored as seconds and
    /// sizes as bytes.
    pub unit: Option<Text>,
    /// The direction of an improvement. With none, the metric gets no verdict and cannot take `max-regression`.
    pub better: Option<Field<Better>>,
}

/// Limits on one metric: at least one of `max-regression`, `max` and `min`. It skips the cases that lack its metric.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Check {
    /// The metric. By default, each case's main metric.
    pub metric: Option<Text>,
    /// A glob that narrows the check to some cases. `*` crosses `/`, and `?` is one character.
    pub case: Option<Text>,
    /// A glob that narrows the check to some variants.
    pub variant: Option<Text>,
    /// The figure that the limit is on: `median`, the default, `mean`, or a percentile such as `p90`. Where higher is
    /// better, the bad runs are in `p10`.
    pub of: Option<Field<Statistic>>,
    /// The largest worsening against the first variant, or with `--baseline` against the namesake in that record. Where
    /// higher is better, `5%` is a fall of 5%.
    pub max_regression: Option<Field<Share>>,
    /// The largest value of each variant, with its unit: `2ms`, `64MiB`. On a counter other than a clock it is a plain
    /// number.
    pub max: Option<Text>,
    /// The smallest value of each variant, written as for `max`.
    pub min: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuiltinName {
    Usleep,
    Call,
    BpfMapFill,
    Kallsyms,
    Symbolize,
    Idle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Deserialize)]
pub enum FillMethod {
    Each,
    Batch,
    Mmap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Deserialize)]
pub enum Instruction {
    Nop,
    Push,
    Ret,
}

#[derive(Clone, Copy, Debug)]
pub enum OutputFormat {
    Gobench,
    Json,
    /// One that the built-in parser plugin reads, or `auto`.
    Harness(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Observe {
    Apart,
    Together,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    Stop,
    Missing,
    Ignore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageCache {
    Level,
    Keep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stderr {
    Pipe,
    Inherit,
}

/// Where a workload's standard output goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stdout {
    Discard,
    DevNull,
    Pipe,
    Inherit,
    File(PathBuf),
}

impl Stdout {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Discard => "discard",
            Self::DevNull => "dev-null",
            Self::Pipe => "pipe",
            Self::Inherit => "inherit",
            Self::File(_) => "file",
        }
    }
}

keywords!(Stdout, "a place for output; for a file write `{file: PATH}`", {
    "discard" => Self::Discard,
    "dev-null" => Self::DevNull,
    "pipe" => Self::Pipe,
    "inherit" => Self::Inherit,
});
keywords!(Stderr, "a place for standard error", {"pipe" => Self::Pipe, "inherit" => Self::Inherit});
keywords!(BuiltinName, "a built-in workload", {
    "usleep" => Self::Usleep,
    "call" => Self::Call,
    "bpf-map-fill" => Self::BpfMapFill,
    "kallsyms" => Self::Kallsyms,
    "symbolize" => Self::Symbolize,
    "idle" => Self::Idle,
});
keywords!(FillMethod, "a way to fill a map", {"each" => Self::Each, "batch" => Self::Batch, "mmap" => Self::Mmap});
keywords!(Instruction, "an instruction of `call`", {"nop" => Self::Nop, "push" => Self::Push, "ret" => Self::Ret});
keywords!(OutputFormat, "a format; for patterns write `{regex: {NAME: PATTERN}}`", {
    "gobench" => Self::Gobench,
    "json" => Self::Json,
    "google-benchmark" => Self::Harness("google-benchmark"),
    "criterion" => Self::Harness("criterion"),
    "libtest" => Self::Harness("libtest"),
    "pytest-benchmark" => Self::Harness("pytest-benchmark"),
    "pyperf" => Self::Harness("pyperf"),
    "jmh" => Self::Harness("jmh"),
    "auto" => Self::Harness("auto"),
});
keywords!(PageCache, "a way to treat the page cache", {"level" => Self::Level, "keep" => Self::Keep});
keywords!(Observe, "a way to observe", {"apart" => Self::Apart, "together" => Self::Together});
keywords!(OnFailure, "a way to treat a failure", {
    "stop" => Self::Stop,
    "missing" => Self::Missing,
    "ignore" => Self::Ignore,
});
