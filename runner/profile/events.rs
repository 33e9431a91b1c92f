//! Decides what this host and user can sample, and opens that event on every CPU.

use std::io;

use perf_event::{Clock, Counter, ReadFormat, SampleFlag};
use rustix::process::Pid;

use super::machine;
use crate::counters;
use crate::format::{Warning, WarningKind};
use crate::plan::{Code, Diagnostic, Event, EventKind, LARGEST_STACK_SIZE, Mode, generic};
use crate::problem::Problem;
use crate::scenario::Origin;

/// One CPU's event, and the memory that the kernel writes its records to.
pub type Ring = perf_event::Sampler;

/// Every sample takes up its whole `stack-size`, so by default this holds an eighth of a second.
const LARGEST_RING: usize = 8 << 20;
/// A ring of this size holds two of the largest samples.
const SMALLEST_RING: usize = 128 << 10;
/// What the rings of a host with many CPUs take together.
const ALL_RINGS: usize = 256 << 20;

/// Unless the scenario says otherwise, stacks are cut short so that a ring holds this many, but not below that size.
const SAMPLES_IN_RING: usize = 32;
const SMALLEST_STACK_SIZE: u32 = 16 << 10;

/// A way to sample. Having one proves that this host and user can.
pub struct Sampler {
    /// The event, with the name and the mode that are really sampled.
    pub event: Event,
    pub frequency: u64,
    pub stack_size: u32,
    /// Kernel mode was wanted, and is not allowed.
    is_narrowed: bool,
    cpus: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Target {
    Runner,
    Workload(Pid),
    Service(Pid),
}

impl Sampler {
    /// The error's message is a reason, such as "this host has no hardware counters".
    pub fn new(diagnostic: &Diagnostic) -> Result<Self, Problem> {
        if let Some(event) = &diagnostic.event {
            return Self::with(event, diagnostic);
        }
        let named = |name| Self::with(&Event::new(name, &Origin::default())?, diagnostic);
        let cycles = named("cycles").inspect_err(|why| log::debug!("sampling `cpu-clock`, not `cycles`: {why}"));
        cycles.ok().filter(Self::measures_time).map_or_else(|| named("cpu-clock"), Ok)
    }

    fn with(event: &Event, diagnostic: &Diagnostic) -> Result<Self, Problem> {
        // A clock counts in both modes whatever it is asked, but a sample knows which mode it fell in.
        let kind = if event.kind == EventKind::Clock { EventKind::Software } else { event.kind };
        let (mode, _) = counters::check(&Event { kind, ..event.clone() })?;
        let is_narrowed = mode != event.mode;
        let name = if is_narrowed { Event::user_mode_of(&event.name) } else { event.name.clone() };
        let mut sampler = Self {
            event: Event { name, mode, ..event.clone() },
            frequency: diagnostic.frequency.min(highest_frequency()),
            stack_size: diagnostic.stack_size.unwrap_or(LARGEST_STACK_SIZE),
            is_narrowed,
            // An event may name one kind of core.
            cpus: counters::online_cpus()
                .into_iter()
                .filter(|cpu| counters::builder(event, mode, *cpu).is_ok())
                .collect(),
        };
        let (_, ring_size) = sampler.rings(None, sampler.frequency)?;
        if diagnostic.stack_size.is_none() {
            sampler.stack_size = ((ring_size / SAMPLES_IN_RING) as u32).clamp(SMALLEST_STACK_SIZE, LARGEST_STACK_SIZE);
        }
        Ok(sampler)
    }

    pub fn has_both_modes(&self) -> bool {
        matches!(self.event.mode, Mode::Widest | Mode::Both)
    }

    /// Cycles become seconds at the rate at which they were counted, which is known only if all of them were.
    pub fn measures_time(&self) -> bool {
        let is_cycles = self.event.code == Code::Fixed(generic::HARDWARE, 0);
        self.event.kind == EventKind::Clock || is_cycles && self.has_both_modes()
    }

    /// Warns where the sampling falls short of what the diagnostic asked for.
    pub fn warnings(&self, diagnostic: &Diagnostic) -> Vec<Warning> {
        let name = &diagnostic.name;
        let narrowed = self.is_narrowed.then(|| {
            Warning::new(
                WarningKind::UserModeOnly,
                format!("this user may sample only user mode, so the profile `{name}` leaves out the kernel"),
            )
            .advice(counters::how_to_allow(1))
        });
        let lowered = (self.frequency < diagnostic.frequency).then(|| {
            Warning::new(
                WarningKind::FrequencyLowered,
                format!("the profile `{name}` is sampled at {} Hz, the most that this host allows", self.frequency),
            )
            .advice("lower `frequency`, or raise the sysctl kernel.perf_event_max_sample_rate")
        });
        narrowed.into_iter().chain(lowered).collect()
    }

    /// Opens rings that start to fill at the exec of `pid`.
    pub(super) fn open(&self, pid: Pid, execution: u32) -> Result<Vec<Ring>, Problem> {
        self.rings(Some(pid), self.frequency_of(execution)).map(|(rings, _)| rings)
    }

    /// Opens stopped events on a service that has yet to exec, for its threads and children to inherit.
    pub(super) fn follow(&self, service: Pid, execution: u32) -> Result<Vec<Counter>, Problem> {
        let frequency = self.frequency_of(execution);
        self.events(Target::Service(service), self.rings(None, frequency)?.1, frequency)
    }

