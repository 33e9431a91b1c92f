//! `runner profile`: writes a scenario that observes one command or one running process once, and runs it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::Pid;
use serde_json::{Value, json};

use super::Exit;
use super::bench::events;
use super::profiling::{CPU, add_profile};
use super::report::RenderArgs;
use super::run::{Flags, measure};
use crate::host::tasks;
use crate::instrument::read_pidfile;
use crate::plan::verbatim;
use crate::problem::Problem;
use crate::{scenario, units};

const NAME: &str = "profile";
/// The flags that only a command can have.
const FOR_COMMAND: [&str; 4] = ["command", "stdin", "stdout", "exit_codes"];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true).args(["command", "pid", "pidfile"]))]
#[command(
    override_usage = "runner profile [OPTIONS] -- CMD [ARGS]...\n       runner profile [OPTIONS] --pid N [--for DURATION]"
)]
pub struct Args {
    /// The command to run once, with its arguments
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    command: Vec<String>,
    /// Observe this running process, with its threads and children
    #[arg(short, long, value_name = "N", conflicts_with_all = FOR_COMMAND, value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
    /// Observe the running process whose id is in this file
    #[arg(long, value_name = "FILE", conflicts_with_all = FOR_COMMAND)]
    pidfile: Option<String>,
    /// How long to observe a running process [default: until it exits, or Ctrl-C]
    #[arg(long = "for", value_name = "DURATION", conflicts_with = "command")]
    duration: Option<String>,
    /// Count an event, such as page-faults or cycles; may be repeated
    #[arg(short = 'e', long = "counter", value_name = "EVENT")]
    counters: Vec<String>,
    /// Count the calls of FUNCTION in the program, or of BINARY:FUNCTION; may be repeated
    #[arg(long = "uprobe", value_name = "PLACE")]
    uprobes: Vec<String>,
    /// Time the calls of each --uprobe too
    #[arg(long, requires = "uprobes")]
    latency: bool,
    /// The samples in each second on a CPU [default: 999]
    #[arg(short = 'F', long, value_name = "HZ")]
    frequency: Option<String>,
    /// A file or a pipe that the command reads as standard input
    #[arg(long, value_name = "FILE")]
    stdin: Option<String>,
    /// Where the command's output goes: discard (the default), dev-null, pipe or inherit
    #[arg(long, value_name = "WHERE")]
    stdout: Option<String>,
    /// The exit codes that count as success [default: 0]
    #[arg(long, value_name = "CODES", value_delimiter = ',')]
    exit_codes: Vec<String>,
    /// The result folder [default: results/profile-TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    render: RenderArgs,
}

pub fn run(args: Args) -> Result<Exit> {
    let folder = std::env::current_dir().context("cannot tell the working folder")?;
    let cwd = folder.to_str().ok_or_else(|| Problem::input("the working folder's path is not UTF-8"))?;
    let text = serde_yaml::to_string(&args.scenario(cwd))?;
    let document = scenario::generated(text, folder, NAME)?;
    measure(&document, &Flags::for_output(args.out, args.render)?)
}

impl Args {
    fn scenario(&self, cwd: &str) -> Value {
        let name = self.name();
        let mut scenario =
            json!({"version": 1, "name": NAME, "run": {"rounds": 1, "warmup": 0, "observe": "together"}});
        add_profile(&mut scenario);
        scenario["diagnostics"]["wait"] = json!({"type": "wait"});
        set(&mut scenario["diagnostics"][CPU], "frequency", self.frequency.as_deref().map(units::typed));
        for place in &self.uprobes {
            let place = with_binary(place);
            let action = if self.latency { "latency" } else { "count" };
            let probe = json!({"uprobe": verbatim(&place), "action": action, "required": true});
            scenario["probes"][place.strip_prefix("self:").unwrap_or(&place)] = probe;
        }

        let mut counters = indexmap::IndexSet::<&str>::from_iter(self.command.is_empty().then_some("task-clock"));
        counters.extend(self.counters.iter().flat_map(|list| events(list)));
        let counters = (!counters.is_empty()).then(|| Vec::from_iter(counters));
        // The saved scenario lies in the result folder, and must run from there as it is.
        let mut workload = json!({"cwd": verbatim(cwd)});
        if self.command.is_empty() {
            let service = &mut scenario["services"][&name];
            set(service, "pid", self.pid);
            set(service, "pidfile", self.pidfile.as_deref().map(verbatim));
            set(service, "cwd", Some(verbatim(cwd)));
            set(service, "counters", counters);
            for kind in ["probes", "diagnostics"] {
                let observers = scenario.get_mut(kind).and_then(Value::as_object_mut).into_iter().flatten();
                observers.for_each(|(_, observer)| observer["target"] = json!(name));
            }
            workload = json!({"builtin": "idle"});
            set(&mut workload, "with", self.duration.as_deref().map(|it| json!({"duration": verbatim(it)})));
        } else {
            let codes = Vec::from_iter(self.exit_codes.iter().map(|code| units::typed(code)));
            workload["command"] = self.command.iter().map(|word| verbatim(word)).collect();
            set(&mut workload, "stdin", self.stdin.as_deref().map(verbatim));
            set(&mut workload, "stdout", self.stdout.as_deref().map(verbatim));
            set(&mut workload, "exit-codes", Some(codes).filter(|codes| !codes.is_empty()));
            set(&mut scenario, "counters", counters);
        }
        scenario["workloads"][&name] = workload;
        scenario
    }

    /// What the program is called, as far as a service's name can hold that.
    fn name(&self) -> String {
        let stem = |path: &String| Some(Path::new(path).file_stem()?.to_string_lossy().into_owned());
        let pid = self.pid.or_else(|| Some(read_pidfile(Path::new(self.pidfile.as_ref()?)).ok()?.0));
        let name = pid.and_then(Pid::from_raw).and_then(tasks::name);
        let name = name.or_else(|| self.command.first().and_then(stem));
        let name = name.unwrap_or_default().replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let name = name.trim_matches('-');
        if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { "process" }.to_owned()
    }
}

/// A place that names no binary is in the program itself. The `::` of a function's name is no separator.
fn with_binary(place: &str) -> String {
    match place.split_once(':') {
        Some((_, function)) if !function.starts_with(':') => place.to_owned(),
        _ => format!("self:{place}"),
    }
}

/// Leaves out what was not asked for, so that the saved scenario is a short one to build on.
fn set(object: &mut Value, key: &str, value: Option<impl Into<Value>>) {
    if let Some(value) = value {
        object[key] = value.into();
    }
}
