//! Two independent samples: benchstat's ratio of medians, with the interval that inverts the Mann-Whitney test.

use super::estimate::{Difference, Estimate};
use super::pairwise::PairwiseSums;
use super::{math, rank_sum};

/// `baseline` and `variant` are finite and sorted.
pub fn difference(baseline: &[f64], variant: &[f64], alpha: f64) -> Difference {
    let (Some(old), Some(new)) = (math::middle(baseline), math::middle(variant)) else {
        return Difference::default();
    };
    let rank = rank_sum::interval_rank(baseline.len(), variant.len(), alpha);
    let shift_interval = |scale: fn(f64) -> f64| {
        // Sorted again, since a library's logarithm need not keep the order of neighbouring floats.
        let subtracted = math::sorted(baseline.iter().rev().map(|value| -scale(*value)));
        PairwiseSums::across(&subtracted, &math::sorted(variant.iter().map(|value| scale(*value)))).ends(rank)
    };
    let delta = Estimate::new(Some(new - old), shift_interval(|value| value));
    let least = baseline[0].min(variant[0]);
    let change = if least > 0.0 {
        let interval = shift_interval(f64::ln).map(|(low, high)| (low.exp_m1(), high.exp_m1()));
        Estimate::new(math::share(new - old, old), interval)
    } else {
        delta.share_of(old, least == 0.0)
    };
    let (p, direction) = rank_sum::test(baseline, variant);
    Difference::tested(delta, change, p, direction, alpha)
}
