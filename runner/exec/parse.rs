//! Reads metrics from a workload's standard output.

mod json;
mod regex;

use std::borrow::Cow;

use super::Executor;
use super::process::last_lines;
use super::spawn::{Output, STDOUT_LIMIT};
use crate::analysis::median;
use crate::format::{GOBENCH, Map, Metric};
use crate::gobench;
use crate::plan::{Job, Metrics, Parse, Work};
use crate::problem::Problem;

/// Times are in seconds, and sizes in bytes.
#[derive(Default)]
pub struct Parsed {
    pub metrics: Map<f64>,
    pub missing: Map<String>,
    /// Benchmarks by name. Each becomes a case.
    pub benchmarks: Map<Benchmark>,
    /// What the output says of its metrics.
    pub meanings: Map<Metric>,
    /// Why lines that look like results could not be used.
    pub malformed: Vec<String>,
    /// The format that the benchmarks were found in.
    pub format: Option<String>,
    /// What a parser plugin has to say about its input.
    pub warnings: Vec<String>,
}

pub struct Benchmark {
    pub package: Option<String>,
    pub metrics: Map<f64>,
    pub missing: Map<String>,
}

impl Parsed {
    /// The output says what unit a value is in, but the scenario may know which way is better.
    pub fn meaning(&self, name: &str, planned: &Metrics) -> Option<Metric> {
        let printed = self.meanings.get(name)?.clone();
        Some(Metric { better: planned.known(name).and_then(|known| known.better).or(printed.better), ..printed })
    }
}

pub fn parse(format: &Parse, output: &Output, job: &Job, executor: &Executor<'_>) -> Result<Parsed, Problem> {
    let (metrics, cpus) = (&executor.plan.metrics, executor.workload_cpus().len());
    let parsed = match format {
        Parse::Json => json::parse(&output.text, job, metrics),
        Parse::Regex(patterns) => regex::parse(patterns, output, metrics),
        Parse::Gobench if output.is_cut => Err(Problem::run(format!(
            "the workload printed more than {} MiB, so some benchmarks would be lost",
            STDOUT_LIMIT >> 20
        ))
        .help("make the benchmarks print less")),
        // `auto` comes here once it has found Go's text.
        Parse::Gobench | Parse::Plugin(_) => go_benchmarks(&output.text, has_procs_suffix(job, cpus)),
    };
    parsed.map_err(|problem| problem.output(last_lines(&output.text)))
}

fn without_colors(text: &str) -> Cow<'_, str> {
    if text.contains('\x1b') { anstream::adapter::strip_str(text).to_string().into() } else { text.into() }
}

fn go_benchmarks(text: &str, has_suffix: bool) -> Result<Parsed, Problem> {
    let gobench::Parsed { results, metrics: meanings, malformed } = gobench::parse(text);
    if results.is_empty() {
        return Err(Problem::run("the workload printed no Go benchmark results")
            .help("check that `-bench` or `-test.bench` matches a benchmark; with none, Go just prints PASS"));
    }
    let names = || results.iter().map(|result| result.name.as_str());
    // With `-cpu 1,2` the suffixes differ, and are what tells the results apart.
    let suffix =
        procs_suffix(&results[0].name).filter(|suffix| has_suffix && names().all(|name| name.ends_with(suffix)));
    let mut repeats: Map<Map<Map<Vec<f64>>>> = Map::new();
    for result in &results {
        let name = &result.name[..result.name.len() - suffix.map_or(0, str::len)];
        let package = result.package().unwrap_or_default().to_owned();
        let values = repeats.entry(name.to_owned()).or_default().entry(package).or_default();
        for (metric, value) in &result.values {
            values.entry(metric.clone()).or_default().push(*value);
        }
    }
    let mut benchmarks = Map::new();
    for (name, packages) in repeats {
        let is_shared = packages.len() > 1;
        for (package, values) in packages {
            let name = if is_shared { format!("{name}/{}={package}", gobench::PACKAGE) } else { name.clone() };
            let metrics = values.into_iter().filter_map(|(metric, values)| Some((metric, median(&values)?))).collect();
            benchmarks.insert(
                name,
                Benchmark { package: (!package.is_empty()).then_some(package), metrics, missing: Map::new() },
            );
        }
    }
    let malformed = malformed.into_iter().map(|line| format!("line {}: {}", line.line, line.reason)).collect();
    Ok(Parsed { benchmarks, meanings, malformed, format: Some(GOBENCH.to_owned()), ..Parsed::default() })
}

fn procs_suffix(name: &str) -> Option<&str> {
    let at = name.rfind('-').filter(|at| *at > 0)?;
    name[at + 1..].parse::<u32>().is_ok_and(|procs| procs > 1).then(|| &name[at..])
}

/// On one CPU Go adds no suffix, so the `-10` of `size-10` is then part of the name.
fn has_procs_suffix(job: &Job, cpus: usize) -> bool {
    let Work::Command(command) = &job.work else { return false };
    let words = command.words.iter().flat_map(|word| word.split([' ', '=']));
    let mut from_flag = words.skip_while(|word| !matches!(word.trim_start_matches('-'), "cpu" | "test.cpu")).skip(1);
    let from_env = job.env.get("GOMAXPROCS").cloned().or_else(|| std::env::var("GOMAXPROCS").ok());
    from_flag.next().or(from_env.as_deref()).map_or(cpus > 1, |procs| procs != "1")
}
