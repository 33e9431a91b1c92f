//! `html`: the whole record as one page that needs no network. Charts are drawn here, so it reads without its script.

mod about;
mod axis;
mod changes;
mod histograms;
mod history;
mod samples;

use plugin_common::flames::{self, Graph};
use plugin_common::names::{Names, count, line};
use plugin_common::options::Options;
use plugin_common::page::Page;
use plugin_common::probes::Probes;
use plugin_common::table::Table;
use plugin_common::verdict::{caveats, verdict};
use plugin_common::view::{self, View};
use plugin_common::why::{self, Tabulated, Why};
use plugin_common::{hot, layout, profiles, syscalls};
use runner_sdk::{CaseLayout, CheckStatus, Request, Response, Result};
use serde::Serialize;

runner_sdk::plugin!(report, without_sample_histograms, without_unordered_steps, dry_run);

/// The rows for each profile, unless an option says otherwise.
const FUNCTIONS: usize = 10;
/// A width that no table reaches, since a page can scroll one sideways.
const UNLIMITED: usize = 100_000;
/// The pixels of a flame graph where no script fits it to the window.
const PANEL: usize = 600;
const MOST_GRAPHS: usize = 24;
const MOST_FRAMES: usize = 10_000;

/// Places are in percent of an axis. Paths and points are SVG's, in a box 1000 wide.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Data {
    #[serde(flatten)]
    page: Page,
    /// The verdict, in one sentence.
    verdict: String,
    /// What else bears on the verdict.
    caveats: Vec<String>,
    /// Why each variant differs from its baseline.
    explanations: Vec<Tabulated>,
    /// The worst status of any check that is applied.
    gate: Option<CheckStatus>,
    /// What each number that stands for a long name means, as `[1] name`.
    legend: Vec<String>,
    /// What `runner history` found.
    history: Option<history::History>,
    /// A table for each metric. A lone case has one for its main metric and one for the others, and a history none.
    changes: Vec<changes::Sheet>,
    /// The samples of each case.
    samples: Vec<samples::Case>,
    /// The tables of probes.
    probes: Vec<Table>,
    /// The probes' histograms.
    histograms: Vec<histograms::Chart>,
    /// The flame graphs, with their tables.
    profiles: Vec<Profile>,
    /// The tables of system calls.
    syscalls: Vec<Table>,
    /// The metrics that were not measured, with the reasons.
    missing: Vec<String>,
    /// What ran, and where.
    about: about::About,
    /// What did not fit.
    left_out: LeftOut,
    /// A frame's height in pixels.
    row: usize,
    /// The CSS of the built-in template.
    style: String,
    /// Its JavaScript.
    script: String,
}

/// One diagnostic of one case.
#[derive(Serialize)]
struct Profile {
    #[serde(flatten)]
    graph: Graph,
    /// The functions that changed most, or the hottest of a lone variant, by own and by inclusive value.
    functions: Vec<Table>,
}

/// For each section, a sentence on what would have made the file too large.
#[derive(Default, Serialize)]
struct LeftOut {
    /// Main metrics always get their tables, and others up to 2,500 rows in all.
    changes: Option<String>,
    /// There are 1,500 lanes at most, or 500 with other metrics than the main one.
    samples: Option<String>,
    /// There are 100 at most.
    histograms: Option<String>,
    /// There are 24 at most, with 10,000 frames.
    profiles: Option<String>,
}

/// What the sections are made from.
struct Source<'a> {
    view: &'a View<'a>,
    names: Names,
    /// The metrics that the option names. With none, all are shown.
    chosen: Vec<String>,
}

