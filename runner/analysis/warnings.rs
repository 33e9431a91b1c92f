//! What makes the statistics less sure, and what to do about it. There is at most one warning of each kind.

use std::collections::HashMap;

use super::comparison::{self, Key};
use super::grid::{Column, Grid, Row, Series};
use super::summary::{FEWEST_FOR_INTERVAL, median_half_width};
use super::words::{self, count, percent};
use super::{mismatch, noise};
use crate::format::{Analysis, Better, Comparison, Method, Order, Record, Status, Warning, WarningKind};

/// The drift worth a warning where it can pose as a difference,
const DRIFT_WHEN_UNPAIRED: f64 = 0.25;
/// and where it only blurs the medians.
const DRIFT: f64 = 0.5;
/// Among many series a few always have outliers. They are reported once one in this many has.
const WIDESPREAD: usize = 10;

#[derive(Clone, Copy)]
enum Concern {
    FewSamples,
    SlowFirstRun,
    Outliers,
    Drift,
    Sequential,
    Precision,
    HostsDiffer,
    OneSided,
}

/// The main metric of one case and variant.
#[derive(Clone, Copy)]
struct Subject<'a> {
    row: &'a Row<'a>,
    column: &'a Column<'a>,
    series: &'a Series<'a>,
}

pub fn collect(grid: &Grid, analysis: &Analysis) -> Vec<Warning> {
    let record = grid.record;
    let subjects = subjects(grid);
    let mut warnings = Vec::new();
    let mut fold = |concern: Concern, at_least: usize, find: &dyn Fn(Subject) -> Option<String>| {
        let found: Vec<_> = subjects.iter().filter_map(|subject| Some((*subject, find(*subject)?))).collect();
        if found.len() >= at_least {
            warnings.extend(concern.folded(record, &found));
        }
    };
    let widespread = subjects.len().div_ceil(WIDESPREAD);
    // A disturbance adds to a cost. In a rate it would show as a low value, which these signs do not look for.
    let is_cost = |subject: &Subject| grid.metric(subject.row.main_metric()).better != Some(Better::Higher);

    fold(Concern::FewSamples, 1, &|subject| {
        let n = subject.series.values.len();
        (n < FEWEST_FOR_INTERVAL).then(|| format!("has {}, too few for an interval", count(n, "sample")))
    });
    fold(Concern::SlowFirstRun, widespread, &|subject| {
        let factor = noise::slow_first(subject.series).filter(|_| is_cost(&subject))?;
        Some(format!("had a slow first run, of {factor:.1} times the median"))
    });
    fold(Concern::Outliers, widespread, &|subject| {
        let skip = usize::from(noise::slow_first(subject.series).is_some());
        let (outliers, factor) = noise::outliers(subject.series, skip).filter(|_| is_cost(&subject))?;
        let (outliers, n) = (count(outliers, "outlier"), subject.series.values.len());
        Some(format!("has {outliers} in {n} samples, of up to {factor:.1} times the median"))
    });
    fold(Concern::Drift, 1, &|subject| {
        let unpaired = !is_paired(record) && subject.row.columns.len() > 1;
        let change = noise::drift(subject.series, if unpaired { DRIFT_WHEN_UNPAIRED } else { DRIFT }, subjects.len())?;
        let (metric, verb) = (subject.row.main_metric(), if change > 0.0 { "rose" } else { "fell" });
        Some(format!("drifted: {metric} {verb} by {} from the first samples to the last", percent(change.abs())))
    });
    if let Some(precision) = record.run.precision.filter(|_| record.status == Status::Complete) {
        let comparisons = comparison::by_key(&analysis.comparisons);
        fold(Concern::Precision, 1, &|subject| {
            let reached = half_width(&comparisons, subject).filter(|reached| *reached > precision)?;
            Some(format!("reached a precision of ±{}, not the ±{} asked for", percent(reached), percent(precision)))
        });
    }

    let one_run = record.inputs.len() <= 1 && !is_imported(record);
    if one_run && analysis.steps.iter().any(|step| step.method == Method::Unpaired) {
        let message = "the variants ran one after the other, so drift in the machine can pose as a difference";
        warnings.push(Concern::Sequential.warning(record, message.to_owned()));
    }
    warnings.extend(mismatch::hosts(record).map(|message| Concern::HostsDiffer.warning(record, message)));
    warnings.extend(mismatch::one_sided(grid).map(|message| Concern::OneSided.warning(record, message)));
    warnings
}

