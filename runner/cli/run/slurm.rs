//! `runner run --on slurm`: what the submitter does, and what each job does.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::flags::{self, Flags};
use super::{Request, conclude, measure_here};
use crate::builds::Cache;
use crate::cli::progress::Bar;
use crate::cli::revisions::Resolved;
use crate::cli::{Exit, console, scenario};
use crate::diagnostics;
use crate::exec::{Interrupt, Interrupted, files_of, newer_code};
use crate::format::words::count;
use crate::format::{Record, Split, Status, Warning, WarningKind};
use crate::pack::{self, Contents};
use crate::parser::Parsers;
use crate::plan::{Overrides, PidSource, Plan, Running, ServiceProcess, Shard};
use crate::problem::Problem;
use crate::record::{self, Claim, Journal, Store};
use crate::report::Report;
use crate::run::{self, Outcome, Run, Unfinished};
use crate::scenario::Document;
use crate::shards::Parts;
use crate::shell::quote;
use crate::slurm::{self, Order, Supervisor, Workspace};

pub fn run(document: &Document, request: &Request) -> Result<Exit> {
    let Request { flags, spread } = request;
    slurm::check_arguments(&spread.slurm_arguments)?;
    let (mut plan, resolved) = flags.selection.plan(document)?;
    let (asked, cases) = (spread.shards.unwrap_or(1), plan.cases.len());
    let shards = if spread.split() == Split::Cases { asked.min(cases as u32) } else { asked };
    plan.check_split(Shard { index: 1, count: shards, split: spread.split() })?;
    let (reports, files) = (flags.reports(&plan)?, vet(&plan, flags)?);
    if shards < asked {
        let (cases, shards) = (count(cases, "case"), count(shards as usize, "shard"));
        console::note(&format!("{cases} can fill only {shards}; `--split rounds` divides each case's rounds"));
    }

    let journal =
        record::create(flags.out.as_deref(), run::head(&plan, flags.strict, request.words())?, &document.text)?;
    let workspace = match Workspace::create(journal.folder()) {
        Ok(workspace) => workspace,
        Err(error) => return Err(abandon(journal, None, error)),
    };
    let order = Order { shards, flags: request.words(), arguments: spread.slurm_arguments.clone(), ..Order::default() };
    let order = match prepare(&mut plan, resolved, flags, &files, &workspace, order) {
        Ok(order) => order,
        Err(error) => return Err(abandon(journal, Some(&workspace), error)),
    };
    supervise(journal, &workspace, &order, reports)
}

pub fn resume(document: &Document, request: &Request, unfinished: Unfinished<'_>, claim: Claim) -> Result<Exit> {
    let (Request { flags, spread }, folder) = (request, unfinished.path);
    slurm::check_arguments(&spread.slurm_arguments)?;
    let workspace = Workspace::find(folder).ok_or_else(|| {
        Problem::input(format!("the run in {} ended before it had any job", folder.display())).help("start a new one")
    })?;
    let mut order = workspace.order()?;
    if !spread.slurm_arguments.is_empty() {
        // Of two values for one option, `sbatch` takes the later.
        order.arguments.extend_from_slice(&spread.slurm_arguments);
        workspace.save_order(&order)?;
    }
    let plan = ordered_plan(document, flags, &order)?;
    let sent = pack::open(&workspace.pack())?;
    let [then, now] = [&ordered_plan(&sent, flags, &order)?, &plan].map(|plan| run::head(plan, false, Vec::new()));
    run::check_same_plan(&then?, &now?, folder)?;
    let packed = workspace.pack().metadata()?.modified()?;
    let mut newer = plan.previews().flatten().flat_map(|job| newer_code(&job, packed));
    if let Some(file) = newer.find(|file| !file.starts_with(workspace.folder()) && document.pack.is_none()) {
        console::note(&format!("{} has changed, but the jobs run what was sent at the start", file.display()));
    }
    let reports = flags.reports(&plan)?;
    let Record { version, scenario, run, artifacts, .. } = unfinished.record;
    let mut journal = claim.reopen(Record { version, scenario, run, ..Record::default() })?;
    // The shards' own folders still have them.
    artifacts.iter().for_each(|artifact| journal.store.remove(&artifact.path));
    supervise(journal, &workspace, &order, reports)
}

