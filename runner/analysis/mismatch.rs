//! What differs between two sides that were measured apart, other than the change under test.

use indexmap::{IndexMap, IndexSet};

use super::grid::Grid;
use super::words::{count, some_of};
use crate::format::{Host, Record, Sample};

/// Says how the first two hosts that differ do so.
pub fn hosts(record: &Record) -> Option<String> {
    let own = || [&record.host].into_iter().chain(record.hosts.values()).map(|host| ("this run", host));
    let baseline = record.baseline.iter().flat_map(|it| [("the baseline", &it.host)].into_iter().chain(own()));
    let inputs = record.inputs.iter().filter_map(|input| Some((input.label.as_str(), input.host.as_ref()?)));
    let mut sides = baseline.chain(inputs);
    let (first, first_host) = sides.next()?;
    sides.find_map(|(other, other_host)| {
        let differences: Vec<String> = (facts(first_host).into_iter().zip(facts(other_host)))
            .filter_map(|((name, a), (_, b))| Some((name, a?, b?)))
            .filter(|(_, a, b)| a != b)
            .map(|(name, a, b)| format!("{name} `{a}` against `{b}`"))
            .collect();
        let differences = differences.join(", ");
        (!differences.is_empty())
            .then(|| format!("{first} and {other} were measured on hosts that differ: {differences}"))
    })
}

/// The facts that bear on speed. The name, the load and the exact size of memory differ between like machines.
pub fn facts(host: &Host) -> [(&'static str, Option<String>); 9] {
    let switch = |on: bool| if on { "on" } else { "off" }.to_owned();
    [
        ("cpu", host.cpu.clone()),
        ("cpu-count", host.cpu_count.map(|cpus| cpus.to_string())),
        ("cpu-quota", host.cpu_quota.map(|cpus| cpus.to_string())),
        ("arch", host.arch.clone()),
        ("kernel", host.kernel.clone()),
        ("governor", host.governor.clone()),
        ("turbo", host.turbo.map(switch)),
        ("smt", host.smt.map(switch)),
        ("virtualization", host.virtualization.clone()),
    ]
}

/// Says which cases and variants one side lacks.
pub fn one_sided(grid: &Grid) -> Option<String> {
    let record = grid.record;
    let mut parts = Vec::new();
    if let Some(baseline) = &record.baseline {
        let (earlier, now) = (Contents::of(&baseline.samples), Contents::of(&record.samples));
        parts.extend(earlier.lacks(&now, "the baseline"));
        parts.extend(now.lacks(&earlier, "this run"));
    } else if !record.inputs.is_empty() {
        let mut lacking: IndexMap<&str, IndexSet<&str>> = IndexMap::new();
        for row in &grid.rows {
            for column in row.columns.iter().filter(|column| column.samples == 0) {
                lacking.entry(&column.name).or_default().insert(row.name);
            }
        }
        parts.extend(lacking.iter().filter_map(|(side, cases)| lack(side, "case", cases)));
    }
    const MOST_PARTS: usize = 4;
    let more = if parts.len() > MOST_PARTS { "; and so on" } else { "" };
    parts.truncate(MOST_PARTS);
    (!parts.is_empty()).then(|| format!("not everything can be compared: {}{more}", parts.join("; ")))
}

/// The variants of each case that a run has samples of.
struct Contents<'a>(IndexMap<&'a str, IndexSet<&'a str>>);

impl<'a> Contents<'a> {
    fn of(samples: &'a [Sample]) -> Self {
        let mut cases: IndexMap<&str, IndexSet<&str>> = IndexMap::new();
        for sample in samples {
            cases.entry(&sample.case).or_default().insert(&sample.variant);
        }
        Self(cases)
    }

    fn lacks(&self, other: &Self, side: &str) -> impl Iterator<Item = String> {
        let (mut cases, mut variants) = (IndexSet::new(), IndexSet::new());
        for (case, theirs) in &other.0 {
            match self.0.get(case) {
                Some(ours) => variants.extend(theirs.difference(ours).copied()),
                None => cases.extend([*case]),
            }
        }
        [lack(side, "case", &cases), lack(side, "variant", &variants)].into_iter().flatten()
    }
}

fn lack(side: &str, noun: &str, names: &IndexSet<&str>) -> Option<String> {
    (!names.is_empty())
        .then(|| format!("{side} lacks {} ({})", count(names.len(), noun), some_of(names.iter().copied())))
}
