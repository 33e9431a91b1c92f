//! Follows threads off and on their CPUs, and finds the stack of each wait.
//!
//! Every wait's length and innermost callers are known. Whole stacks are too large for a program that switches 100,000
//! times a second, so only some waits have one. The others are taken to be like those of their stratum: the waits with
//! the same innermost callers, the same stack pointer and about the same length. So a few long waits among many short
//! ones keep their own time, however seldom they are sampled. A wait that the reader finds still going on has its own
//! whole stack, and is left out of that estimate, which it would tilt towards long waits.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};

use super::sums::{Stack, Sum};
use super::timeline::{Thread, Tick, Timeline, Wait, Waker};

/// Further strata are not told apart by their stack pointers.
const MOST_STRATA: usize = 1 << 18;
/// A timeline of this many waits takes 80 MiB.
const MOST_WAITS: usize = 2 << 20;
/// A thread can be woken this many nanoseconds before the record that it has left its CPU.
const EARLY_WAKE: u64 = 20_000;

#[derive(Default)]
pub struct Waits {
    /// A stack's number is its position here.
    stacks: IndexSet<Stack>,
    states: HashMap<u32, State>,
    /// The id of each thread, by its id in the host's first PID namespace.
    ids: HashMap<u32, u32>,
    strata: IndexMap<Key, Stratum>,
    /// Until the end, the `stack` of its waits is the position of their stratum.
    timeline: Option<Timeline>,
    kept: usize,
}

/// The time of all waits with one stack.
pub struct Waited {
    pub stack: u32,
    pub blocked: Sum,
    pub runnable: Sum,
}

pub struct Finished {
    pub stacks: Vec<Stack>,
    pub waited: Vec<Waited>,
    pub timeline: Timeline,
}

#[derive(Clone, Copy, Default)]
struct State {
    /// The innermost callers and the stack pointer with which it is about to leave, or has left.
    top: Option<(u32, u64)>,
    whole: Option<Whole>,
    /// When it left, and whether it was still runnable.
    off: Option<(u64, bool)>,
    wake: Option<(u64, Waker)>,
}

/// A whole stack, and its part in user mode.
type Whole = (u32, u32);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    top: (u32, u64),
    is_preempted: bool,
    /// The length's logarithm to the base 4.
    magnitude: u32,
}

#[derive(Default)]
struct Stratum {
    blocked: Sum,
    runnable: Sum,
    /// The nanoseconds of the waits that had each whole stack.
    wholes: IndexMap<Whole, f64>,
}

impl Waits {
    pub fn new(keeps_timeline: bool) -> Self {
        Self { timeline: keeps_timeline.then(Timeline::default), ..Self::default() }
    }

    pub fn number(&mut self, stack: &[u32]) -> u32 {
        self.stacks.get_index_of(stack).unwrap_or_else(|| self.stacks.insert_full(stack.into()).0) as u32
    }

    /// A thread that was not seen to start begins with the first news of it.
    fn thread(&mut self, pid: u32, thread: u32, time: u64) -> Option<&mut Thread> {
        let threads = &mut self.timeline.as_mut()?.threads;
        Some(threads.entry(thread).or_insert_with(|| Thread { pid, start: time, ..Thread::default() }))
    }

    pub fn exec(&mut self, pid: u32, time: u64) {
        self.thread(pid, pid, time);
    }

    pub fn fork(&mut self, pid: u32, thread: u32, parent: u32, time: u64) {
        self.states.insert(thread, State { off: Some((time, true)), ..State::default() });
        if let Some(own) = self.thread(pid, thread, time) {
            *own = Thread { pid, parent: Some(parent), start: time, ..Thread::default() };
        }
    }

    pub fn exit(&mut self, pid: u32, thread: u32, time: u64) {
        self.states.remove(&thread);
        self.thread(pid, thread, time).into_iter().for_each(|own| own.end = Some(time));
    }

    /// A thread was blocked when the sampling began. `stack` stands for the one that was not seen.
    pub fn found_blocked(&mut self, thread: u32, stack: u32, time: u64) {
        self.states.insert(thread, State { top: Some((stack, 0)), off: Some((time, false)), ..State::default() });
    }

    pub fn tick(&mut self, pid: u32, thread: u32, tick: Tick) {
        self.thread(pid, thread, tick.time).into_iter().for_each(|own| own.ticks.push(tick));
    }

