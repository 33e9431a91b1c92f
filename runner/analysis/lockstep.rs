//! Holds the lockstep rounds of a case against its ordinary rounds.
//!
//! Variants that share one CPU meet the same noise, but they also evict each other from its caches, run on no other CPU,
//! and hide their waits. The ordinary rounds show whether any of that matters.

use super::estimate::{Difference, Estimate};
use super::globs::matcher;
use super::paired::{self, Pairs};
use super::series::{ByMetric, Series};
use super::words::percent;
use super::{ALPHA, math, mean};
use crate::format::figure::{self, quantity};
use crate::format::{
    Better, CPU_TIME, Record, SEC_PER_OP, SYSTEM_TIME, Sample, USER_TIME, WALL_TIME, Warning, WarningKind,
};

/// From this many CPUs at work on average, a workload is parallel.
pub const PARALLEL: f64 = 1.2;
/// A variant whose figure in lockstep is this many times that alone, or as many times smaller, is another program there.
const DISTORTION: f64 = 1.5;
/// How far outside the interval of the ordinary rounds an estimate may lie: this much, and this share of itself.
const LEEWAY: (f64, f64) = (0.01, 0.1);
/// Estimates that differ by this much, and by this share of the ordinary one, disagree however wide its interval is.
const GROSS: (f64, f64) = (0.15, 0.2);
/// A change of this size is where lockstep errs most, and ordinary rounds can measure it too.
const LARGE: f64 = 0.1;
/// The mean blocked times of two variants may differ by this share of the wall time: at least, and at most.
const MEAN_WAIT: (f64, f64) = (0.005, 0.02);
/// A difference of means that is this many standard errors is a doubt. One outlier alone gives about 1.
const DOUBT: f64 = 1.4;
/// In seconds. The scheduler alone holds a process up for less.
const LEAST_STALL: f64 = 0.05;

/// One variant.
pub struct Side<'s, 'a> {
    pub name: &'a str,
    /// Those of both kinds of round.
    pub samples: &'s [&'a Sample],
    pub alone: &'s ByMetric<'a>,
    pub together: &'s ByMetric<'a>,
}

pub struct Assessment<'a> {
    /// The number of lockstep rounds.
    pub rounds: u32,
    /// The metrics whose figures are to be those of the lockstep rounds. There are none if it is unfit.
    pub metrics: Vec<&'a str>,
    /// Why the ordinary rounds decide.
    pub unfit: Option<String>,
    pub has_large_change: bool,
}

/// There is none for a case with no lockstep round. The first side is the baseline.
pub fn assess<'a>(record: &Record, case: &str, sides: &[Side<'_, 'a>]) -> Option<Assessment<'a>> {
    let (baseline, variants) = sides.split_first()?;
    let rounds = sides.iter().map(|side| side.samples.iter().filter(|it| it.lockstep).count() as u32).max()?;
    if rounds == 0 {
        return None;
    }
    let pairs = Vec::from_iter(variants.iter().map(|variant| Pair { record, case, baseline, variant }));
    let unfit = sides.iter().find_map(Side::unfit).or_else(|| pairs.iter().find_map(Pair::unfit));
    let is_fit = |metric: &&str| {
        // The split of a short time is too coarse for its level to mean anything.
        let keeps_level =
            [USER_TIME, SYSTEM_TIME].contains(metric) || sides.iter().all(|it| it.distortion(metric).is_none());
        *metric == CPU_TIME || keeps_level && pairs.iter().all(|pair| pair.contradiction(metric, metric).is_none())
    };
    let metrics = baseline.together.keys().copied().filter(|_| unfit.is_none()).filter(is_fit).collect();
    let is_large = |pair: &Pair| pair.together(CPU_TIME).change.value.is_some_and(|change| change.abs() >= LARGE);
    Some(Assessment { rounds, metrics, unfit, has_large_change: pairs.iter().any(is_large) })
}

/// Says that the ordinary rounds decide a case.
pub fn warning(case: &str, why: &str) -> Warning {
    let message = format!("lockstep does not fit `{case}`, so ordinary rounds decide it: {why}");
    let advice = "leave out `order: lockstep` for this workload";
    Warning { case: Some(case.to_owned()), ..Warning::new(WarningKind::LockstepUnfit, message).advice(advice) }
}

