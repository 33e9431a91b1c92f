//! Reads Go's benchmark format, as `go test -bench` prints it, amid whatever else the benchmarks print.

mod line;
#[cfg(test)]
mod tests;
mod unit;

use std::borrow::Cow;
use std::sync::Arc;

pub use unit::metric_name;

use crate::format::{Better, Map, Metric};

/// The configuration key of a benchmark's package.
pub const PACKAGE: &str = "pkg";

/// The keys that `go test` itself prints.
const GO_KEYS: [&str; 4] = ["goos", "goarch", PACKAGE, "cpu"];
/// Every change copies the configuration, and a log can hold any number of lines that look like one.
const MOST_KEYS: usize = 100;

#[derive(Debug, Default, PartialEq)]
pub struct Parsed {
    pub results: Vec<Benchmark>,
    /// What each metric of the results and of the `Unit` lines means.
    pub metrics: Map<Metric>,
    pub malformed: Vec<Malformed>,
}

/// One result line.
#[derive(Debug, PartialEq)]
pub struct Benchmark {
    /// Without the `Benchmark` prefix, and with any `-N` suffix.
    pub name: String,
    /// The configuration lines in force.
    pub config: Arc<Map<String>>,
    /// Finite values in base units, by the metric's name, such as `sec/op`.
    pub values: Map<f64>,
    /// With [`parse_packed`], the values of the lines that follow with the same name and units, in the same order.
    pub repeats: Vec<f64>,
}

/// A line that was meant as a result or as a `Unit` line, and could not be used in full.
#[derive(Debug, PartialEq)]
pub struct Malformed {
    /// From 1.
    pub line: usize,
    pub reason: String,
}

impl Benchmark {
    pub fn package(&self) -> Option<&str> {
        self.config.get(PACKAGE).map(String::as_str)
    }
}

/// A name, and before it those of the cases that could have printed it as a benchmark: `a`, `a/b`, `a/b/c`.
pub fn lineage(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('/').map(|(at, _)| &name[..at]).chain([name])
}

pub fn parse(text: &str) -> Parsed {
    read(text, Parser::default())
}

/// For large files: see [`Benchmark::repeats`].
pub fn parse_packed(text: &str) -> Parsed {
    read(text, Parser { packs: true, ..Parser::default() })
}

fn read(text: &str, mut parser: Parser) -> Parsed {
    let ending = if text.contains('\n') { '\n' } else { '\r' };
    let is_plain = memchr::memchr2(b'\x1b', b'\r', text.as_bytes()).is_none() && !text.contains('\u{feff}');
    for (index, line) in text.split(ending).enumerate() {
        if is_plain {
            parser.line(index + 1, line);
            continue;
        }
        let plain =
            if line.contains('\x1b') { anstream::adapter::strip_str(line).to_string().into() } else { Cow::from(line) };
        // A progress display ends its lines with a carriage return, and joined files keep their byte-order marks.
        for part in plain.split('\r') {
            parser.line(index + 1, part.trim_start_matches('\u{feff}'));
        }
    }
    parser.end_benchmark();
    parser.parsed
}

#[derive(Default)]
struct Parser {
    parsed: Parsed,
    config: Arc<Map<String>>,
    state: State,
    packs: bool,
    /// The units of the last result as they were written, with their metrics and scales.
    units: Vec<(String, String, f64)>,
}

#[derive(Default)]
enum State {
    #[default]
    Between,
    /// `go test -v` has announced a benchmark, and names it again with each result. Lines that look like
    /// configuration are held back: if such a result follows, they were the benchmark's own output.
    Announced { name: String, held: Vec<(String, String)> },
    /// A name came with no numbers. They follow what the benchmark prints, or else its line was malformed.
    Awaiting { name: String, otherwise: Malformed },
}

impl Parser {
    fn line(&mut self, number: usize, text: &str) {
        if let Some((name, rest)) = line::named(text) {
            self.named(number, name, rest);
        } else if let State::Awaiting { name, .. } = &mut self.state
            && let Some(values) = line::delayed_values(text)
        {
            let name = std::mem::take(name);
            self.state = State::Between;
            self.result(number, &name, &values);
        } else if let Some(name) = line::failure(text) {
            self.end_benchmark();
            self.reject(number, format!("`{name}` failed"));
        } else if let Some((key, value)) = line::config(text) {
            match &mut self.state {
                State::Announced { held, .. } if !GO_KEYS.contains(&key) => {
                    held.push((key.to_owned(), value.to_owned()))
                }
                State::Awaiting { .. } if !GO_KEYS.contains(&key) => {}
                _ => self.configure(key, value),
            }
        } else if let Some(rest) = text.strip_prefix("Unit").filter(|rest| rest.starts_with([' ', '\t'])) {
            self.unit(number, rest);
        } else if line::ends_package(text) {
            self.end_benchmark();
        }
    }

