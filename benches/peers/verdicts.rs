//! How often verdicts are right on this machine, and how fast `compare` gives them.

use std::fmt::Write as _;

use serde_json::Value;

use crate::support::Target::{AtLeast, AtMost};
use crate::support::{Bench, RUNNER, repo};

const TRIALS: usize = 60;
const ROUNDS: &str = "30";

pub fn false_alarms_and_power(bench: &mut Bench) {
    bench.run(&["cc", "-O2", "-o", "spin", &repo("benches/peers/spin.c")]);
    // The steps that make the whole process take a given time, from a line through two points.
    const MANY: f64 = 1e7;
    let [idle, busy] = bench.race(30, [&["./spin", "0"], &["./spin", &MANY.to_string()]]);
    let taking = |seconds: f64| format!("./spin {:.0}", (seconds - idle) / (busy - idle) * MANY);
    // Starting up is part of the program's work, so 3% more of it is a little over 3% more steps.
    let (same, more) = (taking(0.005), taking(0.005 * 1.03));

    let (ours, theirs) = count_verdicts(bench, &same, &same, |verdict| verdict != "unclear");
    let detail = format!("hyperfine's samples: {theirs}");
    bench.report("a 5 ms program against itself, false alarms in 60", ours, AtMost(7.0), &detail);
    let (ours, theirs) = count_verdicts(bench, &same, &more, |verdict| verdict == "worse");
    let detail = format!("hyperfine's samples: {theirs}");
    bench.report("with 3% more work, found slower in 60", ours, AtLeast(50.0), &detail);
}

/// hyperfine has no test of its own, so its samples get benchstat's, through `runner compare`.
fn count_verdicts(bench: &Bench, old: &str, new: &str, counts: fn(&Value) -> bool) -> (f64, f64) {
    let judge = |words: &[&str]| {
        let comparison = &bench.json(words)["analysis"]["comparisons"][0];
        assert_eq!(comparison["metric"], "wall-time");
        f64::from(u8::from(counts(&comparison["verdict"])))
    };
    (0..TRIALS).fold((0.0, 0.0), |(ours, theirs), _| {
        let names = ["--command-name=old", "--command-name=new"];
        bench.run(&[
            "hyperfine",
            "-N",
            "--warmup=1",
            "--runs",
            ROUNDS,
            "--export-json=h.json",
            names[0],
            names[1],
            old,
            new,
        ]);
        (
            ours + judge(&[RUNNER, "bench", old, new, "--rounds", ROUNDS, "--plugin", "json"]),
            theirs + judge(&[RUNNER, "compare", "h.json", "--plugin", "json"]),
        )
    })
}

pub fn large_files(bench: &mut Bench) {
    let mut random = fastrand::Rng::with_seed(1);
    for (benchmarks, runs, most_memory) in [(500, 100, 55.0), (5000, 10, 100.0)] {
        for file in ["old.txt", "new.txt"] {
            let mut text = "goos: linux\ngoarch: amd64\npkg: example\n".to_owned();
            for index in (0..benchmarks * runs).map(|line| line / runs) {
                let time = f64::from(100 + index) * (1.0 + random.f64() / 20.0);
                let (bytes, allocations) = (index * 16 + random.u32(..3), index % 7);
                writeln!(
                    text,
                    "BenchmarkWork/n={index}-8\t1000000\t{time:.1} ns/op\t{bytes} B/op\t{allocations} allocs/op"
                )
                .expect("a string takes any text");
            }
            std::fs::write(bench.path(file), text).expect("room for the input");
        }
        let what = format!("{benchmarks} benchmarks × {runs} runs, times as fast as benchstat");
        let (ours, theirs) = ([RUNNER, "compare", "old.txt", "new.txt"], ["benchstat", "old.txt", "new.txt"]);
        let has_peer = std::process::Command::new("benchstat").arg("-h").output().is_ok();
        if has_peer {
            let [ours, theirs] = bench.race(9, [&ours, &theirs]);
            bench.report(&what, theirs / ours, AtLeast(1.5), &format!("{ours:.2} s; benchstat {theirs:.2} s"));
        } else {
            let [ours] = bench.race(9, [&ours]);
            bench.skip(&format!("{what}: benchstat is not installed; `compare` alone took {ours:.2} s"));
        }
        let peer = has_peer.then(|| format!("benchstat {:.0} MiB", bench.peak(&theirs)));
        bench.report("its peak memory, in MiB", bench.peak(&ours), AtMost(most_memory), &peer.unwrap_or_default());
    }
}
