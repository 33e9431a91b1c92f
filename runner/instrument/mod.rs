//! The life cycle of everything that measures a process: counters, probes and diagnostics.
//!
//! An [`Instrument`] is vetted once for a run, and bound to each process of each variant. That gives [`Collector`]s,
//! which attach for an execution, finish with it, and conclude after the variant's last round.

mod own_root;
mod running;
mod target;
mod vetting;

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::Pid;

pub use own_root::files_to_locate;
pub use running::{RunningProcess, read_pidfile};
pub use target::{Target, account, find_program};
pub use vetting::{Effect, Vetting};

use crate::format::{self, Map, Metric, Observation, Sample, Warning};
use crate::plan::Job;
use crate::problem::Problem;
use crate::record::Journal;

pub type Instruments<'p> = Vec<Box<dyn Instrument + 'p>>;

/// A kind of measurement that a plan asks for. Its constructor tells a [`Vetting`] what the host lacks for it.
pub trait Instrument {
    /// Notes what the host lacks for one job in particular.
    fn vet(&mut self, _job: &Job, _vetting: &mut Vetting) {}

    /// The metrics that it adds to a job's samples on this host.
    fn metrics(&self, job: &Job) -> Map<Metric>;

    /// The metrics and diagnostics that no sample of a job will have, each with the reason.
    fn missing(&self, _job: &Job) -> Map<String> {
        Map::new()
    }

    /// How many executions of its own it takes in so many rounds.
    fn executions(&self, _job: &Job, _rounds: u64) -> u64 {
        0
    }

    /// Its collectors for one process of one variant. The hooks have made the program by now.
    fn bind<'a>(&'a self, binding: &Binding<'a, '_>) -> Result<Vec<Bound<'a>>, Problem>;
}

/// What an instrument is bound to.
pub struct Binding<'run, 'a> {
    pub case: &'a str,
    pub variant: &'a str,
    pub job: &'a Job,
    pub target: &'a Target,
    /// The target's name, if it is a service and not the workload.
    pub service: Option<&'a str>,
    pub result_folder: &'run Path,
    /// Readable once the run is to end.
    pub cancel: BorrowedFd<'run>,
}

/// A collector, and when it works.
pub struct Bound<'a> {
    pub collector: Box<dyn Collector + 'a>,
    pub pass: Pass,
    pub rank: Rank,
}

/// The executions that a collector attaches to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    /// The timed ones and the warm-ups.
    Every,
    Timed,
    /// An untimed one after each timed one. Collectors with the same title, such as "with the probes", share it.
    Own(String),
    /// Those after the last round that explain a change.
    Explain(Step),
}

/// What an execution adds to an explanation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Stacks,
    /// Counting slows some code more than other code, so it has an execution of its own.
    Counts,
}

/// The order in which collectors attach. They finish in the reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// It sees nothing until the workload execs.
    Workload,
    /// Attaching and finishing make work for the target, which no other collector should see.
    Snapshot,
    Recording,
    /// It counts what a running service does, so it starts last and finishes first.
    Service,
}

/// One instrument on one process of one variant.
pub trait Collector {
    /// Takes hold of each new process of a service, before its exec. That is the only time to arrange for what its
    /// threads and children must inherit. It must not slow the service, whose other executions are timed. A service
    /// that already runs is never followed, so `attach` must then reach each of its tasks.
    fn follow(&self, _service: Pid) -> Result<()> {
        Ok(())
    }

    /// Whether it attaches for this sample. One that has given up notes why in the sample.
    fn is_due(&self, _sample: &mut Sample) -> bool {
        true
    }

    /// Whether it attaches for the first sample alone, so that it must start afresh if that is taken again.
    fn works_once(&self) -> bool {
        false
    }

