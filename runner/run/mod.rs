//! From a plan to its record. A run prints nothing and keeps nothing, so one process can make any number of them.
//! Reports are left to the caller.

mod dry_run;
mod host;
mod resume;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result};

pub use dry_run::{vet_anywhere, vet_elsewhere};
pub use host::Host;
pub use resume::{Unfinished, check_same_plan};

use crate::compare::Earlier;
use crate::exec::{Executor, Gates, Interrupt, Interrupted, Monitor, Progress, Remaining, Spools};
use crate::format::{Record, RunInfo, Status, VERSION};
use crate::gobench::lineage;
use crate::parser::Parsers;
use crate::plan::Plan;
use crate::record::Journal;
use crate::report::Limits;
use crate::scenario::LARGEST;
use crate::{doctor, record};

/// A plan that this host can carry out.
pub struct Run<'p> {
    plan: &'p Plan<'p>,
    host: Host<'p>,
    earlier: Option<Earlier>,
    strict: bool,
    /// The command line's, for the record.
    flags: Vec<String>,
    spools: Rc<Spools>,
    parsers: Parsers,
}

/// A run that has its result folder.
pub struct Started {
    journal: Journal,
    remaining: Remaining,
    is_resumed: bool,
    /// What the user should know of how it goes on.
    pub notes: Vec<String>,
}

impl Started {
    pub fn folder(&self) -> &Path {
        self.journal.folder()
    }

    /// The number of cases that it has yet to finish.
    pub fn cases(&self) -> usize {
        self.remaining.cases.len()
    }
}

/// What a run left, however it ended.
pub struct Outcome {
    pub record: Record,
    pub folder: PathBuf,
    /// Why the record's status is `failed`.
    pub failure: Option<anyhow::Error>,
    /// Whether `record.json` was written. If not, the folder keeps the journal.
    pub saved: Result<()>,
}

impl<'p> Run<'p> {
    /// Finds all that can be found wrong without running anything. `earlier` is the run to compare with, and
    /// `limits` are those of its parsers.
    pub fn new(plan: &'p Plan<'p>, earlier: Option<Earlier>, strict: bool, limits: Limits) -> Result<Self> {
        let host = Host::vet(plan, true)?;
        if let Some(why) = &host.vetting.refusal {
            return Err(why.clone().into());
        }
        dry_run::vet(plan, &host.instruments, earlier.as_ref().map(|earlier| &earlier.baseline))?;
        let (earlier, parsers) =
            (earlier.map(|it| of_own_cases(it, plan)).transpose()?, Parsers::of_plan(plan, limits)?);
        Ok(Self { plan, host, earlier, strict, flags: Vec::new(), spools: Rc::default(), parsers })
    }

    /// Has the record keep the flags that `--resume` is to take over.
    pub fn with_flags(self, flags: Vec<String>) -> Self {
        Self { flags, ..self }
    }

    /// Has it read a piped standard input from the copies of other runs, which may have emptied the pipe.
    pub fn sharing(self, spools: Rc<Spools>) -> Self {
        Self { spools, ..self }
    }

