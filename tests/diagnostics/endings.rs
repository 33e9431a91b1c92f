//! A server or a runner that is killed while a diagnostic is being collected.

use rustix::process::Signal;
use serde_json::json;

use super::{ARTIFACTS, MIB, files, served, shown, with_fixture};
use crate::support::{Background, Folder, column, eventually};

/// Its execution number `last` does `then`.
fn until(last: usize, then: &str, diagnostics: &str) -> String {
    let command = format!("./profiled get $API/work?ms=20; echo >>log; [ $(wc -l <log) -lt {last} ] || {{ {then}; }}");
    served("restart: never", &command, diagnostics)
}

fn stuck(folder: &Folder, last: usize, diagnostics: &str) -> Background {
    let scenario = until(last, "echo $$ >pid; mv pid stuck.pid; exec sleep 100", diagnostics);
    let mut command = folder.run_command(&scenario, &[]);
    // SIGKILL leaves the scratch folders.
    let runner = Background::start(command.env("TMPDIR", folder.path("")));
    eventually("the last execution has begun", || folder.path("stuck.pid").exists());
    runner
}

#[test]
fn a_server_that_dies_leaves_the_earlier_rounds_and_no_partial_file() {
    let folder = with_fixture("go");
    let kill = "kill -9 $(cat api.pid)";
    folder.run(&until(2, kill, "all: {type: trace, http: '$API'}"), &[]).exits(3);
    assert_eq!(files(&folder, ARTIFACTS), [""; 0]);

    folder.write("log", "").run(&until(6, kill, "hot: {type: cpu, http: '$API'}"), &[]).exits(3);
    assert_eq!(files(&folder, ARTIFACTS), ["hot-cpu.prof"]);
    assert_eq!(files(&folder, "out"), ["artifacts", "record.json", "scenario.yaml"]);
    assert_eq!(folder.runner(&["report", "out", "--plugin", "json"]).json()["profiles"][0]["executions"], 2);
}

#[test]
fn an_interrupt_merges_what_was_committed_and_deletes_the_rest() {
    for (last, diagnostic, kept) in [(6, "heap", &["d-mem.prof"][..]), (2, "trace", &[])] {
        let folder = with_fixture("go");
        let mut runner = stuck(&folder, last, &format!("d: {{type: {diagnostic}, http: '$API'}}"));
        runner.signal(Signal::INT);
        assert_eq!(runner.0.wait().unwrap().code(), Some(130));
        assert_eq!(files(&folder, ARTIFACTS), kept);
        assert!(files(&folder, "out").iter().all(|name| !name.starts_with(".uncommitted")));
    }
}

#[test]
fn after_sigkill_a_report_merges_the_committed_parts() {
    let folder = with_fixture("go");
    drop(stuck(&folder, 6, "mem: {type: heap, http: '$API'}"));
    eventually("all have ended", || !folder.is_alive("api.pid") && !folder.is_alive("stuck.pid"));
    assert_eq!(files(&folder, ARTIFACTS), ["mem-mem.prof.1.part", "mem-mem.prof.2.part"]);
    let request = folder.runner(&["report", "out", "--plugin", "json"]).exits(0).json();
    assert_eq!(column(&request["profiles"], "executions"), json!([2]));
    assert_eq!(shown(&request["profiles"][0], "main.drop"), 10.0 * MIB);
}

#[test]
fn sigkill_ends_perf_and_gives_no_partial_file_a_final_name() {
    for diagnostic in ["type: perf, target: api, flags: -N --no-bpf-event", "type: trace, http: '$API'"] {
        let folder = with_fixture("go");
        let runner = stuck(&folder, 2, &format!("d: {{{diagnostic}}}"));
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", runner.0.id())).unwrap();
        drop(runner);
        for child in children.split_whitespace() {
            eventually("each child of the runner has ended", || {
                !folder.write("child.pid", child).is_alive("child.pid")
            });
        }
        assert_eq!(files(&folder, ARTIFACTS), [""; 0]);
    }
}
