//! The critical path: what the workload's main thread was held up by, at each moment of an execution.
//!
//! While a thread runs, that is its own stack. While it is blocked until another thread wakes it, it is whatever held up
//! that thread in the meantime. A wait for a lock stays with the thread that wants the lock, since the holder's work
//! would not have held it up without it. So a thread that nobody waits for is never on the path.

use std::collections::HashMap;

use super::site::{Awaited, Site};
use crate::format::CauseKind;
use crate::profile::timeline::{Thread, Tick, Wait, Waker};

/// A longer chain of threads that wait for each other is taken for a circle, which lost records can make.
const LONGEST_CHAIN: u32 = 1000;
/// A thread that ends this many nanoseconds before an unseen wakeup, or in the last tenth of the wait, has caused it.
const JUST_ENDED: u64 = 1_000_000;
/// A thread that waits for locks for this share of some time is kept from its work, and not idle.
const LOCKED_OUT: f64 = 0.1;

/// Nanoseconds.
#[derive(Default)]
pub struct Spent {
    /// By the number of the site. If that has none of the user's functions, the site of the nearest thread that waits for
    /// it and has some comes with it.
    pub at: HashMap<(CauseKind, u32, Option<u32>), f64>,
    /// All the time off the CPU, with a site or not, except `displaced`.
    pub waiting: f64,
    /// The time for which other programs had taken the CPU.
    pub displaced: f64,
}

/// A stretch of one thread's life.
#[derive(Clone, Copy)]
struct Span {
    thread: u32,
    from: u64,
    to: u64,
    waiter: Option<u32>,
    depth: u32,
}

struct Walk<'a> {
    threads: &'a HashMap<u32, Thread>,
    sites: &'a [Site],
    /// Those of all threads in their order, as are the `exits`.
    ticks: Vec<Tick>,
    exits: Vec<(u64, u32)>,
    spans: Vec<Span>,
    spent: Spent,
}

/// All time on a CPU, whether anything waited for it or not.
pub fn on_cpu(threads: &HashMap<u32, Thread>) -> Spent {
    let mut spent = Spent::default();
    for tick in threads.values().flat_map(|thread| &thread.ticks) {
        *spent.at.entry((CauseKind::Cpu, tick.stack, None)).or_default() += tick.period as f64;
    }
    spent
}

/// The path of the process `pid`. A stack's number is the position of its site.
pub fn critical(threads: &HashMap<u32, Thread>, sites: &[Site], pid: u32) -> Spent {
    let mut ticks = Vec::from_iter(threads.values().flat_map(|thread| &thread.ticks).copied());
    ticks.sort_by_key(|tick| tick.time);
    let mut exits = Vec::from_iter(threads.iter().filter_map(|(id, thread)| Some((thread.end?, *id))));
    exits.sort_unstable();
    let mut walk = Walk { threads, sites, ticks, exits, spans: Vec::new(), spent: Spent::default() };
    if let Some(main) = threads.get(&pid) {
        let span = Span { thread: pid, from: main.start, to: main.end.unwrap_or(u64::MAX), waiter: None, depth: 0 };
        // The first thread may end before the others.
        let last = walk.exits.iter().rfind(|(_, thread)| threads[thread].pid == pid);
        walk.spans.extend(last.map(|&(to, thread)| Span { thread, from: span.to, to, ..span }));
        walk.spans.push(span);
    }
    while let Some(span) = walk.spans.pop() {
        walk.follow(span);
    }
    walk.spent
}

