//! What editors, chat and web pages do to YAML. Some of it would parse, and mean something else.

use super::source::Source;
use super::tree::{Node, Value};
use crate::problem::Problem;

const CURLY_QUOTES: [char; 5] = ['“', '”', '‘', '’', '„'];
const NO_BREAK_SPACES: [char; 2] = ['\u{a0}', '\u{202f}'];
const CURLY_HELP: &str = "use straight quotes; curly ones that are meant as text go inside those";
const SPACE_HELP: &str = "replace it with a plain space; one that is meant goes inside quotes";
/// Telling whether a value is quoted takes a parse of its file.
const MOST_EXAMINED: usize = 20;

/// Refuses text that parses, but not as its writer meant.
pub fn check(root: &Node) -> Result<(), Problem> {
    let mut scalars = Vec::new();
    gather(root, &mut scalars);
    if let Some(node) = scalars.iter().find(|node| node.text().contains(char::REPLACEMENT_CHARACTER)) {
        return Err(node
            .origin
            .problem("this has bytes that are not UTF-8")
            .help("open the file, and save it as UTF-8"));
    }
    for (node, (slip, help)) in scalars.iter().filter_map(|node| Some((node, slip(node.text())?))).take(MOST_EXAMINED) {
        let first = node.origin.location().and_then(|at| at.text.chars().nth(at.column.saturating_sub(1)));
        if first.is_some_and(|first| node.text().starts_with(first)) {
            return Err(node.origin.problem(slip).help(help));
        }
    }
    Ok(())
}

/// Every key and value but a description, which is prose.
fn gather<'a>(node: &'a Node, scalars: &mut Vec<&'a Node>) {
    match &node.value {
        Value::Null(_) => {}
        Value::Scalar(_) => scalars.push(node),
        Value::List(items) => items.iter().for_each(|item| gather(item, scalars)),
        Value::Map(entries) => {
            for (key, value) in entries.iter().filter(|(key, _)| key.text() != "description") {
                gather(key, scalars);
                gather(value, scalars);
            }
        }
    }
}

/// What is wrong with a scalar, if it has no quotes around it.
fn slip(text: &str) -> Option<(&'static str, &'static str)> {
    if text.contains(['"', '\'']) {
        return None;
    }
    if text.split([' ', '=']).any(|word| word.starts_with(CURLY_QUOTES)) {
        return Some(("this has curly quotes, which quote nothing", CURLY_HELP));
    }
    let (before, _) = text.split_once(NO_BREAK_SPACES)?;
    let is_before_unit = before.parse::<f64>().is_ok();
    (!is_before_unit).then_some(("this has a no-break space, which separates nothing", SPACE_HELP))
}

/// Explains why the text is not YAML, naming the usual causes.
pub fn syntax_problem(source: &Source, error: &serde_yaml::Error) -> Problem {
    let invalid = |cause: &str| Problem::input(format!("{} is not valid YAML: {cause}", source.file));
    if source.text.contains('\0') {
        return invalid("it is not text").help("name a scenario or a pack; a pack must be a file, and not a pipe");
    }
    for (start, cause, help) in [
        ("<<<<<<<", "it has a merge conflict", "keep one side, and remove the markers"),
        ("```", "it has a Markdown fence", "remove the lines that start with ```"),
    ] {
        if let Some(index) = source.text.lines().position(|line| line.starts_with(start)) {
            return invalid(cause).at(Some(source.location(index + 1, 1))).help(help);
        }
    }
    let location = error.location().map(|at| source.location(at.line(), at.column()));
    let line = location.as_ref().map_or("", |location| &location.text);
    let described = error.to_string();
    let cause = described.split(" at line ").next().unwrap_or_default();
    let help = if line.chars().take_while(|c| c.is_whitespace()).any(|c| c == '\t') {
        "this line is indented with a tab; YAML takes only spaces"
    } else if line.contains(CURLY_QUOTES) {
        "this line has curly quotes; YAML takes only straight ones"
    } else if line.contains("{{") {
        "put a value that holds `{{ }}` in quotes"
    } else if cause.contains("more than one document") {
        "keep one scenario in each file"
    } else if cause.contains("unknown escape") {
        "put text with backslashes in single quotes"
    } else if source.text.contains(NO_BREAK_SPACES) {
        "the file has a no-break space, as text from a web page does; replace each with a plain space"
    } else {
        "check the indentation and brackets here and just above, and quote a value that holds `: ` or ` #`"
    };
    invalid(cause).at(location).help(help)
}
