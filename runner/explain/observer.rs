//! Traces one process of a variant. The workload's observer finishes last, and joins the services' threads to its own.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use rustix::process::Pid;

use super::code::Owners;
use super::observed::Observed;
use super::site::{self, Site};
use super::{harness, path};
use crate::format::{CPU_TIME, CauseKind, Observation, SEC_PER_OP, Sample};
use crate::instrument::{Additions, Attached, Binding, Collector, Execution};
use crate::problem::Problem;
use crate::profile::runtimes::Runtimes;
use crate::profile::timeline::Thread;
use crate::profile::{Sampler, Trace, Tracer};

/// The frequency is chosen to give an execution this many samples, within bounds that keep the sampling cheap.
const SAMPLES_WANTED: f64 = 1000.0;
const FREQUENCIES: [f64; 2] = [200.0, 4000.0];

pub struct Observer {
    tracer: Option<Tracer>,
    program: PathBuf,
    is_of_service: bool,
    parts: Rc<RefCell<Vec<Part>>>,
    note: Option<String>,
    metric: Cell<&'static str>,
    observed: RefCell<Observed>,
}

/// One execution of one process tree.
#[derive(Default)]
pub struct Part {
    threads: HashMap<u32, Thread>,
    sites: Vec<Site>,
    notes: Vec<String>,
    /// A runtime ran code whose functions have no names.
    lacks_names: bool,
}

impl Observer {
    pub fn new(
        sampler: Option<Sampler>,
        note: Option<String>,
        parts: Rc<RefCell<Vec<Part>>>,
        binding: &Binding<'_, '_>,
    ) -> Self {
        let program = &binding.target.program;
        Self {
            tracer: sampler.map(|sampler| Tracer::new(sampler, Runtimes::new(binding))),
            program: program.canonicalize().unwrap_or_else(|_| program.clone()),
            is_of_service: binding.service.is_some(),
            parts,
            note,
            metric: Cell::default(),
            observed: RefCell::default(),
        }
    }

    fn part(&self, trace: Trace) -> Part {
        let sites = site::all(&trace, &Owners::new(&self.program, &trace.calls), self.metric.get() == SEC_PER_OP);
        let lost =
            (trace.lost > 0).then_some("the kernel dropped some samples; leave the runner a CPU with `run.cpus`");
        let cut = trace.timeline.is_cut.then_some("an execution had too many waits to follow to its end; shorten it");
        let lacks_names = !trace.advice.is_empty();
        let notes = lost.into_iter().chain(cut).map(str::to_owned).chain(trace.advice).collect();
        Part { threads: trace.timeline.threads, sites, notes, lacks_names }
    }

    fn add(&self, mut whole: Part, pid: Pid, execution: &Execution) {
        let (metric, services, observed) = (self.metric.get(), self.parts.take(), &mut *self.observed.borrow_mut());
        let (mut spent, mut total) = if metric == CPU_TIME {
            (path::on_cpu(&whole.threads), execution.cpu_time)
        } else {
            services.into_iter().for_each(|part| whole.join(part));
            let stacks = whole.sites.iter().map(|site| &site.frames[..]);
            let worker = (metric == SEC_PER_OP).then(|| harness::worker(&whole.threads, stacks)).flatten();
            let last = worker.unwrap_or(pid.as_raw_pid() as u32);
            (path::critical(&whole.threads, &whole.sites, last), execution.wall_time)
        };
        // A harness's own work is no part of an operation.
        if metric == SEC_PER_OP {
            spent.at.retain(|(_, site, waiter), _| !whole.sites[waiter.unwrap_or(*site) as usize].frames.is_empty());
            // Code with no names may be the benchmark itself, and then the user's functions are no shares of it.
            if whole.lacks_names && spent.at.values().sum::<f64>() / 1e9 < (total - spent.displaced / 1e9) / 2.0 {
                spent.at.clear();
            }
            spent.waiting = spent.at.iter().filter(|((kind, ..), _)| *kind == CauseKind::Wait).map(|(_, it)| it).sum();
            (total, spent.displaced) = (spent.at.values().sum::<f64>() / 1e9, 0.0);
        }
        observed.add(&spent, &whole.sites, total);
        observed.notes.extend(whole.notes);
    }
}

impl Part {
    fn join(&mut self, mut other: Self) {
        let offset = self.sites.len() as u32;
        for thread in other.threads.values_mut() {
            thread.ticks.iter_mut().for_each(|tick| tick.stack += offset);
            thread.waits.iter_mut().flat_map(|wait| &mut wait.stack).for_each(|stack| *stack += offset);
        }
        self.threads.extend(other.threads);
        self.sites.append(&mut other.sites);
        self.notes.append(&mut other.notes);
    }
}

impl Collector for Observer {
    fn is_due(&self, _: &mut Sample) -> bool {
        self.tracer.is_some()
    }

    fn focus(&self, metric: &'static str, seconds: f64) {
        self.metric.set(metric);
        self.observed.take();
        self.parts.take();
        let frequency = (SAMPLES_WANTED / seconds).clamp(FREQUENCIES[0], FREQUENCIES[1]);
        self.tracer.iter().for_each(|tracer| tracer.set_frequency(frequency as u64));
    }

    fn additions(&self) -> Option<Additions<'_>> {
        Some(self.tracer.as_ref()?.runtimes.additions())
    }

    fn withdraw_additions(&self) -> bool {
        self.tracer.as_ref().is_some_and(|tracer| tracer.runtimes.withdraw())
    }

    fn attach(&self, pid: Pid) -> Result<Box<dyn Attached + '_>> {
        let tracer = self.tracer.as_ref().ok_or_else(|| Problem::run("nothing can be sampled"))?;
        let tracing = tracer.start(pid, self.is_of_service)?;
        Ok(Box::new(move |execution: &Execution, _: &mut Sample| {
            let part = self.part(tracing.finish()?);
            if self.is_of_service {
                self.parts.borrow_mut().push(part)
            } else {
                self.add(part, pid, execution)
            }
            Ok(())
        }))
    }

    fn observe(&self, observation: &mut Observation) {
        if !self.is_of_service {
            self.observed.borrow().fill_in(observation);
            observation.notes.extend(self.note.clone());
        }
    }
}
