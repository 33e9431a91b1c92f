//! A table laid out for a terminal. Aligning here leaves a template one step for each line, not several for each cell.

use serde::Serialize;

use crate::names::width;
use crate::table::{Align, GAP, Row, Table, Tone};

#[derive(Serialize)]
pub struct Drawn {
    pub title: String,
    /// Whether it shows a main metric.
    pub main: bool,
    pub lines: Vec<Line>,
}

#[derive(Default, Serialize)]
pub struct Line {
    pub spans: Vec<Span>,
    /// For a line of prose, which may need wrapping: the indent of its later parts.
    pub indent: Option<usize>,
}

#[derive(Serialize)]
pub struct Span {
    pub text: String,
    /// A name that the filter `style` takes.
    pub style: Option<&'static str>,
}

struct Pen {
    color: bool,
    lines: Vec<Line>,
    line: Line,
}

/// Without `color`, each line is one span.
pub fn draw(tables: Vec<Table>, color: bool) -> Vec<Drawn> {
    let one = |table: Table| {
        let mut pen = Pen { color, lines: Vec::new(), line: Line::default() };
        pen.label(&table.title, Some("bold"), table.label_width, 0);
        for column in &table.columns {
            let spare = (column.width + column.suffix_width).saturating_sub(width(&column.title));
            let before = if column.align == Align::Right { spare } else { 0 };
            pen.pad(GAP + before, "");
            pen.write(&column.title, Some("underline"));
            pen.pad(spare - before, "");
        }
        pen.end_line();
        for row in &table.rows {
            pen.row(row, &table);
        }
        for note in &table.notes {
            pen.prose(&format!("{} {}", note.mark, note.text), Some("dim"), 2);
        }
        Drawn { title: table.title, main: table.main, lines: pen.lines }
    };
    tables.into_iter().map(one).collect()
}

impl Pen {
    fn row(&mut self, row: &Row, table: &Table) {
        const INDENT: usize = 4;
        if row.cells.is_empty() {
            return self.prose(&row.label, None, INDENT);
        }
        self.label(&row.label, None, table.label_width, INDENT);
        for (cell, column) in row.cells.iter().zip(&table.columns) {
            self.pad(GAP + column.width, &cell.text);
            self.write(&cell.text, style(cell.tone));
            self.write(&cell.suffix, Some("dim"));
            self.pad(column.suffix_width, &cell.suffix);
        }
        self.end_line();
    }

    /// Starts a line. A label that is too long for its column gets one of its own first.
    fn label(&mut self, text: &str, style: Option<&'static str>, columns: usize, indent: usize) {
        if width(text) > columns {
            self.prose(text, style, indent);
            self.pad(columns, "");
        } else {
            self.write(text, style);
            self.pad(columns, text);
        }
    }

    fn prose(&mut self, text: &str, style: Option<&'static str>, indent: usize) {
        self.write(text, style);
        self.line.indent = Some(indent);
        self.end_line();
    }

    /// Writes the spaces that `text` leaves of `columns`.
    fn pad(&mut self, columns: usize, text: &str) {
        const SPACES: &str = "                ";
        let mut left = columns.saturating_sub(width(text));
        while left > 0 {
            let count = left.min(SPACES.len());
            self.write(&SPACES[..count], None);
            left -= count;
        }
    }

    fn write(&mut self, text: &str, style: Option<&'static str>) {
        let style = style.filter(|_| self.color);
        match self.line.spans.last_mut() {
            Some(last) if last.style == style || text.is_empty() => last.text += text,
            _ => self.line.spans.push(Span { text: text.to_owned(), style }),
        }
    }

    fn end_line(&mut self) {
        if let Some(last) = self.line.spans.last_mut() {
            last.text.truncate(last.text.trim_end().len());
        }
        self.lines.push(std::mem::take(&mut self.line));
    }
}

fn style(tone: Tone) -> Option<&'static str> {
    match tone {
        Tone::Plain => None,
        Tone::Quiet => Some("dim"),
        Tone::Strong => Some("bold"),
        Tone::Better => Some("green"),
        Tone::Worse => Some("red"),
    }
}
