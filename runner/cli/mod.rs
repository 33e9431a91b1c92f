//! The command line. Only this module prints or chooses an exit code.

mod bench;
mod bisect;
mod cache;
mod compare;
mod console;
mod doctor;
mod example;
mod gate;
mod help;
mod history;
mod list;
mod logging;
mod manual;
mod markdown;
mod merge;
mod pack;
mod plan;
mod plugin;
mod profile;
mod profiling;
mod progress;
mod report;
mod revisions;
mod run;
mod scenario;
mod schema;
mod symbolize;
mod warnings;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::exec::{Interrupted, spawn};
use crate::host::isolate::{self, Task};
use crate::host::keeper;
use crate::host::open_files;
use crate::plan::{ParseValue, RenderValue};
use crate::problem::{Fault, Problem};
use crate::report::{CompilePlugin, RenderTemplate};
use crate::{slurm, workloads};

/// Tells whether a change made a program faster or slower, by how much, and why.
#[derive(Parser)]
#[command(name = "runner", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Show what is tried, each fallback with its error, and libbpf's log; RUNNER_LOG takes a filter
    #[arg(long, global = true, help_heading = "Logging")]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a scenario, save its record, and print its reports
    Run(Box<run::Args>),
    /// Compare commands, with no scenario file
    Bench(Box<bench::Args>),
    /// Show where a command or a running process computes and waits
    Profile(Box<profile::Args>),
    /// Find the commits between two git revisions at which a metric moved
    Bisect(bisect::Args),
    /// Join the shards of a run, apply its checks, and print its reports
    Merge(merge::Args),
    /// Check scenarios, and run nothing
    Validate(scenario::ValidateArgs),
    /// Show all that a run would do, and what this host lacks; run nothing
    Plan(plan::Args),
    /// Put a scenario and the files that it needs into one file to send
    Pack(pack::Args),
    /// Render a saved record; its checks do not decide the exit code
    Report(report::Args),
    /// Compare saved results: records, or those of hyperfine or a benchmark harness
    Compare(compare::Args),
    /// Find where many results, such as nightly ones, moved to a new level
    History(history::Args),
    /// Name the function, file and line at addresses in a binary or the kernel
    Symbolize(symbolize::Args),
    /// Show what this host can measure and what makes it noisy; change nothing
    Doctor(doctor::Args),
    /// List the events that this host can count, or the places in a binary that can be probed
    List(list::Args),
    /// List the shipped scenarios, or print one
    Example(example::Args),
    /// Show or clear the cached builds of git revisions
    Cache(cache::Args),
    /// Start a report or a parser plugin in Rust, Go or C
    Plugin(plugin::Args),
    /// Print a JSON Schema
    Schema(schema::Args),
    /// Print completions for a shell
    Completions(manual::CompletionsArgs),
    /// Print the man page
    Man(manual::ManArgs),
}

/// How the program ends. The numbers are the exit codes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    #[default]
    Done = 0,
    CheckFailed = 1,
    BadInput = 2,
    Failed = 3,
    Interrupted = 130,
}

pub fn main() -> ExitCode {
    let exit = as_child().unwrap_or_else(|| dispatch(parse()?));
    ExitCode::from(exit.unwrap_or_else(|error| fail(&error)) as u8)
}

fn parse() -> Result<Cli, Problem> {
    let is_bench = std::env::args_os().skip(1).find(|word| word != "--verbose").is_some_and(|word| word == "bench");
    let parsed = help::with_examples(Cli::command()).try_get_matches().and_then(|it| Cli::from_arg_matches(&it));
    parsed.map_err(|error| bench::unknown_flag(&error).filter(|_| is_bench).unwrap_or_else(|| error.exit()))
}

/// The runner starts itself as the spawning helper, each built-in workload, the keeper of temporary files, each
/// isolated task and each Slurm job. This comes before clap, since each page that the helper touches adds to a workload's peak memory.
fn as_child() -> Option<Result<Exit>> {
    let mut args = std::env::args_os().skip(1);
    let result = match args.next()?.to_str()? {
        spawn::ARGUMENT => spawn::serve().context("the helper process failed"),
        keeper::ARGUMENT => keeper::serve().context("the keeper of temporary files failed"),
        CompilePlugin::ARGUMENT => isolate::serve::<CompilePlugin>(),
        RenderTemplate::ARGUMENT => isolate::serve::<RenderTemplate>(),
        ParseValue::ARGUMENT => isolate::serve::<ParseValue>(),
        RenderValue::ARGUMENT => isolate::serve::<RenderValue>(),
        slurm::ARGUMENT => {
            prepare(false);
            return Some(run::slurm_job());
        }
        workloads::ARGUMENT => {
            let builtin = serde_json::from_slice(args.next()?.as_encoded_bytes()).ok()?;
            let metrics = workloads::run(&builtin).map_err(anyhow::Error::from);
            metrics.and_then(|metrics| console::print(&format!("{}\n", serde_json::json!(metrics))))
        }
        _ => return None,
    };
    Some(result.map(|()| Exit::Done))
}

fn prepare(verbose: bool) {
    logging::start(verbose);
    open_files::raise();
}

fn dispatch(Cli { command, verbose }: Cli) -> Result<Exit> {
    prepare(verbose);
    match command {
        Command::Run(args) => run::run(*args),
        Command::Bench(args) => bench::run(*args),
        Command::Profile(args) => profile::run(*args),
        Command::Bisect(args) => bisect::run(&args),
        Command::Merge(args) => merge::run(&args),
        Command::Validate(args) => Ok(scenario::validate(&args)),
        Command::Plan(args) => plan::run(&args),
        Command::Pack(args) => pack::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Compare(args) => compare::run(args),
        Command::History(args) => history::run(args),
        Command::Symbolize(args) => symbolize::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::List(args) => list::run(&args),
        Command::Example(args) => example::run(&args),
        Command::Cache(args) => cache::run(&args),
        Command::Plugin(args) => plugin::run(&args),
        Command::Schema(args) => schema::run(&args),
        Command::Completions(args) => manual::completions(&args),
        Command::Man(args) => manual::man(&args),
    }
}

/// Prints an error and tells the exit code that it calls for.
fn fail(error: &anyhow::Error) -> Exit {
    if error.is::<Interrupted>() {
        console::note("interrupted");
        return Exit::Interrupted;
    }
    console::error(error);
    match Problem::of(error).fault {
        Fault::Input => Exit::BadInput,
        Fault::Run => Exit::Failed,
    }
}
