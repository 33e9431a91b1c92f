//! The servers that a job's workload drives.

mod running;

use std::path::{Path, PathBuf};
use std::time::Duration;

use regex::bytes::Regex;

pub use self::running::{PidSource, Running};
use super::Plan;
use super::cases::CaseVariant;
use super::command::{self, Command};
use super::counter::{self, CounterGroup};
use super::fields;
use super::schedule;
use super::scope::{Scope, Site};
use crate::format::{self, Map};
use crate::http::Url;
use crate::problem::Problem;
use crate::scenario::{self, Document, Name, Origin, Placed, Restart, Scenario, Text};

const READY_TIMEOUT: Duration = Duration::from_secs(30);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// The first service's port in a preview.
const STAND_IN_PORT: u16 = 50_731;
const MOST_SERVICES: usize = 1000;

#[derive(Clone, Debug)]
pub struct Service {
    pub name: String,
    pub process: ServiceProcess,
    /// What `{{ port }}` gave, whether or not it listens there.
    pub port: u16,
    pub env: Map<String>,
    pub cwd: PathBuf,
    pub user: Option<(String, Origin)>,
    /// The CPUs to pin it to. With none, it gets those that the workload is not pinned to.
    pub cpus: Vec<usize>,
    pub cpus_origin: Origin,
    pub setup: Vec<Command>,
    pub cleanup: Vec<Command>,
    pub ready: Option<Ready>,
    pub stop: Stop,
    pub restart: Restart,
    /// As the record keeps it, before its program is found.
    pub described: format::Service,
}

#[derive(Clone, Debug)]
pub enum ServiceProcess {
    Started(Command),
    /// It is only observed. Its service never restarts, and has no CPUs.
    Running(Running),
}

#[derive(Clone, Debug)]
pub struct Ready {
    pub test: ReadyTest,
    pub timeout: Duration,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub enum ReadyTest {
    Http(Url),
    /// `HOST:PORT`.
    Tcp(String),
    Log(Regex),
}

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Stop {
    pub signal: i32,
    pub timeout: Duration,
}

impl Service {
    /// `None` for a process that already runs.
    pub fn command(&self) -> Option<&Command> {
        if let ServiceProcess::Started(command) = &self.process { Some(command) } else { None }
    }

    /// `None` for a process that the runner starts.
    pub fn running(&self) -> Option<&Running> {
        if let ServiceProcess::Running(running) = &self.process { Some(running) } else { None }
    }
}

/// Refuses the keys that a service's kind of process has no use for.
pub fn check_keys(document: &Document) -> Result<(), Problem> {
    let is_running = |it: &scenario::Service| it.command.is_none() && (it.pid.is_some() || it.pidfile.is_some());
    let mut services = document.scenario.services.iter().filter(|(_, service)| is_running(service));
    services.try_for_each(|(name, service)| running::check_keys(name, service, document))
}

/// The counters of each service. They are the same for every variant.
pub fn counters(scenario: &Scenario, scope: &Scope<'_>) -> Result<Map<Vec<CounterGroup>>, Problem> {
    let one = |(name, service): (&Name, &scenario::Service)| {
        check_name(name)?;
        Ok((name.text.clone(), counter::groups(&service.counters, false, scope)?))
    };
    scenario.services.iter().map(one).collect()
}

/// A port for each service, for previews.
pub fn stand_in_ports(scenario: &Scenario) -> Result<Vec<u16>, Problem> {
    match scenario.services.keys().nth(MOST_SERVICES) {
        Some(name) => Err(name.origin.problem(format!("the scenario has more than {MOST_SERVICES} services"))),
        None => Ok((STAND_IN_PORT..).take(scenario.services.len()).collect()),
    }
}

fn check_name(Name { text, origin }: &Name) -> Result<(), Problem> {
    let is_word = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    if is_word && !text.starts_with(|c: char| c.is_ascii_digit()) {
        return Ok(());
    }
    let problem = origin.problem(format!("`{text}` cannot be a service's name"));
    Err(problem.help("use letters, digits, `_` and `-`, and start with no digit"))
}

impl Plan<'_> {
    /// The services of one job. `env` is the variant's.
    pub(super) fn services(
        &self,
        variant: &CaseVariant<'_>,
        env: &Map<String>,
        site: Site<'_>,
    ) -> Result<Vec<Service>, Problem> {
        let services = &self.document.scenario.services;
        let hidden = ["port", "services"].into_iter().find_map(|name| Some((name, variant.params.get(name)?)));
        if let Some((name, param)) = hidden.filter(|_| !services.is_empty()) {
            let problem = param.origin.problem(format!("with services, the runner defines `{name}` itself"));
            return Err(problem.help("give the param another name"));
        }
        let one = |((name, service), port): ((&Name, &scenario::Service), &u16)| {
            let scope = &self.templates.scope(&variant.params, Some(site)).of_service(*port);
            let shell = scope.optional(&service.shell)?.unwrap_or(false);
            let usual = if service.command.is_some() { Restart::Round } else { Restart::Never };
            let restart = scope.optional(&service.restart)?.unwrap_or(usual);
            let (cpus, cpus_origin) = schedule::cpus(&service.cpus, scope)?;
            let folder = &self.document.folder;
            let cwd = scope.optional(&service.cwd)?.map_or_else(|| folder.clone(), |cwd| folder.join(cwd));
            Ok(Service {
                name: name.text.clone(),
                process: ServiceProcess::new(name, service, &cwd, shell, scope)?,
                port: *port,
                env: fields::environment(&service.env, scope)?.into_iter().chain(env.clone()).collect(),
                cwd,
                user: fields::user(&service.user, scope)?,
                cpus,
                cpus_origin,
                setup: Command::of_hook(&service.setup, shell, scope)?,
                cleanup: Command::of_hook(&service.cleanup, shell, scope)?,
                ready: service.ready.as_ref().map(|ready| Ready::new(ready, scope)).transpose()?,
                stop: Stop {
                    signal: scope.optional(&service.stop.signal)?.map_or(libc::SIGTERM, |signal| signal.0),
                    timeout: scope.optional(&service.stop.timeout)?.unwrap_or(STOP_TIMEOUT),
                },
                restart,
                described: format::Service {
                    command: service.command.as_ref().map(command::written).unwrap_or_default(),
                    pid: None,
                    pidfile: service.pidfile.as_ref().map(|file| file.text.clone()),
                    restart: if restart == Restart::Round { "round" } else { "never" }.to_owned(),
                    binary: None,
                },
            })
        };
        services.iter().zip(site.ports).map(one).collect()
    }
}

