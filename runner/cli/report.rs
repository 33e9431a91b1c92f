//! `runner report`, and the reports and checks that every measuring command ends in.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::gate::Gate;
use super::warnings::warn;
use super::{Exit, console, fail};
use crate::format::{Analysis, Profile, Record, Status, Terminal, WarningKind};
use crate::host::release_free_memory;
use crate::problem::Problem;
use crate::report::output::{Destination, Writer};
use crate::report::{Limits, Report, Results, Spec};
use crate::{analysis, diagnostics, record, units};

#[derive(clap::Args)]
pub struct Args {
    /// The result folder of a run, or the record.json in it
    #[arg(value_name = "DIR")]
    record: PathBuf,
    /// Have the verdict and checks with no metric go by this metric
    #[arg(long, value_name = "METRIC")]
    main_metric: Option<String>,
    #[command(flatten)]
    render: RenderArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Report")]
pub struct RenderArgs {
    /// table (the default), overhead, markdown, html, csv, gobench, junit, flamegraph, json, or a .wasm file
    #[arg(long, value_name = "PLUGIN")]
    plugin: Option<String>,
    /// A template in place of the plugin's own; with no plugin, it is given the whole request
    #[arg(long, value_name = "FILE")]
    template: Option<PathBuf>,
    /// An option for the plugin or the template; may be repeated
    #[arg(long = "option", value_name = "K=V", value_parser = option)]
    options: Vec<(String, Value)>,
    /// Write the report to this file, from the current folder, instead of standard output
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    limits: LimitArgs,
}

#[derive(clap::Args)]
pub struct LimitArgs {
    /// How long a plugin or a template may run [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    plugin_timeout: Option<Duration>,
    /// How much memory a plugin or a template may use [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    plugin_memory: Option<u64>,
}

/// Only renders: the checks had their say when the record was made.
pub fn run(args: &Args) -> Result<Exit> {
    let mut record = record::load(&args.record)?;
    if let Some(name) = &args.main_metric {
        analysis::set_main_metric(&mut record, name)?;
    }
    let folder = record::folder_of(&args.record);
    let (reports, profiles) = (args.render.load()?, &mut diagnostics::profiles(&mut record, folder));
    let setting = Setting { folder: Some(folder), skips_checks: true, ..Setting::default() };
    publish(&reports, &mut record, profiles, setting).show()
}

/// What is left to print once the files are written and the warnings are out. It comes last, where the eye lands.
#[derive(Default)]
#[must_use]
pub struct Screen {
    reports: Vec<String>,
    gate: Option<Gate>,
    exit: Exit,
}

impl Screen {
    pub(super) fn show(self) -> Result<Exit> {
        self.show_with(|| Exit::Done)
    }

    /// `more` prints between the reports and the line of the gate.
    pub(super) fn show_with(self, more: impl FnOnce() -> Exit) -> Result<Exit> {
        let printed = self.reports.iter().zip(0..).try_for_each(|(text, at)| {
            if at == 0 {
                console::end_paragraph()
            } else {
                console::print("\n")?
            };
            console::print(text)
        });
        let exit = self.exit.max(more()).max(self.gate.map_or(Exit::Done, Gate::announce));
        printed.map(|()| exit)
    }
}

/// Where the reports of a record go, and what becomes of it.
#[derive(Clone, Copy, Default)]
pub struct Setting<'a> {
    pub folder: Option<&'a Path>,
    /// The kinds of warning that were printed before the run, and are not printed again.
    pub printed: &'a [WarningKind],
    /// The record is needed after its reports. Otherwise the last of them empties it.
    pub keeps_record: bool,
    /// The reports show the checks, but those do not decide the exit code.
    pub skips_checks: bool,
}

/// Analyzes a record and renders it.
pub fn publish(reports: &[Report], record: &mut Record, profiles: &mut Vec<Profile>, setting: Setting<'_>) -> Screen {
    let analysis = &mut analysis::analyze(record);
    render(reports, record, analysis, profiles, setting)
}

/// Prints the warnings, applies the checks if the record is complete, and writes the reports that are files.
pub fn render(
    reports: &[Report],
    record: &mut Record,
    analysis: &mut Analysis,
    profiles: &mut Vec<Profile>,
    Setting { folder, printed, keeps_record, skips_checks }: Setting<'_>,
) -> Screen {
    warn(record.warnings.iter().filter(|warning| !printed.contains(&warning.kind)).chain(&analysis.warnings));
    let mut screen = Screen::default();
    if !skips_checks && record.status == Status::Complete && record.shard.is_none() {
        // The analysis keeps the message alone, without its advice.
        match analysis.checks_error.as_ref().and_then(|_| analysis::validate_checks(record).err()) {
            Some(problem) => screen.exit = fail(&problem.into()),
            None => screen.gate = Gate::apply(analysis, record.run.strict),
        }
    }
    if keeps_record || reports.len() > 1 {
        release_free_memory();
    }
    let mut writer = Writer::new(folder).reserve(reports.iter().map(Report::destination));
    for (report, left) in reports.iter().zip((0..reports.len()).rev()) {
        let mut results = Results { record, analysis, profiles, is_last_use: left == 0 && !keeps_record };
        let outcome = report.render(&mut results, terminal()).and_then(|rendered| {
            let written = writer.write(report.destination(), &rendered);
            screen.reports.extend((*report.destination() == Destination::Stdout).then_some(rendered.text));
            written
        });
        if let Err(error) = outcome {
            screen.exit = screen.exit.max(fail(&error));
        }
    }
    for path in writer.written() {
        console::note(&format!("wrote {}", path.display()));
    }
    screen
}

fn terminal() -> Terminal {
    let stdout = std::io::stdout();
    Terminal {
        color: anstream::AutoStream::choice(&stdout) != anstream::ColorChoice::Never,
        width: console::width(&stdout),
    }
}

impl RenderArgs {
    /// The one report that the flags describe.
    pub fn load(&self) -> Result<Vec<Report>> {
        let spec = Spec {
            plugin: self.plugin.clone(),
            template: self.template.clone(),
            options: self.options.iter().cloned().collect(),
            ..Spec::default()
        };
        let report = Report::load(&spec, self.limits())?;
        Ok(vec![match self.output.as_deref().filter(|path| *path != Path::new("-")) {
            Some(path) if path.is_dir() => {
                let message = format!("--output {} is a folder", path.display());
                return Err(Problem::input(message).help("name a file for the report").into());
            }
            Some(path) => report.redirect(path),
            None => report,
        }])
    }

    /// The file of `--output`.
    pub fn output(&self) -> Option<&Path> {
        self.output.as_deref()
    }

    /// Whether the flags leave the choice of reports to the scenario.
    pub fn is_empty(&self) -> bool {
        self.plugin.is_none() && self.template.is_none() && self.options.is_empty() && self.output.is_none()
    }

    pub fn limits(&self) -> Limits {
        self.limits.limits()
    }
}

impl LimitArgs {
    pub fn limits(&self) -> Limits {
        let usual = Limits::default();
        let (time, memory) = (self.plugin_timeout.unwrap_or(usual.time), self.plugin_memory.unwrap_or(usual.memory));
        Limits { time, memory, ..usual }
    }
}

pub fn option(text: &str) -> Result<(String, Value), String> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), units::typed(value))),
        _ => Err("write it as NAME=VALUE".into()),
    }
}
