//! A pack runs where the original files are not, and one that is damaged or hostile is refused.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::EntryType;

use crate::support::{Background, Folder, NOBODY, Outcome, eventually, has_root, repo};

const SMALL: &str = "version: 1\nworkloads: {w: {command: 'true'}}\nreports: []\n";

/// A project whose scenario reaches into a parent folder.
fn project() -> Folder {
    let folder = Folder::new();
    let base = "version: 1
run: {rounds: 1, warmup: 0}
reports: [{template: views/a.j2}, {plugin: ./own.wasm, output: own.json}, {template: '{{ scenario_dir }}/b.j2'}]";
    let scenario = "extends: ../common/base.yaml
params: {out: {required: true}}
files: ['bin/*', 'données', '**/*.cfg']
workloads: {w: {command: ['./bin/go', '{{ out }}']}}";
    folder.write("common/base.yaml", base).write("common/views/a.j2", "from common\n").write("bench/b.j2", "own\n");
    folder.write("common/own.wasm", fs::read(repo("plugins/dist/json.wasm")).unwrap());
    folder.write("bench/speed.yaml", scenario).write("bench/bin/go", "#!/bin/sh\ncat données/*/* */x.cfg > \"$1\"");
    folder.write(&format!("bench/données/a b/{}", "n".repeat(150)), "long;").write("elsewhere", "linked");
    folder.write("bench/bin/.secret", "").write("bench/unlisted", "").write("bench/etc/.keep", "");
    symlink("../../elsewhere", folder.path("bench/etc/x.cfg")).unwrap();
    symlink("..", folder.path("bench/etc/loop")).unwrap();
    fs::set_permissions(folder.path("bench/bin/go"), Permissions::from_mode(0o700)).unwrap();
    folder
}

#[track_caller]
fn pack(folder: &Folder, scenario: &str) -> Vec<u8> {
    folder.runner(&["pack", scenario, "-o", "p.tar"]).exits(0);
    fs::read(folder.path("p.tar")).unwrap()
}

/// Another machine, with nothing but the pack and an empty folder for temporary files.
fn receiver(pack: &[u8]) -> Folder {
    let folder = Folder::new();
    fs::create_dir(folder.write("p.tar", pack).path("tmp")).unwrap();
    folder
}

fn command(folder: &Folder, args: &[&str]) -> Command {
    let mut command = folder.command(args);
    command.env("TMPDIR", folder.path("tmp"));
    command
}

fn is_tidy(folder: &Folder) -> bool {
    folder.path("tmp").read_dir().unwrap().next().is_none()
}

#[test]
fn a_pack_runs_with_the_original_files_gone() {
    let there = receiver(&pack(&project(), "bench/speed.yaml"));
    let set = format!("out={}", there.path("read").display());
    Outcome::of(&mut command(&there, &["validate", "p.tar"])).exits(2).says("p.tar/bench/speed.yaml:2:10");
    Outcome::of(&mut command(&there, &["validate", "p.tar", "--set", &set])).exits(0).prints("p.tar: ok");
    Outcome::of(&mut command(&there, &["plan", "p.tar", "--set", &set])).exits(0).prints("bench/bin/go");
    assert!(!there.path("read").exists());
    let ran = Outcome::of(&mut command(&there, &["run", "p.tar", "--set", &set]));
    ran.exits(0).prints("from common\n").prints("own\n").says("saved in results/speed-");
    assert_eq!(there.read("read"), "long;linked");
    let result = there.path("results").read_dir().unwrap().next().unwrap().unwrap().path();
    assert!(result.join("own.json").exists() && is_tidy(&there));
}

