//! Each format through `runner compare`, on files whose figures are known.

use std::io::Write;

use serde_json::{Value, json};

use super::{criterion, google, google_failing, google_taking, jmh, libtest, pyperf};
use crate::support::{Folder, Outcome, column};

fn compare(folder: &Folder, arguments: &str) -> Outcome {
    Outcome::of(folder.command(&["compare", "--plugin", "json"]).args(arguments.split(' ')))
}

/// Each sample's case, and its values or the reasons that it lacks them.
fn samples(outcome: Outcome) -> Value {
    let request = outcome.exits(0).json();
    let figures = |sample: &Value| {
        let all = ["metrics", "missing"].into_iter().flat_map(|key| sample[key].as_object().unwrap().clone());
        json!([sample["case"], Value::from_iter(all)])
    };
    request["record"]["samples"].as_array().unwrap().iter().map(figures).collect()
}

fn read(content: impl AsRef<[u8]>) -> Value {
    samples(compare(Folder::new().write("a", content), "a"))
}

#[test]
fn google_benchmark_gives_the_median_of_its_repetitions_or_its_own() {
    let row = |name: &str, statistic: Option<&str>, time: f64| {
        let (full, kind) = statistic.map_or((name.to_owned(), "iteration"), |it| (format!("{name}_{it}"), "aggregate"));
        json!({"name": full, "run_name": name, "run_type": kind, "iterations": 9, "threads": 1, "time_unit": "us",
               "real_time": time, "cpu_time": 2 * time as u32})
    };
    let rows = json!([
        row("each/8", None, 1.0), row("each/8", None, 9.0), row("each/8", None, 2.0), row("each/8", Some("mean"), 4.0),
        row("only", Some("mean"), 7.0), row("only", Some("median"), 5.0), row("only", Some("cv"), 0.02),
        {"name": "each_BigO", "run_name": "each", "run_type": "aggregate", "real_coefficient": 3},
        {"name": "counted", "real_time": 3, "cpu_time": 3, "time_unit": "s", "label": "NaN", "hits": 4, "ratio": "@",
         "bytes_per_second": 5, "items_per_second": 6, "allocs_per_iter": 7, "max_bytes_used": 8},
        {"name": "bad", "error_occurred": true, "error_message": "no disk", "real_time": 0, "cpu_time": 0},
        {"name": "left", "skipped": true, "skip_message": "no AVX", "real_time": 0, "cpu_time": 0},
    ]);
    let expected = json!([
        ["each/8", {"sec/op": 2e-6, "cpu-sec/op": 4e-6}],
        ["only", {"sec/op": 5e-6, "cpu-sec/op": 1e-5}],
        ["counted", {"sec/op": 3.0, "cpu-sec/op": 3.0, "hits": 4.0, "B/s": 5.0, "items/s": 6.0, "allocs/op": 7.0,
                     "peak-bytes": 8.0, "ratio": "the harness gave no finite number"}],
        ["bad", {"sec/op": "it failed: no disk"}],
        ["left", {"sec/op": "it was skipped: no AVX"}],
    ]);
    assert_eq!(read(google(rows).replace("\"@\"", "-Infinity")), expected);
}

#[test]
fn two_benchmarks_of_one_name_are_not_pooled() {
    let row = |family: u32| json!({"name": "a", "family_index": family, "real_time": 1, "cpu_time": 1});
    let line = libtest("test a ... bench: 5 ns/iter (+/- 1)");
    for content in [google(json!([row(0), row(1)])), line.repeat(2)] {
        let found = read(content);
        assert_eq!([&found[0][0], &found[1][0]], ["a", "a (2)"]);
    }
}

#[test]
fn pytest_benchmark_gives_its_median() {
    let benchmark = json!({"name": "test_a[1]", "fullname": "t.py::test_a[1]", "extra_info": {"rows": 3, "note": "x"},
                           "stats": {"mean": 0.5, "data": [0.25, 0.25, 1], "median": 0.25}});
    let file = json!({"machine_info": {}, "benchmarks": [benchmark], "version": "4.0.0"});
    assert_eq!(read(format!("{file:#}")), json!([["t.py::test_a[1]", {"sec/op": 0.25, "rows": 3.0}]]));
}

