//! `runner run`: from a scenario to its reports.

mod flags;
mod resume;
mod slurm;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use self::flags::Spread;
pub use self::flags::{Flags, Selection};
pub use self::slurm::job as slurm_job;
use super::progress::Bar;
use super::report::{Screen, Setting, publish};
use super::warnings::warn;
use super::{Exit, console, fail};
use crate::builds::Cache;
use crate::exec::Interrupt;
use crate::format::{Record, Status, WarningKind};
use crate::host::user;
use crate::plan::Shard;
use crate::problem::Problem;
use crate::report::Report;
use crate::run::{self, Host, Outcome, Run, Started};
use crate::scenario::Document;
use crate::shell::quote;
use crate::{diagnostics, pack, shards};

#[derive(clap::Args)]
pub struct Args {
    /// The scenario or the pack
    file: PathBuf,
    /// Finish the run in this result folder, with the flags that it had
    #[arg(long, value_name = "DIR", conflicts_with = "out")]
    resume: Option<PathBuf>,
    #[command(flatten)]
    request: Request,
    /// Print `yes` if root could do more of this run than this user can, else `no`; run nothing
    #[arg(long, hide = true)]
    needs_root: bool,
    /// Make this many runs in one process, to show that a run leaves nothing behind in it
    #[arg(long, hide = true, default_value_t = 1, conflicts_with = "out")]
    repeat: u32,
}

/// What `run` is asked to do with a scenario.
#[derive(clap::Args)]
struct Request {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    spread: Spread,
}

impl Request {
    /// As the record keeps it.
    fn words(&self) -> Vec<String> {
        [self.flags.words(), self.spread.words()].concat()
    }
}

/// Gives a run its result folder.
type Start<'a> = Box<dyn FnOnce(&Run<'_>) -> Result<Started> + 'a>;

pub fn run(args: Args) -> Result<Exit> {
    let document = pack::open(&args.file)?;
    if args.needs_root {
        let (plan, _) = args.request.flags.selection.plan(&document)?;
        let needs_root = !user::is_root() && Host::vet(&plan, false)?.vetting.lacks_privileges;
        console::print(if needs_root { "yes\n" } else { "no\n" })?;
        return Ok(Exit::Done);
    }
    let Args { file, resume, request, repeat, .. } = args;
    if let Some(folder) = resume {
        return resume::run(&file, &document, &folder, request);
    }
    if request.spread.shards.is_some() {
        return slurm::run(&document, &request);
    }
    refuse_slurm_arguments(&request)?;
    let once = || {
        let start: Start<'_> = Box::new(|run| run.start(request.flags.out.as_deref()));
        carry_out(&document, &request.flags, (request.spread.shard(), request.words()), start, &|_| Ok(()))
    };
    (0..repeat).try_fold(Exit::Done, |exit, _| if exit == Exit::Done { once() } else { Ok(exit) })
}

fn refuse_slurm_arguments(request: &Request) -> Result<(), Problem> {
    let problem = Problem::input("`--slurm-arg` is for a run on Slurm").help("add `--on slurm --shards N`");
    if request.spread.slurm_arguments.is_empty() { Ok(()) } else { Err(problem) }
}

pub fn measure(document: &Document, flags: &Flags) -> Result<Exit> {
    measure_and_export(document, flags, &|_| Ok(()))
}

/// `export` is given the record after the reports, if it has samples.
pub fn measure_and_export(document: &Document, flags: &Flags, export: &dyn Fn(&Record) -> Result<()>) -> Result<Exit> {
    carry_out(document, flags, (None, flags.words()), Box::new(|run| run.start(flags.out.as_deref())), export)
}

