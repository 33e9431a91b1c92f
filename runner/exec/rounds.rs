//! Counts and times the rounds of a case, and asks the analysis when to stop.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use wildmatch::WildMatch;

use super::settling::Settling;
use super::{Executor, Stage, pause};
use crate::analysis::{self, CaseSoFar, Goal, Mix, RoundKind, StoppingRule, rounds_needed, samples_needed};
use crate::format::{Map, Method, Record, Sample, Statistic, WALL_TIME};
use crate::plan::{Plan, Schedule, Shard};
use crate::problem::Problem;
use crate::scenario::MOST_ROUNDS;

/// Stopping on an interval's width any earlier raises the rate of false alarms.
const LEAST_ROUNDS: u32 = 10;
/// How many benchmarks a suite is taken to have until it has run.
const BENCHMARKS_ASSUMED: usize = 100;

/// An upper bound on the comparisons that checks gate. Holm's correction needs more rounds the more there are.
pub struct Gates {
    method: Method,
    /// For each case, the comparisons in one of its rows, and the number of its rows.
    cases: Map<(usize, usize)>,
    /// The comparisons in all rows of all cases.
    gated: usize,
    /// How many times smaller than the usual level that of a case's last test is.
    strictness: usize,
    /// The rounds of a case whatever its checks need, and the most that it may have.
    bounds: (u32, u32),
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
            let is_suite = plan.prints_benchmarks(case)?;
            cases.insert(case.name.clone(), (compared * metrics, if is_suite { BENCHMARKS_ASSUMED } else { 1 }));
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
        let strictness = if plan.schedule.until.is_some() { analysis::AT_THE_END } else { 1 };
        let method = analysis::method(plan.schedule.order, has_baseline);
        Ok(Self { method, cases, gated, strictness, bounds: bounds(&plan.schedule), percentiles })
    }

    /// The least rounds of a case for which the scenario names no number.
    pub fn least_rounds(&self) -> u32 {
        let needed = if self.gated > 0 { rounds_needed(self.gated * self.strictness, self.method) } else { 0 };
        needed.clamp(self.bounds.0, self.bounds.1)
    }

    /// The same for one case, whose percentiles may take more.
    fn least_rounds_of(&self, case: &str) -> u32 {
        let percentiles = self.percentiles.iter().filter(|(_, cases)| cases.contains(case));
        percentiles
            .map(|(percent, _)| samples_needed(*percent, self.gated.max(1) * self.strictness))
            .fold(self.least_rounds(), u32::max)
    }

    /// Learns the sizes of the suites that a resumed run has had.
    pub fn recall(&mut self, record: &Record) {
        let mut suites = Map::<usize>::new();
        record.cases.iter().filter_map(|case| case.parent.clone()).for_each(|it| *suites.entry(it).or_insert(1) += 1);
        suites.into_iter().for_each(|(case, rows)| self.learn(&case, rows));
    }

    /// Replaces the assumed number of a suite's rows with the number that were `found`.
    fn learn(&mut self, case: &str, found: usize) {
        if let Some((comparisons, rows)) = self.cases.get_mut(case) {
            self.gated = self.gated + *comparisons * found - *comparisons * std::mem::replace(rows, found);
        }
    }
}

/// The least and the most rounds of a case that has no fixed number.
fn bounds(schedule: &Schedule) -> (u32, u32) {
    let floor = if schedule.has_goal() { LEAST_ROUNDS } else { 1 };
    let most = schedule.max_rounds.unwrap_or(MOST_ROUNDS as u32);
    (schedule.min_rounds.unwrap_or(LEAST_ROUNDS).max(floor).min(most), most)
}

/// The rounds of one case. It has one block of variants, or with `order: sequential` a block for each.
pub struct Rounds {
    pub warmup: u32,
    pub settling: Settling,
    case: String,
    /// Its position in the plan, and the shard that decides this run's share of its rounds.
    place: (usize, Shard),
    rule: StoppingRule,
    followed: Vec<String>,
    blocks: usize,
    blocks_done: usize,
    /// Where the case's samples start in the record.
    pub first_sample: usize,
    started: Instant,
    begun: u32,
    /// The rule has been fitted to the checks, which takes a round.
    is_fitted: bool,
    /// Only a case with lockstep rounds has one.
    mix: Option<Mix>,
    /// The interval is computed only for a progress bar.
    shows_interval: bool,
    interval: Option<[f64; 2]>,
}

