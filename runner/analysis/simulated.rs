//! Valgrind's count of instructions. Where it repeats, a few executions give it, and it is compared with no test.

use super::series::Series;
use crate::format::{Record, SIMULATED_INSTRUCTIONS};

pub const NOTE: &str =
    "a count of instructions under Valgrind, and not a time: it leaves out the kernel, caches and waits";
/// Counts that are this close, as a fraction, are the same. Process ids and the lengths of paths move them a little.
const TOLERANCE: f64 = 1e-4;
/// The range of this many values holds the true median 97 times in 100.
const FEWEST_FOR_RANGE: usize = 6;
/// The most instructions that a program is taken to spend on a variable, and on a byte of one. The loader spends about 450
/// on each variable, and bash about ten times that.
const ENVIRONMENT: (f64, f64) = (8000.0, 50.0);

/// Whether a metric is that count, and not a parsed one of the same name.
pub fn is_count(record: &Record, metric: &str) -> bool {
    metric == SIMULATED_INSTRUCTIONS && record.scenario.counters.iter().flatten().any(|name| name == metric)
}

/// Whether the counts of one variant are as good as the same.
pub fn repeats(counts: &[f64]) -> bool {
    let least = counts.iter().copied().fold(f64::INFINITY, f64::min);
    counts.iter().all(|count| count - least <= TOLERANCE * least)
}

/// Whether two counts are compared with no test. A count that repeats has too few values for one, so against another run
/// it is held against the range of a count that varies.
pub fn is_exact(sides: [&Series; 2], is_paired: bool) -> bool {
    let has_range = |side: &&Series| side.is_exact || !is_paired && side.values.len() >= FEWEST_FOR_RANGE;
    sides.iter().any(|side| side.is_exact) && sides.iter().all(has_range)
}

/// The difference between two such counts which is no change in the program.
pub fn margin(old: &Series, new: &Series) -> f64 {
    let first = old.values.first().copied().unwrap_or_default();
    if old.values.iter().chain(&new.values).all(|count| *count == first) {
        return 0.0;
    }
    let range = |side: &Series| side.sorted.last().zip(side.sorted.first()).map_or(0.0, |(most, least)| most - least);
    (TOLERANCE * first.abs()).max(range(old) + range(new)) + of_environments(old, new).unwrap_or(0.0)
}

/// Says what widens the interval, if it is that the two sides differ in their number of variables.
pub fn note(old: &Series, new: &Series) -> Option<String> {
    let (before, after) = (old.simulation?.variables, new.simulation?.variables);
    (before != after).then(|| {
        format!("the environments have {before} and {after} variables, which the interval allows for: `env -i` can make them alike")
    })
}

fn of_environments(old: &Series, new: &Series) -> Option<f64> {
    let (old, new) = (old.simulation?, new.simulation?);
    let (variables, bytes) =
        (old.variables.abs_diff(new.variables), old.environment_size.abs_diff(new.environment_size));
    Some(old.programs.max(new.programs) as f64 * (ENVIRONMENT.0 * variables as f64 + ENVIRONMENT.1 * bytes as f64))
}
