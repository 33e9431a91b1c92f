//! From a plan to its record. A run prints nothing and keeps nothing, so one process can make any number of them.

mod dry_run;
mod host;

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result};

pub use dry_run::vet_anywhere;
pub use host::Host;

use crate::compare::Earlier;
use crate::exec::{Executor, Gates, Interrupt, Interrupted, Monitor, Progress, Spools};
use crate::format::{Record, RunInfo, Status, VERSION};
use crate::parser::Parsers;
use crate::plan::Plan;
use crate::report::Limits;
use crate::scenario::LARGEST;
use crate::{doctor, record};

/// A plan that this host can carry out.
pub struct Run<'p> {
    plan: &'p Plan<'p>,
    host: Host<'p>,
    earlier: Option<Earlier>,
    strict: bool,
    spools: Rc<Spools>,
    parsers: Parsers,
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
        Ok(Self { plan, host, earlier, strict, spools: Rc::default(), parsers: Parsers::of_plan(plan, limits)? })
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
        let Self { plan, host, earlier, .. } = self;
        let (instruments, cpus) = (&host.instruments, &host.cpus.as_ref().context("a CPU is lacking")?.original);
        let gates = Gates::new(plan, earlier.is_some())?;
        let seed = plan.schedule.seed.unwrap_or_else(|| fastrand::u64(..=LARGEST));
        let mut journal = record::create(out, self.head(seed)?, &plan.document.text)?;
        let (folder, started) = (journal.folder().to_owned(), Instant::now());
        log::debug!("measuring into {} with the seed {seed}", folder.display());
        let monitor = Monitor::new(plan, cpus);
        let executor = Executor {
            plan,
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
            record.status = status;
            record.error = failure.as_ref().map(|error| format!("{error:#}"));
            record.run.duration = Some(started.elapsed().as_secs_f64());
        });
        release_free_memory();
        Ok(Outcome { record, folder, failure, saved })
    }

    /// The record before its first sample.
    fn head(&self, seed: u64) -> Result<Record> {
        let Self { plan, host, earlier, strict, .. } = self;
        let warmups: Vec<u32> = plan.cases.iter().map(|case| Ok(plan.pace(case)?.warmup)).collect::<Result<_>>()?;
        let run = RunInfo {
            runner_version: Some(env!("CARGO_PKG_VERSION").to_owned()),
            started: Some(format!("{:.0}", jiff::Timestamp::now())),
            duration: None,
            order: plan.schedule.order,
            seed: Some(seed),
            warmup: warmups.into_iter().min(),
            precision: plan.schedule.precision,
            until: plan.schedule.until,
            cpus: plan.schedule.cpus.clone(),
            strict: *strict,
        };
        let of_earlier = earlier.iter().flat_map(|earlier| &earlier.warnings);
        Ok(Record {
            version: VERSION,
            scenario: plan.describe(),
            run,
            host: doctor::host(),
            baseline: earlier.as_ref().map(|earlier| earlier.baseline.clone()),
            warnings: of_earlier.chain(&plan.warnings).chain(&host.vetting.warnings).cloned().collect(),
            ..Record::default()
        })
    }
}

/// glibc keeps what a thread has freed in that thread's arena, where the threads of the next run may not find it.
fn release_free_memory() {
    // SAFETY: it takes no pointer, and frees nothing that is in use.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
