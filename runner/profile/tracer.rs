//! Takes the timelines of one process tree's executions, with names for their stacks.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use rustix::process::Pid;

use super::binaries::Binaries;
use super::events::Sampler;
use super::merged::{Call, Merged};
use super::processes::Place;
use super::reader::Reader;
use super::runtimes::{Cleanup, Runtimes};
use super::sums::Stack;
use super::timeline::Timeline;
use crate::problem::Problem;

pub struct Tracer {
    sampler: RefCell<Sampler>,
    binaries: Arc<Mutex<Binaries>>,
    /// It keeps no stacks, only the names.
    names: RefCell<Merged>,
    executions: Cell<u32>,
    pub runtimes: Runtimes,
}

/// A tracer at work. Dropping it lets go of the process.
pub struct Tracing<'t> {
    tracer: &'t Tracer,
    reader: Reader,
    /// It is dropped after the reader, which finds the processes.
    _cleanup: Cleanup<'t>,
}

pub struct Trace {
    pub timeline: Timeline,
    /// The records that the kernel dropped, for want of room.
    pub lost: u64,
    pub calls: Vec<Call>,
    /// What would give names to the functions of a runtime that gave none.
    pub advice: Vec<String>,
    /// By their numbers in the timeline. Each has positions in `calls`, outermost first.
    pub stacks: Vec<Vec<usize>>,
}

impl Tracer {
    /// `sampler` is one of [`Sampler::of_timelines`].
    pub fn new(sampler: Sampler, runtimes: Runtimes) -> Self {
        let sampler = RefCell::new(sampler);
        Self { sampler, binaries: Arc::default(), names: RefCell::default(), executions: Cell::new(0), runtimes }
    }

    pub fn set_frequency(&self, frequency: u64) {
        self.sampler.borrow_mut().frequency = frequency;
    }

    /// Starts on a workload that waits to exec, or on a service that is running.
    pub fn start(&self, pid: Pid, is_service: bool) -> Result<Tracing<'_>, Problem> {
        let (sampler, execution) = (self.sampler.borrow(), self.executions.replace(self.executions.get() + 1));
        let events =
            if is_service { sampler.open_running(pid, execution) } else { sampler.open_held(pid, execution, true) }?;
        let ready = Reader::prepare(&sampler, events)?;
        let reader = Reader::start(&sampler, ready, is_service.then_some(pid), Arc::clone(&self.binaries))?;
        Ok(Tracing { tracer: self, reader, _cleanup: self.runtimes.cleanup(Arc::clone(&self.binaries)) })
    }
}

impl Tracing<'_> {
    pub fn finish(mut self) -> Result<Trace> {
        let (tally, _) = self.reader.finish().context("cannot read the profiler's samples")?;
        let (timeline, stacks) = tally.timeline.unwrap_or_default();
        let mut binaries = self.tracer.binaries.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut names, mut places) = (self.tracer.names.borrow_mut(), tally.places.clone());
        let callee = |place: &Place| Some(places.insert_full(names.callee(*place, &mut binaries)?).0);
        let callees = Vec::from_iter(tally.places.iter().map(callee));
        let places = names.calls(&places, &mut binaries);
        binaries.close_files();
        drop(binaries);
        let (mut calls, mut ranges) = (Vec::<Call>::new(), Vec::new());
        for place in places {
            ranges.push(calls.len()..calls.len() + place.len());
            calls.extend(place);
        }
        let positions = |stack: &Stack| {
            let mut found = Vec::<usize>::new();
            for at in stack.iter().map(|at| *at as usize) {
                // A function that ended in a tail call has left the stack, but its caller's code still names it.
                let callee = callees[at].map(|callee| ranges[callee].end - 1).zip(found.last().copied());
                let is_gone = |(callee, inner): &(usize, usize)| !calls[*callee].is_in_same_function(&calls[*inner]);
                found.extend(callee.filter(is_gone).map(|(callee, _)| callee));
                found.extend(ranges[at].clone());
            }
            found.reverse();
            found
        };
        let advice = self.tracer.runtimes.advice(&names.nameless_among(&tally.places, &stacks));
        Ok(Trace { timeline, lost: tally.lost, stacks: stacks.iter().map(positions).collect(), calls, advice })
    }
}
