//! What each check applies to.

use std::collections::HashSet;

use super::globs::matcher;
use super::grid::{Column, Grid, Key, Row};
use crate::format::{Check, CheckKind, Statistic};

/// One limit on one metric of one case and variant.
pub struct Gate<'a> {
    pub row: &'a Row<'a>,
    pub column: &'a Column<'a>,
    pub metric: &'a str,
    pub kind: CheckKind,
    pub of: Statistic,
    pub limit: f64,
}

/// Names a test: a comparison, and the statistic that it compares.
pub type TestKey<'a> = (Key<'a>, String);

/// All the gates of a record.
pub struct Gated<'a> {
    pub gates: Vec<Gate<'a>>,
    keys: HashSet<Key<'a>>,
    /// Each case with its gated metrics.
    metrics: HashSet<(&'a str, &'a str)>,
    /// Each case with its gated variants.
    variants: HashSet<(&'a str, &'a str)>,
}

impl<'a> Gated<'a> {
    pub fn new(grid: &'a Grid<'a>) -> Self {
        let gates: Vec<Gate> = grid.record.scenario.checks.iter().flat_map(|check| of(grid, check)).collect();
        let keys: HashSet<Key> = gates.iter().map(Gate::key).collect();
        let metrics = keys.iter().map(|(case, metric, _)| (*case, *metric)).collect();
        let variants = keys.iter().map(|(case, _, variant)| (*case, *variant)).collect();
        Self { gates, keys, metrics, variants }
    }

    /// Counts these metrics as judged too, in every case that has them.
    pub fn also_judging(mut self, grid: &'a Grid<'a>, names: &[String]) -> Self {
        let all = grid.rows.iter().flat_map(|row| row.metrics.iter().map(|metric| (row.name, *metric)));
        self.metrics.extend(all.filter(|(_, metric)| names.iter().any(|name| name == metric)));
        self
    }

    /// Whether the verdict or a check goes by this metric of the case.
    pub fn is_judged(&self, row: &Row, metric: &str) -> bool {
        metric == row.main_metric() && !row.is_harness() || self.metrics.contains(&(row.name, metric))
    }

    /// Whether the case and variant are gated, but not in this metric.
    pub fn leaves_out(&self, key @ (case, _, variant): Key) -> bool {
        self.variants.contains(&(case, variant)) && !self.keys.contains(&key)
    }
}

impl<'a> Gate<'a> {
    /// Names the comparison, which several checks may gate.
    pub fn key(&self) -> Key<'a> {
        (self.row.name, self.metric, &self.column.name)
    }

    pub fn test_key(&self) -> TestKey<'a> {
        (self.key(), self.of.to_string())
    }

    /// The variant to compare with, if it has samples of the case.
    pub fn baseline(&self) -> Option<&'a Column<'a>> {
        self.row.baseline_of(self.column).filter(|baseline| baseline.samples > 0 || baseline.failures.has_lost())
    }
}

/// The gates of one check, in report order.
pub fn of<'a>(grid: &'a Grid<'a>, check: &'a Check) -> Vec<Gate<'a>> {
    let variant_matches = matcher(check.variant.as_deref());
    let mut gates = Vec::new();
    for row in matching_rows(grid, check).filter(|row| applies_to(row, check)) {
        let default = if check.max_regression.is_some() { row.main_metric() } else { row.limited_metric() };
        let metric = check.metric.as_deref().unwrap_or(default);
        // Executions that have all failed do not tell which metrics they would have printed.
        if !row.metrics.contains(metric) && !row.own_columns().all(|column| column.failures.has_lost_most()) {
            continue;
        }
        // A limit that was written for a main metric that the case lacks may be in another unit than its stand-in.
        let meant = check.metric.as_deref().or(row.named_main_metric).unwrap_or(metric);
        let is_in_unit = grid.metric(meant).unit == grid.metric(metric).unit;
        for column in row.own_columns().filter(|column| variant_matches(&column.name)) {
            let wanted = limits(check).map(|(kind, limit)| Gate { row, column, metric, kind, of: check.of, limit });
            // A new benchmark has nothing to regress from. One that has vanished stays gated, so that its check says so.
            gates.extend(wanted.filter(|gate| match gate.kind {
                CheckKind::MaxRegression => gate.baseline().is_some(),
                CheckKind::Max | CheckKind::Min => column.samples > 0 && is_in_unit || column.failures.has_lost_most(),
            }));
        }
    }
    gates
}

pub fn limits(check: &Check) -> impl Iterator<Item = (CheckKind, f64)> {
    [(CheckKind::MaxRegression, check.max_regression), (CheckKind::Max, check.max), (CheckKind::Min, check.min)]
        .into_iter()
        .filter_map(|(kind, limit)| Some((kind, limit.filter(|limit| limit.is_finite())?)))
}

pub fn matching_rows<'a>(grid: &'a Grid<'a>, check: &Check) -> impl Iterator<Item = &'a Row<'a>> {
    // Thousands of cases may each have a check that names it.
    let name = check.case.as_deref().filter(|glob| !glob.contains(['*', '?']));
    let rows = name.map_or(&grid.rows[..], |name| grid.row(name).map_or(&[], std::slice::from_ref));
    let matches = matcher(check.case.as_deref());
    rows.iter().filter(move |row| matches(row.name))
}

/// A process that runs benchmarks takes a fixed time however fast the code is. So a check applies to it only if it
/// names that case exactly, or a metric that the benchmarks do not have.
pub fn applies_to(row: &Row, check: &Check) -> bool {
    row.benchmark_metrics.as_ref().is_none_or(|theirs| {
        check.case.as_deref() == Some(row.name) || check.metric.as_deref().is_some_and(|name| !theirs.contains(name))
    })
}
