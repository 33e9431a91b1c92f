//! Names the cases of Go benchmark text, so that the same benchmark has one name in every file, and no other has it.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;

use super::{Group, Side};
use crate::format::{Warning, WarningKind};
use crate::gobench::PACKAGE;

/// The name key that stands for the `-N` suffix, as in benchstat.
const PROCESSORS: &str = "gomaxprocs";

/// Splits `Sort/size=9-8` into `Sort/size=9` and `-8`.
fn split_suffix(name: &str) -> (&str, &str) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    match stem.strip_suffix('-') {
        Some(stem) if stem.len() + 1 < name.len() => name.split_at(stem.len()),
        _ => (name, ""),
    }
}

/// Removes the part `/key=value` from a name, and returns the value.
pub fn take_key(name: &mut String, key: &str) -> Option<String> {
    let (stem, suffix) = split_suffix(name);
    let mut parts: Vec<&str> = stem.split('/').collect();
    let prefix = format!("{key}=");
    let (value, rest) = match parts.iter().skip(1).position(|part| part.starts_with(&prefix)) {
        Some(index) => (&parts.remove(index + 1)[prefix.len()..], parts.join("/") + suffix),
        // Go writes no suffix for one processor.
        None if key == PROCESSORS => (suffix.strip_prefix('-').unwrap_or("1"), stem.to_owned()),
        None => return None,
    };
    let value = value.to_owned();
    *name = rest;
    Some(value)
}

/// The keys in a name, as `--by` takes them.
pub fn keys(name: &str) -> impl Iterator<Item = String> {
    name.split('/').skip(1).filter_map(|part| Some(format!("/{}", part.split_once('=')?.0)))
}

/// Drops the `-N` suffixes where they alone keep the sides from having a benchmark in common.
pub fn match_processor_counts(sides: &mut [Side]) -> Option<Warning> {
    fn names(side: &Side, cut: usize) -> HashSet<&str> {
        side.groups.iter().map(|group| &group.name[..group.name.len() - cut]).collect()
    }
    let unmatched = |sets: &[HashSet<&str>]| sets.iter().skip(1).filter(|set| set.is_disjoint(&sets[0])).count();
    let whole: Vec<_> = sides.iter().map(|side| names(side, 0)).collect();
    if unmatched(&whole) == 0 {
        return None;
    }
    let stems: HashSet<&str> = (sides.iter().map(|side| (side, shared_suffix(side).len())))
        .filter(|(_, cut)| *cut > 0)
        .flat_map(|(side, cut)| names(side, cut))
        .collect();
    // Names that are others' stems ran on one processor, even if they end as `size-10` does.
    let suffix = |(side, whole): (&Side, &HashSet<&str>)| {
        if whole.is_disjoint(&stems) { shared_suffix(side) } else { String::new() }
    };
    let suffixes: Vec<String> = sides.iter().zip(&whole).map(suffix).collect();
    let cut: Vec<_> = sides.iter().zip(&suffixes).map(|(side, suffix)| names(side, suffix.len())).collect();
    if unmatched(&cut) >= unmatched(&whole) {
        return None;
    }
    let mut counts = Vec::new();
    for (side, suffix) in sides.iter_mut().zip(&suffixes) {
        counts.push(format!("{} in {}", suffix.strip_prefix('-').unwrap_or("1"), side.title));
        for group in &mut side.groups {
            group.name.truncate(group.name.len() - suffix.len());
        }
    }
    let message = format!("GOMAXPROCS differs ({}), so names are matched without their -N suffix", counts.join(", "));
    let advice = "the difference may be the processors': measure both sides with the same `go test -cpu`";
    Some(Warning::new(WarningKind::GomaxprocsDiffers, message).advice(advice))
}

/// The suffix that all of a side's names have, if any.
fn shared_suffix(side: &Side) -> String {
    let mut suffixes = side.groups.iter().map(|group| split_suffix(&group.name).1);
    let first = suffixes.next().unwrap_or_default();
    if suffixes.all(|suffix| suffix == first) { first.to_owned() } else { String::new() }
}

/// Adds `/key=value` to a name that several packages have, or that one side has under several configurations.
pub fn keep_apart(sides: &mut [Side], ignored: &[&str]) -> Option<Warning> {
    let mut distinguishing: HashMap<String, IndexSet<String>> = HashMap::new();
    let mut packages: HashMap<&str, &str> = HashMap::new();
    let mut found = None;
    for side in sides.iter() {
        let mut firsts: HashMap<(&str, Option<&str>), &Group> = HashMap::new();
        for group in &side.groups {
            let package = group.config.get(PACKAGE).map(String::as_str).filter(|_| !ignored.contains(&PACKAGE));
            if package.is_some_and(|package| *packages.entry(&group.name).or_insert(package) != package) {
                distinguishing.entry(group.name.clone()).or_default().insert_before(0, PACKAGE.to_owned());
            }
            let first = *firsts.entry((&group.name, package)).or_insert(group);
            if std::ptr::eq(first, group) {
                continue;
            }
            for key in first.config.keys().chain(group.config.keys()) {
                if first.config.get(key) != group.config.get(key) && !ignored.contains(&key.as_str()) {
                    distinguishing.entry(group.name.clone()).or_default().insert(key.clone());
                    found.get_or_insert_with(|| several_configurations(side, group, key));
                }
            }
        }
    }
    for group in sides.iter_mut().flat_map(|side| &mut side.groups) {
        for key in distinguishing.get(&group.name).into_iter().flatten() {
            if let Some(value) = group.config.get(key) {
                group.name += &format!("/{key}={value}");
            }
        }
    }
    found
}

fn several_configurations(side: &Side, group: &Group, key: &str) -> Warning {
    let message =
        format!("{} has `{}` under more than one `{key}`, and each is a case of its own", side.title, group.name);
    let advice = format!("`--by {key}` compares them, and `--ignore {key}` pools them");
    Warning::new(WarningKind::SeveralConfigurations, message).advice(advice)
}
