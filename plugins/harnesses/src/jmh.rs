//! JMH's JSON. Each fork is a process, whose figure is the score that JMH would give that fork alone.

use runner_sdk::Better::{Higher, Lower};
use runner_sdk::serde_json::Value;
use runner_sdk::{Better, Result};

use crate::json::{entries, items, text};
use crate::suite::{Suite, TIME, mean, per_second};

pub const FORMAT: &str = "jmh";

/// The scores of one fork's iterations, each with its weight.
type Fork = Vec<(f64, f64)>;

#[derive(Clone, Copy)]
enum Unit<'a> {
    /// A time for each operation, in a unit of which so many make a second.
    Time(f64),
    /// Operations in each such unit.
    Rate(f64),
    Other(&'a str),
}

/// One metric of a benchmark.
struct Column {
    name: String,
    unit: String,
    better: Option<Better>,
    by_fork: Vec<f64>,
}

pub fn read(document: &Value, suite: &mut Suite) -> Result<()> {
    for benchmark in items(document) {
        suite.configure("jdk", &benchmark["jdkVersion"]);
        let name = name(benchmark)?;
        let mut columns = primary(&benchmark["primaryMetric"], &name)?;
        columns.extend(entries(&benchmark["secondaryMetrics"]).filter_map(|(key, metric)| secondary(key, metric)));
        for fork in 0..columns[0].by_fork.len() {
            suite.next_process();
            suite.begin(&name);
            for column in columns.iter().filter(|column| fork < column.by_fork.len()) {
                suite.add((&column.name, &column.unit, column.better), Some(column.by_fork[fork]));
            }
        }
    }
    Ok(())
}

/// Such as `org.example.Sort.quick/size=10/threads:4/mode=avgt`. One file can hold a method in each of its modes.
fn name(benchmark: &Value) -> Result<String> {
    let mut name = text(benchmark, "benchmark")?.to_owned();
    for (key, value) in entries(&benchmark["params"]) {
        name += &format!("/{key}={}", value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    }
    if let Some(threads @ 2..) = benchmark["threads"].as_u64() {
        name += &format!("/threads:{threads}");
    }
    Ok(format!("{name}/mode={}", text(benchmark, "mode")?))
}

/// `sec/op`, which every benchmark has, and for a throughput `ops/s` too.
fn primary(metric: &Value, name: &str) -> Result<Vec<Column>> {
    let forks = forks(metric);
    let scores = if forks.len() > 1 { forks.iter().map(|fork| mean(fork)).collect() } else { vec![score(metric)] };
    let time = |convert: &dyn Fn(f64) -> f64| Column::new(TIME.0, "s", Some(Lower), &scores, convert);
    let written = text(metric, "scoreUnit")?;
    match Unit::of(written) {
        Unit::Time(scale) => Ok(vec![time(&|it| it / scale)]),
        Unit::Rate(scale) => Ok(vec![
            time(&|it| 1.0 / (it * scale)),
            Column::new("ops/s", "1/s", Some(Higher), &scores, &|it| it * scale),
        ]),
        Unit::Other(_) => Err(format!("`{name}` has the unknown `scoreUnit` `{written}`").into()),
    }
}

/// A profiler's figure, a percentile, a counter, or one method of a group.
fn secondary(key: &str, metric: &Value) -> Option<Column> {
    // Releases before 1.37 set these names off with a middle dot.
    let key = key.trim_start_matches('\u{b7}').replace('\u{b7}', ".");
    let scores = secondary_scores(metric);
    let column = |name: &str, unit, better, factor: f64| Column::new(name, unit, better, &scores, &|it| it * factor);
    Some(match Unit::of(metric["scoreUnit"].as_str()?) {
        // One name is a time in one mode and a rate in another.
        Unit::Time(scale) => Column::new(&format!("{key}-sec/op"), "s", Some(Lower), &scores, &|it| it / scale),
        Unit::Rate(scale) => column(&format!("{key}-ops/s"), "1/s", Some(Higher), scale),
        // This marks a profiler's text.
        Unit::Other("---") => return None,
        Unit::Other("B/op") if key == "gc.alloc.rate.norm" => column("B/op", "B", Some(Lower), 1.0),
        Unit::Other("B/op") => column(&key, "B", None, 1.0),
        Unit::Other("MB/sec") => column(&key, "B/s", None, 1_048_576.0),
        Unit::Other("counts" | "#" | "#/op") => column(&key, "count", None, 1.0),
        Unit::Other(unit) => column(&key, unit, None, 1.0),
    })
}

/// The file does not say how a secondary score was made of its iterations, so this finds the way that gives it.
/// If none does, as for a percentile, there is only the one score of all forks.
fn secondary_scores(metric: &Value) -> Vec<f64> {
    type Way = fn(&[(f64, f64)]) -> f64;
    let (forks, score) = (forks(metric), score(metric));
    let ways: [Way; 3] = [
        mean,
        |values| values.iter().map(|(value, _)| value).sum(),
        |values| values.iter().map(|(value, _)| *value).fold(f64::NAN, f64::max),
    ];
    let all = forks.concat();
    match ways.iter().find(|way| forks.len() > 1 && (way(&all) - score).abs() <= 1e-9 * score.abs()) {
        Some(way) => forks.iter().map(|fork| way(fork)).collect(),
        None => vec![score],
    }
}

/// JMH writes a number that is not finite as text.
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

fn score(metric: &Value) -> f64 {
    number(&metric["score"])
}

/// The mode `sample` has a histogram for each iteration, and the others a score.
fn forks(metric: &Value) -> Vec<Fork> {
    let of_scores = |fork| items(fork).iter().map(|score| (number(score), 1.0)).collect();
    let of_histograms =
        |fork| items(fork).iter().flat_map(items).map(|bin| (number(&bin[0]), number(&bin[1]))).collect();
    let histograms = items(&metric["rawDataHistogram"]).iter().map(of_histograms);
    items(&metric["rawData"]).iter().map(of_scores).chain(histograms).collect()
}

impl<'a> Unit<'a> {
    fn of(written: &'a str) -> Self {
        let time = written.strip_suffix("/op").and_then(per_second).map(Self::Time);
        time.or(written.strip_prefix("ops/").and_then(per_second).map(Self::Rate)).unwrap_or(Self::Other(written))
    }
}

impl Column {
    fn new(name: &str, unit: &str, better: Option<Better>, scores: &[f64], convert: &dyn Fn(f64) -> f64) -> Self {
        let by_fork = scores.iter().map(|score| convert(*score)).collect();
        Self { name: name.to_owned(), unit: unit.to_owned(), better, by_fork }
    }
}
