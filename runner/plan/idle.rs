//! What the built-in `idle` needs: it runs nothing, so only services can be measured.

use super::Plan;
use super::builtin::Builtin;
use super::cases::Case;
use super::job::{Job, Work};
use crate::problem::Problem;
use crate::scenario::Observe;

impl Plan<'_> {
    /// Whether one execution is all that a case has. It is compared with no other, so a part of it is worth keeping.
    pub fn is_one_execution(&self, case: &Case<'_>) -> Result<bool, Problem> {
        let (pace, is_together) = (self.pace(case)?, self.schedule.observe == Observe::Together);
        let is_once =
            pace.rounds == Some(1) && !self.schedule.has_goal() && pace.warmup + pace.settle.unwrap_or(0) == 0;
        Ok(is_once && is_together && case.variants.len() == 1)
    }

    /// `jobs` are the previews of the case's variants.
    pub(super) fn vet_idle(&self, case: &Case<'_>, jobs: &[Job]) -> Result<(), Problem> {
        for job in jobs {
            let Work::Builtin(Builtin::Idle { duration }) = job.work else { continue };
            let wrong = |message: &str, help: &str| Err(case.workload_name.origin.problem(message).help(help));
            if job.services.is_empty() {
                return wrong("`idle` runs nothing, and there is no service to observe", "add one under `services`");
            }
            if self.explain.is_some() {
                return wrong("`idle` runs nothing for `explain` to explain", "compare `cpu` and `wait` diagnostics");
            }
            if !self.counters.is_empty() {
                return wrong("`idle` runs nothing for `counters` to count", "move them into a service");
            }
            let probes = job.probes.iter().chain(&job.observers).filter(|it| it.target.is_none()).map(|it| &it.name);
            let diagnostics = self.diagnostics.iter().filter(|it| job.target_of(it).is_none()).map(|it| &it.name);
            if let Some(name) = probes.chain(diagnostics).next() {
                return wrong(
                    &format!("`idle` runs nothing for `{name}` to observe"),
                    "name a service in its `target`",
                );
            }
            if duration.is_none() && !self.is_one_execution(case)? {
                return wrong("`idle` would never end its first execution", "add `with: {duration: 5s}`");
            }
        }
        Ok(())
    }
}
