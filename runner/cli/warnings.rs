//! Prints many warnings in few lines.

use indexmap::{IndexMap, IndexSet};

use super::console;
use crate::analysis;
use crate::format::Warning;

/// Prints warnings, but not so many of one kind that they push the report off the screen.
pub fn warn<'a>(warnings: impl Iterator<Item = &'a Warning>) {
    const MOST_OF_A_KIND: usize = 10;
    let mut kinds = IndexMap::<_, IndexMap<_, Vec<&Warning>>>::new();
    for warning in warnings {
        let case = warning.case.as_ref().map(|case| format!("`{case}`"));
        let gist = case.map_or_else(|| warning.message.clone(), |case| warning.message.replacen(&case, "", 1));
        kinds.entry(&warning.kind).or_default().entry((gist, &warning.advice)).or_default().push(warning);
    }
    for (kind, groups) in kinds {
        let mut shown = groups.values().take(MOST_OF_A_KIND).map(|alike| as_one(alike)).peekable();
        while let Some(mut warning) = shown.next() {
            warning.advice.take_if(|advice| shown.peek().is_some_and(|next| next.advice.as_ref() == Some(advice)));
            console::warn(&warning);
        }
        let others: usize = groups.values().skip(MOST_OF_A_KIND).map(Vec::len).sum();
        if others > 0 {
            let (message, advice) = (format!("{others} more of the kind `{kind}`"), "`--plugin json` lists them all");
            console::warn(&Warning { message, advice: Some(advice.into()), ..Warning::default() });
        }
    }
}

/// The first of some warnings that differ only in their case, and the names of the other cases.
fn as_one(alike: &[&Warning]) -> Warning {
    let mut first = alike[0].clone();
    let cases: IndexSet<&str> = alike.iter().filter_map(|warning| warning.case.as_deref()).collect();
    if cases.len() > 1 {
        first.message += &format!("; likewise in {}", analysis::some_of(cases.into_iter().skip(1)));
    }
    first
}
