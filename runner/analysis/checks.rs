//! Decides each gate: pass, fail or inconclusive.

use std::collections::HashMap;

use super::caveats::{Caveat, Caveats, Effect};
use super::gates::{Gate, TestKey};
use super::grid::{Column, Grid};
use super::words::{percent, rounded_percent};
use super::{ALPHA, comparison, math, percentile, slow_tail, summary};
use crate::format::figure::quantity;
use crate::format::{Better, CheckKind, CheckResult, CheckStatus, Comparison, Metric, Statistic};

/// A figure this close to its limit, relatively, is on it: 105 ns against 100 ns is 5%, whatever rounding makes of it.
const ROUNDING: f64 = 1e-12;

struct Outcome {
    status: CheckStatus,
    value: Option<f64>,
    reason: String,
}

pub fn evaluate(grid: &Grid, gates: &[Gate], caveats: &Caveats) -> Vec<CheckResult> {
    let compare = |gate: &Gate| {
        let baseline = gate.baseline().filter(|_| gate.kind == CheckKind::MaxRegression)?;
        comparison::compare_by(gate.of, grid, gate.row, gate.metric, baseline, gate.column)
    };
    let compared = Vec::from_iter(gates.iter().map(|gate| (gate, compare(gate))));
    let adjusted =
        holm(compared.iter().filter_map(|(gate, found)| Some((gate.test_key(), found.as_ref()?.p?))).collect());

    let result = |(gate, comparison): &(&Gate, Option<Comparison>)| {
        let (metric, is_relative) = (grid.metric(gate.metric), gate.kind == CheckKind::MaxRegression);
        let baseline = gate.baseline().filter(|_| is_relative);
        let adjusted_p = adjusted.get(&gate.test_key()).copied().filter(|_| is_relative);
        let outcome = match comparison {
            Some(comparison) => regression(comparison, metric, gate, adjusted_p),
            None if is_relative => {
                unmeasured(baseline.filter(|it| it.measured(gate.metric).is_none()).unwrap_or(gate.column), gate.metric)
            }
            None => bound(gate, metric),
        };
        let outcome =
            too_few(gate, comparison.as_ref()).filter(|_| !gate.column.is_exact(gate.metric)).unwrap_or(outcome);
        let outcome = too_sparse(gate).filter(|_| outcome.status == CheckStatus::Pass).unwrap_or(outcome);
        let caveats = caveats.on(gate.row, gate.metric, baseline, gate.column, gate.of);
        let withheld = caveats.iter().find_map(|caveat| withheld(caveat, gate, metric, &outcome));
        let adjusted_p = adjusted_p.filter(|_| withheld.is_none());
        let outcome = withheld.unwrap_or(outcome);
        let outcome = (outcome.status == CheckStatus::Pass).then(|| slow_runs(grid, gate)).flatten().unwrap_or(outcome);
        let outcome = with_failures(gate.column, baseline, outcome);
        let outcome = match &grid.record.shards {
            Some(shards) if !shards.incomplete.is_empty() && outcome.status == CheckStatus::Pass => {
                inconclusive("not every shard has finished".to_owned())
            }
            _ => outcome,
        };
        CheckResult {
            case: gate.row.name.to_owned(),
            variant: gate.column.name.clone(),
            metric: gate.metric.to_owned(),
            status: outcome.status,
            kind: gate.kind,
            of: gate.of,
            limit: gate.limit,
            value: outcome.value,
            adjusted_p,
            reason: outcome.reason,
            caveats: caveats.into_iter().map(|caveat| caveat.kind.clone()).collect(),
        }
    };
    compared.iter().map(result).collect()
}

