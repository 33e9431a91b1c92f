//! Probes on the real kernel. A probe on a command goes only on a file that the test has built for itself.

mod kernel;
#[cfg(target_arch = "x86_64")]
mod latency;
#[cfg(target_arch = "x86_64")]
mod namespace;
pub mod object;
mod own_root;
#[cfg(target_arch = "x86_64")]
mod places;
#[cfg(target_arch = "x86_64")]
mod residue;
#[cfg(target_arch = "x86_64")]
mod safety;

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Background, Folder, Outcome, column, eventually, has_root, repo, values};

const LINKS: [&str; 2] = ["uprobe-multi", "perf-event"];

/// The links to try in turn. An older kernel would take the second both times.
fn links() -> impl Iterator<Item = &'static str> {
    LINKS.into_iter().skip(usize::from(kernel() < [6, 6]))
}

/// The major and the minor number of this kernel.
fn kernel() -> [u32; 2] {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let mut numbers = release.split(|it: char| !it.is_ascii_digit());
    [(); 2].map(|()| numbers.next().unwrap().parse().unwrap())
}

/// Without kprobes, a test can only check that their absence is reported. This says so.
fn has_kprobes() -> bool {
    let has = std::path::Path::new("/sys/bus/event_source/devices/kprobe").exists();
    if !has {
        crate::support::say_skipped("this kernel has no kprobes, so only the report of that is tested");
    }
    has
}

fn hits(record: &Value, variant: &str) -> Vec<Value> {
    let samples = record["samples"].as_array().unwrap().iter().filter(|sample| sample["variant"] == variant);
    samples.map(|sample| sample["hits"].clone()).collect()
}

fn with_calls() -> Folder {
    let folder = Folder::new();
    folder.compile("calls.c", "calls", &[]);
    folder
}

/// The hits take much of the time of an execution that does not sleep, but theirs does.
#[test]
fn probes_are_judged_by_the_time_of_their_own_execution() {
    if !has_root() {
        return;
    }
    let scenario = "workloads: {w: {shell: true, command: './calls; if [ -e timed ]; then sleep 2; fi; touch timed'}}
probes: {outer: {uprobe: './calls:repeat', action: latency}, inner: {uprobe: './calls:work'}}
run: {rounds: 1, warmup: 0}";
    let folder = with_calls();
    folder.run(scenario, &[]).exits(0);
    let record = folder.record();
    assert_eq!(record["samples"][0]["hits"]["inner"], 1111);
    assert!(!record["warnings"].to_string().contains("probe-slowed-by-others"), "{}", record["warnings"]);
}

/// The program looks at its own code and return address, so this rests on nothing that the runner says.
#[test]
fn only_a_probed_execution_meets_a_breakpoint_and_only_a_return_probe_redirects() {
    if !has_root() {
        return;
    }
    let scenario = "workloads: {w: {command: ./calls, parse: json}}
variants:
  none: {}
  entry: {probes: {p: {uprobe: './calls:work', action: empty}}}
  return: {probes: {p: {uretprobe: './calls:work', action: empty}}}
run: {rounds: 30}";
    for link in links() {
        let folder = with_calls();
        Outcome::of(folder.run_command(scenario, &[]).env("RUNNER_UPROBE_LINK", link)).exits(0);
        let record = folder.record();
        for (variant, breakpoint, redirected) in [("none", 0.0, 0.0), ("entry", 1.0, 0.0), ("return", 1.0, 1.0)] {
            assert_eq!(values(&record, variant, "breakpoint"), [breakpoint; 30], "{link}, {variant}");
            assert_eq!(values(&record, variant, "redirected"), [redirected; 30], "{link}, {variant}");
        }
        let probe = &record["cases"][0]["variants"][1]["probes"]["p"];
        assert!(link != "perf-event" || probe["link"] == link, "{probe}");
    }
}

