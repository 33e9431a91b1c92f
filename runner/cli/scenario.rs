//! `runner validate`, and the steps from a document to a plan and its reports.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use super::{Exit, console, fail};
use crate::format::{Map, words};
use crate::pack;
use crate::parser::Parsers;
use crate::plan::{Overrides, Plan};
use crate::problem::Problem;
use crate::report::{Limits, Report, Spec};
use crate::scenario::{self, Document, Placed, Text};

#[derive(clap::Args)]
pub struct ValidateArgs {
    /// The scenarios or packs to check
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Set a param, as for `run`
    #[arg(long, value_name = "K=V")]
    set: Vec<String>,
}

/// Checks every file, so that one mistake does not hide the next file's.
pub fn validate(args: &ValidateArgs) -> Exit {
    let overrides = Overrides { set: args.set.clone(), ..Overrides::default() };
    let exits = args.files.iter().map(|file| validate_one(file, &overrides).unwrap_or_else(|error| fail(&error)));
    exits.max().unwrap_or(Exit::Done)
}

fn validate_one(file: &Path, overrides: &Overrides) -> Result<Exit> {
    let document = pack::open(file)?;
    let plan = check(&document, overrides)?;
    super::warnings::warn(plan.warnings.iter());
    console::print(&format!("{}: ok, {}\n", file.display(), words::count(plan.cases.len(), "case")))?;
    Ok(Exit::Done)
}

/// Finds every mistake that needs no host.
pub fn check<'s>(document: &'s Document, overrides: &Overrides) -> Result<Plan<'s>> {
    let plan = plan(document, overrides)?;
    reports(&plan, Limits::default())?;
    Parsers::of_plan(&plan, Limits::default())?;
    crate::run::vet_anywhere(&plan)?;
    Ok(plan)
}

pub fn plan<'s>(document: &'s Document, overrides: &Overrides) -> Result<Plan<'s>, Problem> {
    Plan::new(document, overrides, &environment())
}

/// What `{{ env.NAME }}` sees.
pub fn environment() -> Map<String> {
    let text = |text: std::ffi::OsString| text.into_string().ok();
    std::env::vars_os().filter_map(|(name, value)| Some((text(name)?, text(value)?))).collect()
}

/// Loads the scenario's own reports.
pub fn reports(plan: &Plan<'_>, limits: Limits) -> Result<Vec<Report>> {
    report_specs(plan)?.iter().map(|spec| Report::load(spec, limits)).collect()
}

pub fn report_specs(plan: &Plan<'_>) -> Result<Vec<Spec>, Problem> {
    let Some(listed) = &plan.document.scenario.reports else { return Ok(vec![Spec::default()]) };
    let scope = plan.scope();
    let file = |field: &Text| {
        let path = scope.get(field)?;
        scenario::confine(plan.document.pack.as_deref(), Path::new(&path), &field.origin).map(|()| path)
    };
    let mut outputs = HashSet::new();
    let spec = |Placed { value: report, origin }: &Placed<scenario::Report>| {
        let output = scope.optional(&report.output)?.map(PathBuf::from);
        let place = output.as_ref().map(|it| PathBuf::from_iter(it.components().filter(|it| *it != Component::CurDir)));
        if let Some(file) = place.filter(|file| !outputs.insert(file.clone())) {
            let problem = origin.problem(format!("two reports write {}", file.display()));
            return Err(problem.help("give each its own `output`"));
        }
        Ok(Spec {
            plugin: report.plugin.as_ref().map(file).transpose()?,
            sha256: scope.optional(&report.sha256)?,
            options: scope.options(&report.options)?,
            template: report.template.as_ref().map(file).transpose()?.map(PathBuf::from),
            output,
            base: origin.folder().to_owned(),
            location: report.plugin.as_ref().map_or(origin, |plugin| &plugin.origin).location(),
        })
    };
    listed.iter().map(spec).collect()
}
