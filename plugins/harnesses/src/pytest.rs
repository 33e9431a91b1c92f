//! pytest-benchmark's JSON. One document is one process, and a benchmark's figure is the median of its rounds.

use runner_sdk::Result;
use runner_sdk::serde_json::Value;

use crate::json::{entries, items, text};
use crate::suite::{Suite, TIME};

pub const FORMAT: &str = "pytest-benchmark";

pub fn read(document: &Value, suite: &mut Suite) -> Result<()> {
    let machine = &document["machine_info"];
    suite.configure("cpu", &machine["cpu"]["brand_raw"]);
    suite.configure("python", &machine["python_version"]);
    // `--benchmark-autosave` puts the runs of every commit in one folder.
    if let Some(commit) = document["commit_info"]["id"].as_str() {
        suite.expect_same("commit", commit);
    }
    for benchmark in items(&document["benchmarks"]) {
        suite.begin(text(benchmark, "fullname").or_else(|_| text(benchmark, "name"))?);
        suite.add(TIME, benchmark["stats"]["median"].as_f64());
        for (key, value) in entries(&benchmark["extra_info"]).filter(|(_, value)| value.is_number()) {
            suite.add((key, "", None), value.as_f64());
        }
    }
    Ok(())
}
