//! A run that is suspended, and goes on.

use std::fs;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::spawning::Cgroup;
use crate::support::{Background, Folder, column, eventually, has_root, skip, values};

/// Each execution prints its number. The fourth, which ends the second round, goes on until it is told to, and then
/// exits with `code`.
fn scenario(code: i32) -> String {
    format!(
        r#"workloads:
  w:
    shell: true
    parse: json
    command: |
      echo >> executions; n=$(wc -l < executions); echo "{{\"n\": $n}}"
      if [ $n = 4 ]; then touch waiting; until [ -e go ]; do sleep 0.01; done; exit {code}; fi
variants: {{a: {{}}, b: {{env: {{B: b}}}}}}
run: {{rounds: 3, warmup: 0, timeout: 3s}}"#
    )
}

/// Pauses the fourth execution for some seconds, by calls of `set_paused`.
fn assert_round_is_retaken(
    folder: &Folder,
    command: &mut Command,
    seconds: f64,
    set_paused: impl Fn(&Background, bool),
) {
    let mut runner = Background::start(command);
    eventually("the fourth execution waits", || folder.path("waiting").exists());
    set_paused(&runner, true);
    std::thread::sleep(Duration::from_secs_f64(seconds));
    set_paused(&runner, false);
    std::thread::sleep(Duration::from_millis(200));
    folder.write("go", "");
    assert_eq!(runner.0.wait().unwrap().code(), Some(0));
    let record = folder.record();
    assert_eq!(column(&record["samples"], "round"), json!([0, 0, 1, 1, 2, 2]));
    assert_eq!(column(&column(&record["samples"], "metrics"), "n"), json!([1.0, 2.0, 5.0, 6.0, 7.0, 8.0]));
    assert!(paused(&record).contains("1 round was taken again"), "{}", record["warnings"]);
}

fn paused(record: &Value) -> &str {
    let warning = record["warnings"].as_array().into_iter().flatten().find(|warning| warning["kind"] == "paused");
    warning.map_or("", |warning| warning["message"].as_str().unwrap())
}

fn by_signal(runner: &Background, is_paused: bool) {
    runner.signal(if is_paused { Signal::STOP } else { Signal::CONT });
}

#[test]
fn a_stop_that_outlasts_the_timeout_costs_only_its_round() {
    let folder = Folder::new();
    assert_round_is_retaken(&folder, &mut folder.run_command(&scenario(0), &[]), 3.5, by_signal);
}

#[test]
fn a_failure_in_a_paused_round_is_put_down_to_the_pause() {
    let folder = Folder::new();
    assert_round_is_retaken(&folder, &mut folder.run_command(&scenario(1), &[]), 0.5, by_signal);
}

#[test]
fn a_frozen_cgroup_is_a_pause() {
    if !has_root() {
        return;
    }
    let mut freezers = 0;
    for (controller, file, states) in
        [("freezer", "freezer.state", ["THAWED", "FROZEN"]), ("", "cgroup.freeze", ["0", "1"])]
    {
        let Some(cgroup) = Cgroup::with(controller, file) else { continue };
        let folder = Folder::new();
        folder.run_command(&scenario(0), &[]);
        let mut command = folder.shell(&format!("{}; exec \"$0\" run s.yaml --out out", cgroup.enter()));
        let freeze = |_: &_, is_paused| fs::write(cgroup.0.join(file), states[usize::from(is_paused)]).unwrap();
        assert_round_is_retaken(&folder, &mut command, 0.5, freeze);
        freezers += 1;
    }
    if freezers == 0 {
        skip("it needs a cgroup's freezer");
    }
}

const ONCE: &str = "workloads: {w: {command: sh w.sh}}\nrun: {rounds: 1, warmup: 0}";

/// A script's way to stop the runner, which is the parent of its own parent, for some seconds.
fn stop_runner(seconds: f64) -> String {
    format!("runner=$(cut -d' ' -f4 /proc/$PPID/stat); kill -STOP $runner; sleep {seconds}; kill -CONT $runner")
}

#[test]
fn a_round_that_is_paused_every_time_is_given_up_with_the_reason() {
    let folder = Folder::new();
    folder.write("w.sh", format!("echo >> executions; {}", stop_runner(0.3)));
    folder.run(ONCE, &[]).exits(0).says("paused");
    assert_eq!(folder.read("executions").len(), 4);
    let sample = &folder.record()["samples"][0];
    assert!(sample["metrics"]["wall-time"].is_null() && sample["metrics"]["cpu-time"].is_f64(), "{sample}");
    assert!(sample["missing"]["wall-time"].as_str().unwrap().contains("paused"));
}

#[test]
fn a_trace_of_a_paused_round_is_taken_again() {
    let folder = Folder::new();
    folder.write(
        "w.sh",
        format!("echo >> n; [ -z \"$1\" ] || cp n \"$1\"; [ $(wc -l < n) != 2 ] || {{ {}; }}", stop_runner(0.3)),
    );
    folder
        .run(&format!("{ONCE}\ndiagnostics: {{t: {{type: trace, args: ['{{{{ file }}}}']}}}}"), &[])
        .exits(0)
        .says("paused");
    let record = folder.record();
    // The fourth execution is the second with the trace, to which it has written a byte for each.
    assert_eq!(values(&record, "default", "trace-bytes"), [4.0]);
    let [trace] = &record["artifacts"].as_array().unwrap()[..] else { panic!("{}", record["artifacts"]) };
    assert_eq!(folder.read(&format!("out/{}", trace["path"].as_str().unwrap())).len(), 4);
}

#[test]
fn a_pause_counts_neither_towards_max_time_nor_towards_a_services_start() {
    let folder = Folder::new();
    folder.write("db.sh", format!("{}; sleep 0.3; echo up; exec sleep 100", stop_runner(3.0)));
    folder.write("w.sh", format!("[ -e once ] || {{ touch once; {}; }}", stop_runner(3.0)));
    let scenario = "services: {db: {command: sh db.sh, restart: never, ready: {log: up, timeout: 2s}}}
workloads: {w: {command: sh w.sh}}
run: {warmup: 0, max-time: 2s}";
    folder.run(scenario, &[]).exits(0);
    assert!(folder.record()["samples"].as_array().unwrap().len() > 10);
}

#[test]
fn a_run_that_nobody_pauses_says_nothing_of_it() {
    let folder = Folder::new();
    // The runner is sent a signal that it ignores, and waits for longer than any pause that is noticed by its length.
    folder.write("w.sh", "kill -WINCH $(cut -d' ' -f4 /proc/$PPID/stat); sleep 2.5");
    folder.run(ONCE, &[]).exits(0);
    assert_eq!(paused(&folder.record()), "");
}
