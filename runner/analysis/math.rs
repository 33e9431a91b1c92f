//! Small numeric pieces that the tests and intervals share.

use std::f64::consts::SQRT_2;

use super::ALPHA;

/// The median of the finite values.
pub fn median(values: &[f64]) -> Option<f64> {
    middle(&sorted(values.iter().copied().filter(|value| value.is_finite())))
}

/// The median of values that are in order.
pub fn middle(sorted: &[f64]) -> Option<f64> {
    let upper = *sorted.get(sorted.len() / 2)?;
    Some(sorted[(sorted.len() - 1) / 2].midpoint(upper))
}

pub fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_unstable_by(f64::total_cmp);
    values
}

/// The figure as it may be published: finite, and never -0.
pub fn finite(value: f64) -> Option<f64> {
    value.is_finite().then_some(value + 0.0)
}

/// `amount` as a fraction of the size of `base`. Of a base of zero, only an amount of zero has one.
pub fn share(amount: f64, base: f64) -> Option<f64> {
    if amount == 0.0 { Some(0.0) } else { finite(amount / base.abs()) }
}

/// The chance that a standard normal value is at most `z`.
pub fn normal_cdf(z: f64) -> f64 {
    libm::erfc(-z / SQRT_2) / 2.0
}

/// The two-sided p-value of a rank statistic that lies `distance` from its mean, with the continuity correction.
pub fn normal_p(distance: f64, variance: f64) -> f64 {
    if variance > 0.0 { 2.0 * normal_cdf(-(distance.abs() - 0.5).max(0.0) / variance.sqrt()) } else { 1.0 }
}

/// How many of the values `0..limit` of a statistic a two-sided test rejects, given the chance of each or less.
/// That is also the rank, from each end, of the bounds of the interval that inverts the test.
pub fn rejected(limit: u64, cdf: impl Fn(u64) -> f64) -> u64 {
    let (mut low, mut high) = (0, limit);
    while low < high {
        let middle = low.midpoint(high);
        if 2.0 * cdf(middle) <= ALPHA {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low
}

/// Twice the rank, from 1, of each of the sorted values. Ties share their mean rank, which doubling keeps whole.
pub fn doubled_ranks(sorted: &[f64]) -> Vec<usize> {
    let mut ranks = Vec::with_capacity(sorted.len());
    for tied in sorted.chunk_by(|a, b| a == b) {
        let rank = 2 * ranks.len() + tied.len() + 1;
        ranks.extend(std::iter::repeat_n(rank, tied.len()));
    }
    ranks
}

/// Running totals of `counts`, as shares of `total`.
pub fn cumulative(mut counts: Vec<f64>, total: f64) -> Vec<f64> {
    let mut sum = 0.0;
    for count in &mut counts {
        sum += *count;
        *count = sum / total;
    }
    counts
}

/// The number of ways to choose `k` of `n`.
pub fn choose(n: usize, k: usize) -> f64 {
    (0..k).fold(1.0, |ways, index| ways * (n - index) as f64 / (index + 1) as f64)
}
