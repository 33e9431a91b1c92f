//! `on-failure`: which ends of a workload let the run go on, and what its sample then holds.

use super::Variant;
use crate::exec::spawn::{End, Ended};
use crate::format::{CPU_TIME, SEC_PER_OP, Sample, Warning, WarningKind};
use crate::plan::PROCESS_METRICS;
use crate::problem::Problem;
use crate::scenario::OnFailure;

/// Passes a `judged` execution that is to be measured, and notes a failure in the sample. With `None` the sample is lost.
pub fn excuse<'f>(
    judged: Result<&'f Ended, Problem>,
    end: &'f End,
    policy: OnFailure,
    sample: &mut Sample,
) -> Result<Option<&'f Ended>, Problem> {
    let Err(problem) = judged else { return judged.map(Some) };
    let measured = match (policy, end) {
        (OnFailure::Ignore, End::Ended(ended)) => Some(ended),
        (OnFailure::Missing | OnFailure::Ignore, End::Ended(_) | End::TimedOut(_)) => None,
        _ => return Err(problem),
    };
    if measured.is_none() {
        let (case, variant) = (std::mem::take(&mut sample.case), std::mem::take(&mut sample.variant));
        *sample = Sample { case, variant, round: sample.round, lockstep: sample.lockstep, ..Sample::default() };
    }
    sample.failure = Some(problem.message);
    Ok(measured)
}

impl Variant<'_> {
    /// If the sample is lost, lists as missing each metric that it is known to lack.
    pub(super) fn list_lost_metrics(&self, sample: &mut Sample) {
        let Some(why) = sample.failure.clone().filter(|_| sample.is_lost()) else { return };
        let own = PROCESS_METRICS.map(|(name, _)| name).into_iter().chain((!self.names_cpu_time).then_some(CPU_TIME));
        let others = self.metrics.keys().chain(&self.printed).map(String::as_str);
        let names = own.chain(self.job.ops.map(|_| SEC_PER_OP)).chain(others);
        sample.missing.extend(names.map(|name| (name.to_owned(), why.clone())));
    }

    /// No sample shows the failure of an execution that is not recorded.
    pub(super) fn warmup_warning(&self, label: &str) -> Option<Warning> {
        let message = format!("{label} failed in an unrecorded execution: {}", self.failed_warmup.as_ref()?);
        Some(Warning::new(WarningKind::FailedWarmup, message))
    }
}
