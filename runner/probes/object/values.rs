//! From what a user's program left in a map to a counter or a histogram.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags, Object};

use super::layout::Layout;
use crate::format::{Bucket, Histogram, Sample};
use crate::plan::{MapMetric, PERCENTILES};
use crate::scenario::Buckets;

pub struct Values {
    /// The sums that are not 0, by an array's index, or else by key.
    sums: BTreeMap<i128, i128>,
    /// It is a hash with no room for another key.
    pub is_full: bool,
}

impl Values {
    pub fn read(object: &Object, layout: &Layout, metric: &MapMetric) -> Result<Self> {
        let map = object.maps().find(|map| map.name() == layout.map.as_str()).context("its map is gone")?;
        let is_wanted = |key: i128| metric.key.is_none_or(|wanted| key == wanted.into());
        let (mut sums, mut entries) = (BTreeMap::new(), 0);
        for bytes in map.keys() {
            entries += 1;
            let key = layout.key.and_then(|key| key.read(&bytes, 0)).unwrap_or(0);
            if !layout.is_global && !is_wanted(key) {
                continue;
            }
            for value in copies(&map, &bytes)? {
                for index in (0..layout.length.unwrap_or(1)).filter(|at| !layout.is_global || is_wanted(*at as i128)) {
                    let number = layout.number.read(&value, layout.offset + index * layout.number.size);
                    let number = number.context("its values are smaller than their type")?;
                    if number != 0 {
                        *sums.entry(if layout.length.is_some() { index as i128 } else { key }).or_default() += number;
                    }
                }
            }
        }
        sums.retain(|_, sum| *sum != 0);
        Ok(Self { sums, is_full: map.map_type().is_hash_map() && entries >= map.max_entries() })
    }

    pub fn add_to(&self, sample: &mut Sample, metric: &MapMetric) {
        let Some(buckets) = metric.buckets else {
            sample.metrics.insert(metric.name.clone(), metric.stored(self.sums.values().sum::<i128>() as f64));
            return;
        };
        let mut names = metric.metrics().into_iter().map(|(name, _)| name);
        let buckets: Result<Vec<Bucket>, String> =
            self.sums.iter().map(|(at, sum)| bucket(buckets, *at, *sum)).collect();
        let buckets = match buckets {
            Ok(buckets) => buckets,
            Err(why) => return sample.missing.extend(names.map(|name| (name, why.clone()))),
        };
        let count: i128 = self.sums.values().sum();
        sample.metrics.extend(names.next().map(|name| (name, count as f64)));
        for (name, percent) in names.zip(PERCENTILES) {
            let mut seen = 0;
            let holder = buckets.iter().find(|bucket| {
                seen += i128::from(bucket.count);
                seen * 100 >= count * i128::from(percent)
            });
            // The middle of the whole numbers that it holds, so that a width of 1 is exact.
            match holder.map(|bucket| bucket.low.midpoint(bucket.high - 1.0)) {
                Some(middle) => drop(sample.metrics.insert(name, metric.stored(middle))),
                None => drop(sample.missing.insert(name, "the histogram is empty".to_owned())),
            }
        }
        let stored = |it: &Bucket| Bucket { low: metric.stored(it.low), high: metric.stored(it.high), ..*it };
        let buckets = buckets.iter().map(stored).collect();
        let histogram = Histogram { buckets, unit: metric.stored_unit().to_owned(), floor: None };
        sample.histograms.insert(metric.name.clone(), histogram);
    }
}

/// The value of a key, or each CPU's.
pub fn copies(map: &impl MapCore, key: &[u8]) -> libbpf_rs::Result<Vec<Vec<u8>>> {
    if map.map_type().is_percpu() {
        return Ok(map.lookup_percpu(key, MapFlags::ANY)?.unwrap_or_default());
    }
    Ok(map.lookup(key, MapFlags::ANY)?.into_iter().collect())
}

/// In the program's own unit.
fn bucket(buckets: Buckets, number: i128, count: i128) -> Result<Bucket, String> {
    let count = u64::try_from(count).map_err(|_| format!("its bucket {number} holds {count}, which is no count"))?;
    let [low, high] = match buckets {
        Buckets::Width(width) => [number, number + 1].map(|edge| edge * i128::from(width)),
        Buckets::Log2 if number == 0 => [0, 2],
        Buckets::Log2 if (1..64).contains(&number) => [1 << number, 2 << number],
        Buckets::Log2 => {
            return Err(format!("its key {number} is no logarithm; for keys that are values, write `buckets: 1`"));
        }
    };
    Ok(Bucket { low: low as f64, high: high as f64, count })
}
