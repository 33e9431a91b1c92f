//! Makes series of many inputs, and has the analysis judge them. Samples are not kept, so memory grows only with the
//! number of medians.

mod confirm;
mod entry;
mod find;
mod hosts;
mod order;
mod series;

use anyhow::Result;
use indexmap::IndexSet;

use super::Options;
use crate::analysis::history::{self, Context};
use crate::format::{Analysis, Check, Order, Record, Shift, VERSION};
use crate::gobench;
use crate::problem::Problem;

/// Smaller shifts are left out, unless `--min-change` or `--max-regression` is smaller.
const MIN_CHANGE: f64 = 0.01;

/// Reads the inputs, each `[label=]path[#variant]` or a folder of them. The record has no samples.
pub fn load(inputs: &[String], options: &Options, min_change: Option<f64>) -> Result<(Record, Analysis)> {
    let mut record = Record { version: VERSION, ..Record::default() };
    let (mut entries, keys) = entry::read_all(find::specs(inputs)?, options, &mut record.warnings)?;
    let order = order::sort(&mut entries);
    let hosts = hosts::tell_apart(&entries, &options.ignore, &mut record.warnings);
    let series = series::collect(&entries, &keys, &hosts, &mut record);
    for typed in options.metrics.iter().chain(&options.main_metric) {
        if !series.iter().any(|it| it.metric == *typed || it.metric == gobench::metric_name(typed)) {
            let known: IndexSet<&String> = entries.iter().flat_map(|entry| entry.setup.metrics.keys()).collect();
            return Err(Problem::input(format!("no input has the metric `{typed}`")).suggest(typed, known).into());
        }
    }

    let names: IndexSet<&str> = entries.iter().map(|entry| &*entry.setup.scenario.name).collect();
    let name = names.first().filter(|name| names.len() == 1 && !name.is_empty());
    record.scenario.name = name.map_or("history".to_owned(), |name| format!("history of {name}"));
    record.scenario.description = Some(order.to_owned());
    let check = |limit| Check { max_regression: Some(limit), ..Check::default() };
    record.scenario.checks = Vec::from_iter(options.max_regression.map(check));
    (record.run.order, record.run.strict) = (Order::Sequential, options.strict);
    record.inputs = entries.iter().map(|entry| entry.info.clone()).collect();
    if hosts.iter().all(Option::is_none) {
        record.host = record.inputs.last().and_then(|input| input.host.clone()).unwrap_or_default();
    }

    let context = Context {
        min_change: min_change.unwrap_or(MIN_CHANGE).min(options.max_regression.unwrap_or(f64::INFINITY)),
        slowed: entries.iter().map(|entry| &entry.slowed[..]).collect(),
        describe: &|shift: &mut Shift| confirm::describe(shift, &entries, &options.ignore),
    };
    let analysis = history::analyze(&record, series, &context);
    Ok((record, analysis))
}
