//! Keeps a comment within its length. A cost is an upper bound of the bytes that the template writes.

use std::cmp::Reverse;

use plugin_common::history::Moves;
use plugin_common::names::count;
use plugin_common::table::{Note, Row, Table, Tone};
use plugin_common::why::Tabulated;

/// The template's own words, and the line that ends each list that is cut short.
const FIXED: usize = 1_200;
/// The marks around an item of a list, or a row, and those around a cell.
const LINE: usize = 32;
const CELL: usize = 8;
/// The marks of a cell that shows a change for the better or the worse.
const VERDICT: usize = 10;
/// The note on a table's rows that are left out.
const CUT_NOTE: usize = 160;

pub struct Budget {
    left: usize,
    /// The most that one text may cost.
    longest: usize,
    pub ran_short: bool,
}

impl Budget {
    pub fn new(length: usize) -> Self {
        Self { left: length - FIXED, longest: length / 16, ran_short: false }
    }

    /// A text that is always shown. There is room for a few.
    pub fn text(&mut self, text: &str) -> String {
        let text = self.clipped(text);
        self.left = self.left.saturating_sub(cost(&text));
        text
    }

    /// The first items, in at most a fifth of the room, and then the number of the others.
    pub fn list(&mut self, items: Vec<String>, most: usize) -> Vec<String> {
        let spared = self.left - self.left / 5;
        let mut kept = Vec::new();
        for item in items.iter().take(most) {
            let item = self.clipped(item);
            if !self.spend(LINE + cost(&item), spared) {
                break;
            }
            kept.push(item);
        }
        kept.extend((kept.len() < items.len()).then(|| format!("{} more", items.len() - kept.len())));
        kept
    }

    /// The first explanations, in at most a third of the room.
    pub fn explanations(&mut self, all: impl Iterator<Item = Tabulated>, most: usize) -> Vec<Tabulated> {
        let spared = self.left - self.left / 3;
        let mut kept = Vec::new();
        for Tabulated { summary, causes, notes } in all {
            let (summary, notes) = (self.clipped(&summary), Vec::from_iter(notes.iter().map(|it| self.clipped(it))));
            let price = notes.iter().chain([&summary]).map(|text| LINE + cost(text)).sum();
            if kept.len() == most || !self.spend(price, spared) {
                self.ran_short = true;
                break;
            }
            let causes = causes.and_then(|table| self.table(table, usize::MAX, spared));
            kept.push(Tabulated { summary, causes, notes });
        }
        kept
    }

    /// The first moves, in at most two thirds of the room.
    pub fn moves(&mut self, all: impl Iterator<Item = Moves>) -> Vec<Moves> {
        const MOST_ROWS: usize = 20;
        let spared = self.left / 3;
        let fit = |Moves { table, mut commands }| {
            let table = self.table(table, MOST_ROWS, spared)?;
            commands.retain(|command| self.spend(LINE + command.len(), spared));
            Some(Moves { table, commands })
        };
        all.map_while(fit).collect()
    }

    /// The lines of those blocks that fit whole.
    pub fn blocks(&mut self, blocks: impl Iterator<Item = Vec<String>>) -> Vec<String> {
        blocks.filter(|lines| self.spend(lines.iter().map(|line| line.len() + CELL).sum(), 0)).flatten().collect()
    }

    /// The tables share up to two thirds of the room, so that a large one leaves some for the rest.
    pub fn tables(&mut self, tables: Vec<Table>, most_rows: usize) -> Vec<Table> {
        const LEAST_SHARE: usize = 3_000;
        let (spared, number) = (self.left / 3, tables.len());
        let fit = |(at, table): (usize, Table)| {
            let room = self.left.saturating_sub(spared);
            let share = (room / (number - at)).max(LEAST_SHARE).min(room);
            self.table(table, most_rows, self.left - share)
        };
        tables.into_iter().enumerate().filter_map(fit).collect()
    }

