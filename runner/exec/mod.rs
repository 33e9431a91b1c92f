//! Carries out a plan, and writes each sample to the journal as it finishes.
//!
//! It knows neither which instruments there are nor how a record is reported, and leaves statistics to `analysis`.

mod case;
mod collectors;
mod explain;
mod files;
mod interrupt;
mod labels;
mod monitor;
mod parse;
mod pause;
mod prepared;
mod process;
mod process_metrics;
mod provisional;
mod results;
mod retakes;
mod rounds;
mod same_output;
mod services;
mod settling;
mod slices;
pub mod spawn;
mod stdin;
mod variant;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

pub use files::{files_of, newer_code, used_files};
pub use interrupt::{Interrupt, Interrupted};
pub use monitor::Monitor;
pub use process::run_hook;
pub use rounds::Gates;
pub use stdin::Spools;

use crate::git::Heads;
use crate::instrument::Instruments;
use crate::parser::Parsers;
use crate::plan::Plan;
use crate::record::Journal;

/// What stays the same throughout a run.
pub struct Executor<'a> {
    pub plan: &'a Plan<'a>,
    pub remaining: &'a Remaining,
    pub instruments: &'a Instruments<'a>,
    /// All the CPUs that the runner was given. Hooks may use every one.
    pub cpus: &'a [usize],
    pub monitor: Monitor,
    pub heads: Heads,
    pub result_folder: &'a Path,
    pub spools: &'a Spools,
    pub parsers: &'a Parsers,
    pub interrupt: &'a Interrupt,
    pub show: &'a dyn Fn(Progress<'_>),
    /// Whether `show` draws the rounds, so that figures for it are worth computing.
    pub is_watched: bool,
}

/// The cases that a run has yet to finish.
pub struct Remaining {
    /// Their positions in the plan, in the order in which they are to run.
    pub cases: Vec<usize>,
    /// If the first has begun, where its samples start. They are the last of the record, in whole rounds.
    pub first_sample: Option<usize>,
}

/// Where a run is, for whoever shows it.
pub struct Progress<'a> {
    /// From 0.
    pub case_index: usize,
    pub case: &'a str,
    pub stage: Stage<'a>,
}

#[derive(Clone, Copy)]
pub enum Stage<'a> {
    Setup,
    /// This stream, which is standard input, is slow to end.
    Stdin(&'a Path),
    Warmup,
    /// All is attached to the running processes of a run with one execution, for this long or until they exit.
    Observing(Option<Duration>),
    /// The share of the case that is done, and the time that is left, are estimates.
    Round {
        number: u32,
        estimate: Option<(f64, Duration)>,
        /// For a case with a goal, the widest interval of a change so far, as fractions.
        interval: Option<[f64; 2]>,
    },
    /// The number of an explanation's round.
    Explaining(u32),
    Cleanup,
}

impl Executor<'_> {
    /// `seed` decides the order of the variants in each round.
    pub fn run(&self, journal: &mut Journal, gates: Gates, seed: u64) -> Result<()> {
        let _pauses = pause::Watch::start().context("cannot watch for pauses")?;
        let observes = self.plan.document.scenario.services.values().any(|service| service.command.is_none());
        let orphans = spawn::Orphans::adopt(observes)?;
        let mut state = case::RunState::new(self, journal, gates, seed);
        let result = (0..self.remaining.cases.len()).try_for_each(|index| case::run(self, index, &mut state));
        drop(state);
        result.and_then(|()| Ok(self.interrupt.check()?)).inspect_err(|_| orphans.kill())
    }

    /// The CPUs that a workload can run on.
    fn workload_cpus(&self) -> &[usize] {
        if self.plan.schedule.cpus.is_empty() { self.cpus } else { &self.plan.schedule.cpus }
    }
}
