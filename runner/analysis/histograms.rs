//! Pools the histograms of a variant's samples.

use indexmap::IndexMap;

use super::grid::{Column, Row};
use super::math;
use crate::format::{Bucket, Histogram, PooledHistogram};

pub fn pool(row: &Row, column: &Column) -> Vec<PooledHistogram> {
    let mut named: IndexMap<&str, Vec<&Histogram>> = IndexMap::new();
    for (name, histogram) in &column.histograms {
        named.entry(name).or_default().push(histogram);
    }
    let pooled = named.into_iter().map(|(name, parts)| {
        let mut histogram = parts[0].clone();
        histogram.buckets = buckets(&parts);
        histogram.floor = math::median(&Vec::from_iter(parts.iter().filter_map(|part| part.floor)));
        let (case, variant) = (row.name.to_owned(), column.name.clone());
        PooledHistogram { case, variant, name: name.to_owned(), n: parts.len(), histogram }
    });
    pooled.collect()
}

fn buckets(parts: &[&Histogram]) -> Vec<Bucket> {
    let all = parts.iter().flat_map(|part| &part.buckets);
    let mut buckets: Vec<Bucket> =
        all.filter(|bucket| bucket.count > 0 && bucket.low <= bucket.high).copied().collect();
    buckets.sort_by(|a, b| a.low.total_cmp(&b.low).then(a.high.total_cmp(&b.high)));
    buckets.dedup_by(|next, kept| {
        let is_same = (next.low, next.high) == (kept.low, kept.high);
        if is_same {
            kept.count = kept.count.saturating_add(next.count);
        }
        is_same
    });
    buckets
}
