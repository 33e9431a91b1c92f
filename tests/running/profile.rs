//! `runner profile` and `runner bench --profile`.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;

use super::{CALLS, assert_unharmed, start, under, with_program};
use crate::support::{Background, Folder, Outcome, eventually, has_root, slowdown};

fn request(folder: &Folder) -> Value {
    folder.runner(&["report", "out", "--plugin", "json"]).exits(0).json()
}

#[test]
fn a_command_runs_once_with_its_words_as_they_are() {
    let folder = Folder::new();
    let script = "echo \"$1\" >> words; i=0; while [ $i -lt 30000 ]; do i=$((i + 1)); done; sleep 0.05";
    let outcome = folder.runner(&["profile", "--out", "out", "--", "sh", "-c", script, "sh", "{{ a }} --b *"]);
    let outcome = outcome.exits(0).prints("CPU time in sh").says("report.html");
    assert!(!(outcome.stdout + &outcome.stderr).contains("interval"));
    assert_eq!(folder.read("words"), "{{ a }} --b *\n");
    assert!(folder.read("out/report.html").contains("flame"));
    assert!(!has_root() || under(&request(&folder), "wait", "clock_nanosleep") > 0.04);
    folder.runner(&["run", "out/scenario.yaml", "--out", "again"]).exits(0);
    assert_eq!(folder.read("words").lines().count(), 2);

    folder.runner(&["profile", "false"]).exits(3).says("--exit-codes");
    folder.runner(&["profile", "--for", "1s", "true"]).exits(2).says("cannot be used with");
    folder.runner(&["profile"]).exits(2).says("--pid");
}

#[test]
fn ctrl_c_keeps_the_profile_of_a_command() {
    let folder = with_program();
    let mut runner = Background::start(&mut folder.command(&["profile", "--out", "out", "./running", "serve", "a"]));
    eventually("the server listens", || folder.path("a.pid").exists());
    Outcome::of(&mut folder.shell("./running ask a 0 10")).exits(0);
    runner.signal(Signal::INT);
    assert_eq!(runner.0.wait().unwrap().code(), Some(130));
    assert!(under(&request(&folder), "cpu", "compute") > 0.03);
    assert!(folder.read("out/report.html").contains("compute"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_running_process_keeps_what_was_measured_until_ctrl_c_or_its_exit() {
    if !has_root() {
        return;
    }
    for is_interrupted in [true, false] {
        let folder = with_program();
        let server = start(&folder, "serve", "a");
        let pid = server.0.id().to_string();
        let flags = ["profile", "--out", "out", "--pid", &pid, "-e", CALLS, "--uprobe", "handle", "--latency"];
        let log = std::fs::File::create(folder.path("log")).unwrap();
        let mut runner = Background(folder.command(&flags).stdout(Stdio::null()).stderr(log).spawn().unwrap());
        eventually("the runner has attached", || folder.read("log").contains("observing until the process exits"));
        Outcome::of(&mut folder.shell(&format!("./running ask a 10 {}", 10.0 * slowdown()))).exits(0);
        match is_interrupted {
            true => runner.signal(Signal::INT),
            false => drop(Outcome::of(&mut folder.shell("./running ask a -1 0"))),
        }
        assert_eq!(runner.0.wait().unwrap().code(), Some(if is_interrupted { 130 } else { 0 }));

        let record = folder.record();
        let metrics = &record["samples"][0]["metrics"];
        assert_eq!([&metrics[format!("running.{CALLS}")], &metrics["handle.calls"]], [60.0; 2]);
        assert!(metrics["running.task-clock"].as_f64().unwrap() > 0.059 && metrics["handle.p50"].is_number());
        let request = request(&folder);
        assert!(under(&request, "cpu", "compute") > 0.03 && under(&request, "wait", "nap") > 0.059);
        assert!(folder.read("out/report.html").contains("compute"));
        assert_eq!(record["warnings"].to_string().contains("process-exited"), !is_interrupted);
        if is_interrupted {
            assert_unharmed(&folder, &server);
        }
    }
}

#[test]
fn a_user_observes_a_process_of_their_own_for_a_time() {
    let folder = Folder::new();
    let mut command = folder.shell("while :; do :; done");
    if rustix::process::geteuid().is_root() {
        std::os::unix::process::CommandExt::uid(&mut command, crate::support::NOBODY);
        std::os::unix::process::CommandExt::gid(&mut command, crate::support::NOBODY);
    }
    let spinner = Background::start(command.current_dir("/"));
    folder.write("server.pid", spinner.0.id().to_string());
    let command = folder.command(&["profile", "--pidfile", "server.pid", "--for", "300ms", "--out", "out"]);
    folder.unprivileged(&command).exits(0).prints("sh.task-clock").prints("CPU time of sh");
    let metrics = &folder.record()["samples"][0]["metrics"];
    let [wall, cpu] = ["wall-time", "sh.task-clock"].map(|name| metrics[name].as_f64().unwrap());
    assert!(wall >= 0.3 && cpu > 0.0, "{metrics}");
}

#[test]
fn bench_adds_a_profile_of_each_command_and_a_page() {
    let folder = Folder::new();
    let spin = |count| format!("sh -c 'i=0; while [ $i -lt {count} ]; do i=$((i + 1)); done'");
    let flags = ["bench", "--profile", "--rounds", "2", "--out", "out", &spin(5000), &spin(20000)];
    folder.runner(&flags).exits(0).prints("Verdict").prints("CPU time in bench");
    assert_eq!(request(&folder)["profiles"].as_array().unwrap().len(), 2);
    assert!(folder.read("out/report.html").contains("flame"));
}