#[test]
fn the_same_files_give_the_same_bytes_which_tar_and_sha256sum_agree_with() {
    let (first, second) = (project(), project());
    fs::set_permissions(second.path("bench/bin/go"), Permissions::from_mode(0o775)).unwrap();
    fs::File::open(second.path("bench/b.j2")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let mut elsewhere = second.command(&["pack", "speed.yaml", "-o", "bin/p.tar"]);
    for _ in 0..2 {
        Outcome::of(elsewhere.current_dir(second.path("bench"))).exits(0).says("packed 8 files");
    }
    let there = receiver(&pack(&first, "bench/speed.yaml"));
    assert!(fs::read(second.path("bench/bin/p.tar")).unwrap() == fs::read(there.path("p.tar")).unwrap());

    let tool = |args: &[&str]| Outcome::of(Command::new(args[0]).args(&args[1..]).current_dir(there.path(""))).exits(0);
    assert_eq!(tool(&["tar", "-xf", "p.tar"]).stderr, "");
    let manifest = there.json("manifest.json");
    assert_eq!((&manifest["version"], &manifest["scenario"]), (&json!(1), &json!("bench/speed.yaml")));
    for file in manifest["files"].as_array().unwrap() {
        let path = format!("files/{}", file["path"].as_str().unwrap());
        tool(&["sha256sum", &path]).prints(file["sha256"].as_str().unwrap());
        let is_executable = there.path(&path).metadata().unwrap().mode() & 0o100 != 0;
        assert_eq!((is_executable, &file["executable"]), (path.ends_with("/go"), &json!(is_executable)));
    }
}

#[test]
fn the_bpf_objects_of_every_case_and_variant_are_packed() {
    let folder = Folder::new();
    let base = "version: 1
params: {input: {required: true}}
matrix: {n: [1, 2]}
probes: {top: {object: 'top-{{ n }}.o'}, built: {object: '{{ tmp }}/built.o'}, late: {object: late.o}}
variants:
  old: {params: {kind: old}}
  new: {params: {kind: new}, probes: {own: {object: '{{ kind }}.o'}}}";
    folder.write("lib/base.yaml", base);
    for name in ["top-1", "top-2", "old", "new"] {
        folder.write(&format!("lib/{name}.o"), name);
    }
    folder.write("s.yaml", "extends: lib/base.yaml\nworkloads: {w: {setup: make, command: 'cat {{ input }}'}}");
    let packed = folder.runner(&["pack", "s.yaml", "-o", "p.tar"]).exits(0).says("`late.o` is not packed");
    assert_eq!(packed.stdout, "lib/base.yaml\nlib/new.o\nlib/top-1.o\nlib/top-2.o\ns.yaml\n");
    folder.runner(&["plan", "p.tar", "--set", "input=x"]).exits(0).prints("loads the BPF object p.tar/lib/new.o");
    folder.write("s.yaml", "extends: lib/base.yaml\nworkloads: {w: {command: 'true'}}");
    folder.runner(&["pack", "s.yaml", "-o", "p.tar"]).exits(2).says("cannot pack lib/late.o").says("lib/base.yaml:4:");
}

#[test]
fn what_cannot_travel_is_refused_or_warned_of() {
    let folder = Folder::new();
    folder.write("a.j2", "").write("empty/.keep", "").write("job.sh", "").write("base.yaml", "name: base");
    fs::File::create(folder.path("huge")).unwrap().set_len(2 << 30).unwrap();
    symlink("nowhere", folder.path("dangling")).unwrap();
    let try_pack = |more: &str| {
        folder.write("s.yaml", format!("version: 1\nworkloads: {{w: {{command: sh job.sh}}}}\n{more}"));
        folder.runner(&["pack", "s.yaml", "-o", "p.tar"])
    };
    for (more, words) in [
        ("files: ['*.txt']".to_owned(), "matches no file"),
        ("files: ['[a']".into(), "invalid range"),
        ("files: [dangling]".into(), "cannot pack dangling"),
        ("files: [huge]".into(), "limit of 1 GiB"),
        ("run: {rounds: many}".into(), "not a whole number"),
        ("reports: [{template: empty/../a.j2}]".into(), "would not work"),
        (format!("reports: [{{template: {}}}]", folder.path("a.j2").display()), "write a relative path"),
        (format!("extends: {}", folder.path("base.yaml").display()), "write a relative path"),
    ] {
        try_pack(&more).exits(2).says(words);
        assert!(!folder.path("p.tar").exists(), "{more}");
    }
    try_pack("").exits(0).says("not in the pack: `job.sh`");
    assert!(!try_pack("files: job.sh").exits(0).stderr.contains("warning"));
    try_pack("params: {t: {required: true}}\nreports: [{template: '{{ t }}'}]")
        .exits(0)
        .says("`{{ t }}` is not packed");
    folder.runner(&["pack", "s.yaml", "-o", "base.yaml"]).exits(2).says("exists, and is not a pack");
    assert_eq!(folder.read("base.yaml"), "name: base");
}

#[test]
fn damage_anywhere_is_refused() {
    let folder = Folder::new();
    let whole = pack(folder.write("s.yaml", SMALL), "s.yaml");
    let there = receiver(&whole);
    let validate = |bytes: &[u8]| Outcome::of(&mut command(there.write("p.tar", bytes), &["validate", "p.tar"]));
    validate(&whole).exits(0);
    for at in (20..whole.len()).step_by(97) {
        let mut flipped = whole.clone();
        flipped[at] ^= 0x41;
        validate(&flipped).exits(2).says("pack");
    }
    for length in [20, 512, 600, 1024, 1536, 1550, 2048, whole.len() - 1] {
        validate(&whole[..length]).exits(2).says("is damaged: it is cut short");
    }
    validate(&[&whole[..], b"more"].concat()).exits(2).says("something follows its end");
    Outcome::of(&mut folder.shell("cat p.tar | \"$0\" validate /dev/stdin")).exits(2).says("and not a pipe");
    Outcome::of(Command::new("gzip").arg(folder.path("p.tar"))).exits(0);
    folder.runner(&["validate", "p.tar.gz"]).exits(2).says("run `gunzip` on it first");
    assert!(is_tidy(&there));
}

fn listed(path: &str, content: &str) -> Value {
    json!({"path": path, "size": content.len(), "executable": false, "sha256": format!("{:x}", Sha256::digest(content))})
}

/// An archive of a manifest that lists `s.yaml` and `more`, of that scenario, and of an empty entry.
fn forged(version: u32, scenario: &str, more: Option<Value>, entry: Option<(&str, EntryType)>) -> Vec<u8> {
    let files: Vec<Value> = [listed("s.yaml", scenario)].into_iter().chain(more).collect();
    let manifest = json!({"version": version, "scenario": "s.yaml", "files": files}).to_string();
    let entries = [("manifest.json", EntryType::Regular, &*manifest), ("files/s.yaml", EntryType::Regular, scenario)];
    let mut builder = tar::Builder::new(Vec::new());
    for (name, kind, content) in entries.into_iter().chain(entry.map(|(name, kind)| (name, kind, ""))) {
        let mut header = tar::Header::new_ustar();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

#[test]
fn a_hostile_pack_is_refused_and_writes_nothing() {
    let there = receiver(b"");
    there.write("private.yaml", "name: private");
    let outside = there.path("escaped").display().to_string();
    let private = there.path("private.yaml").display().to_string();
    let validate = |pack: Vec<u8>| Outcome::of(&mut command(there.write("p.tar", pack), &["validate", "p.tar"]));
    let file = |name| Some((name, EntryType::Regular));
    let empty = |path: &str| Some(listed(path, ""));
    validate(forged(1, SMALL, empty("a"), file("files/a"))).exits(0);
    validate(forged(2, SMALL, None, None)).exits(2).says("version 2 pack").says("upgrade runner");
    for (more, entry, words) in [
        (empty("../../../escaped"), file("files/../../../escaped"), "points outside"),
        (empty(&outside), file(&outside), "points outside"),
        (None, file("files/../../../escaped"), "points outside"),
        (None, file(&outside), "points outside"),
        (empty("a"), Some(("files/a", EntryType::Symlink)), "is a link"),
        (empty("a"), Some(("files/a", EntryType::Link)), "is a link"),
        (empty("a"), Some(("files/a", EntryType::Char)), "is a device"),
        (empty("a"), Some(("files/a", EntryType::Fifo)), "is a pipe"),
        (empty("a"), Some(("files/a", EntryType::XHeader)), "is an extension"),
        (None, file("files/s.yaml"), "holds \"files/s.yaml\" twice"),
        (empty("s.yaml"), None, "lists \"s.yaml\" twice"),
        (empty("./s.yaml"), None, "not a plain path"),
        (empty("s.yaml/a"), file("files/s.yaml/a"), "both a file and a folder"),
        (None, file("files/a"), "does not list"),
        (empty("a"), None, "a is missing"),
        (Some(listed("a", "x")), file("files/a"), "does not match its digest"),
        (Some(json!({"path": "a", "size": u64::MAX, "executable": false, "sha256": ""})), None, "limit of 1 GiB"),
    ] {
        validate(forged(1, SMALL, more, entry)).exits(2).says(words);
    }
    for path in ["../../../private.yaml", &private] {
        for more in ["extends: PATH", "reports: [{template: PATH}]", "reports: [{plugin: PATH}]"] {
            let scenario = SMALL.replace("reports: []", &more.replace("PATH", path));
            validate(forged(1, &scenario, None, None)).exits(2).says("is outside the pack");
        }
    }
    assert!(is_tidy(&there) && !there.path("escaped").exists());
}

#[test]
fn the_unpacked_files_go_however_the_runner_ends() {
    let folder = Folder::new();
    let scenario = "version: 1
workloads: {w: {shell: true, command: 'mkdir -p a/b; chmod 500 a; touch {{ env.STARTED }}; sleep 60'}}";
    let whole = pack(folder.write("s.yaml", scenario), "s.yaml");
    for signal in [Signal::TERM, Signal::KILL] {
        let there = receiver(&whole);
        let runner = Background::start(command(&there, &["run", "p.tar"]).env("STARTED", there.path("started")));
        eventually("the workload has started", || there.path("started").exists());
        let has_pack = |path: &std::path::Path| path.read_dir().is_ok_and(|mut inside| inside.next().is_some());
        let folders = there.path("tmp").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let unpacked = folders.filter(|path| has_pack(path)).collect::<Vec<_>>();
        assert_eq!(unpacked.len(), 1);
        runner.signal(signal);
        eventually("the unpacked files are gone", || !unpacked[0].exists());
    }
}

#[test]
fn under_sudo_the_invoking_user_can_use_the_files() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    let scenario = "version: 1
files: [tools]
workloads: {w: {command: tools/go, parse: json}, other: {command: cat tools/go, user: daemon}}
run: {rounds: 1}";
    folder.write("tools/go", "#!/bin/sh\nset -e; touch made tools/made tools/go; echo \"{\\\"uid\\\": $(id -u)}\"");
    fs::set_permissions(folder.path("tools/go"), Permissions::from_mode(0o700)).unwrap();
    let there = receiver(&pack(folder.write("s.yaml", scenario), "s.yaml"));
    fs::set_permissions(there.path(""), Permissions::from_mode(0o755)).unwrap();
    let mut sudo = command(there.give_away(), &["run", "p.tar", "--out", "out"]);
    Outcome::of(sudo.env("SUDO_UID", NOBODY.to_string()).env("SUDO_GID", NOBODY.to_string())).exits(0);
    assert_eq!(there.record()["samples"][0]["metrics"]["uid"], f64::from(NOBODY));
    assert!(is_tidy(&there));
}
