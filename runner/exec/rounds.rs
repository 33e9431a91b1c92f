//! Decides when a case has had enough rounds.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::precision::{self, Earlier};
use crate::analysis::rounds_needed;
use crate::format::{Map, Method, Order, Record, Sample};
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
}

impl Gates {
    pub fn new(plan: &Plan<'_>, has_baseline: bool) -> Result<Self, Problem> {
        let checks = plan.checks.iter().filter(|planned| planned.check.max_regression.is_some());
        let metrics = checks.map(|planned| &planned.check.metric).collect::<HashSet<_>>().len();
        let mut cases = Map::new();
        for case in plan.cases.iter().filter(|_| metrics > 0) {
            let compared = case.variants.len() - usize::from(!has_baseline);
            let is_go = plan.prints_benchmarks(case)?;
            cases.insert(case.name.clone(), (compared * metrics, if is_go { BENCHMARKS_ASSUMED } else { 1 }));
        }
        let is_paired = plan.schedule.order == Order::Interleaved && !has_baseline;
        let gated = cases.values().map(|(comparisons, rows)| comparisons * rows).sum();
        Ok(Self { method: if is_paired { Method::Paired } else { Method::Unpaired }, cases, gated })
    }

    /// The least rounds of a case for which the scenario names no number.
    pub fn least_rounds(&self) -> u32 {
        rounds_needed(self.gated, self.method).max(LEAST_ROUNDS)
    }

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
    case: String,
    /// The variant that the others are compared with, if there are others.
    first_variant: Option<String>,
    /// Later blocks take as many rounds as the first did.
    exactly: Option<u32>,
    least: u32,
    precision: Option<f64>,
    time_for_block: Duration,
    blocks: usize,
    blocks_done: usize,
    /// Where the case's samples start in the record.
    first_sample: usize,
    started: Instant,
    begun: u32,
    next_look: u32,
}

impl Rounds {
    pub fn new(plan: &Plan<'_>, case: &Case<'_>, blocks: usize, first_sample: usize) -> Result<Self, Problem> {
        let (pace, precision) = (plan.pace(case)?, plan.schedule.precision);
        Ok(Self {
            warmup: pace.warmup,
            case: case.name.clone(),
            first_variant: (case.variants.len() > 1).then(|| case.variants[0].name.clone()),
            exactly: pace.rounds.filter(|_| precision.is_none()),
            least: pace.rounds.unwrap_or(0).max(LEAST_ROUNDS),
            precision,
            time_for_block: plan.schedule.max_time.div_f64(blocks as f64),
            blocks,
            blocks_done: 0,
            first_sample,
            started: Instant::now(),
            begun: 0,
            next_look: 0,
        })
    }

    pub fn start_block(&mut self) {
        (self.started, self.begun) = (Instant::now(), 0);
    }

    /// The number of the next round, if there is to be one.
    pub fn next(&mut self, record: &Record, earlier: Option<&Earlier>, gates: &mut Gates) -> Option<u32> {
        let samples = &record.samples[self.first_sample..];
        if self.begun == 1 {
            gates.learn(&self.case, samples);
            self.least = self.least.max(gates.least_rounds());
        }
        let is_enough = match self.exactly {
            Some(rounds) => self.begun >= rounds,
            None if self.begun < self.least => false,
            None if u64::from(self.begun) >= MOST_ROUNDS => true,
            None => self.started.elapsed() >= self.time_for_block || self.is_precise(samples, earlier),
        };
        if is_enough {
            (self.exactly, self.blocks_done) = (Some(self.begun), self.blocks_done + 1);
            return None;
        }
        self.begun += 1;
        Some(self.begun - 1)
    }

    /// The share of the case that is done and the time that is left, given the share of the current round.
    pub fn estimate(&self, of_round: f64) -> Option<(f64, Duration)> {
        let done = f64::from(self.begun) - 1.0 + of_round;
        let spent = self.started.elapsed().as_secs_f64();
        let needed = spent / done * f64::from(self.exactly.unwrap_or(self.least));
        let block = if self.exactly.is_some() { needed } else { needed.max(self.time_for_block.as_secs_f64()) };
        let left = (block - spent).max(0.0) + block * (self.blocks - self.blocks_done - 1) as f64;
        Some((1.0 - left / (block * self.blocks as f64), Duration::try_from_secs_f64(left).ok()?))
            .filter(|_| done > 0.0)
    }

    fn is_precise(&mut self, samples: &[Sample], earlier: Option<&Earlier>) -> bool {
        let Some(precision) = self.precision.filter(|_| self.begun >= self.next_look) else { return false };
        // Looking takes time in proportion to the samples, so it is done after each further 2% of them.
        self.next_look = self.begun + self.begun / 50;
        precision::is_reached(precision, &self.case, self.first_variant.as_deref(), samples, earlier)
    }
}
