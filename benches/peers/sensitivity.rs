//! How small a change is found in ten seconds: in lockstep, in ordinary rounds, and by hyperfine.

use serde_json::Value;

use crate::support::Target::{AtLeast, AtMost};
use crate::support::{Bench, RUNNER, median, repo};

const SECONDS_PER_TRIAL: f64 = 10.0;
const SECONDS_PER_EXECUTION: f64 = 0.25;
/// For each program, the trials in lockstep, and those of each other way.
const WITH_MORE_WORK: [usize; 2] = [20, 5];
const WITH_THE_SAME: [usize; 2] = [15, 3];
const OF_THE_CHASE: usize = 5;

struct Program {
    name: &'static str,
    /// It is followed by the name of its input.
    command: &'static str,
    /// Makes an input with this many units of work.
    input: fn(usize) -> String,
    more_work: f64,
}

const PROGRAMS: [Program; 4] = [
    Program { name: "gzip", command: "gzip -c", input: prose, more_work: 0.01 },
    Program { name: "xz", command: "xz -c -T1", input: prose, more_work: 0.01 },
    Program { name: "sqlite3", command: "sqlite3 :memory: .quit -init", input: query, more_work: 0.01 },
    Program { name: "Python", command: "/usr/bin/python3", input: script, more_work: 0.02 },
];

#[derive(Clone, Copy)]
enum Way {
    Lockstep,
    Ordinary,
    Hyperfine,
}

pub fn small_changes(bench: &mut Bench) {
    let mut alarms = [0; 3];
    for program in &PROGRAMS {
        let (units, seconds) = calibrate(bench, program);
        let [old, same, more] = [("a", 0.0), ("b", 0.0), ("c", program.more_work)]
            .map(|(file, more)| write_input(bench, program, file, (units as f64 * (1.0 + more)) as usize));
        let found = count(bench, [&old, &more], seconds, WITH_MORE_WORK, |verdict| verdict == "worse");
        let what =
            format!("{}, {:.0} ms: {}% more work is found, %", program.name, seconds * 1e3, program.more_work * 1e2);
        bench.report(&what, percent(found[0], WITH_MORE_WORK[0]), AtLeast(90.0), &describe(found, WITH_MORE_WORK));
        let differed = count(bench, [&old, &same], seconds, WITH_THE_SAME, |verdict| verdict != "unclear");
        alarms = std::array::from_fn(|way| alarms[way] + differed[way]);
    }
    let trials = WITH_THE_SAME.map(|trials| trials * PROGRAMS.len());
    bench.report("identical programs differ, %", percent(alarms[0], trials[0]), AtMost(8.0), &describe(alarms, trials));
    cache_footprint(bench);
}

/// A change that lockstep understates. The truth is taken from ordinary rounds, right before and after each trial.
fn cache_footprint(bench: &mut Bench) {
    bench.run(&["cc", "-O2", "-o", "chase", &repo("benches/peers/chase.c")]);
    let commands = ["./chase 2048 10000000", "./chase 8192 10000000"];
    let change = |found: &Value| found["change"].as_f64().expect("a change");
    let mut truths = vec![change(&compare(bench, Way::Ordinary, commands, 0.0))];
    let (mut right, mut seen) = (0, Vec::new());
    for trial in 0..OF_THE_CHASE {
        let found = compare(bench, Way::Lockstep, commands, 0.0);
        truths.push(change(&compare(bench, Way::Ordinary, commands, 0.0)));
        let truth = median(truths[trial..].to_vec());
        right += usize::from(!found["withheld"].is_null() || (change(&found) / truth - 1.0).abs() <= 0.25);
        let source = if found["lockstep"] == true { "" } else { " (unfit)" };
        seen.push(format!("{:+.0}%{source} for {:+.0}%", change(&found) * 1e2, truth * 1e2));
    }
    let what = format!("a pointer chase, within a quarter or withheld, of {OF_THE_CHASE}");
    bench.report(&what, right as f64, AtLeast(OF_THE_CHASE as f64), &seen.join(", "));
}

/// How many trials of each way have a verdict that `counts`. The ways take turns, so that they meet the same machine.
fn count(
    bench: &Bench,
    commands: [&str; 2],
    seconds: f64,
    [ours, others]: [usize; 2],
    counts: fn(&Value) -> bool,
) -> [usize; 3] {
    let mut counted = [0; 3];
    for trial in 0..ours {
        let ways = if trial % (ours / others) == 0 { 3 } else { 1 };
        for (way, counted) in [Way::Lockstep, Way::Ordinary, Way::Hyperfine].into_iter().zip(&mut counted).take(ways) {
            *counted += usize::from(counts(&compare(bench, way, commands, seconds)["verdict"]));
        }
    }
    counted
}

/// The comparison in the main metric. hyperfine has no test of its own, so its samples get benchstat's.
fn compare(bench: &Bench, way: Way, [old, new]: [&str; 2], seconds: f64) -> Value {
    let max_time = format!("{SECONDS_PER_TRIAL}s");
    let ours =
        |order| bench.json(&[RUNNER, "bench", old, new, "--order", order, "--max-time", &max_time, "--plugin", "json"]);
    let mut report = match way {
        Way::Lockstep => ours("lockstep"),
        Way::Ordinary => ours("interleaved"),
        Way::Hyperfine => {
            let runs = format!("--runs={:.0}", SECONDS_PER_TRIAL / 2.0 / seconds);
            bench.run(&["hyperfine", "-N", "--warmup=1", &runs, "--export-json=h.json", old, new]);
            bench.json(&[RUNNER, "compare", "h.json", "--plugin", "json"])
        }
    };
    report["analysis"]["comparisons"][0].take()
}

/// The units of work that take the program its time, and the seconds that they do take.
fn calibrate(bench: &Bench, program: &Program) -> (usize, f64) {
    let time = |units| bench.race(7, [&Vec::from_iter(write_input(bench, program, "a", units).split(' '))])[0];
    let units = (0..4).fold(200_000, |units, _| (units as f64 * SECONDS_PER_EXECUTION / time(units)) as usize);
    (units, time(units))
}

/// Returns the command that works on it.
fn write_input(bench: &Bench, program: &Program, file: &str, units: usize) -> String {
    std::fs::write(bench.path(file), (program.input)(units)).expect("room for the input");
    format!("{} {file}", program.command)
}

fn percent(count: usize, trials: usize) -> f64 {
    (1e3 * count as f64 / trials as f64).round() / 10.0
}

fn describe([lockstep, ordinary, hyperfine]: [usize; 3], [ours, others]: [usize; 2]) -> String {
    format!("{lockstep} of {ours}; ordinary rounds {ordinary} of {others}, hyperfine {hyperfine} of {others}")
}

/// So many bytes of made-up words. A longer text begins with the shorter one.
fn prose(bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let words =
        Vec::from_iter((0..5000).map(|_| String::from_iter((0..random.u8(2..10)).map(|_| random.lowercase())) + " "));
    std::iter::repeat_with(|| &words[random.usize(..words.len())]).flat_map(|word| word.chars()).take(bytes).collect()
}

fn query(rows: usize) -> String {
    format!(
        "with recursive numbers(n) as (select 1 union all select n + 1 from numbers where n < {rows})\n\
         select sum(n * n % 7), count(distinct n % 1000) from numbers;\n"
    )
}

fn script(steps: usize) -> String {
    format!("sums = {{}}\nfor n in range({steps}):\n    key = str(n % 5000)\n    sums[key] = sums.get(key, 0) + n\n")
}
