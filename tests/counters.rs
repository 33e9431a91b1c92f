//! Counters on the real kernel, against a fixture whose page faults are known.

use crate::support::{Folder, has_root, skip, values};

const FAULTS: &str = "workloads: {w: {command: './faults {{ pages }}'}}
variants: {none: {params: {pages: 0}}, many: {params: {pages: 5000}}}
run: {rounds: 3}";

fn paranoid() -> i32 {
    std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim().parse().unwrap()
}

#[track_caller]
fn assert_counts_the_fixture(folder: &Folder, metric: &str) {
    let record = folder.record();
    let (none, many) = (values(&record, "none", metric), values(&record, "many", metric));
    assert_eq!(many.len(), 3);
    for (none, many) in none.iter().zip(many) {
        // Three tasks touch 5,000 pages each. Starting up takes a few faults more or less as addresses vary.
        assert!((many - none - 15_000.0).abs() <= 15.0 && *none < 300.0, "{metric}: {none} and {many}");
    }
}

#[test]
fn page_faults_are_counted_over_threads_and_children() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    let counters =
        "counters: [page-faults, {group: [task-clock, minor-faults, page-faults:u]}, {event: page-faults:k}]";
    folder.compile("faults.c", "faults", &[]).run(&format!("{FAULTS}\n{counters}"), &[]).exits(0);
    for metric in ["page-faults", "minor-faults", "page-faults:u"] {
        assert_counts_the_fixture(&folder, metric);
    }
    let record = folder.record();
    let value = |metric| values(&record, "many", metric)[0];
    assert_eq!(value("page-faults"), value("page-faults:u") + value("page-faults:k"));
    // The tasks run one after another, so their time on a CPU fits in the wall time. It is in seconds.
    assert!((1e-3..value("wall-time") * 1.5).contains(&value("task-clock")), "{}", record["samples"]);
    assert_eq!(record["metrics"]["task-clock"]["unit"], "s");
}

#[test]
fn a_user_counts_user_mode_and_gets_no_false_zero() {
    if paranoid() != 2 && !skip("it needs kernel.perf_event_paranoid=2") {
        return;
    }
    let folder = Folder::new();
    folder.compile("faults.c", "faults", &[]);
    let command = folder.run_command(&format!("{FAULTS}\ncounters: [page-faults, context-switches, task-clock]"), &[]);
    folder.unprivileged(&command).exits(0).says("sudo sysctl kernel.perf_event_paranoid=1");
    assert_counts_the_fixture(&folder, "page-faults:u");
    let sample = &folder.record()["samples"][0];
    assert!(sample["metrics"]["page-faults"].is_null() && sample["metrics"]["context-switches"].is_null());
    assert!(sample["missing"]["context-switches"].as_str().unwrap().contains("perf_event_paranoid is 2"));
    assert!(sample["metrics"]["task-clock"].as_f64().unwrap() > 0.0);
    for (counter, answer) in
        [("cs", "no\n"), ("{event: faults, required: true}", "no\n"), ("{event: cs, required: true}", "yes\n")]
    {
        let command = folder.run_command(&format!("{FAULTS}\ncounters: [{counter}]"), &["--needs-root"]);
        assert_eq!(folder.unprivileged(&command).stdout, answer, "{counter}");
    }
}

#[test]
fn hardware_events_are_counted_or_missing_with_the_reason() {
    let folder = Folder::new();
    let scenario = "workloads: {w: {command: 'true'}}\ncounters: [{group: [cycles:u, instructions:u]}]";
    let outcome = folder.run(scenario, &["--rounds", "1"]).exits(0);
    let record = folder.record();
    let sample = &record["samples"][0];
    // An emulator may count cycles and nothing else.
    if let Some(instructions) = sample["metrics"]["instructions:u"].as_f64() {
        assert!(record["host"]["hardware-counters"] == true && instructions > 10_000.0);
    } else {
        let reason = sample["missing"]["instructions:u"].as_str().unwrap();
        assert!(sample["metrics"]["instructions:u"].is_null() && !reason.is_empty());
        let report = outcome.says(reason).stdout;
        assert!(report.split_whitespace().collect::<Vec<_>>().join(" ").contains(reason), "{report}");
    }
}

