//! Signs that a series is not one steady quantity with a little noise.
//!
//! Each asks for an effect that is large as well as clear. A shared machine always has small ones, the rank
//! statistics shrug them off, and a warning on every run would teach people to read none.

use super::math;
use super::series::Series;

/// An outlier is at least this many times the median.
const OUTLIER_FACTOR: f64 = 2.0;
/// An outlier is also at least this many median absolute deviations above the median.
const OUTLIER_DEVIATIONS: f64 = 15.0;
/// Outliers matter once they lift the mean by this share of the median.
const OUTLIER_WEIGHT: f64 = 1.0 / 3.0;
/// A slow first run is this many times the slowest of the others, and an outlier too.
const FIRST_RUN_FACTOR: f64 = 1.5;
/// The chance of finding a trend in a record whose samples are independent.
const DRIFT_ALPHA: f64 = 0.001;
/// Fewer values have no usual level to stand out from.
const FEWEST: usize = 5;
const FEWEST_FOR_DRIFT: usize = 9;
/// Beyond this many values, the least drift that is reported shrinks as the median's interval does.
const LONG_SERIES: f64 = 500.0;
/// Less drift than this is never reported.
const SMALLEST_DRIFT: f64 = 0.05;

/// How many times the median the first value is, if it stands far above all the others.
pub fn slow_first(series: &Series) -> Option<f64> {
    let (median, fence) = fence(series)?;
    let (first, runner_up) = (series.values[0], series.sorted[series.sorted.len() - 2]);
    math::finite(first / median).filter(|_| first >= fence && first >= FIRST_RUN_FACTOR * runner_up)
}

/// The number of outliers after the first `skip` values, and how many times the median the largest is.
pub fn outliers(series: &Series, skip: usize) -> Option<(usize, f64)> {
    let (median, fence) = fence(series)?;
    let factors =
        math::sorted(series.values[skip..].iter().filter(|value| **value >= fence).map(|value| value / median));
    let excess: f64 = factors.iter().map(|factor| factor - 1.0).sum();
    let largest = math::finite(*factors.last()?)?;
    (excess >= OUTLIER_WEIGHT * series.values.len() as f64).then_some((factors.len(), largest))
}

/// The median, and the value from which outliers start, unless there plainly are none.
fn fence(series: &Series) -> Option<(f64, f64)> {
    let median = math::middle(&series.sorted).filter(|median| *median > 0.0 && series.sorted.len() >= FEWEST)?;
    if series.sorted[series.sorted.len() - 1] < OUTLIER_FACTOR * median {
        return None;
    }
    let deviation = math::middle(&math::sorted(series.sorted.iter().map(|value| (value - median).abs())))?;
    Some((median, (OUTLIER_FACTOR * median).max(median + OUTLIER_DEVIATIONS * deviation)))
}

/// The change from the first third of the values to the last, if it reaches `least` either way and is a trend even
/// among `examined` series. A long series claims more precision, and is held to less.
pub fn drift(series: &Series, least: f64, examined: usize) -> Option<f64> {
    let (values, n) = (&series.values, series.values.len());
    if n < FEWEST_FOR_DRIFT {
        return None;
    }
    let least = (least * (LONG_SERIES / n as f64).sqrt().min(1.0)).max(SMALLEST_DRIFT);
    if series.sorted[n - 1] < (1.0 + least) * series.sorted[0] {
        return None;
    }
    let (early, late) = (math::median(&values[..n / 3])?, math::median(&values[n - n / 3..])?);
    if early.min(late) <= 0.0 || early.max(late) < (1.0 + least) * early.min(late) {
        return None;
    }
    // Fisher's transformation of Spearman's correlation, with the variance that Fieller, Hartley and Pearson found.
    let z = rank_correlation_with_time(series).abs().min(1.0).atanh() * ((n as f64 - 3.0) / 1.06).sqrt();
    math::share(late - early, early).filter(|_| 2.0 * math::normal_cdf(-z) * examined as f64 <= DRIFT_ALPHA)
}

/// Spearman's correlation of the values with their order. They must not all be equal.
fn rank_correlation_with_time(series: &Series) -> f64 {
    let ranks = math::doubled_ranks(&series.sorted);
    let mean = (ranks.len() + 1) as f64;
    let (mut product, mut time_squares, mut rank_squares) = (0.0, 0.0, 0.0);
    for (index, value) in series.values.iter().enumerate() {
        let time = 2.0 * (index + 1) as f64 - mean;
        let rank = ranks[series.sorted.partition_point(|other| other < value)] as f64 - mean;
        product += time * rank;
        time_squares += time * time;
        rank_squares += rank * rank;
    }
    product / (time_squares * rank_squares).sqrt()
}
