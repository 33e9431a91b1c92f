//! Metrics from a workload's standard output.

use serde_json::{Value, json};

use crate::support::{Folder, Outcome, column, values};

/// Runs a workload that prints `output`, with these keys in the workload and after it.
fn printing(folder: &Folder, output: &str, keys: &str, after: &str) -> Outcome {
    folder.write("output", output);
    folder.run(&format!("workloads: {{w: {{command: cat output, {keys}}}}}\n{after}"), &["--rounds", "1"])
}

/// A sample's metrics, less those of the process.
fn parsed(sample: &Value) -> Value {
    let is_parsed = |name: &str| !name.ends_with("-time") && name != "max-rss";
    sample["metrics"].as_object().unwrap().clone().into_iter().filter(|(name, _)| is_parsed(name)).collect()
}

#[test]
fn json_gives_the_numbers_of_the_last_line_in_seconds_and_bytes() {
    let folder = Folder::new();
    let output = "{\"rps\": 1}\nnoise\n{\"rps\": 1200.5, \"p99\": 12.5, \"heap\": 2, \"other\": 3, \"name\": \"x\", \"ok\": true}\r\n\n";
    let metrics = "metrics: {rps: {unit: 1/s, better: higher}, p99: {unit: ms, better: lower}, heap: {unit: MiB}}";
    printing(&folder, output, "parse: json", metrics).exits(0);
    let record = folder.record();
    assert_eq!(parsed(&record["samples"][0]), json!({"rps": 1200.5, "p99": 0.0125, "heap": 2097152.0, "other": 3.0}));
    assert_eq!(record["metrics"]["rps"], json!({"unit": "1/s", "better": "higher"}));
    assert_eq!(record["metrics"]["p99"], json!({"unit": "s", "better": "lower"}));
    assert_eq!(record["metrics"]["heap"], json!({"unit": "B", "better": null}));
}

#[test]
fn a_number_that_a_later_execution_does_not_print_is_missing() {
    let folder = Folder::new();
    folder.write("output", "{\"rps\": 1, \"p99\": 2}\n{\"rps\": 1, \"p99\": \"n/a\"}\n{\"rps\": 1}\n");
    let scenario = "workloads: {w: {command: head -1 output, conclude: sed -i 1d output, parse: json}}";
    folder.run(scenario, &["--rounds", "2"]).exits(0);
    let missing = json!({"p99": "the workload printed no number for it"});
    assert_eq!(column(&folder.record()["samples"], "missing"), json!([missing, missing]));
}

#[test]
fn regex_takes_the_first_group_of_the_last_match() {
    let folder = Folder::new();
    let keys = r"parse: {regex: {took: '^took (\S+) \((\d+)\)$', absent: 'never (\d+)'}}";
    printing(&folder, "took 1 (5)\ntook 2.5e3 (6)\r\nmistook 9 (9)\n", keys, "").exits(0);
    let sample = &folder.record()["samples"][0];
    assert_eq!(parsed(sample), json!({"took": 2500.0}));
    assert_eq!(sample["missing"], json!({"absent": "its pattern matches nothing in standard output"}));
}

#[test]
fn gobench_makes_a_case_of_each_benchmark() {
    let folder = Folder::new();
    let output = "pkg: a\n\
        BenchmarkGet/size-10-4   10  300 ns/op  2 MB/s  16 B/op\n\
        BenchmarkGet/size-10-4   10  100 ns/op  4 MB/s  16 B/op\n\
        BenchmarkGet/size-10-4   10  110 ns/op  3 MB/s  16 B/op\n\
        BenchmarkPut-4           10  50 ns/op\n\
        pkg: b\n\
        BenchmarkPut-4           10  70 ns/op\nPASS\n";
    printing(&folder, output, "parse: gobench, env: {GOMAXPROCS: 4}", "").exits(0);
    let record = folder.record();
    let cases = json!(["w", "w/Get/size-10", "w/Put/pkg=a", "w/Put/pkg=b"]);
    assert_eq!((column(&record["samples"], "case"), column(&record["cases"], "name")), (cases.clone(), cases));
    assert_eq!(column(&record["cases"], "parent"), json!([null, "w", "w", "w"]));
    assert_eq!(record["samples"][1]["metrics"], json!({"sec/op": 110e-9, "B/s": 3e6, "B/op": 16.0}));
    assert_eq!(record["metrics"]["B/s"], json!({"unit": "B/s", "better": "higher"}));
    assert_eq!(parsed(&record["samples"][0]), json!({}));
}

