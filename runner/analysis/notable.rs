//! Finds large changes in metrics that the verdict does not go by, such as the rate of a load that runs for a fixed time.

use super::gates::Gated;
use super::grid::Grid;
use super::words::{percent, place};
use super::{math, metrics};
use crate::format::{Comparison, GOBENCH, Method, SEC_PER_OP, Verdict, Warning, WarningKind};

/// The chance that noise alone makes any change of a record notable.
const FALSE_ALARMS: f64 = 0.01;
/// The least change that is notable.
const LARGE: f64 = 0.1;
/// The same between sides that were measured apart, which drift alone sets this far apart.
const LARGE_WHEN_UNPAIRED: f64 = 0.25;

/// Sets `notable` on the comparisons.
pub fn mark(grid: &Grid, comparisons: &mut [Comparison]) {
    let is_candidate = |comparison: &&mut Comparison| {
        grid.row(&comparison.case).is_some_and(|row| {
            let (main, metric) = (row.main_metric(), &*comparison.metric);
            let is_of_harness = row.listed.is_some_and(|case| case.format.as_ref().is_some_and(|it| it != GOBENCH));
            // Go computes `B/s` from `sec/op`, and other harnesses have more ways to state it.
            let restates_time =
                metric == "B/s" || is_of_harness && ["ops/s", "items/s", "cpu-sec/op"].contains(&metric);
            let repeats_main = metric == main || main == SEC_PER_OP && restates_time;
            !repeats_main && !row.is_harness() && metrics::is_parsed_or_of_service(grid, row, metric)
        })
    };
    let candidates = Vec::from_iter(comparisons.iter_mut().filter(is_candidate));
    let level = FALSE_ALARMS / candidates.len() as f64;
    for comparison in candidates {
        comparison.notable = comparison.significant && is_large(comparison) && is_clear(comparison, level);
    }
}

/// Warns of each notable regression of a gated variant that no check covers.
pub fn ungated(comparisons: &[Comparison], gated: &Gated) -> Vec<Warning> {
    let regressions = comparisons.iter().filter(|it| it.notable && it.verdict == Some(Verdict::Worse));
    regressions.filter(|it| gated.leaves_out((&it.case, &it.metric, &it.variant))).map(warning).collect()
}

/// A change from zero has no ratio, and is larger than any.
fn is_large(comparison: &Comparison) -> bool {
    let least = if comparison.method == Method::Unpaired { LARGE_WHEN_UNPAIRED } else { LARGE };
    comparison.change.is_none_or(|change| change.abs() >= least)
}

/// A rank test of ten rounds gives no p-value below 0.002, however plain the change, which is too little to correct for
/// many metrics. So a change is clear too if it is many times the reach of its interval, as Student's t measures that.
fn is_clear(comparison: &Comparison, level: f64) -> bool {
    let Comparison { delta: Some(delta), delta_low: Some(low), delta_high: Some(high), .. } = *comparison else {
        return false;
    };
    let standard_error = (high / 2.0 - low / 2.0) / 2.0;
    let freedom = comparison.n.min(comparison.baseline_n) as f64 - 1.0;
    comparison.p.is_none_or(|p| p <= level || math::t_tail(delta.abs() / standard_error, freedom) <= level)
}

fn warning(comparison: &Comparison) -> Warning {
    let Comparison { case, metric, baseline, variant, .. } = comparison;
    let amount = comparison.change.map_or(String::new(), |change| format!("{} ", percent(change.abs())));
    let message =
        format!("{metric} of {} is {amount}worse than in `{baseline}`, and no check covers it", place(case, variant));
    let advice = format!("add a check with `metric: {metric}`, or make it the `main-metric`");
    Warning {
        case: Some(case.clone()),
        variant: Some(variant.clone()),
        metric: Some(metric.clone()),
        ..Warning::new(WarningKind::UngatedRegression, message).advice(advice)
    }
}
