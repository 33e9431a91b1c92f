//! `parse: {regex: …}`: a number or a quantity for each pattern. Times come out in seconds, and sizes in bytes.

use regex::{Match, Regex};

use super::{Parsed, without_colors};
use crate::exec::spawn::{Output, STDOUT_LIMIT};
use crate::format::{Map, Metric};
use crate::plan::Metrics;
use crate::problem::Problem;
use crate::units;

pub fn parse(patterns: &Map<Regex>, output: &Output, metrics: &Metrics) -> Result<Parsed, Problem> {
    let mut parsed = Parsed::default();
    let searched = if output.is_cut {
        format!("the last {} MiB of standard output", STDOUT_LIMIT >> 20)
    } else {
        "standard output".into()
    };
    let plain = without_colors(&output.text);
    for (name, pattern) in patterns {
        // A pattern may spell out the colour codes.
        let as_printed = || last_group(pattern, &output.text).filter(|_| plain.len() < output.text.len());
        let Some(found) = last_group(pattern, &plain).or_else(as_printed) else {
            parsed.missing.insert(name.clone(), format!("its pattern matches nothing in {searched}"));
            continue;
        };
        let (value, unit) = quantity(name, found.as_str().trim(), metrics)?;
        parsed.metrics.insert(name.clone(), value);
        if metrics.printed_unit(name).is_empty() {
            parsed.meanings.insert(name.clone(), Metric { unit: unit.to_owned(), ..Metric::default() });
        }
    }
    if parsed.metrics.is_empty() {
        let names = Vec::from_iter(patterns.keys().map(String::as_str)).join("`, `");
        return Err(Problem::run(format!("no pattern of `parse` (`{names}`) matches in {searched}"))
            .help("standard error is not searched; with `shell: true`, `2>&1` adds it"));
    }
    Ok(parsed)
}

fn last_group<'t>(pattern: &Regex, text: &'t str) -> Option<Match<'t>> {
    pattern.captures_iter(text).last()?.get(1)
}

/// The value of a metric, and the unit that its text implies: `s`, `B`, `B/s` or none.
fn quantity(name: &str, text: &str, metrics: &Metrics) -> Result<(f64, &'static str), Problem> {
    let (declared, stored) = (metrics.printed_unit(name), metrics.describe(name).unit);
    let refuse = |why: &str| {
        let shown: String = text.chars().take(40).collect();
        Problem::run(format!("the pattern of `{name}` found `{shown}`, which is {why}"))
    };
    // The `1` of `1/s` is not printed, and must not be taken from the number.
    let suffix = declared.strip_prefix('1').filter(|rest| rest.starts_with('/')).unwrap_or(&declared);
    let bare = text.strip_suffix(suffix).filter(|_| !suffix.starts_with(|c: char| c.is_ascii_digit())).unwrap_or(text);
    if let Some(number) = units::number(text).or_else(|| units::number(bare)) {
        return Ok((metrics.normalize(name, number), ""));
    }
    // wrk and others write `MB` for 1024 × 1024 bytes, which a declared `MiB` tells.
    let spelled = if declared.contains("iB") { units::as_binary(text) } else { text.to_owned() };
    let is_scaled = ["s", "B", "B/s"].contains(&&*stored);
    let count = || units::parse_count(bare).filter(|_| !is_scaled);
    match units::parse_any_quantity(&spelled) {
        Some((value, Some(unit))) if declared.is_empty() || unit == stored => Ok((value, unit)),
        Some(_) => Err(refuse(&format!("not in `{declared}`, nor can it be converted to that"))
            .help("correct the pattern, or the metric's `unit` under `metrics`")),
        None => count().map(|count| (count, "")).ok_or_else(|| {
            refuse("not a number")
                .help("its first group must hold a number with no commas, such as 1234.5, 45.2k, 136us or 1.5MiB/s")
        }),
    }
}
