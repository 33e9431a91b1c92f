//! `runner plugin new`, and the tutorial. Each plugin is built outside the repository by the commands that users read.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use serde_json::{Value, json};

use super::toolchains::{Toolchain, blocks};
use crate::reports::records;
use crate::support::{Folder, Outcome, has_root, repo};

/// Follows the README of a new plugin, and holds what it builds to what every language must print.
fn follow_readme(language: &str, wasm: &str) -> Option<Outcome> {
    let (toolchain, folder) = (Toolchain::of(language)?, Folder::new());
    let made = folder.runner(&["plugin", "new", "big-moves", "--lang", language]).exits(0).says("cd big-moves\n");
    let readme = folder.read("big-moves/README.md");
    let (_, commands) = blocks(&readme).next().unwrap();
    assert!(commands.lines().all(|line| made.stderr.contains(line)), "{made:?}");
    let built = toolchain.shell(&folder, &format!("cd big-moves\n{commands}")).exits(0).prints(SAMPLE_REPORT);
    assert!(!built.stderr.contains("warning"), "{}", built.stderr);

    let wasm = format!("big-moves/{wasm}");
    let report = |record, flags: &[&str]| folder.runner(&[&["report", record, "--plugin", &wasm], flags].concat());
    report("big-moves/sample", &["--option", "threshold=10"]).exits(0).prints("%\n1 of 4 comparisons");
    report("big-moves/sample", &["--option", "threshold=much"]).exits(3).says("exit code 1").says("threshold");

    folder.write("empty/record.json", records::empty().json.to_string());
    assert_eq!(report("empty", &[]).exits(0).stdout, "0 of 0 comparisons changed\n");

    // Names that a careless reader of JSON trips on, a rise from zero, and a request of many reads.
    let (case, variant) = (r#"a\"], "significant": {é表"#, "operator<<\\");
    let mut odd = records::Record::new("odd", 600);
    odd.measure(case, "old", &[("allocs/op", 0.0, 0.0)]).measure(case, variant, &[("allocs/op", 3.0, 0.0)]);
    folder.write("odd/record.json", odd.json.to_string()).write("rows.j2", "{{ rows | tojson }}");
    let row = &report("odd", &["--template", "rows.j2"]).exits(0).json()[0];
    assert_eq!([&row["case"], &row["variant"], &row["change"]], [&json!(case), &json!(variant), &Value::Null]);
    Some(built)
}

const SAMPLE_REPORT: &str = "\
parse                new        wall-time     -17.34%
render               new        max-rss        +5.13%
2 of 4 comparisons changed
";

/// The response that the README's native program printed.
fn native_response(built: &Outcome) -> Value {
    let from_its_start = &built.stdout[built.stdout.find('{').unwrap()..];
    serde_json::Deserializer::from_str(from_its_start).into_iter().next().unwrap().unwrap()
}

#[test]
fn rust_builds_passes_its_own_test_and_runs() {
    follow_readme("rust", "target/wasm32-unknown-unknown/release/big_moves.wasm").map(|it| it.prints("1 passed"));
}

#[test]
fn go_builds_and_runs() {
    follow_readme("go", "big-moves.wasm").inspect(|built| assert_eq!(native_response(built)["data"]["compared"], 4));
}

#[test]
fn c_builds_and_runs() {
    follow_readme("c", "big-moves.wasm").inspect(|built| assert_eq!(native_response(built)["data"]["compared"], 4));
}

/// Runs the `sh` blocks in one shell. A `text` block is all that the block before it prints.
#[test]
fn the_tutorial_prints_what_it_says() {
    const END: &str = "-- end of a block --\n";
    let Some(toolchain) = Toolchain::of("rust") else { return };
    let page = fs::read_to_string(repo("docs/plugins.md")).unwrap();
    let tutorial = page.split("\n## ").find(|section| section.starts_with("Tutorial")).unwrap();
    let (mut script, mut expected) = (String::new(), Vec::new());
    for (language, text) in blocks(tutorial) {
        match language {
            "sh" => {
                script += &format!("{text}echo {END}");
                expected.push(None);
            }
            "text" => *expected.last_mut().unwrap() = Some(text),
            _ => panic!("a `{language}` block would go untested"),
        }
    }
    let folder = Folder::new();
    let outcome = toolchain.shell(&folder, &script).exits(0);
    assert!(expected.iter().flatten().count() >= 3);
    for (printed, expected) in outcome.stdout.split(END).zip(expected) {
        assert_eq!(printed, expected.unwrap_or(printed));
    }
    assert!(folder.read("margins/out/margins.txt").contains("wall-time"));
}

#[test]
fn the_sample_request_is_the_one_for_the_sample_record() {
    let folder = Folder::new();
    folder.runner(&["plugin", "new", "p", "--lang", "c"]).exits(0);
    assert_eq!(
        folder.runner(&["report", "p/sample", "--plugin", "json"]).exits(0).stdout,
        folder.read("p/request.json")
    );
}

#[test]
fn a_bad_name_is_refused() {
    let folder = Folder::new();
    for name in ["My", "1st", "a b", "a.wasm", "a--b", "a-", "é", "$(a)", ".", "..", "/", "runner_sdk", &"a".repeat(65)]
    {
        let refused = folder.runner(&["plugin", "new", name, "--lang", "rust"]).exits(2);
        refused.says(&format!("cannot be named `{name}`")).says("help: ");
    }
    folder.runner(&["plugin", "new", "nowhere/a", "--lang", "go"]).exits(2).says("cannot create nowhere/a");
    folder.runner(&["plugin", "new", "a", "--lang", "zig"]).exits(2).says("rust, go, c");
    assert_eq!(folder.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn nothing_is_overwritten() {
    let folder = Folder::new();
    folder.write("mine/main.c", "kept").write("file", "kept");
    symlink("gone", folder.path("link")).unwrap();
    for name in ["mine", "file", "link"] {
        folder.runner(&["plugin", "new", name, "--lang", "c"]).exits(2).says(&format!("{name} is there already"));
    }
    assert_eq!([folder.read("mine/main.c"), folder.read("file")], ["kept", "kept"]);
    assert_eq!(["", "mine"].map(|name| folder.path(name).read_dir().unwrap().count()), [3, 1]);

    folder.runner(&["plugin", "new", "mine/inner/", "--lang", "go"]).exits(0);
    assert!(folder.read("mine/inner/go.mod").starts_with("module example.com/inner\n"));
}

#[test]
fn under_sudo_a_new_plugin_belongs_to_the_user() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    let mut command = folder.command(&["plugin", "new", "p", "--lang", "rust"]);
    Outcome::of(command.env("SUDO_UID", "4321").env("SUDO_GID", "4321")).exits(0);
    let owners = ["", "p", "p/sdk/format", "p/src/lib.rs"].map(|name| folder.path(name).metadata().unwrap().uid());
    assert_eq!(owners, [0, 4321, 4321, 4321]);
}

#[test]
fn every_struct_of_the_sdk_can_gain_a_field() {
    for path in repo("runner/format").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let source = fs::read_to_string(&path).unwrap();
        for (at, _) in source.match_indices("\npub struct ") {
            let (attributes, line) = (source[..at].rsplit("\n\n").next().unwrap(), source[at + 1..].lines().next());
            assert!(attributes.contains("#[non_exhaustive]"), "{}: {line:?} needs #[non_exhaustive]", path.display());
        }
    }
}
