//! The servers of one case and variant: their hooks, when they start and stop, and what observes them.

mod log;
mod observed;
mod port;
mod ready;
mod service;

use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Pid;

use observed::Observed;
pub use port::Port;
pub use service::Service;

use super::process;
use super::spawn::Spawner;
use super::{Interrupt, Interrupted};
use crate::format::{Artifact, Warning};
use crate::plan;
use crate::record::{Entry, Journal};
use crate::scenario::Restart;

/// How long after a workload's failure a service's death is still taken for its cause. A script that wraps the server
/// ends a moment after it.
const DEATH_GRACE: Duration = Duration::from_millis(200);

/// They start in the order in which they are written, and stop in the reverse.
pub struct Services {
    all: Vec<Service>,
    /// How many have begun their `setup`.
    begun: usize,
    has_failed: bool,
    _ports: Vec<Port>,
}

impl Services {
    /// `position` is that of their variant in its case.
    pub fn new(planned: &[plan::Service], position: usize, ports: Vec<Port>, result_folder: &Path) -> Result<Self> {
        let numbered = planned.iter().zip(position * planned.len()..);
        let all =
            numbered.map(|(service, number)| Service::new(service, number, result_folder)).collect::<Result<_>>()?;
        Ok(Self { all, begun: 0, has_failed: false, _ports: ports })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Service> {
        self.all.iter()
    }

    pub fn get(&self, name: &str) -> Option<&Service> {
        self.iter().find(|service| service.planned.name == name)
    }

    pub fn has(&self, restart: Restart) -> bool {
        self.iter().any(|service| service.planned.restart == restart)
    }

    /// Whether one has died, or could not be started.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// For each that runs, a file that is readable once it has ended.
    pub fn ends(&self) -> Vec<BorrowedFd<'_>> {
        self.iter().filter_map(Service::end).collect()
    }

    /// The processes of those that the runner did not start.
    pub fn observed(&self) -> impl Iterator<Item = Pid> {
        self.iter().filter_map(|service| Some(service.observed.as_ref()?.process.pid))
    }

    /// Takes it for no failure if one of those has exited by now.
    pub fn excuse_exits(&mut self) {
        self.all.iter_mut().flat_map(|service| &mut service.observed).for_each(Observed::excuse_exit);
    }

    pub fn set_up(&mut self, cpus: &[usize], hooks: &mut Spawner<'_>) -> Result<()> {
        for Service { planned, surroundings, .. } in &self.all {
            self.begun += 1;
            process::run_hook("setup", &planned.setup, surroundings, cpus, &[], hooks)
                .with_context(|| label(planned))?;
        }
        Ok(())
    }

    /// Starts those that are not running. `follow` is given each process before its exec.
    pub fn start(&mut self, interrupt: &Interrupt, follow: &mut dyn FnMut(&Service, Pid) -> Result<()>) -> Result<()> {
        let started =
            self.all.iter_mut().filter(|it| it.pid().is_none()).try_for_each(|it| it.start(interrupt, follow));
        self.has_failed |= started.is_err();
        started
    }

    /// Lets a result stand only if the services have lived through the work. A death is the likelier cause of an error.
    pub fn check_alive<T>(&mut self, result: Result<T>) -> Result<T> {
        let grace = match &result {
            Err(error) if error.is::<Interrupted>() => return result,
            Err(_) if !self.has_failed => DEATH_GRACE / self.all.len().max(1) as u32,
            _ => Duration::ZERO,
        };
        let alive = self.all.iter_mut().try_for_each(|service| service.check(grace));
        self.has_failed |= alive.is_err();
        alive.and(result)
    }

    /// Stops those that each sample starts anew.
    pub fn end_round(&mut self, interrupt: &Interrupt) -> Result<()> {
        self.stop(interrupt, |service| service.restart == Restart::Round)
    }

    /// Stops them all. Then each one whose `setup` has begun gets its `cleanup`.
    pub fn clean_up(&mut self, cpus: &[usize], hooks: &mut Spawner<'_>) -> Result<()> {
        let stopped = self.stop(hooks.interrupt(), |_| true);
        self.all[..self.begun].iter().rev().fold(stopped, |result, Service { planned, surroundings, .. }| {
            let cleaned = hooks
                .interrupt()
                .deferring(|| process::run_hook("cleanup", &planned.cleanup, surroundings, cpus, &[], hooks));
            result.and(cleaned.with_context(|| label(planned)))
        })
    }

    /// Keeps each log that has something in it as an artifact.
    pub fn save_logs(&self, case: &str, variant: &str, journal: &mut Journal) -> Result<()> {
        for Service { planned, log, .. } in self.iter().filter(|service| !service.log.is_empty()) {
            let path = journal.store.put([case, variant, &planned.name], "service.log", |file| log.write_to(file))?;
            journal.add(Entry::Artifact(Artifact {
                case: case.to_owned(),
                variant: variant.to_owned(),
                name: planned.name.clone(),
                kind: "log".to_owned(),
                path,
                ..Artifact::default()
            }))?;
        }
        Ok(())
    }

    pub fn warnings(&self, label: &str) -> Vec<Warning> {
        self.iter().filter_map(|service| service.warning(label)).collect()
    }

    fn stop(&mut self, interrupt: &Interrupt, is_due: impl Fn(&plan::Service) -> bool) -> Result<()> {
        let due = self.all.iter_mut().rev().filter(|service| is_due(&service.planned));
        // After one's failure the others are still stopped in order.
        let stopped = Vec::from_iter(due.map(|service| interrupt.deferring(|| service.stop(interrupt))));
        self.has_failed |= stopped.iter().any(Result::is_err);
        stopped.into_iter().collect()
    }
}

fn label(service: &plan::Service) -> String {
    format!("the service `{}`", service.name)
}
