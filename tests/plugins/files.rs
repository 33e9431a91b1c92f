//! Where reports and their files may go.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use serde_json::json;

use super::{render, responding, with_plugin};
use crate::support::{Folder, Outcome, has_root};

fn writing(name: &str) -> Folder {
    with_plugin(responding(json!({"version": 1, "template": "report", "files": {name: "extra"}})))
}

#[test]
fn files_go_beside_the_report() {
    let folder = writing("a.svg");
    render(&folder, &[]).exits(0).prints("report").says("wrote r/a.svg");
    assert_eq!(folder.read("r/a.svg"), "extra");

    let outcome = render(&folder, &["--output", "new/folder/out.txt"]).exits(0).says("wrote new/folder/out.txt");
    assert_eq!(
        [outcome.stdout, folder.read("new/folder/out.txt"), folder.read("new/folder/a.svg")],
        ["", "report", "extra"]
    );
    assert_eq!(fs::read_dir(folder.path("new/folder")).unwrap().count(), 2);
    let mode = |name| folder.path(name).metadata().unwrap().mode();
    assert_eq!(mode("new/folder/out.txt"), mode("p.wasm"));
}

#[test]
fn files_cannot_leave_the_folder_or_replace_the_record() {
    let reserved = ["record.json", "RECORD.JSON", "scenario.yaml", "journal.jsonl", "artifacts"];
    for name in ["../out", "sub/out", "..", "", ".profile", "a\0b"].into_iter().chain(reserved) {
        let folder = writing(name);
        let record = folder.read("r/record.json");
        render(&folder, &[]).exits(3).says("plugin `p.wasm` may not write the file");
        assert_eq!(folder.read("r/record.json"), record);
        assert_eq!([".", "r"].map(|name| fs::read_dir(folder.path(name)).unwrap().count()), [2, 1], "{name}");
    }
    let elsewhere = Folder::new();
    render(&writing(elsewhere.path("out").to_str().unwrap()), &[]).exits(3);
    assert!(!elsewhere.path("out").exists());
}

#[test]
fn too_many_files_are_refused_before_any_is_written() {
    let files = serde_json::Map::from_iter((0..=10_000).map(|number| (number.to_string(), json!(""))));
    let folder = with_plugin(responding(json!({"version": 1, "template": "report", "files": files})));
    render(&folder, &[]).exits(3).says("gave 10001 files");
    assert_eq!(fs::read_dir(folder.path("r")).unwrap().count(), 1);
}

#[test]
fn a_file_replaces_a_link_and_not_its_target() {
    let folder = writing("a.svg");
    folder.write("precious", "kept");
    symlink("../precious", folder.path("r/a.svg")).unwrap();
    render(&folder, &[]).exits(0);
    assert_eq!([folder.read("precious"), folder.read("r/a.svg")], ["kept", "extra"]);
}

#[test]
fn a_file_cannot_replace_its_report() {
    let folder = writing("out.txt");
    render(&folder, &["--output", "out.txt"]).exits(3).says("would be overwritten");
    assert_eq!(folder.read("out.txt"), "report");
}

#[test]
fn output_never_replaces_a_record() {
    let folder = writing("a.svg");
    let record = folder.read("r/record.json");
    symlink("r/record.json", folder.path("link")).unwrap();
    for output in ["r/record.json", "r/../r/record.json", "link", "r/journal.jsonl"] {
        render(&folder, &["--output", output]).exits(2).says("belongs to a record");
    }
    render(&folder, &["--output", "r"]).exits(2).says("is a folder");
    assert_eq!(folder.read("r/record.json"), record);
}

#[test]
fn output_may_be_a_device_or_a_dash() {
    let folder = with_plugin(responding(json!({"version": 1, "template": "report"})));
    for output in ["/dev/stdout", "-"] {
        assert_eq!(render(&folder, &["--output", output]).exits(0).stdout, "report");
    }
}

#[test]
fn a_failed_report_leaves_the_old_file_whole() {
    let folder = with_plugin(responding(json!({"version": 1, "template": "half {{ 1 + missing }}"})));
    folder.write("out.txt", "old");
    render(&folder, &["--output", "out.txt"]).exits(3);
    assert_eq!(folder.read("out.txt"), "old");
}

#[test]
fn under_sudo_files_belong_to_the_user() {
    if !has_root() {
        return;
    }
    let folder = writing("a.svg");
    let mut command = folder.command(&["report", "r", "--plugin", "p.wasm", "--output", "new/out.txt"]);
    Outcome::of(command.env("SUDO_UID", "4321").env("SUDO_GID", "4321")).exits(0);
    assert_eq!(["new", "new/out.txt", "new/a.svg"].map(|name| folder.path(name).metadata().unwrap().uid()), [4321; 3]);
}

#[test]
fn with_no_result_folder_files_need_an_output() {
    let folder = writing("a.svg");
    folder.runner(&["compare", "x=r#old", "y=r#new", "--plugin", "p.wasm"]).exits(3).says("name a file with --output");
    assert!(!folder.path("a.svg").exists());
}
