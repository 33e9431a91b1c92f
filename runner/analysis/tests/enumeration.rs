//! The tests and the selection against their definitions, worked out by listing every possibility.

use fastrand::Rng;

use super::{assert_close, compared};
use crate::analysis::pairwise::PairwiseSums;
use crate::analysis::{ALPHA, math, rank_sum, rounds_needed, signed_rank, summary};
use crate::format::{Method, Order};

fn mid_rank(value: f64, all: &[f64]) -> f64 {
    let count = |test: &dyn Fn(f64) -> bool| all.iter().filter(|other| test(**other)).count() as f64;
    count(&|other| other < value) + (count(&|other| other == value) + 1.0) / 2.0
}

fn chosen(ranks: &[f64], mask: u32) -> f64 {
    ranks.iter().enumerate().filter(|(index, _)| mask >> index & 1 == 1).map(|(_, rank)| rank).sum()
}

/// The share of all ways to flip the signs whose signed sum of ranks is as far from zero.
fn flipping_p(differences: &[f64]) -> f64 {
    let sizes: Vec<f64> = differences.iter().map(|difference| difference.abs()).collect();
    let nonzero = || differences.iter().filter(|difference| **difference != 0.0);
    let ranks: Vec<f64> = nonzero().map(|difference| mid_rank(difference.abs(), &sizes)).collect();
    let seen: f64 = nonzero().zip(&ranks).map(|(difference, rank)| rank.copysign(*difference)).sum();
    let (total, ways) = (ranks.iter().sum::<f64>(), 1_u32 << ranks.len());
    (0..ways).filter(|mask| (2.0 * chosen(&ranks, *mask) - total).abs() >= seen.abs()).count() as f64 / f64::from(ways)
}

/// Twice the share of all ways to deal the values whose sum of ranks is as far out on the same side.
fn dealing_p(first: &[f64], second: &[f64]) -> f64 {
    let all = [first, second].concat();
    let ranks: Vec<f64> = all.iter().map(|value| mid_rank(*value, &all)).collect();
    let mean = (first.len() * (all.len() + 1)) as f64 / 2.0;
    let seen = ranks[..first.len()].iter().sum::<f64>() - mean;
    let deals = (0..1_u32 << all.len()).filter(|mask| mask.count_ones() as usize == first.len());
    let sums: Vec<f64> = deals.map(|mask| chosen(&ranks, mask) - mean).collect();
    let as_far = sums.iter().filter(|sum| **sum * seen >= seen * seen).count();
    (2.0 * as_far as f64 / sums.len() as f64).min(1.0)
}

fn integers(random: &mut Rng, n: usize, low: i32, high: i32) -> Vec<f64> {
    (0..n).map(|_| f64::from(random.i32(low..=high))).collect()
}

#[test]
fn signed_rank_equals_flipping_every_sign() {
    let mut random = Rng::with_seed(1);
    for trial in 0..600 {
        let spread = [1, 3, 1000][trial % 3];
        let mut differences = integers(&mut random, 1 + trial % 11, -spread, 2 * spread);
        // Far more zeros than the test keeps.
        differences.extend(vec![0.0; if trial % 7 == 0 { 150 } else { 0 }]);
        assert_close(Some(signed_rank::p_value(&differences)), flipping_p(&differences));
    }
}

#[test]
fn rank_sum_equals_dealing_every_hand() {
    let mut random = Rng::with_seed(2);
    for trial in 0..600 {
        let spread = [1, 4, 1000][trial % 3];
        let first = math::sorted(integers(&mut random, 1 + trial % 7, 0, spread));
        let second = math::sorted(integers(&mut random, 1 + trial % 5, 0, 2 * spread));
        assert_close(Some(rank_sum::test(&first, &second).0), dealing_p(&first, &second));
    }
}

#[test]
fn rounding_does_not_break_ties() {
    let mut random = Rng::with_seed(3);
    for _ in 0..200 {
        // Tenths are inexact, and the zero makes the test run on differences. Whole numbers give the true ties.
        let (mut old, new) = (integers(&mut random, 10, 1, 8), integers(&mut random, 10, 1, 9));
        old[0] = 0.0;
        let tenths = |values: &[f64]| values.iter().map(|value| value * 0.1).collect::<Vec<_>>();
        let differences: Vec<f64> = old.iter().zip(&new).map(|(old, new)| new - old).collect();
        assert_close(compared(Order::Interleaved, &tenths(&old), &tenths(&new)).p, flipping_p(&differences));

        // Each ratio is a power of 1.1, so its logarithm ranks as the exponent does.
        let (old, powers) = (integers(&mut random, 10, 1, 999), integers(&mut random, 10, -2, 3));
        let new: Vec<f64> = old.iter().zip(&powers).map(|(old, power)| old * 1.1_f64.powf(*power)).collect();
        assert_close(compared(Order::Interleaved, &old, &new).p, flipping_p(&powers));
    }
}

