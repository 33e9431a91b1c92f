//! Small numeric pieces that the tests and intervals share.

use std::f64::consts::{FRAC_PI_2, SQRT_2};

/// The standard deviation of a normal distribution, in median absolute deviations.
pub const MADS_PER_DEVIATION: f64 = 1.4826;

/// The median of the finite values.
pub fn median(values: &[f64]) -> Option<f64> {
    middle(&sorted(values.iter().copied().filter(|value| value.is_finite())))
}

/// The median of values that are in order.
pub fn middle(sorted: &[f64]) -> Option<f64> {
    let upper = *sorted.get(sorted.len() / 2)?;
    Some(sorted[(sorted.len() - 1) / 2].midpoint(upper))
}

/// The mean, unless there are no values or it is not finite.
pub fn mean(values: &[f64]) -> Option<f64> {
    finite(values.iter().sum::<f64>() / values.len() as f64)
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

/// How many of the values `0..limit` of a statistic a two-sided test at `alpha` rejects, given the chance of each or less.
/// That is also the rank, from each end, of the bounds of the interval that inverts the test.
pub fn rejected(limit: u64, alpha: f64, cdf: impl Fn(u64) -> f64) -> u64 {
    let (mut low, mut high) = (0, limit);
    while low < high {
        let middle = low.midpoint(high);
        if 2.0 * cdf(middle) <= alpha {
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

/// For each count from 0 to `n`, the chance of no more successes than that in `n` trials.
pub fn binomial_cdf(n: usize, chance: f64) -> Vec<f64> {
    let ln_factorial = |k: usize| libm::lgamma(k as f64 + 1.0);
    let exactly = |k: usize| {
        let ways = ln_factorial(n) - ln_factorial(k) - ln_factorial(n - k);
        (ways + k as f64 * chance.ln() + (n - k) as f64 * (-chance).ln_1p()).exp()
    };
    cumulative((0..=n).map(exactly).collect(), 1.0)
}

/// The least value in the range at which `holds` does, given that it holds from there on.
pub fn bisect((mut low, mut high): (f64, f64), holds: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..40 {
        let middle = low.midpoint(high);
        if holds(middle) { high = middle } else { low = middle }
    }
    high
}

/// Welch and Satterthwaite's degrees of freedom, for two means with these variances and sample sizes.
pub fn welch_freedom([a, b]: [f64; 2], [m, n]: [f64; 2]) -> f64 {
    finite((a + b).powi(2) / (a * a / (m - 1.0) + b * b / (n - 1.0))).unwrap_or(m.min(n) - 1.0)
}

/// The value of Student's t at which a two-sided test at `alpha` becomes significant.
pub fn t_critical(freedom: f64, alpha: f64) -> f64 {
    bisect((1.0, alpha.recip()), |t| t_tail(t, freedom) <= alpha)
}

/// The chance that Student's t is further from 0 than `t`, by the finite series for whole degrees of freedom.
pub fn t_tail(t: f64, freedom: f64) -> f64 {
    /// Beyond this the distribution hardly changes.
    const MOST: u32 = 200;
    let freedom = (freedom as u32).clamp(1, MOST);
    let angle = (t / f64::from(freedom).sqrt()).atan();
    let (sin, cos) = angle.sin_cos();
    let is_odd = freedom % 2 == 1;
    let (mut sum, mut term) = (0.0, if is_odd { cos } else { 1.0 });
    for power in (freedom % 2..freedom - 1).step_by(2) {
        sum += term;
        term *= cos * cos * f64::from(power + 1) / f64::from(power + 2);
    }
    1.0 - if is_odd { (angle + sin * sum) / FRAC_PI_2 } else { sin * sum }
}

#[cfg(test)]
mod tests {
    use super::t_tail;

    #[test]
    fn tails_match_the_printed_tables_of_t() {
        for (t, freedom, tail) in
            [(12.706, 1.0, 0.05), (9.925, 2.0, 0.01), (2.571, 5.0, 0.05), (4.587, 10.0, 0.001), (2.861, 19.0, 0.01)]
        {
            assert!((t_tail(t, freedom) / tail - 1.0).abs() < 0.002, "{freedom}: {}", t_tail(t, freedom));
        }
    }
}
