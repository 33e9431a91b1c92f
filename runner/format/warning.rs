//! Warnings, and the kinds of them that this version gives.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The SDK was released with text in this field, so only the runner has the enum there.
#[cfg(schema)]
pub(super) type Kind = WarningKind;
#[cfg(not(schema))]
pub(super) type Kind = String;

/// Something that makes a result less sure, and what to do about it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Warning {
    /// A stable name for the cause, such as `drift` or `missing-counter`.
    #[cfg_attr(schema, schemars(with = "String"))]
    pub kind: Kind,
    /// What happened. It names the case and variant where that matters.
    pub message: String,
    /// What to do about it.
    pub advice: Option<String>,
    /// The case that it concerns, if only one.
    pub case: Option<String>,
    /// The variant that it concerns, if only one.
    pub variant: Option<String>,
    /// The metric that it concerns, if only one.
    pub metric: Option<String>,
}

/// The cause of a warning. It prints as its name in JSON, and can be compared with [`Warning::kind`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum WarningKind {
    /// Ten or more inputs of `compare` differ from one to the next by far more than the intervals within them. A change
    /// within that noise is withheld.
    BetweenRuns,
    /// A variant's program, script, library or data file got other bytes between two samples. Touching it is no change,
    /// and nor is a file that a hook or the workload writes each time.
    BinaryChanged,
    /// Shards that share a case ran different builds of a program.
    BuildsDiffer,
    /// Other work took 25% of the workload's CPUs while tasks waited for one, or the hypervisor took 20% of the time. A
    /// server that is no service of the scenario counts as other work. If it met only one side of an unpaired
    /// comparison, only a result in that side's favour stands.
    BusyHost,
    /// A sample depends on which variant ran before it. It is only a note if the runner could start the case again with
    /// `settle`, and the new samples do not show it.
    CarryOver,
    /// `--case` or `--variant` left out all that a check covers, or `same-output` had nothing to compare.
    CheckSkipped,
    /// A `cleanup` hook failed.
    CleanupFailed,
    /// Two inputs state different configurations, such as a processor or a release of Python.
    ConfigDiffers,
    /// A cgroup's CPU quota stopped the timed executions for 2% of their time. The quota's period then sets the wall
    /// time, and 20% more work can read as 4%: compare `cpu-time`. A quota above the runner's container is noticed from
    /// Linux 6.6 on. One that the workload moves into, as with `docker run`, is not. If it met only one side of an
    /// unpaired comparison, only a result in that side's favour stands.
    CpuThrottled,
    /// The CPUs that the runner may use changed during a case.
    CpusChanged,
    /// A server did not end its trace within `timeout`. What had come is kept, and `trace-bytes` is missing.
    CutOffTrace,
    /// The medians of the first and the last third of a variant's samples differ by 50%, or by 25% if unpaired, with a
    /// significant trend. Beyond 500 samples less is enough, down to 5%.
    Drift,
    /// The run failed, and was then resumed.
    FailedEarlier,
    /// With `on-failure: ignore`, executions that failed were timed. A `max-regression` does not pass if only the
    /// variant failed.
    FailedRuns,
    /// A warm-up failed, and `on-failure` let the run go on.
    FailedWarmup,
    /// A variant has fewer than 6 samples, and so no interval.
    FewSamples,
    /// A heap profile over `http` forced a garbage collection in a process that is then timed, so its times may be too
    /// low.
    ForcedGc,
    /// The host allows fewer samples a second than `frequency` asks for.
    FrequencyLowered,
    /// Go benchmarks were matched although their `-N` suffixes differ.
    GomaxprocsDiffers,
    /// The kernel hides its addresses from this user, so its functions have no names.
    HiddenAddresses,
    /// The two sides differ in processor, CPU count, CPU quota, architecture, kernel, governor, turbo, SMT or
    /// virtualization.
    HostsDiffer,
    /// The hosts that shared a case's rounds saw changes that differ by more than noise, by 1%, and by a quarter of the
    /// change.
    HostsDisagree,
    /// An input, or the run of `--baseline`, did not finish. Its finished samples are used.
    Incomplete,
    /// A check could neither pass nor fail.
    InconclusiveCheck,
    /// Two records differ in more than the program: in arguments, params, `env`, `cwd`, `user`, `with`, `ops`, `cpus`,
    /// probes, `stdin`, `stdout`, hooks other than `cleanup`, or the release of Valgrind. Templates are compared as
    /// written. The runner's own environment and what files hold are not compared.
    InputsDiffer,
    /// The workload's first process ended and left others, which were killed.
    LeftoverProcesses,
    /// Lockstep would mislead for this case, so ordinary rounds decide its verdict and its checks.
    LockstepUnfit,
    /// The kernel had no room for some of a profile's samples. A user without root has less room.
    LostSamples,
    /// Go benchmark text has a line that cannot be read, or a benchmark that failed. The rest is used.
    MalformedLine,
    /// Tasks waited 5% of the time for memory to be reclaimed, swapped in or read in again.
    MemoryPressure,
    /// A counter could not be measured.
    MissingCounter,
    /// A diagnostic could not be collected. After three failures in a row, a variant is not asked again.
    MissingDiagnostic,
    /// A case lacks the metric that `main-metric` names, and goes by its default.
    MissingMainMetric,
    /// A probe could not be attached.
    MissingProbe,
    /// A variant lost samples to failures or timeouts, which take just the slow ones. Each ranks as its worst, and a
    /// verdict stands only if it is against the side that lost them. A check fails if the variant alone lost more than
    /// half.
    MissingSamples,
    /// The workload writes much to standard error, which is part of its time.
    MuchStderr,
    /// Some results lack the key of `--by`, and are left out.
    NoKey,
    /// `cpus` leaves no CPU for the runner.
    NoSpareCpu,
    /// An execution that was to explain a change failed.
    NotExplained,
    /// A pack lacks something that its scenario needs: a file that a command names and `files` does not, one whose path
    /// depends on a required param or the environment, a BPF object that is yet to be built, or a running process.
    NotPacked,
    /// A side's results come from one process, which cannot tell a change from noise. Tables show the change with a
    /// `?`.
    OneProcess,
    /// The baseline or an input lacks a case or a variant that another has.
    OneSided,
    /// Probes or diagnostics cover Go benchmarks that run for a fixed time, so a faster one makes more calls. Pass a
    /// count, as in `-test.benchtime=1000x`.
    OpenBenchtime,
    /// Outliers lift the mean by a third of the median. An outlier is twice the median or more, and 15 median absolute
    /// deviations above it. Only the main metric is examined, and a tenth of the run's series must have them.
    Outliers,
    /// Two builds or copies of one file could not be levelled alike: they are on different kinds of file system,
    /// another process has mapped one, or one is past the limit. The shift is taken to be 30%, or 20 ms if that is
    /// less.
    PageCache,
    /// A parser plugin has something to say about its input.
    Parser,
    /// A profile's samples cover under 90% of what was counted, as when threads end before their first sample. For
    /// waits: without root, the wait for a CPU after a wakeup counts as blocked time.
    PartialProfile,
    /// Ctrl-Z, `SIGSTOP`, a frozen cgroup or a suspend paused the runner, so it took the round again. The pause counts
    /// towards no time limit. After three such tries a sample keeps only its CPU times and `max-rss`.
    Paused,
    /// The interval is wider than `run.precision` asks.
    Precision,
    /// A percentile of an object's histogram is the middle of a wide bucket, which can hide a change.
    ProbeCoarsePercentiles,
    /// Inlined copies were counted, once for each pass. That is off where the optimizer removed a call, merged two, or
    /// ran one ahead of its condition.
    ProbeCountsInlined,
    /// Some timed calls were not seen to return: after an exception, a panic, `longjmp`, `exec` or `exit`, a jump to
    /// another library, or past about 32,000 open calls. A region was left by another way than `to`. A call is also
    /// dropped if its `counters` had a gap, or if a service was still in it when the workload ended.
    ProbeDropsCalls,
    /// A region is in a vectorized loop, where one pass stands for several turns.
    ProbeInVectorizedLoop,
    /// An object's hash map is full, and so may have had no room for a key.
    ProbeMapFull,
    /// Some calls do not pass the probed code: recursion became a loop, the function is only a jump to its twin or a Go
    /// wrapper for an interface, it has vector versions, one name stands for two files, or a glob left out functions
    /// that cannot be probed.
    ProbeMissesCalls,
    /// On this kernel the probe sees the workload's threads, and not its child processes.
    ProbeMissesChildren,
    /// Inlined calls may be left out. The action is not `count`, debug information is missing, a Go program was built
    /// with `-w` or `-s`, a copy was vectorized or unrolled, or there are over 2,000 copies. A copy of a region may
    /// have no code for its first line.
    ProbeMissesInlined,
    /// A return probe saw fewer returns than calls. The kernel drops those of a `uretprobe` that are nested more than
    /// 64 deep, and awaits only ten of a `kretprobe` at once, or two for each CPU. A `uretprobe` can tell only from
    /// Linux 6.13 on.
    ProbeMissesReturns,
    /// What the probe reads for an empty function is over a fifth of the median.
    ProbeNearFloor,
    /// A probe, or a program of an object, never ran.
    ProbeNeverHit,
    /// An object's program is also on a compiler's copy, such as `parse.constprop.0`, whose arguments may differ from
    /// the source's.
    ProbeOnChangedCopy,
    /// `latency` on a C++ coroutine or a Rust `async fn` times it only until it first suspends, or has made its future.
    /// A probe on its body sees each resumption.
    ProbeOnCoroutine,
    /// An object's program has `scope: host`, and does not use the map `runner_tasks`.
    ProbeSeesHost,
    /// Other functions have the same code, and their calls are counted too. The compiler or the linker folded them, Go
    /// compiled one body for several types or promoted a method, or an IFUNC picks the same implementation. To keep
    /// functions apart, link without `--icf`, and pass gcc `-fno-ipa-icf` or rustc `-Zmerge-functions=disabled`. A Rust
    /// twin that only another crate uses goes unnoticed. Without debug information, a compiler's copy may belong to a
    /// static function of the same name in another file.
    ProbeSharesCode,
    /// The hits of other probes come to a fifth of the workload's time.
    ProbeSlowedByOthers,
    /// The probe's own hits within a call, as in recursion, are over a fifth of the call's time.
    ProbeSlowsCalls,
    /// The process that was observed exited before the time was up.
    ProcessExited,
    /// A variant's profile passed 4 million frames, so `[rare]` replaces the inner callers on the paths with the fewest
    /// samples. Own times and the total stay exact.
    RareStacks,
    /// Two variants run the same thing, or a case with revisions does not use `{{ source_dir }}`.
    SameCommand,
    /// Both sides are the same commit.
    SameRevision,
    /// Variants were compared under `order: sequential`, where drift can pose as a difference.
    Sequential,
    /// A service had not ended after `stop.timeout`, and was killed.
    ServiceKilled,
    /// One process of each variant served all its samples. Two processes of one program differ for as long as they
    /// live, and more rounds make that look significant.
    ServiceNotRestarted,
    /// The workload's `setup` names the port of a service that restarts, so what it loads is gone before the first
    /// sample.
    SetupBeforeRestart,
    /// One file has a Go benchmark under several configurations, and each is a case of its own.
    SeveralConfigurations,
    /// An input of `history` is damaged, in no known format, a shard, or the record of a bisection.
    SkippedInput,
    /// A proxy or an older Go kept the runner from ending a server's CPU profile. It is taken in slices of a second,
    /// with gaps between them.
    SlicedProfile,
    /// The first sample is an outlier, and 1.5 times the next slowest.
    SlowFirstRun,
    /// A variant has significantly more slow runs than its baseline, which its median hides. To gate on the typical run
    /// all the same, write `of: p50`. A tail in the baseline is only a note.
    SlowTail,
    /// A CPU profile has under 100 samples.
    SparseProfile,
    /// Heat slowed one of the workload's CPUs for 5% of the time. Only Intel processors report that. If it met only one
    /// side of an unpaired comparison, only a result in that side's favour stands.
    ThermalThrottled,
    /// The kernel paused sampling, because it took too long.
    ThrottledSamples,
    /// A tenth of a profile lacks its outer callers. The usual causes are a stack deeper than `stack-size`, code with
    /// neither unwind tables nor frame pointers, a coroutine's own stack, and a 32-bit program.
    TruncatedStacks,
    /// A pipe on `stdin` held more than 1 GiB, and was cut there.
    TruncatedStdin,
    /// A variant names the commit that is checked out, so your changes to it are not measured.
    UncommittedChanges,
    /// A command that runs with no shell has an unquoted glob, `~` or `{a,b}`, or a path such as `"$HOME/x"`. A pattern
    /// for the program itself, as in `find -name *.c`, gets no warning.
    Unexpanded,
    /// A variant has checks, and none covers a notable regression in another metric.
    UngatedRegression,
    /// A metric has another unit in `--baseline`, or in older inputs of `history`, and those values are left out.
    /// `compare` refuses such inputs.
    UnitsDiffer,
    /// A tenth of a profile has no names, or a runtime gave none.
    UnnamedCode,
    /// A part of a binary's debug information is missing, corrupt or from another build, so lines and inlined calls are
    /// missing.
    UnreadableDwarf,
    /// A report cannot read a profile's file, or the file is not the one that the record describes.
    UnreadableProfile,
    /// A variant's `simulated-instructions` vary by more than 0.01%. Up to 20 samples then get a count, or all with
    /// `until` or `precision`. With enough of them it is tested as a time is, and this is only a note.
    UnsteadyCount,
    /// No `{{ }}` reads a param.
    UnusedParam,
    /// The workload left work running when its first process ended, as with `work &`, or has children whose usage the
    /// kernel did not report.
    UnwaitedChildren,
    /// This user may count or sample only user mode.
    UserModeOnly,
    /// One that a later version wrote.
    #[serde(untagged)]
    Other(String),
}

#[cfg(schema)]
impl Warning {
    pub fn new(kind: WarningKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), ..Self::default() }
    }

    pub fn advice(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }
}

impl Default for WarningKind {
    fn default() -> Self {
        Self::Other(String::new())
    }
}

impl fmt::Display for WarningKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[cfg(not(schema))]
impl PartialEq<WarningKind> for String {
    fn eq(&self, kind: &WarningKind) -> bool {
        let name = kind.to_string();
        *self == name
    }
}