    /// `outer_id` is the thread's id in the first PID namespace.
    pub fn top(&mut self, thread: u32, outer_id: Option<u32>, stack: u32, stack_pointer: u64) {
        self.ids.extend(outer_id.map(|outer| (outer, thread)));
        self.running(thread).top = Some((stack, stack_pointer));
    }

    /// The first `kernel_depth` frames are the kernel's.
    pub fn whole(&mut self, thread: u32, stack: &[u32], kernel_depth: usize) {
        let whole = (self.number(stack), self.number(&stack[kernel_depth..]));
        self.running(thread).whole = Some(whole);
    }

    pub fn is_waiting(&self, thread: u32, since: u64) -> bool {
        self.states.get(&thread).is_some_and(|state| state.off == Some((since, false)))
    }

    /// Gives a thread's wait a stratum of its whole stack alone: the `copied` one, or else the kernel's.
    pub fn set_apart(&mut self, thread: u32, copied: Option<&[u32]>) {
        let copied = copied.map(|stack| self.number(stack));
        let Some(state) = self.states.get_mut(&thread) else { return };
        if let Some(stack) = copied.or(state.whole.map(|(stack, _)| stack)) {
            (state.top, state.whole) = (Some((stack, 0)), None);
        }
    }

    /// The state of a thread that is on a CPU. A wait whose end was lost is forgotten.
    fn running(&mut self, thread: u32) -> &mut State {
        let state = self.states.entry(thread).or_default();
        if state.off.is_some() {
            *state = State::default();
        }
        state
    }

    pub fn wake(&mut self, outer_id: u32, waker: Waker, time: u64) {
        let thread = self.ids.get(&outer_id).unwrap_or(&outer_id);
        self.states.get_mut(thread).into_iter().for_each(|state| state.wake = Some((time, waker)));
    }

    pub fn switch_out(&mut self, pid: u32, thread: u32, is_preempted: bool, time: u64) {
        self.thread(pid, thread, time);
        self.running(thread).off = Some((time, is_preempted));
    }

    pub fn switch_in(&mut self, pid: u32, thread: u32, cpu: u32, end: u64) {
        let state = std::mem::take(self.states.entry(thread).or_default());
        let Some(wait) = self.end_wait(state, cpu, end) else { return };
        self.kept += 1;
        if self.kept <= MOST_WAITS {
            self.thread(pid, thread, wait.start).into_iter().for_each(|own| own.waits.push(wait));
        }
    }

    fn end_wait(&mut self, state: State, cpu: u32, end: u64) -> Option<Wait> {
        let (start, is_preempted) = state.off.filter(|(start, _)| *start < end)?;
        let (woken, waker) = match state.wake {
            _ if is_preempted => (start, Waker::Needless),
            Some((time, waker)) if time + EARLY_WAKE >= start => (time.clamp(start, end), waker),
            _ => (end, Waker::Unseen),
        };
        let stack = state.top.map(|(top, stack_pointer)| {
            let mut key = Key { top: (top, stack_pointer), is_preempted, magnitude: (end - start).ilog(4) };
            if self.strata.len() >= MOST_STRATA && !self.strata.contains_key(&key) {
                key.top.1 = 0;
            }
            let entry = self.strata.entry(key);
            let (position, stratum) = (entry.index(), entry.or_default());
            for (sum, length) in [(&mut stratum.blocked, woken - start), (&mut stratum.runnable, end - woken)] {
                *sum = Sum { samples: sum.samples + u64::from(length > 0), value: sum.value + length as f64 };
            }
            state.whole.into_iter().for_each(|it| *stratum.wholes.entry(it).or_default() += (end - start) as f64);
            position as u32
        });
        Some(Wait { start, woken, end, waker, cpu, stack })
    }

    /// The waits that are still going on end at `time`.
    pub fn finish(mut self, time: u64) -> Finished {
        for state in std::mem::take(&mut self.states).into_values() {
            self.end_wait(state, 0, time);
        }
        let shares = self.shares();
        let mut waited = Vec::new();
        for (stratum, shares) in self.strata.values().zip(&shares) {
            let part = |all: Sum, share: f64| Sum {
                samples: (all.samples as f64 * share).ceil() as u64,
                value: all.value * share,
            };
            waited.extend(shares.iter().map(|&(stack, share)| Waited {
                stack,
                blocked: part(stratum.blocked, share),
                runnable: part(stratum.runnable, share),
            }));
        }
        let mut timeline = Timeline { is_cut: self.kept > MOST_WAITS, ..self.timeline.unwrap_or_default() };
        let mut random = fastrand::Rng::with_seed(0);
        for wait in timeline.threads.values_mut().flat_map(|thread| &mut thread.waits) {
            wait.stack = wait.stack.and_then(|stratum| draw(&shares[stratum as usize], random.f64()));
        }
        Finished { stacks: self.stacks.into_iter().collect(), waited, timeline }
    }

