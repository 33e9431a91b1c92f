//! The built-in parser: Google Benchmark, criterion, libtest, pytest-benchmark, pyperf and JMH, told apart by content.
//!
//! They share one module, so that `auto` compiles and runs only one. Its options are `format`, which is the only one
//! that it then accepts, and `baseline`, which names a saved baseline in criterion's folder. An error is a line that
//! says what is wrong, and a line of advice. Text in none of the formats gives a response with no `format`.

mod cargo_text;
mod criterion;
mod google;
mod jmh;
mod json;
mod libtest;
mod pyperf;
mod pytest;
mod suite;

use runner_sdk::serde_json::Value;
use runner_sdk::{ParserFile, ParserRequest, ParserResponse, Result};
use suite::Suite;

runner_sdk::parser!(parse);

type Reader = fn(&Value, &mut Suite) -> Result<()>;

/// Words that mark what a harness prints for people, with the harness and the way to get its full figures.
const TABLES: [(&[&str], &str, &str); 4] = [
    (&["\nBenchmark ", " CPU ", " Iterations"], "Google Benchmark", "pass `--benchmark_format=json`"),
    (&["Name (time in "], "pytest-benchmark", "pass `--benchmark-json=FILE`, and read that file"),
    (&["Mean +- std dev"], "pyperf", "pass `--output FILE`, and read that file"),
    (&["# JMH "], "JMH", "pass `-rf json -rff FILE`, and read that file"),
];

fn parse(request: ParserRequest) -> Result<ParserResponse> {
    let (files, baseline) = (&request.files, request.option::<String>("baseline")?);
    let mut suite = Suite::default();
    if !criterion::read_folder(files, baseline.as_deref(), &mut suite)? {
        read_files(files, &mut suite)?;
    }
    let mut response = suite.response;
    match (request.option::<String>("format")?.as_deref(), response.format.as_deref()) {
        (_, None) => refuse_tables(files)?,
        // With `--output-format bencher`, criterion prints libtest's lines.
        (Some(criterion::FORMAT), Some(libtest::FORMAT)) => response.format = Some(criterion::FORMAT.to_owned()),
        (Some(wanted), Some(found)) if wanted != "auto" && wanted != found => {
            return Err(format!("it is in the format `{found}`, not `{wanted}`\nname `{found}`, or `auto`").into());
        }
        _ => {}
    }
    Ok(response)
}

/// Reads each file as the work of other processes. They must be alike, since their figures are pooled.
fn read_files(files: &[ParserFile], suite: &mut Suite) -> Result<()> {
    let folder = |file: &ParserFile| file.name.rfind('/').map_or(0, |at| at + 1);
    let (mut first, mut unknown) = (None, Vec::new());
    for file in files {
        let found = read_text(&file.text, suite)
            .map_err(|error| if files.len() > 1 { format!("in {}, {error}", file.name).into() } else { error })?;
        let Some(format) = found else {
            unknown.push(&file.name);
            continue;
        };
        let (first, first_format) = *first.get_or_insert((file, format));
        let both = format!("{} and {}", first.name, file.name);
        if format != first_format {
            return Err(format!("{both} are in different formats\nkeep each harness's files in a folder apart").into());
        }
        if file.name[..folder(file)] != first.name[..folder(first)] {
            return Err(format!("{both} are results in different folders\nname one of those folders").into());
        }
        suite.response.format = Some(format.to_owned());
    }
    if let ([name, others @ ..], Some(_)) = (&unknown[..], first) {
        let others = if others.is_empty() { String::new() } else { format!(", nor from {} more", others.len()) };
        suite.warn(format!("no results could be read from {name}{others}"));
    }
    Ok(())
}

/// Returns the format that it found.
fn read_text(text: &str, suite: &mut Suite) -> Result<Option<&'static str>> {
    let mut found = None;
    for document in json::documents(text)? {
        let Some((format, read)) = recognize(&document) else { continue };
        if let Some(other) = found.replace(format).filter(|other| *other != format) {
            return Err(format!("it has results of both `{other}` and `{format}`\nkeep them apart").into());
        }
        suite.next_process();
        read(&document, suite)?;
    }
    if found.is_some() { Ok(found) } else { cargo_text::read(text, suite) }
}

fn recognize(document: &Value) -> Option<(&'static str, Reader)> {
    let has_benchmarks = |key: &str| document["benchmarks"].is_array() && document[key].is_object();
    let first = &document["benchmarks"][0];
    if document[0]["primaryMetric"].is_object() {
        Some((jmh::FORMAT, jmh::read))
    } else if has_benchmarks("machine_info") || first["stats"].is_object() {
        Some((pytest::FORMAT, pytest::read))
    } else if has_benchmarks("context") || first["real_time"].is_number() {
        Some((google::FORMAT, google::read))
    } else if first["runs"].is_array() {
        Some((pyperf::FORMAT, pyperf::read))
    } else if document["reason"] == "benchmark-complete" {
        Some((criterion::FORMAT, criterion::read_message))
    } else {
        None
    }
}

fn refuse_tables(files: &[ParserFile]) -> Result<()> {
    let is_printed = |words: &[&str]| files.iter().any(|file| words.iter().all(|word| file.text.contains(word)));
    match TABLES.iter().find(|(words, ..)| is_printed(words)) {
        Some((_, harness, advice)) => {
            Err(format!("it is the rounded table of {harness}, not its JSON\n{advice}").into())
        }
        None => Ok(()),
    }
}
