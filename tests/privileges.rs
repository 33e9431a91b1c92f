//! Roots and users that have only some capabilities, or little locked memory, as in a container.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Folder, Outcome, column, has_root, values};

/// What lets root use the test's files, and no more.
const FILES: &str = "-all,+dac_override,+fowner";
const PROBE: &str = "workloads: {w: {command: ./calls}}\nprobes: {p: {uprobe: './calls:work'}}";

/// Runs a folder's command through `wrapper`.
fn under(wrapper: &str, command: &Command) -> Outcome {
    let mut words = wrapper.split(' ');
    let mut wrapped = Command::new(words.next().unwrap());
    wrapped.args(words).arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => wrapped.env(name, value),
            None => wrapped.env_remove(name),
        };
    }
    Outcome::of(wrapped.current_dir(command.get_current_dir().unwrap()))
}

/// Root with these capabilities.
fn root_with(capabilities: &[&str]) -> String {
    let added: String = capabilities.iter().map(|name| format!(",+{}", name.to_lowercase())).collect();
    format!("setpriv --inh-caps=-all --bounding-set={FILES}{added}")
}

fn advice(record: &Value) -> String {
    column(&record["warnings"], "advice").to_string()
}

/// Which capabilities a link takes depends on the kernel, so the advice is held to what following it does.
#[test]
fn a_root_that_lacks_capabilities_is_told_those_that_let_it_probe() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.compile("calls.c", "calls", &[]);
    for link in ["uprobe-multi", "perf-event"] {
        let mut held = Vec::new();
        loop {
            let mut command = folder.run_command(PROBE, &["--rounds", "1"]);
            let said = under(&root_with(&held), command.env("RUNNER_UPROBE_LINK", link)).exits(0).stderr;
            let record = folder.record();
            if values(&record, "default", "p.calls") == [1111.0] {
                break;
            }
            let is_new = |name: &&str| advice(&record).contains(name) && !held.contains(name);
            let advised = Vec::from_iter(["BPF", "PERFMON", "SYS_ADMIN"].into_iter().filter(is_new));
            assert!(!advised.is_empty() && !said.contains("verifier") && !said.contains("sudo"), "{held:?}: {said}");
            held.extend(advised);
        }
        assert!(held.starts_with(&["BPF", "PERFMON"]), "{link}: {held:?}");
    }
}

#[test]
fn a_root_that_may_count_only_user_mode_is_not_sent_to_sudo() {
    let paranoid = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    if !has_root() || paranoid.trim() != "2" && !crate::support::skip("it needs kernel.perf_event_paranoid=2") {
        return;
    }
    let (folder, scenario) = (Folder::new(), "workloads: {w: {command: 'true'}}\ncounters: [context-switches]");
    let said = under(&root_with(&[]), &folder.run_command(scenario, &["--rounds", "1"])).exits(0).stderr;
    assert!(said.contains("add the capability PERFMON") && !said.contains("sudo"), "{said}");
    under(&root_with(&["PERFMON"]), &folder.run_command(scenario, &["--rounds", "1"])).exits(0);
    assert_eq!(values(&folder.record(), "default", "context-switches").len(), 1);
}

#[test]
fn doctor_does_not_take_every_root_for_one_that_can_probe() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    for (wrapper, remedy) in [(&*root_with(&[]), "BPF and PERFMON"), ("unshare --map-root-user", "user namespace")] {
        let report = under(wrapper, &folder.command(&["doctor", "--json"])).exits(0).json();
        assert_eq!([&report["host"]["root"], &report["host"]["bpf"]], [true, false], "{wrapper}");
        for topic in ["privileges", "bpf", "uprobes", "syscalls"] {
            let finding = report["findings"].as_array().unwrap().iter().find(|it| it["topic"] == topic).unwrap();
            assert!(finding["remedy"].as_str().is_some_and(|it| it.contains(remedy)), "{wrapper}: {finding}");
        }
    }
}

/// Each limit leaves one ring of 2 MiB on each CPU no room for another: the first if the user's allowance from
/// `kernel.perf_event_mlock_kb` is free, and the second if other tests hold it.
#[test]
fn profiles_of_one_execution_share_the_locked_memory() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.compile("split.c", "split", &[]);
    let cpus = Outcome::of(Command::new("getconf").arg("_NPROCESSORS_ONLN")).stdout.trim().parse::<u64>().unwrap();
    let scenario = "workloads: {w: {command: ./split plain 30}}
run: {rounds: 1, warmup: 0, observe: together}
counters: [task-clock]
diagnostics: {a: {type: cpu, required: true}, b: {type: cpu, required: true}, waits: {type: wait, required: true}}";
    for kibibytes in [2052 - 516, 2052] {
        let limit = (cpus * kibibytes + 16) << 10;
        let wrapper = format!("prlimit --memlock={limit} {}", root_with(&["PERFMON"]));
        under(&wrapper, &folder.run_command(scenario, &["--plugin", "json"])).exits(0);
        let artifacts = &folder.record()["artifacts"];
        assert_eq!(column(artifacts, "name"), json!(["a", "b", "waits"]));
        assert!((0..2).all(|at| artifacts[at]["sampling"]["samples"].as_u64().unwrap() > 0), "{artifacts}");
    }
}

#[test]
fn profiles_that_cannot_all_have_locked_memory_are_refused_before_anything_runs() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    let profiles: String = (0..12).map(|at| format!("p{at}: {{type: cpu, required: true}}, ")).collect();
    let scenario =
        format!("workloads: {{w: {{command: touch ran}}}}\nrun: {{observe: together}}\ndiagnostics: {{{profiles}}}");
    let wrapper = format!("prlimit --memlock=0 {}", root_with(&["PERFMON"]));
    under(&wrapper, &folder.run_command(&scenario, &[])).exits(3).says("locked memory").says("IPC_LOCK");
    assert!(!folder.path("ran").exists());
}
