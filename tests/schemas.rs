//! The schemas are current, explain every key, and agree with the runner. Python's jsonschema is the judge.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Folder, Outcome, repo};

const NAMES: [&str; 6] =
    ["scenario", "record", "plugin-request", "plugin-response", "parser-request", "parser-response"];

const JUDGE: &str = "import json, jsonschema
schema, documents = json.load(open('schema.json')), json.load(open('documents.json'))
judge = jsonschema.validators.validator_for(schema, default=None)
judge.check_schema(schema)
errors = (jsonschema.exceptions.best_match(judge(schema).iter_errors(document)) for document in documents)
print(json.dumps([error and f'{list(error.absolute_path)}: {error.message}' for error in errors]))";

fn schema(name: &str) -> String {
    Folder::new().runner(&["schema", name]).exits(0).stdout
}

/// For each document, what the schema finds wrong with it.
fn objections(name: &str, documents: &[Value]) -> Vec<Option<String>> {
    let folder = Folder::new();
    folder.write("schema.json", schema(name)).write("documents.json", json!(documents).to_string());
    // The system's own, for which `./dev test` installs the package.
    let judged = Outcome::of(Command::new("/usr/bin/python3").args(["-c", JUDGE]).current_dir(folder.path("")));
    serde_json::from_value(judged.exits(0).json()).unwrap()
}

#[track_caller]
pub fn assert_valid(name: &str, documents: &[Value]) {
    assert!(!documents.is_empty());
    assert_eq!(objections(name, documents), vec![None; documents.len()]);
}

/// A scenario as an editor reads it.
pub fn as_json(yaml: &str) -> Value {
    let mut value: serde_yaml::Value = serde_yaml::from_str(yaml).unwrap();
    value.apply_merge().unwrap();
    serde_json::to_value(value).unwrap()
}

#[test]
fn the_committed_schemas_are_current() {
    for name in NAMES {
        let committed = std::fs::read_to_string(repo(&format!("schemas/{name}.json"))).unwrap();
        assert!(schema(name) == committed, "schemas/{name}.json is out of date: run ./dev reference");
    }
}

#[test]
fn every_key_has_a_description() {
    fn keys(schema: &Value, path: &str, found: &mut Vec<(String, bool)>) {
        for (key, property) in schema["properties"].as_object().into_iter().flatten() {
            found.push((format!("{path}/{key}"), property["description"].as_str().is_some_and(|it| !it.is_empty())));
        }
        schema.as_object().into_iter().flatten().for_each(|(key, it)| keys(it, &format!("{path}/{key}"), found));
        schema.as_array().into_iter().flatten().for_each(|item| keys(item, path, found));
    }

    let mut found = Vec::new();
    NAMES.iter().for_each(|name| keys(&serde_json::from_str(&schema(name)).unwrap(), name, &mut found));
    assert!(found.len() > 200, "only {} keys were found", found.len());
    found.retain(|(_, is_described)| !is_described);
    assert_eq!(found, []);
}

#[test]
fn every_shipped_scenario_is_valid() {
    let files = glob::glob(repo("scenarios/*.yaml").to_str().unwrap()).unwrap();
    let scenarios: Vec<_> = files.map(|file| as_json(&std::fs::read_to_string(file.unwrap()).unwrap())).collect();
    assert_valid("scenario", &scenarios);
}

#[test]
fn the_schema_and_the_runner_agree_on_what_is_a_scenario() {
    let w = "workloads: {w: {command: ls}}";
    let scenarios = [
        (format!("{w}\nvariants: {{a: , b: {{env: {{N: 1}}}}}}\nx-note: [1]"), true),
        (format!("{w}\nparams: {{n: 3, t: 2s}}\nrun: {{rounds: '{{{{ n }}}}', timeout: '{{{{ t }}}}'}}"), true),
        (format!("{w}\nrun: {{timeout: 30 s, precision: 5 %, cpus: [0]}}"), true),
        (format!("{w}\ncounters: [{{event: cs}}, {{group: [cycles, instructions]}}]"), true),
        ("extends: base.yaml".to_owned(), true),
        ("extends: [base.yaml]\nworkloads: {old: null}\nrun: null\ncounters: null\nparams: {n: null}".to_owned(), true),
        (format!("{w}\nrun: {{timeout: 30}}"), false),
        (format!("{w}\nrun: {{rounds: 0}}"), false),
        (format!("{w}\nrun: {{order: random}}"), false),
        (format!("{w}\ncounters: cycles"), false),
        (format!("{w}\nworkload: {{}}"), false),
        ("workloads: {w: {command: ls, exit_codes: [0]}}".to_owned(), false),
    ];
    let folder = Folder::new();
    folder.write("base.yaml", "version: 1\nworkloads: {old: {command: ls}, new: {command: ls}}\ncounters: [cs]");
    let documents: Vec<_> = scenarios.iter().map(|(text, _)| as_json(&format!("version: 1\n{text}"))).collect();
    for ((text, is_valid), objection) in scenarios.iter().zip(objections("scenario", &documents)) {
        assert_eq!(objection.is_none(), *is_valid, "{text}: {objection:?}");
        folder.write("s.yaml", format!("version: 1\n{text}"));
        folder.runner(&["validate", "s.yaml"]).exits(if *is_valid { 0 } else { 2 });
    }
}

#[test]
fn the_schema_takes_a_file_that_is_only_part_of_a_scenario() {
    let parts =
        ["run: {rounds: 5}", "extends: base.yaml\nservices: {api: {cpus: 1}}\ndiagnostics: {hot: {frequency: 99}}"];
    assert_valid("scenario", &parts.map(as_json));
}

#[test]
fn the_record_of_a_failure_is_valid_and_a_wrong_one_is_not() {
    let folder = Folder::new();
    folder.run("workloads: {a: {command: 'true'}, b: {command: 'false'}}", &["--rounds", "2"]).exits(3);
    let (record, mut wrong) = (folder.record(), folder.record());
    wrong["samples"][0]["metrics"]["wall-time"] = "1ms".into();
    let found = objections("record", &[record, wrong]);
    assert!(found[0].is_none() && found[1].as_ref().is_some_and(|why| why.contains("wall-time")), "{found:?}");
}
