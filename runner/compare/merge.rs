//! Lays the inputs side by side: decides what is a row and what is a column.

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use rayon::prelude::*;

use super::differences::{self, Pair, Side};
use super::{LoadedInput, Options, distinct, hyperfine};
use crate::analysis::can_withhold;
use crate::format::{Case, InputFormat, Map, Metric, Order, Profile, Record, RunInfo, VERSION, Variant, Warning};
use crate::problem::Problem;

/// The rows so far, each with its columns by name.
type Cases = Map<(Case, Map<Variant>)>;

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// Each input is a column.
    Inputs,
    /// Each input is a column, and each variant of a case a row, so that variants of the same name are compared.
    SameNames,
    /// Each variant of each input is a column.
    Variants,
}

impl Layout {
    fn row(self, case: &str, variant: &str) -> String {
        match self {
            Self::SameNames if case == hyperfine::CASE => variant.to_owned(),
            Self::SameNames => format!("{case}/{variant}"),
            Self::Inputs | Self::Variants => case.to_owned(),
        }
    }
}

pub fn merge(mut inputs: Vec<LoadedInput>, options: &Options) -> Result<(Record, Vec<Profile>), Problem> {
    // `--by` asks for the variants as columns.
    let split = options.by.is_some();
    let variants: Vec<_> = inputs.par_iter().map(|input| variant_names(&input.record)).collect();
    let one_run = is_one_run(&inputs);
    let layout = layout(&inputs, &variants, split, one_run);
    let is_ambiguous =
        layout == Layout::Variants && !one_run && inputs[1..].iter().any(|input| has_several(&input.record));
    if is_ambiguous && has_several(&inputs[0].record) && options.max_regression.is_some() {
        let advice = if split {
            "leave out `--by`, so that each benchmark meets its namesake"
        } else {
            "pick one of each, as in `old#NAME new#NAME`"
        };
        return Err(Problem::input(
            "the inputs have several variants each, so `--max-regression` cannot tell which to compare",
        )
        .help(advice));
    }
    let columns = columns(&inputs, &variants, layout, split || one_run);
    let differing = if one_run { Vec::new() } else { differing_inputs(&inputs, layout, &columns) };
    name_hyperfine_cases(&mut inputs);
    let with_columns = inputs.par_iter_mut().zip(&columns);
    with_columns.for_each(|(input, columns)| rename_samples(&mut input.record, layout, columns));

    let mut merged = Record { version: VERSION, ..Record::default() };
    merged.scenario.name = "compare".to_owned();
    merged.run = RunInfo { order: Order::Sequential, ..RunInfo::default() };
    if let Some(LoadedInput { record, .. }) =
        inputs.first().filter(|first| one_run && first.info.format == InputFormat::Record)
    {
        (merged.scenario, merged.host) = (record.scenario.clone(), record.host.clone());
        merged.run = RunInfo { precision: None, ..record.run.clone() };
    }
    let (mut cases, mut profiles) = (IndexMap::new(), Vec::new());
    for (input, columns) in inputs.into_iter().zip(&columns) {
        add_metrics(&mut merged.metrics, &input)?;
        merged.warnings.extend(warnings(&input, one_run, layout, columns));
        let (own, all) = (&input.record.scenario, &mut merged.scenario);
        all.main_metric = all.main_metric.take().or_else(|| own.main_metric.clone());
        own.counters.iter().for_each(|names| all.counters.get_or_insert_default().extend_from_slice(names));
        merged.inputs.push(input.info);
        profiles.extend(input.profiles.into_iter().filter_map(|profile| {
            let (case, variant) = (layout.row(&profile.case, &profile.variant), columns.get(&profile.variant)?.clone());
            Some(Profile { case, variant, ..profile })
        }));
        add_samples(&mut merged, &mut cases, input.record, layout, columns);
    }
    let mut seen = HashSet::new();
    merged.warnings.retain(|Warning { kind, message, case, variant, .. }| {
        seen.insert((message.clone(), case.clone(), variant.clone().filter(|_| can_withhold(kind))))
    });
    merged.warnings.extend(differing);

    // A record's workloads may have variants of their own.
    if !matches!(&merged.inputs[..], [only] if only.format == InputFormat::Record) {
        align(&mut cases, &columns.iter().flat_map(IndexMap::values).collect());
    }
    let finish = |(case, variants): (Case, Map<Variant>)| Case { variants: variants.into_values().collect(), ..case };
    merged.cases = cases.into_values().map(finish).collect();
    crate::diagnostics::align(&mut profiles, &merged);
    crate::analysis::compare_profiles(&mut profiles);
    Ok((merged, profiles))
}

