//! `on-failure`: which ends of a workload let the run go on, and what its sample then holds.

use std::time::Instant;

use super::Variant;
use crate::exec::collectors::Purpose;
use crate::exec::spawn::{End, Ended};
use crate::format::{CPU_TIME, SEC_PER_OP, Sample, Warning, WarningKind};
use crate::instrument::{Attached, Execution};
use crate::plan::PROCESS_METRICS;
use crate::problem::Problem;
use crate::scenario::OnFailure;

/// What a failure does in an execution for this `purpose`, where the scenario has `chosen` a policy for the timed ones.
pub fn policy(chosen: OnFailure, purpose: Purpose<'_>, end: &End, is_wrapped: bool) -> OnFailure {
    let needs_output = matches!(purpose, Purpose::Output(_) | Purpose::Explain(..));
    match chosen {
        OnFailure::Missing if needs_output => OnFailure::Stop,
        OnFailure::Ignore if needs_output && !matches!(end, End::Ended(_)) => OnFailure::Stop,
        // Under a wrapper it has failed only if it ended otherwise than when it was timed, and so did other work.
        OnFailure::Ignore if is_wrapped => OnFailure::Missing,
        chosen => chosen,
    }
}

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
    /// An `error` leaves no sample. If this execution is the only one, its profiles so far are kept.
    pub(super) fn salvage(
        &self,
        attached: Vec<Box<dyn Attached + '_>>,
        released: Instant,
        error: anyhow::Error,
    ) -> anyhow::Error {
        let execution = Execution { wall_time: released.elapsed().as_secs_f64(), cpu_time: 0.0 };
        for collector in attached.into_iter().rev().filter(|_| self.is_one_execution) {
            let finished = collector.finish(&execution, &mut Sample::default());
            finished.unwrap_or_else(|error| log::debug!("nothing is kept of a collector: {error:#}"));
        }
        error
    }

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
