//! Decides each gate: pass, fail or inconclusive.

use std::collections::HashMap;

use super::gates::{self, Gate};
use super::grid::{Column, Grid, Key};
use super::words::percent;
use super::{ALPHA, comparison, summary};
use crate::format::figure::quantity;
use crate::format::{Better, CheckKind, CheckResult, CheckStatus, Comparison, Metric};

/// A figure this close to its limit, relatively, is on it: 105 ns against 100 ns is 5%, whatever rounding makes of it.
const ROUNDING: f64 = 1e-12;

struct Outcome {
    status: CheckStatus,
    value: Option<f64>,
    reason: String,
}

pub fn evaluate(grid: &Grid, comparisons: &[Comparison]) -> Vec<CheckResult> {
    let gates: Vec<Gate> = grid.record.scenario.checks.iter().flat_map(|check| gates::of(grid, check)).collect();
    if gates.is_empty() {
        return Vec::new();
    }
    let comparisons = comparison::by_key(comparisons);
    let regressions = gates.iter().filter(|gate| gate.kind == CheckKind::MaxRegression);
    let adjusted = holm(regressions.filter_map(|gate| Some((gate.key(), comparisons.get(&gate.key())?.p?))).collect());

    let result = |gate: &Gate| {
        let metric = grid.metric(gate.metric);
        let adjusted_p = adjusted.get(&gate.key()).copied().filter(|_| gate.kind == CheckKind::MaxRegression);
        let outcome = match (gate.kind, comparisons.get(&gate.key())) {
            (CheckKind::MaxRegression, Some(comparison)) => regression(comparison, metric, gate.limit, adjusted_p),
            (CheckKind::MaxRegression, None) => {
                let baseline = gate.baseline().filter(|baseline| baseline.measured(gate.metric).is_none());
                unmeasured(baseline.unwrap_or(gate.column), gate.metric)
            }
            (CheckKind::Max | CheckKind::Min, _) => bound(gate, metric),
        };
        let outcome = too_sparse(gate).filter(|_| outcome.status == CheckStatus::Pass).unwrap_or(outcome);
        CheckResult {
            case: gate.row.name.to_owned(),
            variant: gate.column.name.clone(),
            metric: gate.metric.to_owned(),
            status: outcome.status,
            kind: gate.kind,
            limit: gate.limit,
            value: outcome.value,
            adjusted_p,
            reason: outcome.reason,
        }
    };
    gates.iter().map(result).collect()
}

