//! The lines of Rust's own `#[bench]`, which criterion and others can print too. Each gives one process's median.

use runner_sdk::{Map, Result};

use crate::suite::{BYTE_RATE, Suite, TIME, numbered};

pub const FORMAT: &str = "libtest";

const CUT_OFF: &str = "it is cut off before libtest's `test result:`\ncheck that the benchmarks ran to their end";

/// Tells whether the text is libtest's.
pub fn read(lines: &[&str], suite: &mut Suite) -> Result<bool> {
    let (mut is_running, mut is_known) = (false, false);
    // What a benchmark prints comes between its name and its outcome.
    let mut current = None;
    let mut uses: Map<usize> = Map::new();
    suite.next_process();
    for (at, line) in lines.iter().enumerate() {
        let announced = line.strip_prefix("test ").and_then(|rest| rest.split_once(" ..."));
        let outcome = announced.map_or(*line, |(_, outcome)| outcome.trim_start());
        if is_heading(line) || line.starts_with("test result:") {
            if is_running && is_heading(line) {
                return Err(CUT_OFF.into());
            }
            (is_running, is_known, current) = (is_heading(line), true, None);
        }
        current = announced.map(|(name, _)| name.trim()).or(current);
        let Some(name) = current else { continue };
        let mut distinct = || {
            let nth = uses.entry(name.to_owned()).or_default();
            *nth += 1;
            numbered(name, *nth)
        };
        if let Some((_, figures)) =
            outcome.rsplit_once("bench:").filter(|(own, it)| own.is_empty() || it.contains("/iter"))
        {
            let (time, rate) = figures_of(figures).ok_or_else(|| format!("the line of `{name}` is damaged: {line}"))?;
            suite.begin(&distinct());
            suite.add(TIME, Some(time));
            rate.into_iter().for_each(|rate| suite.add(BYTE_RATE, Some(rate)));
            is_known = true;
        } else if outcome == "FAILED" {
            suite.fail(&distinct(), &failure(name, &lines[at..]));
        } else if let Some(why) = outcome.strip_prefix("ignored").filter(|_| announced.is_some()) {
            // `cargo bench` lists every ordinary test as ignored, and only the name can tell a benchmark from those.
            if name.contains("bench") {
                suite.fail(&distinct(), &format!("it was ignored{}", why.replacen(',', ":", 1)));
            }
        } else if outcome != "ok" {
            continue;
        }
        current = None;
    }
    if let Some((name, _)) = uses.iter().find(|(_, uses)| **uses > 1) {
        suite.warn(format!(
            "several benchmarks are named `{name}`, so they are numbered; if they are repeated runs, save each run as \
             a file of its own in one folder"
        ));
    }
    if is_running { Err(CUT_OFF.into()) } else { Ok(is_known) }
}

/// Such as `running 3 tests`.
fn is_heading(line: &str) -> bool {
    let words = Vec::from_iter(line.split(' '));
    matches!(words[..], ["running", count, "test" | "tests"] if count.parse::<u32>().is_ok())
}

/// The seconds and the bytes a second in `18,794.12 ns/iter (+/- 440.25) = 12 MB/s`.
fn figures_of(text: &str) -> Option<(f64, Option<f64>)> {
    let number = |word: &str| word.replace(',', "").parse::<f64>().ok();
    match Vec::from_iter(text.split_whitespace())[..] {
        [time, "ns/iter", .., "=", rate, "MB/s"] => Some((number(time)? / 1e9, Some(number(rate)? * 1e6))),
        [time, "ns/iter", ..] => Some((number(time)? / 1e9, None)),
        _ => None,
    }
}

/// libtest prints each panic after all the results, under the benchmark's name.
fn failure(name: &str, later: &[&str]) -> String {
    let heading = format!("---- {name} stdout ----");
    let own = later.iter().skip_while(|line| **line != heading).skip(1).take_while(|line| !line.starts_with("---- "));
    let mut panic = own.skip_while(|line| !line.contains("panicked at"));
    match panic.next() {
        // Since Rust 1.73 the message has a line of its own.
        Some(place) if place.ends_with(':') => format!("it failed: {}", panic.next().unwrap_or(place)),
        Some(line) => format!("it failed: {line}"),
        None => "it failed".to_owned(),
    }
}
