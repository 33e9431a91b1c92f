//! Counts events over a service's threads and children, during each execution of the workload that drives it.

use std::cell::{RefCell, RefMut};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Pid;

use super::Counters;
use super::counting::{Counting, covers};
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

impl<'c> ServiceCounters<'c> {
    pub fn new(counters: &'c Counters) -> Self {
        Self { counters, counting: RefCell::default() }
    }

    fn counting(&self) -> Result<RefMut<'_, Counting<'c>>> {
        let counting = RefMut::filter_map(self.counting.borrow_mut(), Option::as_mut);
        counting.ok().context("the service was started without its counters")
    }
}

impl Collector for ServiceCounters<'_> {
    fn follow(&self, pid: Pid) -> Result<()> {
        self.counting.replace(Some(Counting::start(&self.counters.groups, &self.counters.derived, pid)?));
        Ok(())
    }

    fn attach(&self, pid: Pid) -> Result<Box<dyn Attached + '_>> {
        let processes = tasks::of_service(pid);
        let before = self.counting()?.read()?;
        let cpu_times = Vec::from_iter(processes.into_iter().filter_map(|pid| Some((pid, tasks::cpu_time(pid)?))));
        Ok(Box::new(move |_: &Execution, sample: &mut Sample| {
            let spent = cpu_times.iter().filter_map(|(pid, before)| tasks::cpu_time(*pid)?.checked_sub(*before));
            let cpu_time = spent.sum::<Duration>().as_secs_f64();
            let was_attached = |covered| cpu_time < JUST_WOKEN || covers(covered, cpu_time - LONGEST_TICK);
            let (during, mut own) = (self.counting()?.read()?.since(&before), Sample::default());
            self.counting()?.add_to(&mut own, &during, was_attached);
            let named = |name: String| self.counters.named(&name);
            sample.metrics.extend(own.metrics.into_iter().map(|(name, value)| (named(name), value)));
            sample.missing.extend(own.missing.into_iter().map(|(name, why)| (named(name), why)));
            sample.running.extend(own.running.into_iter().map(|(name, share)| (named(name), share)));
            Ok(())
        }))
    }
}