#[test]
fn a_benchmark_never_joins_the_samples_of_another_case() {
    let folder = Folder::new();
    for other in ["a/B/C: {command: 'true'}", "a/B: {command: echo BenchmarkC 1 9 ns/op, parse: gobench}"] {
        let scenario = format!("workloads: {{a: {{command: echo BenchmarkB/C 1 5 ns/op, parse: gobench}}, {other}}}");
        folder.run(&scenario, &["--rounds", "1"]).exits(3).says("has the name of another case, `a/B/C`");
    }
}

#[test]
fn observing_go_benchmarks_that_fill_their_time_is_warned_of() {
    let profiled = "diagnostics: {hot: {type: cpu}}";
    for (flags, observer, is_warned_of) in [
        ("-test.bench=.", profiled, true),
        ("-bench . -benchtime 1s", "probes: {p: {uprobe: 'self:main.f'}}", true),
        ("-test.bench=. -test.benchtime=100x", profiled, false),
        ("-bench . -benchtime 100x", profiled, false),
        ("-test.bench=.", "", false),
    ] {
        let scenario =
            format!("version: 1\nworkloads: {{w: {{command: ./a.test {flags}, parse: gobench}}}}\n{observer}");
        let outcome = Folder::new().write("s.yaml", scenario).runner(&["validate", "s.yaml"]).exits(0);
        assert_eq!(outcome.stderr.contains("unequal work"), is_warned_of, "{flags}: {}", outcome.stderr);
    }
}

#[test]
fn a_number_that_is_part_of_a_benchmarks_name_stays() {
    for (output, procs, expected) in [
        ("BenchmarkA/size-10 1 1 ns/op\n", 1, json!(["w", "w/A/size-10"])),
        ("BenchmarkA 1 1 ns/op\nBenchmarkA-2 1 1 ns/op\n", 2, json!(["w", "w/A", "w/A-2"])),
    ] {
        let folder = Folder::new();
        printing(&folder, output, &format!("parse: gobench, env: {{GOMAXPROCS: {procs}}}"), "").exits(0);
        assert_eq!(column(&folder.record()["samples"], "case"), expected);
    }
}

#[test]
fn finding_no_metric_is_an_error() {
    for (output, parse, expected) in [
        ("PASS\n", "gobench", "no Go benchmark results"),
        ("{\"a\": 1}\ndone\n", "json", "not a JSON object"),
        ("{\"a\": \"1\"}\n", "json", "has no numbers"),
        ("{\"wall-time\": 1}\n", "json", "which the runner measures itself"),
        ("nothing\n", r"{regex: {n: 'n=(\d+)'}}", "no pattern of `parse` (`n`) matches"),
        ("n=1,234\n", r"{regex: {n: 'n=(\S+)'}}", "found `1,234`, which is not a number"),
        ("n=NaN\n", r"{regex: {n: 'n=(\S+)'}}", "not a number"),
    ] {
        printing(&Folder::new(), output, &format!("parse: {parse}"), "").exits(3).says(expected).says("case `w`");
    }
}

#[test]
fn only_the_end_of_a_long_output_is_kept() {
    let folder = Folder::new();
    let scenario = |parse| {
        format!("workloads: {{w: {{shell: true, command: 'seq 4000000', parse: {parse}}}}}\nrun: {{warmup: 0}}")
    };
    folder.run(&scenario(r"{regex: {last: '(\d+)\n\z', first: '^(1)$'}}"), &["--rounds", "1"]).exits(0);
    let sample = &folder.record()["samples"][0];
    assert_eq!(parsed(sample), json!({"last": 4e6}));
    assert!(sample["missing"]["first"].as_str().unwrap().contains("the last 16 MiB"));
    folder.run(&scenario("gobench"), &[]).exits(3).says("more than 16 MiB");
}

