//! One variant against another in one metric: the test, its verdict, and notes on figures that could mislead.

mod ticks;

use std::collections::HashMap;

use super::design::{rounds_needed, smallest_p};
use super::estimate::{Difference, Estimate};
use super::grid::{Column, Grid, Key, Row};
use super::{ALPHA, math, mean, paired, percentile, simulated, summary, unpaired};
use crate::format::{Better, Comparison, Method, Statistic, Verdict};

/// The note on a change that the figures beside it seem to contradict.
pub const MEDIANS_DISAGREE: &str =
    "the medians tell another story; this compares round with round, and so is the better guide";

/// There is no comparison unless both sides have a value.
pub fn compare(grid: &Grid, row: &Row, metric: &str, baseline: &Column, variant: &Column) -> Option<Comparison> {
    compare_by(Statistic::Median, grid, row, metric, baseline, variant)
}

/// Compares any statistic of the two sides. An exact metric has one value, which serves as each of them.
pub fn compare_by(
    of: Statistic,
    grid: &Grid,
    row: &Row,
    metric: &str,
    baseline: &Column,
    variant: &Column,
) -> Option<Comparison> {
    let (old, new) = (baseline.measured(metric)?, variant.measured(metric)?);
    let (method, alpha) = (grid.method(metric, baseline, variant), row.alpha(metric));
    let mut notes = Vec::new();
    let pairs = (method == Method::Paired).then(|| paired::Pairs::new(old, new));
    let (baseline_n, n) = pairs
        .as_ref()
        .map_or((old.values.len(), new.values.len()), |pairs| (pairs.baseline.len(), pairs.variant.len()));
    if pairs.as_ref().is_some_and(|pairs| pairs.repeats) {
        notes.push("a round that was recorded more than once counts once, with its median".to_owned());
    }
    let medians = [summary::center(&old.sorted, old.is_exact)?, summary::center(&new.sorted, new.is_exact)?];
    notes.extend(simulated::note(old, new));
    let (before, after) = pairs.as_ref().map_or((&old.sorted, &new.sorted), |pairs| (&pairs.baseline, &pairs.variant));
    let allowed = ticks::allow_for(grid.record, metric, medians, || match of {
        _ if method == Method::Exact && new.is_simulated => exact(medians, simulated::margin(old, new)),
        _ if method == Method::Exact => exact(medians, 0.0),
        Statistic::Median if pairs.is_some() => paired::difference(before, after, alpha),
        Statistic::Median => unpaired::difference(before, after, alpha),
        Statistic::Mean => mean::difference(before, after, pairs.is_some(), smallest_p(method, baseline_n, n), alpha),
        Statistic::Percentile(percent) => percentile::difference(before, after, pairs.is_some(), percent, alpha),
        Statistic::Unknown => Difference::default(),
    });
    let Difference { delta, change, p, significant } = allowed.clone().unwrap_or_default();

    let all_equal = [&old.sorted, &new.sorted].iter().all(|side| [side[0], side[side.len() - 1]] == [old.sorted[0]; 2]);
    if n == 0 {
        notes.push("the two variants have no round in common".to_owned());
    } else if let Err(why) = allowed {
        notes.push(why);
    } else if method == Method::Paired
        && of == Statistic::Median
        && significant
        && medians_disagree(medians, delta, change)
    {
        notes.push(MEDIANS_DISAGREE.to_owned());
    } else if p.is_some() && all_equal {
        notes.push("every sample has the same value".to_owned());
    } else if !significant && smallest_p(method, baseline_n, n) > alpha {
        let what = if method == Method::Paired { "rounds" } else { "samples a side" };
        let needed = rounds_needed((ALPHA / alpha).round() as usize, method);
        notes.push(format!("telling a difference from noise takes at least {needed} {what}"));
    } else if !significant && p.is_some_and(|p| p <= ALPHA) {
        notes.push("the samples differ, but not in their typical value".to_owned());
    }

    let rose = change.value.or(delta.value).is_some_and(|value| value > 0.0);
    let verdict = grid.metric(metric).better.map(|better| match (significant, better, rose) {
        (false, ..) => Verdict::Unclear,
        (true, Better::Lower, false) | (true, Better::Higher, true) => Verdict::Better,
        (true, ..) => Verdict::Worse,
    });
    Some(Comparison {
        case: row.name.to_owned(),
        metric: metric.to_owned(),
        baseline: baseline.name.clone(),
        variant: variant.name.clone(),
        method,
        lockstep: new.is_lockstep,
        n,
        baseline_n,
        delta: delta.value,
        delta_low: delta.low,
        delta_high: delta.high,
        change: change.value,
        low: change.low,
        high: change.high,
        p,
        significant,
        verdict,
        notes,
        ..Comparison::default()
    })
}

/// Half the width of the change's interval, as a fraction.
pub fn half_width(comparison: &Comparison) -> Option<f64> {
    Some(comparison.high? / 2.0 - comparison.low? / 2.0)
}

pub fn by_key(comparisons: &[Comparison]) -> HashMap<Key<'_>, &Comparison> {
    comparisons.iter().map(|found| ((&*found.case, &*found.metric, &*found.variant), found)).collect()
}

/// Whether the medians move another way than a change, or outside its interval by under half or over twice as much.
fn medians_disagree([old, new]: [f64; 2], delta: Estimate, change: Estimate) -> bool {
    let (found, seen) = match math::share(new - old, old) {
        Some(share) if change.value.is_some() => (change, share),
        _ => (delta, new - old),
    };
    let is_inside = found.low.zip(found.high).is_some_and(|(low, high)| (low..=high).contains(&seen));
    found
        .value
        .map(|value| seen / value)
        .is_some_and(|ratio| ratio <= 0.0 || !is_inside && !(0.5..=2.0).contains(&ratio))
}

/// A difference within `margin` of zero is no change.
fn exact([old, new]: [f64; 2], margin: f64) -> Difference {
    let delta = Estimate::new(Some(new - old), Some((new - old - margin, new - old + margin)));
    let change = delta.map(|delta| math::share(delta, old));
    Difference { delta, change, p: None, significant: delta.value.is_some_and(|delta| delta.abs() > margin) }
}