/// What takes the place of an outcome that the caveat could reverse.
fn withheld(caveat: &Caveat, gate: &Gate, metric: &Metric, outcome: &Outcome) -> Option<Outcome> {
    let could_reverse = match caveat.effect {
        Effect::Note => false,
        Effect::Shifts => {
            gate.kind == CheckKind::MaxRegression
                && outcome.value.is_some_and(|it| (it - gate.limit).abs() < caveat.shift)
        }
        Effect::Varies => {
            let worst = caveat.range.map(|[low, high]| if metric.better == Some(Better::Higher) { -low } else { high });
            (gate.kind, outcome.status) == (CheckKind::MaxRegression, CheckStatus::Pass) && worst > Some(gate.limit)
        }
        Effect::HidesDifference | Effect::HidesWorsening => outcome.status != CheckStatus::Fail,
        Effect::HidesImprovement => outcome.status != CheckStatus::Pass,
        Effect::Withholds => true,
    };
    let figure = if gate.of == Statistic::Median { String::new() } else { format!("its {} is ", gate.of) };
    could_reverse.then(|| inconclusive(figure + &caveat.reason()))
}

/// No check passes on the samples that a failure or a timeout has left. One fails if the variant alone has lost most.
fn with_failures(variant: &Column, baseline: Option<&Column>, outcome: Outcome) -> Outcome {
    let (own, theirs) = (variant.failures, baseline.map(|it| it.failures).unwrap_or_default());
    if let Some((baseline, what)) = baseline.zip(theirs.describe(theirs.lost)) {
        return inconclusive(format!("`{}` {what}", baseline.name));
    }
    let fails_alone = baseline.is_some() && theirs.ignored.count == 0;
    match (own.describe(own.lost), own.describe(own.ignored), outcome.status) {
        (Some(_), _, CheckStatus::Fail) => outcome,
        (Some(what), ..) if own.has_lost_most() => {
            Outcome { status: CheckStatus::Fail, value: None, reason: format!("it {what}") }
        }
        (Some(what), ..) => inconclusive(format!("it {what}")),
        (_, Some(what), CheckStatus::Pass) if fails_alone => inconclusive(format!("unlike its baseline, it {what}")),
        _ => outcome,
    }
}