impl Side<'_, '_> {
    /// What makes lockstep unfit for this variant, whatever it is compared with.
    fn unfit(&self) -> Option<String> {
        let name = self.name;
        if self.samples.iter().any(|sample| sample.is_lost()) {
            return Some(format!("`{name}` fails or times out in some rounds"));
        }
        if self.together.get(CPU_TIME).is_none_or(|series| series.values.is_empty()) {
            return Some(format!("`{name}` has no `cpu-time` of the runner's own"));
        }
        let [cpu, wall] = [CPU_TIME, WALL_TIME].map(|metric| self.alone.get(metric).and_then(Series::median));
        let (cpu, wall, blocked) = (cpu?, wall?, self.blocked(false).median()?);
        if cpu > PARALLEL * wall {
            return Some(format!("`{name}` keeps {:.1} CPUs busy, and lockstep gives it one", cpu / wall));
        }
        if blocked > cpu {
            return Some(format!("`{name}` waits for {} of its time", percent(blocked / (blocked + cpu))));
        }
        let factor = self.distortion(CPU_TIME)?;
        Some(format!("sharing a CPU makes the cpu-time of `{name}` {factor:.1} times what it is alone"))
    }

    /// The median in lockstep as a multiple of that alone, if they are far apart. A machine's own speed can vary as much, so
    /// no ordinary round may have reached it.
    fn distortion(&self, metric: &str) -> Option<f64> {
        let (together, alone) = (self.together.get(metric)?.median()?, self.alone.get(metric)?);
        let factor = together / alone.median()?;
        let is_higher = factor > DISTORTION && together > *alone.sorted.last()?;
        let is_lower = factor < DISTORTION.recip() && together < *alone.sorted.first()?;
        (is_higher || is_lower).then_some(factor)
    }

    /// The time for which it was blocked in each ordinary round, and `with_lockstep` in the others too.
    fn blocked(&self, with_lockstep: bool) -> Series<'_> {
        let samples = self.samples.iter().filter(|sample| with_lockstep || !sample.lockstep);
        let (rounds, values): (_, Vec<f64>) =
            samples.filter_map(|sample| Some((sample.round, math::finite(sample.blocked?)?))).unzip();
        Series { sorted: math::sorted(values.iter().copied()), values, rounds, ..Series::default() }
    }

    /// Whether its lockstep rounds tell blocking from waiting for the CPU. They do if its first thread does the work.
    fn shows_blocking(&self) -> bool {
        let is_small = |sample: &Sample| Some(4.0 * sample.blocked? < *sample.metrics.get(CPU_TIME)?);
        self.samples.iter().any(|sample| sample.lockstep && is_small(sample) == Some(true))
    }
}

struct Pair<'p, 'a> {
    record: &'p Record,
    case: &'p str,
    baseline: &'p Side<'p, 'a>,
    variant: &'p Side<'p, 'a>,
}

impl Pair<'_, '_> {
    fn unfit(&self) -> Option<String> {
        let time = if self.baseline.alone.contains_key(SEC_PER_OP) { SEC_PER_OP } else { WALL_TIME };
        let contradiction = || [time, CPU_TIME].into_iter().find_map(|alone| self.contradiction(CPU_TIME, alone));
        self.change_in_waiting().or_else(contradiction).or_else(|| self.occasional_waits())
    }

    /// The time that is not spent on a CPU has little of the noise of the whole, so a few rounds show a small change in it.
    fn change_in_waiting(&self) -> Option<String> {
        let found = difference(&self.baseline.blocked(false), &self.variant.blocked(false)).delta;
        let share = self.strictest_limit(CPU_TIME).map_or(LEEWAY.0, |limit| LEEWAY.0.min(limit / 2.0));
        let (delta, margin) = (found.value?, share * self.baseline.alone.get(WALL_TIME)?.median()?);
        let way = if delta > 0.0 { "longer" } else { "less" };
        excludes(found, 0.0, margin).then(|| {
            let (variant, baseline, time) = (self.variant.name, self.baseline.name, quantity(delta.abs(), "s"));
            format!("`{variant}` waits {time} {way} than `{baseline}`, or overlaps its work differently")
        })
    }

