//! How much a profile varies from one execution to the next, which tells a change in it from noise.

use std::collections::HashMap;
use std::hash::Hash;

use crate::format::Map;

/// The number of functions whose variation the record keeps.
const HOTTEST: usize = 50;

/// The moments of a profile's total and of each function, which `F` identifies.
#[derive(Default)]
pub struct Variation<F> {
    pub executions: u32,
    total: Moments,
    functions: HashMap<F, Moments>,
}

/// The sum and the sum of squares of a value over the executions. An execution that adds nothing counts as 0.
#[derive(Clone, Copy, Default)]
struct Moments {
    values: f64,
    squares: f64,
}

impl<F: Hash + Ord> Variation<F> {
    /// Adds an execution, as what each function spent in its own code.
    pub fn add(&mut self, own: HashMap<F, f64>) {
        self.add_sum(1, own, None, |_| None);
    }

    /// Adds the sum of some executions, with the standard deviations among them that are known.
    pub fn add_sum(&mut self, count: u32, own: HashMap<F, f64>, of_total: Option<f64>, of: impl Fn(&F) -> Option<f64>) {
        self.executions = self.executions.saturating_add(count);
        self.total.add(count, own.values().sum(), of_total);
        for (function, value) in own {
            let deviation = of(&function);
            self.functions.entry(function).or_default().add(count, value, deviation);
        }
    }

    /// The sum over all executions.
    pub fn total(&self) -> f64 {
        self.total.values
    }

    /// The standard deviations of the total and of the hottest functions by their `label`, divided by `per_unit`.
    pub fn deviations(&self, per_unit: f64, label: impl Fn(&F) -> &String) -> (Option<f64>, Map<f64>) {
        let deviation = |moments: &Moments| Some(moments.deviation(self.executions)? / per_unit);
        let mut hottest = Vec::from_iter(&self.functions);
        hottest.sort_by(|a, b| b.1.values.total_cmp(&a.1.values).then_with(|| a.0.cmp(b.0)));
        let mut deviations = Map::new();
        for (function, own) in hottest.into_iter().take(HOTTEST).filter_map(|(it, own)| Some((it, deviation(own)?))) {
            // The parts of one label vary at most this much together.
            *deviations.entry(label(function).clone()).or_default() += own;
        }
        (deviation(&self.total), deviations)
    }
}

impl Moments {
    fn add(&mut self, count: u32, sum: f64, deviation: Option<f64>) {
        let n = f64::from(count.max(1));
        self.values += sum;
        self.squares += sum * sum / n + (n - 1.0) * deviation.unwrap_or(0.0).powi(2);
    }

    fn deviation(self, count: u32) -> Option<f64> {
        let n = f64::from(count);
        (count > 1).then(|| ((self.squares - self.values * self.values / n).max(0.0) / (n - 1.0)).sqrt())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn executions_that_add_nothing_count_as_zero() {
        let mut moments = Moments::default();
        moments.add(1, 6.0, None);
        assert_eq!(moments.deviation(1), None);
        // 6, 0, 0, 0 has the mean 1.5, and the variance (4.5² + 3 × 1.5²) / 3 = 9.
        assert_eq!(moments.deviation(4), Some(3.0));
    }

    #[test]
    fn sums_vary_as_their_executions_do() {
        // 1, 3, 5 and 7, 9, 11 have the deviation 2 each, and the variance 14 together.
        let mut moments = Moments::default();
        [9.0, 27.0].into_iter().for_each(|sum| moments.add(3, sum, Some(2.0)));
        assert_eq!(moments.deviation(6), Some(14_f64.sqrt()));
    }
}
