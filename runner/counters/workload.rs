//! Counts events over each execution of a workload, and notices if the kernel takes the counters away.
//!
//! It does at the exec of a program that is setuid, or that its user cannot read. The kernel then tells of the exec,
//! and at once of an exit, with no code mapped in between. Listening for that takes an event on each CPU, which every
//! fork must copy, so it is done for one execution alone: the warm-up, if there is one.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::CStr;
use std::io;

use anyhow::Result;
use perf_event::events::Software;
use perf_event::{Builder, Clock, SampleFlag, Sampler};
use rustix::process::Pid;

use super::counting::Counting;
use super::{Counters, online_cpus};
use crate::format::{Sample, Warning, WarningKind};
use crate::instrument::{Attached, Collector, Execution};

// As in perf_event_open(2).
const MMAP: u32 = 1;
const COMM: u32 = 3;
const EXIT: u32 = 4;
const MISC_COMM_EXEC: u16 = 1 << 13;
/// Room for some 250 programs on each CPU.
const RING_SIZE: usize = 128 << 10;
const LARGEST_RECORD: usize = 4096 + 128;

/// The counters of one case and variant.
pub(super) struct WorkloadCounters<'c> {
    counters: &'c Counters,
    has_listened: Cell<bool>,
    uncounted: RefCell<Option<String>>,
}

struct Listening<'a> {
    of: &'a WorkloadCounters<'a>,
    counting: Box<dyn Attached + 'a>,
    rings: Vec<Sampler>,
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
        let rings = cpus.into_iter().map(|cpu| ring(pid, cpu)).collect::<io::Result<_>>();
        let rings = rings.inspect_err(|error| log::debug!("cannot listen for execs: {error}")).unwrap_or_default();
        let counting = Box::new(Counting::start(&self.counters.groups, &self.counters.derived, pid)?);
        Ok(Box::new(Listening { of: self, counting, rings }))
    }

    fn warnings(&self, label: &str) -> Vec<Warning> {
        let warning = |reason| {
            Warning::new(WarningKind::MissingCounter, format!("the counters of {label} are missing: {reason}"))
                .advice("run that program in a hook, or make it readable, or give the workload `user: root`")
        };
        self.reason().map(warning).into_iter().collect()
    }
}

impl Attached for Listening<'_> {
    fn finish(mut self: Box<Self>, execution: &Execution, sample: &mut Sample) -> Result<()> {
        self.counting.finish(execution, sample)?;
        if let Some(program) = first_uncounted(&mut self.rings) {
            self.of.uncounted.replace(Some(program));
        }
        let Some(reason) = self.of.reason() else { return Ok(()) };
        for name in self.of.counters.names() {
            sample.metrics.shift_remove(&name);
            sample.running.shift_remove(&name);
            sample.missing.insert(name, reason.clone());
        }
        Ok(())
    }
}

fn ring(pid: Pid, cpu: usize) -> io::Result<Sampler> {
    let mut builder = Builder::new(Software::DUMMY);
    builder.observe_pid(pid.as_raw_pid()).one_cpu(cpu).inherit(true).enable_on_exec(true);
    builder.comm(true).comm_exec(true).mmap(true).task(true);
    builder.sample(SampleFlag::TIME).sample_id_all(true).clockid(Clock::MONOTONIC);
    builder.build()?.sampled(RING_SIZE)
}

fn first_uncounted(rings: &mut [Sampler]) -> Option<String> {
    let (mut steps, mut horizon) = (Vec::new(), u64::MAX);
    for ring in rings {
        let mut size = 0;
        while let Some(record) = ring.next_record() {
            // Each starts with the process's id and a second id, and ends with the time.
            let bytes = record.to_contiguous();
            let (pid, time) = (u32::from_ne_bytes(*bytes.first_chunk()?), u64::from_ne_bytes(*bytes.last_chunk()?));
            size += bytes.len() + 8;
            // A full ring loses what comes later, and a lost mapping would look like none.
            if size > RING_SIZE - LARGEST_RECORD {
                horizon = horizon.min(time);
            }
            let step = match record.ty() {
                COMM if record.misc() & MISC_COMM_EXEC != 0 => {
                    Step::Exec(CStr::from_bytes_until_nul(bytes.get(8..)?).ok()?.to_string_lossy().into_owned())
                }
                MMAP => Step::Mapped,
                EXIT => Step::Exit,
                _ => continue,
            };
            steps.push((time, pid, step));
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