    /// Maps rings for the events that `follow` opened. They have none between executions, when others may need the locked memory.
    pub(super) fn map(&self, events: Vec<Counter>) -> Result<Vec<Ring>, Problem> {
        // A failed mapping consumes its event, so the size is found with spare events.
        let size = self.rings(None, self.frequency)?.1;
        events.into_iter().map(|event| event.sampled(size).map_err(|error| no_memory(&error))).collect()
    }

    /// The kernel counts periods from a thread's start, so one frequency would sample the same moments of every
    /// execution and miss all that lies between. The golden ratio spreads them evenly over a threefold range whose
    /// mean, and whose first, is the frequency that was asked for.
    fn frequency_of(&self, execution: u32) -> u64 {
        const RANGE: f64 = 3.0;
        const GOLDEN: f64 = 0.618_033_988_749_895;
        let lowest = RANGE.ln() / (RANGE - 1.0);
        let position = (f64::from(execution) * GOLDEN - lowest.log(RANGE)).fract();
        ((self.frequency as f64 * lowest * RANGE.powf(position)).round() as u64).max(1)
    }

    /// The kernel maps no ring for an inherited event that follows a task from CPU to CPU, so each CPU gets one.
    /// Returns the rings and the size of each.
    fn rings(&self, pid: Option<Pid>, frequency: u64) -> Result<(Vec<Ring>, usize), Problem> {
        let mut size = 1 << (ALL_RINGS / self.cpus.len().max(1)).clamp(SMALLEST_RING, LARGEST_RING).ilog2();
        loop {
            let events = self.events(pid.map_or(Target::Runner, Target::Workload), size, frequency)?;
            match events.into_iter().map(|event| event.sampled(size)).collect() {
                Ok(rings) => return Ok((rings, size)),
                // How much a user may lock depends on what their other processes hold, so only trying tells.
                Err(error) if size > SMALLEST_RING => {
                    log::debug!("cannot map rings of {size} bytes, trying half: {error}");
                    size /= 2;
                }
                Err(error) => return Err(no_memory(&error)),
            }
        }
    }

    fn events(&self, target: Target, ring_size: usize, frequency: u64) -> Result<Vec<Counter>, Problem> {
        let name = &self.event.name;
        let events: io::Result<_> =
            self.cpus.iter().map(|cpu| self.event(target, *cpu, ring_size, frequency)).collect();
        events.map_err(|error| match error.raw_os_error() {
            Some(libc::EMFILE) => Problem::io("sampling needs an open file for each CPU", &error),
            Some(libc::EACCES | libc::EPERM) => {
                Problem::run("this user may count events, but not sample stacks").help(counters::how_to_allow(1))
            }
            _ => Problem::run(format!("the kernel cannot sample `{name}`: {error}")).help("try `event: cpu-clock`"),
        })
    }

    /// `records` reads what these settings make the kernel write.
    fn event(&self, target: Target, cpu: usize, ring_size: usize, frequency: u64) -> io::Result<Counter> {
        let mut builder = counters::builder(&self.event, self.event.mode, cpu)?;
        if let Target::Workload(pid) | Target::Service(pid) = target {
            builder.observe_pid(pid.as_raw_pid()).inherit(true).enable_on_exec(matches!(target, Target::Workload(_)));
        }
        builder.wakeup_watermark(ring_size / 8);
        // Sharing a hardware counter in turns would leave gaps in the profile.
        builder.pinned(self.event.kind == EventKind::Hardware);
        // The kernel lowers its limit by itself when samples take long.
        builder.sample_frequency(frequency.min(highest_frequency()));
        builder.sample(SampleFlag::TID | SampleFlag::TIME | SampleFlag::PERIOD | SampleFlag::CALLCHAIN);
        builder.sample(SampleFlag::REGS_USER | SampleFlag::STACK_USER);
        builder.sample_regs_user(machine::SAMPLED_REGISTERS).sample_stack_user(self.stack_size);
        // Recent kernels refuse a user who may not see their frames, unless these are declined too.
        builder.exclude_callchain_kernel(self.event.mode == Mode::User);
        builder.mmap(true).mmap2(true).comm(true).comm_exec(true).task(true);
        builder.sample_id_all(true).clockid(Clock::MONOTONIC);
        // Before Linux 6.0 only a later record tells of a loss.
        let with_lost = builder.clone().read_format(ReadFormat::TOTAL_TIME_RUNNING | ReadFormat::LOST).build();
        with_lost
            .inspect_err(|error| log::debug!("sampling without PERF_FORMAT_LOST: {error}"))
            .or_else(|_| builder.build())
    }
}

fn no_memory(error: &io::Error) -> Problem {
    Problem::run(format!("there is no locked memory for the samples: {error}"))
        .help("end this user's other profilers, raise `ulimit -l`, or run under sudo")
}

/// The most addresses in the chain that the kernel walks.
pub fn longest_chain() -> usize {
    setting("perf_event_max_stack").map_or(127, |length| length as usize)
}

fn highest_frequency() -> u64 {
    setting("perf_event_max_sample_rate").unwrap_or(u64::MAX)
}

fn setting(name: &str) -> Option<u64> {
    let text = std::fs::read_to_string(format!("/proc/sys/kernel/{name}"));
    text.inspect_err(|error| log::debug!("cannot read the sysctl kernel.{name}: {error}")).ok()?.trim().parse().ok()
}
