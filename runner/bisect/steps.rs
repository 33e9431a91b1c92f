//! Builds and measures the commits that the search asks for, and remembers what it has learnt of them.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use indexmap::IndexSet;

use super::bytes::{Fingerprint, fingerprint};
use super::runs::{Purpose, Runs, lineup, main_comparisons};
use crate::analysis::bisect::{Commits, Outcome, Shift};
use crate::exec::Interrupted;
use crate::format::words::{count, line};
use crate::format::{Comparison, Map, Status, figure};
use crate::git::Commit;
use crate::host::Scratch;
use crate::problem::{Fault, Problem};

/// A row of the report, whose main metric is followed.
#[derive(Clone)]
pub struct Series {
    pub name: String,
    /// The case that runs it: itself, or the one that prints it as a benchmark.
    pub case: String,
    pub metric: String,
}

pub struct Steps<'a> {
    runs: &'a Runs<'a>,
    /// By hash. A commit's number is its position here.
    pub commits: Map<Commit>,
    /// Those that did not build, or did not run for some series.
    pub skipped: IndexSet<usize>,
    unbuilt: HashSet<usize>,
    /// By case and commit, for those that have been built.
    fingerprints: HashMap<(String, usize), Option<Fingerprint>>,
    /// By series and pair of commits, with the threshold that it was measured for.
    measured: HashMap<(String, usize, usize), (Comparison, f64)>,
}

/// The history of one series.
pub struct Following<'s, 'a> {
    pub steps: &'s mut Steps<'a>,
    pub series: &'s Series,
}

impl<'a> Steps<'a> {
    pub fn new(runs: &'a Runs<'a>) -> Self {
        Self {
            runs,
            commits: Map::new(),
            skipped: IndexSet::new(),
            unbuilt: HashSet::new(),
            fingerprints: HashMap::new(),
            measured: HashMap::new(),
        }
    }

    pub fn numbers(&mut self, commits: Vec<Commit>) -> Vec<usize> {
        commits.into_iter().map(|commit| self.commits.insert_full(commit.hash.clone(), commit).0).collect()
    }

    /// Keeps what a run of two commits has shown of each series. `asked` gives the threshold that a series was measured for.
    pub fn learn(&mut self, old: usize, new: usize, comparisons: Map<Comparison>, asked: impl Fn(&str) -> f64) {
        for (name, comparison) in comparisons {
            let (threshold, key) = (asked(&name), (name, old, new));
            if self.measured.get(&key).is_none_or(|(_, before)| threshold <= *before) {
                self.measured.insert(key, (comparison, threshold));
            }
        }
    }

    pub fn comparison(&self, series: &Series, old: usize, new: usize) -> Option<&Comparison> {
        Some(&self.measured.get(&(series.name.clone(), old, new))?.0)
    }

    /// Tells the user what a step has shown.
    pub fn tell(&self, comparison: &Comparison, threshold: f64) {
        let Comparison { case, metric, baseline, variant, change, low, high, n, .. } = comparison;
        let outcome = match Shift::of(comparison).outcome(threshold) {
            Outcome::Same => "same",
            Outcome::Different => "different",
            Outcome::Unknown => "not known",
        };
        let figures = match (&comparison.withheld, [change, low, high].map(|it| it.map(|it| figure::change(it, 1)))) {
            (Some(kind), _) => format!("withheld for {kind}, "),
            (None, [Some(change), Some(low), Some(high)]) => format!("{change} ({low} to {high}), "),
            _ => String::new(),
        };
        let (case, rounds) = (line(case), count(*n, "round"));
        (self.runs.builder.say)(&format!("{baseline}..{variant}: {outcome}: {metric} of {case} {figures}{rounds}"));
    }

    /// Steps around a commit if the error may be its own, and not the host's, the scenario's or a signal's.
    fn skip(&mut self, commit: usize, error: anyhow::Error) -> Result<()> {
        self.runs.builder.interrupt.check()?;
        let problem = Problem::of(&error);
        if error.is::<Interrupted>() || problem.is_shortage || problem.fault == Fault::Input {
            return Err(error);
        }
        (self.runs.builder.say)(&format!("skipping {}: {}", self.commits[commit].short, problem.message));
        self.skipped.insert(commit);
        Ok(())
    }
}

