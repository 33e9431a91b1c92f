//! The counter `simulated-instructions`, with the real Valgrind.

use std::process::Command;

use serde_json::Value;

use crate::support::{Folder, Outcome, column, skip, values};

const COUNT: &str = "simulated-instructions";

fn with_fixture() -> Option<Folder> {
    let folder = Folder::new();
    folder.compile("works.c", "works", &[]);
    (Command::new("valgrind").arg("--version").output().is_ok() || skip("it needs Valgrind")).then_some(folder)
}

/// A variant for each list of the fixture's arguments, which is also its name.
fn scenario(works: &[&str], rest: &str) -> String {
    let variants = Vec::from_iter(works.iter().map(|work| format!("{work}: {{command: ./works {work}}}"))).join(", ");
    format!("workloads: {{w: {{}}}}\nvariants: {{{variants}}}\ncounters: [{COUNT}]\n{rest}")
}

const GATE: &str = "checks: [{metric: simulated-instructions, max-regression: 0.1%}]";

fn comparison(report: &Value) -> &Value {
    report["analysis"]["comparisons"].as_array().unwrap().iter().find(|it| it["metric"] == COUNT).unwrap()
}

#[test]
fn the_count_is_cachegrinds_and_each_process_counts_once() {
    let Some(folder) = with_fixture() else { return };
    let works = ["spin 4", "spin 3 fork 1", "spin 3 spawn 1", "spin 3 exec 1", "threads 2"];
    folder.run(&scenario(&works, "run: {rounds: 1, warmup: 0}"), &[]).exits(0);
    let peer =
        "valgrind --tool=cachegrind --cache-sim=no --cachegrind-out-file=peer ./works spin 4 && grep ^summary peer";
    let expected: f64 =
        Outcome::of(&mut folder.shell(peer)).exits(0).stdout["summary:".len()..].trim().parse().unwrap();
    for work in works {
        let count = values(&folder.record(), work, COUNT)[0];
        // A second program has to be loaded too.
        let allowed = if work == works[0] { 0.001 } else { 0.02 };
        assert!((count / expected - 1.0).abs() < allowed, "{work}: {count}, and not {expected}");
    }
}

#[test]
fn a_few_executions_gate_a_thousandth_and_the_report_says_that_it_is_no_time() {
    let Some(folder) = with_fixture() else { return };
    let outcome = folder.run(&scenario(&["spin 5", "spin 5.01"], GATE), &["--rounds", "8"]).exits(1);
    outcome.prints("not a time").says("past the limit of 0.1%");
    assert_eq!(values(&folder.record(), "spin 5", COUNT).len(), 2);
    folder.run(&scenario(&["spin 5", "spin 5.002"], GATE), &["--rounds", "1", "--strict"]).exits(0);
}

#[test]
fn it_is_comparable_with_an_earlier_run_in_another_environment() {
    let Some(folder) = with_fixture() else { return };
    let alone = scenario(&["spin 10"], "run: {rounds: 2}");
    folder.run(&alone, &[]).exits(0);
    std::fs::rename(folder.path("out"), folder.path("earlier")).unwrap();
    let mut later =
        folder.run_command(&format!("{alone}\n{GATE}"), &["--baseline", "earlier", "--strict", "--plugin", "json"]);
    let report = Outcome::of(later.envs((0..5).map(|at| (format!("MORE_{at}"), "1")))).exits(0).json();
    assert_eq!(comparison(&report)["significant"], false, "{}", comparison(&report));
}

#[test]
fn a_count_that_varies_is_taken_in_every_round_and_tested() {
    let Some(folder) = with_fixture() else { return };
    let varying = scenario(&["spin 1", "random 1"], "");
    let report = folder.run(&varying, &["--rounds", "4", "--plugin", "json"]).exits(0).says("varies by").json();
    assert_eq!((&comparison(&report)["method"], &comparison(&report)["n"]), (&"paired".into(), &4.into()));
    let report = folder.run(&varying, &["--rounds", "1", "--plugin", "json"]).exits(0).json();
    assert_eq!(comparison(&report)["withheld"], "unsteady-count");
}

#[test]
fn a_sum_that_would_be_wrong_is_missing_with_the_reason() {
    let Some(folder) = with_fixture() else { return };
    for (work, why) in [("raw 1", "count twice"), ("spawn 0 raw 1", "count twice"), ("abandon 0", "was left running")] {
        folder.run(&scenario(&[work], "run: {rounds: 2, warmup: 0}"), &[]).exits(0).says(why);
        let missing = column(&folder.record()["samples"], "missing");
        assert!(missing.as_array().unwrap().iter().all(|it| it[COUNT].as_str().unwrap().contains(why)), "{missing}");
        assert!(values(&folder.record(), work, COUNT).is_empty());
    }
}

#[test]
fn another_exit_code_under_valgrind_is_a_failure_although_it_is_allowed() {
    let Some(folder) = with_fixture() else { return };
    let flags = ["--shell", "--exit-codes", "0,7", "-e", COUNT];
    let outcome = folder.runner(&[&["bench", "case $LD_PRELOAD in *vgpreload*) exit 7; esac"], &flags[..]].concat());
    outcome.exits(3).says("under Valgrind").says("exited with code 7").says("it worked without Valgrind");
}

#[test]
fn an_unprivileged_user_counts_a_shell_and_its_children() {
    let Some(folder) = with_fixture() else { return };
    let piped = format!(
        "workloads: {{w: {{shell: true, command: './works spin 4 | ./works spin 4'}}, v: {{command: ./works spin 8}}}}\ncounters: [{COUNT}]"
    );
    folder.unprivileged(&folder.run_command(&piped, &["--rounds", "1"])).exits(0);
    let counts = values(&folder.record(), "default", COUNT);
    assert!((1.0..1.02).contains(&(counts[0] / counts[1])), "{counts:?}");
}

#[test]
fn without_valgrind_it_is_missing_with_the_remedy() {
    let folder = Folder::new();
    let run = |counter: &str| {
        let scenario = format!("workloads: {{w: {{command: /bin/true}}}}\ncounters: [{counter}]");
        Outcome::of(folder.run_command(&scenario, &["--rounds", "1"]).env("PATH", "/nonexistent"))
    };
    run(COUNT).exits(0).says("install Valgrind");
    assert_eq!(folder.record()["samples"][0]["missing"][COUNT], "there is no `valgrind` on PATH");
    run("{event: simulated-instructions, required: true}").exits(3).says("is required, but").says("install Valgrind");
    for misplaced in ["'simulated-instructions:u'", "{group: [simulated-instructions, page-faults]}"] {
        run(misplaced).exits(2).says("list it by itself");
    }
    run("simulated-instruction").exits(2).says("`simulated-instructions`");
}
