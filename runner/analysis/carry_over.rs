//! Finds carry-over: a sample that depends on which variant ran before it, as when one variant spoils a shared cache.
//!
//! Shuffled rounds then have each variant pay for what another did, and no number of them averages that out.

mod sequence;

use std::collections::HashMap;

use self::sequence::{Dependence, Predecessor, Sequence};
use super::gates::Gated;
use super::grid::{CaseSoFar, Grid, Row};
use super::words::percent;
use crate::format::{Comparison, Method, Order, Record, Sample, Warning, WarningKind};

/// The chance of finding carry-over anywhere in a record that has none.
const FALSE_ALARMS: f64 = 0.01;
/// The same for each look at a case that is still running.
const FALSE_ALARMS_OF_A_LOOK: f64 = 0.001;
/// A running case is looked at after this many rounds, and whenever they have doubled.
const FIRST_LOOK: u32 = 16;
/// With fewer rounds than this, even a strong carry-over may not be significant yet.
const ENOUGH_ROUNDS: u32 = 32;
/// The level and the least log ratio at which a dependence is worth more rounds.
const SUSPECT: (f64, f64) = (0.3, 0.15);
/// With too few rounds, a large dependence that could account for a significant difference is held to a level this many
/// times as lax. Noise seldom gives all of that at once.
const LAXER_WHEN_SHORT: f64 = 20.0;

struct Finding<'a> {
    row: &'a Row<'a>,
    log_ratio: f64,
    /// What was seen.
    text: String,
}

/// The carry-over in a running case, which is one of `cases`. It may be asked after every round, and most answers cost
/// nothing. With `is_done`, it finds all that the analysis of the whole record would.
pub fn carry_over(case: &CaseSoFar, cases: usize, is_done: bool) -> Option<Warning> {
    let samples = &case.record.samples[case.first_sample..];
    let rounds = samples.last()?.round.saturating_add(1);
    if case.record.run.order == Order::Sequential || !(is_done || rounds >= FIRST_LOOK && rounds.is_power_of_two()) {
        return None;
    }
    let grid = case.grid();
    let gated = Gated::new(grid);
    let level = if is_done { FALSE_ALARMS } else { FALSE_ALARMS_OF_A_LOOK };
    let level = level / (tests(grid, &gated) + cases.saturating_sub(1)) as f64;
    find(grid, &gated, samples, level).into_iter().next().map(|found| warning(found.row, &found.text))
}

/// Whether a case hints at a large carry-over that its few `rounds` cannot prove.
pub fn is_suspected(case: &CaseSoFar, rounds: u32) -> bool {
    if rounds >= ENOUGH_ROUNDS || case.record.run.order == Order::Sequential {
        return false;
    }
    let (grid, (level, least)) = (case.grid(), SUSPECT);
    let gated = Gated::new(grid);
    let samples = &case.record.samples[case.first_sample..];
    find(grid, &gated, samples, level / tests(grid, &gated) as f64).iter().any(|found| found.log_ratio.abs() >= least)
}

/// Puts the carry-over of a record among its warnings, before its samples lose their order in another record. A run's note
/// that it has settled a case goes, since it would be taken for a finding there. `judged` names the metrics that
/// the other record goes by, beside this one's own.
pub fn record_carry_over(record: &mut Record, judged: &[String]) {
    let grid = Grid::new(record);
    let is_note = |it: &&Warning| {
        it.kind == WarningKind::CarryOver
            && it.case.as_ref().and_then(|case| grid.row(case)).is_some_and(Row::is_settled)
    };
    let kept = record.warnings.iter().filter(|it| !is_note(it)).cloned();
    let gated = Gated::new(&grid).also_judging(&grid, judged);
    let found = of_own_samples(&grid, &gated).into_iter().map(|(_, warning)| warning);
    record.warnings = kept.chain(found).collect();
}

/// The warnings to show, and a copy of each for every variant that it concerns.
pub fn warnings(grid: &Grid, gated: &Gated) -> (Vec<Warning>, Vec<Warning>) {
    let earlier = grid.record.baseline.as_ref().map_or(&[][..], |baseline| &baseline.samples);
    let of_baseline =
        find(grid, gated, earlier, level(grid, gated)).into_iter().map(|Finding { row, text, .. }| {
            let advice = "measure the baseline again, with `run.settle`";
            (row, warning(row, &format!("{text}, in the baseline run")).advice(advice))
        });
    let (mut shown, mut scoped) = (Vec::new(), Vec::new());
    for (row, found) in of_own_samples(grid, gated).into_iter().chain(of_baseline) {
        scoped.extend(row.columns.iter().map(|column| Warning { variant: Some(column.name.clone()), ..found.clone() }));
        shown.push(found);
    }
    (shown, scoped)
}

