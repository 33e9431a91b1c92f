//! A history in words and tables: what moved where, and a sparkline for each series.

mod moves;
mod overview;

use std::collections::{HashMap, HashSet};

use runner_sdk::{Revision, Series, Shift, Verdict};

pub use self::moves::{Moves, amount, moves};
pub use self::overview::{lay_out, level, reach};
use crate::names::{count, line, quoted};
use crate::table::Tone;
use crate::view::View;

/// The case, variant, metric and host, which name a series.
pub type Key<'a> = (&'a str, &'a str, &'a str, Option<&'a str>);

pub fn is_history(view: &View) -> bool {
    !view.request.analysis.series.is_empty()
}

pub fn key(series: &Series) -> Key<'_> {
    (&series.case, &series.variant, &series.metric, series.host.as_deref())
}

fn key_of(shift: &Shift) -> Key<'_> {
    (&shift.case, &shift.variant, &shift.metric, shift.host.as_deref())
}

/// A shift, or a drift.
#[derive(Clone, Copy)]
pub struct Move<'a> {
    pub shift: &'a Shift,
    pub is_drift: bool,
}

/// The shifts and drifts of the `chosen` metrics or else of all, in the order of their positions.
fn all_moves<'a>(view: &View<'a>, chosen: &[String]) -> Vec<Move<'a>> {
    let analysis = &view.request.analysis;
    let of = |shifts: &'a [Shift], is_drift| shifts.iter().map(move |shift| Move { shift, is_drift });
    let mut all = Vec::from_iter(of(&analysis.drifts, true).chain(of(&analysis.shifts, false)));
    all.retain(|it| chosen.is_empty() || chosen.contains(&it.shift.metric));
    all.sort_by_key(|it| it.shift.position);
    all
}

/// The moves of each series that has any, in order.
pub fn by_series<'a>(view: &View<'a>) -> HashMap<Key<'a>, Vec<Move<'a>>> {
    let mut moved = HashMap::<_, Vec<_>>::new();
    all_moves(view, &[]).into_iter().for_each(|it| moved.entry(key_of(it.shift)).or_default().push(it));
    moved
}

/// Names series by their case, and by their variant where the case has several.
pub struct Labels<'a>(HashSet<&'a str>);

impl<'a> Labels<'a> {
    pub fn new(view: &View<'a>) -> Self {
        Self(view.cases.iter().filter(|case| case.variants.len() > 1).map(|case| &*case.case).collect())
    }

    pub fn case(&self, (case, variant, ..): Key) -> String {
        line(&if self.0.contains(case) { format!("{case} ({variant})") } else { case.to_owned() })
    }

    /// `wall-time of parse on AMD EPYC`.
    pub fn whole(&self, key: Key) -> String {
        format!("{} of {}{}", line(key.2), self.case(key), on_host(key))
    }
}

fn on_host((.., host): Key) -> String {
    host.map_or(String::new(), |host| format!(" on {}", line(host)))
}

pub fn tone(shift: &Shift) -> Tone {
    match shift.verdict {
        Some(Verdict::Better) => Tone::Better,
        Some(Verdict::Worse) => Tone::Worse,
        _ => Tone::Strong,
    }
}

/// `d321fa9`, or `d321fa9-dirty`.
pub fn commit(revision: &Revision) -> String {
    line(&String::from_iter(revision.commit.chars().take(7))) + if revision.dirty { "-dirty" } else { "" }
}

/// An input's commit, or else its label.
pub fn brief(view: &View, position: usize) -> String {
    let input = view.request.record.inputs.get(position);
    input.map(|input| input.revision.as_ref().map_or_else(|| quoted(&input.label), commit)).unwrap_or_default()
}

/// An input's commit and that commit's subject, after its label unless that only repeats the commit.
pub fn describe(view: &View, position: usize) -> String {
    let Some(input) = view.request.record.inputs.get(position) else { return String::new() };
    let Some(revision) = &input.revision else { return line(&input.label) };
    let described = line(format!("{} {}", commit(revision), revision.subject).trim());
    if input.label.ends_with(&commit(revision)) { described } else { format!("{} ({described})", line(&input.label)) }
}

/// What the verdict says.
pub fn finding(view: &View) -> String {
    let (analysis, labels, moves) = (&view.request.analysis, Labels::new(view), all_moves(view, &[]));
    let judged = analysis.series.iter().filter(|series| !series.levels.is_empty()).count();
    let said = |Move { shift, is_drift }: &Move| {
        let [from, to] = shift.between.map(|position| brief(view, position));
        let place =
            if *is_drift { format!("from {from} to {to}") } else { format!("at {}", brief(view, shift.position)) };
        let (verb, subject) = (if *is_drift { "drifted" } else { "shifted" }, labels.whole(key_of(shift)));
        let meaning = match (shift.verdict, shift.caveats.first()) {
            (Some(Verdict::Better), None) => ", for the better".to_owned(),
            (Some(Verdict::Worse), None) => ", for the worse".to_owned(),
            (_, Some(kind)) => format!(", but {}", view.caveat(kind)),
            _ => String::new(),
        };
        format!("{subject} {verb} by {} {place}{meaning}", amount(view, shift))
    };
    let found = match &moves[..] {
        [] if judged == 0 => "there are too few inputs to tell a shift from noise".to_owned(),
        [] => format!("no shift or drift stands out from the noise between runs in {judged} series"),
        [only] => said(only),
        [.., latest] => {
            let tallies = [(analysis.shifts.len(), "shift"), (analysis.drifts.len(), "drift")];
            let tallies = tallies.iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(*number, noun));
            let together = moves.iter().filter(|it| it.shift.position == latest.shift.position);
            let largest = together.max_by(|a, b| moves::size(a.shift).total_cmp(&moves::size(b.shift)));
            let (tallies, moved) = (Vec::from_iter(tallies).join(" and "), by_series(view).len());
            format!("{tallies} in {moved} of {judged} series; most recently, {}", said(largest.unwrap_or(latest)))
        }
    };
    let last = view.request.record.inputs.len().checked_sub(1);
    let off = Vec::from_iter(analysis.series.iter().filter(|it| it.main && it.spikes.last().copied() == last));
    let place = match &off[..] {
        [] => return found,
        [only] => labels.whole(key(only)),
        _ => format!("{} series", off.len()),
    };
    format!("{found}; the latest input is far from the level in {place}, which may be a spike or the start of a shift")
}