impl Rounds {
    pub fn new(executor: &Executor<'_>, position: usize, blocks: usize, first_sample: usize) -> Result<Self, Problem> {
        let (plan, shard) = (executor.plan, executor.plan.shard.unwrap_or(Shard::WHOLE));
        let (case, sharers) = (&plan.cases[position], f64::from(shard.sharers()));
        // An interval narrows with the square root of the rounds.
        let (pace, precision) = (plan.pace(case)?, plan.schedule.precision.map(|whole| whole * sharers.sqrt()));
        let (least, most) = match pace.rounds {
            Some(rounds) if !plan.schedule.has_goal() => (rounds, rounds),
            rounds => {
                let (least, most) = bounds(&plan.schedule);
                (rounds.unwrap_or(0).clamp(least, most), most)
            }
        };
        let is_fixed = least == most;
        let [least, most] = [least, most].map(|all| shard.rounds(position, all).max(1));
        let max_time = plan.schedule.max_time.div_f64(blocks as f64 * sharers);
        let earliest = pace.rounds.max(plan.schedule.min_rounds).unwrap_or(0);
        let decided = plan.schedule.until.map(|_| Goal::Decided { earliest, gated: 0, precision });
        let decided = decided.map(|decided| plan.schedule.resolution.map_or(decided, Goal::Resolved));
        Ok(Self {
            warmup: pace.warmup,
            settling: Settling::new(pace.settle, is_fixed),
            case: case.name.clone(),
            place: (position, shard),
            rule: StoppingRule { least, most, max_time, goal: decided.or(precision.map(Goal::Precision)) },
            followed: plan.schedule.followed.clone(),
            blocks,
            blocks_done: 0,
            first_sample,
            started: pause::now(),
            begun: 0,
            is_fitted: false,
            mix: None,
            shows_interval: executor.is_watched && plan.schedule.has_goal(),
            interval: None,
        })
    }

    /// Turns lockstep rounds on or off, and tells whether they were on.
    pub fn set_lockstep(&mut self, is_wanted: bool) -> bool {
        std::mem::replace(&mut self.mix, is_wanted.then(Mix::default)).is_some()
    }

    /// Whether this run does for the case what only one of its shards is to do.
    pub fn is_leading(&self) -> bool {
        self.place.1.leads(self.place.0)
    }

    /// A case that was cut short goes on from the rounds that the record has of it.
    pub fn start_block(&mut self, record: &Record) {
        let taken = if self.blocks_done == 0 { &record.samples[self.first_sample..] } else { &[] };
        let kind = |round: &[Sample]| if round[0].lockstep { RoundKind::Lockstep } else { RoundKind::Ordinary };
        let kinds = Vec::from_iter(taken.chunk_by(|a, b| a.round == b.round).map(kind));
        let own = taken.iter().filter(|sample| sample.case == self.case);
        let spent = Duration::try_from_secs_f64(own.filter_map(|sample| sample.metrics.get(WALL_TIME)).sum());
        self.started = spent.ok().and_then(|spent| pause::now().checked_sub(spent)).unwrap_or_else(pause::now);
        (self.begun, self.interval, self.is_fitted) = (kinds.len() as u32, None, false);
        self.mix = self.mix.as_ref().map(|_| Mix::after(&kinds));
    }

    /// Later blocks take as many rounds as the first did.
    pub fn end_block(&mut self) {
        (self.rule.least, self.rule.most) = (self.begun, self.begun);
        self.blocks_done += 1;
    }

    /// The number and the kind of the next round, if there is to be one.
    pub fn next(&mut self, record: &Record, gates: &mut Gates) -> Option<(u32, RoundKind)> {
        if self.begun > 0 && !std::mem::replace(&mut self.is_fitted, true) {
            let rows: HashSet<_> = record.samples[self.first_sample..].iter().map(|sample| &sample.case).collect();
            gates.learn(&self.case, rows.len());
            let needed = self.place.1.rounds(self.place.0, gates.least_rounds_of(&self.case));
            self.rule.least = needed.clamp(self.rule.least, self.rule.most);
            if let Some(Goal::Decided { gated, .. }) = &mut self.rule.goal {
                *gated = gates.gated;
            }
        }
        let case = &CaseSoFar::new(record, &self.case, self.first_sample).following(&self.followed);
        let elapsed = pause::elapsed(self.started);
        let kind = match &mut self.mix {
            Some(mix) => mix.next(self.rule, elapsed, case)?,
            None if self.rule.is_met(self.begun, elapsed, case) => return None,
            None => RoundKind::Ordinary,
        };
        if self.shows_interval && analysis::is_due(self.begun) {
            self.interval = analysis::widest_interval(case).or(self.interval);
        }
        self.begun += 1;
        Some((self.begun - 1, kind))
    }

    /// Whether the samples so far show carry-over that more settling may remove. The run has `cases` in all.
    pub fn must_settle(&mut self, record: &Record, cases: usize, is_done: bool) -> bool {
        let case = &CaseSoFar::new(record, &self.case, self.first_sample);
        self.settling.raise(|| analysis::carry_over(case, cases, is_done))
    }

    /// Where the case is, given the share of the current round that is done.
    pub fn stage(&self, of_round: f64) -> Stage<'static> {
        Stage::Round { number: self.begun, estimate: self.estimate(of_round), interval: self.interval }
    }

    /// The share of the case that is done, and the time that is left.
    fn estimate(&self, of_round: f64) -> Option<(f64, Duration)> {
        let done = f64::from(self.begun) - 1.0 + of_round;
        let spent = pause::elapsed(self.started).as_secs_f64();
        let needed = spent / done * f64::from(self.mix.as_ref().map_or(self.rule.least, |mix| mix.least(self.rule)));
        let block =
            if self.rule.least == self.rule.most { needed } else { needed.max(self.rule.max_time.as_secs_f64()) };
        let left = (block - spent).max(0.0) + block * (self.blocks - self.blocks_done - 1) as f64;
        Some((1.0 - left / (block * self.blocks as f64), Duration::try_from_secs_f64(left).ok()?))
            .filter(|_| done > 0.0)
    }
}
