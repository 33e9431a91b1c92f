//! Tries the checks on a stand-in record before a run, so that a check that could never fail is reported at once.
//!
//! The record has one sample of each variant, which stands for all its rounds and whose values mean nothing. What only
//! the workload's output can tell is left for the real record.

use std::collections::HashMap;

use indexmap::IndexSet;

use crate::analysis::{PLENTY, check_validator, validate_main_metrics};
use crate::compare::Earlier;
use crate::exec::Gates;
use crate::format::{self, Baseline, CPU_TIME, Check, Map, Record, RunInfo, SEC_PER_OP, Sample, WALL_TIME};
use crate::instrument::Instruments;
use crate::plan::{Builtin, Job, PROCESS_METRICS, Parse, Plan, Work, cost};
use crate::problem::Problem;

/// The name of every benchmark of a suite.
const STAND_IN: &str = "*";

/// What the variants are compared with.
#[derive(Clone, Copy)]
enum Against<'a> {
    FirstVariant,
    Record(&'a Baseline),
    /// An earlier run of the same plan.
    Itself,
}

/// For the run that is about to start.
pub fn vet(plan: &Plan<'_>, instruments: &Instruments<'_>, baseline: Option<&Baseline>) -> Result<(), Problem> {
    vet_against(plan, Some(instruments), baseline.map_or(Against::FirstVariant, Against::Record))
}

/// For a run that is about to start on other hosts, which are taken to have every counter and probe.
pub fn vet_elsewhere(plan: &Plan<'_>, earlier: Option<&Earlier>) -> Result<(), Problem> {
    vet_against(plan, None, earlier.map_or(Against::FirstVariant, |earlier| Against::Record(&earlier.baseline)))
}

/// For a host that has every counter and probe.
pub fn vet_anywhere(plan: &Plan<'_>) -> Result<(), Problem> {
    // A scenario with one variant can be a gate too, when it is run with `--baseline`.
    let is_alone = plan.cases.iter().all(|case| case.variants.len() == 1);
    vet_against(plan, None, if is_alone { Against::Itself } else { Against::FirstVariant })
}

fn vet_against(plan: &Plan<'_>, instruments: Option<&Instruments<'_>>, against: Against<'_>) -> Result<(), Problem> {
    if plan.checks.is_empty() && plan.cases.iter().all(|case| plan.main_metrics.of(&case.name).is_none()) {
        return Ok(());
    }
    let (record, rounds) = stand_in(plan, instruments, against)?;
    validate_main_metrics(&record)?;
    let has_benchmarks = record.cases.iter().any(|case| case.parent.is_some());
    let is_decidable = |check: &Check| !has_benchmarks || check.case.is_none() && record.baseline.is_none();
    let decidable = || plan.checks.iter().filter(|planned| is_decidable(&planned.check));
    let vet = check_validator(&record, |case, is_earlier| match against {
        Against::Record(_) if is_earlier => 1,
        _ => rounds.get(case).map_or(1, |rounds| *rounds as usize),
    });
    for planned in decidable() {
        vet(std::slice::from_ref(&planned.check)).map_err(|problem| problem.at(planned.origin.location()))?;
    }
    // Holm's correction counts them all together.
    vet(&Vec::from_iter(decidable().map(|planned| planned.check.clone())))
        .map_err(|problem| problem.at(plan.checks.first().and_then(|first| first.origin.location())))
}

