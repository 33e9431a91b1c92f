//! `csv`: tidy rows for a spreadsheet. Figures are unscaled, and one that does not exist is an empty field.

use plugin_common::options::Options;
use plugin_common::view::View;
use runner_sdk::serde_json::json;
use runner_sdk::serde_json::value::{RawValue, to_raw_value};
use runner_sdk::{BASELINE_SUFFIX, CheckKind, Order, Request, Response, Result, Sample};
use serde::Serialize;

runner_sdk::plugin!(report, without_sample_histograms, without_steps, dry_run);

#[derive(Serialize)]
struct Data {
    /// The names of the columns.
    columns: &'static [&'static str],
    /// Each row is a list of fields.
    rows: Vec<Box<RawValue>>,
    /// Whether to start with a byte-order mark, without which Excel does not take a file for UTF-8.
    bom: bool,
}

type Sheet = (&'static [&'static str], Vec<Box<RawValue>>);

/// A row is written at once, since as a tree it takes ten times the memory.
macro_rules! row {
    ($($field:expr),* $(,)?) => { to_raw_value(&json!([$($field),*])).expect("any value can be written") };
}

fn report(request: Request) -> Result<Response<Data>> {
    let request = plugin_common::keep(request);
    let view = View::new(request, true);
    let options = Options::new(&request.options, &["rows", "bom"])?;
    let (columns, rows) = match options.text("rows")?.as_deref() {
        None if !request.analysis.series.is_empty() => series(&view),
        Some("series") => series(&view),
        Some("shifts") => shifts(&view),
        None | Some("summaries") => summaries(&view),
        Some("samples") => samples(&view),
        Some("checks") => checks(&view),
        Some("histograms") => histograms(&view),
        Some(_) => {
            return Err(
                "the option `rows` takes `summaries`, `samples`, `checks`, `histograms`, `series` or `shifts`".into()
            );
        }
    };
    let data = Data { columns, rows, bom: options.flag("bom")? };
    Ok(Response::new(data).template(include_str!("../template.j2")))
}

/// A row for each case, metric and variant.
fn summaries(view: &View) -> Sheet {
    #[rustfmt::skip]
    const COLUMNS: &[&str] = &[
        "case", "variant", "metric", "unit", "n", "median", "low", "high", "min", "max",
        "baseline", "delta", "delta-low", "delta-high", "change", "change-low", "change-high", "p", "significant",
        "verdict", "running", "missing", "run-status", "caveats", "withheld",
    ];
    let rows = view.request.analysis.summaries.iter().map(|s| {
        let c = view.comparison(&s.case, &s.metric, &s.variant);
        row![
            s.case,
            s.variant,
            s.metric,
            unit(view, &s.metric),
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
            c.map(|c| c.significant),
            c.map(|c| c.verdict),
            s.running,
            s.missing,
            view.request.record.status,
            c.map(|c| c.caveats.join(" ")),
            c.map(|c| &c.withheld),
        ]
    });
    (COLUMNS, rows.collect())
}

/// A row for each metric of each sample, in the order in which they ran.
fn samples(view: &View) -> Sheet {
    #[rustfmt::skip]
    const COLUMNS: &[&str] =
        &["case", "variant", "round", "metric", "unit", "value", "running", "missing", "run-status", "lockstep", "host"];
    let record = &view.request.record;
    // The last two columns come only with the runs that need them.
    let further = if record.hosts.is_empty() { usize::from(record.run.order == Order::Lockstep) } else { 2 };
    let columns = &COLUMNS[..COLUMNS.len() - 2 + further];
    let earlier = record.baseline.iter().flat_map(|baseline| &baseline.samples).map(|sample| (sample, BASELINE_SUFFIX));
    let mut rows = Vec::new();
    for (sample, suffix) in earlier.chain(record.samples.iter().map(|sample| (sample, ""))) {
        let measured = sample.metrics.iter().map(|(metric, value)| (metric, Some(value), None));
        let missing = sample.missing.iter().map(|(metric, reason)| (metric, None, Some(reason)));
        let variant = [&sample.variant, suffix].concat();
        rows.extend(measured.chain(missing).map(|(metric, value, reason)| {
            let (unit, running) = (unit(view, metric), sample.running.get(metric));
            let (Sample { case, round, lockstep, host, .. }, status) = (sample, record.status);
            match further {
                0 => row![case, variant, round, metric, unit, value, running, reason, status],
                1 => row![case, variant, round, metric, unit, value, running, reason, status, lockstep],
                _ => row![case, variant, round, metric, unit, value, running, reason, status, lockstep, host],
            }
        }));
    }
    (columns, rows)
}

