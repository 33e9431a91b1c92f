//! Services that already run: what is observed of them, and that they are left as they were.

mod mistakes;
mod profile;

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Background, Folder, Outcome, eventually, has_root, values};

const CALLS: &str = "syscalls:sys_enter_getppid";

fn with_program() -> Folder {
    let folder = Folder::new();
    folder.compile("running.c", "running", &["-g"]);
    folder
}

/// Starts `running.c` in one of its modes, and waits until it listens.
fn start(folder: &Folder, mode: &str, name: &str) -> Background {
    let server = Background::start(&mut folder.shell(&format!("exec ./running {mode} {name}")));
    let pidfile = folder.path(&format!("{name}.pid"));
    eventually("the server listens", || fs::read_to_string(&pidfile).is_ok_and(|text| text.ends_with('\n')));
    server
}

/// The server `a` still answers, has had no signal, and has the code of its file.
#[track_caller]
fn assert_unharmed(folder: &Folder, server: &Background) {
    Outcome::of(&mut folder.shell("./running ask a 1 0")).exits(0);
    assert_eq!(folder.read("a.signals"), "");
    eventually("the breakpoints are gone", || !is_probed(folder, server));
}

/// Whether the server's code differs from that in its file.
fn is_probed(folder: &Folder, server: &Background) -> bool {
    let maps = fs::read_to_string(format!("/proc/{}/maps", server.0.id())).unwrap();
    let line = maps.lines().find(|line| line.contains("r-xp") && line.contains("/running")).unwrap();
    let fields = Vec::from_iter(line.split([' ', '-']).filter_map(|field| u64::from_str_radix(field, 16).ok()));
    let (mut code, memory) = (vec![0; (fields[1] - fields[0]) as usize], format!("/proc/{}/mem", server.0.id()));
    std::os::unix::fs::FileExt::read_exact_at(&fs::File::open(memory).unwrap(), &mut code, fields[0]).unwrap();
    !fs::read(folder.path("running")).unwrap()[fields[2] as usize..].starts_with(&code)
}

/// The seconds under a function in the profile of this name, in a request that the plugin `json` has printed.
fn under(request: &Value, profile: &str, function: &str) -> f64 {
    let profile = request["profiles"].as_array().unwrap().iter().find(|it| it["name"] == profile).unwrap();
    let is_it = |frame: &Value| profile["functions"][frame.as_u64().unwrap() as usize]["name"] == function;
    let stacks = profile["stacks"].as_array().unwrap().iter();
    stacks.filter(|it| it["frames"].as_array().unwrap().iter().any(is_it)).map(|it| it["value"].as_f64().unwrap()).sum()
}

#[test]
fn counters_and_probes_see_each_task_once_and_no_sibling() {
    if !has_root() {
        return;
    }
    let folder = with_program();
    crate::probes::object::compile(&folder, "tally.o", &[]);
    let (server, _sibling) = (start(&folder, "serve", "a"), start(&folder, "serve", "b"));
    let scenario = format!(
        "services: {{api: {{pid: {}, counters: ['{CALLS}', {{group: [task-clock, page-faults]}}]}}}}
workloads: {{w: {{shell: true, command: './running ask a 50 0 && ./running ask b 7 0'}}}}
variants: {{x: , y: }}
probes:
  count: {{target: api, uprobe: 'self:handle'}}
  timed: {{target: api, uprobe: './running:handle', action: latency}}
  kernel: {{target: api, tracepoint: '{CALLS}'}}
  mine: {{target: api, object: tally.o, programs: {{on_entry: {{uprobe: 'self:handle'}}}}, maps: {{entries: counter}}}}",
        server.0.id()
    );
    folder.run(&scenario, &["--rounds", "2"]).exits(0);
    let record = folder.record();
    for metric in [&format!("api.{CALLS}"), "count.calls", "timed.calls", "kernel.calls", "mine.entries"] {
        assert_eq!(["x", "y"].map(|variant| values(&record, variant, metric)), [[300.0; 2]; 2], "{metric}");
    }
    let variant = &record["cases"][0]["variants"][0];
    assert_eq!(variant["observers"]["timed"]["returns"], "exits");
    assert_eq!(variant["services"]["api"]["pid"], server.0.id());
    assert_eq!(variant["services"]["api"]["binary"]["path"], folder.path("running").to_str().unwrap());
    assert!(!record["warnings"].to_string().contains("service-not-restarted"));
    assert_unharmed(&folder, &server);
}

