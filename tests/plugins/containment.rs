//! Whatever a plugin or a template does to a run, it costs only its own report.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use serde_json::json;

use super::toolchains::Toolchain;
use super::{SLEEP, command, responding};
use crate::reports::{records, saved};
use crate::support::{Folder, Outcome, repo};

const SHORT_TIME: &[&str] = &["--plugin-timeout", "3s"];
/// With time enough that only the memory or the output can be the limit.
const LITTLE_MEMORY: &[&str] = &["--plugin-memory", "64MiB", "--plugin-timeout", "5m"];

/// Runs a scenario whose second report is `file`, and which must lose nothing else to it.
#[track_caller]
fn contained(file: &str, content: impl AsRef<[u8]>, flags: &[&str], cause: &str) {
    let folder = Folder::new();
    folder.write(file, content).write("count.j2", "{{ record.samples | length }} samples");
    let key = if file.ends_with(".wasm") { "plugin" } else { "template" };
    let reports = format!(
        "[{{template: count.j2, output: before.txt}}, {{{key}: {file}, output: bad.txt}},
          {{plugin: json, output: after.json}}, {{template: count.j2}}]"
    );
    let scenario = format!("workloads: {{a: {{command: 'true'}}}}\nrun: {{rounds: 3}}\nreports: {reports}");
    let outcome = folder.run(&scenario, flags).exits(3).says(file).says(cause);

    assert_eq!([outcome.stdout.trim(), &folder.read("out/before.txt")], ["3 samples"; 2]);
    assert_eq!(folder.record()["status"], "complete");
    assert_eq!(folder.record(), folder.json("out/after.json")["record"]);
    let names = |path| {
        let mut names: Vec<_> = folder.path(path).read_dir().unwrap().map(|it| it.unwrap().file_name()).collect();
        names.sort();
        names
    };
    assert_eq!(names("out"), ["after.json", "before.txt", "record.json", "scenario.yaml"]);
    assert_eq!(names("").len(), 4, "{:?}", names(""));
}

fn endless(body: &str) -> String {
    let loops = "{% for a in range(10000) %}{% for b in range(10000) %}{% for c in range(10000) %}";
    format!("{{% set ns = namespace(x='x') %}}{loops}{body}{}", "{% endfor %}".repeat(3))
}

#[test]
fn an_endless_loop() {
    contained("p.wasm", command("", "(loop (br 0))"), SHORT_TIME, "time limit of 3s");
}

#[test]
fn a_long_sleep() {
    contained("p.wasm", command("", SLEEP), SHORT_TIME, "time limit of 3s");
}

#[test]
fn endless_memory() {
    let grow = command("", "(loop (drop (memory.grow (i32.const 16))) (br 0))");
    contained("p.wasm", grow, LITTLE_MEMORY, "memory limit of 64 MiB");
}

#[test]
fn endless_output() {
    let write = command("", "(loop (call $write (i32.const 1) (i32.const 1000000)) (br 0))");
    contained("p.wasm", write, LITTLE_MEMORY, "output limit of 256 MiB");
}

/// The compiler keeps, for each of these variables, a table of all the blocks before it.
#[test]
fn a_plugin_that_takes_gigabytes_to_compile_is_refused_before_any_workload() {
    const COUNT: usize = 40_000;
    let (locals, blocks) = ("i32 ".repeat(COUNT), "(block (br_if 0 (local.get 0)))".repeat(COUNT));
    let uses: String = (0..COUNT).map(|at| format!("(local.set {at} (i32.const 1))")).collect();
    let folder = Folder::new();
    folder.write("p.wasm", command("", &format!("(local {locals}) {blocks} {uses}")));
    let scenario = "workloads: {a: {command: 'touch ran'}}\nreports: [{plugin: p.wasm}]";
    folder
        .run(scenario, &["--plugin-timeout", "10m"])
        .exits(2)
        .says("compiling plugin `p.wasm` ran past its memory limit of 1 GiB")
        .says("--plugin-memory");
    assert!(!folder.path("ran").exists() && !folder.path("out").exists());
}

#[test]
fn a_template_that_never_ends() {
    contained("t.j2", endless(""), LITTLE_MEMORY, "limit of steps and memory");
    contained("t.j2", endless(""), &[SHORT_TIME, &["--plugin-memory", "1000GiB"]].concat(), "time limit of 3s");
}

#[test]
fn a_template_that_grows_without_bound() {
    let doubling = endless("{% set ns.x = ns.x ~ ns.x %}");
    contained("t.j2", &doubling, LITTLE_MEMORY, "limit of steps and memory");
    let own = responding(json!({"version": 1, "template": doubling}));
    contained("p.wasm", own, LITTLE_MEMORY, "limit of steps and memory");
}

#[test]
fn files_outside_the_folder_or_over_the_record() {
    for name in ["../escaped", "record.json", "scenario.yaml"] {
        let response = json!({"version": 1, "template": "", "files": {"harmless": "", name: "{}"}});
        contained("p.wasm", responding(response), &[], "may not write the file");
    }
}

#[test]
fn a_file_named_as_another_report_does_not_cost_that_report() {
    for name in ["before.txt", "after.json"] {
        contained("p.wasm", responding(json!({"version": 1, "template": "", "files": {name: "{}"}})), &[], name);
    }
}

#[test]
fn a_program_that_reaches_files_and_a_socket_natively_reaches_none_as_a_plugin() {
    let Some(toolchain) = Toolchain::of("c") else { return };
    let folder = saved(&records::gate());
    let source = repo("tests/fixtures/reaches.c");
    toolchain.shell(&folder, &format!("clang --target=wasm32-wasi -o p.wasm '{}'", source.display())).exits(0);
    folder.compile("reaches.c", "native", &[]);
    let with_socket = |mut command: Command| {
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        let outcome = Outcome::of(command.current_dir(folder.path("")).stdin(OwnedFd::from(theirs))).exits(0);
        ours.set_nonblocking(true).unwrap();
        (outcome.stdout, ours.read(&mut [0]).unwrap_or(0), folder.path("new").exists())
    };
    assert_eq!(with_socket(folder.command(&["report", "r", "--plugin", "p.wasm"])), ("reached:".into(), 0, false));
    let all = r#"{"version": 1, "template": "reached: file new-file folder environment socket"}"#;
    assert_eq!(with_socket(Command::new(folder.path("native"))), (all.into(), 1, true));
}