fn subjects<'a>(grid: &'a Grid<'a>) -> Vec<Subject<'a>> {
    let rows = grid.rows.iter().filter(|row| !row.is_harness() && !grid.metric(row.main_metric()).exact);
    let of_row = |row: &'a Row<'a>| {
        (row.columns.iter())
            .filter_map(move |column| Some(Subject { row, column, series: column.measured(row.main_metric())? }))
    };
    rows.flat_map(of_row).collect()
}

fn is_paired(record: &Record) -> bool {
    record.run.order == Order::Interleaved && record.baseline.is_none()
}

/// Some of the samples are another tool's.
fn is_imported(record: &Record) -> bool {
    record.inputs.iter().any(|input| input.format != crate::format::InputFormat::Record)
}

/// What `run.precision` is held against: the change from the baseline, or a lone variant's median.
fn half_width(comparisons: &HashMap<Key, &Comparison>, Subject { row, column, series }: Subject) -> Option<f64> {
    if row.baseline_of(column).is_none() {
        return median_half_width(&series.values).filter(|_| row.columns.len() == 1);
    }
    let comparison = comparisons.get(&(row.name, row.main_metric(), &column.name))?;
    Some(comparison.high? / 2.0 - comparison.low? / 2.0)
}

impl Concern {
    /// One warning for all that was found: the first in full, and the number of the others.
    fn folded(self, record: &Record, found: &[(Subject, String)]) -> Option<Warning> {
        let ((first, finding), others) = found.split_first()?;
        let mut message = format!("{} {finding}", words::place(first.row.name, &first.column.name));
        if !others.is_empty() {
            message += &format!("; likewise {} more", others.len());
        }
        let shared = |name: for<'a> fn(&Subject<'a>) -> &'a str| {
            others.iter().all(|(other, _)| name(other) == name(first)).then(|| name(first).to_owned())
        };
        Some(Warning {
            case: shared(|subject| subject.row.name),
            variant: shared(|subject| &subject.column.name),
            metric: shared(|subject| subject.row.main_metric()),
            ..self.warning(record, message)
        })
    }

    fn warning(self, record: &Record, message: String) -> Warning {
        Warning::new(self.kind(), message).advice(self.advice(record))
    }

    fn kind(self) -> WarningKind {
        match self {
            Self::FewSamples => WarningKind::FewSamples,
            Self::SlowFirstRun => WarningKind::SlowFirstRun,
            Self::Outliers => WarningKind::Outliers,
            Self::Drift => WarningKind::Drift,
            Self::Sequential => WarningKind::Sequential,
            Self::Precision => WarningKind::Precision,
            Self::HostsDiffer => WarningKind::HostsDiffer,
            Self::OneSided => WarningKind::OneSided,
        }
    }

    fn advice(self, record: &Record) -> String {
        let advice = match self {
            Self::FewSamples => return words::measure_more(record, Some(FEWEST_FOR_INTERVAL as u32)),
            Self::SlowFirstRun => match record.run.warmup {
                _ if is_imported(record) => "a cache was probably cold: warm it before measuring",
                None | Some(0) => "a cache was probably cold: set `run.warmup` to 1 or more",
                Some(_) => "it came after the warm-up: raise `run.warmup`, or reset the state each time with `prepare`",
            },
            Self::Outliers => {
                "the medians resist them, but something disturbed the run: `runner doctor` looks for causes"
            }
            Self::Drift if is_paired(record) => {
                "comparisons within a round cancel drift, but the medians depend on when they were taken: look for \
                 state that builds up, or run `runner doctor`"
            }
            Self::Drift => "drift can pose as a difference: measure both sides as variants of one interleaved run",
            Self::Sequential => "remove `order: sequential` unless the variants cannot take turns",
            Self::Precision if record.baseline.is_some() => {
                "the baseline's samples limit it too: measure that with more rounds, or raise `run.max-time`"
            }
            Self::Precision => {
                "raise `run.max-time`, ask for less `run.precision`, or quieten the host: see `runner doctor`"
            }
            Self::HostsDiffer => {
                "the difference may be the hosts': measure both sides on one, best as variants of one run"
            }
            Self::OneSided => "only cases and variants of the same name are compared",
        };
        advice.to_owned()
    }
}
