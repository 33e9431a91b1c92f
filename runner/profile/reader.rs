//! The threads that empty the rings during one execution, and tally their records in order.
//!
//! They are two, since the first sample in a large binary stalls the tally for longer than a ring lasts.

use std::collections::HashMap;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;
use rustix::thread::{MembarrierCommand, membarrier};
use rustix::time::{ClockId, clock_gettime};

use super::binaries::Binaries;
use super::budget::Budget;
use super::events::Sampler;
use super::long_waits::LongWaits;
use super::records::{self, Record, Role};
use super::rings::{Events, Ring, Rings};
use super::running;
use super::tally::{Settings, Tally, Tallying};
use crate::problem::Problem;

/// A program that the workload builds, runs and deletes must be opened while it is there.
const LONGEST_SLEEP: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
/// One in a root of its own must be opened while it runs. After a new program the sleeps start again at this, and double.
const SHORTEST_SLEEP: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000 };
/// The bytes of records that may wait for the tally. Past that the rings fill, and the kernel counts what it drops.
const LONGEST_BACKLOG: usize = 32 << 20;

/// Dropping it ends the thread and closes the events.
pub struct Reader {
    /// Closing it tells the thread that the execution has ended.
    running: Option<PipeWriter>,
    thread: Option<JoinHandle<io::Result<Finished>>>,
}

/// An execution's samples, and its events: stopped, and without their rings.
type Finished = (Tally, Events);

/// A record with its time and its CPU.
type Timed = (u64, u32, Record);

impl Reader {
    /// The slow part of starting.
    pub fn prepare(sampler: &Sampler, events: Events) -> Result<(Events, Rings), Problem> {
        let rings = Rings::map(&sampler.cpus, sampler.has(Role::Stack), sampler.ring_size)?;
        events.direct_to(&rings).map_err(failed)?;
        Ok((events, rings))
    }

    /// The thread gets the CPUs of the caller, which has stepped off the workload's. A service's events start here.
    pub fn start(
        sampler: &Sampler,
        (mut events, mut rings): (Events, Rings),
        service: Option<Pid>,
        binaries: Arc<Mutex<Binaries>>,
    ) -> Result<Self, Problem> {
        let (before, mut known) = (events.totals().map_err(failed)?, Vec::new());
        if let Some(service) = service {
            // In this order nothing is missed: what changes while `/proc` is read comes as a record too.
            let started = now();
            events.enable().map_err(failed)?;
            known.extend(running::records(service, sampler).into_iter().map(|record| (started, 0, record)));
        }
        let (ended, running) = io::pipe().map_err(failed)?;
        let settings = Settings {
            keeps_timeline: sampler.keeps_timeline(),
            wakee_offset: sampler.wakee_offset.clone().ok(),
            has_build_ids: sampler.asks_build_ids,
            hidden: sampler.hidden.clone(),
        };
        let periodic = sampler.periodic();
        let long_waits = sampler.has(Role::Stack).then(|| LongWaits::new(sampler.stack_size));
        let work = move || {
            let mut binaries = binaries.lock().unwrap_or_else(PoisonError::into_inner);
            let mut tallying = Tallying::new(&mut binaries, &settings, periodic);
            let (backlog, (sender, batches)) = (AtomicUsize::new(0), mpsc::channel());
            let end = thread::scope(|scope| {
                let work = || read(&mut rings.all, &mut events, known, long_waits, &ended, sender, &backlog);
                let reader = thread::Builder::new().name("rings".into()).spawn_scoped(scope, work)?;
                for (time, cpu, record) in batches.into_iter().flatten() {
                    backlog.fetch_sub(record.size(), Relaxed);
                    tallying.add(time, cpu, record);
                }
                reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })?;
            let tally = tallying.finish(end, &events.totals()?.since(&before));
            // The kernel frees the rings' pages after a grace period, which must not end within a timed execution.
            drop(rings);
            membarrier(MembarrierCommand::Global).unwrap_or_else(|error| log::debug!("membarrier failed: {error}"));
            Ok((tally, events))
        };
        let thread = thread::Builder::new().name("profiler".into()).spawn(work).map_err(failed)?;
        Ok(Self { running: Some(running), thread: Some(thread) })
    }

