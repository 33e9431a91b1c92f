//! Counts events over a service's threads and children, during each execution of the workload that drives it.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Pid;

use super::Counters;
use super::counting::{Counting, Readings, covers};
use crate::format::Sample;
use crate::host::tasks;
use crate::instrument::{Attached, Collector, Execution};

/// A running thread's CPU time is brought up to date at each tick, so this much from before a window can show in it.
const LONGEST_TICK: f64 = 0.01;
/// The scheduler and the counters draw the line of a context switch a little apart.
const JUST_WOKEN: f64 = 50e-6;

/// The counters run from the service's exec, since only what is forked later inherits them. An execution's share is
/// the difference of two readings.
pub(super) struct ServiceCounters<'c> {
    counters: &'c Counters,
    counting: RefCell<Option<Counting<'c>>>,
}

struct Window<'a, 'c> {
    of: &'a ServiceCounters<'c>,
    before: Readings,
    cpu_times: Vec<(Pid, Duration)>,
}

impl<'c> ServiceCounters<'c> {
    pub fn new(counters: &'c Counters) -> Self {
        Self { counters, counting: RefCell::default() }
    }

    fn with<T>(&self, work: impl FnOnce(&mut Counting<'c>) -> Result<T>) -> Result<T> {
        work(self.counting.borrow_mut().as_mut().context("the service was started without its counters")?)
    }
}

impl Collector for ServiceCounters<'_> {
    fn follow(&self, pid: Pid) -> Result<()> {
        self.counting.replace(Some(Counting::start(&self.counters.groups, &self.counters.derived, pid)?));
        Ok(())
    }

    fn attach(&self, pid: Pid) -> Result<Box<dyn Attached + '_>> {
        let processes = tasks::of_service(pid);
        let before = self.with(Counting::read)?;
        let cpu_times = processes.into_iter().filter_map(|pid| Some((pid, tasks::cpu_time(pid)?))).collect();
        Ok(Box::new(Window { of: self, before, cpu_times }))
    }
}

impl Attached for Window<'_, '_> {
    fn finish(self: Box<Self>, _: &Execution, sample: &mut Sample) -> Result<()> {
        let spent = self.cpu_times.iter().filter_map(|(pid, before)| tasks::cpu_time(*pid)?.checked_sub(*before));
        let cpu_time = spent.sum::<Duration>().as_secs_f64();
        let was_attached = |covered| cpu_time < JUST_WOKEN || covers(covered, cpu_time - LONGEST_TICK);
        let mut own = Sample::default();
        self.of.with(|counting| {
            let during = counting.read()?.since(&self.before);
            counting.add_to(&mut own, &during, was_attached);
            Ok(())
        })?;
        let named = |name: String| self.of.counters.named(&name);
        sample.metrics.extend(own.metrics.into_iter().map(|(name, value)| (named(name), value)));
        sample.missing.extend(own.missing.into_iter().map(|(name, why)| (named(name), why)));
        sample.running.extend(own.running.into_iter().map(|(name, share)| (named(name), share)));
        Ok(())
    }
}
