//! Tells a change in a profile from noise, by Welch's test with a weighted Bonferroni correction.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};

use super::{ALPHA, math};
use crate::format::{Profile, ProfileComparison};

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
    calls: IndexMap<usize, Part>,
}

/// A function's own code, or a chain of calls with all that is below it.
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
    let test = |before, after| if obstacle.is_none() { significant(old, new, before, after) } else { Vec::new() };
    let (functions, calls) = (test(&old.functions, &new.functions), test(&old.calls, &new.calls));
    [(old, new), (new, old)].map(|(own, other)| ProfileComparison {
        against: other.profile.variant.clone(),
        not_compared: obstacle.map(str::to_owned),
        functions: functions.iter().filter_map(|id| own.functions.get(id)?.function).collect(),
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
fn significant(
    old: &Summed,
    new: &Summed,
    before: &IndexMap<usize, Part>,
    after: &IndexMap<usize, Part>,
) -> Vec<usize> {
    let ids = before.keys().chain(after.keys().filter(|id| !before.contains_key(*id)));
    let pairs = ids.map(|id| (*id, [before, after].map(|parts| parts.get(id).copied().unwrap_or_default())));
    let pairs = Vec::from_iter(pairs.filter(|(_, [a, b])| a.samples.saturating_add(b.samples) >= TESTABLE_SAMPLES));
    let whole: f64 = pairs.iter().map(|(_, [a, b])| a.value + b.value).sum();
    let is_change = |[before, after]: &[Part; 2]| {
        // Half of the chance is shared out by size, so that thousands of small frames do not hide a change in a large one.
        let level = ALPHA * (1.0 / pairs.len() as f64 + (before.value + after.value) / whole) / 2.0;
        let (a, b) = (old.variance_of_mean(before), new.variance_of_mean(after));
        let freedom = math::welch_freedom([a, b], [old.executions(), new.executions()]);
        // All that a profile has missed could have been in this part.
        let difference = after.value - before.value;
        let certain = if difference > 0.0 { difference - old.missed() } else { -difference - new.missed() };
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
        let (mut functions, mut calls) = (IndexMap::<_, Part>::new(), IndexMap::<_, Part>::new());
        for (at, stack) in profile.stacks.iter().enumerate() {
            let add = |parts: &mut IndexMap<usize, Part>, id, depth: usize| {
                let function = depth.checked_sub(1).map(|last| stack.frames[last]);
                let part = parts.entry(id).or_insert(Part { function, place: (at, depth), ..Part::default() });
                part.value += stack.value;
                part.samples = part.samples.saturating_add(stack.samples);
                part.own += if depth == stack.frames.len() { stack.value } else { 0.0 };
            };
            let mut chain = ROOT;
            add(&mut calls, chain, 0);
            for (callers, function) in stack.frames.iter().enumerate() {
                let next = chains.len() + 1;
                chain = *chains.entry((chain, ids[*function])).or_insert(next);
                add(&mut calls, chain, callers + 1);
            }
            if let Some(function) = stack.frames.last() {
                add(&mut functions, ids[*function], stack.frames.len());
            }
        }
        let total = calls.get(&ROOT).copied().unwrap_or_default();
        if let Some(sampling) = &profile.sampling {
            // Each function's deviation as a share of its own value.
            let relative = |(id, part): (&usize, &Part)| {
                Some((*id, sampling.function_deviations.get(&profile.functions[part.function?].label())? / part.value))
            };
            let relative: HashMap<usize, f64> = functions.iter().filter_map(relative).collect();
            for part in functions.values_mut().chain(calls.values_mut()) {
                let of_function = part.function.and_then(|at| Some(relative.get(&ids[at])? * part.own));
                // What has no figure of its own is taken to vary as the whole does. `max` turns the NaN of 0 / 0 into 0.
                let of_whole = sampling.deviation.unwrap_or(0.0) * part.value / total.value;
                let least = if of_function.is_some() && part.own == part.value { 0.0 } else { of_whole };
                part.deviation = of_function.unwrap_or(0.0).max(least).max(0.0);
            }
        }
        Self { profile, total, functions, calls }
    }

    /// It is at least the variance of counting samples, which a few executions can hide by luck.
    fn variance_of_mean(&self, part: &Part) -> f64 {
        let counted =
            if part.samples > 0 { part.value.powi(2) / part.samples as f64 } else { self.sample_value().powi(2) };
        counted.max(part.deviation.powi(2) / self.executions())
    }

    /// What one sample adds to a value.
    fn sample_value(&self) -> f64 {
        self.total.value / self.total.samples.max(1) as f64
    }

    /// How much of an execution may be in no sample.
    fn missed(&self) -> f64 {
        let Some(sampling) = &self.profile.sampling else { return 0.0 };
        // Samples are timed from a thread's start, so its first moments are uneven and its last stretch is missed.
        let period = (self.profile.unit == "s" && sampling.frequency > 0).then(|| 1.0 / sampling.frequency as f64);
        let unsampled = sampling.unsampled.or(period).filter(|it| *it > USUALLY_UNSAMPLED * (self.total.value + it));
        unsampled.unwrap_or(0.0).max(period.unwrap_or(0.0) / 3.0).max(sampling.lost as f64 * self.sample_value())
    }

    fn executions(&self) -> f64 {
        f64::from(self.profile.executions)
    }
}
