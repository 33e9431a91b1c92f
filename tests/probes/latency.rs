//! The action `latency`, on programs whose calls are known.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{LINKS, links, with_calls};
use crate::support::{Background, Folder, Outcome, eventually, has_root, installed_go, repo, values};

/// Times each function of `./app` in two rounds, in a probe with the same name as its last word.
fn time(folder: &Folder, link: &str, functions: &[&str]) -> Outcome {
    let probe = |function: &&str| format!("  {}: {{uprobe: './app:{function}', action: latency}}\n", name(function));
    let probes: String = functions.iter().map(probe).collect();
    let scenario = format!("workloads: {{w: {{command: ./app}}}}\nrun: {{rounds: 2, warmup: 0}}\nprobes:\n{probes}");
    Outcome::of(folder.run_command(&scenario, &[]).env("RUNNER_UPROBE_LINK", link))
}

fn name(function: &str) -> &str {
    function.rsplit([':', '.']).next().unwrap().trim_matches('*')
}

/// Asserts each probe's `.calls` and `.dropped`.
#[track_caller]
fn expect(folder: &Folder, link: &str, expected: &[(&str, u32, u32)]) -> (Value, Outcome) {
    let outcome = time(folder, link, &Vec::from_iter(expected.iter().map(|(function, ..)| *function))).exits(0);
    let record = folder.record();
    for (function, calls, dropped) in expected {
        let found = ["calls", "dropped"].map(|it| values(&record, "default", &format!("{}.{it}", name(function))));
        assert_eq!(found, [calls, dropped].map(|count| [f64::from(*count); 2]), "{function}, {link}");
    }
    (record, outcome)
}

fn returns<'r>(record: &'r Value, probe: &str) -> &'r Value {
    &record["cases"][0]["variants"][0]["observers"][probe]["returns"]
}

fn built(fixture: &str, flags: &[&str]) -> Folder {
    let folder = Folder::new();
    folder.compile(fixture, "app", flags);
    folder
}

