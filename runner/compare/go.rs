//! Makes records of Go benchmark text. The files are taken together, since a case's name depends on all of them.

mod names;

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rayon::prelude::*;

use super::{LoadedInput, Options};
use crate::format::{Case, Map, Metric, Order, Record, Sample, Variant, Warning, WarningKind};
use crate::gobench::{Benchmark, Malformed, PACKAGE, Parsed};
use crate::problem::Problem;

/// The variant of a file that `--by` does not split.
const WHOLE_FILE: &str = "default";
/// The most malformed lines of one file that are named.
const MOST_NAMED: usize = 5;

/// What one file holds, with its results in groups.
pub struct File {
    groups: Vec<Group>,
    metrics: Map<Metric>,
    malformed: Vec<Malformed>,
}

impl From<Parsed> for File {
    fn from(Parsed { results, metrics, malformed }: Parsed) -> Self {
        Self { groups: group(results), metrics, malformed }
    }
}

/// The results of one benchmark under one configuration.
pub struct Group {
    pub name: String,
    pub config: Arc<Map<String>>,
    /// Each with its [`Sample::repeats`].
    results: Vec<(Map<f64>, Vec<f64>)>,
}

/// One variant of one file.
pub struct Side {
    input: usize,
    variant: String,
    /// How a message names it.
    pub title: String,
    pub groups: Vec<Group>,
}

/// Makes the record of each Go file, which comes with its index in `inputs`, and returns the warnings that concern several.
pub fn fill(inputs: &mut [LoadedInput], files: Vec<(usize, File)>, options: &Options) -> Result<Vec<Warning>, Problem> {
    let mut sides = Vec::new();
    for (index, file) in files {
        let input = &mut inputs[index];
        input.record.run.order = Order::Sequential;
        input.record.metrics = file.metrics;
        input.record.warnings = malformed(&input.spec.path, &file.malformed);
        input.info.config = common_config(&file.groups);
        sides.extend(split(index, input, file.groups, options.by.as_deref())?);
    }
    let ignored: Vec<&str> = options.ignore.iter().chain(&options.by).map(String::as_str).collect();
    let mut warnings = Vec::from_iter(differing_config(&sides, &ignored));
    warnings.extend(names::match_processor_counts(&mut sides));
    warnings.extend(names::keep_apart(&mut sides, &ignored));

    let mut records = Vec::from_iter(inputs.iter_mut().map(|input| (&mut input.record, Vec::new())));
    for side in sides {
        records[side.input].1.push(side);
    }
    records.retain(|(_, sides)| !sides.is_empty());
    records.into_par_iter().for_each(|(record, sides)| {
        let mut cases = IndexMap::new();
        sides.into_iter().for_each(|side| add_side(record, &mut cases, side));
        record.cases = cases.into_values().collect();
    });
    Ok(warnings)
}

fn malformed(path: &str, lines: &[Malformed]) -> Vec<Warning> {
    let named = lines.iter().take(MOST_NAMED).map(|Malformed { line, reason }| format!("{path}:{line}: {reason}"));
    let others = lines.len().saturating_sub(MOST_NAMED);
    let rest = (others > 0).then(|| format!("{path}: and {others} more like these"));
    let mut warnings: Vec<Warning> =
        named.chain(rest).map(|message| Warning::new(WarningKind::MalformedLine, message)).collect();
    if let Some(last) = warnings.last_mut() {
        last.advice = Some("the rest of the file is used".to_owned());
    }
    warnings
}

fn group(results: Vec<Benchmark>) -> Vec<Group> {
    // Results share their configuration until a line changes it. Equal ones at two addresses join again by name.
    let mut places = HashMap::new();
    let mut groups: Vec<Group> = Vec::new();
    for Benchmark { name, config, values, repeats } in results {
        let goes_on = groups.last().is_some_and(|last| last.name == name && Arc::ptr_eq(&last.config, &config));
        let place = if goes_on {
            groups.len() - 1
        } else {
            *places.entry((name, Arc::as_ptr(&config))).or_insert_with_key(|(name, _)| {
                groups.push(Group { name: name.clone(), config, results: Vec::with_capacity(1) });
                groups.len() - 1
            })
        };
        match groups[place].results.last_mut().filter(|(first, _)| first.keys().eq(values.keys())) {
            Some((_, later)) => later.extend(values.into_values().chain(repeats)),
            None => groups[place].results.push((values, repeats)),
        }
    }
    groups
}

