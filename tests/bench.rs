//! `runner bench`.

use serde_json::json;

use crate::support::{Folder, column, values};

#[test]
fn each_command_is_a_variant_and_the_first_is_the_baseline() {
    let folder = Folder::new();
    let args = [
        "bench",
        "true",
        "sleep 0.05",
        "true",
        "--rounds",
        "10",
        "--counter",
        "page-faults:u,task-clock",
        "--out",
        "out",
    ];
    folder.runner(&args).exits(0).prints("slower");
    let record = folder.record();
    assert_eq!(column(&record["cases"][0]["variants"], "name"), json!(["true", "sleep 0.05", "true (2)"]));
    assert_eq!(["page-faults:u", "task-clock"].map(|metric| values(&record, "true (2)", metric).len()), [10, 10]);
}

#[test]
fn the_saved_scenario_runs_again_as_it_is() {
    let folder = Folder::new();
    folder.write("in", "text\n");
    let command = "cat >> log; echo '{{.ID}} 1.10: #' >> log; exit 3";
    let flags = ["--shell", "--stdin", "in", "--prepare", "echo p >> log", "--exit-codes", "0,3", "--warmup", "0"];
    folder
        .runner(&[&["bench", command, "--name", "odd", "--rounds", "2", "--out", "out"][..], &flags].concat())
        .exits(0);
    let once = "p\ntext\n{{.ID}} 1.10: #\n".repeat(2);
    assert_eq!(folder.read("log"), once);

    let elsewhere = Folder::new();
    elsewhere.runner(&["run", folder.path("out/scenario.yaml").to_str().unwrap(), "--out", "out"]).exits(0);
    assert_eq!(folder.read("log"), once.repeat(2));
    assert_eq!(values(&elsewhere.record(), "odd", "wall-time").len(), 2);
}

#[test]
fn set_gives_the_commands_params() {
    let folder = Folder::new();
    let args =
        ["bench", "touch {{ f }}", "touch {{ f }}", "-n", "1", "-n", "1.1", "--set", "f=x y", "--set", "1.1.f=z"];
    folder.runner(&[&args[..], &["--rounds", "1", "--out", "out"]].concat()).exits(0);
    assert!(folder.path("x y").exists() && folder.path("z").exists());
    std::fs::remove_file(folder.path("z")).unwrap();
    folder.runner(&["run", "out/scenario.yaml"]).exits(0);
    assert!(folder.path("z").exists());
}

#[test]
fn it_can_be_a_gate() {
    let args = ["bench", "true", "sleep 0.1", "--max-regression", "5%", "--max-time", "1ms"];
    Folder::new().runner(&args).exits(1).says("check failed");
}

#[test]
fn mistakes_are_told_in_terms_of_the_command_line() {
    for (args, code, expected) in [
        (&["ls | wc"][..], 2, "pass `--shell`"),
        (&[""], 2, "is empty"),
        (&["ls", "--timeout", "5"], 2, "write `5s`"),
        (&["ls", "-e", "cycle"], 2, "did you mean `cycles`?"),
        (&["ls", "-n", "a", "-n", "b"], 2, "more names than commands"),
        (&["ls", "-e", "cs,no/a=1,a=2/"], 2, "`no/a=1,a=2/`"),
        (&["false"], 3, "`--exit-codes`"),
    ] {
        let outcome = Folder::new().runner(&[&["bench"], args].concat()).exits(code).says(expected);
        assert!(!outcome.stderr.contains("-->"), "{}", outcome.stderr);
    }
}
