//! What this host can measure, what makes it noisy, and how to mend each. It changes nothing.

use serde::Serialize;

use crate::format::Host;
use crate::plan::{Event, Mode};
use crate::probes::Prober;
use crate::problem::Problem;
use crate::scenario::Origin;
use crate::{counters, heap, host, syscalls, valgrind};

#[derive(Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Finding {
    pub topic: &'static str,
    pub status: Status,
    pub detail: String,
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Ok,
    /// It works in part, or adds noise.
    Warning,
    Missing,
    /// The host does not tell.
    Unknown,
}

/// The facts that a record keeps.
pub fn host() -> Host {
    Host { hardware_counters: Some(count("cycles").is_ok()), ..host::facts() }
}

pub fn findings(host: &Host) -> Vec<Finding> {
    let mut findings =
        vec![privileges(host), counter("software-counters", "page-faults"), counter("hardware-counters", "cycles")];
    findings.push(simulation());
    findings.extend(probes(host));
    findings.push(tried("syscalls", syscalls::Counter::new().map(drop), "BPF can count system calls"));
    findings.push(tried("heap", heap::check(), "a library can be preloaded to count allocations"));
    findings.extend(noise(host));
    findings.push(cpu_quota(host));
    findings
}

fn finding(topic: &'static str, status: Status, detail: impl Into<String>, remedy: Option<&str>) -> Finding {
    Finding { topic, status, detail: detail.into(), remedy: remedy.map(str::to_owned) }
}

fn tried(topic: &'static str, result: Result<(), Problem>, success: &str) -> Finding {
    match result {
        Ok(()) => finding(topic, Status::Ok, success, None),
        Err(why) => finding(topic, Status::Missing, why.message, why.help.as_deref()),
    }
}

fn privileges(host: &Host) -> Finding {
    let ok = |detail: String| finding("privileges", Status::Ok, detail, None);
    let warning = |detail, remedy: &str| finding("privileges", Status::Warning, detail, Some(remedy));
    match (host.root == Some(true), host.bpf == Some(true), host::user::invoking()) {
        (true, true, Some(user)) => ok(format!("root through sudo; commands run as {}", user.name.display())),
        (true, true, None) => ok("root".to_owned()),
        (false, true, _) => ok("not root, but with the capabilities for BPF".to_owned()),
        (true, false, _) => warning(
            "root without the capabilities for BPF: times and reports work, probes do not",
            &host::user::how_to_get("the capabilities BPF and PERFMON"),
        ),
        (false, false, _) => warning("not root: times and reports work, probes do not", "run `sudo runner …`"),
    }
}

fn count(name: &str) -> Result<Mode, Problem> {
    counters::check(&Event::new(name, &Origin::default())?).map(|(mode, _)| mode)
}

fn counter(topic: &'static str, example: &str) -> Finding {
    match count(example) {
        Ok(Mode::User) => finding(
            topic,
            Status::Warning,
            format!("user mode only, as `{example}:u`"),
            Some(&counters::how_to_allow(1)),
        ),
        Ok(_) => finding(topic, Status::Ok, format!("`{example}` counts in user and kernel mode"), None),
        Err(why) => finding(topic, Status::Missing, why.message, why.help.as_deref()),
    }
}

fn simulation() -> Finding {
    match valgrind::find() {
        Ok(_) => finding("valgrind", Status::Ok, "`simulated-instructions` counts with no hardware counters", None),
        Err(why) => {
            let detail = format!("{}, so `simulated-instructions` cannot be counted", why.message);
            finding("valgrind", Status::Missing, detail, why.help.as_deref())
        }
    }
}