/// The carry-over behind notable changes in metrics that nothing else tests. Each warning bears on its own metric alone.
pub fn behind_notable<'a>(grid: &'a Grid<'a>, gated: &Gated, comparisons: &[Comparison]) -> Vec<Warning> {
    let notable = Vec::from_iter(comparisons.iter().filter(|it| it.notable && it.method == Method::Paired));
    let by_case = by_case(if notable.is_empty() { &[] } else { in_run_order(grid.record) });
    let test = |Comparison { case, metric, variant, .. }: &Comparison| {
        let row = grid.row(case).filter(|row| !gated.is_judged(row, metric))?;
        let found = in_metric(row, by_case.get(row.name)?, metric, FALSE_ALARMS / notable.len() as f64)?;
        Some(Warning { variant: Some(variant.clone()), metric: Some(metric.clone()), ..warning(row, &found.text) })
    };
    notable.iter().copied().filter_map(test).collect()
}

/// The samples of a record, if they are in the order in which shuffled rounds took them.
fn in_run_order(record: &Record) -> &[Sample] {
    if record.run.order != Order::Sequential && record.inputs.is_empty() { &record.samples } else { &[] }
}

fn of_own_samples<'a>(grid: &'a Grid<'a>, gated: &Gated) -> Vec<(&'a Row<'a>, Warning)> {
    let found = find(grid, gated, in_run_order(grid.record), level(grid, gated));
    found.into_iter().map(|Finding { row, text, .. }| (row, warning(row, &text))).collect()
}

fn level(grid: &Grid, gated: &Gated) -> f64 {
    FALSE_ALARMS / tests(grid, gated) as f64 / if grid.record.baseline.is_some() { 2.0 } else { 1.0 }
}

fn tests(grid: &Grid, gated: &Gated) -> usize {
    grid.rows.iter().map(|row| row.metrics.iter().filter(|metric| gated.is_judged(row, metric)).count().max(1)).sum()
}

/// The cases whose main metric, or a gated one, has carry-over in these samples.
fn find<'a>(grid: &'a Grid<'a>, gated: &Gated, samples: &[Sample], level: f64) -> Vec<Finding<'a>> {
    let by_case = by_case(samples);
    let of_row = |row: &'a Row<'a>| {
        let samples = by_case.get(row.name)?;
        let mut metrics = row.metrics.iter().filter(|metric| gated.is_judged(row, metric));
        metrics.find_map(|metric| in_metric(row, samples, metric, level))
    };
    grid.rows.iter().filter_map(of_row).collect()
}

fn by_case(samples: &[Sample]) -> HashMap<&str, Vec<&Sample>> {
    let mut by_case = HashMap::<&str, Vec<&Sample>>::new();
    // Nothing runs before a sample of a lockstep round but the round before.
    samples.iter().filter(|it| !it.lockstep).for_each(|sample| by_case.entry(&sample.case).or_default().push(sample));
    by_case
}

fn in_metric<'a>(row: &'a Row<'a>, samples: &[&Sample], metric: &str, level: f64) -> Option<Finding<'a>> {
    let sequence = Sequence::new(samples, metric)?;
    let found = sequence.dependence(level).or_else(|| {
        let is_short = sequence.rounds() < ENOUGH_ROUNDS as usize;
        is_short.then(|| sequence.behind_a_difference((level * LAXER_WHEN_SHORT).min(1.0)))?
    })?;
    Some(Finding { row, log_ratio: found.log_ratio, text: describe(metric, &sequence, found) })
}

fn describe(metric: &str, sequence: &Sequence, Dependence { predecessor, log_ratio }: Dependence) -> String {
    let (amount, way) = (percent(log_ratio.exp_m1().abs()), if log_ratio > 0.0 { "higher" } else { "lower" });
    match predecessor {
        Predecessor::Variant(at) => format!("{metric} is about {amount} {way} right after `{}`", sequence.variants[at]),
        Predecessor::Itself => format!("{metric} is about {amount} {way} when a variant follows itself"),
    }
}

fn warning(row: &Row, finding: &str) -> Warning {
    let advice = if row.is_settled() {
        "it outlasts `run.settle`: raise that, or reset what the variants share in `prepare`"
    } else {
        "set `run.settle: 1` to run each variant once before each of its samples, or reset what they share in `prepare`"
    };
    let message = format!("in `{}`, a sample depends on what ran before it: {finding}", row.name);
    Warning { case: Some(row.name.to_owned()), ..Warning::new(WarningKind::CarryOver, message).advice(advice) }
}
