//! Decides what stands of a run that was cut short, and what is left to do.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;

use crate::exec::{Remaining, newer_code};
use crate::format::{Case, Order, Record, Warning, WarningKind};
use crate::plan::{self, Plan};
use crate::problem::Problem;
use crate::record;
use crate::shards::{hosts, plan_difference};
use crate::symbols::Elf;

/// A run to go on with.
pub struct Unfinished<'a> {
    pub record: Record,
    /// How messages name it.
    pub path: &'a Path,
    /// When its record was last written.
    written: SystemTime,
    /// When the pack of its scenario was written. What is unpacked is always new.
    packed: Option<SystemTime>,
}

/// What a run goes on from.
pub struct Kept {
    pub record: Record,
    pub remaining: Remaining,
    /// Which cases start again and why, each in a line for the user.
    pub notes: Vec<String>,
    /// The paths of the artifacts of those cases.
    pub spoiled: Vec<String>,
}

impl<'a> Unfinished<'a> {
    /// `scenario` is the file that the run is to go on with.
    pub fn load(path: &'a Path, scenario: &Path) -> Result<Self> {
        let (record, packed) = (record::load(path)?, scenario.metadata().and_then(|file| file.modified()).ok());
        let written =
            record::written(path).map_err(|it| Problem::of_file(&format!("cannot read {}", path.display()), &it))?;
        Ok(Self { record, path, written, packed })
    }

    pub(super) fn keep(self, plan: &Plan<'_>, head: Record) -> Result<Kept> {
        check_same_plan(&self.record, &head, self.path)?;
        let planned = self.record.cases.iter().filter(|case| case.parent.is_none());
        // Cases run one after the other, so all but the last have finished.
        let last = planned.clone().next_back().map(|case| case.name.clone());
        let listed: HashMap<&str, &Case> = planned.map(|case| (&*case.name, case)).collect();
        let (mut remaining, mut again, mut notes, mut cut) = (Vec::new(), HashSet::new(), Vec::new(), None);
        for position in plan.own_cases()? {
            let case = &plan.cases[position];
            let Some(listed) = listed.get(&*case.name) else {
                remaining.push(position);
                continue;
            };
            let is_cut = last.as_ref() == Some(&case.name);
            let why = match self.changed_file(plan, case, listed)? {
                Some(file) => format!("{file} has changed"),
                None if is_cut && plan.schedule.order == Order::Sequential && case.variants.len() > 1 => {
                    "its variants must run right after each other".to_owned()
                }
                None => {
                    cut = is_cut.then_some(position).or(cut);
                    continue;
                }
            };
            notes.push(format!("`{}` starts again, since {why}", case.name));
            again.insert(case.name.clone());
            remaining.push(position);
        }

        let mut record = self.record;
        let spoiled = forget(&mut record, &again);
        let first_sample = cut.map(|position| trim_last_case(&mut record, &plan.cases[position]));
        let remaining = Remaining { cases: cut.into_iter().chain(remaining).collect(), first_sample };
        Ok(Kept { record: carried_on(record, head), remaining, notes, spoiled })
    }

    /// Fails unless a run that has finished measured what `plan` would measure now.
    pub fn check_current(&self, plan: &Plan<'_>) -> Result<()> {
        check_same_plan(&self.record, &super::head(plan, false, self.record.run.flags.clone())?, self.path)?;
        let stale = |why: &str| {
            let problem = Problem::input(format!("the run in {} has finished, but {why}", self.path.display()));
            Err(problem.help("start a new run; `runner report` shows the old one").into())
        };
        let then = self.record.cases.iter().flat_map(|case| &case.variants).flat_map(|it| &it.revision);
        let mut revisions = then.chain(plan.trees.iter().flat_map(|tree| &tree.built));
        if plan.trees.iter().any(|tree| tree.revision.is_none()) && revisions.any(|revision| revision.dirty) {
            return stale("uncommitted changes leave open whether it was of this working tree");
        }
        let listed: HashMap<&String, &Case> = self.record.cases.iter().map(|case| (&case.name, case)).collect();
        for (case, listed) in plan.cases.iter().filter_map(|case| Some((case, *listed.get(&case.name)?))) {
            if let Some(file) = self.changed_file(plan, case, listed)? {
                return stale(&format!("{file} has changed since"));
            }
        }
        Ok(())
    }

