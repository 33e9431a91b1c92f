//! Gathers the metrics of each probe into a row.

mod draw;

use std::collections::HashMap;

use runner_sdk::{CaseLayout, Comparison, Result, Summary};

use crate::histograms::{self, Group};
use crate::options::require;
use crate::view::{View, distinct};

/// The columns that are not counters. Each but `floor` is the metric `<probe>.<column>`.
const FIXED: [&str; 8] = ["calls", "time", "p50", "p90", "p99", "max", FLOOR, "dropped"];
const FLOOR: &str = "floor";
/// Ends the name of the column that divides a counter by the calls.
const PER_CALL: &str = "/call";

pub struct Probes<'a> {
    /// Those that some probe has: `calls` to `dropped`, then each counter as `EVENT` and `EVENT/call`.
    pub columns: Vec<String>,
    pub probes: Vec<Probe<'a>>,
}

/// One probe in one case.
pub struct Probe<'a> {
    pub case: &'a str,
    pub name: &'a str,
    /// Such as `./app:parse`.
    pub place: &'a str,
    /// One for each variant that had the probe.
    pub readings: Vec<Reading<'a>>,
}

pub struct Reading<'a> {
    pub variant: &'a str,
    /// One for each column. A column that the probe does not have is `None`.
    pub figures: Vec<Option<Figure<'a>>>,
}

#[derive(Default)]
pub struct Figure<'a> {
    /// The median over the samples. If it is missing, the summary says why.
    pub value: Option<f64>,
    pub unit: &'a str,
    /// That of the metric that the value comes from. A floor has none.
    pub summary: Option<&'a Summary>,
    /// A figure for each call has none, since the change in a sum is not its change.
    pub comparison: Option<&'a Comparison>,
    /// Every sample of the variant and of its baseline has this value.
    pub is_constant: bool,
}

/// A probe that has a row, and its metrics.
struct Owner<'a> {
    name: &'a str,
    place: &'a str,
    metrics: Vec<&'a str>,
}

impl<'a> Probes<'a> {
    /// In the scenario's order, or by the column `sort` with the largest first, or by `name`.
    pub fn new(view: &View<'a>, sort: Option<&str>) -> Result<Self> {
        // The probes of Go benchmarks are on the process that ran them, which the view may leave out.
        let cases = view.request.analysis.cases.iter();
        let owners: Vec<_> = cases.flat_map(|case| owners(view, case).into_iter().map(move |it| (case, it))).collect();
        let figures = owners.iter().flat_map(|(_, it)| it.metrics.iter().map(|metric| &metric[it.name.len() + 1..]));
        let counters = distinct(figures.filter(|figure| !FIXED.contains(figure)));
        let counters = counters.iter().flat_map(|event| [(*event).to_owned(), format!("{event}{PER_CALL}")]);
        let columns: Vec<String> = FIXED.map(str::to_owned).into_iter().chain(counters).collect();

        let probe = |(case, owner): &(&'a CaseLayout, Owner<'a>)| {
            let readings = case.variants.iter().map(|variant| Reading {
                variant,
                figures: columns.iter().map(|column| figure(view, &case.case, variant, owner, column)).collect(),
            });
            let readings = readings.filter(|reading| reading.figures.iter().any(Option::is_some)).collect();
            Probe { case: &case.case, name: owner.name, place: owner.place, readings }
        };
        let mut probes = Self { probes: owners.iter().map(probe).collect(), columns };
        sort.map(|column| probes.sort(column)).transpose()?;
        probes.drop_empty_columns();
        Ok(probes)
    }