    /// Has the thread stop the events, and does not wait for it.
    pub fn stop(&mut self) {
        self.running = None;
    }

    /// Ends the thread, once the execution has ended, and returns what it read.
    pub fn finish(&mut self) -> io::Result<Finished> {
        self.stop();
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

fn failed(error: io::Error) -> Problem {
    Problem::io("the profiler cannot start", &error)
}

/// Sends the records on in order, and adds their sizes to `backlog`. It gives the time at which the sampling ended.
fn read(
    rings: &mut [Ring],
    events: &mut Events,
    mut pending: Vec<Timed>,
    mut long_waits: Option<LongWaits>,
    ended: &PipeReader,
    tally: mpsc::Sender<Vec<Timed>>,
    backlog: &AtomicUsize,
) -> io::Result<u64> {
    let roles = HashMap::from_iter(events.roles());
    let mut sleep = SHORTEST_SLEEP;
    let (mut budget, mut takes_stacks) = (Budget::default(), true);
    loop {
        let has_ended = wait(rings, ended, &sleep)?;
        let time = now();
        if has_ended {
            events.disable()?;
        }
        // The kernel has written the record of an mmap, fork or exec before anything can follow from it. So once
        // every ring has been read after this moment, no record from before it depends on one that is yet to come.
        let horizon = if has_ended { u64::MAX } else { time };
        rings.iter_mut().for_each(|ring| drain(ring, &roles, horizon, &mut pending));
        pending.sort_by_key(|(time, ..)| *time);
        let due = Vec::from_iter(pending.drain(..pending.partition_point(|(time, ..)| *time <= horizon)));
        let has_new_code = due.iter().any(|(.., record)| matches!(record, Record::Exec { .. }));
        sleep = if has_new_code { SHORTEST_SLEEP } else { LONGEST_SLEEP.min(sleep + sleep) };
        let stacks = due.iter().filter(|(.., record)| matches!(record, Record::Sample(Role::Stack, _))).count();
        if !has_ended && budget.allows_more(stacks, time) != takes_stacks {
            takes_stacks = !takes_stacks;
            events.take_whole_stacks(takes_stacks)?;
        }
        if let Some(long_waits) = long_waits.as_mut().filter(|_| !has_ended) {
            long_waits.follow(due.iter().rev().map(|(time, _, record)| (*time, record)));
            let (blocked, copied) = (long_waits.still_blocked(), now());
            pending.extend(blocked.into_iter().map(|record| (copied, 0, record)));
        }
        backlog.fetch_add(due.iter().map(|(.., record)| record.size()).sum(), Relaxed);
        if tally.send(due).is_err() || has_ended {
            return Ok(time);
        }
        while backlog.load(Relaxed) > LONGEST_BACKLOG && tally.send(Vec::new()).is_ok() {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Sleeps until a ring has something to read, and tells whether the execution has ended. A lossy ring wakes nobody.
fn wait(rings: &[Ring], ended: &PipeReader, longest: &Timespec) -> io::Result<bool> {
    let watched = rings.iter().filter(|ring| !ring.is_lossy);
    // SAFETY: each ring owns its descriptor, and is borrowed for longer than the list lives.
    let files = watched.map(|ring| unsafe { BorrowedFd::borrow_raw(ring.memory.as_raw_fd()) });
    let mut files: Vec<_> = files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)).collect();
    files.insert(0, PollFd::new(ended, PollFlags::IN));
    rustix::io::retry_on_intr(|| poll(&mut files, Some(longest)))?;
    Ok(!files[0].revents().is_empty())
}

/// Stops after the first record past the horizon, so that a ring that keeps filling cannot fill the memory.
fn drain(ring: &mut Ring, roles: &HashMap<u64, Role>, horizon: u64, pending: &mut Vec<Timed>) {
    while let Some(raw) = ring.memory.next_record() {
        match records::parse(raw.ty(), raw.misc().into(), &raw.to_contiguous(), roles) {
            Some((_, Record::Lost(_))) if ring.is_lossy => {}
            Some((time, record)) => {
                pending.push((time, ring.cpu as u32, record));
                if time > horizon {
                    break;
                }
            }
            None => {}
        }
    }
}

fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
