//! `gobench`: the samples in Go's benchmark format, which benchstat and `runner compare` read.

mod spelling;

use std::collections::HashMap;

use plugin_common::names::line;
use plugin_common::options::{Options, require};
use plugin_common::page;
use plugin_common::view::View;
use runner_sdk::{Map, Record, Request, Response, Result, Sample};
use serde::Serialize;

use self::spelling::Spellings;

runner_sdk::plugin!(report, without_sample_histograms, without_steps, dry_run);

#[derive(Serialize)]
struct Data {
    /// How the run ended, the metrics that are missing or multiplexed, and each variant's caveats.
    comments: Vec<String>,
    /// The first configuration lines.
    config: Map<String>,
    /// What follows the word `Unit` on each such line.
    units: Vec<String>,
    /// The results.
    blocks: Vec<Block>,
}

/// Results that follow the same configuration lines.
#[derive(Serialize)]
struct Block {
    /// The configuration that changes here.
    config: Map<String>,
    /// A line for each sample. A case's name gets a capital and `_` for spaces, and `#01` if it would then clash.
    /// `sec/op` is written as `ns/op`, and `B/s` as `MB/s`. The samples of `--baseline` are left out.
    lines: Vec<String>,
}

fn report(request: Request) -> Result<Response<Data>> {
    let request = plugin_common::keep(request);
    let options = Options::new(&request.options, &["variant", "harness"])?;
    let view = View::new(request, options.flag("harness")?);
    let record = &request.record;
    let mut series: HashMap<(&str, &str), Vec<&Sample>> = HashMap::new();
    for sample in &record.samples {
        series.entry((&sample.case, &sample.variant)).or_default().push(sample);
    }
    let mut cases_of = Map::<Vec<_>>::new();
    for case in &view.cases {
        for variant in &case.variants {
            if let Some(samples) = series.get(&(&*case.case, &**variant)) {
                cases_of.entry(variant.clone()).or_default().push((case, samples));
            }
        }
    }
    let only = options.text("variant")?;
    if let Some(only) = &only {
        require("variant", only, &Vec::from_iter(cases_of.keys().map(String::as_str)))?;
        cases_of.retain(|variant, _| variant == only);
    }

    let spellings = Spellings::new(&view);
    let mut blocks: Vec<Block> = Vec::new();
    let mut package = "";
    for (variant, cases) in &cases_of {
        let mut config = Map::new();
        // benchstat would take files that differ in `variant` for different experiments, and not compare them.
        if only.is_none() {
            config.insert("variant".to_owned(), spellings.variant(variant));
        }
        for (case, samples) in cases {
            let own_package = view.listed(&case.case).and_then(|case| case.package.as_deref()).unwrap_or_default();
            if std::mem::replace(&mut package, own_package) != own_package {
                config.insert("pkg".to_owned(), line(own_package));
            }
            let ops = view.ops(&case.case, variant);
            // Readers would pool a metric's values from the two kinds of round.
            let is_lockstep = |metric: &String| view.summary(&case.case, metric, variant).is_some_and(|it| it.lockstep);
            let (in_lockstep, others): (Vec<_>, Vec<_>) = case.metrics.iter().cloned().partition(is_lockstep);
            let lines = samples
                .iter()
                .filter_map(|it| spellings.result(it, if it.lockstep { &in_lockstep } else { &others }, ops));
            match blocks.last_mut() {
                Some(block) if config.is_empty() => block.lines.extend(lines),
                _ => blocks.push(Block { config: std::mem::take(&mut config), lines: lines.collect() }),
            }
        }
    }
    let data = Data { comments: comments(&view), config: config(record), units: spellings.units(&view), blocks };
    Ok(Response::new(data).template(include_str!("../template.j2")))
}

/// What the format has no place for. Its readers skip these lines.
fn comments(view: &View) -> Vec<String> {
    let summaries = view.request.analysis.summaries.iter();
    let gaps = summaries.flat_map(|s| {
        let scaled = s.running.filter(|share| *share < 1.0).map(|_| "multiplexed, and so scaled up".to_owned());
        let missing = s.missing.as_ref().map(|reason| format!("missing: {reason}"));
        missing.into_iter().chain(scaled).map(|what| (line(&format!("{} is {what}", s.metric)), ()))
    });
    let empty = view.cases.is_empty().then(|| "Nothing was measured.".to_owned());
    let caveats = view.request.analysis.comparisons.iter().flat_map(|it| {
        it.caveats
            .iter()
            .map(|kind| (line(&format!("caveat on {} in {}: {}", it.variant, it.case, view.caveat(kind))), ()))
    });
    let remarks = Map::from_iter(gaps.chain(caveats)).into_keys();
    page::notice(&view.request.record).into_iter().chain(empty).chain(remarks).collect()
}

fn config(record: &Record) -> Map<String> {
    let mut config = Map::new();
    if let Some(arch) = record.host.arch.as_deref() {
        let arch = [("x86_64", "amd64"), ("aarch64", "arm64")]
            .iter()
            .find(|(ours, _)| *ours == arch)
            .map_or(arch, |pair| pair.1);
        config.extend([("goos".to_owned(), "linux".to_owned()), ("goarch".to_owned(), line(arch))]);
    }
    config.extend(record.host.cpu.iter().map(|cpu| ("cpu".to_owned(), line(cpu))));
    let inherited = page::config(record).into_iter().filter(|(key, _)| !matches!(key.as_str(), "pkg" | "variant"));
    config.extend(inherited.map(|(key, value)| (line(key), line(value))));
    config
}
