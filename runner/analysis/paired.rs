//! Round against round: the Hodges-Lehmann estimate and interval that go with the signed-rank test.

use std::cmp::Ordering;

use super::estimate::{Difference, Estimate};
use super::pairwise::PairwiseSums;
use super::series::Series;
use super::{math, signed_rank};

/// How far apart, relative to the numbers that they came from, two differences can be through rounding alone.
const ROUNDING: f64 = 4.0 * f64::EPSILON;

/// `baseline` and `variant` are finite and hold the same rounds in the same order.
pub fn difference(baseline: &[f64], variant: &[f64], alpha: f64) -> Difference {
    let Some(base) = math::median(baseline) else { return Difference::default() };
    let pairs = || baseline.iter().copied().zip(variant.iter().copied());
    // Halves cannot overflow, and the sum of two is the Walsh average.
    let halves = restore_ties(pairs().map(|(old, new)| (new / 2.0 - old / 2.0, old.abs().max(new.abs()) / 2.0)));
    let delta = hodges_lehmann(&halves, alpha);
    let least = pairs().map(|(old, new)| old.min(new)).fold(f64::INFINITY, f64::min);
    let (tested, shift, delta, change) = if least > 0.0 {
        let logs = pairs().map(|(old, new)| log_ratio(old, new) / 2.0);
        let logs = restore_ties(logs.map(|log| (log, 0.5 + log.abs())));
        let shift = hodges_lehmann(&logs, alpha);
        let is_opposed = sign(shift).is_ne() && sign(delta) == sign(shift).reverse();
        let delta = if is_opposed { in_units(shift, base, variant, &halves) } else { delta };
        (logs, shift, delta, shift.map(|log| math::finite(log.exp_m1())))
    } else {
        (halves, delta, delta, delta.share_of(base, least == 0.0))
    };
    Difference::tested(delta, change, signed_rank::p_value(&tested), sign(shift), alpha)
}

fn sign(estimate: Estimate) -> Ordering {
    estimate.value.and_then(|value| value.partial_cmp(&0.0)).unwrap_or(Ordering::Equal)
}

/// Converts a log ratio to a difference in the metric's unit, at the level of the two medians.
///
/// Differences weigh slow rounds more than ratios do, so their estimate can have the opposite sign to the ratio that is
/// tested. This then replaces it. It is clamped to the differences that were measured, whose `halves` are sorted.
fn in_units(log_ratio: Estimate, base: f64, variant: &[f64], halves: &[f64]) -> Estimate {
    let level = base.sqrt() * math::median(variant).unwrap_or(base).sqrt();
    let half = |log: f64| (level * (log / 2.0).sinh()).max(halves[0]).min(halves[halves.len() - 1]);
    log_ratio.map(|log| math::finite(2.0 * half(log)))
}

fn hodges_lehmann(sorted_halves: &[f64], alpha: f64) -> Estimate {
    let mut averages = PairwiseSums::within(sorted_halves);
    Estimate::new(averages.median(), averages.ends(signed_rank::interval_rank(sorted_halves.len(), alpha)))
}

/// The logarithm of `new / old`, computed so that swapping the two changes its sign and nothing else.
fn log_ratio(old: f64, new: f64) -> f64 {
    let (small, large) = (old.min(new), old.max(new));
    let size = math::finite(((large - small) / small).ln_1p()).unwrap_or_else(|| large.ln() - small.ln());
    if new < old { -size } else { size }
}

/// Sorts differences, each given with the size of the numbers that it came from. Those that only rounding keeps
/// apart, such as 0.3 - 0.2 and 0.1 - 0.2, get one magnitude, so that the test sees the tie.
fn restore_ties(differences: impl Iterator<Item = (f64, f64)>) -> Vec<f64> {
    let mut differences: Vec<(f64, f64)> = differences.collect();
    differences.sort_unstable_by(|a, b| a.0.abs().total_cmp(&b.0.abs()));
    let (mut size, mut size_scale) = (0.0, 0.0);
    math::sorted(differences.into_iter().map(|(difference, scale)| {
        if difference.abs() - size > ROUNDING * scale.max(size_scale) {
            (size, size_scale) = (difference.abs(), scale);
        }
        size.copysign(difference) + 0.0
    }))
}

/// The values of the rounds that both sides have.
pub struct Pairs {
    pub baseline: Vec<f64>,
    pub variant: Vec<f64>,
    /// A side has some round more than once.
    pub repeats: bool,
}

impl Pairs {
    pub fn new(baseline: &Series, variant: &Series) -> Self {
        let (old, new) = (by_round(baseline), by_round(variant));
        let repeats = old.len() < baseline.values.len() || new.len() < variant.values.len();
        let partner = |round| old.binary_search_by_key(&round, |(round, _)| *round).ok().map(|index| old[index].1);
        let (baseline, variant) = new.iter().filter_map(|(round, value)| Some((partner(*round)?, *value))).unzip();
        Self { baseline, variant, repeats }
    }
}

/// Repeats of a round are no independent evidence, so they reduce to their median.
fn by_round(series: &Series) -> Vec<(u32, f64)> {
    let mut values: Vec<(u32, f64)> = series.rounds.iter().copied().zip(series.values.iter().copied()).collect();
    values.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let rounds = values.chunk_by(|a, b| a.0 == b.0);
    rounds.map(|same| (same[0].0, same[(same.len() - 1) / 2].1.midpoint(same[same.len() / 2].1))).collect()
}