#[test]
fn a_probe_counts_threads_forks_and_execs_and_a_return_probe_only_what_returns() {
    if !has_root() {
        return;
    }
    let scenario = "workloads: {w: {command: ./calls}}
variants:
  v:
    probes:
      in: {uprobe: './calls:work'}
      out: {uretprobe: './calls:work', action: empty}
      leave: {uprobe: 'self:leave', action: empty}
      left: {uretprobe: './calls:leave', action: empty}
  alone: {probes: {all: {uprobe: './calls:work'}}}
run: {rounds: 3}";
    for link in links() {
        let folder = with_calls();
        let outcome = Outcome::of(folder.run_command(scenario, &[]).env("RUNNER_UPROBE_LINK", link)).exits(0);
        let record = folder.record();
        let probes = &record["cases"][0]["variants"][0]["probes"];
        let has_sessions = probes["out"]["link"] == "uprobe-session";
        // An earlier kernel may have been given them too.
        assert!(kernel() < [6, 10] || probes["in"]["link"] == link, "{probes}");
        assert!(kernel() < [6, 13] || has_sessions == (link == "uprobe-multi"), "{probes}");
        let seen = if has_sessions { 1111 } else { 11 };
        assert_eq!(hits(&record, "v"), vec![json!({"in": seen, "out": seen, "leave": 1, "left": 0}); 3], "{link}");
        assert_eq!(values(&record, "alone", "all.calls"), [1111.0; 3]);
        assert_eq!(outcome.stderr.contains("`in` sees the workload's threads but not its children"), !has_sessions);
        assert_eq!(outcome.stderr.contains("`out` sees the workload's threads but not its children"), !has_sessions);
        assert_eq!(outcome.stderr.matches("saw no return from 1 of the calls").count(), usize::from(has_sessions));
        outcome.says("the probe `left` on `./calls:leave` was never hit");
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_bystander_is_neither_counted_nor_harmed() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.compile("throws.cc", "throws", &[]);
    let mut bystander = Background::start(Command::new(folder.path("throws")).arg(folder.path("started")));
    eventually("the bystander has started", || folder.path("started").exists());
    let scenario = "workloads: {w: {command: ./throws}}
variants: {v: {probes: {in: {uprobe: './throws:work'}, out: {uretprobe: './throws:tally'}}}}";
    folder.run(scenario, &["--rounds", "5"]).exits(0);
    assert_eq!(hits(&folder.record(), "v"), vec![json!({"in": 50, "out": 50}); 5]);
    assert!(bystander.0.try_wait().unwrap().is_none(), "a probe ended a program that throws");
}

/// Older kernels run a return probe in every process that has the breakpoint, whatever its link's filter says.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_return_probe_counts_no_process_that_another_tracer_probes() {
    if !has_root() {
        return;
    }
    let (folder, other) = (Folder::new(), Folder::new());
    let app = folder.compile("throws.cc", "throws", &[]).path("throws").display().to_string();
    let scenario = |arguments, kind| {
        format!(
            "workloads: {{w: {{command: {app} {arguments}}}}}\nvariants: {{v: {{probes: {{p: {{{kind}: '{app}:tally'}}}}}}}}"
        )
    };
    let mut tracer = Background::start(&mut other.run_command(&scenario("started", "uprobe"), &[]));
    eventually("the other workload has started", || other.path("started").exists());
    for link in links() {
        let mut command = folder.run_command(&scenario("", "uretprobe"), &["--rounds", "3"]);
        Outcome::of(command.env("RUNNER_UPROBE_LINK", link)).exits(0);
        assert_eq!(values(&folder.record(), "v", "p.calls"), [50.0; 3], "{link}");
    }
    assert!(tracer.0.try_wait().unwrap().is_none());
}

/// libbpf looks for the kernel's types there, and then in a debug copy of the kernel.
#[test]
fn without_btf_a_probe_sees_threads_and_says_what_it_lacks() {
    if !has_root() {
        return;
    }
    let folder = with_calls();
    let scenario = "workloads: {w: {command: ./calls}}
probes:
  count: {uprobe: './calls:work'}
  time: {uprobe: './calls:work', action: latency, counters: [page-faults]}
  kernel: {tracepoint: 'sched:sched_process_fork'}";
    folder.write("s.yaml", format!("version: 1\n{scenario}"));
    let hide = "for it in /sys/kernel/btf /boot /usr/lib/debug /lib/modules; do mount -t tmpfs none $it; done";
    let script = format!("unshare --mount sh -c '{hide}; exec \"$0\" run s.yaml --rounds 1 --out out' \"$0\"");
    Outcome::of(&mut folder.shell(&script)).exits(0).says("not its children: following them needs a kernel with BTF");
    let record = folder.record();
    assert_eq!(["count.calls", "time.calls"].map(|metric| values(&record, "default", metric)), [[11.0]; 2]);
    for metric in ["time.page-faults", "kernel.calls"] {
        let why = &record["samples"][0]["missing"][metric];
        assert!(why.as_str().is_some_and(|why| why.contains("a kernel with BTF")), "{metric}: {why}");
    }
}

#[test]
fn top_level_probes_get_an_execution_of_their_own() {
    if !has_root() {
        return;
    }
    for (observe, executions, breakpoint) in [("apart", 4, 0.0), ("together", 2, 1.0)] {
        let folder = with_calls();
        let scenario = format!(
            "workloads: {{w: {{command: ./calls, parse: json, prepare: [sh, -c, 'echo >> log']}}}}
probes: {{work: {{uprobe: './calls:work'}}}}
run: {{rounds: 2, warmup: 0, observe: {observe}}}"
        );
        folder.run(&scenario, &[]).exits(0);
        let record = folder.record();
        assert_eq!(values(&record, "default", "work.calls"), [1111.0; 2]);
        assert_eq!(values(&record, "default", "breakpoint"), [breakpoint; 2]);
        assert_eq!(folder.read("log").len(), executions);
    }
}