/// Warns of each record that ran with something else than the first did.
fn differing_inputs(inputs: &[LoadedInput], layout: Layout, columns: &[Map<String>]) -> Vec<Warning> {
    let first = &inputs[0];
    let of_input = |(input, columns): (&LoadedInput, &Map<String>)| {
        let is_picked = layout == Layout::Variants || first.spec.variant.is_some() || input.spec.variant.is_some();
        // `bench` names a variant after its command, which is no choice of the user's.
        let is_chosen = |side: &Side<'_>| is_picked || side.variant.command.as_ref() != Some(&side.variant.name);
        let pairs = differences::sides(&first.record, &input.record).into_iter().filter_map(|sides @ [then, now]| {
            let is_same_name = then.variant.name == now.variant.name;
            let variant =
                columns.get(&now.variant.name).filter(|_| is_same_name || layout != Layout::SameNames)?.clone();
            let are_different_variants = !is_same_name && sides.iter().any(is_chosen);
            Some(Pair { sides, are_different_variants, case: layout.row(&now.case.name, &now.variant.name), variant })
        });
        differences::warnings(&format!("{} and {}", first.spec.label, input.spec.label), &Vec::from_iter(pairs))
    };
    let are_records =
        |(input, _): &(&LoadedInput, _)| [first, input].iter().all(|it| it.info.format == InputFormat::Record);
    inputs.iter().zip(columns).skip(1).filter(are_records).flat_map(of_input).collect()
}

/// Gives every row the same columns, empty ones too: the first is then every row's baseline, and a gap is seen.
fn align(cases: &mut Cases, columns: &IndexSet<&String>) {
    /// A key such as a date splits a file into so many columns that their gaps would fill the memory.
    const MOST_ALIGNED: usize = 100;
    for (_, variants) in cases.values_mut() {
        for name in columns.iter().take(MOST_ALIGNED) {
            if !variants.contains_key(*name) {
                variants.insert((*name).clone(), Variant { name: (*name).clone(), ..Variant::default() });
            }
        }
        variants.sort_by_cached_key(|name, _| columns.get_index_of(name));
    }
}

/// An input's warnings, with its label in front if it is one of several runs.
fn warnings(input: &LoadedInput, one_run: bool, layout: Layout, columns: &Map<String>) -> Vec<Warning> {
    // Those about Go text name their file themselves.
    let anonymous = !one_run && input.info.format != InputFormat::Gobench;
    let prefix = if anonymous { format!("{}: ", input.spec.label) } else { String::new() };
    let mut renamed = Vec::new();
    for warning in &input.record.warnings {
        // The case and the variant get their new names, so that the warning bears on the same samples as before.
        let (own, variants) = match &warning.variant {
            // The name of a variant that is left out must match no column.
            Some(name) => {
                (vec![name], vec![Some(columns.get(name).cloned().unwrap_or(format!("{}#{name}", input.spec.label)))])
            }
            None if one_run => (columns.keys().collect(), vec![None]),
            None if layout != Layout::Variants => (columns.keys().collect(), vec![columns.values().next().cloned()]),
            None if columns.len() > 1 && !can_withhold(&warning.kind) => (columns.keys().collect(), vec![None]),
            None => (columns.keys().collect(), columns.values().cloned().map(Some).collect()),
        };
        let rows: IndexSet<_> = own.into_iter().map(|name| Some(layout.row(warning.case.as_ref()?, name))).collect();
        let message = format!("{prefix}{}", warning.message);
        for case in rows {
            let at = |variant| Warning { message: message.clone(), case: case.clone(), variant, ..warning.clone() };
            renamed.extend(variants.iter().cloned().map(at));
        }
    }
    renamed
}

