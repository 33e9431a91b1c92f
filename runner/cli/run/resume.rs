//! `runner run --resume`.

use std::path::Path;

use anyhow::Result;

use super::flags::{self, Flags};
use super::{Request, carry_out, conclude, refuse_slurm_arguments, slurm};
use crate::cli::{Exit, console};
use crate::format::words::count;
use crate::format::{Record, Status};
use crate::problem::Problem;
use crate::record::{self, Claim};
use crate::run::{Outcome, Unfinished};
use crate::scenario::Document;
use crate::shell::quote;

/// `document` is the scenario in `file`.
pub fn run(file: &Path, document: &Document, folder: &Path, given: Request) -> Result<Exit> {
    if !record::is_folder(folder) {
        let problem = Problem::input(format!("{} holds no run to resume", folder.display()));
        return Err(problem.help("name the result folder of one; for a new run, pass `--out DIR`").into());
    }
    let (claim, unfinished) = (Claim::new(folder)?, Unfinished::load(folder, file)?);
    let request = as_before(&unfinished.record, folder, given)?;
    if unfinished.record.status == Status::Complete {
        return report_again(document, unfinished, &request.flags);
    }
    let words = Vec::from_iter(unfinished.record.run.flags.iter().map(|word| quote(word))).join(" ");
    let with = if words.is_empty() { String::new() } else { format!(" with {words}") };
    if request.spread.shards.is_some() {
        console::note(&format!("resuming {}{with}", folder.display()));
        return slurm::resume(document, &request, unfinished, claim);
    }
    refuse_slurm_arguments(&request)?;
    if unfinished.record.shards.is_some() {
        let problem = Problem::input(format!("{} was merged from shards", folder.display()));
        return Err(problem.help("run or resume each shard that it lacks, and merge them again").into());
    }
    console::note(&format!(
        "resuming {} after {}{with}",
        folder.display(),
        count(unfinished.record.samples.len(), "sample")
    ));
    let part = (request.spread.shard(), request.words());
    let start = Box::new(|run: &crate::run::Run<'_>| run.resume(unfinished, |head| claim.reopen(head)));
    carry_out(document, &request.flags, part, start, &|_| Ok(()))
}

/// The flags of the run in `folder`, with the reports and the arguments of `sbatch` that are `given` now.
fn as_before(record: &Record, folder: &Path, given: Request) -> Result<Request, Problem> {
    let (folder, before) = (folder.display(), &record.run.flags);
    if record.run.plan_digest.is_none() || record.bisect.is_some() {
        let problem = Problem::input(format!("{folder} is of a bisection, or of a release that could not resume"));
        return Err(problem.help("start it again"));
    }
    if let Some(new) = given.words().into_iter().find(|word| !before.contains(word)) {
        let problem = Problem::input(format!("the run in {folder} did not have `{new}`"));
        return Err(problem.help("leave it out, since a run goes on with the flags that it had; or start a new one"));
    }
    let damaged =
        |_| Problem::input(format!("the flags in the record of {folder} are damaged")).help("start a new run");
    let mut request: Request = flags::parse(before).map_err(damaged)?;
    (request.flags.render, request.spread.slurm_arguments) = (given.flags.render, given.spread.slurm_arguments);
    Ok(request)
}

/// A script can so run one command until the gate has had its say.
fn report_again(document: &Document, finished: Unfinished<'_>, flags: &Flags) -> Result<Exit> {
    let (mut plan, resolved) = flags.selection.plan(document)?;
    resolved.map(|resolved| resolved.name_commits(&mut plan)).transpose()?;
    finished.check_current(&plan)?;
    let Unfinished { record, path, .. } = finished;
    let mut reports = flags.reports(&plan)?;
    reports.retain(|it| record.shard.is_none() || !flags.render.is_empty() || it.destination().path().is_none());
    console::note(&format!("the run in {} has finished already", path.display()));
    Ok(conclude(Outcome { record, folder: path.to_owned(), failure: None, saved: Ok(()) }, reports, &[], &|_| Ok(())))
}
