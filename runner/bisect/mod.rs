//! Finds the commits at which a scenario's metric moved. `analysis::bisect` decides, and this builds and measures.

mod bytes;
mod runs;
mod steps;

use std::path::Path;

use anyhow::Result;
use indexmap::IndexSet;

use self::runs::{Purpose, lineup, main_comparisons};
pub use self::runs::{Runs, Watcher};
use self::steps::{Following, Series, Steps};
use crate::analysis::bisect::{self, Commits, Finding, Shift, search};
use crate::analysis::validate_main_metrics;
use crate::format::{Bisect, CommitRange, Comparison, Culprit, Map, RangeReason, Record, Status};
use crate::git::Commit;
use crate::plan::{Lineup, Plan, labelled};
use crate::problem::Problem;
use crate::record;
use crate::run::Outcome;

pub struct Bisection<'a> {
    pub runs: Runs<'a>,
    /// At least two commits, each a child of the one before.
    pub line: Vec<Commit>,
    /// The smallest change that counts, as a fraction.
    pub min_change: f64,
}

/// A finding in one series, with the comparison that is reported for it.
struct Found {
    series: Series,
    finding: Finding,
    comparison: Option<Comparison>,
    is_refuted: bool,
}

impl<'a> Bisection<'a> {
    /// The plan that compares the ends. Nothing is built yet.
    pub fn plan(&self) -> Result<Plan<'a>> {
        self.runs.plan(vec![lineup(None, &self.ends())], self.threshold(), Purpose::Ends)
    }

    /// Starts with [`Self::plan`], whose record holds the folder until that of the findings takes its place. It fails only
    /// if no record could be started.
    pub fn run(&self, mut plan: Plan<'_>, out: Option<&Path>) -> Result<Outcome> {
        let trees = self.runs.build(&mut plan)?;
        let mut outcome = self.runs.measure(&plan, out)?;
        drop(trees);
        if outcome.record.status != Status::Complete || outcome.saved.is_err() {
            return Ok(outcome);
        }
        let (mut steps, mut found) = (Steps::new(&self.runs), Vec::new());
        let searched = self.search(&outcome.record, &mut steps, &mut found);
        if let Err(error) = searched.and_then(|()| self.confirm(&steps, &mut found, &mut outcome)) {
            // Ctrl-C reaches git too, whose failure may be noticed before the signal is.
            let interrupt = self.runs.builder.interrupt;
            let is_signal = interrupt.check().is_err() || interrupt.has_fired();
            outcome.record.status = if is_signal { Status::Interrupted } else { Status::Failed };
            outcome.failure = (!is_signal).then_some(error);
            outcome.record.error = outcome.failure.as_ref().map(|error| format!("{error:#}"));
        }
        self.drop_refuted(&steps, &mut found);
        outcome.record.bisect = Some(self.describe(&steps, found));
        outcome.saved = record::replace(&outcome.record, &outcome.folder);
        Ok(outcome)
    }

    fn ends(&self) -> [&Commit; 2] {
        [&self.line[0], &self.line[self.line.len() - 1]]
    }

    fn threshold(&self) -> f64 {
        self.min_change.ln_1p()
    }

    /// Follows each series in the record of the ends. What is found in one is tried first in the next.
    fn search(&self, ends: &Record, steps: &mut Steps<'_>, found: &mut Vec<Found>) -> Result<()> {
        validate_main_metrics(ends)?;
        let (line, threshold) = (steps.numbers(self.line.clone()), self.threshold());
        let (old, new, comparisons) = (line[0], line[line.len() - 1], main_comparisons(ends));
        if comparisons.is_empty() {
            return Err(Problem::run("no case has its main metric at both ends")
                .help("choose another with `--metric`")
                .into());
        }
        comparisons.values().for_each(|comparison| steps.tell(comparison, threshold));
        let parents: Map<&String> =
            ends.cases.iter().filter_map(|it| Some((it.name.clone(), it.parent.as_ref()?))).collect();
        let all = Vec::from_iter(comparisons.iter().map(|(name, comparison)| Series {
            name: name.clone(),
            case: parents.get(name).map_or(name, |parent| parent).clone(),
            metric: comparison.metric.clone(),
        }));
        steps.learn(old, new, comparisons, |_| threshold);
        let mut result = Ok(());
        for series in all {
            let suspects = Vec::from_iter(found.iter().flat_map(|it| [it.finding.old, it.finding.new]));
            let mut history = Following { steps, series: &series };
            result = result.and_then(|()| [old, new].into_iter().try_for_each(|end| history.build(end).map(drop)));
            let mut findings = vec![Finding {
                old,
                new,
                commits: line.len() - 1,
                shift: Shift::UNKNOWN,
                reason: Some(RangeReason::Unfinished),
            }];
            if result.is_ok() {
                (findings, result) = search(&mut history, &line, threshold, &suspects);
            }
            found.extend(findings.into_iter().map(|finding| {
                let comparison = steps.comparison(&series, finding.old, finding.new).cloned();
                Found { series: series.clone(), finding, comparison, is_refuted: false }
            }));
        }
        result
    }

    /// Measures what was found afresh, since the rounds that singled a commit out are biased against it. That run becomes
    /// the `outcome`, and what it does not bear out is no culprit.
    fn confirm(&self, steps: &Steps<'_>, found: &mut [Found], outcome: &mut Outcome) -> Result<()> {
        let mut clear = Vec::from_iter(found.iter_mut().filter(|it| it.finding.shift.is_significant()));
        let pairs = IndexSet::<_>::from_iter(clear.iter().map(|it| (it.finding.old, it.finding.new)));
        let lineup_of = |Found { series, finding, .. }: &Found| {
            let [old, new] = [finding.old, finding.new].map(|number| &steps.commits[number]);
            let plain = lineup(Some(&series.case), &[old, new]);
            // Cases that share their variants' names share the columns of a report.
            let variants =
                ["before", "after"].map(str::to_owned).into_iter().zip(plain.variants.values().cloned()).collect();
            let label = if finding.commits == 1 { new.short.clone() } else { format!("{}..{}", old.short, new.short) };
            if pairs.len() == 1 { plain } else { Lineup { label: Some(label), variants, ..plain } }
        };
        let mut lineups = Vec::<Lineup>::new();
        for lineup in clear.iter().map(|it| lineup_of(it)) {
            if !lineups.iter().any(|it| (&it.case, &it.label) == (&lineup.case, &lineup.label)) {
                lineups.push(lineup);
            }
        }
        if lineups.is_empty() {
            return Ok(());
        }
        (self.runs.builder.say)("measuring what was found afresh");
        let row_of = |found: &Found| {
            let Series { name, case, .. } = &found.series;
            lineup_of(found).label.map_or_else(|| name.clone(), |label| name.replacen(case, &labelled(case, &label), 1))
        };
        let mut plan = self.runs.plan(lineups, self.threshold(), Purpose::Final)?;
        plan.schedule.followed = clear.iter().map(|it| row_of(it)).collect();
        let _trees = self.runs.build(&mut plan)?;
        record::remove(&mut outcome.record, &outcome.folder)?;
        *outcome = self.runs.measure(&plan, Some(&outcome.folder))?;
        if outcome.record.status != Status::Complete {
            return Ok(());
        }
        let fresh = main_comparisons(&outcome.record);
        for it in &mut clear {
            it.comparison = fresh.get(&row_of(it)).cloned();
            let shift = it.comparison.as_ref().map_or(Shift::UNKNOWN, Shift::of);
            if !shift.confirms(it.finding.shift, self.threshold()) {
                it.finding.reason = Some(RangeReason::Noise);
                it.is_refuted = shift.outcome(self.threshold()) == bisect::Outcome::Same;
            }
        }
        Ok(())
    }

    /// Drops what the fresh measurement showed to be the same. A series whose ends differ keeps that as its finding.
    fn drop_refuted(&self, steps: &Steps<'_>, found: &mut Vec<Found>) {
        let (old, new) = (0, self.line.len() - 1);
        for at in 0..found.len() {
            let is_explained = found.iter().any(|it| it.series.name == found[at].series.name && !it.is_refuted);
            let Found { series, finding, comparison, is_refuted } = &mut found[at];
            if !is_explained && (finding.old, finding.new) != (old, new) {
                (finding.old, finding.new, finding.commits) = (old, new, new);
                (*comparison, *is_refuted) = (steps.comparison(series, old, new).cloned(), false);
            }
        }
        found.retain(|it| !it.is_refuted);
    }

    fn describe(&self, steps: &Steps<'_>, found: Vec<Found>) -> Bisect {
        let hash = |number: usize| steps.commits[number].hash.clone();
        let [old, new] = self.ends().map(|end| end.hash.clone());
        let skipped = steps.skipped.iter().copied().map(hash).collect();
        let mut bisect = Bisect { old, new, min_change: self.min_change, skipped, ..Bisect::default() };
        for Found { series, finding: Finding { old, new, commits, reason, .. }, comparison, .. } in found {
            let comparison = comparison.filter(|it| it.withheld.is_none());
            let Comparison { metric, change, low, high, .. } =
                comparison.unwrap_or(Comparison { metric: series.metric, ..Comparison::default() });
            let (case, subject, old, new) = (series.name, steps.commits[new].subject.clone(), hash(old), hash(new));
            match reason {
                None => {
                    bisect.culprits.push(Culprit { commit: new, parent: old, subject, case, metric, change, low, high })
                }
                Some(reason) => {
                    bisect.ranges.push(CommitRange { old, new, commits, reason, case, metric, change, low, high })
                }
            }
        }
        bisect
    }
}
