//! Tells a change in a profile from noise, by Welch's test with a weighted Bonferroni correction.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};

use super::{ALPHA, math};
use crate::format::{Profile, ProfileComparison, Sampling};

/// A difference of fewer samples is never significant, so it does not count among the things tested.
const TESTABLE_SAMPLES: u64 = 10;
/// Up to this share of a profile goes unsampled in any run, such as while a hypervisor has the CPU.
const USUALLY_UNSAMPLED: f64 = 0.1;
/// A report may take any variant as its baseline. Beyond this many the pairs are too many, and only the first serves.
const MOST_FOR_ALL_PAIRS: usize = 32;

/// A profile summed by function and by chain of calls. Their numbers are shared by the profiles that are compared.
struct Summed<'a> {
    profile: &'a Profile,
    total: Part,
    functions: IndexMap<usize, Part>,
    inclusive: IndexMap<usize, Part>,
    calls: IndexMap<usize, Part>,
}

/// A function's own code, or a function or a chain of calls with all that is below it.
#[derive(Clone, Copy, Default)]
struct Part {
    value: f64,
    samples: u64,
    /// The part of `value` that is in the code of `function` itself.
    own: f64,
    function: Option<usize>,
    /// The first stack that has it, and its depth there.
    place: (usize, usize),
    /// The standard deviation of `value` between executions.
    deviation: f64,
}

/// Sets the `comparisons` of each profile.
pub fn compare_profiles(profiles: &mut [Profile]) {
    let mut groups = IndexMap::<_, Vec<usize>>::new();
    for (at, profile) in profiles.iter().enumerate() {
        groups.entry((&profile.case, &profile.name)).or_default().push(at);
    }
    let mut found = vec![Vec::new(); profiles.len()];
    for group in groups.values().filter(|group| group.len() > 1) {
        let (mut names, mut chains) = (IndexSet::new(), HashMap::new());
        let summed = Vec::from_iter(group.iter().map(|at| Summed::new(&profiles[*at], &mut names, &mut chains)));
        for old in 0..if group.len() <= MOST_FOR_ALL_PAIRS { group.len() } else { 1 } {
            for new in old + 1..group.len() {
                let [of_old, of_new] = compare(&summed[old], &summed[new]);
                found[group[old]].push(of_old);
                found[group[new]].push(of_new);
            }
        }
    }
    profiles.iter_mut().zip(found).for_each(|(profile, found)| profile.comparisons = found);
}

/// What differs in `old`, and what differs in `new`.
fn compare(old: &Summed, new: &Summed) -> [ProfileComparison; 2] {
    let obstacle = obstacle(old.profile, new.profile);
    let test = |parts, alpha| if obstacle.is_none() { significant(old, new, parts, alpha) } else { Vec::new() };
    // A report shows own and inclusive values together, so they share the chance of a false alarm.
    let functions = test([&old.functions, &new.functions], ALPHA / 2.0);
    let inclusive = test([&old.inclusive, &new.inclusive], ALPHA / 2.0);
    let calls = test([&old.calls, &new.calls], ALPHA);
    [(old, new), (new, old)].map(|(own, other)| ProfileComparison {
        against: other.profile.variant.clone(),
        not_compared: obstacle.map(str::to_owned),
        functions: functions.iter().filter_map(|id| own.functions.get(id)?.function).collect(),
        inclusive: inclusive.iter().filter_map(|id| own.inclusive.get(id)?.function).collect(),
        calls: calls.iter().filter_map(|id| Some(own.calls.get(id)?.place)).collect(),
    })
}

/// Why no difference between the two can be called a change.
fn obstacle(old: &Profile, new: &Profile) -> Option<&'static str> {
    let events = [old, new].map(|it| it.sampling.as_ref().map_or(&it.kind, |sampling| &sampling.event));
    let modes = events.map(|event| event.split_once(':').map(|(_, mode)| mode));
    if old.unit != new.unit || modes[0] != modes[1] || old.unit != "s" && events[0] != events[1] {
        Some("the profiles sampled different events or modes")
    } else if old.executions.min(new.executions) < 2 {
        Some("one round cannot tell a change from noise")
    } else {
        None
    }
}

