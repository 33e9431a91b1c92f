//! Chooses the tables that show an analysis in a given width.
//!
//! Many cases get a table for each metric, as in benchstat. A lone case gets its variants as rows, and then its
//! other metrics together.

mod grid;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use runner_sdk::{BASELINE_SUFFIX, CaseLayout, Map, Result};
use serde::Serialize;

use self::grid::{Detail, Grid, Subject};
use crate::cells::Density::{Roomy, Tight};
use crate::names::{Names, count, line};
use crate::probes;
use crate::table::Table;
use crate::view::{self, View, distinct};

#[derive(Serialize)]
pub struct Layout {
    /// What the numbers that stand for long names mean, unless the tables say so.
    pub legend: Vec<String>,
    pub tables: Vec<Table>,
    /// The metrics that have no value at all, with the reasons.
    pub missing: Vec<String>,
}

/// The room that tables have.
#[derive(Clone, Copy)]
pub enum Room {
    Terminal(usize),
    /// A web page, which can wrap a cell but reads badly with very many columns.
    Page,
}

/// Cases that can share a table, since they have the same variants or some of them.
struct Group<'a> {
    cases: Vec<&'a CaseLayout>,
    variants: &'a [String],
    /// The same, to look up.
    known: HashSet<&'a String>,
}

/// Lays out the `chosen` metrics. If there are none, it is all but those that the rows of [`probes`] show.
pub fn lay_out(view: &View, chosen: &[String], room: Room) -> Result<Layout> {
    view.require_metrics(chosen)?;
    let names = Names::new(view);
    let in_rows = in_rows(view, chosen);
    let groups = groups(view);
    let is_go = view.request.record.inputs.iter().any(|input| input.format == "gobench");
    let has_geomeans = groups.iter().filter(|group| !group.cases[0].harness).count() == 1;
    let mut layout = Layout { legend: Vec::new(), tables: Vec::new(), missing: missing(view, chosen) };
    let mut needs_legend = false;

    for Group { cases, variants, .. } in &groups {
        let having = by_metric(cases);
        let mut metrics = if chosen.is_empty() { view::metrics(cases) } else { distinct(chosen.iter().map(|m| &**m)) };
        metrics.retain(|metric| {
            let mut cases = having.get(metric).into_iter().flatten();
            let is_left_out = |case: &CaseLayout| {
                in_rows.contains(&(&*case.case, *metric)) || chosen.is_empty() && view.is_below_ticks(case, metric)
            };
            cases.any(|case| view.is_measured(case, metric) && !is_left_out(case))
        });
        let grid = |title, subjects| Grid { view, names: &names, title, subjects, variants, geomeans: &[] };
        let start = layout.tables.len();
        if let (&[case], Some((main, others)), false) = (&cases[..], metrics.split_first(), is_go) {
            let subject = |metric| Subject::new(view, metric, &case.case, metric, variants);
            let is_in_head = view.cases.len() == 1 && case.case == view.request.record.scenario.name;
            let title = |what: &str| if is_in_head { line(what) } else { line(&format!("{}: {what}", case.case)) };
            layout.tables.push(stacked(&grid(title(main), vec![subject(main)]), room));
            if !others.is_empty() {
                let grid = grid(title("other metrics"), others.iter().map(|metric| subject(metric)).collect());
                layout
                    .tables
                    .extend(side_by_side(&grid, room).map_or_else(|| in_parts(&grid, room), |table| vec![table]));
            }
            layout.tables[start].main = true;
            continue;
        }
        needs_legend = true;
        for (at, metric) in metrics.into_iter().enumerate() {
            let cases = &having[metric];
            let subjects = cases.iter().map(|case| Subject::new(view, &case.case, &case.case, metric, variants));
            let geomeans = if has_geomeans && !cases[0].harness { view.geomeans(metric) } else { &[] };
            let grid = Grid { geomeans, ..grid(line(metric), subjects.collect()) };
            let main = at == 0 || cases.iter().any(|case| case.main_metric == metric);
            let one_brief = || (!main && !is_go).then(|| brief(&grid, 0..variants.len(), room)).flatten();
            let table = side_by_side(&grid, room).or_else(one_brief).unwrap_or_else(|| stacked(&grid, room));
            layout.tables.push(Table { main, ..table });
        }
    }
    if needs_legend {
        layout.legend = names.legend();
    }
    Ok(layout)
}

impl Room {
    pub fn columns(self) -> usize {
        match self {
            Self::Terminal(columns) => columns,
            Self::Page => 120,
        }
    }
}

/// Every figure, with the variants as columns, if they fit.
fn side_by_side(grid: &Grid, room: Room) -> Option<Table> {
    let across = |density| grid.across(0..grid.variants.len(), Detail::Full, density);
    match room {
        Room::Page => (grid.variants.len() <= 2).then(|| across(Roomy)),
        Room::Terminal(columns) if grid.variants.len() <= 2 => {
            across(Roomy).within(columns).or_else(|| across(Tight).figures_within(columns))
        }
        Room::Terminal(columns) => across(Roomy).within(columns).or_else(|| across(Tight).within(columns)),
    }
}