#[test]
fn regex_converts_each_quantity_from_the_unit_that_it_is_printed_in() {
    let folder = Folder::new();
    let scenario = |metrics: &str| {
        format!(
            r"workloads:
  w:
    command: head -1 output
    conclude: sed -i 1d output
    parse: {{regex: {{t: 't=(.*?);', n: 'n=(.*?);', b: 'b=(.*?);'}}}}
run: {{warmup: 0, rounds: 3}}
metrics: {metrics}"
        )
    };
    let printed = "n=7; b=512B;\nt=136.00us; n=45.5k; b=1.5MB;\nt=\x1b[1m1.05 ms\x1b[0m; n=2M; b=2KiB;\r\n";
    for (metrics, megabyte) in [("{}", 1e6), ("{t: {unit: ms}, n: {unit: 1/s}, b: {unit: MiB}}", 1_048_576.0)] {
        folder.write("output", printed).run(&scenario(metrics), &[]).exits(0);
        let record = folder.record();
        assert_eq!(values(&record, "default", "t"), [136e-6, 1.05 / 1e3]);
        assert_eq!(values(&record, "default", "n"), [7.0, 45_500.0, 2e6]);
        assert_eq!(values(&record, "default", "b"), [512.0, 1.5 * megabyte, 2048.0]);
        assert_eq!(["t", "b"].map(|name| record["metrics"][name]["unit"].clone()), ["s", "B"]);
    }
    for (printed, metrics, expected) in [
        ("t=5;\nt=5ms;\n", "{}", "`t` changed its unit, from no unit to s"),
        ("t=5MB;\n", "{t: {unit: ms}}", "found `5MB`, which is not in `ms`"),
        ("t=5k;\n", "{t: {unit: ms}}", "found `5k`, which is not a number"),
    ] {
        folder.write("output", printed).run(&scenario(metrics), &[]).exits(3).says(expected);
    }
}

#[test]
fn json_may_be_pretty_printed_and_nested() {
    let folder = Folder::new();
    let object =
        json!({"rps": 9, "latency": {"p99": 2, "by": {"99.9": 4}, "max": null}, "jobs": [{"iops": 7, "id": 1}]});
    let pretty = format!("{{\"rps\": 1}}\nstarting\n{object:#}\n");
    let metrics = "metrics: {latency.by.99.9: {unit: ms}, jobs.0.iops: {better: higher}}";
    for output in [pretty.clone(), pretty.replace('\n', "\r\n").replace("9,", "\x1b[0;39m9\x1b[0m,")] {
        printing(&folder, &output, "parse: json", metrics).exits(0);
        let sample = &folder.record()["samples"][0];
        assert_eq!(
            parsed(sample),
            json!({"rps": 9.0, "latency.p99": 2.0, "latency.by.99.9": 0.004, "jobs.0.iops": 7.0})
        );
        assert_eq!(sample["missing"], json!({"latency.max": "the workload printed null"}));
    }
    let cut_off = &pretty[..pretty.rfind(']').unwrap()];
    printing(&folder, cut_off, "parse: json", "").exits(3).says("not a JSON object");
}

#[test]
fn nested_numbers_take_no_name_that_is_in_use_and_flood_no_report() {
    let folder = Folder::new();
    printing(&folder, r#"{"a": {"b": 2}, "a.b": 1}"#, "parse: json", "").exits(0);
    assert_eq!(parsed(&folder.record()["samples"][0]), json!({"a.b": 1.0}));
    let many = json!({"all": Value::from_iter((0..101).map(|n| (format!("n{n}"), n)))}).to_string();
    printing(&folder, &many, "parse: json", "").exits(3).says("only if `metrics` names it");
    printing(&folder, &many, "parse: json", "metrics: {all.n100: {}}").exits(0);
    assert_eq!(parsed(&folder.record()["samples"][0]), json!({"all.n100": 100.0}));
}
