//! Means and standard deviations, which no verdict goes by. Other tools' formats ask for them.

use super::math;

#[derive(Clone, Copy)]
pub struct Moments {
    pub mean: f64,
    /// That of a sample, which takes two values.
    pub deviation: Option<f64>,
}

impl Moments {
    pub fn of(values: &[f64]) -> Option<Self> {
        let mean = math::mean(values)?;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Some(Self { mean, deviation: math::finite((squares / (values.len() - 1) as f64).sqrt()) })
    }

    /// The ratio of the means, and its deviation if the two are independent.
    pub fn relative_to(&self, other: &Self) -> (f64, Option<f64>) {
        let ratio = self.mean / other.mean;
        let shares = self.deviation.zip(other.deviation).map(|(own, theirs)| (own / self.mean, theirs / other.mean));
        (ratio, shares.map(|(own, theirs)| ratio * own.hypot(theirs)))
    }
}
