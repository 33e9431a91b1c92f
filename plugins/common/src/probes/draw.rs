//! Writes the probes' rows as tables. Under each variant that has a baseline goes a row of its changes.

use std::ops::Range;

use runner_sdk::{BASELINE_SUFFIX, Summary};

use super::{Figure, PER_CALL, Probe, Probes};
use crate::cells::{self, Density};
use crate::names::{Names, line};
use crate::table::{Cell, Notes, Row, Table, Tone};
use crate::view::View;

impl Probes<'_> {
    /// One table, or several that share out the columns if those do not fit.
    pub fn tables(&self, view: &View, names: &Names, width: usize) -> Vec<Table> {
        let all = self.columns.len();
        let counters = self.columns.iter().position(|column| !super::FIXED.contains(&&**column)).unwrap_or(all);
        let fit = |columns: Range<usize>| {
            let table = |density| self.table(view, names, columns.clone(), density);
            let whole = table(Density::Roomy).within(width).or_else(|| table(Density::Tight).within(width));
            whole.or_else(|| table(Density::Tight).figures_within(width))
        };
        let (mut tables, mut start) = (Vec::new(), 0);
        while start < all {
            // The counters stay together if they can, and each beside its figure for one call.
            let step = if start < counters { 1 } else { 2 };
            let ends = (start + 1..=if start < counters { counters } else { all }).rev().step_by(step);
            let whole = self.table(view, names, start..all, Density::Roomy).within(width).map(|table| (all, table));
            let widest = whole.or_else(|| ends.into_iter().find_map(|end| Some((end, fit(start..end)?))));
            let alone = || (start + 1, self.table(view, names, start..start + 1, Density::Tight).narrowed(width));
            let (end, table) = widest.unwrap_or_else(alone);
            tables.push(table);
            start = end;
        }
        tables
    }

    fn table(&self, view: &View, names: &Names, columns: Range<usize>, density: Density) -> Table {
        let mut readings = self.probes.iter().flat_map(|probe| &probe.readings);
        let lone = readings.next().map(|first| first.variant).filter(|first| readings.all(|it| it.variant == *first));
        let (mut rows, mut notes) = (Vec::new(), Notes::default());
        for probe in &self.probes {
            let readings = probe.readings.iter().map(|it| (it.variant, &it.figures[columns.clone()]));
            let readings: Vec<_> = readings.filter(|(_, figures)| figures.iter().any(Option::is_some)).collect();
            if lone.is_none() && !readings.is_empty() {
                rows.push(Row::heading(label(view, probe)));
            }
            for (variant, figures) in readings {
                let cells = figures.iter().zip(&self.columns[columns.clone()]).map(|(figure, column)| {
                    figure.as_ref().map_or_else(Cell::default, |figure| value(figure, column, density, &mut notes))
                });
                let own = if lone.is_some() { label(view, probe) } else { format!("  {}", names.heading(variant)) };
                rows.push(Row { label: own, cells: cells.collect() });
                rows.extend(changes(view, figures, names, &mut notes));
            }
        }
        let mut title = "probes".to_owned();
        // A probe under one variant of several.
        if let Some(variant) = lone.filter(|_| view.cases.iter().any(|case| case.variants.len() > 1)) {
            title += &format!(" of {}", names.heading(variant));
        }
        let figures = self.probes.iter().flat_map(|probe| &probe.readings).flat_map(|it| it.figures.iter().flatten());
        let title = cells::titled(title, cells::common_n(figures.filter_map(|figure| Some(figure.summary?.n))));
        let heading = |at: usize| match self.columns[at].ends_with(PER_CALL) {
            true if at > columns.start => "per call".to_owned(),
            _ => line(&self.columns[at]),
        };
        Table::new(title, columns.clone().map(heading).collect(), rows, notes)
    }
}

fn label(view: &View, probe: &Probe) -> String {
    if view.cases.len() > 1 { line(&format!("{} in {}", probe.name, probe.case)) } else { line(probe.name) }
}

fn value(figure: &Figure, column: &str, density: Density, notes: &mut Notes) -> Cell {
    let Some(value) = figure.value else {
        let reason = figure.summary.and_then(|summary| summary.missing.as_deref());
        return Cell::missing(reason.unwrap_or("there were no calls"), notes);
    };
    let is_count = matches!(figure.unit, "" | "count") && !column.ends_with(PER_CALL);
    // A probe's counts are exact, so they are not rounded while they are short.
    let mut text =
        if is_count && value.abs() < 1e7 { value.to_string() } else { cells::rounded(value, figure.unit, 3) };
    if density == Density::Tight {
        text.retain(|c| c != ' ');
    }
    let mut remarks: Vec<String> = figure.summary.into_iter().flat_map(cells::gaps).collect();
    let mut tone = if figure.summary.is_some() { Tone::Plain } else { Tone::Quiet };
    if let ("dropped", Some(Summary { max: Some(most), .. })) = (column, figure.summary) {
        tone = if *most > 0.0 { Tone::Strong } else { Tone::Quiet };
        remarks.extend((*most > value).then(|| format!("up to {most} in one execution")));
    }
    Cell::new(text, tone).noted(remarks, notes)
}

/// There is no such row where nothing varies at all.
fn changes(view: &View, figures: &[Option<Figure>], names: &Names, notes: &mut Notes) -> Option<Row> {
    let varies = |figure: &&Figure| figure.comparison.is_some() && !figure.is_constant;
    let baseline = &figures.iter().flatten().find(varies)?.comparison?.baseline;
    let against = if baseline.ends_with(BASELINE_SUFFIX) { "baseline".to_owned() } else { names.heading(baseline) };
    let cells = figures.iter().map(|figure| match figure {
        Some(Figure { is_constant: true, .. }) => Cell::new("=", Tone::Quiet),
        Some(Figure { comparison: Some(comparison), unit, .. }) => cells::change(view, comparison, unit, notes),
        _ => Cell::default(),
    });
    Some(Row { label: format!("    vs {against}"), cells: cells.collect() })
}
