//! A real Go server's `/debug/pprof/`.

use std::process::Command;

use serde_json::json;

use super::{ARTIFACTS, MIB, assert_near, files, go_tool, served, shown, total, trace_events, with_fixture};
use crate::support::{Folder, Outcome, column, installed_go, values};

const ALL: &str =
    "hot: {type: cpu, http: '$API'}, mem: {type: heap, http: '$API', target: api}, all: {type: trace, http: '$API'}";

#[test]
fn a_load_shorter_than_a_second_shows_with_its_known_totals() {
    let folder = with_fixture("go");
    let outcome = folder.run(&served("", "./profiled get $API/work?ms=200", ALL), &["--plugin", "json"]).exits(0);
    assert_eq!(files(&folder, ARTIFACTS), ["all-runtime.trace", "hot-cpu.prof", "mem-mem.prof"]);
    assert_eq!(files(&folder, "out"), ["artifacts", "record.json", "scenario.yaml"]);

    assert_near(total(&folder, "hot-cpu.prof", "cpu", "main.heavy"), 3.0 * 0.15);
    assert_near(total(&folder, "hot-cpu.prof", "cpu", "main.spin"), 3.0 * 0.2);
    go_tool(&folder, "go", &["pprof", "-tags", "hot-cpu.prof"]).prints("tenant").prints("blue");
    assert_eq!(total(&folder, "mem-mem.prof", "alloc_space", "main.drop"), 3.0 * 10.0 * MIB);
    // The heap is taken last: after four executions in the first round, which has the trace, and three in the others.
    assert_eq!(total(&folder, "mem-mem.prof", "inuse_space", "main.keep"), (4.0 + 3.0 + 3.0) * 2.0 * MIB);
    assert_eq!(total(&folder, "mem-mem.prof", "alloc_space", "compress/flate.NewWriter"), 0.0);
    // That is 60 samples at Go's rate.
    assert!(outcome.stderr.contains("`hot` of case `w`, variant `default` has too few samples"), "{}", outcome.stderr);
    trace_events(&folder).prints("began").prints("ended");

    let request = outcome.json();
    let size = folder.path(ARTIFACTS).join("all-runtime.trace").metadata().unwrap().len();
    assert_eq!(values(&request["record"], "default", "trace-bytes"), [size as f64]);
    assert_eq!(request["record"]["metrics"]["trace-bytes"]["unit"], "B");
    let profiles = &request["profiles"];
    assert_eq!([column(profiles, "unit"), column(profiles, "executions")], [json!(["s", "B"]), json!([3, 3])]);
    assert_near(shown(&profiles[0], "main.spin"), 0.2);
    assert_eq!(shown(&profiles[1], "main.drop"), 10.0 * MIB);
    assert_eq!(profiles[0]["sampling"]["frequency"], 100);
    assert_eq!(profiles[1]["sampling"]["function-deviations"]["main.drop"], 0.0);
    folder.runner(&["report", "out"]).exits(0).prints("main.spin").prints("10.0 MiB");
    folder.runner(&["report", "out", "--plugin", "flamegraph"]).exits(0).prints("main.heavy").prints("10.0 MiB");
}

#[test]
fn the_heap_of_one_process_is_not_counted_twice() {
    let folder = with_fixture("go");
    let scenario = served("restart: never", "./profiled get $API/work?ms=0", "mem: {type: heap, http: '$API'}");
    folder.run(&scenario, &[]).exits(0);
    assert_eq!(total(&folder, "mem-mem.prof", "alloc_space", "main.drop"), 3.0 * 10.0 * MIB);
    // Three executions were timed, and three profiled.
    assert_eq!(total(&folder, "mem-mem.prof", "inuse_space", "main.keep"), 6.0 * 2.0 * MIB);
    assert_eq!(folder.record()["artifacts"][0]["processes"], 1);

    // With this address the runner does not know the server for its service, and has only the totals to go by.
    let restarted = scenario.replace("restart: never", "").replace("http: 'http://127.0.0.1", "http: 'http://127.1");
    folder.run(&restarted, &[]).exits(0);
    assert_eq!(total(&folder, "mem-mem.prof", "inuse_space", "main.keep"), 3.0 * 2.0 * 2.0 * MIB);
    assert_eq!(folder.record()["artifacts"][0]["processes"], 3);
}

