//! What follows from how a run is laid out, whatever it measures: the test that applies, and the rounds that it needs.

use super::{ALPHA, rank_sum, signed_rank};
use crate::format::{Method, Order};

/// Samples are paired if the variants shared the rounds of one run.
pub fn method(order: Order, against_baseline_run: bool) -> Method {
    if order != Order::Sequential && !against_baseline_run { Method::Paired } else { Method::Unpaired }
}

/// The best p-value that samples of these sizes can give.
pub fn smallest_p(method: Method, baseline_n: usize, n: usize) -> f64 {
    match method {
        Method::Paired => signed_rank::smallest_p(n),
        Method::Unpaired => rank_sum::smallest_p(baseline_n, n),
        Method::Exact => 0.0,
    }
}

/// The fewest rounds, or samples a side, at which one of `gated` comparisons can be significant after Holm's
/// correction. An interval exists from then on too, since it takes only an uncorrected significance.
pub fn rounds_needed(gated: usize, method: Method) -> u32 {
    let mut rounds = 1;
    while !can_fail(gated, method, rounds as usize, rounds as usize) {
        rounds += 1;
    }
    rounds
}

pub fn can_fail(gated: usize, method: Method, baseline_n: usize, n: usize) -> bool {
    smallest_p(method, baseline_n, n) * gated.max(1) as f64 <= ALPHA
}
