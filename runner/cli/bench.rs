//! `runner bench`: writes a scenario from the command line, and runs it.

mod commands;
mod exports;
mod habits;
mod source;
mod sweep;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use self::commands::{Command, HOOKS};
pub use self::habits::unknown_flag;
use super::run::{Flags, measure_and_export};
use super::{Exit, console};
use crate::format::Map;
use crate::plan::verbatim;
use crate::problem::Problem;
use crate::scenario;

const NAME: &str = "bench";
/// The value of `--ignore-failure` when it lists no codes.
const ANY_FAILURE: &str = "all-non-zero";

#[derive(clap::Args)]
pub struct Args {
    /// The commands to compare, each in quotes; the first is the baseline
    #[arg(required = true, value_name = "CMD")]
    commands: Vec<String>,
    /// A name for each command, in their order; may be repeated [default: the command itself]
    #[arg(short, long = "name", visible_alias = "command-name", value_name = "NAME")]
    names: Vec<String>,
    /// Count an event, such as page-faults or cycles; may be repeated
    #[arg(short = 'e', long = "counter", value_name = "EVENT")]
    counters: Vec<String>,
    /// Run the commands and hooks with /bin/sh, for pipes, redirections and variables
    #[arg(
        long, value_name = "none", num_args = 0..=1, require_equals = true, default_missing_value = "default",
        value_parser = habits::shell
    )]
    shell: Option<bool>,
    /// Run them with no shell, which is the default
    #[arg(short = 'N', conflicts_with = "shell")]
    no_shell: bool,
    /// Take at least this many samples of each command [default: 10]
    #[arg(short = 'm', long, visible_alias = "min-runs", value_name = "N", conflicts_with = "rounds")]
    min_rounds: Option<String>,
    /// Take at most this many samples of each command
    #[arg(short = 'M', long, visible_alias = "max-runs", value_name = "N", conflicts_with = "rounds")]
    max_rounds: Option<String>,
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
    /// Time a command that fails, too; or only one that exits with these codes
    #[arg(
        short, long, value_name = "CODES", num_args = 0..=1, require_equals = true, value_delimiter = ',',
        default_missing_value = ANY_FAILURE
    )]
    ignore_failure: Vec<String>,
    /// A file or a pipe that every execution reads as standard input
    #[arg(long, value_name = "FILE")]
    stdin: Option<String>,
    /// Like --stdin, except that `null` is no input
    #[arg(long, value_name = "FILE", conflicts_with = "stdin")]
    input: Option<String>,
    /// Show the commands' standard output and standard error, which takes time
    #[arg(long, conflicts_with = "stdout")]
    show_output: bool,
    /// Where the commands' output goes: discard (the default), dev-null, pipe, inherit, or a file, as ./PATH or '{file:
    /// PATH}'
    #[arg(long, value_name = "WHERE")]
    stdout: Option<String>,
    /// Before timing, check that every command prints what the first prints
    #[arg(long)]
    same_output: bool,
    /// Run this once for each command, before its first execution
    #[arg(short, long, value_name = "CMD")]
    setup: Option<String>,
    /// Run this before every execution; give it once, or once for each command
    #[arg(short, long, value_name = "CMD")]
    prepare: Vec<String>,
    /// Run this after every execution; give it once, or once for each command
    #[arg(short = 'C', long, value_name = "CMD")]
    conclude: Vec<String>,
    /// Run this once for each command, after its last execution
    #[arg(short, long, value_name = "CMD")]
    cleanup: Option<String>,
    /// Add a CPU profile of each command, and an HTML report
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    source: source::Source,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    sweep: sweep::Sweep,
    #[command(flatten)]
    exports: exports::Exports,
}

pub fn run(mut args: Args) -> Result<Exit> {
    let folder = std::env::current_dir().context("cannot tell the working folder")?;
    let cwd = folder.to_str().ok_or_else(|| Problem::input("the working folder's path is not UTF-8"))?;
    habits::warnings(&args).for_each(|warning| console::warn(&warning));
    args.exports.vet(args.flags.render.output())?;
    let cases = commands::by_case(&args)?;
    args.take_turns_if_safe(&cases)?;
    let mut written = args.scenario(cwd, &cases)?;
    args.source.add_to(&mut written, &args.flags.selection, cwd)?;
    if args.profile {
        super::profiling::add_profile(&mut written);
    }
    let text = serde_yaml::to_string(&written)?;
    let document = scenario::generated(text, folder, NAME)?;
    let names = Vec::from_iter(cases.values().flatten().map(|command| &command.names));
    // The scenario holds these now. One for a variant that does not exist stays, to be refused.
    let is_held = |flag: &str| {
        let path = flag.split_once('=').map(|(path, _)| path.rsplit_once('.'));
        path.is_some_and(|path| path.is_none_or(|(variant, _)| names.iter().any(|it| it.variant == variant)))
    };
    args.flags.selection.set.retain(|flag| !is_held(flag));
    measure_and_export(&document, &args.flags, &|record| match args.flags.selection.revisions.is_empty() {
        true => args.exports.write(record, &names),
        false => args.exports.write(record, &Vec::from_iter(&exports::at_each_revision(record, &cases))),
    })
}

