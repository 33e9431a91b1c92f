//! The difference and the ratio of two means, by Student's t: on the rounds if paired, and Welch's if not.

use super::estimate::{Difference, Estimate};
use super::math;

/// An interval of a log ratio that reaches further than this from its estimate has no end.
const FARTHEST: f64 = 16.0;

/// With `is_paired`, the two sides hold the same rounds in the same order. `least_p` is the smallest p-value that a test
/// which assumes no distribution could give, and this one claims no more.
pub fn difference(baseline: &[f64], variant: &[f64], is_paired: bool, least_p: f64, alpha: f64) -> Difference {
    let (Some(old), Some(new)) = (math::mean(baseline), math::mean(variant)) else { return Difference::default() };
    let (error, freedom) = standard_error(baseline, variant, is_paired);
    let has_interval = least_p <= alpha && error.is_finite();
    let reach = error * math::t_critical(freedom, alpha);
    let delta = Estimate::new(Some(new - old), has_interval.then_some((new - old - reach, new - old + reach)));
    let least = baseline.iter().chain(variant).copied().fold(f64::INFINITY, f64::min);
    if least < 0.0 || old.min(new) == 0.0 || !has_interval {
        let p = if has_interval { p_value(new - old, (error, freedom)).max(least_p) } else { 1.0 };
        return Difference::tested(delta, delta.share_of(old, least >= 0.0), p, new.total_cmp(&old), alpha);
    }

    let scaled = |side: &[f64], factor: f64| Vec::from_iter(side.iter().map(|value| value * factor));
    let (before, after) = (scaled(baseline, old.recip()), scaled(variant, new.recip()));
    let of_logarithm = standard_error(&before, &after, is_paired);
    // The p-value of a log ratio that lies `shift` from the estimate. Fieller's test keeps its level where both sides
    // have outliers, and the delta method's does better where only one is skewed, so both must reject.
    let p_at = |shift: f64| {
        let fieller = p_value(shift.exp_m1(), standard_error(&scaled(&before, shift.exp()), &after, is_paired));
        fieller.max(p_value(shift, of_logarithm))
    };
    let reach = |way: f64| {
        let rejects = |distance: f64| p_at(way * distance) <= alpha;
        if rejects(FARTHEST) { math::bisect((0.0, FARTHEST), rejects) } else { f64::INFINITY }
    };
    let log_ratio = new.ln() - old.ln();
    let ends = ((log_ratio - reach(-1.0)).exp_m1(), (log_ratio + reach(1.0)).exp_m1());
    let change = Estimate::new(math::share(new - old, old), Some(ends));
    Difference::tested(
        delta,
        change,
        p_at(-log_ratio.clamp(-FARTHEST, FARTHEST)).max(least_p),
        new.total_cmp(&old),
        alpha,
    )
}

/// The interval of the mean of one side.
pub fn interval(values: &[f64], alpha: f64) -> Option<(f64, f64)> {
    let reach = math::finite(variance_of_mean(values).sqrt())? * math::t_critical(values.len() as f64 - 1.0, alpha);
    math::mean(values).map(|mean| (mean - reach, mean + reach))
}

fn p_value(distance: f64, (error, freedom): (f64, f64)) -> f64 {
    math::finite(math::t_tail(distance.abs() / error, freedom)).unwrap_or(1.0)
}

/// The standard error of the difference of the means, and its degrees of freedom.
pub fn standard_error(baseline: &[f64], variant: &[f64], is_paired: bool) -> (f64, f64) {
    if is_paired {
        let differences = Vec::from_iter(baseline.iter().zip(variant).map(|(old, new)| new - old));
        return (variance_of_mean(&differences).sqrt(), differences.len() as f64 - 1.0);
    }
    let variances = [baseline, variant].map(variance_of_mean);
    (
        (variances[0] + variances[1]).sqrt(),
        math::welch_freedom(variances, [baseline, variant].map(|it| it.len() as f64)),
    )
}

fn variance_of_mean(values: &[f64]) -> f64 {
    let (mean, n) = (math::mean(values).unwrap_or(f64::NAN), values.len() as f64);
    values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (n - 1.0) / n
}
