//! What to tell someone who types for hyperfine or `perf stat` what means something else here, or nothing.

use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};

use super::Args;
use crate::format::Warning;
use crate::problem::Problem;
use crate::shell::quote;

const OTHER_SHELL: &str = "there is no shell by default, and `--shell` runs /bin/sh; for another, time `bash -c '…'`";
const ONE_TREE: &str = "counters follow the command's own threads and children; `--cpus LIST` pins them";
const RUNNING: &str = "to observe a server while a command drives it, make it a `service` of a scenario";

/// Flags that `bench` lacks, whose they are, and how to do their job.
#[rustfmt::skip]
const LACKING: &[(&str, &str, &str)] = &[
    ("-S", "hyperfine", OTHER_SHELL),
    ("--reference --reference-name", "hyperfine", "give that command first: the first is the baseline, and `-n` names it"),
    ("--style", "hyperfine", "progress and colours are for a terminal alone; NO_COLOR=1 and CLICOLOR_FORCE=1 decide on colours"),
    ("--sort", "hyperfine", "commands keep their order; `--export-csv FILE` gives rows to sort"),
    ("-u --time-unit", "hyperfine", "each figure gets a unit that fits; `--export-csv FILE` has them all in seconds"),
    ("--export-asciidoc --export-orgmode", "hyperfine", "use `--export-markdown FILE`, or lay out a table with `--template FILE`"),
    ("--min-benchmarking-time", "hyperfine", "`--max-time 10s` goes on for that long"),
    ("--repeat", "perf stat", "pass `-r N`"),
    ("--event", "perf stat", "pass `-e EVENT`; `runner list` shows the events"),
    ("-d --detailed", "perf stat", "name the events, as in `-e cycles,instructions,branch-misses,L1-dcache-load-misses`"),
    ("--metrics --topdown", "perf stat", "count the events themselves with `-e`; `runner list` shows them"),
    ("-a --all-cpus -A --no-aggr --cpu -G --cgroup --no-inherit", "perf stat", ONE_TREE),
    ("--per-core --per-socket --per-die --per-node --per-thread", "perf stat", ONE_TREE),
    ("--pid -t --tid", "perf stat", RUNNING),
    ("-x --field-separator", "perf stat", "pass `--plugin csv`"),
    ("-j --json --json-output", "perf stat", "pass `--plugin json`, or `--export-json FILE`"),
    ("-o --append --log-fd", "perf stat", "`--output FILE` takes the report, and `--out DIR` the record"),
    ("-I --interval-print --interval-count --table", "perf stat", "each execution is one sample; `--plugin csv --option rows=samples` lists them"),
    ("--pre --sync", "perf stat", "pass `--prepare CMD`, as in `--prepare sync`"),
    ("--post", "perf stat", "pass `--conclude CMD`"),
    ("--all-user --all-kernel", "perf stat", "end each event in `:u` or `:k`, as in `-e cycles:u`"),
    ("-g --group", "perf stat", "write `counters: [{group: [a, b]}]` in a scenario"),
    ("--delay", "perf stat", "to count in one part of a program, give a scenario a `latency` probe with `counters`"),
    ("--null", "perf stat", "leave it out: nothing is counted unless `-e` asks"),
    ("-v", "perf stat", "pass `--verbose`"),
];

/// Takes the place of clap's error for an unknown flag, whose tip is to time that flag as a command.
pub fn unknown_flag(error: &clap::Error) -> Option<Problem> {
    let (ErrorKind::UnknownArgument, Some(ContextValue::String(flag))) =
        (error.kind(), error.get(ContextKind::InvalidArg))
    else {
        return None;
    };
    let lacking = LACKING.iter().find(|(flags, ..)| flags.split(' ').any(|it| it == flag));
    let problem = Problem::input(match lacking {
        Some((_, tool, _)) => format!("`runner bench` has no flag `{flag}`, which {tool} has"),
        None => format!("`runner bench` has no flag `{flag}`"),
    });
    let in_quotes = "a command's own flags go inside its quotes, as in `runner bench 'ls -l'`";
    Some(match (lacking, error.get(ContextKind::SuggestedArg)) {
        (Some((.., advice)), _) if flag.starts_with("--") => problem.help(*advice),
        (Some((.., advice)), _) => problem.help(format!("{advice}\n{in_quotes}")),
        (None, Some(ContextValue::String(meant))) => problem.did_you_mean(Some(meant)),
        (None, _) => problem.help(format!("{in_quotes}; `runner bench --help` lists ours")),
    })
}

