//! What cannot run in lockstep, as far as the scenario tells.

use std::collections::HashSet;

use super::Plan;
use super::cases::Case;
use super::job::Job;
use super::scope::NO_SCRATCH;
use crate::format::Order;
use crate::problem::Problem;
use crate::scenario::{Observe, Stdout};

impl Plan<'_> {
    /// Refuses a case whose variants cannot run at once. `jobs` are their previews.
    pub(super) fn vet_lockstep(&self, jobs: &[Job]) -> Result<(), Problem> {
        if self.schedule.order != Order::Lockstep {
            return Ok(());
        }
        let refuse = |why: &str, help: &str| {
            Err(self.schedule.order_origin.problem(format!("`order: lockstep` cannot {why}")).help(help))
        };
        if jobs.iter().any(|job| !job.services.is_empty()) {
            let why = "measure services: it compares the CPU time of commands, and a service's client mostly waits";
            return refuse(
                why,
                "leave `order` out; `precision` or `until: decided` adds the rounds that a small change needs",
            );
        }
        if jobs.iter().any(|job| !job.probes.is_empty()) {
            let why = "time a variant's own probes: the variants that run beside it would hit them too";
            return refuse(why, "leave `order` out, or move the probes to the top level");
        }
        let is_observed = !self.diagnostics.is_empty() || jobs.iter().any(|job| !job.observers.is_empty());
        if is_observed && self.schedule.observe == Observe::Together {
            let why = "time probes and diagnostics, which would see the variants share a CPU";
            return refuse(why, "remove `observe: together`");
        }
        let mut written = HashSet::new();
        for job in jobs {
            let Stdout::File(path) = &job.stdout else { continue };
            let path = job.cwd.join(path);
            if !path.starts_with(NO_SCRATCH) && !path.starts_with("/dev") && !written.insert(path.clone()) {
                let why = format!("have two variants write {} at once", path.display());
                return refuse(&why, "give each a file of its own, as in `{file: \"{{ tmp }}/out\"}`");
            }
        }
        Ok(())
    }

    /// Why lockstep rounds would tell nothing of a case. With `has_baseline` it is compared with an earlier run.
    pub fn lockstep_misfit(&self, case: &Case<'_>, has_baseline: bool) -> Result<Option<&'static str>, Problem> {
        let ops = case.variants.iter().map(|variant| Ok(self.preview(case, variant)?.ops));
        let reasons = [
            (has_baseline, "it is compared with an earlier run, which cannot share its CPU"),
            (case.variants.len() == 1, "it has only one variant"),
            (self.prints_benchmarks(case)?, "its benchmarks time themselves by the clock"),
            (ops.collect::<Result<HashSet<_>, Problem>>()?.len() > 1, "its variants differ in `ops`"),
        ];
        Ok(reasons.into_iter().find_map(|(holds, why)| holds.then_some(why)))
    }
}
