//! hyperfine's `--export-json`, `--export-csv` and `--export-markdown`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::commands::{Command, unused};
use crate::cli::console;
use crate::format::{Map, Record, Warning};
use crate::problem::Problem;
use crate::report::Rendered;
use crate::report::export::{Export, Exported};
use crate::report::output::{Destination, Writer};

#[derive(clap::Args)]
#[command(next_help_heading = "Export, in hyperfine's formats")]
pub struct Exports {
    /// Write each command's times and their summary as JSON; `-` is standard output
    #[arg(long, value_name = "FILE")]
    export_json: Option<PathBuf>,
    /// Write the summaries as CSV
    #[arg(long, value_name = "FILE")]
    export_csv: Option<PathBuf>,
    /// Write the summaries as a Markdown table
    #[arg(long, value_name = "FILE")]
    export_markdown: Option<PathBuf>,
}

type Format = fn(&Export<'_>) -> String;

impl Exports {
    fn wanted(&self) -> impl Iterator<Item = (&Path, Format)> {
        let all: [(_, Format); 3] = [
            (&self.export_json, |export| export.json()),
            (&self.export_csv, |export| export.csv()),
            (&self.export_markdown, |export| export.markdown()),
        ];
        all.into_iter().filter_map(|(path, format)| Some((path.as_deref()?, format)))
    }

    /// Refuses a place that could not take its export once the run has ended. `report` is the file of `--output`.
    pub fn vet(&self, report: Option<&Path>) -> Result<(), Problem> {
        let mut taken = Vec::from_iter(report);
        for (path, _) in self.wanted().filter(|(path, _)| *path != Path::new("-")) {
            let why = match () {
                () if path.is_dir() => "it is a folder",
                () if taken.contains(&path) => "another export or the report goes there",
                () => {
                    taken.push(path);
                    continue;
                }
            };
            return Err(Problem::input(format!("cannot export to {}: {why}", path.display())).help("name another file"));
        }
        Ok(())
    }

    pub fn write(&self, record: &Record, commands: &[&Exported]) -> Result<()> {
        if self.wanted().next().is_none() {
            return Ok(());
        }
        let export = Export::new(record, commands);
        for name in &export.left_out {
            let message = format!("`{name}` is left out of the exports, whose formats cannot hold a missing sample");
            console::warn(
                &Warning { message, ..Warning::default() }.advice("`--plugin csv` and `--plugin json` have it"),
            );
        }
        let write = |(path, format): (&Path, Format)| {
            if path == Path::new("-") {
                return console::print(&format(&export));
            }
            let rendered = Rendered { text: format(&export), files: Map::new(), plugin: String::new() };
            Writer::new(None).write(&Destination::Anywhere(path.to_owned()), &rendered)?;
            console::note(&format!("wrote {}", path.display()));
            Ok(())
        };
        // One that fails does not keep the others from being written.
        Vec::from_iter(self.wanted().map(write)).into_iter().collect()
    }
}

/// With revisions, those are the variants of each case, and the exports name them.
pub fn at_each_revision(record: &Record, cases: &Map<Vec<Command>>) -> Vec<Exported> {
    let mut all = Vec::new();
    for (case, commands) in record.cases.iter().filter_map(|case| Some((case, cases.get(&case.name)?))) {
        let parameters = &commands[0].names.parameters;
        all.extend(case.variants.iter().map(|variant| Exported {
            case: case.name.clone(),
            variant: variant.name.clone(),
            name: variant.name.clone(),
            full_name: variant.name.clone() + &unused("", &parameters.clone().into_iter().collect()),
            parameters: parameters.clone(),
        }));
    }
    all
}
