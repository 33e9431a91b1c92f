//! The committed builds of the built-in plugins.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::support::repo;

/// Lists a folder as `sha256sum` would from the root.
fn checksums(folder: &Path, lines: &mut Vec<(String, String)>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.strip_prefix(repo("")).unwrap().to_str().unwrap().to_owned();
        if path.is_file() {
            lines.push((name, format!("{:x}", Sha256::digest(fs::read(&path).unwrap()))));
        } else if !matches!(name.as_str(), "plugins/dist" | "plugins/examples") {
            checksums(&path, lines);
        }
    }
}

#[test]
fn the_builds_are_as_new_as_their_sources() {
    let mut sources = Vec::new();
    checksums(&repo("plugins"), &mut sources);
    checksums(&repo("runner/format"), &mut sources);
    let now: Vec<String> = sources.iter().map(|(name, digest)| format!("{digest}  {name}")).collect();
    let built = fs::read_to_string(repo("plugins/dist/sources.sha256")).unwrap();
    let built: Vec<String> = built.lines().map(str::to_owned).collect();
    let differing = now.iter().chain(&built).filter(|line| now.contains(line) != built.contains(line));
    let differing: BTreeSet<&str> = differing.filter_map(|line| Some(line.split_once("  ")?.1)).collect();
    assert!(differing.is_empty(), "run `./dev plugins`, since these have changed: {differing:?}");
}

#[test]
fn the_builds_name_no_folder_of_the_machine_that_made_them() {
    for entry in fs::read_dir(repo("plugins/dist")).unwrap() {
        let path = entry.unwrap().path();
        let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
        for folder in ["/home/", "/root/", "/tmp/", "/.cargo/", "/.rustup/"] {
            assert!(!text.contains(folder), "{} names {folder}", path.display());
        }
    }
}
