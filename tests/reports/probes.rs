//! The rows and histograms of probes.

use serde_json::{Value, json};

use super::records::{self, Record, bucket};
use super::{report, text};
use crate::support::{Folder, has_root};

/// The lines of the table whose title starts so, with single spaces.
#[track_caller]
fn table(report: &str, title: &str) -> Vec<String> {
    let lines = report.lines().skip_while(|line| !line.starts_with(title)).take_while(|line| !line.is_empty());
    let lines: Vec<String> = lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert!(!lines.is_empty(), "no {title}:\n{report}");
    lines
}

/// The rows of a histogram with these buckets in each sample, without their bars.
fn bins(unit: &str, buckets: Vec<Value>) -> Vec<String> {
    let mut record = records::bench(&[("app", 1.0)]);
    record.samples().for_each(|sample| sample["histograms"]["own.map"] = json!({"unit": unit, "buckets": buckets}));
    let rows = table(&text(&record, "table", &[]), "own.map: histogram").split_off(1);
    rows.iter().map(|row| row.trim_end_matches(|c| matches!(c, ' ' | '█'..='▏')).to_owned()).collect()
}

#[test]
fn rows_sort_by_any_column() {
    let order = |column: &str| {
        let report = text(&records::probes(), "table", &[&format!("sort-probes={column}"), "width=200"]);
        let names = table(&report, "probes").into_iter().filter(|line| !line.contains(' '));
        names.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(order("name"), "flush lookup parse");
    assert_eq!(order("calls"), "lookup parse flush");
    assert_eq!(order("p50"), "flush parse lookup");
    assert_eq!(order("time"), "parse flush lookup");
    assert_eq!(order("cycles/call"), "parse flush lookup");
    report(&records::probes(), "table", &["sort-probes=p95"])
        .exits(3)
        .says("`p99`, `max`, `floor`, `dropped`, `cycles`");
}

#[test]
fn a_metric_that_is_asked_for_gets_its_interval_and_the_verdict() {
    let report = text(&records::probes(), "table", &["metrics=parse.p99"]);
    assert!(report.contains("95% interval") && report.contains("new is better than old: parse.p99 -"), "{report}");
    assert!(!report.contains("probes") && !report.contains("histogram"), "{report}");
}

#[test]
fn histograms_that_are_left_out_are_counted() {
    let report = text(&records::probes(), "table", &["histograms=1", "sort-probes=p50"]);
    assert!(report.contains("flush: histogram") && !report.contains("parse: histogram"), "{report}");
    assert!(report.contains("not shown without the option histograms=2: 1 more histogram"), "{report}");
}

#[test]
fn the_analysis_pools_histograms_with_those_of_a_baseline_apart() {
    let mut record = records::probes();
    record.json["baseline"] = json!({"path": "main", "samples": record.json["samples"].as_array().unwrap()[..4]});
    let request = report(&record, "json", &[]).exits(0).json();
    let flushes = request["analysis"]["histograms"].as_array().unwrap().iter().filter(|it| it["name"] == "flush");
    let pooled = |variant, n: u64| {
        let histogram = json!({"buckets": [bucket(2_000_000, 4 * n)], "unit": "s", "floor": 1.1e-6});
        json!({"case": "app", "variant": variant, "name": "flush", "n": n, "histogram": histogram})
    };
    assert_eq!(Vec::from_iter(flushes.cloned()), [pooled("old@baseline", 4), pooled("old", 10), pooled("new", 10)]);
    report(&record, "csv", &["rows=histograms"]).prints("\napp,new,flush,s,10,0.00196608,0.002031616,40,0.0000011,");
}

#[test]
fn bins_follow_the_buckets_of_any_map() {
    let of = |low: f64, high: f64, count: u64| json!({"low": low, "high": high, "count": count});
    let sizes = vec![of(0.0, 1.0, 1), of(512.0, 1024.0, 2), of(1024.0, 2048.0, 1)];
    assert_eq!(
        bins("B", sizes),
        ["0 B … 1 B 25.0%", "1 B … 512 B", "512 B … 1.00 KiB 50.0%", "1.00 KiB … 2.00 KiB 25.0%"]
    );
    let micros = vec![of(4e-6, 8e-6, 3), of(8e-6, 16e-6, 1)];
    assert_eq!(bins("s", micros), ["4.00 µs … 8.00 µs 75.0%", "8.00 µs … 16.0 µs 25.0%"]);
    let close = vec![of(5000.0, 5001.0, 1), of(5001.0, 5002.0, 1)];
    assert_eq!(bins("", close), ["5.000k … 5.001k 50.0%", "5.001k … 5.002k 50.0%"]);
    // 80 even buckets go eight to a bin.
    let linear = bins("", (0..80).map(|at| of(f64::from(at * 10), f64::from(at * 10 + 10), 1)).collect());
    assert_eq!(linear, Vec::from_iter((0..10).map(|at| format!("{} … {} 10.0%", at * 80, at * 80 + 80))));
}

#[test]
fn absurd_buckets_are_drawn_all_the_same() {
    for ends in
        [[0.0, 0.0, 0.0], [-1.7e308, 0.0, 1.7e308], [5e-324, 1e-300, 1.7e308], [3.0, 2.0, 9.0], [-5.0, -1.0, 0.0]]
    {
        let buckets = ends.windows(2).map(|ends| json!({"low": ends[0], "high": ends[1], "count": u64::MAX}));
        let rows = bins("s", buckets.collect());
        let shares = rows.iter().filter_map(|row| row.strip_suffix('%')?.rsplit(' ').next()?.parse::<f64>().ok());
        assert_eq!(shares.sum::<f64>(), 100.0, "{rows:?}");
    }
}

#[test]
fn a_metric_belongs_to_the_probe_with_the_longest_name_and_a_map_to_none() {
    let mut record = Record::new("app", 6);
    let metrics = [("wall-time", 1.0, 0.1), ("a.calls", 1.0, 0.0), ("a.b.calls", 2.0, 0.0), ("own.calls", 3.0, 0.0)];
    record.measure("app", "default", &metrics).observe("a", "latency").observe("a.b", "count").observe("own", "");
    record.case("app")["variants"][0]["observers"]["own"]["kind"] = "object".into();
    let report = text(&record, "table", &[]);
    assert_eq!(table(&report, "probes"), ["probes (n=6) calls", "a 1", "a.b 2"]);
    assert_eq!(table(&report, "other metrics")[1], "own.calls 3 ± 0%");
}

#[test]
fn a_real_probe_gets_its_row() {
    if !has_root() {
        return;
    }
    let scenario = "workloads: {w: {builtin: usleep, with: {calls: 7, micros: 100}}}
run: {rounds: 2, warmup: 0}
probes: {nap: {uprobe: 'libc.so.6:usleep', action: latency}}";
    let report = Folder::new().run(scenario, &[]).exits(0).stdout;
    let rows = table(&report, "probes");
    assert_eq!(rows[0], "probes (n=2) calls time p50 p90 p99 max floor dropped");
    assert!(rows[1].starts_with("nap 7 ") && rows[1].ends_with("s 0"), "{report}");
    assert!(table(&report, "nap: histogram").iter().any(|row| row.contains('█')), "{report}");
}

#[test]
fn the_probes_of_a_process_that_ran_go_benchmarks_are_shown() {
    let mut record = records::probes();
    for variant in ["old", "new"] {
        record.measure("app/Parse", variant, &[("sec/op", 1e-6, 0.02)]);
    }
    record.case("app/Parse")["parent"] = "app".into();
    let report = text(&record, "table", &[]);
    assert!(report.contains("harness=true") && report.contains("parse: histogram"), "{report}");
    assert_eq!(table(&report, "probes"), table(&text(&records::probes(), "table", &[]), "probes"));
}
