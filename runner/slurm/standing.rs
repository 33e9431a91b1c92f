//! Tells how a shard stands, from what Slurm says of its latest job and what that job has left in the result folder.

use super::array::Task;
use super::workspace::{Ending, Traces};
use crate::problem::Problem;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    Unsent,
    /// With Slurm's reason, if it gives one.
    Queued(Option<String>),
    Running,
    Finished,
    /// Through no fault of its own, for this reason.
    Lost(String),
    /// It would fail again. The message follows the shard's name.
    Failed(Problem),
    /// This node has not got the result folder.
    Unshared(String),
}

impl Standing {
    /// `task` is `None` once Slurm has forgotten the job.
    pub(super) fn of(task: Option<&Task>, traces: &impl Traces) -> Self {
        let forgotten = Task::default();
        let Task { state, node, reason } = task.unwrap_or(&forgotten);
        let node = if node.is_empty() { "its node" } else { node };
        if state == "PENDING" {
            return Self::Queued(Some(reason.clone()).filter(|reason| reason != "None"));
        }
        let is_going = task.is_some_and(|task| !task.has_ended());
        let failed = |what: &str, help: &str| Self::Failed(Problem::run(what).help(help));
        // The state comes before a record's failure, since a workload that is killed with its job fails too.
        match (traces.ending(is_going), &**state) {
            (Some(Ending::Complete), _) => Self::Finished,
            _ if is_going => Self::Running,
            (_, "NODE_FAIL" | "BOOT_FAIL" | "LAUNCH_FAILED") => Self::Lost(format!("{node} failed")),
            (_, "PREEMPTED") => Self::Lost("it was preempted".to_owned()),
            (_, "CANCELLED") => failed("was cancelled", "`--resume` submits it again"),
            (_, "TIMEOUT" | "DEADLINE") => {
                failed("ran out of time", "`--resume` goes on from there, and `--slurm-arg=--time=MINUTES` allows more")
            }
            (_, "OUT_OF_MEMORY") => failed("ran out of memory", "`--slurm-arg=--mem=0` asks for all of a node's"),
            (Some(Ending::CutShort), _) => Self::Lost(format!("its job was stopped on {node}")),
            (Some(Ending::Failed) | None, _) => match traces.log() {
                Some(log) if log.trim().is_empty() => Self::Lost(format!("its job was stopped on {node}")),
                Some(log) => Self::Failed(Problem::run(format!("failed on {node}")).output(&log)),
                None if task.is_none() => Self::Lost("Slurm no longer knows its job".to_owned()),
                None => Self::Unshared(node.to_owned()),
            },
        }
    }

    pub fn is_final(&self) -> bool {
        matches!(self, Self::Finished | Self::Failed(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Traces for (Option<Ending>, Option<&str>) {
        fn ending(&self, _: bool) -> Option<Ending> {
            self.0
        }

        fn log(&self) -> Option<String> {
            self.1.map(str::to_owned)
        }
    }

    #[test]
    fn only_a_shard_that_was_lost_is_to_run_again() {
        let (complete, failed, cut) = (Some(Ending::Complete), Some(Ending::Failed), Some(Ending::CutShort));
        for (state, ending, log, expected) in [
            ("PENDING", None, None, "Queued"),
            ("RUNNING", failed, Some("error"), "Running"),
            ("A_NEW_STATE", None, None, "Running"),
            ("COMPLETING", complete, Some(""), "Finished"),
            ("NODE_FAIL", complete, Some(""), "Finished"),
            ("", complete, Some(""), "Finished"),
            ("NODE_FAIL", failed, Some("error"), "Lost"),
            ("PREEMPTED", cut, Some(""), "Lost"),
            ("FAILED", cut, Some("interrupted"), "Lost"),
            ("", None, None, "Lost"),
            ("FAILED", failed, Some("error"), "Failed"),
            ("", failed, Some("error"), "Failed"),
            ("FAILED", None, Some("error"), "Failed"),
            ("CANCELLED", cut, Some(""), "Failed"),
            ("TIMEOUT", cut, Some(""), "Failed"),
            ("FAILED", None, None, "Unshared"),
        ] {
            let task = (!state.is_empty()).then(|| Task { state: state.to_owned(), ..Task::default() });
            let found = format!("{:?}", Standing::of(task.as_ref(), &(ending, log)));
            assert!(found.starts_with(expected), "{state}, {ending:?}, {log:?}: {found}");
        }
    }
}
