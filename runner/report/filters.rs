//! The filters that templates have beside minijinja's own.

pub mod markdown;

use anstyle::{AnsiColor, Style};
use minijinja::value::{ArgType, Kwargs, Rest, Value, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::format::figure;

/// Stands for a figure that does not exist.
pub const MISSING: &str = "–";

pub fn register(environment: &mut Environment, color: bool) {
    environment.add_filter("quantity", |value: Value, unit: Option<&str>| quantity(value, unit.unwrap_or_default()));
    environment.add_filter("duration", |value: Value| quantity(value, "s"));
    environment.add_filter("bytes", |value: Value| quantity(value, "B"));
    environment.add_filter("change", |value: Value, decimals: Option<u8>, named: Kwargs| {
        let decimals = optional(decimals, &named, "decimals")?.unwrap_or(2);
        number(value, |fraction| figure::change(fraction, decimals.into()))
    });
    environment.add_filter("percent", |value: Value, decimals: Option<u8>, named: Kwargs| {
        let decimals = usize::from(optional(decimals, &named, "decimals")?.unwrap_or(1));
        number(value, |fraction| format!("{:.decimals$}%", (fraction * 100.0).clamp(f64::MIN, f64::MAX)))
    });
    environment.add_filter("digits", |value: Value, digits: u8| number(value, |n| figure::digits(n, digits.into())));
    environment.add_filter("width", |text: &str| width(text));
    environment.add_filter("ljust", |state: &mut State, value: Value, columns| pad(state, value, columns, |_| 0));
    environment.add_filter("rjust", |state: &mut State, value: Value, columns| pad(state, value, columns, |all| all));
    environment
        .add_filter("center", |state: &mut State, value: Value, columns| pad(state, value, columns, |all| all / 2));
    environment.add_filter("rstrip", |text: &str| text.trim_end().to_owned());
    environment.add_filter("wrap", wrap);
    environment.add_filter("style", move |value: Value, names: Rest<Value>| style(value, &names, color));
    environment.add_filter("markdown", |value: Value| Ok::<_, Error>(markdown::escape(&text(&value)?)));
    environment.add_filter("csv", csv);
}

/// A filter's one optional argument, which may be given by position or by name.
fn optional<'a, T: ArgType<'a, Output = T>>(
    placed: Option<T>,
    named: &'a Kwargs,
    name: &'a str,
) -> Result<Option<T>, Error> {
    let value = if placed.is_some() { placed } else { named.get::<Option<T>>(name)? };
    named.assert_all_used().map(|()| value)
}

fn quantity(value: Value, unit: &str) -> Result<String, Error> {
    number(value, |number| figure::quantity(number, unit))
}

fn number(value: Value, write: impl Fn(f64) -> String) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok(MISSING.to_owned()),
        ValueKind::Number => {
            Ok(Some(f64::try_from(value)?).filter(|n| n.is_finite()).map_or(MISSING.to_owned(), write))
        }
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        kind => Err(Error::new(ErrorKind::InvalidOperation, format!("expected a number, not a {kind}"))),
    }
}

/// A value as the template would print it, before any escaping.
fn text(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::String => Ok(value.as_str().unwrap_or_default().to_owned()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number if value.is_integer() => Ok(value.to_string()),
        ValueKind::Number | ValueKind::None | ValueKind::Undefined => number(value.clone(), |n| n.to_string()),
        kind => Err(Error::new(ErrorKind::InvalidOperation, format!("expected text or a number, not a {kind}"))),
    }
}

/// The columns that text takes in a terminal.
fn width(text: &str) -> usize {
    if text.contains('\x1b') { anstream::adapter::strip_str(text).map(str::width).sum() } else { text.width() }
}

/// `before` says how many of all the spaces go before the text.
fn pad(state: &State, value: Value, columns: usize, before: fn(usize) -> usize) -> Result<String, Error> {
    let text = text(&value)?;
    let spaces = columns.saturating_sub(width(&text));
    // The result is charged for only once it exists, which is too late for a huge one.
    state.consume_fuel(spaces as u64 / 64)?;
    Ok([" ".repeat(before(spaces)), text, " ".repeat(spaces - before(spaces))].concat())
}

