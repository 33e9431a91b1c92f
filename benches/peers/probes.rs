//! What a probe costs, beside bpftrace. Both probe only a program that is built here, and that they start.

use std::fs;

use serde_json::Value;

use crate::support::Target::AtMost;
use crate::support::{Bench, RUNNER, is_root, repo};

const CALLS: u64 = 20_000;
const TURNS: usize = 15;

pub fn cost_and_start(bench: &mut Bench) {
    if !is_root() {
        return bench.skip("it needs root");
    }
    build_calls(bench);
    let peer = bench.run(&["bpftrace", "--version"]);
    latency(bench, peer.trim());
    start(bench, peer.trim());
}

/// Unoptimized, the function starts with a `push`, which the kernel emulates instead of stepping.
pub fn build_calls(bench: &Bench) {
    bench.run(&["cc", "-O0", "-fcf-protection=none", "-o", "calls", &repo("benches/peers/calls.c")]);
}

fn latency(bench: &mut Bench, peer: &str) {
    let scenario = format!(
        "version: 1
workloads: {{w: {{command: ./calls {CALLS}, parse: json}}}}
variants:
  none: {{}}
  timed: {{probes: {{p: {{uprobe: './calls:work', action: latency}}}}}}
  counted: {{probes: {{p: {{uprobe: './calls:work', action: latency, counters: [page-faults]}}}}}}
run: {{rounds: 1, warmup: 0}}"
    );
    fs::write(bench.path("latency.yaml"), scenario).expect("a scenario");
    let script = "uprobe:./calls:work { @start[tid] = nsecs }
        uretprobe:./calls:work /@start[tid]/ { @time = hist(nsecs - @start[tid]); delete(@start[tid]) }";
    let (mut timed, mut counted, mut theirs) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..TURNS {
        let request = bench.json(&[RUNNER, "run", "latency.yaml", "--plugin", "json"]);
        let metric = |variant: &str, name: &str| {
            let mut samples = request["record"]["samples"].as_array().expect("samples").iter();
            samples.find(|it| it["variant"] == variant).and_then(|it| it["metrics"][name].as_f64()).expect("a metric")
        };
        let cost = |nanoseconds: f64| (nanoseconds - metric("none", "call")) / 1e3;
        for (variant, costs) in [("timed", &mut timed), ("counted", &mut counted)] {
            assert_eq!(metric(variant, "p.calls") + metric(variant, "p.dropped"), CALLS as f64);
            costs.push(cost(metric(variant, "call")));
        }
        let output = bench.run(&["bpftrace", "-f", "json", "-e", script, "-c", &format!("./calls {CALLS}")]);
        let lines = Vec::from_iter(output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()));
        let buckets = lines.iter().filter_map(|line| line["data"]["@time"].as_array()).flatten();
        assert_eq!(buckets.filter_map(|bucket| bucket["count"].as_u64()).sum::<u64>(), CALLS, "{output}");
        theirs.push(cost(lines.iter().find_map(|line| line["call"].as_f64()).expect("the program's own time")));
    }
    // The two cannot be interleaved finely, and what disturbs a turn only adds to it.
    let [timed, counted, theirs] = [timed, counted, theirs].map(|costs| costs.into_iter().fold(f64::NAN, f64::min));
    let detail = format!("{timed:.2} µs; {peer} {theirs:.2} µs");
    bench.report("a `latency` call, cost ÷ bpftrace's", timed / theirs, AtMost(1.0), &detail);
    bench.report("a `latency` call with one counter, µs", counted, AtMost(6.0), "");
}

/// The probe has an execution of its own, so the runner runs the command twice, and reports.
fn start(bench: &mut Bench, peer: &str) {
    let scenario = "version: 1
workloads: {w: {command: ./calls}}
probes: {p: {uprobe: './calls:work', required: true}}
run: {rounds: 1, warmup: 0}";
    fs::write(bench.path("start.yaml"), scenario).expect("a scenario");
    let script = "uprobe:./calls:work { @calls = count() }";
    let [ours, theirs] =
        bench.race(TURNS, [&[RUNNER, "run", "start.yaml"], &["bpftrace", "-e", script, "-c", "./calls"]]);
    let detail = format!("{:.0} ms; {peer} {:.0} ms", ours * 1e3, theirs * 1e3);
    bench.report("one probe on an instant command, time ÷ bpftrace's", ours / theirs, AtMost(0.33), &detail);
}