#[test]
fn threads_that_start_while_the_runner_attaches_are_counted_once() {
    if !has_root() {
        return;
    }
    let folder = with_program();
    let _server = start(&folder, "churn", "a");
    let scenario = format!(
        "services: {{api: {{pidfile: a.pid, counters: ['{CALLS}']}}}}
workloads: {{w: {{command: ./running ask a 60 0}}}}
probes: {{count: {{target: api, uprobe: 'self:handle'}}}}
run: {{observe: together, rounds: 12}}"
    );
    folder.run(&scenario, &[]).exits(0);
    for metric in [&format!("api.{CALLS}"), "count.calls"] {
        assert_eq!(values(&folder.record(), "default", metric), [420.0; 12], "{metric}");
    }
}

#[test]
fn each_case_sees_only_its_own_process_even_if_its_files_are_replaced() {
    if !has_root() {
        return;
    }
    let folder = with_program();
    folder.copy_from_system(&["libc.so.6"]);
    let _servers = ["a", "b"].map(|name| start(&folder, "serve", name));
    Outcome::of(&mut folder.shell("for it in running copies/libc.so.6; do cp $it new && mv new $it; done")).exits(0);
    let scenario = "matrix: {which: [a, b]}
services: {api: {pidfile: '{{ which }}.pid'}}
workloads: {w: {shell: true, command: './running ask a 1 10 && ./running ask b 10 0'}}
probes:
  own: {target: api, uprobe: 'self:handle'}
  path: {target: api, uprobe: './running:handle'}
  library: {target: api, uprobe: 'libc:getppid'}
diagnostics: {hot: {target: api, type: cpu}}
run: {rounds: 1, warmup: 0}";
    let request = folder.run(scenario, &["--plugin", "json"]).exits(0).json();
    for metric in ["own.calls", "path.calls", "library.calls"] {
        assert_eq!(values(&folder.record(), "default", metric), [6.0, 60.0], "{metric}");
    }
    assert!(under(&request, "hot", "compute") > 0.03);
}

#[test]
fn a_daemon_that_setup_starts_is_observed_without_the_hooks_other_daemons() {
    let folder = with_program();
    let scenario = "services:
  api:
    shell: true
    setup: (sleep 0.1; exec ./running serve a) & ./running serve b &
    pidfile: a.pid
    counters: [task-clock]
workloads: {w: {command: ./running ask b 0 10}}
diagnostics: {hot: {target: api, type: cpu}}
run: {rounds: 1}";
    let request = folder.run(scenario, &["--plugin", "json"]).exits(0).json();
    assert!(values(&folder.record(), "default", "api.task-clock")[0] < 0.01);
    assert_eq!(under(&request, "hot", "compute"), 0.0);
    let service = &folder.record()["cases"][0]["variants"][0]["services"]["api"];
    assert_eq!((service["pid"].to_string() + "\n", &service["pidfile"]), (folder.read("a.pid"), &"a.pid".into()));
}

#[test]
fn two_running_processes_are_compared_with_a_warning() {
    let folder = with_program();
    let _servers = ["a", "b"].map(|name| start(&folder, "serve", name));
    let scenario = "services: {api: {pidfile: '{{ which }}.pid', counters: [task-clock]}}
workloads: {w: {command: ./running ask b 0 5}}
variants: {idle: {params: {which: a}}, busy: {params: {which: b}}}";
    folder.run(scenario, &["--rounds", "1"]).exits(0).says("one process's luck");
    let [idle, busy] = ["idle", "busy"].map(|variant| values(&folder.record(), variant, "api.task-clock")[0]);
    assert!(idle < 0.005 && busy > 0.029, "{idle} and {busy}");
}

