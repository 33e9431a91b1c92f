//! The cache of compiled plugins. An entry that was used keeps its inode, and one that was compiled again does not.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use super::{responding, with_plugin};
use crate::support::{Folder, Outcome, has_root};

fn saying(text: &str) -> Vec<u8> {
    responding(json!({"version": 1, "template": text}))
}

fn fresh() -> Folder {
    let folder = with_plugin(saying("one"));
    fs::set_permissions(folder.path("."), Permissions::from_mode(0o700)).unwrap();
    folder
}

fn command(folder: &Folder) -> Command {
    let mut command = folder.command(&["report", "r", "--plugin", "p.wasm"]);
    command.env("XDG_CACHE_HOME", folder.path("cache"));
    command
}

fn render(folder: &Folder) -> String {
    Outcome::of(&mut command(folder)).exits(0).stdout
}

fn entries(folder: &Folder, base: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder.path(base).join("runner/plugins")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// Renders again, and tells whether the only entry was left as it was.
fn is_hit(folder: &Folder) -> bool {
    let inode = || entries(folder, "cache")[0].metadata().unwrap().ino();
    let before = inode();
    assert_eq!(render(folder), "one");
    inode() == before
}

#[test]
fn code_is_compiled_once_for_each_content() {
    let folder = fresh();
    render(&folder);
    assert!(is_hit(&folder));
    folder.write("p.wasm", saying("two"));
    assert_eq!(render(&folder), "two");
    assert_eq!(entries(&folder, "cache").len(), 2);
}

#[test]
fn a_damaged_entry_is_replaced() {
    let folder = fresh();
    render(&folder);
    let entry = &entries(&folder, "cache")[0];
    let good = fs::read(entry).unwrap();
    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    for damaged in [&[], &good[..good.len() / 2], &flipped] {
        fs::write(entry, damaged).unwrap();
        assert!(!is_hit(&folder));
        assert!(is_hit(&folder));
    }
}

#[test]
fn the_code_of_another_plugin_is_not_taken() {
    let (folder, other) = (fresh(), fresh());
    other.write("p.wasm", saying("two"));
    assert_eq!([render(&folder), render(&other)], ["one", "two"]);
    fs::copy(&entries(&other, "cache")[0], &entries(&folder, "cache")[0]).unwrap();
    assert!(!is_hit(&folder));
}

#[test]
fn an_entry_that_others_can_write_is_not_used() {
    let folder = fresh();
    render(&folder);
    fs::set_permissions(&entries(&folder, "cache")[0], Permissions::from_mode(0o666)).unwrap();
    assert!(!is_hit(&folder));
}

#[test]
fn a_folder_that_others_can_write_is_not_used() {
    for (name, mode) in [("cache/runner/plugins", 0o1777), ("cache/runner/plugins", 0o770), ("cache", 0o777)] {
        let folder = fresh();
        render(&folder);
        fs::remove_file(&entries(&folder, "cache")[0]).unwrap();
        fs::set_permissions(folder.path(name), Permissions::from_mode(mode)).unwrap();
        assert_eq!(render(&folder), "one");
        assert_eq!(entries(&folder, "cache").len(), 0, "{name} {mode:o}");
    }
}

#[test]
fn root_keeps_out_of_a_users_cache() {
    if !has_root() {
        return;
    }
    let folder = fresh();
    fs::create_dir(folder.path("cache")).unwrap();
    chown(folder.path("cache"), Some(4321), None).unwrap();
    Outcome::of(command(&folder).env("SUDO_UID", "4321").env("HOME", folder.path("root"))).exits(0);
    assert_eq!(fs::read_dir(folder.path("cache")).unwrap().count(), 0);
    assert_eq!(entries(&folder, "root/.cache")[0].metadata().unwrap().uid(), 0);
}

#[test]
fn a_cache_that_cannot_be_made_is_no_error() {
    let folder = fresh();
    folder.write("cache", "a file");
    assert_eq!(render(&folder), "one");
}

#[test]
fn concurrent_runs_share_one_entry() {
    let folder = fresh();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(render(&folder), "one"));
        }
    });
    assert_eq!(entries(&folder, "cache").len(), 1);
    assert!(is_hit(&folder));
}

#[test]
fn a_plugin_is_compiled_and_its_template_rendered_without_proc() {
    if !has_root() {
        return;
    }
    let folder = fresh();
    let script = r#"unshare --mount sh -c 'mount -t tmpfs none /proc && exec "$0" report r --plugin p.wasm' "$0""#;
    let outcome = Outcome::of(folder.shell(script).env("XDG_CACHE_HOME", folder.path("cache")));
    assert_eq!(outcome.exits(0).stdout, "one");
}
