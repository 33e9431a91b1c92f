//! Notices a process tree that a stopped process has brought to a halt.

use std::time::Duration;

use rustix::process::Pid;

use crate::host::tasks;

/// The checks in a row that must find the tree idle, if each process is stopped or waits for a child.
const CHECKS_IF_DEADLOCKED: u32 = 2;
/// The same, if some process waits for something else, and so may yet continue the stopped one.
const CHECKS_OTHERWISE: u32 = 10;

#[derive(Default)]
pub struct StallWatch {
    /// Each process with its CPU time at the last check, if one of them was stopped.
    cpu_times: Vec<(Pid, Option<Duration>)>,
    idle_checks: u32,
}

impl StallWatch {
    /// Checks the trees under `roots`. A service gets the longer time, since a workload or a hook may continue it.
    pub fn is_stalled(&mut self, roots: Vec<Pid>, is_service: bool) -> bool {
        let tree = tasks::trees(roots);
        // A sleep ends by itself, and a script may continue the process after it.
        let will_wake = || !is_service && tree.iter().any(|pid| tasks::is_asleep(*pid));
        if !tree.iter().any(|pid| tasks::is_stopped(*pid)) || will_wake() {
            *self = Self::default();
            return false;
        }
        let cpu_times = Vec::from_iter(tree.iter().map(|pid| (*pid, tasks::cpu_time(*pid))));
        self.idle_checks = if cpu_times == self.cpu_times { self.idle_checks + 1 } else { 0 };
        self.cpu_times = cpu_times;
        let is_deadlocked = !is_service && tree.iter().all(|pid| tasks::is_stopped(*pid) || tasks::awaits_child(*pid));
        self.idle_checks >= if is_deadlocked { CHECKS_IF_DEADLOCKED } else { CHECKS_OTHERWISE }
    }
}
