//! `runner example`: the shipped scenarios, for someone who has the binary and no checkout.

use std::fmt::Write as _;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Exit, console};
use crate::problem::Problem;
use crate::scenario::{self, Scenario};
use crate::shell::quote;

/// Each file under `scenarios/` by its path from there, as the build script lists them.
const SHIPPED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/scenarios.rs"));
/// How each scenario starts, so that an editor finds the schema in a checkout.
const SCHEMA_LINE: &str = "# yaml-language-server: $schema=../schemas/scenario.json\n#\n";
const SCHEMA_FILE: &str = "scenario.schema.json";

#[derive(clap::Args)]
pub struct Args {
    /// The scenario to print; with none, all are listed
    name: Option<String>,
    /// Write it to this folder, with the files that it needs and the schema for editors
    #[arg(long, value_name = "DIR", requires = "name")]
    out: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<Exit> {
    let Some(typed) = &args.name else { return list() };
    let (name, text) = scenarios().find(|(name, _)| *name == typed.trim_end_matches(".yaml")).ok_or_else(|| {
        Problem::input(format!("there is no example `{typed}`")).suggest(typed, scenarios().map(|(name, _)| name))
    })?;
    let needed = needed(&parse(name, text)?)?;
    let Some(folder) = &args.out else {
        console::print(text)?;
        if !needed.is_empty() {
            console::note(&format!("it needs other files too: `runner example {name} --out DIR` writes them all"));
        }
        return Ok(Exit::Done);
    };
    let (file, schema) = (format!("{name}.yaml"), super::schema::text(super::schema::Name::Scenario));
    let text = format!("# yaml-language-server: $schema={SCHEMA_FILE}\n#\n{text}");
    write(folder, &[&[(file.as_str(), text.as_str()), (SCHEMA_FILE, schema.as_str())], &needed[..]].concat())?;
    console::note(&format!("now `runner run {}` runs it", quote(&folder.join(file).to_string_lossy())));
    Ok(Exit::Done)
}

fn scenarios() -> impl Iterator<Item = (&'static str, &'static str)> {
    SHIPPED.iter().filter_map(|(path, text)| Some((path.strip_suffix(".yaml")?, text.trim_start_matches(SCHEMA_LINE))))
}

fn parse(name: &str, text: &str) -> Result<Scenario> {
    Ok(scenario::generated(text.to_owned(), PathBuf::new(), name)?.scenario)
}

fn list() -> Result<Exit> {
    let width = scenarios().map(|(name, _)| name.len()).max().unwrap_or_default();
    let mut listing = String::new();
    for (name, text) in scenarios() {
        let description = parse(name, text)?.description.map(|it| it.text).unwrap_or_default();
        writeln!(listing, "{name:width$}  {description}")?;
    }
    console::print(&listing)?;
    Ok(Exit::Done)
}

/// What the scenario's `files` match.
fn needed(scenario: &Scenario) -> Result<Vec<(&'static str, &'static str)>> {
    let globs = scenario.files.iter().flat_map(|files| files.items());
    let globs: Vec<_> = globs.map(|glob| glob::Pattern::new(&glob.text)).collect::<Result<_, _>>()?;
    let is_needed = |path: &str| Path::new(path).ancestors().any(|it| globs.iter().any(|glob| glob.matches_path(it)));
    Ok(SHIPPED.iter().copied().filter(|(path, _)| is_needed(path)).collect())
}

/// Examples can share a folder, and none is written over a file that was changed.
fn write(folder: &Path, files: &[(&str, &str)]) -> Result<()> {
    let files = files.iter().map(|(name, text)| (folder.join(name), text.as_bytes()));
    let (present, absent): (Vec<_>, Vec<_>) = files.partition(|(path, _)| path.symlink_metadata().is_ok());
    if let Some((path, _)) = present.iter().find(|(path, bytes)| !fs::read(path).is_ok_and(|there| there == *bytes)) {
        let problem = Problem::input(format!("{} is there already, and differs", path.display()));
        return Err(problem.help("name another folder with `--out DIR`, or move that file").into());
    }
    absent.iter().try_for_each(|(path, bytes)| {
        let written = fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| fs::write(path, bytes));
        written.with_context(|| format!("cannot write {}", path.display()))
    })
}