#[test]
fn a_library_is_found_as_the_workloads_loader_finds_it() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    for copy in ["linked", "chosen"] {
        folder.write(&format!("{copy}/.keep"), "");
        folder.compile("library.c", &format!("{copy}/libwork.so"), &["-DLIBRARY", "-shared", "-fPIC"]);
    }
    folder.compile("library.c", "app", &["-Llinked", "-lwork", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/linked"]);
    let scenario = "workloads: {w: {command: ./app}}
variants:
  linked: {probes: &probes {p: {uprobe: 'libwork.so:shared_work'}}}
  chosen: {probes: *probes, env: {LD_LIBRARY_PATH: chosen}}
  script: {probes: *probes, env: {LD_LIBRARY_PATH: chosen}, command: [sh, -c, ./app]}";
    folder.run(scenario, &["--rounds", "1"]).exits(0);
    let record = folder.record();
    for (index, (variant, copy)) in
        [("linked", "linked"), ("chosen", "chosen"), ("script", "chosen")].iter().enumerate()
    {
        assert_eq!(values(&record, variant, "p.calls"), [7.0]);
        let path = record["cases"][0]["variants"][index]["probes"]["p"]["binary"]["path"].as_str().unwrap();
        assert!(path.ends_with(&format!("/{copy}/libwork.so")), "{variant}: {path}");
    }
}

#[test]
fn a_binary_that_a_hook_rebuilds_is_probed_where_its_function_now_is() {
    if !has_root() {
        return;
    }
    let folder = with_calls();
    folder.compile("calls.c", "other", &["-O0", "-fpatchable-function-entry=64,64"]);
    let scenario = "workloads:
  w: {shell: true, prepare: 'mv other next; mv calls other; mv next calls; cp calls app', command: ./app}
variants: {v: {probes: {p: {uprobe: './app:work'}}}}";
    folder.run(scenario, &["--rounds", "4"]).exits(0);
    assert_eq!(values(&folder.record(), "v", "p.calls"), [1111.0; 4]);
}

#[test]
fn a_workload_may_truncate_the_probed_file() {
    if has_root() {
        let scenario = "workloads: {w: {shell: true, prepare: cp calls app, command: './app; : > app'}}
variants: {v: {probes: {p: {uprobe: './app:work'}}}}";
        with_calls().run(scenario, &["--rounds", "2"]).exits(0);
    }
}

#[test]
fn a_place_that_cannot_be_probed_is_an_error_before_anything_runs() {
    if !has_root() {
        return;
    }
    let folder = with_calls();
    folder.write("script", "#!/bin/sh\n");
    for (place, expected) in [
        ("./calls:wrok", "did you mean `work`?"),
        ("./calls:fork", "`libc.so.6:fork`"),
        ("./calls:0x1", "no function of ./calls starts at 0x1"),
        ("./gone:work", "cannot read ./gone"),
        ("./script:main", "it is a script"),
        ("calls:work", "write `./calls`"),
        ("libgone.so.1:work", "finds no library"),
    ] {
        let scenario = format!("workloads: {{w: {{command: touch ran}}}}\nprobes: {{p: {{uprobe: '{place}'}}}}");
        folder.run(&scenario, &[]).exits(2).says(expected).says("--> s.yaml:3:22");
        assert!(!folder.path("ran").exists());
    }
}

#[test]
fn too_many_probes_are_refused_by_validate_and_plan_as_by_run() {
    let folder = Folder::new();
    let probes = |prefix: &str, count, action: &str| -> Value {
        (0..count).map(|at| (format!("{prefix}{at}"), json!({"uprobe": "./app:f", "action": action}))).collect()
    };
    for (top, own, action, observe, refusal) in [
        (65, 0, "latency", "apart", Some("at most 64 `latency` probes")),
        (33, 32, "latency", "together", Some("at most 64 `latency` probes")),
        (0, 1025, "count", "apart", Some("at most 1024 probes")),
        (64, 64, "latency", "apart", None),
        (1024, 0, "count", "together", None),
    ] {
        let scenario = json!({
            "version": 1, "workloads": {"w": {"command": "./app"}}, "run": {"observe": observe},
            "probes": probes("top", top, action), "variants": {"v": {"probes": probes("own", own, action)}},
        });
        folder.write("s.yaml", format!("{scenario:#}"));
        match refusal {
            Some(why) => ["validate", "plan", "run"]
                .into_iter()
                .for_each(|it| _ = folder.runner(&[it, "s.yaml"]).exits(2).says(why)),
            None => _ = folder.runner(&["validate", "s.yaml"]).exits(0),
        }
    }
}

#[test]
fn a_failed_attach_is_an_error() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.compile("trap.c", "trap", &[]);
    let scenario = "workloads: {w: {command: ./trap}}\nvariants: {v: {probes: {p: {uprobe: './trap:trap'}}}}";
    for link in links() {
        let mut command = folder.run_command(scenario, &[]);
        Outcome::of(command.env("RUNNER_UPROBE_LINK", link))
            .exits(3)
            .says("cannot attach the probe `p` to `./trap:trap`");
    }
}

