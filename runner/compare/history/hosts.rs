//! Tells which inputs were measured on hosts that differ.

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};

use super::entry::Entry;
use crate::analysis::{host_facts, some_of};
use crate::format::{Input, Warning, WarningKind};

/// The keys of a harness's configuration that describe its machine.
const OF_HARNESSES: [&str; 4] = ["cpu", "cpu-count", "goos", "goarch"];
const NAME: &str = "name";
/// Names that have fewer inputs than this on average are those of throwaway machines, which are all one host.
const INPUTS_OF_A_NAME: usize = 3;

type Facts<'a> = Vec<(&'a str, String)>;

/// For each input, the facts that tell its host from the others. There are none if all have the same.
pub fn tell_apart(entries: &[Entry], ignored: &[String], warnings: &mut Vec<Warning>) -> Vec<Option<String>> {
    let counts = |key: &str| !ignored.iter().any(|it| it == key);
    let mut all = Vec::from_iter(entries.iter().map(|entry| facts(&entry.info)));
    all.iter_mut().for_each(|facts| facts.retain(|(key, _)| counts(key)));
    let names = || entries.iter().map(|entry| entry.info.host.as_ref().and_then(|host| host.name.as_ref()));
    let mut alike = HashMap::<Facts, Vec<_>>::new();
    all.iter().zip(names()).for_each(|(facts, name)| alike.entry(facts.clone()).or_default().push(name));
    alike.retain(|_, names| {
        let distinct = HashSet::<_>::from_iter(names.iter()).len();
        counts(NAME) && distinct > 1 && names.len() >= INPUTS_OF_A_NAME * distinct
    });
    for (facts, name) in all.iter_mut().zip(names()).filter(|(facts, _)| alike.contains_key(&**facts)) {
        facts.splice(..0, name.map(|name| (NAME, name.clone())));
    }

    let hosts: IndexSet<&Facts> = all.iter().collect();
    if hosts.len() < 2 {
        return vec![None; entries.len()];
    }
    let mut uses = IndexMap::<_, usize>::new();
    hosts.iter().copied().flatten().for_each(|fact| *uses.entry(fact).or_default() += 1);
    uses.retain(|_, count| *count < hosts.len());
    let keys: IndexSet<&str> = uses.keys().map(|(key, _)| *key).collect();
    let message = format!("{} hosts are kept apart, which differ in {}", hosts.len(), some_of(keys.iter().copied()));
    let advice = format!("if that makes no difference, `--ignore {}` joins them", Vec::from_iter(keys).join(","));
    warnings.push(Warning::new(WarningKind::HostsDiffer, message).advice(advice));
    let describe = |facts: &Facts| {
        let own = facts.iter().filter(|fact| uses.contains_key(fact));
        let words =
            own.map(|(key, value)| if [NAME, "cpu"].contains(key) { value.clone() } else { format!("{key} {value}") });
        Some(Vec::from_iter(words).join(", ")).filter(|text| !text.is_empty()).or(Some("another host".to_owned()))
    };
    all.iter().map(describe).collect()
}

fn facts(input: &Input) -> Facts<'static> {
    let of_record = input.host.iter().flat_map(host_facts);
    let of_harness = OF_HARNESSES.map(|key| (key, input.config.get(key).cloned()));
    of_record.chain(of_harness).filter_map(|(key, value)| Some((key, value?))).collect()
}
