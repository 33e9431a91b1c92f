//! The thread that empties the rings during one execution, and counts each stack.

mod running;

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use indexmap::IndexSet;
use perf_event::Counter;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;
use rustix::thread::{MembarrierCommand, membarrier};
use rustix::time::{ClockId, clock_gettime};

use super::binaries::Binaries;
use super::events::{self, Ring};
use super::processes::{Place, Processes};
use super::records::{self, Record};
use super::sums::{Sum, Sums};
use super::unwind;

/// A program that the workload builds, runs and deletes must be opened while it is there.
const LONGEST_SLEEP: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// Dropping it ends the thread and closes the events.
pub struct Reader {
    /// Closing it tells the thread that the execution has ended.
    running: Option<PipeWriter>,
    thread: Option<JoinHandle<io::Result<Finished>>>,
}

/// An execution's samples, and its events: stopped, and without their rings.
type Finished = (Tally, Vec<Counter>);

/// What one execution gave.
#[derive(Default)]
pub struct Tally {
    /// A stack's frames are positions in this.
    pub places: IndexSet<Place>,
    /// Their values are the events that their samples stand for.
    pub sums: Sums,
    pub lost: u64,
    pub throttled: u64,
    /// All the events that happened, sampled or not.
    pub events: u64,
    /// The time in which they happened, summed over the CPUs.
    pub nanoseconds: u64,
}

impl Reader {
    /// The thread gets the CPUs of the caller, which has stepped off the workload's. A service's events start here.
    pub fn start(mut rings: Vec<Ring>, service: Option<Pid>, binaries: Arc<Mutex<Binaries>>) -> io::Result<Self> {
        let (before, mut known) = (totals(&mut rings)?, Vec::new());
        if let Some(service) = service {
            // In this order nothing is missed: what changes while `/proc` is read comes as a record too.
            rings.iter_mut().try_for_each(|ring| ring.enable())?;
            known = running::records(service);
        }
        let (ended, running) = io::pipe()?;
        let work = move || {
            let mut binaries = binaries.lock().unwrap_or_else(PoisonError::into_inner);
            let mut tally = read(&mut rings, known, &ended, &mut binaries)?;
            let after = totals(&mut rings)?;
            let [events, nanoseconds, lost] = std::array::from_fn(|at| after[at].saturating_sub(before[at]));
            (tally.events, tally.nanoseconds, tally.lost) = (events, nanoseconds, tally.lost.max(lost));
            // The kernel frees the rings' pages after a grace period, which must not end within a timed execution.
            let events = rings.into_iter().map(Ring::into_counter).collect();
            membarrier(MembarrierCommand::Global).unwrap_or_else(|error| log::debug!("membarrier failed: {error}"));
            Ok((tally, events))
        };
        Ok(Self { running: Some(running), thread: Some(thread::Builder::new().name("profiler".into()).spawn(work)?) })
    }

    /// Ends the thread, once the execution has ended, and returns what it read.
    pub fn finish(&mut self) -> io::Result<Finished> {
        self.running = None;
        let ended = self.thread.take().and_then(|thread| thread.join().ok());
        ended.unwrap_or_else(|| Err(io::Error::other("the thread that reads them ended early")))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if self.thread.is_some()
            && let Err(error) = self.finish()
        {
            log::debug!("the profiler of an abandoned execution failed: {error}");
        }
    }
}

fn read(rings: &mut [Ring], known: Vec<Record>, ended: &PipeReader, binaries: &mut Binaries) -> io::Result<Tally> {
    let (mut tally, mut processes) = (Tally::default(), Processes::default());
    let (mut pending, mut stack) = (Vec::from_iter(known.into_iter().map(|record| (0, record))), Vec::new());
    let longest_chain = events::longest_chain();
    let mut horizon = 0;
    while horizon != u64::MAX {
        // The kernel has written the record of an mmap, fork or exec before anything can follow from it. So once
        // every ring has been read after this moment, no record from before it depends on one that is yet to come.
        horizon = if wait(rings, ended)? { u64::MAX } else { now() };
        if horizon == u64::MAX {
            rings.iter_mut().try_for_each(|ring| ring.disable())?;
        }
        rings.iter_mut().for_each(|ring| drain(ring, horizon, &mut pending));
        pending.sort_by_key(|(time, _)| *time);
        for (_, record) in pending.drain(..pending.partition_point(|(time, _)| *time <= horizon)) {
            match record {
                Record::Sample(sample) => {
                    unwind::stack(&sample, processes.get(sample.pid), binaries, longest_chain, &mut stack);
                    tally.add(&stack, sample.period);
                }
                Record::Mapped(mapped) => processes.get(mapped.pid).map(&mapped, binaries.identify(&mapped)),
                Record::Exec { pid } => processes.exec(pid),
                Record::Fork { pid, parent, thread } => processes.fork(pid, parent, thread),
                Record::Exit { pid, thread } => processes.exit(pid, thread),
                Record::Lost(count) => tally.lost += count,
                Record::Throttled => tally.throttled += 1,
            }
        }
    }
    Ok(tally)
}

/// The events, the nanoseconds in which they happened, and the lost records, since the events were opened.
fn totals(rings: &mut [Ring]) -> io::Result<[u64; 3]> {
    rings.iter_mut().try_fold([0; 3], |[events, nanoseconds, lost], ring| {
        let own = ring.read_full()?;
        let running = own.time_running().unwrap_or_default().as_nanos() as u64;
        Ok([events + own.count(), nanoseconds + running, lost + own.lost().unwrap_or_default()])
    })
}

/// Sleeps until a ring has something to read, and tells whether the execution has ended.
fn wait(rings: &[Ring], ended: &PipeReader) -> io::Result<bool> {
    // SAFETY: each ring owns its descriptor, and is borrowed for longer than the list lives.
    let files = rings.iter().map(|ring| unsafe { BorrowedFd::borrow_raw(ring.as_raw_fd()) });
    let mut files: Vec<_> = files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)).collect();
    files.insert(0, PollFd::new(ended, PollFlags::IN));
    rustix::io::retry_on_intr(|| poll(&mut files, Some(&LONGEST_SLEEP)))?;
    // A ring whose last process has gone is ready for good, and must not keep this thread spinning.
    if files.iter().any(|file| file.revents().contains(PollFlags::HUP)) {
        rustix::io::retry_on_intr(|| poll(&mut files[..1], Some(&LONGEST_SLEEP)))?;
    }
    Ok(!files[0].revents().is_empty())
}

/// Stops after the first record past the horizon, so that a ring that keeps filling cannot fill the memory.
fn drain(ring: &mut Ring, horizon: u64, pending: &mut Vec<(u64, Record)>) {
    while let Some(raw) = ring.next_record() {
        if let Some((time, record)) = records::parse(raw.ty(), raw.misc().into(), &raw.to_contiguous()) {
            pending.push((time, record));
            if time > horizon {
                break;
            }
        }
    }
}

fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Tally {
    fn add(&mut self, stack: &[Place], period: u64) {
        let stack = stack.iter().map(|place| self.places.insert_full(*place).0 as u32).collect();
        self.sums.add(stack, Sum { samples: 1, value: period as f64 });
    }
}
