//! A new plugin's folder: one of `plugins/examples` under another name, with a sample to try it on.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result};

use super::Results;
use crate::format::{Map, ParserFile, ParserRequest, Terminal, VERSION};
use crate::host::user::hand_over;
use crate::problem::Problem;
use crate::{analysis, record};

/// Each file's path and text.
type Files = &'static [(&'static str, &'static str)];

/// `cargo package` drops every folder that has a `Cargo.toml`, so a manifest is kept as `Cargo.toml.in`.
macro_rules! embed {
    ($folder:literal: $($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../plugins/", $folder, "/", $name)))),*]
    };
}

const RUST: Files = embed!("examples/rust": "Cargo.toml.in", "README.md", "src/lib.rs", "template.j2");
const GO: Files = embed!("examples/go": "README.md", "go.mod", "main.go", "template.j2");
const C: Files = embed!("examples/c": "Makefile", "README.md", "json.h", "main.c", "template.j2");
const RUST_PARSER: Files = embed!("examples/parser/rust": "README.md", "src/lib.rs");
const GO_PARSER: Files = embed!("examples/parser/go": "README.md", "go.mod", "main.go");
const C_PARSER: Files = embed!("examples/parser/c": "Makefile", "README.md", "main.c");
const SDK: Files = embed!("sdk-src": "Cargo.toml.in", "lib.rs", "parser.rs", "stdio.rs");
/// The files of a report that a parser has too.
const SHARED: [&str; 2] = ["Cargo.toml.in", "json.h"];
const FORMAT: Files = include!(concat!(env!("OUT_DIR"), "/format.rs"));
const RECORD: &str = include_str!("../../plugins/examples/sample/record.json");

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Language {
    Rust,
    Go,
    C,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    /// Turns a record into a report
    Report,
    /// Reads another tool's results
    Parser,
}

/// Makes the folder, whose last part is the plugin's name, whole or not at all. Returns the commands of its README.
pub fn create(folder: &Path, kind: Kind, language: Language) -> Result<String> {
    let files = files(name(folder)?, kind, language)?;
    fs::create_dir(folder).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => Problem::input(format!("{} is there already", folder.display()))
            .help("choose another name; nothing is ever overwritten"),
        _ => Problem::of_file(&format!("cannot create {}", folder.display()), &error)
            .help("name a new folder inside one that you can write to"),
    })?;
    let written = files.iter().try_for_each(|(path, text)| {
        write(folder, Path::new(path), text).with_context(|| format!("cannot write {}", folder.join(path).display()))
    });
    if written.is_err() {
        fs::remove_dir_all(folder).unwrap_or_else(|error| log::debug!("cannot remove {}: {error}", folder.display()));
    }
    written?;
    Ok(files["README.md"].split("```").nth(1).unwrap_or_default().trim_start_matches("sh\n").to_owned())
}

/// A name that cargo, go and make all take as it is.
fn name(folder: &Path) -> Result<&str, Problem> {
    const LONGEST: usize = 64;
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit());
    let refuse = |help: &str| Problem::input(format!("a plugin cannot be named `{}`", folder.display())).help(help);
    if !name.starts_with(|c: char| c.is_ascii_lowercase()) || !name.split(['-', '_']).all(is_word) {
        Err(refuse("start with a letter, and join lower-case letters and digits with `-` or `_`, as in `my-report`"))
    } else if name.len() > LONGEST {
        Err(refuse(&format!("use at most {LONGEST} characters")))
    } else if name.replace('_', "-") == "runner-sdk" {
        Err(refuse("that is the SDK's name: choose another"))
    } else {
        Ok(name)
    }
}

fn files(name: &str, kind: Kind, language: Language) -> Result<Map<String>> {
    let (report, parser, ignored) = match language {
        Language::Rust => (RUST, RUST_PARSER, "/target\n"),
        Language::Go => (GO, GO_PARSER, "*.wasm\n"),
        Language::C => (C, C_PARSER, "*.inc\n*.native\n*.wasm\n"),
    };
    let example = match kind {
        Kind::Report => report.to_vec(),
        Kind::Parser => report.iter().filter(|(path, _)| SHARED.contains(path)).chain(parser).copied().collect(),
    };
    let mut files = Map::new();
    let mut add = |path: &str, text: String| files.insert(path.trim_end_matches(".in").to_owned(), text);
    for (path, text) in example {
        let parts: Vec<_> = text.split("my_plugin").map(|part| part.replace("my-plugin", name)).collect();
        add(path, parts.join(&name.replace('-', "_")));
    }
    if let Language::Rust = language {
        for (path, text) in SDK {
            let text = text.replace("#[path = \"../../runner/format/mod.rs\"]\n", "");
            add(&format!("sdk/{path}"), text.replace("@VERSION@", env!("CARGO_PKG_VERSION")));
        }
        for (path, text) in FORMAT {
            add(&format!("sdk/format/{path}"), (*text).to_owned());
        }
    }
    add(".gitignore", ignored.to_owned());
    if kind == Kind::Report {
        add("sample/record.json", RECORD.to_owned());
        add("request.json", request()?);
        return Ok(files);
    }
    let (old, new) = (sample_runs(1200), sample_runs(1500));
    for (side, runs) in [("old", &old), ("new", &new)] {
        runs.iter().for_each(|run| drop(add(&format!("sample/{side}/{}", run.name), run.text.clone())));
    }
    let request = ParserRequest { version: VERSION, options: Map::new(), files: old };
    add("request.json", serde_json::to_string_pretty(&request)? + "\n");
    Ok(files)
}

/// The output of six runs of a made-up harness, in which sorting takes about so many nanoseconds.
fn sample_runs(sorting: u32) -> Vec<ParserFile> {
    let run = |(noise, number): (u32, u32)| ParserFile {
        name: format!("{number}.txt"),
        text: format!("warming up\nsort/1024: {} ns\nsearch: {} ns\n", sorting + 3 * noise, 80 + noise),
    };
    [2, 5, 0, 3, 1, 4].into_iter().zip(1..).map(run).collect()
}

/// What a plugin reads for the sample record.
fn request() -> Result<String> {
    let record = &mut record::parse(RECORD, Path::new("sample"))?;
    let mut results =
        Results { analysis: &mut analysis::analyze(record), record, profiles: &mut Vec::new(), is_last_use: true };
    let shown = (&Map::new(), Terminal::default());
    Ok(results.with_request(shown, Default::default(), serde_json::to_string_pretty)? + "\n")
}

fn write(folder: &Path, path: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(folder.join(path.parent().unwrap_or(Path::new(""))))?;
    fs::write(folder.join(path), text)?;
    path.ancestors().for_each(|part| hand_over(&folder.join(part)));
    Ok(())
}