#[test]
fn selection_equals_sorting_every_sum() {
    let mut random = Rng::with_seed(4);
    for (n, scale) in [(1, 1.0), (7, 0.1), (95, 0.1), (130, 1e-320), (120, 3e306)] {
        let mut values = || math::sorted(integers(&mut random, n, -40, 50).iter().map(|value| value * scale));
        let (left, right) = (values(), values());
        let across = math::sorted(left.iter().flat_map(|a| right.iter().map(move |b| a + b)));
        let within = math::sorted((0..n).flat_map(|a| (a..n).map(move |b| (a, b))).map(|(a, b)| left[a] + left[b]));
        for (mut sums, all) in [(PairwiseSums::across(&left, &right), across), (PairwiseSums::within(&left), within)] {
            for rank in (1..=all.len()).step_by(37) {
                assert_eq!(sums.ends(rank as u64), Some((all[rank - 1], all[all.len() - rank])), "{n} {rank}");
            }
            assert_eq!(sums.median(), math::middle(&all));
            assert_eq!(sums.ends(0), None);
        }
    }
}

#[test]
fn a_search_of_many_rounds_equals_sorting_every_sum() {
    let mut random = Rng::with_seed(6);
    for spread in [0, 2, 300, 1_000_000] {
        let (left, right) = (integers(&mut random, 1500, 0, spread), integers(&mut random, 400, 0, spread));
        let [left, right] = [left, right].map(|values| math::sorted(values.iter().map(|value| value.powi(5))));
        let across = math::sorted(left.iter().flat_map(|a| right.iter().map(move |b| a + b)));
        let within = math::sorted(left.iter().enumerate().flat_map(|(at, a)| left[at..].iter().map(move |b| a + b)));
        for (mut sums, all) in [(PairwiseSums::across(&left, &right), across), (PairwiseSums::within(&left), within)] {
            for rank in (1..=all.len()).step_by(9973) {
                assert_eq!(sums.ends(rank as u64), Some((all[rank - 1], all[all.len() - rank])), "{spread} {rank}");
            }
        }
    }
}

#[test]
fn intervals_end_where_the_test_starts_to_reject() {
    let mut random = Rng::with_seed(5);
    for (order, n) in
        [Order::Interleaved, Order::Sequential].into_iter().flat_map(|o| [6, 11, 50, 51, 200].map(|n| (o, n)))
    {
        let mut values = || (0..n).map(|_| 1.0 + random.f64()).collect::<Vec<_>>();
        let (old, new) = (values(), values());
        let found = compared(order, &old, &new);
        let p_at = |change: f64| {
            let undone: Vec<f64> = new.iter().map(|value| value / (1.0 + change)).collect();
            compared(order, &old, &undone).p.unwrap()
        };
        for (bound, outwards) in [(found.low.unwrap(), -1e-10), (found.high.unwrap(), 1e-10)] {
            // The ratio of medians may lie outside, and the interval is then stretched to it.
            let stretched = order == Order::Sequential && Some(bound) == found.change;
            assert!(p_at(bound + outwards) <= 0.05, "{order:?} {n}");
            assert!(p_at(bound - outwards) > 0.05 || stretched, "{order:?} {n}");
        }
    }
}

#[test]
fn the_median_interval_is_the_narrowest_that_covers() {
    // benchstat's ranks for 6 and 10 samples.
    assert_eq!([5, 6, 10].map(|n| summary::interval_ranks(n, ALPHA)), [None, Some((1, 6)), Some((2, 9))]);
    for n in 6..=200 {
        let coverage = |low, high| (low..high).map(|below| math::choose(n, below)).sum::<f64>() / (n as f64).exp2();
        let (low, high) = summary::interval_ranks(n, ALPHA).unwrap();
        // Above 30 the normal distribution stands in for the binomial.
        let slack = if n > 30 { 0.002 } else { 0.0 };
        assert!(coverage(low, high) >= 0.95 - slack, "{n}");
        assert!(coverage(low + 1, high).max(coverage(low, high - 1)) < 0.95 + slack, "{n}");
    }
}

#[test]
fn rounds_needed_follows_the_smallest_p() {
    // 2/2ⁿ × gated ≤ 0.05: ten rounds serve 25 comparisons, and not 26.
    assert_eq!([0, 1, 2, 25, 26].map(|gated| rounds_needed(gated, Method::Paired)), [6, 6, 7, 10, 11]);
    // 2/C(2n, n) is 1/35 for 4, 1/126 for 5 and 1/462 for 6.
    assert_eq!([1, 2, 6, 7].map(|gated| rounds_needed(gated, Method::Unpaired)), [4, 5, 5, 6]);
    assert_eq!(rounds_needed(1000, Method::Exact), 1);
}
