//! How `until: decided` spends the significance level, so that stopping early raises no error rate.
//!
//! A case may end early only after certain numbers of rounds, its looks. Each look has a share of the level, and the
//! shares add up to half of it. The other half is for a case that ends anywhere else, as when its time is up. By
//! Bonferroni's inequality, any test keeps its level that way.

use super::ALPHA;

/// The fewest rounds at which a rank test can be significant at the first look's share.
pub const FIRST: u32 = 8;
/// The level for a case that does not end at a look is this many times smaller than the whole.
pub const AT_THE_END: usize = 2;

/// The number of the look, from 0, that comes after this many rounds. Each has half as many rounds again as the last.
pub fn number(rounds: u32) -> Option<usize> {
    let looks = std::iter::successors(Some(FIRST), |rounds| rounds.checked_add(rounds / 2));
    looks.take_while(|look| *look <= rounds).position(|look| look == rounds)
}

/// The level of the tests and intervals of a case that has ended after this many rounds.
pub fn alpha(rounds: u32) -> f64 {
    ALPHA / number(rounds).map_or(AT_THE_END, |look| (look + 2) * (look + 3)) as f64
}