/// The case and variant of the samples, once for each run of consecutive samples that share them.
fn cells(record: &Record) -> impl Iterator<Item = (&str, &str)> {
    let stretches = record.samples.chunk_by(|a, b| a.case == b.case && a.variant == b.variant);
    stretches.map(|stretch| (stretch[0].case.as_str(), stretch[0].variant.as_str()))
}

/// The variants that have samples, in the record's order.
fn variant_names(record: &Record) -> IndexSet<String> {
    let mut sampled: IndexSet<&str> = cells(record).map(|(_, variant)| variant).collect();
    let listed: IndexSet<&str> =
        record.cases.iter().flat_map(|case| &case.variants).map(|variant| &*variant.name).collect();
    sampled.sort_by_cached_key(|name| listed.get_index_of(name).unwrap_or(usize::MAX));
    sampled.into_iter().map(str::to_owned).collect()
}

/// Whether there is one input, or only different variants of one file, whose rounds still belong together.
fn is_one_run(inputs: &[LoadedInput]) -> bool {
    let file = |input: &LoadedInput| {
        let path = std::fs::canonicalize(&input.spec.path).ok()?;
        Some(if path.is_dir() { path.join(crate::record::RECORD_FILE) } else { path })
    };
    let picked: HashSet<_> = inputs.iter().filter_map(|input| input.spec.variant.as_ref()).collect();
    let files: HashSet<_> = inputs.iter().map(file).collect();
    inputs.len() == 1 || (picked.len() == inputs.len() && files.len() == 1 && !files.contains(&None))
}

/// Whether some case has more than one variant.
fn has_several(record: &Record) -> bool {
    let mut firsts = HashMap::new();
    cells(record).any(|(case, variant)| *firsts.entry(case).or_insert(variant) != variant)
}

fn layout(inputs: &[LoadedInput], variants: &[IndexSet<String>], split: bool, one_run: bool) -> Layout {
    let plain_text =
        |input: &LoadedInput| input.info.format == InputFormat::Gobench && !split || input.info.format.is_parsed();
    if inputs.len() == 1 && !plain_text(&inputs[0]) || inputs.len() > 1 && (split || one_run) {
        Layout::Variants
    } else if !inputs.iter().zip(variants).any(|(input, names)| names.len() > 1 && has_several(&input.record)) {
        Layout::Inputs
    } else if inputs.iter().all(|input| input.spec.variant.is_none())
        && variants.iter().all(|names| !names.is_disjoint(&variants[0]))
    {
        Layout::SameNames
    } else {
        Layout::Variants
    }
}

/// For each input, the column of each of its variants. With `bare`, a variant's own name will do if it is unique.
fn columns(inputs: &[LoadedInput], variants: &[IndexSet<String>], layout: Layout, bare: bool) -> Vec<Map<String>> {
    let mut uses: HashMap<&str, usize> = HashMap::new();
    for name in variants.iter().flatten() {
        *uses.entry(name).or_default() += 1;
    }
    let specs = || inputs.iter().map(|input| &input.spec).zip(variants);
    let mut names = Vec::new();
    for (spec, variants) in specs() {
        names.extend(variants.iter().map(|variant| match variants.len() {
            _ if layout != Layout::Variants => spec.label.clone(),
            1 if spec.labelled => spec.label.clone(),
            _ if bare && uses[variant.as_str()] == 1 => variant.clone(),
            1 => spec.label.clone(),
            _ => format!("{}#{variant}", spec.label),
        }));
    }
    let mut names = if layout == Layout::Variants { distinct(names) } else { names }.into_iter();
    specs().map(|(_, variants)| variants.iter().cloned().zip(&mut names).collect()).collect()
}

/// hyperfine names no case, so beside a record with one case it takes that one's name.
fn name_hyperfine_cases(inputs: &mut [LoadedInput]) {
    let records = inputs.iter().filter(|input| input.info.format == InputFormat::Record);
    let names: IndexSet<&String> = records.flat_map(|input| &input.record.samples).map(|sample| &sample.case).collect();
    let Some(name) = names.first().filter(|_| names.len() == 1).map(|name| (*name).clone()) else { return };
    for input in inputs.iter_mut().filter(|input| input.info.format == InputFormat::Hyperfine) {
        input.record.cases.iter_mut().for_each(|case| case.name.clone_from(&name));
        input.record.samples.iter_mut().for_each(|sample| sample.case.clone_from(&name));
    }
}

