//! What a process tree has used, and whether the kernel's figures cover all of it.
//!
//! `wait` reports a child together with the children that it has waited for, and the helper waits for every orphan.
//! That leaves out the children of a parent that ignores SIGCHLD, whose figures the kernel throws away. Inherited perf
//! counters do see those, at a small cost for each switch and page fault, so only some executions are audited by them.

use std::time::{Duration, Instant};
use std::{fs, io};

use perf_event::events::Software;
use perf_event::{Builder, Counter};
use rustix::process::Pid;

use super::protocol::Coverage;
use crate::host::tasks;

/// The sum of the `rusage` of some processes.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub user_time: Duration,
    pub system_time: Duration,
    /// That of the largest process, in bytes.
    pub max_rss: u64,
    minor_faults: u64,
    switches: u64,
}

impl Usage {
    pub fn add(&mut self, usage: &libc::rusage) {
        let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        self.user_time += duration(usage.ru_utime);
        self.system_time += duration(usage.ru_stime);
        self.max_rss = self.max_rss.max(usage.ru_maxrss as u64 * 1024);
        self.minor_faults += usage.ru_minflt as u64;
        self.switches += (usage.ru_nvcsw + usage.ru_nivcsw) as u64;
    }

    /// Leaves out what the first process had used before its exec.
    pub fn since_exec(self, before: &libc::rusage, cpu_time: Duration) -> Self {
        // The kernel knows the sum exactly and the split only from its ticks, so both times give up a share.
        let share = 1.0 - cpu_time.div_duration_f64(self.user_time + self.system_time).min(1.0);
        Self {
            user_time: self.user_time.mul_f64(share),
            system_time: self.system_time.mul_f64(share),
            minor_faults: self.minor_faults.saturating_sub(before.ru_minflt as u64),
            ..self
        }
    }

    /// Whether an audit would add less than a thousandth to such an execution, by a high guess at its costs.
    pub fn is_cheap_to_audit(&self, wall_time: Duration) -> bool {
        let nanoseconds = 10_000 + 2_000 * self.switches + 100 * self.minor_faults;
        Duration::from_nanos(nanoseconds) < wall_time / 1000
    }
}

/// Counters on a process and all its descendants, from its exec on.
pub struct Audit {
    task_clock: Counter,
    minor_faults: Counter,
    stolen_before: Duration,
}

impl Audit {
    pub fn attach(pid: Pid) -> io::Result<Self> {
        let open = |event: Software, excludes_kernel| {
            let mut builder = Builder::new(event);
            builder.observe_pid(pid.as_raw_pid()).inherit(true).enable_on_exec(true);
            builder.exclude_kernel(excludes_kernel).build()
        };
        // Without privileges only user mode may be counted, but the clock runs in the kernel all the same.
        let minor_faults = open(Software::PAGE_FAULTS_MIN, false).or_else(|_| open(Software::PAGE_FAULTS_MIN, true))?;
        Ok(Self { task_clock: open(Software::TASK_CLOCK, true)?, minor_faults, stolen_before: stolen_time() })
    }

    /// Compares the counters with what `wait` has reported for the tree, which has ended.
    pub fn finish(mut self, waited: &Usage) -> io::Result<Coverage> {
        /// `/proc/stat` lags by a tick, and counts in hundredths of a second.
        const MARGIN: Duration = Duration::from_millis(20);
        let (counted, reported) =
            (Duration::from_nanos(self.task_clock.read()?), waited.user_time + waited.system_time);
        // Each fault that perf counts is in its process's `rusage` too. The clocks need a margin.
        let is_partial = self.minor_faults.read()? > waited.minor_faults
            || counted > reported.mul_f64(1.05) + MARGIN + stolen_time().saturating_sub(self.stolen_before);
        Ok(if is_partial { Coverage::CpuTimeOnly(counted.max(reported)) } else { Coverage::Whole })
    }
}

/// What can be told with no counters, from a first process that has ended and has not been reaped.
pub fn coverage_by_signals(pid: Pid) -> Coverage {
    let last_pid = || fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().nth(4)?.parse::<i32>().ok();
    let may_have_children = || last_pid() != Some(pid.as_raw_pid());
    if tasks::ignores_sigchld(pid) && may_have_children() { Coverage::Partial } else { Coverage::Whole }
}

/// What can be told with no counters, from the trees under `roots` while they run.
pub fn has_unwaited_children(roots: Vec<Pid>) -> bool {
    tasks::trees(roots).into_iter().any(|pid| tasks::ignores_sigchld(pid) && !tasks::children(pid).is_empty())
}

/// Whether the trees under `roots` stay at work for a good part of the `run_time` of the execution that has left them.
/// A daemon that waits does not, and nor does a process that only has to exit.
pub fn keeps_working(roots: impl Fn() -> Vec<Pid>, run_time: Duration) -> bool {
    const STEP: Duration = Duration::from_millis(1);
    /// A busy process may be asleep at one look, as for a pipe or a child.
    const MOST_IDLE_LOOKS: u32 = 3;
    let end = Instant::now() + (run_time / 4).clamp(Duration::from_millis(10), Duration::from_secs(1));
    let mut idle_looks = 0;
    while idle_looks <= MOST_IDLE_LOOKS {
        if tasks::trees(roots()).into_iter().all(|pid| !tasks::is_working(pid)) {
            idle_looks += 1;
        } else if Instant::now() >= end {
            return true;
        } else {
            idle_looks = 0;
        }
        std::thread::sleep(STEP);
    }
    false
}

/// The time that interrupts and a hypervisor have taken from all CPUs. It is in `task-clock`, and may not be in `rusage`.
fn stolen_time() -> Duration {
    let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
    let ticks: u64 = stat.split_whitespace().skip(6).take(3).filter_map(|ticks| ticks.parse::<u64>().ok()).sum();
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}
