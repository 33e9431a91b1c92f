//! A table for each metric and host, with a sparkline for each series.

use runner_sdk::{Map, Result, Series, figure};

use super::{Labels, amount, brief, by_series, key, on_host, tone};
use crate::layout::Layout;
use crate::names::{line, width};
use crate::table::{Align, Cell, Notes, Row, Table, Tone};
use crate::view::View;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The columns that the figures beside a sparkline usually take.
const FIGURES: usize = 48;

/// It shows the `chosen` metrics. If there are none, it shows the main ones, and the other series that moved.
pub fn lay_out(view: &View, chosen: &[String], columns: usize) -> Result<Layout> {
    view.require_metrics(chosen)?;
    let (labels, moved) = (Labels::new(view), by_series(view));
    let is_shown = |series: &&Series| match chosen {
        [] => series.main || moved.contains_key(&key(series)),
        _ => chosen.contains(&series.metric),
    };
    let mut groups = Map::<Vec<&Series>>::new();
    for series in view.request.analysis.series.iter().filter(is_shown) {
        groups.entry(line(&series.metric) + &on_host(key(series))).or_default().push(series);
    }
    groups.sort_by_cached_key(|_, group| !group.iter().any(|series| series.main));
    let table = |(title, group): (String, Vec<&Series>)| {
        let widest = group.iter().map(|series| width(&labels.case(key(series)))).max().unwrap_or(0);
        let room = columns.saturating_sub(widest + FIGURES).clamp(10, 60);
        let mut positions = Vec::from_iter(group.iter().flat_map(|series| &series.positions).copied());
        positions.sort_unstable();
        positions.dedup();
        let row = |series: &&Series| {
            let latest = moved.get(&key(series)).and_then(|moves| moves.last()).map(|it| Cell {
                suffix: format!(" {} {}", if it.is_drift { "drift to" } else { "at" }, brief(view, it.shift.position)),
                repeats: true,
                ..Cell::new(amount(view, it.shift), tone(it.shift))
            });
            let cells = [Cell::new(sparkline(series, &positions, room), Tone::Plain), level(view, series)];
            Row {
                label: labels.case(key(series)),
                cells: cells.into_iter().chain([latest.unwrap_or_default()]).collect(),
            }
        };
        let headings = ["history", "level ± noise", "latest move"].map(str::to_owned).into();
        let mut table = Table::new(title, headings, group.iter().map(row).collect(), Notes::default());
        table.columns.iter_mut().take(1).for_each(|column| column.align = Align::Left);
        Table { main: group.iter().any(|series| series.main), ..table.narrowed(columns) }
    };
    Ok(Layout { legend: Vec::new(), tables: groups.into_iter().map(table).collect(), missing: Vec::new() })
}

/// The latest level with the noise between runs, or the latest value of a series that is too short to have one.
pub fn level(view: &View, series: &Series) -> Cell {
    let write = |value: f64| line(&figure::quantity(value, view.unit(&series.metric)));
    let Some(level) = series.levels.last() else {
        return Cell::new(series.values.last().copied().map(write).unwrap_or_default(), Tone::Quiet);
    };
    let noise = match 100.0 * level.spread / level.end.abs() {
        _ if level.spread == 0.0 => "0%".to_owned(),
        percent @ ..1000.0 => figure::fixed(percent, usize::from(percent < 9.95)) + "%",
        _ => write(level.spread),
    };
    Cell { suffix: format!(" ± {noise}"), ..Cell::new(write(level.end), Tone::Plain) }
}

/// The least and the greatest value to draw. It leaves spikes out, and room around the noise so that it looks flat.
pub fn reach(series: &Series) -> (f64, f64) {
    let ends = series.levels.iter().flat_map(|it| [it.start, it.end].map(|end| (end, 2.0 * it.spread)));
    let values = series.values.iter().filter(|_| series.levels.is_empty()).map(|value| (*value, 0.0));
    let widen = |(low, high): (f64, f64), (value, room): (f64, f64)| (low.min(value - room), high.max(value + room));
    ends.chain(values).fold((f64::MAX, f64::MIN), widen)
}

/// A bar for each of `positions`, or for the median of several where they outnumber the columns.
fn sparkline(series: &Series, positions: &[usize], columns: usize) -> String {
    let (columns, (low, high)) = (columns.min(positions.len()), reach(series));
    let mut parts = vec![Vec::new(); columns];
    for (position, value) in series.positions.iter().zip(&series.values) {
        parts[positions.partition_point(|it| it < position) * columns / positions.len()].push(*value);
    }
    let bar = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        let share = |value: &f64| if high > low { (value - low) / (high - low) } else { 0.4 };
        values.get(values.len() / 2).map_or(' ', |value| BARS[((share(value) * 8.0) as usize).min(BARS.len() - 1)])
    };
    parts.into_iter().map(bar).collect()
}
