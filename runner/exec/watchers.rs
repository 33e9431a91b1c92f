//! The counters and probes of one process, the workload's or a service's, and the executions that each is for.

use super::Executor;
use crate::collector::Collector;
use crate::counters::{Lookout, ServiceCounters};
use crate::format::{self, Warning};
use crate::plan::{Job, Probe};
use crate::probes::{ProbeSet, Subject};
use crate::problem::Problem;
use crate::scenario::Observe;

/// What an execution is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    Warmup,
    Timed,
    Observed,
    /// For the diagnostic at this position.
    Diagnosed(usize),
}

pub struct Watchers<'e> {
    counters: Option<Counted<'e>>,
    timed_probes: Option<ProbeSet<'e>>,
    /// The probes that get an execution of their own.
    observers: Option<ProbeSet<'e>>,
}

enum Counted<'e> {
    Workload(Lookout<'e>),
    Service(ServiceCounters<'e>),
}

impl<'e> Watchers<'e> {
    /// Those that are aimed at the service `target`, or with none at the workload.
    pub fn new(
        executor: &'e Executor<'e>,
        job: &Job,
        target: Option<&str>,
        subject: &Subject,
    ) -> Result<Self, Problem> {
        let is_aimed = |probe: &&Probe| probe.target.as_deref() == target;
        let mut timed = Vec::from_iter(job.probes.iter().filter(is_aimed));
        let mut apart = Vec::from_iter(job.observers.iter().filter(is_aimed));
        apart.retain(|probe| executor.probe_missing(probe).is_none());
        if executor.plan.schedule.observe == Observe::Together {
            timed.append(&mut apart);
        }
        let set = |probes: &[&Probe]| match &executor.prober {
            Some(Ok(prober)) if !probes.is_empty() => ProbeSet::new(prober, probes, subject.clone()).map(Some),
            _ => Ok(None),
        };
        let counters = target.map_or(&executor.counters, |name| &executor.service_counters[name]);
        let counters = counters.is_active().then(|| match target {
            Some(_) => Counted::Service(ServiceCounters::new(counters)),
            None => Counted::Workload(Lookout::new(counters)),
        });
        Ok(Self { counters, timed_probes: set(&timed)?, observers: set(&apart)? })
    }

    /// The counters come last, so that a service's leave out the work of attaching the others.
    pub fn of(&self, pass: Pass) -> Vec<&dyn Collector> {
        let counters = self.counters.iter().map(|counters| match counters {
            Counted::Workload(counters) => counters as &dyn Collector,
            Counted::Service(counters) => counters,
        });
        match pass {
            Pass::Warmup | Pass::Timed => self.timed_probes.iter().map(|set| set as _).chain(counters).collect(),
            Pass::Observed => self.observers.iter().map(|set| set as _).collect(),
            Pass::Diagnosed(_) => Vec::new(),
        }
    }

    pub fn describe(&self, variant: &mut format::Variant) {
        variant.probes.extend(self.timed_probes.iter().flat_map(ProbeSet::describe));
        variant.observers.extend(self.observers.iter().flat_map(ProbeSet::describe));
    }

    /// `label` says whose executions they watched.
    pub fn warnings(&self, label: &str) -> Vec<Warning> {
        let lost = if let Some(Counted::Workload(counters)) = &self.counters { counters.warning(label) } else { None };
        self.timed_probes.iter().chain(&self.observers).flat_map(|set| set.warnings(label)).chain(lost).collect()
    }
}
