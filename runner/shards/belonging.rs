//! Refuses shards that are not different parts of one run.

use std::collections::{HashMap, HashSet};

use super::Part;
use crate::compare::units_differ;
use crate::format::{Map, Metric, Record, Shard, Split, Status, Warning, WarningKind};
use crate::plan::MOST_SHARDS;
use crate::problem::Problem;

pub fn check(parts: &[Part]) -> Result<(), Problem> {
    let first = parts.first().ok_or_else(|| Problem::input("there is no shard to merge"))?;
    let (mut by_index, mut metrics, mut commits) = (HashMap::new(), Map::<(&Metric, &Part)>::new(), HashMap::new());
    for part in parts {
        let Shard { index, count, .. } = part.shard;
        if count > MOST_SHARDS || !(1..=count).contains(&index) {
            let message = format!("{} says that it is shard {index} of {count}, which cannot be", part.path.display());
            return Err(Problem::input(message).help("run that shard again"));
        }
        let apart = |other: &Part, why: String| {
            Problem::input(format!("{} and {} are not of one run: {why}", other.path.display(), part.path.display()))
                .help("run every shard with the same scenario and flags, at the same commit")
        };
        if let Some(why) = difference(first, part) {
            return Err(apart(first, why));
        }
        if let Some(other) = by_index.insert(index, &part.path) {
            let [other, own] = [other, &part.path].map(|path| path.display());
            let problem = Problem::input(format!("shard {index} of {count} is given twice: as {other} and as {own}"));
            return Err(problem.help("name each shard once"));
        }
        for (name, metric) in part.record.metrics.iter().filter(|(_, metric)| !metric.unit.is_empty()) {
            let (known, other) = *metrics.entry(name.clone()).or_insert((metric, part));
            if units_differ(name, known, metric) {
                return Err(apart(other, format!("`{name}` is in `{}`, and in `{}`", known.unit, metric.unit)));
            }
        }
        for (case, variant) in part.record.cases.iter().flat_map(|case| case.variants.iter().map(move |it| (case, it)))
        {
            let Some(revision) = &variant.revision else { continue };
            let (known, other) = *commits.entry((&case.name, &variant.name)).or_insert((revision, part));
            if (&known.commit, known.dirty) != (&revision.commit, revision.dirty) {
                let [then, now] = [known, revision]
                    .map(|it| format!("{:.12}{}", it.commit, if it.dirty { " with uncommitted changes" } else { "" }));
                return Err(apart(other, format!("`{}` is {then}, and {now}", variant.name)));
            }
        }
        let sampled: HashSet<&String> = part.record.samples.iter().map(|sample| &sample.case).collect();
        let lacking = part.shard.cases.keys().find(|case| !sampled.contains(case));
        if let Some(case) = lacking.filter(|_| part.record.status == Status::Complete) {
            let message = format!("{} says that it is complete, but has no sample of `{case}`", part.path.display());
            return Err(Problem::input(message).help("run that shard again"));
        }
    }
    Ok(())
}

/// Warns of each program that shards with rounds of one case had in different builds.
pub fn other_builds(parts: &[Part]) -> Vec<Warning> {
    let (mut first, mut found) = (HashMap::new(), Map::new());
    for (part, case) in parts.iter().flat_map(|part| part.record.cases.iter().map(move |case| (part, case))) {
        for (variant, binary) in case.variants.iter().filter_map(|it| Some((&it.name, it.binary.as_ref()?))) {
            let (known, index) = *first.entry((&case.name, variant)).or_insert((binary, part.shard.index));
            if binary.is_other_build_of(known) {
                let message =
                    format!("shards {index} and {} ran different builds of {}", part.shard.index, binary.path);
                found.entry(binary.path.clone()).or_insert(message);
            }
        }
    }
    let advice = "unless the hosts are meant to differ, build it once and give it to all of them";
    found.into_values().map(|message| Warning::new(WarningKind::BuildsDiffer, message).advice(advice)).collect()
}

fn difference(one: &Part, other: &Part) -> Option<String> {
    let cut = |Part { shard, .. }: &Part| {
        format!("in {} by {}", shard.count, if shard.split == Split::Rounds { "rounds" } else { "cases" })
    };
    let baseline = |part: &Part| part.record.baseline.as_ref().map(|it| (it.started.clone(), it.host.name.clone()));
    if one.record.run.plan_digest != other.record.run.plan_digest {
        Some(plan_difference(&one.record, &other.record))
    } else if cut(one) != cut(other) {
        Some(format!("one is split {}, and the other {}", cut(one), cut(other)))
    } else {
        (baseline(one) != baseline(other)).then(|| "they differ in their `--baseline`".to_owned())
    }
}

/// How two records differ whose plans do, as far as they tell.
pub fn plan_difference(one: &Record, other: &Record) -> String {
    let (ours, theirs) = (&one.scenario, &other.scenario);
    let param =
        ours.params.iter().find_map(|(name, own)| Some((name, own, theirs.params.get(name).filter(|it| *it != own)?)));
    let flags = |record: &Record| {
        let own = record.run.flags.iter().filter(|flag| !flag.starts_with("--shard="));
        Vec::from_iter(own.map(String::as_str)).join(" ")
    };
    let shown = |flags: String| if flags.is_empty() { "no flags".to_owned() } else { format!("`{flags}`") };
    match param {
        _ if ours.name != theirs.name => format!("their scenarios are `{}` and `{}`", ours.name, theirs.name),
        Some((name, own, other)) => format!("the param `{name}` is `{own}` in one, and `{other}` in the other"),
        None if flags(one) != flags(other) => {
            format!("one has {}, and the other {}", shown(flags(one)), shown(flags(other)))
        }
        None => "their scenarios or their revisions differ".to_owned(),
    }
}
