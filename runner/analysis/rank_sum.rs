//! The Mann-Whitney U test, which is exact for the same sample sizes as in benchstat.

use std::cmp::Ordering;
use std::sync::OnceLock;

use super::math;

const EXACT_UP_TO: usize = 50;
const EXACT_WITH_TIES_UP_TO: usize = 25;

/// The two-sided p-value of two sorted samples, and which way `second` lies from `first`.
pub fn test(first: &[f64], second: &[f64]) -> (f64, Ordering) {
    let (m, n) = (first.len(), second.len());
    let pooled = math::sorted(first.iter().chain(second).copied());
    let ranks = math::doubled_ranks(&pooled);
    let rank_sum: usize = first.iter().map(|value| ranks[pooled.partition_point(|other| other < value)]).sum();
    let mean = m * (m + n + 1);
    let direction = mean.cmp(&rank_sum);
    let tied = pooled.windows(2).any(|pair| pair[0] == pair[1]);
    let p = if direction == Ordering::Equal {
        1.0
    } else if !tied && let Some(cdf) = untied_cdf(m, n) {
        2.0 * cdf[(m * n - mean.abs_diff(rank_sum)) / 2]
    } else if m.max(n) <= EXACT_WITH_TIES_UP_TO {
        // Ties make the distribution lopsided, so the tail is that of the sample which ranks low.
        let all: usize = ranks.iter().sum();
        let (count, sum) = if direction == Ordering::Greater { (m, rank_sum) } else { (n, all - rank_sum) };
        let excess = sum - ranks[..count].iter().sum::<usize>();
        2.0 * cdf(&ranks, count, excess)[excess]
    } else {
        let ties = pooled.chunk_by(|a, b| a == b).map(|tied| (tied.len() as f64).powi(3) - tied.len() as f64).sum();
        math::normal_p(mean.abs_diff(rank_sum) as f64 / 2.0, variance(m, n, ties))
    };
    (p.min(1.0), direction)
}

/// The p-value when two samples of these sizes do not overlap.
pub fn smallest_p(m: usize, n: usize) -> f64 {
    if m.max(n) <= EXACT_UP_TO {
        (2.0 / math::choose(m + n, m)).min(1.0)
    } else {
        math::normal_p((m * n) as f64 / 2.0, variance(m, n, 0.0))
    }
}

/// The rank, from each end, of the pairwise differences that bound the interval. It is 0 for too small samples.
pub fn interval_rank(m: usize, n: usize, alpha: f64) -> u64 {
    let half = (m * n / 2) as u64;
    match untied_cdf(m, n) {
        Some(cdf) => math::rejected(half, alpha, |u| cdf[u as usize]),
        None => {
            math::rejected(half, alpha, |u| math::normal_p((m * n) as f64 / 2.0 - u as f64, variance(m, n, 0.0)) / 2.0)
        }
    }
}

fn variance(m: usize, n: usize, ties: f64) -> f64 {
    let all = (m + n) as f64;
    (m * n) as f64 / 12.0 * (all + 1.0 - ties / (all * (all - 1.0)))
}

/// The lower half of the distribution of U. It depends on the sizes alone, which thousands of cases share.
fn untied_cdf(m: usize, n: usize) -> Option<&'static [f64]> {
    const SIZES: usize = EXACT_UP_TO + 1;
    static KNOWN: [[OnceLock<Vec<f64>>; SIZES]; SIZES] = [const { [const { OnceLock::new() }; SIZES] }; SIZES];
    let known = KNOWN.get(m)?.get(n)?;
    Some(known.get_or_init(|| cdf(&Vec::from_iter(1..=m + n), m, m * n / 2)))
}

/// For each excess up to `limit`, the chance that `count` of the sorted `ranks`, drawn at random, add up to no
/// more than that above the `count` smallest.
fn cdf(ranks: &[usize], count: usize, limit: usize) -> Vec<f64> {
    let width = limit + 1;
    // Row k holds the ways to draw k of the ranks so far, by their excess. `filled` is how far each row reaches.
    let mut ways = vec![0.0; (count + 1) * width];
    let mut filled = vec![0; count + 1];
    (ways[0], filled[0]) = (1.0, 1);
    for (index, rank) in ranks.iter().enumerate() {
        let fewest_useful = count.saturating_sub(ranks.len() - index);
        for drawn in (fewest_useful..count.min(index + 1)).rev() {
            let shift = rank - ranks[drawn];
            if shift > limit {
                break;
            }
            let length = filled[drawn].min(width - shift);
            let (from, to) = ways[drawn * width..].split_at_mut(width);
            for (to, from) in to[shift..shift + length].iter_mut().zip(&from[..length]) {
                *to += from;
            }
            filled[drawn + 1] = filled[drawn + 1].max(shift + length);
        }
    }
    math::cumulative(ways.split_off(count * width), math::choose(ranks.len(), count))
}