/// Finds the mistakes that need no node. It gives the files in the scenario's folder that its commands use.
fn vet(plan: &Plan<'_>, flags: &Flags) -> Result<Vec<PathBuf>> {
    Parsers::of_plan(plan, flags.render.limits())?;
    run::vet_elsewhere(plan, flags.earlier(plan, None)?.as_ref())?;
    let mut files = indexmap::IndexSet::new();
    for job in plan.previews() {
        let job = job?;
        if let Some(stream) =
            job.stdin.as_ref().filter(|path| path.starts_with("/dev/fd") || path.ends_with("dev/stdin"))
        {
            let problem = Problem::input(format!("a job on Slurm cannot read this command's {}", stream.display()));
            return Err(problem.help("write that input to a file, and name it as `stdin`").into());
        }
        let has_pid = |process: &ServiceProcess| {
            matches!(process, ServiceProcess::Running(Running { source: PidSource::Number(_), .. }))
        };
        if let Some(service) = job.services.iter().find(|service| has_pid(&service.process)) {
            let problem =
                Problem::input(format!("on a node, the `pid` of `{}` would be another process", service.name));
            return Err(problem.help("give the service a `command` or a `pidfile`").into());
        }
        files.extend(
            files_of(&job).iter().filter_map(|it| it.strip_prefix(&plan.document.folder).ok().map(Path::to_owned)),
        );
    }
    Ok(files.into_iter().collect())
}

/// Puts into the workspace all that the jobs need. The order is last, since it says that the rest is there.
fn prepare(
    plan: &mut Plan<'_>,
    resolved: Option<Resolved>,
    flags: &Flags,
    files: &[PathBuf],
    workspace: &Workspace,
    order: Order,
) -> Result<Order> {
    let known = plan.warnings.len();
    let files = [files, &rest_of_folder(plan)].concat();
    pack::create(&Contents::of(plan.document, &workspace.pack(), &files)?, &workspace.pack())?;
    // It holds files that may not be for all who share the folder.
    std::fs::set_permissions(workspace.pack(), Permissions::from_mode(0o600))?;
    if let Some(path) = &flags.baseline {
        record::make_folders(&workspace.baseline())?;
        record::replace(&record::load(path)?, &workspace.baseline())?;
    }
    resolved.map(|resolved| resolved.build(plan, Cache::unlimited(workspace.builds())?)).transpose()?;
    workspace.install()?;
    let trees = plan.trees.iter().map(|tree| (tree.folder.clone(), tree.built.clone())).collect();
    let order = Order { lineups: plan.lineups().to_vec(), trees, warnings: plan.warnings[known..].to_vec(), ..order };
    workspace.save_order(&order).map(|()| order)
}

/// The files in the scenario's folder, unless it lists the `files` that it needs. If they are too many, it warns.
fn rest_of_folder(plan: &mut Plan<'_>) -> Vec<PathBuf> {
    if plan.document.scenario.files.is_some() && plan.document.pack.is_none() {
        return Vec::new();
    }
    pack::whole::files(&plan.document.folder).unwrap_or_else(|why| {
        let message = format!(
            "the nodes get only the files that commands name, and not the scenario's whole folder, since {why}; a \
             command that looks for another file may do other work there"
        );
        let warning = Warning::new(WarningKind::NotPacked, message).advice("list under `files` all that they need");
        console::warn(&warning);
        plan.warnings.push(warning);
        Vec::new()
    })
}

/// Leaves the result folder free for another try.
fn abandon(journal: Journal, workspace: Option<&Workspace>, error: anyhow::Error) -> anyhow::Error {
    workspace.inspect(|workspace| workspace.clear());
    journal.abandon();
    error
}

/// The plan with the commits and the trees that the submitter had. It needs no git.
fn ordered_plan<'s>(document: &'s Document, flags: &Flags, order: &Order) -> Result<Plan<'s>> {
    let mut plan =
        scenario::plan(document, &Overrides { lineups: order.lineups.clone(), ..flags.selection.overrides() })?;
    plan.place_trees(&order.trees);
    plan.warnings.extend_from_slice(&order.warnings);
    Ok(plan)
}