    /// A program, library or script of the case that is not the one which was measured.
    fn changed_file(&self, plan: &Plan<'_>, case: &plan::Case<'_>, listed: &Case) -> Result<Option<String>, Problem> {
        let is_as_packed = |path: &Path| {
            plan.document.pack.as_ref().is_some_and(|pack| path.starts_with(pack)) && self.packed <= Some(self.written)
        };
        for variant in &case.variants {
            let own = listed.variants.iter().filter(|it| it.name == variant.name);
            let binaries = own.flat_map(|it| it.services.values().map(|it| &it.binary).chain([&it.binary])).flatten();
            // A build may have written the same program again.
            let is_measured = |path: &Path| {
                let id = Elf::open(path, "").ok().and_then(|elf| elf.describe().build_id);
                id.is_some() && binaries.clone().any(|binary| binary.build_id == id)
            };
            let newer = newer_code(&plan.preview(case, variant)?, self.written);
            if let Some(file) = newer.iter().find(|path| !is_as_packed(path) && !is_measured(path)) {
                return Ok(Some(file.strip_prefix(&plan.document.folder).unwrap_or(file).display().to_string()));
            }
        }
        Ok(None)
    }
}

/// Fails unless the record of the run in `folder` and that of a new one have the same plan.
pub fn check_same_plan(then: &Record, now: &Record, folder: &Path) -> Result<(), Problem> {
    if then.run.plan_digest == now.run.plan_digest {
        return Ok(());
    }
    Err(Problem::input(format!("the run in {} and this one differ: {}", folder.display(), plan_difference(then, now)))
        .help("put the scenario back as it was, which that folder shows; or start a new run"))
}

/// Takes some planned cases out of a record, with their benchmarks. It gives the paths of their artifacts.
fn forget(record: &mut Record, planned: &HashSet<String>) -> Vec<String> {
    let is_gone = |case: &mut Case| planned.contains(case.parent.as_ref().unwrap_or(&case.name));
    let gone: HashSet<String> = record.cases.extract_if(.., is_gone).map(|case| case.name).collect();
    record.samples.retain(|it| !gone.contains(&it.case));
    record.observations.retain(|it| !gone.contains(&it.case));
    record.conditions.retain(|it| !gone.contains(&it.case));
    record.warnings.retain(|it| it.case.as_ref().is_none_or(|case| !gone.contains(case)));
    record.artifacts.extract_if(.., |it| gone.contains(&it.case)).map(|artifact| artifact.path).collect()
}

/// Takes out a last round that not every variant has, since a round is only a pair if it ran in one go. It gives the
/// position of the case's first sample.
fn trim_last_case(record: &mut Record, case: &plan::Case<'_>) -> usize {
    let first = record.samples.iter().position(|sample| sample.case == case.name).unwrap_or(record.samples.len());
    let own = &record.samples[first..];
    let last = own.chunk_by(|a, b| a.round == b.round).next_back().unwrap_or_default();
    if last.iter().filter(|sample| sample.case == case.name).count() < case.variants.len() {
        record.samples.truncate(record.samples.len() - last.len());
    }
    first
}

/// The record as this host goes on with it.
fn carried_on(mut record: Record, head: Record) -> Record {
    if !record.hosts.is_empty() || !hosts::are_one(&record.host, &head.host) {
        let mut all = Default::default();
        hosts::name_samples(&mut record, &mut all);
        (record.hosts, record.host) = (all, head.host);
    }
    let new = Vec::from_iter(head.warnings.into_iter().filter(|it: &Warning| !record.warnings.contains(it)));
    record.warnings.extend(new);
    let failure = record.error.as_ref().map(|error| format!("before it was resumed, this run failed: {error}"));
    record.warnings.extend(failure.map(|message| Warning::new(WarningKind::FailedEarlier, message)));
    Record { error: None, baseline: head.baseline, ..record }
}

/// Completes the record of a resumed run once it has ended.
pub fn finish(record: &mut Record, plan: &Plan<'_>, is_complete: bool) {
    if !record.hosts.is_empty() {
        let mut all = Default::default();
        hosts::name_samples(record, &mut all);
        (record.host, record.hosts) = (hosts::common(&all), all);
    }
    // Until then, the order of the cases tells which one was cut short.
    if is_complete {
        let positions: HashMap<&String, usize> = plan.cases.iter().map(|case| &case.name).zip(0..).collect();
        record.cases.sort_by_key(|case| positions.get(case.parent.as_ref().unwrap_or(&case.name)).copied());
    }
    let mut seen = HashSet::new();
    record
        .warnings
        .retain(|it| seen.insert((it.message.clone(), it.case.clone(), it.variant.clone(), it.metric.clone())));
}