/// The numbers of the parts that differ by more than noise.
fn significant(old: &Summed, new: &Summed, [before, after]: [&IndexMap<usize, Part>; 2], alpha: f64) -> Vec<usize> {
    let ids = before.keys().chain(after.keys().filter(|id| !before.contains_key(*id)));
    let pairs = ids.map(|id| (*id, [before, after].map(|parts| parts.get(id).copied().unwrap_or_default())));
    let pairs = Vec::from_iter(pairs.filter(|(_, [a, b])| a.samples.saturating_add(b.samples) >= TESTABLE_SAMPLES));
    let whole: f64 = pairs.iter().map(|(_, [a, b])| a.value + b.value).sum();
    let is_change = |[before, after]: &[Part; 2]| {
        // Half of the chance is shared out by size, so that thousands of small frames do not hide a change in a large one.
        let level = alpha * (1.0 / pairs.len() as f64 + (before.value + after.value) / whole) / 2.0;
        let (a, b) = (old.variance_of_mean(before), new.variance_of_mean(after));
        let freedom = math::welch_freedom([a, b], [old.executions(), new.executions()]);
        let difference = after.value - before.value;
        let missed = if difference > 0.0 { old.missed(before, new) } else { new.missed(after, old) };
        let certain = difference.abs() - missed;
        certain > 0.0 && math::t_tail(certain / (a + b).sqrt(), freedom) < level
    };
    pairs.iter().filter(|(_, pair)| is_change(pair)).map(|(id, _)| *id).collect()
}