/// Holm's step-down adjustment, which holds the chance of any false failure to `ALPHA`.
fn holm(p_values: HashMap<Key<'_>, f64>) -> HashMap<Key<'_>, f64> {
    let mut ordered: Vec<(Key, f64)> = p_values.into_iter().collect();
    ordered.sort_unstable_by(|a, b| a.1.total_cmp(&b.1));
    let (count, mut highest) = (ordered.len(), 0.0_f64);
    let adjust = |(index, (key, p)): (usize, (_, f64))| {
        highest = highest.max(p * (count - index) as f64).min(1.0);
        (key, highest)
    };
    ordered.into_iter().enumerate().map(adjust).collect()
}

fn regression(comparison: &Comparison, metric: &Metric, limit: f64, adjusted_p: Option<f64>) -> Outcome {
    let Some(better) = metric.better else {
        return inconclusive("the metric has no direction, so no change counts as a regression".to_owned());
    };
    // From here on, more is worse.
    let worsening = |value: Option<f64>| value.map(|value| if better == Better::Lower { value } else { 0.0 - value });
    let (worst, worst_delta) = match better {
        Better::Lower => (comparison.high, comparison.delta_high),
        Better::Higher => (worsening(comparison.low), worsening(comparison.delta_low)),
    };
    let (value, delta) = (worsening(comparison.change), worsening(comparison.delta));
    let significant = comparison.significant && adjusted_p.is_none_or(|p| p <= ALPHA);
    let past = value.map_or(delta.is_some_and(|delta| delta > 0.0), |value| exceeds(value, limit));
    let inside = worst.map_or(worst_delta.is_some_and(|delta| delta <= 0.0), |worst| !exceeds(worst, limit));

    let (baseline, limit) = (&comparison.baseline, percent(limit));
    let side = |amount: f64| if amount > 0.0 { "worse" } else { "better" };
    let found = match (value, delta) {
        (Some(0.0), _) => format!("the same as `{baseline}`"),
        (Some(value), _) => format!("{} {} than `{baseline}`", percent(value.abs()), side(value)),
        (None, Some(delta)) => {
            format!("{} {} than `{baseline}`, which is at zero", quantity(delta.abs(), &metric.unit), side(delta))
        }
        (None, None) => {
            let why = comparison.notes.last().map_or(String::new(), |note| format!(": {note}"));
            return inconclusive(format!("it cannot be compared with `{baseline}`{why}"));
        }
    };
    let (status, reason) = match worst {
        _ if significant && past && value.is_none() => (CheckStatus::Fail, format!("{found}: that is past any limit")),
        _ if significant && past => (CheckStatus::Fail, format!("{found}, past the limit of {limit}")),
        Some(worst) if inside && worst > 0.0 && Some(worst) != value => {
            (CheckStatus::Pass, format!("{found}, and at most {} worse: inside the limit of {limit}", percent(worst)))
        }
        _ if inside => (CheckStatus::Pass, format!("{found}: inside the limit of {limit}")),
        _ if worst_delta.is_none() => {
            (CheckStatus::Inconclusive, format!("{found}, from too few samples to hold against the limit of {limit}"))
        }
        _ if past => (CheckStatus::Inconclusive, format!("{found}, past the limit of {limit}, but that may be noise")),
        Some(worst) => {
            let reason = format!("{found}, but it may be up to {} worse, and the limit is {limit}", percent(worst));
            (CheckStatus::Inconclusive, reason)
        }
        None => (CheckStatus::Inconclusive, format!("{found}, but it may have got worse from zero")),
    };
    Outcome { status, value, reason }
}

fn bound(gate: &Gate, metric: &Metric) -> Outcome {
    let Some(median) = gate.column.series(gate.metric).and_then(|series| summary::center(&series.sorted, metric.exact))
    else {
        return unmeasured(gate.column, gate.metric);
    };
    let (status, relation) = match gate.kind {
        CheckKind::Min if exceeds(gate.limit, median) => (CheckStatus::Fail, "below the minimum"),
        CheckKind::Min => (CheckStatus::Pass, "not below the minimum"),
        _ if exceeds(median, gate.limit) => (CheckStatus::Fail, "above the maximum"),
        _ => (CheckStatus::Pass, "not above the maximum"),
    };
    let [found, limit] = [median, gate.limit].map(|value| quantity(value, &metric.unit));
    Outcome { status, value: Some(median), reason: format!("the median is {found}, {relation} of {limit}") }
}

/// The samples that lack a metric may be the very ones that were bad, as when a latency reads "timeout".
fn too_sparse(gate: &Gate) -> Option<Outcome> {
    let (have, samples) = (gate.column.measured(gate.metric)?.values.len(), gate.column.samples);
    (2 * have < samples).then(|| inconclusive(format!("only {have} of {samples} samples have {}", gate.metric)))
}

fn exceeds(value: f64, limit: f64) -> bool {
    value - limit > ROUNDING * limit.abs()
}

fn unmeasured(column: &Column, metric: &str) -> Outcome {
    let name = &column.name;
    inconclusive(match column.series(metric).and_then(|series| series.missing) {
        Some(reason) => format!("`{name}` has no {metric}: {reason}"),
        None if column.samples == 0 => format!("`{name}` has no samples of this case"),
        None => format!("`{name}` has no {metric}"),
    })
}

fn inconclusive(reason: String) -> Outcome {
    Outcome { status: CheckStatus::Inconclusive, value: None, reason }
}
