//! Explains a change by the observations of a variant and its baseline. `docs/explain.md` gives the method.

mod identity;
mod search;
mod stacks;

use self::search::Found;
use self::stacks::Stacks;
use super::grid::{CaseSoFar, Column, Grid, Row};
use super::{ALPHA, comparison, math, mean, metrics};
use crate::format::{CPU_TIME, Cause, CauseKind, Comparison, Explanation, Observation, SEC_PER_OP, WALL_TIME};

/// Where the main metric is no time, a time is explained in its place if it has changed by this much.
const LEAST_CHANGE: f64 = 0.01;
/// A cause holds at least this share of the change.
const LEAST_CAUSE: f64 = 0.03;
/// An explanation needs no more executions once its causes hold this share of the change, and the first is known to
/// within `PRECISE` of itself.
const MOSTLY: f64 = 0.7;
const PRECISE: f64 = 0.1;
/// The seconds for which harnesses run a benchmark.
const USUAL_BENCHMARK: f64 = 1.0;
/// A workload that is never on more CPUs than this waits for all the time that it is not on one.
const ONE_CPU: f64 = 1.05;

/// A row of the running case in which variants differ from their baseline.
pub struct Subject {
    pub case: String,
    /// What to observe, or why the change cannot be explained.
    pub metric: Result<&'static str, String>,
    /// The baseline, and each variant that differs.
    pub variants: Vec<String>,
    /// How long an execution of the baseline is observed for.
    pub seconds: f64,
}

pub fn subjects(case: &CaseSoFar) -> Vec<Subject> {
    let grid = case.grid();
    let of_row = |row: &Row| {
        let differing = |metric: &str, least: f64| {
            let compared =
                row.own_columns().filter_map(|it| comparison::compare(grid, row, metric, row.baseline_of(it)?, it));
            Vec::from_iter(
                compared.filter(|it| may_differ(grid, it) && it.change.is_none_or(|change| change.abs() >= least)),
            )
        };
        let (main, changes) = (row.main_metric(), differing(row.main_metric(), 0.0));
        let (_, [baseline, _]) = grid.sides(changes.first()?)?;
        let of_times = [WALL_TIME, CPU_TIME].into_iter().map(|metric| (Ok(metric), differing(metric, LEAST_CHANGE)));
        let (metric, changes) = match observed_as(row, main) {
            _ if baseline.earlier => {
                (Err("its baseline is an earlier run, which cannot be observed".to_owned()), changes)
            }
            Some(metric) => (Ok(metric), changes),
            None => of_times.into_iter().find(|(_, changes)| !changes.is_empty()).unwrap_or_else(|| {
                (Err(format!("it is in `{main}`, and neither `wall-time` nor `cpu-time` has changed")), changes)
            }),
        };
        let seconds = metric.as_ref().ok().filter(|_| row.parent.is_none()).and_then(|metric| baseline.median(metric));
        let seconds = seconds.unwrap_or(USUAL_BENCHMARK);
        let variants = std::iter::once(baseline.name.clone()).chain(changes.into_iter().map(|it| it.variant)).collect();
        Some(Subject { case: row.name.to_owned(), metric, variants, seconds })
    };
    grid.rows.iter().filter(|row| !row.is_harness()).filter_map(of_row).collect()
}

/// The most rounds in which a change is observed.
pub const MOST_ROUNDS: u32 = 64;

/// The explanations of one row of the running case, by the observations so far.
pub fn so_far(case: &CaseSoFar, subject: &Subject) -> Vec<Explanation> {
    let grid = case.grid();
    let Some(row) = grid.row(&subject.case) else { return Vec::new() };
    let compare = |metric, column| comparison::compare(grid, row, metric, row.baseline_of(column)?, column);
    let compared = row.metrics.iter().flat_map(|metric| row.own_columns().filter_map(|column| compare(metric, column)));
    all(grid, &Vec::from_iter(compared.map(|it| Comparison { significant: may_differ(grid, &it), ..it })))
}

/// A shard with only some of the rounds cannot tell whether all of them will show a change.
fn may_differ(grid: &Grid, comparison: &Comparison) -> bool {
    comparison.significant || grid.record.has_share_of_rounds()
}

/// Whether more executions would add little.
pub fn is_settled(explanation: &Explanation) -> bool {
    let held: f64 = explanation.causes.iter().map(|cause| cause.delta / explanation.delta).sum();
    let is_precise = |cause: &Cause| (cause.high - cause.low) / 2.0 <= PRECISE * cause.delta.abs();
    held >= MOSTLY && explanation.causes.first().is_some_and(is_precise)
}

/// Each row's comparisons come with those in its main metric first, which is explained if it can be.
pub fn all(grid: &Grid, comparisons: &[Comparison]) -> Vec<Explanation> {
    let observed = grid.record.observations.iter().map(|it| ((&*it.case, &*it.variant), it));
    let (mut observed, mut explanations) = (std::collections::HashMap::<_, _>::from_iter(observed), Vec::new());
    for found in comparisons.iter().filter(|found| found.significant && !grid.record.observations.is_empty()) {
        let [old, new] =
            [&found.baseline, &found.variant].map(|variant| observed.get(&(&*found.case, &**variant)).copied());
        if let Some(explanation) = old.zip(new).and_then(|(old, new)| explain(grid, found, [old, new])) {
            observed.remove(&(&*found.case, &*found.variant));
            explanations.push(explanation);
        }
    }
    explanations
}

