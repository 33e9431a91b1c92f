//! A user's parser: its contract, its sandbox, and the folders of `runner plugin new --kind parser`.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::toolchains::{Toolchain, blocks};
use super::{SLEEP, command, printing, responding};
use crate::schemas::assert_valid;
use crate::support::{Folder, Outcome, column};

/// A folder whose `s.yaml` has `p.wasm` read the output of `echo`.
fn with_parser(wasm: &[u8], keys: &str) -> Folder {
    let folder = Folder::new();
    let workload = format!("{{command: echo, parse: {{plugin: p.wasm{keys}}}}}");
    folder.write("p.wasm", wasm).write("s.yaml", format!("version: 1\nworkloads: {{w: {workload}}}"));
    folder
}

fn run(folder: &Folder, flags: &[&str]) -> Outcome {
    folder.runner(&[&["run", "s.yaml", "--rounds", "1", "--out", "out"], flags].concat())
}

fn one_result() -> Vec<u8> {
    responding(json!({"version": 1, "results": [{"name": "a", "metrics": {"sec/op": 2}}]}))
}

/// Follows the README of a new parser, which is then `p.wasm` in the folder.
fn follow_readme(language: &str, wasm: &str) -> Option<Folder> {
    let (toolchain, folder) = (Toolchain::of(language)?, Folder::new());
    folder.runner(&["plugin", "new", "timings", "--kind", "parser", "--lang", language]).exits(0);
    let readme = folder.read("timings/README.md");
    let script = format!("cd timings\n{}cp {wasm} ../p.wasm", blocks(&readme).next().unwrap().1);
    let built = toolchain.shell(&folder, &script).exits(0).prints("sort/1024").prints("1.208 µs").prints("+24.84%");
    assert!(!built.stderr.contains("warning"), "{}", built.stderr);

    let name = "a \"b\": \\é\t\u{1}表";
    folder.write("odd", format!("{name}: 5 ns\n"));
    let compare = |input| folder.runner(&["compare", input, "--parser", "p.wasm", "--plugin", "json"]);
    let sample = &compare("odd").exits(0).json()["record"]["samples"][0];
    assert_eq!([&sample["case"], &sample["metrics"]], [&json!(name), &json!({"sec/op": 5e-9})]);
    folder.write("bad", "a: many ns\n").write("nan", "a: NaN ns\n");
    compare("bad").exits(3).says("failed with exit code 1 on bad").says("`many` is not a number");
    compare("nan").exits(3).says(if language == "go" { "NaN" } else { "which is not a finite number" });
    Some(folder)
}

#[test]
fn a_new_parser_in_rust_builds_and_runs() {
    follow_readme("rust", "target/wasm32-unknown-unknown/release/timings.wasm");
}

#[test]
fn a_new_parser_in_c_builds_and_runs() {
    follow_readme("c", "timings.wasm").inspect(|it| assert_valid("parser-request", &[it.json("timings/request.json")]));
}

#[test]
fn a_new_parser_in_go_gates_a_planted_regression() {
    let Some(folder) = follow_readme("go", "timings.wasm") else { return };
    let script = "echo steady: 70 ns; start=$(date +%s%N); sleep $1; echo wait: $(($(date +%s%N) - start)) ns";
    let scenario = "workloads: {w: {command: 'sh bench.sh {{ pause }}', parse: {plugin: p.wasm}}}
variants: {old: {params: {pause: 0}}, new: {params: {pause: 0.1}}}
checks: [{max-regression: 5%}]";
    let outcome = folder.write("bench.sh", script).run(scenario, &["--rounds", "8", "--plugin", "json"]).exits(1);
    let checks = &outcome.json()["analysis"]["checks"];
    assert_eq!(
        [column(checks, "case"), column(checks, "status")],
        [json!(["w/steady", "w/wait"]), json!(["pass", "fail"])]
    );
}

#[test]
fn results_with_no_name_are_the_cases_own_and_units_are_converted() {
    let response = json!({"version": 1,
        "metrics": {"p99": {"unit": "ms", "better": "lower"}, "heap": {"unit": "KiB"}},
        "results": [{"metrics": {"p99": 250, "heap": 2}, "missing": {"rps": "no load"}}], "warnings": ["it was cold"]});
    assert_valid("parser-response", std::slice::from_ref(&response));
    let folder = with_parser(&responding(response), "");
    // The scenario's unit must not convert the value a second time.
    folder.write("s.yaml", folder.read("s.yaml") + "\nmetrics: {p99: {unit: ms}}\nchecks: [{metric: p99, max: 200ms}]");
    run(&folder, &[]).exits(1).says("the median is 250.0 ms").says("case `w`: it was cold");
    let record = folder.record();
    let sample = &record["samples"][0];
    assert_eq!(
        json!([sample["case"], sample["metrics"]["heap"], sample["missing"]]),
        json!(["w", 2048.0, {"rps": "no load"}])
    );
    assert_eq!(record["metrics"]["p99"], json!({"unit": "s", "better": "lower"}));
}

