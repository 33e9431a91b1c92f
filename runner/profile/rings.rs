//! A sampler's open events, and the rings that the kernel writes their records to.

use std::io;
use std::os::fd::AsRawFd;

use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, ReadFormat};
use perf_event_open_sys::ioctls;

use super::records::Role;
use crate::problem::Problem;

/// Every sample takes up its whole `stack-size`, so by default this holds an eighth of a second.
const LARGEST_RING: usize = 8 << 20;
/// A ring of this size holds two of the largest samples.
const SMALLEST_RING: usize = 128 << 10;
/// What the rings of a host with many CPUs take together.
const ALL_RINGS: usize = 256 << 20;

/// The kernel maps no ring for an inherited event that follows a task from CPU to CPU, so each CPU has its own.
pub struct Rings {
    pub all: Vec<Ring>,
    /// The bytes of each.
    pub size: usize,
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

/// The periodic events, the nanoseconds in which they happened, and the lost records, since the events were opened.
pub type Totals = [u64; 3];

impl Rings {
    /// They are mapped for one execution, since others may need the locked memory in between.
    pub fn map(cpus: &[usize], with_lossy: bool) -> Result<Self, Problem> {
        let kinds: &[bool] = if with_lossy { &[false, true] } else { &[false] };
        let places = Vec::from_iter(cpus.iter().flat_map(|cpu| kinds.iter().map(|kind| (*cpu, *kind))));
        let mut size: usize = 1 << (ALL_RINGS / places.len().max(1)).clamp(SMALLEST_RING, LARGEST_RING).ilog2();
        loop {
            let mut owner = Builder::new(Software::DUMMY);
            owner.clockid(Clock::MONOTONIC).wakeup_watermark(size / 8);
            let owners = places.iter().map(|(cpu, _)| owner.one_cpu(*cpu).build());
            let owners: io::Result<Vec<Counter>> = owners.collect();
            let owners = owners.map_err(|error| Problem::io("sampling needs an open file for each CPU", &error))?;
            let ring =
                |(owner, &(cpu, is_lossy)): (Counter, _)| Ok(Ring { memory: owner.sampled(size)?, cpu, is_lossy });
            match owners.into_iter().zip(&places).map(ring).collect::<io::Result<_>>() {
                Ok(all) => return Ok(Self { all, size }),
                // How much a user may lock depends on what their other processes hold, so only trying tells.
                Err(error) if size > SMALLEST_RING => {
                    log::debug!("cannot map rings of {size} bytes, trying half: {error}");
                    size /= 2;
                }
                Err(error) => {
                    return Err(Problem::run(format!("there is no locked memory for the samples: {error}"))
                        .help("end this user's other profilers, raise `ulimit -l`, or run under sudo"));
                }
            }
        }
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

    pub fn totals(&mut self) -> io::Result<Totals> {
        let mut counted = self.0.iter_mut().filter(|event| event.role != Role::Stack);
        counted.try_fold([0; 3], |[events, nanoseconds, lost], event| {
            let own = event.counter.read_full()?;
            let running = own.time_running().unwrap_or_default().as_nanos() as u64;
            let (count, running) = if event.role == Role::Periodic { (own.count(), running) } else { (0, 0) };
            Ok([events + count, nanoseconds + running, lost + own.lost().unwrap_or_default()])
        })
    }
}
