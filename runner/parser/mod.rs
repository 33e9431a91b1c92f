//! Reads other tools' results through a parser plugin: the built-in one, or a user's. Neither is trusted.

pub mod files;
mod filter;
mod suite;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use regex::bytes::Regex;

pub use self::filter::Filter;
pub use self::suite::{Suite, combine};
use crate::format::{ParserFile, ParserRequest, ParserResponse, VERSION};
use crate::plan::{Parse, ParserSpec, Plan};
use crate::problem::Problem;
use crate::report::{Limits, Plugin};

const BUILT_IN: &[u8] = include_bytes!("../../plugins/dist/harnesses.wasm");

/// The formats of benchmarks that need no plugin of the user's, for a message.
pub const KNOWN: &str = "the output of `go test -bench`, libtest or criterion, criterion's folder, or the JSON of Google \
                         Benchmark, pytest-benchmark, pyperf or JMH";

const CONTRACT: &str = r#"a parser prints one JSON object, such as {"version": 1, "results": [{"name": "sort", "metrics": {"sec/op": 0.5}}]}, and logs to standard error"#;

/// A user's file and the digest that it must have. The built-in parser has neither.
type Key = (Option<PathBuf>, Option<String>);

/// The parsers that have been loaded. They hold no thread, so they can wait while workloads are timed.
#[derive(Default)]
pub struct Parsers {
    limits: Limits,
    loaded: Mutex<HashMap<Key, Arc<Plugin>>>,
}

impl Parsers {
    pub fn new(limits: Limits) -> Self {
        Self { limits, loaded: Mutex::default() }
    }

    /// Reads, verifies and compiles a plan's parsers, so that a mistake shows before any workload runs.
    pub fn of_plan(plan: &Plan<'_>, limits: Limits) -> Result<Self> {
        let parsers = Self::new(limits);
        for case in plan.cases.iter().filter(|case| case.workload.parse.is_some()) {
            for variant in &case.variants {
                if let Some(Parse::Plugin(spec)) = plan.preview(case, variant)?.parse {
                    parsers.load(&spec)?;
                }
            }
        }
        Ok(parsers)
    }

    /// `what` names the files in a message. There is no suite if the built-in parser does not know their format.
    pub fn read(&self, spec: &ParserSpec, what: &str, files: Vec<ParserFile>) -> Result<Option<Suite>> {
        let plugin = self.load(spec)?;
        let request = serde_json::to_vec(&ParserRequest { version: VERSION, options: spec.options.clone(), files })?;
        let exited = plugin.exchange(request, self.limits)?;
        let name = plugin.name();
        match (exited.code, &spec.plugin) {
            (0, _) => {}
            (1, None) => {
                let mut lines = exited.stderr.lines();
                let problem = Problem::input(format!("cannot read {what}: {}", lines.next().unwrap_or_default()));
                return Err(lines.fold(problem, Problem::help).into());
            }
            (code, _) => {
                let message = format!("plugin `{name}` failed with exit code {code} on {what}");
                return Err(Problem::run(message).output(&exited.stderr).into());
            }
        }
        let response = plugin
            .response(&exited.stdout, CONTRACT, |response: &ParserResponse| response.version)
            .map_err(|problem| not_finite(name, &exited.stdout).unwrap_or(problem).output(&exited.stderr))?;
        let (message, help) = match (&spec.plugin, &response.format) {
            _ if !response.results.is_empty() => {
                return Ok(Some(Suite::new(response).map_err(|why| why.prefixed(&format!("plugin `{name}`")))?));
            }
            (None, None) => return Ok(None),
            (None, Some(format)) => (
                format!("{what} is in the format `{format}`, but has no benchmark results"),
                "check that the harness ran its benchmarks, and that its filter matches some",
            ),
            (Some(_), _) => {
                (format!("plugin `{name}` found no results in {what}"), "check that this is the format that it reads")
            }
        };
        Err(Problem::input(message).help(help).output(&exited.stderr).into())
    }

    fn load(&self, spec: &ParserSpec) -> Result<Arc<Plugin>> {
        let key = (spec.plugin.as_ref().map(|name| spec.base.join(name)), spec.sha256.clone());
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(plugin) = loaded.get(&key) {
            return Ok(Arc::clone(plugin));
        }
        let plugin = match &spec.plugin {
            None => Plugin::compile("harnesses", BUILT_IN, None, self.limits),
            Some(name) => Plugin::load(name, &spec.base, spec.sha256.as_deref(), self.limits),
        };
        let plugin = plugin.map_err(|error| Problem::of(&error).at(spec.location.clone()))?;
        Ok(Arc::clone(loaded.entry(key).or_insert(Arc::new(plugin))))
    }
}

/// Explains a response that stops being the protocol's JSON at a number that is not finite. Each language has its own
/// way to write one, and Rust's and JavaScript's is `null`.
fn not_finite(plugin: &str, json: &[u8]) -> Option<Problem> {
    let error = serde_json::from_slice::<ParserResponse>(json).err()?;
    let line = json.split(|byte| *byte == b'\n').nth(error.line().checked_sub(1)?)?;
    let pattern = r#"(?i)"((?:[^"\\]|\\.)*)"\s*:\s*("?[-+]?(?:nan|inf\w*|null|[\d.]+e\+?\d{3,})"?)"#;
    let is_at_error = |value: regex::bytes::Match<'_>| (value.start()..=value.end() + 1).contains(&error.column());
    let found = Regex::new(pattern).ok()?.captures_iter(line).find(|found| found.get(2).is_some_and(is_at_error))?;
    let [key, value] = [1, 2].map(|group| String::from_utf8_lossy(&found[group]).into_owned());
    let message = format!("plugin `{plugin}` gave `{key}` the value {value}, which is not a finite number");
    (!["version", "unit", "process", "exact"].contains(&&*key)).then(|| {
        Problem::run(message).help("a parser lists what it could not measure under `missing`, with the reason")
    })
}
