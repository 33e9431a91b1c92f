//! What becomes of a round during which the runner was paused.

use std::time::Duration;

use anyhow::Result;

use super::parse::Parsed;
use super::{Interrupted, pause};
use crate::format::words::count;
use crate::format::{CPU_TIME, SYSTEM_TIME, Sample, USER_TIME, Warning, WarningKind};
use crate::plan::MAX_RSS;

/// How often one round is taken again. Something that pauses the runner all the time must not keep it from ending.
const MOST_RETAKES: u32 = 3;

/// The pauses of one block of rounds.
#[derive(Default)]
pub struct Retakes {
    /// [`pause::total`] when it was last looked at.
    seen: Duration,
    paused: Duration,
    /// Of the current round.
    retakes: u32,
    rounds_retaken: usize,
    samples_spoiled: usize,
}

/// What to do with the result of an execution.
#[derive(PartialEq, Eq)]
pub enum Decision {
    Keep,
    Retake,
    /// It was paused, and its round has had all its retakes.
    Withhold,
}

impl Retakes {
    pub fn start_round(&mut self) {
        (self.seen, self.retakes) = (pause::total(), 0);
    }

    /// Judges the work since the last call. A pause excuses an error, since a workload may have deadlines of its own.
    pub fn decide<T>(&mut self, result: &Result<T>, can_repeat: bool) -> Decision {
        let before = std::mem::replace(&mut self.seen, pause::total());
        if self.seen == before || result.as_ref().is_err_and(|error| !can_repeat || error.is::<Interrupted>()) {
            return Decision::Keep;
        }
        self.paused += self.seen - before;
        if self.retakes == MOST_RETAKES {
            return Decision::Withhold;
        }
        self.retakes += 1;
        self.rounds_retaken += usize::from(self.retakes == 1);
        Decision::Retake
    }

    /// Leaves a sample only the metrics that a pause cannot change. `cpu-time` is one unless it `is_users`.
    pub fn withhold(&mut self, sample: &mut Sample, parsed: &mut Parsed, is_users: bool) {
        let is_sound = |name: &str| [USER_TIME, SYSTEM_TIME, MAX_RSS].contains(&name) || name == CPU_TIME && !is_users;
        let spoiled = sample.metrics.extract_if(.., |name, _| !is_sound(name));
        sample.missing.extend(spoiled.map(|(name, _)| (name, "the runner was paused in every try".to_owned())));
        parsed.benchmarks.clear();
        self.samples_spoiled += 1;
    }

    pub fn warning(&self, case: &str) -> Option<Warning> {
        if self.rounds_retaken == 0 {
            return None;
        }
        let mut message = format!(
            "the runner was paused for about {:.1} s in case `{case}`, so {} {} taken again",
            self.paused.as_secs_f64(),
            count(self.rounds_retaken, "round"),
            if self.rounds_retaken == 1 { "was" } else { "were" },
        );
        if self.samples_spoiled > 0 {
            message += &format!(
                "; {} met a pause in every try, and lost all but CPU times and `max-rss`",
                count(self.samples_spoiled, "sample")
            );
        }
        let advice =
            "a stop signal, a frozen cgroup or a suspend does that; caches and services may be colder after one";
        Some(Warning { case: Some(case.to_owned()), ..Warning::new(WarningKind::Paused, message).advice(advice) })
    }
}
