//! The untimed rounds that explain a case's changes. A failure in them leaves the run and its verdict as they are.

use std::time::Duration;

use anyhow::{Context, Result};

use super::variant::{Spawners, Variant};
use super::{Interrupted, pause};
use crate::analysis::CaseSoFar;
use crate::analysis::explanation::{self, Subject};
use crate::format::{Explanation, Observation, Sample, Warning, WarningKind};
use crate::instrument::Step;
use crate::parser::Filter;
use crate::record::{Entry, Journal};

/// Fewer cannot tell a change from noise, so they are taken however long they last.
const LEAST_ROUNDS: u32 = 4;
/// After so many rounds the analysis is asked whether they are enough.
const LOOKS: [u32; 6] = [6, 9, 13, 19, 28, 42];

pub struct Explaining<'a, 's> {
    pub case: &'a str,
    pub first_sample: usize,
    pub warmup: u32,
    pub journal: &'a mut Journal,
    pub spawners: &'a mut Spawners<'s>,
    pub random: &'a mut fastrand::Rng,
    /// It is given the number of each round.
    pub show: &'a dyn Fn(u32),
}

/// A variant that differs, or its baseline.
struct Side<'v, 'e> {
    variant: &'v mut Variant<'e>,
    /// What makes its harness run the subject alone.
    filter: Filter,
    /// What the harness has printed for the subject in each execution.
    results: Vec<f64>,
}

impl Explaining<'_, '_> {
    /// The benchmarks of a suite share `max_time`.
    pub fn run(&mut self, variants: &mut [Variant<'_>], max_time: Duration) -> Result<()> {
        let subjects = explanation::subjects(&self.so_far());
        for subject in &subjects {
            let why = match self.observe(subject, variants, max_time / subjects.len() as u32) {
                Ok(()) => continue,
                Err(error) if error.is::<Interrupted>() => return Err(error),
                Err(error) => format!("{error:#}"),
            };
            let message = format!("the change in case `{}` is not explained: {why}", subject.case);
            let warning = Warning::new(WarningKind::NotExplained, message);
            self.journal.add(Entry::Warning(Warning { case: Some(subject.case.clone()), ..warning }))?;
        }
        Ok(())
    }

    fn observe(&mut self, subject: &Subject, variants: &mut [Variant<'_>], max_time: Duration) -> Result<()> {
        let (metric, started) = (subject.metric.clone().map_err(anyhow::Error::msg)?, pause::now());
        let mut sides = Vec::new();
        for variant in variants.iter_mut().filter(|variant| subject.variants.contains(&variant.described.name)) {
            variant.collectors.iter().for_each(|collector| collector.focus(metric, subject.seconds));
            let filter = variant.filter_for(&subject.case, &self.journal.record().cases)?;
            sides.push(Side { variant, filter, results: Vec::new() });
        }
        let can_sample = sides.iter().all(|side| side.variant.can_observe(&mut Sample::default()));
        for round in (1..=explanation::MOST_ROUNDS).filter(|_| can_sample) {
            (self.show)(round);
            self.round(Step::Stacks, subject, &mut sides)?;
            // Another round would not end in time.
            let is_late = round >= LEAST_ROUNDS && pause::elapsed(started) * (round + 1) / round >= max_time;
            if is_late
                || LOOKS.contains(&round) && self.save(subject, metric, &sides)?.iter().all(explanation::is_settled)
            {
                break;
            }
        }
        let causes = self.save(subject, metric, &sides)?.into_iter().flat_map(|it| it.causes);
        // A harness runs as many operations as fill its time, so its counts say nothing.
        if subject.case == self.case && causes.into_iter().any(|cause| cause.via.is_some()) {
            match self.round(Step::Counts, subject, &mut sides) {
                Err(error) if error.is::<Interrupted>() => return Err(error),
                Err(error) => log::debug!("an explanation lacks its counts: {error:#}"),
                Ok(()) => drop(self.save(subject, metric, &sides)?),
            }
        }
        Ok(())
    }

    fn round(&mut self, step: Step, subject: &Subject, sides: &mut [Side<'_, '_>]) -> Result<()> {
        self.random.shuffle(sides);
        for side in sides {
            let parsed = side.variant.observe(step, &side.filter, self.warmup, self.spawners);
            let parsed = match &side.filter.arguments[..] {
                [] => parsed?,
                words => {
                    parsed.with_context(|| format!("with the filter `{}` added to its command", words.join(" ")))?
                }
            };
            if let Some(name) = subject.case.strip_prefix(self.case).and_then(|rest| rest.strip_prefix('/')) {
                side.results.push(parsed.lone_result(name)?);
            }
        }
        Ok(())
    }

    /// Journals the observations so far, and gives what the analysis makes of them.
    fn save(&mut self, subject: &Subject, metric: &str, sides: &[Side<'_, '_>]) -> Result<Vec<Explanation>> {
        for Side { variant, results, .. } in sides {
            let (case, name, results) = (subject.case.clone(), variant.described.name.clone(), results.clone());
            let mut observation =
                Observation { case, variant: name, metric: metric.to_owned(), results, ..Observation::default() };
            variant.collectors.iter().for_each(|collector| collector.observe(&mut observation));
            self.journal.add(Entry::Observation(observation))?;
        }
        Ok(explanation::so_far(&self.so_far(), subject))
    }

    fn so_far(&self) -> CaseSoFar<'_> {
        CaseSoFar::new(self.journal.record(), self.case, self.first_sample)
    }
}
