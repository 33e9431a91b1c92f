//! The warnings about a profile that is incomplete or imprecise.

use indexmap::IndexMap;

use super::events::Sampler;
use super::merged::Merged;
use super::truncation::Truncation;
use crate::format::{Sampling, Warning, WarningKind};
use crate::plan::EventKind;

/// A flaw in less of a profile than this is plain to see in it, and misleads nobody.
const NOTABLE: f64 = 0.1;
/// Below this, a share of the samples says little.
const FEW_SAMPLES: u64 = 100;

/// `coverage` is the share of all events that the samples stand for.
pub fn all(title: &str, sampler: &Sampler, counts: &Sampling, coverage: Option<f64>, merged: &Merged) -> Vec<Warning> {
    let mut warnings = Vec::from_iter(merged.nameless.warnings(title, (counts.samples as f64 * NOTABLE) as u64));
    let is_runtime_blamed = !warnings.is_empty();
    let mut warn = |kind: WarningKind, message: String, advice: &str| {
        warnings.push(Warning { advice: (!advice.is_empty()).then(|| advice.into()), ..Warning::new(kind, message) });
    };
    let &Sampling { samples, lost, throttled, .. } = counts;
    // Waits are timed one by one, at no frequency.
    let is_periodic = sampler.frequency > 0;
    if lost > 0 && !is_periodic {
        let message = format!("{title} lost {lost} records, so its values are too low");
        warn(WarningKind::LostSamples, message, "leave the runner a CPU with `run.cpus`");
    } else if lost > 0 {
        let message = format!("{title} lost {lost} of {} samples, so its values are too low", samples + lost);
        warn(
            WarningKind::LostSamples,
            message,
            "lower `frequency` or `stack-size`, or leave the runner a CPU with `run.cpus`",
        );
    }
    if throttled > 0 {
        let message = format!("{title} is too low, since the kernel throttled its sampling (pauses: {throttled})");
        warn(WarningKind::ThrottledSamples, message, "lower `frequency`");
    }
    if let Some(coverage) = coverage.filter(|coverage| *coverage < 1.0 - NOTABLE && lost + throttled == 0) {
        let what = if sampler.measures_time() { "CPU time" } else { "events" };
        let message = format!("{title} covers only {:.0}% of the {what}", coverage * 100.0);
        let advice = if sampler.event.kind == EventKind::Clock {
            "for short-lived threads raise `frequency`; for ones that often sleep it cannot help, since the clock \
             misses part of each context switch"
        } else {
            "raise `frequency`: what a thread does after its last sample is never seen"
        };
        warn(WarningKind::PartialProfile, message, advice);
    }
    let advice = "give the workload more to do, or raise `frequency` or a scenario's `rounds`";
    if let Some(Warning { kind, message, .. }) = sparse(title, samples, advice).filter(|_| is_periodic) {
        warn(kind, message, advice);
        return warnings;
    }
    let percent =
        |count: u64| Some(count as f64 / samples as f64).filter(|share| *share >= NOTABLE).map(|it| it * 100.0);
    // By their values, since a few long waits can outweigh very many short ones.
    let total = merged.total();
    if merged.truncated.values().sum::<f64>() / total >= NOTABLE {
        // Beside the main cause, only one that would be worth a warning by itself is told.
        for (at, (value, worst)) in by_cause(&merged.truncated).into_iter().enumerate() {
            let (why, advice) = worst.explain(sampler.stack_size);
            if at == 0 || value / total >= NOTABLE {
                let share = value / total * 100.0;
                let message = format!("{share:.0}% of the stacks in {title} lack their outer callers: {why}");
                warn(WarningKind::TruncatedStacks, message, &advice);
            }
        }
    }
    if let rare @ 1.. = merged.rare_samples() {
        let message =
            format!("{title} has so many stacks that {rare} of {samples} samples have `[rare]` for inner callers");
        warn(
            WarningKind::RareStacks,
            message,
            "own times and outer callers still hold; for all callers, lower `frequency`",
        );
    }
    let unnamed = &merged.unnamed;
    if let Some((percent, (why, _))) = percent(unnamed.values().sum()).zip(unnamed.iter().max_by_key(|(_, n)| **n))
        && !(is_runtime_blamed && why.is_generated)
    {
        let message = format!("{percent:.0}% of the samples in {title} have no function's name: {}", why.reason);
        warn(WarningKind::UnnamedCode, message, why.advice.as_deref().unwrap_or_default());
    }
    for (percent, why) in merged.without_dwarf.iter().filter_map(|(why, count)| Some((percent(*count)?, why))) {
        let message = format!("{percent:.0}% of the samples in {title} lack their lines and inlined calls, as {why}");
        warn(
            WarningKind::UnreadableDwarf,
            message,
            "put its debug files beside it, or in a folder of RUNNER_DEBUG_PATH",
        );
    }
    warnings
}

/// The value of each cause, largest first, with the function in which most of it ends.
fn by_cause(truncated: &IndexMap<Truncation, f64>) -> Vec<(f64, &Truncation)> {
    let mut all = Vec::from_iter(truncated);
    all.sort_by(|a, b| b.1.total_cmp(a.1));
    let mut causes = IndexMap::new();
    all.into_iter().for_each(|(it, value)| causes.entry(it.cause).or_insert((0.0, it)).0 += value);
    let mut causes = Vec::from_iter(causes.into_values());
    causes.sort_by(|a, b| b.0.total_cmp(&a.0));
    causes
}

/// Warns if a profile, whoever made it, has too few samples.
pub fn sparse(title: &str, samples: u64, advice: &str) -> Option<Warning> {
    (samples < FEW_SAMPLES).then(|| {
        Warning::new(WarningKind::SparseProfile, format!("{title} has too few samples to go by: {samples}"))
            .advice(advice)
    })
}