    /// For each stratum, its stacks with their shares of its time. One with no whole stack takes those of waits of other
    /// lengths, if they all have the same callers. If not, it keeps the innermost callers alone.
    fn shares(&self) -> Vec<Vec<(u32, f64)>> {
        let mut of_any_length = HashMap::<_, IndexMap<Whole, f64>>::new();
        for (key, stratum) in &self.strata {
            let all = of_any_length.entry((key.top, key.is_preempted)).or_default();
            stratum.wholes.iter().for_each(|(whole, time)| *all.entry(*whole).or_default() += time);
        }
        let of_stratum = |(key, stratum): (&Key, &Stratum)| {
            let others = &of_any_length[&(key.top, key.is_preempted)];
            let wholes = match others.first() {
                _ if !stratum.wholes.is_empty() => &stratum.wholes,
                Some(((_, callers), _)) if others.keys().all(|(_, own)| own == callers) => others,
                _ => return vec![(key.top.0, 1.0)],
            };
            let total: f64 = wholes.values().sum();
            wholes.iter().map(|((stack, _), time)| (*stack, time / total)).collect()
        };
        self.strata.iter().map(of_stratum).collect()
    }
}

/// The stack whose share covers a `position` from 0 to 1.
fn draw(shares: &[(u32, f64)], mut position: f64) -> Option<u32> {
    let covers = |(_, share): &&(u32, f64)| {
        position -= share;
        position < 0.0
    };
    shares.iter().find(covers).or(shares.last()).map(|(stack, _)| *stack)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each wait has its length and, if it was sampled, its caller. All have the top frame 0. Gives each stack's time.
    fn totals(waits: impl IntoIterator<Item = (u64, Option<u32>)>) -> Vec<(Vec<u32>, f64)> {
        let (mut all, mut now) = (Waits::default(), 1);
        let top = all.number(&[0]);
        for (length, caller) in waits {
            caller.inspect(|caller| all.whole(7, &[0, *caller], 0));
            all.top(7, None, top, 4096);
            all.switch_out(7, 7, false, now);
            all.switch_in(7, 7, 0, now + length);
            now += length + 1;
        }
        let Finished { stacks, waited, .. } = all.finish(now);
        let mut sums = std::collections::BTreeMap::new();
        waited.iter().for_each(|it| *sums.entry(stacks[it.stack as usize].to_vec()).or_default() += it.blocked.value);
        sums.into_iter().collect()
    }

    #[test]
    fn long_waits_keep_their_time_however_seldom_the_short_ones_are_sampled() {
        let short = (0..10_000).map(|at| (10, (at == 0).then_some(1)));
        let long = (0..10).map(|at| (5_000, (at < 5).then_some(2)));
        assert_eq!(totals(short.chain(long)), [(vec![0, 1], 100_000.0), (vec![0, 2], 50_000.0)]);
    }

    #[test]
    fn a_wait_that_could_have_either_caller_gets_neither() {
        let unsampled = (5_000, None);
        assert_eq!(totals([(10, Some(1)), unsampled]), [(vec![0, 1], 5_010.0)]);
        let found = totals([(10, Some(1)), (10, Some(2)), unsampled]);
        assert_eq!(found, [(vec![0], 5_000.0), (vec![0, 1], 10.0), (vec![0, 2], 10.0)]);
    }

    #[test]
    fn a_wakeup_ends_the_blocked_time_of_the_thread_that_has_its_id_outside() {
        let mut all = Waits::new(true);
        let top = all.number(&[0]);
        all.top(7, Some(1007), top, 0);
        all.switch_out(7, 7, false, 100_000);
        all.wake(1007, Waker::Thread(8), 130_000);
        all.switch_in(7, 7, 0, 140_000);
        let Finished { waited, timeline, .. } = all.finish(200_000);
        assert_eq!((waited[0].blocked.value, waited[0].runnable.value), (30_000.0, 10_000.0));
        assert_eq!(timeline.threads[&7].waits[0].waker, Waker::Thread(8));
    }
}
