//! `budget`: how much of its budget each case uses, fullest first.
//!
//! Each option is a metric with its limit, such as `wall-time: 50ms`. The option `cases` holds the same for single
//! cases, by name.

use runner_sdk::serde_json::Value;
use runner_sdk::{Better, Map, Record, Request, Response, Result, Status, Summary};
use serde::Serialize;

runner_sdk::plugin!(report, without_samples, without_steps, dry_run);

/// The variables of `template.j2`.
#[derive(Serialize)]
struct Data {
    rows: Vec<Row>,
    complete: bool,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    summary: Summary,
    unit: String,
    limit: f64,
    /// The median as a fraction of the limit.
    used: Option<f64>,
    status: &'static str,
}

fn report(request: Request) -> Result<Response<Data>> {
    let (record, analysis) = (&request.record, &request.analysis);
    let general = limits(request.options.iter().filter(|(name, _)| *name != "cases"), record)?;
    let mut special = Map::new();
    for (case, options) in request.option::<Map<Map<Value>>>("cases")?.unwrap_or_default() {
        if !analysis.cases.is_empty() && analysis.cases.iter().all(|it| it.case != case) {
            return Err(format!("the record has no case `{case}`").into());
        }
        special.insert(case, limits(options.iter(), record)?);
    }
    if general.is_empty() && special.is_empty() {
        return Err("give a budget, as in --option wall-time=50ms".into());
    }

    let mut rows = Vec::new();
    for summary in &analysis.summaries {
        let own = special.get(&summary.case).and_then(|limits| limits.get(&summary.metric));
        let Some(&limit) = own.or(general.get(&summary.metric)) else { continue };
        let metric = record.metrics.get(&summary.metric).cloned().unwrap_or_default();
        let interval = if metric.exact { summary.min.zip(summary.max) } else { summary.low.zip(summary.high) };
        let status = match interval {
            _ if summary.median.is_none() => "not measured",
            Some((low, _)) if low > limit => "over",
            Some((_, high)) if high <= limit => "within",
            _ => "unclear",
        };
        let used = summary.median.map(|median| median / limit);
        rows.push(Row { summary: summary.clone(), unit: metric.unit, limit, used, status });
    }
    rows.sort_by(|a, b| b.used.unwrap_or(f64::MIN).total_cmp(&a.used.unwrap_or(f64::MIN)));
    let data = Data { rows, complete: record.status == Status::Complete };
    Ok(Response::new(data).template(include_str!("../template.j2")))
}

/// Each metric's limit, in the metric's unit.
fn limits<'a>(options: impl Iterator<Item = (&'a String, &'a Value)>, record: &Record) -> Result<Map<f64>> {
    let mut limits = Map::new();
    for (name, value) in options {
        let (limit, unit) = quantity(value).ok_or(format!("`{name}` takes a limit such as 50ms, 4MiB or 1000"))?;
        match record.metrics.get(name) {
            // A dry run has an empty record.
            None if record.metrics.is_empty() => {}
            None => return Err(format!("the record has no metric `{name}`").into()),
            Some(metric) if metric.better == Some(Better::Higher) => {
                return Err(format!("more `{name}` is better, so it can have no budget").into());
            }
            Some(metric) if unit.is_some_and(|unit| unit != metric.unit) => {
                return Err(format!("{value} does not fit `{name}`, whose unit is `{}`", metric.unit).into());
            }
            Some(_) => {}
        }
        limits.insert(name.clone(), limit);
    }
    Ok(limits)
}

/// A positive number, with the unit that its suffix stands for.
fn quantity(value: &Value) -> Option<(f64, Option<&'static str>)> {
    const SUFFIXES: [(&str, f64, &str); 9] = [
        ("ns", 1e-9, "s"),
        ("µs", 1e-6, "s"),
        ("us", 1e-6, "s"),
        ("ms", 1e-3, "s"),
        ("s", 1.0, "s"),
        ("KiB", 1024.0, "B"),
        ("MiB", 1_048_576.0, "B"),
        ("GiB", 1_073_741_824.0, "B"),
        ("B", 1.0, "B"),
    ];
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let suffixed = SUFFIXES.iter().find_map(|(suffix, size, unit)| {
        Some((text.strip_suffix(suffix)?.trim().parse::<f64>().ok()? * size, Some(*unit)))
    });
    let (number, unit) = suffixed.or_else(|| Some((text.parse().ok()?, None)))?;
    (number > 0.0 && number.is_finite()).then_some((number, unit))
}