/// Holm's step-down adjustment, which holds the chance of any false failure to `ALPHA`.
fn holm(p_values: HashMap<TestKey<'_>, f64>) -> HashMap<TestKey<'_>, f64> {
    let mut ordered: Vec<(TestKey, f64)> = p_values.into_iter().collect();
    ordered.sort_unstable_by(|a, b| a.1.total_cmp(&b.1));
    let (count, mut highest) = (ordered.len(), 0.0_f64);
    let adjust = |(index, (key, p)): (usize, (_, f64))| {
        highest = highest.max(p * (count - index) as f64).min(1.0);
        (key, highest)
    };
    ordered.into_iter().enumerate().map(adjust).collect()
}

fn regression(
    comparison: &Comparison,
    metric: &Metric,
    &Gate { of, limit, .. }: &Gate,
    adjusted_p: Option<f64>,
) -> Outcome {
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

    let rounded = |fraction: f64, round: fn(f64) -> f64| {
        rounded_percent(fraction, comparison.low.zip(comparison.high), limit, round)
    };
    let (baseline, limit) = (&comparison.baseline, percent(limit));
    let side = |amount: f64| if amount > 0.0 { "worse" } else { "better" };
    let found = match (value, delta) {
        (Some(0.0), _) => format!("the same as `{baseline}`"),
        (Some(value), _) => format!("{} {} than `{baseline}`", rounded(value.abs(), f64::round), side(value)),
        (None, Some(delta)) => {
            format!("{} {} than `{baseline}`, which is at zero", quantity(delta.abs(), &metric.unit), side(delta))
        }
        (None, None) => {
            let why = comparison.notes.last().map_or(String::new(), |note| format!(": {note}"));
            return inconclusive(format!("it cannot be compared with `{baseline}`{why}"));
        }
    };
    let found = if of == Statistic::Median { found } else { format!("its {of} is {found}") };
    let (status, reason) = match worst {
        _ if significant && past && value.is_none() => (CheckStatus::Fail, format!("{found}: that is past any limit")),
        _ if significant && past => (CheckStatus::Fail, format!("{found}, past the limit of {limit}")),
        Some(worst) if inside && worst > 0.0 && Some(worst) != value => (
            CheckStatus::Pass,
            format!("{found}, and at most {} worse: inside the limit of {limit}", rounded(worst, f64::ceil)),
        ),
        _ if inside => (CheckStatus::Pass, format!("{found}: inside the limit of {limit}")),
        _ if worst_delta.is_none() => {
            (CheckStatus::Inconclusive, format!("{found}, from too few samples to hold against the limit of {limit}"))
        }
        _ if past => (CheckStatus::Inconclusive, format!("{found}, past the limit of {limit}, but that may be noise")),
        Some(worst) => {
            let reason =
                format!("{found}, but it may be up to {} worse, and the limit is {limit}", rounded(worst, f64::ceil));
            (CheckStatus::Inconclusive, reason)
        }
        None if value.is_some_and(|value| value != 0.0) => {
            (CheckStatus::Inconclusive, format!("{found}, but the samples vary too much to bound that"))
        }
        None => (CheckStatus::Inconclusive, format!("{found}, but it may have got worse from zero")),
    };
    Outcome { status, value, reason }
}

fn bound(gate: &Gate, metric: &Metric) -> Outcome {
    let figure = gate.column.series(gate.metric).and_then(|series| match gate.of {
        Statistic::Mean if !series.is_exact => math::mean(&series.sorted),
        Statistic::Percentile(percent) if !series.is_exact => percentile::of(&series.sorted, percent),
        _ => summary::center(&series.sorted, series.is_exact),
    });
    let Some(figure) = figure else { return unmeasured(gate.column, gate.metric) };
    let (status, relation) = match gate.kind {
        CheckKind::Min if exceeds(gate.limit, figure) => (CheckStatus::Fail, "below the minimum"),
        CheckKind::Min => (CheckStatus::Pass, "not below the minimum"),
        _ if exceeds(figure, gate.limit) => (CheckStatus::Fail, "above the maximum"),
        _ => (CheckStatus::Pass, "not above the maximum"),
    };
    let [found, limit] = [figure, gate.limit].map(|value| quantity(value, &metric.unit));
    Outcome { status, value: Some(figure), reason: format!("the {} is {found}, {relation} of {limit}", gate.of) }
}

/// A percentile is not judged until there are samples on both sides of it, with confidence.
fn too_few(gate: &Gate, comparison: Option<&Comparison>) -> Option<Outcome> {
    let percent = match gate.of {
        Statistic::Percentile(percent) => percent,
        Statistic::Unknown => return Some(inconclusive("this version does not know its `of`".to_owned())),
        Statistic::Median | Statistic::Mean => return None,
    };
    let own = gate.column.measured(gate.metric)?.values.len();
    let (have, needed) = (comparison.map_or(own, |it| it.n.min(it.baseline_n)), percentile::samples_needed(percent, 1));
    (have < needed as usize)
        .then(|| inconclusive(format!("{} takes at least {needed} samples, and there are {have}", gate.of)))
}

/// A median is not taken to be within its limit while very slow runs, too few to prove a tail, put the mean past it.
fn slow_runs(grid: &Grid, gate: &Gate) -> Option<Outcome> {
    // A small count, such as that of context switches, often jumps to several times its median.
    let is_steady = gate.metric == gate.row.main_metric() || grid.metric(gate.metric).unit == "s";
    if (gate.kind, gate.of) != (CheckKind::MaxRegression, Statistic::Median) || !is_steady {
        return None;
    }
    let tail = slow_tail::hint(grid, gate.row, gate.metric, gate.column).filter(|it| it.mean_change > gate.limit)?;
    Some(inconclusive(format!(
        "in {} of {} runs it was about {:.1} times worse than usual, unlike `{}`: more rounds can tell a slow tail from noise",
        tail.slow_runs,
        tail.runs,
        tail.factor,
        gate.baseline()?.name,
    )))
}

/// The samples that lack a metric may be the very ones that were bad, as when a latency reads "timeout".
fn too_sparse(gate: &Gate) -> Option<Outcome> {
    let series = gate.column.measured(gate.metric)?;
    let (have, samples) = (series.values.len(), series.due);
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
