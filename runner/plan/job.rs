//! One case and variant with every template filled in.

use std::path::{Path, PathBuf};
use std::time::Duration;

use regex::{Regex, RegexBuilder};

use super::Plan;
use super::builtin::Builtin;
use super::cases::{Case, CaseVariant};
use super::command::Command;
use super::diagnostic::Diagnostic;
use super::fields::{self, environment, user};
use super::parser::{self, ParserSpec};
use super::probe::Probe;
use super::schedule::either;
use super::scope::{Scope, Site};
use super::service::Service;
use super::source::DiagnosticSource;
use crate::format::{Map, Metric};
use crate::problem::Problem;
use crate::scenario::{LongParse, OnFailure, Origin, OutputFormat, Short, Stderr, Stdout, Workload};

/// All that it takes to run one variant of one case.
#[derive(Debug)]
pub struct Job {
    pub work: Work,
    pub env: Map<String>,
    pub cwd: PathBuf,
    pub stdin: Option<PathBuf>,
    pub stdout: Stdout,
    pub stderr: Stderr,
    pub user: Option<(String, Origin)>,
    pub hooks: Hooks,
    pub exit_codes: Vec<i32>,
    pub timeout: Option<Duration>,
    pub on_failure: OnFailure,
    pub ops: Option<u64>,
    pub parse: Option<Parse>,
    /// The file or folder that `parse` reads in place of standard output.
    pub results_file: Option<PathBuf>,
    /// The variant's own probes, which are part of what is timed.
    pub probes: Vec<Probe>,
    /// The top-level probes.
    pub observers: Vec<Probe>,
    pub services: Vec<Service>,
    /// The source of each diagnostic that has one, by the diagnostic's name.
    pub sources: Map<DiagnosticSource>,
    /// Whether its command and hooks run with a shell.
    pub shell: bool,
}

#[derive(Debug)]
pub enum Work {
    Command(Command),
    Builtin(Builtin),
}

#[derive(Debug)]
pub struct Hooks {
    pub setup: Vec<Command>,
    pub prepare: Vec<Command>,
    pub conclude: Vec<Command>,
    pub cleanup: Vec<Command>,
}

/// How to read metrics from standard output.
#[derive(Debug)]
pub enum Parse {
    Gobench,
    Json,
    Regex(Map<Regex>),
    Plugin(ParserSpec),
}

impl Job {
    /// The metrics that its own probes and the top-level ones add.
    pub fn probe_metrics(&self) -> Map<Metric> {
        self.probes.iter().chain(&self.observers).flat_map(Probe::metrics).collect()
    }

    /// The service that a diagnostic observes: the one that it names, or whose port it fetches from.
    pub fn target_of(&self, diagnostic: &Diagnostic) -> Option<&Service> {
        let port = if let Some(DiagnosticSource::Http(url)) = self.sources.get(&diagnostic.name) {
            url.local_port()
        } else {
            None
        };
        self.services.iter().find(|service| match &diagnostic.target {
            Some(name) => *name == service.name,
            None => port == Some(service.port),
        })
    }
}

