//! A table laid out for a terminal. Aligning here leaves a template one step for each change of style, and with no
//! colour one for the whole table.

use serde::Serialize;

use crate::names::width;
use crate::table::{Align, GAP, Row, Table, Tone};
use crate::why::{Part, Why};

/// A table as aligned text.
#[derive(Serialize)]
pub struct Drawn {
    /// Its title. That of an explanation is its first line.
    pub title: String,
    /// Whether it shows a main metric.
    pub main: bool,
    /// The text in parts, with the title and the footnotes. Without colour it is one part, unless a line needs
    /// wrapping.
    pub spans: Vec<Span>,
}

/// A stretch of text in one style.
#[derive(Serialize)]
pub struct Span {
    /// The text, with its line breaks.
    pub text: String,
    /// A name that the filter `style` takes.
    pub style: Option<&'static str>,
    /// For a line of prose that needs wrapping: the indent of its later parts.
    pub indent: Option<usize>,
}

struct Pen {
    color: bool,
    columns: usize,
    spans: Vec<Span>,
    /// Spaces that are written only if text follows them on the line.
    owed: usize,
}

pub fn draw(tables: Vec<Table>, color: bool, columns: usize) -> Vec<Drawn> {
    let one = |table: Table| {
        let mut pen = Pen { color, columns, spans: Vec::new(), owed: 0 };
        pen.label(&table.title, Some("bold"), table.label_width, 0);
        for column in &table.columns {
            let spare = (column.width + column.suffix_width).saturating_sub(width(&column.title));
            let before = if column.align == Align::Right { spare } else { 0 };
            pen.owed += GAP + before;
            pen.write(&column.title, Some("underline"));
            pen.owed += spare - before;
        }
        pen.end_line();
        for row in &table.rows {
            pen.row(row, &table);
        }
        for note in &table.notes {
            pen.prose(&format!("{} {}", note.mark, note.text), Some("dim"), 2);
        }
        Drawn { title: table.title, main: table.main, spans: pen.spans }
    };
    tables.into_iter().map(one).collect()
}

pub fn draw_why(why: &Why, color: bool, columns: usize) -> Drawn {
    let mut pen = Pen { color, columns, spans: Vec::new(), owed: 0 };
    let title = format!("Why: {}", why.summary);
    pen.prose(&title, None, GAP);
    let widest = |text: fn(&Part) -> &str| why.parts.iter().map(|part| width(text(part))).max().unwrap_or(0);
    let (deltas, kinds) = (GAP + widest(|part| &part.delta), widest(|part| part.kind));
    let indent = deltas + GAP + kinds + GAP;
    let places = why.parts.iter().filter(|part| !part.evidence.is_empty()).map(|part| width(&part.place)).max();
    let places = places.unwrap_or(0);
    let is_beside = indent + places + GAP + widest(|part| &part.evidence) <= columns;
    for Part { delta, tone, kind, place, evidence, .. } in &why.parts {
        let (delta, rest) = (format!("{delta:>deltas$}"), format!("{:GAP$}{kind:kinds$}{:GAP$}{place}", "", ""));
        if indent + width(place) > columns {
            pen.prose(&(delta + &rest), None, indent);
        } else {
            pen.write(&delta, style(*tone));
            pen.write(&rest, None);
            pen.pad(places + GAP, place);
            pen.write(if is_beside { evidence } else { "" }, Some("dim"));
            pen.end_line();
        }
        if !is_beside && !evidence.is_empty() {
            pen.prose(&format!("{:indent$}{evidence}", ""), Some("dim"), indent);
        }
    }
    for note in &why.notes {
        pen.prose(&format!("{:GAP$}Note: {note}", ""), None, 2 * GAP);
    }
    Drawn { title, main: false, spans: pen.spans }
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
        let text = text.trim_end();
        if width(text) > self.columns {
            self.spans.push(Span { text: text.to_owned(), style: style.filter(|_| self.color), indent: Some(indent) });
        } else {
            self.write(text, style);
        }
        self.end_line();
    }

    /// Adds the spaces that `text` leaves of `columns`.
    fn pad(&mut self, columns: usize, text: &str) {
        self.owed += columns.saturating_sub(width(text));
    }

    fn write(&mut self, text: &str, style: Option<&'static str>) {
        if !text.is_empty() {
            let spaces = std::mem::take(&mut self.owed);
            if spaces > 0 {
                self.text(None).extend(std::iter::repeat_n(' ', spaces));
            }
            self.text(style.filter(|_| self.color)).push_str(text);
        }
    }

    fn end_line(&mut self) {
        self.owed = 0;
        let text = self.text(None);
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }

    /// The text of the last span, which is a new one unless that has this style.
    fn text(&mut self, style: Option<&'static str>) -> &mut String {
        if self.spans.last().is_none_or(|last| last.style != style || last.indent.is_some()) {
            self.spans.push(Span { text: String::new(), style, indent: None });
        }
        let last = self.spans.len() - 1;
        &mut self.spans[last].text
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
