//! The words of an explanation, which a report shows under its verdict.

use runner_sdk::{Cause, CauseKind, Evidence, Explanation, WALL_TIME, figure};
use serde::Serialize;

use crate::cells;
use crate::names::{Names, abridged, count, line, quoted};
use crate::page::sentence;
use crate::table::{Cell, Notes, Row, Table, Tone};
use crate::view::View;

/// The causes after these share a row.
const MOST_CAUSES: usize = 5;
/// A part of a change that is smaller than this share of it goes unmentioned.
const NEGLIGIBLE: f64 = 0.05;
/// The causes are measured in other executions than the change, so they never add up to it exactly.
const NOTABLY_UNEXPLAINED: f64 = 0.1;
const LONGEST_NAME: usize = 60;

pub struct Why {
    /// What follows `Why:`.
    pub summary: String,
    /// They add up to the change, but for a remainder too small to mention.
    pub parts: Vec<Part>,
    pub notes: Vec<String>,
}

/// A cause, or what the listed causes leave.
#[derive(Default)]
pub struct Part {
    pub delta: String,
    pub tone: Tone,
    pub interval: String,
    /// `CPU`, `waiting` or nothing.
    pub kind: &'static str,
    /// Such as `journal_append (journal.c:41) → fsync`.
    pub place: String,
    pub evidence: String,
}

/// An explanation for a page, with its parts as a table.
#[derive(Serialize)]
pub struct Tabulated {
    /// Its first line.
    pub summary: String,
    /// The causes, if it found any.
    pub causes: Option<Table>,
    /// What kept the runner from seeing more.
    pub notes: Vec<String>,
}

/// Those for the worse come first.
pub fn all(view: &View) -> Vec<Why> {
    let mut explanations = Vec::from_iter(&view.request.analysis.explanations);
    explanations.sort_by_key(|explanation| explanation.delta < 0.0);
    let names = Names::new(view);
    explanations.into_iter().map(|explanation| Why::new(view, &names, explanation)).collect()
}

impl Why {
    pub fn new(view: &View, names: &Names, explanation: &Explanation) -> Self {
        let Explanation { case, baseline, variant, metric, delta, causes, .. } = explanation;
        let mut change = more_or_less(*delta);
        if metric != WALL_TIME {
            change = format!("{change} {metric}");
        }
        // The verdict has named the two sides, if there are no others.
        if view.cases.len() > 1 || view.cases.iter().any(|case| case.variants.len() > 2) {
            let within = if view.cases.len() > 1 { format!("in {}, ", quoted(case)) } else { String::new() };
            change = format!("{within}{} takes {change} than {}", names.mention(variant), names.mention(baseline));
        }
        let ending = if causes.is_empty() { " No function was found that holds the change." } else { "" };
        Self {
            summary: line(&format!("{change}{}.{ending}", split(explanation))),
            parts: parts(explanation),
            notes: explanation.notes.iter().map(|note| sentence(view, note.trim_end_matches('.')) + ".").collect(),
        }
    }

    pub fn tabulated(self) -> Tabulated {
        let row = |part: Part| {
            let cells = vec![
                Cell::new(part.delta, part.tone),
                Cell::new(part.interval, Tone::Quiet),
                Cell::new(part.kind, Tone::Plain),
                Cell::new(part.evidence, Tone::Plain),
            ];
            Row { label: part.place, cells }
        };
        let rows = Vec::from_iter(self.parts.into_iter().map(row));
        let headings = ["difference", "95% interval", "kind", "evidence"].map(str::to_owned).into();
        let causes = (!rows.is_empty()).then(|| Table::new("cause".to_owned(), headings, rows, Notes::default()));
        Tabulated { summary: self.summary, causes, notes: self.notes }
    }
}

fn amount(seconds: f64) -> String {
    cells::scaled(seconds.abs(), "s", 2)
}

fn more_or_less(delta: f64) -> String {
    format!("{} {}", amount(delta), if delta < 0.0 { "less" } else { "more" })
}

/// How much of the change is waiting, and how much is on a CPU.
fn split(Explanation { delta, waiting, causes, .. }: &Explanation) -> String {
    let Some(waiting) = waiting.filter(|_| *delta != 0.0) else { return String::new() };
    let (share, computing) = (waiting / delta, delta - waiting);
    if share.abs() < NEGLIGIBLE {
        ", nearly all of it on a CPU".to_owned()
    } else if !(0.0..1.0 + NEGLIGIBLE).contains(&share) {
        format!(": {} waiting, and {} on a CPU", more_or_less(waiting), more_or_less(computing))
    } else if share >= 1.0 || amount(waiting) == amount(*delta) {
        ", nearly all of it waiting".to_owned()
    } else if causes.is_empty() {
        format!(", of which {} is waiting and {} is on a CPU", amount(waiting), amount(computing))
    } else {
        format!(", of which {} is waiting", amount(waiting))
    }
}

fn parts(Explanation { delta, causes, unexplained, .. }: &Explanation) -> Vec<Part> {
    let largest = causes.iter().map(|cause| cause.delta.abs()).fold(unexplained.abs(), f64::max);
    // All get the unit and the decimals that give the largest three digits.
    let (size, unit) = figure::scale(largest, "s");
    let decimals = figure::digits(largest / size, 3).split_once('.').map_or(0, |(_, decimals)| decimals.len());
    let number = |value: f64| format!("{:+.decimals$}", value / size);
    let plain = |delta: f64, place: String| Part { delta: number(delta) + &unit.concat(), place, ..Part::default() };
    let of_cause = |cause: &Cause| Part {
        tone: if cause.delta < 0.0 { Tone::Better } else { Tone::Worse },
        interval: format!("[{}, {}]", number(cause.low), number(cause.high)),
        kind: match cause.kind {
            CauseKind::Cpu => "CPU",
            CauseKind::Wait => "waiting",
            _ => "",
        },
        evidence: Vec::from_iter(cause.evidence.iter().map(evidence)).join(", "),
        ..plain(cause.delta, place(cause))
    };
    let (listed, others) = causes.split_at(causes.len().min(MOST_CAUSES));
    let mut parts = Vec::from_iter(listed.iter().map(of_cause));
    if !others.is_empty() {
        parts.push(plain(others.iter().map(|cause| cause.delta).sum(), count(others.len(), "more cause")));
    }
    if !causes.is_empty() && unexplained.abs() >= NOTABLY_UNEXPLAINED * delta.abs() {
        parts.push(plain(*unexplained, "unexplained".to_owned()));
    }
    parts
}

fn place(cause: &Cause) -> String {
    let mut text = abridged(&cause.function, LONGEST_NAME);
    if let Some(file) = cause.file.as_deref().and_then(|path| path.rsplit('/').find(|name| !name.is_empty())) {
        let number = cause.line.filter(|number| *number > 0).map_or(String::new(), |number| format!(":{number}"));
        text += &format!(" ({}{number})", abridged(file, LONGEST_NAME));
    }
    text.extend(cause.via.iter().map(|via| format!(" → {}", abridged(via, LONGEST_NAME))));
    text
}

/// The counts get as many digits as tell them apart.
fn evidence(Evidence { what, before, after, .. }: &Evidence) -> String {
    let write = |digits| [before, after].map(|count| cells::rounded(*count, "count", digits));
    let [before, after] = (2..6).map(write).find(|[before, after]| before != after).unwrap_or_else(|| write(2));
    line(&format!("{before} → {after} {what}"))
}

#[cfg(test)]
mod tests;