impl Plan<'_> {
    /// Whether a case runs a suite of benchmarks, going by its first variant. A user's parser is taken to find some.
    pub fn prints_benchmarks(&self, case: &Case<'_>) -> Result<bool, Problem> {
        let format = match &case.workload.parse {
            Some(Short::Scalar(format) | Short::Long(LongParse { format: Some(format), .. }, _)) => format,
            Some(Short::Long(long, _)) => return Ok(long.plugin.is_some()),
            None => return Ok(false),
        };
        let scope = self.templates.scope(&case.variants[0].params, Some(self.stand_in_site()));
        Ok(matches!(scope.get(format)?, OutputFormat::Gobench | OutputFormat::Harness(_)))
    }

    /// Whether a case has `same-output`, and variants to compare.
    pub fn compares_output(&self, case: &Case<'_>) -> Result<bool, Problem> {
        Ok(self.wants_same_output(case)? && case.variants.len() > 1)
    }

    pub(super) fn wants_same_output(&self, case: &Case<'_>) -> Result<bool, Problem> {
        let Some(field) = &case.workload.same_output else { return Ok(false) };
        let is_wanted = self.templates.scope(&case.params, None).get(field)?;
        if is_wanted && case.workload.builtin.is_some() {
            return Err(field.origin.problem("a built-in has no output to compare").help("remove `same-output`"));
        }
        Ok(is_wanted)
    }

    /// Fills in a variant's templates, now that its scratch folder and its ports are known.
    pub fn bind(&self, case: &Case<'_>, variant: &CaseVariant<'_>, site: Site<'_>) -> Result<Job, Problem> {
        let scope = &self.templates.scope(&variant.params, Some(site));
        let workload = case.workload;
        let shell = scope.optional(&workload.shell)?.unwrap_or(false);
        let work = work(case, variant, shell, scope)?;
        let (mut own_env, mut probes) = (Map::new(), Vec::new());
        if let Some(variant) = variant.variant {
            own_env = environment(&variant.env, scope)?;
            probes = Probe::all(&variant.probes, scope)?;
            probes.iter_mut().for_each(|probe| probe.required = true);
        }
        let observers = Probe::all(&self.document.scenario.probes, scope)?;
        if let Some(probe) = probes.iter().find(|probe| observers.iter().any(|other| other.name == probe.name)) {
            let problem = probe.origin.problem(format!("a top-level probe is also named `{}`", probe.name));
            return Err(problem.help("rename one of them"));
        }
        Probe::check_limits(&probes, &observers, self.schedule.observe)?;
        for probe in probes.iter().chain(&observers) {
            if let Some((name, _)) = probe.metrics().find(|(name, _)| self.metrics.is_measured(name)) {
                return Err(probe.origin.problem(format!("a counter is also named `{name}`")).help("rename the probe"));
            }
        }
        let folder = &self.document.folder;
        let cwd = scope.optional(&workload.cwd)?.map_or_else(|| folder.clone(), |cwd| folder.join(cwd));
        let stdin = scope.optional(&workload.stdin)?.map(|file| cwd.join(file));
        let results_file = parser::file(workload, &cwd, scope)?;
        let [setup, prepare, conclude, cleanup] = case.hooks(variant).map(|hook| Command::of_hook(hook, shell, scope));
        let on_failure = either(&workload.run.on_failure, &self.document.scenario.run.on_failure, scope)?;
        Ok(Job {
            services: self.services(variant, &own_env, site)?,
            env: environment(&workload.env, scope)?.into_iter().chain(own_env).collect(),
            stdout: stdout(workload, &cwd, stdin.as_deref(), results_file.is_some(), scope)?,
            stderr: scope.optional(&workload.stderr)?.unwrap_or(Stderr::Pipe),
            stdin,
            cwd,
            user: user(&workload.user, scope)?,
            hooks: Hooks { setup: setup?, prepare: prepare?, conclude: conclude?, cleanup: cleanup? },
            exit_codes: exit_codes(workload, scope)?,
            timeout: either(&workload.run.timeout, &self.document.scenario.run.timeout, scope)?,
            on_failure: self.schedule.forced_on_failure.or(on_failure).unwrap_or(OnFailure::Stop),
            ops: match &work {
                Work::Builtin(Builtin::Idle { .. }) => None,
                Work::Builtin(builtin) => Some(builtin.ops()),
                Work::Command(_) => scope.optional(&workload.ops)?.map(|ops| ops.0),
            },
            parse: parse(self, workload, scope)?,
            results_file,
            sources: self.sources(matches!(work, Work::Builtin(_)), site.tmp, || {
                self.templates.scope(&variant.params, Some(site))
            })?,
            shell,
            work,
            probes,
            observers,
        })
    }
}

fn work(case: &Case<'_>, variant: &CaseVariant<'_>, shell: bool, scope: &Scope<'_>) -> Result<Work, Problem> {
    let workload = case.workload;
    let wrong =
        |why: &str| case.workload_name.origin.problem(format!("the workload `{}` {why}", case.workload_name.text));
    if workload.command.is_some() && workload.builtin.is_some() {
        return Err(wrong("has both `command` and `builtin`").help("keep one"));
    }
    let own_command = variant.variant.and_then(|variant| variant.command.as_ref());
    let with: Vec<_> = workload.with.iter().chain(variant.variant.iter().flat_map(|variant| &variant.with)).collect();
    match (own_command.or(workload.command.as_ref()), &workload.builtin) {
        (Some(_), Some(_)) => Err(wrong(&format!("is a built-in, but the variant `{}` has a `command`", variant.name))
            .help("a built-in times only its inner loop, so give the command a workload of its own")),
        (Some(command), None) => match with.first() {
            Some((key, _)) => Err(key
                .origin
                .problem(format!("`with` is for a built-in, and `{}` runs a command", case.workload_name.text))
                .help("pass values to a command through `params`")),
            None => Command::new(command, shell, scope).map(Work::Command),
        },
        (None, Some(_)) if workload.ops.is_some() || workload.parse.is_some() || workload.exit_codes.is_some() => {
            Err(wrong("is a built-in, which reports for itself").help("remove `ops`, `parse` and `exit-codes`"))
        }
        (None, Some(name)) => Builtin::new(name, &with, scope).map(Work::Builtin),
        (None, None) => Err(wrong(&format!("has nothing to run in the variant `{}`", variant.name))
            .help("give the workload a `command` or a `builtin`, or give every variant a `command`")),
    }
}

