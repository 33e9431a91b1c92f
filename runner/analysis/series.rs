//! The values of one variant's samples, by metric.

use indexmap::IndexMap;

use super::math;
use crate::format::{SIMULATED_INSTRUCTIONS, Sample, Simulation};

/// One metric of one variant of one case.
#[derive(Default)]
pub struct Series<'a> {
    /// In the order in which they were measured.
    pub values: Vec<f64>,
    /// The round of each of `values`.
    pub rounds: Vec<u32>,
    pub sorted: Vec<f64>,
    /// The samples that should have had a value.
    pub due: usize,
    pub missing: Option<&'a str>,
    pub running: Option<f64>,
    /// It has no noise, so it is compared with no test.
    pub is_exact: bool,
    /// It is Valgrind's count of instructions.
    pub is_simulated: bool,
    /// For that count, the first execution that gave it.
    pub simulation: Option<Simulation>,
    /// The values are those of lockstep rounds.
    pub is_lockstep: bool,
}

pub type ByMetric<'a> = IndexMap<&'a str, Series<'a>>;

impl Series<'_> {
    /// Whether there are several values, and all are the same.
    pub fn is_constant(&self) -> bool {
        matches!(self.sorted[..], [first, .., last] if first == last)
    }

    pub fn median(&self) -> Option<f64> {
        math::middle(&self.sorted)
    }

    fn add(&mut self, value: f64, round: u32) {
        if value.is_finite() {
            // Adding zero turns -0 into 0, which would otherwise sort apart from it.
            self.values.push(value + 0.0);
            self.rounds.push(round);
        } else {
            self.missing.get_or_insert("the value is not a finite number");
        }
    }

    fn with_capacity(count: usize) -> Self {
        Self { values: Vec::with_capacity(count), rounds: Vec::with_capacity(count), ..Self::default() }
    }
}

/// Every metric that one of the samples has, or lacks for a reason.
pub fn by_metric<'a>(samples: &[&'a Sample]) -> ByMetric<'a> {
    let count = Sample::count(samples);
    let first = samples.first().into_iter().flat_map(|first| first.metrics.keys());
    let mut all: ByMetric = first.map(|metric| (&**metric, Series::with_capacity(count))).collect();
    for sample in samples {
        for (place, (metric, value)) in sample.metrics.iter().enumerate() {
            // Samples nearly always list their metrics in one order, which spares the hashing.
            let series = match all.get_index_mut(place) {
                Some((name, series)) if name == metric => series,
                _ => all.entry(metric).or_default(),
            };
            series.add(*value, sample.round);
            for (values, later) in sample.later_rounds().zip(1..) {
                series.add(values[place], sample.round + later);
            }
        }
        for (metric, reason) in &sample.missing {
            all.entry(metric).or_default().missing.get_or_insert(reason);
        }
        for (metric, share) in sample.running.iter().filter(|(_, share)| share.is_finite()) {
            if let Some(series) = all.get_mut(metric.as_str()) {
                series.running = Some(series.running.map_or(*share, |least| least.min(*share)));
            }
        }
    }
    for series in all.values_mut() {
        (series.sorted, series.due) = (math::sorted(series.values.iter().copied()), count);
    }
    if let Some(series) = all.get_mut(SIMULATED_INSTRUCTIONS) {
        series.simulation = samples.iter().find_map(|sample| sample.simulation);
    }
    all
}
