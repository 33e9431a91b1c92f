//! What a variant's executions give cause to warn of.

use super::Variant;
use crate::format::{Warning, WarningKind};

impl Variant<'_> {
    /// The warnings of all its executions so far, with `label` for its name.
    pub fn warnings(&self, label: &str) -> Vec<Warning> {
        let leftovers = self.had_leftovers.then(|| {
            Warning::new(
                WarningKind::LeftoverProcesses,
                format!("{label} left processes running; they were killed, and only their CPU time until then is in its times"),
            )
            .advice("make the workload wait for what it starts, or start that in `setup`")
        });
        let stderr = self.had_much_stderr.then(|| {
            Warning::new(
                WarningKind::MuchStderr,
                format!("{label} prints much on standard error, a pipe, and that is part of its time"),
            )
            .advice("make it quiet, or with `shell: true` add `2>/dev/null`")
        });
        let cleanup = self.cleanup_failure.as_ref().map(|error| {
            Warning::new(WarningKind::CleanupFailed, format!("{label}: {error:#}"))
                .advice("check what `cleanup` has left undone")
        });
        let of_collectors = self.collectors.iter().flat_map(|collector| collector.warnings(label));
        let stdin = self.stdin.as_ref().and_then(|stdin| stdin.warning(label));
        of_collectors
            .chain(self.files.warnings(label))
            .chain(stdin)
            .chain(self.warmup_warning(label))
            .chain(leftovers)
            .chain(self.audits.warnings(label, self.job.ops.is_some()))
            .chain(stderr)
            .chain(self.services.warnings(label))
            .chain(cleanup)
            .collect()
    }
}
