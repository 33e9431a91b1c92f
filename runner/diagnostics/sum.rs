//! Sums the profiles of a variant's executions.
//!
//! A heap profile holds totals since its process began, `alloc_*`, and levels, such as `inuse_*`. An execution is
//! charged with how the totals grew during it. A level counts once for each process, as it was last.

use std::collections::HashMap;

use crate::format::{Profile as Stacks, Sampling};
use crate::profile::Variation;
use crate::profile::pprof::{Merger, Profile};
use crate::profile::stacks::{self, Budget};

/// What one execution adds.
pub struct Part {
    pub profile: Profile,
    /// For a heap profile, the processes in it that the part before did not have.
    pub processes: Option<u32>,
}

#[derive(Default)]
pub struct Sum {
    merger: Merger,
    variation: Variation<String>,
    processes: Option<u32>,
    /// The latest heap profile, whose levels a later one of the same process replaces.
    latest: Option<(Profile, Own)>,
    /// How the sums that were added were sampled. Its `unsampled` is that of all their executions.
    sampled: Option<Sampling>,
}

/// What each function spent in its own code.
type Own = HashMap<String, f64>;

pub struct Summed {
    pub profile: Profile,
    pub executions: u32,
    pub processes: Option<u32>,
    /// `None` if reports cannot show the profile.
    pub sampling: Option<Sampling>,
}

impl Sum {
    /// The error is a reason, and leaves the sum as it was.
    pub fn add(&mut self, Part { profile, processes }: Part, budget: &mut Budget) -> Result<(), String> {
        let own = own_values(&profile, budget);
        let Some(processes) = processes else {
            self.merger.add(profile)?;
            self.variation.add(own);
            return Ok(());
        };
        self.merger.add_weighted(profile.clone(), |kind| is_total(kind).into())?;
        if shows_totals(&profile) {
            self.variation.add(own.clone());
        }
        if processes > 0 {
            self.settle()?;
        }
        self.processes = Some(self.processes.unwrap_or(0).saturating_add(processes).max(1));
        self.latest = Some((profile, own));
        Ok(())
    }

    /// Adds what is itself the sum of some `executions`, such as a shard's. The error is a reason.
    pub fn add_sum(&mut self, part: Part, executions: u32, own: &Sampling, budget: &mut Budget) -> Result<(), String> {
        let all = self.sampled.get_or_insert_with(|| Sampling { event: own.event.clone(), ..Sampling::default() });
        if all.event != own.event {
            return Err(format!("it was sampled by {:.40}, but an earlier one by {:.40}", own.event, all.event));
        }
        let values = own_values(&part.profile, budget);
        self.merger.add(part.profile)?;
        self.variation.add_sum(executions, values, own.deviation, |label| own.function_deviations.get(label).copied());
        self.processes = part.processes.map(|more| more.saturating_add(self.processes.unwrap_or(0))).or(self.processes);
        for (sum, more) in
            [(&mut all.lost, own.lost), (&mut all.throttled, own.throttled), (&mut all.truncated, own.truncated)]
        {
            *sum = sum.saturating_add(more);
        }
        all.frequency = all.frequency.max(own.frequency);
        own.unsampled.inspect(|mean| *all.unsampled.get_or_insert(0.0) += mean * f64::from(executions));
        Ok(())
    }

    /// Adds the levels of a process that will give no more profiles.
    fn settle(&mut self) -> Result<(), String> {
        let Some((latest, own)) = self.latest.take() else { return Ok(()) };
        if !shows_totals(&latest) {
            self.variation.add(own);
        }
        self.merger.add_weighted(Profile { duration_nanos: 0, ..latest }, |kind| (!is_total(kind)).into())
    }

    pub fn executions(&self) -> u32 {
        self.variation.executions
    }

