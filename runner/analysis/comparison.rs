//! One variant against another in one metric: picks the method, and makes its figures tell one story.

mod ticks;

use std::cmp::Ordering;
use std::collections::HashMap;

use super::gates::rounds_needed;
use super::grid::{Column, Grid, Row};
use super::{ALPHA, math, paired, rank_sum, signed_rank, summary, unpaired};
use crate::format::{Better, Comparison, Method, Verdict};

/// The note on a change that the figures beside it seem to contradict.
pub const BELIED: &str = "the medians tell another story; this compares round with round, and so is the better guide";

/// The case, metric and variant, which name a comparison.
pub type Key<'a> = (&'a str, &'a str, &'a str);

/// What a method finds.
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

/// There is no comparison unless both sides have a value.
pub fn compare(grid: &Grid, row: &Row, metric: &str, baseline: &Column, variant: &Column) -> Option<Comparison> {
    let (old, new) = (baseline.measured(metric)?, variant.measured(metric)?);
    let method = grid.method(metric, baseline);
    let mut notes = Vec::new();
    let pairs = (method == Method::Paired).then(|| paired::Pairs::new(old, new));
    let (baseline_n, n) = pairs
        .as_ref()
        .map_or((old.values.len(), new.values.len()), |pairs| (pairs.baseline.len(), pairs.variant.len()));
    if pairs.as_ref().is_some_and(|pairs| pairs.repeats) {
        notes.push("a round that was recorded more than once counts once, with its median".to_owned());
    }
    let medians = [
        summary::center(&old.sorted, method == Method::Exact)?,
        summary::center(&new.sorted, method == Method::Exact)?,
    ];
    let allowed = ticks::allow_for(grid.record, metric, medians, || match &pairs {
        Some(pairs) => paired::difference(&pairs.baseline, &pairs.variant),
        None if method == Method::Exact => exact(medians),
        None => unpaired::difference(&old.sorted, &new.sorted),
    });
    let Difference { delta, change, p, significant } = allowed.clone().unwrap_or_default();

    let all_equal = [&old.sorted, &new.sorted].iter().all(|side| [side[0], side[side.len() - 1]] == [old.sorted[0]; 2]);
    if n == 0 {
        notes.push("the two variants have no round in common".to_owned());
    } else if let Err(why) = allowed {
        notes.push(why);
    } else if method == Method::Paired && significant && is_belied(medians, delta, change) {
        notes.push(BELIED.to_owned());
    } else if p.is_some() && all_equal {
        notes.push("every sample has the same value".to_owned());
    } else if !significant && smallest_p(method, baseline_n, n) > ALPHA {
        let what = if method == Method::Paired { "rounds" } else { "samples a side" };
        notes.push(format!("telling a difference from noise takes at least {} {what}", rounds_needed(1, method)));
    } else if !significant && p.is_some_and(|p| p <= ALPHA) {
        notes.push("the samples differ, but not in their typical value".to_owned());
    }

    let rose = change.value.or(delta.value).is_some_and(|value| value > 0.0);
    let verdict = grid.metric(metric).better.map(|better| match (significant, better, rose) {
        (false, ..) => Verdict::Unclear,
        (true, Better::Lower, false) | (true, Better::Higher, true) => Verdict::Better,
        (true, ..) => Verdict::Worse,
    });
    Some(Comparison {
        case: row.name.to_owned(),
        metric: metric.to_owned(),
        baseline: baseline.name.clone(),
        variant: variant.name.clone(),
        method,
        n,
        baseline_n,
        delta: delta.value,
        delta_low: delta.low,
        delta_high: delta.high,
        change: change.value,
        low: change.low,
        high: change.high,
        p,
        significant,
        verdict,
        notes,
    })
}

pub fn by_key(comparisons: &[Comparison]) -> HashMap<Key<'_>, &Comparison> {
    comparisons.iter().map(|found| ((&*found.case, &*found.metric, &*found.variant), found)).collect()
}

/// Whether the medians move another way than a change, or outside its interval by under half or over twice as much.
fn is_belied([old, new]: [f64; 2], delta: Estimate, change: Estimate) -> bool {
    let (found, seen) = match math::share(new - old, old) {
        Some(share) if change.value.is_some() => (change, share),
        _ => (delta, new - old),
    };
    let is_inside = found.low.zip(found.high).is_some_and(|(low, high)| (low..=high).contains(&seen));
    found
        .value
        .map(|value| seen / value)
        .is_some_and(|ratio| ratio <= 0.0 || !is_inside && !(0.5..=2.0).contains(&ratio))
}

/// The best p-value that samples of these sizes can give.
pub fn smallest_p(method: Method, baseline_n: usize, n: usize) -> f64 {
    match method {
        Method::Paired => signed_rank::smallest_p(n),
        Method::Unpaired => rank_sum::smallest_p(baseline_n, n),
        Method::Exact => 0.0,
    }
}

fn exact([old, new]: [f64; 2]) -> Difference {
    let delta = Estimate::new(Some(new - old), Some((new - old, new - old)));
    let change = delta.map(|delta| math::share(delta, old));
    Difference { delta, change, p: None, significant: delta.value.is_some_and(|delta| delta != 0.0) }
}

impl Difference {
    /// The outcome of a test that points in `direction`. It is significant only if the estimate points the same way.
    pub fn tested(delta: Estimate, change: Estimate, p: f64, direction: Ordering) -> Self {
        let sign = change.value.or(delta.value).and_then(|value| value.partial_cmp(&0.0));
        let significant = p <= ALPHA && direction != Ordering::Equal && sign == Some(direction);
        Self { delta: delta.agreeing(significant), change: change.agreeing(significant), p: Some(p), significant }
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

    /// Converts by a rising function.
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
    fn agreeing(self, significant: bool) -> Self {
        let (low, high) = match self.value {
            Some(value) if significant && value > 0.0 => (self.low.map(|low| low.max(0.0)), self.high),
            Some(value) if significant && value < 0.0 => (self.low, self.high.map(|high| high.min(0.0))),
            _ => (self.low.map(|low| low.min(0.0)), self.high.map(|high| high.max(0.0))),
        };
        Self { low, high, ..self }
    }
}
