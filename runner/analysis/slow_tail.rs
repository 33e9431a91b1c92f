//! Finds a variant that is far slower in some of its runs, which medians and rank tests are built to ignore.
//!
//! A busy machine gives every variant slow runs. So the test asks whether one side has more of them than the other.

use super::grid::{CaseSoFar, Column, Grid, Row};
use super::paired::Pairs;
use super::series::Series;
use super::words::{percent, place};
use super::{gates, math, metrics};
use crate::format::{Analysis, Better, Method, WALL_TIME, Warning, WarningKind};

/// The chance of finding a tail in any variant of a record that has none. A baseline's tail gets a quarter as much.
const FALSE_ALARMS: f64 = 0.02;

/// What counts as a tail.
struct Criteria {
    /// A run is slow from one of these multiples of the median on. Each is tried.
    factors: &'static [f64],
    /// The least share by which the tail must raise the mean over the other side's.
    lift: f64,
}

const PAIRED: Criteria = Criteria { factors: &[1.5, 3.0, 6.0, 12.0], lift: 0.05 };
/// Sides that were measured apart met different noise, so only a gross tail says anything of the program.
const UNPAIRED: Criteria = Criteria { factors: &[3.0, 6.0, 12.0], lift: 1.0 / 3.0 };

/// The slow runs that make a hint of a tail significant in a lone comparison.
const ENOUGH_SLOW_RUNS: usize = 5;
/// The rounds in which a tail of one run in five mostly gives that many.
const ENOUGH_ROUNDS: u32 = 40;

pub struct Tail {
    pub slow_runs: usize,
    pub runs: usize,
    /// The median of the slow runs, as a multiple of the median of all.
    pub factor: f64,
    /// How far the mean is above the other side's, as a fraction.
    pub mean_change: f64,
}

/// Looks at the main metric and the gated ones of every comparison.
pub fn warnings(grid: &Grid, analysis: &Analysis, gated: &gates::Gated) -> Vec<Warning> {
    let mut tested = Vec::new();
    for comparison in analysis.comparisons.iter().filter(|it| it.change.is_some() && it.method != Method::Exact) {
        let is_judged = |row: &&Row| gated.is_judged(row, &comparison.metric);
        if grid.row(&comparison.case).filter(is_judged).is_some() {
            tested.extend(grid.sides(comparison).map(|sides| (comparison, sides)));
        }
    }
    let level = FALSE_ALARMS / tested.len() as f64;
    let mut warnings = Vec::new();
    for (comparison, (row, [baseline, variant])) in tested {
        let (metric, is_paired) = (&*comparison.metric, comparison.method == Method::Paired);
        let series = baseline.measured(metric).zip(variant.measured(metric));
        let Some([old, new]) = series.and_then(|(old, new)| costs(old, new, grid.metric(metric).better, is_paired))
        else {
            continue;
        };
        let warn = |tail, slow, other| warning(row, metric, slow, other, tail);
        warnings.extend(find(&new, &old, is_paired, level).map(|tail| warn(tail, variant, baseline)));
        warnings.extend(find(&old, &new, is_paired, level / 4.0).map(|tail| warn(tail, baseline, variant)));
    }
    warnings
}

/// Very slow runs of a variant that its paired baseline does not have, however few. They may be noise, but the samples
/// do not show that the variant is as good as its median.
pub fn hint(grid: &Grid, row: &Row, metric: &str, column: &Column) -> Option<Tail> {
    const FACTOR: f64 = 4.0;
    const LIFT: f64 = 0.2;
    /// In seconds. The scheduler alone holds a process up for less.
    const LEAST_DELAY: f64 = 0.05;
    let baseline = row.baseline_of(column).filter(|it| grid.method(metric, it, column) == Method::Paired)?;
    let [old, new] = costs(baseline.measured(metric)?, column.measured(metric)?, grid.metric(metric).better, true)?;
    let (median, old_median) = (math::median(&new)?, math::median(&old)?);
    let slow = Vec::from_iter(new.iter().copied().filter(|value| *value >= FACTOR * median.max(old_median)));
    let factor = math::finite(math::median(&slow)? / median)?;
    let mean_ratio = math::finite(math::mean(&new)? / math::mean(&old)?)?;
    let wall_time = column.measured(WALL_TIME).filter(|_| metrics::is_from_wall_time(row, metric));
    let is_brief =
        wall_time.and_then(|it| math::middle(&it.sorted)).is_some_and(|it| it * (factor - 1.0) < LEAST_DELAY);
    let is_unmatched = old.iter().all(|value| *value < factor / 2.0 * old_median);
    let lifts_mean = mean_ratio >= (1.0 + LIFT) * (median / old_median).max(1.0);
    (is_unmatched && lifts_mean && !is_brief).then_some(Tail {
        slow_runs: slow.len(),
        runs: new.len(),
        factor,
        mean_change: mean_ratio - 1.0,
    })
}