#[test]
fn a_forced_collection_before_a_timed_execution_is_warned_of() {
    let folder = Folder::new();
    for (service, diagnostic, observe, is_warned) in [
        ("", "type: heap, http: '$API'", "apart", false),
        ("", "type: heap, http: '$API'", "together", true),
        ("restart: never", "type: heap, http: '$API'", "apart", true),
        ("restart: never", "type: cpu, http: '$API'", "together", false),
        ("", "type: heap, http: 'http://127.0.0.1:1'", "apart", true),
        ("", "type: heap, http: 'http://127.0.0.1:1', target: api", "apart", false),
    ] {
        let scenario = served(service, "true", &format!("d: {{{diagnostic}}}"));
        let scenario = scenario.replace("warmup: 0", &format!("observe: {observe}"));
        let outcome =
            folder.write("s.yaml", format!("version: 1\n{scenario}")).runner(&["validate", "s.yaml"]).exits(0);
        assert_eq!(outcome.stderr.contains("collect its garbage"), is_warned, "{scenario}");
    }
}

#[test]
fn where_it_cannot_be_stopped_the_cpu_profile_comes_in_slices() {
    let folder = with_fixture("go");
    // Only older Go refuses a profile that is longer than its write timeout.
    for (service, path, says) in [("", "/proxy", "slices of a second"), ("env: {WRITE_TIMEOUT: 30s}", "", "saved")] {
        let command = "./profiled get $API/work?ms=400; sleep 1; ./profiled get $API/work?ms=400";
        let scenario = served(service, command, &format!("hot: {{type: cpu, http: '$API{path}'}}"));
        let together = scenario.replace("warmup: 0", "warmup: 0, observe: together");
        folder.run(&together, &["--rounds", "1"]).exits(0).says(says);
        // No one slice can hold both requests, and old Go records nothing for a fifth of a second after each.
        let found = total(&folder, "hot-cpu.prof", "cpu", "main.spin");
        assert!((0.45..0.9).contains(&found), "{found}");
    }
}

#[test]
fn the_newest_go_reads_the_trace_and_optimizes_by_the_profile() {
    let Some(go) = installed_go("1.26") else { return };
    let folder = with_fixture(&go);
    folder.run(&served("", "./profiled get $API/work?ms=200", ALL), &["--rounds", "2"]).exits(0);
    assert_near(total(&folder, "hot-cpu.prof", "cpu", "main.spin"), 2.0 * 0.2);
    assert_eq!(total(&folder, "mem-mem.prof", "alloc_space", "main.drop"), 2.0 * 10.0 * MIB);
    go_tool(&folder, &go, &["trace", "-d=parsed", "all-runtime.trace"]).prints("began").prints("ended");

    go_tool(&folder, &go, &["preprofile", "-i", "hot-cpu.prof"]).prints("main.heavy\nmain.spin\n");
    // A package that imports nothing spares compiling the standard library anew.
    folder.write("lib/go.mod", "module lib\n").write("lib/lib.go", "package lib\n");
    let profile = folder.path(ARTIFACTS).join("hot-cpu.prof");
    Outcome::of(Command::new(&go).args(["build", "-pgo"]).arg(profile).current_dir(folder.path("lib"))).exits(0);
}

#[test]
fn perf_records_a_service_and_not_its_client() {
    let folder = with_fixture("go");
    let diagnostic = "deep: {type: perf, target: api, flags: -e cpu-clock -F 997 -N --no-bpf-event}";
    folder.run(&served("", "./profiled 100 && ./profiled get $API/work?ms=200", diagnostic), &[]).exits(0);
    assert_near(super::written::perf_samples(&folder, "main.spin"), 200.0);
}

#[test]
fn perf_records_a_service_whose_children_come_and_go() {
    let folder = Folder::new();
    let scenario = "services: {api: {shell: true, command: 'echo up; while :; do sleep 0.002; done', ready: {log: up}}}
workloads: {w: {command: 'true'}}
diagnostics: {deep: {type: perf, target: api, flags: -e cpu-clock -N --no-bpf-event, required: true}}";
    folder.run(scenario, &["--rounds", "1"]).exits(0);
    assert_eq!(files(&folder, ARTIFACTS), ["api-service.log", "deep-perf.data"]);
}