/// Breaks plain text at spaces, or inside a word that is longer than a line. Later lines are indented.
fn wrap(state: &State, text: &str, columns: usize, indent: Option<usize>, named: Kwargs) -> Result<String, Error> {
    let indent = optional(indent, &named, "indent")?.unwrap_or(0).min(columns / 2);
    let (mut wrapped, mut used) = (String::with_capacity(text.len()), 0);
    let break_line = |wrapped: &mut String| {
        state.consume_fuel(1 + indent as u64 / 64)?;
        wrapped.truncate(wrapped.trim_end_matches(' ').len());
        wrapped.push('\n');
        wrapped.extend(std::iter::repeat_n(' ', indent));
        Ok::<_, Error>(indent)
    };
    for word in text.split_inclusive([' ', '\n']) {
        let length = word.trim_end().width();
        if length > 0 && used + length > columns && indent + length <= columns {
            used = break_line(&mut wrapped)?;
        }
        for c in word.chars() {
            let length = c.width().unwrap_or(0);
            if c == '\n' || (c != ' ' && used > indent && used + length > columns) {
                used = break_line(&mut wrapped)?;
            }
            if c != '\n' {
                wrapped.push(c);
                used += length;
            }
        }
    }
    Ok(wrapped)
}

fn style(value: Value, names: &[Value], color: bool) -> Result<Value, Error> {
    let mut style = Style::new();
    for name in names.iter().filter(|name| !name.is_none()) {
        let paint = |color: AnsiColor| style.fg_color(Some(color.into()));
        style = match name.as_str() {
            Some("bold") => style.bold(),
            Some("dim") => style.dimmed(),
            Some("underline") => style.underline(),
            Some("red") => paint(AnsiColor::Red),
            Some("green") => paint(AnsiColor::Green),
            Some("yellow") => paint(AnsiColor::Yellow),
            Some("blue") => paint(AnsiColor::Blue),
            Some("magenta") => paint(AnsiColor::Magenta),
            Some("cyan") => paint(AnsiColor::Cyan),
            _ => {
                let known = "bold, dim, underline, red, green, yellow, blue, magenta, cyan";
                return Err(Error::new(ErrorKind::InvalidOperation, format!("the styles are {known}")));
            }
        };
    }
    let shows = color && !style.is_plain() && value.as_str() != Some("");
    Ok(if shows { format!("{style}{}{style:#}", text(&value)?).into() } else { value })
}

/// A value as a field, or a list as a row.
fn csv(state: &State, value: Value) -> Result<String, Error> {
    if !matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable) {
        return csv_field(&value);
    }
    let mut fields = Vec::new();
    for item in value.try_iter()? {
        let field = csv_field(&item)?;
        state.consume_fuel(1 + field.len() as u64 / 64)?;
        fields.push(field);
    }
    Ok(fields.join(","))
}

fn csv_field(value: &Value) -> Result<String, Error> {
    let field = text(value)?;
    if value.kind() != ValueKind::String {
        return Ok(if field == MISSING { String::new() } else { field });
    }
    Ok(csv_text(&field))
}

/// Text as a field that a spreadsheet takes for text.
pub fn csv_text(text: &str) -> String {
    let mut field = text.to_owned();
    // A spreadsheet would run this as a formula. Some take the full-width signs for the same.
    if field.starts_with(['\t', '\r']) || field.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    {
        field.insert(0, '\'');
    }
    if field.contains([',', ';', '"', '\n', '\r', '\t']) {
        format!("\"{}\"", field.replace('"', "\"\""))
    } else {
        field
    }
}

/// Leaves a template no control over a terminal other than colours and line breaks.
pub fn only_colors(text: &str) -> String {
    let starts_color = |rest: &str| {
        let parameters = rest.strip_prefix("\x1b[");
        parameters.is_some_and(|rest| rest.trim_start_matches(|c| matches!(c, '0'..=';')).starts_with('m'))
    };
    text.char_indices()
        .filter(|(at, c)| !c.is_control() || matches!(c, '\n' | '\t') || starts_color(&text[*at..]))
        .map(|(_, c)| c)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::only_colors;

    #[test]
    fn a_terminal_gets_colors_and_no_other_control() {
        assert_eq!(
            only_colors("\x1b[1;31ma\x1b[0m\n\x1b]0;title\x07\x1b[2J\r\u{9b}"),
            "\x1b[1;31ma\x1b[0m\n]0;title[2J"
        );
    }
}
