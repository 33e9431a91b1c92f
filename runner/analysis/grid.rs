//! A record's samples, sorted into cases, variants and metrics.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use rayon::prelude::*;

use super::failures::Failures;
use super::lockstep::{self, Assessment, Side};
use super::series::{self, ByMetric, Series};
use super::{ALPHA, ROWS_WORTH_A_THREAD, design, looks, simulated};
use crate::format::{
    BASELINE_SUFFIX, CPU_TIME, Case, CaseLayout, Comparison, Histogram, Method, Metric, Order, Record, SEC_PER_OP,
    Sample, Status, USER_TIME, WALL_TIME,
};

/// The case, metric and variant, which name a comparison.
pub type Key<'a> = (&'a str, &'a str, &'a str);

/// A row for each case, and in it a column for each variant.
pub struct Grid<'a> {
    pub record: &'a Record,
    /// The cases that have samples, in report order.
    pub rows: Vec<Row<'a>>,
    places: HashMap<&'a str, usize>,
}

/// One case.
pub struct Row<'a> {
    pub name: &'a str,
    /// Measured or missing, with the main one first.
    pub metrics: IndexSet<&'a str>,
    pub columns: Vec<Column<'a>>,
    /// What the record says of the case, and for a benchmark of the case that printed it.
    pub listed: Option<&'a Case>,
    pub parent: Option<&'a Case>,
    /// What `main-metric` asks for. It is the main metric only if the case has it.
    pub named_main_metric: Option<&'a str>,
    /// For a process that ran benchmarks, the metrics that those benchmarks have.
    pub benchmark_metrics: Option<HashSet<&'a str>>,
    /// What its ordinary rounds say of its lockstep rounds, if it has any.
    pub lockstep: Option<Assessment<'a>>,
    /// The level of its tests and intervals. It goes by its lockstep rounds if they are fit, or else by the ordinary ones.
    alpha: f64,
}

/// One variant of one case.
pub struct Column<'a> {
    pub name: String,
    /// It comes from the run that `--baseline` named.
    pub earlier: bool,
    /// The number of its samples, less those of lockstep rounds.
    pub samples: usize,
    /// For a benchmark, they include those of the process that was to print it.
    pub failures: Failures<'a>,
    /// The histograms of every sample, with their names.
    pub histograms: Vec<(&'a String, &'a Histogram)>,
    baseline: Option<usize>,
    series: ByMetric<'a>,
}

/// The samples of each variant of one case.
type Variants<'a> = IndexMap<&'a str, Vec<&'a Sample>>;

/// The case that is running, which is the last of its record.
pub struct CaseSoFar<'a> {
    pub record: &'a Record,
    pub name: &'a str,
    /// Where its samples start in the record.
    pub first_sample: usize,
    /// The rows that a bisection's step is about. With none, it is about all.
    pub(super) followed: &'a [String],
    /// Built for the first question that needs it, and kept for the others.
    grid: OnceCell<Grid<'a>>,
}

impl<'a> CaseSoFar<'a> {
    pub fn new(record: &'a Record, name: &'a str, first_sample: usize) -> Self {
        Self { record, name, first_sample, followed: &[], grid: OnceCell::new() }
    }

    pub fn following(self, followed: &'a [String]) -> Self {
        Self { followed, ..self }
    }

    pub(super) fn grid(&self) -> &Grid<'a> {
        self.grid.get_or_init(|| Grid::of_last_case(self.record, self.name, self.first_sample))
    }
}

impl<'a> Grid<'a> {
    pub fn new(record: &'a Record) -> Self {
        let earlier = Vec::from_iter(record.baseline.iter().flat_map(|baseline| &baseline.samples));
        Self::of(record, &record.cases, &record.samples, &earlier)
    }

    /// The last case of a run that is under way, with its benchmarks. Its samples start at `first_sample`.
    pub fn of_last_case(record: &'a Record, case: &str, first_sample: usize) -> Self {
        let first_case = record.cases.iter().rposition(|listed| listed.name == case).unwrap_or(0);
        let earlier = record.baseline.iter().flat_map(|baseline| &baseline.samples);
        let earlier = Vec::from_iter(earlier.filter(|sample| sample.case.starts_with(case)));
        Self::of(record, &record.cases[first_case..], &record.samples[first_sample..], &earlier)
    }

