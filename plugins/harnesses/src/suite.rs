//! The response as it grows, and the metrics that the harnesses share.

use runner_sdk::Better::{Higher, Lower};
use runner_sdk::serde_json::Value;
use runner_sdk::{Better, Map, ParserResponse, Result, SEC_PER_OP};

/// A metric's name, its unit, and which way is better.
pub type Meaning<'a> = (&'a str, &'a str, Option<Better>);

pub const TIME: Meaning = (SEC_PER_OP, "s", Some(Lower));
pub const BYTE_RATE: Meaning = ("B/s", "B/s", Some(Higher));
pub const ITEM_RATE: Meaning = ("items/s", "1/s", Some(Higher));
pub const PEAK_BYTES: Meaning = ("peak-bytes", "B", Some(Lower));

#[derive(Default)]
pub struct Suite {
    pub response: ParserResponse,
    /// The program that first gave each benchmark, for a harness that names it.
    pub programs: Map<String>,
    /// The first value of each fact that pooled results should share.
    facts: Map<String>,
    process: u32,
}

impl Suite {
    /// The results that follow come from another process.
    pub fn next_process(&mut self) {
        self.process += 1;
    }

    /// Begins a result, which [`Self::add`] fills.
    pub fn begin(&mut self, name: &str) {
        self.response.result(name).process = self.process;
    }

    /// Adds a figure to the last result, unless it has one of that name. What is no finite number is missing.
    pub fn add(&mut self, meaning: Meaning, value: Option<f64>) {
        self.set(meaning, value.filter(|value| value.is_finite()).ok_or("the harness gave no finite number"));
    }

    /// Adds a benchmark that has no time.
    pub fn fail(&mut self, name: &str, reason: &str) {
        self.begin(name);
        self.set(TIME, Err(reason));
    }

    /// Notes a fact about the machine or the runtime, if the harness states it.
    pub fn configure(&mut self, key: &str, value: &Value) {
        let Some(text) = value.as_str().map(str::to_owned).or(value.as_u64().map(|it| it.to_string())) else { return };
        self.expect_same(key, &text);
        self.response.config.entry(key.to_owned()).or_insert(text);
    }

    /// Warns if the results of this input differ in a fact.
    pub fn expect_same(&mut self, key: &str, text: &str) {
        let first = self.facts.entry(key.to_owned()).or_insert_with(|| text.to_owned());
        if first != text {
            let message = format!("results are pooled that differ in their {key}: `{first}` and `{text}`");
            self.warn(message);
        }
    }

    pub fn warn(&mut self, message: String) {
        const MOST: usize = 10;
        let warnings = &mut self.response.warnings;
        if warnings.len() < MOST && !warnings.contains(&message) {
            warnings.push(message);
        }
    }

    fn set(&mut self, (name, unit, better): Meaning, value: Result<f64, &str>) {
        if !self.response.metrics.contains_key(name) {
            self.response.metric(name, unit, better);
        }
        let Some(result) = self.response.results.last_mut() else { return };
        match value {
            _ if result.metrics.contains_key(name) => {}
            Ok(value) => drop(result.metrics.insert(name.to_owned(), value)),
            Err(reason) => drop(result.missing.insert(name.to_owned(), reason.to_owned())),
        }
    }
}

/// How many of a unit of time make a second. Dividing by that is exact where multiplying by its inverse is not.
pub fn per_second(unit: &str) -> Option<f64> {
    Some(match unit {
        "ps" => 1e12,
        "ns" => 1e9,
        "us" => 1e6,
        "ms" => 1e3,
        "s" => 1.0,
        "min" => 1.0 / 60.0,
        "hr" => 1.0 / 3600.0,
        "day" => 1.0 / 86_400.0,
        // The micro sign, whatever a terminal's code page has made of it.
        _ if !unit.is_ascii() && unit.ends_with('s') && !unit.contains('/') => 1e6,
        _ => return None,
    })
}

/// The mean of values that each have a weight.
pub fn mean(values: &[(f64, f64)]) -> f64 {
    let total: f64 = values.iter().map(|(value, weight)| value * weight).sum();
    total / values.iter().map(|(_, weight)| weight).sum::<f64>()
}

/// The name of a benchmark that is the `nth` to be called so, from 1.
pub fn numbered(name: &str, nth: usize) -> String {
    if nth > 1 { format!("{name} ({nth})") } else { name.to_owned() }
}
