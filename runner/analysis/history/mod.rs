//! The statistics of many runs. Each run gives a series one value, so that the noise is that between runs.

mod detect;
mod gate;
mod segments;
mod spikes;
#[cfg(test)]
mod tests;

use indexmap::IndexMap;
use rayon::prelude::*;

use super::grid::{Grid, Row};
use super::{caveats, math, metrics, summary};
use crate::format::{
    Analysis, Better, CaseLayout, Level, Record, Series, Shift, Summary, Verdict, Warning, WarningKind,
};
pub use detect::FEWEST;
use detect::Move;

/// One metric of one case and variant in one run.
pub struct Median<'a> {
    pub case: &'a str,
    pub package: Option<&'a str>,
    pub variant: String,
    pub metric: &'a str,
    pub is_main: bool,
    pub value: f64,
}

/// The medians of the `chosen` metrics. With none chosen, they are those of the results in their own right, and not
/// of the metrics that only explain a time, which would report each of its shifts again.
pub fn medians<'a>(record: &'a Record, chosen: &[String]) -> Vec<Median<'a>> {
    let grid = Grid::new(record);
    let is_result = |row: &Row, metric: &str| {
        [row.main_metric(), row.limited_metric(), "max-rss"].contains(&metric)
            || metrics::is_parsed_or_of_service(&grid, row, metric)
    };
    let mut medians = Vec::new();
    for row in grid.rows.iter().filter(|row| !row.is_harness()) {
        for &metric in &row.metrics {
            let is_chosen = chosen.iter().any(|name| name == metric);
            if !(is_chosen || chosen.is_empty() && is_result(row, metric)) {
                continue;
            }
            let is_main = is_chosen || metric == row.main_metric();
            let package = row.listed.and_then(|case| case.package.as_deref());
            medians.extend(row.own_columns().filter_map(|column| {
                let value = column.measured(metric).and_then(|it| summary::center(&it.sorted, it.is_exact))?;
                Some(Median { case: row.name, package, variant: column.name.clone(), metric, is_main, value })
            }));
        }
    }
    medians
}

/// Whether a warning says that the host slowed a run.
pub fn is_slowing(warning: &Warning) -> bool {
    caveats::SLOWING.contains(&warning.kind)
}

/// What is known of a history besides its record and its values.
pub struct Context<'a> {
    /// The least shift or drift to report, as a fraction.
    pub min_change: f64,
    /// For each input, the warnings of which [`is_slowing`] holds.
    pub slowed: Vec<&'a [Warning]>,
    /// Adds to a shift its `bisect`, and the caveats of what else changed with it.
    pub describe: &'a (dyn Fn(&mut Shift) + Sync),
}

/// Judges series that have their `positions` and `values`, and applies the record's check.
pub fn analyze(record: &Record, mut series: Vec<Series>, context: &Context) -> Analysis {
    let found: Vec<[Vec<Shift>; 2]> = series.par_iter_mut().map(|series| judge(record, series, context)).collect();
    let mut analysis = Analysis::default();
    (analysis.checks, analysis.warnings) = gate::evaluate(record, &series, &found);
    for [mut shifts, mut drifts] in found {
        analysis.shifts.append(&mut shifts);
        analysis.drifts.append(&mut drifts);
    }
    analysis.shifts.sort_by_key(|shift| shift.position);
    analysis.drifts.sort_by_key(|drift| drift.position);
    for kind in analysis.shifts.iter().chain(&analysis.drifts).flat_map(|shift| &shift.caveats) {
        analysis.caveats.insert(kind.to_string(), caveats::meaning(kind).to_owned());
    }
    let short = series.iter().filter(|it| it.main && it.levels.is_empty()).count();
    analysis.warnings.extend((short > 0).then(|| {
        let message = format!("{short} series {} too short to judge", if short == 1 { "is" } else { "are" });
        Warning::new(WarningKind::FewSamples, message).advice(format!("it takes {FEWEST} inputs from one host"))
    }));
    (analysis.cases, analysis.summaries) = latest(&series);
    Analysis { series, ..analysis }
}

/// A scale on which a difference is a relative change: the logarithm, or where there is none, parts of a typical value.
struct Scale {
    typical: f64,
    is_log: bool,
}

impl Scale {
    fn of(values: &[f64]) -> Self {
        let sizes = math::sorted(values.iter().filter(|value| **value != 0.0).map(|value| value.abs()));
        Self { typical: math::middle(&sizes).unwrap_or(1.0), is_log: values.iter().all(|value| *value > 0.0) }
    }

    fn apply(&self, value: f64) -> f64 {
        /// Sums of squares must stay finite, and keep their precision.
        const LARGEST: f64 = 1e5;
        if self.is_log { value.ln() - self.typical.ln() } else { (value / self.typical).clamp(-LARGEST, LARGEST) }
    }

    fn undo(&self, scaled: f64) -> f64 {
        // Rounding must not make something of a level of zero.
        let part = if self.is_log { scaled.exp() } else { (scaled * 1e9).round() / 1e9 };
        (part * self.typical).clamp(f64::MIN, f64::MAX) + 0.0
    }
}

