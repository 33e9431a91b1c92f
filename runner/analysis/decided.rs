//! Tells whether the samples of a running case answer its question, for `until: decided`.

use super::caveats::Caveats;
use super::gates::{Gate, Gated};
use super::grid::Grid;
use super::{ALPHA, checks, comparison, looks, mean, percentile};
use crate::format::{Better, CheckKind, CheckStatus, Comparison, Statistic, Verdict};

/// Whether every check of the case passes or fails for good, or with no check every verdict is clear. `gated` bounds the
/// gated comparisons of the whole run, so that a failure outlasts Holm's correction whatever the later cases show.
///
/// The first look ends only a regression. Its few rounds could miss a slow tail or carry-over behind any other result.
pub fn is_decided(grid: &Grid, rounds: u32, gated: usize) -> bool {
    let (gates, is_first) = (Gated::new(grid).gates, rounds <= looks::FIRST);
    if gates.is_empty() {
        let is_clear = |found: &Comparison| found.significant || found.p.is_none();
        let is_early = |found: &Comparison| is_first && found.verdict != Some(Verdict::Worse);
        return main_comparisons(grid).all(|found| is_clear(&found) && !is_early(&found));
    }
    gates.iter().zip(checks::evaluate(grid, &gates, &Caveats::new(grid, []))).all(|(gate, result)| {
        let baseline = gate.baseline().filter(|_| gate.kind == CheckKind::MaxRegression);
        let sides = Vec::from_iter(baseline.into_iter().chain([gate.column]));
        match (gate.kind, result.status) {
            // More rounds would not bring a metric that is lacking.
            _ if sides.iter().any(|side| side.measured(gate.metric).is_none()) => true,
            (_, CheckStatus::Inconclusive) => sides.iter().all(|side| side.is_exact(gate.metric)),
            (_, CheckStatus::Pass) if is_first => false,
            (CheckKind::MaxRegression, CheckStatus::Pass) => true,
            (CheckKind::MaxRegression, CheckStatus::Fail) => fails_for_good(grid, gate, gated).unwrap_or(true),
            (CheckKind::Max | CheckKind::Min, _) => gate.column.is_exact(gate.metric) || is_clear_of_limit(gate),
        }
    })
}

/// Each variant against its baseline, in the main metric.
pub fn main_comparisons<'g>(grid: &'g Grid) -> impl Iterator<Item = Comparison> + 'g {
    grid.rows.iter().filter(|row| !row.is_harness()).flat_map(move |row| {
        let compare = move |column| comparison::compare(grid, row, row.main_metric(), row.baseline_of(column)?, column);
        row.own_columns().filter_map(compare)
    })
}

/// A check fails once its estimate is past the limit. Stopping takes the whole interval, or else a change just inside the
/// limit would get a chance to fail at every look. A change from zero has no interval, and is past any limit.
fn fails_for_good(grid: &Grid, gate: &Gate, gated: usize) -> Option<bool> {
    let found = comparison::compare_by(gate.of, grid, gate.row, gate.metric, gate.baseline()?, gate.column)?;
    if found.p? * gated.max(1) as f64 > ALPHA {
        return Some(false);
    }
    found.change?;
    let is_rate = grid.metric(gate.metric).better == Some(Better::Higher);
    let least = if is_rate { found.high.map(|high| -high) } else { found.low };
    Some(least.is_some_and(|least| least > gate.limit))
}

/// Whether the interval of the figure that a `max` or `min` goes by lies on one side of it.
fn is_clear_of_limit(gate: &Gate) -> bool {
    let alpha = gate.row.alpha(gate.metric);
    let interval = gate.column.measured(gate.metric).and_then(|series| match gate.of {
        Statistic::Mean => mean::interval(&series.values, alpha),
        Statistic::Percentile(percent) => percentile::interval(&series.values, percent, alpha),
        Statistic::Median | Statistic::Unknown => percentile::interval(&series.values, 50.0, alpha),
    });
    interval.is_some_and(|(low, high)| low == high || !(low..=high).contains(&gate.limit))
}
