//! Who has used the CPUs, and what has stalled them. Two readings of the kernel's counters tell that for a span.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use rustix::process::Pid;

use super::files::{number_after, read};
use super::tasks;
use crate::format::Conditions;

/// What a process and its descendants have used, with the ended ones that were waited for.
#[derive(Clone, Copy, Debug, Default)]
pub struct TreeUsage {
    cpu_time: f64,
    major_faults: u64,
}

/// One CPU's line of `/proc/stat`, in seconds. Interrupts are left out, since the workload's own I/O causes them too.
#[derive(Clone, Copy, Debug, Default)]
struct CpuTimes {
    tasks: f64,
    idle: f64,
    stolen: f64,
}

/// The counters at one moment. Times are seconds.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// The CPUs that are online, by number.
    cpus: BTreeMap<usize, CpuTimes>,
    /// The runner and all its descendants.
    own: Option<TreeUsage>,
    cpu_stall: Option<f64>,
    cgroup_memory_stall: Option<f64>,
    host_memory_stall: Option<f64>,
    /// For each core and package that counts it, the time for which heat has slowed it.
    overheated: BTreeMap<(usize, &'static str), f64>,
}

impl TreeUsage {
    /// The runner's own, and that of the processes that it observes. Its helpers adopt orphans and wait for them, so
    /// those are in it too. `None` once an observed process has gone, and its share with it.
    pub fn own(observed: &[Pid]) -> Option<Self> {
        // `/proc` may number processes by another PID namespace than ours.
        let runner = Pid::from_raw(std::fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()?)?;
        let mut all = HashSet::new();
        for root in [runner].iter().chain(observed) {
            all.extend(tasks::descendants(tasks::process_of(*root)?).into_iter().chain([*root]));
        }
        let (ticks, major_faults) =
            all.into_iter().filter_map(tasks::ticks_and_faults).reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
        Some(Self { cpu_time: ticks as f64 / rustix::param::clock_ticks_per_second() as f64, major_faults })
    }
}

impl Usage {
    /// `memory_pressure` is the file of the runner's own cgroup. Tests give a made-up `root`.
    pub fn read(root: &Path, cpus: &[usize], memory_pressure: Option<&Path>, own: Option<TreeUsage>) -> Self {
        // The first total is that of the line `some`.
        let stall = |file: &Path| Some(number_after(&read(file)?, "total=")? / 1e6);
        let overheated = |(cpu, part)| {
            let file = format!("sys/devices/system/cpu/cpu{cpu}/thermal_throttle/{part}_throttle_total_time_ms");
            Some(((cpu, part), read(root.join(file))?.parse::<f64>().ok()? / 1e3))
        };
        Self {
            cpus: read(root.join("proc/stat")).unwrap_or_default().lines().filter_map(cpu_times).collect(),
            own,
            cpu_stall: stall(&root.join("proc/pressure/cpu")),
            cgroup_memory_stall: memory_pressure.and_then(stall),
            host_memory_stall: stall(&root.join("proc/pressure/memory")),
            overheated: cpus
                .iter()
                .flat_map(|cpu| [(*cpu, "core"), (*cpu, "package")])
                .filter_map(overheated)
                .collect(),
        }
    }

    /// The shares of the `seconds` since `start`, on `cpus`. `unwaited` is CPU time of the runner's descendants that their
    /// parents did not collect. The kernel forgets a child whose parent ignores SIGCHLD, so the tree may not show it.
    pub fn since(&self, start: &Self, seconds: f64, cpus: &[usize], unwaited: f64) -> Conditions {
        let (capacity, all) = (seconds * cpus.len() as f64, Vec::from_iter(self.cpus.keys().copied()));
        let grown = |cpus: &[usize], time: fn(&CpuTimes) -> f64| -> Option<f64> {
            cpus.iter().map(|cpu| Some((time(self.cpus.get(cpu)?) - time(start.cpus.get(cpu)?)).max(0.0))).sum()
        };
        let stalled = |stall: fn(&Self) -> Option<f64>| Some((stall(self)? - stall(start)?) / seconds);
        let (idle, stolen) = (grown(cpus, |it| it.idle), grown(cpus, |it| it.stolen));
        // The kernel samples tasks' time at its ticks, and a sandbox may count no idle time, so take the lesser of the two.
        let busy = grown(cpus, |it| it.tasks).zip(idle).map(|(tasks, idle)| tasks.min(capacity - idle));
        let own = self.own.zip(start.own);
        let own_time = own.map(|(end, start)| end.cpu_time - start.cpu_time + unwaited);
        // The kernel's CPU pressure is an average over the host's busy CPUs.
        let busy_cpus = grown(&all, |it| it.tasks).map(|tasks| (tasks / seconds).max(1.0));
        let waiting = stalled(|it| it.cpu_stall).zip(busy_cpus).map(|(stall, busy)| stall * busy / cpus.len() as f64);
        // The host's memory pressure may be another cgroup's, so it counts only if our own pages had to be read in.
        let has_faults = own.is_some_and(|(end, start)| end.major_faults > start.major_faults);
        let of_host = stalled(|it| it.host_memory_stall).filter(|_| has_faults);
        let overheated = self.overheated.iter().filter_map(|(key, time)| Some(time - start.overheated.get(key)?));
        Conditions {
            other_work: busy.zip(own_time).map(|(busy, own)| share((busy - own) / capacity)),
            idle: idle.map(|idle| share(idle / capacity)),
            // An idle CPU has little to be stolen, so a few ticks must not make a large share.
            stolen: stolen.zip(busy).map(|(stolen, busy)| share(stolen / (stolen + busy).max(seconds))),
            cpu_pressure: waiting.map(share),
            memory_pressure: stalled(|it| it.cgroup_memory_stall).or(of_host).map(share),
            thermal_throttled: overheated.reduce(f64::max).map(|time| share(time / seconds)),
            ..Conditions::default()
        }
    }
}

