//! What the runner itself adds to a measurement.

use std::time::Instant;

use crate::support::Target::{AtLeast, AtMost};
use crate::support::{Bench, RUNNER, is_root, median, repo};

pub fn time_and_memory(bench: &mut Bench) {
    let [ours, theirs] = bench.race(
        9,
        [
            &[RUNNER, "bench", "true", "--rounds", "2000"],
            &["hyperfine", "--shell=none", "--warmup=1", "--runs=2000", "true"],
        ],
    );
    let peer = bench.run(&["hyperfine", "--version"]);
    let detail = format!("{ours:.2} s; {} {theirs:.2} s", peer.trim());
    bench.report("2,000 rounds of `true`, time ÷ hyperfine's", ours / theirs, AtMost(1.0), &detail);

    let request = bench.json(&[RUNNER, "bench", "true", "--rounds", "101", "--plugin", "json"]);
    let samples = request["record"]["samples"].as_array().expect("samples");
    let ours =
        median(samples.iter().filter_map(|sample| sample["metrics"]["max-rss"].as_f64()).collect()) / 1_048_576.0;
    let kibibytes =
        |_| bench.run(&["time", "--format=%M", "--output=/dev/stdout", "true"]).trim().parse().expect("KiB");
    let theirs = median((0..101).map(kibibytes).collect()) / 1024.0;
    let detail = format!("{ours:.2} MiB; GNU time {theirs:.2} MiB");
    bench.report("max-rss of `true`, MiB from GNU time's", (ours - theirs).abs(), AtMost(0.5), &detail);
}

/// Whether a process grows with the runs that it makes.
pub fn many_runs(bench: &mut Bench) {
    let scenario = "version: 1\nworkloads: {w: {command: 'true'}}\nvariants: {a: {env: {V: a}}, b: {env: {V: b}}}\n\
                    counters: [page-faults]\ndiagnostics: {hot: {type: cpu}}\nrun: {rounds: 20}\n";
    std::fs::write(bench.path("s.yaml"), scenario).expect("a scenario");
    // The first report may compile its plugin.
    let [_, few, many] = ["1", "10", "100"].map(|runs| bench.peak(&[RUNNER, "run", "s.yaml", "--repeat", runs]));
    bench.report(
        "peak memory, 100 runs in one process ÷ 10",
        many / few,
        AtMost(1.1),
        &format!("{many:.1} and {few:.1} MiB"),
    );
}

pub fn first_report(bench: &mut Bench) {
    if !is_root() {
        return bench.skip("it needs root");
    }
    let start = Instant::now();
    bench.run(&[RUNNER, "run", &repo("scenarios/uprobe.yaml"), "--out", "out"]);
    bench.report("scenarios/uprobe.yaml, seconds to its report", start.elapsed().as_secs_f64(), AtMost(45.0), "");

    let request = bench.json(&[RUNNER, "report", "out", "--plugin", "json"]);
    let comparisons = request["analysis"]["comparisons"].as_array().expect("comparisons").iter();
    let resolved =
        comparisons.filter(|it| it["case"] == "call" && it["metric"] == "sec/op" && it["verdict"] == "worse");
    let costs: Vec<String> =
        resolved.map(|it| format!("{:.2}", it["delta"].as_f64().expect("a delta") * 1e6)).collect();
    bench.report(
        "probes whose cost it resolves",
        costs.len() as f64,
        AtLeast(4.0),
        &format!("{} µs", costs.join(", ")),
    );
}
