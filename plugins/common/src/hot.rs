//! The functions that took the most time, or whose time changed most: by their own time, and with their callees'.

mod callers;

use runner_sdk::{Map, ProfileComparison, Request};

use crate::names::{Names, abridged, line};
use crate::profiles::{self, Summed};
use crate::table::{Cell, Notes, Row, Table, Tone};

/// C++ and Rust have names that would fill the screen.
const LONGEST_NAME: usize = 160;
/// The share of a lone profile from which a caller is worth a row.
const LEAST_INCLUSIVE: f64 = 0.03;

/// What a table charges to a function.
#[derive(Clone, Copy, PartialEq)]
enum Charge {
    Own,
    Inclusive,
}

/// The tables of each profile that has a baseline, and of each that stands alone.
pub fn tables(request: &Request, names: &Names, most_rows: usize, width: usize) -> Vec<Table> {
    let tables = profiles::groups(&request.profiles).into_iter().flat_map(|group| of_group(&group, names, most_rows));
    tables.map(|table| table.narrowed(width)).collect()
}

/// Those of one case and diagnostic.
pub fn of_group(group: &[Summed], names: &Names, most_rows: usize) -> Vec<Table> {
    const CHARGES: [Charge; 2] = [Charge::Own, Charge::Inclusive];
    let mut tables: Vec<Table> = match group {
        _ if most_rows == 0 => Vec::new(),
        [old, others @ ..] if !others.is_empty() => {
            others.iter().flat_map(|new| CHARGES.map(|charge| changes(old, new, charge, names, most_rows))).collect()
        }
        alone => alone.iter().flat_map(|only| CHARGES.map(|charge| hottest(only, charge, names, most_rows))).collect(),
    };
    tables.retain(|table| !table.rows.is_empty());
    tables
}

fn hottest(summed: &Summed, charge: Charge, names: &Names, most_rows: usize) -> Table {
    let mut functions = Vec::from_iter(charge.values([summed]));
    functions.sort_by(|(_, [a]), (_, [b])| b.total_cmp(a));
    // The callers that matter may all repeat rows of own time, and then only stray samples are left.
    functions.retain(|(_, [value])| charge == Charge::Own || *value >= LEAST_INCLUSIVE * summed.total.value);
    let row = |(name, [value]): (String, [f64; 1])| {
        let share = format!("{:.1}%", 100.0 * value / summed.total.value);
        let cells = vec![Cell::new(summed.write(value), Tone::Plain), Cell::new(share, Tone::Quiet)];
        Row { label: abridged(&name, LONGEST_NAME), cells }
    };
    let rows = functions.into_iter().take(most_rows).map(row).collect();
    let headings = vec![names.heading(&summed.profile.variant), "share".into()];
    Table::new(charge.title(summed), headings, rows, Notes::default())
}

/// The largest changes come first. The hottest of the other functions fill the rows that are left.
fn changes(old: &Summed, new: &Summed, charge: Charge, names: &Names, most_rows: usize) -> Table {
    let mut changed = Map::new();
    for (summed, other) in [(old, new), (new, old)] {
        let positions = summed.against(other).into_iter().flat_map(|comparison| charge.changed(comparison));
        changed.extend(positions.filter_map(|at| Some((summed.profile.functions.get(*at)?.label(), ()))));
    }
    let values = charge.values([old, new]);
    let mut functions = Vec::from_iter(values.iter().map(|(name, it)| ((name, *it), changed.contains_key(name))));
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
        rows.push(Row { label: abridged(name, LONGEST_NAME), cells });
    }
    let [old_name, new_name] = [old, new].map(|summed| names.heading(&summed.profile.variant));
    let against = format!("vs {old_name}");
    Table::new(charge.title(old), vec![old_name, new_name, "difference".to_owned(), against], rows, notes)
}

impl Charge {
    /// The functions that are worth a row, by their labels, with their value in each profile.
    fn values<const N: usize>(self, sides: [&Summed; N]) -> Map<[f64; N]> {
        if self == Self::Inclusive {
            return callers::inclusive(sides.map(|summed| summed.profile));
        }
        let mut values = Map::new();
        for (side, summed) in sides.into_iter().enumerate() {
            for (function, own) in summed.profile.functions.iter().zip(&summed.own).filter(|(_, own)| own.value > 0.0) {
                values.entry(function.label()).or_insert([0.0; N])[side] = own.value;
            }
        }
        values
    }

    fn changed(self, comparison: &ProfileComparison) -> &[usize] {
        if self == Self::Own { &comparison.functions } else { &comparison.inclusive }
    }

    fn title(self, summed: &Summed) -> String {
        let what = match (self, summed.profile.is_of_waits()) {
            (Self::Own, false) => format!("own {}", summed.measure()),
            (Self::Own, true) => summed.measure().to_owned(),
            (Self::Inclusive, false) => format!("inclusive {}", summed.measure()),
            (Self::Inclusive, true) => "inclusive blocked time".to_owned(),
        };
        line(&format!("{}: {what} {}", summed.profile.name, profiles::whose(summed.profile)))
    }
}
