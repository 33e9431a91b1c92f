//! Decides what this host and user can sample, and gives the settings of those events.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use perf_event::{Builder, Clock, SampleFlag};
use rustix::process::Pid;

use super::machine;
use super::periodic::Periodic;
use super::records::Role;
use super::rings::{Events, Rings};
use super::uprobes::HiddenAddresses;
use crate::counters;
use crate::format::{Warning, WarningKind};
use crate::host::tasks;
use crate::plan::{Code, Diagnostic, Event, EventKind, LARGEST_STACK_SIZE, Mode, generic};
use crate::problem::Problem;
use crate::scenario::{DiagnosticType, Origin};

/// Unless the scenario says otherwise, stacks are cut short so that a ring holds this many, but not below that size.
const SAMPLES_IN_RING: usize = 32;
const SMALLEST_STACK_SIZE: u32 = 16 << 10;
/// What every context switch copies of the stack. It holds the innermost callers.
const SWITCH_STACK_SIZE: u32 = 1 << 10;
/// How often the events of a running service are opened, at most, because it keeps starting threads.
const MOST_TRIES: usize = 8;

/// A way to sample. Having one proves that this host and user can.
#[derive(Clone)]
pub struct Sampler {
    /// The first of `events`, with the name and the mode that are really sampled.
    pub event: Event,
    /// 0 if no event is sampled periodically.
    pub frequency: u64,
    /// With it, cycles are sampled at a fixed period, as the kernel samples a clock. At a frequency, each thread would
    /// start at a period of 1 on each CPU.
    cycles_per_second: Option<f64>,
    pub stack_size: u32,
    pub(super) ring_size: usize,
    /// Kernel mode was wanted, and is not allowed.
    is_narrowed: bool,
    /// The first also reports mappings, threads and, if `has_switches`, each context switch.
    events: Vec<(Role, Event)>,
    pub(super) has_switches: bool,
    /// Where a sample of [`Role::Wake`] has the id of the thread that is woken, or why there is no such event.
    pub wakee_offset: Result<usize, Problem>,
    pub(super) cpus: Vec<usize>,
    /// Whether mappings are to come with build ids. That spoils the records of a `perf` that does not ask for them.
    pub asks_build_ids: bool,
    /// For executions that have uprobes too.
    pub hidden: Option<Arc<HiddenAddresses>>,
}

impl Sampler {
    /// `together` are all the diagnostics that sample one execution, this one included. The error's message is a
    /// reason, such as "this host has no hardware counters".
    pub fn new(diagnostic: &Diagnostic, together: &[&Diagnostic]) -> Result<Self, Problem> {
        let rings = together.iter().map(|it| if it.kind == DiagnosticType::Wait { 2 } else { 1 }).sum();
        let sized = |sampler: Self| sampler.with_sizes(diagnostic.stack_size, rings);
        if diagnostic.kind == DiagnosticType::Wait {
            return sized(Self::of(named("context-switches")?, 0)?.with_waits()?);
        }
        let with = |event| sized(Self::of(event, diagnostic.frequency)?);
        if let Some(event) = &diagnostic.event {
            return with(event.clone());
        }
        let cycles = with(named("cycles")?).inspect_err(|why| log::debug!("sampling `cpu-clock`, not `cycles`: {why}"));
        cycles.ok().filter(Self::measures_time).map_or_else(|| with(named("cpu-clock")?), Ok)
    }

    /// Samples time on a CPU, and as much of the time off it as this user may see. With it comes the reason, if waits
    /// will have no stacks. It may sample so many process `trees` at once.
    pub fn of_timelines(trees: usize) -> Result<(Self, Option<Problem>), Problem> {
        let on_cpu = Self { has_switches: true, ..Self::of(named("cpu-clock")?, 1)? };
        let (sampler, lack) = on_cpu.clone().with_waits().map_or_else(|why| (on_cpu, Some(why)), |both| (both, None));
        let rings = trees * sampler.rings_on_each_cpu();
        Ok((sampler.with_sizes(None, rings)?, lack))
    }

    fn of(event: Event, frequency: u64) -> Result<Self, Problem> {
        // A clock counts in both modes whatever it is asked, but a sample knows which mode it fell in.
        let kind = if event.kind == EventKind::Clock { EventKind::Software } else { event.kind };
        let (mode, _) = counters::check(&Event { kind, ..event.clone() })?;
        let is_narrowed = mode != event.mode;
        let name = if is_narrowed { Event::user_mode_of(&event.name) } else { event.name.clone() };
        let event = Event { name, mode, ..event };
        let sampler = Self {
            frequency: frequency.min(highest_frequency()),
            cycles_per_second: None,
            stack_size: LARGEST_STACK_SIZE,
            ring_size: 0,
            is_narrowed,
            events: Vec::from_iter((frequency > 0).then(|| (Role::Periodic, event.clone()))),
            has_switches: false,
            asks_build_ids: true,
            hidden: None,
            wakee_offset: Err(Problem::run("no waits are sampled")),
            // An event may name one kind of core.
            cpus: counters::online_cpus()
                .into_iter()
                .filter(|cpu| counters::builder(&event, mode, *cpu).is_ok())
                .collect(),
            event,
        };
        if kind != EventKind::Hardware || !sampler.measures_time() {
            return Ok(sampler);
        }
        let rate = sampler.clock_rate().map_err(|error| refused(&sampler.event.name, &error))?;
        // Some hypervisors offer counters that stand still.
        let stopped = || Problem::run("this host's counter of cycles does not count").help("try `event: cpu-clock`");
        Ok(Self { cycles_per_second: Some(rate.ok_or_else(stopped)?), ..sampler })
    }

