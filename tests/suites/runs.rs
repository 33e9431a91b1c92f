//! Suites in a run: `parse` in its forms, and results that go wrong on the way.

use serde_json::{Value, json};

use super::{criterion, google, google_failing, google_taking, jmh, pyperf};
use crate::support::{Folder, Outcome, column, has_root};

fn run(folder: &Folder, script: &str, parse: &str) -> Outcome {
    let workload = json!({"shell": true, "command": script});
    let workload = workload.to_string().replacen('{', &format!("{{parse: {parse}, "), 1);
    folder.run(&format!("workloads: {{w: {workload}}}\nrun: {{warmup: 0}}"), &["--rounds", "3"])
}

/// The `sec/op` of each sample of a case.
fn times(folder: &Folder, case: &str) -> Value {
    let record = folder.record();
    let samples = record["samples"].as_array().unwrap().iter().filter(|sample| sample["case"] == case);
    samples.map(|sample| sample["metrics"]["sec/op"].clone()).collect()
}

#[test]
fn one_execution_is_one_sample_however_many_forks_it_has() {
    let folder = Folder::new();
    folder.write("results", json!([jmh("avgt", "s/op", &[&[1.0], &[2.0, 4.0], &[9.0]])]).to_string());
    run(&folder, "cat results", "jmh").exits(0);
    assert_eq!(times(&folder, "w/a/mode=avgt"), json!([3.0, 3.0, 3.0]));
    assert_eq!(column(&folder.record()["cases"], "parent"), json!([null, "w"]));
}

#[test]
fn auto_finds_the_format_and_the_record_keeps_it() {
    let go = "Benchmarka 1 500000000 ns/op\n".to_owned();
    for (content, format) in [(google_taking(5e8), "google-benchmark"), (go, "gobench")] {
        for (script, parse) in [("cat results", "auto"), ("cp results new", "{format: auto, file: new}")] {
            let folder = Folder::new();
            run(folder.write("results", &content), script, parse).exits(0);
            assert_eq!(times(&folder, "w/a"), json!([0.5, 0.5, 0.5]));
            assert_eq!(column(&folder.record()["cases"], "format"), json!([null, format]));
        }
    }
}

#[test]
fn json_and_regex_read_a_file_too() {
    for parse in ["{format: json, file: new}", r"{regex: {sec/op: ': (\d)'}, file: new}"] {
        let folder = Folder::new();
        run(folder.write("results", "{\"sec/op\": 2}"), "cp results new", parse).exits(0);
        assert_eq!(times(&folder, "w"), json!([2.0, 2.0, 2.0]));
    }
}

#[test]
fn the_scenario_gives_a_counter_its_unit_and_direction() {
    let folder = Folder::new();
    folder.write("results", google(json!([{"name": "a", "real_time": 1, "cpu_time": 1, "stall": 250}])));
    let scenario = "workloads: {w: {command: cat results, parse: auto}}\nmetrics: {stall: {unit: ms, better: lower}}";
    folder.run(scenario, &["--rounds", "1"]).exits(0);
    let record = folder.record();
    assert_eq!(record["samples"][1]["metrics"]["stall"], 0.25);
    assert_eq!(record["metrics"]["stall"], json!({"unit": "s", "better": "lower"}));
}

#[test]
fn the_harnesss_own_time_is_not_gated() {
    let folder = Folder::new();
    let scenario = "workloads: {w: {shell: true, command: 'sleep {{ pause }}; cat results', parse: google-benchmark}}
variants: {old: {params: {pause: 0}}, new: {params: {pause: 0.05}}}
checks: [{max-regression: 5%}]";
    let outcome = folder.write("results", google_taking(5.0)).run(scenario, &["--rounds", "6", "--plugin", "json"]);
    let checks = &outcome.exits(0).json()["analysis"]["checks"];
    assert_eq!([column(checks, "case"), column(checks, "status")], [json!(["w/a"]), json!(["pass"])]);
}

#[test]
fn a_benchmark_that_only_some_executions_give_passes_no_check() {
    let steady = google_taking(5.0).replace("\"a\"", "\"steady\"");
    let scenario = "workloads: {w: {shell: true, parse: auto}}
variants:
  old: {command: cat steady good}
  new: {command: 'echo >>n; [ $(($(wc -l <n) % 4)) = 0 ] && cat steady rare || cat steady usual'}
run: {warmup: 0, rounds: 8}
checks: [{max-regression: 5%}]";
    for (usual, rare, reason) in [
        (google_taking(5.0), google_failing(), "it failed in 2 of 8 rounds: no disk"),
        (google_taking(5.0), String::new(), "it failed in 2 of 8 rounds: the harness left it out"),
        (String::new(), google_taking(5.0), "it failed in 6 of 8 rounds: the harness left it out"),
    ] {
        let folder = Folder::new();
        folder.write("steady", &steady).write("good", google_taking(5.0)).write("usual", usual).write("rare", rare);
        let outcome = folder.run(scenario, &["--plugin", "json"]).exits(0).says("`w/a` (new) failed in ");
        let checks = &outcome.json()["analysis"]["checks"];
        assert_eq!(column(checks, "status"), json!(["pass", "inconclusive"]));
        assert_eq!(checks[1]["reason"], reason);
        folder.runner(&["compare", "out", "--metric", "sec/op", "--max-regression", "5%"]).exits(0).says(reason);
    }
}

