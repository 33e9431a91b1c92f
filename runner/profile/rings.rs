//! A sampler's open events, and the rings that the kernel writes their records to.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, ReadFormat};
use perf_event_open_sys::ioctls;

use super::records::Role;
use crate::counters;
use crate::host::user;
use crate::problem::Problem;

/// Every sample takes up its whole `stack-size`, so by default this holds an eighth of a second.
const LARGEST_RING: usize = 8 << 20;
/// A ring of this size holds one of the largest samples. A user with no `ulimit -l` has room for seven on each CPU.
const SMALLEST_RING: usize = 64 << 10;
/// What one sampler's rings take together on a host with many CPUs.
const ALL_RINGS: usize = 256 << 20;

/// The kernel maps no ring for an inherited event that follows a task from CPU to CPU, so each CPU has its own.
pub struct Rings {
    pub all: Vec<Ring>,
}

/// It belongs to an event that counts nothing, so it outlasts the threads whose events write to it.
pub struct Ring {
    pub memory: perf_event::Sampler,
    pub cpu: usize,
    /// It is for [`Role::Stack`], and is meant to overflow.
    pub is_lossy: bool,
}

/// A sampler's events on the threads of one process tree. New threads and children inherit them.
#[derive(Default)]
pub struct Events(Vec<Opened>);

struct Opened {
    role: Role,
    cpu: usize,
    counter: Counter,
}

/// What has happened since the events were opened.
#[derive(Default)]
pub struct Totals {
    pub by_cpu: BTreeMap<u32, Counted>,
    /// The records that found no room.
    pub lost: u64,
}

/// The periodic events on one CPU, and the time in which they happened.
#[derive(Clone, Copy, Default)]
pub struct Counted {
    pub events: u64,
    pub nanoseconds: u64,
}

impl Rings {
    /// The largest size for a sampler's rings, of which it has `own` on each CPU, that leaves room for as large ones
    /// of the other samplers of an execution. `all` counts those too.
    pub fn fair_size(cpus: &[usize], own: usize, all: usize) -> Result<usize, Problem> {
        let largest = 1 << (ALL_RINGS / (cpus.len() * own).max(1)).clamp(SMALLEST_RING, LARGEST_RING).ilog2();
        // Counters have rings too in a variant's first execution, and get them first.
        let sizes = |size| std::iter::repeat_n(size, all).chain([counters::RING_SIZE]).collect();
        map_largest(cpus, largest, sizes).map(|(size, _)| size)
    }

    /// They are mapped for one execution, since others may need the locked memory in between.
    pub fn map(cpus: &[usize], with_lossy: bool, largest: usize) -> Result<Self, Problem> {
        let kinds: &[bool] = if with_lossy { &[false, true] } else { &[false] };
        let (_, memories) = map_largest(cpus, largest, |size| vec![size; kinds.len()])?;
        let places = cpus.iter().flat_map(|cpu| kinds.iter().map(|kind| (*cpu, *kind)));
        let all = memories.into_iter().zip(places).map(|(memory, (cpu, is_lossy))| Ring { memory, cpu, is_lossy });
        Ok(Self { all: all.collect() })
    }
}

/// Maps rings of `sizes` on each CPU, halving `size` until they fit. How much a user may lock depends on what their
/// other processes hold, so only trying tells.
fn map_largest(
    cpus: &[usize],
    mut size: usize,
    sizes: impl Fn(usize) -> Vec<usize>,
) -> Result<(usize, Vec<perf_event::Sampler>), Problem> {
    loop {
        let (mut owner, sizes) = (Builder::new(Software::DUMMY), sizes(size));
        owner.clockid(Clock::MONOTONIC).wakeup_watermark(size / 8);
        let places = cpus.iter().flat_map(|cpu| sizes.iter().map(|size| (*cpu, *size)));
        let owners = places.map(|(cpu, size)| Ok((owner.one_cpu(cpu).build()?, size))).collect::<io::Result<Vec<_>>>();
        let owners = owners.map_err(|error| Problem::io("sampling needs an open file for each CPU", &error))?;
        match owners.into_iter().map(|(owner, size)| owner.sampled(size)).collect() {
            Ok(rings) => return Ok((size, rings)),
            Err(error) if size > SMALLEST_RING => {
                log::debug!("cannot map rings of {size} bytes, trying half: {error}");
                size /= 2;
            }
            Err(error) => {
                let privileges = user::how_to_get("the capability IPC_LOCK");
                return Err(Problem::run(format!("there is too little locked memory for the samples: {error}"))
                    .help(format!("take fewer profiles at once, or raise `ulimit -l`; or {privileges}")));
            }
        }
    }
}

