//! Counts events over each execution of a workload, and notices if the kernel takes the counters away.
//!
//! It does at the exec of a program that is setuid, or that its user cannot read. The kernel then tells of the exec,
//! and at once of an exit, with no code mapped in between. Listening for that takes an event on each CPU, which every
//! fork must copy, so it is done for one execution alone: the warm-up, if there is one.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;

use anyhow::Result;
use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Clock, SampleFlag, Sampler};
use rustix::process::Pid;

use super::counting::Counting;
use super::{Counters, online_cpus};
use crate::format::{Sample, Warning, WarningKind};
use crate::instrument::{Attached, Collector, Execution};

/// As in perf_event_open(2).
const MISC_COMM_EXEC: u16 = 1 << 13;
/// Room for some 250 programs on each CPU.
pub const RING_SIZE: usize = 128 << 10;
const LARGEST_RECORD: usize = 4096 + 128;

/// The counters of one case and variant.
pub(super) struct WorkloadCounters<'c> {
    counters: &'c Counters,
    has_listened: Cell<bool>,
    uncounted: RefCell<Option<String>>,
}

enum Step {
    Exec(String),
    Mapped,
    Exit,
}

impl<'c> WorkloadCounters<'c> {
    pub fn new(counters: &'c Counters) -> Self {
        Self { counters, has_listened: Cell::new(false), uncounted: RefCell::default() }
    }

    fn reason(&self) -> Option<String> {
        let program = self.uncounted.borrow().clone()?;
        Some(format!("the kernel stops counting at `{program}`, a setuid or unreadable program"))
    }
}

impl Collector for WorkloadCounters<'_> {
    fn attach(&self, pid: Pid) -> Result<Box<dyn Attached + '_>> {
        let cpus = if self.has_listened.replace(true) { Vec::new() } else { online_cpus() };
        // Without the rings, a large loss still shows as CPU time that the counters did not cover.
        let rings = cpus.into_iter().map(|cpu| ring(pid, cpu)).collect::<io::Result<Vec<_>>>();
        let mut rings = rings.inspect_err(|error| log::debug!("cannot listen for execs: {error}")).unwrap_or_default();
        let counting = Box::new(Counting::start(&self.counters.groups, &self.counters.derived, pid)?);
        Ok(Box::new(move |execution: &Execution, sample: &mut Sample| {
            counting.finish(execution, sample)?;
            if let Some(program) = first_uncounted(&mut rings) {
                self.uncounted.replace(Some(program));
            }
            let Some(reason) = self.reason() else { return Ok(()) };
            for name in self.counters.names() {
                sample.metrics.shift_remove(&name);
                sample.running.shift_remove(&name);
                sample.missing.insert(name, reason.clone());
            }
            Ok(())
        }))
    }

    fn warnings(&self, label: &str) -> Vec<Warning> {
        let warning = |reason| {
            Warning::new(WarningKind::MissingCounter, format!("the counters of {label} are missing: {reason}"))
                .advice("run that program in a hook, or make it readable, or give the workload `user: root`")
        };
        self.reason().map(warning).into_iter().collect()
    }
}

fn ring(pid: Pid, cpu: usize) -> io::Result<Sampler> {
    let mut builder = Builder::new(Software::DUMMY);
    builder.observe_pid(pid.as_raw_pid()).one_cpu(cpu).inherit(true).enable_on_exec(true);
    builder.comm(true).comm_exec(true).mmap(true).task(true);
    builder.sample(SampleFlag::TIME).sample_id_all(true).clockid(Clock::MONOTONIC);
    builder.build()?.sampled(RING_SIZE)
}

/// The first program whose exec is followed by an exit, with no code mapped in between.
fn first_uncounted(rings: &mut [Sampler]) -> Option<String> {
    let (mut steps, mut horizon) = (Vec::new(), u64::MAX);
    for ring in rings {
        let mut size = 0;
        while let Some(record) = ring.next_record() {
            // Each record ends with its time, which the parser drops.
            let time = u64::from_ne_bytes(*record.to_contiguous().last_chunk()?);
            size += record.len() + 8;
            // A full ring loses what comes later, and a lost mapping would look like none.
            if size > RING_SIZE - LARGEST_RECORD {
                horizon = horizon.min(time);
            }
            let parsed = record.parse_record().inspect_err(|error| log::debug!("cannot read the execs: {error}"));
            steps.push(match parsed.ok()? {
                Record::Comm(it) if record.misc() & MISC_COMM_EXEC != 0 => {
                    (time, it.pid, Step::Exec(it.comm_os().display().to_string()))
                }
                Record::Mmap(it) => (time, it.pid, Step::Mapped),
                Record::Exit(it) => (time, it.pid, Step::Exit),
                _ => continue,
            });
        }
    }
    steps.retain(|(time, ..)| *time <= horizon);
    steps.sort_by_key(|(time, ..)| *time);
    let mut unmapped = HashMap::new();
    steps.into_iter().find_map(|(_, pid, step)| match step {
        Step::Exec(program) => unmapped.insert(pid, program).and(None),
        Step::Mapped => unmapped.remove(&pid).and(None),
        Step::Exit => unmapped.remove(&pid),
    })
}