    /// Every histogram: the probes' in the order of their rows, and then those of users' own maps.
    pub fn histograms(&self, view: &View<'a>) -> Vec<Group<'a>> {
        let mut groups = histograms::groups(view);
        let rows: HashMap<_, _> = self.probes.iter().map(|it| (it.case, it.name)).zip(0..).collect();
        groups.sort_by_cached_key(|group| rows.get(&(group.case, group.name)).copied().unwrap_or(usize::MAX));
        groups
    }

    fn sort(&mut self, column: &str) -> Result<()> {
        if self.probes.is_empty() {
            return Ok(());
        }
        let known: Vec<&str> = ["name"].into_iter().chain(self.columns.iter().map(String::as_str)).collect();
        require("probe column", column, &known)?;
        match self.columns.iter().position(|known| known == column) {
            None => self.probes.sort_by_key(|probe| probe.name),
            Some(at) => {
                let largest = |probe: &Probe| {
                    let values = probe.readings.iter().filter_map(|reading| reading.figures[at].as_ref()?.value);
                    values.fold(f64::NEG_INFINITY, f64::max)
                };
                self.probes.sort_by(|a, b| largest(b).total_cmp(&largest(a)));
            }
        }
        Ok(())
    }

    fn drop_empty_columns(&mut self) {
        for at in (0..self.columns.len()).rev() {
            if self.probes.iter().flat_map(|probe| &probe.readings).all(|reading| reading.figures[at].is_none()) {
                self.columns.remove(at);
                for reading in self.probes.iter_mut().flat_map(|probe| &mut probe.readings) {
                    reading.figures.remove(at);
                }
            }
        }
    }
}

/// The metrics of a case that its probes' rows show.
pub fn metrics<'a>(view: &View<'a>, case: &'a CaseLayout) -> Vec<&'a str> {
    owners(view, case).into_iter().flat_map(|owner| owner.metrics).collect()
}

fn owners<'a>(view: &View<'a>, case: &'a CaseLayout) -> Vec<Owner<'a>> {
    let variants = view.listed(&case.case).into_iter().flat_map(|listed| &listed.variants);
    let mut owners: Vec<(Owner, bool)> = Vec::new();
    let probes = variants.flat_map(|variant| variant.observers.iter().chain(&variant.probes));
    // The maps of a user's own object may have any names, and mean anything.
    for (name, probe) in probes.filter(|(_, probe)| probe.kind != "object") {
        let is_timed = probe.action == "latency";
        match owners.iter_mut().find(|(owner, _)| owner.name == name) {
            Some((_, was_timed)) => *was_timed |= is_timed,
            None => owners.push((Owner { name, place: &probe.place, metrics: Vec::new() }, is_timed)),
        }
    }
    for metric in &case.metrics {
        // One probe's name may start another's, as with `json` and `json.parse`.
        let claims = owners.iter_mut().filter_map(|(owner, is_timed)| {
            let figure = metric.strip_prefix(owner.name)?.strip_prefix('.')?;
            Some((owner, figure == "calls" || *is_timed && figure != FLOOR))
        });
        if let Some((owner, true)) = claims.max_by_key(|(owner, _)| owner.name.len()) {
            owner.metrics.push(metric);
        }
    }
    let has_row = |owner: &Owner| owner.metrics.iter().any(|metric| view.is_measured(case, metric));
    owners.into_iter().map(|(owner, _)| owner).filter(has_row).collect()
}

fn figure<'a>(view: &View<'a>, case: &str, variant: &str, owner: &Owner, column: &str) -> Option<Figure<'a>> {
    let summary = |figure: &str| {
        let metric = owner.metrics.iter().find(|metric| metric[owner.name.len() + 1..] == *figure)?;
        view.summary(case, metric, variant)
    };
    if column == FLOOR {
        let pooled = view.histogram(case, owner.name, variant)?;
        return Some(Figure { value: Some(pooled.histogram.floor?), unit: "s", ..Figure::default() });
    }
    if let Some(own) = summary(column) {
        let comparison = view.comparison(case, &own.metric, variant);
        let baseline = comparison.and_then(|comparison| view.summary(case, &own.metric, &comparison.baseline));
        let is_constant = baseline.is_some_and(|it| own.min.is_some() && [it.min, it.max, own.max] == [own.min; 3]);
        let unit = view.unit(&own.metric);
        return Some(Figure { value: own.median, unit, summary: Some(own), comparison, is_constant });
    }
    let sum = summary(column.strip_suffix(PER_CALL)?)?;
    let value = sum.median.zip(summary("calls")?.median).map(|(sum, calls)| sum / calls).filter(|it| it.is_finite());
    Some(Figure { value, unit: view.unit(&sum.metric), summary: Some(sum), ..Figure::default() })
}
