//! The built-in workloads. Each runs in a child process, times its inner loop, checks what that did, and gives its
//! metrics.

mod allocator;
mod bpf_map;
mod call;
mod kallsyms;
mod symbolize;

use std::time::{Duration, Instant};

pub use call::{STEPPED_TARGET, own_address, target};

use crate::format::{Map, SEC_PER_OP};
use crate::plan::{Builtin, MapFill};
use crate::problem::Problem;

/// The first argument that makes the runner a built-in workload. The second is the built-in, as JSON.
pub const ARGUMENT: &str = "__builtin";

/// Totals over all operations, each under the name of its share of one.
type Totals = Vec<(&'static str, f64)>;

pub fn run(builtin: &Builtin) -> Result<Map<f64>, Problem> {
    let only_time = |time: Duration| vec![(SEC_PER_OP, time.as_secs_f64())];
    let totals = match builtin {
        Builtin::Usleep { calls, micros } => only_time(timed(|| usleep(*calls, *micros)).1),
        Builtin::Call { calls, instruction } => only_time(timed(|| call::repeat(*instruction, *calls)).1),
        Builtin::BpfMapFill(fill) => only_time(bpf_map::run(fill)?),
        Builtin::Kallsyms => kallsyms::run()?,
        Builtin::Symbolize { binary, lookups, reuse } => symbolize::run(binary, *lookups, *reuse)?,
        Builtin::Idle { .. } => Vec::new(),
    };
    Ok(totals.into_iter().map(|(name, total)| (name.to_owned(), total / builtin.ops() as f64)).collect())
}

/// Whether this host lets this user run a built-in. It leaves nothing behind.
pub fn check(builtin: &Builtin) -> Result<(), Problem> {
    match builtin {
        Builtin::BpfMapFill(fill) => bpf_map::run(&MapFill { entries: 1, ..*fill }).map(drop),
        Builtin::Kallsyms => kallsyms::check(),
        Builtin::Usleep { .. } | Builtin::Call { .. } | Builtin::Symbolize { .. } | Builtin::Idle { .. } => Ok(()),
    }
}

fn usleep(calls: u64, micros: u32) {
    for _ in 0..calls {
        // SAFETY: `usleep` has no preconditions.
        unsafe { libc::usleep(micros) };
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    (work(), start.elapsed())
}
