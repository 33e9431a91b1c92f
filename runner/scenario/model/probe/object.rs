//! The keys of a probe whose programs are the user's own compiled BPF.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::format::Better;
use crate::problem::Problem;
use crate::scenario::LARGEST;
use crate::scenario::field::{Count, Field, FromText, Text, keywords};

/// Where one of an object's programs is attached. With no place, it goes where its section's name says, as in
/// `uprobe/./app:parse`. Sections of the kinds `raw_tp`, `tp_btf`, `fentry`, `fexit`, `ksyscall`, `kretsyscall`,
/// `kprobe.multi` and `kretprobe.multi` take their place only from there. Other kinds, such as `xdp` and `lsm`, are
/// refused. What a program returns is ignored.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ObjectProgram {
    /// The entry of a function and of the compiler's copies of it, but not its inlined calls: `BINARY:FUNCTION`.
    pub uprobe: Option<Text>,
    /// The return of a function: `BINARY:FUNCTION`.
    pub uretprobe: Option<Text>,
    /// A static probe of a program: `BINARY:PROVIDER:NAME`.
    pub usdt: Option<Text>,
    /// A tracepoint of the kernel: `SYSTEM:NAME`.
    pub tracepoint: Option<Text>,
    /// The entry of a function of the kernel.
    pub kprobe: Option<Text>,
    /// The return of a function of the kernel.
    pub kretprobe: Option<Text>,
    /// With `workload`, the default, it runs only in the workload's tasks. With `host`, a program in the kernel runs in
    /// every task, and can tell the workload's by the map `runner_tasks`.
    pub scope: Option<Field<ProgramScope>>,
}

/// How an array, a hash, a per-CPU one of those, or a global variable becomes a metric. Its value is an integer, an
/// array of them, or a struct with those, and CPUs are summed. LRU hashes and ring buffers cannot be read.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ObjectMap {
    /// A `counter`, the default, is the sum of the values. In a `histogram`, each value is the count of one bucket.
    #[serde(rename = "type")]
    pub kind: Option<Field<MapKind>>,
    /// The map or global variable to read. By default, the one with the metric's name.
    pub map: Option<Text>,
    /// Read only the entry with this key, or this element of a global array. A hash without it gives 0.
    pub key: Option<Field<Count<0, LARGEST>>>,
    /// The member to read where a value is a struct with several, such as `errors` or `reads.bytes`.
    pub field: Option<Text>,
    /// What a histogram's bucket N holds, where N is its key or its index. With `log2`, the default, it holds from 2^N
    /// up to 2^(N+1), and bucket 0 holds 0 too. With a width, it holds from N times that. A percentile is the middle of
    /// its bucket.
    pub buckets: Option<Field<Buckets>>,
    /// The unit that the program measures in, such as `ns` or `B`. Times are stored as seconds and sizes as bytes.
    pub unit: Option<Text>,
    /// The direction of an improvement: `lower` by default.
    pub better: Option<Field<Better>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgramScope {
    Workload,
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapKind {
    Counter,
    Histogram,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buckets {
    Log2,
    Width(u64),
}

keywords!(ProgramScope, "a scope", {"workload" => Self::Workload, "host" => Self::Host});
keywords!(MapKind, "a way to read a map", {"counter" => Self::Counter, "histogram" => Self::Histogram});

impl FromText for Buckets {
    fn from_text(text: &str) -> Result<Self, Problem> {
        if text == "log2" {
            return Ok(Self::Log2);
        }
        Count::<1, LARGEST>::from_text(text).map(|width| Self::Width(width.0)).map_err(|_| {
            Problem::input(format!("`{text}` is not a kind of buckets"))
                .help("write `log2`, or their width as a whole number, such as `100`")
        })
    }

    fn schema() -> schemars::Schema {
        schemars::json_schema!({"anyOf": [{"const": "log2"}, Count::<1, LARGEST>::schema()]})
    }
}
