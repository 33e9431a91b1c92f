//! `runner doctor`, against what the system's own tools and a real run say.

use std::process::Command;

use serde_json::Value;

use crate::support::{Folder, Outcome, has_root};

fn finding<'a>(report: &'a Value, topic: &str) -> &'a Value {
    report["findings"].as_array().unwrap().iter().find(|finding| finding["topic"] == topic).unwrap()
}

#[test]
fn its_facts_are_true_and_the_record_keeps_them() {
    let folder = Folder::new();
    let mut host = folder.runner(&["doctor", "--json"]).exits(0).json()["host"].clone();
    let ask = |program, flag| Outcome::of(Command::new(program).arg(flag)).stdout.trim().to_owned();
    assert_eq!(host["kernel"], ask("uname", "-r"));
    assert_eq!(host["cpu-count"].to_string(), ask("getconf", "_NPROCESSORS_ONLN"));

    folder.run("workloads: {w: {command: 'true'}}\ncounters: [cycles:u]", &["--rounds", "1"]).exits(0);
    let record = folder.record();
    assert_eq!(host["hardware-counters"], record["samples"][0]["missing"]["cycles:u"].is_null());
    host["load"] = record["host"]["load"].clone();
    assert_eq!(host, record["host"]);
}

#[test]
fn root_can_probe() {
    if has_root() {
        let report = Folder::new().runner(&["doctor", "--json"]).exits(0).json();
        for topic in ["privileges", "software-counters", "bpf", "uprobes", "syscalls", "heap"] {
            assert_eq!(finding(&report, topic)["status"], "ok", "{topic}");
        }
    }
}

#[test]
fn whatever_is_amiss_comes_with_a_remedy() {
    let folder = Folder::new();
    let report = folder.unprivileged(&folder.command(&["doctor", "--json"])).exits(0).json();
    assert_eq!(finding(&report, "bpf")["status"], "missing");
    assert!(finding(&report, "bpf")["remedy"].as_str().unwrap().contains("sudo"));
    let text = folder.unprivileged(&folder.command(&["doctor"])).exits(0).stdout;
    for finding in report["findings"].as_array().unwrap() {
        assert_eq!(
            finding["remedy"].is_string(),
            finding["status"] == "warning" || finding["status"] == "missing",
            "{finding}"
        );
        assert!(text.contains(finding["topic"].as_str().unwrap()) && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn it_says_whether_instructions_can_be_simulated() {
    let folder = Folder::new();
    assert_eq!(finding(&folder.runner(&["doctor", "--json"]).exits(0).json(), "valgrind")["status"], "ok");
    let report = Outcome::of(folder.command(&["doctor", "--json"]).env("PATH", "/nonexistent")).exits(0).json();
    assert!(finding(&report, "valgrind")["remedy"].as_str().unwrap().contains("install Valgrind"));
}
