//! `overhead`: what each variant adds to one operation, against the baseline and against the variant before it.

mod draw;

use plugin_common::drawn::{self, Drawn};
use plugin_common::options::Options;
use plugin_common::page::Page;
use plugin_common::view::{self, View};
use runner_sdk::{Comparison, Request, Response, Result, SEC_PER_OP, Summary};
use serde::Serialize;

runner_sdk::plugin!(report, without_samples, dry_run);

#[derive(Serialize)]
struct Data<'a> {
    #[serde(flatten)]
    page: Page,
    /// The numbers of each table.
    cases: Vec<Case<'a>>,
    /// A table for each case.
    tables: Vec<Drawn>,
    /// How to read the tables.
    explanation: String,
    /// The columns to fit.
    width: usize,
}

#[derive(Serialize)]
struct Case<'a> {
    /// The case's name.
    case: &'a str,
    /// Its main metric.
    metric: &'a str,
    /// That metric's unit. It is empty if it would only repeat the name of the metric.
    unit: &'a str,
    /// A row for each variant.
    rows: Vec<Row<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Row<'a> {
    /// The variant's name.
    variant: &'a str,
    /// The operations in one execution, if the metric is `sec/op`.
    ops: Option<u64>,
    /// The seconds that they take together: `ops` times the median.
    total: Option<f64>,
    /// Its median.
    summary: Option<&'a Summary>,
    /// How it differs from the baseline.
    to_baseline: Option<&'a Comparison>,
    /// How it differs from the variant before it.
    to_previous: Option<&'a Comparison>,
}

fn report(request: Request) -> Result<Response<Data<'static>>> {
    let request = plugin_common::keep(request);
    let options = Options::new(&request.options, &["harness", "width"])?;
    let width = options.width(request)?;
    let view = View::new(request, options.flag("harness")?);
    let cases = cases(&view);
    let data = Data {
        page: Page::new(&view),
        tables: drawn::draw(
            cases.iter().map(|case| draw::table(&view, case, width)).collect(),
            request.terminal.color,
            width,
        ),
        explanation: draw::explanation(&cases),
        cases,
        width,
    };
    Ok(Response::new(data).template([plugin_common::TERMINAL_MACROS, include_str!("../template.j2")].concat()))
}

fn cases<'a>(view: &View<'a>) -> Vec<Case<'a>> {
    let steps = view::index(&view.request.analysis.steps);
    let cases = view.cases.iter().map(|layout| {
        let (case, metric) = (&*layout.case, &*layout.main_metric);
        let rows = layout.variants.iter().map(|variant| {
            let summary = view.summary(case, metric, variant);
            let ops = view.ops(case, variant).filter(|_| metric == SEC_PER_OP);
            let total = summary.and_then(|summary| Some(summary.median? * ops? as f64));
            Row {
                variant,
                ops,
                total: total.filter(|total| total.is_finite()),
                summary,
                to_baseline: view.comparison(case, metric, variant),
                to_previous: steps.get(case, metric, variant),
            }
        });
        Case { case, metric, unit: view.unit(metric), rows: rows.collect() }
    });
    cases.collect()
}
