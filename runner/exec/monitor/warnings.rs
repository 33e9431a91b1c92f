//! Decides which conditions of the host deserve a warning.

use crate::format::{Conditions, Warning, WarningKind};
use crate::host::cgroup::Quota;

// The shares from which a warning is given.
const THROTTLED: f64 = 0.02;
const OTHER_WORK: f64 = 0.25;
const CPU_PRESSURE: f64 = 0.2;
const STOLEN: f64 = 0.2;
const MEMORY_PRESSURE: f64 = 0.05;
const OVERHEATED: f64 = 0.05;
/// With no figure for pressure, the CPUs count as contended if they were idle for at most this share.
const MOST_IDLE: f64 = 0.1;

/// `affinity` is the runner's CPUs before and after the rounds.
pub fn of(conditions: &Conditions, quota: Option<Quota>, affinity: [Vec<usize>; 2]) -> Vec<Warning> {
    let Conditions { case, variant, .. } = conditions;
    let subject = format!("case `{case}`{}", variant.as_ref().map_or(String::new(), |it| format!(", variant `{it}`")));
    let from = |share: Option<f64>, least: f64| share.filter(|share| *share >= least).map(roughly);
    let mut warnings = Vec::new();
    let mut warn = |kind, message: String, advice: &str| {
        let warning = Warning::new(kind, message).advice(advice);
        warnings.push(Warning { case: Some(case.clone()), variant: variant.clone(), ..warning });
    };
    if let Some(share) = from(conditions.cpu_throttled, THROTTLED) {
        let quota = quota.map_or("of a cgroup that is hidden from the runner".to_owned(), |quota| {
            let [time, period] = [quota.time, quota.period].map(|seconds| (seconds * 1e6).round() / 1e3);
            format!("of {} CPUs ({time} ms in every {period} ms)", quota.cpus())
        });
        warn(
            WarningKind::CpuThrottled,
            format!("{subject} was throttled for {share} of its time by a CPU quota {quota}, which distorts wall time"),
            "raise or remove the quota (`docker run --cpus`, a pod's CPU limit, systemd's `CPUQuota`), or compare `cpu-time`",
        );
    }
    // Other work is harmless while the workload has CPUs to spare.
    let is_full = conditions.idle.is_some_and(|idle| idle <= MOST_IDLE);
    let is_contended = conditions.cpu_pressure.map_or(is_full, |pressure| pressure >= CPU_PRESSURE);
    if let Some(share) = from(conditions.other_work, OTHER_WORK).filter(|_| is_contended) {
        warn(
            WarningKind::BusyHost,
            format!("other work took {share} of the CPUs during {subject}, so its times are longer and noisier"),
            "stop what `top` shows at work, or keep the workload away from it with `run.cpus`",
        );
    }
    if let Some(share) = from(conditions.stolen, STOLEN) {
        warn(
            WarningKind::BusyHost,
            format!(
                "the hypervisor took {share} of the CPU time during {subject}, so its times are longer and noisier"
            ),
            "use a machine with dedicated CPUs; a burstable one may have run out of credit",
        );
    }
    if let Some(share) = from(conditions.memory_pressure, MEMORY_PRESSURE) {
        warn(
            WarningKind::MemoryPressure,
            format!("tasks waited for memory to be reclaimed or read back in for {share} of the time during {subject}"),
            "free some memory or raise the cgroup's limit, unless running short of it is what you measure",
        );
    }
    if let Some(share) = from(conditions.thermal_throttled, OVERHEATED) {
        warn(
            WarningKind::ThermalThrottled,
            format!("the processor was slowed by heat for {share} of the time during {subject}"),
            "turn turbo off, as `runner doctor` shows, or cool the machine better",
        );
    }
    if affinity[0] != affinity[1] {
        let [before, after] = affinity.map(|cpus| cpus.len());
        warn(
            WarningKind::CpusChanged,
            format!("the set of CPUs that the runner may use changed during {subject}: it had {before}, then {after}"),
            "find what changes its cpuset or takes CPUs offline, and run again",
        );
    }
    warnings
}

/// A share to one significant digit, so that a report can join the like warnings of many cases.
fn roughly(share: f64) -> String {
    let step = if share < 0.095 { 1.0 } else { 10.0 };
    if share >= 0.95 { "nearly all".to_owned() } else { format!("about {}%", (share * 100.0 / step).round() * step) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn messages(conditions: Conditions, quota: Option<Quota>) -> Vec<String> {
        let warnings = of(&Conditions { case: "c".to_owned(), ..conditions }, quota, [vec![0], vec![0]]);
        warnings.into_iter().map(|warning| format!("{}: {}", warning.kind, warning.message)).collect()
    }

    #[test]
    fn other_work_is_warned_of_only_where_it_contends_with_the_workload() {
        for (what, other_work, idle, cpu_pressure, is_busy) in [
            ("a load of 103 on 2 CPUs", 0.99, 0.0, Some(1.0), true),
            ("the same with no pressure file", 0.99, 0.0, None, true),
            ("a build during half of the case", 0.4, 0.25, Some(0.5), true),
            ("one busy core of 64", 0.016, 0.97, Some(0.0), false),
            ("40 busy cores of 64 with no pressure file", 0.63, 0.36, None, false),
            ("one busy core of 2, which the workload does not need", 0.5, 0.0, Some(0.02), false),
            ("a workload with more threads than CPUs", 0.01, 0.0, Some(1.0), false),
        ] {
            let (other_work, idle) = (Some(other_work), Some(idle));
            let found = messages(Conditions { other_work, idle, cpu_pressure, ..Conditions::default() }, None);
            assert_eq!(
                found.iter().filter(|it| it.starts_with("busy-host: other work")).count(),
                usize::from(is_busy),
                "{what}"
            );
        }
    }

    #[test]
    fn small_or_unknown_shares_give_no_warning_and_large_ones_each_give_theirs() {
        let all = |share| Conditions {
            cpu_throttled: share,
            stolen: share,
            memory_pressure: share,
            thermal_throttled: share,
            ..Conditions::default()
        };
        let quota = Some(Quota { time: 0.02, period: 0.1 });
        assert!(messages(all(None), quota).is_empty() && messages(all(Some(0.01)), quota).is_empty());
        let found = messages(all(Some(0.77)), quota);
        let kinds = Vec::from_iter(found.iter().map(|it| it.split(':').next().unwrap()));
        assert_eq!(kinds, ["cpu-throttled", "busy-host", "memory-pressure", "thermal-throttled"]);
        assert!(
            found[0].contains("about 80% of its time by a CPU quota of 0.2 CPUs (20 ms in every 100 ms)"),
            "{found:?}"
        );
        assert!(
            messages(all(Some(0.03)), None)[0]
                .contains("about 3% of its time by a CPU quota of a cgroup that is hidden")
        );
    }
}
