//! `parse: json`: the numbers of the JSON object that ends a workload's output.

use serde_json::Value;

use super::{Parsed, without_colors};
use crate::format::Map;
use crate::plan::{Job, Metrics, Work};
use crate::problem::Problem;

/// An object with more nested numbers than this gives only those that the scenario names.
const MOST_NESTED: usize = 100;
const HELP: &str = r#"`parse: json` reads an object such as {"rps": 1200} from the end of standard output"#;

pub fn parse(text: &str, job: &Job, metrics: &Metrics) -> Result<Parsed, Problem> {
    let object = last_object(without_colors(text).trim_end())
        .ok_or_else(|| Problem::run("the end of the workload's output is not a JSON object").help(HELP))?;
    let is_probe = |key: &str| job.probes.iter().chain(&job.observers).any(|probe| probe.name == key);
    let mut nested = Vec::new();
    for (key, value) in object.iter().filter(|(key, _)| !is_probe(key)) {
        add_members(key, value, &mut nested);
    }
    if nested.len() > MOST_NESTED {
        nested.clear();
    }
    let named = metrics.declared().filter_map(|name| Some((name.to_owned(), find(&object, name)?)));
    let nested = nested.into_iter().chain(named);
    let nested = nested.filter(|(name, _)| !object.contains_key(name) && !metrics.is_measured(name));

    let mut parsed = Parsed::default();
    for (name, value) in object.iter().map(|(name, value)| (name.clone(), value)).chain(nested) {
        if let Some(number) = value.as_f64() {
            // A built-in workload prints base units, whatever the scenario declares.
            let value = if matches!(job.work, Work::Builtin(_)) { number } else { metrics.normalize(&name, number) };
            parsed.metrics.insert(name, value);
        } else if value.is_null() {
            parsed.missing.insert(name, "the workload printed null".to_owned());
        }
    }
    if parsed.metrics.is_empty() {
        let help = format!(
            "a number in a list, or among more than {MOST_NESTED} nested ones, counts only if `metrics` names it, as in \
             `metrics: {{jobs.0.iops: {{better: higher}}}}`"
        );
        let has_nested = object.values().any(|value| value.is_object() || value.is_array());
        let problem = Problem::run("the JSON object that ends the workload's output has no numbers to take");
        return Err(problem.help(if has_nested { &help } else { HELP }));
    }
    Ok(parsed)
}

/// The object on the last line, or else one that runs from the start of a line to the end. Pretty-printers indent inner
/// objects, so one of those is never taken for the whole of a text that was cut off.
fn last_object(text: &str) -> Option<Map<Value>> {
    let starts = text.rmatch_indices('\n').map(|(at, _)| at + 1).chain([0]);
    let tails = starts.map(|at| text[at..].trim_start_matches('\u{feff}')).enumerate();
    tails
        .filter(|(lines_after, tail)| *lines_after == 0 || tail.starts_with('{'))
        .find_map(|(_, tail)| serde_json::from_str(tail).ok())
}

/// Adds the numbers and nulls within an object under their paths, until there are too many.
fn add_members<'v>(path: &str, value: &'v Value, found: &mut Vec<(String, &'v Value)>) {
    for (key, member) in value.as_object().into_iter().flatten() {
        if found.len() > MOST_NESTED {
            return;
        }
        let path = format!("{path}.{key}");
        match member {
            Value::Number(_) | Value::Null => found.push((path, member)),
            _ => add_members(&path, member, found),
        }
    }
}

/// The value at a path such as `jobs.0.percentile.99.9`, whose keys may hold dots themselves.
fn find<'v>(object: &'v Map<Value>, path: &str) -> Option<&'v Value> {
    fn member<'v>(value: &'v Value, key: &str) -> Option<&'v Value> {
        value.get(key).or_else(|| value.get(key.parse::<usize>().ok()?))
    }
    fn below<'v>(get: &dyn Fn(&str) -> Option<&'v Value>, path: &str) -> Option<&'v Value> {
        let through = |(at, _): (usize, &str)| {
            let inner = get(&path[..at])?;
            below(&|key| member(inner, key), &path[at + 1..])
        };
        get(path).or_else(|| path.match_indices('.').find_map(through))
    }
    below(&|key| object.get(key), path)
}
