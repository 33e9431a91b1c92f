//! Google Benchmark's JSON. One document is one process, whatever its repetitions.

use runner_sdk::Better::Lower;
use runner_sdk::serde_json::Value;
use runner_sdk::{Map, Result};

use crate::json::{entries, items, text};
use crate::suite::{BYTE_RATE, ITEM_RATE, PEAK_BYTES, Suite, TIME, numbered, per_second};

pub const FORMAT: &str = "google-benchmark";

/// The numbers of a row that are no counters.
const OWN_KEYS: [&str; 8] = [
    "family_index",
    "per_family_instance_index",
    "repetitions",
    "repetition_index",
    "threads",
    "iterations",
    "real_time",
    "cpu_time",
];

/// The rows of one benchmark, each with the statistic that it holds. That of a repetition is empty.
type Rows<'v> = Vec<(&'v str, &'v Value)>;

pub fn read(document: &Value, suite: &mut Suite) -> Result<()> {
    let context = &document["context"];
    suite.configure("cpu-count", &context["num_cpus"]);
    suite.configure("library-build", &context["library_build_type"]);
    let program = context["executable"].as_str().and_then(|path| path.rsplit(['/', '\\']).next()).unwrap_or_default();

    // Two benchmarks can be registered under one name, and then differ in their family.
    let mut benchmarks: Map<Vec<Rows>> = Map::new();
    for row in items(&document["benchmarks"]) {
        let (name, statistic) = identify(row)?;
        let families = benchmarks.entry(name.to_owned()).or_default();
        match families.iter_mut().find(|rows| rows[0].1["family_index"] == row["family_index"]) {
            Some(rows) => rows.push((statistic, row)),
            None => families.push(vec![(statistic, row)]),
        }
    }
    for (name, families) in &benchmarks {
        let first = suite.programs.entry(name.clone()).or_insert_with(|| program.to_owned());
        if first != program {
            let message = format!("benchmarks of one name in `{first}` and `{program}` are taken for the same");
            suite.warn(message);
        }
        for (rows, nth) in families.iter().zip(1..) {
            let best = ["", "median", "mean"].into_iter().find(|wanted| rows.iter().any(|(it, _)| it == wanted));
            for (_, row) in rows.iter().filter(|(statistic, _)| Some(*statistic) == best) {
                add(&numbered(name, nth), row, suite)?;
            }
        }
    }
    Ok(())
}

/// A row's benchmark and statistic. Releases before 1.5 tell both only by the row's name.
fn identify(row: &Value) -> Result<(&str, &str)> {
    let name = text(row, "name")?;
    let by_suffix = name.rsplit_once('_').filter(|(_, end)| ["mean", "median", "stddev", "BigO", "RMS"].contains(end));
    let (name, statistic) = match row["run_type"].as_str() {
        Some("aggregate") => by_suffix.unwrap_or((name, "another")),
        Some(_) => (name, ""),
        None => by_suffix.unwrap_or((name, "")),
    };
    Ok((row["run_name"].as_str().unwrap_or(name), statistic))
}

fn add(name: &str, row: &Value, suite: &mut Suite) -> Result<()> {
    for (flag, message, what) in
        [("error_occurred", "error_message", "failed"), ("skipped", "skip_message", "was skipped")]
    {
        if row[flag] == true {
            suite.fail(name, &format!("it {what}: {}", row[message].as_str().unwrap_or("no reason was given")));
            return Ok(());
        }
    }
    let unit = row["time_unit"].as_str().unwrap_or("ns");
    let scale = per_second(unit).ok_or_else(|| format!("`{name}` has the unknown `time_unit` `{unit}`"))?;
    suite.begin(name);
    for (meaning, key) in [(TIME, "real_time"), (("cpu-sec/op", "s", Some(Lower)), "cpu_time")] {
        suite.add(meaning, row[key].as_f64().map(|time| time / scale));
    }
    for (key, value) in entries(row).filter(|(key, it)| (it.is_number() || it.is_null()) && !OWN_KEYS.contains(key)) {
        let meaning = match key {
            "bytes_per_second" => BYTE_RATE,
            "items_per_second" => ITEM_RATE,
            "allocs_per_iter" => ("allocs/op", "count", Some(Lower)),
            "max_bytes_used" => PEAK_BYTES,
            "total_allocated_bytes" | "net_heap_growth" => (key, "B", Some(Lower)),
            _ => (key, "", None),
        };
        suite.add(meaning, value.as_f64());
    }
    Ok(())
}
