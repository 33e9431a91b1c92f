//! Opens each input, tells its format from its content, and makes a record of it.

use std::path::Path;

use anyhow::Result;
use indexmap::IndexSet;
use rayon::prelude::*;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::baseline::is_of_baseline;
use super::spec::Spec;
use super::{LoadedInput, Options, go, hyperfine, suite};
use crate::format::{Input, InputFormat, Record, Status, VERSION, Warning, WarningKind};
use crate::parser::{KNOWN, files};
use crate::problem::Problem;
use crate::{diagnostics, gobench, record};

enum Content {
    Record(Record),
    Hyperfine(Record),
    Go(go::File),
    Parsed(suite::Parsed),
}

/// The inputs in their order, and the warnings that concern several of them.
pub fn inputs(specs: Vec<Spec>, options: &Options) -> Result<(Vec<LoadedInput>, Vec<Warning>)> {
    let typed = options.metrics.iter().chain(&options.main_metric);
    let judged = Vec::from_iter(typed.flat_map(|name| [name.clone(), gobench::metric_name(name)]));
    let (mut inputs, warnings) = whole(specs, options)?;
    for input in &mut inputs {
        if input.info.format == InputFormat::Record {
            // Merging loses the order of the samples, which is what shows carry-over.
            crate::analysis::record_carry_over(&mut input.record, &judged);
        }
        let path = Path::new(&input.spec.path);
        let folder = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
        input.profiles = diagnostics::profiles(&mut input.record, folder);
        select_variant(input)?;
    }
    Ok((inputs, warnings))
}

/// One input, without its profiles.
pub fn samples_of(spec: Spec, options: &Options) -> Result<LoadedInput> {
    let mut input = whole(vec![spec], options)?.0.remove(0);
    select_variant(&mut input)?;
    Ok(input)
}

/// The inputs with all their variants.
fn whole(specs: Vec<Spec>, options: &Options) -> Result<(Vec<LoadedInput>, Vec<Warning>)> {
    let mut inputs = Vec::new();
    let mut go_files = Vec::new();
    // Two readers of one pipe would each get a part of it.
    let at_once = if specs.iter().all(|spec| Path::new(&spec.path).is_file()) { 1 } else { specs.len() };
    let contents: Vec<_> = specs.par_iter().with_min_len(at_once).map(|spec| content(spec, options)).collect();
    for (spec, content) in specs.into_iter().zip(contents) {
        let mut info = Input { label: spec.label.clone(), path: spec.path.clone(), ..Input::default() };
        let (format, record) = match content? {
            Content::Go(file) => {
                go_files.push((inputs.len(), file));
                (InputFormat::Gobench, Record::default())
            }
            _ if options.by.is_some() => {
                return Err(Problem::input(format!("`--by` splits Go benchmark text, which {} is not", spec.path))
                    .help("leave it out, and pick a variant of a record or a command of hyperfine's with `path#name`")
                    .into());
            }
            Content::Hyperfine(record) => (InputFormat::Hyperfine, record),
            Content::Parsed(parsed) => {
                info.config = parsed.config;
                (parsed.format, parsed.record)
            }
            Content::Record(record) => {
                info.host = Some(record.host.clone());
                (InputFormat::Record, record)
            }
        };
        info.format = format;
        inputs.push(LoadedInput { spec, info, record, profiles: Vec::new() });
    }
    let mut warnings = go::fill(&mut inputs, go_files, options)?;
    warnings.extend(suite::differing_config(&inputs, &options.ignore));
    Ok((inputs, warnings))
}

fn content(spec: &Spec, options: &Options) -> Result<Content> {
    let name = spec.path.as_str();
    let path = Path::new(if name == files::STREAM { "/dev/stdin" } else { name });
    let parsed = |files, unknown: Problem| Ok(Content::Parsed(suite::read(spec, files, options)?.ok_or(unknown)?));
    if record::is_folder(path) || options.parser.is_some() && path.ends_with(record::RECORD_FILE) {
        return saved(record::load(path)?, name);
    }
    if let Some(folder) = suite::folder(path, options) {
        return parsed(files::read_all(&files::find(folder)?)?, unknown(format!("{name} holds no record or results")));
    }
    let text = files::read_text(path)?;
    let native = if options.parser.is_some() { Err(unknown(String::new())) } else { native(&text, name)? };
    native.or_else(|unknown| parsed(vec![files::plain(&files::name(Path::new(name)), text)], unknown))
}

