//! Decides which rounds of a lockstep case are ordinary ones, and when it has had enough of both kinds.

use std::time::Duration;

use super::gates::Gated;
use super::grid::CaseSoFar;
use super::stopping::{self, StoppingRule};
use super::summary::FEWEST_FOR_INTERVAL;

/// Once it has its fewest ordinary rounds, a case takes one more for so many in lockstep.
const LOCKSTEP_PER_ORDINARY: u32 = 4;
/// The least ordinary rounds on which lockstep is found unfit. Noise that fewer took for a contradiction mostly passes.
const ROUNDS_TO_CONFIRM: u32 = 12;
/// The least lockstep rounds on which it is, so that one odd round does not end it.
const LOCKSTEP_TO_CONFIRM: u32 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RoundKind {
    /// The variants take turns.
    #[default]
    Ordinary,
    /// They run at once on one CPU.
    Lockstep,
}

/// The rounds that a lockstep case has had.
#[derive(Default)]
pub struct Mix {
    ordinary: u32,
    lockstep: u32,
    last: RoundKind,
    need: Need,
}

/// How many of a case's rounds are to be ordinary.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Need {
    #[default]
    Few,
    /// The change is large, or the verdict or a check goes by a metric that only ordinary rounds give.
    Half,
    /// Lockstep is unfit.
    All,
}

impl Mix {
    /// For a case that has had these rounds already.
    pub fn after(kinds: &[RoundKind]) -> Self {
        let count = |kind| kinds.iter().filter(|own| **own == kind).count() as u32;
        let last = kinds.last().copied().unwrap_or_default();
        Self { ordinary: count(RoundKind::Ordinary), lockstep: count(RoundKind::Lockstep), last, need: Need::Few }
    }

    /// The kind of the next round, if there is to be one. `rule` counts the rounds that decide.
    pub fn next(&mut self, rule: StoppingRule, elapsed: Duration, case: &CaseSoFar) -> Option<RoundKind> {
        let has_enough = |mix: &Self| mix.has_enough(rule, elapsed, case);
        let is_fresh = stopping::is_due(self.ordinary + self.lockstep);
        if is_fresh || has_enough(self) {
            self.need = need(case);
            if has_enough(self) {
                return None;
            }
        }
        let wants_ordinary = match self.need {
            Need::All => self.lockstep >= LOCKSTEP_TO_CONFIRM || self.ordinary <= self.lockstep,
            Need::Few | Need::Half => self.ordinary < self.owed(rule, 1),
        };
        let is_ordinary = wants_ordinary || self.lockstep >= rule.most;
        self.last = if is_ordinary { RoundKind::Ordinary } else { RoundKind::Lockstep };
        *(if is_ordinary { &mut self.ordinary } else { &mut self.lockstep }) += 1;
        Some(self.last)
    }

    /// The fewest rounds of both kinds together, as far as is known.
    pub fn least(&self, rule: StoppingRule) -> u32 {
        match self.need {
            Need::All => self.lockstep + self.owed(rule, 0),
            Need::Few | Need::Half => rule.least + self.owed(rule, rule.least.saturating_sub(self.lockstep)),
        }
    }

    /// The ordinary rounds that go with those in lockstep, once there are `more` of these.
    fn owed(&self, rule: StoppingRule, more: u32) -> u32 {
        let lockstep = self.lockstep + more;
        let wanted = match self.need {
            Need::Few => lockstep.min(FEWEST_FOR_INTERVAL as u32).max(lockstep / LOCKSTEP_PER_ORDINARY),
            Need::Half => lockstep,
            Need::All => ROUNDS_TO_CONFIRM,
        };
        wanted.min(rule.most)
    }

    fn has_enough(&self, rule: StoppingRule, elapsed: Duration, case: &CaseSoFar) -> bool {
        let (kind, rounds) = if self.need == Need::All {
            (RoundKind::Ordinary, self.ordinary)
        } else {
            (RoundKind::Lockstep, self.lockstep)
        };
        // A round of the other kind must not give a goal a second look at the same level.
        let is_at_look = rule.goal.is_some() && self.last != kind && rounds < rule.most;
        self.ordinary >= self.owed(rule, 0) && !is_at_look && rule.is_met(rounds, elapsed, case)
    }
}

fn need(case: &CaseSoFar) -> Need {
    let grid = case.grid();
    let Some((row, assessment)) = grid.rows.iter().find_map(|row| Some((row, row.lockstep.as_ref()?))) else {
        return Need::Few;
    };
    let gated = Gated::new(grid);
    let is_exact = |metric| row.columns.iter().all(|column| column.is_exact(metric));
    let mut judged = row.metrics.iter().filter(|metric| gated.is_judged(row, metric) && !is_exact(metric));
    match assessment.unfit {
        Some(_) => Need::All,
        None if assessment.has_large_change || judged.any(|metric| !row.is_lockstep(metric)) => Need::Half,
        None => Need::Few,
    }
}
