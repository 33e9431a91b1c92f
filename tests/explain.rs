//! `explain` on programs in which one known function has become much slower.

use serde_json::Value;

use crate::support::{Folder, has_root};

const NO_FRAME_POINTERS: [&str; 4] = ["-g", "-fomit-frame-pointer", "-fno-inline", "-fno-optimize-sibling-calls"];

/// `command` has `{{ version }}` where `old` or `new` goes. `more` are further keys of the scenario.
fn scenario(command: &str, more: &str) -> String {
    let variants = "variants: {old: {params: {version: old}}, new: {params: {version: new}}}";
    format!("workloads: {{w: {{command: '{command}'}}}}\n{variants}\nrun: {{rounds: 10, settle: 0}}\n{more}")
}

fn with_fixture() -> Folder {
    let folder = Folder::new();
    folder.compile("causes.c", "causes", &NO_FRAME_POINTERS);
    folder
}

#[track_caller]
fn explanation(folder: &Folder, command: &str, more: &str) -> Value {
    let outcome = folder.run(&scenario(command, more), &["--explain", "--plugin", "json"]).exits(0);
    let found = outcome.json()["analysis"]["explanations"][0].take();
    assert!(found.is_object(), "{}\n{}", outcome.stderr, outcome.json()["analysis"]["comparisons"][0]);
    found
}

/// The first cause of a kind of regression in the fixture. It must be `function`, and hold much of the change.
#[track_caller]
fn first_cause(kind: &str, function: &str) -> Value {
    let found = explanation(&with_fixture(), &format!("./causes {kind} {{{{ version }}}}"), "explain: {max-time: 6s}");
    let (cause, delta) = (&found["causes"][0], found["delta"].as_f64().unwrap());
    assert_eq!(cause["function"], function, "{found:#}");
    assert!((0.25..2.5).contains(&(cause["delta"].as_f64().unwrap() / delta)), "{found:#}");
    cause.clone()
}

/// The factor by which the count of this name has grown.
#[track_caller]
fn growth(cause: &Value, what: &str) -> f64 {
    let evidence = cause["evidence"].as_array().and_then(|all| all.iter().find(|it| it["what"] == what));
    let evidence = evidence.unwrap_or_else(|| panic!("no {what}: {cause:#}"));
    evidence["after"].as_f64().unwrap() / evidence["before"].as_f64().unwrap()
}

#[test]
fn a_slower_algorithm_is_named_with_its_file_and_line_whatever_other_threads_wait_for() {
    if has_root() {
        let cause = first_cause("idlers", "algorithm");
        let source = std::fs::read_to_string(cause["file"].as_str().unwrap()).unwrap();
        let line = source.lines().nth(cause["line"].as_u64().unwrap() as usize - 1).unwrap();
        assert!(cause["kind"] == "cpu" && cause["via"].is_null() && line.contains("void algorithm"), "{cause:#}");
    }
}

#[test]
fn more_calls_of_a_library_are_charged_to_their_caller() {
    if has_root() {
        assert_eq!(first_cause("library", "library")["via"], "snprintf");
    }
}

#[test]
fn fsync_and_small_writes_come_with_their_counts() {
    if has_root() {
        let cause = first_cause("durability", "durability");
        assert!(cause["via"] == "fsync" && growth(&cause, "fsync calls") == 200.0, "{cause:#}");
        let cause = first_cause("small_writes", "small_writes");
        assert!(cause["via"] == "write" && growth(&cause, "write calls") == 50_000.0, "{cause:#}");
    }
}

#[test]
fn allocations_and_page_faults_come_with_their_counts() {
    if has_root() {
        assert!(growth(&first_cause("allocation", "allocation"), "allocations") > 900.0);
        assert!(growth(&first_cause("faults", "faults"), "page faults") > 20.0);
    }
}

