//! `runner run`: from a scenario to its reports.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::progress::Bar;
use super::report::{RenderArgs, publish, warn};
use super::revisions::{Resolved, RevisionArgs};
use super::{Exit, console, fail};
use crate::compare::Earlier;
use crate::exec::Interrupt;
use crate::format::{Record, Sample, Status, WarningKind};
use crate::gobench::lineage;
use crate::host::user;
use crate::plan::{Case, Overrides, Plan};
use crate::report::Report;
use crate::run::{Host, Outcome, Run};
use crate::scenario::{Document, MOST_ROUNDS};
use crate::shell::quote;
use crate::{diagnostics, pack};

#[derive(clap::Args)]
pub struct Args {
    /// The scenario or the pack
    file: PathBuf,
    #[command(flatten)]
    flags: Flags,
    /// Print `yes` if root could do more of this run than this user can, else `no`; run nothing
    #[arg(long, hide = true)]
    needs_root: bool,
    /// Make this many runs in one process, to show that a run leaves nothing behind in it
    #[arg(long, hide = true, default_value_t = 1, conflicts_with = "out")]
    repeat: u32,
}

/// What `run` and `bench` share.
#[derive(clap::Args)]
pub struct Flags {
    /// The result folder [default: results/NAME-TIME]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub selection: Selection,
    /// Compare each variant with its namesake in this earlier result
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
    /// Fail when a check is inconclusive
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    pub render: RenderArgs,
}

/// The flags that decide what runs, which `plan` takes too.
#[derive(clap::Args)]
pub struct Selection {
    /// Replace a param's default or narrow a matrix axis; VARIANT.K=V sets one variant's param
    #[arg(long, value_name = "K=V")]
    pub set: Vec<String>,
    /// Take exactly this many samples of each variant
    #[arg(short, long, visible_alias = "runs", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_ROUNDS as i64))]
    pub rounds: Option<u32>,
    /// How the variants take turns; lockstep runs them at once on one CPU [default: interleaved]
    #[arg(long, value_name = "interleaved|sequential|lockstep")]
    pub order: Option<String>,
    /// Add rounds until every check passes or fails, or with no check until the verdict is clear
    #[arg(long, value_name = "decided", conflicts_with = "rounds")]
    pub until: Option<String>,
    /// After a failure or a timeout: end the run, record the sample as missing, or time a failure anyway [default: stop]
    #[arg(long, value_name = "stop|missing|ignore")]
    pub on_failure: Option<String>,
    /// Have the verdict, `precision` and checks with no metric go by this metric
    #[arg(long, value_name = "METRIC")]
    pub main_metric: Option<String>,
    /// Name the functions behind each change, from further executions after the timed ones
    #[arg(long)]
    pub explain: bool,
    #[command(flatten)]
    pub revisions: RevisionArgs,
    /// Run only the cases that match; may be repeated
    #[arg(long = "case", value_name = "GLOB")]
    cases: Vec<String>,
    /// Run only the variants that match; may be repeated
    #[arg(long = "variant", value_name = "GLOB")]
    variants: Vec<String>,
}

pub fn run(args: &Args) -> Result<Exit> {
    let document = pack::open(&args.file)?;
    if args.needs_root {
        let (plan, _) = args.flags.selection.plan(&document)?;
        let needs_root = !user::is_root() && Host::vet(&plan, false)?.vetting.lacks_privileges;
        console::print(if needs_root { "yes\n" } else { "no\n" })?;
        return Ok(Exit::Done);
    }
    (0..args.repeat)
        .try_fold(Exit::Done, |exit, _| if exit == Exit::Done { measure(&document, &args.flags) } else { Ok(exit) })
}

pub fn measure(document: &Document, flags: &Flags) -> Result<Exit> {
    measure_and_export(document, flags, &|_| Ok(()))
}