impl Following<'_, '_> {
    fn try_to_build(&self, commit: usize) -> Result<Option<Fingerprint>> {
        let Steps { runs, commits, .. } = &*self.steps;
        let mut plan = runs.plan(vec![lineup(Some(&self.series.case), &[&commits[commit]])], 0.0, Purpose::Step)?;
        let entries = runs.build(&mut plan)?;
        let job = plan.previews().next().transpose()?;
        Ok(job.zip(entries.first()).and_then(|(job, entry)| fingerprint(&job, &entry.tree)))
    }

    fn try_to_measure(&self, old: usize, new: usize, threshold: f64) -> Result<Map<Comparison>> {
        let Steps { runs, commits, .. } = &*self.steps;
        let Series { name, case, .. } = self.series;
        let mut plan =
            runs.plan(vec![lineup(Some(case), &[&commits[old], &commits[new]])], threshold, Purpose::Step)?;
        plan.schedule.followed = vec![name.clone()];
        let (_trees, folder) = (runs.build(&mut plan)?, Scratch::new()?);
        let outcome = runs.measure(&plan, Some(folder.path()))?;
        if outcome.record.status != Status::Complete {
            return Err(outcome.failure.unwrap_or_else(|| Interrupted.into()));
        }
        let found = Some(main_comparisons(&outcome.record)).filter(|found| found.contains_key(name));
        Ok(found.ok_or_else(|| Problem::run(format!("it gives no {} of `{name}`", self.series.metric)))?)
    }
}

impl Commits for Following<'_, '_> {
    fn build(&mut self, commit: usize) -> Result<bool> {
        let key = (self.series.case.clone(), commit);
        if self.steps.fingerprints.contains_key(&key) {
            return Ok(true);
        }
        if !self.steps.unbuilt.contains(&commit) {
            match self.try_to_build(commit) {
                Ok(fingerprint) => return Ok(self.steps.fingerprints.insert(key, fingerprint).is_none()),
                Err(error) => self.steps.skip(commit, error)?,
            }
            self.steps.unbuilt.insert(commit);
        }
        Ok(false)
    }

    fn are_identical(&self, old: usize, new: usize) -> bool {
        let of = |commit| self.steps.fingerprints.get(&(self.series.case.clone(), commit)).copied().flatten();
        of(old).is_some() && of(old) == of(new)
    }

    fn measure(&mut self, old: usize, new: usize, threshold: f64) -> Result<Option<Shift>> {
        let known = self.steps.measured.get(&(self.series.name.clone(), old, new));
        if !known.is_some_and(|(it, asked)| *asked <= threshold || Shift::of(it).is_settled(threshold)) {
            match self.try_to_measure(old, new, threshold) {
                Ok(found) => {
                    self.steps.tell(&found[&self.series.name], threshold);
                    let asked = |name: &str| if name == self.series.name { threshold } else { f64::INFINITY };
                    self.steps.learn(old, new, found, asked);
                }
                Err(error) => return self.steps.skip(new, error).map(|()| None),
            }
        }
        Ok(self.steps.comparison(self.series, old, new).map(Shift::of))
    }

    fn branches(&mut self, commit: usize, mainline: &[usize]) -> Result<Option<Vec<Vec<usize>>>> {
        let Steps { runs, commits, .. } = &*self.steps;
        if commits[commit].parents.len() < 2 {
            return Ok(None);
        }
        let mainline = Vec::from_iter(mainline.iter().map(|number| &commits[*number]));
        let branches = runs.builder.repository.branches(&commits[commit], &mainline)?;
        (runs.builder.say)(&format!("{} is a merge, so what it brings in is searched", commits[commit].short));
        Ok(Some(branches.into_iter().map(|branch| self.steps.numbers(branch)).collect()))
    }
}