impl Walk<'_> {
    fn follow(&mut self, span: Span) {
        let Some(thread) = self.threads.get(&span.thread).filter(|_| span.from < span.to) else { return };
        if let Some(parent) = thread.parent.filter(|_| span.depth < LONGEST_CHAIN) {
            self.spans.push(Span { thread: parent, to: span.to.min(thread.start), depth: span.depth + 1, ..span });
        }
        for tick in between(&thread.ticks, span.from, span.to) {
            self.add(CauseKind::Cpu, tick.stack, span.waiter, tick.period as f64);
        }
        let mut next_waker = None;
        for wait in overlapping(&thread.waits, span).iter().rev() {
            let within = |time: u64| time.clamp(span.from, span.to);
            self.runnable(wait, Span { from: within(wait.woken), to: within(wait.end), ..span });
            let waiter = wait.stack.filter(|site| self.is_own(*site)).or(span.waiter);
            let blocked = Span { from: within(wait.start), to: within(wait.woken), waiter, ..span };
            match self.waker(wait, span) {
                _ if blocked.from == blocked.to => {}
                Some(waker) => {
                    // Of threads that are joined one by one, the last was held up by the earlier ones' locks.
                    let later = next_waker.filter(|later| *later != waker && self.is_locked_out(*later, blocked));
                    let thread = *next_waker.insert(later.unwrap_or(waker));
                    self.spans.push(Span { thread, depth: span.depth + 1, ..blocked });
                }
                None => self.blocked(wait, blocked),
            }
        }
    }

    /// The thread of the workload that a wait was for.
    fn waker(&self, wait: &Wait, span: Span) -> Option<u32> {
        let waker = match (wait.waker, self.awaits(wait)) {
            _ if span.depth >= LONGEST_CHAIN => None,
            (_, Awaited::Lock) | (Waker::Unseen, Awaited::Timer) => None,
            (Waker::Thread(waker), _) | (Waker::SoftInterrupt(waker), Awaited::Socket) => Some(waker),
            (Waker::Unseen, _) => self.just_ended(wait),
            _ => None,
        };
        waker.filter(|waker| *waker != span.thread && self.threads.contains_key(waker))
    }

    fn is_locked_out(&self, thread: u32, span: Span) -> bool {
        let waits =
            overlapping(&self.threads[&thread].waits, span).iter().filter(|it| self.awaits(it) == Awaited::Lock);
        let length: u64 = waits.map(|wait| wait.woken.min(span.to).saturating_sub(wait.start.max(span.from))).sum();
        length as f64 >= LOCKED_OUT * (span.to - span.from) as f64
    }

    fn awaits(&self, wait: &Wait) -> Awaited {
        wait.stack.map(|site| self.sites[site as usize].awaits).unwrap_or_default()
    }

    /// A wait that no thread of the workload has ended.
    fn blocked(&mut self, wait: &Wait, span: Span) {
        let mut left = (span.to - span.from) as f64;
        // A runtime's thread that has nothing to do wakes by a timer, while its others run the user's code.
        if span.waiter.is_none() && self.awaits(wait) != Awaited::Timer {
            let busy = between(&self.ticks, span.from, span.to).iter().filter(|tick| self.is_own(tick.stack));
            let busy = Vec::from_iter(busy.copied());
            let total: f64 = busy.iter().map(|tick| tick.period as f64).sum();
            let share = if total > left { left / total } else { 1.0 };
            busy.iter().for_each(|it| self.add(CauseKind::Cpu, it.stack, None, it.period as f64 * share));
            left -= total * share;
        }
        self.wait(wait, span.waiter, left);
    }

    /// The workload's other threads hold it up with what they run on its CPU. What is left after a wakeup is part of what
    /// the wait has cost.
    fn runnable(&mut self, wait: &Wait, span: Span) {
        let mut left = (span.to - span.from) as f64;
        for tick in
            Vec::from_iter(between(&self.ticks, span.from, span.to).iter().filter(|it| it.cpu == wait.cpu).copied())
        {
            self.add(CauseKind::Cpu, tick.stack, span.waiter, tick.period as f64);
            left -= tick.period as f64;
        }
        match wait.waker {
            Waker::Needless => self.spent.displaced += left,
            _ => self.wait(wait, span.waiter, left),
        }
    }

    fn just_ended(&self, wait: &Wait) -> Option<u32> {
        let &(time, thread) = self.exits[..self.exits.partition_point(|(time, _)| *time <= wait.end)].last()?;
        (time >= wait.start && wait.end - time <= JUST_ENDED.max((wait.end - wait.start) / 10)).then_some(thread)
    }

    fn wait(&mut self, wait: &Wait, waiter: Option<u32>, length: f64) {
        self.spent.waiting += length;
        wait.stack.or(waiter).inspect(|site| self.add(CauseKind::Wait, *site, waiter, length));
    }

    fn add(&mut self, kind: CauseKind, site: u32, waiter: Option<u32>, length: f64) {
        let waiter = waiter.filter(|_| !self.is_own(site));
        *self.spent.at.entry((kind, site, waiter)).or_default() += length;
    }

    fn is_own(&self, site: u32) -> bool {
        !self.sites[site as usize].frames.is_empty()
    }
}

fn overlapping(waits: &[Wait], span: Span) -> &[Wait] {
    let later = &waits[waits.partition_point(|wait| wait.end <= span.from)..];
    &later[..later.partition_point(|wait| wait.start < span.to)]
}