#[test]
fn without_privileges_the_uprobe_scenario_prints_the_command_that_works() {
    let folder = Folder::new();
    folder.write("my uprobe.yaml", std::fs::read(repo("scenarios/uprobe.yaml")).unwrap());
    let outcome = folder.unprivileged(&folder.command(&["run", "my uprobe.yaml", "--set", "calls=5"])).exits(3);
    outcome.says(&format!("`sudo {} run 'my uprobe.yaml' --set calls=5`", folder.path("runner").display()));
    assert!(!folder.path("results").exists());
    assert_eq!(folder.unprivileged(&folder.command(&["run", "--needs-root", "my uprobe.yaml"])).stdout, "yes\n");
    let baseline_only = folder.command(&["run", "--needs-root", "my uprobe.yaml", "--variant", "baseline"]);
    assert_eq!(folder.unprivileged(&baseline_only).stdout, "no\n");
}

#[test]
fn without_privileges_a_top_level_probe_is_missing() {
    let folder = with_calls();
    let scenario =
        |keys| format!("workloads: {{w: {{command: ./calls}}}}\nprobes: {{p: {{uprobe: './calls:work', {keys}}}}}");
    folder.unprivileged(&folder.run_command(&scenario(""), &["--rounds", "1"])).exits(0).says("the probes are missing");
    assert_eq!(
        column(&folder.record()["samples"], "missing"),
        json!([{"p.calls": "loading a BPF program needs root"}])
    );
    folder.unprivileged(&folder.run_command(&scenario("required: true"), &[])).exits(3).says("needs root");
}

#[test]
fn the_uprobe_scenario_runs_its_programs_on_every_call() {
    if !has_root() {
        return;
    }
    let scenario = repo("scenarios/uprobe.yaml");
    for link in links() {
        let folder = Folder::new();
        let flags =
            ["--set", "calls=20", "--set", "micros=1", "--set", "fast_calls=30", "--rounds", "2", "--out", "out"];
        let mut command = folder.command(&[&["run", scenario.to_str().unwrap()][..], &flags].concat());
        Outcome::of(command.env("RUNNER_UPROBE_LINK", link)).exits(0).prints("to baseline").prints("to previous");
        let record = folder.record();
        assert_eq!(hits(&record, "baseline"), vec![Value::Null; 4]);
        for (index, variant) in ["empty", "trace_printk", "empty_ret", "trace_printk_ret"].into_iter().enumerate() {
            assert_eq!(
                hits(&record, variant),
                [20, 20, 30, 30].map(|calls| json!({"probe": calls})),
                "{link}, {variant}"
            );
            let probe = &record["cases"][0]["variants"][index + 1]["probes"]["probe"];
            assert_eq!(probe["kind"], if variant.ends_with("_ret") { "uretprobe" } else { "uprobe" });
        }
    }
}

/// The kernel's trace buffer is the independent witness. Only lines of the test's own process are looked at.
#[test]
fn printk_reaches_the_trace_buffer_and_empty_does_not() {
    if !has_root() {
        return;
    }
    for (action, lines) in [("printk", 11), ("empty", 0)] {
        let folder = with_calls();
        let name = format!("t{:08x}", fastrand::u32(..));
        std::fs::rename(folder.path("calls"), folder.path(&name)).unwrap();
        let scenario = format!(
            "workloads: {{w: {{command: ./{name}}}}}
variants: {{v: {{probes: {{p: {{uretprobe: './{name}:work', action: {action}}}}}}}}}
run: {{rounds: 1, warmup: 0}}"
        );
        Outcome::of(folder.run_command(&scenario, &[]).env("RUNNER_UPROBE_LINK", "perf-event")).exits(0);
        // The mount is in a namespace of its own, and goes with it.
        let script = format!(
            "mount -t tracefs none /sys/kernel/tracing; grep -c ' {name}-.*runner probe' /sys/kernel/tracing/trace"
        );
        let found = Outcome::of(Command::new("unshare").args(["--mount", "sh", "-c", &script]));
        assert_eq!(found.stdout.trim(), lines.to_string(), "{action}: {}", found.stderr);
    }
}