#[test]
fn pytest_benchmarks_saved_runs_of_different_commits_are_not_pooled_in_silence() {
    let folder = Folder::new();
    for commit in ["abc", "def"] {
        let benchmarks = json!([{"name": "a", "stats": {"median": 1}}]);
        let file = json!({"commit_info": {"id": commit}, "benchmarks": benchmarks});
        folder.write(&format!("saved/{commit}.json"), file.to_string());
    }
    compare(&folder, "saved").exits(0).says("differ in their commit: `abc` and `def`");
    assert!(!compare(&folder, "saved/abc.json saved/def.json").exits(0).stderr.contains("commit"));
}

#[test]
fn pyperf_gives_a_sample_for_each_worker() {
    let file = pyperf(&[&[1.0, 2.0, 6.0], &[4.0]]);
    let expected = json!([["a", {"sec/op": 3.0}], ["a", {"sec/op": 4.0}]]);
    assert_eq!(read(&file), expected);

    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(file.as_bytes()).unwrap();
    assert_eq!(samples(compare(Folder::new().write("a.json.gz", packed.finish().unwrap()), "a.json.gz")), expected);

    let of_memory = pyperf(&[&[7.0]]).replace(r#""name""#, r#""unit":"byte","mem_max_rss":9,"name""#);
    assert_eq!(read(of_memory), json!([["a", {"peak-bytes": 7.0, "max-rss": 9.0}]]));
}

#[test]
fn jmh_gives_a_sample_for_each_fork_and_a_case_for_each_mode() {
    let mut timed = jmh("avgt", "ms/op", &[&[1.0, 3.0], &[4.0, 4.0]]);
    let secondary = |score: f64, unit| json!({"score": score, "scoreUnit": unit, "rawData": [[1, 3], [5, 7]]});
    timed["params"] = json!({"size": "10"});
    timed["secondaryMetrics"] =
        json!({"·gc.alloc.rate.norm": secondary(4.0, "B/op"), "gc.time": secondary(16.0, "ms")});
    let mut sampled = jmh("sample", "s/op", &[]);
    sampled["primaryMetric"]["rawDataHistogram"] = json!([[[[1, 3]], [[5, 1]]], [[[7, 2]]]]);
    let expected = json!([
        ["a/size=10/mode=avgt", {"sec/op": 0.002, "B/op": 2.0, "gc.time": 0.004}],
        ["a/size=10/mode=avgt", {"sec/op": 0.004, "B/op": 6.0, "gc.time": 0.012}],
        ["a/mode=thrpt", {"sec/op": 0.00025, "ops/s": 4000.0}],
        ["a/mode=sample", {"sec/op": 2.0}],
        ["a/mode=sample", {"sec/op": 7.0}],
    ]);
    assert_eq!(read(json!([timed, jmh("thrpt", "ops/ms", &[&[3.0, 5.0]]), sampled]).to_string()), expected);
}

#[test]
fn a_lower_throughput_is_a_regression() {
    let file = |base: f64| {
        let forks = Vec::from_iter((0..6).map(|fork| [base + f64::from(fork)]));
        json!([jmh("thrpt", "ops/s", &Vec::from_iter(forks.iter().map(|fork| &fork[..])))]).to_string()
    };
    let folder = Folder::new();
    folder.write("many", file(200.0)).write("few", file(100.0));
    for metric in ["ops/s", "sec/op"] {
        compare(&folder, &format!("many few --max-regression 5% --metric {metric}")).exits(1);
        compare(&folder, &format!("few many --max-regression 5% --metric {metric}")).exits(0);
    }
}

#[test]
fn libtest_gives_its_figures_and_its_failures() {
    let text = libtest(
        "test tests::adds ... ignored\n\
         test bench_slow ... ignored, takes an hour\n\
         test a     ... bench:   1,234.50 ns/iter (+/- 2.21) = 12 MB/s\n\
         test noisy ... hello\nbench:  7 ns/iter (+/- 0)\n\
         test b     ... FAILED\n\nfailures:\n\n---- b stdout ----\nthread 'main' panicked at src/lib.rs:9:5:\nno disk",
    );
    let expected = json!([
        ["bench_slow", {"sec/op": "it was ignored: takes an hour"}],
        ["a", {"sec/op": 1.2345e-6, "B/s": 12e6}],
        ["noisy", {"sec/op": 7e-9}],
        ["b", {"sec/op": "it failed: no disk"}],
    ]);
    assert_eq!(read(text), expected);
}

#[test]
fn criterions_text_gives_its_estimates_and_not_its_changes() {
    let text = "Benchmarking short: Warming up for 3.0000 s\r\
        short                   time:   [999.00 ns 1.5000 µs 2.0000 µs]\n\
        \x20                       change: [-1.0% +2.0% +3.0%] (p = 0.5 > 0.05)\n\
        a name/that is far too long\n\
        \x20                       time:   [1.0000 ms 2.0000 ms 3.0000 ms]\n\
        \x20                       thrpt:  [1.0000 KiB/s 2.0000 KiB/s 3.0000 KiB/s]\n\
        \x20                change:\n\
        \x20                       time:   [-1.0% +2.0% +3.0%] (p = 0.5 > 0.05)\n\
        \x20                       thrpt:  [-3.0% -2.0% +1.0%]\n\
        Benchmarking last: Warming up for 3.0000 s\n";
    let expected = json!([
        ["short", {"sec/op": 1.5e-6}],
        ["a name/that is far too long", {"sec/op": 0.002, "B/s": 2048.0}],
        ["last", {"sec/op": "it began, and gave no result"}],
    ]);
    assert_eq!(read(text), expected);

    let message = json!({"reason": "benchmark-complete", "id": "a", "typical": {"estimate": 5e8, "unit": "ns"},
                         "throughput": [{"per_iteration": 3, "unit": "elements"}]});
    let messages = format!("{message}\n{}\n", json!({"reason": "group-complete"}));
    assert_eq!(read(messages), json!([["a", {"sec/op": 0.5, "items/s": 6.0}]]));
}

#[test]
fn criterions_folder_gives_its_latest_results_or_a_saved_baseline() {
    let folder = Folder::new();
    for (baseline, files) in [("new", criterion(Some(5e8), 9.0)), ("main", criterion(None, 25e7))] {
        for (name, text) in files {
            folder.write(&format!("c/a_1/{baseline}/{name}"), text);
        }
    }
    let (new, main) = (json!(["a/1", {"sec/op": 0.5, "B/s": 2e3}]), json!(["a/1", {"sec/op": 0.25, "B/s": 4e3}]));
    assert_eq!(samples(compare(&folder, "c")), json!([new]));
    assert_eq!(samples(compare(&folder, "c/a_1/main/estimates.json")), json!([main]));
    assert_eq!(samples(compare(&folder, "c#main c#new")), json!([main, new]));
    compare(&folder, "c#mian").exits(2).says("no baseline `mian`").says("choose from `main`, `new`");
    compare(folder.write("c/a_1/new/estimates.json", "{\"mean"), "c").exits(2).says("estimates.json is cut off");
}

#[test]
fn repetitions_in_one_process_show_a_change_but_never_test_it() {
    let file = |base: u32| {
        google((0..30).map(|more| json!({"name": "a", "real_time": base + more % 3, "cpu_time": 1})).collect())
    };
    let folder = Folder::new();
    folder.write("old", file(99)).write("new", file(149));
    let request = compare(&folder, "old new").exits(0).says("has one process's figure").json();
    let found = &request["analysis"]["comparisons"][0];
    assert!((found["change"].as_f64().unwrap() - 0.5).abs() < 1e-9, "{found}");
    assert_eq!(json!([found["p"], found["verdict"], found["withheld"]]), json!([null, "unclear", "one-process"]));
    folder.runner(&["compare", "old", "new"]).exits(0).prints("+50.00%?").prints("one process cannot tell");
    compare(&folder, "old new --max-regression 5%").exits(2).says("a sample is a process");
}

#[test]
fn a_folder_of_runs_or_their_joined_files_are_samples_that_can_be_gated() {
    let folder = Folder::new();
    let runs = |base: f64| (0..6).map(move |run| google_taking(base + f64::from(run)));
    for (text, run) in runs(100.0).zip(0..) {
        folder.write(&format!("old/{run}.json"), text);
    }
    folder.write("old/notes", "measured on Friday").write("new", String::from_iter(runs(150.0)));
    let failed = compare(&folder, "old new --max-regression 5%").exits(1).says("no results could be read from notes");
    assert_eq!(failed.json()["analysis"]["comparisons"][0]["baseline-n"], 6);
    assert_eq!(column(&failed.json()["record"]["inputs"], "format"), json!(["google-benchmark", "google-benchmark"]));

    folder.write("flaky", String::from_iter(runs(100.0)) + &google_failing());
    compare(&folder, "old flaky --max-regression 50% --strict").exits(1).says("failed in 1 of 7 rounds: no disk");

    compare(folder.write("old/more/0.json", google_taking(1.0)), "old").exits(2).says("in different folders");
    compare(folder.write("old/6.json", pyperf(&[&[1.0]])), "old").exits(2).says("in different formats");
}

#[test]
fn results_of_different_machines_are_compared_with_a_warning() {
    let folder = Folder::new();
    folder.write("a", google_taking(1.0)).write("b", google_taking(1.0).replace("cpus\": 2", "cpus\": 8"));
    compare(&folder, "a b").exits(0).says("cpu-count `2` against `8`");
    assert!(!compare(&folder, "a b --ignore cpu-count").exits(0).stderr.contains("against `8`"));
}

#[test]
fn the_way_that_a_file_was_saved_changes_nothing() {
    for clean in [google_taking(5.0), libtest("test a ... bench: 5 ns/iter (+/- 1)")] {
        let coloured = String::from_iter(clean.lines().map(|line| format!("\x1b[32m{line}\x1b(B\x1b[m\n")));
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let logged = format!("[INFO] starting\n{{\"level\": 1}}\n{clean}done\n");
        let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let expected = read(clean);
        for saved in [coloured.into_bytes(), windows.into_bytes(), logged.into_bytes(), wide] {
            assert_eq!(read(saved), expected);
        }
    }
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    let half = |text: String| text[..text.len() * 3 / 4].to_owned();
    let known = "or the JSON of Google Benchmark, pytest-benchmark, pyperf or JMH";
    for (content, message) in [
        ("hello\n".to_owned(), known),
        (r#"{"version": "1.0", "name": "x"}"#.to_owned(), known),
        (r#"{"version": 1, "name": "x"}"#.to_owned(), known),
        (half(google_taking(1.0)), "its JSON is cut off"),
        (half(pyperf(&[&[1.0]])), "its JSON is cut off"),
        (half(json!([jmh("avgt", "s/op", &[&[1.0]])]).to_string()), "its JSON is cut off"),
        ("running 2 tests\ntest a ... bench: 5 ns/iter (+/- 1)\n".to_owned(), "cut off before libtest's"),
        ("test a ... bench: 12".to_owned(), "the line of `a` is damaged"),
        ("a  time:   [1.0 ms 2.".to_owned(), "it is cut off at"),
        (google_taking(1.0).replace("  \"benchmarks", "hello\n  \"benchmarks"), "damaged at line 5"),
        (google_taking(1.0).replace("\"ns\"", "\"ticks\""), "unknown `time_unit` `ticks`"),
        (google(json!([])), "is in the format `google-benchmark`, but has no benchmark results"),
        ("----\nBenchmark   Time   CPU   Iterations\n".to_owned(), "--benchmark_format=json"),
    ] {
        compare(Folder::new().write("a", content), "a").exits(2).says(message);
    }
    let folder = Folder::new();
    folder.write("a", google_taking(1.0)).write("empty/notes", "");
    compare(&folder, "a --parser jmh").exits(2).says("it is in the format `google-benchmark`, not `jmh`");
    compare(&folder, "a --parser jhm").exits(2).says("no built-in parser `jhm`");
    compare(&folder, "empty").exits(2).says("empty holds no record or results").says(known);
}
