//! Counters, probes and the profiler, aimed at a server whose four tasks each do a known amount of work.

use serde_json::Value;

use super::{SERVER, asking, with_server};
use crate::support::{Folder, Outcome, has_root, slowdown, values};

/// The server does much work before it is ready, and there are two of it.
fn run(folder: &Folder, keys: &str, path: &str, rest: &str) -> Value {
    let scenario = format!(
        "services: {{api: {{{SERVER}, env: {{START_MILLIS: 100}}, {keys}}}}}\nvariants: {{x: , y: }}\n{}\n{rest}",
        asking(path)
    );
    folder.run(&scenario, &["--rounds", "2", "--plugin", "json", "--output", "request.json"]).exits(0);
    folder.record()
}

#[track_caller]
fn assert_within(record: &Value, metric: &str, range: std::ops::RangeInclusive<f64>) {
    let all = ["x", "y"].map(|variant| values(record, variant, metric)).concat();
    assert!(all.len() == 4 && all.iter().all(|value| range.contains(value)), "{metric}: {all:?}");
}

#[test]
fn counters_cover_every_task_during_the_execution_alone() {
    if !has_root() {
        return;
    }
    let folder = with_server();
    for restart in ["round", "never"] {
        let keys = format!("restart: {restart}, counters: [task-clock, page-faults, 'syscalls:sys_enter_getppid']");
        let record = run(&folder, &keys, "/work/500/20", "counters: ['syscalls:sys_enter_getppid']");
        assert_within(&record, "api.syscalls:sys_enter_getppid", 2000.0..=2000.0);
        assert_within(&record, "syscalls:sys_enter_getppid", 7.0..=7.0);
        // The fork adds a few.
        assert_within(&record, "api.page-faults", 2000.0..=2100.0);
        // Time that a hypervisor takes away counts too, so only the lower limit is tight.
        assert_within(&record, "api.task-clock", 0.079..=5.0);
        assert_eq!(record["metrics"]["api.task-clock"]["unit"], "s");
    }
}

#[test]
fn an_idle_service_counts_zero_and_what_cannot_be_counted_is_missing() {
    let folder = Folder::new();
    let scenario = "services: {api: {command: sleep 60, counters: [task-clock, 'task-clock:u']}}
workloads: {w: {command: sleep 0.1}}
run: {warmup: 3, rounds: 1}";
    folder.run(scenario, &[]).exits(0).says("cannot count `api.task-clock:u`");
    let sample = &folder.record()["samples"][0];
    assert!(
        sample["metrics"]["api.task-clock"] == 0.0 || sample["missing"]["api.task-clock"].is_string() && !has_root()
    );
    assert!(sample["missing"]["api.task-clock:u"].as_str().unwrap().contains("user mode"));
}