#[test]
fn a_sleep_is_a_wait_of_its_own_length() {
    if has_root() {
        let cause = first_cause("nap", "nap");
        assert!(cause["kind"] == "wait" && cause["via"] == "usleep", "{cause:#}");
        assert!((0.034..0.046).contains(&cause["delta"].as_f64().unwrap()), "{cause:#}");
    }
}

#[test]
fn a_function_that_ends_in_a_tail_call_is_named() {
    if has_root() {
        let folder = Folder::new();
        folder.compile("causes.c", "causes", &["-g", "-fno-inline", "-foptimize-sibling-calls"]);
        let found = explanation(&folder, "./causes naps_first {{ version }}", "explain: {max-time: 1s}");
        assert!(found["causes"][0]["function"] == "nap" && found["causes"][0]["via"] == "usleep", "{found:#}");
    }
}

#[test]
fn a_convoy_is_charged_to_the_function_that_takes_the_lock() {
    if has_root() {
        let cause = first_cause("convoy", "convoy");
        assert!(cause["kind"] == "wait" && cause["via"] == "pthread_mutex_lock", "{cause:#}");
    }
}

#[test]
fn a_wait_for_a_slow_peer_leads_into_the_peer() {
    if has_root() {
        assert_eq!(first_cause("peer", "peer")["via"], "usleep");
    }
}

#[test]
fn the_terminal_gives_the_cause_under_the_verdict_and_the_record_gives_it_again() {
    if has_root() {
        let folder = with_fixture();
        let text = folder.run(&scenario("./causes nap {{ version }}", "explain: true"), &[]).exits(0).stdout;
        let why = text.split_once("Verdict: new is slower").unwrap().1.split_once("Why: ").unwrap().1;
        assert!(why.contains("waiting  nap (causes.c:") && !text.contains("Hint"), "{text}");
        folder.runner(&["report", "out"]).exits(0).prints(why);
        assert_eq!(folder.record()["samples"].as_array().unwrap().len(), 20);
    }
}

#[test]
fn a_change_in_cpu_time_is_explained_by_time_on_a_cpu() {
    if has_root() {
        let found = explanation(
            &with_fixture(),
            "./causes library {{ version }}",
            "main-metric: cpu-time\nexplain: {max-time: 6s}",
        );
        assert!(found["metric"] == "cpu-time" && found["causes"][0]["function"] == "library", "{found:#}");
    }
}

#[test]
fn without_privileges_it_still_says_how_much_is_waiting() {
    let folder = with_fixture();
    let command =
        folder.run_command(&scenario("./causes nap {{ version }}", "explain: {max-time: 1s}"), &["--plugin", "json"]);
    let found = folder.unprivileged(&command).exits(0).json()["analysis"]["explanations"][0].take();
    assert!((0.03..0.05).contains(&found["waiting"].as_f64().unwrap()), "{found:#}");
    assert!(found["notes"][0].as_str().unwrap().contains("sudo"), "{found:#}");
}

#[test]
fn a_workload_that_fails_after_its_timed_rounds_keeps_its_verdict() {
    if has_root() {
        let folder = with_fixture();
        // A warm-up and ten rounds.
        folder.write("w.sh", "echo >>$1; [ $(wc -l <$1) -le 11 ] && exec ./causes nap $1");
        let outcome = folder.run(&scenario("sh w.sh {{ version }}", "explain: true"), &[]).exits(0);
        outcome.prints("Verdict: new is slower").says("the change in case `w` is not explained");
    }
}

#[test]
fn variants_that_do_not_differ_are_not_observed() {
    let folder = with_fixture();
    folder.run(&scenario("./causes nap old", "explain: true"), &["--rounds", "3"]).exits(0);
    assert!(folder.record()["observations"].is_null());
}

#[test]
fn sequential_rounds_cannot_be_explained() {
    let outcome = Folder::new().runner(&["bench", "true", "true", "--explain", "--order", "sequential"]);
    outcome.exits(2).says("`explain` observes the variants in turns");
}