impl<'a> Summed<'a> {
    /// `names` numbers the functions. `chains` numbers each chain of calls, by that of its caller and its last function.
    fn new(
        profile: &'a Profile,
        names: &mut IndexSet<(&'a str, bool)>,
        chains: &mut HashMap<(usize, usize), usize>,
    ) -> Self {
        const ROOT: usize = 0;
        let ids = Vec::from_iter(profile.functions.iter().map(|it| names.insert_full((&it.name, it.kernel)).0));
        let [mut functions, mut inclusive, mut calls] = [(); 3].map(|()| IndexMap::<_, Part>::new());
        // For each function, the last stack that it was found in, so that a recursion counts once.
        let mut last_stack = vec![None; profile.functions.len()];
        for (at, stack) in profile.stacks.iter().enumerate() {
            let add = |parts: &mut IndexMap<usize, Part>, id, frames: &[usize], depth: usize| {
                let function = depth.checked_sub(1).map(|last| frames[last]);
                let part = parts.entry(id).or_insert(Part { function, place: (at, depth), ..Part::default() });
                part.value += stack.value;
                part.samples = part.samples.saturating_add(stack.samples);
                part.own += if depth == frames.len() { stack.value } else { 0.0 };
            };
            let mut chain = ROOT;
            add(&mut calls, chain, &stack.frames, 0);
            for (callers, function) in stack.frames.iter().enumerate() {
                let next = chains.len() + 1;
                chain = *chains.entry((chain, ids[*function])).or_insert(next);
                add(&mut calls, chain, &stack.frames, callers + 1);
            }
            let charged = profile.charged(stack);
            if let Some(function) = charged.last() {
                add(&mut functions, ids[*function], charged, charged.len());
            }
            for (callers, function) in charged.iter().enumerate().rev() {
                if last_stack[*function].replace(at) != Some(at) {
                    add(&mut inclusive, ids[*function], charged, callers + 1);
                }
            }
        }
        let total = calls.get(&ROOT).copied().unwrap_or_default();
        let mut summed = Self { profile, total, functions, inclusive, calls };
        if let Some(sampling) = &profile.sampling {
            summed.set_deviations(sampling);
        }
        summed
    }

    fn set_deviations(&mut self, sampling: &Sampling) {
        let Self { profile, total, functions, inclusive, calls } = self;
        let (whole, is_of_waits) = (sampling.deviation.unwrap_or(0.0), profile.is_of_waits());
        // One long wait can be all that anything varies by, or fall in a single execution.
        let largest = sampling.function_deviations.values().copied().fold(whole, f64::max);
        let of_wait = |part: &Part| largest.min(part.value * f64::from(profile.executions).sqrt());
        // Each function's deviation as a share of its own value, by its position.
        let relative = |part: &Part| {
            let function = part.function?;
            let recorded = sampling.function_deviations.get(&profile.functions[function].label()).copied();
            Some((function, recorded.or(is_of_waits.then(|| of_wait(part)))? / part.value))
        };
        let relative: HashMap<usize, f64> = functions.values().filter_map(relative).collect();
        for part in functions.values_mut().chain(inclusive.values_mut()).chain(calls.values_mut()) {
            let of_function = part.function.and_then(|at| Some(relative.get(&at)? * part.own));
            // What has no figure of its own is taken to vary as the whole does. `max` turns the NaN of 0 / 0 into 0.
            let of_whole = if is_of_waits { of_wait(part) } else { whole * part.value / total.value };
            let least = if of_function.is_some() && part.own == part.value { 0.0 } else { of_whole };
            part.deviation = of_function.unwrap_or(0.0).max(least).max(0.0);
        }
        let variances = variances_of_callees(profile, &relative);
        for part in inclusive.values_mut() {
            // Every function that waits has a figure, so the noise of the others does not count.
            let least: f64 = if is_of_waits { 0.0 } else { part.deviation };
            part.deviation = least.max(part.function.map_or(0.0, |at| variances[at].sqrt()));
        }
    }

    /// It is at least the variance of counting samples, which a few executions can hide by luck. Waits are timed and not
    /// counted, so a few long ones can be as sure as many.
    fn variance_of_mean(&self, part: &Part) -> f64 {
        let observed = part.deviation.powi(2) / self.executions();
        if self.profile.is_of_waits() && observed > 0.0 {
            return observed;
        }
        let counted =
            if part.samples > 0 { part.value.powi(2) / part.samples as f64 } else { self.sample_value().powi(2) };
        counted.max(observed)
    }

    /// What one sample adds to a value.
    fn sample_value(&self) -> f64 {
        self.total.value / self.total.samples.max(1) as f64
    }

    /// How much of a part may be in no sample, and yet be in those of `other`.
    fn missed(&self, part: &Part, other: &Self) -> f64 {
        let Some(sampling) = &self.profile.sampling else { return 0.0 };
        // Samples are timed from a thread's start, so its first moments are uneven and its last stretch is missed.
        let period = (self.profile.unit == "s" && sampling.frequency > 0).then(|| 1.0 / sampling.frequency as f64);
        let unsampled = sampling.unsampled.or(period).filter(|it| *it > USUALLY_UNSAMPLED * (self.total.value + it));
        let unsampled = unsampled.unwrap_or(0.0);
        // What both profiles miss, as at each switch of a sleeping thread, is shared out by size. Only what this one
        // misses beyond that can all be in one part.
        let by_size = unsampled * part.value / self.total.value;
        let excess = unsampled - other.profile.sampling.as_ref().and_then(|it| it.unsampled).unwrap_or(0.0);
        let lost = sampling.lost as f64 * self.sample_value();
        [by_size, excess, period.unwrap_or(0.0) / 3.0, lost].into_iter().fold(0.0, f64::max)
    }

    fn executions(&self) -> f64 {
        f64::from(self.profile.executions)
    }
}

/// For each function, the variance that its inclusive value gets from the functions whose `relative` deviation is known,
/// if those vary independently.
fn variances_of_callees(profile: &Profile, relative: &HashMap<usize, f64>) -> Vec<f64> {
    let mut deviations = IndexMap::<(usize, usize), (f64, Option<usize>)>::new();
    for (at, stack) in profile.stacks.iter().enumerate() {
        let charged = profile.charged(stack);
        let Some((callee, relative)) = charged.last().and_then(|last| relative.get_key_value(last)) else { continue };
        for caller in charged {
            let (deviation, last_stack) = deviations.entry((*caller, *callee)).or_default();
            if last_stack.replace(at) != Some(at) {
                *deviation += relative * stack.value;
            }
        }
    }
    let mut variances = vec![0.0; profile.functions.len()];
    deviations.into_iter().for_each(|((caller, _), (deviation, _))| variances[caller] += deviation.powi(2));
    variances
}
