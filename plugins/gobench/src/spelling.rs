//! Spells cases, metrics and values as Go's format needs them.

use std::collections::HashSet;

use plugin_common::names::line;
use plugin_common::view::{self, View};
use runner_sdk::{Better, Map, SEC_PER_OP, Sample};

/// The name of each case, variant and metric in the output. No two share one, or their samples would be pooled.
pub struct Spellings {
    cases: Map<String>,
    variants: Map<String>,
    metrics: Map<String>,
}

impl Spellings {
    pub fn new(view: &View) -> Self {
        let benchmark = |name: &str| {
            let mut chars = name.chars();
            word(&chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).collect::<String>())
        };
        let unit = |name: &str| match name {
            SEC_PER_OP => "ns/op".to_owned(),
            "B/s" => "MB/s".to_owned(),
            // It would be read as a second value.
            _ if name.parse::<f64>().is_ok() => format!("_{name}"),
            _ => word(name),
        };
        // Readers trim a value, and an empty one would unset its key.
        let value = |name: &str| if name.trim().is_empty() { word(name) } else { line(name).trim().to_owned() };
        let variants = view::distinct(view.cases.iter().flat_map(|case| &case.variants).map(String::as_str));
        Self {
            variants: unique(variants.into_iter(), value),
            cases: unique(view.cases.iter().map(|case| &*case.case), benchmark),
            metrics: unique(view::metrics(&view.cases).into_iter(), unit),
        }
    }

    pub fn variant(&self, name: &str) -> String {
        self.variants.get(name).cloned().unwrap_or_default()
    }

    /// A sample's line, with its values in the order of `metrics`. A sample with no value has none.
    pub fn result(&self, sample: &Sample, metrics: &[String], ops: Option<u64>) -> Option<String> {
        let mut text = format!("Benchmark{}\t{}", self.cases.get(&sample.case)?, ops.unwrap_or(1).max(1));
        let bare = text.len();
        for metric in metrics {
            let (Some(value), Some(unit)) = (sample.metrics.get(metric), self.metrics.get(metric)) else { continue };
            let places = match metric.as_str() {
                SEC_PER_OP => 9,
                "B/s" => -6,
                _ => 0,
            };
            text.extend(["\t", &shifted(*value, places), " ", unit]);
        }
        (text.len() > bare).then_some(text)
    }

    /// What readers would not know of each metric. `unit=` is for `runner compare`; benchstat ignores it.
    pub fn units(&self, view: &View) -> Vec<String> {
        let describe = |(name, spelling): (&String, &String)| {
            let metric = view.request.record.metrics.get(name)?;
            let is_gos = matches!(name.as_str(), SEC_PER_OP | "B/s" | "B/op" | "allocs/op");
            // Readers rescale a value whose name has one of these words, and its unit would then be wrong.
            let is_rescaled = name.split(['/', '*', '-']).any(|word| matches!(word, "ns" | "MB"));
            let mut text = spelling.clone();
            match metric.better.filter(|_| !is_gos) {
                Some(Better::Lower) => text += " better=lower",
                Some(Better::Higher) => text += " better=higher",
                None => {}
            }
            if metric.exact {
                text += " assume=exact";
            }
            if !(is_gos || is_rescaled || metric.unit.is_empty() || metric.unit == *name) {
                text.extend([" unit=", &word(&metric.unit)]);
            }
            (text != *spelling).then_some(text)
        };
        self.metrics.iter().filter_map(describe).collect()
    }
}

/// Numbers a name that is taken, as `go test` does.
fn unique<'a>(names: impl Iterator<Item = &'a str>, spell: impl Fn(&str) -> String) -> Map<String> {
    let mut taken = HashSet::new();
    let spelled = names.map(|name| {
        let plain = spell(name);
        let (mut spelling, mut number) = (plain.clone(), 0);
        while !taken.insert(spelling.clone()) {
            number += 1;
            spelling = format!("{plain}#{number:02}");
        }
        (name.to_owned(), spelling)
    });
    spelled.collect()
}

fn word(text: &str) -> String {
    if text.is_empty() { "_".to_owned() } else { line(text).replace(char::is_whitespace, "_") }
}

/// The value times ten to the power of `places`. Moving the point keeps the digits, where multiplying would turn
/// 46.55 into 46.550000000000004. Only 15 are kept, since the value was itself multiplied when it was read.
fn shifted(value: f64, places: i32) -> String {
    if places == 0 {
        return value.to_string();
    }
    let scientific = format!("{value:.14e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    let moved = format!("{digits}e{}", exponent.parse::<i32>().unwrap_or(0) + places);
    moved.parse().ok().filter(|number: &f64| number.is_finite()).map_or(moved, |number| number.to_string())
}
