//! How often `--explain` names the function in which a regression was planted, and how often one where there is none.

use std::time::Instant;

use serde_json::Value;

use crate::support::Target::{AtLeast, AtMost};
use crate::support::{Bench, RUNNER, median, repo};

const IDENTICAL_PAIRS: usize = 20;
/// The share of the true change by which the size of a cause may be off.
const TOLERANCE: f64 = 0.3;
/// hyperfine times each pair for about this long before the runner does, and again after it.
const SECONDS_OF_TRUTH: f64 = 2.2;

struct Planted<'a> {
    source: &'a str,
    function: &'a str,
    commands: [String; 2],
}

pub fn planted_regressions(bench: &mut Bench) {
    let list = std::fs::read_to_string(repo("tests/fixtures/planted/cases.txt")).expect("the list of cases");
    let cases = Vec::from_iter(list.lines().filter(|line| !line.starts_with('#')).map(|line| build(bench, line)));
    let (mut named, mut sized, mut delays) = (0, 0, Vec::new());
    // The machine's speed drifts, and the truth with it. These tell that from a fault in the explanation.
    let (mut steady, mut as_timed) = (0, 0);
    let is_near = |size: f64, truth: f64| (size / truth - 1.0).abs() <= TOLERANCE;
    for Planted { source, function, commands } in &cases {
        let before = time(bench, commands);
        let (analysis, delay) = explain(bench, commands);
        let after = time(bench, commands);
        steady += usize::from(is_near(difference(&after), difference(&before)));
        let rounds = [before, after].concat();
        let [old, truth] = [median(rounds.iter().map(|[old, _]| *old).collect()), difference(&rounds)];

        let cause = &analysis["explanations"][0]["causes"][0];
        let (found, size) = (cause["function"].as_str().unwrap_or("nothing"), cause["delta"].as_f64().unwrap_or(0.0));
        let is_named = is_called(found, function);
        let is_sized = is_named && is_near(size, truth);
        as_timed +=
            usize::from(is_named && is_near(size, analysis["explanations"][0]["delta"].as_f64().unwrap_or(0.0)));
        named += usize::from(is_named);
        sized += usize::from(is_sized);
        delays.push(delay);
        let outcome = ["wrong", "size", "right"][usize::from(is_named) + usize::from(is_sized)];
        let planted = format!("{:+6.1} ms ({:+4.0}%) in {function}", truth * 1e3, truth / old * 1e2);
        println!("  {outcome:<6} {source:<13} {planted:<38} after {delay:4.1} s: {:+6.1} ms in {found}", size * 1e3);
    }
    for (what, count) in
        [("the first cause is the planted function, %", named), ("and its size is within 30%, %", sized)]
    {
        let percent = (1e3 * count as f64 / cases.len() as f64).round() / 10.0;
        bench.report(what, percent, AtLeast(90.0), &format!("{count} of {}", cases.len()));
    }
    println!("  within 30% of the change in the runner's own timed rounds: {as_timed}");
    println!("  hyperfine's change afterwards is within 30% of its change before: {steady}");
    let (longest, usual) = (delays.iter().copied().fold(0.0, f64::max), median(delays));
    bench.report(
        "from the verdict to the explanation, longest, s",
        longest,
        AtMost(15.0),
        &format!("median {usual:.1}"),
    );
    identical_programs(bench, &cases);
}

/// Each is built twice from the same source, in different folders.
fn identical_programs(bench: &mut Bench, cases: &[Planted]) {
    let (mut differed, mut blamed) = (0, Vec::new());
    for at in (0..IDENTICAL_PAIRS).map(|pair| pair * cases.len() / IDENTICAL_PAIRS) {
        let Planted { source, commands: [old, _], .. } = &cases[at];
        let [again, _] = commands(bench, source, "again");
        let (analysis, _) = explain(bench, &[old.clone(), again]);
        differed += usize::from(analysis["comparisons"][0]["significant"] == true);
        blamed.extend(
            analysis["explanations"][0]["causes"][0]["function"].as_str().map(|it| format!("; {source}: {it}")),
        );
    }
    let what = format!("identical programs get a cause, of {IDENTICAL_PAIRS}");
    bench.report(&what, blamed.len() as f64, AtMost(1.0), &format!("{differed} differed{}", blamed.concat()));
}

fn build<'a>(bench: &Bench, line: &'a str) -> Planted<'a> {
    let [source, function, ..] = Vec::from_iter(line.split_whitespace())[..] else { panic!("no case: {line}") };
    Planted { source, function, commands: commands(bench, source, "built") }
}

fn commands(bench: &Bench, source: &str, parent: &str) -> [String; 2] {
    let folder = bench.path(parent).join(source);
    let printed = bench.run(&[&repo("tests/fixtures/planted/build.sh"), source, &folder.to_string_lossy()]);
    Vec::from_iter(printed.lines().map(str::to_owned)).try_into().expect("two commands")
}

/// The analysis, and the seconds that the runner took beyond its timed executions. They are an upper bound of the time
/// from the verdict to the explanation.
fn explain(bench: &Bench, [old, new]: &[String; 2]) -> (Value, f64) {
    let start = Instant::now();
    let mut request = bench.json(&[RUNNER, "bench", old, new, "--explain", "--plugin", "json"]);
    let samples = request["record"]["samples"].as_array().expect("samples");
    let timed: f64 = samples.iter().filter_map(|sample| sample["metrics"]["wall-time"].as_f64()).sum();
    (request["analysis"].take(), start.elapsed().as_secs_f64() - timed)
}

/// The seconds of both commands in each round, by hyperfine. They take turns, so that they meet the same machine.
fn time(bench: &Bench, [old, new]: &[String; 2]) -> Vec<[f64; 2]> {
    let (start, mut rounds) = (Instant::now(), Vec::new());
    while start.elapsed().as_secs_f64() < SECONDS_OF_TRUTH {
        bench.run(&["hyperfine", "-N", "--runs=1", "--export-json=h.json", old, new]);
        let file = std::fs::read(bench.path("h.json")).expect("hyperfine's file");
        let results: Value = serde_json::from_slice(&file).expect("hyperfine's JSON");
        rounds.push([0, 1].map(|side| results["results"][side]["mean"].as_f64().expect("a time")));
    }
    rounds
}

fn difference(rounds: &[[f64; 2]]) -> f64 {
    median(rounds.iter().map(|[old, new]| new - old).collect())
}

/// Whether a name, less its namespace, class, package, arguments and place, is `function`.
fn is_called(name: &str, function: &str) -> bool {
    let qualified = name.split('(').next().unwrap_or(name).trim_end();
    qualified.rsplit([':', '.', ' ']).next() == Some(function)
}