/// Merges an input's descriptions of metrics into those of the inputs before it, and refuses a contradiction.
fn add_metrics(merged: &mut Map<Metric>, input: &LoadedInput) -> Result<(), Problem> {
    for (name, metric) in &input.record.metrics {
        let known = merged.entry(name.clone()).or_default();
        if known.unit.is_empty() {
            known.unit.clone_from(&metric.unit);
        }
        if units_differ(name, known, metric) {
            let (path, unit) = (&input.spec.path, &metric.unit);
            return Err(Problem::input(format!(
                "`{name}` is in `{unit}` in {path}, but in `{}` before it",
                known.unit
            ))
            .help("numbers in different units cannot be compared: measure both sides with one scenario"));
        }
        if known.better.zip(metric.better).is_some_and(|(known, now)| known != now) {
            let message =
                format!("{} and an input before it disagree on which way is better for `{name}`", input.spec.path);
            return Err(Problem::input(message).help("give the metric the same `better` in both"));
        }
        known.better = known.better.or(metric.better);
        known.exact |= metric.exact;
    }
    Ok(())
}

pub fn units_differ(name: &str, one: &Metric, other: &Metric) -> bool {
    // Go text has no unit for a custom metric but the name.
    let is_stated = |metric: &Metric| !metric.unit.is_empty() && metric.unit != name;
    one.unit != other.unit && is_stated(one) && is_stated(other)
}

/// Gives each sample the names of its row and its column.
fn rename_samples(record: &mut Record, layout: Layout, columns: &Map<String>) {
    list_every_cell(record, columns);
    for stretch in record.samples.chunk_by_mut(|a, b| a.case == b.case && a.variant == b.variant) {
        let (case, column) = (layout.row(&stretch[0].case, &stretch[0].variant), &columns[&stretch[0].variant]);
        for sample in stretch {
            sample.case.clone_from(&case);
            sample.variant.clone_from(column);
        }
    }
}

fn add_samples(merged: &mut Record, cases: &mut Cases, mut record: Record, layout: Layout, columns: &Map<String>) {
    let row = |case: &str, variant: &str| layout.row(case, variant);
    for mut case in record.cases {
        for variant in std::mem::take(&mut case.variants) {
            let Some(column) = columns.get(&variant.name) else { continue };
            let (merged_case, variants) = cases.entry(row(&case.name, &variant.name)).or_insert_with_key(|name| {
                let parent = case.parent.as_ref().map(|parent| row(parent, &variant.name));
                (Case { name: name.clone(), parent, ..case.clone() }, Map::new())
            });
            merged_case.main_metric = merged_case.main_metric.take().or_else(|| case.main_metric.clone());
            variants.entry(column.clone()).or_insert(Variant { name: column.clone(), ..variant });
        }
    }
    // Taking the first input's samples as they are spares a copy of them all.
    if merged.samples.is_empty() {
        merged.samples = record.samples;
    } else {
        merged.samples.append(&mut record.samples);
    }
}

/// Adds to a record's `cases` the cases and variants that only its samples name.
fn list_every_cell(record: &mut Record, columns: &Map<String>) {
    let listed = record.cases.iter().flat_map(|case| case.variants.iter().map(|variant| (&*case.name, &*variant.name)));
    let mut seen: HashSet<(&str, &str)> = listed.collect();
    let mut unlisted: Map<Vec<Variant>> = Map::new();
    for (case, variant) in cells(record).filter(|cell| seen.insert(*cell)) {
        unlisted.entry(case.to_owned()).or_default().push(Variant { name: variant.to_owned(), ..Variant::default() });
    }
    for variants in unlisted.values_mut() {
        variants.sort_by_cached_key(|variant| columns.get_index_of(&variant.name));
    }
    for case in &mut record.cases {
        case.variants.extend(unlisted.get_mut(&case.name).map(std::mem::take).unwrap_or_default());
    }
    record.cases.extend(unlisted.into_iter().map(|(name, variants)| Case { name, variants, ..Case::default() }));
}