/// Whether the main metric of a case hints at a tail that its few `rounds` cannot prove.
pub fn is_suspected(case: &CaseSoFar, rounds: u32) -> bool {
    if rounds >= ENOUGH_ROUNDS {
        return false;
    }
    let grid = case.grid();
    grid.rows.iter().filter(|row| !row.is_harness()).any(|row| {
        let mut hints = row.own_columns().filter_map(|column| hint(grid, row, row.main_metric(), column));
        hints.any(|tail| tail.slow_runs < ENOUGH_SLOW_RUNS)
    })
}

/// The two sides as positive values of which more is worse, unless they are too even to have a tail.
fn costs(old: &Series, new: &Series, better: Option<Better>, is_paired: bool) -> Option<[Vec<f64>; 2]> {
    let is_uneven = |side: &Series| side.sorted[side.sorted.len() - 1] >= PAIRED.factors[0] * side.sorted[0];
    if old.sorted[0].min(new.sorted[0]) <= 0.0 || !is_uneven(old) && !is_uneven(new) {
        return None;
    }
    let pairs = is_paired.then(|| Pairs::new(old, new));
    let mut sides = pairs.map_or_else(|| [old.values.clone(), new.values.clone()], |it| [it.baseline, it.variant]);
    if better? == Better::Higher {
        sides.iter_mut().flatten().for_each(|rate| *rate = rate.recip());
    }
    Some(sides)
}

/// The tail of `slow`, if `other` has none like it.
fn find(slow: &[f64], other: &[f64], is_paired: bool, level: f64) -> Option<Tail> {
    let Criteria { factors, lift } = if is_paired { PAIRED } else { UNPAIRED };
    let (median, other_median) = (math::median(slow)?, math::median(other)?);
    let mean_ratio = math::finite(math::mean(slow)? / math::mean(other)?)?;
    if mean_ratio < (1.0 + lift) * (median / other_median).max(1.0) {
        return None;
    }
    let test = |factor: &f64| {
        // A run that is no slower than the other side's usual ones harms nobody.
        let fence = factor * median.max(other_median);
        let own = Vec::from_iter(slow.iter().map(|value| *value >= fence));
        let theirs = Vec::from_iter(other.iter().map(|value| *value >= factor * other_median));
        let (ours, theirs) = if is_paired {
            // McNemar's test. The order within a round is random, so noise is as likely to hit either side.
            let only = |a: &[bool], b: &[bool]| a.iter().zip(b).filter(|(a, b)| **a && !**b).count();
            (only(&own, &theirs), only(&theirs, &own))
        } else {
            // Slow runs in a row may have one cause, and count once.
            let bursts = |side: &[bool]| side.chunk_by(|a, b| a == b).filter(|run| run[0]).count();
            (bursts(&own), bursts(&theirs))
        };
        let their_share = other.len() as f64 / (slow.len() + other.len()) as f64;
        (math::binomial_cdf(ours + theirs, their_share)[theirs] * factors.len() as f64, fence)
    };
    let unmatched = is_paired.then(|| unmatched(slow, other, [median, other_median])).flatten();
    let (p, fence) = factors.iter().map(test).chain(unmatched).min_by(|a, b| a.0.total_cmp(&b.0))?;
    let tail = Vec::from_iter(slow.iter().copied().filter(|value| *value >= fence));
    let factor = math::finite(math::median(&tail)? / median)?;
    (p <= level).then_some(Tail { slow_runs: tail.len(), runs: slow.len(), factor, mean_change: mean_ratio - 1.0 })
}

/// The p-value and the fence of very slow runs, where the other side has not one that is half as slow. However often
/// noise strikes, the chance that it gives one side `count` runs or more, and the other none, is under 2^-count / 3.
fn unmatched(slow: &[f64], other: &[f64], [median, other_median]: [f64; 2]) -> Option<(f64, f64)> {
    const FACTOR: f64 = 6.0;
    const FEWEST: usize = 4;
    let fence = FACTOR * median.max(other_median);
    let count = slow.iter().filter(|value| **value >= fence).count();
    let is_even = other.iter().all(|value| *value < FACTOR / 2.0 * other_median);
    (is_even && count >= FEWEST).then(|| (0.5_f64.powf(count as f64) / 3.0, fence))
}

fn warning(row: &Row, metric: &str, slow: &Column, other: &Column, tail: Tail) -> Warning {
    let Tail { slow_runs, runs, factor, mean_change } = tail;
    let message = format!(
        "{} has a slow tail: in {slow_runs} of {runs} runs its {metric} was about {factor:.1} times worse than usual, so on \
         average it is {} worse than `{}`",
        place(row.name, &slow.name),
        percent(mean_change),
        other.name,
    );
    let advice = "the median hides that: give a check `of: mean`, or a percentile such as `of: p90`";
    Warning {
        case: Some(row.name.to_owned()),
        variant: Some(slow.name.clone()),
        metric: Some(metric.to_owned()),
        ..Warning::new(WarningKind::SlowTail, message).advice(advice)
    }
}
