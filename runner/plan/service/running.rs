//! A service that names a process which already runs.

use std::path::PathBuf;

use crate::plan::scope::variables;
use crate::problem::Problem;
use crate::scenario::{self, Document, Name, Origin, Text};

/// How to find the process.
#[derive(Clone, Debug)]
pub struct Running {
    pub source: PidSource,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PidSource {
    Number(i32),
    File(PathBuf),
}

/// Refuses what only a process that the runner starts can have.
pub(super) fn check_keys(name: &Name, service: &scenario::Service, document: &Document) -> Result<(), Problem> {
    const FOR_HOOKS: &str = "remove it; it would apply only to the service's `setup` and `cleanup`";
    const NEVER_STOPPED: &str = "remove it: the process is never stopped or signalled";
    let scenario::Service { restart, stop, cpus, ready, env, user, shell, setup, cleanup, .. } = service;
    let (ready, has_no_hooks) = (ready.as_ref().map(|ready| &ready.value), setup.is_none() && cleanup.is_none());
    let misplaced = [
        ("restart", restart.as_ref().map(|it| &it.origin), NEVER_STOPPED),
        ("stop", stop.signal.as_ref().map(|it| &it.origin), NEVER_STOPPED),
        ("stop", stop.timeout.as_ref().map(|it| &it.origin), NEVER_STOPPED),
        ("cpus", cpus.as_ref().and_then(|it| Some(&it.items().first()?.origin)), "pin it with `taskset -acp CPUS PID`"),
        ("ready.log", ready.and_then(|it| Some(&it.log.as_ref()?.origin)), "use `http` or `tcp`, or remove `ready`"),
        ("env", env.keys().next().map(|it| &it.origin).filter(|_| has_no_hooks), FOR_HOOKS),
        ("user", user.as_ref().map(|it| &it.origin).filter(|_| has_no_hooks), FOR_HOOKS),
        ("shell", shell.as_ref().map(|it| &it.origin).filter(|_| has_no_hooks), FOR_HOOKS),
    ];
    if let Some((key, origin, help)) = misplaced.into_iter().find_map(|(key, at, help)| Some((key, at?, help))) {
        return Err(origin.problem(format!("`{key}` is not for a process that already runs")).help(help));
    }
    if setup.is_some() {
        return Ok(());
    }
    let reads = |field: &Text, path: &str| {
        field.text.contains("port") && variables(&field.text).is_ok_and(|it| it.contains(path))
    };
    let (mut tests, path) =
        (ready.into_iter().flat_map(|it| it.http.iter().chain(&it.tcp)), format!("services.{}.port", name.text));
    let mut all = document.templates.iter().map(|(_, field)| field);
    match tests.find(|field| reads(field, "port")).or_else(|| all.find(|field| reads(field, &path))) {
        Some(field) => Err(field
            .origin
            .problem(format!("the service `{}` already runs, so it has no port from the runner", name.text))
            .help("write the port that it listens on")),
        None => Ok(()),
    }
}
