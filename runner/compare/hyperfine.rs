//! Reads the JSON that hyperfine exports, in versions 1 and 2. Each command is a variant of one case.

use serde::Deserialize;
use serde_json::Value;

use super::distinct;
use crate::format::{
    Better, Case, Map, Metric, Order, Record, SYSTEM_TIME, Sample, USER_TIME, Variant, WALL_TIME, Warning, WarningKind,
};
use crate::problem::Problem;

/// hyperfine has no name for what its commands have in common.
pub const CASE: &str = "command";

const NEWEST_VERSION: u32 = 2;

/// Each metric's name and unit in hyperfine's version 2, and then in a record.
const KNOWN: [(&str, &str, &str, &str); 4] = [
    ("time_wall_clock", "second", WALL_TIME, "s"),
    ("time_user", "second", USER_TIME, "s"),
    ("time_system", "second", SYSTEM_TIME, "s"),
    ("memory_peak_resident", "byte", "max-rss", "B"),
];

#[derive(Deserialize)]
struct Export {
    schema_version: Option<u32>,
    results: Vec<Command>,
}

#[derive(Deserialize)]
struct Command {
    command: Option<String>,
    name: Option<String>,
    /// Wall times, which are all that version 1 measures for each run.
    times: Option<Vec<f64>>,
    exit_codes: Option<Vec<Value>>,
    measurements: Option<Vec<Map<Value>>>,
}

pub fn parse(json: &str, path: &str) -> Result<Record, Problem> {
    let refuse = |why: String| {
        Problem::input(format!("{path} is not usable as hyperfine's JSON: {why}"))
            .help("write it with `hyperfine --export-json FILE`, which keeps the time of every run")
    };
    let export: Export = serde_json::from_str(json).map_err(|error| refuse(error.to_string()))?;
    if let Some(version) = export.schema_version.filter(|version| *version > NEWEST_VERSION) {
        let message =
            format!("{path} has version {version} of hyperfine's JSON; this runner reads up to {NEWEST_VERSION}");
        return Err(Problem::input(message).help("upgrade runner"));
    }
    if export.results.is_empty() {
        return Err(refuse("it has no results".to_owned()));
    }
    let name = |result: &Command| result.name.clone().or(result.command.clone()).unwrap_or_else(|| CASE.to_owned());
    let names = distinct(export.results.iter().map(name).collect());

    let mut record = Record::default();
    record.run.order = Order::Sequential;
    record.metrics.insert(WALL_TIME.to_owned(), cost("s"));
    let mut case = Case { name: CASE.to_owned(), ..Case::default() };
    for (result, name) in export.results.into_iter().zip(names) {
        let runs = result.runs(&mut record.metrics).map_err(|why| refuse(format!("`{name}` {why}")))?;
        let failures = result.failures();
        if failures > 0 {
            let message = format!("`{name}` failed in {failures} of its {} runs, whose times are used", runs.len());
            record.warnings.push(Warning::new(WarningKind::FailedRuns, message).advice("check that it did its work"));
        }
        let sample = |(metrics, round)| Sample {
            case: CASE.to_owned(),
            variant: name.clone(),
            round,
            metrics,
            ..Sample::default()
        };
        record.samples.extend(runs.into_iter().zip(0..).map(sample));
        case.variants.push(Variant { name, command: result.command, ..Variant::default() });
    }
    record.cases.push(case);
    Ok(record)
}

impl Command {
    fn runs(&self, metrics: &mut Map<Metric>) -> Result<Vec<Map<f64>>, String> {
        let runs: Vec<Map<f64>> = match (&self.measurements, &self.times) {
            (Some(runs), _) => runs.iter().map(|run| measurement(run, metrics)).collect::<Result<_, _>>()?,
            (None, times) => times.iter().flatten().map(|time| Map::from([(WALL_TIME.to_owned(), *time)])).collect(),
        };
        if runs.iter().any(|run| run.get(WALL_TIME).is_some_and(|time| *time < 0.0)) {
            return Err("has a negative time".to_owned());
        }
        if runs.is_empty() { Err("has no `times` or `measurements`".to_owned()) } else { Ok(runs) }
    }

    /// The number of failed runs. The code of a run that a signal ended is null.
    fn failures(&self) -> usize {
        let newer = self.measurements.iter().flatten().filter_map(|run| run.get("exit_code"));
        self.exit_codes.iter().flatten().chain(newer).filter(|code| code.as_i64() != Some(0)).count()
    }
}

fn measurement(run: &Map<Value>, metrics: &mut Map<Metric>) -> Result<Map<f64>, String> {
    let mut values = Map::new();
    for (key, field) in run {
        let Some(value) = field["value"].as_f64() else { continue };
        let (name, metric) = match (KNOWN.iter().find(|known| known.0 == key), field["unit"].as_str()) {
            (Some((_, expected, ..)), Some(unit)) if unit != *expected => {
                return Err(format!("has `{key}` in the unit `{unit}`, not `{expected}`"));
            }
            (Some((.., name, unit)), _) => ((*name).to_owned(), cost(unit)),
            (None, unit) => {
                let metric = match unit {
                    Some("second") => cost("s"),
                    Some("byte") => cost("B"),
                    None | Some("count") => cost("count"),
                    Some(other) => Metric { unit: other.to_owned(), ..Metric::default() },
                };
                (key.replace('_', "-"), metric)
            }
        };
        metrics.entry(name.clone()).or_insert(metric);
        values.insert(name, value);
    }
    if values.contains_key(WALL_TIME) {
        Ok(values)
    } else {
        Err("has a run with no `time_wall_clock.value`".to_owned())
    }
}

fn cost(unit: &str) -> Metric {
    Metric { unit: unit.to_owned(), better: Some(Better::Lower), exact: false }
}
