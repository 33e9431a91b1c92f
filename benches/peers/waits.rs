//! What a profile of waits costs a program that does little but switch, beside `perf record`.

use crate::support::Target::AtMost;
use crate::support::{Bench, RUNNER, is_root, median, repo};

/// Two threads hand a byte back and forth on one CPU. Each turn is 10,000 switches and then a sleep of 20 ms.
const SCENARIO: &str = "version: 1
params: {turns: 20}
workloads: {w: {command: './waits busy {{ turns }}'}}
run: {rounds: 1, warmup: 0, observe: together}
diagnostics: {waits: {type: wait, required: true}}
";
const SWITCHES: f64 = 20.0 * 10_000.0;

pub fn many_switches(bench: &mut Bench) {
    if !is_root() {
        return bench.skip("it needs root");
    }
    bench.run(&["cc", "-O1", "-pthread", "-o", "waits", &repo("tests/fixtures/waits.c")]);
    std::fs::write(bench.path("s.yaml"), SCENARIO).expect("a scenario");
    let own = |bench: &Bench, key: &str| bench.json(&["cat", "own.json"])[key].as_f64().expect("the program's figure");

    let perf = "perf record -q -o /dev/null -e cs -c 1 --switch-events --call-graph dwarf ./waits busy 20";
    let commands = [&["./waits", "busy", "20"][..], &[RUNNER, "run", "s.yaml", "--plugin=csv"], &["sh", "-c", perf]];
    let mut times = [const { Vec::new() }; 3];
    for _ in 0..5 {
        for (words, times) in commands.iter().zip(&mut times) {
            bench.run(words);
            times.push(own(bench, "rally-seconds") / SWITCHES * 1e6);
        }
    }
    let [alone, ours, theirs] = times.map(median);
    let detail = format!("{:.1} µs, to {alone:.1} µs alone; perf {:.1} µs", ours - alone, theirs - alone);
    bench.report("time added to a switch ÷ perf's", (ours - alone) / (theirs - alone), AtMost(1.0), &detail);

    let peak = |turns: u32| {
        let (out, turns) = (format!("--out=out-{turns}"), format!("turns={turns}"));
        bench.peak(&[RUNNER, "run", "s.yaml", &out, "--set", &turns, "--plugin=csv"])
    };
    let (small, large) = (peak(20), peak(200));
    let detail = format!("{large:.1} MiB for 2 million switches; {small:.1} MiB for a tenth");
    bench.report("peak memory with ten times the switches", large / small, AtMost(1.1), &detail);

    let profile = &bench.json(&[RUNNER, "report", "out-200", "--plugin=json"])["profiles"][0];
    let list = |value: &serde_json::Value| value.as_array().expect("a list").clone();
    let nap = list(&profile["functions"]).iter().position(|function| function["name"] == "rare_nap");
    let naps = list(&profile["stacks"]).into_iter().filter(|it| list(&it["frames"]).contains(&nap.into()));
    let (found, truth) = (naps.filter_map(|it| it["value"].as_f64()).sum::<f64>(), own(bench, "rare_nap"));
    let detail = format!("{found:.3} s; by the program's own clock {truth:.3} s");
    bench.report("error in the time of the rare sleeps, %", (found / truth - 1.0).abs() * 100.0, AtMost(5.0), &detail);
}
