//! Sets profiles side by side, and tells a change in one from noise.

use std::f64::consts::FRAC_PI_2;

use runner_sdk::{Map, Profile, figure};

use crate::cells;

/// The chance that any of the changes found between two profiles of the same thing is called real.
const FALSE_ALARMS: f64 = 0.05;
/// A difference of fewer samples is never significant, so it does not count among the things tested.
const TESTABLE_SAMPLES: u64 = 10;
/// Up to this share of a profile goes unsampled in any run, such as while a hypervisor has the CPU.
const NOTABLE: f64 = 0.1;

/// A profile with its sums.
pub struct Summed<'a> {
    pub profile: &'a Profile,
    pub total: Amount,
    /// For each function, what was spent in its own code.
    pub own: Vec<Amount>,
}

/// A part of a profile.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub value: f64,
    pub samples: u64,
}

/// An amount, and how much it varies from one execution to the next.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub amount: Amount,
    pub deviation: f64,
}

/// The profiles of each case and diagnostic, in the order of their variants.
pub fn groups<'a>(profiles: impl IntoIterator<Item = &'a Profile>) -> Vec<Vec<Summed<'a>>> {
    let mut groups = Map::<Vec<Summed>>::new();
    for profile in profiles {
        groups.entry(format!("{}\0{}", profile.case, profile.name)).or_default().push(Summed::new(profile));
    }
    groups.into_values().collect()
}

/// Why no difference between the two can be called a change.
pub fn obstacle(old: &Summed, new: &Summed) -> Option<&'static str> {
    let mode = |it: &Summed| it.event().split_once(':').map(|(_, mode)| mode.to_owned());
    let (old_unit, new_unit) = (&old.profile.unit, &new.profile.unit);
    if old_unit != new_unit || mode(old) != mode(new) || old_unit != "s" && old.event() != new.event() {
        Some("the profiles sampled different events or modes")
    } else if old.profile.executions.min(new.profile.executions) < 2 {
        Some("one round cannot tell a change from noise")
    } else {
        None
    }
}

/// Which of the differences between two profiles are beyond noise, by Welch's test with Bonferroni's correction.
pub fn significant(old: &Summed, new: &Summed, pairs: &[[Estimate; 2]]) -> Vec<bool> {
    let is_testable = |[a, b]: &[Estimate; 2]| a.amount.samples.saturating_add(b.amount.samples) >= TESTABLE_SAMPLES;
    let size = |[a, b]: &[Estimate; 2]| a.amount.value + b.amount.value;
    let tested = pairs.iter().filter(|pair| is_testable(pair));
    let (count, whole) = (tested.clone().count() as f64, tested.map(size).sum::<f64>());
    // Half of the chance is shared out by size, so that thousands of small frames do not hide a change in a large one.
    let level = |pair| FALSE_ALARMS * (1.0 / count + size(&pair) / whole) / 2.0;
    let is_comparable = obstacle(old, new).is_none();
    let is_change = |pair @ [before, after]: &[Estimate; 2]| {
        let (a, b) = (old.variance(*before), new.variance(*after));
        let freedom = (a + b).powi(2) / (a * a / (old.executions() - 1.0) + b * b / (new.executions() - 1.0));
        // What a profile has not seen could all have been here.
        let difference = after.amount.value - before.amount.value;
        let certain = if difference > 0.0 { difference - old.unseen() } else { -difference - new.unseen() };
        is_comparable && is_testable(pair) && certain > 0.0 && t_tail(certain / (a + b).sqrt(), freedom) < level(*pair)
    };
    pairs.iter().map(is_change).collect()
}

/// A change as a whole percentage or a factor, or as a word where one side has no samples.
pub fn ratio(before: f64, after: f64) -> String {
    match (before, after) {
        (0.0, _) => "new".to_owned(),
        (_, 0.0) => "gone".to_owned(),
        _ => figure::change((after / before - 1.0).max(-0.99), 0),
    }
}

impl<'a> Summed<'a> {
    fn new(profile: &'a Profile) -> Self {
        let (mut total, mut own) = (Amount::default(), vec![Amount::default(); profile.functions.len()]);
        for stack in &profile.stacks {
            let amount = Amount { value: stack.value, samples: stack.samples };
            total += amount;
            if let Some(own) = stack.frames.last().and_then(|function| own.get_mut(*function)) {
                *own += amount;
            }
        }
        Self { profile, total, own }
    }

    /// What the values are, such as `CPU time` or `page-faults`.
    pub fn measure(&self) -> &'a str {
        match (self.profile.unit.as_str(), self.event().split_once(':')) {
            ("s", Some((_, "u"))) => "user-mode CPU time",
            ("s", Some((_, "k"))) => "kernel-mode CPU time",
            ("s", _) => "CPU time",
            _ if self.event() == "alloc_space" => "allocations",
            _ if self.event() == "inuse_space" => "memory in use",
            _ => self.event(),
        }
    }

    /// A value to three digits, which is as many as samples can give.
    pub fn write(&self, value: f64) -> String {
        cells::scaled(value, &self.profile.unit, 3)
    }

    /// An amount of which `own` is in the code of `function` itself.
    pub fn estimate(&self, amount: Amount, function: Option<usize>, own: f64) -> Estimate {
        let Some(sampling) = &self.profile.sampling else { return Estimate { amount, deviation: 0.0 } };
        let of_function = function.and_then(|function| {
            let deviation = sampling.function_deviations.get(&self.profile.functions.get(function)?.label())?;
            Some(deviation * own / self.own[function].value)
        });
        // What has no figure of its own is taken to vary as the whole does. `max` passes over the 0 / 0 of nothing.
        let of_whole = sampling.deviation.unwrap_or(0.0) * amount.value / self.total.value;
        let deviation = match of_function {
            Some(deviation) if own == amount.value => deviation,
            _ => of_whole.max(of_function.unwrap_or(0.0)),
        };
        Estimate { amount, deviation: deviation.max(0.0) }
    }

    /// That of the mean. It is at least that of counting samples, which a few executions can hide by luck.
    fn variance(&self, Estimate { amount, deviation }: Estimate) -> f64 {
        let counted =
            if amount.samples > 0 { amount.value.powi(2) / amount.samples as f64 } else { self.sample().powi(2) };
        counted.max(deviation * deviation / self.executions())
    }

    /// What one sample adds to a value.
    fn sample(&self) -> f64 {
        self.total.value / self.total.samples.max(1) as f64
    }

    /// What is missing from the total.
    fn unseen(&self) -> f64 {
        let Some(sampling) = &self.profile.sampling else { return 0.0 };
        // Samples are timed from a thread's start, so its first moments are uneven and its last stretch is missed.
        let period = (self.profile.unit == "s" && sampling.frequency > 0).then(|| 1.0 / sampling.frequency as f64);
        let unsampled = sampling.unsampled.or(period).filter(|it| *it > NOTABLE * (self.total.value + it));
        unsampled.unwrap_or(0.0).max(period.unwrap_or(0.0) / 3.0).max(sampling.lost as f64 * self.sample())
    }

    fn executions(&self) -> f64 {
        f64::from(self.profile.executions)
    }

    fn event(&self) -> &'a str {
        self.profile.sampling.as_ref().map_or(&self.profile.kind, |sampling| &sampling.event)
    }
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.value += other.value;
        self.samples = self.samples.saturating_add(other.samples);
    }
}

/// The chance that Student's t is further from 0 than `t`, by the finite series for whole degrees of freedom.
fn t_tail(t: f64, freedom: f64) -> f64 {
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