#[test]
fn of_a_folder_only_what_the_execution_wrote_is_read() {
    let folder = Folder::new();
    for (name, text) in criterion(Some(5e8), 1.0) {
        folder
            .write(&format!("fresh/a/new/{name}"), &text)
            .write(&format!("c/gone/new/{name}"), text.replace("a/1", "gone"));
    }
    run(&folder, "cp -r fresh/a c/", "{format: criterion, file: c}").exits(0);
    assert_eq!(column(&folder.record()["cases"], "name"), json!(["w", "w/a/1"]));
}

#[test]
fn results_that_go_wrong_end_the_run_and_keep_the_finished_samples() {
    let of_file = "{format: google-benchmark, file: new}";
    for (first, later, parse, message) in [
        ("cp results new", "true", of_file, "new again, so what it holds is from before"),
        ("cp results new", "rm new", of_file, "the workload did not write "),
        ("cp results new", "head -c 80 results >new", of_file, "its JSON is cut off"),
        ("cp results new", "cat other >>new", of_file, "still holds the results of an earlier execution"),
        ("cat results", "head -c 80 results", "auto", "its JSON is cut off"),
        ("cat results", "echo hello", "auto", "pytest-benchmark, pyperf or JMH"),
        ("cat results", "echo hello", "google-benchmark", "no results in the format `google-benchmark`"),
        ("cat results", "echo 'a time: [1 s 1 s 1 s]'", "google-benchmark", "it is in the format `criterion`"),
    ] {
        let folder = Folder::new();
        folder.write("results", google_taking(5e8)).write("other", google_taking(6e8));
        let script = format!("if [ -e ran ]; then {later}; else touch ran; {first}; fi");
        run(&folder, &script, parse).exits(3).says(message).says("2 finished samples are kept");
        assert_eq!(times(&folder, "w/a"), json!([0.5]));
    }
}

#[test]
fn a_benchmark_whose_code_has_no_names_is_not_charged_to_what_else_the_harness_runs() {
    if has_root() {
        let harness = "import subprocess, sys, time
subprocess.run(['./helper', '0.005'])
while time.process_time() < 0.06: pass
print('BenchmarkA 1', sys.argv[1], 'ns/op')";
        let scenario = "workloads:
  w: {setup: cp /bin/sleep helper, command: '/usr/bin/python3 -IS harness.py {{ time }}', parse: gobench}
variants: {old: {params: {time: 100}}, new: {params: {time: 200}}}
run: {warmup: 0, rounds: 6}
explain: {max-time: 1ms}";
        let outcome = Folder::new().write("harness.py", harness).run(scenario, &["--plugin", "json"]).exits(0);
        let found = &outcome.json()["analysis"]["explanations"][0];
        assert_eq!(found["unexplained"], found["delta"], "{found:#}");
        assert!(found["notes"][0].as_str().unwrap().contains("lacks the names of Python functions"), "{found:#}");
    }
}

#[test]
fn a_benchmark_that_cannot_run_alone_says_so_and_is_not_offered_an_explanation() {
    let folder = Folder::new();
    folder.write("other", pyperf(&[&[1.0]]).replace("\"a\"", "\"b\""));
    folder.write("old", pyperf(&[&[1.0]])).write("new", pyperf(&[&[2.0]]));
    let scenario = "workloads: {w: {parse: pyperf}}
variants: {old: {command: cat old other}, new: {command: cat new other}}";
    let outcome = folder.run(scenario, &["--rounds", "6", "--explain"]).exits(0).says("cannot be made to run it alone");
    assert!(!outcome.stdout.contains("--explain"), "{}", outcome.stdout);
}

#[test]
fn the_commands_own_filter_makes_way_for_that_of_an_explanation() {
    // Like criterion, it takes one pattern.
    let harness = r#"[ $# = 2 ] || exit 2
for name in sort/small sort/large; do
  echo $name | grep -q "$2" && echo "$name              time:   [$TIME ns $TIME ns $TIME ns]"
done
echo "$2" >>patterns"#;
    let scenario = "workloads: {w: {command: sh harness --bench sort, parse: criterion}}
variants: {old: {env: {TIME: 100}}, new: {env: {TIME: 200}}}
explain: {max-time: 1ms}";
    let folder = Folder::new();
    let outcome = folder.write("harness", harness).run(scenario, &["--rounds", "6"]).exits(0);
    assert!(!outcome.stderr.contains("not explained"), "{}", outcome.stderr);
    assert!(!has_root() || folder.read("patterns").contains("^sort/large$"));
}

#[test]
fn a_parse_whose_keys_do_not_go_together_is_refused() {
    for (parse, message) in [
        ("google", "is not a format"),
        ("{file: a}", "exactly one of"),
        ("{format: jmh, plugin: a.wasm}", "exactly one of"),
        ("{format: jmh, sha256: ab}", "are for a `plugin`"),
        ("{format: jmh, file: ''}", "the file has no name"),
        ("{plugin: jmh}", "`format: NAME`"),
        ("{plugin: absent.wasm}", "cannot read the plugin"),
    ] {
        run(&Folder::new(), "true", parse).exits(2).says(message).says("s.yaml:2");
    }
}