fn between(ticks: &[Tick], from: u64, to: u64) -> &[Tick] {
    &ticks[ticks.partition_point(|tick| tick.time <= from)..ticks.partition_point(|tick| tick.time <= to)]
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORK: u32 = 0;
    const JOIN: u32 = 1;
    const NAP: u32 = 2;
    const LOCK: u32 = 3;
    const LIBRARY: u32 = 4;

    /// It lives from 0 to 100, and runs `stack` on the CPU `cpu` whenever it does not wait.
    fn thread(cpu: u32, stack: u32, waits: &[(u64, u64, u32, Waker)]) -> Thread {
        let runs = |time: &u64| !waits.iter().any(|(start, end, ..)| (start + 1..=*end).contains(time));
        let wait = |&(start, end, stack, waker): &(u64, u64, u32, Waker)| {
            let woken = if waker == Waker::Needless { start } else { end };
            Wait { start, woken, end, waker, cpu, stack: Some(stack) }
        };
        Thread {
            pid: 1,
            end: Some(100),
            ticks: (1..=100).filter(runs).map(|time| Tick { time, period: 1, cpu, stack }).collect(),
            waits: waits.iter().map(wait).collect(),
            ..Thread::default()
        }
    }

    /// The threads have the ids from 1 on.
    fn path<const N: usize>(threads: [Thread; N]) -> Vec<(bool, u32, Option<u32>, f64)> {
        let own = |awaits| Site { frames: vec![Default::default()], awaits, ..Site::default() };
        let sites =
            [own(Awaited::Other), own(Awaited::Other), own(Awaited::Other), own(Awaited::Lock), Site::default()];
        let spent = critical(&(1..).zip(threads).collect(), &sites, 1).at.into_iter().filter(|(_, time)| *time > 0.0);
        let mut found = Vec::from_iter(spent.map(|((kind, site, by), time)| (kind == CauseKind::Wait, site, by, time)));
        found.sort_by_key(|it| it.1);
        found
    }

    #[test]
    fn a_join_is_held_up_by_the_thread_that_ends_it_and_only_while_it_lasts() {
        let main = thread(0, WORK, &[(90, 100, JOIN, Waker::Thread(2))]);
        let [ticker, idle] = [1, 2].map(|cpu| thread(cpu, WORK, &[(0, 100, NAP, Waker::Interrupt)]));
        assert_eq!(path([main, ticker, idle]), [(false, WORK, None, 90.0), (true, NAP, None, 10.0)]);
    }

    #[test]
    fn a_wait_for_a_lock_stays_with_the_waiter() {
        let (main, holder) = (thread(0, WORK, &[(20, 60, LOCK, Waker::Thread(2))]), thread(1, WORK, &[]));
        assert_eq!(path([main, holder]), [(false, WORK, None, 60.0), (true, LOCK, None, 40.0)]);
    }

    #[test]
    fn a_thread_that_is_joined_later_takes_over_only_if_it_was_locked_out() {
        let with = |later| {
            let main = thread(0, WORK, &[(0, 50, JOIN, Waker::Thread(2)), (50, 100, JOIN, Waker::Thread(3))]);
            path([main, thread(1, WORK, &[]), thread(2, WORK, &[(0, 50, later, Waker::Interrupt)])])
        };
        assert_eq!(with(LOCK), [(false, WORK, None, 50.0), (true, LOCK, None, 50.0)]);
        assert_eq!(with(NAP), [(false, WORK, None, 100.0)]);
    }

    #[test]
    fn a_runtimes_idle_thread_is_held_up_by_the_users_code_in_its_others() {
        let main = || thread(0, WORK, &[(20, 60, LIBRARY, Waker::Interrupt)]);
        assert_eq!(path([main(), thread(1, NAP, &[])]), [(false, WORK, None, 60.0), (false, NAP, None, 40.0)]);
        assert_eq!(path([main()]), [(false, WORK, None, 60.0), (true, LIBRARY, None, 40.0)]);
    }

    #[test]
    fn work_with_none_of_the_users_code_goes_to_whoever_waits_for_it() {
        let (main, collector) = (thread(0, WORK, &[(20, 60, JOIN, Waker::Thread(2))]), thread(1, LIBRARY, &[]));
        assert_eq!(path([main, collector]), [(false, WORK, None, 60.0), (false, LIBRARY, Some(JOIN), 40.0)]);
    }

    #[test]
    fn a_preempted_thread_is_held_up_by_what_the_workload_runs_on_its_cpu() {
        let main = || thread(0, WORK, &[(20, 60, WORK, Waker::Needless)]);
        assert_eq!(path([main(), thread(0, NAP, &[])]), [(false, WORK, None, 60.0), (false, NAP, None, 40.0)]);
        assert_eq!(path([main(), thread(1, NAP, &[])]), [(false, WORK, None, 60.0)]);
    }
}