#[test]
fn a_parser_is_given_its_options_and_the_text() {
    // It copies its request to standard error, and fails so that the runner shows that.
    let echo = r#"(i32.store (i32.const 0) (i32.const 1024)) (i32.store (i32.const 4) (i32.const 4096))
        (drop (call $fd_read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))
        (call $write (i32.const 2) (i32.load (i32.const 8))) (call $exit (i32.const 1))"#;
    let folder = with_parser(&command("", echo), ", options: {top: 3}");
    let request =
        |name: &str, text: &str| json!({"version": 1, "options": {"top": 3}, "files": [{"name": name, "text": text}]});
    run(&folder, &[]).exits(3).says(&request("-", "\n").to_string());
    folder.write("in/a.txt", "\u{feff}\x1b[1mx\x1b[m\r\n").write("in/plot.svg", "").write("in/.hidden", "");
    for input in ["in", "in/a.txt"] {
        let compared = folder.runner(&["compare", input, "--parser", "p.wasm", "--parser-option", "top=3"]);
        compared.exits(3).says(&request("a.txt", "x\n").to_string());
    }
}

#[test]
fn a_parser_that_breaks_the_contract_ends_the_run() {
    let giving = |value: &str| printing(&format!(r#"{{"version": 1, "results": [{{"metrics": {{"n": {value}}}}}]}}"#));
    let with =
        |metrics: Value, results: Value| responding(json!({"version": 1, "metrics": metrics, "results": results}));
    let not_finite = ["NaN", "-nan", "inf", "null", "1e999", "\"Infinity\""];
    let not_finite =
        not_finite.map(|it| (giving(it), format!("gave `n` the value {it}, which is not a finite number")));
    let others = [
        (giving("[]"), "not valid JSON of the protocol"),
        (printing(""), "wrote no response"),
        (responding(json!({"version": 2, "results": 1})), "upgrade runner"),
        (with(Value::Null, Value::Null), "found no results in the workload's output"),
        (with(json!({}), json!([{"name": "a"}])), "gave `a` no metric"),
        (with(json!({"n": {"unit": "TB"}}), json!([{"metrics": {"n": 1e300}}])), "not a finite number"),
        (with(json!({}), json!([{"metrics": {"wall-time": 1}}])), "which the runner measures itself"),
        (with(json!({"max-rss": {"unit": "s"}}), json!([{"name": "a", "metrics": {"max-rss": 1}}])), "from B to s"),
        (command("oh no", "(call $say (i32.const 2)) unreachable"), "oh no"),
    ];
    for (wasm, message) in not_finite.into_iter().chain(others.map(|(wasm, message)| (wasm, message.to_owned()))) {
        run(&with_parser(&wasm, ""), &[]).exits(3).says(&message).says("case `w`");
    }
}

#[test]
fn a_metric_keeps_its_unit_from_one_parser_to_the_next() {
    let giving = |metrics| responding(json!({"version": 1, "metrics": metrics, "results": [{"metrics": {"t": 5}}]}));
    let folder = with_parser(&giving(json!({"t": {"unit": "ms"}})), "");
    let other = "{command: echo, parse: {plugin: bare.wasm}}";
    let scenario = folder.read("s.yaml").replace("}}}", &format!("}}}}, other: {other}}}"));
    folder.write("bare.wasm", giving(json!({}))).write("s.yaml", scenario);
    run(&folder, &[]).exits(3).says("`t` changed its unit, from s to no unit");
}

#[test]
fn a_parser_has_the_limits_of_a_report() {
    run(&with_parser(&command("", SLEEP), ""), &["--plugin-timeout", "50ms"]).exits(3).says("time limit of 50ms");
    run(&with_parser(&one_result(), ""), &["--plugin-memory", "1MiB"]).exits(3).says("memory limit of 1 MiB");
}

#[test]
fn sha256_is_verified_before_anything_runs() {
    let wasm = one_result();
    run(&with_parser(&wasm, &format!(", sha256: '{:x}'", Sha256::digest(&wasm))), &[]).exits(0);
    let folder = with_parser(&wasm, ", sha256: abc");
    for command in ["run", "validate", "plan"] {
        folder.runner(&[command, "s.yaml"]).exits(2).says("not abc").says("s.yaml:2");
    }
    assert!(!folder.path("results").exists());
}

#[test]
fn a_pack_holds_its_parser_and_its_plan_shows_it() {
    let (sender, receiver) = (Folder::new(), Folder::new());
    let base = "version: 1\nworkloads: {w: {command: touch log, parse: {plugin: p.wasm, file: log}}}";
    sender.write("lib/p.wasm", one_result()).write("lib/base.yaml", base).write("s.yaml", "extends: lib/base.yaml");
    sender.runner(&["pack", "s.yaml", "-o", receiver.path("s.tar").to_str().unwrap()]).exits(0).prints("lib/p.wasm");
    receiver.runner(&["plan", "s.tar"]).exits(0).prints("log, by the plugin ").prints("lib/p.wasm\n");
    receiver.runner(&["run", "s.tar", "--rounds", "1", "--out", "out"]).exits(0);
    assert_eq!(receiver.record()["samples"][1]["metrics"], json!({"sec/op": 2.0}));
}
