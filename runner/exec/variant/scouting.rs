//! An unrecorded execution that finds the files to probe, for a workload with a root of its own.

use anyhow::{Context, Result};

use super::{Spawners, Variant};
use crate::exec::process::{self, Process};
use crate::host::scout::{Located, Scout};
use crate::instrument::{Target, files_to_locate};
use crate::symbols::is_library_named;

impl Variant<'_> {
    /// `prepare` has run, and will have run again.
    pub(super) fn scout(&self, target: &Target, spawners: &mut Spawners<'_>) -> Result<Located> {
        let (job, names) = (&self.job, files_to_locate(&self.job));
        if names.is_empty() {
            return Ok(Located::new());
        }
        let mut process = Process::workload(job, target, &[], &self.executor.plan.schedule.cpus)?;
        process.launch.suspend = true;
        let stdout = process::stdout(&job.stdout)?;
        let started = spawners.workloads.start(&process.launch, &stdout)?;
        let scout = started.held_pid().and_then(|held| {
            let scout = Scout::follow(held, names.clone(), job.cwd.clone(), is_library_named);
            scout.inspect_err(|error| log::debug!("cannot trace the workload: {error}")).ok()
        });
        let finished = started.wait(job.timeout, &self.services.ends())?;
        let located = scout.map(Scout::finish).unwrap_or_default();
        // A failure may be due to the tracing, so it counts only as the reason that a file is nowhere.
        let is_nowhere =
            |name: &String| name.contains('/') && !located.contains_key(name) && !job.cwd.join(name).exists();
        if names.iter().any(is_nowhere) {
            process.judge(&finished).context("in the execution that finds the files to probe")?;
        }
        self.undo("conclude", &job.hooks.conclude, spawners)?;
        self.hook("prepare", &job.hooks.prepare, &self.services.ends(), spawners)?;
        Ok(located)
    }
}