#[test]
fn a_service_that_the_kernel_stops_counting_is_missing_and_not_zero() {
    if !has_root() {
        return;
    }
    let folder = with_server();
    folder.give_away();
    std::fs::set_permissions(folder.path("server"), std::os::unix::fs::PermissionsExt::from_mode(0o711)).unwrap();
    let record = run(&folder, "user: nobody, counters: [task-clock]", "/work/0/10", "");
    let why = &record["samples"][0]["missing"]["api.task-clock"];
    assert!(why.as_str().is_some_and(|why| why.contains("unreadable program")), "{}", record["samples"][0]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn probes_cover_every_task_of_their_target_and_no_other() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.compile("server.c", "server", &["-g", "-Wl,-rpath,$ORIGIN"]);
    Outcome::of(&mut folder.shell("cp \"$(cc -print-file-name=libc.so.6)\" .")).exits(0);
    crate::probes::object::compile(&folder, "tally.o", &[]);
    let probes = "probes:
  own: {uprobe: './server:handle'}
  count: {target: api, uprobe: 'self:handle'}
  mine: {target: api, object: tally.o, programs: {on_entry: {uprobe: 'self:handle'}}, maps: {entries: counter}}
  library: {target: api, uprobe: 'libc.so.6:getppid'}
  kernel: {target: api, tracepoint: 'syscalls:sys_enter_getppid'}
  timed: {target: api, uprobe: 'self:handle', action: latency, counters: [page-faults]}
  orphan: {target: api, uprobe: 'self:in_orphan', action: latency}
  waits: {target: api, uprobe: 'self:next_client', action: latency}";
    for restart in ["round", "never"] {
        let record = run(&folder, &format!("restart: {restart}"), "/work/50/10", probes);
        assert_within(&record, "own.calls", 7.0..=7.0);
        for metric in ["count.calls", "mine.entries", "library.calls", "kernel.calls"] {
            assert_within(&record, metric, 200.0..=200.0);
        }
        for sample in record["samples"].as_array().unwrap() {
            let figure = |name: &str| sample["metrics"][name].as_f64().unwrap();
            assert_eq!(figure("timed.calls") + figure("timed.dropped"), 200.0);
            assert!(figure("timed.page-faults") >= figure("timed.calls") && figure("timed.calls") > 100.0);
        }
        assert_within(&record, "orphan.calls", 1.0..=1.0);
        assert_within(&record, "orphan.time", 0.01..=30.0);
        // One call was open before the execution, and the next is still open after it.
        assert_within(&record, "waits.calls", 0.0..=0.0);
        for (probe, file) in [("count", "server"), ("library", "libc.so.6")] {
            let path = record["cases"][0]["variants"][0]["observers"][probe]["binary"]["path"].as_str().unwrap();
            assert_eq!(std::fs::canonicalize(path).unwrap(), folder.path(file).canonicalize().unwrap());
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_region_and_a_usdt_probe_cover_every_task_of_their_target() {
    if !has_root() {
        return;
    }
    let folder = with_server();
    let source = include_str!("../fixtures/server.c");
    let [from, to] =
        ["*page = getppid", "munmap("].map(|text| source.lines().position(|it| it.contains(text)).unwrap() + 1);
    let probes = format!(
        "probes:
  own: {{usdt: 'self:server:handled'}}
  mark: {{target: api, usdt: 'self:server:handled'}}
  touch: {{target: api, region: {{binary: self, from: 'server.c:{from}', to: 'server.c:{to}'}}, action: latency}}"
    );
    let record = run(&folder, "restart: never", "/work/10/0", &probes);
    assert_within(&record, "own.calls", 7.0..=7.0);
    assert_within(&record, "mark.calls", 40.0..=40.0);
    assert_within(&record, "touch.calls", 40.0..=40.0);
}

#[test]
fn a_probe_is_not_there_in_the_timed_execution_and_sees_no_other_service() {
    if !has_root() {
        return;
    }
    let folder = with_server();
    // The other variant's service runs the same file. Each execution asks both.
    let scenario = format!(
        "services: {{api: {{{SERVER}, restart: never, setup: [sh, -c, 'echo {{{{ port }}}} >> ports']}}}}
variants: {{x: , y: }}
workloads: {{w: {{shell: true, command: 'for port in $(cat ports); do ./server ask $port /work/5/0; done', parse: json}}}}
probes: {{count: {{target: api, uprobe: 'self:handle'}}}}"
    );
    folder.run(&scenario, &["--rounds", "2"]).exits(0);
    assert_within(&folder.record(), "count.calls", 20.0..=20.0);
    assert_within(&folder.record(), "probed", 0.0..=0.0);

    let together = format!("{scenario}\nrun: {{observe: together}}");
    folder.write("ports", "").run(&together, &["--rounds", "2"]).exits(0);
    assert_within(&folder.record(), "probed", 1.0..=1.0);
}

#[test]
fn self_is_the_services_program_which_may_not_change_while_it_runs() {
    if !has_root() {
        return;
    }
    let folder = with_server();
    let run = |function: &str, workload: &str| {
        let probes = format!("probes: {{p: {{target: api, uprobe: 'self:{function}'}}}}");
        folder.run(&format!("services: {{api: {{{SERVER}}}}}\nworkloads: {{w: {workload}}}\n{probes}"), &[])
    };
    run("handel", "{command: ls}").exits(2).says("did you mean `handle`?");
    let rebuilds = "{command: ls, prepare: [[cp, server, new], [mv, new, server]]}";
    run("handle", rebuilds).exits(3).says("has changed since its service started");
}

#[test]
fn the_profile_has_every_task_and_nothing_from_between_executions() {
    if !has_root() {
        return;
    }
    let folder = with_server();
    for restart in ["round", "never"] {
        run(
            &folder,
            &format!("restart: {restart}"),
            &format!("/work/0/{}", 40.0 * slowdown()),
            "diagnostics: {hot: {type: cpu, target: api}}",
        );
        let profiles = folder.json("request.json")["profiles"].take();
        assert_eq!(profiles.as_array().unwrap().len(), 2);
        for profile in profiles.as_array().unwrap() {
            let name = |frame: &Value| &profile["functions"][frame.as_u64().unwrap() as usize]["name"];
            let under = |function: &str| -> f64 {
                let has = |stack: &&Value| stack["frames"].as_array().unwrap().iter().any(|it| name(it) == function);
                profile["stacks"].as_array().unwrap().iter().filter(has).map(|it| it["value"].as_f64().unwrap()).sum()
            };
            for worker in ["in_main", "in_thread", "in_orphan", "in_child"] {
                // Each spends 40 ms in each of a sample's executions, so two of those would be 80.
                assert!((0.025..0.075).contains(&(under(worker) / slowdown())), "{worker} took {} s", under(worker));
            }
            assert!(under("answer") >= under("in_main") + under("in_child") - 1e-9, "the stacks are cut");
            assert_eq!((under("at_start"), under("ask")), (0.0, 0.0));
        }
    }
}
