//! The hosts of a record that was measured on several.

use std::collections::HashMap;

use crate::analysis::host_facts;
use crate::format::{Host, Map, Record};

/// Gives each sample of a record the name of its host in `hosts`. One that has none yet is of the record's own `host`.
pub fn name_samples(record: &mut Record, hosts: &mut Map<Host>) {
    let earlier = std::mem::take(&mut record.hosts);
    let names: HashMap<String, String> = earlier.into_iter().map(|(name, host)| (name, list(host, hosts))).collect();
    let mut own = None;
    for sample in &mut record.samples {
        let known = sample.host.as_ref().and_then(|name| names.get(name));
        sample.host =
            Some(known.unwrap_or_else(|| own.get_or_insert_with(|| list(record.host.clone(), hosts))).clone());
    }
}

pub fn are_one(one: &Host, other: &Host) -> bool {
    one.name == other.name && host_facts(one) == host_facts(other)
}

/// Adds a host unless it is there, and gives its name. Containers on different machines may share one, and get numbers.
fn list(host: Host, hosts: &mut Map<Host>) -> String {
    let plain = host.name.clone().unwrap_or_else(|| "unnamed".to_owned());
    let (mut name, mut number) = (plain.clone(), 1);
    while hosts.get(&name).is_some_and(|known| !are_one(known, &host)) {
        number += 1;
        name = format!("{plain} ({number})");
    }
    hosts.entry(name.clone()).or_insert(host);
    name
}

/// The facts on which all hosts agree.
pub fn common(hosts: &Map<Host>) -> Host {
    let facts = hosts.values().filter_map(|host| serde_json::to_value(host).ok()?.as_object().cloned());
    let shared = facts.reduce(|mut shared, own| {
        shared.retain(|fact, value| own.get(fact) == Some(value));
        shared
    });
    shared.and_then(|facts| serde_json::from_value(facts.into()).ok()).unwrap_or_default()
}
