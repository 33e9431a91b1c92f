//! Reads the host's facts from `/proc`, `/sys` and `/etc`, changing nothing.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use rustix::time::{ClockId, clock_getres};

use super::cgroup::{Cgroups, Quota};
use crate::format::Host;

/// The files of a machine. Tests give a made-up root.
struct Files<'a>(&'a Path);

/// All but `hardware_counters`, which only opening one can tell.
pub fn facts() -> Host {
    let system = rustix::system::uname();
    let text = |name: &std::ffi::CStr| Some(name.to_string_lossy().into_owned());
    Host {
        name: text(system.nodename()),
        kernel: text(system.release()),
        arch: text(system.machine()),
        // The coarse clocks advance once a tick.
        tick: Duration::try_from(clock_getres(ClockId::MonotonicCoarse)).ok().map(|tick| tick.as_secs_f64()),
        root: Some(super::user::is_root()),
        bpf: Some(super::user::may_trace()),
        ..Files(Path::new("/")).facts()
    }
}

pub fn perf_event_paranoid() -> Option<i32> {
    Files(Path::new("/")).perf_event_paranoid()
}

impl Files<'_> {
    fn facts(&self) -> Host {
        let cpuinfo = self.read("proc/cpuinfo").unwrap_or_default();
        let kibibytes = |text: String| text.trim_end_matches(" kB").parse::<u64>().ok()?.checked_mul(1024);
        Host {
            os: self.field("etc/os-release", "PRETTY_NAME", '=').map(|name| name.trim_matches('"').to_owned()),
            cpu: field(&cpuinfo, "model name", ':').or_else(|| arm_model(&cpuinfo)),
            cpu_count: Some(cpuinfo.lines().filter(|line| line.starts_with("processor")).count() as u32)
                .filter(|n| *n > 0),
            cpu_quota: Cgroups::find(self.0).quota().map(Quota::cpus),
            memory: self.field("proc/meminfo", "MemTotal", ':').and_then(kibibytes),
            governor: self.governors(),
            turbo: (self.flag("sys/devices/system/cpu/intel_pstate/no_turbo").map(|off| !off))
                .or_else(|| self.flag("sys/devices/system/cpu/cpufreq/boost")),
            smt: self.flag("sys/devices/system/cpu/smt/active"),
            load: self.read("proc/loadavg").and_then(|text| text.split(' ').next()?.parse().ok()),
            virtualization: self.hypervisor(&cpuinfo),
            perf_event_paranoid: self.perf_event_paranoid(),
            btf: Some(self.0.join("sys/kernel/btf/vmlinux").exists()),
            uprobes: Some(self.0.join("sys/bus/event_source/devices/uprobe").exists()),
            ..Host::default()
        }
    }

    fn perf_event_paranoid(&self) -> Option<i32> {
        self.read("proc/sys/kernel/perf_event_paranoid")?.parse().ok()
    }

    fn governors(&self) -> Option<String> {
        let policies = self.0.join("sys/devices/system/cpu/cpufreq").read_dir().ok()?.flatten();
        let governors: BTreeSet<String> =
            policies.filter_map(|policy| Files(&policy.path()).read("scaling_governor")).collect();
        Some(Vec::from_iter(governors).join(",")).filter(|joined| !joined.is_empty())
    }

    fn hypervisor(&self, cpuinfo: &str) -> Option<String> {
        const KNOWN: [&str; 7] = ["kvm", "xen", "hyperv", "vmware", "qemu", "virtualbox", "virtual machine"];
        let clues = [
            "sys/hypervisor/type",
            "sys/devices/system/clocksource/clocksource0/available_clocksource",
            "sys/class/dmi/id/sys_vendor",
            "sys/class/dmi/id/product_name",
        ];
        let clues = clues.map(|path| self.read(path).unwrap_or_default().to_lowercase()).join(" ");
        let named = KNOWN.into_iter().find(|name| clues.contains(name));
        // Only x86 has a flag that tells for certain.
        let is_guest = field(cpuinfo, "flags", ':').map(|flags| flags.split(' ').any(|flag| flag == "hypervisor"));
        is_guest
            .map(|is_guest| if is_guest { named.unwrap_or("unknown hypervisor") } else { "none" })
            .or(named)
            .map(str::to_owned)
    }

    fn read(&self, path: &str) -> Option<String> {
        super::files::read(self.0.join(path))
    }

    fn flag(&self, path: &str) -> Option<bool> {
        Some(self.read(path)?.parse::<u8>().ok()? != 0)
    }

    fn field(&self, path: &str, key: &str, separator: char) -> Option<String> {
        field(&self.read(path)?, key, separator)
    }
}

fn field(text: &str, key: &str, separator: char) -> Option<String> {
    let mut fields = text.lines().filter_map(|line| line.split_once(separator));
    fields.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().to_owned())
}

fn arm_model(cpuinfo: &str) -> Option<String> {
    Some(format!("implementer {}, part {}", field(cpuinfo, "CPU implementer", ':')?, field(cpuinfo, "CPU part", ':')?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn facts_of(files: &[(&str, &str)]) -> Host {
        Files(crate::host::files::made_up_root(files).path()).facts()
    }

    #[test]
    fn reads_a_laptop() {
        let cpu = "processor\t: 0\nmodel name\t: Core i7\nflags\t\t: fpu ht\n\n";
        let host = facts_of(&[
            ("proc/cpuinfo", &cpu.repeat(2)),
            ("proc/meminfo", "MemTotal:       16 kB\n"),
            ("proc/loadavg", "1.50 0.70 0.20 1/200 999\n"),
            ("etc/os-release", "NAME=x\nPRETTY_NAME=\"Some Linux 9\"\n"),
            ("sys/devices/system/cpu/cpufreq/policy0/scaling_governor", "powersave\n"),
            ("sys/devices/system/cpu/cpufreq/policy1/scaling_governor", "performance\n"),
            ("sys/devices/system/cpu/intel_pstate/no_turbo", "0\n"),
            ("sys/devices/system/cpu/smt/active", "1\n"),
        ]);
        let expected = Host {
            os: Some("Some Linux 9".into()),
            cpu: Some("Core i7".into()),
            cpu_count: Some(2),
            memory: Some(16384),
            governor: Some("performance,powersave".into()),
            turbo: Some(true),
            smt: Some(true),
            load: Some(1.5),
            virtualization: Some("none".into()),
            btf: Some(false),
            uprobes: Some(false),
            ..Host::default()
        };
        assert_eq!(host, expected);
    }

    #[test]
    fn names_a_hypervisor_and_leaves_unknown_facts_out() {
        let host = facts_of(&[
            ("proc/cpuinfo", "flags : fpu hypervisor\n"),
            ("sys/devices/system/clocksource/clocksource0/available_clocksource", "tsc kvm-clock\n"),
        ]);
        assert_eq!(host.virtualization.as_deref(), Some("kvm"));
        assert_eq!((host.governor, host.turbo, host.smt, host.cpu_count), (None, None, None, None));
    }
}
