//! The difference and the ratio of two percentiles.
//!
//! Each side's percentile has an interval between two of its samples, which assumes no distribution. Zou and Donner's
//! method (MOVER) joins the two. The p-value is the level at which the joined interval just leaves out zero.

use super::estimate::{Difference, Estimate};
use super::{ALPHA, math};

/// The fewest values a side with which one of `gated` comparisons of this percentile can be significant after Holm's
/// correction. With fewer, every sample may well lie on one side of it.
pub fn samples_needed(percent: f64, gated: usize) -> u32 {
    ((ALPHA / 2.0 / gated.max(1) as f64).ln() / (percent.max(100.0 - percent) / 100.0).ln()).abs().ceil() as u32
}

/// A percentile of values that are in order, interpolated between the two nearest.
pub fn of(sorted: &[f64], percent: f64) -> Option<f64> {
    let place = sorted.len().checked_sub(1)? as f64 * percent / 100.0;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    Some((below * (1.0 - place.fract()) + above * place.fract()).clamp(below, above))
}

/// With `is_paired`, the two sides hold the same rounds in the same order.
pub fn difference(baseline: &[f64], variant: &[f64], is_paired: bool, percent: f64, alpha: f64) -> Difference {
    let (Some(old), Some(new)) = (Side::new(baseline, percent), Side::new(variant, percent)) else {
        return Difference::default();
    };
    let correlation = if is_paired { correlation([(baseline, old.value), (variant, new.value)]) } else { 0.0 };
    let test = |scale: fn(f64) -> f64| {
        let value = scale(new.value) - scale(old.value);
        let interval = |level: f64| {
            let ([old_down, old_up], [new_down, new_up]) = (old.margins(level, scale), new.margins(level, scale));
            let joined = |a: f64, b: f64| {
                math::finite((a * a + b * b - 2.0 * correlation * a * b).sqrt()).unwrap_or(f64::INFINITY)
            };
            (value - joined(new_down, old_up), value + joined(new_up, old_down))
        };
        let excludes_zero = |level| matches!(interval(level), (low, high) if low > 0.0 || high < 0.0);
        let levels = if excludes_zero(alpha) { (f64::MIN_POSITIVE, alpha) } else { (alpha.next_up(), 1.0) };
        let p = math::bisect((levels.0.ln(), levels.1.ln()), |log| excludes_zero(log.exp())).exp();
        (Estimate::new(Some(value), Some(interval(alpha))), p.clamp(levels.0, levels.1))
    };
    let (delta, delta_p) = test(|value| value);
    let least = old.sorted[0].min(new.sorted[0]);
    let (change, p) = if least > 0.0 {
        let (log_ratio, p) = test(f64::ln);
        (log_ratio.map(|log| math::finite(log.exp_m1())), p)
    } else {
        (delta.share_of(old.value, least == 0.0), delta_p)
    };
    Difference::tested(delta, change, p, new.value.total_cmp(&old.value), alpha)
}

/// The interval of a percentile of one side. With too few values, an end is infinite.
pub fn interval(values: &[f64], percent: f64, alpha: f64) -> Option<(f64, f64)> {
    let side = Side::new(values, percent)?;
    let [down, up] = side.margins(alpha, |value| value);
    Some((side.value - down, side.value + up))
}

struct Side {
    sorted: Vec<f64>,
    value: f64,
    /// For each count, the chance that no more of the samples lie below the true percentile; and the same for above.
    tails: [Vec<f64>; 2],
}

impl Side {
    fn new(values: &[f64], percent: f64) -> Option<Self> {
        let sorted = math::sorted(values.iter().copied());
        let tails = [percent, 100.0 - percent].map(|percent| math::binomial_cdf(sorted.len(), percent / 100.0));
        Some(Self { value: of(&sorted, percent)?, sorted, tails })
    }

    /// How far the interval at this two-sided level reaches below the percentile, and how far above.
    fn margins(&self, level: f64, scale: fn(f64) -> f64) -> [f64; 2] {
        let last = self.sorted.len() - 1;
        let [low, high] =
            self.tails.each_ref().map(|cdf| cdf[..=last].partition_point(|it| *it <= level / 2.0).checked_sub(1));
        let reach =
            |end: Option<usize>| end.map_or(f64::INFINITY, |at| (scale(self.sorted[at]) - scale(self.value)).abs());
        [reach(low), reach(high.map(|from_top| last - from_top))]
    }
}

/// The correlation of the two sides' estimates, which is that of whether a round's values are above them. Few samples
/// beyond a percentile can agree by luck, so a positive correlation is reduced by its standard error.
fn correlation(sides: [(&[f64], f64); 2]) -> f64 {
    let n = sides[0].0.len() as f64;
    let [old, new] = sides.map(|(values, percentile)| values.iter().map(move |value| *value > percentile));
    let both = old.clone().zip(new.clone()).filter(|(old, new)| *old && *new).count() as f64;
    let [a, b] = [old, new].map(|above| above.filter(|it| *it).count() as f64);
    let found = math::finite((n * both - a * b) / (a * (n - a) * b * (n - b)).sqrt()).unwrap_or(0.0);
    if found > 0.0 { (found - a.min(n - a).powf(-0.5)).max(0.0) } else { found }
}
