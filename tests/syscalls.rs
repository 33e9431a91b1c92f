//! The diagnostic `syscalls`, held against strace.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Folder, Outcome, has_root, repo};

const VERSUS: &str = "workloads: {w: {command: './app {{ n }}'}}
variants: {old: {params: {n: 100}}, new: {params: {n: 2000}}}
diagnostics: {sys: {type: syscalls}}
run: {rounds: 3, warmup: 0}";

fn with_app() -> Folder {
    let folder = Folder::new();
    folder.compile("syscalls.c", "app", &[]);
    folder
}

/// The calls and errors of each system call, in each profile that a plugin is given.
fn counts(request: &Value) -> Vec<BTreeMap<String, [f64; 2]>> {
    let call =
        |it: &Value| (it["name"].as_str().unwrap().into(), ["calls", "errors"].map(|key| it[key].as_f64().unwrap()));
    let profiles = request["profiles"].as_array().unwrap().iter();
    profiles.map(|profile| profile["syscalls"].as_array().unwrap().iter().map(call).collect()).collect()
}

fn strace(folder: &Folder, command: &str) -> BTreeMap<String, [f64; 2]> {
    Outcome::of(&mut folder.shell(&format!("strace -c -f -U name,calls,errors -o counts {command}"))).exits(0);
    let row = |row: &str| {
        let words = Vec::from_iter(row.split_whitespace());
        let errors = words.get(2).map_or(Ok(0.0), |errors| errors.parse()).ok()?;
        Some((words[0].to_owned(), [words[1].parse().ok()?, errors]))
    };
    folder.read("counts").lines().filter_map(row).filter(|(name, _)| name != "total").collect()
}

#[test]
fn counts_equal_straces() {
    if !has_root() {
        return;
    }
    let folder = with_app();
    for observe in ["apart", "together"] {
        let scenario = VERSUS.replace("warmup: 0", &format!("warmup: 0, observe: {observe}"));
        let request = folder.run(&scenario, &["--plugin", "json"]).exits(0).json();
        let found = counts(&request);
        assert_eq!(found, [strace(&folder, "./app 100"), strace(&folder, "./app 2000")]);
        assert_eq!(
            [found[0]["write"], found[0]["getppid"], found[0]["execve"]],
            [[600.0, 150.0], [1.0; 2], [4.0, 1.0]]
        );
        let calls = request["profiles"][0]["syscalls"].as_array().unwrap();
        let asleep = calls.iter().find(|it| it["name"] == "clock_nanosleep").unwrap()["time"].as_f64().unwrap();
        assert!((0.03..10.0).contains(&asleep), "{asleep}");
    }
}

#[test]
fn every_report_shows_them() {
    if !has_root() {
        return;
    }
    let folder = with_app();
    let table = folder.run(VERSUS, &[]).exits(0).stdout;
    let mut rows = table.lines().skip_while(|line| !line.starts_with("sys: system calls in w, old → new"));
    let first = Vec::from_iter(rows.nth(1).unwrap().split_whitespace());
    assert_eq!(first[..7], ["write", "600", "→", "12000", "150", "→", "3000"], "{table}");
    let report = |plugin: &str| folder.runner(&["report", "out", "--plugin", plugin]).exits(0);
    report("markdown").prints("<summary>System calls: 1 change for the worse").prints("**600 → 12000** | 150 → 3000 |");
    report("html").prints("<section id=\"syscalls\">").prints("600 → 12000");
    report(repo("tests/fixtures/v1/plugin.wasm").to_str().unwrap()).prints("comparisons changed");
    folder.runner(&["compare", "out#new", "out#old"]).exits(0).prints("12000 → 600");
}

#[test]
fn a_service_is_counted_in_every_task_during_the_execution_alone() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.compile("server.c", "server", &[]);
    let scenario = "services: {api: {command: './server serve {{ port }}', ready: {log: listening}, restart: never}}
workloads: {w: {command: './server ask {{ services.api.port }} /work/500/0'}}
variants: {x: , y: }
diagnostics: {server: {type: syscalls, target: api}, client: {type: syscalls}}
run: {rounds: 2, warmup: 1, observe: together}";
    let request = folder.run(scenario, &["--plugin", "json"]).exits(0).json();
    let names = request["profiles"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
    let mut found = Vec::from_iter(names.zip(counts(&request)).map(|(name, calls)| (name, calls["getppid"][0] as u64)));
    found.sort();
    assert_eq!(found, [("client", 7), ("client", 7), ("server", 2000), ("server", 2000)]);
}

#[test]
fn without_privileges_it_is_missing_with_the_remedy() {
    let folder = with_app();
    let command = folder.run_command(VERSUS, &["--plugin", "json"]);
    let outcome = folder.unprivileged(&command).exits(0).says("counting system calls needs root").says("sudo");
    assert_eq!(outcome.json()["record"]["samples"][0]["missing"]["sys"], "counting system calls needs root");
    folder.unprivileged(&folder.run_command(VERSUS, &["--needs-root"])).exits(0).prints("yes");
}
