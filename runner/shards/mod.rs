//! Makes one record of the shards of a run.

mod belonging;
pub mod hosts;
pub mod reports;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;

pub use self::belonging::plan_difference;
use crate::diagnostics;
use crate::format::words::count;
use crate::format::{Case, Map, Record, RunInfo, Sample, Shard, Shards, Split, Status, Warning, WarningKind};
use crate::problem::{Problem, listed};
use crate::record::{self, Store};

/// A shard's record, and where it is.
pub struct Part {
    /// As the user named it.
    pub path: PathBuf,
    pub shard: Shard,
    record: Record,
}

/// Shards of one run, each at most once, by their numbers. There is at least one.
pub struct Parts(Vec<Part>);

impl Part {
    fn load(path: &Path) -> Result<Self> {
        let mut record = record::load(path)?;
        let shard = record.shard.take().ok_or_else(|| {
            let what = if record.shards.is_some() { "is merged already" } else { "is a whole run, and no shard" };
            Problem::input(format!("{} {what}", path.display()))
                .help("name the result folders of `runner run --shard`; `runner compare` takes whole runs")
        })?;
        Ok(Self { path: path.to_owned(), shard, record })
    }

    pub fn folder(&self) -> &Path {
        record::folder_of(&self.path)
    }

    /// Why it has not all its samples.
    fn lack(&self) -> Option<String> {
        let index = self.shard.index;
        match (self.record.status, &self.record.error) {
            (Status::Complete, _) => None,
            (Status::Failed, Some(error)) => Some(format!("shard {index} failed: {error}")),
            _ => Some(format!("shard {index} did not finish")),
        }
    }
}

impl Parts {
    pub fn load(paths: &[PathBuf]) -> Result<Self> {
        let mut parts = paths.iter().map(|path| Part::load(path)).collect::<Result<Vec<_>>>()?;
        belonging::check(&parts)?;
        parts.sort_by_key(|part| part.shard.index);
        Ok(Self(parts))
    }

    pub fn first(&self) -> &Part {
        &self.0[0]
    }

    /// The merged record before its first sample.
    pub fn head(&self) -> Record {
        let Record { version, scenario, run, .. } = &self.first().record;
        let started = self.0.iter().filter_map(|part| part.record.run.started.clone()).min();
        let run = RunInfo {
            started,
            duration: self.0.iter().filter_map(|part| part.record.run.duration).reduce(f64::max),
            seed: run.seed.filter(|seed| self.0.iter().all(|part| part.record.run.seed == Some(*seed))),
            strict: self.0.iter().any(|part| part.record.run.strict),
            flags: Vec::new(),
            ..run.clone()
        };
        Record { version: *version, scenario: scenario.clone(), run, ..Record::default() }
    }

    /// The artifacts go into `store`. If a shard is missing or unfinished, the record is of a run that failed.
    pub fn merge(mut self, store: &mut Store) -> Result<Record> {
        let (mut merged, Shard { count, split, .. }) = (self.head(), self.first().shard.clone());
        let given: HashSet<u32> = self.0.iter().map(|part| part.shard.index).collect();
        let missing = Vec::from_iter((1..=count).filter(|index| !given.contains(index)));
        let unfinished = Vec::from_iter(self.0.iter().filter_map(|part| Some((part.shard.index, part.lack()?))));
        merged.error = lack(&missing, count, &unfinished);
        merged.status = if merged.error.is_some() { Status::Failed } else { Status::Complete };
        let mut incomplete = Vec::from_iter(missing.into_iter().chain(unfinished.into_iter().map(|(index, _)| index)));
        incomplete.sort_unstable();
        merged.shards = Some(Shards { count, split, incomplete });

        merged.warnings = [self.warnings(), belonging::other_builds(&self.0)].concat();
        let files = self.0.iter().flat_map(|part| part.record.artifacts.iter().map(|it| (part.folder(), it)));
        merged.artifacts = diagnostics::combine(files, store, &mut merged.warnings)?;
        let mut cases = HashMap::new();
        for part in &mut self.0 {
            hosts::name_samples(&mut part.record, &mut merged.hosts);
            add_cases(part, &mut cases);
            add_rest(&mut part.record, &mut merged);
        }
        let mut cases = Vec::from_iter(cases);
        cases.sort_by_key(|(position, _)| *position);
        merged.samples.reserve_exact(cases.iter().map(|(_, case)| case.samples.len()).sum());
        for (_, PlannedCase { listed, samples, .. }) in cases {
            merged.cases.extend(listed.into_values());
            merged.samples.extend(samples);
        }
        merged.host = hosts::common(&merged.hosts);
        Ok(merged)
    }

