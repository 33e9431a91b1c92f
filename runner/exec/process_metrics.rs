//! The metrics that every process gives. One that would cover only a part of the process tree is missing.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::spawn::{Coverage, Ended};
use crate::format::{CPU_TIME, SEC_PER_OP, SYSTEM_TIME, Sample, USER_TIME, WALL_TIME, Warning, WarningKind};
use crate::instrument::Execution;
use crate::plan::MAX_RSS;

const UNWAITED: &str = "the kernel leaves out children that are not waited for, as when their parent ignores SIGCHLD";
const UNCOUNTED: &str = "one of its processes ignores SIGCHLD, so only a perf counter could see its children, and this user cannot open one";
const RSS_HIDDEN: &str = "this host allows only a plain fork, and the program used no more memory than that copies";

/// Which executions of a variant are audited for processes that `rusage` leaves out, and what that has shown.
#[derive(Default)]
pub struct Audits {
    executions: u64,
    skips_next: bool,
    has_skipped: bool,
    has_found: bool,
    has_left_work: bool,
    /// With no counters, such a process is seen only by chance. So one sight of it goes for all later executions.
    is_partial: bool,
}

impl Audits {
    /// Whether no execution has been noted yet.
    pub fn is_first(&self) -> bool {
        self.executions == 0
    }

    /// Whether to audit the next execution.
    pub fn is_due(&self) -> bool {
        !self.skips_next
    }

    pub fn note(&mut self, ended: &Ended) {
        self.executions += 1;
        self.has_left_work |= ended.left_work;
        self.is_partial |= ended.coverage == Coverage::Partial;
        self.has_skipped |= !self.is_partial && (!ended.was_audited || ended.audit_errno.is_some());
        self.has_found |= ended.coverage != Coverage::Whole;
        // A program need not behave as it did the first time, so the 8th, the 64th and so on are spot checks.
        let is_spot_check = self.executions > 1 && self.executions == 8_u64.pow(self.executions.ilog(8));
        self.skips_next = !(self.has_found || ended.is_cheap_to_audit || is_spot_check);
    }

    /// Adds the metrics of the last execution to a sample: `cpu-time` only `with_cpu_time`, since a metric of the user's may have that name.
    pub fn add_metrics(&self, ended: &Ended, with_cpu_time: bool, sample: &mut Sample) {
        let status = ExitStatus::from_raw(ended.status);
        sample.exit_code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or_default();
        let (of_waited, of_all) = match if self.is_partial { Coverage::Partial } else { ended.coverage } {
            Coverage::Whole => (Ok(()), Ok(())),
            Coverage::CpuTimeOnly(_) => (Err(UNWAITED), Ok(())),
            Coverage::Partial => (Err(UNCOUNTED), Err(UNCOUNTED)),
        };
        let metrics = [
            (WALL_TIME, Ok(ended.wall_time.as_secs_f64())),
            (USER_TIME, of_waited.and(Ok(ended.user_time.as_secs_f64()))),
            (SYSTEM_TIME, of_waited.and(Ok(ended.system_time.as_secs_f64()))),
            (MAX_RSS, of_waited.and(ended.max_rss.map(|bytes| bytes as f64).ok_or(RSS_HIDDEN))),
        ];
        for (name, value) in
            metrics.into_iter().chain(with_cpu_time.then(|| (CPU_TIME, of_all.and(Ok(cpu_time(ended))))))
        {
            match value {
                Ok(value) => drop(sample.metrics.insert(name.to_owned(), value)),
                Err(why) => drop(sample.missing.insert(name.to_owned(), why.to_owned())),
            }
        }
    }

    /// Withholds the verdicts on the metrics that may have left out processes or their work.
    pub fn warnings(&self, label: &str, has_ops: bool) -> Vec<Warning> {
        let mut doubts = vec![(None, "`user-time`, `system-time` and `max-rss`"), (Some(CPU_TIME), "`cpu-time`")];
        let (cause, loss, advice) = if self.has_left_work {
            doubts.push((Some(WALL_TIME), "`wall-time`"));
            doubts.extend(has_ops.then_some((Some(SEC_PER_OP), "`sec/op`")));
            let advice = "make it wait for what it starts, as with `wait` or `setsid -w`, or start that in `setup`";
            ("exits while processes that it started are at work", "may leave out much of that work", advice)
        } else if self.has_found && self.has_skipped {
            let advice = "count `task-clock`, which covers every process in every execution";
            ("does not always wait for its children", "may leave some out", advice)
        } else {
            return Vec::new();
        };
        let warning = |(metric, what): (Option<&str>, &str)| Warning {
            metric: metric.map(Into::into),
            ..Warning::new(WarningKind::UnwaitedChildren, format!("{label} {cause}, so {what} {loss}")).advice(advice)
        };
        doubts.into_iter().map(warning).collect()
    }
}

pub fn execution(ended: &Ended) -> Execution {
    Execution { wall_time: ended.wall_time.as_secs_f64(), cpu_time: cpu_time(ended) }
}

/// The time in which the tree neither ran nor waited for a CPU. The launch must have asked for the run delay.
pub fn blocked(ended: &Ended) -> f64 {
    ended.wall_time.as_secs_f64() - cpu_time(ended) - ended.run_delay.as_secs_f64()
}

/// The CPU time of the processes that nobody waited for.
pub fn unwaited(ended: &Ended) -> f64 {
    cpu_time(ended) - (ended.user_time + ended.system_time).as_secs_f64()
}

/// The user and system time of the tree, as far as it is known.
fn cpu_time(ended: &Ended) -> f64 {
    match ended.coverage {
        Coverage::CpuTimeOnly(counted) => counted.as_secs_f64(),
        Coverage::Whole | Coverage::Partial => (ended.user_time + ended.system_time).as_secs_f64(),
    }
}

/// Makes way for a `cpu-time` of the user's.
pub fn remove_cpu_time(sample: &mut Sample) {
    sample.metrics.shift_remove(CPU_TIME);
    sample.missing.shift_remove(CPU_TIME);
}
