//! `flamegraph`: the profiles of a record as one SVG file, with the variants of each on one scale.

use plugin_common::flames::{self, Key, Panel, ROW};
use plugin_common::names::{self, line};
use plugin_common::options::{Options, require};
use plugin_common::page::notice;
use plugin_common::profiles::{self, Summed};
use plugin_common::view::distinct;
use runner_sdk::{Profile, Request, Response, Result};
use serde::Serialize;

runner_sdk::plugin!(report, without_samples, without_steps, dry_run);

// In pixels. The script reads what it needs from the picture.
/// What a viewer that runs no script is taken to have.
const WIDTH: usize = 1160;
const GUTTER: usize = 24;
const TOP: usize = 84;
const HEADING: usize = 56;
const CAPTION: usize = 50;
const GAP: usize = 14;
/// More frames than this make a browser slow.
const MOST_FRAMES: usize = 30_000;

#[derive(Serialize)]
struct Data {
    /// The scenario's name.
    title: String,
    /// Why the record is not complete, the scenario's description, and the host's processor.
    subtitle: String,
    /// The picture's height in pixels.
    height: usize,
    /// A frame's height in pixels.
    row: usize,
    /// The pixels between two panels.
    gutter: usize,
    /// One for each case and profile.
    graphs: Vec<Graph>,
    /// The CSS of the built-in template.
    style: String,
    /// Its JavaScript.
    script: String,
}

/// One diagnostic of one case.
#[derive(Serialize)]
struct Graph {
    /// The case and the diagnostic.
    title: String,
    /// Its top, in pixels.
    y: usize,
    /// Whether the colours show changes.
    differential: bool,
    /// What the colours mean.
    legend: Vec<Placed<Key>>,
    /// Why the variants are not compared, and how large the frames are that are left out. It may be empty.
    note: String,
    /// The panels, two abreast, so that the rows of their frames line up.
    bands: Vec<Vec<Placed<Panel>>>,
}

#[derive(Serialize)]
struct Placed<T> {
    /// Its left edge, in pixels.
    x: usize,
    /// Its top, in pixels. An entry of a legend has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    y: Option<usize>,
    #[serde(flatten)]
    item: T,
}

fn report(request: Request) -> Result<Response<Data>> {
    let options = Options::new(&request.options, &["cases", "variants", "diagnostics", "plain"])?;
    let is_plain = options.flag("plain")?;
    let groups = profiles::groups(chosen(&request, &options)?);
    // The dry run has no record, and only tries the options.
    if groups.is_empty() && !request.analysis.cases.is_empty() {
        return Err(
            "the record has no profile to draw; a scenario gets one with `diagnostics: {hot: {type: cpu}}`".into()
        );
    }
    let most_frames = MOST_FRAMES / groups.iter().map(Vec::len).sum::<usize>().max(1);
    let mut height = TOP;
    let graphs = groups.iter().map(|group| graph(group, is_plain, most_frames, &mut height)).collect();
    let (scenario, host) = (&request.record.scenario, &request.record.host);
    let facts = [notice(&request.record), scenario.description.clone(), host.cpu.clone()];
    let data = Data {
        title: line(&scenario.name),
        subtitle: line(&facts.iter().flatten().map(|fact| fact.trim()).collect::<Vec<_>>().join("  ·  ")),
        height,
        row: ROW,
        gutter: GUTTER,
        graphs,
        style: [include_str!("../style.css"), flames::STYLE].concat(),
        script: [flames::SCRIPT, include_str!("../script.js")].concat(),
    };
    Ok(Response::new(data).template([flames::MACROS, include_str!("../template.j2")].concat()))
}

/// The profiles that the options name, in the order in which they name them.
fn chosen<'a>(request: &'a Request, options: &Options) -> Result<Vec<&'a Profile>> {
    let mut profiles = Vec::from_iter(&request.profiles);
    let mut narrow = |option: &str, kind: &str, name: fn(&Profile) -> &str| -> Result<()> {
        let wanted = options.list(option)?;
        let known = distinct(profiles.iter().map(|profile| name(profile)));
        wanted.iter().try_for_each(|typed| require(kind, typed, &known))?;
        let position = |profile: &&Profile| wanted.iter().position(|typed| typed == name(profile));
        profiles.retain(|profile| wanted.is_empty() || position(profile).is_some());
        profiles.sort_by_key(position);
        Ok(())
    };
    narrow("variants", "profile of the variant", |profile| &profile.variant)?;
    narrow("diagnostics", "profile named", |profile| &profile.name)?;
    narrow("cases", "profile of the case", |profile| &profile.case)?;
    Ok(profiles)
}

/// Lays a graph out from `bottom` down, and moves that below it.
fn graph(group: &[Summed], is_plain: bool, most_frames: usize, bottom: &mut usize) -> Graph {
    let width = if group.len() == 1 { WIDTH } else { (WIDTH - GUTTER) / 2 };
    let flames::Graph { title, differential, legend, note, panels } =
        flames::Graph::new(group, is_plain, most_frames, width);
    let y = *bottom;
    *bottom += HEADING;
    let (mut panels, mut bands) = (panels.into_iter().peekable(), Vec::new());
    while panels.peek().is_some() {
        let place = |(x, item)| Placed { x, y: Some(*bottom + CAPTION), item };
        let band: Vec<Placed<Panel>> = [0, width + GUTTER].into_iter().zip(&mut panels).map(place).collect();
        *bottom += CAPTION + band.iter().map(|panel| panel.item.rows).max().unwrap_or(0) * ROW + GAP;
        bands.push(band);
    }
    let mut x = 0;
    let place = |item: Key| {
        let next = x + 44 + names::width(&item.text) * 13 / 2;
        Placed { x: std::mem::replace(&mut x, next), y: None, item }
    };
    Graph { title, y, differential, legend: legend.into_iter().map(place).collect(), note, bands }
}
