//! Builds records for the tests of the analysis.

mod bisect;
mod caveats;
mod checks;
mod decided;
mod enumeration;
mod explanations;
mod failures;
mod fairness;
mod hints;
mod lockstep;
mod machine;
mod profiles;
mod properties;
mod records;
mod simulated;
mod simulation;
mod statistics;
mod stopping;
mod warnings;
mod withheld;

use super::{analyze, comparison};
use crate::format::{Better, Check, Comparison, Metric, Order, Record, Sample, WALL_TIME};

/// An interleaved record with no samples, which knows a cost, a rate and an exact size.
fn empty() -> Record {
    let metric = |unit: &str, better, exact| Metric { unit: unit.to_owned(), better: Some(better), exact };
    let metrics = [
        (WALL_TIME, metric("s", Better::Lower, false)),
        ("rate", metric("1/s", Better::Higher, false)),
        ("size", metric("B", Better::Lower, true)),
    ];
    Record { version: 1, metrics: metrics.map(|(name, metric)| (name.to_owned(), metric)).into(), ..Record::default() }
}

fn samples(case: &str, variant: &str, metric: &str, values: &[f64]) -> Vec<Sample> {
    let sample = |(value, round): (&f64, u32)| Sample {
        case: case.to_owned(),
        variant: variant.to_owned(),
        round,
        metrics: [(metric.to_owned(), *value)].into(),
        ..Sample::default()
    };
    values.iter().zip(0..).map(sample).collect()
}

fn add(record: &mut Record, case: &str, metric: &str, old: &[f64], new: &[f64]) {
    record.samples.extend(samples(case, "old", metric, old));
    record.samples.extend(samples(case, "new", metric, new));
}

/// One case, with the variants `old` and `new`.
fn two(order: Order, metric: &str, old: &[f64], new: &[f64]) -> Record {
    let mut record = empty();
    record.run.order = order;
    add(&mut record, "case", metric, old, new);
    record
}

fn compared(order: Order, old: &[f64], new: &[f64]) -> Comparison {
    analyze(&two(order, WALL_TIME, old, new)).comparisons.remove(0)
}

fn half_width(old: &[f64], new: &[f64]) -> Option<f64> {
    comparison::half_width(analyze(&two(Order::Interleaved, WALL_TIME, old, new)).comparisons.first()?)
}

fn max_regression(limit: f64) -> Check {
    Check { max_regression: Some(limit), ..Check::default() }
}

/// `n` distinct values within 0.1% of `level`, in no order.
fn around(level: f64, n: usize) -> Vec<f64> {
    (0..n).map(|index| level * (1.0 + 1e-3 * ((index as f64 * 0.618_034).fract() - 0.5))).collect()
}

/// A standard normal value, by the Box-Muller transform.
fn normal(random: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

#[track_caller]
fn assert_close(found: Option<f64>, expected: f64) {
    let close = found.is_some_and(|found| (found - expected).abs() <= 1e-9 * expected.abs().max(1e-9));
    assert!(close, "{found:?} is not {expected}");
}