/// The record, and the rounds of each of its cases.
fn stand_in(
    plan: &Plan<'_>,
    instruments: Option<&Instruments<'_>>,
    against: Against<'_>,
) -> Result<(Record, HashMap<String, u32>), Problem> {
    // `until` counts as having all the rounds that a check needs, unless there is a most.
    let until = plan.schedule.until.filter(|_| plan.schedule.max_rounds.is_none());
    let run = RunInfo { order: plan.schedule.order, until, ..RunInfo::default() };
    let (mut record, mut rounds_by_case) = (Record { run, ..Record::default() }, HashMap::new());
    let least = Gates::new(plan, !matches!(against, Against::FirstVariant))?.least_rounds();
    let checked: IndexSet<&str> = plan.checks.iter().filter_map(|planned| planned.check.metric.as_deref()).collect();
    record.scenario = format::ScenarioInfo { checks: Vec::new(), ..plan.describe() };
    for case in &plan.cases {
        let checked = Vec::from_iter(checked.iter().copied().chain(plan.main_metrics.of(&case.name)));
        if let Some(name) = plan.main_metrics.of_cases.get(&case.name) {
            let main_metric = Some(name.clone());
            record.cases.push(format::Case { name: case.name.clone(), main_metric, ..format::Case::default() });
        }
        let fixed = plan.pace(case)?.rounds.filter(|_| !plan.schedule.has_goal());
        let rounds = fixed.unwrap_or(least).min(PLENTY as u32);
        for variant in &case.variants {
            let job = plan.preview(case, variant)?;
            let mut add = |case: &str, metrics: Map<format::Metric>, missing: Map<String>| {
                let values = metrics.keys().filter(|name| !missing.contains_key(*name)).map(|name| (name.clone(), 1.0));
                rounds_by_case.insert(case.to_owned(), rounds);
                let (case, variant) = (case.to_owned(), variant.name.clone());
                record.samples.push(Sample { case, variant, metrics: values.collect(), missing, ..Sample::default() });
                record.metrics.extend(metrics);
            };
            let own = own_metrics(plan, instruments, &job, &checked);
            let printed = checked.iter().filter(|name| !own.contains_key(**name)).chain([&SEC_PER_OP]);
            // A `Unit` line may give any metric a direction.
            let printed = printed.map(|name| ((*name).to_owned(), cost(""))).collect();
            add(&case.name, own, instruments.into_iter().flatten().flat_map(|it| it.missing(&job)).collect());
            if matches!(job.parse, Some(Parse::Gobench | Parse::Plugin(_))) {
                let name = format!("{}/{STAND_IN}", case.name);
                add(&name, printed, Map::new());
                record.cases.push(format::Case { name, parent: Some(case.name.clone()), ..format::Case::default() });
            }
        }
    }
    record.baseline = match against {
        Against::FirstVariant => None,
        Against::Record(baseline) => Some(baseline.clone()),
        Against::Itself => Some(Baseline { samples: record.samples.clone(), ..Baseline::default() }),
    };
    Ok((record, rounds_by_case))
}

fn own_metrics(
    plan: &Plan<'_>,
    instruments: Option<&Instruments<'_>>,
    job: &Job,
    checked: &[&str],
) -> Map<format::Metric> {
    let mut names: Vec<&str> = PROCESS_METRICS.map(|(name, _)| name).into();
    names.extend(job.ops.map(|_| SEC_PER_OP));
    if let Work::Builtin(builtin) = &job.work {
        names.extend(builtin.more_metrics());
    }
    match &job.parse {
        Some(Parse::Regex(patterns)) => names.extend(patterns.keys().map(String::as_str)),
        Some(Parse::Json) => names.extend(checked),
        Some(Parse::Gobench | Parse::Plugin(_)) | None => {}
    }
    let mut metrics: Map<_> = names.into_iter().map(|name| (name.to_owned(), plan.metrics.describe(name))).collect();
    if !matches!(&job.parse, Some(Parse::Regex(patterns)) if patterns.contains_key(CPU_TIME)) {
        metrics.insert(CPU_TIME.to_owned(), plan.metrics.known(CPU_TIME).unwrap_or_else(|| cost("s")));
    }
    if matches!(job.work, Work::Builtin(Builtin::Idle { .. })) {
        metrics.retain(|name, _| name == WALL_TIME);
    }
    match instruments {
        Some(instruments) => metrics.extend(instruments.iter().flat_map(|instrument| instrument.metrics(job))),
        None => metrics.extend(plan.metrics.measured().clone().into_iter().chain(job.probe_metrics())),
    }
    metrics
}
