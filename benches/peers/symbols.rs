//! The built-in workloads, through their shipped scenarios.

use std::time::Instant;

use serde_json::Value;

use crate::support::Target::{AtLeast, AtMost};
use crate::support::{Bench, RUNNER, is_root, median, repo};

pub fn go_table(bench: &mut Bench) {
    let binary = format!("binary={}/bin/go", bench.run(&["go", "env", "GOROOT"]).trim());
    let request = run(bench, "go-symbolize", &["--set", &binary]);
    let peer = format!("{} debug/gosym", bench.run(&["go", "env", "GOVERSION"]).trim());
    let figure = |case: &str, metric| summary(&request, case, "default", metric);
    for (what, reuse, target) in [("open `go` and one lookup", false, Some(50.0)), ("a later lookup", true, None)] {
        let [ours, theirs] = ["runner", "gosym"].map(|name| figure(&format!("{name}/reuse={reuse}"), "sec/op") * 1e6);
        let detail = format!("{ours:.2} µs; {peer} {theirs:.2} µs");
        let what = format!("{what}, times faster");
        match target {
            Some(least) => bench.report(&what, theirs / ours, AtLeast(least), &detail),
            None => bench.note(&what, theirs / ours, &detail),
        }
    }
    let [ours, theirs] = ["runner", "gosym"].map(|name| figure(&format!("{name}/reuse=false"), "B/op") / 1024.0);
    bench.report("open `go` and one lookup, KiB of heap", ours, AtMost(64.0), &format!("{peer} {theirs:.0} KiB"));
}

pub fn kallsyms(bench: &mut Bench) {
    if !is_root() {
        return bench.skip("it needs root");
    }
    let parsing = summary(&run(bench, "kallsyms", &[]), "kallsyms", "default", "parse-sec/op");
    let read = |_| {
        let start = Instant::now();
        let mut table = std::fs::File::open("/proc/kallsyms").expect("the kernel's symbols");
        std::io::copy(&mut table, &mut std::io::sink()).expect("the kernel's symbols");
        start.elapsed().as_secs_f64()
    };
    let reading = median((0..20).map(read).collect());
    let detail = format!("{:.1} ms; only reading it {:.1} ms", parsing * 1e3, reading * 1e3);
    bench.report("parsing /proc/kallsyms, % added to reading it", 100.0 * parsing / reading, AtMost(10.0), &detail);
}

pub fn map_fill(bench: &mut Bench) {
    if !is_root() {
        return bench.skip("it needs root");
    }
    let request = run(bench, "bpf-map-update", &["--variant", "batch-all", "--variant", "mmap"]);
    let [mapped, batch] = ["mmap", "batch-all"].map(|variant| summary(&request, "fill", variant, "sec/op") * 1e3);
    let detail = format!("{mapped:.1} ms; one batch {batch:.0} ms");
    bench.report("3,000,000 rows through mmap, times faster", batch / mapped, AtLeast(20.0), &detail);
}

fn run(bench: &Bench, scenario: &str, flags: &[&str]) -> Value {
    let file = repo(&format!("scenarios/{scenario}.yaml"));
    bench.json(&[&[RUNNER, "run", &file, "--out", "out", "--plugin", "json"], flags].concat())
}

/// The median.
fn summary(request: &Value, case: &str, variant: &str, metric: &str) -> f64 {
    let mut summaries = request["analysis"]["summaries"].as_array().expect("summaries").iter();
    let found = summaries.find(|it| it["case"] == case && it["variant"] == variant && it["metric"] == metric);
    found.and_then(|it| it["median"].as_f64()).unwrap_or_else(|| panic!("no {metric} for {case}, {variant}"))
}
