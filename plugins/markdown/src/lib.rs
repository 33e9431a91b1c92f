//! `markdown`: a report for a pull request comment, with the verdict first and the detail folded away.

mod budget;

use plugin_common::details::Details;
use plugin_common::drawn::draw;
use plugin_common::history::{self, Moves};
use plugin_common::layout::{Layout, Room, lay_out};
use plugin_common::names::{count, line};
use plugin_common::options::Options;
use plugin_common::page::{self, Check, Page};
use plugin_common::table::{Table, Tone};
use plugin_common::verdict::verdict;
use plugin_common::view::View;
use plugin_common::why::{self, Tabulated, Why};
use runner_sdk::{CheckStatus, Request, Response, Result};
use serde::Serialize;

use self::budget::Budget;

runner_sdk::plugin!(report, without_samples, without_unordered_steps, dry_run);

const OPTIONS: &[&str] =
    &["metrics", "harness", "sort-probes", "histograms", "functions", "syscalls", "title", "max-length"];

/// The most that GitHub takes in a comment.
const MAX_LENGTH: usize = 65_536;
/// Enough for the template's own words, with the verdict and a few rows.
const LEAST_LENGTH: usize = 4_000;
/// The rows of a table that are not folded away.
const OPEN_ROWS: usize = 30;
const MOST_EXPLANATIONS: usize = 10;
const MOST_CHECKS: usize = 20;
const MOST_WARNINGS: usize = 50;

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Data {
    #[serde(flatten)]
    page: Page,
    /// The verdict, in one sentence.
    verdict: String,
    /// Why each variant differs from its baseline, for up to 10.
    explanations: Vec<Tabulated>,
    /// For a history, each place at which series moved, the latest first.
    moves: Vec<Moves>,
    /// What each number that stands for a long name means, as `[1] name`.
    legend: Vec<String>,
    /// The tables that are not folded away.
    tables: Vec<Table>,
    /// The metrics that were not measured, with the reasons.
    missing: Vec<String>,
    /// What is folded away.
    folds: Vec<Fold>,
    /// The warnings with their advice, since the reader of a comment never sees standard error. After 50, a
    /// last entry counts the others.
    warnings: Vec<String>,
    /// Whether something was left out for want of room.
    shortened: bool,
}

#[derive(Serialize)]
struct Fold {
    /// Its title, which counts the changes in it.
    title: String,
    /// Its tables.
    tables: Vec<Table>,
    /// Text for a font of fixed width.
    lines: Vec<String>,
}

fn report(request: Request) -> Result<Response<Data>> {
    let request = plugin_common::keep(request);
    let options = Options::new(&request.options, OPTIONS)?;
    let metrics = options.list("metrics")?;
    let mut budget = match options.count("max-length")?.unwrap_or(MAX_LENGTH) {
        length @ LEAST_LENGTH.. => Budget::new(length),
        _ => return Err(format!("the option `max-length` takes a number of characters from {LEAST_LENGTH}").into()),
    };
    let view = View::new(request, options.flag("harness")?);
    let Layout { legend, tables, missing } = match history::is_history(&view) {
        true => history::lay_out(&view, &metrics, Room::Page.columns())?,
        false => lay_out(&view, &metrics, Room::Page)?,
    };
    let Details { probes, histograms, functions, syscalls, fact } =
        Details::new(&view, &options, Room::Page.columns())?;
    let mut page = Page::new(&view);
    page.facts.extend(fact);

    // What comes first here gets its room first.
    let verdict = budget.text(&verdict(&view, metrics.first().map(String::as_str)));
    let page = Page {
        title: budget.text(&options.text("title")?.map_or(page.title, |title| line(&title))),
        notice: page.notice.map(|notice| budget.text(&notice)),
        findings: budget.list(page.findings, usize::MAX),
        checks: checks(page.checks, &mut budget),
        description: page.description.map(|description| budget.text(&description)),
        facts: budget.list(page.facts, usize::MAX),
        hints: budget.list(page.hints, usize::MAX),
    };
    let explanations = budget.explanations(why::all(&view).into_iter().map(Why::tabulated), MOST_EXPLANATIONS);
    let moves = budget.moves(history::moves(&view, &metrics).into_iter().rev());
    let (legend, missing) = (budget.list(legend, usize::MAX), budget.list(missing, usize::MAX));
    let warnings = budget.list(page::warnings(&view), MOST_WARNINGS);
    let is_history = history::is_history(&view);
    let (main, others): (Vec<Table>, Vec<Table>) = tables.into_iter().partition(|table| table.main && !is_history);
    let open: Vec<Table> = main.into_iter().chain(probes).collect();
    let long = open.iter().filter(|table| table.rows.len() > OPEN_ROWS).cloned().collect();
    let tables = budget.tables(open, OPEN_ROWS);

    let mut folds = Vec::new();
    let rest = if is_history { "Series" } else { "Other metrics" };
    for (title, tables) in [("Functions", functions), ("System calls", syscalls), (rest, others), ("More rows", long)] {
        let title = format!("{title}{}", tally(&tables));
        folds.push(Fold { title, tables: budget.tables(tables, usize::MAX), lines: Vec::new() });
    }
    let drawn = draw(histograms, false, usize::MAX).into_iter().map(|drawn| {
        // The last line break leaves an empty line before the next histogram.
        String::from_iter(drawn.spans.into_iter().map(|span| span.text)).split('\n').map(str::to_owned).collect()
    });
    folds.insert(0, Fold { title: "Histograms".to_owned(), tables: Vec::new(), lines: budget.blocks(drawn) });
    folds.retain(|fold| !fold.tables.is_empty() || !fold.lines.is_empty());

    let data = Data {
        page,
        verdict,
        explanations,
        moves,
        legend,
        tables,
        missing,
        folds,
        warnings,
        shortened: budget.ran_short,
    };
    Ok(Response::new(data).template(include_str!("../template.j2")))
}

/// Those that find no room are counted.
fn checks(checks: Vec<Check>, budget: &mut Budget) -> Vec<Check> {
    let mut listed = Vec::new();
    for status in [CheckStatus::Fail, CheckStatus::Inconclusive, CheckStatus::Pass] {
        let texts = checks.iter().filter(|check| check.status == status).map(|check| check.text.clone());
        listed.extend(budget.list(texts.collect(), MOST_CHECKS).into_iter().map(|text| Check { status, text }));
    }
    listed
}

/// `: 1 change for the worse, 2 for the better`, so that a fold hides no finding.
fn tally(tables: &[Table]) -> String {
    let cells = || tables.iter().flat_map(|table| &table.rows).flat_map(|row| &row.cells).filter(|it| !it.repeats);
    match [Tone::Worse, Tone::Better].map(|tone| cells().filter(|it| it.tone == tone).count()) {
        [0, 0] => String::new(),
        [0, better] => format!(": {} for the better", count(better, "change")),
        [worse, 0] => format!(": {} for the worse", count(worse, "change")),
        [worse, better] => format!(": {} for the worse, {better} for the better", count(worse, "change")),
    }
}
