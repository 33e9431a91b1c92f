//! Makes one record of the inputs of `runner compare`, so that the analysis and every report serve them too.

mod baseline;
mod differences;
mod go;
pub mod history;
mod hyperfine;
mod merge;
mod read;
mod spec;
mod suite;

use anyhow::Result;

use crate::format::{Check, Input, Profile, Record, Statistic};
use crate::parser::Parsers;
use crate::plan::ParserSpec;
use crate::problem::Problem;
use crate::{analysis, gobench};
pub use baseline::Earlier;
pub use merge::units_differ;
use spec::Spec;

#[derive(Default)]
pub struct Options {
    /// The metrics to keep and to gate. With none, all are kept and the main one is gated.
    pub metrics: Vec<String>,
    pub max_regression: Option<f64>,
    pub of: Statistic,
    pub main_metric: Option<String>,
    pub strict: bool,
    /// The configuration key or `/name` key whose values are the variants of Go benchmark text.
    pub by: Option<String>,
    /// The configuration keys that make no difference.
    pub ignore: Vec<String>,
    /// What reads every input but a record. With none, the content tells the format.
    pub parser: Option<ParserSpec>,
    pub parsers: Parsers,
}

/// One input, as a record of its own.
struct LoadedInput {
    spec: Spec,
    /// What the merged record says of it.
    info: Input,
    record: Record,
    profiles: Vec<Profile>,
}

/// Reads the inputs, each `[label=]path[#variant]`, and merges them. The first is the baseline.
pub fn load(inputs: &[String], options: &Options) -> Result<(Record, Vec<Profile>)> {
    let (inputs, warnings) = read::inputs(spec::parse_all(inputs)?, options)?;
    let (mut record, profiles) = merge::merge(inputs, options)?;
    record.warnings.extend(warnings);
    let metrics = narrow(&mut record, &options.metrics)?;
    let gated = if metrics.is_empty() { vec![None] } else { metrics.into_iter().map(Some).collect() };
    let check = |metric| {
        Some(Check { metric, of: options.of, max_regression: Some(options.max_regression?), ..Check::default() })
    };
    record.scenario.checks = gated.into_iter().filter_map(check).collect();
    record.run.strict = options.strict;
    if let Some(typed) = &options.main_metric {
        let name = Some(gobench::metric_name(typed))
            .filter(|it| !record.metrics.contains_key(typed) && record.metrics.contains_key(it));
        analysis::set_main_metric(&mut record, name.as_ref().unwrap_or(typed))?;
    }
    Ok((record, profiles))
}

/// Keeps the metrics that were asked for, in that order, and returns their names.
fn narrow(record: &mut Record, wanted: &[String]) -> Result<Vec<String>, Problem> {
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let known: indexmap::IndexSet<&String> =
        record.samples.iter().flat_map(|sample| sample.metrics.keys().chain(sample.missing.keys())).collect();
    let mut names = Vec::new();
    for typed in wanted {
        let Some(name) = [typed.clone(), gobench::metric_name(typed)].into_iter().find(|name| known.contains(name))
        else {
            return Err(Problem::input(format!("no input has the metric `{typed}`")).suggest(typed, known));
        };
        if !names.contains(&name) {
            names.push(name);
        }
    }
    suite::list_gaps(record, &names);
    record.metrics = names.iter().filter_map(|name| record.metrics.swap_remove_entry(name)).collect();
    for named in record.cases.iter_mut().map(|case| &mut case.main_metric).chain([&mut record.scenario.main_metric]) {
        named.take_if(|name| !names.contains(name));
    }
    record.warnings.retain(|warning| warning.metric.as_ref().is_none_or(|metric| names.contains(metric)));
    record.samples.retain_mut(|sample| {
        sample.retain_metrics(|name| names.contains(name));
        !(sample.metrics.is_empty() && sample.missing.is_empty())
    });
    Ok(names)
}

/// Numbers the names that occur more than once, so that every one is distinct.
fn distinct(names: Vec<String>) -> Vec<String> {
    let mut uses = std::collections::HashMap::<&str, (usize, usize)>::new();
    for name in &names {
        uses.entry(name).or_default().0 += 1;
    }
    let mut result = Vec::new();
    for name in &names {
        let (count, mut number) = uses[name.as_str()];
        let mut chosen = name.clone();
        while count > 1 && uses.contains_key(chosen.as_str()) {
            number += 1;
            chosen = format!("{name} ({number})");
        }
        uses.insert(name, (count, number));
        result.push(chosen);
    }
    result
}
