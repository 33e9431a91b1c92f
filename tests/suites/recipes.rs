//! The recipes of `docs/suites.md`, each on a regression that is planted between `main` and `change`.

use std::fs::{Permissions, read_to_string, set_permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{criterion, jmh, libtest, pyperf};
use crate::docs::examples;
use crate::revisions::{git, own_cache};
use crate::support::{Folder, Outcome, column, has_root, repo};

/// Runs the recipe under a heading, which must fail its gate, and gives the report's request. Programs are looked for
/// in the folder's `bin` and then among the system's own, for which `./dev test` installs the harnesses.
fn gate(folder: &Folder, heading: &str, more: &str) -> Value {
    let page = read_to_string(repo("docs/suites.md")).unwrap();
    let recipe = examples(page.split_once(&format!("## {heading}\n")).unwrap().1).next().unwrap();
    folder.write("change/base.yaml", "{version: 1, run: {warmup: 0}, checks: [{max-regression: 5%}]}");
    folder.write("change/gate.yaml", format!("extends: base.yaml\n{recipe}{more}"));
    git(folder, "cd change; git init -b main; git --work-tree=../main add .; git commit -m main");
    let mut command = folder.command(&["run", "change/gate.yaml", "--against=main", "--rounds=6", "--plugin=json"]);
    Outcome::of(own_cache(folder, &mut command).env("PATH", format!("{}:/usr/bin:/bin", folder.path("bin").display())))
        .exits(1)
        .json()
}

/// Each check's case and status.
fn checks(request: &Value) -> Value {
    let checks = &request["analysis"]["checks"];
    json!([column(checks, "case"), column(checks, "status")])
}

/// The least value of a metric in the samples of `change`.
fn least(request: &Value, metric: &str) -> f64 {
    crate::support::values(&request["record"], "change", metric).into_iter().reduce(f64::min).unwrap()
}

#[test]
fn the_real_google_benchmark() {
    let folder = Folder::new();
    let source = repo("tests/fixtures/suites/google.cc");
    for (tree, pause) in [("main", 1000), ("change", 40_000)] {
        let rule = format!("bench:\n\tc++ -g -DPAUSE={pause} -o bench {} -lbenchmark -pthread\n", source.display());
        folder.write(&format!("{tree}/Makefile"), rule);
    }
    let request = gate(&folder, "Google Benchmark", "explain: {max-time: 1ms}");
    let wait = "suite/wait/8/iterations:1/repeats:3/real_time";
    assert_eq!(checks(&request), json!([[wait, "suite/broken"], ["fail", "inconclusive"]]));
    assert!(request["analysis"]["checks"][1]["reason"].as_str().unwrap().ends_with("it failed: no such device"));
    assert!((0.04..4.0).contains(&least(&request, "sec/op")));
    assert!((2.0..200.0).contains(&least(&request, "B/s")));
    assert_eq!(least(&request, "pause"), 40_000.0);
    if has_root() {
        let found = &request["analysis"]["explanations"][0];
        let cause = ["kind", "function", "via"].map(|key| &found["causes"][0][key]);
        assert_eq!(json!([found["case"], cause]), json!([wait, ["wait", "wait", "usleep"]]), "{found:#}");
    }
}

#[test]
fn the_real_go() {
    let folder = Folder::new();
    for (tree, pause) in [("main", 1), ("change", 60)] {
        let imports = r#"import ("testing"; "time")"#;
        let body = format!("for i := 0; i < b.N; i++ {{ time.Sleep({pause} * time.Millisecond) }}");
        let test = format!("package suite\n{imports}\nfunc BenchmarkWait(b *testing.B) {{ {body} }}\n");
        folder.write(&format!("{tree}/suite_test.go"), test).write(&format!("{tree}/go.mod"), "module suite\n");
    }
    assert_eq!(checks(&gate(&folder, "Go", "")), json!([["suite/Wait"], ["fail"]]));
}

#[test]
fn the_real_pytest_benchmark() {
    let folder = Folder::new();
    for (tree, pause) in [("main", 0.0), ("change", 0.03)] {
        let test =
            format!("import time\ndef test_wait(benchmark): benchmark.pedantic(time.sleep, [{pause}], rounds=3)\n");
        folder.write(&format!("{tree}/test_suite.py"), test);
    }
    let request = gate(&folder, "pytest-benchmark", "");
    assert_eq!(checks(&request), json!([["suite/test_suite.py::test_wait"], ["fail"]]));
    assert!((0.03..3.0).contains(&least(&request, "sec/op")));
}

/// These harnesses take too long to build or to run, so a script stands in for each, and hands over `results`.
#[test]
fn the_other_harnesses() {
    let to_last_word = "for last; do :; done; cp results \"$last\"";
    type Files = fn(f64) -> Vec<(&'static str, String)>;
    let stand_ins: [(&str, &str, String, Files); 4] = [
        ("pyperf", "python3", to_last_word.replace("cp", "cp -n"), |time| vec![("results", pyperf(&[&[time]]))]),
        ("JMH", "java", to_last_word.to_owned(), |time| {
            vec![("results", json!([jmh("avgt", "ns/op", &[&[time]])]).to_string())]
        }),
        ("libtest", "cargo", "cat results".to_owned(), |time| {
            vec![("results", libtest(&format!("test a ... bench: {time} ns/iter (+/- 1)")))]
        }),
        (
            "criterion",
            "cargo",
            "mkdir -p target/criterion/a/new; cp *.json target/criterion/a/new".to_owned(),
            |time| criterion(Some(time), time).into(),
        ),
    ];
    for (heading, program, script, files) in stand_ins {
        let folder = Folder::new();
        for (program, script) in [(format!("bin/{program}"), &*script), ("bin/mvn".to_owned(), "true")] {
            folder.write(&program, format!("#!/bin/sh\n{script}\n"));
            set_permissions(folder.path(&program), Permissions::from_mode(0o755)).unwrap();
        }
        for (tree, time) in [("main", 100.0), ("change", 120.0)] {
            for (name, text) in files(time) {
                folder.write(&format!("{tree}/{name}"), text);
            }
        }
        assert_eq!(checks(&gate(&folder, heading, ""))[1], json!(["fail"]), "{heading}");
    }
}
