//! Valgrind's count of instructions. Where it repeats, a few executions give it, and it is compared with no test.

use super::series::Series;
use crate::format::{Record, SIMULATED_INSTRUCTIONS};

pub const NOTE: &str =
    "a count of instructions under Valgrind, and not a time: it leaves out the kernel, caches and waits";
/// Counts that are this close, as a fraction, are the same. Process ids and the lengths of paths move them a little.
const TOLERANCE: f64 = 1e-4;
/// What the environments of two runs may differ by, in instructions. The loader spends about 450 on each variable.
const ENVIRONMENT: f64 = 20_000.0;

/// Whether a metric is that count, and not a parsed one of the same name.
pub fn is_count(record: &Record, metric: &str) -> bool {
    metric == SIMULATED_INSTRUCTIONS && record.scenario.counters.iter().flatten().any(|name| name == metric)
}

/// Whether the counts of one variant are as good as the same.
pub fn repeats(counts: &[f64]) -> bool {
    let least = counts.iter().copied().fold(f64::INFINITY, f64::min);
    counts.iter().all(|count| count - least <= TOLERANCE * least)
}

/// The difference between two counts that repeat which is no change in the program. `is_apart`: they are of two runs.
pub fn margin(old: &Series, new: &Series, is_apart: bool) -> f64 {
    let first = old.values.first().copied().unwrap_or_default();
    if old.values.iter().chain(&new.values).all(|count| *count == first) {
        return 0.0;
    }
    TOLERANCE * first.abs() + if is_apart { ENVIRONMENT } else { 0.0 }
}
