//! The CPU profiler, beside `perf record --call-graph dwarf` and `perf script`.

use crate::support::Target::AtMost;
use crate::support::{Bench, RUNNER, repo};

/// One execution that is both timed and profiled, at perf's own size of the stack, so that both do the same work.
const SCENARIO: &str = "version: 1
params: {milliseconds: 0}
workloads:
  words: {command: ./words 10000000}
  split: {command: './split threads {{ milliseconds }}'}
run: {rounds: 1, warmup: 0, observe: together}
diagnostics: {hot: {type: cpu, event: cpu-clock, frequency: 4000, stack-size: 8KiB, required: true}}
";

pub fn time_and_memory(bench: &mut Bench) {
    bench.run(&["cc", "-O2", "-g", "-DBUCKETS=4096", "-o", "words", &repo("scenarios/subjects/words.c")]);
    std::fs::write(bench.path("s.yaml"), SCENARIO).expect("a scenario");

    // perf gets the flags that spare it a copy of each binary and a second's wait for BPF events.
    let record = "perf record -q -N --no-bpf-event -e cpu-clock -F 4000 --call-graph dwarf -o perf.data";
    let perf = &format!("{record} ./words 10000000 && perf script -i perf.data");
    let [alone, ours, theirs, bare] = bench.race(
        3,
        [
            &["./words", "10000000"],
            &[RUNNER, "run", "s.yaml", "--case=words", "--plugin=json"],
            &["sh", "-c", perf],
            &["sh", "-c", &format!("{perf} --no-inline")],
        ],
    );
    let detail =
        format!("{ours:.2} s; {} {theirs:.2} s; unprofiled {alone:.2} s", bench.run(&["perf", "version"]).trim());
    bench.report("start to symbolized stacks, time ÷ perf's", ours / theirs, AtMost(1.0), &detail);
    bench.report("the same ÷ perf's without inlined calls", ours / bare, AtMost(1.0), &format!("perf {bare:.2} s"));

    // Both take enough samples to touch all of the rings. csv is a small plugin, whose memory hides nothing.
    // The peak that `time` gives is the workload's if that is larger, so this one takes no memory.
    bench.run(&["cc", "-O1", "-pthread", "-o", "split", &repo("tests/fixtures/split.c")]);
    let peak = |milliseconds: u32| {
        let (out, amount) = (format!("out-{milliseconds}"), format!("milliseconds={milliseconds}"));
        let run = [RUNNER, "run", "s.yaml", "--out", &out, "--case=split", "--set", &amount, "--plugin=csv"];
        let peak = bench.peak(&run);
        let request = bench.json(&[RUNNER, "report", &out, "--plugin", "json"]);
        (request["profiles"][0]["sampling"]["samples"].as_u64().expect("samples"), peak)
    };
    peak(1);
    let ((few, small), (many, large)) = (peak(1_000), peak(10_000));
    let detail = format!("{large:.1} MiB for {many} samples; {small:.1} MiB for {few}");
    bench.report("peak memory with ten times the samples", large / small, AtMost(1.1), &detail);
}