#[test]
fn times_lie_between_those_that_the_program_takes_inside_and_outside_the_call() {
    if !has_root() {
        return;
    }
    let scenario = "workloads: {w: {command: ./app, parse: json}}
probes: {nap: {uprobe: './app:nap', action: latency}}
run: {rounds: 1, warmup: 0, observe: together}";
    for link in links() {
        let folder = built("latency/naps.c", &[]);
        Outcome::of(folder.run_command(scenario, &[]).env("RUNNER_UPROBE_LINK", link)).exits(0);
        let record = folder.record();
        for (figure, slack) in [("time", 0.0), ("max", 0.0), ("p50", 0.05), ("p90", 0.05), ("p99", 0.05)] {
            let [inside, probed, outside] =
                ["inside", "nap", "outside"].map(|side| values(&record, "default", &format!("{side}.{figure}"))[0]);
            let bounds = inside * (1.0 - slack)..=outside * (1.0 + slack);
            assert!(bounds.contains(&probed), "{figure}, {link}: {probed} is not in {bounds:?}");
            assert_eq!(record["metrics"][format!("nap.{figure}")], json!({"unit": "s", "better": "lower"}));
        }
        let histogram = &record["samples"][0]["histograms"]["nap"];
        let buckets = histogram["buckets"].as_array().unwrap();
        assert_eq!(buckets.iter().map(|bucket| bucket["count"].as_u64().unwrap()).sum::<u64>(), 100);
        assert!(histogram["floor"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn threads_forks_and_execs_count_and_a_call_that_exits_is_dropped() {
    if !has_root() {
        return;
    }
    for link in links() {
        let (record, outcome) = expect(&built("calls.c", &[]), link, &[("work", 1111, 0), ("leave", 0, 1)]);
        let missing = &record["samples"][0]["missing"];
        assert_eq!([&missing["leave.p50"], &missing["leave.time"]], ["no call was seen to return"; 2]);
        outcome.says("`leave` dropped 1 of the calls").says("`work` times a function that is too short");
    }
}

/// There are more of them than the map of open calls has entries.
#[test]
fn threads_that_have_ended_leave_room_for_later_ones() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    let source = "#include <pthread.h>
        void *work(void *it) { return it; }
        int main(void) { pthread_t it; for (int i = 0; i < 33000; i++) pthread_create(&it, 0, work, 0), pthread_join(it, 0); }";
    folder.write("app.c", source).compile(folder.path("app.c").to_str().unwrap(), "app", &["-O0"]);
    let scenario = "workloads: {w: {command: ./app}}
probes: {p: {uprobe: './app:work', action: latency}}
run: {rounds: 1, warmup: 0, observe: together}";
    folder.run(scenario, &[]).exits(0);
    assert_eq!(["p.calls", "p.dropped"].map(|metric| values(&folder.record(), "default", metric)[0]), [33000.0, 0.0]);
}

#[test]
fn recursion_loops_and_tail_calls_count_once() {
    if !has_root() {
        return;
    }
    for link in links() {
        let folder = built("latency/shapes.c", &[]);
        let expected = [("descend", 10, 0), ("forward", 10, 0), ("spin", 10, 0), ("ping", 10, 0), ("never", 0, 0)];
        let (record, outcome) = expect(&folder, link, &expected);
        assert!(values(&record, "default", "forward.time")[0] >= 0.01, "the sleep of the function that it jumps to");
        assert_eq!(values(&record, "default", "never.time"), [0.0; 2]);
        assert_eq!(record["samples"][0]["missing"]["never.p99"], "the function was not called");
        let has_sessions = record["cases"][0]["variants"][0]["observers"]["spin"]["link"] == "uprobe-session";
        assert_eq!(returns(&record, "descend"), if has_sessions { "return-probe" } else { "exits" });
        outcome.says("`descend` is hit so often within each call");
    }
}

#[test]
fn a_long_jump_hides_no_later_call_and_a_jump_to_a_library_is_dropped() {
    if !has_root() {
        return;
    }
    let folder = built("latency/shapes.c", &["-DJUMPS"]);
    let expected = [("escape", 20, 10), ("odd_to_library", 5, 5), ("forward", 10, 0), ("slow", 20, 0)];
    expect(&folder, LINKS[0], &expected).1.says("-fno-optimize-sibling-calls");
    time(&folder, LINKS[0], &["to_library"]).exits(2).says("ends by jumping to a library");
    time(&folder, LINKS[0], &["with_data"]).exits(2).says("bytes that are not instructions");
}

#[test]
fn exceptions_and_panics_pass_through_and_are_dropped() {
    if !has_root() {
        return;
    }
    let (cpp, rust) = (built("latency/throws.cc", &["-O2"]), Folder::new());
    let source = repo("tests/fixtures/latency/panics.rs");
    Outcome::of(Command::new("rustc").args(["-O", "-o"]).arg(rust.path("app")).arg(source)).exits(0);
    for link in links() {
        let (record, _) = expect(&cpp, link, &[("app::parse", 60, 30), ("app::guard", 90, 0), ("app::leaf", 90, 0)]);
        assert_eq!(returns(&record, "parse"), "exits");
        expect(&rust, link, &[("panics::parse", 60, 30)]);
    }
    let scenario = "workloads: {w: {command: ./app}}\nprobes: {p: {uretprobe: './app:panics::parse'}}";
    rust.run(scenario, &[]).exits(2).says("could crash the workload");
}

#[test]
fn a_call_that_threw_is_not_ended_by_a_later_one_of_the_function_that_it_jumps_to() {
    if has_root() {
        expect(&built("latency/overrides.cc", &["-O2"]), LINKS[0], &[("Derived::run", 10, 20)]);
    }
}

#[test]
fn a_bystander_that_throws_is_neither_timed_nor_harmed() {
    if !has_root() {
        return;
    }
    let folder = built("throws.cc", &[]);
    let mut bystander = Background::start(Command::new(folder.path("app")).arg(folder.path("started")));
    eventually("the bystander has started", || folder.path("started").exists());
    for link in links() {
        expect(&folder, link, &[("work", 50, 0)]);
    }
    assert!(bystander.0.try_wait().unwrap().is_none());
}

#[test]
fn go_is_counted_and_timed_on_moving_stacks_and_through_panics() {
    if !has_root() {
        return;
    }
    let recent = installed_go("1.26");
    for (go, link) in [Path::new("go")].into_iter().chain(recent.as_deref()).zip(LINKS) {
        let (folder, source) = (Folder::new(), repo("tests/fixtures/latency/stacks.go"));
        let mut build = Command::new(go);
        build.env("CGO_ENABLED", "0").args(["build", "-ldflags=-s -w", "-o"]).arg(folder.path("app")).arg(source);
        Outcome::of(&mut build).exits(0);
        let expected = [("main.grow", 40, 0), ("main.(*worker).risky", 80, 40), ("main.(*worker).survive", 40, 0)];
        let (record, _) = expect(&folder, link, &expected);
        assert!(values(&record, "default", "grow.time")[0] >= 0.04, "each call sleeps for a millisecond");

        let scenario =
            |kind| format!("workloads: {{w: {{command: ./app}}}}\nprobes: {{p: {{{kind}: './app:main.grow'}}}}");
        folder.run(&scenario("uprobe"), &["--rounds", "2"]).exits(0);
        assert_eq!(values(&folder.record(), "default", "p.calls"), [4000.0; 2]);
        folder.run(&scenario("uretprobe"), &[]).exits(2).says("whose stacks move");
        let counted = scenario("action: latency, counters: [page-faults], uprobe");
        folder.run(&counted, &[]).exits(2).says("goroutines share threads");
        time(&folder, link, &["runtime.memmove"]).exits(2).says("is assembly");
    }
}

#[test]
fn a_glob_is_one_aggregate_of_the_outermost_calls() {
    if !has_root() {
        return;
    }
    let scenario = "workloads: {w: {command: ./app}}
probes: {all: {uprobe: './app:p?ng'}, outer: {uprobe: './app:p*ng', action: latency}}";
    for link in links() {
        let folder = built("latency/shapes.c", &[]);
        Outcome::of(folder.run_command(scenario, &["--rounds", "1"]).env("RUNNER_UPROBE_LINK", link)).exits(0);
        let record = folder.record();
        let found = ["all.calls", "outer.calls", "outer.dropped"].map(|metric| values(&record, "default", metric)[0]);
        assert_eq!(found, [90.0, 10.0, 0.0], "{link}");
        assert_eq!(record["cases"][0]["variants"][0]["observers"]["all"]["matches"], json!(["ping", "pong"]));
        time(&folder, link, &["absent*"]).exits(2).says("no function of ./app matches `absent*`");
    }
}

#[test]
fn a_busy_probe_within_a_timed_call_is_warned_of() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    let source = "volatile int calls; __attribute__((noinline)) void inner(void) { calls++; }
        void idle(void) { calls--; }
        int main(void) { while (calls < 200000) inner(); }";
    folder.write("app.c", source).compile(folder.path("app.c").to_str().unwrap(), "app", &["-O0", "-g"]);
    let scenario = "workloads: {w: {command: ./app}}
variants: {a: {}, b: {env: {B: 1}}}
probes:
  outer: {uprobe: './app:main', action: latency}
  inner: {uprobe: './app:inner'}
  idle: {uprobe: './app:idle', action: latency}";
    let outcome = folder.run(scenario, &["--rounds", "2"]).exits(0);
    let warnings =
        Vec::from_iter(outcome.stderr.lines().filter(|line| line.contains("`idle`") || line.contains("`inner`")));
    assert_eq!(
        warnings,
        [
            "warning: the probe `idle` on `./app:idle` was never hit in case `w`",
            "warning: in case `w`, the many hits of `inner` may lengthen the calls timed by `outer`",
        ]
    );
}

#[test]
fn the_built_ins_can_be_timed() {
    if !has_root() {
        return;
    }
    let scenario = "workloads:
  call: {builtin: call, with: {calls: 20, instruction: push}, params: {place: 'self:target'}}
  usleep: {builtin: usleep, with: {calls: 20, micros: 1}, params: {place: 'libc.so.6:usleep'}}
probes: {p: {uprobe: '{{ place }}', action: latency}}";
    for link in links() {
        let folder = Folder::new();
        Outcome::of(folder.run_command(scenario, &["--rounds", "1"]).env("RUNNER_UPROBE_LINK", link)).exits(0);
        assert_eq!(values(&folder.record(), "default", "p.calls"), [20.0; 2], "{link}");
    }
}

#[test]
fn a_check_can_gate_a_percentile() {
    if !has_root() {
        return;
    }
    let folder = with_calls();
    let scenario = |check| {
        let probes = "probes: {p: {uprobe: './calls:work', action: latency}}";
        format!("workloads: {{w: {{command: ./calls}}}}\n{probes}\nchecks: [{check}]")
    };
    folder.run(&scenario("{metric: p.p50, max: 10s}, {metric: p.dropped, max: 0}"), &["--rounds", "6"]).exits(0);
    folder.run(&scenario("{metric: p.p99, max: 1ns}"), &["--rounds", "6"]).exits(1).says("check failed");
}

#[test]
fn counters_cover_each_call_while_its_thread_sleeps_and_migrates() {
    if !has_root() {
        return;
    }
    let scenario = "workloads: {w: {command: ./app}}
probes: {p: {uprobe: './app:touch', action: latency, counters: [page-faults, task-clock, absent/event=1/]}}";
    for link in links() {
        let folder = built("latency/touches.c", &[]);
        let mut command = folder.run_command(scenario, &["--rounds", "1"]);
        Outcome::of(command.env("RUNNER_UPROBE_LINK", link)).exits(0).says("`p` cannot count `absent/event=1/`");
        let record = folder.record();
        let [calls, dropped, faults, on_cpu, time] = ["calls", "dropped", "page-faults", "task-clock", "time"]
            .map(|figure| values(&record, "default", &format!("p.{figure}"))[0]);
        assert!(calls + dropped == 200.0 && calls > 100.0, "{link}: {calls} calls, {dropped} dropped");
        // A thread's first call may fault in the page on which the kernel single-steps.
        assert!((0.0..=4.0).contains(&(faults - 64.0 * calls)), "{link}: {faults} faults in {calls} calls");
        assert!(0.0 < on_cpu && on_cpu < time - calls * 400e-6, "{link}: {on_cpu} s of {time} s on a CPU");
        assert_eq!(record["samples"][0]["missing"], json!({"p.absent/event=1/": "this host has no PMU `absent`"}));
    }
}

#[test]
fn counters_that_a_probe_cannot_take_are_an_error() {
    for (keys, expected) in [
        ("counters: [cs]", "only `latency` has `counters`"),
        ("action: latency, counters: [cs, cs]", "already has a metric `p.cs`"),
        ("action: latency, counters: [cs, faults, cycles, branches, task-clock]", "at most 4"),
    ] {
        let scenario = format!("workloads: {{w: {{command: ./app}}}}\nprobes: {{p: {{uprobe: './app:f', {keys}}}}}");
        Folder::new().run(&scenario, &[]).exits(2).says(expected);
    }
}
