//! Files that change in mid-run, and the program that the record names.

use serde_json::Value;

use crate::support::{Folder, Outcome};

/// Runs 8 rounds of `a` and `b`, where `b` has `event` in its `prepare` before its fifth sample.
fn run(workload: &str, always: &str, event: &str) -> (Value, Vec<Value>) {
    let folder = Folder::new();
    let script = "set -e; mkdir a b; cp /bin/true a/app; cp /bin/echo other; seq 9 >a/data
        echo 'int f;' | cc -shared -fPIC -xc - -o a/libf.so; cp a/* b";
    Outcome::of(&mut folder.shell(script)).exits(0);
    folder.write(
        "hook",
        format!("echo >>$1.count; {always}\nif [ $1 = b ] && [ $(wc -l <b.count) = 6 ]; then {event}; fi"),
    );
    let scenario = format!(
        "workloads: {{w: {{{workload}, prepare: 'sh hook {{{{ v }}}}'}}}}
variants: {{a: {{params: {{v: a}}}}, b: {{params: {{v: b}}}}}}
run: {{rounds: 8}}"
    );
    folder.run(&scenario, &[]).exits(0);
    let report = folder.runner(&["report", "out", "--plugin", "json"]).exits(0).json();
    let warnings = report["record"]["warnings"].as_array().into_iter().flatten();
    let changed = warnings.filter(|warning| warning["kind"] == "binary-changed").cloned().collect();
    (report, changed)
}

#[test]
fn a_file_that_is_replaced_is_named_with_its_variant_and_sample() {
    let app = "command: '{{ v }}/app {{ v }}/data'";
    for (workload, event, file) in [
        (app, "mv other b/app", "b/app"),
        (app, "ln -sf ../other b/app", "b/app"),
        (app, "cp -p b/data old; seq 9 | tac >b/data; touch -r old b/data", "b/data"),
        ("command: 'true && {{ v }}/app', shell: true", "cat other >b/app", "b/app"),
        ("command: 'true', env: {LD_PRELOAD: '{{ v }}/libf.so'}", "echo >>b/libf.so", "b/libf.so"),
    ] {
        let (report, warnings) = run(workload, ":", event);
        let [warning] = &warnings[..] else { panic!("{event}: {warnings:?}") };
        assert_eq!([&warning["case"], &warning["variant"]], ["w", "b"]);
        assert!(warning["message"].as_str().unwrap().contains(&format!("{file} changed after sample 4")), "{warning}");
        let comparison = &report["analysis"]["comparisons"][0];
        assert!(comparison["caveats"].as_array().unwrap().contains(&"binary-changed".into()), "{comparison}");
        assert_eq!(comparison["verdict"], "unclear");
    }
}

#[test]
fn a_script_that_is_saved_again_and_again_is_not_taken_for_an_output() {
    let edit = "case $1$(wc -l <$1.count) in a1|b1) echo : >$1/script;; b[3457]) echo : >>b/script;; esac";
    let (_, warnings) = run("command: 'sh -e {{ v }}/script'", edit, ":");
    let [warning] = &warnings[..] else { panic!("{warnings:?}") };
    assert!(warning["message"].as_str().unwrap().contains("b/script changed after sample 1"), "{warning}");
}

#[test]
fn the_same_bytes_and_files_that_are_meant_to_be_written_are_no_change() {
    let app = "command: '{{ v }}/app {{ v }}/data'";
    for (workload, always, event) in [
        (app, "cp $1/app new; mv new $1/app", ":"),
        (app, "date +%N >>$1/app", ":"),
        (app, ":", "touch b/app b/data"),
        (app, "date +%N >$1/data", ":"),
        ("command: './app'", "if [ $1 = a ]; then cp a/app app; else cp other app; fi", ":"),
        ("command: 'cp {{ v }}.count {{ v }}/data'", ":", ":"),
        ("command: '{{ v }}/app >>{{ v }}/data', shell: true", ":", "echo >>b/data"),
    ] {
        assert_eq!(run(workload, always, event).1, [""; 0], "{workload}: {always}; {event}");
    }
}

#[test]
fn the_record_names_the_program_behind_a_shell() {
    let folder = Folder::new();
    folder.compile("resident.c", "app", &[]).write("data", "text");
    let shell = std::fs::canonicalize("/bin/sh").unwrap();
    let scripts = [
        ("./app data >/dev/null", "/app"),
        ("cd . && X=1 exec nice ./app data", "/app"),
        ("gzip -c data | ./app data; true", "/app"),
        ("cat data | gzip", "/gzip"),
        ("echo only builtins", shell.to_str().unwrap()),
    ];
    let words = ["bench", "--shell", "--rounds", "1", "--out", "out"];
    folder.runner(&[&words[..], &scripts.map(|(script, _)| script)].concat()).exits(0);
    let record = folder.record();
    for (position, (script, program)) in scripts.iter().enumerate() {
        let binary = &record["cases"][0]["variants"][position]["binary"];
        assert!(
            binary["path"].as_str().unwrap().ends_with(program) && binary["build-id"].is_string(),
            "{script}: {binary}"
        );
    }
}