/// The metric of the observations that explain a change in this one.
fn observed_as(row: &Row, metric: &str) -> Option<&'static str> {
    match metric {
        CPU_TIME => Some(CPU_TIME),
        SEC_PER_OP if row.parent.is_some() => Some(SEC_PER_OP),
        _ => metrics::is_from_wall_time(row, metric).then_some(WALL_TIME),
    }
}

fn explain(grid: &Grid, found: &Comparison, observations: [&Observation; 2]) -> Option<Explanation> {
    let (row, columns) = grid.sides(found)?;
    let (metric, delta) = (observed_as(row, &found.metric)?, found.delta.filter(|delta| *delta != 0.0)?);
    if observations.iter().any(|observation| observation.metric != metric) {
        return None;
    }
    let timed = [columns[0].median(&found.metric)?, columns[1].median(&found.metric)?];
    // `sec/op` may be `wall-time` divided by each variant's own number of operations.
    let per_op = [timed[0] / columns[0].median(metric)?, timed[1] / columns[1].median(metric)?];
    let mut stacks = Stacks::new(observations, per_op);
    let least = LEAST_CAUSE * delta.abs();
    identity::match_functions(&mut stacks, least);
    let Found { mut causes, mut notes } = search::causes(&stacks, least);
    let [before, after] = stacks.totals.each_ref().map(|totals| math::mean(totals).unwrap_or(0.0));
    rescale(&mut causes, delta, after - before, stacks.speed(timed));
    causes.retain(|cause| [cause.delta, cause.low, cause.high].iter().all(|value| value.is_finite()));
    causes.sort_by(|a, b| (b.delta / delta).total_cmp(&(a.delta / delta)));

    let waiting = match stacks.pairs() {
        _ if metric == CPU_TIME => None,
        0 => waiting_by_cpu_time(grid, row, columns).map(|waiting| waiting * per_op[1]),
        _ => observed_waiting(&stacks.waits, delta),
    };
    let of_observations = indexmap::IndexSet::<&String>::from_iter(observations.iter().flat_map(|it| &it.notes));
    if causes.is_empty() && stacks.pairs() > 0 {
        // The observations' own notes say what could not be seen, and more rounds would not show that.
        let is_short = stacks.pairs() < MOST_ROUNDS as usize && of_observations.is_empty();
        let advice = if is_short { "; a scenario with `explain: {max-time: 60s}` takes more" } else { "" };
        notes.push(format!("no function changed by more than noise in {} rounds{advice}", stacks.pairs()));
    }
    Some(Explanation {
        case: found.case.clone(),
        baseline: found.baseline.clone(),
        variant: found.variant.clone(),
        metric: found.metric.clone(),
        delta,
        waiting: waiting.and_then(math::finite).map(|waiting| waiting.clamp(delta.min(0.0), delta.max(0.0))),
        unexplained: math::finite(delta - causes.iter().map(|cause| cause.delta).sum::<f64>())?,
        causes,
        notes: of_observations.into_iter().cloned().chain(notes).collect(),
    })
}

/// Observing slows a program down, and a machine's speed drifts. So time on a CPU is multiplied by up to `speed`, as far
/// as that brings the causes nearer to the timed change. If they and the `observed` change both still exceed that, all
/// shrink.
fn rescale(causes: &mut [Cause], delta: f64, observed: f64, speed: f64) {
    let sum = |causes: &[Cause], kind| causes.iter().filter(|it| it.kind == kind).map(|it| it.delta).sum::<f64>();
    let [cpu, wait] = [CauseKind::Cpu, CauseKind::Wait].map(|kind| sum(causes, kind));
    let of_cpu = math::finite((delta - wait) / cpu).map_or(1.0, |it| it.clamp(speed.min(1.0), speed.max(1.0)));
    let excess = ((cpu * of_cpu + wait) / delta).min(observed / delta).max(1.0);
    for cause in causes {
        let factor = if cause.kind == CauseKind::Cpu { of_cpu } else { 1.0 } / excess;
        [cause.delta, cause.low, cause.high] = [cause.delta, cause.low, cause.high].map(|value| value * factor);
    }
}

/// The change in waiting, if it is more than noise or surely a small part of `delta`, when it counts as 0.
fn observed_waiting([old, new]: &[Vec<f64>; 2], delta: f64) -> Option<f64> {
    let (low, high) = mean::interval(&Vec::from_iter(old.iter().zip(new).map(|(old, new)| new - old)), ALPHA)?;
    let is_small = low.abs().max(high.abs()) <= (1.0 - MOSTLY) * delta.abs();
    if low * high > 0.0 { Some((low + high) / 2.0) } else { is_small.then_some(0.0) }
}

/// What the timed rounds alone tell, which they do for a workload on one CPU.
fn waiting_by_cpu_time(grid: &Grid, row: &Row, [old, new]: [&Column; 2]) -> Option<f64> {
    let is_on_one_cpu = |column: &Column| Some(column.median(CPU_TIME)? <= ONE_CPU * column.median(WALL_TIME)?);
    let delta = |metric| comparison::compare(grid, row, metric, old, new)?.delta;
    (is_on_one_cpu(old)? && is_on_one_cpu(new)?).then_some(delta(WALL_TIME)? - delta(CPU_TIME)?)
}
