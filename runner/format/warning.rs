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
#[allow(missing_docs, reason = "a warning's message explains it")]
pub enum WarningKind {
    BetweenRuns,
    BinaryChanged,
    BuildsDiffer,
    BusyHost,
    CarryOver,
    CheckSkipped,
    CleanupFailed,
    ConfigDiffers,
    CpuThrottled,
    CpusChanged,
    CutOffTrace,
    Drift,
    FailedEarlier,
    FailedRuns,
    FailedWarmup,
    FewSamples,
    ForcedGc,
    FrequencyLowered,
    GomaxprocsDiffers,
    HiddenAddresses,
    HostsDiffer,
    HostsDisagree,
    Incomplete,
    InconclusiveCheck,
    InputsDiffer,
    LeftoverProcesses,
    LockstepUnfit,
    LostSamples,
    MalformedLine,
    MemoryPressure,
    MissingCounter,
    MissingDiagnostic,
    MissingMainMetric,
    MissingProbe,
    MissingSamples,
    MuchStderr,
    NoKey,
    NoSpareCpu,
    NotExplained,
    NotPacked,
    OneProcess,
    OneSided,
    OpenBenchtime,
    Outliers,
    PageCache,
    Parser,
    PartialProfile,
    Paused,
    Precision,
    ProbeCoarsePercentiles,
    ProbeCountsInlined,
    ProbeDropsCalls,
    ProbeInVectorizedLoop,
    ProbeMapFull,
    ProbeMissesCalls,
    ProbeMissesChildren,
    ProbeMissesInlined,
    ProbeMissesReturns,
    ProbeNearFloor,
    ProbeNeverHit,
    ProbeOnChangedCopy,
    ProbeOnCoroutine,
    ProbeSeesHost,
    ProbeSharesCode,
    ProbeSlowedByOthers,
    ProbeSlowsCalls,
    ProcessExited,
    RareStacks,
    SameCommand,
    SameRevision,
    Sequential,
    ServiceKilled,
    ServiceNotRestarted,
    SetupBeforeRestart,
    SeveralConfigurations,
    SkippedInput,
    SlicedProfile,
    SlowFirstRun,
    SlowTail,
    SparseProfile,
    ThermalThrottled,
    ThrottledSamples,
    TruncatedStacks,
    TruncatedStdin,
    UncommittedChanges,
    Unexpanded,
    UngatedRegression,
    UnitsDiffer,
    UnnamedCode,
    UnreadableDwarf,
    UnreadableProfile,
    UnsteadyCount,
    UnusedParam,
    UnwaitedChildren,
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
