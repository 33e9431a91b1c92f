//! Whether time and memory grow faster than the work. A row is one call of [`tenfold`].

use std::fs;
use std::time::Instant;

use crate::support::Target::AtMost;
use crate::support::{Bench, RUNNER, built_ins};

/// Ten, and a margin for sorting and for data that outgrows the processor's caches.
const MOST_TIME: f64 = 13.0;
const MOST_MEMORY: f64 = 10.0;

const VARIANTS: &str = "variants: {old: {env: {SIDE: old}}, new: {env: {SIDE: new}}}";

pub fn ten_times_the_size(bench: &mut Bench) {
    // `true` with no loader, which halves the wait and leaves more of it to the runner.
    fs::write(bench.path("true.c"), "int main(void) { return 0; }\n").expect("a source file");
    bench.run(&["cc", "-O2", "-static", "-o", "true", "true.c"]);
    samples(bench);
    cases(bench);
}

fn samples(bench: &mut Bench) {
    const USUAL: usize = 10_000;
    tenfold(bench, "samples: run", USUAL, |bench, samples| {
        let scenario = format!(
            "version: 1\nworkloads: {{w: {{command: ./true}}}}\n{VARIANTS}\n\
             run: {{rounds: {}, precision: 50%}}\nchecks: [{{max-regression: 50%}}]\n",
            samples / 2
        );
        fs::write(bench.path("s.yaml"), scenario).expect("a scenario");
        format!("run s.yaml --out samples-{samples}")
    });
    reports(bench, "samples", USUAL);
    tenfold(bench, "samples: report, csv of each", USUAL, |_, samples| {
        format!("report samples-{samples} --plugin csv --option rows=samples")
    });
}

fn cases(bench: &mut Bench) {
    const USUAL: usize = 1_000;
    let write = |bench: &Bench, cases: usize, rest: &str| {
        let workloads: String = (0..cases).map(|case| format!("  w{case}: {{command: ./true {case}}}\n")).collect();
        let scenario = format!("version: 1\nworkloads:\n{workloads}{VARIANTS}\n{rest}\n");
        fs::write(bench.path("s.yaml"), scenario).expect("a scenario");
    };
    for command in ["validate", "plan"] {
        tenfold(bench, &format!("cases: {command}"), USUAL, |bench, cases| {
            write(bench, cases, "checks: [{max-regression: 50%}]");
            format!("{command} s.yaml")
        });
    }
    tenfold(bench, "cases: run", USUAL, |bench, cases| {
        write(bench, cases, "run: {rounds: 1, warmup: 0}\nchecks: [{max: 10s}]");
        format!("run s.yaml --out cases-{cases}")
    });
    reports(bench, "cases", USUAL);
}

/// A row for each built-in, on the records that the row of `run` has left.
fn reports(bench: &mut Bench, of: &str, usual: usize) {
    for plugin in built_ins() {
        // The first use compiles the plugin.
        bench.run(&[RUNNER, "report", &format!("{of}-{usual}"), "--plugin", &plugin]);
        let arguments = |_: &Bench, size| format!("report {of}-{size} --plugin {plugin}");
        tenfold(bench, &format!("{of}: report, {plugin}"), usual, arguments);
    }
}

/// Runs `runner` once at the usual size and once at ten times that. `prepare` makes the input of a size, untimed, and
/// gives the arguments, parted by spaces.
fn tenfold(bench: &mut Bench, what: &str, usual: usize, prepare: impl Fn(&Bench, usize) -> String) {
    let [(time, memory), (more_time, more_memory)] = [usual, 10 * usual].map(|size| {
        let arguments = prepare(bench, size);
        let words = ["time", "--format=%M", "--output=peak", RUNNER].into_iter().chain(arguments.split(' '));
        let start = Instant::now();
        bench.run(&Vec::from_iter(words));
        let seconds = start.elapsed().as_secs_f64();
        let kibibytes: f64 = fs::read_to_string(bench.path("peak")).expect("the peak").trim().parse().expect("KiB");
        (seconds, kibibytes / 1024.0)
    });
    let what = format!("{} {what}", 10 * usual);
    let detail = format!("{time:.2} s to {more_time:.2} s");
    bench.report(&format!("{what}, time"), more_time / time, AtMost(MOST_TIME), &detail);
    let detail = format!("{memory:.0} MiB to {more_memory:.0} MiB");
    bench.report(&format!("{what}, memory"), more_memory / memory, AtMost(MOST_MEMORY), &detail);
}