    /// Counts the cycles of a busy moment, on whichever CPUs this thread has it.
    fn clock_rate(&self) -> io::Result<Option<f64>> {
        /// Long enough for a governor to raise the clock.
        const MOMENT: Duration = Duration::from_millis(20);
        let mut events = Events::default();
        for &cpu in &self.cpus {
            let mut builder = counters::builder(&self.event, self.event.mode, cpu)?;
            events.open(Role::Periodic, cpu, builder.pinned(true).enabled(true))?;
        }
        let start = Instant::now();
        while start.elapsed() < MOMENT {}
        let by_cpu = events.totals()?.by_cpu;
        let longest = by_cpu.values().max_by_key(|it| it.nanoseconds).filter(|it| it.events > 0 && it.nanoseconds > 0);
        Ok(longest.map(|it| it.events as f64 / it.nanoseconds as f64 * 1e9))
    }

    fn with_waits(mut self) -> Result<Self, Problem> {
        let switches = named("context-switches")?;
        counters::check(&switches)?;
        let (switch, waking) = (named("sched:sched_switch")?, named("sched:sched_waking")?);
        let opened = self
            .settings(Role::Wake, &waking, self.cpus.first().copied().unwrap_or(0), 0)
            .and_then(|mut it| it.any_pid().build());
        self.wakee_offset = counters::field_offset("sched", "sched_waking", "pid")
            .and_then(|offset| opened.map(|_| offset).map_err(|error| Problem::io("wakeups cannot be traced", &error)));
        self.events.extend(match self.wakee_offset {
            // Wakeups name threads as the host's first PID namespace does, and so does this tracepoint.
            Ok(_) => vec![(Role::Switch, switch), (Role::Wake, waking), (Role::Stack, switches)],
            Err(_) => vec![(Role::Switch, switches.clone()), (Role::Stack, switches)],
        });
        Ok(Self { has_switches: true, ..self })
    }

    fn rings_on_each_cpu(&self) -> usize {
        1 + usize::from(self.has(Role::Stack))
    }

    /// All the samplers of an execution have `rings` on each CPU.
    fn with_sizes(mut self, stack_size: Option<u32>, rings: usize) -> Result<Self, Problem> {
        self.ring_size = Rings::fair_size(&self.cpus, self.rings_on_each_cpu(), rings)?;
        let fitting = ((self.ring_size / SAMPLES_IN_RING) as u32).clamp(SMALLEST_STACK_SIZE, LARGEST_STACK_SIZE);
        self.stack_size = stack_size.unwrap_or(fitting);
        self.open(&[0], 0, false).map(|_| self)
    }

    /// Opens events that start at the exec of `pid`, or else when they are enabled.
    pub(super) fn open_held(&self, pid: Pid, execution: u32, starts_at_exec: bool) -> Result<Events, Problem> {
        self.open(&[pid.as_raw_pid() as u32], execution, starts_at_exec)
    }

    /// Opens stopped events on each thread of a running service. A thread that appears meanwhile may or may not have
    /// inherited them, and adding its own could count it twice, so all are opened again.
    pub(super) fn open_running(&self, service: Pid, execution: u32) -> Result<Events, Problem> {
        let list = || {
            let threads = tasks::of_service(service).into_iter().flat_map(tasks::thread_ids);
            Vec::from_iter(threads.map(|thread| thread.as_raw_pid() as u32))
        };
        let mut threads = list();
        for _ in 1..MOST_TRIES {
            let events = self.open(&threads, execution, false)?;
            let before = std::mem::replace(&mut threads, list());
            if threads.iter().all(|thread| before.contains(thread)) {
                return Ok(events);
            }
        }
        self.open(&threads, execution, false)
    }

