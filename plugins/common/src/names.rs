//! Names as they appear in a line of a report. A name may hold any text, and a variant's may be a whole command.

pub use runner_sdk::words::{count, line};
use runner_sdk::{BASELINE_SUFFIX, Map};
use unicode_width::UnicodeWidthStr;

use crate::view::View;

/// The widest name that still makes a good heading for a column.
const WIDEST_HEADING: usize = 24;
/// The widest name that still reads well inside a sentence.
const WIDEST_IN_SENTENCE: usize = 40;

/// The variants' names. If one is long, all get a number to stand for them.
pub struct Names(Map<()>);

impl Names {
    pub fn new(view: &View) -> Self {
        let variants =
            || view.cases.iter().flat_map(|case| &case.variants).filter(|name| !name.ends_with(BASELINE_SUFFIX));
        let any_long = variants().any(|name| width(name) > WIDEST_HEADING);
        Self(if any_long { variants().map(|name| (name.clone(), ())).collect() } else { Map::new() })
    }

    /// For the top of a column: `old`, or `[1]`.
    pub fn heading(&self, variant: &str) -> String {
        let own = variant.strip_suffix(BASELINE_SUFFIX).unwrap_or(variant);
        self.0.get_index_of(own).map_or_else(|| line(variant), |at| format!("[{}]{}", at + 1, &variant[own.len()..]))
    }

    /// For the start of a row: `old`, or `[1] gzip -9 corpus.txt`.
    pub fn label(&self, variant: &str) -> String {
        if self.0.contains_key(variant) {
            format!("{} {}", self.heading(variant), line(variant))
        } else {
            self.heading(variant)
        }
    }

    /// For a sentence: `old`, `'gzip -9'`, or `[1]`.
    pub fn mention(&self, variant: &str) -> String {
        if width(variant) > WIDEST_IN_SENTENCE { self.heading(variant) } else { quoted(variant) }
    }

    /// What each number stands for.
    pub fn legend(&self) -> Vec<String> {
        self.0.keys().map(|variant| self.label(variant)).collect()
    }
}

/// A name in quotes, if it could be taken for several words.
pub fn quoted(name: &str) -> String {
    let name = line(name);
    if name.is_empty() || name.contains(' ') { format!("'{name}'") } else { name }
}

/// A function's name in at most `most` characters. The arguments of its templates and calls go first, the innermost
/// before the others, and then its end.
pub fn abridged(name: &str, most: usize) -> String {
    const DEEPEST: usize = 2;
    let fits = |text: &String| text.chars().nth(most).is_none();
    let forms = (0..=DEEPEST).rev().filter_map(|depth| without_nested(name, depth));
    let mut shortest = name.to_owned();
    for form in forms {
        if fits(&shortest) {
            break;
        }
        shortest = form;
    }
    line(&if fits(&shortest) { shortest } else { shortest.chars().take(most - 1).chain(['…']).collect() })
}

/// Puts `…` for what is inside more than `kept` brackets. There is none if they do not pair up.
fn without_nested(name: &str, kept: usize) -> Option<String> {
    let (mut text, mut depth) = (String::new(), 0usize);
    for (at, character) in name.char_indices() {
        let is_operator = || name[..at].trim_end_matches(['<', '>', '=', '-']).ends_with("operator");
        let outer = depth;
        match character {
            '<' | '>' if is_operator() || name[..at].ends_with('-') => {}
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.checked_sub(1)?,
            _ => {}
        }
        if outer.min(depth) <= kept {
            text.push(character);
        } else if !text.ends_with('…') {
            text.push('…');
        }
    }
    (depth == 0).then_some(text)
}

/// The columns that text takes in a terminal.
pub fn width(text: &str) -> usize {
    // Figures are made of these, and need no table.
    let count = |count, c| matches!(c, ' '..='~' | 'µ' | '±' | '…').then_some(count + 1);
    if text.is_ascii() { text.len() } else { text.chars().try_fold(0, count).unwrap_or_else(|| text.width()) }
}

#[cfg(test)]
mod tests {
    use super::abridged;

    #[test]
    fn a_long_name_loses_its_arguments_before_its_end() {
        let name = "ns::Map<std::pair<int, long>>::find(std::vector<std::string> const&)";
        for (name, most, short) in [
            (name, 80, name),
            (name, 60, "ns::Map<std::pair<…>>::find(std::vector<…> const&)"),
            (name, 30, "ns::Map<…>::find(…)"),
            (name, 15, "ns::Map<…>::fi…"),
            ("std::operator<<(std::ostream&, char const*)", 20, "std::operator<<(…)"),
            ("call<fn(u8) -> Option<u8>>", 20, "call<…>"),
            ("unpaired>>(bracket\u{1b}s, too)", 20, "unpaired>>(bracket␛…"),
        ] {
            assert_eq!(abridged(name, most), short);
        }
    }
}
