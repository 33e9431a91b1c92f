//! Counts and times the rounds of a case, and asks the analysis when to stop.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use wildmatch::WildMatch;

use super::pause;
use super::settling::Settling;
use crate::analysis::{self, CaseSoFar, Goal, StoppingRule, rounds_needed, samples_needed};
use crate::format::{Map, Method, Record, Sample, Statistic};
use crate::plan::{Case, Plan};
use crate::problem::Problem;
use crate::scenario::MOST_ROUNDS;

/// Stopping on an interval's width any earlier raises the rate of false alarms.
const LEAST_ROUNDS: u32 = 10;
/// How many Go benchmarks a case is taken to have until it has run.
const BENCHMARKS_ASSUMED: usize = 100;

/// An upper bound on the comparisons that checks gate. Holm's correction needs more rounds the more there are.
pub struct Gates {
    method: Method,
    /// For each case, the comparisons in one of its rows, and the number of its rows.
    cases: Map<(usize, usize)>,
    /// The comparisons in all rows of all cases.
    gated: usize,
    /// The percentile of each check that has one, with the cases that it may apply to.
    percentiles: Vec<(f64, HashSet<String>)>,
}

impl Gates {
    pub fn new(plan: &Plan<'_>, has_baseline: bool) -> Result<Self, Problem> {
        let checks = plan.checks.iter().filter(|planned| planned.check.max_regression.is_some());
        let metrics = checks.map(|it| (&it.check.metric, it.check.of.to_string())).collect::<HashSet<_>>().len();
        let mut cases = Map::new();
        for case in plan.cases.iter().filter(|_| metrics > 0) {
            let compared = case.variants.len() - usize::from(!has_baseline);
            let is_go = plan.prints_benchmarks(case)?;
            cases.insert(case.name.clone(), (compared * metrics, if is_go { BENCHMARKS_ASSUMED } else { 1 }));
        }
        let mut percentiles = Vec::new();
        for check in plan.checks.iter().map(|planned| &planned.check) {
            let Statistic::Percentile(percent) = check.of else { continue };
            let (glob, mut names) = (WildMatch::new(check.case.as_deref().unwrap_or("*")), HashSet::new());
            for case in &plan.cases {
                if glob.matches(&case.name) || plan.prints_benchmarks(case)? {
                    names.insert(case.name.clone());
                }
            }
            percentiles.push((percent, names));
        }
        let gated = cases.values().map(|(comparisons, rows)| comparisons * rows).sum();
        Ok(Self { method: analysis::method(plan.schedule.order, has_baseline), cases, gated, percentiles })
    }

    /// The least rounds of a case for which the scenario names no number.
    pub fn least_rounds(&self) -> u32 {
        rounds_needed(self.gated, self.method).max(LEAST_ROUNDS)
    }

    /// The same for one case, whose percentiles may take more.
    fn least_rounds_of(&self, case: &str) -> u32 {
        let percentiles = self.percentiles.iter().filter(|(_, cases)| cases.contains(case));
        percentiles.map(|(percent, _)| samples_needed(*percent, self.gated)).fold(self.least_rounds(), u32::max)
    }

    /// Replaces the assumed number of a case's Go benchmarks with the number that its first round printed.
    fn learn(&mut self, case: &str, first_round: &[Sample]) {
        if let Some((comparisons, rows)) = self.cases.get_mut(case) {
            let found = first_round.iter().map(|sample| &sample.case).collect::<HashSet<_>>().len();
            self.gated = self.gated + *comparisons * found - *comparisons * std::mem::replace(rows, found);
        }
    }
}

/// The rounds of one case. It has one block of variants, or with `order: sequential` a block for each.
pub struct Rounds {
    pub warmup: u32,
    pub settling: Settling,
    case: String,
    rule: StoppingRule,
    blocks: usize,
    blocks_done: usize,
    /// Where the case's samples start in the record.
    pub first_sample: usize,
    started: Instant,
    begun: u32,
}

impl Rounds {
    pub fn new(plan: &Plan<'_>, case: &Case<'_>, blocks: usize, first_sample: usize) -> Result<Self, Problem> {
        let (pace, precision) = (plan.pace(case)?, plan.schedule.precision);
        let (least, most) = match pace.rounds {
            Some(rounds) if precision.is_none() => (rounds, rounds),
            rounds => (rounds.unwrap_or(0).max(LEAST_ROUNDS), MOST_ROUNDS as u32),
        };
        let max_time = plan.schedule.max_time.div_f64(blocks as f64);
        Ok(Self {
            warmup: pace.warmup,
            settling: Settling::new(pace.settle, least == most),
            case: case.name.clone(),
            rule: StoppingRule { least, most, max_time, goal: precision.map(Goal::Precision) },
            blocks,
            blocks_done: 0,
            first_sample,
            started: pause::now(),
            begun: 0,
        })
    }

    pub fn start_block(&mut self) {
        (self.started, self.begun) = (pause::now(), 0);
    }

    /// Later blocks take as many rounds as the first did.
    pub fn end_block(&mut self) {
        (self.rule.least, self.rule.most) = (self.begun, self.begun);
        self.blocks_done += 1;
    }

    /// The number of the next round, if there is to be one.
    pub fn next(&mut self, record: &Record, gates: &mut Gates) -> Option<u32> {
        if self.begun == 1 {
            gates.learn(&self.case, &record.samples[self.first_sample..]);
            self.rule.least = gates.least_rounds_of(&self.case).clamp(self.rule.least, self.rule.most);
        }
        let case = CaseSoFar { record, name: &self.case, first_sample: self.first_sample };
        if self.rule.is_met(self.begun, pause::elapsed(self.started), case) {
            return None;
        }
        self.begun += 1;
        Some(self.begun - 1)
    }

    /// Whether the samples so far show carry-over that more settling may remove. The run has `cases` in all.
    pub fn must_settle(&mut self, record: &Record, cases: usize, is_done: bool) -> bool {
        let case = CaseSoFar { record, name: &self.case, first_sample: self.first_sample };
        self.settling.raise(|| analysis::carry_over(case, cases, is_done))
    }

    /// The share of the case that is done and the time that is left, given the share of the current round.
    pub fn estimate(&self, of_round: f64) -> Option<(f64, Duration)> {
        let done = f64::from(self.begun) - 1.0 + of_round;
        let spent = pause::elapsed(self.started).as_secs_f64();
        let needed = spent / done * f64::from(self.rule.least);
        let block =
            if self.rule.least == self.rule.most { needed } else { needed.max(self.rule.max_time.as_secs_f64()) };
        let left = (block - spent).max(0.0) + block * (self.blocks - self.blocks_done - 1) as f64;
        Some((1.0 - left / (block * self.blocks as f64), Duration::try_from_secs_f64(left).ok()?))
            .filter(|_| done > 0.0)
    }
}
