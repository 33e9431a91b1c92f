//! `runner list`: the events of this host, or the places in a binary.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use indexmap::IndexMap;
use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::{Exit, console};
use crate::counters::{self, Listed, Section};
use crate::format::SIMULATED_INSTRUCTIONS;
use crate::host::Surroundings;
use crate::problem::Problem;
use crate::symbols::{Elf, Glob, Marker, Named, find_library};
use crate::valgrind;

const HEADING: Style = Style::new().bold();
const MISSING: Style = AnsiColor::Red.on_default().bold();

#[derive(clap::Args)]
pub struct Args {
    /// A program or library, whose functions and static probes are listed instead of the events. A bare name is a file
    /// here, a program on PATH or a library. Functions that exist only inlined are not listed
    binary: Option<String>,
    /// Only the places that match, as in 'json_*'; with no match, the exit code is 2
    glob: Option<String>,
    /// Only the events that match, one a line, as in 'sched:*'
    #[arg(short, long, value_name = "GLOB", conflicts_with = "binary")]
    events: Option<String>,
    /// Print a JSON list. An event has `name`, `aliases`, `kind` (`software`, `hardware`, `cache`, `pmu`, `tracepoint`
    /// or `simulated`), `available`, `user-mode-only`, `unit`, `reason` and `remedy`. A function has the `kind`
    /// `uprobe`, `place`, `function`, `symbol`, `address` (hex text), `size`, and `indirect`, which is true if it picks
    /// an implementation at load time. A static probe has the `kind` `usdt`, `place`, `sites` (their addresses), and
    /// `semaphore`, which is true if it has one
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<Exit> {
    match &args.binary {
        Some(binary) => places(binary, args.glob.as_deref(), args.json)?,
        None => events(args.events.as_deref(), args.json)?,
    }
    Ok(Exit::Done)
}

fn events(glob: Option<&str>, as_json: bool) -> Result<()> {
    let pattern = WildMatch::new_case_insensitive(glob.unwrap_or("*"));
    let mut listed = counters::inventory(|name| pattern.matches(name));
    // Tracepoints that cannot be looked up stand in for any match, which a plain word with no colon cannot be.
    listed.retain(|event| !event.name.contains(':') || glob.is_none_or(|glob| glob.contains([':', '*', '?'])));
    if pattern.matches(SIMULATED_INSTRUCTIONS) {
        let outcome = valgrind::find().map(|_| (Some("count".to_owned()), false));
        listed.push(Listed::new(SIMULATED_INSTRUCTIONS, Section::Simulated, outcome));
    }
    if let (Some(glob), true) = (glob, listed.is_empty()) {
        return Err(Problem::input(format!("no event matches `{glob}`")).help(widen(glob)).into());
    }
    if as_json {
        return console::print(&format!("{:#}\n", json!(listed)));
    }
    let (available, missing): (Vec<&Listed>, Vec<&Listed>) = listed.iter().partition(|event| event.available);
    let mut text = String::new();
    if glob.is_some() {
        available.iter().try_for_each(|event| writeln!(text, "{}", event.name))?;
    } else {
        for section in available.chunk_by(|a, b| a.kind == b.kind) {
            writeln!(text, "{HEADING}{}{HEADING:#}\n{}", title(section[0].kind), columns(&labels(section)))?;
        }
    }
    if available.iter().any(|event| event.user_mode_only) {
        writeln!(text, "{HEADING}this user counts only user mode, as with `:u`{HEADING:#}")?;
        writeln!(text, "  → {}\n", counters::how_to_allow(1))?;
    }
    let mut by_reason: IndexMap<&str, Vec<&Listed>> = IndexMap::new();
    for event in missing {
        by_reason.entry(event.reason.as_deref().unwrap_or_default()).or_default().push(event);
    }
    for (reason, events) in by_reason {
        write!(text, "{MISSING}missing:{MISSING:#} {reason}\n{}", columns(&labels(&events)))?;
        events[0].remedy.iter().try_for_each(|remedy| writeln!(text, "  → {remedy}"))?;
        text.push('\n');
    }
    console::print_styled(&format!("{}\n", text.trim_end()))
}

fn title(section: Section) -> &'static str {
    match section {
        Section::Software => "software",
        Section::Hardware => "hardware",
        Section::Cache => "caches",
        Section::Pmu => "PMUs' own events",
        Section::Simulated => "counted by Valgrind",
        Section::Tracepoint => "tracepoints, which `runner list --events 'sched:*'` spells out",
    }
}