    /// `coverage` is the share of the executions' time that the profiles cover.
    pub fn finish(mut self, coverage: f64) -> Result<Summed, String> {
        self.settle()?;
        let (executions, profile) = (self.executions(), self.merger.finish());
        let mean = self.variation.total() / f64::from(executions.max(1));
        let (deviation, function_deviations) = self.variation.deviations(1.0, |label| label);
        let sampling = stacks::extract(&profile, 1, &mut Budget::default()).ok().and_then(|shown| {
            let is_clock = profile.period_type.is_some_and(|period| profile.text(period.unit) == Ok("nanoseconds"));
            let kind = profile.sample_types[stacks::shown_column(&profile).ok()?].kind;
            Some(Sampling {
                event: profile.text(kind).ok()?.to_owned(),
                frequency: if is_clock && profile.period > 0 {
                    (1e9 / profile.period as f64).round() as u64
                } else {
                    0
                },
                samples: stacks::samples(&shown),
                unsampled: (coverage > 0.0 && coverage < 1.0).then(|| mean / coverage - mean),
                deviation,
                function_deviations,
                ..Sampling::default()
            })
        });
        let sampling = match (sampling, self.sampled) {
            (Some(Sampling { samples, deviation, function_deviations, .. }), Some(sums)) => {
                let unsampled = sums.unsampled.map(|all| all / f64::from(executions.max(1)));
                Some(Sampling { samples, unsampled, deviation, function_deviations, ..sums })
            }
            (sampling, _) => sampling,
        };
        Ok(Summed { profile, executions, processes: self.processes, sampling })
    }
}

/// How a heap's totals grew from one snapshot to a later one, with the later one's levels. `None` if one shrank,
/// which shows that two processes took them. The error is a reason.
pub fn growth(earlier: Profile, later: Profile) -> Result<Option<Profile>, String> {
    let mut merger = Merger::default();
    merger.add(later)?;
    merger.add_weighted(earlier, |kind| -i64::from(is_total(kind)))?;
    let grown = merger.finish();
    Ok(grown.samples.iter().flat_map(|sample| &sample.values).all(|value| *value >= 0).then_some(grown))
}

fn is_total(kind: &str) -> bool {
    kind.starts_with("alloc_")
}

fn shows_totals(profile: &Profile) -> bool {
    stacks::shown_column(profile).and_then(|column| profile.text(profile.sample_types[column].kind)).is_ok_and(is_total)
}

/// Nothing for a profile that reports cannot show, which is still worth keeping.
fn own_values(profile: &Profile, budget: &mut Budget) -> Own {
    let Ok(Stacks { functions, stacks, .. }) = stacks::extract(profile, 1, budget) else { return Own::new() };
    let mut own = vec![0.0; functions.len()];
    for stack in &stacks {
        stack.frames.last().into_iter().for_each(|innermost| own[*innermost] += stack.value);
    }
    functions.iter().zip(own).filter(|(_, own)| *own > 0.0).map(|(function, own)| (function.label(), own)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::pprof::{Sample, ValueType};

    fn heap(kinds: [&str; 2], values: [i64; 2]) -> Profile {
        Profile {
            sample_types: [2, 3].map(|kind| ValueType { kind, unit: 1 }).into(),
            samples: vec![Sample { values: values.into(), ..Sample::default() }],
            strings: ["", "bytes", kinds[0], kinds[1]].map(str::to_owned).into(),
            ..Profile::default()
        }
    }

    #[test]
    fn a_level_counts_once_for_each_process() {
        for (kinds, sums, executions) in
            [(["alloc_space", "inuse_space"], [30, 2 + 4], 3), (["other", "inuse_space"], [20, 2 + 4], 2)]
        {
            let mut sum = Sum::default();
            for (values, processes) in [([10, 1], 1), ([10, 2], 0), ([10, 4], 1)] {
                sum.add(Part { profile: heap(kinds, values), processes: Some(processes) }, &mut Budget::default())
                    .unwrap();
            }
            let summed = sum.finish(1.0).unwrap();
            assert_eq!(summed.profile.samples[0].values, sums);
            assert_eq!((summed.executions, summed.processes), (executions, Some(2)));
        }
    }

    #[test]
    fn a_level_that_is_shown_is_a_mean_over_processes() {
        let mut sum = Sum::default();
        for processes in [1, 0, 0] {
            let mut profile = heap(["alloc_space", "inuse_space"], [10, 4]);
            profile.show("inuse_space").unwrap();
            sum.add(Part { profile, processes: Some(processes) }, &mut Budget::default()).unwrap();
        }
        let summed = sum.finish(1.0).unwrap();
        assert_eq!((summed.profile.samples[0].values[1], summed.executions), (4, 1));
    }

    #[test]
    fn totals_only_grow_within_a_process() {
        let snapshot = |values| heap(["alloc_space", "inuse_space"], values);
        assert_eq!(growth(snapshot([10, 9]), snapshot([25, 3])).unwrap().unwrap().samples[0].values, [15, 3]);
        assert_eq!(growth(snapshot([10, 1]), snapshot([9, 3])), Ok(None));
    }
}
