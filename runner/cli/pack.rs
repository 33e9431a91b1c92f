//! `runner pack`.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Exit, console};
use crate::format::{Warning, WarningKind, figure, words};
use crate::pack::{self, Contents};
use crate::plan::{ExternalInputs, Hooks, Overrides, Paths, Plan, Work};
use crate::problem::Problem;
use crate::scenario;

#[derive(clap::Args)]
pub struct Args {
    /// The scenario
    file: PathBuf,
    /// The pack to write, such as compress.tar
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(Args { file, output }: &Args) -> Result<Exit> {
    if pack::is_pack(file) {
        let problem = Problem::input(format!("{} is an archive, and not a scenario", file.display()));
        return Err(problem.help("to change a pack, extract it with `tar -xf`, and pack the scenario in it").into());
    }
    let document = scenario::load(file)?;
    // The receiver may have what the sender lacks.
    let needs_input =
        Paths::new(&document).need_settings() || ExternalInputs::of(&document, &[]).reads_the_environment();
    let (plan, mut warnings) = match super::scenario::check(&document, &Overrides::default()) {
        Ok(plan) => (Some(plan), Vec::new()),
        Err(why) if needs_input => (None, vec![unchecked(&why)]),
        Err(error) => return Err(error),
    };
    let contents = Contents::of(&document, output, &[])?;
    let manifest = pack::create(&contents, output)?;
    warnings.extend(plan.iter().flat_map(|plan| plan.warnings.iter().cloned().chain(left_behind(plan, &contents))));
    warnings.extend(running(&document));
    warnings.iter().chain(&contents.warnings).for_each(console::warn);

    let mut text = String::new();
    manifest.files.iter().try_for_each(|file| writeln!(text, "{}", file.path))?;
    console::print(&text)?;
    let (files, size) = (words::count(manifest.files.len(), "file"), figure::quantity(manifest.size() as f64, "B"));
    console::note(&format!("packed {files}, {size}, in {}", output.display()));
    Ok(Exit::Done)
}

fn unchecked(why: &anyhow::Error) -> Warning {
    Warning::new(WarningKind::default(), format!("the scenario is packed unchecked, since as it stands {why:#}"))
        .advice("check the pack with `runner validate`, given the `--set` flags and variables of a run")
}

/// The services whose processes the receiver must have running.
fn running(document: &scenario::Document) -> impl Iterator<Item = Warning> {
    let services = document.scenario.services.iter().filter(|(_, it)| it.command.is_none() && it.setup.is_none());
    services.map(|(name, _)| {
        let message = format!("the service `{}` is a process that already runs, and is not in the pack", name.text);
        Warning::new(WarningKind::NotPacked, message)
            .advice("the receiver must have it running; let a param give its `pid` or `pidfile`")
    })
}

/// The files that commands name, which exist here and will not on the other side.
fn left_behind(plan: &Plan<'_>, contents: &Contents) -> Option<Warning> {
    const MOST_LISTED: usize = 10;
    let mut named = indexmap::IndexSet::new();
    for job in plan.previews().flatten() {
        named.extend(job.stdin.clone());
        let Hooks { setup, prepare, conclude, cleanup } = &job.hooks;
        let own = if let Work::Command(command) = &job.work { Some(command) } else { None };
        let own = [setup, prepare, conclude, cleanup].into_iter().flatten().chain(own).map(|it| (it, &job.cwd));
        let of_services = job.services.iter().flat_map(|service| {
            service.setup.iter().chain(service.command()).chain(&service.cleanup).map(|it| (it, &service.cwd))
        });
        for (command, cwd) in own.chain(of_services) {
            let words = command.words.iter().flat_map(|word| word.split_whitespace().chain([word.as_str()]));
            named.extend(words.map(|word| cwd.join(word)));
        }
    }
    let lost = named.iter().filter(|path| path.is_file() && !contents.holds(path));
    let lost = lost.filter_map(|path| path.strip_prefix(&plan.document.folder).ok());
    let names: Vec<String> = lost.take(MOST_LISTED).map(|path: &Path| format!("`{}`", path.display())).collect();
    let message = format!("the commands name files that are not in the pack: {}", names.join(", "));
    let advice = "list them under `files`, unless a hook makes them";
    (!names.is_empty()).then(|| Warning::new(WarningKind::NotPacked, message).advice(advice))
}
