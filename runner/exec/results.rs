//! Gets an execution's results from its standard output or from the file that it wrote, and has them parsed.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::Executor;
use super::parse::{self, Benchmark, Parsed};
use super::process::last_lines;
use super::spawn::{Output, STDOUT_LIMIT};
use crate::format::{Metric, ParserFile};
use crate::gobench;
use crate::parser::files::{self, Found};
use crate::parser::{KNOWN, Suite, combine};
use crate::plan::{AUTO, Job, Metrics, Parse, ParserSpec};
use crate::problem::{Fault, Problem};

/// A file's times can stand still for a tick of the kernel's clock, which is shorter than this.
const TICK: Duration = Duration::from_millis(15);

/// The inode of a file, and its time of change.
type Stamp = (u64, i64, i64);

/// Reads the results of one variant.
#[derive(Default)]
pub struct Reader {
    /// The result files as they were before this execution.
    earlier: HashMap<PathBuf, Stamp>,
    /// The results that were in them after the last one.
    last_results: HashSet<String>,
}

impl Reader {
    pub fn before_execution(&mut self, job: &Job) -> Result<()> {
        let Some(path) = &job.results_file else { return Ok(()) };
        self.earlier = files::find(path)?.iter().map(|file| (file.path.clone(), stamp(file))).collect();
        std::thread::sleep(TICK);
        Ok(())
    }

    /// Whatever is wrong with the results, it is a failure of the run.
    pub fn read(&mut self, format: &Parse, stdout: &Output, job: &Job, executor: &Executor<'_>) -> Result<Parsed> {
        let parsed = match (&job.results_file, format) {
            (Some(path), _) => self.read_file(format, path, job, executor),
            (None, Parse::Plugin(spec)) => read_stdout(spec, stdout, job, executor),
            (None, _) => return Ok(parse::parse(format, stdout, job, executor)?),
        };
        parsed.map_err(|error| Problem { fault: Fault::Run, ..Problem::of(&error) }.into())
    }

    fn read_file(&mut self, format: &Parse, path: &Path, job: &Job, executor: &Executor<'_>) -> Result<Parsed> {
        let what = path.display().to_string();
        let mut found = files::find(path)?;
        let again = if found.is_empty() { "" } else { " again, so what it holds is from before" };
        found.retain(|file| self.earlier.get(&file.path) != Some(&stamp(file)));
        if found.is_empty() {
            let help = "every execution must write the `file` of `parse`, whose path starts from the workload's folder";
            return Err(Problem::run(format!("the workload did not write {what}{again}")).help(help).into());
        }
        let files = files::read_all(&found)?;
        match format {
            Parse::Plugin(spec) if !is_go(spec, &files) => {
                let suite = read_suite(spec, &what, files, executor)?;
                let results = suite.results.iter().map(|it| format!("{:?} {:?}", it.name, it.metrics));
                self.refuse_appending(results.collect(), &what)?;
                Ok(one_sample(suite, &executor.plan.metrics))
            }
            _ => {
                let text = Vec::from_iter(files.into_iter().map(|file| file.text)).join("\n");
                if matches!(format, Parse::Gobench | Parse::Plugin(_)) {
                    let results = gobench::parse(&text).results.into_iter();
                    self.refuse_appending(results.map(|it| format!("{} {:?}", it.name, it.values)).collect(), &what)?;
                }
                let output = Output { total: text.len(), text, is_cut: false };
                parse::parse(format, &output, job, executor)
                    .map_err(|problem| problem.prefixed(&format!("with {what} as its output,")).into())
            }
        }
    }

    /// A file that keeps the results of earlier executions would put them into every later sample.
    fn refuse_appending(&mut self, results: HashSet<String>, what: &str) -> Result<(), Problem> {
        let last = std::mem::replace(&mut self.last_results, results);
        if !last.is_empty() && last.len() < self.last_results.len() && last.is_subset(&self.last_results) {
            let message = format!("{what} still holds the results of an earlier execution");
            return Err(Problem::run(message).help("have the workload replace the file, or remove it in `prepare`"));
        }
        Ok(())
    }
}

fn stamp(file: &Found) -> Stamp {
    (file.metadata.ino(), file.metadata.ctime(), file.metadata.ctime_nsec())
}

fn read_stdout(spec: &ParserSpec, stdout: &Output, job: &Job, executor: &Executor<'_>) -> Result<Parsed> {
    if stdout.is_cut {
        let message =
            format!("the workload printed more than {} MiB, so some results would be lost", STDOUT_LIMIT >> 20);
        return Err(Problem::run(message)
            .help("have it write them to a file, and name that as the `file` of `parse`")
            .into());
    }
    let files = vec![files::plain(files::STREAM, stdout.text.clone())];
    if is_go(spec, &files) {
        return Ok(parse::parse(&Parse::Gobench, stdout, job, executor)?);
    }
    let suite = read_suite(spec, "the workload's output", files, executor).map_err(|error| {
        let problem = Problem::of(&error);
        if problem.output.is_some() { problem } else { problem.output(last_lines(&stdout.text)) }
    })?;
    Ok(one_sample(suite, &executor.plan.metrics))
}

/// Whether `auto` has met Go's text, which needs no plugin.
fn is_go(spec: &ParserSpec, files: &[ParserFile]) -> bool {
    spec.format() == Some(AUTO) && matches!(files, [file] if !gobench::parse(&file.text).results.is_empty())
}

fn read_suite(spec: &ParserSpec, what: &str, files: Vec<ParserFile>, executor: &Executor<'_>) -> Result<Suite> {
    let unknown = || {
        let message = match spec.format() {
            Some(AUTO) | None => format!("{what} is in no known format"),
            Some(format) => format!("{what} has no results in the format `{format}`"),
        };
        Problem::run(message)
            .help(format!("`parse` reads {KNOWN}; for other text it takes `json`, `regex` or a `plugin`"))
    };
    Ok(executor.parsers.read(spec, what, files)?.ok_or_else(unknown)?)
}

/// One execution is one sample, so the forks of a harness count as their median.
fn one_sample(suite: Suite, planned: &Metrics) -> Parsed {
    let format = suite.format.clone();
    let mut parsed = Parsed { format, ..Parsed::default() };
    for (name, processes) in suite.by_process() {
        let mut result = combine(&processes);
        for (metric, value) in result.metrics.iter_mut().filter(|(metric, _)| suite.metrics[*metric].unit.is_empty()) {
            *value = planned.normalize(metric, *value);
        }
        let (metrics, missing) = (result.metrics, result.missing);
        match name {
            Some(name) => {
                drop(parsed.benchmarks.insert(name.to_owned(), Benchmark { package: None, metrics, missing }))
            }
            None => (parsed.metrics, parsed.missing) = (metrics, missing),
        }
    }
    // The scenario may know the unit of a counter that the harness gives none.
    let describe = |(name, parsed): (String, Metric)| {
        let unit = if parsed.unit.is_empty() { planned.describe(&name).unit } else { parsed.unit };
        (name, Metric { unit, ..parsed })
    };
    Parsed { meanings: suite.metrics.into_iter().map(describe).collect(), warnings: suite.warnings, ..parsed }
}
