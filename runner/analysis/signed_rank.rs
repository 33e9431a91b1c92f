//! Wilcoxon's signed-rank test.

use std::sync::OnceLock;

use super::{ALPHA, math};

/// The most differences, zeros aside, for which the distribution is counted and not approximated.
const EXACT_UP_TO: usize = 50;

/// The two-sided p-value for differences that are symmetric about zero.
///
/// Zeros are ranked and then left out, as Pratt proposed. Dropping them first could have the test point one way
/// and the Hodges-Lehmann estimate the other.
pub fn p_value(differences: &[f64]) -> f64 {
    let mut signed: Vec<f64> = differences.iter().copied().filter(|difference| *difference != 0.0).collect();
    signed.sort_unstable_by(|a, b| a.abs().total_cmp(&b.abs()));
    let n = signed.len();
    let exact = n <= EXACT_UP_TO;
    let mut zeros = differences.len() - n;
    if exact {
        // With this many zeros, one more sign outweighs any choice of ranks, so further zeros change nothing.
        zeros = zeros.min(n * (n + 1) / 2);
    }
    let sizes: Vec<f64> = signed.iter().map(|difference| difference.abs()).collect();
    let ranks: Vec<usize> = math::doubled_ranks(&sizes).into_iter().map(|rank| rank + 2 * zeros).collect();
    let total: usize = ranks.iter().sum();
    let above: usize = ranks.iter().zip(&signed).filter(|(_, value)| **value > 0.0).map(|(rank, _)| rank).sum();
    if exact {
        let tail = above.min(total - above);
        (2.0 * cdf(&ranks, tail)[tail]).min(1.0)
    } else {
        let variance = ranks.iter().map(|rank| (*rank as f64 / 4.0).powi(2)).sum();
        math::normal_p(above as f64 / 2.0 - total as f64 / 4.0, variance)
    }
}

/// The p-value when all `n` differences have one sign.
pub fn smallest_p(n: usize) -> f64 {
    (1.0 - n as f64).exp2().min(1.0)
}

/// The rank, from each end, of the Walsh averages that bound the interval. It is 0 when `n` is too small for one.
pub fn interval_rank(n: usize, alpha: f64) -> u64 {
    static USUAL: [OnceLock<u64>; EXACT_UP_TO + 1] = [const { OnceLock::new() }; EXACT_UP_TO + 1];
    let half = n * (n + 1) / 4;
    if let Some(known) = USUAL.get(n) {
        let exact = || {
            let cdf = cdf(&Vec::from_iter(1..=n), half);
            math::rejected(half as u64, alpha, |sum| cdf[sum as usize])
        };
        return if alpha == ALPHA { *known.get_or_init(exact) } else { exact() };
    }
    let n = n as f64;
    let (mean, variance) = (n * (n + 1.0) / 4.0, n * (n + 1.0) * (2.0 * n + 1.0) / 24.0);
    math::rejected(half as u64, alpha, |sum| math::normal_p(mean - sum as f64, variance) / 2.0)
}

/// For each sum up to `limit`, the chance that a random subset of `ranks` adds up to no more.
fn cdf(ranks: &[usize], limit: usize) -> Vec<f64> {
    let mut ways = vec![0.0; limit + 1];
    ways[0] = 1.0;
    let mut reach = 0;
    for &rank in ranks {
        reach = limit.min(reach + rank);
        for sum in (rank..reach + 1).rev() {
            ways[sum] += ways[sum - rank];
        }
    }
    math::cumulative(ways, (ranks.len() as f64).exp2())
}
