//! `table`: the report for a terminal.

use plugin_common::details::Details;
use plugin_common::drawn::{Drawn, draw, draw_why};
use plugin_common::layout::{Layout, Room, lay_out};
use plugin_common::options::Options;
use plugin_common::page::Page;
use plugin_common::verdict::{caveats, verdict};
use plugin_common::view::View;
use plugin_common::{history, why};
use runner_sdk::{Request, Response, Result};
use serde::Serialize;

runner_sdk::plugin!(report, without_samples, without_unordered_steps, dry_run);

const OPTIONS: &[&str] = &["metrics", "harness", "sort-probes", "histograms", "functions", "syscalls", "width"];

/// It is text that is ready to print. For the numbers, use a template with no plugin.
#[derive(Serialize)]
struct Data {
    #[serde(flatten)]
    page: Page,
    /// What each number that stands for a long name means, as `[1] name`.
    legend: Vec<String>,
    /// The tables of metrics, or for a history of series.
    tables: Vec<Drawn>,
    /// The tables of probes.
    probes: Vec<Drawn>,
    /// The probes' histograms.
    histograms: Vec<Drawn>,
    /// The tables of profiles.
    functions: Vec<Drawn>,
    /// The tables of system calls.
    syscalls: Vec<Drawn>,
    /// The metrics that were not measured, with the reasons.
    missing: Vec<String>,
    /// The verdict, in one sentence.
    verdict: String,
    /// What else bears on the verdict.
    caveats: Vec<String>,
    /// Whether a terminal shows warnings above the report.
    warned: bool,
    /// Why each variant differs from its baseline.
    explanations: Vec<Drawn>,
    /// For a history, each place at which series moved.
    moves: Vec<Moves>,
    /// The columns to fit.
    width: usize,
}

#[derive(Serialize)]
struct Moves {
    /// A row for each series that moved there.
    table: Drawn,
    /// Up to three commands that would confirm the largest moves.
    commands: Vec<String>,
}

fn report(request: Request) -> Result<Response<Data>> {
    let request = plugin_common::keep(request);
    let options = Options::new(&request.options, OPTIONS)?;
    let (metrics, width) = (options.list("metrics")?, options.width(request)?);
    let view = View::new(request, options.flag("harness")?);
    let Layout { legend, tables, missing } = match history::is_history(&view) {
        true => history::lay_out(&view, &metrics, width)?,
        false => lay_out(&view, &metrics, Room::Terminal(width))?,
    };
    let moves = history::moves(&view, &metrics).into_iter().map(|history::Moves { table, commands }| Moves {
        table: draw(vec![table.narrowed(width)], request.terminal.color, width).remove(0),
        commands,
    });
    let moves = moves.collect();
    let Details { probes, histograms, functions, syscalls, fact } = Details::new(&view, &options, width)?;
    let [tables, probes, histograms, functions, syscalls] =
        [tables, probes, histograms, functions, syscalls].map(|tables| draw(tables, request.terminal.color, width));
    let mut page = Page::new(&view);
    page.facts.extend(fact);
    let verdict = verdict(&view, metrics.first().map(String::as_str));
    let caveats = caveats(&view, metrics.first().map(String::as_str), &verdict);
    let has_warnings = !(request.record.warnings.is_empty() && request.analysis.warnings.is_empty());
    let warned = has_warnings && request.terminal.width.is_some();
    let explanations = why::all(&view).iter().map(|why| draw_why(why, request.terminal.color, width)).collect();
    let data = Data {
        page,
        legend,
        tables,
        probes,
        histograms,
        functions,
        syscalls,
        missing,
        verdict,
        caveats,
        warned,
        explanations,
        moves,
        width,
    };
    Ok(Response::new(data).template([plugin_common::TERMINAL_MACROS, include_str!("../template.j2")].concat()))
}