impl Args {
    /// A `--setup` with a parameter, such as `git checkout {branch}`, undoes the one before. So each command then takes
    /// all its samples before the next is set up, as in hyperfine.
    fn take_turns_if_safe(&mut self, cases: &Map<Vec<Command>>) -> Result<(), Problem> {
        let [setup, ..] = shared_hooks(&cases[0]);
        if self.setup.is_none() || setup.is_some() || self.flags.selection.order.is_some() {
            return Ok(());
        }
        let why = "`--setup` has a parameter, so each command runs to its end before the next is set up";
        let advice = "if no `--setup` undoes another, pass `--order interleaved`";
        if self.precision.is_some() || self.flags.selection.until.is_some() {
            return Err(Problem::input(format!("{why}, and no rounds can be added for a goal")).help(advice));
        }
        console::note(&format!("{why}; {advice}"));
        self.flags.selection.order = Some("sequential".to_owned());
        Ok(())
    }

    fn scenario(&self, cwd: &str, cases: &Map<Vec<Command>>) -> Result<Value, Problem> {
        let selection = &self.flags.selection;
        let params: Map<&str> =
            self.settings().filter(|(key, _)| !key.contains('.')).map(|(key, value)| (key.to_owned(), value)).collect();
        let mut workloads: Map<Value> =
            cases.iter().map(|(name, commands)| (name.clone(), self.workload(cwd, commands))).collect();
        let variants = workloads.get_mut(NAME).map(|only| only["variants"].take());
        let ignores_all = self.ignore_failure.iter().any(|code| code == ANY_FAILURE);
        if ignores_all && selection.on_failure.as_ref().is_some_and(|it| it != "ignore") {
            return Err(Problem::input("`-i` is `--on-failure ignore`, so it takes no other").help("leave one out"));
        }
        let counters: Vec<&str> = self.counters.iter().flat_map(|list| events(list)).collect();
        let plain = |value: &Option<String>| value.as_deref().map(crate::units::typed);
        Ok(pruned(json!({
            "version": 1,
            "name": NAME,
            "params": params,
            "workloads": workloads,
            "variants": variants,
            "run": {
                "rounds": self.flags.selection.rounds,
                "min-rounds": plain(&self.min_rounds),
                "max-rounds": plain(&self.max_rounds),
                "warmup": plain(&self.warmup),
                "settle": plain(&self.settle),
                "order": self.flags.selection.order,
                "precision": self.precision,
                "until": self.flags.selection.until,
                "max-time": self.max_time,
                "timeout": self.timeout,
                "on-failure": selection.on_failure.as_deref().or(ignores_all.then_some("ignore")),
                "cpus": plain(&self.cpus),
                "page-cache": self.page_cache,
            },
            "counters": counters,
            "explain": self.flags.selection.explain.then_some(true),
            "main-metric": self.flags.selection.main_metric.as_deref().map(verbatim),
            "checks": Vec::from_iter(self.max_regression.as_ref().map(|limit| pruned(json!({"max-regression": limit, "of": self.of})))),
        })))
    }

    fn workload(&self, cwd: &str, commands: &[Command]) -> Value {
        let shared = shared_hooks(commands);
        let variant = |Command { line, hooks, names }: &Command| {
            let own = self.settings().filter_map(|(path, value)| Some((path.rsplit_once('.')?, value)));
            let own = own.filter(|((variant, _), _)| *variant == names.variant);
            let own: Map<&str> = own.map(|((_, key), value)| (key.to_owned(), value)).collect();
            let mut variant = json!({"command": self.text(line), "params": own});
            for at in (0..HOOKS.len()).filter(|at| shared[*at].is_none()) {
                variant[HOOKS[at]] = json!(hooks[at].as_ref().map(|hook| self.text(hook)));
            }
            (names.variant.clone(), variant)
        };
        let stdout = self.stdout.as_ref().map(|place| match stdout_file(place) {
            Some(file) => json!({"file": self.text(file)}),
            None => json!(self.text(place)),
        });
        let inherit = self.show_output.then(|| json!("inherit"));
        let mut codes = Vec::from_iter(self.exit_codes.iter().map(String::as_str));
        let ignored = self.ignore_failure.iter().map(|code| code.trim()).filter(|code| *code != ANY_FAILURE);
        codes.extend(ignored.clone().next().map(|_| "0").into_iter().chain(ignored));
        let stdin = self.stdin.as_ref().or(self.input.as_ref().filter(|file| *file != "null"));
        let mut workload = json!({
            // The saved scenario lies in the result folder, and must run from there as it is.
            "cwd": verbatim(cwd),
            "shell": self.shell.filter(|is_wanted| *is_wanted && !self.no_shell),
            "stdin": stdin.map(|file| self.text(file)),
            "stdout": stdout.or(inherit.clone()),
            "stderr": inherit,
            "same-output": self.same_output.then_some(true),
            "exit-codes": Vec::from_iter(codes.into_iter().map(crate::units::typed)),
        });
        for (key, hook) in HOOKS.into_iter().zip(shared) {
            workload[key] = json!(hook.map(|hook| self.text(hook)));
        }
        workload["variants"] = commands.iter().map(variant).collect();
        workload
    }

    /// Without params, braces belong to the command, as in `docker ps --format '{{.ID}}'`.
    fn text(&self, text: &str) -> String {
        if self.flags.selection.set.is_empty() { verbatim(text) } else { text.to_owned() }
    }

    fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.flags.selection.set.iter().filter_map(|flag| flag.split_once('='))
    }
}

/// Each of [`HOOKS`], if all the commands of a case have the same.
fn shared_hooks(commands: &[Command]) -> [Option<&String>; 4] {
    let first = &commands[0].hooks;
    std::array::from_fn(|at| first[at].as_ref().filter(|_| commands.iter().all(|it| it.hooks[at] == first[at])))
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
