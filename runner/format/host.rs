//! The facts about a machine that bear on a measurement.

use serde::{Deserialize, Serialize};

/// The machine that a run measured on. A fact that could not be read is `null`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Host {
    /// The host's name.
    pub name: Option<String>,
    /// The distribution.
    pub os: Option<String>,
    /// The kernel's release.
    pub kernel: Option<String>,
    /// The architecture, such as `x86_64`.
    pub arch: Option<String>,
    /// The processor's model.
    pub cpu: Option<String>,
    /// The number of logical CPUs that are online.
    pub cpu_count: Option<u32>,
    /// The tightest CPU quota of the runner's cgroup and its ancestors, as a number of CPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_quota: Option<f64>,
    /// The size of the memory.
    pub memory: Option<u64>,
    /// The CPU frequency governors in use, joined by commas.
    pub governor: Option<String>,
    /// Whether the processor may run above its base frequency.
    pub turbo: Option<bool>,
    /// Whether logical CPUs share cores.
    pub smt: Option<bool>,
    /// The period of the kernel's timer, by which it splits CPU time into `user-time` and `system-time`.
    pub tick: Option<f64>,
    /// The load average over the minute before the run.
    pub load: Option<f64>,
    /// The hypervisor, or `none` on bare metal.
    pub virtualization: Option<String>,
    /// Whether the runner had root's privileges.
    pub root: Option<bool>,
    /// The value of `kernel.perf_event_paranoid`.
    pub perf_event_paranoid: Option<i32>,
    /// Whether the processor's counters can be used.
    pub hardware_counters: Option<bool>,
    /// Whether the runner had the privileges to load BPF programs.
    pub bpf: Option<bool>,
    /// Whether the kernel describes its types.
    pub btf: Option<bool>,
    /// Whether the kernel has uprobes.
    pub uprobes: Option<bool>,
}
