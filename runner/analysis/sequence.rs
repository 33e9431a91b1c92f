//! Variants that follow each other: many revisions, or many inputs of `runner compare`.

use std::collections::HashSet;

use super::grid::{Grid, Row};
use super::{math, summary};
use crate::format::{Case, Order, Record, Warning, WarningKind};

/// Fewer inputs than this do not show how much runs differ.
const FEWEST_RUNS: usize = 10;

/// Whether each variant's change from the one before it is worth showing.
pub fn is_ordered(record: &Record) -> bool {
    let commits = |case: &Case| {
        let revisions = case.variants.iter().filter_map(|variant| variant.revision.as_ref());
        HashSet::<_>::from_iter(revisions.map(|revision| (&revision.commit, revision.dirty))).len()
    };
    record.inputs.len() > 3 || record.cases.iter().any(|case| commits(case) > 2)
}

pub fn hint(record: &Record) -> Option<String> {
    let revisions = |case: &Case| case.variants.iter().filter(|variant| variant.revision.is_some()).count();
    let hint = if record.inputs.len() >= FEWEST_RUNS {
        "`runner history` takes the same inputs, and finds where they moved by more than the noise between runs"
    } else if is_ordered(record)
        && record.bisect.is_none()
        && record.cases.iter().any(|it| revisions(it) >= FEWEST_RUNS)
    {
        "`runner history` on the result folder charts the revisions"
    } else {
        return None;
    };
    Some(hint.to_owned())
}

/// One for each case and metric whose runs differ by much more than the intervals within them allow.
pub fn warnings(grid: &Grid) -> Vec<Warning> {
    /// Runs that agree stay within about two half-widths of each other.
    const HALF_WIDTHS: f64 = 3.0;
    if grid.record.inputs.len() < FEWEST_RUNS || grid.record.run.order != Order::Sequential {
        return Vec::new();
    }
    let of = |row: &Row, metric: &str| {
        let series = || row.columns.iter().filter_map(|column| column.measured(metric));
        let within = math::sorted(series().filter_map(|it| summary::median_half_width(&it.values)));
        let is_noisy = series().any(|it| !it.is_exact && !it.is_constant());
        (is_noisy && noise_between_runs(row, metric)? > HALF_WIDTHS * math::middle(&within).unwrap_or(0.0)).then(|| {
            let (case, metric) = (Some(row.name.to_owned()), Some(metric.to_owned()));
            Warning { kind: WarningKind::BetweenRuns, case, metric, ..Warning::default() }
        })
    };
    grid.rows.iter().flat_map(|row| row.metrics.iter().filter_map(|metric| of(row, metric))).collect()
}

/// How large a change between two runs can be noise, as a fraction: three standard deviations of the steps from run
/// to run, or the largest step that the next run took back.
pub fn noise_between_runs(row: &Row, metric: &str) -> Option<f64> {
    const PER_MEDIAN_DISTANCE: f64 = 3.0 * math::MADS_PER_DEVIATION;
    let medians = row.columns.iter().filter_map(|column| column.measured(metric)?.median());
    let logarithms = Vec::from_iter(medians.filter(|median| *median > 0.0).map(f64::ln));
    let steps = Vec::from_iter(logarithms.windows(2).map(|pair| pair[1] - pair[0]));
    let trend = math::median(&steps).filter(|_| logarithms.len() >= FEWEST_RUNS)?;
    let usual = PER_MEDIAN_DISTANCE * math::middle(&math::sorted(steps.iter().map(|step| (step - trend).abs())))?;
    let returns = steps.windows(2).filter(|pair| pair[0] * pair[1] < 0.0).map(|pair| pair[0].abs().min(pair[1].abs()));
    // A spike's own run has the usual noise too.
    let spike = returns.fold(0.0, f64::max);
    math::finite(if spike > usual { spike + usual } else { usual }.exp_m1())
}
