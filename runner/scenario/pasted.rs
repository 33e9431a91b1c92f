//! Finds the characters that editors, chat and web pages put into YAML, which parse but mean something else.

use super::syntax::{CURLY_QUOTES, NO_BREAK_SPACES};
use super::tree::{Node, Value};
use crate::problem::Problem;

const CURLY_HELP: &str = "use straight quotes; curly ones that are meant as text go inside those";
const SPACE_HELP: &str = "replace it with a plain space; one that is meant goes inside quotes";
/// Telling whether a value is quoted takes a search for its line.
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
    for (node, (mistake, help)) in
        scalars.iter().filter_map(|node| Some((node, mistake(node.text())?))).take(MOST_EXAMINED)
    {
        let first = node.origin.location().and_then(|at| at.text.chars().nth(at.column.saturating_sub(1)));
        if first.is_some_and(|first| node.text().starts_with(first)) {
            return Err(node.origin.problem(mistake).help(help));
        }
    }
    Ok(())
}

/// Collects every key and value but a description, which is prose.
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
fn mistake(text: &str) -> Option<(&'static str, &'static str)> {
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
