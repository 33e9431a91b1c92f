//! `csv`: tidy rows for a spreadsheet. Figures are unscaled, and one that does not exist is an empty field.

use plugin_common::options::Options;
use plugin_common::view::View;
use runner_sdk::serde_json::{Value, json};
use runner_sdk::{BASELINE_SUFFIX, Request, Response, Result};
use serde::Serialize;

runner_sdk::plugin!(report, dry_run);

#[derive(Serialize)]
struct Data {
    columns: &'static [&'static str],
    rows: Vec<Value>,
}

fn report(request: Request) -> Result<Response<Data>> {
    let view = View::new(&request, true);
    let data = match Options::new(&request.options, &["rows"])?.text("rows")?.as_deref() {
        None | Some("summaries") => summaries(&view),
        Some("samples") => samples(&view),
        Some(_) => return Err("the option `rows` takes `summaries` or `samples`".into()),
    };
    Ok(Response::new(data).template(include_str!("../template.j2")))
}

/// A row for each case, metric and variant.
fn summaries(view: &View) -> Data {
    #[rustfmt::skip]
    const COLUMNS: &[&str] = &[
        "case", "variant", "metric", "unit", "n", "median", "low", "high", "min", "max",
        "baseline", "delta", "delta-low", "delta-high", "change", "change-low", "change-high", "p", "verdict",
        "running", "missing", "status",
    ];
    let rows = view.request.analysis.summaries.iter().map(|s| {
        let c = view.comparison(&s.case, &s.metric, &s.variant);
        json!([
            s.case,
            s.variant,
            s.metric,
            view.unit(&s.metric),
            s.n,
            s.median,
            s.low,
            s.high,
            s.min,
            s.max,
            c.map(|c| &c.baseline),
            c.map(|c| c.delta),
            c.map(|c| c.delta_low),
            c.map(|c| c.delta_high),
            c.map(|c| c.change),
            c.map(|c| c.low),
            c.map(|c| c.high),
            c.map(|c| c.p),
            c.map(|c| c.verdict),
            s.running,
            s.missing,
            view.request.record.status,
        ])
    });
    Data { columns: COLUMNS, rows: rows.collect() }
}

/// A row for each metric of each sample, in the order in which they ran.
fn samples(view: &View) -> Data {
    const COLUMNS: &[&str] = &["case", "variant", "round", "metric", "unit", "value", "running", "missing", "status"];
    let record = &view.request.record;
    let earlier = record.baseline.iter().flat_map(|baseline| &baseline.samples).map(|sample| (sample, BASELINE_SUFFIX));
    let mut rows = Vec::new();
    for (sample, suffix) in earlier.chain(record.samples.iter().map(|sample| (sample, ""))) {
        let measured = sample.metrics.iter().map(|(metric, value)| (metric, Some(value), None));
        let missing = sample.missing.iter().map(|(metric, reason)| (metric, None, Some(reason)));
        let variant = [&sample.variant, suffix].concat();
        rows.extend(measured.chain(missing).map(|(metric, value, reason)| {
            let (unit, running) = (view.unit(metric), sample.running.get(metric));
            json!([sample.case, variant, sample.round, metric, unit, value, running, reason, record.status])
        }));
    }
    Data { columns: COLUMNS, rows }
}
