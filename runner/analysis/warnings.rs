//! What makes the statistics less sure, and what to do about it.

use std::collections::{HashMap, HashSet};

use super::gates::Gated;
use super::grid::{Column, Grid, Key, Row};
use super::hosts::{self, Hosts};
use super::series::Series;
use super::summary::{FEWEST_FOR_INTERVAL, is_lone, median_half_width};
use super::words::{self, count, percent};
use super::{carry_over, comparison, design, lockstep, main_metric, mismatch, noise, slow_tail};
use crate::format::{Analysis, Better, Comparison, InputFormat, Method, Record, Status, Warning, WarningKind};

/// The least drift that is reported where it can pose as a difference.
const DRIFT_WHEN_UNPAIRED: f64 = 0.25;
/// The least drift that is reported where it only blurs the medians.
const DRIFT: f64 = 0.5;
/// Among many series a few always have outliers. They are reported once one in this many has.
const WIDESPREAD: usize = 10;

/// The main metric of one case and variant.
#[derive(Clone, Copy)]
struct MainSeries<'a> {
    row: &'a Row<'a>,
    column: &'a Column<'a>,
    series: &'a Series<'a>,
    /// The same without the differences in speed between its hosts.
    levelled: &'a Series<'a>,
}

/// The warnings of an analysis.
pub struct Warnings {
    /// As they are shown. Of most kinds there is one, which counts the places that it does not name.
    pub shown: Vec<Warning>,
    /// One for each case, variant and metric that they concern.
    pub scoped: Vec<Warning>,
}

pub fn collect(grid: &Grid, analysis: &Analysis, gated: &Gated, hosts: &Hosts) -> Warnings {
    let record = grid.record;
    let mut all_series = main_series(grid);
    let levelled = Vec::from_iter(all_series.iter().map(|main| hosts.levelled(main.row.name, main.series)));
    for (main, levelled) in all_series.iter_mut().zip(&levelled) {
        main.levelled = levelled.as_ref().unwrap_or(main.series);
    }
    let (mut shown, mut scoped) = carry_over::warnings(grid, gated);
    let mut warnings = slow_tail::warnings(grid, analysis, gated);
    // Outliers that a slow tail or carry-over accounts for are not the machine's doing.
    let explained = warnings.iter().chain(&scoped).map(|it| [&it.case, &it.variant].map(Option::clone));
    let explained: HashSet<[Option<String>; 2]> = explained.collect();
    let is_explained =
        |main: &MainSeries| explained.contains(&[main.row.name, &main.column.name].map(|it| Some(it.to_owned())));
    let mut warn = |kind: WarningKind, at_least: usize, find: &dyn Fn(MainSeries) -> Option<String>| {
        let found: Vec<_> = all_series.iter().filter_map(|main| Some((*main, find(*main)?))).collect();
        if found.len() >= at_least {
            scoped.extend(found.iter().map(|(main, _)| on_main_metric(&kind, main.row, Some(main.column))));
            shown.extend(summarized(kind, record, &found));
        }
    };
    let widespread = all_series.len().div_ceil(WIDESPREAD);
    // A disturbance adds to a cost. In a rate it would show as a low value, which these signs do not look for.
    let is_cost = |main: &MainSeries| grid.metric(main.row.main_metric()).better != Some(Better::Higher);

    let is_told_of_one = record.warnings.iter().any(|warning| warning.kind == WarningKind::OneProcess);
    warn(WarningKind::FewSamples, 1, &|main| {
        let n = main.series.values.len();
        let is_expected = record.has_share_of_rounds() || is_lone(main.row, n) || n == 1 && is_told_of_one;
        (n < FEWEST_FOR_INTERVAL && !is_expected)
            .then(|| format!("has {}, too few for an interval", count(n, "sample")))
    });
    warn(WarningKind::SlowFirstRun, widespread, &|main| {
        let factor = noise::slow_first(main.levelled).filter(|_| is_cost(&main))?;
        Some(format!("had a slow first run, of {factor:.1} times the median"))
    });
    warn(WarningKind::Outliers, widespread, &|main| {
        let skip = usize::from(noise::slow_first(main.levelled).is_some());
        let (outliers, factor) =
            noise::outliers(main.levelled, skip).filter(|_| is_cost(&main) && !is_explained(&main))?;
        let (outliers, n) = (count(outliers, "outlier"), main.series.values.len());
        Some(format!("has {outliers} in {n} samples, of up to {factor:.1} times the median"))
    });
    warn(WarningKind::Drift, 1, &|main| {
        let unpaired = !is_paired(record) && main.row.columns.len() > 1;
        let change = noise::drift(main.levelled, if unpaired { DRIFT_WHEN_UNPAIRED } else { DRIFT }, all_series.len())?;
        let (metric, verb) = (main.row.main_metric(), if change > 0.0 { "rose" } else { "fell" });
        Some(format!("drifted: {metric} {verb} by {} from the first samples to the last", percent(change.abs())))
    });
    if let Some(precision) =
        record.run.precision.filter(|_| record.status == Status::Complete && !record.has_share_of_rounds())
    {
        let comparisons = comparison::by_key(&analysis.comparisons);
        warn(WarningKind::Precision, 1, &|main| {
            let reached = half_width(&comparisons, main).filter(|reached| *reached > precision)?;
            Some(format!("reached a precision of ±{}, not the ±{} asked for", percent(reached), percent(precision)))
        });
    }

    let lacking = main_metric::lacking(grid);
    scoped.extend(lacking.iter().map(|row| on_main_metric(&WarningKind::MissingMainMetric, row, None)));
    shown.extend(main_metric::warning(&lacking));

    let one_run = record.inputs.len() <= 1 && !is_imported(record);
    if one_run && analysis.steps.iter().any(|step| step.method == Method::Unpaired) {
        let message = "the variants ran one after the other, so drift in the machine can pose as a difference";
        warnings.push(warning(WarningKind::Sequential, record, message.to_owned()));
    }
    for row in &grid.rows {
        // The warning of a process that failed bears on its benchmarks too.
        let has_process = row.parent.is_some_and(|it| grid.row(&it.name).is_some());
        for column in row.columns.iter().filter(|it| !has_process || it.failures.lost_by_benchmark > 0) {
            let placed = |it| Warning { case: Some(row.name.to_owned()), variant: Some(column.name.clone()), ..it };
            warnings.extend(column.failures.warnings(|| words::place(row.name, &column.name)).map(placed));
        }
    }
    let unfit = |row: &Row| Some(lockstep::warning(row.name, row.lockstep.as_ref()?.unfit.as_ref()?));
    warnings.extend(grid.rows.iter().filter_map(unfit));
    warnings.extend(analysis.agreements.iter().filter_map(hosts::warning));
    warnings.extend(mismatch::hosts(record).map(|message| warning(WarningKind::HostsDiffer, record, message)));
    warnings.extend(mismatch::one_sided(grid).map(|message| warning(WarningKind::OneSided, record, message)));
    scoped.extend(warnings.iter().cloned());
    shown.extend(warnings);
    Warnings { shown, scoped }
}