    /// Measures into the folder `out`, or a new one. It fails only if no record could be started.
    pub fn measure(
        &self,
        out: Option<&Path>,
        interrupt: &Interrupt,
        show: &dyn Fn(Progress<'_>),
        is_watched: bool,
    ) -> Result<Outcome> {
        self.finish(self.start(out)?, interrupt, show, is_watched)
    }

    pub fn start(&self, out: Option<&Path>) -> Result<Started> {
        let remaining = Remaining { cases: self.plan.own_cases()?, first_sample: None };
        let journal = record::create(out, self.head()?, &self.plan.document.text)?;
        Ok(Started { journal, remaining, is_resumed: false, notes: Vec::new() })
    }

    /// `open` starts a journal from what is kept, in a folder that has the artifacts.
    pub fn resume(&self, run: Unfinished<'_>, open: impl FnOnce(Record) -> Result<Journal>) -> Result<Started> {
        let resume::Kept { record, remaining, notes, spoiled } = run.keep(self.plan, self.head()?)?;
        let mut journal = open(record)?;
        spoiled.iter().for_each(|path| journal.store.remove(path));
        Ok(Started { journal, remaining, is_resumed: true, notes })
    }

    pub fn finish(
        &self,
        Started { mut journal, remaining, is_resumed, .. }: Started,
        interrupt: &Interrupt,
        show: &dyn Fn(Progress<'_>),
        is_watched: bool,
    ) -> Result<Outcome> {
        let Self { plan, host, earlier, .. } = self;
        let (instruments, cpus) = (&host.instruments, &host.cpus.as_ref().context("a CPU is lacking")?.original);
        let gates = Gates::new(plan, earlier.is_some())?;
        let seed = journal.record().run.seed.unwrap_or_default();
        let (folder, started) = (journal.folder().to_owned(), Instant::now());
        log::debug!("measuring into {} with the seed {seed}", folder.display());
        let monitor = Monitor::new(plan, cpus);
        let executor = Executor {
            plan,
            remaining: &remaining,
            instruments,
            cpus,
            monitor,
            heads: Default::default(),
            result_folder: &folder,
            spools: &self.spools,
            parsers: &self.parsers,
            interrupt,
            show,
            is_watched,
        };
        let result = executor.run(&mut journal, gates, seed);

        let (status, failure) = match result {
            Ok(()) => (Status::Complete, None),
            Err(error) if error.is::<Interrupted>() || interrupt.has_fired() => (Status::Interrupted, None),
            Err(error) => (Status::Failed, Some(error)),
        };
        let (record, saved) = journal.finish(|record| {
            earlier.iter().for_each(|earlier| earlier.reconcile(record));
            if is_resumed {
                resume::finish(record, plan, status == Status::Complete);
            }
            record.status = status;
            record.error = failure.as_ref().map(|error| format!("{error:#}"));
            record.run.duration = Some(record.run.duration.unwrap_or(0.0) + started.elapsed().as_secs_f64());
        });
        crate::host::release_free_memory();
        Ok(Outcome { record, folder, failure, saved })
    }

    /// The record before its first sample.
    fn head(&self) -> Result<Record> {
        let Self { plan, host, earlier, strict, flags, .. } = self;
        let mut facts = doctor::host();
        // Slurm's name for a node is the one that its users know.
        facts.name = std::env::var("SLURMD_NODENAME").ok().or(facts.name);
        let of_earlier = earlier.iter().flat_map(|earlier| &earlier.warnings);
        Ok(Record {
            host: facts,
            baseline: earlier.as_ref().map(|earlier| earlier.baseline.clone()),
            warnings: of_earlier.chain(&plan.warnings).chain(&host.vetting.warnings).cloned().collect(),
            ..head(plan, *strict, flags.clone())?
        })
    }
}

/// What a record holds before its run has a host.
pub fn head(plan: &Plan<'_>, strict: bool, flags: Vec<String>) -> Result<Record> {
    let warmups: Vec<u32> = plan.cases.iter().map(|case| Ok(plan.pace(case)?.warmup)).collect::<Result<_>>()?;
    let run = RunInfo {
        runner_version: Some(env!("CARGO_PKG_VERSION").to_owned()),
        started: Some(format!("{:.0}", jiff::Timestamp::now())),
        duration: None,
        order: plan.schedule.order,
        seed: Some(plan.schedule.seed.unwrap_or_else(|| fastrand::u64(..=LARGEST))),
        warmup: warmups.into_iter().min(),
        precision: plan.schedule.precision,
        until: plan.schedule.until,
        cpus: plan.schedule.cpus.clone(),
        strict,
        flags,
        plan_digest: Some(plan.digest()),
    };
    Ok(Record { version: VERSION, scenario: plan.describe(), run, shard: plan.describe_shard()?, ..Record::default() })
}

/// Leaves to other shards the samples of their cases. The first has those of cases that the plan no longer has.
fn of_own_cases(mut earlier: Earlier, plan: &Plan<'_>) -> Result<Earlier> {
    let Some(shard) = plan.shard else { return Ok(earlier) };
    let (own, names) = (plan.own_cases()?, plan.cases.iter().map(|case| &*case.name));
    let is_own: HashMap<&str, bool> = names.zip((0..).map(|at| own.binary_search(&at).is_ok())).collect();
    let is_kept =
        |case: &str| lineage(case).filter_map(|name| is_own.get(name).copied()).last().unwrap_or(shard.index == 1);
    earlier.baseline.samples.retain(|sample| is_kept(&sample.case));
    Ok(earlier)
}
