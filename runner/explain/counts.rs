//! Counts the system calls, allocations and page faults of one execution. What cannot be counted is no evidence.

use std::cell::{LazyCell, OnceCell, RefCell};

use anyhow::Result;
use perf_event::Builder;
use perf_event::events::Software;
use rustix::process::Pid;

use super::site::{ALLOCATIONS, PAGE_FAULTS, calls_of};
use crate::format::{Map, Observation, Sample};
use crate::instrument::{Additions, Attached, Collector, Execution, Target};
use crate::{heap, syscalls};

/// Most variants never need it, so its parts are made when one does.
pub struct Counts {
    target: Target,
    heap: OnceCell<Option<heap::Tracker>>,
    syscalls: LazyCell<Option<syscalls::Counter>>,
    counts: RefCell<Map<f64>>,
}

impl Counts {
    pub fn new(target: &Target) -> Self {
        let syscalls = LazyCell::new((|| logged(syscalls::Counter::new())) as fn() -> _);
        Self { target: target.clone(), heap: OnceCell::new(), syscalls, counts: RefCell::default() }
    }

    fn heap(&self) -> Option<&heap::Tracker> {
        self.heap.get_or_init(|| logged(heap::Tracker::new(&self.target, false))).as_ref()
    }
}

impl Collector for Counts {
    fn additions(&self) -> Option<Additions<'_>> {
        self.heap().map(heap::Tracker::additions)
    }

    fn focus(&self, _: &'static str, _: f64) {
        self.counts.take();
    }

    fn attach(&self, pid: Pid) -> Result<Box<dyn Attached + '_>> {
        let mut faults = Builder::new(Software::PAGE_FAULTS);
        let faults = logged(faults.observe_pid(pid.as_raw_pid()).inherit(true).enable_on_exec(true).build());
        let heap = self.heap().and_then(|tracker| logged(tracker.attach(pid)));
        let syscalls = self.syscalls.as_ref().and_then(|counter| logged(counter.attach(pid)));
        Ok(Box::new(move |_: &Execution, _: &mut Sample| {
            let calls = syscalls.and_then(|counting| logged(counting.finish())).into_iter().flatten();
            let allocations = heap.and_then(|tracking| logged(tracking.finish())).map(|it| (ALLOCATIONS, it.count));
            let faults = faults.and_then(|mut counter| logged(counter.read())).map(|count| (PAGE_FAULTS, count));
            let others = allocations.into_iter().chain(faults).map(|(name, count)| (name.to_owned(), count as f64));
            self.counts.replace(calls.map(|call| (calls_of(&call.name), call.calls)).chain(others).collect());
            Ok(())
        }))
    }

    fn observe(&self, observation: &mut Observation) {
        observation.counts.clone_from(&self.counts.borrow());
    }
}

fn logged<T>(result: Result<T, impl std::fmt::Display>) -> Option<T> {
    result.inspect_err(|why| log::debug!("an explanation lacks a count: {why}")).ok()
}
