//! What a test of two samples finds: an estimate with its interval, and whether it is significant.

use std::cmp::Ordering;

use super::{ALPHA, math};

/// The outcome of comparing two samples, in the metric's unit and as a fraction.
#[derive(Clone, Copy, Debug, Default)]
pub struct Difference {
    pub delta: Estimate,
    pub change: Estimate,
    pub p: Option<f64>,
    pub significant: bool,
}

/// A figure and its interval. Each is finite where it exists.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    pub value: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
}

impl Difference {
    /// The outcome of a test that points in `direction`. It is significant only if the estimate points the same way.
    /// A test at a smaller `alpha` than the usual one has its p-value raised to match.
    pub fn tested(delta: Estimate, change: Estimate, p: f64, direction: Ordering, alpha: f64) -> Self {
        let sign = change.value.or(delta.value).and_then(|value| value.partial_cmp(&0.0));
        let significant = p <= alpha && direction != Ordering::Equal && sign == Some(direction);
        Self {
            delta: delta.consistent_with_test(significant),
            change: change.consistent_with_test(significant),
            p: Some((p * (ALPHA / alpha)).min(1.0)),
            significant,
        }
    }
}

impl Estimate {
    /// The interval is stretched, if need be, to hold the value.
    pub fn new(value: Option<f64>, interval: Option<(f64, f64)>) -> Self {
        let Some(value) = value.and_then(math::finite) else { return Self::default() };
        Self {
            value: Some(value),
            low: interval.and_then(|(low, _)| math::finite(low.min(value))),
            high: interval.and_then(|(_, high)| math::finite(high.max(value))),
        }
    }

    /// Applies an increasing function to the value and to both ends.
    pub fn map(self, convert: impl Fn(f64) -> Option<f64>) -> Self {
        let Some(value) = self.value.and_then(&convert) else { return Self::default() };
        Self { value: Some(value), low: self.low.and_then(&convert), high: self.high.and_then(&convert) }
    }

    /// A difference as a fraction of `base`. A quantity that is never negative cannot lose more than all of itself.
    pub fn share_of(self, base: f64, never_negative: bool) -> Self {
        let floor = if never_negative { -1.0 } else { f64::MIN };
        self.map(|delta| math::share(delta, base).map(|change| change.max(floor)))
    }

    /// The ranks of an interval's bounds take no account of ties, and the test does. So on the one question that
    /// both answer, whether zero is plausible, the test decides.
    fn consistent_with_test(self, significant: bool) -> Self {
        let (low, high) = match self.value {
            Some(value) if significant && value > 0.0 => (self.low.map(|low| low.max(0.0)), self.high),
            Some(value) if significant && value < 0.0 => (self.low, self.high.map(|high| high.min(0.0))),
            _ => (self.low.map(|low| low.min(0.0)), self.high.map(|high| high.max(0.0))),
        };
        Self { low, high, ..self }
    }
}
