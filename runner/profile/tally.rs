//! Turns the records of one execution, in their order, into stacks and their sums.

use std::sync::Arc;

use indexmap::IndexSet;

use super::binaries::Binaries;
use super::periodic::Periodic;
use super::processes::{Place, Processes};
use super::records::{Identity, Mapped, Record, Role, Sample};
use super::rings::Totals;
use super::sums::{Stack, Sums};
use super::timeline::{Tick, Timeline, Waker};
use super::truncation::Cause;
use super::uprobes::{HiddenAddresses, Notes};
use super::waits::{Finished, Waited, Waits};
use super::{events, unwind};

/// Where every tracepoint's record has its flags, and the id of the running thread.
const FLAGS_OFFSET: usize = 2;
const THREAD_OFFSET: usize = 4;
/// `TRACE_FLAG_HARDIRQ` and `TRACE_FLAG_NMI`.
const IN_INTERRUPT: u8 = 0x08 | 0x40;
const IN_SOFT_INTERRUPT: u8 = 0x10;

/// What one execution gave.
#[derive(Default)]
pub struct Tally {
    /// A stack's frames are positions in this.
    pub places: IndexSet<Place>,
    /// Their values are the events that their samples stand for, or nanoseconds.
    pub sums: Sums,
    /// If one was asked for, it takes the place of `sums`. With it come the stacks that it refers to.
    pub timeline: Option<(Timeline, Vec<Stack>)>,
    pub lost: u64,
    pub throttled: u64,
    /// All the periodic events that happened, sampled or not, in the unit of `sums`.
    pub counted: f64,
}

/// What a sampler's records hold, and what is to be kept of them.
pub struct Settings {
    pub keeps_timeline: bool,
    pub wakee_offset: Option<usize>,
    pub has_build_ids: bool,
    pub hidden: Option<Arc<HiddenAddresses>>,
}

pub struct Tallying<'b> {
    tally: Tally,
    binaries: &'b mut Binaries,
    processes: Processes,
    waits: Waits,
    periodic: Periodic,
    settings: &'b Settings,
    longest_chain: usize,
    hidden: Option<Notes<'b>>,
    /// The latest stack, as places and as their positions.
    frames: Vec<Place>,
    stack: Vec<u32>,
}

impl<'b> Tallying<'b> {
    pub fn new(binaries: &'b mut Binaries, settings: &'b Settings, periodic: Periodic) -> Self {
        Self {
            tally: Tally::default(),
            binaries,
            processes: Processes::default(),
            waits: Waits::new(settings.keeps_timeline),
            periodic,
            settings,
            hidden: settings.hidden.as_ref().map(|hidden| hidden.notes()),
            longest_chain: events::longest_chain(),
            frames: Vec::new(),
            stack: Vec::new(),
        }
    }

    pub fn add(&mut self, time: u64, cpu: u32, record: Record) {
        match record {
            Record::Sample(role, sample) => self.sample(time, cpu, role, &sample),
            // Some kernels mark every event's record as having a build id, once another profiler has asked for it.
            Record::Mapped(mapped @ Mapped { identity: Identity::BuildId(_), .. }) if !self.settings.has_build_ids => {
                self.add(time, cpu, Record::Mapped(Mapped { identity: Identity::Unknown, ..mapped }));
            }
            Record::Mapped(mapped) => self.processes.get(mapped.pid).map(&mapped, self.binaries.identify(&mapped)),
            Record::Exec { pid } => {
                self.processes.exec(pid);
                self.waits.exec(pid, time);
            }
            Record::Fork { pid, parent, thread, parent_thread } => {
                self.processes.fork(pid, parent, thread);
                self.waits.fork(pid, thread, parent_thread, time);
            }
            Record::Found { pid, thread, blocked } => {
                self.processes.fork(pid, pid, thread);
                if let Some(sample) = blocked {
                    let stack = self.stack_of_blocked(pid, &sample);
                    let stack = self.waits.number(&stack);
                    self.waits.found_blocked(thread, stack, time);
                }
            }
            Record::StillBlocked { thread, since, whole } if self.waits.is_waiting(thread, since) => {
                let stack = whole.and_then(|sample| self.whole_stack(&sample));
                self.waits.set_apart(thread, stack.as_deref());
            }
            Record::StillBlocked { .. } => {}
            Record::Exit { pid, thread } => {
                self.processes.exit(pid, thread);
                self.waits.exit(pid, thread, time);
            }
            Record::SwitchOut { pid, thread, is_preempted } => self.waits.switch_out(pid, thread, is_preempted, time),
            Record::SwitchIn { pid, thread } => self.waits.switch_in(pid, thread, cpu, time),
            Record::Lost(count) => self.tally.lost += count,
            Record::Throttled => self.tally.throttled += 1,
        }
    }

