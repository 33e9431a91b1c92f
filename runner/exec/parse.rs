//! Reads metrics from a workload's standard output.

use regex::Regex;

use super::process::last_lines;
use super::spawn::{Output, STDOUT_LIMIT};
use crate::analysis::median;
use crate::format::{GOBENCH, Map, Metric};
use crate::gobench;
use crate::plan::{Job, Parse, Work};
use crate::problem::Problem;

#[derive(Default)]
pub struct Parsed {
    pub metrics: Map<f64>,
    pub missing: Map<String>,
    /// Benchmarks by name. Each becomes a case.
    pub benchmarks: Map<Benchmark>,
    /// What the metrics of the benchmarks mean.
    pub meanings: Map<Metric>,
    /// Why lines that look like results could not be used.
    pub malformed: Vec<String>,
    /// The format that the benchmarks were found in.
    pub format: Option<String>,
    /// A parser plugin has read it. Its values are then in base units, and `meanings` covers every metric.
    pub is_from_plugin: bool,
    /// What that plugin has to say about its input.
    pub warnings: Vec<String>,
}

pub struct Benchmark {
    pub package: Option<String>,
    pub metrics: Map<f64>,
    pub missing: Map<String>,
}

/// `cpus` is how many the workload could run on.
pub fn parse(format: &Parse, output: &Output, job: &Job, cpus: usize) -> Result<Parsed, Problem> {
    let parsed = match format {
        Parse::Json => json(&output.text),
        Parse::Regex(patterns) => regex(patterns, output),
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

fn json(text: &str) -> Result<Parsed, Problem> {
    let line = text.trim_end().lines().next_back().unwrap_or_default();
    let help = r#"`parse: json` reads an object such as {"rps": 1200} from the last line of standard output"#;
    let object: Map<serde_json::Value> = serde_json::from_str(line.trim_start_matches('\u{feff}'))
        .map_err(|_| Problem::run("the last line of the workload's output is not a JSON object").help(help))?;
    let mut parsed = Parsed::default();
    for (name, value) in object {
        if let Some(number) = value.as_f64() {
            parsed.metrics.insert(name, number);
        } else if value.is_null() {
            parsed.missing.insert(name, "the workload printed null".to_owned());
        }
    }
    if parsed.metrics.is_empty() {
        return Err(Problem::run("the JSON object on the workload's last line has no numbers").help(help));
    }
    Ok(parsed)
}

fn regex(patterns: &Map<Regex>, output: &Output) -> Result<Parsed, Problem> {
    let mut parsed = Parsed::default();
    let searched = if output.is_cut {
        format!("the last {} MiB of standard output", STDOUT_LIMIT >> 20)
    } else {
        "standard output".into()
    };
    for (name, pattern) in patterns {
        let Some(found) = pattern.captures_iter(&output.text).last().and_then(|groups| groups.get(1)) else {
            parsed.missing.insert(name.clone(), format!("its pattern matches nothing in {searched}"));
            continue;
        };
        let number = found.as_str().trim().parse().ok().filter(|number: &f64| number.is_finite()).ok_or_else(|| {
            let found: String = found.as_str().chars().take(40).collect();
            Problem::run(format!("the pattern of `{name}` found `{found}`, which is not a number"))
                .help("its first group must hold only a number such as 1234.5, with no unit and no commas")
        })?;
        parsed.metrics.insert(name.clone(), number);
    }
    if parsed.metrics.is_empty() {
        let names = Vec::from_iter(patterns.keys().map(String::as_str)).join("`, `");
        return Err(Problem::run(format!("no pattern of `parse` (`{names}`) matches in {searched}"))
            .help("standard error is not searched; with `shell: true`, `2>&1` adds it"));
    }
    Ok(parsed)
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
