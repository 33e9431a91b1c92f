//! From what the kernel summed for a `latency` probe to its metrics.

use std::mem::offset_of;

use super::events::Events;
use super::program::Program;
use crate::format::{Bucket, Histogram, Sample};
use crate::plan::{EventKind, MOST_COUNTERS, Probe};
use crate::probes::abi::{field, limit, sum, totals};

const SPLIT_BITS: u32 = limit::SPLIT_BITS.0;
const BUCKETS: usize = limit::BUCKETS.0 as usize;

/// What a `latency` program has summed, over all CPUs. Times are nanoseconds.
#[derive(Default)]
pub struct Totals {
    pub hits: u64,
    pub inner_hits: u64,
    pub dropped: u64,
    pub uncounted: u64,
    counters: [u64; MOST_COUNTERS],
    time: u64,
    max: u64,
    buckets: Vec<u64>,
}

impl Totals {
    /// Reads a slot whose links are closed. Calls that are still open count as dropped.
    pub fn read(program: &Program, slot: u32) -> libbpf_rs::Result<Self> {
        let cpus = program.read(slot)?;
        let element = |array: usize, index: usize| sum(&cpus, array + index * size_of::<u64>());
        Ok(Self {
            hits: sum(&cpus, offset_of!(totals, hits)),
            inner_hits: sum(&cpus, offset_of!(totals, inner_hits)),
            dropped: sum(&cpus, offset_of!(totals, dropped)) + program.forget_open_calls(slot)?,
            time: sum(&cpus, offset_of!(totals, time)),
            max: cpus.iter().map(|cpu| field(cpu, offset_of!(totals, max))).max().unwrap_or(0),
            uncounted: sum(&cpus, offset_of!(totals, uncounted)),
            counters: std::array::from_fn(|column| element(offset_of!(totals, counters), column)),
            buckets: (0..BUCKETS).map(|bucket| element(offset_of!(totals, buckets), bucket)).collect(),
        })
    }

    pub fn calls(&self) -> u64 {
        self.buckets.iter().sum()
    }

    pub fn time(&self) -> f64 {
        seconds(self.time)
    }

    /// The nearest-rank percentile, as the middle of the bucket that holds it.
    pub fn percentile(&self, percent: u64) -> Option<f64> {
        let rank = (self.calls() * percent).div_ceil(100).max(1);
        let mut seen = 0;
        let bucket = self.buckets.iter().position(|count| {
            seen += count;
            seen >= rank
        })?;
        Some(seconds(low(bucket).midpoint(low(bucket + 1))).min(self.max()?))
    }

    fn max(&self) -> Option<f64> {
        let last = self.buckets.iter().rposition(|count| *count > 0)?;
        Some(seconds(self.max.max(low(last))))
    }

    pub fn add_to(&self, sample: &mut Sample, probe: &Probe, events: &Events, floor: Option<f64>) {
        let calls = self.calls();
        // Calls that were dropped took time too, so a sum of none is zero only if there were none.
        let has_sums = calls > 0 || self.dropped == 0;
        let mut figures = vec![
            ("calls", Some(calls as f64)),
            ("time", has_sums.then(|| self.time())),
            ("p50", self.percentile(50)),
            ("p90", self.percentile(90)),
            ("p99", self.percentile(99)),
            ("max", self.max()),
            ("dropped", Some(self.dropped as f64)),
        ];
        for event in &probe.counters {
            let Some(column) = events.column(event) else {
                sample.missing.insert(probe.metric(&event.name), events.missing[&event.name].message.clone());
                continue;
            };
            let sum = self.counters[column];
            let sum = if event.kind == EventKind::Clock { seconds(sum) } else { sum as f64 };
            figures.push((&event.name, has_sums.then_some(sum)));
        }
        let why = match (self.dropped, self.uncounted) {
            (0, _) if probe.region.is_some() => "the region was not entered",
            (_, 0) if probe.region.is_some() => "no pass reached the region's end",
            (0, _) => "the function was not called",
            (_, 0) => "no call was seen to return",
            _ => "the counters of no call could be read",
        };
        for (figure, value) in figures {
            match value {
                Some(value) => drop(sample.metrics.insert(probe.metric(figure), value)),
                None => drop(sample.missing.insert(probe.metric(figure), why.to_owned())),
            }
        }
        let held = self.buckets.iter().enumerate().filter(|(_, count)| **count > 0);
        let buckets = held.map(|(at, &count)| Bucket { low: seconds(low(at)), high: seconds(low(at + 1)), count });
        sample
            .histograms
            .insert(probe.name.clone(), Histogram { buckets: buckets.collect(), unit: "s".to_owned(), floor });
    }
}

/// The shortest time in a bucket.
fn low(bucket: usize) -> u64 {
    let shift = (bucket >> SPLIT_BITS).saturating_sub(1);
    ((bucket - (shift << SPLIT_BITS)) as u64) << shift
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

#[cfg(test)]
mod tests {
    use super::*;

    fn totals(times: &[u64]) -> Totals {
        let mut buckets = vec![0; BUCKETS];
        for time in times {
            buckets[(0..BUCKETS).rfind(|bucket| low(*bucket) <= *time).unwrap()] += 1;
        }
        let max = times.iter().copied().max().unwrap_or(0);
        Totals { time: times.iter().sum(), max, buckets, ..Totals::default() }
    }

    #[test]
    fn a_percentile_is_within_a_thirtieth_of_the_time_at_its_rank() {
        for unit in [37, 1_000, 123_456, 9_999_999_999] {
            let totals = totals(&Vec::from_iter((1..=200).map(|rank| rank * unit)));
            for percent in 1..=100 {
                let ratio = totals.percentile(percent).unwrap() / seconds(2 * percent * unit);
                assert!((ratio - 1.0).abs() < 1.0 / 30.0, "p{percent} in steps of {unit}: {ratio}");
            }
        }
    }

    #[test]
    fn no_percentile_is_past_the_maximum_and_no_calls_have_none() {
        assert_eq!(totals(&[1024]).percentile(99), Some(1024e-9));
        assert_eq!(totals(&[]).percentile(50), None);
    }
}
