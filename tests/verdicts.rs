//! A verdict is right, or it is withheld with the reason. Workloads print their own costs, so every answer is known.

use serde_json::{Value, json};

use crate::reports::records::{self, Record};
use crate::reports::saved;
use crate::support::{Folder, Outcome, column, repo, values};

/// `new` throws away a cache that both use, so alone it costs 4 to the 1 of `old`.
const SPOILED_CACHE: &str = r#"workloads:
  w:
    shell: true
    parse: json
    command: |
      if [ -e cache ]; then cost=1; else cost=4; fi; : > cache; rm -f {{ drop }}
      echo "{\"sec/op\": $cost}"
variants: {old: {params: {drop: nothing}}, new: {params: {drop: cache}}}
run: {rounds: 40, seed: 1}
checks: [{max-regression: 10%}]"#;

/// `new` costs ten times as much in one run of five.
const STALLS: &str = r#"workloads:
  w:
    shell: true
    parse: json
    command: |
      echo >> {{ tmp }}/n; n=$(wc -l < {{ tmp }}/n)
      echo "{\"sec/op\": $((n % 5 ? 1 : {{ stall }}))}"
variants: {old: {params: {stall: 1}}, new: {params: {stall: 10}}}"#;

/// A load that runs for a fixed time, and whose rate falls by 84%.
const FIXED_DURATION: &str = r#"workloads:
  w: {shell: true, parse: json, command: 'touch ran; echo "{\"sec/op\": 1, \"rps\": {{ rps }}}"'}
metrics: {rps: {unit: 1/s, better: higher}}
variants: {old: {params: {rps: 25000}}, new: {params: {rps: 4000}}}
run: {rounds: 10}"#;

const GATE: &str = "checks: [{max-regression: 10%}]";

/// The verdict of a table, on one line.
fn verdict(outcome: &Outcome) -> String {
    let words = outcome.stdout.split_once("Verdict: ").unwrap().1.split_whitespace();
    Vec::from_iter(words.take_while(|word| *word != "Caveat:")).join(" ")
}

fn main_comparison(outcome: &Outcome) -> Value {
    outcome.json()["analysis"]["comparisons"][0].take()
}

#[test]
fn carry_over_withholds_the_verdict_of_a_run_and_of_all_that_uses_its_samples() {
    let folder = Folder::new();
    let outcome = folder.run(SPOILED_CACHE, &["--strict"]).exits(1).says("higher right after `new`").says("run.settle");
    let expected = "withheld for new against old, since a sample depends on which variant ran before it (carry-over); 1 \
                    check is inconclusive, which --strict counts as a failure.";
    assert_eq!(verdict(&outcome), expected);

    std::fs::rename(folder.path("out"), folder.path("main")).unwrap();
    let compared = folder.runner(&["compare", "main#old", "main#new", "--plugin", "json"]).exits(0);
    assert_eq!(main_comparison(&compared)["withheld"], "carry-over");
    let harmless = SPOILED_CACHE.replace("drop: cache", "drop: nothing");
    let later = folder.run(&harmless, &["--baseline", "main", "--plugin", "json"]).exits(0).says("in the baseline run");
    assert_eq!(main_comparison(&later)["withheld"], "carry-over");
    let alone = folder.run(&harmless, &["--baseline", "main", "--variant", "old", "--plugin", "json"]).exits(0);
    assert_eq!(main_comparison(&alone)["withheld"], "carry-over");
}