    /// `execution` is the number of the variant's execution.
    fn open(&self, threads: &[u32], execution: u32, starts_at_exec: bool) -> Result<Events, Problem> {
        let mut events = Events::default();
        for &cpu in &self.cpus {
            for (at, (role, event)) in self.events.iter().enumerate() {
                let opened = self.settings(*role, event, cpu, execution).and_then(|mut builder| {
                    if at == 0 {
                        builder.mmap(true).mmap2(true).comm(true).comm_exec(true).task(true);
                        builder.context_switch(self.has_switches).build_id(self.asks_build_ids);
                    }
                    match role {
                        // A blocked thread's own events are stopped, and a wakeup happens wherever its cause runs.
                        Role::Wake => events.open(*role, cpu, builder.any_pid().enabled(starts_at_exec)),
                        _ => events.open_on(threads, *role, cpu, builder.enable_on_exec(starts_at_exec)),
                    }
                });
                opened.map_err(|error| refused(&event.name, &error))?;
            }
        }
        self.hidden.iter().for_each(|hidden| events.run_at_each_stack(hidden.program()));
        Ok(events)
    }

    pub fn has_both_modes(&self) -> bool {
        matches!(self.event.mode, Mode::Widest | Mode::Both)
    }

    pub(super) fn keeps_timeline(&self) -> bool {
        self.has_switches && self.has(Role::Periodic)
    }

    pub fn has(&self, role: Role) -> bool {
        self.events.iter().any(|(own, _)| *own == role)
    }

    /// Cycles become seconds at the rate at which they were counted, which is known only if all of them were.
    pub fn measures_time(&self) -> bool {
        let is_cycles = self.event.code == Code::Fixed(generic::HARDWARE, 0);
        self.event.kind == EventKind::Clock || is_cycles && self.has_both_modes()
    }

    /// What sums the periodic samples of one execution.
    pub(super) fn periodic(&self) -> Periodic {
        match (self.cycles_per_second, self.event.kind) {
            (Some(_), _) => Periodic::of_cycles_as_time(),
            (None, EventKind::Hardware) => Periodic::paced_by_kernel(self.frequency),
            (None, _) => Periodic::default(),
        }
    }

    /// Warns where the sampling falls short of what the diagnostic asked for.
    pub fn warnings(&self, diagnostic: &Diagnostic) -> Vec<Warning> {
        let name = &diagnostic.name;
        if diagnostic.kind == DiagnosticType::Wait {
            let unwoken = |why: &Problem| {
                let message = format!(
                    "in the profile `{name}`, the wait for a CPU after a wakeup counts as blocked time, since {why}"
                );
                Warning::new(WarningKind::PartialProfile, message)
                    .advice(why.help.as_deref().unwrap_or("run under sudo"))
            };
            return Vec::from_iter(self.wakee_offset.as_ref().err().map(unwoken));
        }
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

    /// `records` reads what these settings make the kernel write. A role's unused parts are empty.
    fn settings(&self, role: Role, event: &Event, cpu: usize, execution: u32) -> io::Result<Builder<'static>> {
        let mut builder = counters::builder(event, event.mode, cpu)?;
        // The kernel lowers its limit by itself when samples take long.
        let frequency = || self.frequency_of(execution).min(highest_frequency());
        match (role, self.cycles_per_second) {
            (Role::Periodic, Some(rate)) => builder.sample_period((rate / frequency() as f64).ceil() as u64),
            (Role::Periodic, None) => builder.sample_frequency(frequency()),
            _ => builder.sample_period(1),
        };
        // Sharing a hardware counter in turns would leave gaps in the profile.
        builder.pinned(event.kind == EventKind::Hardware);
        builder.sample(SampleFlag::IDENTIFIER | SampleFlag::TID | SampleFlag::TIME | SampleFlag::PERIOD);
        builder.sample(SampleFlag::CALLCHAIN | SampleFlag::REGS_USER | SampleFlag::STACK_USER);
        let is_whole = matches!(role, Role::Periodic | Role::Stack);
        if !is_whole {
            builder.sample(SampleFlag::RAW);
        }
        builder.sample_regs_user(machine::SAMPLED_REGISTERS).sample_stack_user(match role {
            Role::Periodic | Role::Stack => self.stack_size,
            Role::Switch => SWITCH_STACK_SIZE,
            Role::Wake => 0,
        });
        // Recent kernels refuse a user who may not see their frames, unless these are declined too.
        builder.exclude_callchain_kernel(event.mode == Mode::User || !is_whole).exclude_callchain_user(!is_whole);
        builder.sample_id_all(true).clockid(Clock::MONOTONIC);
        Ok(builder)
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
}

fn refused(name: &str, error: &io::Error) -> Problem {
    match error.raw_os_error() {
        Some(libc::EMFILE) => Problem::io("sampling needs an open file for each CPU", error),
        Some(libc::EACCES | libc::EPERM) => {
            Problem::run("this user may count events, but not sample stacks").help(counters::how_to_allow(1))
        }
        _ => Problem::run(format!("the kernel cannot sample `{name}`: {error}")).help("try `event: cpu-clock`"),
    }
}

fn named(name: &str) -> Result<Event, Problem> {
    Event::new(name, &Origin::default())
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