impl Totals {
    pub fn since(mut self, before: &Self) -> Self {
        for (now, before) in self.by_cpu.values_mut().zip(before.by_cpu.values()) {
            now.events = now.events.saturating_sub(before.events);
            now.nanoseconds = now.nanoseconds.saturating_sub(before.nanoseconds);
        }
        Self { lost: self.lost.saturating_sub(before.lost), ..self }
    }
}

impl Events {
    pub fn open(&mut self, role: Role, cpu: usize, builder: &Builder<'_>) -> io::Result<()> {
        // Before Linux 6.0 only a later record tells of a loss.
        let with_lost = builder.clone().read_format(ReadFormat::TOTAL_TIME_RUNNING | ReadFormat::LOST).build();
        let with_lost = with_lost.inspect_err(|error| log::debug!("sampling without PERF_FORMAT_LOST: {error}"));
        self.0.push(Opened { role, cpu, counter: with_lost.or_else(|_| builder.build())? });
        Ok(())
    }

    /// Opens one on each of the threads. One that has ended is left out.
    pub fn open_on(&mut self, threads: &[u32], role: Role, cpu: usize, builder: &mut Builder<'_>) -> io::Result<()> {
        threads.iter().try_for_each(|thread| {
            match self.open(role, cpu, builder.observe_pid(*thread as i32).inherit(true)) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(()),
                opened => opened,
            }
        })
    }

    /// Has each write to its CPU's ring, until that is unmapped.
    pub fn direct_to(&self, rings: &Rings) -> io::Result<()> {
        for ring in &rings.all {
            for event in self.0.iter().filter(|it| (it.cpu, it.role == Role::Stack) == (ring.cpu, ring.is_lossy)) {
                // SAFETY: both descriptors are open perf events, and the call takes no pointer.
                if unsafe { ioctls::SET_OUTPUT(event.counter.as_raw_fd(), ring.memory.as_raw_fd()) } < 0 {
                    return Err(io::Error::last_os_error());
                }
            }
        }
        Ok(())
    }

    /// Has those that take whole stacks run a BPF program. A tracepoint's event refuses it.
    pub fn run_at_each_stack(&self, program: BorrowedFd<'_>) {
        for event in self.0.iter().filter(|event| matches!(event.role, Role::Periodic | Role::Stack)) {
            // SAFETY: both descriptors are open, and the call takes no pointer.
            if unsafe { ioctls::SET_BPF(event.counter.as_raw_fd(), program.as_raw_fd() as u32) } < 0 {
                log::debug!("a sampled event runs no BPF program: {}", io::Error::last_os_error());
            }
        }
    }

    /// The role of each, by the id in its samples.
    pub fn roles(&self) -> impl Iterator<Item = (u64, Role)> {
        self.0.iter().map(|event| (event.counter.id(), event.role))
    }

    pub fn enable(&mut self) -> io::Result<()> {
        self.0.iter_mut().try_for_each(|event| event.counter.enable())
    }

    pub fn disable(&mut self) -> io::Result<()> {
        self.0.iter_mut().try_for_each(|event| event.counter.disable())
    }

    /// Stops or restarts the events that take the whole stacks of waits, in all threads.
    pub fn take_whole_stacks(&mut self, is_on: bool) -> io::Result<()> {
        let mut counters = self.0.iter_mut().filter(|event| event.role == Role::Stack).map(|event| &mut event.counter);
        counters.try_for_each(|counter| if is_on { counter.enable() } else { counter.disable() })
    }

    pub fn totals(&mut self) -> io::Result<Totals> {
        let mut totals = Totals::default();
        for event in self.0.iter_mut().filter(|event| event.role != Role::Stack) {
            let own = event.counter.read_full()?;
            totals.lost += own.lost().unwrap_or_default();
            if event.role == Role::Periodic {
                let counted = totals.by_cpu.entry(event.cpu as u32).or_default();
                counted.events += own.count();
                counted.nanoseconds += own.time_running().unwrap_or_default().as_nanos() as u64;
            }
        }
        Ok(totals)
    }
}