/// All that can be found wrong without running anything is found before the result folder is made. `export` is given the
/// record after the reports, if it has samples.
pub fn measure_and_export(document: &Document, flags: &Flags, export: &dyn Fn(&Record) -> Result<()>) -> Result<Exit> {
    let (mut plan, resolved) = flags.selection.plan(document)?;
    let earlier =
        flags.baseline.as_deref().map(|path| Earlier::load(path, flags.selection.selector(&plan))).transpose()?;
    let reports = flags.reports(&plan)?;
    let _trees = resolved.map(|resolved| resolved.build(&mut plan)).transpose()?;
    let run = Run::new(&plan, earlier, flags.strict, flags.render.limits())?;
    // Such a command does something else than was meant, which is worth knowing before a long run.
    let early = [WarningKind::Unexpanded];
    warn(plan.warnings.iter().filter(|warning| early.contains(&warning.kind)));

    let interrupt = Interrupt::catch(Exit::Interrupted as i32).context("cannot catch signals")?;
    let bar = Bar::new(plan.cases.len());
    let outcome = run.measure(flags.out.as_deref(), &interrupt, &|at| bar.show(at), bar.is_shown())?;
    drop((bar, interrupt));
    Ok(conclude(outcome, reports, &early, export))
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
    let mut exit = saved.map_or_else(|error| fail(&error), |()| Exit::Done);
    if status == Status::Failed || record.samples.is_empty() && record.artifacts.iter().all(|it| it.sampling.is_none())
    {
        // A report on the screen would bury the error, but a CI system looks for its files however the run ended.
        reports.retain(|report| report.destination().path().is_some());
    }
    if reports.is_empty() && status != Status::Complete {
        record.warnings.iter().filter(|warning| !early.contains(&warning.kind)).for_each(console::warn);
    } else {
        let profiles = diagnostics::profiles(&mut record, &folder);
        exit =
            exit.max(publish(&reports, &record, &profiles, Some(&folder), early).unwrap_or_else(|error| fail(&error)));
    }
    if !record.samples.is_empty() {
        exit = exit.max(export(&record).map_or_else(|error| fail(&error), |()| Exit::Done));
    }
    if let Some(error) = failure {
        exit = exit.max(fail(&error));
    }
    console::note(&where_saved(&record, &folder));
    if status == Status::Interrupted { Exit::Interrupted } else { exit }
}

impl Flags {
    /// The report that the flags describe, or else those of the scenario.
    pub fn reports(&self, plan: &Plan<'_>) -> Result<Vec<Report>> {
        if self.render.is_empty() { super::scenario::reports(plan, self.render.limits()) } else { self.render.load() }
    }

    /// For a command that has no other flags of a run.
    pub fn for_output(out: Option<PathBuf>, render: RenderArgs) -> Result<Self> {
        let none = <Self as clap::Args>::augment_args(clap::Command::new("runner")).try_get_matches_from(["runner"])?;
        Ok(Self { out, render, ..clap::FromArgMatches::from_arg_matches(&none)? })
    }
}

impl Selection {
    /// Whether an earlier run's sample is of something that this run was not told to leave out.
    fn selector(&self, plan: &Plan<'_>) -> impl Fn(&Sample) -> bool {
        let cases: HashMap<&str, &Case<'_>> = plan.cases.iter().map(|case| (&*case.name, case)).collect();
        move |sample| {
            let has_variant =
                |case: &&Case<'_>| self.variants.is_empty() || case.variants.iter().any(|it| it.name == sample.variant);
            !plan.is_narrowed || lineage(&sample.case).filter_map(|name| cases.get(name)).any(has_variant)
        }
    }

    /// The plan of a scenario with these flags, and its commits if it has any.
    pub fn plan<'s>(&self, document: &'s Document) -> Result<(Plan<'s>, Option<Resolved>)> {
        self.revisions.plan(document, self.overrides())
    }

    pub fn overrides(&self) -> Overrides {
        Overrides {
            set: self.set.clone(),
            rounds: self.rounds,
            order: self.order.clone(),
            until: self.until.clone(),
            on_failure: self.on_failure.clone(),
            main_metric: self.main_metric.clone(),
            explain: self.explain,
            cases: self.cases.clone(),
            variants: self.variants.clone(),
            lineups: Vec::new(),
        }
    }
}

fn where_saved(record: &Record, folder: &Path) -> String {
    let folder = folder.to_string_lossy();
    let kept = match record.samples.len() {
        0 => "no sample had finished".to_owned(),
        1 => "1 finished sample is kept".to_owned(),
        count => format!("{count} finished samples are kept"),
    };
    match record.status {
        Status::Complete => format!("saved in {folder}"),
        Status::Interrupted => format!("interrupted; {kept}: {folder}"),
        Status::Failed if record.samples.is_empty() => format!("{kept}; the record of the failure is in {folder}"),
        Status::Failed => format!("{kept}; `runner report {}` shows what there is", quote(&folder)),
    }
}