/// A fraction, kept between 0 and 1 and to the three decimals that the kernel's ticks can support.
pub fn share(fraction: f64) -> f64 {
    (fraction.clamp(0.0, 1.0) * 1e3).round() / 1e3
}

fn cpu_times(line: &str) -> Option<(usize, CpuTimes)> {
    let (number, ticks) = line.strip_prefix("cpu")?.split_once(' ')?;
    let per_second = rustix::param::clock_ticks_per_second() as f64;
    let times = Vec::from_iter(ticks.split_whitespace().map_while(|it| Some(it.parse::<f64>().ok()? / per_second)));
    let [user, nice, system, idle, iowait, _irq, _softirq, stolen, ..] = times[..] else { return None };
    Some((number.parse().ok()?, CpuTimes { tasks: user + nice + system, idle: idle + iowait, stolen }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::files::made_up_root;

    const STAT: &str = "cpu  900 0 100 900 100 0 0 0 0 0
cpu0 500 100 100 0 0 50 50 200 0 0
cpu1 400 0 100 400 100 0 0 0 0 0
intr 1 2 3 4 5 6 7 8 9";
    const ZEROS: &str = "cpu0 0 0 0 0 0 0 0 0 0 0\ncpu1 0 0 0 0 0 0 0 0 0 0";

    fn pressure(seconds: u32) -> String {
        format!("some avg10=1.00 avg60=0.00 avg300=0.00 total={seconds}000000\nfull avg10=0.00 total=5")
    }

    /// Ten seconds, in which the runner's tree has done `own`.
    fn conditions(stat: &str, cpus: &[usize], own: TreeUsage, unwaited: f64) -> Conditions {
        let read = |stat: &str, stall, heat: &str, own| {
            let heat = ("sys/devices/system/cpu/cpu1/thermal_throttle/package_throttle_total_time_ms", heat);
            let stall = pressure(stall);
            let files = [("proc/stat", stat), ("proc/pressure/cpu", &stall), ("proc/pressure/memory", &stall), heat];
            Usage::read(made_up_root(&files).path(), cpus, None, Some(own))
        };
        read(stat, 6, "1500", own).since(&read(ZEROS, 1, "500", TreeUsage::default()), 10.0, cpus, unwaited)
    }

    #[test]
    fn shares_are_of_the_workloads_cpus_less_the_runners_own_tree() {
        let own = TreeUsage { cpu_time: 4.0, major_faults: 0 };
        let both = conditions(STAT, &[0, 1], own, 0.0);
        assert_eq!([both.other_work, both.idle, both.stolen], [0.4, 0.25, 0.143].map(Some));
        assert_eq!([both.cpu_pressure, both.thermal_throttled], [0.3, 0.1].map(Some));
        let first = conditions(STAT, &[0], own, 0.0);
        assert_eq!([first.other_work, first.idle, first.stolen], [0.3, 0.0, 0.2].map(Some));
        assert_eq!(first.thermal_throttled, None);
        assert_eq!(conditions(STAT, &[0, 1], own, 7.0).other_work, Some(0.05));
    }

    #[test]
    fn the_hosts_memory_pressure_counts_only_with_major_faults_of_our_own() {
        let with = |major_faults| conditions(STAT, &[0], TreeUsage { cpu_time: 0.0, major_faults }, 0.0);
        assert_eq!([with(0).memory_pressure, with(9).memory_pressure], [None, Some(0.5)]);
    }

    #[test]
    fn counters_that_stand_still_or_are_missing_show_no_other_work() {
        assert_eq!(conditions(ZEROS, &[0, 1], TreeUsage::default(), 0.0).other_work, Some(0.0));
        assert_eq!(conditions(STAT, &[0, 7], TreeUsage::default(), 0.0).other_work, None);
        let nothing = Usage::read(made_up_root(&[]).path(), &[0], None, None);
        assert_eq!(nothing.since(&nothing, 1.0, &[0], 0.0), Conditions::default());
    }
}
