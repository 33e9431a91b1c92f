//! A user's own compiled BPF as a probe.

use std::env::consts::ARCH;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::kernel::GETSID;
use super::{has_kprobes, hits, links};
use crate::support::{Background, Folder, Outcome, eventually, has_root, repo, values};

pub fn compile(folder: &Folder, output: &str, flags: &[&str]) {
    let (target, headers) = (format!("-DTARGET_{ARCH}"), format!("-I{}", repo("bpf").display()));
    clang(folder, "tally", output, &[&[&*target, &*headers], flags].concat());
}

fn clang(folder: &Folder, fixture: &str, output: &str, flags: &[&str]) {
    let mut clang = Command::new("clang");
    clang.args(["-target", "bpf", "-O2", "-g", "-c"]).arg(repo(&format!("tests/fixtures/object/{fixture}.bpf.c")));
    Outcome::of(clang.args(["-o", output]).args(flags).current_dir(folder.path(""))).exits(0);
}

/// A folder with `tally.o`, and a program.
fn with(fixture: &str) -> Folder {
    let folder = Folder::new();
    folder.compile(fixture, Path::new(fixture).file_stem().unwrap().to_str().unwrap(), &[]);
    compile(&folder, "tally.o", &[]);
    folder
}

#[test]
fn every_kind_of_map_gives_the_values_of_one_execution() {
    if !has_root() {
        return;
    }
    let scenario = "workloads: {w: {command: ./weighs}}
probes:
  p:
    object: tally.o
    programs: {on_weigh: , on_return: {uretprobe: './weighs:weigh'}, on_mark: {usdt: './weighs:scale:weighed'}}
    maps:
      returns: counter
      marks: counter
      results: {better: higher}
      from_five: {}
      sum: {map: parity, field: sum, unit: KiB}
      odd: {map: parity, key: 1, field: sum, unit: ms}
      absent: {map: exact, key: 500}
      last: {map: tens, key: 10}
      cramped: counter
      logs: histogram
      nested: histogram
      exact: {type: histogram, buckets: 1, unit: us}
      tens: {type: histogram, buckets: 10}
      values: {type: histogram, map: exact}
checks: [{metric: p.exact.p99, max: 100us}, {metric: p.sum, min: 4MiB}]";
    let folder = with("object/weighs.c");
    let outcome = folder.run(scenario, &["--rounds", "3"]).exits(0).says("filled its map `cramped`");
    assert_eq!(outcome.stderr.matches("filled its map").count(), 1);
    let is_coarse = |name| outcome.stderr.contains(&format!("`p.{name}` only to within a factor of two"));
    assert_eq!(["logs", "exact", "returns"].map(is_coarse), [true, false, false]);
    let record = folder.record();
    for (metric, expected) in [
        ("returns", 100.0),
        ("marks", 100.0),
        ("results", -5050.0),
        ("from_five", 105.0),
        ("sum", 5050.0 * 1024.0),
        ("odd", 2.5),
        ("absent", 0.0),
        ("last", 1.0),
        ("logs.count", 100.0),
        ("logs.p50", 47.5),
        ("exact.p50", 50e-6),
        ("exact.p99", 99e-6),
        ("tens.p90", 94.5),
    ] {
        assert_eq!(values(&record, "default", &format!("p.{metric}")), [expected; 3], "{metric}");
    }
    let sample = &record["samples"][2];
    let logs = [(0, 2, 1), (2, 4, 2), (4, 8, 4), (8, 16, 8), (16, 32, 16), (32, 64, 32), (64, 128, 37)];
    let logs = logs.map(|(low, high, count)| json!({"low": f64::from(low), "high": f64::from(high), "count": count}));
    assert_eq!(sample["histograms"]["p.logs"]["buckets"], json!(logs));
    assert_eq!(sample["histograms"]["p.nested"]["buckets"], json!(logs));
    assert_eq!(sample["histograms"]["p.exact"]["unit"], "s");
    assert!(sample["missing"]["p.values.p50"].as_str().unwrap().contains("write `buckets: 1`"));
    assert_eq!(sample["hits"], json!({"p": 300}));
    let metrics = &record["metrics"];
    assert_eq!([&metrics["p.sum"]["unit"], &metrics["p.results"]["better"]], ["B", "higher"]);
    let program = &record["cases"][0]["variants"][0]["observers"]["p"]["programs"]["on_weigh"];
    assert_eq!([&program["kind"], &program["place"], &program["scope"]], ["uprobe", "./weighs:weigh", "workload"]);
}