#[test]
fn carry_over_is_looked_for_behind_a_notable_change_and_in_the_metrics_that_compare_is_given() {
    let folder = Folder::new();
    let scenario = SPOILED_CACHE.replace(r#"\"sec/op\": $cost"#, r#"\"sec/op\": 1, \"cost\": $cost"#);
    let outcome = folder.run(&format!("{scenario}\nmetrics: {{cost: {{better: lower}}}}"), &["--strict"]).exits(0);
    assert_eq!(verdict(&outcome), "new and old have the same sec/op.");
    outcome.says("cost is about").prints("(carry-over)");
    for flag in ["--metric", "--main-metric"] {
        let compared = folder.runner(&["compare", "out", flag, "cost", "--plugin", "json"]).exits(0);
        assert_eq!(main_comparison(&compared)["withheld"], "carry-over", "{flag}");
    }
}

#[test]
fn a_slow_tail_passes_no_gate_and_fails_one_on_the_mean_or_a_percentile() {
    let run = |of: &str, flags: &[&str]| {
        Folder::new().run(
            &format!("{STALLS}\nrun: {{seed: 1}}\nchecks: [{{max-regression: 50%, of: {of}}}]"),
            &[&["--rounds", "100"], flags].concat(),
        )
    };
    let outcome = run("median", &["--strict"]).exits(1).says("`w` (new) has a slow tail: in 20 of 100 runs");
    assert!(verdict(&outcome).contains("(slow-tail)"), "{}", outcome.stdout);
    run("mean", &[]).exits(1).says("its mean is 180% worse than `old`, past the limit of 50%");
    run("p90", &[]).exits(1).says("its p90 is 900% worse");
    run("p50", &["--strict"]).exits(0);
    run("p99", &[]).exits(0).says("p99 takes at least 368 samples, and there are 100");
    run("p100", &[]).exits(2).says("`p100` is not").says("--> s.yaml:");
}

#[test]
fn a_percentile_gives_the_cases_that_it_checks_the_rounds_that_it_needs() {
    let folder = Folder::new();
    let rest = "matrix: {n: [1, 2]}\nrun: {max-time: 1us, seed: 1}\nchecks: [{max: 20s, of: p90, case: '*=2'}]";
    folder.run(&format!("{STALLS}\n{rest}"), &["--strict"]).exits(0).prints("the p90 is 10.00 s");
    assert_eq!(values(&folder.record(), "new", "sec/op").len(), 10 + 36);
}

#[test]
fn of_is_a_flag_beside_max_regression() {
    let folder = Folder::new();
    folder.run(&format!("{STALLS}\nrun: {{seed: 1}}"), &["--rounds", "100"]).exits(0);
    let compare = |flags: &[&str]| folder.runner(&[&["compare", "out#old", "out#new"], flags].concat());
    compare(&["--max-regression", "50%", "--of", "mean"]).exits(1).says("its mean is 180% worse");
    compare(&["--of", "mean"]).exits(2).says("--max-regression");
    compare(&["--max-regression", "50%", "--of", "average"]).exits(2).says("`average` is not");
    let bench = ["bench", "true", "true", "--rounds", "6", "--max-regression", "5%", "--of", "p90", "--out", "bench"];
    folder.runner(&bench).exits(0).says("p90 takes at least 36 samples");
}

#[test]
fn the_verdict_names_a_large_change_in_a_parsed_metric_and_the_gate_says_that_it_leaves_it_out() {
    let outcome = Folder::new().run(&format!("{FIXED_DURATION}\n{GATE}"), &[]).exits(0);
    assert_eq!(verdict(&outcome), "new and old have the same sec/op; rps of new is worse (-84.0%).");
    outcome.says("rps of `w` (new) is 84% worse than in `old`, and no check covers it");
}

#[test]
fn main_metric_settles_what_the_verdict_and_the_checks_go_by() {
    let gated = format!("{FIXED_DURATION}\n{GATE}");
    let of_workload = gated.replace("{shell", "{main-metric: rps, shell");
    for (scenario, flags) in [
        (&format!("{gated}\nmain-metric: rps"), &[][..]),
        (&format!("{of_workload}\nmain-metric: max-rss"), &[]),
        (&of_workload.replace("main-metric: rps", "main-metric: max-rss"), &["--main-metric", "rps"]),
    ] {
        let folder = Folder::new();
        let outcome = folder.run(scenario, flags).exits(1).says("check failed: rps");
        assert!(verdict(&outcome).starts_with("new is worse than old: rps -84.0%"), "{}", outcome.stdout);
        folder.runner(&["compare", "out#old", "out#new", "--max-regression", "5%"]).exits(1).says("check failed: rps");
    }
    let bounded = format!("{FIXED_DURATION}\nmain-metric: rps\nchecks: [{{min: 5000}}]");
    Folder::new().run(&bounded, &[]).exits(1).says("the median is 4.000k/s, below the minimum of 5.000k/s");
    Folder::new().run(&bounded.replace("5000}", "2ms}"), &[]).exits(2).says("as a limit on `rps`");
}

#[test]
fn report_compare_and_bench_take_a_main_metric() {
    let folder = Folder::new();
    folder.run(&format!("{FIXED_DURATION}\nchecks: [{{max: 2s}}]"), &[]).exits(0);
    for command in [&["report", "out"][..], &["compare", "out#old", "out#new"]] {
        let with = |metric| folder.runner(&[command, &["--main-metric", metric]].concat());
        assert_eq!(verdict(&with("rps").exits(0)), "new is worse than old: rps -84.0%.");
        with("rsp").exits(2).says("no case has the main metric `rsp`").says("`rps`");
    }
    let bench = ["bench", "true", "--rounds", "1", "--main-metric", "max-rss", "--out", "bench"];
    folder.runner(&bench).exits(0).prints("Verdict: max-rss is");
    assert!(folder.read("bench/scenario.yaml").contains("main-metric: max-rss"));
}

#[test]
fn an_unknown_main_metric_is_refused_before_the_run_unless_only_the_output_can_tell() {
    let folder = Folder::new();
    let plain = "workloads: {w: {command: touch ran}}";
    folder.run(&format!("{plain}\nmain-metric: wall-tim"), &[]).exits(2).says("did you mean `wall-time`?");
    folder.run(plain, &["--main-metric", "rps"]).exits(2).says("no case has the main metric `rps`");
    let two = "workloads: {a: {command: touch ran, ops: 1}, b: {command: touch ran, main-metric: sec/op}}";
    folder.run(two, &[]).exits(2).says("`b` does not have its main metric");
    assert!(!folder.path("ran").exists());

    Folder::new().run(FIXED_DURATION, &["--main-metric", "rsp"]).exits(0).says("the main metric `rsp` is missing");
    Folder::new()
        .run(&format!("{FIXED_DURATION}\nchecks: [{{min: 1}}]"), &["--main-metric", "rsp"])
        .exits(2)
        .says("no case has");
}

/// `new` is 20% faster, in a run with a warning of this kind.
fn warned(kind: &str) -> Record {
    let mut record = records::bench(&[("old", 1.0), ("new", 0.8)]);
    record.json["scenario"]["checks"] = json!([{"max-regression": 0.05}]);
    record.json["warnings"] =
        json!([{"kind": kind, "message": "something happened", "case": "bench", "variant": "new"}]);
    record
}

#[test]
fn every_report_shows_a_caveat_and_none_shows_a_withheld_change_as_a_result() {
    let (busy, changed) = (saved(&warned("busy-host")), saved(&warned("binary-changed")));
    let change = regex::Regex::new(r"-(19|20)\.\d+%|-(19|20)\d ms").unwrap();
    for plugin in ["table", "markdown", "html", "junit", "overhead", "gobench"] {
        let text =
            |folder: &Folder| folder.runner(&["report", "r", "--plugin", plugin]).exits(0).stdout.replace('\\', "");
        let (busy, changed) = (text(&busy), text(&changed));
        assert!(busy.contains("other work took much of the CPU during the run (busy-host)"), "{busy}");
        assert!(changed.contains("a program changed during the run (binary-changed)"), "{changed}");
        assert!(plugin == "gobench" || change.is_match(&busy) && !change.is_match(&changed), "{plugin}: {changed}");
    }
    changed
        .runner(&["report", "r", "--plugin", "csv"])
        .prints(",false,unclear,,,complete,binary-changed,binary-changed\n");
    let analysis = busy.runner(&["report", "r", "--plugin", "json"]).json()["analysis"].take();
    assert_eq!(
        (&analysis["comparisons"][0]["caveats"], column(&analysis["checks"], "status")),
        (&json!(["busy-host"]), json!(["pass"]))
    );
    let released = repo("tests/fixtures/v1/plugin.wasm");
    changed.runner(&["report", "r", "--plugin", released.to_str().unwrap()]).exits(0);
}

#[test]
fn what_spoiled_a_run_follows_its_samples_into_a_comparison_of_that_case_alone() {
    let mut spoiled = records::gate();
    spoiled.json["warnings"] =
        json!([{"kind": "binary-changed", "message": "rebuilt", "case": "compress/level=9", "variant": "new"}]);
    let folder = saved(&spoiled);
    let compared = folder.runner(&["compare", "r#old", "r#new", "--metric", "wall-time", "--plugin", "json"]).exits(0);
    assert_eq!(column(&compared.json()["analysis"]["comparisons"], "withheld"), json!([null, null, "binary-changed"]));

    let folder = saved(&warned("binary-changed"));
    let scenario = "workloads: {bench: {command: 'true'}}\nvariants: {old: , new: }\nrun: {rounds: 6}";
    let later = folder.run(scenario, &["--baseline", "r", "--plugin", "json"]).exits(0).says("something happened");
    let withheld = column(&later.json()["analysis"]["comparisons"], "withheld");
    assert_eq!([&withheld[0], &withheld[1]], [&Value::Null, &json!("binary-changed")]);
}

#[test]
fn other_work_that_met_one_of_two_runs_does_not_pass_for_a_change() {
    let folder = Folder::new();
    let save = |name: &str, variants: &[(&str, f64)], warnings: Value| {
        let mut record = records::bench(variants);
        record.json["warnings"] = warnings;
        std::fs::rename(saved(&record).path("r"), folder.path(name)).unwrap();
    };
    save("busy", &[("a", 2.0), ("b", 2.0)], json!([{"kind": "busy-host", "message": "a build", "case": "bench"}]));
    save("quiet", &[("c", 1.0)], json!([]));
    let compare = |inputs: [&str; 2]| {
        folder.runner(&[&["compare"], &inputs[..], &["--max-regression", "5%", "--plugin", "json"]].concat())
    };
    for inputs in [["quiet", "busy#a"], ["busy#a", "quiet"], ["quiet", "busy"]] {
        let outcome = compare(inputs).exits(0).says("on one side only (busy-host)");
        assert_eq!(main_comparison(&outcome)["withheld"], "busy-host", "{inputs:?}");
    }
    let scenario = "workloads: {bench: {command: 'true'}}\nvariants: {a: , b: }\nrun: {rounds: 6}";
    folder.run(scenario, &["--baseline", "busy"]).exits(0).says("in the baseline busy: a build").prints("(busy-host)");
}

#[test]
fn compare_goes_by_a_workloads_main_metric_that_only_the_later_run_names() {
    let folder = Folder::new();
    folder.run(FIXED_DURATION, &[]).exits(0);
    std::fs::rename(folder.path("out"), folder.path("main")).unwrap();
    folder.run(&FIXED_DURATION.replace("{shell", "{main-metric: rps, shell"), &[]).exits(0);
    folder.runner(&["compare", "main#old", "out#new", "--max-regression", "5%"]).exits(1).says("check failed: rps");
}

#[test]
fn a_verdict_on_separate_runs_says_that_drift_is_in_it() {
    let says_so =
        |record: &Record| verdict(&saved(record).runner(&["report", "r"])).contains("this includes any drift");
    assert!(says_so(&records::against_baseline()) && says_so(&records::go_compare()) && !says_so(&records::gate()));
}
