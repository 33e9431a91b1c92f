//! Other harnesses' results, through the built-in parser.

mod formats;
mod recipes;
mod runs;

use serde_json::{Value, json};

/// Google Benchmark's JSON, with these rows.
fn google(rows: Value) -> String {
    format!("{:#}\n", json!({"context": {"num_cpus": 2}, "benchmarks": rows}))
}

/// The same for one repetition of one benchmark, `a`.
fn google_taking(nanoseconds: f64) -> String {
    google(json!([{"name": "a", "run_type": "iteration", "real_time": nanoseconds, "cpu_time": 1, "time_unit": "ns"}]))
}

/// The same where `a` has failed.
fn google_failing() -> String {
    google(json!([{"name": "a", "error_occurred": true, "error_message": "no disk"}]))
}

/// JMH's entry for the method `a`, with the scores of each fork's iterations.
fn jmh(mode: &str, unit: &str, forks: &[&[f64]]) -> Value {
    let all = forks.concat();
    let score = all.iter().sum::<f64>() / all.len() as f64;
    let metric = json!({"score": score, "scoreError": "NaN", "scoreUnit": unit, "rawData": forks});
    json!({"jmhVersion": "1.37", "benchmark": "a", "mode": mode, "threads": 1, "primaryMetric": metric})
}

/// pyperf's JSON for the benchmark `a`, with the values of each worker.
fn pyperf(workers: &[&[f64]]) -> String {
    let calibration = json!({"warmups": [[1, 99.0]]});
    let runs = Vec::from_iter([calibration].into_iter().chain(workers.iter().map(|values| json!({"values": values}))));
    json!({"benchmarks": [{"runs": runs}], "metadata": {"name": "a"}, "version": "1.0"}).to_string()
}

/// libtest's text around these lines.
fn libtest(lines: &str) -> String {
    format!("\nrunning 2 tests\n{lines}\n\ntest result: ok. 0 passed\n")
}

/// The files that criterion keeps for the benchmark `a/1`, each with its name.
fn criterion(slope: Option<f64>, mean: f64) -> [(&'static str, String); 3] {
    let slope = slope.map(|slope| json!({"point_estimate": slope}));
    [
        ("benchmark.json", json!({"full_id": "a/1", "throughput": {"Bytes": 1000}}).to_string()),
        ("estimates.json", json!({"mean": {"point_estimate": mean}, "slope": slope}).to_string()),
        ("sample.json", "{}".to_owned()),
    ]
}
