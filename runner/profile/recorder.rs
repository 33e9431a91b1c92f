//! Profiles the executions of one variant, one after another.
//!
//! Their sum is in memory until the case ends, so SIGKILL loses the profile of the current case.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use rustix::process::Pid;

use super::binaries::Binaries;
use super::events::Sampler;
use super::merged::{Labels, Merged};
use super::processes::Place;
use super::reader::Reader;
use super::records::Role;
use super::rings::Events;
use super::runtimes::{Cleanup, Runtimes};
use super::tally::Tally;
use super::{Variation, stacks, warnings};
use crate::format::{Artifact, Sample, Sampling, Warning};
use crate::instrument::{Additions, Attached, Binding, Collector, Execution, deferred};
use crate::plan::EventKind;
use crate::problem::Problem;
use crate::record::{Entry, Journal};
use crate::scenario::DiagnosticType;

pub struct Recorder<'s> {
    sampler: &'s Sampler,
    /// The profile as the record will list it, less what the executions tell.
    artifact: Artifact,
    /// The reader's thread has them during an execution.
    binaries: Arc<Mutex<Binaries>>,
    progress: RefCell<Progress>,
    runtimes: Runtimes,
    /// A service's events, while they are stopped.
    followed: RefCell<Option<Events>>,
    is_of_service: bool,
}

#[derive(Default)]
struct Progress {
    merged: Merged,
    counts: Sampling,
    /// The sum of all events, sampled or not.
    counted: f64,
    variation: Variation<Labels>,
}

impl<'s> Recorder<'s> {
    pub fn new(sampler: &'s Sampler, artifact: Artifact, binding: &Binding<'_, '_>, runtimes: Runtimes) -> Self {
        let (binaries, progress, followed) = Default::default();
        Self { sampler, artifact, binaries, progress, runtimes, followed, is_of_service: binding.service.is_some() }
    }

    fn add(&self, tally: Tally) {
        let progress = &mut *self.progress.borrow_mut();
        progress.counts.lost += tally.lost;
        progress.counts.throttled += tally.throttled;
        for (stack, sum) in tally.sums.iter() {
            let outermost = tally.places[stack[stack.len() - 1] as usize];
            progress.counts.samples += sum.samples;
            if let Place::Truncated(_) = outermost {
                progress.counts.truncated += sum.samples;
            }
        }
        progress.counted += tally.counted;

        // Names are looked up at once, since the next hook may replace the binaries.
        let mut binaries = self.binaries.lock().unwrap_or_else(PoisonError::into_inner);
        progress.merged.is_of_waits = !self.sampler.has(Role::Periodic);
        let own = progress.merged.add(tally, &mut binaries);
        binaries.close_files();
        progress.variation.add(own);
    }
}

impl Collector for Recorder<'_> {
    fn follow(&self, service: Pid) -> Result<()> {
        let events = self.sampler.open_held(service, self.progress.borrow().variation.executions, false);
        self.followed.replace(Some(events.map_err(|why| refused("service", why))?));
        Ok(())
    }

    fn additions(&self) -> Option<Additions<'_>> {
        Some(self.runtimes.additions()).filter(|additions| !additions.env.is_empty())
    }

    fn withdraw_additions(&self) -> bool {
        self.runtimes.withdraw()
    }

    fn attach(&self, pid: Pid) -> Result<Box<dyn Attached + '_>> {
        let (execution, is_followed) = (self.progress.borrow().variation.executions, self.followed.borrow().is_some());
        let events = match self.followed.take() {
            Some(events) => Ok(events),
            None if self.is_of_service => self.sampler.open_running(pid, execution),
            None => self.sampler.open_held(pid, execution, true),
        };
        let failed = |why| refused(if self.is_of_service { "service" } else { "workload" }, why);
        let ready = events.and_then(|events| Reader::prepare(self.sampler, events)).map_err(failed)?;
        let start = move || -> Result<Box<dyn Attached + '_>> {
            let (service, binaries) = (self.is_of_service.then_some(pid), Arc::clone(&self.binaries));
            let reader = Reader::start(self.sampler, ready, service, binaries).map_err(failed)?;
            let _cleanup = self.runtimes.cleanup(Arc::clone(&self.binaries));
            Ok(Box::new(Recording { recorder: self, reader, _cleanup, is_followed }))
        };
        if self.is_of_service { Ok(deferred(start)) } else { start() }
    }

    fn reset(&self) {
        self.progress.take();
    }

    fn conclude(&self, journal: &mut Journal, label: &str, warnings: &mut Vec<Warning>) -> Result<()> {
        let (sampler, progress, Artifact { case, variant, name, .. }) =
            (self.sampler, self.progress.take(), &self.artifact);
        let (executions, event) = (progress.variation.executions, &sampler.event);
        if executions == 0 {
            return Ok(());
        }
        let kind = if sampler.has(Role::Periodic) { DiagnosticType::Cpu } else { DiagnosticType::Wait };
        let is_time = sampler.measures_time() || kind == DiagnosticType::Wait;
        let (what, per_unit) =
            if is_time { ((kind.name(), "nanoseconds"), 1e9) } else { ((&*event.name, "count"), 1.0) };
        let total = progress.variation.total();
        // A clock that is sampled in one mode still counts both.
        let is_comparable = kind == DiagnosticType::Cpu && (sampler.has_both_modes() || event.kind != EventKind::Clock);
        let unsampled = is_comparable.then(|| (progress.counted - total).max(0.0));
        let sampling = Sampling {
            event: event.name.clone(),
            frequency: sampler.frequency,
            unsampled: unsampled.map(|sum| sum / per_unit / f64::from(executions)),
            ..progress.counts
        };
        let coverage = unsampled.map(|_| total / progress.counted);
        let title = format!("the profile `{name}` of {label}");
        warnings.extend(warnings::all(&title, sampler, &sampling, coverage, &progress.merged));
        self.runtimes.amend(&title, warnings);
        let comment = match kind {
            DiagnosticType::Wait => format!("Executions: {executions}, summed. Every wait is timed"),
            _ => {
                format!("Executions: {executions}, summed. Sampled by {} at about {} Hz", event.name, sampler.frequency)
            }
        };
        let profile = progress.merged.into_pprof(what, &comment);
        let shared = stacks::namesakes(&profile);
        let (deviation, function_deviations) = progress
            .variation
            .deviations(per_unit, |[plain, qualified]| if shared.contains(plain.as_str()) { qualified } else { plain });
        let path = journal.store.put([case, variant, name], kind.file(), |file| profile.write(file))?;
        let (executions, sampling) = (Some(executions), Some(Sampling { deviation, function_deviations, ..sampling }));
        journal.add(Entry::Artifact(Artifact { path, executions, sampling, ..self.artifact.clone() }))
    }
}

fn refused(what: &str, why: Problem) -> Problem {
    Problem { message: format!("cannot sample the {what}: {why}"), ..why }
}

struct Recording<'a> {
    recorder: &'a Recorder<'a>,
    reader: Reader,
    /// It is dropped after the reader, which finds the processes.
    _cleanup: Cleanup<'a>,
    is_followed: bool,
}

impl Attached for Recording<'_> {
    fn stop(&mut self) {
        self.reader.stop();
    }

    fn finish(mut self: Box<Self>, _: &Execution, _: &mut Sample) -> Result<()> {
        let (tally, events) = self.reader.finish().context("cannot read the profiler's samples")?;
        self.recorder.followed.replace(Some(events).filter(|_| self.is_followed));
        self.recorder.add(tally);
        Ok(())
    }
}
