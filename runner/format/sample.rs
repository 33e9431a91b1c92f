//! One measurement of one variant.

use serde::{Deserialize, Serialize};

use super::{Histogram, Map, is_default};

/// The metrics of one case and variant in one round.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Sample {
    /// The case's name.
    pub case: String,
    /// The variant's name.
    pub variant: String,
    /// The round, from 0.
    pub round: u32,
    /// Its key in the record's `hosts`, if that has any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<String>,
    /// In a merged record, the number of the shard that took it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shard: Option<u32>,
    /// The variants of its round ran at once on one CPU. It has only the process's CPU times, memory and counters, which
    /// must not be pooled with those of other samples.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lockstep: bool,
    /// In a lockstep run, the part of its wall time in which it neither ran nor waited for a CPU. It is negative where
    /// several CPUs worked at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub blocked: Option<f64>,
    /// The workload's exit code, or 128 plus the signal that ended it. It is 0 in a sample with no metrics.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_code: i32,
    /// How the workload failed or timed out, where `on-failure` let the run go on. Unless that failure was to be ignored,
    /// the sample has no metrics.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<String>,
    /// The value of each metric.
    pub metrics: Map<f64>,
    /// The metrics and diagnostics that could not be measured, each with the reason.
    #[serde(default)]
    pub missing: Map<String>,
    /// For each counter that was multiplexed and so scaled, the share of the time for which it ran.
    #[serde(default, skip_serializing_if = "is_default")]
    pub running: Map<f64>,
    /// How often the program of each of the variant's probes ran.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hits: Map<u64>,
    /// What its `simulated-instructions` depend on besides the program.
    #[serde(default, skip_serializing_if = "is_default")]
    pub simulation: Option<Simulation>,
    /// How long the calls of each `latency` probe took.
    #[serde(default, skip_serializing_if = "is_default")]
    pub histograms: Map<Histogram>,
    /// The rounds that follow this one and differ only in their values, each in the order of `metrics`. Go's benchmark
    /// text is read so, in a tenth of the memory. They are never written: see [`unpack`].
    #[cfg(schema)]
    #[serde(skip)]
    pub repeats: Vec<f64>,
}

#[cfg(schema)]
impl Sample {
    /// Whether a failure or a timeout has left it with no metrics.
    pub fn is_lost(&self) -> bool {
        self.failure.is_some() && self.metrics.is_empty()
    }

    /// The values of each of its `repeats`.
    pub fn later_rounds(&self) -> std::slice::Chunks<'_, f64> {
        self.repeats.chunks(self.metrics.len().max(1))
    }

    /// The number of samples that some stand for.
    pub fn count(samples: &[&Self]) -> usize {
        samples.iter().map(|sample| 1 + sample.later_rounds().len()).sum()
    }

    pub fn retain_metrics(&mut self, is_kept: impl Fn(&String) -> bool) {
        let mut kept = Vec::from_iter(self.metrics.keys().map(&is_kept)).into_iter().cycle();
        self.repeats.retain(|_| kept.next() == Some(true));
        self.metrics.retain(|name, _| is_kept(name));
        self.missing.retain(|name, _| is_kept(name));
        self.running.retain(|name, _| is_kept(name));
    }
}

/// Makes each of the `repeats` a sample of its own.
#[cfg(schema)]
pub fn unpack(samples: &mut Vec<Sample>) {
    if samples.iter().all(|sample| sample.repeats.is_empty()) {
        return;
    }
    for mut first in std::mem::take(samples) {
        let repeats = std::mem::take(&mut first.repeats);
        samples.push(first.clone());
        for (values, round) in repeats.chunks(first.metrics.len().max(1)).zip(first.round + 1..) {
            let mut sample = Sample { round, ..first.clone() };
            sample.metrics.values_mut().zip(values).for_each(|(own, value)| *own = *value);
            samples.push(sample);
        }
    }
}

/// An execution under Valgrind. Each program that starts spends instructions on its environment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Simulation {
    /// The programs that were started.
    pub programs: u64,
    /// The variables in the workload's environment.
    pub variables: u64,
    /// The bytes of their names and values.
    pub environment_size: u64,
}