/// Sees the jobs through, and merges what they have left, however they end.
fn supervise(mut journal: Journal, workspace: &Workspace, order: &Order, reports: Vec<Report>) -> Result<Exit> {
    let interrupt = Interrupt::catch(Exit::Interrupted as i32).context("cannot catch signals")?;
    let (bar, head) = (Bar::new(0), journal.record().clone());
    let (show, say) = (&|standings: &[_]| bar.show_shards(standings), &|text: &str| bar.note(text));
    let ended = Supervisor { workspace, name: &head.scenario.name, order, interrupt: &interrupt, show, say }.run();
    drop(bar);
    let (is_interrupted, mut failures) = match ended {
        Ok(failures) => (false, Vec::from_iter(failures.into_iter().map(anyhow::Error::from))),
        Err(error) if !workspace.has_submitted() => return Err(abandon(journal, Some(workspace), error)),
        Err(error) if error.is::<Interrupted>() => (true, Vec::new()),
        Err(error) => (false, vec![error]),
    };

    let results = Vec::from_iter((1..=order.shards).filter_map(|shard| workspace.latest_result(shard)));
    let merged = (!results.is_empty()).then(|| Parts::load(&results)?.merge(&mut journal.store)).transpose()?;
    let folder = journal.folder().to_owned();
    let (record, saved) = journal.finish(|record| {
        *record = merged.unwrap_or_else(|| Record { status: Status::Failed, ..head.clone() });
        (record.scenario.file, record.run.started, record.run.flags) =
            (head.scenario.file, head.run.started, head.run.flags);
        match record.status {
            Status::Complete => failures.clear(),
            _ if is_interrupted => (record.status, record.error) = (Status::Interrupted, None),
            _ => record.error = record.error.take().or_else(|| failures.first().map(|error| format!("{error:#}"))),
        }
    });
    drop(interrupt);
    let is_complete = record.status == Status::Complete;
    if is_complete && saved.is_ok() {
        workspace.clear();
    }
    // Hundreds of shards may fail in the same way.
    const MOST_SHOWN: usize = 3;
    failures.truncate(MOST_SHOWN);
    let failure = failures.pop().or_else(|| record.error.as_ref().map(|error| Problem::run(error).into()));
    failures.iter().for_each(console::error);
    let exit = conclude(Outcome { record, folder: folder.clone(), failure, saved }, reports, &[], &|_| Ok(()));
    if !is_complete {
        let (logs, folder) = (folder.join("slurm"), folder.to_string_lossy());
        console::note(&format!("the logs are in {}; `--resume {}` finishes the run", logs.display(), quote(&folder)));
    }
    Ok(exit)
}

/// Runs one shard on a node. It goes on from what an earlier job of that shard has left.
pub fn job() -> Result<Exit> {
    let number = |name: &str| {
        std::env::var(name).ok().and_then(|it| it.parse::<u32>().ok()).context("this is no job of an array")
    };
    let (index, array) = (number("SLURM_ARRAY_TASK_ID")?, number("SLURM_ARRAY_JOB_ID")?);
    let workspace = Workspace::current()?;
    let (order, document) = (workspace.order()?, pack::open(&workspace.pack())?);
    let Request { flags, spread } = flags::parse(&order.flags)?;
    let mut plan = ordered_plan(&document, &flags, &order)?;
    plan.set_shard(Shard { index, count: order.shards, split: spread.split() })?;
    check_trees(&plan, &workspace)?;
    let run = Run::new(&plan, flags.earlier(&plan, Some(&workspace.baseline()))?, flags.strict, flags.render.limits())?;

    let (earlier, folder) = (workspace.latest_result(index), workspace.new_result(index, array.into()));
    let outcome = measure_here(&run, |run| {
        let Some(earlier) = &earlier else { return run.start(Some(&folder)) };
        run.resume(Unfinished::load(earlier, &workspace.pack())?, |mut head| {
            record::make_folders(&folder)?;
            let files = head.artifacts.iter().map(|artifact| (&**earlier, artifact));
            head.artifacts = diagnostics::combine(files, &mut Store::new(&folder), &mut head.warnings)?;
            record::create(Some(&folder), head, &document.text)
        })
    })?;
    let Outcome { record, failure, saved, .. } = outcome;
    saved?;
    match failure {
        Some(error) => Err(error),
        None if record.status == Status::Complete => Ok(Exit::Done),
        None => Err(Interrupted.into()),
    }
}

/// The working tree is used where it is, and may be out of a node's reach, or be built again while the jobs wait.
fn check_trees(plan: &Plan<'_>, workspace: &Workspace) -> Result<()> {
    let help = "commit your changes, and name the commits with `--revisions`";
    if plan.trees.iter().any(|tree| !Path::new(&tree.folder).read_dir().is_ok_and(|mut it| it.next().is_some())) {
        return Err(Problem::run("this node does not share the working tree").help(help).into());
    }
    let built = workspace.ready_since()?;
    let jobs = plan.previews().take(if plan.trees.is_empty() { 0 } else { usize::MAX }).flatten();
    let is_in_tree = |file: &PathBuf| plan.trees.iter().any(|tree| file.starts_with(&tree.folder));
    match jobs.filter(|job| job.hooks.setup.is_empty()).flat_map(|job| newer_code(&job, built)).find(is_in_tree) {
        Some(file) => {
            let file = file.canonicalize().unwrap_or(file);
            Err(Problem::run(format!("{} has changed since the jobs were submitted", file.display())).help(help).into())
        }
        None => Ok(()),
    }
}
