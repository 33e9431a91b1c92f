//! `runner bench`: writes a scenario from the command line, and runs it.

mod source;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::run::{Flags, measure};
use super::{Exit, console};
use crate::format::{Map, Warning};
use crate::plan::verbatim;
use crate::problem::Problem;
use crate::scenario;

const NAME: &str = "bench";

#[derive(clap::Args)]
pub struct Args {
    /// The commands to compare, each in quotes; the first is the baseline
    #[arg(required = true, value_name = "CMD")]
    commands: Vec<String>,
    /// A name for the next command, in their order; may be repeated
    #[arg(short, long = "name", value_name = "NAME")]
    names: Vec<String>,
    /// Count an event, such as page-faults or cycles; may be repeated
    #[arg(short = 'e', long = "counter", value_name = "EVENT")]
    counters: Vec<String>,
    /// Run the commands and hooks with /bin/sh, for pipes, redirections and variables
    #[arg(long)]
    shell: bool,
    /// Unrecorded rounds before the first [default: 1]
    #[arg(short, long, value_name = "N")]
    warmup: Option<String>,
    /// Unrecorded executions of a command right before each of its samples [default: 0, until carry-over is found]
    #[arg(long, value_name = "N")]
    settle: Option<String>,
    /// Go on until the change is known to within this, such as 1%
    #[arg(long, value_name = "X%")]
    precision: Option<String>,
    /// Add no rounds after this long [default: 3s, or 60s with --precision or --until]
    #[arg(long, value_name = "DURATION")]
    max_time: Option<String>,
    /// The longest that one execution may take
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    /// Pin the commands to these CPUs, such as 2 or 2-3
    #[arg(long, value_name = "LIST")]
    cpus: Option<String>,
    /// Whether to level the files in which the commands differ in the page cache [default: level]
    #[arg(long, value_name = "level|keep")]
    page_cache: Option<String>,
    /// Fail if a command is slower than the first, or than in --baseline, by more than this
    #[arg(long, value_name = "X%")]
    max_regression: Option<String>,
    /// What --max-regression goes by: median (the default), mean, or a percentile such as p90
    #[arg(long, value_name = "FIGURE", requires = "max_regression")]
    of: Option<String>,
    /// The exit codes that count as success [default: 0]
    #[arg(long, value_name = "CODES", value_delimiter = ',')]
    exit_codes: Vec<String>,
    /// A file or a pipe that every execution reads as standard input
    #[arg(long, value_name = "FILE")]
    stdin: Option<String>,
    /// Where the commands' output goes: discard (the default), dev-null, pipe, inherit, or '{file: PATH}'
    #[arg(long, value_name = "WHERE")]
    stdout: Option<String>,
    /// Before timing, check that every command prints what the first prints
    #[arg(long)]
    same_output: bool,
    /// Run this once for each command, before its first execution
    #[arg(long, value_name = "CMD")]
    setup: Option<String>,
    /// Run this before every execution
    #[arg(short, long, value_name = "CMD")]
    prepare: Option<String>,
    /// Run this after every execution
    #[arg(long, value_name = "CMD")]
    conclude: Option<String>,
    /// Run this once for each command, after its last execution
    #[arg(long, value_name = "CMD")]
    cleanup: Option<String>,
    /// Add a CPU profile of each command, and an HTML report
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    source: source::Source,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(mut args: Args) -> Result<Exit> {
    let folder = std::env::current_dir().context("cannot tell the working folder")?;
    let cwd = folder.to_str().ok_or_else(|| Problem::input("the working folder's path is not UTF-8"))?;
    let mut written = args.scenario(cwd)?;
    args.source.add_to(&mut written, &args.flags.selection, cwd)?;
    if args.profile {
        super::profiling::add_profile(&mut written);
    }
    let text = serde_yaml::to_string(&written)?;
    let document = scenario::generated(text, folder, NAME)?;
    // The scenario holds these now. One for a variant that does not exist stays, to be refused.
    let is_held = |flag: &str| {
        let path = flag.split_once('=').map(|(path, _)| path.rsplit_once('.'));
        path.is_some_and(|path| path.is_none_or(|(variant, _)| document.scenario.variants.contains_key(variant)))
    };
    args.flags.selection.set.retain(|flag| !is_held(flag));
    if let Some((file, mode)) = args.flags.render.output_meant_as_stdout() {
        let message = format!("`--output {file}` writes the report to a file named `{file}`");
        let advice = format!("for the commands' output, pass `--stdout {mode}`; for the file, write `./{file}`");
        console::warn(&Warning { message, ..Warning::default() }.advice(advice));
    }
    measure(&document, &args.flags)
}

impl Args {
    fn scenario(&self, cwd: &str) -> Result<Value, Problem> {
        // Without params, braces belong to the command, as in `docker ps --format '{{.ID}}'`.
        let text = |text: &String| if self.flags.selection.set.is_empty() { verbatim(text) } else { text.clone() };
        let settings = || self.flags.selection.set.iter().filter_map(|flag| flag.split_once('='));
        let params: Map<&str> =
            settings().filter(|(key, _)| !key.contains('.')).map(|(key, value)| (key.to_owned(), value)).collect();
        let mut variants = Map::new();
        for (name, command) in self.variant_names()?.into_iter().zip(&self.commands) {
            let own = settings().filter_map(|(path, value)| Some((path.rsplit_once('.')?, value)));
            let own = own.filter(|((variant, _), _)| *variant == name);
            let own: Map<&str> = own.map(|((_, key), value)| (key.to_owned(), value)).collect();
            variants.insert(name, json!({"command": text(command), "params": own}));
        }
        let counters: Vec<&str> = self.counters.iter().flat_map(|list| events(list)).collect();
        let stdout = self.stdout.as_ref().map(|place| match stdout_file(place) {
            Some(file) => json!({"file": text(&file.to_owned())}),
            None => json!(text(place)),
        });
        let plain = |value: &Option<String>| value.as_deref().map(crate::units::typed);
        Ok(pruned(json!({
            "version": 1,
            "name": NAME,
            "params": params,
            "workloads": {NAME: {
                // The saved scenario lies in the result folder, and must run from there as it is.
                "cwd": verbatim(cwd),
                "shell": self.shell.then_some(true),
                "stdin": self.stdin.as_ref().map(text),
                "stdout": stdout,
                "same-output": self.same_output.then_some(true),
                "exit-codes": self.exit_codes.iter().map(|code| crate::units::typed(code)).collect::<Vec<_>>(),
                "setup": self.setup.as_ref().map(text),
                "prepare": self.prepare.as_ref().map(text),
                "conclude": self.conclude.as_ref().map(text),
                "cleanup": self.cleanup.as_ref().map(text),
            }},
            "variants": variants,
            "run": {
                "rounds": self.flags.selection.rounds,
                "warmup": plain(&self.warmup),
                "settle": plain(&self.settle),
                "order": self.flags.selection.order,
                "precision": self.precision,
                "until": self.flags.selection.until,
                "max-time": self.max_time,
                "timeout": self.timeout,
                "on-failure": self.flags.selection.on_failure,
                "cpus": plain(&self.cpus),
                "page-cache": self.page_cache,
            },
            "counters": counters,
            "explain": self.flags.selection.explain.then_some(true),
            "main-metric": self.flags.selection.main_metric.as_deref().map(verbatim),
            "checks": Vec::from_iter(self.max_regression.as_ref().map(|limit| pruned(json!({"max-regression": limit, "of": self.of})))),
        })))
    }

