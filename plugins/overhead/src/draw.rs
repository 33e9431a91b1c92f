//! Writes a case's figures as a table.

use plugin_common::cells::{self, Density};
use plugin_common::names::line;
use plugin_common::table::{self, Cell, Notes, Table, Tone};
use plugin_common::view::View;
use runner_sdk::{Comparison, SEC_PER_OP, figure};

use crate::Case;

pub fn table(view: &View, case: &Case, width: usize) -> Table {
    build(view, case, Density::Roomy).within(width).unwrap_or_else(|| build(view, case, Density::Tight).narrowed(width))
}

pub fn explanation(cases: &[Case]) -> String {
    const DIFFERENCES: &str = "Differences come from the rounds, not from the medians, with 95% intervals in brackets.";
    let mut comparisons =
        cases.iter().flat_map(|case| &case.rows).flat_map(|row| [row.to_baseline, row.to_previous]).flatten();
    match comparisons.clone().next() {
        None if cases.is_empty() => "Nothing was measured.".to_owned(),
        None => "No case has two variants to compare.".to_owned(),
        Some(_) if comparisons.all(|comparison| comparison.significant || comparison.withheld.is_some()) => {
            DIFFERENCES.to_owned()
        }
        Some(_) => {
            format!(
                "{DIFFERENCES} \"noise\" means that one is lost in the noise: it may be zero, or as large as the figure beside it."
            )
        }
    }
}

fn build(view: &View, case: &Case, density: Density) -> Table {
    let mut notes = Notes::default();
    let n = cells::common_n(case.rows.iter().filter_map(|row| Some(row.summary?.n)));
    let rows = case.rows.iter().map(|row| {
        let plain = |text: Option<String>| Cell::new(text.unwrap_or_default(), Tone::Plain);
        let cells = vec![
            plain(row.ops.map(|calls| calls.to_string())),
            plain(row.total.map(|total| figure::quantity(total, "s"))),
            cells::median(row.summary, case.unit, None, density, &mut notes),
            difference(view, row.to_baseline, case.unit, density, &mut notes),
            difference(view, row.to_previous, case.unit, density, &mut notes),
            plain(row.summary.filter(|_| n.is_none()).map(|summary| summary.n.to_string())),
        ];
        table::Row { label: line(row.variant), cells }
    });
    let rows = rows.collect();
    let median = if case.metric == SEC_PER_OP { "per op".to_owned() } else { line(case.metric) };
    let headings = ["calls", "total", &median, "to baseline", "to previous", "n"].map(str::to_owned);
    let title = cells::titled(line(case.case), n);
    Table { main: true, ..Table::new(title, headings.into(), rows, notes) }
}

/// `+1.23 µs [1.20, 1.26]`, or `noise (±9.2 µs)`.
fn difference(view: &View, comparison: Option<&Comparison>, unit: &str, density: Density, notes: &mut Notes) -> Cell {
    let Some(comparison) = comparison else { return Cell::default() };
    let interval = comparison.delta_low.zip(comparison.delta_high);
    let Some(delta) = comparison.delta.filter(|_| comparison.withheld.is_none()) else {
        return cells::change(view, comparison, unit, notes);
    };
    let cell = if comparison.significant {
        let (size, suffix) = figure::scale(delta, unit);
        let estimate = figure::digits(delta / size, 3);
        let decimals = estimate.split_once('.').map_or(0, |(_, decimals)| decimals.len());
        let comma = if density == Density::Roomy { ", " } else { "," };
        let ends = interval.map(|(low, high)| (low / size, high / size));
        let ends = ends.filter(|(low, high)| comparison.p.is_some() && low.is_finite() && high.is_finite());
        let end = |end: f64| if estimate.contains('e') { figure::digits(end, 3) } else { format!("{end:.decimals$}") };
        Cell {
            text: line(&format!("{}{estimate}{}", if delta > 0.0 { "+" } else { "" }, suffix.concat())),
            suffix: ends.map_or(String::new(), |(low, high)| format!(" [{}{comma}{}]", end(low), end(high))),
            tone: Tone::Strong,
            ..Cell::default()
        }
    } else {
        let reach = interval.map(|(low, high)| low.abs().max(high.abs()));
        let reach = reach.map(|reach| format!(" (±{})", cells::scaled(reach, unit, 3)));
        let word = if reach.is_some() { "noise" } else { "too few rounds" };
        Cell { suffix: reach.unwrap_or_default(), ..Cell::new(word, Tone::Quiet) }
    };
    cell.noted(cells::footnotes(view, comparison), notes)
}