    /// Each once. One that only some shards gave names the first of them.
    fn warnings(&self) -> Vec<Warning> {
        let mut found = IndexMap::<_, (&Warning, Vec<u32>)>::new();
        for Part { shard, record, .. } in &self.0 {
            // Those of the merged profiles take their place.
            for warning in
                record.warnings.iter().filter(|it| shard.split == Split::Cases || it.kind != WarningKind::SparseProfile)
            {
                let Warning { kind, message, case, variant, metric, .. } = warning;
                found
                    .entry((kind, message, case, variant, metric))
                    .or_insert((warning, Vec::new()))
                    .1
                    .push(shard.index);
            }
        }
        let is_by_cases = self.first().shard.split == Split::Cases;
        let place = |(warning, shards): (&Warning, Vec<u32>)| match shards.len() {
            all if all >= self.0.len() || is_by_cases && warning.case.is_some() => warning.clone(),
            some => {
                let others = if some > 1 { format!(" and {}", count(some - 1, "other")) } else { String::new() };
                Warning { message: format!("in shard {}{others}: {}", shards[0], warning.message), ..warning.clone() }
            }
        };
        found.into_values().map(place).collect()
    }
}

/// A case of the plan, with the benchmarks that it printed.
#[derive(Default)]
struct PlannedCase {
    listed: Map<Case>,
    samples: Vec<Sample>,
    /// The rounds that earlier shards took.
    rounds: u32,
}

/// Adds a shard's samples to the `cases` at their positions. Its rounds are numbered on from those of earlier shards,
/// so that each is still paired with its own.
fn add_cases(Part { shard, record, .. }: &mut Part, cases: &mut HashMap<usize, PlannedCase>) {
    let mut positions = HashMap::new();
    for case in std::mem::take(&mut record.cases) {
        let position = shard.cases.get(case.parent.as_ref().unwrap_or(&case.name)).copied().unwrap_or(usize::MAX);
        positions.insert(case.name.clone(), position);
        let known = cases.entry(position).or_default().listed.entry(case.name.clone()).or_insert_with(|| case.clone());
        for (known, own) in known.variants.iter_mut().zip(case.variants) {
            // A case counts as settled only if all its rounds were.
            let settle = known.settle.min(own.settle);
            if known.binary.is_none() {
                *known = own;
            }
            known.settle = settle;
        }
    }
    let mut ends = HashMap::new();
    for mut sample in std::mem::take(&mut record.samples) {
        let position = positions.get(&sample.case).copied().unwrap_or(usize::MAX);
        let case = cases.entry(position).or_default();
        (sample.round, sample.shard) = (sample.round.saturating_add(case.rounds), Some(shard.index));
        let end = ends.entry(position).or_insert(0);
        *end = sample.round.saturating_add(1).max(*end);
        case.samples.push(sample);
    }
    ends.into_iter().for_each(|(position, end)| cases.entry(position).or_default().rounds = end);
}

fn add_rest(part: &mut Record, merged: &mut Record) {
    for (name, metric) in std::mem::take(&mut part.metrics) {
        // A metric that had no value in a shard has no unit there.
        if merged.metrics.get(&name).is_none_or(|known| known.unit.is_empty() && !metric.unit.is_empty()) {
            merged.metrics.insert(name, metric);
        }
    }
    merged.observations.append(&mut part.observations);
    merged.conditions.append(&mut part.conditions);
    match (&mut merged.baseline, part.baseline.take()) {
        (Some(all), Some(mut own)) => {
            let known: HashSet<&String> = all.samples.iter().map(|sample| &sample.case).collect();
            own.samples.retain(|sample| !known.contains(&sample.case));
            all.samples.append(&mut own.samples);
        }
        (all, own) => *all = all.take().or(own),
    }
}

/// Names the shards that are `missing` or `unfinished`.
fn lack(missing: &[u32], all: u32, unfinished: &[(u32, String)]) -> Option<String> {
    const MOST_TOLD: usize = 3;
    let missing = match missing {
        [] => None,
        [only] => Some(format!("shard {only} of {all} is missing")),
        several => Some(format!("shards {} of {all} are missing", listed(several.iter().map(u32::to_string)))),
    };
    let (told, others) = unfinished.split_at(unfinished.len().min(MOST_TOLD));
    let others = (!others.is_empty())
        .then(|| format!("also unfinished: {}", listed(others.iter().map(|(index, _)| index.to_string()))));
    let all = Vec::from_iter(missing.into_iter().chain(told.iter().map(|(_, why)| why.clone())).chain(others));
    (!all.is_empty()).then(|| all.join("; "))
}
