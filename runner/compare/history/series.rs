//! Decides which medians of the inputs belong to one series.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use indexmap::{IndexMap, IndexSet};

use super::super::merge::units_differ;
use super::entry::{Entry, Key};
use crate::format::{Record, Series, Warning, WarningKind};

/// The series, with their positions and values. It gives the record their metrics, as the latest inputs describe them.
pub fn collect(entries: &[Entry], keys: &IndexSet<Key>, hosts: &[Option<String>], record: &mut Record) -> Vec<Series> {
    for (name, metric) in entries.iter().rev().flat_map(|entry| &entry.setup.metrics) {
        let known = record.metrics.entry(name.clone()).or_insert_with(|| metric.clone());
        known.better = known.better.or(metric.better);
    }
    let names = names(entries, keys);
    let mut series = IndexMap::<_, Series>::new();
    let (mut places, mut misfits) = (HashMap::new(), IndexMap::new());
    for (position, (entry, host)) in entries.iter().zip(hosts).enumerate() {
        let described = entry.setup.metrics.iter().filter(|(name, it)| units_differ(name, it, &record.metrics[*name]));
        let in_other_units = Vec::from_iter(described.map(|(name, _)| name));
        for point in &entry.points {
            let metric = &keys[point.key].metric;
            if in_other_units.contains(&metric) {
                misfits.insert(metric, &entry.info.label);
                continue;
            }
            let place = *places.entry((point.key, host)).or_insert_with(|| {
                let (case, variant) = names[point.key].clone();
                let new = Series { case, variant, metric: metric.clone(), host: host.clone(), ..Series::default() };
                let place = series.entry((&names[point.key], metric, host));
                let index = place.index();
                place.or_insert(new);
                index
            });
            let series = &mut series[place];
            series.main = point.is_main;
            series.positions.push(position);
            series.values.push(point.value);
        }
    }
    record.warnings.extend(misfits.into_iter().map(|(metric, label)| {
        let message =
            format!("`{metric}` is left out of the inputs that have it in another unit, the last being {label}");
        Warning::new(WarningKind::UnitsDiffer, message)
    }));
    series.into_values().collect()
}

/// The case and the variant of each key's series. A case keeps its series when its scenario, its package or its only
/// variant gets a new name, as with `bench ./app-2` after `bench ./app-1`, but not where such names take turns.
fn names(entries: &[Entry], keys: &IndexSet<Key>) -> Vec<(String, String)> {
    let mut cases = IndexSet::new();
    let case_of = Vec::from_iter(keys.iter().map(|key| cases.insert_full(&key.case).0));
    // For each case, its first key in each input, and whether an input has several variants of it.
    let mut courses = vec![(Vec::<&Key>::new(), usize::MAX, false); cases.len()];
    for (position, entry) in entries.iter().enumerate() {
        for point in &entry.points {
            let (key, (course, seen_at, has_several)) = (&keys[point.key], &mut courses[case_of[point.key]]);
            match course.last().filter(|_| *seen_at == position) {
                Some(first) => *has_several |= first.variant != key.variant,
                None => course.push(key),
            }
            *seen_at = position;
        }
    }
    let rules = Vec::from_iter(courses.iter().map(|(course, _, has_several)| {
        let by_scenario = take_turns(course.iter().map(|key| &key.scenario));
        let by_package = take_turns(course.iter().map(|key| &key.package));
        let by_variant = *has_several || take_turns(course.iter().map(|key| &key.variant));
        (by_scenario, by_package, course.last().filter(|_| !by_variant).map(|key| &key.variant))
    }));
    let name = |(key, case): (&Key, usize)| {
        let (by_scenario, by_package, latest_variant) = rules[case];
        let scenario = if by_scenario { format!("{}/", key.scenario) } else { String::new() };
        let package = key.package.as_ref().filter(|_| by_package).map_or(String::new(), |it| format!("/pkg={it}"));
        (format!("{scenario}{}{package}", key.case), latest_variant.unwrap_or(&key.variant).clone())
    };
    keys.iter().zip(case_of).map(name).collect()
}

/// Whether more than a quarter of the names go back to an earlier one.
fn take_turns<T: Copy + Eq + Hash>(names: impl ExactSizeIterator<Item = T>) -> bool {
    let (count, mut seen, mut last) = (names.len(), HashSet::new(), None);
    4 * names.filter(|name| last.replace(*name) != Some(*name) && !seen.insert(*name)).count() > count
}