fn report(request: Request) -> Result<Response<Data>> {
    let request = plugin_common::keep(request);
    let options = Options::new(&request.options, &["metrics", "harness", "functions", "syscalls", "title"])?;
    let view = View::new(request, options.flag("harness")?);
    let chosen = options.list("metrics")?;
    view.require_metrics(&chosen)?;
    let source = Source { view: &view, names: Names::new(&view), chosen };
    let Source { names, chosen, .. } = &source;
    let (page, probes) = (Page::new(&view), Probes::new(&view, None)?);
    let mut left_out = LeftOut::default();
    let history = history::History::new(&source);
    let extra = |text| if history.is_some() { text } else { "" };
    let (style, script) = (extra(include_str!("../history.css")), extra(include_str!("../history.js")));
    let metric = chosen.first().map(String::as_str);
    let verdict = verdict(&view, metric);
    let data = Data {
        page: Page { title: options.text("title")?.map_or(page.title, |title| line(&title)), ..page },
        caveats: caveats(&view, metric, &verdict),
        verdict,
        explanations: why::all(&view).into_iter().map(Why::tabulated).collect(),
        gate: gate(&view),
        legend: names.legend(),
        changes: if history.is_some() { Vec::new() } else { changes::sheets(&source, &mut left_out.changes) },
        samples: if history.is_some() { Vec::new() } else { samples::cases(&source, &mut left_out.samples) },
        history,
        probes: probes.tables(&view, names, UNLIMITED),
        histograms: histograms::charts(&source, &probes.histograms(&view), &mut left_out.histograms),
        profiles: graphs(&source, options.count("functions")?.unwrap_or(FUNCTIONS), &mut left_out.profiles),
        syscalls: syscalls::tables(request, names, options.count("syscalls")?.unwrap_or(usize::MAX), UNLIMITED),
        missing: layout::missing(&view, chosen),
        about: about::About::new(&source),
        left_out,
        row: flames::ROW,
        style: [include_str!("../style.css"), flames::STYLE, style].concat(),
        script: [flames::SCRIPT, include_str!("../script.js"), script].concat(),
    };
    let template =
        [flames::MACROS, include_str!("../parts.j2"), include_str!("../history.j2"), include_str!("../template.j2")];
    Ok(Response::new(data).template(template.concat()))
}

fn gate(view: &View) -> Option<CheckStatus> {
    let occurs = |status: &CheckStatus| view.request.analysis.checks.iter().any(|check| check.status == *status);
    let worst = [CheckStatus::Fail, CheckStatus::Inconclusive, CheckStatus::Pass].into_iter().find(occurs);
    worst.filter(|_| view.applies_checks())
}

fn graphs(source: &Source, functions: usize, left_out: &mut Option<String>) -> Vec<Profile> {
    let mut groups = profiles::groups(&source.view.request.profiles);
    if groups.len() > MOST_GRAPHS {
        let more = count(groups.len() - MOST_GRAPHS, "more profile");
        *left_out = Some(format!("{more}; the plugins flamegraph and table show them"));
        groups.truncate(MOST_GRAPHS);
    }
    let most_frames = MOST_FRAMES / groups.iter().map(Vec::len).sum::<usize>().max(1);
    let profile = |group: &Vec<_>| Profile {
        graph: Graph::new(group, false, most_frames, if group.len() == 1 { 2 * PANEL } else { PANEL }),
        functions: hot::of_group(group, &source.names, functions),
    };
    groups.iter().map(profile).collect()
}

impl<'a> Source<'a> {
    /// The metrics of a case that are shown and have a value, with the one that the verdict speaks of first.
    fn metrics(&self, case: &'a CaseLayout) -> Vec<&str> {
        let all = if self.chosen.is_empty() { &case.metrics } else { &self.chosen };
        let is_left_out = |metric: &str| self.chosen.is_empty() && self.view.is_below_ticks(case, metric);
        view::distinct(all.iter().map(String::as_str).filter(|it| self.view.is_measured(case, it) && !is_left_out(it)))
    }
}

/// The number of a variant's colour. It only helps the eye along, since every chart names its variants.
fn hue(position: usize) -> usize {
    if position == 0 { 0 } else { 1 + (position - 1) % 5 }
}
