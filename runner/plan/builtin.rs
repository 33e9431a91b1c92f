//! The settings of the built-in workloads.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::scope::Scope;
use crate::problem::Problem;
use crate::scenario::{BuiltinName, Count, Field, FillMethod, FromText, Instruction, LARGEST, Name, Text};

/// The metric for the part of `kallsyms` that is not the kernel's work.
pub const PARSE_SEC_PER_OP: &str = "parse-sec/op";

/// A built-in stands in for `command`, and `with` holds its settings. It runs in a child process with the runner's
/// privileges, and a wrong result fails the run. Its `sec/op` is the time of its inner loop alone, while `wall-time`,
/// `max-rss` and counters cover the whole process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Builtin {
    /// One operation is a call of libc's `usleep`. Probe it as `libc.so.6:usleep`.
    Usleep {
        /// The calls in one execution. By default, 1000.
        calls: u64,
        /// The microseconds that each sleeps. By default, 1000.
        micros: u32,
    },
    /// One operation is a call of an empty function. Probe it as `self:target`.
    Call {
        /// The calls in one execution. By default, 100000.
        calls: u64,
        /// The function's first instruction, on which the cost of a uprobe depends. By default, `nop`.
        instruction: Instruction,
    },
    /// One operation fills a whole BPF array of 8-byte rows, which is then read back and compared. It needs root.
    BpfMapFill(MapFill),
    /// One operation reads and parses `/proc/kallsyms`, and `parse-sec/op` is the part after the reading. It needs root
    /// where addresses are hidden.
    Kallsyms,
    /// One operation resolves an address to its function, file, line and inlined calls. The addresses lie in up to
    /// 1,024 functions from all over the binary. It adds `B/op` and `allocs/op`, in which the mapped binary does not
    /// count.
    Symbolize {
        /// The binary's path, from the workload's folder. It is required.
        binary: PathBuf,
        /// The operations in one execution. By default, 100.
        lookups: u64,
        /// Keep the binary open. By default each operation opens and closes it.
        reuse: bool,
    },
    /// It only waits, while services are observed whose load comes from elsewhere. It starts no process, so every probe
    /// and diagnostic needs a `target`.
    Idle {
        /// How long one execution lasts. It may be left out if the case is a single execution: one variant,
        /// `rounds: 1`, `warmup: 0` and `observe: together`. A signal or the exit of the observed process then ends it,
        /// and its sample is kept.
        duration: Option<Duration>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MapFill {
    /// The rows, up to 268435456. By default, 1000000.
    pub entries: u32,
    /// A system call for `each` row, one for each `batch`, which is the default, or a copy through `mmap`.
    pub method: FillMethod,
    /// The most rows in one system call of the method `batch`. By default, all.
    pub batch: u32,
    /// Create the map with `BPF_F_MMAPABLE`. By default only `mmap` does.
    pub mmapable: bool,
}

type Calls = Count<1, LARGEST>;
/// The largest map takes 2 GiB, and the rows that fill it 3 GiB.
type Rows = Count<1, { 1 << 28 }>;

impl Builtin {
    /// Of two settings with one name, the later wins.
    pub fn new(name: &Field<BuiltinName>, settings: &[(&Name, &Text)], scope: &Scope<'_>) -> Result<Self, Problem> {
        let mut with = With { settings, scope, known: Vec::new() };
        let builtin = match scope.get(name)? {
            BuiltinName::Usleep => Self::Usleep {
                calls: with.get::<Calls>("calls", Count(1000))?.0,
                micros: with.get::<Count<0, { u32::MAX as u64 }>>("micros", Count(1000))?.0 as u32,
            },
            BuiltinName::Call => Self::Call {
                calls: with.get::<Calls>("calls", Count(100_000))?.0,
                instruction: with.get("instruction", Instruction::Nop)?,
            },
            BuiltinName::BpfMapFill => Self::BpfMapFill(MapFill::new(&mut with)?),
            BuiltinName::Kallsyms => Self::Kallsyms,
            BuiltinName::Symbolize => Self::Symbolize {
                binary: with.get("binary", String::new())?.into(),
                lookups: with.get::<Calls>("lookups", Count(100))?.0,
                reuse: with.get("reuse", false)?,
            },
            BuiltinName::Idle => {
                Self::Idle { duration: Some(with.get("duration", Duration::ZERO)?).filter(|it| !it.is_zero()) }
            }
        };
        if let Some((key, _)) = settings.iter().find(|(key, _)| !with.known.contains(&key.text.as_str())) {
            let problem = key.origin.problem(format!("this built-in has no setting `{}`", key.text));
            return Err(problem.help("it takes no `with`").suggest(&key.text, with.known));
        }
        if matches!(&builtin, Self::Symbolize { binary, .. } if binary.as_os_str().is_empty()) {
            return Err(name.origin.problem("`symbolize` has no binary to open").help("add `with: {binary: ./app}`"));
        }
        Ok(builtin)
    }

    /// The metrics that it gives besides `sec/op`.
    pub fn more_metrics(&self) -> &'static [&'static str] {
        match self {
            Self::Usleep { .. } | Self::Call { .. } | Self::BpfMapFill(_) | Self::Idle { .. } => &[],
            Self::Kallsyms => &[PARSE_SEC_PER_OP],
            Self::Symbolize { .. } => &["B/op", "allocs/op"],
        }
    }

    /// The operations in one execution.
    pub fn ops(&self) -> u64 {
        match self {
            Self::Usleep { calls, .. } | Self::Call { calls, .. } => *calls,
            Self::BpfMapFill(_) | Self::Kallsyms | Self::Idle { .. } => 1,
            Self::Symbolize { lookups, .. } => *lookups,
        }
    }
}

impl MapFill {
    fn new(with: &mut With<'_>) -> Result<Self, Problem> {
        let entries = with.get::<Rows>("entries", Count(1_000_000))?;
        let method = with.get("method", FillMethod::Batch)?;
        let batch = with.get::<Rows>("batch", entries)?;
        let mmapable = with.get("mmapable", method == FillMethod::Mmap)?;
        if let (FillMethod::Mmap, false, Some(setting)) = (method, mmapable, with.find("mmapable")) {
            let problem = setting.origin.problem("the method `mmap` needs a map that is mmapable");
            return Err(problem.help("leave `mmapable` out, or choose the method `batch` or `each`"));
        }
        Ok(Self { entries: entries.0 as u32, method, batch: batch.0 as u32, mmapable })
    }
}

struct With<'a> {
    settings: &'a [(&'a Name, &'a Text)],
    scope: &'a Scope<'a>,
    known: Vec<&'static str>,
}

impl With<'_> {
    fn get<T: FromText>(&mut self, key: &'static str, default: T) -> Result<T, Problem> {
        self.known.push(key);
        self.find(key).map_or(Ok(default), |value| self.scope.parse(&value.text, &value.origin))
    }

    fn find(&self, key: &str) -> Option<&Text> {
        self.settings.iter().rfind(|(name, _)| name.text == key).map(|(_, value)| *value)
    }
}
