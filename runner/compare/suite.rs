//! Makes a record of what a parser plugin reads. Each process that measured a benchmark gives one sample.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::Result;

use super::spec::Spec;
use super::{LoadedInput, Options};
use crate::analysis::LEFT_OUT;
use crate::format::{
    Case, InputFormat, Map, Order, ParserFile, ParserResult, Record, Sample, Variant, WALL_TIME, Warning, WarningKind,
};
use crate::parser::{Suite, files};
use crate::plan::{AUTO, ParserSpec};
use crate::problem::Problem;

/// The case of the results that have no name.
const UNNAMED: &str = "benchmark";
/// The files that criterion keeps for one benchmark. None of them tells enough alone.
const OF_CRITERION: [&str; 3] = ["benchmark.json", "estimates.json", "sample.json"];

/// One input that a parser has read.
pub struct Parsed {
    pub record: Record,
    pub format: InputFormat,
    pub config: Map<String>,
}

/// The folder that a parser is to be given for a path.
pub fn folder<'p>(path: &'p Path, options: &Options) -> Option<&'p Path> {
    let is_of_criterion = options.parser.as_ref().is_none_or(|parser| parser.plugin.is_none())
        && OF_CRITERION.contains(&&*files::name(path))
        && OF_CRITERION.iter().all(|name| path.with_file_name(name).is_file());
    let parent = path.parent().map(|it| if it.as_os_str().is_empty() { Path::new(".") } else { it });
    if is_of_criterion { parent } else { Some(path).filter(|path| path.is_dir()) }
}

/// There is nothing if the files are in no known format. After a folder, `#NAME` picks one of criterion's baselines.
pub fn read(spec: &Spec, files: Vec<ParserFile>, options: &Options) -> Result<Option<Parsed>> {
    let mut parser = options.parser.clone().unwrap_or_else(|| ParserSpec::built_in(AUTO));
    let baseline = spec.variant.as_ref().filter(|_| parser.plugin.is_none() && Path::new(&spec.path).is_dir());
    parser.options.extend(baseline.map(|name| ("baseline".to_owned(), name.as_str().into())));
    let Some(suite) = options.parsers.read(&parser, &spec.path, files)? else {
        return match parser.format() {
            Some(AUTO) | None => Ok(None),
            Some(format) => Err(Problem::input(format!("{} has no results in the format `{format}`", spec.path))
                .help("leave out `--parser`, so that the content decides")
                .into()),
        };
    };
    let record = record(&suite, baseline.map_or("default", String::as_str));
    let format = InputFormat::Other(suite.format.or(parser.plugin).unwrap_or_default());
    Ok(Some(Parsed { record, format, config: suite.config }))
}

/// Warns of the first parsed input whose machine or runtime is not that of the first.
pub fn differing_config(inputs: &[LoadedInput], ignored: &[String]) -> Option<Warning> {
    let mut parsed = inputs.iter().map(|input| &input.info).filter(|info| info.format.is_parsed());
    let first = parsed.next()?;
    parsed.find_map(|other| {
        let stated = first.config.iter().filter_map(|(key, ours)| Some((key, ours, other.config.get(key)?)));
        let found = Vec::from_iter(stated.filter(|(key, ours, theirs)| ours != theirs && !ignored.contains(key)));
        let key = found.first()?.0;
        let shown = Vec::from_iter(found.iter().map(|(key, a, b)| format!("{key} `{a}` against `{b}`"))).join(", ");
        let message = format!("{} and {} differ in their configuration: {shown}", first.label, other.label);
        let advice = format!("if that is the change under test, `--ignore {key}` says so");
        Some(Warning::new(WarningKind::ConfigDiffers, message).advice(advice))
    })
}

/// Only a harness's own samples show the executions that lack a benchmark. This gives the benchmark a missing sample for
/// each, where the harness has none of `metrics` and so will lose its samples.
pub fn list_gaps(record: &mut Record, metrics: &[String]) {
    let mut by_case = HashMap::<&str, Vec<&Sample>>::new();
    record.samples.iter().for_each(|sample| by_case.entry(&sample.case).or_default().push(sample));
    let mut gaps = Vec::new();
    for case in &record.cases {
        let samples_of = |name: &str| by_case.get(name).map_or(&[][..], Vec::as_slice);
        let (own, processes) = (samples_of(&case.name), case.parent.as_deref().map_or(&[][..], samples_of));
        if processes.iter().any(|process| metrics.iter().any(|name| process.metrics.contains_key(name))) {
            continue;
        }
        let given = HashSet::<_>::from_iter(own.iter().map(|sample| (&sample.variant, sample.round)));
        let owed = Vec::from_iter(metrics.iter().filter(|name| own.iter().any(|it| it.metrics.contains_key(*name))));
        // One that has no time and has not failed was paused.
        let counted = processes.iter().filter(|it| it.is_lost() || it.metrics.contains_key(WALL_TIME));
        gaps.extend(counted.filter(|it| !given.contains(&(&it.variant, it.round))).filter_map(|process| {
            let has_any = own.iter().any(|sample| sample.variant == process.variant);
            let why = process.failure.as_deref().filter(|_| process.is_lost()).unwrap_or(LEFT_OUT);
            let missing = owed.iter().map(|name| ((*name).clone(), why.to_owned())).collect();
            let (case, variant) = (case.name.clone(), process.variant.clone());
            has_any.then_some(Sample { case, variant, round: process.round, missing, ..Sample::default() })
        }));
    }
    record.samples.extend(gaps);
}

fn record(suite: &Suite, variant: &str) -> Record {
    let mut record = Record { metrics: suite.metrics.clone(), ..Record::default() };
    record.run.order = Order::Sequential;
    record.warnings.extend(suite.warnings.iter().map(|message| Warning::new(WarningKind::Parser, message)));
    let (mut of_one_process, mut has_several) = (Vec::new(), false);
    for (name, processes) in suite.by_process() {
        let name = name.unwrap_or(UNNAMED);
        let is_noisy = |process: &&ParserResult| process.metrics.keys().any(|name| !suite.metrics[name].exact);
        match processes.iter().filter(is_noisy).count() {
            0 => {}
            1 => of_one_process.push(name),
            _ => has_several = true,
        }
        record.samples.extend(processes.into_iter().zip(0..).map(|(process, round)| Sample {
            case: name.to_owned(),
            variant: variant.to_owned(),
            round,
            metrics: process.metrics,
            missing: process.missing,
            ..Sample::default()
        }));
        let variants = vec![Variant { name: variant.to_owned(), ..Variant::default() }];
        record.cases.push(Case { name: name.to_owned(), format: suite.format.clone(), variants, ..Case::default() });
    }
    if has_several {
        record.warnings.extend(of_one_process.into_iter().map(|name| one_process(Some(name))));
    } else if !of_one_process.is_empty() {
        record.warnings.push(one_process(None));
    }
    record
}

fn one_process(case: Option<&str>) -> Warning {
    let subject = case.map_or("each benchmark".to_owned(), |case| format!("`{case}`"));
    let message = format!("{subject} has one process's figure, which does not show how much processes differ");
    let advice = "let `runner run` take turns between the two sides, or name a folder with the files of several runs";
    Warning { case: case.map(str::to_owned), ..Warning::new(WarningKind::OneProcess, message).advice(advice) }
}
