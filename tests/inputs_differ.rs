//! `--baseline` and `compare` name what two runs differ in besides the program.

use serde_json::{Value, json};

use crate::streams::warnings;
use crate::support::Folder;

const SCENARIO: &str = "version: 1
params: {bin: 'true', size: 1, bytes: '{{ size * 8 }}', n: 2, other: 1}
workloads:
  w: {command: '{{ bin }} {{ bytes }} {{ tmp }}', stdin: input, env: {A: a}, prepare: 'true {{ tmp }}'}
  x: {command: 'true {{ other }}'}
run: {rounds: '{{ n }}', warmup: 0}
reports: []";

fn measure(folder: &Folder, scenario: &str, out: &str, flags: &[&str]) -> Value {
    folder.write("s.yaml", scenario).runner(&[&["run", "s.yaml", "--out", out], flags].concat()).exits(0);
    folder.json(&format!("{out}/record.json"))
}

fn compared(folder: &Folder, inputs: [&str; 2]) -> Vec<Value> {
    let request = folder.runner(&["compare", inputs[0], inputs[1], "--plugin=json"]).exits(0).json();
    warnings(&request["record"], "inputs-differ")
}

/// What each warning names.
fn named(warnings: &[Value]) -> Vec<&str> {
    warnings.iter().map(|it| it["message"].as_str().unwrap().split_once("the program: ").unwrap().1).collect()
}

#[test]
fn what_differs_is_named_for_its_case() {
    let folder = Folder::new();
    measure(folder.write("input", "ab").write("copy", "abc"), SCENARIO, "old", &[]);
    for (number, (from, to, expected)) in [
        ("size: 1", "size: 2", "the param `size` `1` against `2`"),
        ("{A: a}", "{B: b}", "env.A `a` against none; env.B none against `b`"),
        ("stdin: input", "stdin: copy", "stdin `input` against `copy`; stdin-size `2` against `3`"),
        ("stdin: input", "stdin: input, stdout: pipe", "stdout `discard` against `pipe`"),
        ("stdin: input", "stdin: input, cwd: old/..", "cwd none against `old/..`"),
        ("{{ bytes }} ", "-v ", "arguments `{{ bytes }} {{ tmp }}` against `-v {{ tmp }}`"),
        ("'true {{ tmp }}'", "[sync, input]", "prepare `true {{ tmp }}` against `sync input`"),
    ]
    .into_iter()
    .enumerate()
    {
        let out = format!("new{number}");
        let record = measure(&folder, &SCENARIO.replace(from, to), &out, &["--baseline=old"]);
        for (found, variant) in
            [(warnings(&record, "inputs-differ"), "default"), (compared(&folder, ["old", &out]), &out)]
        {
            assert_eq!(named(&found), [expected]);
            assert_eq!([&found[0]["case"], &found[0]["variant"]], ["w", variant]);
        }
    }
}

#[test]
fn only_the_comparison_that_differs_has_the_caveat() {
    let folder = Folder::new();
    measure(folder.write("input", ""), SCENARIO, "old", &[]);
    measure(&folder, SCENARIO, "new", &["--baseline=old", "--set=size=2"]);
    for command in [&["report", "new"][..], &["compare", "old", "new"]] {
        let request = folder.runner(&[command, &["--plugin=json"]].concat()).exits(0).json();
        let all = request["analysis"]["comparisons"].as_array().unwrap().iter();
        let has_caveat =
            |it: &&Value| it["metric"] == "wall-time" && it["caveats"].to_string().contains("inputs-differ");
        assert_eq!(Vec::from_iter(all.filter(has_caveat).map(|it| &it["case"])), ["w"]);
    }
}

#[test]
fn the_program_scratch_folders_and_the_number_of_rounds_are_no_difference() {
    let folder = Folder::new();
    measure(folder.write("input", ""), SCENARIO, "old", &[]);
    let record = measure(&folder, SCENARIO, "new", &["--baseline=old", "--set=bin=/bin/true", "--set=n=3"]);
    assert_eq!(
        [warnings(&record, "inputs-differ"), compared(&folder, ["old", "new"])],
        [Vec::<Value>::new(), Vec::new()]
    );
}

#[test]
fn what_two_variants_set_for_themselves_is_the_change_under_test() {
    let folder = Folder::new();
    let scenario = format!("{SCENARIO}\nvariants: {{a: , b: {{params: {{size: 5}}, env: {{B: b}}}}}}");
    measure(folder.write("input", ""), &scenario, "old", &[]);
    measure(&folder, &scenario, "new", &["--set=other=2"]);
    assert!(compared(&folder, ["old#a", "old#b"]).is_empty());
    assert_eq!(named(&compared(&folder, ["old#a", "new#b"])), ["the param `other` `1` against `2`"]);
    let cases = Vec::from_iter(compared(&folder, ["old", "new"]).iter().map(|it| it["case"].clone()));
    assert_eq!(cases, ["x/a", "x/b"]);
}

#[test]
fn a_record_with_no_settings_printed_to_dev_null() {
    let folder = Folder::new();
    let mut old = measure(folder.write("input", ""), SCENARIO, "old", &[]);
    for case in old["cases"].as_array_mut().unwrap() {
        case["variants"][0].as_object_mut().unwrap().remove("settings").unwrap();
    }
    folder.write("old/record.json", old.to_string());
    let found = warnings(&measure(&folder, SCENARIO, "new", &["--baseline=old"]), "inputs-differ");
    assert_eq!((named(&found), &found[0]["case"]), (vec!["stdout `dev-null` against `discard`"], &json!(null)));
    let to_null = SCENARIO.replace("{command:", "{stdout: dev-null, command:");
    assert!(warnings(&measure(&folder, &to_null, "null", &["--baseline=old"]), "inputs-differ").is_empty());
}
