//! Hosts with several kinds of core, or with CPUs that are offline, in a made-up sysfs that only the runner sees.

use serde_json::Value;

use crate::support::{Folder, Outcome, has_root, skip};

/// Two CPUs that the tests may use.
fn two_cpus() -> Option<[usize; 2]> {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let mut cpus = (0..rustix::thread::CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu));
    let found = cpus.next().zip(cpus.next()).map(<[usize; 2]>::from);
    (found.is_some() || skip("it needs two CPUs")).then_some(found?)
}

/// Each kind's PMU is really the kernel's software one. Its event `misses` is page faults on the first kind, and one that
/// never happens on the second, so a count shows which kind's numbers a CPU was given.
fn hybrid([first, second]: [usize; 2]) -> Folder {
    let folder = Folder::new();
    for (pmu, cpu, event) in [("cpu_core", first, 2), ("cpu_atom", second, 9)] {
        let files = [("type", "1"), ("cpus", &cpu.to_string()), ("events/misses", &format!("config={event}"))];
        files.iter().for_each(|(file, text)| _ = folder.write(&format!("devices/{pmu}/{file}"), text));
    }
    folder.write("online", format!("{first},{second}\n"));
    folder
}

#[track_caller]
fn run_on(folder: &Folder, cpu: usize, scenario: &str) -> Value {
    folder.write("s.yaml", format!("version: 1\nrun: {{rounds: 1, warmup: 0, cpus: '{cpu}'}}\n{scenario}"));
    let script = "set -e; rm -rf out
        ln -sf /sys/devices/uprobe devices/; mount --bind devices /sys/bus/event_source/devices
        mount --bind online /sys/devices/system/cpu/online
        exec \"$0\" run s.yaml --out out --plugin json";
    folder.write("run.sh", script);
    Outcome::of(&mut folder.shell("unshare --mount sh -c '. ./run.sh' \"$0\"")).exits(0);
    folder.record()
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_call_is_counted_by_the_pmu_of_its_kind_of_core_even_with_the_other_kind_offline() {
    let Some(cpus) = two_cpus().filter(|_| has_root()) else { return };
    let folder = hybrid(cpus);
    folder.compile("latency/touches.c", "app", &[]);
    let scenario = "workloads: {w: {command: ./app}}
probes: {p: {uprobe: './app:touch', action: latency, counters: [misses, cpu_core/misses/]}}";
    let run = |cpu, each: f64| {
        let record = run_on(&folder, cpu, scenario);
        let [calls, misses] =
            ["p.calls", "p.misses"].map(|metric| crate::support::values(&record, "default", metric)[0]);
        // A thread's first call may fault in the page on which the kernel single-steps.
        assert!(calls > 100.0 && (0.0..=4.0).contains(&(misses - each * calls)), "{misses} in {calls} on CPU {cpu}");
        record["samples"][0]["missing"]["p.cpu_core/misses/"].clone()
    };
    for why in [run(cpus[0], 64.0), run(cpus[1], 0.0)] {
        assert!(why.as_str().unwrap().contains("another kind of core"), "{why}");
    }
    folder.write("online", cpus[0].to_string()).write("devices/cpu_atom/cpus", "\n");
    assert_eq!(run(cpus[0], 64.0), Value::Null);
}

#[test]
fn each_cpu_is_sampled_by_the_pmu_of_its_kind() {
    let Some(cpus) = two_cpus().filter(|_| has_root()) else { return };
    let folder = hybrid(cpus);
    let scenario = "workloads: {w: {command: dd if=/dev/zero of=/dev/null bs=32M count=1}}
diagnostics: {all: {type: cpu, event: misses}, core: {type: cpu, event: cpu_core/misses/}}";
    for (cpu, has_samples) in cpus.into_iter().zip([true, false]) {
        let artifacts = run_on(&folder, cpu, scenario)["artifacts"].take();
        let found = [0, 1].map(|at| artifacts[at]["sampling"]["samples"].as_u64().unwrap() > 0);
        assert_eq!(found, [has_samples; 2], "on CPU {cpu}: {artifacts}");
    }
}
