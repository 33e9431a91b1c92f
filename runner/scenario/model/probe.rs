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
    /// The return of a function: `BINARY:FUNCTION`. It rewrites the return address, which aborts a program that then
    /// unwinds or moves its stack. So it is refused in Go, in a program that uses `sigaltstack` as Rust's do, on a
    /// process that already runs, on functions such as `setjmp`, `vfork` and `dlsym`, and wherever the function could
    /// throw or switch stacks. Under it, `__builtin_return_address` gives the kernel's address. A hand-written switch
    /// of stacks behind a pointer or in another file is not seen, and can crash.
    pub uretprobe: Option<Text>,
    /// A range of lines or addresses in one function.
    pub region: Option<Region>,
    /// All the sites of a static probe from `<sys/sdt.h>`, in a stripped file too: `BINARY:PROVIDER:NAME`. The kernel
    /// cannot raise a semaphore whose page is mapped twice, as lld lays out a small program. That is refused, and
    /// `-Wl,-z,separate-loadable-segments` mends it.
    pub usdt: Option<Text>,
    /// A tracepoint of the kernel: `SYSTEM:NAME`. It needs BTF, and counts the hits while one of the workload's tasks
    /// is on the CPU.
    pub tracepoint: Option<Text>,
    /// The entry of a function that is in `/proc/kallsyms` exactly once. It needs BTF and `CONFIG_KPROBE_EVENTS`. Calls
    /// that the kernel's compiler inlined, or sent to a copy, are not seen.
    pub kprobe: Option<Text>,
    /// The return of a function of the kernel. The kernel misses returns if many calls are open at once, and only
    /// `count` warns of that.
    pub kretprobe: Option<Text>,
    /// A file of your own BPF, from the folder of the file that names it. libbpf must be able to load it, so compile it
    /// with `-g` and give it a licence that is compatible with the GPL. It is loaded anew for each execution, so pinned
    /// maps are refused.
    pub object: Option<Text>,
    /// The `object`'s programs to attach, by the names of their functions. No other is loaded, not even for a tail
    /// call. By default all go where their sections' names say, but for those that start with `?`.
    #[serde(default)]
    pub programs: Named<Option<ObjectProgram>>,
    /// The `object`'s maps and global variables to read after each execution. Each adds the metric `<probe>.<name>`,
    /// or for a histogram its `.count`, `.p50`, `.p90` and `.p99`.
    #[serde(default)]
    pub maps: Named<Short<Field<MapKind>, ObjectMap>>,
    /// `count`, the default, adds the metric `<probe>.calls`. `latency` also times those calls, for a `uprobe` or a
    /// `region`. `empty` and `printk` exist to have their cost measured: they only count their `hits`, and `printk`
    /// writes to the kernel's trace buffer.
    pub action: Option<Field<Action>>,
    /// Events that `latency` counts during each call, by perf's names. Each adds the metric `<probe>.<event>`: the
    /// calling thread's count, summed over the calls, with the probe's own traps unless the event has `:u`. It needs
    /// BTF, and does not work in Go.
    #[serde(default)]
    pub counters: Vec<Text>,
    /// A service to observe in place of the workload, while the workload drives it.
    pub target: Option<Text>,
    /// Stop before anything runs if this host cannot attach it. A variant's probes always do.
    pub required: Option<Field<bool>>,
}

/// The code from one line or address of a function up to another, on x86-64. All copies of an inlined or generic
/// function count as one.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Region {
    /// The program or library, as in a `uprobe`.
    pub binary: Text,
    /// The first line, as `FILE:LINE` with as much of the path's end as tells the file apart, or the first
    /// instruction's address, such as `0x1210`. Lines need debug information, and in Go no `-w` or `-s`.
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