    /// What the workload's command needs in the collector's executions.
    fn additions(&self) -> Option<Additions<'_>> {
        None
    }

    /// Gives up its additions if they may be why its execution has failed, and tells whether to run that again.
    fn withdraw_additions(&self) -> bool {
        false
    }

    /// Attaches for one execution: to a workload that waits to exec, or to a process that is running.
    fn attach(&self, pid: Pid) -> Result<Box<dyn Attached + '_>>;

    /// Adds how it measures to the record's description of the variant.
    fn describe(&self, _variant: &mut format::Variant) {}

    /// Stores the files of a sample that has been kept.
    fn commit(&self, _journal: &mut Journal) -> Result<()> {
        Ok(())
    }

    /// Forgets the executions so far, since the case starts again. Their artifacts are gone.
    fn reset(&self) {}

    /// Starts afresh on explaining a change in this metric, with executions of about so many seconds.
    fn focus(&self, _metric: &'static str, _seconds: f64) {}

    /// Adds what it has seen since `focus`.
    fn observe(&self, _observation: &mut Observation) {}

    /// Stores what the executions add up to, however the rounds ended. Its `warnings` call the variant `label`.
    fn conclude(&self, _journal: &mut Journal, _label: &str, _warnings: &mut Vec<Warning>) -> Result<()> {
        Ok(())
    }

    /// Warnings that other variants may share, in which case `label` names them all.
    fn warnings(&self, _label: &str) -> Vec<Warning> {
        Vec::new()
    }
}

/// Changes to the workload's command for one execution.
#[derive(Clone, Copy)]
pub struct Additions<'a> {
    pub args: &'a [String],
    pub env: &'a Map<String>,
    pub wrapper: Option<&'a Wrapper>,
}

/// A program that runs the workload's command, which follows its own arguments.
pub struct Wrapper {
    pub program: PathBuf,
    pub args: Vec<String>,
    /// How many times as long the workload may take under it.
    pub slowdown: u32,
    /// What to do about a workload that fails only under it.
    pub advice: &'static str,
}

/// A collector at work. Dropping it lets go of the process.
pub trait Attached {
    /// Called on all once the last has attached. A service goes on, and must not be measured while others take their time.
    fn start(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called on all before any finishes, for the same reason.
    fn stop(&mut self) {}

    /// Adds what was measured to the sample, once the workload's whole process tree has ended.
    fn finish(self: Box<Self>, execution: &Execution, sample: &mut Sample) -> Result<()>;
}

/// A closure serves wherever what it holds may be dropped in any order.
impl<F: FnOnce(&Execution, &mut Sample) -> Result<()>> Attached for F {
    fn finish(self: Box<Self>, execution: &Execution, sample: &mut Sample) -> Result<()> {
        self(execution, sample)
    }
}

/// Leaves the last step of attaching to a service, which must be a quick one, to [`Attached::start`].
pub fn deferred<'a>(start: impl FnOnce() -> Result<Box<dyn Attached + 'a>> + 'a) -> Box<dyn Attached + 'a> {
    Box::new(Deferred { start: Some(start), started: None })
}

struct Deferred<'a, F> {
    start: Option<F>,
    started: Option<Box<dyn Attached + 'a>>,
}

impl<'a, F: FnOnce() -> Result<Box<dyn Attached + 'a>>> Attached for Deferred<'a, F> {
    fn start(&mut self) -> Result<()> {
        self.started = self.start.take().map(|start| start()).transpose()?;
        Ok(())
    }

    fn stop(&mut self) {
        self.started.iter_mut().for_each(|started| started.stop());
    }

    fn finish(self: Box<Self>, execution: &Execution, sample: &mut Sample) -> Result<()> {
        self.started.context("a collector was never started")?.finish(execution, sample)
    }
}

/// The workload's seconds in the execution that a collector was attached to, which need not be the timed one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Execution {
    pub wall_time: f64,
    pub cpu_time: f64,
}

impl Binding<'_, '_> {
    /// The rank of a collector that only counts.
    pub fn rank(&self) -> Rank {
        if self.service.is_some() { Rank::Service } else { Rank::Workload }
    }
}
