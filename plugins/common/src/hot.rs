//! The functions that took the most time, or whose time changed most.

use runner_sdk::{Map, Request};

use crate::names::{Names, line};
use crate::profiles::{self, Summed};
use crate::table::{Cell, Notes, Row, Table, Tone};

/// C++ and Rust have names that would fill the screen.
const LONGEST_NAME: usize = 160;

/// A table for each profile that has a baseline, and for each that stands alone.
pub fn tables(request: &Request, names: &Names, most_rows: usize, width: usize) -> Vec<Table> {
    let tables = profiles::groups(&request.profiles).into_iter().flat_map(|group| of_group(&group, names, most_rows));
    tables.map(|table| table.narrowed(width)).collect()
}

/// Those of one case and diagnostic.
pub fn of_group(group: &[Summed], names: &Names, most_rows: usize) -> Vec<Table> {
    let mut tables: Vec<Table> = match group {
        [old, others @ ..] if !others.is_empty() => {
            others.iter().map(|new| changes(old, new, names, most_rows)).collect()
        }
        alone => alone.iter().map(|only| hottest(only, names, most_rows)).collect(),
    };
    tables.retain(|table| !table.rows.is_empty());
    tables
}

fn hottest(summed: &Summed, names: &Names, most_rows: usize) -> Table {
    let mut functions = Vec::from_iter(own(summed));
    functions.sort_by(|a, b| b.1.total_cmp(&a.1));
    let row = |(name, value): (String, f64)| {
        let share = format!("{:.1}%", 100.0 * value / summed.total.value);
        let cells = vec![Cell::new(summed.write(value), Tone::Plain), Cell::new(share, Tone::Quiet)];
        Row { label: label(&name), cells }
    };
    let rows = functions.into_iter().take(most_rows).map(row).collect();
    Table::new(title(summed), vec![names.heading(&summed.profile.variant), "share".into()], rows, Notes::default())
}

/// The largest changes come first. The hottest of the other functions fill the rows that are left.
fn changes(old: &Summed, new: &Summed, names: &Names, most_rows: usize) -> Table {
    let mut functions = Map::<([f64; 2], bool)>::new();
    for (side, (summed, other)) in [(old, new), (new, old)].into_iter().enumerate() {
        own(summed).for_each(|(name, value)| functions.entry(name).or_default().0[side] = value);
        let changed = summed.against(other).into_iter().flat_map(|comparison| &comparison.functions);
        for function in changed.filter_map(|at| summed.profile.functions.get(*at)) {
            functions.entry(function.label()).or_default().1 = true;
        }
    }
    let mut functions =
        Vec::from_iter(functions.iter().map(|(name, (values, is_change))| ((name, *values), *is_change)));
    let rank = |&((_, [before, after]), is_change): &((&String, [f64; 2]), bool)| {
        if is_change { (after - before).abs() } else { before.max(after) }
    };
    functions.sort_by(|a, b| b.1.cmp(&a.1).then(rank(b).total_cmp(&rank(a))));

    let mut notes = Notes::default();
    let mut rows = Vec::new();
    for ((name, [before, after]), is_change) in functions.into_iter().take(most_rows) {
        let mut cells = vec![Cell::new(old.write(before), Tone::Plain), Cell::new(new.write(after), Tone::Plain)];
        let (sign, tone) = if after > before { ("+", Tone::Worse) } else { ("", Tone::Better) };
        cells.extend(match profiles::obstacle(old, new) {
            Some(why) => [Cell::missing(why, &mut notes), Cell::default()],
            None if !is_change => [Cell::new("~", Tone::Quiet), Cell::default()],
            None => {
                let ratio = Cell { repeats: true, ..Cell::new(profiles::ratio(before, after), tone) };
                [Cell::new([sign, &new.write(after - before)].concat(), tone), ratio]
            }
        });
        rows.push(Row { label: label(name), cells });
    }
    let [old_name, new_name] = [old, new].map(|summed| names.heading(&summed.profile.variant));
    let against = format!("vs {old_name}");
    Table::new(title(old), vec![old_name, new_name, "difference".to_owned(), against], rows, notes)
}

/// What each function spent in its own code, if anything.
fn own<'a>(summed: &'a Summed) -> impl Iterator<Item = (String, f64)> + 'a {
    let functions = summed.profile.functions.iter().zip(&summed.own);
    functions.filter(|(_, own)| own.value > 0.0).map(|(function, own)| (function.label(), own.value))
}

fn title(summed: &Summed) -> String {
    line(&format!("{}: own {} in {}", summed.profile.name, summed.measure(), summed.profile.case))
}

fn label(name: &str) -> String {
    name.char_indices().nth(LONGEST_NAME).map_or_else(|| line(name), |(end, _)| line(&name[..end]) + "…")
}