/// Gives a series its levels and spikes, and returns its shifts and its drifts.
fn judge(record: &Record, series: &mut Series, context: &Context) -> [Vec<Shift>; 2] {
    let scale = Scale::of(&series.values);
    let scaled = Vec::from_iter(series.values.iter().map(|value| scale.apply(*value)));
    let Some(shape) = detect::shape(&scaled, context.min_change.ln_1p()) else { return Default::default() };
    let level = |segment: &segments::Segment| {
        let ends = [segment.range.start, segment.range.end - 1];
        let [first, last] = ends.map(|at| series.positions[at]);
        let [start, end] = ends.map(|at| scale.undo(segment.at(at as f64)));
        let base = if scale.is_log { start.midpoint(end) } else { scale.typical };
        Level { first, last, start, end, spread: (2.0 * shape.scatter * base).min(f64::MAX) }
    };
    series.levels = shape.segments.iter().map(level).collect();
    series.spikes = shape.spikes.iter().map(|at| series.positions[*at]).collect();
    let describe = |found: &Move| {
        let mut shift = shift(record, series, &scale, found);
        if let Some(kind) = slowed_side(record, series, found, context) {
            shift.verdict = shift.verdict.map(|_| Verdict::Unclear);
            shift.caveats.push(kind);
        }
        (context.describe)(&mut shift);
        shift
    };
    [shape.steps, shape.drifts].map(|moves| moves.iter().map(describe).collect())
}

fn shift(record: &Record, series: &Series, scale: &Scale, found: &Move) -> Shift {
    let (before, after) = (scale.undo(found.from), scale.undo(found.from + found.amount));
    let change = |amount: f64| match scale.is_log {
        true => math::finite(amount.exp_m1()),
        false => math::finite(amount * scale.typical / before.abs()),
    };
    let better = record.metrics.get(&series.metric).and_then(|metric| metric.better);
    let is_worse = |better| (found.amount > 0.0) == (better == Better::Lower);
    let position = series.positions[found.at];
    Shift {
        case: series.case.clone(),
        variant: series.variant.clone(),
        metric: series.metric.clone(),
        host: series.host.clone(),
        position,
        label: record.inputs[position].label.clone(),
        between: found.between.map(|at| series.positions[at]),
        before,
        after,
        change: change(found.amount),
        low: change(found.amount - found.margin),
        high: change(found.amount + found.margin),
        verdict: better.map(|better| if is_worse(better) { Verdict::Worse } else { Verdict::Better }),
        ..Shift::default()
    }
}

/// What slowed most of the nearest runs on the slower side of a move, and few of those on the other.
fn slowed_side(record: &Record, series: &Series, found: &Move, context: &Context) -> Option<WarningKind> {
    const NEAREST: usize = 8;
    let metric = record.metrics.get(&series.metric)?;
    if !(metric.unit == "s" || metric.unit.ends_with("/s")) || metrics::is_cpu_time(&series.metric) {
        return None;
    }
    let before = &series.positions[(found.between[0] + 1).saturating_sub(NEAREST)..=found.between[0]];
    let after = &series.positions[found.between[1]..series.positions.len().min(found.between[1] + NEAREST)];
    let (slower, other) = if (found.amount > 0.0) == (metric.unit == "s") { (after, before) } else { (before, after) };
    let is_of_case = |case: &String| crate::gobench::lineage(&series.case).any(|it| it == case);
    let share = |positions: &[usize], kind: &WarningKind| {
        let is_it = |it: &Warning| it.kind == *kind && it.case.as_ref().is_none_or(is_of_case);
        positions.iter().filter(|at| context.slowed[**at].iter().any(is_it)).count() as f64 / positions.len() as f64
    };
    caveats::SLOWING.into_iter().find(|kind| share(slower, kind) >= 0.75 && share(other, kind) <= 0.25)
}

/// The latest value of each case, variant and metric, for the reports that know nothing of series.
fn latest(series: &[Series]) -> (Vec<CaseLayout>, Vec<Summary>) {
    let mut newest = IndexMap::<_, IndexMap<_, &Series>>::new();
    for it in series {
        let known = newest.entry(&it.case).or_default().entry((&it.metric, &it.variant)).or_insert(it);
        *known = if it.positions.last() > known.positions.last() { it } else { known };
    }
    let (mut cases, mut summaries) = (Vec::new(), Vec::new());
    for (case, mut all) in newest {
        all.sort_by_cached_key(|_, it| !it.main);
        let metrics = Vec::from_iter(indexmap::IndexSet::<String>::from_iter(all.keys().map(|key| key.0.clone())));
        let variants = Vec::from_iter(indexmap::IndexSet::<String>::from_iter(all.keys().map(|key| key.1.clone())));
        cases.push(CaseLayout {
            case: case.clone(),
            main_metric: metrics[0].clone(),
            metrics,
            variants,
            harness: false,
        });
        summaries.extend(all.values().map(|it| {
            let (case, variant, metric) = (case.clone(), it.variant.clone(), it.metric.clone());
            Summary { case, variant, metric, n: 1, median: it.values.last().copied(), ..Summary::default() }
        }));
    }
    (cases, summaries)
}
