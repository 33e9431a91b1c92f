//! What else went on in the host while a case ran.

use serde::{Deserialize, Serialize};

use super::is_default;

/// The state of the host during a case's rounds. Each share is from 0 to 1, and is absent if it was not measured. The
/// kernel counts in hundredths of a second, so rounds that take under half a second in all get only `cpu-throttled`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Conditions {
    /// The case.
    pub case: String,
    /// The variant, if it ran by itself under `order: sequential`.
    #[serde(skip_serializing_if = "is_default")]
    pub variant: Option<String>,
    /// The seconds that the rounds took, with their hooks.
    pub duration: f64,
    /// The share of the timed executions' wall time for which a CPU quota stopped them. The kernel sums it over CPUs,
    /// so it is too high for a workload with several threads.
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_throttled: Option<f64>,
    /// The share of the workload's CPUs that went to tasks which the runner did not start, the kernel's threads
    /// included. With `run.cpus` it may be too low.
    #[serde(skip_serializing_if = "is_default")]
    pub other_work: Option<f64>,
    /// The share of the workload's CPUs that was idle.
    #[serde(skip_serializing_if = "is_default")]
    pub idle: Option<f64>,
    /// The share of the time wanted of those CPUs that the hypervisor withheld.
    #[serde(skip_serializing_if = "is_default")]
    pub stolen: Option<f64>,
    /// The time for which the host's CPUs had a task waiting, as a share of the workload's CPUs.
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_pressure: Option<f64>,
    /// The share of the time in which some task of the runner's cgroup waited for memory. With no cgroup v2 of its own
    /// it is the host's figure, which other busy CPUs dilute, and is given only if the runner's processes had major
    /// faults.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_pressure: Option<f64>,
    /// The largest share of the time for which heat slowed one of the workload's CPUs.
    #[serde(skip_serializing_if = "is_default")]
    pub thermal_throttled: Option<f64>,
}
