//! What was written for version 1 works in every later release. The files in `fixtures/v1`, and those in
//! `fixtures/v1-additions` for the keys and fields that it has gained, are never made again.

use serde_json::{Value, json};

use crate::support::{Folder, column, has_root, repo, values};

/// What `medians.j2` prints for `--set steps=5`.
const MEDIANS: &str =
    "steps app/scale=1 old 10\nsteps app/scale=1 new 5\nsteps app/scale=2 old 20\nsteps app/scale=2 new 10\n";

fn fixture(name: &str) -> String {
    repo("tests/fixtures/v1").join(name).to_str().unwrap().to_owned()
}

fn addition(name: &str) -> String {
    repo("tests/fixtures/v1-additions").join(name).to_str().unwrap().to_owned()
}

/// A later release may add fields, and nothing else.
#[track_caller]
fn assert_holds(read: &Value, saved: &Value, path: &str) {
    match (read, saved) {
        (Value::Object(_), Value::Object(saved)) => {
            saved.iter().for_each(|(key, saved)| assert_holds(&read[key], saved, &format!("{path}.{key}")));
        }
        (Value::Array(read), Value::Array(saved)) if read.len() == saved.len() => {
            read.iter().zip(saved).for_each(|(read, saved)| assert_holds(read, saved, &format!("{path}[]")));
        }
        _ => assert_eq!(read, saved, "{path}"),
    }
}

#[track_caller]
fn assert_finds_half_the_steps(plugins_report: &str) {
    let rows = plugins_report.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let changes = Vec::from_iter(rows.filter(|row| row[2] == "steps").map(|row| row[3]));
    assert_eq!(changes, ["-50.00%"; 2], "{plugins_report}");
}

#[test]
fn the_scenario_and_its_pack_run() {
    for file in ["scenario.yaml", "pack.tar"] {
        let folder = Folder::new();
        folder.runner(&["run", &fixture(file), "--set", "steps=5", "--out", "out"]).exits(0).prints("app/scale=2");
        assert_eq!(folder.read("out/medians.txt"), MEDIANS);
        assert_finds_half_the_steps(&folder.read("out/plugin.txt"));
        if has_root() {
            assert_eq!(values(&folder.record(), "new", "step.calls"), [[5.0; 8], [10.0; 8]].concat());
        }
    }
}

#[test]
fn every_key_is_still_known() {
    Folder::new()
        .runner(&["validate", &fixture("keys.yaml"), &fixture("builtins.yaml"), &addition("keys.yaml")])
        .exits(0);
}

#[test]
fn the_record_opens_whole() {
    let request = Folder::new().runner(&["report", &fixture("record"), "--plugin", "json"]).exits(0).json();
    let saved: Value = serde_json::from_slice(&std::fs::read(fixture("record/record.json")).unwrap()).unwrap();
    assert_holds(&request["record"], &saved, "record");
    assert_eq!(column(&request["profiles"], "variant"), json!(["old", "new", "old", "new"]));
    assert_eq!(column(&request["analysis"]["checks"], "status"), json!(vec!["pass"; 4]));
}

#[test]
fn the_journal_of_a_killed_run_opens() {
    let request = Folder::new().runner(&["report", &fixture("killed"), "--plugin", "json"]).exits(0).json();
    let journal = std::fs::read_to_string(fixture("killed/journal.jsonl")).unwrap();
    let entries = journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["sample"].take());
    let samples = Vec::from_iter(entries.filter(Value::is_object));
    assert!(!samples.is_empty());
    assert_holds(&request["record"]["samples"], &samples.into(), "samples");
}

#[test]
fn every_report_and_the_plugin_render_the_record() {
    let (folder, record) = (Folder::new(), fixture("record"));
    for plugin in ["table", "markdown", "html", "csv", "gobench", "junit", "overhead", "flamegraph"] {
        folder.runner(&["report", &record, "--plugin", plugin]).exits(0).prints("scale=2");
    }
    assert_finds_half_the_steps(
        &folder.runner(&["report", &record, "--plugin", &fixture("plugin.wasm")]).exits(0).stdout,
    );
    assert_eq!(folder.runner(&["report", &record, "--template", &fixture("medians.j2")]).exits(0).stdout, MEDIANS);
    folder.runner(&["compare", &record, &record, "--metric", "steps", "--max-regression", "1%"]).exits(0);
}

#[test]
fn the_scenario_with_a_parser_plugin_runs() {
    let folder = Folder::new();
    folder.runner(&["run", &addition("scenario.yaml"), "--out", "out"]).exits(0).prints("sort/size=2/list");
    let times = values(&folder.record(), "new", "sec/op");
    assert_eq!(Vec::from_iter(times.iter().map(|time| (time * 1e9).round())), [[100.0; 8], [200.0; 8]].concat());
}

#[test]
fn records_with_added_fields_open_whole_and_the_first_plugin_renders_them() {
    let folder = Folder::new();
    for (name, finding) in
        [("lockstep", "Why:"), ("shard", "shard 1 of 2"), ("merged", "shards agree"), ("bisection", "Culprit: 3ea6bfa")]
    {
        let record = addition(name);
        let request = folder.runner(&["report", &record, "--plugin", "json"]).exits(0).json();
        let mut saved: Value =
            serde_json::from_slice(&std::fs::read(format!("{record}/record.json")).unwrap()).unwrap();
        // A request has the explanations that are made of these.
        saved.as_object_mut().unwrap().remove("observations");
        assert_holds(&request["record"], &saved, name);
        folder.runner(&["report", &record]).exits(0).prints(finding);
        folder.runner(&["report", &record, "--plugin", &fixture("plugin.wasm")]).exits(0).prints("comparisons changed");
    }
}
