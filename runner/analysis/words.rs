//! Figures and advice as they appear inside sentences.

pub use crate::format::words::count;
use crate::format::{InputFormat, Record, figure};

/// A fraction as a percentage of up to three digits: `5%`, `30.2%`.
pub fn percent(fraction: f64) -> String {
    let text = figure::digits((fraction * 100.0).clamp(f64::MIN, f64::MAX), 3);
    let has_decimals = text.contains('.') && !text.contains('e');
    format!("{}%", if has_decimals { text.trim_end_matches('0').trim_end_matches('.') } else { &text })
}

pub fn place(case: &str, variant: &str) -> String {
    format!("`{case}` ({variant})")
}

/// The first few names, and the number of the others.
pub fn some_of<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 3;
    let others = names.len().saturating_sub(SHOWN);
    let shown = names.take(SHOWN).map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
    if others == 0 { shown } else { format!("{shown} and {others} more") }
}

/// How to get more samples from the tool that took them.
pub fn measure_more(record: &Record, at_least: Option<u32>) -> String {
    if record.inputs.iter().any(|input| input.format.is_parsed()) {
        let number = at_least.map_or("more".to_owned(), |number| format!("{number} or more"));
        return format!(
            "a sample is a process: measure with {number} forks, or as many runs with their files in one folder, or \
             let `runner run` take turns between the sides"
        );
    }
    let has = |format| record.inputs.iter().any(|input| input.format == format);
    let option = if has(InputFormat::Gobench) {
        "go test -count"
    } else if has(InputFormat::Hyperfine) {
        "hyperfine --runs"
    } else {
        "--rounds"
    };
    match at_least {
        Some(number) => format!("measure again with `{option} {number}` or more"),
        None => format!("measure again with a higher `{option}`"),
    }
}
