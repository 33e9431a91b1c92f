//! Judges one step of a bisection: whether two commits are the same, different, or not yet known to be either.

use crate::format::Comparison;

/// What a change from or to zero counts as.
const HUGE: f64 = 20.0;

/// A change with its interval, as logarithms of ratios, so that those of adjoining ranges add up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shift {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Same,
    Different,
    Unknown,
}

/// What the rounds of a step go on for.
#[derive(Clone, Copy, Debug)]
pub struct Resolution {
    /// Every shift in a main metric is to be [settled](Shift::is_settled) for this.
    pub threshold: f64,
    /// The rounds before which it does not end early.
    pub earliest: u32,
}

impl Shift {
    pub const NONE: Self = Self { value: 0.0, low: 0.0, high: 0.0 };
    pub const UNKNOWN: Self = Self { value: 0.0, low: f64::NEG_INFINITY, high: f64::INFINITY };

    pub fn of(comparison: &Comparison) -> Self {
        let Comparison { change, low, high, delta, delta_low, delta_high, .. } = *comparison;
        let log = |fraction: f64| fraction.max(-1.0).ln_1p().clamp(-HUGE, HUGE);
        match (change, low.zip(high), delta) {
            _ if comparison.withheld.is_some() => Self::UNKNOWN,
            (Some(change), Some((low, high)), _) => Self { value: log(change), low: log(low), high: log(high) },
            (None, _, Some(delta)) if comparison.significant => {
                let value = HUGE.copysign(delta);
                Self { value, low: value, high: value }
            }
            _ if [delta_low, delta_high] == [Some(0.0); 2] => Self::NONE,
            _ => Self::UNKNOWN,
        }
    }

    /// A size of `threshold` divides the same from the different, and the interval must rule out a grave error: no change
    /// at all, or one that is half as large again.
    pub fn outcome(self, threshold: f64) -> Outcome {
        match self.value.abs() >= threshold {
            true if self.is_significant() => Outcome::Different,
            false if self.high.max(-self.low) < 1.5 * threshold => Outcome::Same,
            _ => Outcome::Unknown,
        }
    }

    /// Whether to take no more rounds. It holds for any interval within half the threshold of its value.
    pub fn is_settled(self, threshold: f64) -> bool {
        match self.outcome(threshold) {
            Outcome::Different => self.least() > threshold / 2.0,
            outcome => outcome == Outcome::Same,
        }
    }

    /// Whether a fresh measurement bears out an `earlier` one that passed the threshold.
    pub fn confirms(self, earlier: Self, threshold: f64) -> bool {
        self.is_significant() && self.value * earlier.value > 0.0 && self.value.abs() >= threshold / 2.0
    }

    pub fn is_significant(self) -> bool {
        self.least() > 0.0
    }

    /// A value that errs towards zero. Rounds that stop once a change is large enough tend to overstate it.
    pub(super) fn cautious(self) -> f64 {
        self.value.abs().midpoint(self.least()).copysign(self.value)
    }

    /// The smallest size that the interval allows.
    fn least(self) -> f64 {
        self.low.max(-self.high).max(0.0)
    }
}

impl std::ops::Add for Shift {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { value: self.value + other.value, low: self.low + other.low, high: self.high + other.high }
    }
}