#[test]
fn a_required_or_gated_counter_that_cannot_be_had_stops_the_run_before_it_starts() {
    // No host can count this one.
    let folder = Folder::new();
    let start = "workloads: {w: {command: touch ran}}";
    folder
        .run(&format!("{start}\ncounters: [{{event: cs:u, required: true}}]"), &[])
        .exits(3)
        .says("only in kernel mode");
    folder
        .run(&format!("{start}\ncounters: [cs:u]\nchecks: [{{metric: cs:u, max: 5}}]"), &[])
        .exits(2)
        .says("cannot fail");
    assert!(!folder.path("ran").exists());
}

#[test]
fn tracepoints_count_exactly_and_leave_no_mount() {
    if !has_root() {
        return;
    }
    let tracefs_mounts = || std::fs::read_to_string("/proc/mounts").unwrap().matches(" tracefs ").count();
    let (folder, before) = (Folder::new(), tracefs_mounts());
    let counters = "counters: [syscalls:sys_enter_wait4, sched:sched_stat_runtime, sched:sched_swich,
  {group: [sched:sched_process_fork, page-faults, task-clock]}]";
    let outcome = folder.compile("faults.c", "faults", &[]).run(&format!("{FAULTS}\n{counters}"), &[]);
    outcome.exits(0).says("did you mean `sched:sched_switch`?");
    let record = folder.record();
    // The fixture starts a thread and a child, and waits for the child.
    assert_eq!(values(&record, "many", "sched:sched_process_fork"), [2.0; 3]);
    assert_eq!(values(&record, "many", "syscalls:sys_enter_wait4"), [1.0; 3]);
    assert_counts_the_fixture(&folder, "page-faults");
    assert_eq!(record["metrics"]["sched:sched_stat_runtime"]["unit"], "s");
    assert!(record["samples"][0]["missing"]["sched:sched_swich"].as_str().unwrap().contains("no tracepoint"));
    assert_eq!(tracefs_mounts(), before);
}

#[test]
fn a_user_gets_no_false_zero_from_a_tracepoint() {
    if paranoid() != 2 && !skip("it needs kernel.perf_event_paranoid=2") {
        return;
    }
    let folder = Folder::new();
    let scenario = |counter| format!("workloads: {{w: {{command: 'true'}}}}\ncounters: [{counter}]");
    folder.unprivileged(&folder.run_command(&scenario("sched:sched_switch"), &["--rounds", "1"])).exits(0).says("sudo");
    assert!(folder.record()["samples"][0]["missing"]["sched:sched_switch"].is_string());
    let required = folder.run_command(&scenario("{event: sched:sched_switch, required: true}"), &["--needs-root"]);
    assert_eq!(folder.unprivileged(&required).stdout, "yes\n");
}

#[test]
fn every_spelling_of_a_pmus_event_counts_the_same() {
    let has_tsc = std::path::Path::new("/sys/bus/event_source/devices/msr/events/tsc").exists();
    if !has_root() || !has_tsc && !skip("it needs the event msr/tsc/") {
        return;
    }
    let folder = Folder::new();
    let counters = "counters: [{group: [msr/tsc/, tsc, 'msr/event=0,name=ticks/']}, msr/tsc/u, nosuch/event=1/]";
    folder.compile("faults.c", "faults", &[]).run(&format!("{FAULTS}\n{counters}"), &[]).exits(0);
    let record = folder.record();
    let sum = |metric| values(&record, "many", metric).iter().sum::<f64>();
    for metric in ["tsc", "ticks"] {
        // Each of 15,000 faults takes more than a hundred ticks.
        assert!(sum(metric) > 4.5e6 && (sum(metric) / sum("msr/tsc/") - 1.0).abs() < 0.2, "{}", record["samples"]);
    }
    assert!(record["samples"].as_array().unwrap().iter().all(|sample| sample["running"].is_null()));
    let missing = &record["samples"][0]["missing"];
    assert_eq!(missing["msr/tsc/u"], "its PMU does not tell user mode from kernel mode");
    assert_eq!(missing["nosuch/event=1/"], "this host has no PMU `nosuch`");
}

