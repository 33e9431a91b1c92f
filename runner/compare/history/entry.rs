//! Reads the inputs a few at a time, and keeps of each only its medians and how it was measured.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use rayon::prelude::*;

use super::super::spec::Spec;
use super::super::{LoadedInput, Options, read};
use crate::analysis::history::{self, Median};
use crate::format::{Input, InputFormat, Map, Order, Record, Revision, RunInfo, Warning, WarningKind};
use crate::gobench;
use crate::problem::Problem;

/// The keys of an input's configuration that say what it measured and when, as in Go's benchmark format.
pub const COMMIT: &str = "commit";
pub const COMMIT_TIME: &str = "commit-time";
pub const DATE: &str = "date";

/// The variant of the inputs that were a run's variants.
const ONLY_VARIANT: &str = "default";

/// One position of a history.
pub struct Entry {
    pub info: Input,
    /// That of each variant which has one.
    pub revisions: Map<Revision>,
    /// Its record without what differs from run to run. Inputs that were measured alike share one.
    pub setup: Arc<Record>,
    pub slowed: Vec<Warning>,
    pub points: Vec<Point>,
}

pub struct Point {
    /// The index of its [`Key`].
    pub key: usize,
    pub is_main: bool,
    pub value: f64,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Key {
    pub scenario: String,
    pub package: Option<String>,
    pub case: String,
    pub variant: String,
    pub metric: String,
}

/// What one input gives. Its points have indexes into its own keys.
struct Reduced {
    entries: Vec<Entry>,
    keys: Vec<Key>,
    warnings: Vec<Warning>,
}

/// An input that cannot be read becomes a warning, unless none can.
pub fn read_all(
    specs: Vec<Spec>,
    options: &Options,
    warnings: &mut Vec<Warning>,
) -> Result<(Vec<Entry>, IndexSet<Key>)> {
    const AT_A_TIME: usize = 64;
    /// How far back an equal setup is looked for, since scenarios may take turns.
    const REACH: usize = 16;
    let (mut entries, mut keys, mut skipped) = (Vec::<Entry>::new(), IndexSet::new(), Vec::new());
    for specs in specs.chunks(AT_A_TIME) {
        let read: Vec<_> = specs.par_iter().map(|spec| reduce(spec, options)).collect();
        for (spec, reduced) in specs.iter().zip(read) {
            let Ok(reduced) = reduced.map_err(|error| skipped.push((spec, Problem::of(&error)))) else { continue };
            let indexes = Vec::from_iter(reduced.keys.into_iter().map(|key| keys.insert_full(key).0));
            for mut entry in reduced.entries {
                entry.points.iter_mut().for_each(|point| point.key = indexes[point.key]);
                let alike = entries.iter().rev().take(REACH).find(|other| other.setup == entry.setup);
                entry.setup = alike.map_or(entry.setup, |other| Arc::clone(&other.setup));
                entries.push(entry);
            }
            warnings.extend(reduced.warnings);
        }
    }
    if let (Some((_, first)), true) = (skipped.first(), entries.is_empty()) {
        return Err(first.clone().prefixed("no input can be read:").into());
    }
    warnings.extend(skipped.into_iter().map(|(spec, problem)| {
        Warning::new(WarningKind::SkippedInput, format!("{} is skipped: {}", spec.label, problem.message))
    }));
    Ok((entries, keys))
}

fn reduce(spec: &Spec, options: &Options) -> Result<Reduced> {
    let LoadedInput { mut info, mut record, .. } = read::samples_of(spec.clone(), options)?;
    if record.bisect.is_some() {
        // It lands among the results by default, and its variants are commits from anywhere in the history.
        return Err(Problem::input("it is the record of a bisection").into());
    }
    if record.shard.is_some() {
        return Err(Problem::input("it is one shard of a run, which counts once it is merged").into());
    }
    if record.run.order == Order::Lockstep {
        // Only ordinary rounds mean the same in every run, whether or not lockstep was found fit in it.
        record.samples.retain(|sample| !sample.lockstep);
    }
    let known =
        |typed: &String| if record.metrics.contains_key(typed) { typed.clone() } else { gobench::metric_name(typed) };
    let chosen = Vec::from_iter(options.metrics.iter().map(known));
    if let Some(main) = options.main_metric.as_ref().map(known) {
        record.cases.iter_mut().for_each(|case| case.main_metric = None);
        record.scenario.main_metric = Some(main);
    }
    record.baseline = None;
    let (mut keys, mut points) = (Vec::new(), IndexMap::<String, Vec<Point>>::new());
    let revisions = revisions(&record);
    let is_split = options.by.as_ref().is_some_and(|key| !key.starts_with('/')) || is_of_many(&revisions);
    for Median { case, package, variant, metric, is_main, value } in history::medians(&record, &chosen) {
        let (part, variant) = if is_split { (variant, ONLY_VARIANT.to_owned()) } else { (String::new(), variant) };
        points.entry(part).or_default().push(Point { key: keys.len(), is_main, value });
        let [scenario, case, metric] = [&*record.scenario.name, case, metric].map(str::to_owned);
        keys.push(Key { scenario, package: package.map(str::to_owned), case, variant, metric });
    }
    if points.is_empty() {
        points.insert(String::new(), Vec::new());
    }

    let (slowed, mut warnings): (Vec<_>, Vec<_>) = record.warnings.drain(..).partition(history::is_slowing);
    // The others were shown when it ran, and many inputs would repeat them.
    warnings.retain(|it| matches!(it.kind, WarningKind::Incomplete | WarningKind::MalformedLine | WarningKind::NoKey));
    for warning in warnings.iter_mut().filter(|_| info.format != InputFormat::Gobench) {
        warning.message = format!("{}: {}", spec.label, warning.message);
    }
    let stated = |key: &str| info.config.get(key).cloned();
    let of_commit = |commit| Revision { commit, date: stated(COMMIT_TIME).unwrap_or_default(), ..Revision::default() };
    let revision = revisions.values().next_back().cloned().or_else(|| stated(COMMIT).map(of_commit));
    (info.revision, info.started) = (revision, record.run.started.clone().or_else(|| stated(DATE)));
    let setup = Arc::new(setup(record));
    let entry = |(part, points): (String, Vec<Point>)| {
        let (mut info, mut revisions) = (info.clone(), revisions.clone());
        if is_split {
            let named = || Revision { commit: part.clone(), ..Revision::default() };
            info.revision = revisions.swap_remove(&part).or((options.by.as_deref() == Some(COMMIT)).then(named));
            (info.label, revisions) = (format!("{}#{part}", info.label), Map::new());
        }
        Entry { info, revisions, setup: Arc::clone(&setup), slowed: slowed.clone(), points }
    };
    Ok(Reduced { entries: points.into_iter().map(entry).collect(), keys, warnings })
}

fn revisions(record: &Record) -> Map<Revision> {
    let mut revisions = Map::new();
    for variant in record.cases.iter().flat_map(|case| &case.variants) {
        if let Some(revision) = variant.revision.as_ref().filter(|_| !revisions.contains_key(&variant.name)) {
            revisions.insert(variant.name.clone(), revision.clone());
        }
    }
    revisions
}

/// Whether a run's variants are a history themselves. Two are a change and its base.
fn is_of_many(revisions: &Map<Revision>) -> bool {
    revisions.len() > 2 && HashSet::<_>::from_iter(revisions.values().map(|it| &it.commit)).len() == revisions.len()
}

fn setup(Record { scenario, metrics, mut cases, run, .. }: Record) -> Record {
    for variant in cases.iter_mut().flat_map(|case| &mut case.variants) {
        (variant.binary, variant.revision) = (None, None);
        variant.services.values_mut().for_each(|service| service.binary = None);
    }
    Record { scenario, metrics, cases, run: RunInfo { cpus: run.cpus, ..RunInfo::default() }, ..Record::default() }
}