fn probes(host: &Host) -> [Finding; 2] {
    let prober = Prober::new();
    let rebuild = |option| format!("boot a kernel built with {option}");
    let bpf = match (&prober, host.btf) {
        (Err(why), _) if host.uprobes != Some(false) => {
            finding("bpf", Status::Missing, &why.message, why.help.as_deref())
        }
        (Err(_), _) => finding("bpf", Status::Unknown, "not tried, for want of uprobes", None),
        (Ok(_), Some(true)) => finding("bpf", Status::Ok, "programs load, and the kernel has BTF", None),
        (Ok(_), _) => {
            let detail = "programs load, but without BTF a probe misses the workload's children";
            finding("bpf", Status::Warning, detail, Some(&rebuild("CONFIG_DEBUG_INFO_BTF")))
        }
    };
    let uprobes = match (&prober, host.uprobes) {
        (Ok(prober), _) => {
            finding("uprobes", Status::Ok, format!("they attach, as {} links", prober.link_name()), None)
        }
        (_, Some(false)) => {
            finding("uprobes", Status::Missing, "the kernel has none", Some(&rebuild("CONFIG_UPROBE_EVENTS")))
        }
        (Err(why), _) => {
            finding("uprobes", Status::Missing, format!("the kernel has them, but {why}"), why.help.as_deref())
        }
    };
    [bpf, uprobes]
}

fn cpu_quota(host: &Host) -> Finding {
    let Some(cpus) = host.cpu_quota else { return finding("cpu-quota", Status::Ok, "none that can be seen", None) };
    let detail = format!("the cgroup is limited to {cpus} CPUs");
    if host.cpu_count.is_some_and(|all| cpus >= f64::from(all)) {
        return finding("cpu-quota", Status::Ok, format!("{detail}, which is all of them"), None);
    }
    let remedy = "raise or remove the quota (`docker run --cpus`, a pod's CPU limit, systemd's `CPUQuota`)";
    finding("cpu-quota", Status::Warning, format!("{detail}, and a workload that needs more is stopped"), Some(remedy))
}

fn noise(host: &Host) -> [Finding; 5] {
    // A fact that is unknown, quiet or noisy, in that order.
    let judge = |topic, state: Option<(bool, String)>, remedy| match state {
        None => finding(topic, Status::Unknown, "this host does not tell", None),
        Some((true, detail)) => finding(topic, Status::Ok, detail, None),
        Some((false, detail)) => finding(topic, Status::Warning, detail, Some(remedy)),
    };
    let switch =
        |on: Option<bool>, effect: &str| on.map(|on| (!on, if on { format!("on: {effect}") } else { "off".into() }));
    let cpus = f64::from(host.cpu_count.unwrap_or(1));
    let hypervisor = |name: String| match name.as_str() {
        "none" => (true, "bare metal".to_owned()),
        _ => (false, format!("{name}: other guests can take time and cache from a run")),
    };
    [
        judge(
            "governor",
            host.governor.clone().map(|governor| (governor == "performance", governor)),
            "run `echo performance | sudo tee /sys/devices/system/cpu/cpufreq/policy*/scaling_governor`",
        ),
        judge(
            "turbo",
            switch(host.turbo, "the clock follows the temperature"),
            "run `echo 0 | sudo tee /sys/devices/system/cpu/cpufreq/boost`, or on Intel \
             `echo 1 | sudo tee /sys/devices/system/cpu/intel_pstate/no_turbo`",
        ),
        judge(
            "smt",
            switch(host.smt, "work on a sibling CPU slows the workload"),
            "run `echo off | sudo tee /sys/devices/system/cpu/smt/control`",
        ),
        judge(
            "load",
            host.load
                .map(|load| (load < (cpus / 4.0).max(0.5), format!("{load:.2} over the last minute, on {cpus} CPUs"))),
            "stop what `top` shows at work, or keep the workload away from it with `run.cpus`",
        ),
        judge(
            "virtualization",
            host.virtualization.clone().map(hypervisor),
            "keep `order: interleaved`, which cancels drift, and set `run.precision`; or use bare metal",
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_source_of_noise_warns_with_a_remedy() {
        let host = |noisy: bool| Host {
            governor: Some(if noisy { "performance,powersave" } else { "performance" }.into()),
            turbo: Some(noisy),
            smt: Some(noisy),
            cpu_count: Some(8),
            load: Some(if noisy { 3.0 } else { 0.4 }),
            virtualization: Some(if noisy { "kvm" } else { "none" }.into()),
            ..Host::default()
        };
        for (host, status) in
            [(host(true), Status::Warning), (host(false), Status::Ok), (Host::default(), Status::Unknown)]
        {
            for finding in noise(&host) {
                assert_eq!(
                    (finding.status, finding.remedy.is_some()),
                    (status, status == Status::Warning),
                    "{finding:?}"
                );
            }
        }
    }
}
