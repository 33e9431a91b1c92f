//! The counters that `latency` probes read at both ends of each call.

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result};
use libbpf_rs::{Link, MapCore, MapFlags};
use perf_event::Counter;

use super::libbpf::capture;
use super::program::Program;
use crate::counters;
use crate::format::Map;
use crate::plan::{Event, MOST_COUNTERS, Probe};
use crate::problem::Problem;

/// The events of one execution's probes.
#[derive(Default)]
pub struct Events {
    /// The events that can be counted, in the order in which the programs sum them.
    pub columns: Vec<Event>,
    /// Why each other event cannot be counted, by its name.
    pub missing: Map<Problem>,
}

impl Events {
    pub fn new(probes: &[Probe]) -> Result<Self, Problem> {
        let mut events = Self::default();
        for (probe, event) in probes.iter().flat_map(|probe| probe.counters.iter().map(move |event| (probe, event))) {
            match check(event) {
                Err(why) if probe.required => {
                    let what = format!("the probe `{}` cannot count `{}`:", probe.name, event.name);
                    return Err(why.prefixed(&what).at(event.origin.location()));
                }
                Err(why) => drop(events.missing.insert(event.name.clone(), why)),
                Ok(()) if events.column(event).is_some() => {}
                Ok(()) => events.columns.push(event.clone()),
            }
        }
        Ok(events)
    }

    pub fn column(&self, event: &Event) -> Option<usize> {
        self.columns.iter().position(|column| column.name == event.name)
    }

    /// How many counters a probe's program reads.
    pub fn read_by(&self, probe: &Probe) -> usize {
        if probe.counters.iter().any(|event| self.column(event).is_some()) { self.columns.len() } else { 0 }
    }

    /// Opens the events for one execution only, so that they take no hardware counter from any other.
    pub fn start<'a>(&self, programs: impl Iterator<Item = &'a Rc<Program>>) -> Result<Counting> {
        let mut programs = Vec::from_iter(programs.filter(|program| program.config.counters > 0).cloned());
        programs.sort_by_key(Rc::as_ptr);
        programs.dedup_by_key(|program| Rc::as_ptr(program));
        let mut counting = Counting { programs, keys: Vec::new(), switches: Vec::new() };
        if counting.programs.is_empty() {
            return Ok(counting);
        }
        for (column, event) in self.columns.iter().enumerate() {
            for (cpu, counter) in open(event).with_context(|| format!("cannot count `{}`", event.name))? {
                let key = ((cpu * MOST_COUNTERS + column) as u32).to_ne_bytes();
                counting.keys.push(key);
                for program in &counting.programs {
                    program.map("latency_events").update(&key, &counter.as_raw_fd().to_ne_bytes(), MapFlags::ANY)?;
                }
            }
        }
        let switches = capture(|| counting.programs.iter().map(|it| it.follow_switches()).collect());
        counting.switches = switches.map_err(|failure| failure.problem("cannot follow context switches"))?;
        Ok(counting)
    }
}

/// Events that the programs' maps keep open.
pub struct Counting {
    programs: Vec<Rc<Program>>,
    keys: Vec<[u8; 4]>,
    switches: Vec<Link>,
}

impl Drop for Counting {
    fn drop(&mut self) {
        self.switches.clear();
        for (program, key) in self.programs.iter().flat_map(|program| self.keys.iter().map(move |key| (program, key))) {
            let _ = program.map("latency_events").delete(key);
        }
    }
}

fn check(event: &Event) -> Result<(), Problem> {
    if !Path::new("/sys/kernel/btf/vmlinux").exists() {
        return Err(Problem::run("counting for each call needs a kernel with BTF")
            .help("count the whole workload under `counters`, or use a kernel with CONFIG_DEBUG_INFO_BTF"));
    }
    let _held = counters::check(event)?;
    if !counters::is_unscaled(event) {
        return Err(Problem::run("it has a unit of its own, and a probe takes only counts and clocks"));
    }
    open(event).map(drop).map_err(|error| Problem::io("it cannot be counted on every CPU", &error))
}

/// Opens an event on each CPU that is online. It is pinned, so it fails to read rather than be multiplexed.
fn open(event: &Event) -> io::Result<Vec<(usize, Counter)>> {
    let on = |cpu| Ok((cpu, counters::builder(event, event.mode, cpu)?.any_pid().pinned(true).enabled(true).build()?));
    counters::online_cpus().into_iter().map(on).collect()
}
