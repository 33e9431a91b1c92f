//! Finds and verifies a plugin, and holds it to the protocol.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::request::Unwanted;
use super::sandbox::{Exited, Program};
use super::{Limits, output, size};
use crate::format::{Analysis, Map, Record, Request, Response, VERSION};
use crate::problem::Problem;

macro_rules! built_ins {
    ($($name:literal),*) => { &[$(($name, include_bytes!(concat!("../../plugins/dist/", $name, ".wasm")))),*] };
}

const BUILT_INS: &[(&str, &[u8])] =
    built_ins!["table", "overhead", "markdown", "html", "csv", "gobench", "junit", "flamegraph", "json"];

/// A plugin that exports this name gets a record whose `samples` are empty.
const WITHOUT_SAMPLES: &str = "runner_without_samples";

/// A plugin that exports this name gets samples that have no `histograms`.
const WITHOUT_SAMPLE_HISTOGRAMS: &str = "runner_without_sample_histograms";

/// A plugin that exports this name gets an analysis whose `steps` are empty.
const WITHOUT_STEPS: &str = "runner_without_steps";

/// A plugin that exports this name gets `steps` only where the analysis is `ordered`.
const WITHOUT_UNORDERED_STEPS: &str = "runner_without_unordered_steps";

/// The limit on output alone would allow millions.
const MOST_FILES: usize = 10_000;

/// A plugin that exports this name is tried on an empty record when it is loaded, so that it can refuse its options.
const DRY_RUN: &str = "runner_dry_run";

const SIZE_LIMIT: u64 = 128 << 20;

const CONTRACT: &str =
    r#"a plugin prints one JSON object, such as {"version": 1, "data": {}}, and logs to standard error"#;

pub struct Plugin {
    name: String,
    program: Program,
}

impl Plugin {
    pub fn load(name: &str, base: &Path, sha256: Option<&str>, limits: Limits) -> Result<Self> {
        match BUILT_INS.iter().find(|(built_in, _)| *built_in == name) {
            Some((_, wasm)) => Self::compile(name, wasm, sha256, limits),
            None => Self::compile(name, &read(name, base)?, sha256, limits),
        }
    }

    pub fn is_built_in(name: &str) -> bool {
        BUILT_INS.iter().any(|(built_in, _)| *built_in == name)
    }

    pub fn compile(name: &str, wasm: &[u8], sha256: Option<&str>, limits: Limits) -> Result<Self> {
        let digest = format!("{:x}", Sha256::digest(wasm));
        if let Some(expected) = sha256.filter(|expected| !expected.eq_ignore_ascii_case(&digest)) {
            let message = format!("plugin `{name}` has the sha256 {digest}, not {expected}");
            return Err(Problem::input(message).help("if you trust this file, update `sha256`").into());
        }
        Ok(Self { name: name.to_owned(), program: Program::compile(name, wasm, &digest, limits)? })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn check_options(&self, options: &Map<Value>, limits: Limits) -> Result<()> {
        if options.is_empty() || !self.program.exports(DRY_RUN) {
            return Ok(());
        }
        let record = Record { version: VERSION, ..Record::default() };
        let request = Request { version: VERSION, options: options.clone(), record, ..Request::default() };
        let exited = self.exchange(serde_json::to_vec(&request)?, limits)?;
        if exited.code != 0 {
            return Err(Problem::input(format!("plugin `{}` refuses its options", self.name))
                .output(&exited.stderr)
                .into());
        }
        Ok(())
    }

    /// `request` is the JSON of a [`Request`].
    pub fn call(&self, request: Vec<u8>, limits: Limits) -> Result<Response<Box<RawValue>>> {
        let exited = self.exchange(request, limits)?;
        if exited.code != 0 {
            let message = format!("plugin `{}` failed with exit code {}", self.name, exited.code);
            return Err(Problem::run(message).output(&exited.stderr).into());
        }
        let response = self
            .response(&exited.stdout, CONTRACT, |response: &Response<Box<RawValue>>| response.version)
            .map_err(|problem| problem.output(&exited.stderr))?;
        if response.files.len() > MOST_FILES {
            let message =
                format!("plugin `{}` gave {} files, and may write {MOST_FILES}", self.name, response.files.len());
            return Err(Problem::run(message).help("have it put more into each").into());
        }
        for file in response.files.keys() {
            output::check_name(file).map_err(|reason| {
                Problem::run(format!("plugin `{}` may not write the file {file:?}: {reason}", self.name))
            })?;
        }
        Ok(response)
    }

    /// Runs it on the JSON of any request.
    pub fn exchange(&self, json: Vec<u8>, limits: Limits) -> Result<Exited> {
        self.program.run(&self.name, json, limits)
    }

    /// The parts of the request that the plugin's exports decline.
    pub fn unwanted(&self, analysis: &Analysis) -> Unwanted {
        let exports = |name| self.program.exports(name);
        Unwanted {
            samples: exports(WITHOUT_SAMPLES),
            sample_histograms: exports(WITHOUT_SAMPLE_HISTOGRAMS),
            steps: exports(WITHOUT_STEPS) || !analysis.ordered && exports(WITHOUT_UNORDERED_STEPS),
        }
    }

    /// Reads what it printed. `contract` is the advice for a response that breaks the protocol.
    pub fn response<R: DeserializeOwned>(
        &self,
        json: &[u8],
        contract: &str,
        version: fn(&R) -> u32,
    ) -> Result<R, Problem> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let name = &self.name;
        if json.trim_ascii().is_empty() {
            return Err(Problem::run(format!("plugin `{name}` wrote no response")).help(contract));
        }
        let response = serde_json::from_slice::<R>(json);
        // A response of another version may not parse at all, and its version is then the better explanation.
        let version = match &response {
            Ok(response) => Some(version(response)),
            Err(_) => serde_json::from_slice::<Versioned>(json).ok().map(|head| head.version),
        };
        if let Some(version) = version.filter(|version| *version != VERSION) {
            let message = format!("plugin `{name}` speaks version {version}, and this runner version {VERSION}");
            return Err(Problem::run(message).help(if version > VERSION {
                "upgrade runner"
            } else {
                "upgrade the plugin"
            }));
        }
        response.map_err(|error| {
            let start = String::from_utf8_lossy(&json[..json.len().min(60)]);
            let error: String = error.to_string().chars().take(200).collect();
            Problem::run(format!(
                "the response of plugin `{name}` is not valid JSON of the protocol: {error}; it starts {start:?}"
            ))
            .help(contract)
        })
    }
}

fn read(name: &str, base: &Path) -> Result<Vec<u8>, Problem> {
    if !name.contains(['/', '.']) {
        let problem = Problem::input(format!("there is no built-in plugin `{name}`"));
        return Err(match [name.to_owned(), format!("{name}.wasm")].iter().find(|file| base.join(file).is_file()) {
            Some(file) => problem.help(format!("did you mean `./{file}`?")),
            None => problem.suggest(name, BUILT_INS.iter().map(|(name, _)| name)),
        });
    }
    let path = base.join(name);
    let mut wasm = Vec::new();
    File::open(&path)
        .and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut wasm))
        .map_err(|error| Problem::of_file(&format!("cannot read the plugin {}", path.display()), &error))?;
    if wasm.len() as u64 > SIZE_LIMIT {
        let message = format!("plugin `{name}` is larger than the limit of {}", size(SIZE_LIMIT));
        return Err(Problem::input(message).help("build it in release mode, without debug information"));
    }
    Ok(wasm)
}