#[test]
fn an_exit_ends_the_run_and_keeps_the_earlier_samples() {
    let folder = with_program();
    let server = start(&folder, "serve", "a");
    let scenario = "services: {api: {pidfile: a.pid, counters: [task-clock]}}
workloads: {w: {shell: true, command: 'echo >> n; [ $(wc -l < n) -lt 3 ] || { ./running ask a -1 0; sleep 600; }'}}
run: {rounds: 5, warmup: 0}";
    folder.run(scenario, &[]).exits(3).says(&format!("the service `api`, process {}, has exited", server.0.id()));
    assert_eq!(values(&folder.record(), "default", "api.task-clock").len(), 2);
}

#[test]
fn however_the_run_ends_the_process_is_left_as_it_was() {
    if !has_root() {
        return;
    }
    let folder = with_program();
    let server = start(&folder, "serve", "a");
    let scenario = "services: {api: {pidfile: a.pid, counters: [task-clock]}}
workloads: {w: {shell: true, command: './running ask a 5 0; touch seen; until [ -e fail ]; do sleep 0.01; done; exit 7'}}
probes: {timed: {target: api, uprobe: 'self:handle', action: latency}}
diagnostics: {hot: {target: api, type: cpu}}
run: {observe: together, warmup: 0}";
    for (signal, code) in [(Some(Signal::INT), Some(130)), (Some(Signal::KILL), None), (None, Some(3))] {
        let mut runner = Background::start(&mut folder.run_command(scenario, &[]));
        eventually("the workload runs", || fs::remove_file(folder.path("seen")).is_ok());
        assert!(is_probed(&folder, &server));
        match signal {
            Some(signal) => runner.signal(signal),
            None => drop(folder.write("fail", "")),
        }
        assert_eq!(runner.0.wait().unwrap().code(), code);
        assert_unharmed(&folder, &server);
    }
}

#[test]
fn the_orphans_of_a_process_that_the_runner_inherited_are_not_killed() {
    let folder = Folder::new();
    let scenario = "version: 1
services: {api: {pidfile: parent.pid}}
workloads: {w: {shell: true, command: 'kill $(cat parent.pid); sleep 600'}}";
    let script = "sh -c 'sleep 60 & echo $! > orphan.pid; echo $$ > parent.pid; wait' > log 2>&1 &
until [ -s parent.pid ]; do sleep 0.01; done; exec \"$0\" run s.yaml --out out";
    Outcome::of(&mut folder.write("s.yaml", scenario).shell(script)).exits(3).says("has exited");
    assert!(folder.is_alive("orphan.pid"));
    Outcome::of(&mut folder.shell("kill $(cat orphan.pid)")).exits(0);
}

#[test]
fn every_diagnostic_has_each_task_once() {
    if !has_root() {
        return;
    }
    let folder = with_program();
    let _servers = ["a", "b"].map(|name| start(&folder, "serve", name));
    let scenario = "services: {api: {pidfile: a.pid}}
workloads: {w: {shell: true, command: './running ask b 7 20 & ./running ask a 5 20; wait'}}
diagnostics:
  hot: {target: api, type: cpu}
  waits: {target: api, type: wait}
  calls: {target: api, type: syscalls}
  raw: {target: api, type: perf, flags: --no-bpf-event --no-buildid-cache -e cpu-clock}
run: {rounds: 1, warmup: 0, observe: together}";
    let request = folder.run(scenario, &["--plugin", "json"]).exits(0).json();
    let computed = under(&request, "hot", "compute");
    assert!((0.105..0.16).contains(&computed), "six tasks of 20 ms took {computed} s");
    let slept = under(&request, "waits", "nap");
    assert!(slept >= 0.119, "six naps of 20 ms took {slept} s");
    assert_eq!(under(&request, "hot", "[waiting since before the profile]"), 0.0);
    let calls = request["profiles"].as_array().unwrap().iter().find(|it| it["name"] == "calls").unwrap();
    assert_eq!(calls["syscalls"].as_array().unwrap().iter().find(|it| it["name"] == "getppid").unwrap()["calls"], 30.0);
    let threads = "perf script -i out/artifacts/w/default/raw-perf.data -F tid | sort -u | wc -l";
    assert_eq!(Outcome::of(&mut folder.shell(threads)).exits(0).stdout.trim(), "6");
}