fn common_config(groups: &[Group]) -> Map<String> {
    let Some(first) = groups.first() else { return Map::new() };
    let mut common = Map::clone(&first.config);
    for group in groups.iter().filter(|group| !Arc::ptr_eq(&group.config, &first.config)) {
        common.retain(|key, value| group.config.get(key) == Some(value));
    }
    common
}

fn split(index: usize, input: &mut LoadedInput, groups: Vec<Group>, by: Option<&str>) -> Result<Vec<Side>, Problem> {
    let (label, path) = (&input.spec.label, &input.spec.path);
    let Some(key) = by else {
        return Ok(vec![Side { input: index, variant: WHOLE_FILE.to_owned(), title: label.clone(), groups }]);
    };
    let mut variants: IndexMap<String, Vec<Group>> = IndexMap::new();
    let mut keyless = Vec::new();
    for mut group in groups {
        let value = match key.strip_prefix('/') {
            Some(key) => names::take_key(&mut group.name, key),
            None => group.config.get(key).cloned(),
        };
        match value {
            Some(value) => variants.entry(value).or_default().push(group),
            None => keyless.push(group),
        }
    }
    if variants.is_empty() {
        let keys = keyless.iter().flat_map(|group| group.config.keys().cloned().chain(names::keys(&group.name)));
        return Err(Problem::input(format!("no result in {path} has the key `{key}`"))
            .suggest(key, keys.collect::<IndexSet<_>>()));
    }
    if let Some(first) = keyless.first() {
        let message = format!("{path}: results with no `{key}`, such as `{}`, are left out", first.name);
        input.record.warnings.push(Warning::new(WarningKind::NoKey, message));
    }
    let side = |(variant, groups)| Side { input: index, title: format!("{label}#{variant}"), variant, groups };
    Ok(variants.into_iter().map(side).collect())
}

/// Compares the configuration lines that hold throughout each side with those of the first.
fn differing_config(sides: &[Side], ignored: &[&str]) -> Option<Warning> {
    const MOST_SHOWN: usize = 4;
    let (first, others) = sides.split_first()?;
    let ours = common_config(&first.groups);
    others.iter().find_map(|other| {
        let theirs = common_config(&other.groups);
        let lacks = |side: &Side, key: &str| side.groups.iter().all(|group| !group.config.contains_key(key));
        let describe = |key: &String| match (ours.get(key), theirs.get(key)) {
            (Some(a), Some(b)) if a != b => Some(format!("{key} `{a}` against `{b}`")),
            (Some(a), None) if lacks(other, key) => Some(format!("{key} `{a}` against none")),
            (None, Some(b)) if lacks(first, key) => Some(format!("{key} none against `{b}`")),
            _ => None,
        };
        let keys: IndexSet<&String> =
            ours.keys().chain(theirs.keys()).filter(|key| !ignored.contains(&key.as_str())).collect();
        let found: Vec<(&String, String)> = keys.into_iter().filter_map(|key| Some((key, describe(key)?))).collect();
        let key = found.first()?.0;
        let apart = found.iter().any(|(key, _)| *key == PACKAGE) && !lacks(first, PACKAGE) && !lacks(other, PACKAGE);
        let advice = if apart {
            format!("benchmarks of different packages stay apart: `--ignore {PACKAGE}` compares them")
        } else {
            format!("they are compared all the same; if that is the change under test, `--ignore {key}` says so")
        };
        let shown: Vec<&str> = found.iter().take(MOST_SHOWN).map(|(_, text)| text.as_str()).collect();
        let message =
            format!("{} and {} differ in their configuration: {}", first.title, other.title, shown.join(", "));
        Some(Warning::new(WarningKind::ConfigDiffers, message).advice(advice))
    })
}

fn add_side(record: &mut Record, cases: &mut IndexMap<String, Case>, side: Side) {
    let mut rounds: HashMap<String, u32> = HashMap::new();
    record.samples.reserve(side.groups.iter().map(|group| group.results.len()).sum());
    for Group { name, config, results } in side.groups {
        let round = rounds.entry(name.clone()).or_default();
        if *round == 0 {
            let (package, variants) = (config.get(PACKAGE).cloned(), Vec::with_capacity(1));
            let new = || Case { name: name.clone(), package, variants, ..Case::default() };
            let variant = Variant { name: side.variant.clone(), ..Variant::default() };
            cases.entry(name.clone()).or_insert_with(new).variants.push(variant);
        }
        for (metrics, repeats) in results {
            let (case, variant) = (name.clone(), side.variant.clone());
            let sample = Sample { case, variant, round: *round, metrics, repeats, ..Sample::default() };
            *round += Sample::count(&[&sample]) as u32;
            record.samples.push(sample);
        }
    }
}