#[test]
fn an_object_that_was_written_for_libbpf_needs_no_change() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    for (name, text) in libbpf_rs::libbpf_sys::API_HEADERS {
        folder.write(name, text);
    }
    let target = format!("-D__TARGET_ARCH_{}", if ARCH == "x86_64" { "x86" } else { "arm64" });
    let flags = [&target, "-I.", &format!("-I/usr/include/{ARCH}-linux-gnu")];
    clang(folder.compile("object/weighs.c", "weighs", &[]), "usual", "usual.o", &flags);
    let scenario = "workloads: {w: {command: ./weighs}}
probes: {p: {object: usual.o, maps: {arguments: {}, results: {}, marks: {}, known_tasks: {}}}}";
    folder.run(scenario, &["--rounds", "2"]).exits(0);
    let sums =
        ["p.arguments", "p.results", "p.marks", "p.known_tasks"].map(|it| values(&folder.record(), "default", it));
    assert_eq!(sums, [5050.0, -5050.0, 15150.0, 100.0].map(|sum| [sum; 2]));
}

#[test]
fn a_program_runs_in_the_workloads_threads_and_children() {
    if !has_root() {
        return;
    }
    let scenario = "workloads: {w: {command: ./calls, parse: json}}
variants:
  plain: {}
  alone: {probes: {p: {object: tally.o, programs: {on_entry: {uprobe: './calls:work'}}, maps: {entries: counter}}}}
  v:
    probes:
      p:
        object: tally.o
        programs: {on_entry: {uprobe: './calls:work'}, on_return: {uretprobe: './calls:work'}}
        maps: {entries: counter, returns: counter}
      forks: {object: tally.o, programs: {on_fork: {}}, maps: {entries: counter}}";
    let folder = with("calls.c");
    for link in links() {
        let outcome = Outcome::of(folder.run_command(scenario, &["--rounds", "3"]).env("RUNNER_UPROBE_LINK", link));
        let misses_children = outcome.exits(0).stderr.contains("runs `on_return` in the workload's threads but not");
        assert!(misses_children || link != "perf-event");
        let record = folder.record();
        let seen = [if misses_children { 11.0 } else { 1111.0 }; 3];
        assert_eq!(["p.entries", "p.returns"].map(|metric| values(&record, "v", metric)), [seen; 2], "{link}");
        assert_eq!(values(&record, "alone", "p.entries"), [1111.0; 3], "{link}");
        assert_eq!(values(&record, "v", "forks.entries"), [3.0; 3], "{link}");
        assert_eq!(values(&record, "plain", "breakpoint"), [0.0; 3], "{link}");
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_bystander_is_neither_counted_nor_harmed_and_a_return_probe_that_could_crash_is_refused() {
    if !has_root() {
        return;
    }
    let folder = with("throws.cc");
    let mut bystander = Background::start(Command::new(folder.path("throws")).arg(folder.path("started")));
    eventually("the bystander has started", || folder.path("started").exists());
    let scenario = "workloads: {w: {command: ./throws}}
probes:
  p:
    object: tally.o
    programs: {on_entry: {uprobe: './throws:work'}, on_return: {uretprobe: './throws:tally'}}
    maps: {entries: counter, returns: counter}";
    folder.run(scenario, &["--rounds", "3"]).exits(0);
    assert_eq!(["p.entries", "p.returns"].map(|metric| values(&folder.record(), "default", metric)), [[50.0; 3]; 2]);
    folder.run(&scenario.replace(":tally", ":work"), &[]).exits(2).says("could crash the workload");
    assert!(bystander.0.try_wait().unwrap().is_none(), "a probe ended a program that throws");
}

#[test]
fn a_program_on_a_copy_that_may_take_other_arguments_is_warned_of() {
    if has_root() {
        let scenario = "workloads: {w: {command: ./delicate}}
probes: {p: {object: tally.o, programs: {on_entry: {uprobe: './delicate:copied'}}, maps: {entries: counter}}}";
        let folder = with("latency/delicate.c");
        folder.run(scenario, &["--rounds", "1"]).exits(0).says("runs `on_entry` on `copied.constprop.0` too");
        assert_eq!(values(&folder.record(), "default", "p.entries"), [3.0]);
    }
}

#[test]
fn a_tracepoint_counts_no_bystander_and_hides_nothing_from_a_counter() {
    if !has_root() {
        return;
    }
    let folder = with("asks.c");
    let _bystander = Background::start(Command::new(folder.path("asks")).arg("always"));
    let scenario = "workloads: {w: {command: ./asks}}
variants: {v: {probes: {p: {object: tally.o, programs: {on_ask: {}}, maps: {asks: counter}}}}}
counters: ['syscalls:sys_enter_getsid']";
    folder.run(scenario, &["--rounds", "2"]).exits(0);
    let record = folder.record();
    assert_eq!(["p.asks", "syscalls:sys_enter_getsid"].map(|metric| values(&record, "v", metric)), [[11.0; 2]; 2]);
    assert_eq!(hits(&record, "v"), vec![json!({"p": 11}); 2]);
}

#[test]
fn a_program_for_every_task_can_tell_the_workloads_and_is_warned_of_if_it_does_not_ask() {
    if !has_root() {
        return;
    }
    let scenario = "workloads: {w: {command: ./throws}}
variants:
  v:
    probes:
      p:
        object: tally.o
        programs: {on_switch: {scope: host}, idle: {scope: host}, on_ask: {}}
        maps: {arrivals: counter}
counters: [context-switches]";
    let folder = with("throws.cc");
    let outcome = folder.run(scenario, &["--rounds", "1"]).exits(0).says("runs `idle` in every task of the host");
    assert!(!outcome.says("never ran `on_ask`").stderr.contains("`on_switch`"));
    let [arrivals, departures] = ["p.arrivals", "context-switches"].map(|it| values(&folder.record(), "v", it)[0]);
    // It sleeps 50 times. The kernel now and then skips a program on this tracepoint, and counters stop before an exit.
    assert!((40.0..departures + 10.0).contains(&arrivals), "{arrivals} arrivals, {departures} departures");
}

#[test]
fn an_object_is_found_from_the_file_that_names_it_and_read_again_when_a_hook_rebuilds_it() {
    if !has_root() {
        return;
    }
    let folder = with("object/weighs.c");
    let probe = "{object: my.o, programs: {on_entry: {uprobe: './weighs:weigh'}}, maps: {entries: counter}}";
    folder.write("lib/probes.yaml", format!("probes: {{p: {probe}}}"));
    compile(&folder, "lib/my.o", &["-DSTEP=2"]);
    let scenario = "extends: lib/probes.yaml
workloads: {w: {shell: true, prepare: 'mv lib/my.o next; mv tally.o lib/my.o; mv next tally.o', command: ./weighs}}
run: {rounds: 3, warmup: 0, observe: together}";
    folder.run(scenario, &[]).exits(0);
    assert_eq!(values(&folder.record(), "default", "p.entries"), [100.0, 200.0, 100.0]);
}

#[test]
fn a_wrong_object_is_an_error_before_anything_runs() {
    if !has_root() {
        return;
    }
    let folder = with("object/weighs.c");
    compile(&folder, "pinned.o", &["-DPINNED"]);
    compile(&folder, "closed.o", &["-DLICENCE=\"Proprietary\""]);
    compile(&folder, "bare.o", &["-g0"]);
    folder.write("cut.o", &std::fs::read(folder.path("tally.o")).unwrap()[..2000]).write("empty.o", "");
    let refuses = |probe: &str, expected: &str| {
        let scenario = format!("workloads: {{w: {{command: touch ran}}}}\nprobes: {{p: {{{probe}}}}}");
        folder.run(&scenario, &[]).exits(2).says(expected).says("--> s.yaml:3:");
        assert!(!folder.path("ran").exists());
    };
    for (file, expected) in [
        ("gone.o", "cannot read"),
        (".", "is not a file"),
        ("s.yaml", "is not an ELF file"),
        ("empty.o", "is not an ELF file"),
        ("weighs", "holds no BPF"),
        ("cut.o", "libbpf can read"),
        ("bare.o", "-O2 -g"),
        ("pinned.o", "the map `events` of pinned.o is pinned"),
        ("closed.o", "compatible with the GPL"),
    ] {
        refuses(&format!("object: {file}, programs: {{on_weigh: {{}}}}"), expected);
    }
    for (programs, expected) in [
        ("", "`on_entry`, in the section `uprobe`, has no place"),
        ("on_wiegh: {}", "did you mean `on_weigh`?"),
        ("on_entry: {uprobe: './weighs:wiegh'}", "did you mean `weigh`?"),
        ("on_entry: {tracepoint: 'sched:sched_switch'}", "cannot go on a `tracepoint`"),
        ("on_ask: {tracepoint: 'sched:sched_swich'}", "did you mean `sched:sched_switch`?"),
        ("on_fork: {tracepoint: 'sched:sched_switch'}", "only where its section says"),
        ("misspelt: {}", "names `sched_swich`, which this kernel does not have"),
        ("on_packet: {}", "a kind that a probe cannot attach"),
        ("on_weigh: {scope: host}", "remove `scope: host`"),
        ("careless: {uprobe: './weighs:weigh'}", "verifier refused the program `careless`"),
        ("careless: {uprobe: './weighs:weigh'}", "| R0 invalid mem access 'map_value_or_null'\n"),
    ] {
        refuses(&format!("object: tally.o, programs: {{{programs}}}"), expected);
    }
    for (maps, expected) in [
        ("entires: counter", "did you mean `entries`?"),
        ("events: counter", "RingBuf"),
        ("recent: counter", "forgets entries"),
        ("parity: counter", "one of `calls`, `sum`"),
        ("parity: {field: sun}", "did you mean `sum`?"),
        ("parity: {field: sum, key: 2}", "no entry 2"),
        ("nested: {key: 1}", "keys are not integers"),
        ("entries: histogram", "one number is no histogram"),
    ] {
        refuses(&format!("object: tally.o, programs: {{on_weigh: {{}}}}, maps: {{{maps}}}"), expected);
    }
}

#[test]
fn wrong_keys_need_no_object_to_be_found() {
    for (probe, expected) in [
        ("object: a.o, action: count", "has no `action`"),
        ("object: a.o, uprobe: 'a:b'", "exactly one place"),
        ("uprobe: 'a:b', maps: {m: counter}", "only an `object` has"),
        ("object: a.o, programs: {f: {uprobe: 'a:b', kprobe: c}}", "more than one place"),
        ("object: a.o, maps: {m: histogarm}", "did you mean `histogram`?"),
        ("object: a.o, maps: {m: {buckets: 2}}", "add `type: histogram`"),
        ("object: a.o, maps: {m: {type: histogram, buckets: 0}}", "write `log2`"),
        ("object: a.o, maps: {m: histogram, m.p50: counter}", "already has a metric `p.m.p50`"),
    ] {
        let folder = Folder::new();
        folder.write("s.yaml", format!("version: 1\nworkloads: {{w: {{command: a}}}}\nprobes: {{p: {{{probe}}}}}"));
        folder.runner(&["validate", "s.yaml"]).exits(2).says(expected);
    }
}

#[test]
fn an_object_on_kprobes_counts_or_is_missing_with_the_reason() {
    let folder = with("object/weighs.c");
    let scenario = "workloads: {w: {command: ./weighs}}
probes: {p: {object: tally.o, programs: {on_read: {}}, maps: {asks: counter}}}";
    let missing = || -> Value { folder.record()["samples"][0]["missing"].clone() };
    if has_root() && has_kprobes() {
        let programs = format!("on_read: {{kprobe: {GETSID}}}, on_return: {{kretprobe: {GETSID}}}");
        let probe = format!("{{object: tally.o, programs: {{{programs}}}, maps: {{returns: counter}}}}");
        folder.compile("asks.c", "asks", &[]);
        folder
            .run(&format!("workloads: {{w: {{command: ./asks}}}}\nprobes: {{p: {probe}}}"), &["--rounds", "1"])
            .exits(0);
        assert_eq!(values(&folder.record(), "default", "p.returns"), [11.0]);
        assert_eq!(hits(&folder.record(), "default"), [json!({"p": 22})]);
        // The loader reads the header of the C library.
        folder.run(scenario, &["--rounds", "1"]).exits(0);
        assert!(hits(&folder.record(), "default")[0]["p"].as_u64() >= Some(1));
    } else if has_root() {
        folder.run(scenario, &["--rounds", "1"]).exits(0).says("the probe `p` is missing");
        assert_eq!(missing(), json!({"p.asks": "this kernel has no kprobes"}));
    }
    folder.unprivileged(&folder.run_command(scenario, &["--rounds", "1"])).exits(0);
    assert_eq!(missing(), json!({"p.asks": "loading a BPF program needs root"}));
}

#[test]
fn the_shipped_scenario_sees_every_byte_that_is_written() {
    if !has_root() {
        return;
    }
    let (folder, file) = (Folder::new(), repo("scenarios/custom-bpf.yaml"));
    folder.runner(&["run", file.to_str().unwrap(), "--set", "lines=99", "--rounds", "1", "--out", "out"]).exits(0);
    let record = folder.record();
    // Nine lines of two bytes, and ninety of three.
    assert_eq!(["buffered", "unbuffered"].map(|variant| values(&record, variant, "write.bytes")), [[288.0]; 2]);
    assert_eq!(["buffered", "unbuffered"].map(|it| values(&record, it, "write.size.count")), [[1.0], [99.0]]);
}
