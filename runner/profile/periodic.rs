//! What the periodic samples of one execution are worth.

use std::collections::{BTreeMap, HashMap};

use super::rings::Counted;
use super::sums::{Stack, Sum, Sums};

#[derive(Default)]
pub struct Periodic {
    /// Cycles become nanoseconds at the rate of the CPU that counted them, since cores differ in speed.
    is_cycles_as_time: bool,
    /// The kernel starts a hardware event that it paces itself at a period of 1, in each thread and on each CPU, and
    /// takes a burst of samples to find the right one. Those that come within so many nanoseconds count as none.
    shortest_gap: Option<u64>,
    /// The time of the last sample, by thread and CPU.
    latest: HashMap<(u32, u32), u64>,
    /// By CPU where that matters, and else all under 0.
    sums: BTreeMap<u32, Sums>,
}

impl Periodic {
    pub fn of_cycles_as_time() -> Self {
        Self { is_cycles_as_time: true, ..Self::default() }
    }

    pub fn paced_by_kernel(frequency: u64) -> Self {
        Self { shortest_gap: Some(1_000_000_000 / frequency.max(1) / 10), ..Self::default() }
    }

    pub fn add(&mut self, time: u64, thread: u32, cpu: u32, stack: Stack, period: u64) {
        let counts = self.shortest_gap.is_none_or(|gap| {
            self.latest.insert((thread, cpu), time).map_or(period > 1, |previous| time.saturating_sub(previous) >= gap)
        });
        let sums = self.sums.entry(if self.is_cycles_as_time { cpu } else { 0 }).or_default();
        sums.add(stack, Sum { samples: counts.into(), value: period as f64 });
    }

    /// Adds the stacks to `all`, and returns the sum of all events in the same unit, sampled or not.
    pub fn finish(self, by_cpu: &BTreeMap<u32, Counted>, all: &mut Sums) -> f64 {
        let worth = |it: &Counted| (if self.is_cycles_as_time { it.nanoseconds } else { it.events }) as f64;
        for (cpu, sums) in self.sums {
            let counted = by_cpu.get(&cpu).filter(|it| self.is_cycles_as_time && it.events > 0);
            let scale = counted.map_or(1.0, |it| worth(it) / it.events as f64);
            sums.into_stacks().for_each(|(stack, sum)| all.add(stack, Sum { value: sum.value * scale, ..sum }));
        }
        by_cpu.values().map(worth).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: u64 = 1_000_000;

    /// The sum of each stack of one frame, and the whole.
    fn finished(periodic: Periodic, by_cpu: &[(u64, u64)]) -> (Vec<(u32, u64, f64)>, f64) {
        let by_cpu = (0..).zip(by_cpu.iter().map(|&(events, nanoseconds)| Counted { events, nanoseconds }));
        let mut all = Sums::default();
        let whole = periodic.finish(&by_cpu.collect(), &mut all);
        (all.iter().map(|(stack, sum)| (stack[0], sum.samples, sum.value)).collect(), whole)
    }

    #[test]
    fn equal_times_on_a_fast_and_a_slow_core_weigh_the_same() {
        let mut periodic = Periodic::of_cycles_as_time();
        // 5 and 2 GHz, for 10 ms each. The frame 9 runs for 2 ms on both.
        for (cpu, samples, shared) in [(0, 25, 5), (1, 10, 2)] {
            (0..samples).for_each(|at| periodic.add(0, 1, cpu, [if at < shared { 9 } else { cpu }].into(), 2_000_000));
        }
        let (sums, whole) = finished(periodic, &[(50_000_000, 10 * MILLISECOND), (20_000_000, 10 * MILLISECOND)]);
        assert_eq!((sums, whole), (vec![(9, 7, 4e6), (0, 20, 8e6), (1, 8, 8e6)], 20e6));
    }

    #[test]
    fn the_burst_with_which_the_kernel_finds_a_period_keeps_its_events_but_is_no_samples() {
        let mut periodic = Periodic::paced_by_kernel(1000);
        for thread in [1, 2] {
            let burst = (0..).step_by(3000).zip([1, 1, 8, 190, 4800]);
            burst.for_each(|(time, period)| periodic.add(time, thread, 0, [0].into(), period));
            (1..=3).for_each(|at| periodic.add(at * MILLISECOND, thread, 0, [1].into(), 100_000));
        }
        assert_eq!(finished(periodic, &[(700_000, 1)]), (vec![(0, 0, 1e4), (1, 6, 6e5)], 7e5));
    }
}
