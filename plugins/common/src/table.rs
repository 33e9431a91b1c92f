//! A table of text, measured so that it can be aligned. These types are the public `data` of `markdown`.

use runner_sdk::Map;
use serde::Serialize;

use crate::names::{line, width};

/// The spaces between two columns.
pub const GAP: usize = 2;
/// Rows with a longer label can do without it, since it then gets a line of its own.
const NARROWEST_LABELS: usize = 12;

/// A table of figures, each as text.
#[derive(Clone, Serialize)]
pub struct Table {
    /// Its title.
    pub title: String,
    /// Whether it shows a main metric.
    pub main: bool,
    /// The width of the labels. A longer one goes on a line of its own.
    #[serde(skip)]
    pub label_width: usize,
    /// The columns after the labels.
    pub columns: Vec<Column>,
    /// Its rows.
    pub rows: Vec<Row>,
    /// Its footnotes.
    pub notes: Vec<Note>,
}

#[derive(Clone, Serialize)]
pub struct Column {
    /// Its heading.
    pub title: String,
    /// The width of the cells' text, which aligns to the right.
    #[serde(skip)]
    pub width: usize,
    /// The width of the cells' suffixes, which align to the left.
    #[serde(skip)]
    pub suffix_width: usize,
    /// Where the title goes.
    #[serde(skip)]
    pub align: Align,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Align {
    /// Over the bars of a histogram.
    Left,
    Right,
}

#[derive(Clone, Serialize)]
pub struct Row {
    /// Its label, indented under the row that it belongs to.
    pub label: String,
    /// One for each column. A row with none is a heading for those below it.
    pub cells: Vec<Cell>,
}

#[derive(Clone, Default, Serialize)]
pub struct Cell {
    /// The figure.
    pub text: String,
    /// The spread and the marks of footnotes.
    pub suffix: String,
    /// How to colour it.
    pub tone: Tone,
    /// How large the change is that it shows, to rank it by: the logarithm of its ratio, without the sign.
    #[serde(skip)]
    pub size: f64,
    /// It shows the same change as the cell before it, in another way.
    #[serde(skip)]
    pub repeats: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tone {
    /// An ordinary figure.
    #[default]
    Plain,
    /// One that may be noise, or is a detail.
    Quiet,
    /// One that stands out, with no direction.
    Strong,
    /// An improvement.
    Better,
    /// A worsening.
    Worse,
}

#[derive(Clone, Serialize)]
pub struct Note {
    /// What stands beside the figure, such as `¹`.
    pub mark: String,
    /// The footnote.
    pub text: String,
}

/// The footnotes of one table, each once.
#[derive(Default)]
pub struct Notes(Map<()>);

impl Table {
    /// Measures the columns, and drops those that have no text.
    pub fn new(title: String, headings: Vec<String>, mut rows: Vec<Row>, notes: Notes) -> Self {
        let mut columns: Vec<Column> = headings
            .into_iter()
            .map(|title| Column { title, width: 0, suffix_width: 0, align: Align::Right })
            .collect();
        for row in &rows {
            for (column, cell) in columns.iter_mut().zip(&row.cells) {
                column.width = column.width.max(width(&cell.text));
                column.suffix_width = column.suffix_width.max(width(&cell.suffix));
            }
        }
        for row in &mut rows {
            let mut columns = columns.iter();
            row.cells.retain(|_| columns.next().is_some_and(|column| column.width > 0));
        }
        columns.retain(|column| column.width > 0);
        for column in &mut columns {
            column.width = column.width.max(width(&column.title).saturating_sub(column.suffix_width));
        }
        let label_width =
            rows.iter().filter(|row| !row.cells.is_empty()).map(|row| width(&row.label)).max().unwrap_or(0);
        Self { title, main: false, label_width, columns, rows, notes: notes.into_list() }
    }

    /// The table, if each row fits one line.
    pub fn within(self, width: usize) -> Option<Self> {
        (self.label_width + self.figures_width() <= width).then(|| self.narrowed(width))
    }

    /// The table, if the figures leave room for labels, however short.
    pub fn figures_within(self, width: usize) -> Option<Self> {
        (self.label_width.min(NARROWEST_LABELS) + self.figures_width() <= width).then(|| self.narrowed(width))
    }

    /// Gives the title and the labels that do not fit a line of their own.
    pub fn narrowed(self, columns: usize) -> Self {
        let room = columns.saturating_sub(self.figures_width());
        let labels = self.rows.iter().filter(|row| !row.cells.is_empty()).map(|row| width(&row.label));
        let labels = labels.chain([width(&self.title)]);
        Self { label_width: labels.filter(|label| *label <= room).max().unwrap_or(room.min(GAP)), ..self }
    }

    fn figures_width(&self) -> usize {
        self.columns.iter().map(|column| GAP + column.width + column.suffix_width).sum()
    }
}

impl Notes {
    pub fn into_list(self) -> Vec<Note> {
        self.0.into_keys().enumerate().map(|(at, text)| Note { mark: mark(at), text }).collect()
    }
}

impl Row {
    pub fn heading(label: String) -> Self {
        Self { label, cells: Vec::new() }
    }
}

impl Cell {
    pub fn new(text: impl Into<String>, tone: Tone) -> Self {
        Self { text: text.into(), tone, ..Self::default() }
    }

    /// A dash, with the reason as a footnote.
    pub fn missing(reason: &str, notes: &mut Notes) -> Self {
        Self::new("–", Tone::Quiet).noted([reason], notes)
    }

    pub fn noted<T: AsRef<str>>(mut self, texts: impl IntoIterator<Item = T>, notes: &mut Notes) -> Self {
        for text in texts {
            self.suffix.push(' ');
            self.suffix += &mark(notes.0.insert_full(line(text.as_ref()), ()).0);
        }
        self
    }
}

fn mark(index: usize) -> String {
    const DIGITS: [char; 10] = ['⁰', '¹', '²', '³', '⁴', '⁵', '⁶', '⁷', '⁸', '⁹'];
    (index + 1).to_string().bytes().map(|digit| DIGITS[usize::from(digit - b'0')]).collect()
}
