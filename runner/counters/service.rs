//! Counts events over a service's threads and children, during each execution of the workload that drives it.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Pid;

use super::counting::{Counting, Readings, covers};
use super::{Counters, running};
use crate::format::Sample;
use crate::host::tasks;
use crate::instrument::{Attached, Collector, Execution, deferred};

/// A running thread's CPU time is brought up to date at each tick, so this much from before a window can show in it.
const LONGEST_TICK: f64 = 0.01;
/// The scheduler and the counters draw the line of a context switch a little apart.
const JUST_WOKEN: f64 = 50e-6;

/// The counters of a service that the runner starts run from its exec, since only what is forked later inherits them.
/// One that already runs has them only during each execution. An execution's share is the difference of two readings.
pub(super) struct ServiceCounters<'c> {
    counters: &'c Counters,
    followed: RefCell<Option<Counting<'c>>>,
}

impl<'c> ServiceCounters<'c> {
    pub fn new(counters: &'c Counters) -> Self {
        Self { counters, followed: RefCell::default() }
    }

    /// `own` is the counters of one execution.
    fn read(&self, own: &mut [Counting<'c>]) -> Result<Readings> {
        let mut followed = self.followed.borrow_mut();
        let all: Vec<Readings> = followed.iter_mut().chain(own).map(Counting::read).collect::<Result<_>>()?;
        all.into_iter().reduce(Readings::plus).context("a service has ended")
    }

    fn start(&self, mut own: Vec<Counting<'c>>, processes: Vec<Pid>) -> Result<Box<dyn Attached + '_>> {
        let before = self.read(&mut own)?;
        let cpu_times = Vec::from_iter(processes.into_iter().filter_map(|pid| Some((pid, tasks::cpu_time(pid)?))));
        Ok(Box::new(move |_: &Execution, sample: &mut Sample| {
            let spent = cpu_times.iter().filter_map(|(pid, before)| tasks::cpu_time(*pid)?.checked_sub(*before));
            let cpu_time = spent.sum::<Duration>().as_secs_f64();
            let was_attached = |covered| cpu_time < JUST_WOKEN || covers(covered, cpu_time - LONGEST_TICK);
            let (during, mut part) = (self.read(&mut own)?.since(&before), Sample::default());
            if let Some(counting) = self.followed.borrow().as_ref().or(own.first()) {
                counting.add_to(&mut part, &during, was_attached);
            }
            let named = |name: String| self.counters.named(&name);
            sample.metrics.extend(part.metrics.into_iter().map(|(name, value)| (named(name), value)));
            sample.missing.extend(part.missing.into_iter().map(|(name, why)| (named(name), why)));
            sample.running.extend(part.running.into_iter().map(|(name, share)| (named(name), share)));
            Ok(())
        }))
    }
}

impl Collector for ServiceCounters<'_> {
    fn follow(&self, pid: Pid) -> Result<()> {
        self.followed.replace(Some(Counting::start(&self.counters.groups, &self.counters.derived, pid)?));
        Ok(())
    }

    fn attach(&self, pid: Pid) -> Result<Box<dyn Attached + '_>> {
        let opened = if self.followed.borrow().is_some() { Ok(Vec::new()) } else { running::count(self.counters, pid) };
        match opened {
            Ok(own) => {
                let processes = tasks::of_service(pid);
                Ok(deferred(move || self.start(own, processes)))
            }
            Err(why) if why.is_shortage => Err(why.into()),
            Err(why) => Ok(Box::new(move |_: &Execution, sample: &mut Sample| {
                sample.missing.extend(self.counters.names().map(|name| (name, why.message.clone())));
                Ok(())
            })),
        }
    }
}
