//! Explains why a file is not YAML, naming the usual causes.

use super::libyaml::Position;
use super::origin::YamlFile;
use crate::problem::{Location, Problem};

pub const CURLY_QUOTES: [char; 5] = ['“', '”', '‘', '’', '„'];
pub const NO_BREAK_SPACES: [char; 2] = ['\u{a0}', '\u{202f}'];

pub fn invalid(file: &YamlFile, cause: &str, (line, column): Position) -> Problem {
    let location = Location::new(&file.name, &file.text, line, column);
    Problem::input(format!("{} is not valid YAML: {cause}", file.name)).at(Some(location))
}

/// Adds advice to the parser's error, or replaces it with its likely cause.
pub fn explain(file: &YamlFile, cause: &str, at: Position) -> Problem {
    if file.text.contains('\0') {
        let problem = invalid(file, "it is not text", at).at(None);
        return problem.help("name a scenario or a pack; a pack must be a file, and not a pipe");
    }
    for (start, cause, help) in [
        ("<<<<<<<", "it has a merge conflict", "keep one side, and remove the markers"),
        ("```", "it has a Markdown fence", "remove the lines that start with ```"),
    ] {
        if let Some(index) = file.text.lines().position(|line| line.starts_with(start)) {
            return invalid(file, cause, (index + 1, 1)).help(help);
        }
    }
    let line = file.text.lines().nth(at.0 - 1).unwrap_or_default();
    invalid(file, cause, at).help(if line.chars().take_while(|c| c.is_whitespace()).any(|c| c == '\t') {
        "this line is indented with a tab; YAML takes only spaces"
    } else if line.contains(CURLY_QUOTES) {
        "this line has curly quotes; YAML takes only straight ones"
    } else if line.contains("{{") {
        "put a value that holds `{{ }}` in quotes"
    } else if line.chars().nth(at.1 - 1) == Some('\\') {
        "put text with backslashes in single quotes"
    } else if file.text.contains(NO_BREAK_SPACES) {
        "the file has a no-break space, as text from a web page does; replace each with a plain space"
    } else {
        "check the indentation and brackets here and just above, and quote a value that holds `: ` or ` #`"
    })
}
