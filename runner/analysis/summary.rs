//! The median of one series, with its interval.

use std::sync::OnceLock;

use super::grid::{Column, Grid, Row};
use super::{ALPHA, math, simulated};
use crate::format::{Better, Summary};

/// The fewest values that give the median an interval.
pub const FEWEST_FOR_INTERVAL: usize = 6;

/// Above this many values the binomial distribution is approximated, as in benchstat.
const EXACT_UP_TO: usize = 30;

/// Whether a series of `n` values is one execution with no rival, as that of a profile is. Nobody expects an interval.
pub fn is_lone(row: &Row, n: usize) -> bool {
    n == 1 && row.columns.len() == 1
}

/// There is no summary of a metric that the variant neither measured nor missed.
pub fn summarize(grid: &Grid, row: &Row, column: &Column, metric: &str) -> Option<Summary> {
    let series = column.series(metric)?;
    let (sorted, exact) = (&series.sorted, series.is_exact);
    let range = sorted.first().copied().zip(sorted.last().copied());
    let (median, interval) = (center(sorted, exact), if exact { range } else { interval(sorted, row.alpha(metric)) });
    let lost = if exact || sorted.is_empty() { 0 } else { column.failures.lost_alone };
    let (median, interval) = match grid.metric(metric).better.filter(|_| lost > 0) {
        Some(better) => with_worst(sorted, lost, better, row.alpha(metric)),
        None => (median, interval),
    };
    let note = match range {
        Some(_) if lost > 0 && grid.metric(metric).better.is_some() => Some(format!(
            "its {} as the worst",
            if lost == 1 { "missing sample ranks" } else { "missing samples rank" }
        )),
        Some(_) if series.is_simulated => Some(simulated::NOTE.to_owned()),
        Some((min, max)) if exact && min != max => {
            Some(format!("the metric is declared exact, yet its values run from {min} to {max}"))
        }
        Some(_) if interval.is_none() && !is_lone(row, sorted.len()) => {
            let fewest = (2.0 / row.alpha(metric)).log2().ceil();
            Some(format!("a 95% interval takes at least {fewest} samples"))
        }
        _ => None,
    };
    Some(Summary {
        case: row.name.to_owned(),
        variant: column.name.clone(),
        metric: metric.to_owned(),
        n: sorted.len(),
        lockstep: series.is_lockstep,
        median,
        low: interval.map(|(low, _)| low),
        high: interval.map(|(_, high)| high),
        min: range.map(|(min, _)| min),
        max: range.map(|(_, max)| max),
        missing: series.missing.map(str::to_owned),
        running: series.running,
        notes: Vec::from_iter(note),
    })
}

/// The median and its interval, as far as they are known if `lost` more values are worse than all of these.
fn with_worst(sorted: &[f64], lost: usize, better: Better, alpha: f64) -> (Option<f64>, Option<(f64, f64)>) {
    let all = match better {
        Better::Lower => [sorted, &vec![f64::INFINITY; lost]].concat(),
        Better::Higher => [&vec![f64::NEG_INFINITY; lost], sorted].concat(),
    };
    let ends = interval(&all, alpha).filter(|(low, high)| low.is_finite() && high.is_finite());
    (math::middle(&all).and_then(math::finite), ends)
}

/// Half the width of the median's interval, as a fraction of the median.
pub fn median_half_width(values: &[f64]) -> Option<f64> {
    let sorted = math::sorted(values.iter().copied().filter(|value| value.is_finite()));
    let (low, high) = interval(&sorted, ALPHA)?;
    math::share((high - low) / 2.0, math::middle(&sorted)?)
}

/// The median, or for an exact metric the least of the commonest values.
pub fn center(sorted: &[f64], exact: bool) -> Option<f64> {
    if !exact {
        return math::middle(sorted);
    }
    sorted.chunk_by(|a, b| a == b).rev().max_by_key(|equal| equal.len()).map(|equal| equal[0])
}

fn interval(sorted: &[f64], alpha: f64) -> Option<(f64, f64)> {
    static USUAL: [OnceLock<Option<(usize, usize)>>; EXACT_UP_TO + 1] = [const { OnceLock::new() }; EXACT_UP_TO + 1];
    let ranks = || interval_ranks(sorted.len(), alpha);
    let known = USUAL.get(sorted.len()).filter(|_| alpha == ALPHA);
    let (low, high) = known.map_or_else(ranks, |known| *known.get_or_init(ranks))?;
    Some((sorted[low - 1], sorted[high - 1]))
}

/// The closest ranks, from 1, that enclose the median with enough confidence. Of two such pairs it takes the lower,
/// as benchstat does.
pub fn interval_ranks(n: usize, alpha: f64) -> Option<(usize, usize)> {
    // The chance that at most `below` of the values lie below the true median.
    let cdf = |below: u64| {
        if n <= EXACT_UP_TO {
            (0..=below as usize).map(|k| math::choose(n, k)).sum::<f64>() / (n as f64).exp2()
        } else {
            math::normal_cdf((2.0 * below as f64 + 1.0 - n as f64) / (n as f64).sqrt())
        }
    };
    let low = math::rejected(n as u64 / 2, alpha, cdf);
    let one_fewer_will_do = cdf(low.checked_sub(1)?) + cdf(low) <= alpha;
    Some((low as usize, n + 1 - low as usize - usize::from(one_fewer_will_do)))
}