    fn of(record: &'a Record, listed: &'a [Case], samples: &'a [Sample], baseline_samples: &[&'a Sample]) -> Self {
        let mut earlier: HashMap<(&str, &str), Vec<&Sample>> = HashMap::new();
        for sample in baseline_samples {
            earlier.entry((&sample.case, &sample.variant)).or_default().push(sample);
        }
        let mut cases = group(listed, samples);
        cases.retain(|_, variants| variants.values().any(|samples| !samples.is_empty()));
        // A case or variant that only the baseline run has is kept, so that reports show it as missing.
        for sample in baseline_samples.iter().filter(|_| record.status == Status::Complete) {
            cases.entry(&sample.case).or_default().entry(&sample.variant).or_default();
        }
        let by_name: HashMap<&str, &Case> = listed.iter().map(|case| (&*case.name, case)).collect();
        let row = |(name, variants): &(&'a str, Variants<'a>)| Row::new(record, name, variants, &earlier, &by_name);
        let cases = Vec::from_iter(cases);
        let mut rows: Vec<Row> = cases.par_iter().with_min_len(ROWS_WORTH_A_THREAD).map(row).collect();
        mark_harnesses(listed, &mut rows);
        let places = rows.iter().map(|row| row.name).zip(0..).collect();
        add_benchmarks_failures(&mut rows, &places);
        Self { record, rows, places }
    }

    pub fn row(&self, name: &str) -> Option<&Row<'a>> {
        Some(&self.rows[*self.places.get(name)?])
    }

    /// The case of a comparison, with its baseline and its variant.
    pub fn sides(&self, comparison: &Comparison) -> Option<(&Row<'a>, [&Column<'a>; 2])> {
        let row = self.row(&comparison.case)?;
        let column = |name: &String| row.columns.iter().find(|column| column.name == *name);
        Some((row, [column(&comparison.baseline)?, column(&comparison.variant)?]))
    }

    /// A metric that the record does not describe has no unit and no direction.
    pub fn metric(&self, name: &str) -> &'a Metric {
        static UNKNOWN: Metric = Metric { unit: String::new(), better: None, exact: false };
        self.record.metrics.get(name).unwrap_or(&UNKNOWN)
    }

    pub fn method(&self, metric: &str, baseline: &Column, variant: &Column) -> Method {
        let method = design::method(self.record.run.order, baseline.earlier);
        let counts = baseline.series(metric).zip(variant.series(metric)).filter(|(_, new)| new.is_simulated);
        let is_exact = counts.is_some_and(|(old, new)| simulated::is_exact([old, new], method == Method::Paired));
        if is_exact || self.metric(metric).exact { Method::Exact } else { method }
    }
}

fn group<'a>(listed: &'a [Case], samples: &'a [Sample]) -> IndexMap<&'a str, Variants<'a>> {
    let mut cases: IndexMap<&str, Variants> = IndexMap::new();
    let mut all_variants: IndexSet<&str> = IndexSet::new();
    for case in listed {
        let variants = cases.entry(&case.name).or_default();
        for variant in &case.variants {
            variants.entry(&variant.name).or_default();
            all_variants.insert(&variant.name);
        }
    }
    let listed: Vec<usize> = cases.values().map(IndexMap::len).collect();
    for stretch in samples.chunk_by(|a, b| a.case == b.case && a.variant == b.variant) {
        let Sample { case, variant, .. } = &stretch[0];
        let samples = cases.entry(case).or_default().entry(variant).or_default();
        if samples.is_empty() {
            all_variants.insert(variant);
        }
        samples.extend(stretch);
    }
    // Rounds are shuffled, so a case's own first sample would give each case a different baseline.
    for (index, variants) in cases.values_mut().enumerate() {
        let listed = listed.get(index).copied().unwrap_or(0);
        if listed < variants.len() {
            let mut unlisted = variants.split_off(listed);
            unlisted.sort_by_cached_key(|name, _| all_variants.get_index_of(name));
            variants.extend(unlisted);
        }
    }
    cases
}

fn mark_harnesses<'a>(listed: &'a [Case], rows: &mut [Row<'a>]) {
    let parents: HashMap<&str, &str> = (listed.iter())
        .filter_map(|case| Some((case.name.as_str(), case.parent.as_deref().filter(|parent| *parent != case.name)?)))
        .collect();
    let mut metrics: HashMap<&str, HashSet<&str>> = parents.values().map(|parent| (*parent, HashSet::new())).collect();
    for row in rows.iter() {
        if let Some(parent) = parents.get(row.name) {
            metrics.entry(parent).or_default().extend(&row.metrics);
        }
    }
    for row in rows {
        row.benchmark_metrics = metrics.remove(row.name);
    }
}