fn stdout(
    workload: &Workload,
    cwd: &Path,
    stdin: Option<&Path>,
    parses_file: bool,
    scope: &Scope<'_>,
) -> Result<Stdout, Problem> {
    let is_parsed = workload.parse.is_some() && !parses_file || workload.builtin.is_some();
    let (stdout, origin) = match &workload.stdout {
        None => return Ok(if is_parsed { Stdout::Pipe } else { Stdout::Discard }),
        Some(Short::Scalar(mode)) => (scope.get(mode)?, &mode.origin),
        Some(Short::Long(long, _)) => (Stdout::File(cwd.join(scope.get(&long.file)?)), &long.file.origin),
    };
    match stdout {
        _ if workload.builtin.is_some() => Err(origin.problem("a built-in has no output").help("remove `stdout`")),
        Stdout::Discard | Stdout::Pipe if is_parsed => Ok(Stdout::Pipe),
        _ if is_parsed => Err(origin
            .problem("`parse` reads standard output through a pipe, so it can go nowhere else")
            .help("remove `stdout`; to keep a copy, set `shell: true` and add `| tee FILE`")),
        Stdout::File(file) if file == cwd => Err(origin.problem("the file has no name").help("write `{file: PATH}`")),
        Stdout::File(file) if Some(&*file) == stdin && !file.starts_with("/dev") => Err(origin
            .problem("this file is also `stdin`, and would be emptied before it is read")
            .help("name another")),
        stdout => Ok(stdout),
    }
}

fn exit_codes(workload: &Workload, scope: &Scope<'_>) -> Result<Vec<i32>, Problem> {
    match &workload.exit_codes {
        None => Ok(vec![0]),
        Some(Short::Long(codes, origin)) if codes.is_empty() => {
            Err(origin.problem("no exit code would count as success").help("list at least one, such as `[0, 1]`"))
        }
        Some(codes) => codes.items().iter().map(|code| Ok(scope.get(code)?.0 as i32)).collect(),
    }
}

fn parse(plan: &Plan<'_>, workload: &Workload, scope: &Scope<'_>) -> Result<Option<Parse>, Problem> {
    if let Some(Short::Long(long, origin)) = &workload.parse {
        parser::vet(long, origin)?;
    }
    let patterns = match &workload.parse {
        None => return Ok(None),
        Some(Short::Scalar(format) | Short::Long(LongParse { format: Some(format), .. }, _)) => {
            return Ok(Some(match scope.get(format)? {
                OutputFormat::Gobench => Parse::Gobench,
                OutputFormat::Json => Parse::Json,
                OutputFormat::Harness(format) => Parse::Plugin(ParserSpec::built_in(format)),
            }));
        }
        Some(Short::Long(LongParse { regex: Some(patterns), .. }, origin)) if patterns.is_empty() => {
            return Err(origin.problem("there are no patterns").help("write `regex: {NAME: PATTERN}`"));
        }
        Some(Short::Long(LongParse { regex: Some(patterns), .. }, _)) => patterns,
        Some(Short::Long(long, _)) => {
            return Ok(ParserSpec::of_plugin(long, plan.document.pack.as_deref(), &plan.scope())?.map(Parse::Plugin));
        }
    };
    let mut compiled = Map::new();
    for (name, pattern) in patterns {
        let regex = fields::regex(pattern, scope, |text| RegexBuilder::new(text).multi_line(true).crlf(true).build())?;
        if regex.captures_len() < 2 {
            let problem = pattern.origin.problem("the pattern has no group");
            return Err(problem.help(r"put parentheses around the number, as in 'took ([\d.]+) ms'"));
        }
        compiled.insert(name.text.clone(), regex);
    }
    Ok(Some(Parse::Regex(compiled)))
}