    fn named(&mut self, number: usize, name: &str, rest: &str) {
        let short = name.strip_prefix("Benchmark").filter(|short| !short.is_empty()).unwrap_or(name);
        let values = line::values(rest).or_else(|reason| line::values_after_output(rest).ok_or(reason));
        // Go takes no function such as `Benchmarking` for a benchmark, so that line is prose.
        if values.is_err() && (short == name || short.starts_with(char::is_lowercase)) {
            return;
        }
        match &mut self.state {
            State::Announced { name: announced, held } if continues(announced, name, rest) => held.clear(),
            _ => self.end_benchmark(),
        }
        match values {
            Ok(values) => self.result(number, short, &values),
            Err(_) if rest.is_empty() => self.state = State::Announced { name: name.to_owned(), held: Vec::new() },
            Err(_) if rest.trim_start().starts_with("--- SKIP") => {}
            Err(_) if line::failure(rest.trim_start()).is_some() => self.reject(number, format!("`{name}` failed")),
            Err(reason) => {
                self.state = State::Awaiting { name: short.to_owned(), otherwise: Malformed { line: number, reason } };
            }
        }
    }

    /// Applies the lines that were held back while a benchmark ran, or reports that its numbers never came.
    fn end_benchmark(&mut self) {
        match std::mem::take(&mut self.state) {
            State::Between => {}
            State::Announced { held, .. } => held.iter().for_each(|(key, value)| self.configure(key, value)),
            State::Awaiting { otherwise, .. } => self.parsed.malformed.push(otherwise),
        }
    }

    fn reject(&mut self, line: usize, reason: String) {
        self.parsed.malformed.push(Malformed { line, reason });
    }

    fn result(&mut self, number: usize, name: &str, written: &[(f64, &str)]) {
        let has_same_units = self.units.iter().map(|(unit, ..)| unit).eq(written.iter().map(|(_, unit)| unit));
        if !has_same_units {
            self.units.clear();
            for (_, unit) in written {
                let (metric, scale) = unit::tidy(unit);
                self.parsed.metrics.entry(metric.clone()).or_insert_with(|| unit::describe(&metric));
                self.units.push(((*unit).to_owned(), metric, scale));
            }
        }
        let scaled = || self.units.iter().zip(written).map(|(unit, (value, _))| (unit, value * unit.2));
        for ((unit, ..), _) in scaled().filter(|(_, value)| !value.is_finite()) {
            let reason = format!("the value in `{unit}` is not a finite number");
            self.parsed.malformed.push(Malformed { line: number, reason });
        }
        let is_repeat = |last: &&mut Benchmark| {
            last.name == name
                && Arc::ptr_eq(&last.config, &self.config)
                && last.values.keys().eq(self.units.iter().map(|(_, metric, _)| metric))
                && scaled().all(|(_, value)| value.is_finite())
        };
        if let Some(last) = self.parsed.results.last_mut().filter(|_| self.packs).filter(is_repeat) {
            return last.repeats.extend(scaled().map(|(_, value)| value));
        }
        let mut values: Map<f64> = scaled().map(|((_, metric, _), value)| (metric.clone(), value)).collect();
        values.retain(|_, value| value.is_finite());
        if !values.is_empty() {
            let (name, config) = (name.to_owned(), Arc::clone(&self.config));
            self.parsed.results.push(Benchmark { name, config, values, repeats: Vec::new() });
        }
    }

    fn configure(&mut self, key: &str, value: &str) {
        let current = self.config.get(key);
        if value.is_empty() {
            Arc::make_mut(&mut self.config).shift_remove(key);
        } else if current.map_or(self.config.len() < MOST_KEYS || GO_KEYS.contains(&key), |current| current != value) {
            Arc::make_mut(&mut self.config).insert(key.to_owned(), value.to_owned());
        }
    }

    fn unit(&mut self, number: usize, rest: &str) {
        let mut words = rest.split_whitespace();
        let Some(name) = words.next().map(metric_name) else { return };
        // Prose can start with the word too.
        for (key, value) in words.map_while(|word| word.split_once('=')) {
            let metric = self.parsed.metrics.entry(name.clone()).or_insert_with(|| unit::describe(&name));
            match (key, value) {
                ("better", "lower") => metric.better = Some(Better::Lower),
                ("better", "higher") => metric.better = Some(Better::Higher),
                ("assume", "exact" | "nothing") => metric.exact = value == "exact",
                // The `gobench` report writes this for metrics whose names do not tell their unit.
                ("unit", _) => value.clone_into(&mut metric.unit),
                ("better", _) => self.reject(number, format!("`better` is `lower` or `higher`, not `{value}`")),
                ("assume", _) => self.reject(number, format!("`assume` is `exact` or `nothing`, not `{value}`")),
                _ => {}
            }
        }
    }
}

/// Whether a line is a result of the announced benchmark, or is about one of its sub-benchmarks.
fn continues(announced: &str, name: &str, rest: &str) -> bool {
    let is_result = |tail: &str| !rest.is_empty() && (tail.is_empty() || tail.starts_with('-'));
    name.strip_prefix(announced).is_some_and(|tail| tail.starts_with('/') || is_result(tail))
}