/// A process that has failed leaves no sample of its benchmarks, and a benchmark may fail in a process that does not.
/// One that never gave a figure is simply missing.
fn add_benchmarks_failures(rows: &mut [Row<'_>], places: &HashMap<&str, usize>) {
    for at in 0..rows.len() {
        let row = &rows[at];
        let parent = row.parent.and_then(|parent| places.get(&*parent.name)).copied();
        if parent.is_none() && row.listed.is_none_or(|case| case.format.is_none()) {
            continue;
        }
        let metric = if row.metrics.contains(SEC_PER_OP) { SEC_PER_OP } else { row.main_metric() };
        for position in 0..row.columns.len() {
            let own = &rows[at].columns[position];
            let process = parent.and_then(|parent| rows[parent].columns.iter().find(|it| it.name == own.name));
            let mut failures = process.unwrap_or(own).failures;
            if let Some(series) = own.measured(metric) {
                let ended_well = process.and_then(|it| it.measured(WALL_TIME)).map_or(0, |it| it.values.len());
                let failed = series.missing.map_or(0, |_| own.samples.saturating_sub(series.values.len()));
                failures.add_of_benchmark(ended_well.saturating_sub(own.samples) + failed, series.missing);
            }
            rows[at].columns[position].failures = failures;
        }
    }
}

impl<'a> Row<'a> {
    fn new(
        record: &'a Record,
        name: &'a str,
        variants: &Variants<'a>,
        earlier: &HashMap<(&'a str, &'a str), Vec<&'a Sample>>,
        cases: &HashMap<&'a str, &'a Case>,
    ) -> Self {
        let mut metrics = IndexSet::new();
        let mut columns = Vec::new();
        for (variant, samples) in variants {
            let baseline = if record.baseline.is_none() {
                (!columns.is_empty()).then_some(0)
            } else {
                earlier.get(&(name, *variant)).map(|samples| {
                    let column = Column::new(format!("{variant}{BASELINE_SUFFIX}"), samples, &mut metrics);
                    columns.push(Column { earlier: true, ..column });
                    columns.len() - 1
                })
            };
            columns.push(Column { baseline, ..Column::new((*variant).to_owned(), samples, &mut metrics) });
        }
        mark_exact(record, &mut columns);
        let lockstep = adopt_lockstep(record, name, variants, &mut columns);
        let fit = lockstep.as_ref().filter(|it| it.unfit.is_none());
        let ordinary = columns.iter().filter(|it| !it.earlier).map(|it| it.samples as u32).max();
        let rounds = fit.map(|it| it.rounds).or(ordinary).unwrap_or(0);
        let alpha = if record.run.until.is_some() { looks::alpha(rounds) } else { ALPHA };
        let listed = cases.get(name).copied();
        let parent = listed.and_then(|case| cases.get(case.parent.as_deref()?).copied());
        let (named_main_metric, benchmark_metrics) = (None, None);
        let mut row =
            Self { name, metrics, columns, listed, parent, named_main_metric, benchmark_metrics, lockstep, alpha };
        row.named_main_metric = row.workload_main_metric().or(record.scenario.main_metric.as_deref());
        let main = main_metric(&row);
        row.metrics.sort_by_cached_key(|metric| {
            // `cpu-time` comes right before the two that split it.
            let place = if *metric == CPU_TIME { record.metrics.get_index_of(USER_TIME) } else { None };
            (
                Some(*metric) != main,
                place.or(record.metrics.get_index_of(*metric)).unwrap_or(usize::MAX),
                place.is_none(),
            )
        });
        row
    }

    /// The `main-metric` that the case's workload names for itself.
    pub fn workload_main_metric(&self) -> Option<&'a str> {
        self.listed.into_iter().chain(self.parent).find_map(|case| case.main_metric.as_deref())
    }

    /// Whether the variants ran unrecorded right before each of their samples.
    pub fn is_settled(&self) -> bool {
        let mut variants = self.listed.into_iter().chain(self.parent).flat_map(|case| &case.variants);
        variants.any(|variant| variant.settle > 0)
    }

    /// Whether the figures of a metric are those of the lockstep rounds.
    pub fn is_lockstep(&self, metric: &str) -> bool {
        self.lockstep.as_ref().is_some_and(|it| it.metrics.contains(&metric))
    }

    /// The level of a metric's tests and intervals. The few ordinary rounds of a lockstep case play no part in when it
    /// stops, so theirs is the usual one.
    pub fn alpha(&self, metric: &str) -> f64 {
        let are_few =
            |it: &Assessment| it.unfit.is_none() && self.columns.iter().all(|own| own.samples < it.rounds as usize);
        if !self.is_lockstep(metric) && self.lockstep.as_ref().is_some_and(are_few) { ALPHA } else { self.alpha }
    }

    /// What a `max` or `min` with no metric goes by. It was written for a time on the clock, whatever the order.
    pub fn limited_metric(&self) -> &'a str {
        let is_named = self.named_main_metric == Some(self.main_metric());
        clock_metric(self).filter(|_| !is_named).unwrap_or(self.main_metric())
    }

    /// Empty for a case whose samples hold no metric at all.
    pub fn main_metric(&self) -> &'a str {
        self.metrics.first().copied().unwrap_or_default()
    }

    pub fn is_harness(&self) -> bool {
        self.benchmark_metrics.is_some()
    }

    /// The variants of this run, without those of `--baseline`.
    pub fn own_columns(&self) -> impl Iterator<Item = &Column<'a>> {
        self.columns.iter().filter(|column| !column.earlier)
    }

    pub fn baseline_of(&self, column: &Column) -> Option<&Column<'a>> {
        self.columns.get(column.baseline?)
    }

    pub fn layout(&self) -> CaseLayout {
        CaseLayout {
            case: self.name.to_owned(),
            main_metric: self.main_metric().to_owned(),
            metrics: self.metrics.iter().map(|metric| (*metric).to_owned()).collect(),
            variants: self.columns.iter().map(|column| column.name.clone()).collect(),
            harness: self.is_harness(),
        }
    }
}