#[test]
fn a_derived_figure_is_a_metric_that_a_check_can_gate() {
    let folder = Folder::new();
    let start = "workloads: {w: {command: 'true'}}\ncounters: [{group: [cycles:u, instructions:u]}]\nrun: {rounds: 1}";
    folder.run(start, &[]).exits(0);
    let (record, name) = (folder.record(), "instructions-per-cycle:u");
    let sample = &record["samples"][0];
    assert_eq!(record["metrics"][name]["better"], "higher");
    let gated = folder.run(&format!("{start}\nchecks: [{{metric: '{name}', min: 100}}]"), &[]);
    if let Some(instructions) = sample["metrics"]["instructions:u"].as_f64() {
        assert_eq!(sample["metrics"][name], instructions / sample["metrics"]["cycles:u"].as_f64().unwrap());
        gated.exits(1);
    } else {
        assert_eq!(sample["missing"][name], sample["missing"]["instructions:u"]);
        gated.exits(2).says("cannot fail").says(sample["missing"][name].as_str().unwrap());
    }
    for (counters, code) in [("branches, branch-misses", 0), ("branches:u, branch-misses", 2)] {
        let rest = format!("counters: [{counters}]\nchecks: [{{metric: branch-miss-rate, max: 2%}}]");
        folder.write("s.yaml", format!("version: 1\nworkloads: {{w: {{command: 'true'}}}}\n{rest}"));
        folder.runner(&["validate", "s.yaml"]).exits(code);
    }
}

#[test]
fn a_program_that_the_kernel_will_not_count_gives_no_false_zero() {
    use std::os::unix::fs::PermissionsExt;

    let folder = Folder::new();
    folder.compile("faults.c", "faults", &[]);
    std::fs::set_permissions(folder.path("faults"), std::fs::Permissions::from_mode(0o111)).unwrap();
    let scenario = "workloads: {w: {command: ./faults 20000}}\ncounters: [task-clock]";
    folder.unprivileged(&folder.run_command(scenario, &["--rounds", "1"])).exits(0).prints("setuid or unreadable");
    assert!(values(&folder.record(), "default", "task-clock").is_empty());
}

#[test]
fn counters_that_lose_a_child_are_missing_however_little_it_does() {
    use std::os::unix::fs::PermissionsExt;

    let folder = Folder::new();
    folder.compile("faults.c", "faults", &[]).compile("faults.c", "secret", &[]);
    std::fs::set_permissions(folder.path("secret"), std::fs::Permissions::from_mode(0o111)).unwrap();
    // The rings fill before the end of `many`.
    let scenario = "workloads: {w: {shell: true}}
variants:
  open: {command: ./faults 10000; ./faults 0}
  many: {command: 'for i in $(seq 1000); do /bin/true; done'}
  hidden: {command: ./faults 10000; ./secret 0}
counters: [task-clock]";
    let outcome = folder.unprivileged(&folder.run_command(scenario, &["--rounds", "1"])).exits(0);
    outcome.says("variant `hidden` are missing: the kernel stops counting at `secret`");
    let counted = ["open", "many", "hidden"].map(|variant| values(&folder.record(), variant, "task-clock").len());
    assert_eq!(counted, [1, 1, 0]);
}

#[test]
fn a_check_on_a_counter_that_is_narrowed_says_why_it_cannot_hold() {
    if paranoid() != 2 && !skip("it needs kernel.perf_event_paranoid=2") {
        return;
    }
    let folder = Folder::new();
    let run = |metric: &str| {
        let rest = format!("counters: ['{metric}']\nchecks: [{{metric: '{metric}', max: 1}}]");
        let scenario = format!("workloads: {{w: {{command: 'true'}}}}\n{rest}");
        folder.unprivileged(&folder.run_command(&scenario, &["--rounds", "1"]))
    };
    run("faults").exits(2).says("may count only user mode").says("count and check `faults:u`; or run under sudo");
    run("faults:u").exits(1);
}

#[test]
fn an_event_that_narrowing_repeats_is_counted_once() {
    if paranoid() != 2 && !skip("it needs kernel.perf_event_paranoid=2") {
        return;
    }
    let folder = Folder::new();
    folder.compile("faults.c", "faults", &[]);
    for counters in
        ["faults, faults:u", "faults:u, {group: [faults, task-clock]}", "faults, {group: [faults:u, task-clock]}"]
    {
        folder.unprivileged(&folder.run_command(&format!("{FAULTS}\ncounters: [{counters}]"), &[])).exits(0);
        assert_counts_the_fixture(&folder, "faults:u");
    }
}
