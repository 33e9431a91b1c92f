//! A history: what moved, a chart of each series over its inputs, and the inputs themselves.

use plugin_common::history::{self, Labels, Move, Moves};
use plugin_common::names::{count, line};
use plugin_common::table::{Cell, Tone};
use runner_sdk::{Level, Series, figure};
use serde::Serialize;

use crate::Source;
use crate::axis::{self, Axis, Tick, WIDTH};

/// The height of the box that paths are drawn in.
const HEIGHT: f64 = 100.0;
const MOST_CHARTS: usize = 200;
/// The most values that one chart draws.
const MOST_POINTS: usize = 500;
const MOST_MOVES: usize = 200;

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct History {
    /// Each place at which series moved, the latest first.
    moves: Vec<Moves>,
    /// One for each series, up to 200. Those that moved come first.
    charts: Vec<Chart>,
    /// What did not fit.
    left_out: Option<String>,
    /// The inputs that are named below each chart.
    ticks: Vec<Tick>,
    /// A line for each input.
    inputs: Vec<String>,
}

/// One series. Its paths are in a box 100 high.
#[derive(Serialize)]
struct Chart {
    /// The series' name.
    name: String,
    /// Whether it is shown unfolded: it is of a main metric, it moved, or the option `metrics` names it.
    main: bool,
    /// Its latest level.
    level: Cell,
    /// It draws one value in this many.
    every: usize,
    /// The vertical axis, whose `x` is in percent of the height, from the bottom.
    ticks: Vec<Tick>,
    /// The path of the noise around the levels.
    band: String,
    /// The path of the levels.
    line: String,
    /// The path of the values.
    dots: String,
    /// The path of the spikes.
    spikes: String,
    /// Its shifts and drifts.
    marks: Vec<Mark>,
    /// JSON for the script: each drawn value's position, its place in percent of the width and of the height, and its text.
    points: String,
}

/// A shift, or the extent of a drift, in percent of the width.
#[derive(Serialize)]
struct Mark {
    /// Where it starts.
    x: f64,
    /// How far it goes.
    width: f64,
    /// The change.
    text: String,
    /// How to colour it.
    tone: Tone,
    /// What shows on hover.
    title: String,
}

impl History {
    pub fn new(source: &Source) -> Option<Self> {
        let Source { view, chosen, .. } = source;
        let last = view.request.record.inputs.len().checked_sub(1).filter(|_| history::is_history(view))?;
        let (labels, moved, across) = (Labels::new(view), history::by_series(view), Axis::new(0.0, last as f64, false));
        let mut all = Vec::from_iter(view.request.analysis.series.iter());
        all.retain(|series| chosen.is_empty() || chosen.contains(&series.metric));
        all.sort_by_cached_key(|series| (!moved.contains_key(&history::key(series)), !series.main));
        let mut moves = history::moves(view, chosen);
        moves.reverse();
        let over = [
            (all.len().saturating_sub(MOST_CHARTS), "more chart"),
            (moves.len().saturating_sub(MOST_MOVES), "earlier move"),
        ];
        let over = Vec::from_iter(
            over.into_iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(number, noun)),
        );
        moves.truncate(MOST_MOVES);
        let chart = |series: &&Series| {
            let moves = moved.get(&history::key(series)).map_or(&[][..], Vec::as_slice);
            let chart = chart(source, series, moves, &across);
            let main = series.main || !moves.is_empty() || !chosen.is_empty();
            Chart { name: labels.whole(history::key(series)), main, ..chart }
        };
        let mut named = vec![0, last / 2, last];
        named.dedup();
        let tick = |position: usize| Tick { x: across.percent(position as f64), text: history::brief(view, position) };
        Some(Self {
            moves,
            charts: all.iter().take(MOST_CHARTS).map(chart).collect(),
            left_out: (!over.is_empty())
                .then(|| format!("{}; the plugins table and csv show them", over.join(" and "))),
            ticks: named.into_iter().map(tick).collect(),
            inputs: (0..=last).map(|position| history::describe(view, position)).collect(),
        })
    }
}

fn chart(source: &Source, series: &Series, moves: &[Move], across: &Axis) -> Chart {
    let (view, (low, high)) = (source.view, history::reach(series));
    // Spikes may double the range. Those further out are drawn at its edge.
    let (least, most) = series.values.iter().fold((low, high), |(least, most), it| (least.min(*it), most.max(*it)));
    let floor = if series.values.iter().all(|value| *value >= 0.0) { 0.0 } else { f64::MIN };
    let up = Axis::new(least.max(low - (high - low) / 2.0).max(floor), most.min(high + (high - low)), true);
    let place = |position: f64, value: f64| {
        format!("{:.1} {:.1}", across.share(position) * WIDTH, (1.0 - up.share(value)) * HEIGHT)
    };
    let edge = |level: &Level, offset: f64| {
        [place(level.first as f64, level.start + offset), place(level.last as f64, level.end + offset)]
    };
    let band = series.levels.iter().map(|level| {
        let ([a, b], [d, c]) = (edge(level, level.spread), edge(level, -level.spread));
        format!("M{a} {b} {c} {d}z")
    });
    let every = series.values.len().div_ceil(MOST_POINTS).max(1);
    let is_drawn = |at: usize, position: usize| {
        (series.values.len() - 1 - at).is_multiple_of(every) || moves.iter().any(|it| it.shift.position == position)
    };
    let (mut dots, mut spikes, mut points) = (String::new(), String::new(), Vec::new());
    for (at, (&value, &position)) in series.values.iter().zip(&series.positions).enumerate() {
        if is_drawn(at, position) {
            let path = if series.spikes.binary_search(&position).is_ok() { &mut spikes } else { &mut dots };
            *path += &format!("M{}h0", place(position as f64, value));
            let text = line(&figure::quantity(value, view.unit(&series.metric)));
            points.push((position, across.percent(position as f64), axis::percent(1.0 - up.share(value)), text));
        }
    }
    let mark = |Move { shift, is_drift }: &Move| {
        let [start, end] = [if *is_drift { shift.between[0] } else { shift.position }, shift.position];
        let (x, amount) = (across.share(start as f64), history::amount(view, shift));
        let title = match is_drift {
            true => format!("{amount} from {} to {}", history::describe(view, start), history::describe(view, end)),
            false => format!("{amount} at {}", history::describe(view, end)),
        };
        let text = if *is_drift { format!("drift {amount}") } else { amount };
        Mark {
            x: axis::percent(x),
            width: axis::percent(across.share(end as f64) - x),
            text,
            tone: history::tone(shift),
            title,
        }
    };
    Chart {
        name: String::new(),
        main: series.main,
        level: history::level(view, series),
        every,
        ticks: up.ticks(view.unit(&series.metric)),
        band: band.collect(),
        line: series.levels.iter().map(|level| format!("M{}", edge(level, 0.0).join(" "))).collect(),
        dots,
        spikes,
        marks: moves.iter().map(mark).collect(),
        points: runner_sdk::serde_json::to_string(&points).unwrap_or_default(),
    }
}