/// There are thousands of tracepoints, so each system of them gets one label.
fn labels(events: &[&Listed]) -> Vec<String> {
    let system = |event: &Listed| event.name.split_once(':').map(|(system, _)| system.to_owned());
    let label = |run: &[&Listed]| match run {
        [event] if event.aliases.is_empty() => event.name.clone(),
        [event] => format!("{} ({})", event.name, event.aliases.join(", ")),
        _ => format!("{}:* ({})", system(run[0]).unwrap_or_default(), run.len()),
    };
    events.chunk_by(|a, b| system(a).is_some() && system(a) == system(b)).map(label).collect()
}

/// Indented rows of as many labels as the terminal has room for.
fn columns(labels: &[String]) -> String {
    let room = console::width(&std::io::stdout()).unwrap_or(console::USUAL_WIDTH);
    let width = labels.iter().map(String::len).max().unwrap_or(0);
    let row = |labels: &[String]| {
        let cells: String = labels.iter().map(|label| format!("  {label:width$}")).collect();
        format!("{}\n", cells.trim_end())
    };
    labels.chunks((room / (width + 2)).max(1)).map(row).collect()
}

fn places(binary: &str, glob: Option<&str>, as_json: bool) -> Result<()> {
    let (path, binary) = find(binary)?;
    let elf = Elf::open(&path, &binary)?;
    let (mut functions, mut markers) = (elf.named_functions(), elf.markers());
    if functions.is_empty() && markers.is_empty() {
        let help = "list the program as it was before it was stripped, or install its debug file";
        return Err(Problem::input(format!("{binary} names no function whose code it holds")).help(help).into());
    }
    if let Some(glob) = glob {
        let (pattern, as_probed) = (WildMatch::new(glob), Glob::new(glob));
        functions.retain(|it| {
            let without_parameters = it.name.split('(').next().filter(|_| it.name != it.symbol);
            [&*it.spelling, &it.name, &it.symbol].into_iter().chain(without_parameters).any(|it| pattern.matches(it))
                || as_probed.matches(&it.symbol)
        });
        markers.retain(|marker| pattern.matches(&marker.name));
        if functions.is_empty() && markers.is_empty() {
            return Err(Problem::input(format!("no function of {binary} matches `{glob}`")).help(widen(glob)).into());
        }
    }
    let place = |function: &Named| format!("{binary}:{}", function.spelling);
    let probes = markers.chunk_by(|a, b| a.name == b.name);
    if as_json {
        let describe = |it: &Named| {
            json!({"kind": "uprobe", "place": place(it), "function": it.name, "symbol": it.symbol,
                   "address": format!("{:#x}", it.address), "size": it.size, "indirect": it.is_indirect})
        };
        let describe_static = |sites: &[Marker]| {
            json!({"kind": "usdt", "place": format!("{binary}:{}", sites[0].name),
                   "sites": Vec::from_iter(sites.iter().map(|site| format!("{:#x}", site.address))),
                   "semaphore": sites.iter().any(|site| site.semaphore.is_some())})
        };
        let all: Value = functions.iter().map(describe).chain(probes.map(describe_static)).collect();
        return console::print(&format!("{all:#}\n"));
    }
    let line = |function: &Named| {
        let is_telling = function.name.starts_with(&function.spelling)
            || function.spelling != function.symbol && !function.spelling.starts_with("0x");
        match (function.is_indirect, is_telling) {
            (true, _) => format!("{}  # picks an implementation at load time\n", place(function)),
            (false, false) => format!("{}  # {}\n", place(function), function.name),
            (false, true) => format!("{}\n", place(function)),
        }
    };
    let static_line = |sites: &[Marker]| match sites {
        [only] => format!("{binary}:{}  # usdt\n", only.name),
        _ => format!("{binary}:{}  # usdt, {} sites\n", sites[0].name, sites.len()),
    };
    console::print(&console::printable(&functions.iter().map(line).chain(probes.map(static_line)).collect::<String>()))
}

/// The file, and what a scenario in this folder would call it.
fn find(binary: &str) -> Result<(PathBuf, String), Problem> {
    let is_bare = !binary.contains('/');
    if Path::new(binary).is_file() || !is_bare && Path::new(binary).exists() {
        return Ok((binary.into(), if is_bare { format!("./{binary}") } else { binary.to_owned() }));
    }
    let here = Surroundings::new(Path::new("."), &Default::default(), None);
    let search = || here.find_program(binary).or_else(|| find_library(binary, Path::new("/bin/sh"), &here));
    let found = is_bare.then(search).flatten().ok_or_else(|| {
        Problem::input(format!("there is no program or library `{binary}`"))
            .help(format!("give its path, or to search the events run `runner list --events '{binary}'`"))
    })?;
    Ok((found, binary.to_owned()))
}

fn widen(glob: &str) -> String {
    if glob.starts_with('*') && glob.ends_with('*') {
        return "leave out the glob to see all".to_owned();
    }
    format!("a glob must match the whole name; try '*{}*'", glob.trim_matches('*'))
}