#[test]
fn idle_observes_for_its_duration_and_has_no_figures_of_its_own() {
    let folder = with_program();
    let _server = start(&folder, "churn", "a");
    let scenario = "services: {api: {pidfile: a.pid, counters: [task-clock]}}
workloads: {w: {builtin: idle, with: {duration: 50ms}}}";
    folder.run(scenario, &["--rounds", "2"]).exits(0);
    let record = folder.record();
    assert_eq!(Vec::from_iter(record["metrics"].as_object().unwrap().keys()), ["wall-time", "api.task-clock"]);
    assert!(values(&record, "default", "wall-time").iter().all(|time| *time >= 0.05));
    assert!(values(&record, "default", "api.task-clock").iter().sum::<f64>() > 0.0);
}

#[test]
fn the_time_that_one_observer_takes_to_come_and_go_is_in_no_other() {
    if !has_root() {
        return;
    }
    let folder = with_program();
    let server = start(&folder, "tick", "a");
    // This perf attaches last and finishes first, and takes a second for each.
    let nap = format!("case $* in *'--pid {} '*) sleep 1;; esac", server.0.id());
    folder.write("perf", format!("#!/bin/sh\n{nap}\nPATH=${{PATH#*:}} perf \"$@\"\n{nap}"));
    Outcome::of(&mut folder.shell("chmod +x perf")).exits(0);
    let scenario = "services: {api: {pidfile: a.pid}}
workloads: {w: {builtin: idle, with: {duration: 300ms}}}
diagnostics:
  raw: {target: api, type: perf, flags: --no-bpf-event --no-buildid-cache -e cpu-clock}
  waits: {target: api, type: wait}
  calls: {target: api, type: syscalls}
run: {rounds: 1, warmup: 0, observe: together}";
    let path = format!("{}:{}", folder.path("").display(), std::env::var("PATH").unwrap());
    let request = Outcome::of(folder.run_command(scenario, &["--plugin", "json"]).env("PATH", path)).exits(0).json();
    let calls = request["profiles"].as_array().unwrap().iter().find(|it| it["name"] == "calls").unwrap();
    let sleeps = calls["syscalls"].as_array().unwrap().iter().find(|it| it["name"] == "clock_nanosleep").unwrap();
    let observed = values(&folder.record(), "default", "wall-time")[0];
    // The server's first thread has ended, which takes nothing from the names.
    for asleep in [under(&request, "waits", "nap"), sleeps["time"].as_f64().unwrap()] {
        assert!(asleep > 0.0 && asleep < observed + 0.8, "{asleep} s of {observed} s");
    }
}

#[test]
fn threads_that_never_wake_have_their_stacks() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.compile("running.c", "running", &["-O2", "-fomit-frame-pointer"]);
    let _server = start(&folder, "serve", "a");
    let flags = ["profile", "--pidfile", "a.pid", "--for", "300ms", "--out", "out", "--plugin", "json"];
    let request = folder.runner(&flags).exits(0).json();
    // Three of its four tasks wait for a job, and the first for a client.
    assert!(under(&request, "wait", "obey") > 0.6 && under(&request, "wait", "accept") > 0.2, "{request}");
}

#[test]
fn a_plan_and_a_pack_describe_it() {
    let folder = Folder::new();
    folder.write("s.yaml", "version: 1\nservices: {api: {pidfile: a.pid}}\nworkloads: {w: {command: 'true'}}");
    folder.runner(&["pack", "s.yaml", "-o", "s.tar"]).exits(0).says("`api` is a process that already runs");
    let plan = folder.runner(&["plan", "s.yaml"]).prints("the running process whose id is in");
    plan.prints("never, and it gets no signal").prints("cannot read the pidfile");
}
