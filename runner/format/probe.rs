//! What the record keeps of probes.

use serde::{Deserialize, Serialize};

use super::{Binary, Map, is_default};

/// A probe as it was attached.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Probe {
    /// The kind of place, such as `uprobe` or `uretprobe`.
    pub kind: String,
    /// The place, such as `libc.so.6:usleep`.
    pub place: String,
    /// What ran on each hit, such as `empty` or `printk`.
    pub action: String,
    /// The file that was probed.
    #[serde(skip_serializing_if = "is_default")]
    pub binary: Option<Binary>,
    /// The kernel's kind of link: `uprobe-multi`, `uprobe-session` or `perf-event`.
    pub link: String,
    /// How `latency` saw calls end: by a `return-probe`, which is cheaper and needs Linux 6.13 and a function on which
    /// it is safe, or by probes on its `exits`.
    #[serde(skip_serializing_if = "is_default")]
    pub returns: Option<String>,
    /// The functions that a glob matched, the compiler's copies of one, or the implementations that one picks from.
    #[serde(skip_serializing_if = "is_default")]
    pub matches: Vec<String>,
    /// What the place was resolved to.
    #[serde(skip_serializing_if = "is_default")]
    pub addresses: Addresses,
    /// The programs of an `object`, by name. It has no action or link of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub programs: Map<ObjectProgram>,
}

/// Instructions of a probed file, in hex, as `objdump -d` has them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Addresses {
    /// Where a region starts.
    #[serde(skip_serializing_if = "is_default")]
    pub from: Vec<String>,
    /// Where a region ends.
    #[serde(skip_serializing_if = "is_default")]
    pub to: Vec<String>,
    /// The sites of a static probe.
    #[serde(skip_serializing_if = "is_default")]
    pub sites: Vec<String>,
    /// Where the inlined calls that were counted start.
    #[serde(skip_serializing_if = "is_default")]
    pub inlined: Vec<String>,
}

/// One of a user's own BPF programs, as it was attached.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct ObjectProgram {
    /// The kind of place, such as `uprobe` or `tp_btf`.
    pub kind: String,
    /// The place, such as `./app:parse` or `sched_switch`.
    pub place: String,
    /// `workload` if it ran only in the workload's tasks, and `host` if in all.
    pub scope: String,
    /// The file that was probed.
    #[serde(skip_serializing_if = "is_default")]
    pub binary: Option<Binary>,
}

/// The times of one probe's calls in one execution, or what a map of an `object` counted in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Histogram {
    /// The buckets that hold a call, in rising order.
    pub buckets: Vec<Bucket>,
    /// The unit of the buckets' bounds: `s` for times, `B` for sizes.
    pub unit: String,
    /// The median time that the same kind of probe gives an empty function. Each call's time includes about as much.
    pub floor: Option<f64>,
}

/// The calls that took about the same time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Bucket {
    /// They took at least this long.
    pub low: f64,
    /// They took less than this.
    pub high: f64,
    /// How many there were.
    pub count: u64,
}
