//! `on-failure`: a run that goes on after its workload has failed or timed out.

use serde_json::{Value, json};

use crate::support::{Folder, column, has_root, values};

/// `old` takes 30 ms. `new` takes no time, but does `bad` in each `nth` execution.
fn flaky(bad: &str, nth: u32, keys: &str, run: &str) -> String {
    format!(
        "workloads: {{w: {{shell: true, {keys}}}}}
variants:
  old: {{command: 'sleep 0.03; echo BenchmarkA 1 30 ns/op'}}
  new: {{command: 'echo >>{{{{ tmp }}}}/n; [ $(($(wc -l <{{{{ tmp }}}}/n) % {nth})) != 0 ] || {bad}; echo BenchmarkA 1 1 ns/op'}}
run: {{on-failure: missing, warmup: 0, settle: 0, {run}}}
checks: [{{max-regression: 5%}}]"
    )
}

fn lost(record: &Value) -> Vec<&Value> {
    record["samples"].as_array().unwrap().iter().filter(|sample| sample["metrics"] == json!({})).collect()
}

#[test]
fn a_variant_that_times_out_in_its_slow_rounds_does_not_look_fast() {
    let folder = Folder::new();
    let scenario = flaky("{ echo $$ >pid; exec sleep 60; }", 9, "", "rounds: 9, timeout: 1s");
    let outcome = folder.run(&scenario, &["--plugin", "json"]).exits(0);
    let request = outcome.says("failed in 1 of 9 rounds: the workload timed out").says("check inconclusive").json();
    let (record, comparison) = (&request["record"], &request["analysis"]["comparisons"][0]);
    assert_eq!((&record["status"], lost(record).len()), (&json!("complete"), 1));
    assert_eq!(lost(record)[0]["missing"]["wall-time"], "the workload timed out after 1s, and was killed");
    assert_eq!([&comparison["verdict"], &comparison["withheld"]], ["unclear", "missing-samples"]);
    assert!(!folder.is_alive("pid"));
    let compared = folder.runner(&["compare", "out", "--plugin", "json"]).exits(0).json();
    assert_eq!(compared["analysis"]["comparisons"][0]["withheld"], "missing-samples");
}

#[test]
fn no_check_passes_with_a_lost_sample_however_the_rounds_are_taken() {
    for (keys, run) in [
        ("", "rounds: 8, order: lockstep"),
        ("", "rounds: 8, order: sequential"),
        ("", "until: decided, max-time: 1ms"),
        ("parse: gobench", "rounds: 8"),
    ] {
        let outcome = Folder::new().run(&flaky("exit 7", 4, keys, run), &["--strict", "--plugin", "json"]);
        let analysis = &outcome.exits(1).says("exited with code 7").json()["analysis"];
        assert_eq!(column(&analysis["checks"], "status"), json!(["inconclusive"]), "{keys} {run}");
        assert!(!column(&analysis["comparisons"], "verdict").as_array().unwrap().contains(&json!("better")), "{run}");
    }
}

#[test]
fn a_variant_that_always_fails_fails_its_checks() {
    for keys in ["", "parse: gobench", r"parse: {regex: {n: '(\d+) ns'}}"] {
        let scenario = flaky("kill -SEGV $$", 1, keys, "rounds: 6").replace("warmup: 0", "warmup: 1");
        let outcome = Folder::new().run(&scenario, &[]).exits(1).says("failed in an unrecorded execution");
        outcome.says("check failed").says("it failed in 6 of 6 rounds: the workload was killed by SIGSEGV");
    }
}

#[test]
fn a_case_that_never_printed_its_metric_is_still_checked() {
    let scenario = r#"workloads:
  good: {command: 'echo {\"rps\":9}', parse: json}
  bad: {command: 'false', parse: json}
checks: [{metric: rps, min: 1}]"#;
    Folder::new().run(scenario, &["--rounds", "1", "--on-failure", "missing"]).exits(1).says("in `bad`: it failed");
}

#[test]
fn an_ignored_failure_is_timed_and_passes_no_gate_alone() {
    let folder = Folder::new();
    let outcome = folder.run(&flaky("exit 7", 2, "", "rounds: 6"), &["--on-failure", "ignore", "--strict"]);
    outcome.exits(1).says("failed in 3 of 6 rounds");
    let record = folder.record();
    assert_eq!(values(&record, "new", "wall-time").len(), 6);
    assert_eq!(record["samples"].as_array().unwrap().iter().filter(|it| it["exit-code"] == 7).count(), 3);
}

#[test]
fn a_mistake_or_a_hook_still_ends_the_run() {
    for keys in ["command: ./none", "command: 'true', prepare: 'false'"] {
        let outcome = Folder::new().run(&format!("workloads: {{w: {{{keys}}}}}"), &["--on-failure", "ignore"]);
        assert!(matches!(outcome.code, Some(2 | 3)), "{outcome:?}");
    }
}

#[test]
fn a_lost_execution_leaves_no_count_for_the_next() {
    if has_root() {
        let folder = Folder::new();
        let scenario = "workloads: {w: {command: [dash, -c, 'kill -0 $$; echo >>n; [ $(wc -l <n) != 2 ]']}}
run: {on-failure: missing, warmup: 0, rounds: 3}
probes: {p: {uprobe: 'libc.so.6:kill'}}";
        folder.copy_from_system(&["libc.so.6"]).run(scenario, &[]).exits(0);
        let record = folder.record();
        assert_eq!((lost(&record).len(), values(&record, "default", "p.calls")), (1, vec![1.0, 1.0]));
    }
}
