//! `runner run`: from a scenario to its reports.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};

use super::progress::Bar;
use super::report::{RenderArgs, publish};
use super::{Exit, console, fail, rehearsal};
use crate::compare::Earlier;
use crate::exec::{self, Executor, Gates, Interrupt, Interrupted, Run};
use crate::format::{Record, RunInfo, Sample, Status, VERSION};
use crate::gobench::lineage;
use crate::plan::{Case, Overrides, Plan};
use crate::scenario::{Document, LARGEST, MOST_ROUNDS};
use crate::shell::quote;
use crate::{diagnostics, doctor, pack, record};

#[derive(clap::Args)]
pub struct Args {
    /// The scenario or the pack
    file: PathBuf,
    #[command(flatten)]
    flags: Flags,
    /// Print `yes` if root could do more of this run than this user can, else `no`; run nothing
    #[arg(long, hide = true)]
    needs_root: bool,
}

/// What `run` and `bench` share.
#[derive(clap::Args)]
pub struct Flags {
    /// The result folder [default: results/NAME-TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    pub selection: Selection,
    /// Compare each variant with its namesake in this earlier result
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
    /// Fail when a check is inconclusive
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    render: RenderArgs,
}

/// The flags that decide what runs, which `plan` takes too.
#[derive(clap::Args)]
pub struct Selection {
    /// Replace a param's default or narrow a matrix axis; VARIANT.K=V sets one variant's param
    #[arg(long, value_name = "K=V")]
    pub set: Vec<String>,
    /// Take exactly this many samples of each variant
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_ROUNDS as i64))]
    pub rounds: Option<u32>,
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
        let needs_root = exec::needs_root(&super::scenario::plan(&document, &args.flags.selection.overrides())?);
        console::print(if needs_root { "yes\n" } else { "no\n" })?;
        return Ok(Exit::Done);
    }
    measure(&document, &args.flags)
}

/// All that can be found wrong without running anything is found before the result folder is made.
pub fn measure(document: &Document, flags: &Flags) -> Result<Exit> {
    let plan = super::scenario::plan(document, &flags.selection.overrides())?;
    let earlier =
        flags.baseline.as_deref().map(|path| Earlier::load(path, flags.selection.selector(&plan))).transpose()?;
    let baseline = earlier.as_ref().map(|earlier| earlier.baseline.clone());
    let mut reports = if flags.render.is_empty() {
        super::scenario::reports(&plan, flags.render.limits())?
    } else {
        flags.render.load()?
    };
    let executor = Executor::new(&plan)?;
    rehearsal::vet(&plan, &executor, baseline.as_ref())?;
    let gates = Gates::new(&plan, baseline.is_some())?;

    let interrupt = Interrupt::catch(Exit::Interrupted as i32).context("cannot catch signals")?;
    let seed = plan.schedule.seed.unwrap_or_else(|| fastrand::u64(..=LARGEST));
    let warnings = earlier.iter().flat_map(|earlier| earlier.warnings.clone()).collect();
    let head = Record { baseline, warnings, ..head(&plan, seed, flags.strict)? };
    let mut journal = record::create(flags.out.as_deref(), head, &document.text)?;
    let (folder, started) = (journal.folder().to_owned(), Instant::now());
    let bar = Bar::new(plan.cases.len());
    let random = fastrand::Rng::with_seed(seed);
    let result =
        executor.run(Run { journal: &mut journal, interrupt: &interrupt, gates, random, show: &mut |at| bar.show(at) });
    drop(bar);

    let status = match &result {
        Ok(()) => Status::Complete,
        Err(error) if error.is::<Interrupted>() || interrupt.has_fired() => Status::Interrupted,
        Err(_) => Status::Failed,
    };
    let (mut record, saved) = journal.finish(|record| {
        earlier.iter().for_each(|earlier| earlier.reconcile(record));
        record.status = status;
        record.error = result.as_ref().err().filter(|_| status == Status::Failed).map(|error| format!("{error:#}"));
        record.run.duration = Some(started.elapsed().as_secs_f64());
    });
    drop(interrupt);

    let mut exit = saved.map_or_else(|error| fail(&error), |()| Exit::Done);
    if status == Status::Failed || record.samples.is_empty() {
        // A report on the screen would bury the error, but a CI system looks for its files however the run ended.
        reports.retain(|report| report.destination().path().is_some());
    }
    if reports.is_empty() && status != Status::Complete {
        record.warnings.iter().for_each(console::warn);
    } else {
        let profiles = diagnostics::profiles(&mut record, &folder);
        exit = exit.max(publish(&reports, &record, &profiles, Some(&folder)).unwrap_or_else(|error| fail(&error)));
    }
    if let (Err(error), Status::Failed) = (result, status) {
        exit = exit.max(fail(&error));
    }
    console::note(&farewell(&record, &folder));
    Ok(if status == Status::Interrupted { Exit::Interrupted } else { exit })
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

    pub fn overrides(&self) -> Overrides {
        Overrides {
            set: self.set.clone(),
            rounds: self.rounds,
            cases: self.cases.clone(),
            variants: self.variants.clone(),
        }
    }
}

/// The record before its first sample.
fn head(plan: &Plan<'_>, seed: u64, strict: bool) -> Result<Record> {
    let warmups: Vec<u32> = plan.cases.iter().map(|case| Ok(plan.pace(case)?.warmup)).collect::<Result<_>>()?;
    let run = RunInfo {
        runner_version: Some(env!("CARGO_PKG_VERSION").to_owned()),
        started: Some(format!("{:.0}", jiff::Timestamp::now())),
        duration: None,
        order: plan.schedule.order,
        seed: Some(seed),
        warmup: warmups.into_iter().min(),
        precision: plan.schedule.precision,
        cpus: plan.schedule.cpus.clone(),
        strict,
    };
    Ok(Record { version: VERSION, scenario: plan.describe(), run, host: doctor::host(), ..Record::default() })
}

fn farewell(record: &Record, folder: &Path) -> String {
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
