//! The earlier run that `--baseline` names.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;

use super::differences::{self, Pair};
use super::merge;
use crate::analysis::{can_withhold, record_carry_over};
use crate::format::{BASELINE_SUFFIX, Baseline, Record, Sample, Status, Warning, WarningKind};
use crate::gobench::lineage;
use crate::problem::Problem;
use crate::record;

/// What befell the baseline's samples and is a caveat of a comparison with them, although it withholds no verdict.
const ALSO_KEPT: [WarningKind; 4] =
    [WarningKind::MemoryPressure, WarningKind::CpusChanged, WarningKind::FailedRuns, WarningKind::TruncatedStdin];

/// Whether a warning of a run concerns the samples of that run's `--baseline`.
pub fn is_of_baseline(warning: &Warning) -> bool {
    warning.variant.as_ref().is_some_and(|name| name.ends_with(BASELINE_SUFFIX))
}

pub struct Earlier {
    pub baseline: Baseline,
    pub warnings: Vec<Warning>,
    /// What its record says of the metrics and of what ran.
    description: Record,
}

impl Earlier {
    /// `is_wanted` leaves out what this run skips on purpose, so that all else that it lacks can count against it.
    /// Messages call it `shown`.
    pub fn load(path: &Path, shown: &Path, is_wanted: impl Fn(&Sample) -> bool) -> Result<Self> {
        let mut record = record::load(path)?;
        // The analysis finds carry-over in a baseline itself, but only with the samples of all that ran in between.
        let thinned: HashSet<_> = record.samples.iter().filter(|it| !is_wanted(it)).map(|it| it.case.clone()).collect();
        if !thinned.is_empty() {
            record_carry_over(&mut record, &[]);
        }
        let Record { mut samples, host, run, status, metrics, scenario, cases, warnings: of_run, .. } = record;
        let path = shown.display().to_string();
        if samples.is_empty() {
            let problem = Problem::input(format!("the baseline {path} has no samples"));
            return Err(problem.help("name the result folder of a run that finished").into());
        }
        samples.retain(is_wanted);
        let message = format!("the baseline {path} is of a run that did not finish");
        let mut warnings =
            Vec::from_iter((status != Status::Complete).then(|| Warning::new(WarningKind::Incomplete, message)));
        // What spoiled those samples spoils a comparison with them.
        let is_kept = |it: &Warning| {
            let is_of =
                |sample: &Sample| it.case.as_ref().is_none_or(|case| lineage(&sample.case).any(|own| own == case));
            (can_withhold(&it.kind) || ALSO_KEPT.contains(&it.kind))
                && (it.kind != WarningKind::CarryOver || it.case.as_ref().is_some_and(|case| thinned.contains(case)))
                && !is_of_baseline(it)
                && samples.iter().any(is_of)
        };
        warnings.extend(of_run.into_iter().filter(is_kept).map(|it| Warning {
            message: format!("in the baseline {path}: {}", it.message),
            variant: Some(it.variant.as_deref().unwrap_or_default().to_owned() + BASELINE_SUFFIX),
            ..it
        }));
        let baseline = Baseline { path, started: run.started.clone(), host, samples };
        Ok(Self { baseline, warnings, description: Record { metrics, scenario, cases, run, ..Record::default() } })
    }

    /// Adds to a record the metrics that only its baseline has, and removes from the baseline's samples those whose
    /// unit has changed. It warns of what the two ran with that differs.
    pub fn reconcile(&self, record: &mut Record) {
        let sides = differences::sides(&self.description, record).into_iter();
        let pairs = sides.filter(|[then, now]| then.variant.name == now.variant.name).map(|sides @ [_, now]| Pair {
            sides,
            are_different_variants: false,
            case: now.case.name.clone(),
            variant: now.variant.name.clone(),
        });
        let runs = format!("the baseline {} and this run", self.baseline.path);
        record.warnings.extend(differences::warnings(&runs, &Vec::from_iter(pairs)));
        for (name, then) in &self.description.metrics {
            let now = record.metrics.entry(name.clone()).or_insert_with(|| then.clone());
            if !merge::units_differ(name, now, then) {
                continue;
            }
            let reason = format!("it was in `{}` in the baseline, and is in `{}` now", then.unit, now.unit);
            for sample in record.baseline.iter_mut().flat_map(|baseline| &mut baseline.samples) {
                if sample.metrics.shift_remove(name).is_some() {
                    sample.missing.insert(name.clone(), reason.clone());
                }
            }
            let warning = Warning::new(WarningKind::UnitsDiffer, format!("`{name}` is not compared: {reason}"));
            record.warnings.push(warning.advice("measure both sides with one scenario"));
        }
    }
}
