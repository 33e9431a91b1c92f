//! `runner merge`: from the shards of a run to its record, its reports and its gate.

use std::path::PathBuf;

use anyhow::Result;

use super::report::RenderArgs;
use super::run::conclude;
use super::{Exit, console};
use crate::format::Record;
use crate::problem::Problem;
use crate::record;
use crate::report::Report;
use crate::run::Outcome;
use crate::shards::{self, Parts};

#[derive(clap::Args)]
pub struct Args {
    /// The result folder of each shard
    #[arg(required = true, value_name = "DIR")]
    shards: Vec<PathBuf>,
    /// The result folder, which must hold no record yet [default: results/NAME-TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Fail when a check is inconclusive
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    render: RenderArgs,
}

pub fn run(args: &Args) -> Result<Exit> {
    let parts = Parts::load(&args.shards)?;
    let first = parts.first().folder().to_owned();
    let reports = match args.render.is_empty().then(|| shards::reports::load(&first)).transpose()? {
        Some(Some(specs)) => specs.iter().map(|spec| Report::load(spec, args.render.limits())).collect(),
        Some(None) => {
            console::note(&format!("{} lacks the scenario's reports, so there is only a table", first.display()));
            args.render.load()
        }
        None => args.render.load(),
    }?;
    let scenario = record::scenario_text(&first).unwrap_or_default();
    let mut journal = record::create(args.out.as_deref(), parts.head(), &scenario)?;
    let (folder, merged) = (journal.folder().to_owned(), parts.merge(&mut journal.store)?);
    let (record, saved) = journal.finish(|record: &mut Record| {
        *record = merged;
        record.run.strict |= args.strict;
    });
    let help = "no check passes until every shard is there; `runner run FILE --resume DIR` finishes one";
    let failure = record.error.as_ref().map(|error| Problem::run(error).help(help).into());
    Ok(conclude(Outcome { record, folder, failure, saved }, reports, &[], &|_| Ok(())))
}
