//! The executions of a variant that failed or timed out while the run went on, or in which a benchmark gave no figure.
//!
//! Those that are left are no fair sample of it: a timeout takes away just the slow ones. So a lost sample ranks as worse
//! than any other, and only a result against the variant that lost it stands.

use super::words::count;
use crate::format::{Sample, Warning, WarningKind};

/// Why a benchmark lacks a sample, if its harness does not say.
pub const LEFT_OUT: &str = "the harness left it out";

#[derive(Clone, Copy, Default)]
pub struct Failures<'a> {
    /// The samples of both kinds of round.
    samples: usize,
    /// Those that have no metrics.
    pub lost: Tally<'a>,
    /// How many of those are of ordinary rounds.
    pub lost_alone: usize,
    /// How many of them a benchmark has lost in a process that ended well.
    pub lost_by_benchmark: usize,
    /// Those that were timed although they failed.
    pub ignored: Tally<'a>,
}

#[derive(Clone, Copy, Default)]
pub struct Tally<'a> {
    pub count: usize,
    first_reason: Option<&'a str>,
}

impl<'a> Failures<'a> {
    pub fn of(samples: &[&'a Sample]) -> Self {
        let mut found = Self { samples: Sample::count(samples), ..Self::default() };
        for sample in samples.iter().filter(|sample| sample.failure.is_some()) {
            let tally = if sample.is_lost() { &mut found.lost } else { &mut found.ignored };
            *tally = Tally { count: tally.count + 1, first_reason: tally.first_reason.or(sample.failure.as_deref()) };
            found.lost_alone += usize::from(sample.is_lost() && !sample.lockstep);
        }
        found
    }

    /// Adds the executions in which a benchmark failed or was left out.
    pub fn add_of_benchmark(&mut self, count: usize, reason: Option<&'a str>) {
        if count > 0 {
            let reason = reason.map_or(LEFT_OUT, |it| it.strip_prefix("it failed: ").unwrap_or(it));
            self.lost = Tally { count: self.lost.count + count, first_reason: Some(reason) };
            (self.lost_alone, self.lost_by_benchmark) = (self.lost_alone + count, count);
        }
    }

    pub fn has_lost(&self) -> bool {
        self.lost.count > 0
    }

    /// Whether most of its processes were lost. A benchmark with no figure may only have been skipped.
    pub fn has_lost_most(&self) -> bool {
        2 * (self.lost.count - self.lost_by_benchmark) > self.samples
    }

    /// Such as "failed in 2 of 10 rounds: the workload exited with code 1".
    pub fn describe(&self, tally: Tally<'_>) -> Option<String> {
        Some(format!("failed in {} of {}: {}", tally.count, count(self.samples, "round"), tally.first_reason?))
    }

    /// `place` names the case and the variant.
    pub fn warnings(&self, place: impl Fn() -> String) -> impl Iterator<Item = Warning> {
        let lost = self.describe(self.lost).map(|what| {
            let advice = if self.lost_alone == 0 {
                "it failed only in lockstep, where variants run at once and may collide on a file or a port"
            } else if self.lost_by_benchmark > 0 {
                "those samples are missing, and rank as its worst"
            } else {
                "those samples are missing, and rank as its worst; `--on-failure stop` shows the workload's errors"
            };
            Warning::new(WarningKind::MissingSamples, format!("{} {what}", place())).advice(advice)
        });
        let ignored = self.describe(self.ignored).map(|what| {
            Warning::new(WarningKind::FailedRuns, format!("{} {what}", place()))
                .advice("those times are used, so check that it did its work")
        });
        lost.into_iter().chain(ignored)
    }
}
