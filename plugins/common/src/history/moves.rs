//! A table for each place at which series moved.

use std::collections::BTreeMap;

use runner_sdk::{Shift, figure};
use serde::Serialize;

use super::{Labels, Move, all_moves, describe, key_of, tone};
use crate::cells;
use crate::names::line;
use crate::table::{Cell, Notes, Row, Table, Tone};
use crate::verdict::percent;
use crate::view::{View, distinct};

/// One commit often moves many series, and a few of their commands are enough to confirm it.
const MOST_COMMANDS: usize = 3;

/// The series that shifted at one input, or that drifted over the same ones.
#[derive(Serialize)]
pub struct Moves {
    /// A row for each series.
    pub table: Table,
    /// Up to three commands that would confirm the largest moves.
    pub commands: Vec<String>,
}

/// In the order of their positions.
pub fn moves(view: &View, chosen: &[String]) -> Vec<Moves> {
    let (labels, mut places) = (Labels::new(view), BTreeMap::<_, Vec<&Shift>>::new());
    for Move { shift, is_drift } in all_moves(view, chosen) {
        places.entry((shift.position, is_drift.then_some(shift.between[0]))).or_default().push(shift);
    }
    let at_place = |((position, since), mut shifts): ((usize, Option<usize>), Vec<&Shift>)| {
        shifts.sort_by(|a, b| size(b).total_cmp(&size(a)));
        let title = match since {
            Some(since) => format!("Drift from {} to {}", describe(view, since), describe(view, position)),
            None => format!("Shift at {}", describe(view, position)),
        };
        let mut notes = Notes::default();
        let rows = shifts.iter().map(|shift| row(view, &labels, shift, since.is_some(), &mut notes)).collect();
        let headings = ["before", "after", "change", "95% interval"].map(str::to_owned).into();
        let commands = distinct(shifts.iter().filter_map(|shift| shift.bisect.as_deref()));
        Moves {
            table: Table::new(title, headings, rows, notes),
            commands: commands.into_iter().take(MOST_COMMANDS).map(line).collect(),
        }
    };
    places.into_iter().map(at_place).collect()
}

fn row(view: &View, labels: &Labels, shift: &Shift, is_drift: bool, notes: &mut Notes) -> Row {
    let unit = view.unit(&shift.metric);
    let least = cells::least([shift.before, shift.after].into_iter());
    let level = |value| Cell::new(line(&figure::quantity_beside(value, unit, least.unwrap_or(value))), Tone::Plain);
    let change = Cell { size: size(shift), ..Cell::new(amount(view, shift), tone(shift)) };
    let mut footnotes = Vec::from_iter(shift.caveats.iter().map(|kind| view.caveat(kind)));
    footnotes.extend((!is_drift && is_blurred(view, shift)).then(|| {
        let [after, by] = shift.between.map(|position| super::brief(view, position));
        format!("noise blurs its place, which is after {after} and no later than {by}")
    }));
    let interval = shift.low.zip(shift.high).map(|(low, high)| cells::alike([low, high], percent).join(", "));
    let interval = Cell::new(interval.map_or(String::new(), |ends| format!("[{ends}]")), Tone::Quiet);
    let cells = vec![level(shift.before), level(shift.after), change.noted(footnotes, notes), interval];
    Row { label: labels.whole(key_of(shift)), cells }
}

/// Whether its series has values between those that are surely before it and surely after it.
fn is_blurred(view: &View, shift: &Shift) -> bool {
    let [before, after] = shift.between;
    let own = || view.request.analysis.series.iter().find(|series| super::key(series) == key_of(shift));
    after > before + 1 && own().is_some_and(|series| series.positions.iter().any(|at| before < *at && *at < after))
}

/// `+8.1%`, or from zero the difference itself.
pub fn amount(view: &View, shift: &Shift) -> String {
    shift.change.map_or_else(|| cells::signed(shift.after - shift.before, view.unit(&shift.metric)), percent)
}

pub fn size(shift: &Shift) -> f64 {
    shift.change.map_or(f64::INFINITY, |change| (1.0 + change).max(0.0).ln().abs())
}