/// Marks the metrics that are declared exact, and each simulated count that repeats.
fn mark_exact(record: &Record, columns: &mut [Column]) {
    for (metric, series) in columns.iter_mut().flat_map(|column| &mut column.series) {
        series.is_simulated = simulated::is_count(record, metric);
        series.is_exact = series.is_simulated && simulated::repeats(&series.values)
            || record.metrics.get(*metric).is_some_and(|it| it.exact);
        if series.is_simulated && series.missing.is_none() {
            series.due = series.values.len();
        }
    }
}

/// Replaces the series of ordinary rounds with those of the lockstep rounds, wherever these are fit. They never are
/// against another run, whose variants did not share that CPU.
fn adopt_lockstep<'a>(
    record: &'a Record,
    case: &str,
    variants: &Variants<'a>,
    columns: &mut [Column<'a>],
) -> Option<Assessment<'a>> {
    if record.run.order != Order::Lockstep || record.baseline.is_some() {
        return None;
    }
    let of_variant = |samples: &Vec<&'a Sample>| Vec::from_iter(samples.iter().copied().filter(|it| it.lockstep));
    let together = Vec::from_iter(variants.values().map(|samples| series::by_metric(&of_variant(samples))));
    let sides = variants.iter().zip(&*columns).zip(&together);
    let sides =
        sides.map(|(((name, samples), column), together)| Side { name, samples, alone: &column.series, together });
    let assessment = lockstep::assess(record, case, &Vec::from_iter(sides))?;
    for (column, together) in columns.iter_mut().zip(together) {
        let fit = together.into_iter().filter(|(metric, _)| assessment.metrics.contains(metric));
        column.series.extend(fit.map(|(metric, series)| (metric, Series { is_lockstep: true, ..series })));
    }
    Some(assessment)
}

/// The metric that was named, or else `cpu-time` from lockstep rounds, or else a time on the clock.
fn main_metric<'a>(row: &Row<'a>) -> Option<&'a str> {
    let named = row.named_main_metric.filter(|metric| row.metrics.contains(metric));
    named.or(row.is_lockstep(CPU_TIME).then_some(CPU_TIME)).or_else(|| clock_metric(row))
}

/// `sec/op`, or else `wall-time`. One that every variant has comes first, so that a case still compares after it has
/// gained `ops` since the baseline run.
fn clock_metric<'a>(Row { columns, metrics, .. }: &Row<'a>) -> Option<&'a str> {
    let all_have = |metric: &&str| columns.iter().all(|column| column.samples == 0 || column.series(metric).is_some());
    let candidates = || [SEC_PER_OP, WALL_TIME].into_iter();
    candidates().find(all_have).or_else(|| candidates().find(|metric| metrics.contains(metric)))
}

impl<'a> Column<'a> {
    fn new(name: String, samples: &[&'a Sample], metrics: &mut IndexSet<&'a str>) -> Self {
        let failures = Failures::of(samples);
        let samples = Vec::from_iter(samples.iter().copied().filter(|sample| !sample.lockstep));
        let series = series::by_metric(&samples);
        metrics.extend(series.keys());
        let histograms = samples.iter().flat_map(|sample| &sample.histograms).collect();
        Self { name, earlier: false, samples: Sample::count(&samples), failures, histograms, baseline: None, series }
    }

    /// The metric's values or the reason that it has none.
    pub fn series(&self, metric: &str) -> Option<&Series<'a>> {
        self.series.get(metric)
    }

    pub fn is_exact(&self, metric: &str) -> bool {
        self.series(metric).is_some_and(|series| series.is_exact)
    }

    /// The metric, if it has a value.
    pub fn measured(&self, metric: &str) -> Option<&Series<'a>> {
        self.series(metric).filter(|series| !series.values.is_empty())
    }

    /// The median of the metric's values, which leaves out lost samples.
    pub fn median(&self, metric: &str) -> Option<f64> {
        self.series(metric)?.median()
    }
}
