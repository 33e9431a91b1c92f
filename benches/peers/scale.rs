//! Whether time and memory grow faster than the work. A row is one call of [`tenfold`].

use std::fs;
use std::time::Instant;

use crate::probes::build_calls;
use crate::support::Target::AtMost;
use crate::support::{Bench, RUNNER, built_ins, is_root, repo};

/// Ten, and a margin for sorting and for data that outgrows the processor's caches.
const MOST_TIME: f64 = 13.0;
const MOST_MEMORY: f64 = 10.0;

const VARIANTS: &str = "variants: {old: {env: {SIDE: old}}, new: {env: {SIDE: new}}}";

pub fn samples(bench: &mut Bench) {
    const USUAL: usize = 10_000;
    build_true(bench);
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

pub fn cases(bench: &mut Bench) {
    const USUAL: usize = 1_000;
    build_true(bench);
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

pub fn probe_hits(bench: &mut Bench) {
    const USUAL: usize = 1_000_000;
    if !is_root() {
        return bench.skip("it needs root");
    }
    build_calls(bench);
    tenfold(bench, "hits: run", USUAL, |bench, hits| {
        // The checks fail the run unless every call was counted.
        let scenario = format!(
            "version: 1\nworkloads: {{w: {{command: ./calls {hits}}}}}\nrun: {{rounds: 1, warmup: 0}}\n\
             probes: {{p: {{uprobe: './calls:work', action: latency}}}}\n\
             checks: [{{metric: p.calls, min: {hits}}}, {{metric: p.calls, max: {hits}}}]\n"
        );
        fs::write(bench.path("s.yaml"), scenario).expect("a scenario");
        "run s.yaml".to_owned()
    });
}

pub fn long_profile(bench: &mut Bench) {
    const USUAL: usize = 60;
    bench.run(&["cc", "-O1", "-g", "-o", "wander", &repo("benches/peers/wander.c")]);
    let scenario = "version: 1
params: {seconds: 0}
workloads: {w: {command: './wander {{ seconds }}'}}
run: {rounds: 1, warmup: 0, observe: together}
diagnostics: {hot: {type: cpu, required: true}}";
    fs::write(bench.path("s.yaml"), scenario).expect("a scenario");
    // The first use compiles the plugin.
    bench.run(&[RUNNER, "run", "s.yaml", "--set", "seconds=1"]);
    tenfold(bench, "seconds: run", USUAL, |_, seconds| {
        format!("run s.yaml --set seconds={seconds} --out seconds-{seconds}")
    });
    for plugin in ["table", "flamegraph", "html"] {
        report(bench, "seconds", USUAL, plugin);
    }
}

pub fn large_binary(bench: &mut Bench) {
    const USUAL: usize = 50;
    // A unit of some thousand functions with their DWARF, which is linked as often as it takes, under other names.
    let function =
        |n| format!("int f{n}(int *v, int n) {{\n int s = 0;\n while (n--) s += step(v[n], {n});\n return s;\n}}\n");
    let unit: String = (0..4_000).map(function).collect();
    let step = "static inline int step(int a, int b) { return a * b + (a >> 3); }\n";
    fs::write(bench.path("unit.c"), format!("{step}{unit}")).expect("a source file");
    bench.run(&["cc", "-O1", "-g", "-c", "unit.c", &repo("benches/peers/calls.c")]);
    let length = |name: &str| fs::metadata(bench.path(name)).expect("a file").len() as usize;
    bench.run(&["cc", "-o", "one", "calls.o", "unit.o"]);
    for megabytes in [USUAL, 10 * USUAL] {
        let units = Vec::from_iter((0..(megabytes * 1_000_000).div_ceil(length("one"))).map(|n| format!("unit{n}.o")));
        for (n, name) in units.iter().enumerate() {
            bench.run(&["objcopy", &format!("--prefix-symbols=u{n}_"), "unit.o", name]);
        }
        let binary = format!("large-{megabytes}");
        let link = ["cc", "-o", &binary].into_iter().chain(units.iter().map(String::as_str)).chain(["calls.o"]);
        bench.run(&Vec::from_iter(link));
    }
    tenfold(bench, "MB binary: list", USUAL, |_, megabytes| format!("list large-{megabytes}"));
    tenfold(bench, "MB binary: symbolize", USUAL, |bench, megabytes| {
        let symbols = bench.run(&["sh", "-c", &format!("nm -p large-{megabytes} | grep ' T work$'")]);
        format!("symbolize large-{megabytes} {}", symbols.split(' ').next().expect("an address"))
    });
    if !is_root() {
        return bench.skip("probes need root");
    }
    for (what, observer) in [
        ("a probe", "probes: {p: {uprobe: '{{ bin }}:work', action: latency, required: true}}"),
        (
            "a region",
            "probes: {p: {region: {binary: '{{ bin }}', from: 'calls.c:26', to: 'calls.c:28'}, required: true}}",
        ),
        ("a profile", "diagnostics: {hot: {type: cpu, required: true}}"),
    ] {
        let calls = if observer.starts_with("probes") { 1 } else { 50_000_000 };
        let scenario = format!(
            "version: 1\nparams: {{bin: ''}}\nworkloads: {{w: {{command: '{{{{ bin }}}} {calls}'}}}}\n\
             run: {{rounds: 1, warmup: 0}}\n{observer}\n"
        );
        fs::write(bench.path("s.yaml"), scenario).expect("a scenario");
        let arguments = |_: &Bench, megabytes| format!("run s.yaml --set bin=./large-{megabytes}");
        tenfold(bench, &format!("MB binary: {what}"), USUAL, arguments);
    }
}

/// `true` with no loader, which halves the wait and leaves more of it to the runner.
fn build_true(bench: &Bench) {
    fs::write(bench.path("true.c"), "int main(void) { return 0; }\n").expect("a source file");
    bench.run(&["cc", "-O2", "-static", "-o", "true", "true.c"]);
}

/// A row for each built-in, on the records that the row of `run` has left.
fn reports(bench: &mut Bench, of: &str, usual: usize) {
    built_ins().iter().for_each(|plugin| report(bench, of, usual, plugin));
}

fn report(bench: &mut Bench, of: &str, usual: usize, plugin: &str) {
    // The first use compiles the plugin.
    bench.run(&[RUNNER, "report", &format!("{of}-{usual}"), "--plugin", plugin]);
    let arguments = |_: &Bench, size| format!("report {of}-{size} --plugin {plugin}");
    tenfold(bench, &format!("{of}: report, {plugin}"), usual, arguments);
}

/// Runs `runner` once at the usual size and once at ten times that. `prepare` makes the input of a size, untimed, and
/// gives the arguments, parted by spaces.
fn tenfold(bench: &mut Bench, what: &str, usual: usize, prepare: impl Fn(&Bench, usize) -> String) {
    let [(time, memory), (more_time, more_memory)] = [usual, 10 * usual].map(|size| {
        let arguments = prepare(bench, size);
        let start = Instant::now();
        let peak = bench.peak(&Vec::from_iter([RUNNER].into_iter().chain(arguments.split(' '))));
        (start.elapsed().as_secs_f64(), peak)
    });
    let what = format!("{} {what}", 10 * usual);
    let detail = format!("{time:.2} s to {more_time:.2} s");
    bench.report(&format!("{what}, time"), more_time / time, AtMost(MOST_TIME), &detail);
    let detail = format!("{memory:.0} MiB to {more_memory:.0} MiB");
    bench.report(&format!("{what}, memory"), more_memory / memory, AtMost(MOST_MEMORY), &detail);
}
