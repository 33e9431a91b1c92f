//! `table`: the report for a terminal.

use plugin_common::drawn::{Drawn, draw};
use plugin_common::hot;
use plugin_common::layout::{Layout, Room, lay_out};
use plugin_common::names::{Names, count};
use plugin_common::options::Options;
use plugin_common::page::Page;
use plugin_common::probes::Probes;
use plugin_common::verdict::verdict;
use plugin_common::view::View;
use runner_sdk::{Request, Response, Result};
use serde::Serialize;

runner_sdk::plugin!(report, without_samples, dry_run);

/// The rows for each profile, unless an option says otherwise.
const FUNCTIONS: usize = 5;
/// The histograms to draw, unless an option says otherwise.
const HISTOGRAMS: usize = 3;

#[derive(Serialize)]
struct Data {
    #[serde(flatten)]
    page: Page,
    legend: Vec<String>,
    tables: Vec<Drawn>,
    missing: Vec<String>,
    probes: Vec<Drawn>,
    histograms: Vec<Drawn>,
    functions: Vec<Drawn>,
    verdict: String,
    width: usize,
}

fn report(request: Request) -> Result<Response<Data>> {
    let options =
        Options::new(&request.options, &["metrics", "harness", "sort-probes", "histograms", "functions", "width"])?;
    let (metrics, width) = (options.list("metrics")?, options.width(&request)?);
    let view = View::new(&request, options.flag("harness")?);
    let Layout { legend, tables, missing } = lay_out(&view, &metrics, Room::Terminal(width))?;
    let (names, mut page) = (Names::new(&view), Page::new(&view));
    let probes = Probes::new(&view, options.text("sort-probes")?.as_deref())?;
    let groups = probes.histograms(&view);
    let most = options.count("histograms")?.unwrap_or(if metrics.is_empty() { HISTOGRAMS } else { 0 });
    if (1..groups.len()).contains(&most) {
        let (all, more) = (groups.len(), count(groups.len() - most, "more histogram"));
        page.facts.push(format!("not shown without the option histograms={all}: {more}"));
    }
    let histograms = groups.iter().take(most).flat_map(|group| group.tables(&view, &names, width)).collect();
    let probes = if metrics.is_empty() { probes.tables(&view, &names, width) } else { Vec::new() };
    let functions = hot::tables(&request, &names, options.count("functions")?.unwrap_or(FUNCTIONS), width);
    let data = Data {
        page,
        legend,
        tables: draw(tables, request.terminal.color),
        missing,
        probes: draw(probes, request.terminal.color),
        histograms: draw(histograms, request.terminal.color),
        functions: draw(functions, request.terminal.color),
        verdict: verdict(&view, metrics.first().map(String::as_str)),
        width,
    };
    Ok(Response::new(data).template([plugin_common::TERMINAL_MACROS, include_str!("../template.j2")].concat()))
}