fn on_main_metric(kind: &WarningKind, row: &Row, column: Option<&Column>) -> Warning {
    Warning {
        case: Some(row.name.to_owned()),
        variant: column.map(|column| column.name.clone()),
        metric: Some(row.main_metric().to_owned()),
        ..Warning::new(kind.clone(), "")
    }
}

fn main_series<'a>(grid: &'a Grid<'a>) -> Vec<MainSeries<'a>> {
    let rows = grid.rows.iter().filter(|row| !row.is_harness());
    let of_row = |row: &'a Row<'a>| {
        (row.columns.iter()).filter_map(move |column| {
            column.measured(row.main_metric()).map(|series| MainSeries { row, column, series, levelled: series })
        })
    };
    rows.flat_map(of_row).filter(|main| !main.series.is_exact).collect()
}

fn is_paired(record: &Record) -> bool {
    design::method(record.run.order, record.baseline.is_some()) == Method::Paired
}

/// Some of the samples are another tool's.
fn is_imported(record: &Record) -> bool {
    record.inputs.iter().any(|input| input.format != InputFormat::Record)
}

/// What `run.precision` is held against: the change from the baseline, or a lone variant's median.
fn half_width(
    comparisons: &HashMap<Key, &Comparison>,
    MainSeries { row, column, series, .. }: MainSeries,
) -> Option<f64> {
    if row.baseline_of(column).is_none() {
        return median_half_width(&series.values).filter(|_| row.columns.len() == 1);
    }
    comparison::half_width(comparisons.get(&(row.name, row.main_metric(), &column.name))?)
}

/// One warning for all that was found: the first in full, and the number of the others.
fn summarized(kind: WarningKind, record: &Record, found: &[(MainSeries, String)]) -> Option<Warning> {
    let ((first, finding), others) = found.split_first()?;
    let mut message = format!("{} {finding}", words::place(first.row.name, &first.column.name));
    if !others.is_empty() {
        message += &format!("; likewise {} more", others.len());
    }
    let shared = |name: for<'a> fn(&MainSeries<'a>) -> &'a str| {
        others.iter().all(|(other, _)| name(other) == name(first)).then(|| name(first).to_owned())
    };
    Some(Warning {
        case: shared(|main| main.row.name),
        variant: shared(|main| &main.column.name),
        metric: shared(|main| main.row.main_metric()),
        ..warning(kind, record, message)
    })
}

fn warning(kind: WarningKind, record: &Record, message: String) -> Warning {
    Warning { advice: advice(&kind, record), ..Warning::new(kind, message) }
}

fn advice(kind: &WarningKind, record: &Record) -> Option<String> {
    let advice = match kind {
        WarningKind::FewSamples => return Some(words::measure_more(record, Some(FEWEST_FOR_INTERVAL as u32))),
        WarningKind::SlowFirstRun => match record.run.warmup {
            _ if is_imported(record) => "a cache was probably cold: warm it before measuring",
            None | Some(0) => "a cache was probably cold: set `run.warmup` to 1 or more",
            Some(_) => "it came after the warm-up: raise `run.warmup`, or reset the state each time with `prepare`",
        },
        WarningKind::Outliers => {
            "the medians resist them, but something disturbed the run: `runner doctor` looks for causes"
        }
        WarningKind::Drift if is_paired(record) => {
            "comparisons within a round cancel drift, but the medians depend on when they were taken: look for \
                 state that builds up, or run `runner doctor`"
        }
        WarningKind::Drift => "drift can pose as a difference: measure both sides as variants of one interleaved run",
        WarningKind::Sequential => "remove `order: sequential` unless the variants cannot take turns",
        WarningKind::Precision if record.baseline.is_some() => {
            "the baseline's samples limit it too: measure that with more rounds, or raise `run.max-time`"
        }
        WarningKind::Precision => {
            "raise `run.max-time`, ask for less `run.precision`, or quieten the host: see `runner doctor`"
        }
        WarningKind::HostsDiffer => {
            "the difference may be the hosts': measure both sides on one, best as variants of one run"
        }
        WarningKind::OneSided => "only cases and variants of the same name are compared",
        _ => return None,
    };
    Some(advice.to_owned())
}