/// A row for each check, case and variant. A status is left empty if the runner applied no check.
fn checks(view: &View) -> Sheet {
    const COLUMNS: &[&str] = &[
        "case",
        "variant",
        "metric",
        "kind",
        "unit",
        "limit",
        "value",
        "adjusted-p",
        "status",
        "reason",
        "run-status",
        "of",
        "caveats",
    ];
    let (analysis, run_status) = (&view.request.analysis, view.request.record.status);
    let rows = analysis.checks.iter().map(|c| {
        let unit = if c.kind == CheckKind::MaxRegression { "fraction" } else { unit(view, &c.metric) };
        let (status, reason) =
            (view.applies_checks().then_some(c.status), analysis.checks_error.as_ref().unwrap_or(&c.reason));
        let (p, caveats) = (c.adjusted_p, c.caveats.join(" "));
        row![c.case, c.variant, c.metric, c.kind, unit, c.limit, c.value, p, status, reason, run_status, c.of, caveats]
    });
    (COLUMNS, rows.collect())
}

/// A row for each bucket that holds a value, over all samples.
fn histograms(view: &View) -> Sheet {
    const COLUMNS: &[&str] =
        &["case", "variant", "histogram", "unit", "n", "low", "high", "count", "floor", "run-status"];
    let status = view.request.record.status;
    let rows = view.request.analysis.histograms.iter().flat_map(|h| {
        let (unit, floor) = (&h.histogram.unit, h.histogram.floor);
        let buckets = h.histogram.buckets.iter();
        buckets.map(move |b| row![h.case, h.variant, h.name, unit, h.n, b.low, b.high, b.count, floor, status])
    });
    (COLUMNS, rows.collect())
}

/// A row for each value of a history.
fn series(view: &View) -> Sheet {
    const COLUMNS: &[&str] =
        &["case", "variant", "metric", "host", "unit", "position", "label", "commit", "value", "spike"];
    let rows = view.request.analysis.series.iter().flat_map(|s| {
        s.positions.iter().zip(&s.values).map(move |(position, value)| {
            let input = view.request.record.inputs.get(*position);
            let (label, commit) = (input.map(|it| &it.label), input.and_then(|it| Some(&it.revision.as_ref()?.commit)));
            let is_spike = s.spikes.binary_search(position).is_ok();
            row![s.case, s.variant, s.metric, s.host, unit(view, &s.metric), position, label, commit, value, is_spike]
        })
    });
    (COLUMNS, rows.collect())
}

/// A row for each shift and drift of a history.
fn shifts(view: &View) -> Sheet {
    #[rustfmt::skip]
    const COLUMNS: &[&str] = &[
        "case", "variant", "metric", "host", "kind", "position", "label", "change", "low", "high", "verdict", "caveats",
    ];
    let analysis = &view.request.analysis;
    let all = analysis.shifts.iter().map(|it| (it, "shift")).chain(analysis.drifts.iter().map(|it| (it, "drift")));
    let rows = all.map(|(s, kind)| {
        let (verdict, caveats) = (s.verdict, s.caveats.join(" "));
        row![s.case, s.variant, s.metric, s.host, kind, s.position, s.label, s.change, s.low, s.high, verdict, caveats]
    });
    (COLUMNS, rows.collect())
}

fn unit<'a>(view: &View<'a>, metric: &str) -> &'a str {
    view.request.record.metrics.get(metric).map_or("", |metric| &metric.unit)
}