/// All that can be found wrong without running anything is found before the result folder is made. `words` are the
/// flags for the record.
fn carry_out(
    document: &Document,
    flags: &Flags,
    (shard, words): (Option<Shard>, Vec<String>),
    start: Start<'_>,
    export: &dyn Fn(&Record) -> Result<()>,
) -> Result<Exit> {
    let (mut plan, resolved) = flags.selection.plan(document)?;
    shard.map(|shard| plan.set_shard(shard)).transpose()?;
    let earlier = flags.earlier(&plan, None)?;
    let mut reports = flags.reports(&plan)?;
    if shard.is_some() && flags.render.is_empty() {
        // A CI system would take a shard's files for those of the whole run.
        reports.retain(|report| report.destination().path().is_none());
    }
    let for_merging = shard.map(|_| super::scenario::report_specs(&plan)).transpose()?;
    let for_merging = for_merging.map(|specs| shards::reports::Kept::read(&specs)).transpose()?;
    // Builds can take long, and a check that could never fail should not cost the wait for them.
    resolved.as_ref().map(|_| run::vet_elsewhere(&plan, earlier.as_ref())).transpose()?;
    let _trees = resolved.map(|resolved| resolved.build(&mut plan, Cache::of_user()?)).transpose()?;
    let run = Run::new(&plan, earlier, flags.strict, flags.render.limits())?.with_flags(words);
    // Such a command does something else than was meant, which is worth knowing before a long run.
    let early = [WarningKind::Unexpanded];
    warn(plan.warnings.iter().filter(|warning| early.contains(&warning.kind)));

    let outcome = measure_here(&run, |run| {
        let started = start(run)?;
        for_merging.map(|kept| kept.save(started.folder())).transpose()?;
        Ok(started)
    })?;
    Ok(conclude(outcome, reports, &early, export))
}

fn measure_here(run: &Run<'_>, start: impl FnOnce(&Run<'_>) -> Result<Started>) -> Result<Outcome> {
    let interrupt = Interrupt::catch(Exit::Interrupted as i32).context("cannot catch signals")?;
    let started = start(run)?;
    started.notes.iter().for_each(|note| console::note(note));
    let bar = Bar::new(started.cases());
    run.finish(started, &interrupt, &|at| bar.show(at), bar.is_shown())
}

/// Renders the reports of a run however it ended, and says where it is. The kinds of warning in `early` were printed before it.
pub fn conclude(
    outcome: Outcome,
    mut reports: Vec<Report>,
    early: &[WarningKind],
    export: &dyn Fn(&Record) -> Result<()>,
) -> Exit {
    let Outcome { mut record, folder, failure, saved } = outcome;
    let status = record.status;
    let exit = saved.map_or_else(|error| fail(&error), |()| Exit::Done);
    if !record.has_only_profiles() && (status == Status::Failed || record.samples.is_empty()) {
        // A report on the screen would bury the error, but a CI system looks for its files however the run ended.
        reports.retain(|report| report.destination().path().is_some());
    }
    let screen = if reports.is_empty() && (status != Status::Complete || record.shard.is_some()) {
        record.warnings.iter().filter(|warning| !early.contains(&warning.kind)).for_each(console::warn);
        Screen::default()
    } else {
        let profiles = &mut diagnostics::profiles(&mut record, &folder);
        let setting = Setting { folder: Some(&folder), printed: early, keeps_record: true, skips_checks: false };
        publish(&reports, &mut record, profiles, setting)
    };
    // A whole run ends in its verdict, and any other in what has become of it.
    let is_whole = status == Status::Complete && record.shard.is_none();
    let say_where = || console::note(&where_saved(&record, &folder));
    is_whole.then(say_where);
    let shown = screen.show_with(|| {
        let exported = if record.samples.is_empty() { Ok(()) } else { export(&record) };
        exported.err().into_iter().chain(failure).map(|error| fail(&error)).max().unwrap_or(Exit::Done)
    });
    let exit = exit.max(shown.unwrap_or_else(|error| fail(&error)));
    (!is_whole).then(say_where);
    if status == Status::Interrupted { Exit::Interrupted } else { exit }
}

fn where_saved(record: &Record, folder: &Path) -> String {
    let folder = folder.to_string_lossy();
    let kept = match record.samples.len() {
        0 if record.has_only_profiles() => "the profiles so far are kept".to_owned(),
        0 => "no sample had finished".to_owned(),
        1 => "1 finished sample is kept".to_owned(),
        count => format!("{count} finished samples are kept"),
    };
    match record.status {
        Status::Complete => match &record.shard {
            Some(it) => format!("shard {} of {} is saved in {folder}; `runner merge` joins them", it.index, it.count),
            None => format!("saved in {folder}"),
        },
        Status::Interrupted => format!("interrupted; {kept}: {folder}"),
        Status::Failed if record.samples.is_empty() && !record.has_only_profiles() => {
            format!("{kept}; the record of the failure is in {folder}")
        }
        Status::Failed => format!("{kept}; `runner report {}` shows what there is", quote(&folder)),
    }
}
