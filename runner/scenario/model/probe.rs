//! The keys of a probe.

mod object;

use schemars::JsonSchema;
use serde::Deserialize;

pub use object::*;

use super::Named;
use crate::scenario::field::{Field, Short, Text, keywords};

/// One place, and what to do on each hit.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Probe {
    /// The entry of a function: `BINARY:FUNCTION`.
    pub uprobe: Option<Text>,
    /// The return of a function: `BINARY:FUNCTION`.
    pub uretprobe: Option<Text>,
    /// A range of lines or addresses in one function.
    pub region: Option<Region>,
    /// All the sites of a static probe: `BINARY:PROVIDER:NAME`.
    pub usdt: Option<Text>,
    /// A tracepoint of the kernel: `SYSTEM:NAME`.
    pub tracepoint: Option<Text>,
    /// The entry of a function of the kernel.
    pub kprobe: Option<Text>,
    /// The return of a function of the kernel.
    pub kretprobe: Option<Text>,
    /// A file of your own compiled BPF, relative to the file that names it.
    pub object: Option<Text>,
    /// The `object`'s programs to attach, by name. By default, all go where the names of their sections say.
    #[serde(default)]
    pub programs: Named<Option<ObjectProgram>>,
    /// The `object`'s maps and global variables to read after each execution. Each adds the metric `<probe>.<name>`,
    /// or for a histogram its `.count`, `.p50`, `.p90` and `.p99`.
    #[serde(default)]
    pub maps: Named<Short<Field<MapKind>, ObjectMap>>,
    /// `count`, the default, adds the metric `<probe>.calls`, and `latency` the times of those calls too.
    /// `empty` and `printk` exist to have their cost measured.
    pub action: Option<Field<Action>>,
    /// Events that `latency` counts during each call, by perf's names. Each adds the metric `<probe>.<event>`.
    #[serde(default)]
    pub counters: Vec<Text>,
    /// A service to observe in place of the workload, while the workload drives it.
    pub target: Option<Text>,
    /// Stop before anything runs if this host cannot attach it. A variant's probes always do.
    pub required: Option<Field<bool>>,
}

/// The code from one line or address up to another.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Region {
    /// The program or library, as in a `uprobe`.
    pub binary: Text,
    /// The first line, as `FILE:LINE`, or the first instruction's address, such as `0x1210`.
    pub from: Text,
    /// The first line or address that is no longer part of it.
    pub to: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Count,
    Latency,
    Empty,
    Printk,
}

keywords!(Action, "an action", {
    "count" => Self::Count,
    "latency" => Self::Latency,
    "empty" => Self::Empty,
    "printk" => Self::Printk,
});