/// Reads the formats that need no plugin. For any other, it gives what to say if no plugin knows that either.
fn native(text: &str, name: &str) -> Result<Result<Content, Problem>> {
    if !text.trim_start().starts_with('{') {
        return Ok(go_text(text, name));
    }

    #[derive(Deserialize)]
    struct Keys {
        results: Option<IgnoredAny>,
        samples: Option<IgnoredAny>,
        /// That of a record is a number, and those of pytest-benchmark and pyperf are text.
        version: Option<serde_json::Value>,
    }
    Ok(match serde_json::from_str(text) {
        Ok(Keys { results: Some(_), samples: None, .. }) => Ok(Content::Hyperfine(hyperfine::parse(text, name)?)),
        Ok(Keys { samples, version, .. }) if samples.is_some() || version.as_ref().is_some_and(|it| it.is_u64()) => {
            let listing = |error: anyhow::Error| match version.as_ref().and_then(|it| it.as_u64()) {
                Some(version) if version > u64::from(VERSION) => Problem::of(&error),
                _ => unknown(error.to_string()),
            };
            Ok(saved(record::parse(text, Path::new(name)).map_err(listing)?, name)?)
        }
        Ok(_) => Err(unknown(format!("{name} is JSON, but holds no results that runner knows"))),
        Err(error) => match test_events_output(text) {
            Some(output) => go_text(&output, name),
            // A benchmark's own output may start with a brace.
            None => go_text(text, name).map_err(|_| unknown(format!("{name} is not valid JSON: {error}"))),
        },
    })
}

fn unknown(message: String) -> Problem {
    Problem::input(message).help(format!(
        "an input is a result folder or its record.json, the file of `hyperfine --export-json`, {KNOWN}; \
         `--parser my.wasm` reads any other"
    ))
}

/// The text inside the events of `go test -json`.
fn test_events_output(text: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Event {
        #[serde(rename = "Output")]
        output: String,
    }
    let events = text.lines().filter_map(|line| serde_json::from_str::<Event>(line).ok());
    Some(events.map(|event| event.output).collect::<String>()).filter(|output| !output.is_empty())
}

fn go_text(text: &str, name: &str) -> Result<Content, Problem> {
    let parsed = gobench::parse_packed(text);
    if !parsed.results.is_empty() {
        return Ok(Content::Go(parsed.into()));
    }
    let problem = unknown(format!("{name} has no benchmark results"));
    let help = match parsed.malformed.first() {
        Some(first) => format!("{name}:{}: {}", first.line, first.reason),
        None if text.lines().any(|line| line == "PASS") => {
            "`go test` runs only the benchmarks that match its `-bench` pattern: try `-bench .`".to_owned()
        }
        None => return Err(problem),
    };
    Err(problem.help(help))
}

fn saved(mut record: Record, name: &str) -> Result<Content> {
    if record.samples.is_empty() {
        let help = record.error.map_or("measure again".to_owned(), |error| format!("its run failed: {error}"));
        return Err(Problem::input(format!("{name} has no samples")).help(help).into());
    }
    if record.status != Status::Complete {
        let ending = if record.status == Status::Failed { "failed" } else { "was interrupted" };
        record
            .warnings
            .push(Warning::new(WarningKind::Incomplete, format!("the run {ending}; its finished samples are used")));
    }
    // These are about the run's own `--baseline`, which is not used.
    record.warnings.retain(|warning| warning.kind != WarningKind::InputsDiffer && !is_of_baseline(warning));
    Ok(Content::Record(record))
}

fn select_variant(LoadedInput { spec, record, info, .. }: &mut LoadedInput) -> Result<(), Problem> {
    let Some(wanted) = &spec.variant else { return Ok(()) };
    let known: IndexSet<&str> = record.samples.iter().map(|sample| sample.variant.as_str()).collect();
    if !known.contains(wanted.as_str()) {
        let problem = Problem::input(format!("{} has no variant `{wanted}`", spec.path));
        return Err(if info.format == InputFormat::Gobench && known.len() == 1 {
            problem.help("Go benchmark text has variants only where `--by` splits it")
        } else {
            problem.suggest(wanted, known)
        });
    }
    record.samples.retain(|sample| sample.variant == *wanted);
    record.warnings.retain(|warning| warning.variant.as_ref().is_none_or(|variant| variant == wanted));
    for case in &mut record.cases {
        case.variants.retain(|variant| variant.name == *wanted);
    }
    Ok(())
}