/// The value of `--shell=`: whether there is to be one.
pub fn shell(value: &str) -> Result<bool, &'static str> {
    match value {
        "none" => Ok(false),
        "default" | "sh" | "/bin/sh" => Ok(true),
        _ => Err(OTHER_SHELL),
    }
}

/// What keeps its meaning, but was probably meant otherwise.
pub fn warnings(args: &Args) -> impl Iterator<Item = Warning> {
    let found = [output(args), shell_as_command(args).or_else(|| unquoted(args)), number_as_hook(args)];
    found.into_iter().flatten().map(|(message, advice)| Warning { message, ..Warning::default() }.advice(advice))
}

/// hyperfine's `--output` says where the commands' output goes.
fn output(args: &Args) -> Option<(String, String)> {
    let file = args.flags.render.output()?.to_str()?;
    let modes = [("null", "dev-null"), ("pipe", "pipe"), ("inherit", "inherit")];
    let (_, mode) = modes.into_iter().find(|(name, _)| *name == file)?;
    Some((
        format!("`--output {file}` writes the report to a file named `{file}`"),
        format!("for the commands' output, pass `--stdout {mode}`; for the file, write `./{file}`"),
    ))
}

fn shell_as_command(args: &Args) -> Option<(String, String)> {
    let is_shell = |command: &&String| ["none", "default", "sh", "bash", "zsh", "fish", "dash"].contains(&&***command);
    let name = args.commands.iter().find(is_shell).filter(|_| args.shell == Some(true) && args.commands.len() > 1)?;
    let advice = if name == "none" { "write `--shell=none` or `-N`, which is the default" } else { OTHER_SHELL };
    Some((format!("`{name}` is timed as a command, and is not the value of `--shell`"), advice.to_owned()))
}

/// `perf stat -- ls /usr` times one command.
fn unquoted(args: &Args) -> Option<(String, String)> {
    let (first, others) = args.commands.split_first()?;
    let is_argument = |word: &String| {
        let is_data =
            |file: std::fs::Metadata| file.is_dir() || std::os::unix::fs::MetadataExt::mode(&file) & 0o111 == 0;
        word.starts_with('-') || word.parse::<f64>().is_ok() || Path::new(word).metadata().is_ok_and(is_data)
    };
    let has_dashes = || std::env::args_os().any(|word| word == "--");
    if others.is_empty() || first.contains(char::is_whitespace) || !(has_dashes() || others.iter().any(is_argument)) {
        return None;
    }
    let line = Vec::from_iter(args.commands.iter().map(|word| quote(word))).join(" ");
    Some((
        format!("each argument is a command of its own, so this compares `{first}` with `{}`", others.join("`, `")),
        format!("to time one command with its arguments, quote it: runner bench {}", quote(&line)),
    ))
}

/// `perf stat` has other meanings for `-p` and `-C`.
fn number_as_hook(args: &Args) -> Option<(String, String)> {
    let is_numbers = |hook: &&String| hook.bytes().all(|byte| byte.is_ascii_digit() || b",-".contains(&byte));
    let hooks = [("-p", "--prepare", &args.prepare, RUNNING), ("-C", "--conclude", &args.conclude, ONE_TREE)];
    hooks.into_iter().find_map(|(short, long, hooks, advice)| {
        let hook = hooks.iter().find(is_numbers)?;
        Some((format!("`{short}` is `{long}`, so `{hook}` is run as a command"), advice.to_owned()))
    })
}
