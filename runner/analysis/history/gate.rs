//! Holds the latest level of each main series against the one before it.

use super::super::words::{percent, some_of};
use super::super::{caveats, math};
use super::FEWEST;
use crate::format::{
    Better, CheckKind, CheckResult, CheckStatus, Record, Series, Shift, Statistic, Verdict, Warning, WarningKind,
};

/// `found` has the shifts and the drifts of each series. The warning names the series that have ended.
pub fn evaluate(record: &Record, series: &[Series], found: &[[Vec<Shift>; 2]]) -> (Vec<CheckResult>, Vec<Warning>) {
    let Some(limit) = record.scenario.checks.iter().find_map(|check| check.max_regression) else {
        return Default::default();
    };
    let main = series.iter().zip(found).filter(|(series, _)| series.main);
    let (ended, current): (Vec<_>, Vec<_>) = main.partition(|(series, _)| has_ended(series, record.inputs.len()));
    let check = |(series, [shifts, drifts]): (&Series, &[Vec<Shift>; 2])| {
        let (status, value, reason) = outcome(record, series, shifts.last(), drifts.last(), limit);
        CheckResult {
            case: series.case.clone(),
            variant: series.variant.clone(),
            metric: series.metric.clone(),
            status,
            kind: CheckKind::MaxRegression,
            of: Statistic::Median,
            limit,
            value,
            adjusted_p: None,
            reason: series.host.as_ref().map_or(String::new(), |host| format!("on {host}, ")) + &reason,
            caveats: shifts.last().map(|shift| shift.caveats.clone()).unwrap_or_default(),
        }
    };
    let warning = (!ended.is_empty()).then(|| {
        let cases = some_of(ended.iter().map(|(series, _)| &*series.case));
        Warning::new(WarningKind::CheckSkipped, format!("series that the latest inputs lack are not checked: {cases}"))
    });
    (current.into_iter().map(check).collect(), Vec::from_iter(warning))
}

/// Whether it has been absent for far longer than ever before, as after a case was removed or a host was replaced.
fn has_ended(series: &Series, inputs: usize) -> bool {
    let longest_gap = series.positions.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(1);
    series.positions.last().is_none_or(|last| inputs - 1 - last > 3 * longest_gap)
}

fn outcome(
    record: &Record,
    series: &Series,
    shift: Option<&Shift>,
    drift: Option<&Shift>,
    limit: f64,
) -> (CheckStatus, Option<f64>, String) {
    let open = |reason: String| (CheckStatus::Inconclusive, None, reason);
    let Some(better) = record.metrics.get(&series.metric).and_then(|metric| metric.better) else {
        return open("the metric has no direction, so no change counts as a regression".to_owned());
    };
    let (Some(level), Some(latest)) = (series.levels.last(), series.values.last()) else {
        return open(format!("it takes {FEWEST} inputs to tell a shift from noise"));
    };
    // Any worsening from zero is past the limit.
    let worsening = |from: f64, to: f64| {
        let amount = if better == Better::Lower { to - from } else { from - to };
        math::share(amount, from).unwrap_or(f64::INFINITY.copysign(amount))
    };
    let is_past = |share: f64| share > limit * (1.0 + 1e-9);
    let worse = |share: f64| if share.is_finite() { format!("{} worse", percent(share)) } else { "worse".to_owned() };
    let limit = percent(limit);
    let step = shift.map_or(0.0, |shift| worsening(shift.before, shift.after));
    if let Some(shift) = shift.filter(|_| is_past(step)) {
        let found = format!("since `{}` it is {} than before, past the limit of {limit}", shift.label, worse(step));
        return match shift.caveats.first().filter(|_| shift.verdict == Some(Verdict::Unclear)) {
            Some(kind) => open(format!("{found}, but {} ({kind})", caveats::meaning(kind))),
            None => (CheckStatus::Fail, math::finite(step), found),
        };
    }
    let since = drift.filter(|drift| shift.is_none_or(|shift| drift.position > shift.position));
    if let Some(crept) = since.map(|drift| worsening(drift.before, drift.after)).filter(|crept| is_past(*crept)) {
        return open(format!("no one shift is past the limit of {limit}, but it has drifted to {}", worse(crept)));
    }
    let off = worsening(level.end, *latest);
    if series.spikes.last() == series.positions.last() && is_past(off) {
        return open(format!(
            "the latest input is {} than its level, and later ones must show if that lasts",
            worse(off)
        ));
    }
    let found = match shift {
        Some(shift) if step > 0.0 => format!("since `{}` it is {} than before", shift.label, worse(step)),
        Some(shift) => format!("since `{}` it is better than before", shift.label),
        None => "it has not shifted".to_owned(),
    };
    (CheckStatus::Pass, math::finite(step), format!("{found}: inside the limit of {limit}"))
}