impl ServiceProcess {
    fn new(name: &Name, keys: &scenario::Service, cwd: &Path, shell: bool, scope: &Scope<'_>) -> Result<Self, Problem> {
        let running = |source, origin: &Origin| Self::Running(Running { source, origin: origin.clone() });
        Ok(match (&keys.command, &keys.pid, &keys.pidfile) {
            (Some(command), None, None) => Self::Started(Command::new(command, shell, scope)?),
            (None, Some(pid), None) => running(PidSource::Number(scope.get(pid)?.0 as i32), &pid.origin),
            (None, None, Some(file)) => running(PidSource::File(cwd.join(scope.get(file)?)), &file.origin),
            _ => {
                let message =
                    format!("the service `{}` needs exactly one of `command`, `pid` and `pidfile`", name.text);
                let help = "`command` starts a server; the other two name a process that already runs";
                return Err(name.origin.problem(message).help(help));
            }
        })
    }
}

impl Ready {
    fn new(Placed { value: ready, origin }: &Placed<scenario::Ready>, scope: &Scope<'_>) -> Result<Self, Problem> {
        let (test, field) = match (&ready.http, &ready.tcp, &ready.log) {
            (Some(url), None, None) => {
                let parsed = Url::parse(&scope.get(url)?).map_err(|problem| problem.at(url.origin.location()))?;
                (ReadyTest::Http(parsed), url)
            }
            (None, Some(address), None) => (ReadyTest::Tcp(tcp_address(address, scope)?), address),
            (None, None, Some(pattern)) => (ReadyTest::Log(log_pattern(pattern, scope)?), pattern),
            _ => {
                let problem = origin.problem("`ready` needs exactly one test");
                return Err(problem.help("give it one of `http`, `tcp` and `log`"));
            }
        };
        let timeout = scope.optional(&ready.timeout)?.unwrap_or(READY_TIMEOUT);
        Ok(Self { test, timeout, origin: field.origin.clone() })
    }
}

fn tcp_address(field: &Text, scope: &Scope<'_>) -> Result<String, Problem> {
    let text = scope.get(field)?;
    let (host, port) = text.trim().rsplit_once(':').unwrap_or(("", text.trim()));
    if !matches!(port.parse::<u16>(), Ok(1..)) || host.contains(['/', ' ']) {
        let problem = field.origin.problem(format!("`{text}` is not an address"));
        return Err(problem.help("write `127.0.0.1:{{ port }}`, or only the port"));
    }
    Ok(format!("{}:{port}", if host.is_empty() { "127.0.0.1" } else { host }))
}

fn log_pattern(field: &Text, scope: &Scope<'_>) -> Result<Regex, Problem> {
    let regex = fields::regex(field, scope, Regex::new)?;
    if regex.is_match(b"") {
        return Err(field.origin.problem("the pattern matches any line").help("write what it prints once it listens"));
    }
    Ok(regex)
}
