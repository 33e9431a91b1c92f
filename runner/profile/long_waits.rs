//! Finds the threads that are still blocked when the rings are read, and copies the stacks that the kernel has not.
//!
//! The budget of whole stacks goes to the waits that are many. The few long ones matter more, and hold still.

use std::collections::{HashMap, HashSet};

use super::records::{Extent, Record, Role, Sample};
use super::running;

/// The stacks that are copied after one reading of the rings. The others have their turn after the next.
const MOST_COPIES: usize = 32;

pub struct LongWaits {
    stack_size: u32,
    /// By thread.
    waiting: HashMap<u32, Waiting>,
}

struct Waiting {
    since: u64,
    /// The top of its stack, unless the kernel has taken the whole.
    top: Option<Sample>,
}

impl LongWaits {
    pub fn new(stack_size: u32) -> Self {
        Self { stack_size, waiting: HashMap::new() }
    }

    /// Takes note of the next records. Only each thread's last ones count, so they come latest first.
    pub fn follow<'r>(&mut self, latest_first: impl Iterator<Item = (u64, &'r Record)>) {
        let (mut seen, mut leaving) = (HashSet::new(), HashMap::new());
        for (time, record) in latest_first {
            match *record {
                Record::SwitchOut { thread, is_preempted: false, .. } if seen.insert(thread) => {
                    self.waiting.insert(thread, Waiting { since: time, top: None });
                    leaving.insert(thread, false);
                }
                Record::SwitchOut { thread, .. } | Record::SwitchIn { thread, .. } | Record::Exit { thread, .. } => {
                    leaving.remove(&thread);
                    if seen.insert(thread) {
                        self.waiting.remove(&thread);
                    }
                }
                Record::Sample(role @ (Role::Switch | Role::Stack), ref sample) => {
                    let thread = sample.thread;
                    if let Some((has_whole, waiting)) = leaving.get_mut(&thread).zip(self.waiting.get_mut(&thread)) {
                        *has_whole |= role == Role::Stack;
                        waiting.top = (!*has_whole).then(|| sample.clone());
                    }
                }
                _ => {}
            }
        }
    }

    /// A record for each thread that has been blocked since the last call. The copy holds only if no record from before
    /// the end of this call says that the thread has run again.
    pub fn still_blocked(&mut self) -> Vec<Record> {
        let mut all = Vec::from_iter(self.waiting.drain());
        all.sort_by_key(|(_, waiting)| (waiting.top.is_some(), waiting.since));
        let with_whole = all.partition_point(|(_, waiting)| waiting.top.is_none());
        self.waiting.extend(all.drain(all.len().min(with_whole + MOST_COPIES)..));
        let record = |(thread, Waiting { since, top })| Record::StillBlocked {
            thread,
            since,
            whole: top.and_then(|top| self.whole(top)),
        };
        all.into_iter().map(record).collect()
    }

    fn whole(&self, top: Sample) -> Option<Sample> {
        let sp = top.registers.filter(|_| top.extent != Extent::Of32Bit)?.sp;
        let stack = running::read_memory(top.thread, sp, self.stack_size)?;
        let extent = if stack.len() < self.stack_size as usize { Extent::Short } else { Extent::Full };
        Some(Sample { stack, extent, ..top })
    }
}