    /// A command is its own name. One that is given twice, to see the noise, gets a number.
    fn variant_names(&self) -> Result<indexmap::IndexSet<String>, Problem> {
        if self.names.len() > self.commands.len() {
            return Err(
                Problem::input("there are more names than commands").help("give `--name` once for each command")
            );
        }
        let mut names = indexmap::IndexSet::new();
        for (index, command) in self.commands.iter().enumerate() {
            let words = self.names.get(index).unwrap_or(command).split(|c: char| c.is_control() || c == ' ');
            let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
            if name.is_empty() {
                return Err(
                    Problem::input("a command or a name is empty").help("check the shell's variables and quotes")
                );
            }
            let mut candidates = std::iter::once(name.clone()).chain((2..).map(|number| format!("{name} ({number})")));
            names.extend(candidates.find(|candidate| !names.contains(candidate)));
        }
        Ok(names)
    }
}

/// The file that `--stdout` names, as `{file: PATH}` or as a path with a `/`.
fn stdout_file(place: &str) -> Option<&str> {
    let long = place.strip_prefix('{').and_then(|rest| rest.trim_start().strip_prefix("file:")?.strip_suffix('}'));
    long.map(|path| path.trim().trim_matches(['"', '\''])).or(Some(place).filter(|place| place.contains('/')))
}

/// Splits a list at its commas, except those between the slashes of `pmu/term,term/`.
pub fn events(list: &str) -> impl Iterator<Item = &str> {
    let mut is_in_terms = false;
    list.split(move |c| {
        is_in_terms ^= c == '/';
        c == ',' && !is_in_terms
    })
}

/// Leaves out what was not asked for, so that the saved scenario is a short one to build on.
fn pruned(value: Value) -> Value {
    let Value::Object(entries) = value else { return value };
    let is_empty = |value: &Value| value.is_null() || *value == json!([]) || *value == json!({});
    entries.into_iter().map(|(key, value)| (key, pruned(value))).filter(|(_, value)| !is_empty(value)).collect()
}
