//! Whether the rounds so far pin a case's main metric down closely enough.

use std::collections::BTreeMap;

use crate::analysis::{half_width, median_half_width, unpaired_half_width};
use crate::format::{Baseline, Map, SEC_PER_OP, Sample, WALL_TIME};

/// The values of one row and variant, by round.
type Rounds = BTreeMap<u32, f64>;

/// The values of the run that `--baseline` named, by case, variant and main metric.
pub struct Earlier(Map<Map<[Vec<f64>; 2]>>);

const MAIN_METRICS: [&str; 2] = [SEC_PER_OP, WALL_TIME];

impl Earlier {
    pub fn new(baseline: &Baseline) -> Self {
        let mut cases = Map::<Map<[Vec<f64>; 2]>>::new();
        for sample in &baseline.samples {
            let series = cases.entry(sample.case.clone()).or_default().entry(sample.variant.clone()).or_default();
            for (values, metric) in series.iter_mut().zip(MAIN_METRICS) {
                values.extend(sample.metrics.get(metric));
            }
        }
        Self(cases)
    }

    fn values(&self, case: &str, variant: &str, metric: &str) -> Option<&[f64]> {
        Some(&self.0.get(case)?.get(variant)?[MAIN_METRICS.iter().position(|main| *main == metric)?])
    }
}

/// Holds each interval that the report will show against `precision`: the change from the earlier run if there is
/// one, else from the first of several variants, else the median itself.
pub fn is_reached(
    precision: f64,
    case: &str,
    first_variant: Option<&str>,
    samples: &[Sample],
    earlier: Option<&Earlier>,
) -> bool {
    // Where there are Go benchmarks, the process's own time says nothing.
    let has_benchmarks = samples.iter().any(|sample| sample.case != case);
    let mut cells: BTreeMap<(&str, &str), (&str, Rounds)> = BTreeMap::new();
    for sample in samples.iter().filter(|sample| (sample.case != case) == has_benchmarks) {
        let main = if sample.metrics.contains_key(SEC_PER_OP) { SEC_PER_OP } else { WALL_TIME };
        let (metric, rounds) = cells.entry((&sample.case, &sample.variant)).or_insert((main, Rounds::new()));
        rounds.extend(sample.metrics.get(*metric).map(|value| (sample.round, *value)));
    }
    cells.iter().filter(|(_, (_, rounds))| !rounds.is_empty()).all(|((row, variant), (metric, rounds))| {
        let values = Vec::from_iter(rounds.values().copied());
        let before = earlier.and_then(|earlier| earlier.values(row, variant, metric)).unwrap_or_default();
        let width = match first_variant
            .filter(|_| earlier.is_none())
            .and_then(|first| Some((first, cells.get(&(*row, first))?)))
        {
            _ if !before.is_empty() => unpaired_half_width(before, &values),
            Some((first, _)) if first == *variant => return true,
            Some((_, (_, base))) => {
                let pairs = rounds.iter().filter_map(|(round, value)| Some((*base.get(round)?, *value)));
                let (old, new): (Vec<f64>, Vec<f64>) = pairs.unzip();
                half_width(&old, &new)
            }
            None => median_half_width(&values),
        };
        width.is_some_and(|width| width <= precision)
    })
}