    fn sample(&mut self, time: u64, cpu: u32, role: Role, sample: &Sample) {
        let id_at = |offset: usize| Some(u32::from_ne_bytes(*sample.raw.get(offset..)?.first_chunk()?));
        if role != Role::Wake {
            let process = self.processes.get(sample.pid);
            let hidden = &mut |place| self.hidden.as_mut()?.address(time, cpu, place);
            unwind::stack(sample, process, self.binaries, self.longest_chain, hidden, &mut self.frames);
            if let (Role::Switch, Some(Place::Truncated(cause @ Cause::TooDeep))) = (role, self.frames.last_mut()) {
                *cause = Cause::TopOnly;
            }
            self.stack.clear();
            self.stack.extend(self.frames.iter().map(|place| self.tally.places.insert_full(*place).0 as u32));
        }
        match role {
            Role::Periodic if self.settings.keeps_timeline => {
                let stack = self.waits.number(&self.stack);
                self.waits.tick(sample.pid, sample.thread, Tick { time, period: sample.period, cpu, stack });
            }
            Role::Periodic => self.periodic.add(time, sample.thread, cpu, self.stack[..].into(), sample.period),
            Role::Stack => self.waits.whole(sample.thread, &self.stack, sample.kernel_chain.len()),
            Role::Switch => {
                let (stack, outer_id) =
                    (self.waits.number(&self.stack), self.settings.wakee_offset.and(id_at(THREAD_OFFSET)));
                self.waits.top(sample.thread, outer_id, stack, sample.registers.map_or(0, |registers| registers.sp));
            }
            Role::Wake => {
                let waker = match sample.raw.get(FLAGS_OFFSET).copied().unwrap_or_default() {
                    flags if flags & IN_INTERRUPT != 0 => Waker::Interrupt,
                    flags if flags & IN_SOFT_INTERRUPT != 0 => Waker::SoftInterrupt(sample.thread),
                    _ => Waker::Thread(sample.thread),
                };
                self.settings.wakee_offset.and_then(id_at).inspect(|wakee| self.waits.wake(*wakee, waker, time));
            }
        }
    }

    /// The frame pointer of a blocked thread is not known, so its stack may end early.
    fn stack_of_blocked(&mut self, pid: u32, sample: &Sample) -> Vec<u32> {
        let mut frames = Vec::new();
        unwind::stack(sample, self.processes.get(pid), self.binaries, self.longest_chain, &mut |_| None, &mut frames);
        frames.retain(|place| *place != Place::Unknown);
        let frames =
            frames.into_iter().map(|place| if matches!(place, Place::Truncated(_)) { Place::Earlier } else { place });
        frames.map(|place| self.position(place)).collect()
    }

    fn whole_stack(&mut self, sample: &Sample) -> Option<Vec<u32>> {
        let (process, mut frames) = (self.processes.get(sample.pid), Vec::new());
        unwind::stack(sample, process, self.binaries, self.longest_chain, &mut |_| None, &mut frames);
        // What a return probe hides is noted only for the kernel's own copies, so those are the better guide.
        let is_hidden = frames.last() == Some(&Place::Truncated(Cause::ReturnProbe));
        (!is_hidden).then(|| frames.into_iter().map(|place| self.position(place)).collect())
    }

    fn position(&mut self, place: Place) -> u32 {
        self.tally.places.insert_full(place).0 as u32
    }

    /// The sampling has ended at `time`.
    pub fn finish(mut self, time: u64, totals: &Totals) -> Tally {
        self.tally.lost = self.tally.lost.max(totals.lost);
        self.tally.counted = std::mem::take(&mut self.periodic).finish(&totals.by_cpu, &mut self.tally.sums);
        let Finished { stacks, waited, timeline } = std::mem::take(&mut self.waits).finish(time);
        if self.settings.keeps_timeline {
            return Tally { timeline: Some((timeline, stacks)), ..self.tally };
        }
        for Waited { stack, blocked, runnable } in waited {
            let stack = &stacks[stack as usize];
            if blocked.samples > 0 {
                self.tally.sums.add(stack.clone(), blocked);
            }
            if runnable.samples > 0 {
                let marked = [&[self.position(Place::Runnable)], &stack[..]].concat();
                self.tally.sums.add(marked.into(), runnable);
            }
        }
        self.tally
    }
}
