//! The ways in which a service ends, and that none leaves a process or a wrong sample.

use std::net::TcpListener;

use rustix::process::{Pid, Signal, kill_process};

use super::{SERVER, asking, warnings, with_server};
use crate::support::{Background, Folder, eventually};

/// A service with a child and a daemon, which all write their ids. It notes being asked to stop.
const FAMILY: &str = "
services:
  api:
    shell: true
    command: |
      trap 'echo asked > stop; exit' TERM
      echo $$ > main; echo $PPID > helper
      sleep 600 & echo $! > child
      (setsid sleep 600 & echo $! > daemon)
      echo up; wait
    ready: {log: up}
    cleanup: touch cleaned";

fn is_all_gone(folder: &Folder) -> bool {
    ["main", "helper", "child", "daemon"].iter().all(|file| !folder.is_alive(file))
}

fn kill(folder: &Folder, file: &str) {
    kill_process(Pid::from_raw(folder.read(file).trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
}

#[test]
fn a_service_that_never_gets_ready_ends_the_run_with_its_log() {
    let folder = Folder::new();
    for (command, timeout, message) in [
        ("echo no config; exit 4", "60s", "the service `api` exited with code 4 before it was ready"),
        ("echo no config; kill -SEGV $$", "60s", "was killed by SIGSEGV before it was ready"),
        ("echo no config; setsid sleep 600 & echo $! > pid", "60s", "stay in the foreground"),
        ("echo no config; exec sleep 600", "2s", "was not ready after 2s: cannot connect to 127.0.0.1:"),
    ] {
        let scenario = format!(
            "services:
  api:
    shell: true
    command: echo $$ > pid; {command}
    ready: {{tcp: '{{{{ port }}}}', timeout: {timeout}}}
    cleanup: echo >> cleaned
workloads: {{w: {{command: touch ran}}}}"
        );
        let outcome = folder.write("cleaned", "").run(&scenario, &[]).exits(3).says(message);
        assert!(outcome.stderr.lines().any(|line| line.ends_with("no config")), "{}", outcome.stderr);
        assert!(!folder.is_alive("pid") && !folder.path("ran").exists());
        assert_eq!(folder.read("cleaned"), "\n");
        assert_eq!(folder.read("out/artifacts/w/default/api-service.log"), "no config\n");
    }
    let run =
        |service: &str| folder.run(&format!("services: {{api: {service}}}\nworkloads: {{w: {{command: ls}}}}"), &[]);
    run("{command: ./absent}").exits(3).says("cannot run `./absent`");
    run("{command: sleep 9, cpus: 999}").exits(2).says("no CPU 999");
    run("{command: sleep 9, setup: 'false'}").exits(3).says("the service `api`").says("`setup` exited with code 1");
}

#[test]
fn a_stranger_on_the_port_does_not_pass_for_the_service() {
    let (folder, stranger) = (Folder::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = stranger.local_addr().unwrap();
    for ready in [format!("tcp: '{address}'"), format!("http: 'http://{address}/'")] {
        let scenario =
            format!("services: {{api: {{command: sleep 60, ready: {{{ready}}}}}}}\nworkloads: {{w: {{command: ls}}}}");
        folder.run(&scenario, &[]).exits(3).says("something listens on").says(&address.to_string());
    }
}

#[test]
fn the_sample_in_which_a_service_dies_is_not_kept() {
    let folder = with_server();
    // The third request gets its whole answer, so the client succeeds.
    let workload = "workloads:
  w:
    shell: true
    command: echo >> runs; ./server ask {{ services.api.port }} /$([ $(wc -l < runs) = 3 ] && echo die)
run: {warmup: 0, rounds: 5}";
    for restart in ["round", "never"] {
        let scenario = format!("services: {{api: {{{SERVER}, restart: {restart}}}}}\n{workload}");
        folder.write("runs", "").run(&scenario, &[]).exits(3).says("`api` exited with code 7").says("out of luck");
        assert_eq!(folder.record()["samples"].as_array().unwrap().len(), 2);
    }
    // Here the client fails too, which is not the cause.
    folder.run(&format!("services: {{api: {{{SERVER}}}}}\n{}", asking("/die")), &[]).exits(3).says("out of luck");
}

#[test]
fn a_death_ends_a_workload_or_a_hook_that_would_wait_for_ever() {
    let folder = Folder::new();
    let hang = "'echo $$ > client; kill -9 $(cat main); exec sleep 600'";
    for keys in [format!("command: {hang}"), format!("command: ls, prepare: {hang}")] {
        let outcome = folder.run(&format!("{FAMILY}\nworkloads: {{w: {{shell: true, {keys}}}}}"), &[]);
        outcome.exits(3).says("the service `api` was killed by SIGKILL");
        assert!(is_all_gone(&folder) && !folder.is_alive("client"));
    }
}

#[test]
fn no_process_is_left_however_the_run_ends() {
    let endings: [(&str, Option<i32>); 4] =
        [("INT", Some(130)), ("KILL", None), ("main", Some(3)), ("helper", Some(3))];
    for (ending, code) in endings {
        let folder = Folder::new();
        let scenario = format!("{FAMILY}\nworkloads: {{w: {{shell: true, command: 'touch running; sleep 600'}}}}");
        let mut runner = Background::start(folder.run_command(&scenario, &[]).env("TMPDIR", folder.path("")));
        eventually("the workload runs", || folder.path("running").exists());
        match ending {
            "INT" => runner.signal(Signal::INT),
            "KILL" => runner.signal(Signal::KILL),
            process => kill(&folder, process),
        }
        assert_eq!(runner.0.wait().unwrap().code(), code, "{ending}");
        assert!(code.is_none() || is_all_gone(&folder), "{ending}");
        eventually("all have gone", || is_all_gone(&folder));
        assert_eq!(folder.path("stop").exists(), ending == "INT");
        assert_eq!(folder.path("cleaned").exists(), code.is_some());
        assert_eq!(folder.path("out/artifacts").exists(), code.is_some());
    }
}

#[test]
fn a_runner_that_is_killed_while_it_waits_for_a_service_leaves_none() {
    for (ready, moment) in [("never", "started"), ("up", "asked")] {
        let folder = Folder::new();
        let scenario = format!(
            "services:
  api:
    shell: true
    command: trap 'touch asked' TERM; echo $$ > pid; touch started; echo up; while true; do sleep 1; done
    ready: {{log: {ready}, timeout: 10m}}
    stop: {{timeout: 10m}}
workloads: {{w: {{command: ls}}}}"
        );
        let runner = Background::start(folder.run_command(&scenario, &[]).env("TMPDIR", folder.path("")));
        eventually(moment, || folder.path(moment).exists());
        runner.signal(Signal::KILL);
        eventually("the service has gone", || !folder.is_alive("pid"));
    }
}

#[test]
fn a_crash_while_stopping_fails_the_run_unless_the_shutdown_is_skipped() {
    let folder = Folder::new();
    folder.write("server", "trap 'kill -ABRT $$' TERM; echo up; sleep 600 & wait");
    let run = |signal: &str| {
        let service = format!("command: sh server, ready: {{log: up}}, stop: {{signal: {signal}}}");
        folder.run(&format!("services: {{api: {{{service}}}}}\nworkloads: {{w: {{command: ls}}}}"), &["--rounds", "1"])
    };
    run("TERM").exits(3).says("killed by SIGABRT while it was being stopped");
    run("KILL").exits(0);
}

#[test]
fn a_stop_waits_for_every_process_and_then_kills() {
    let folder = Folder::new();
    // The outer shell ends at once, and the inner one has yet to save its work.
    folder.write("inner", "trap 'sleep 0.2; echo saved; exit' USR1; trap '' TERM; echo $$ > pid; echo up\nwhile true; do sleep 0.05; done 2>/dev/null");
    let run = |stop: &str| {
        let service = format!("shell: true, command: 'sh inner; true', ready: {{log: up}}, stop: {stop}");
        folder
            .run(&format!("services: {{api: {{{service}}}}}\nworkloads: {{w: {{command: ls}}}}"), &["--rounds", "1"])
            .exits(0);
        assert!(!folder.is_alive("pid"));
        (folder.read("out/artifacts/w/default/api-service.log"), warnings(&folder.record()).contains(&"service-killed"))
    };
    assert_eq!(run("{signal: USR1, timeout: 60s}"), ("up\nsaved\n".to_owned(), false));
    assert_eq!(run("{timeout: 100ms}"), ("up\n".to_owned(), true));
}