/// Every figure, with the variants as rows.
fn stacked(grid: &Grid, room: Room) -> Table {
    let (columns, alone) = (room.columns(), grid.subjects.len() == 1);
    let table = alone.then(|| grid.down(Detail::WithRange, Roomy).figures_within(columns)).flatten();
    let table = table.or_else(|| grid.down(Detail::Full, Roomy).figures_within(columns));
    table.unwrap_or_else(|| grid.down(Detail::Full, Tight).narrowed(columns))
}

/// Medians and changes only, with some variants as columns, if they fit.
fn brief(grid: &Grid, part: Range<usize>, room: Room) -> Option<Table> {
    [Roomy, Tight]
        .into_iter()
        .find_map(|density| grid.across(part.clone(), Detail::Brief, density).within(room.columns()))
}

/// Brief tables with as many variants in each as fit.
fn in_parts(grid: &Grid, room: Room) -> Vec<Table> {
    let mut tables = Vec::new();
    let (mut start, all) = (0, grid.variants.len());
    while start < all {
        // A variant stays beside its namesake from the baseline run.
        let ends = (start + 1..=all).filter(|end| *end == all || !grid.variants[end - 1].ends_with(BASELINE_SUFFIX));
        let widest = ends.map_while(|end| Some((end, brief(grid, start..end, room)?))).last();
        let alone = || (start + 1, grid.across(start..start + 1, Detail::Brief, Tight).narrowed(room.columns()));
        let (end, table) = widest.unwrap_or_else(alone);
        tables.push(table);
        start = end;
    }
    tables
}

fn groups<'a>(view: &View<'a>) -> Vec<Group<'a>> {
    /// How many groups back a case looks for its own, since every case may have variants that no other has.
    const REACH: usize = 64;
    let mut groups: Vec<Group> = Vec::new();
    for &case in &view.cases {
        let variants = &case.variants[..];
        let suits = |group: &&mut Group| {
            let shared = || variants.iter().filter(|variant| group.known.contains(variant)).count();
            group.cases[0].harness == case.harness
                && (group.variants == variants || shared() == variants.len().min(group.variants.len()))
        };
        let passed = groups.len().saturating_sub(REACH);
        match groups[passed..].iter_mut().find(suits) {
            Some(group) => {
                group.cases.push(case);
                if variants.len() > group.variants.len() {
                    (group.variants, group.known) = (variants, variants.iter().collect());
                }
            }
            None => groups.push(Group { cases: vec![case], variants, known: variants.iter().collect() }),
        }
    }
    groups.sort_by_key(|group| group.cases[0].harness);
    groups
}

/// The cases that have each metric.
fn by_metric<'a>(cases: &[&'a CaseLayout]) -> HashMap<&'a str, Vec<&'a CaseLayout>> {
    let mut having = HashMap::<_, Vec<_>>::new();
    for &case in cases {
        case.metrics.iter().for_each(|metric| having.entry(&**metric).or_default().push(case));
    }
    having
}

/// Each case and metric that is left to the rows of probes.
fn in_rows<'a>(view: &View<'a>, chosen: &[String]) -> HashSet<(&'a str, &'a str)> {
    let cases = view.cases.iter().filter(|_| chosen.is_empty());
    cases.flat_map(|case| probes::metrics(view, case).into_iter().map(|metric| (&*case.case, metric))).collect()
}

/// One line for each reason, with the metrics that it kept from being measured for any variant of a case.
pub fn missing(view: &View, chosen: &[String]) -> Vec<String> {
    if view.request.analysis.summaries.iter().all(|summary| summary.missing.is_none()) {
        return Vec::new();
    }
    let (all, having, in_rows) = (view::metrics(&view.cases), by_metric(&view.cases), in_rows(view, chosen));
    let mut lines = Map::<Vec<String>>::new();
    for metric in all.iter().filter(|metric| chosen.is_empty() || chosen.iter().any(|name| name == *metric)) {
        let (measured, lacking): (Vec<&CaseLayout>, Vec<_>) =
            having[metric].iter().partition(|case| view.is_measured(case, metric));
        let mut cases = Map::<usize>::new();
        for case in lacking.into_iter().filter(|case| !in_rows.contains(&(&*case.case, *metric))) {
            let summaries = case.variants.iter().filter_map(|variant| view.summary(&case.case, metric, variant));
            for reason in distinct(summaries.filter_map(|summary| summary.missing.as_deref())) {
                *cases.entry(reason.to_owned()).or_default() += 1;
            }
        }
        for (reason, cases) in cases {
            let extent = if measured.is_empty() { String::new() } else { format!(" in {}", count(cases, "case")) };
            lines.entry(reason).or_default().push(format!("{metric}{extent}"));
        }
    }
    lines.iter().map(|(reason, metrics)| line(&format!("{} ({reason})", metrics.join(", ")))).collect()
}