    /// Waits in only some runs, which no median shows. A doubt is enough, since it brings the rounds that settle it.
    fn occasional_waits(&self) -> Option<String> {
        let sides = [self.baseline, self.variant];
        let [old, new] = sides.map(|side| side.blocked(sides.iter().all(|it| it.shows_blocking())));
        let (name, usual) = (self.variant.name, self.baseline.alone.get(WALL_TIME)?.median()?);
        let longest = *new.sorted.last()?;
        if longest > LEAST_STALL.max(usual) + 2.0 * old.sorted.last()?.max(0.0) {
            return Some(format!("`{name}` sometimes waits, for up to {}", quantity(longest, "s")));
        }
        let pairs = Pairs::new(&old, &new);
        let delta = math::mean(&pairs.variant)? - math::mean(&pairs.baseline)?;
        let (error, _) = mean::standard_error(&pairs.baseline, &pairs.variant, true);
        let share = self.strictest_limit(CPU_TIME).map_or(MEAN_WAIT.1, |it| (it / 2.0).clamp(MEAN_WAIT.0, MEAN_WAIT.1));
        (delta.abs() > share * usual && delta.abs() > DOUBT * error).then(|| {
            let (time, way) = (quantity(delta.abs(), "s"), if delta > 0.0 { "longer" } else { "less" });
            format!("on average `{name}` waits {time} {way} than `{}`", self.baseline.name)
        })
    }

    /// How the change of a `metric` in lockstep is at odds with that of the metric `alone` in the ordinary rounds.
    fn contradiction(&self, metric: &str, alone: &str) -> Option<String> {
        let checked = difference(self.baseline.alone.get(alone)?, self.variant.alone.get(alone)?);
        let (estimate, found) = (self.together(metric).change.value?, checked.change.value?);
        let is_outside = excludes(checked.change, estimate, LEEWAY.0 + LEEWAY.1 * estimate.abs());
        let is_gross = (estimate - found).abs() > GROSS.0.max(GROSS.1 * found.abs());
        let is_higher_better = self.record.metrics.get(metric).is_some_and(|it| it.better == Some(Better::Higher));
        let [estimated, shown] = [estimate, found].map(|change| if is_higher_better { -change } else { change });
        let would_slip = self.limits(metric).any(|limit| estimated <= limit && limit < shown);
        (is_outside || checked.significant && (is_gross || would_slip)).then(|| {
            let [estimate, found] = [estimate, found].map(|change| figure::change(change, 1));
            format!("`{}` reads {estimate} in lockstep, and {found} in {alone} when it runs alone", self.variant.name)
        })
    }

    fn together(&self, metric: &str) -> Difference {
        let sides = self.baseline.together.get(metric).zip(self.variant.together.get(metric));
        sides.map(|(old, new)| difference(old, new)).unwrap_or_default()
    }

    /// Each `max-regression` that may go by a metric's lockstep rounds.
    fn limits(&self, metric: &str) -> impl Iterator<Item = f64> {
        let matches = |glob: &Option<String>, name: &str| matcher(glob.as_deref())(name);
        self.record.scenario.checks.iter().filter_map(move |check| {
            let is_on_it = check.metric.as_ref().is_none_or(|name| name == metric);
            let applies = is_on_it && matches(&check.case, self.case) && matches(&check.variant, self.variant.name);
            check.max_regression.filter(|_| applies)
        })
    }

    fn strictest_limit(&self, metric: &str) -> Option<f64> {
        self.limits(metric).reduce(f64::min)
    }
}

fn difference(old: &Series, new: &Series) -> Difference {
    let pairs = Pairs::new(old, new);
    paired::difference(&pairs.baseline, &pairs.variant, ALPHA)
}

/// Whether a value lies outside the interval by more than `margin`.
fn excludes(interval: Estimate, value: f64, margin: f64) -> bool {
    interval.low.is_some_and(|low| value < low - margin) || interval.high.is_some_and(|high| value > high + margin)
}
