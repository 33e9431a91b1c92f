//! Collects the diagnostics that the runner counts itself: system calls, and a heap with no source.

use std::cell::RefCell;

use anyhow::Result;
use rustix::process::Pid;

use super::parts::{Collected, Parts};
use super::sum::Part;
use crate::format::{Artifact, Sample, Warning};
use crate::heap::{Allocations, Tracker, Tracking};
use crate::host::tasks;
use crate::http::Error;
use crate::instrument::{Additions, Attached, Binding, Collector, Execution};
use crate::plan::Diagnostic;
use crate::problem::Problem;
use crate::profile::pprof::Profile;
use crate::record::Journal;
use crate::syscalls::{self, Counter, Counting};

pub struct Native<'d> {
    diagnostic: &'d Diagnostic,
    means: Means<'d>,
    parts: RefCell<Parts<'d>>,
}

pub enum Means<'d> {
    Syscalls(&'d Counter),
    /// The error is the reason that the workload's allocations cannot be seen.
    Heap(Result<Box<Tracker>, Problem>),
}

impl<'d> Native<'d> {
    pub fn new(diagnostic: &'d Diagnostic, means: Means<'d>, artifact: Artifact, binding: &Binding<'d, '_>) -> Self {
        Self { diagnostic, means, parts: RefCell::new(Parts::new(diagnostic, artifact, binding.result_folder)) }
    }

    fn add(&self, profile: Result<Profile, Problem>, sample: &mut Sample) {
        let collected = profile.map(|profile| Collected::Profile(Part { profile, processes: None }.into(), None));
        self.parts.borrow_mut().add(collected.map_err(Error::Failed), sample);
    }

    fn add_heap(&self, allocations: Result<Allocations, Problem>, sample: &mut Sample) {
        match &allocations {
            Ok(Allocations { count, bytes, .. }) => {
                let names = self.diagnostic.heap_metrics().map(|(name, _)| name);
                sample.metrics.extend(names.zip([*count as f64, *bytes as f64]));
            }
            Err(why) => self.miss_metrics(&why.message, sample),
        }
        self.add(allocations.and_then(|it| it.profile), sample);
    }

    fn miss_metrics(&self, why: &str, sample: &mut Sample) {
        sample.missing.extend(self.diagnostic.heap_metrics().map(|(name, _)| (name, why.to_owned())));
    }
}

impl Collector for Native<'_> {
    fn is_due(&self, sample: &mut Sample) -> bool {
        if let Means::Heap(Err(why)) = &self.means {
            self.add_heap(Err(why.clone()), sample);
            return false;
        }
        let is_due = self.parts.borrow().is_due(sample);
        if let Some(why) = sample.missing.get(&self.diagnostic.name).filter(|_| !is_due).cloned() {
            self.miss_metrics(&why, sample);
        }
        is_due
    }

    fn additions(&self) -> Option<Additions<'_>> {
        if let Means::Heap(Ok(tracker)) = &self.means { Some(tracker.additions()) } else { None }
    }

    /// A failure to begin does not stop the execution, which may be the timed one.
    fn attach(&self, pid: Pid) -> Result<Box<dyn Attached + '_>> {
        Ok(match &self.means {
            Means::Syscalls(counter) => {
                let counting = match self.diagnostic.target {
                    Some(_) => counter.attach_running(|| tasks::of_service(pid)),
                    None => counter.attach(pid),
                };
                Box::new(Calls { native: self, counting })
            }
            Means::Heap(tracker) => {
                let tracking = tracker.as_ref().map_err(Problem::clone).and_then(|tracker| tracker.attach(pid));
                Box::new(move |_: &Execution, sample: &mut Sample| {
                    self.add_heap(tracking.and_then(Tracking::finish), sample);
                    Ok(())
                })
            }
        })
    }

    fn commit(&self, journal: &mut Journal) -> Result<()> {
        self.parts.borrow_mut().commit(journal)
    }

    fn reset(&self) {
        self.parts.borrow_mut().reset();
    }

    fn conclude(&self, journal: &mut Journal, label: &str, warnings: &mut Vec<Warning>) -> Result<()> {
        self.parts.borrow_mut().conclude(journal, label, warnings)
    }
}

/// The system calls of one execution. The error is the reason that they are missing.
struct Calls<'a, 'd> {
    native: &'a Native<'d>,
    counting: Result<Counting<'a>, Problem>,
}

impl<'a> Calls<'a, '_> {
    fn step(&mut self, step: fn(&Counting<'a>) -> Result<(), Problem>) {
        if let Ok(Err(why)) = self.counting.as_ref().map(step) {
            self.counting = Err(why);
        }
    }
}

impl Attached for Calls<'_, '_> {
    fn start(&mut self) -> Result<()> {
        if self.native.diagnostic.target.is_some() {
            self.step(Counting::restart);
        }
        Ok(())
    }

    fn stop(&mut self) {
        self.step(Counting::stop);
    }

    fn finish(self: Box<Self>, _: &Execution, sample: &mut Sample) -> Result<()> {
        self.native.add(self.counting.and_then(Counting::finish).map(|calls| syscalls::to_pprof(&calls)), sample);
        Ok(())
    }
}