    /// Keeps the geomean, then what got worse, then what else changed, each from the largest. The order stays.
    fn table(&mut self, mut table: Table, most_rows: usize, spared: usize) -> Option<Table> {
        let titles = table.columns.iter_mut().map(|column| &mut column.title).chain([&mut table.title]);
        let labels = table.rows.iter_mut().map(|row| &mut row.label);
        for text in titles.chain(labels).chain(table.notes.iter_mut().map(|note| &mut note.text)) {
            *text = self.clipped(text);
        }
        let head: usize = table.columns.iter().map(|column| 2 * CELL + cost(&column.title)).sum();
        let notes: usize = table.notes.iter().map(|note| LINE + cost(&note.text)).sum();
        let before = self.left;
        if !self.spend(2 * LINE + cost(&table.title) + head + notes + CUT_NOTE, spared) {
            return None;
        }
        // A heading, or a row's changes, stay with the rows that they belong to.
        let entries: Vec<&[Row]> = table.rows.chunk_by(|_, next| next.label.starts_with(' ')).collect();
        let mut order: Vec<usize> = (0..entries.len()).collect();
        order.sort_by_cached_key(|at| rank(entries[*at]));
        let (mut is_kept, mut rows) = (vec![false; entries.len()], 0);
        for at in order {
            let price = entries[at].iter().map(|row| row_cost(row, table.columns.len())).sum();
            if rows > 0 && rows + entries[at].len() > most_rows || !self.spend(price, spared) {
                break;
            }
            is_kept[at] = true;
            rows += entries[at].len();
        }
        if rows == 0 {
            self.left = before;
            return None;
        }
        let side = |kept: bool| entries.iter().zip(&is_kept).filter(move |(_, it)| **it == kept).flat_map(|it| *it.0);
        let (rows, cut): (Vec<Row>, Vec<&Row>) = (side(true).cloned().collect(), side(false).collect());
        let suffixes = || rows.iter().flat_map(|row| &row.cells).flat_map(|cell| cell.suffix.split(' '));
        table.notes.retain(|note| suffixes().any(|mark| mark == note.mark));
        if !cut.is_empty() {
            let [worse, better] = [Tone::Worse, Tone::Better].map(|tone| cut.iter().filter(|it| has(it, tone)).count());
            let more = count(cut.iter().filter(|row| !row.cells.is_empty()).count(), "more row");
            let text = format!("{more}, of which {worse} changed for the worse and {better} for the better");
            table.notes.push(Note { mark: "…".to_owned(), text });
        }
        Some(Table { rows, ..table })
    }

    /// Pays, if that leaves `spared`.
    fn spend(&mut self, cost: usize, spared: usize) -> bool {
        let can_pay = self.left >= cost + spared;
        self.left -= if can_pay { cost } else { 0 };
        self.ran_short |= !can_pay;
        can_pay
    }

    /// The middle goes, since a check's reason and what tells names apart are mostly at the end.
    fn clipped(&mut self, text: &str) -> String {
        if cost(text) <= self.longest {
            return text.to_owned();
        }
        self.ran_short = true;
        let half = |chars: &mut dyn Iterator<Item = char>| {
            let mut sum = 0;
            let kept = chars.take_while(|c| {
                sum += cost(c.encode_utf8(&mut [0; 4]));
                sum < self.longest / 2
            });
            kept.map(char::len_utf8).sum::<usize>()
        };
        format!("{}…{}", &text[..half(&mut text.chars())], &text[text.len() - half(&mut text.chars().rev())..])
    }
}

fn rank(entry: &[Row]) -> (usize, Reverse<u64>) {
    let cells = || entry.iter().flat_map(|row| &row.cells);
    // The bits of numbers with no sign sort as the numbers do.
    let largest = |tone| cells().filter(|cell| cell.tone == tone).map(|cell| cell.size.to_bits()).max();
    let mut tones = [Tone::Worse, Tone::Better, Tone::Strong].into_iter().zip(1..);
    let change = tones.find_map(|(tone, place)| Some((place, Reverse(largest(tone)?))));
    change.unwrap_or((if entry[0].label == "geomean" { 0 } else { usize::MAX }, Reverse(0)))
}

fn has(row: &Row, tone: Tone) -> bool {
    row.cells.iter().any(|cell| cell.tone == tone)
}

fn row_cost(row: &Row, columns: usize) -> usize {
    let cells = row.cells.iter().map(|cell| {
        cost(&cell.text)
            + cost(&cell.suffix)
            + if matches!(cell.tone, Tone::Worse | Tone::Better) { VERDICT } else { 0 }
    });
    LINE + cost(&row.label) + columns * CELL / 2 + cells.sum::<usize>()
}

/// The filter `markdown` makes an entity of a few marks. Any other may get a backslash, or put its word in backticks.
fn cost(text: &str) -> usize {
    let byte = |byte: u8| match byte {
        b'<' | b'>' | b'&' | b'`' => 5,
        _ if byte.is_ascii_punctuation() => 3,
        _ => 1,
    };
    text.bytes().map(byte).sum()
}
