//! The system calls that changed most, or took the most time.

use runner_sdk::{Map, Profile, Request, Syscall};

use crate::cells;
use crate::names::{Names, line};
use crate::table::{Cell, Notes, Row, Table, Tone};

/// The `type` of the profiles that these tables show.
pub const KIND: &str = "syscalls";
/// The rows of a table, unless an option says otherwise.
pub const ROWS: usize = 10;

/// One system call in each variant of a table.
#[derive(Clone, Default)]
struct Figures {
    /// Its calls, errors and time.
    variants: Vec<[f64; 3]>,
    /// The analysis has found a change in its calls.
    has_changed: bool,
}

/// A table for each variant that has a baseline, and for each that stands alone.
pub fn tables(request: &Request, names: &Names, most_rows: usize, width: usize) -> Vec<Table> {
    let mut groups = Map::<Vec<&Profile>>::new();
    for profile in request.profiles.iter().filter(|profile| profile.kind == KIND && most_rows > 0) {
        groups.entry(format!("{}\0{}", profile.case, profile.name)).or_default().push(profile);
    }
    let sides = groups.values().flat_map(|group| match &group[..] {
        [old, others @ ..] if !others.is_empty() => others.iter().map(|new| vec![*old, *new]).collect(),
        alone => vec![alone.to_vec()],
    });
    sides.map(|sides| table(&sides, names, most_rows).narrowed(width)).collect()
}

fn table(sides: &[&Profile], names: &Names, most_rows: usize) -> Table {
    let none = Figures { variants: vec![[0.0; 3]; sides.len()], has_changed: false };
    let mut calls = Map::<Figures>::new();
    for (side, profile) in sides.iter().enumerate() {
        for Syscall { name, calls: count, errors, time, .. } in &profile.syscalls {
            calls.entry(name.clone()).or_insert_with(|| none.clone()).variants[side] = [*count, *errors, *time];
        }
        let compared = profile.comparisons.iter().filter(|it| sides.iter().any(|other| other.variant == it.against));
        for function in compared.flat_map(|it| &it.functions).filter_map(|at| profile.functions.get(*at)) {
            calls.entry(function.name.clone()).and_modify(|figures| figures.has_changed = true);
        }
    }
    let mut calls = Vec::from_iter(calls);
    calls.sort_by(|(_, a), (_, b)| b.has_changed.cmp(&a.has_changed).then(b.rank().total_cmp(&a.rank())));

    let sum = |calls: &[(String, Figures)]| {
        let of = |side: usize| [0, 1, 2].map(|at| calls.iter().map(|(_, it)| it.variants[side][at]).sum());
        Figures { variants: (0..sides.len()).map(of).collect(), has_changed: false }
    };
    let (shown, others) =
        calls.split_at(if calls.len() > most_rows.saturating_add(1) { most_rows } else { calls.len() });
    let mut rows = Vec::from_iter(shown.iter().map(|(name, figures)| figures.row(name)));
    rows.extend((!others.is_empty()).then(|| sum(others).row(&format!("{} others", others.len()))));
    rows.push(sum(&calls).row("total"));

    let variants = Vec::from_iter(sides.iter().map(|profile| names.heading(&profile.variant))).join(" → ");
    let title = line(&format!("{}: system calls {}, {variants}", sides[0].name, crate::profiles::whose(sides[0])));
    Table::new(title, ["calls", "errors", "time"].map(str::to_owned).into(), rows, Notes::default())
}

impl Figures {
    /// The size of the change in its calls if there is one, and else its longest time.
    fn rank(&self) -> f64 {
        match self.variants[..] {
            [[before, ..], [after, ..]] if self.has_changed => (after - before).abs(),
            _ => self.variants.iter().map(|[_, _, time]| *time).fold(0.0, f64::max),
        }
    }

    fn row(&self, name: &str) -> Row {
        let cell = |at: usize, write: fn(f64) -> String, tone| {
            let mut texts = Vec::from_iter(self.variants.iter().map(|figures| write(figures[at])));
            texts.dedup();
            Cell::new(texts.join(" → "), if texts == ["0"] { Tone::Quiet } else { tone })
        };
        let tone = match self.variants[..] {
            [[before, ..], [after, ..]] if self.has_changed && after > before => Tone::Worse,
            _ if self.has_changed => Tone::Better,
            _ => Tone::Plain,
        };
        let time = |seconds| if seconds == 0.0 { "0".to_owned() } else { cells::scaled(seconds, "s", 3) };
        Row {
            label: line(name),
            cells: vec![cell(0, count, tone), cell(1, count, Tone::Plain), cell(2, time, Tone::Plain)],
        }
    }
}

/// Counts are exact, so they keep all their digits. A small mean shows that the executions differ.
fn count(mean: f64) -> String {
    let scale = if mean < 100.0 { 100.0 } else { 1.0 };
    ((mean * scale).round() / scale + 0.0).to_string()
}
