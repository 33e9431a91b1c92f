//! Turns a pprof profile, which may come from anywhere, into stacks of functions.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::pprof::{self, KERNEL};
use crate::format::{Function, Profile, Stack};
use crate::symbols::clones::without_clones;

/// What the profiles of one record may still take up. A small file can refer to a long name or stack many times over.
pub struct Budget(usize);

const BUDGET: usize = 512 << 20;

/// Gives `unit`, `functions` and `stacks`, with each value divided by `executions`. The error is a reason.
pub fn extract(source: &pprof::Profile, executions: u32, budget: &mut Budget) -> Result<Profile, String> {
    let mut names = Names {
        source,
        mappings: source.mappings.iter().map(|mapping| (mapping.id, mapping)).collect(),
        functions: source.functions.iter().map(|function| (function.id, function)).collect(),
        shared: namesakes(source),
        listed: IndexMap::new(),
    };
    let types = &source.sample_types;
    let column = shown_column(source)?;
    let count = sample_counter(source, column);
    let (unit, per_unit) = match source.text(types[column].unit)? {
        "nanoseconds" => ("s", 1e9),
        "microseconds" => ("s", 1e6),
        "milliseconds" => ("s", 1e3),
        "seconds" => ("s", 1.0),
        "bytes" => ("B", 1.0),
        "count" => ("count", 1.0),
        other => {
            return Err(format!("its values are in the unknown unit {:?}", &other[..other.floor_char_boundary(40)]));
        }
    };

    let mut locations = HashMap::new();
    for location in &source.locations {
        locations.insert(location.id, (names.frames(location, budget)?, location.lines.is_empty()));
    }
    let mut stacks = IndexMap::<Vec<usize>, (f64, u64)>::new();
    for sample in &source.samples {
        if sample.values.len() != types.len() || sample.values.iter().any(|value| *value < 0) {
            return Err("a sample has a negative value, or not one of each type".to_owned());
        }
        if sample.values[column] == 0 && count(&sample.values) == 0 {
            continue;
        }
        let mut frames = Vec::new();
        for id in sample.location_ids.iter().rev() {
            let (inner, is_unnamed) = locations.get(id).ok_or("a sample refers to a location that it lacks")?;
            // How deep the calls within a binary without names go tells nothing.
            if !(*is_unnamed && frames.last() == inner.last()) {
                budget.spend(size_of_val(inner.as_slice()))?;
                frames.extend(inner);
            }
        }
        if frames.is_empty() {
            frames.push(names.position(&name_for_code_in(""), "", "", budget)?);
        }
        budget.spend(size_of::<Stack>())?;
        let (value, samples) = stacks.entry(frames).or_default();
        *value += sample.values[column] as f64;
        *samples = samples.saturating_add(count(&sample.values));
    }
    let executions = executions.max(1);
    let stack = |(frames, (value, samples))| Stack { frames, value: value / per_unit / f64::from(executions), samples };
    Ok(Profile {
        unit: unit.to_owned(),
        executions,
        functions: names.listed.into_values().collect(),
        stacks: stacks.into_iter().map(stack).collect(),
        ..Profile::default()
    })
}

/// The samples behind all stacks.
pub fn samples(profile: &Profile) -> u64 {
    profile.stacks.iter().fold(0, |sum, stack| sum.saturating_add(stack.samples))
}

/// Which of a profile's values reports show: its default, or of a heap with none what was allocated.
pub fn shown_column(source: &pprof::Profile) -> Result<usize, &'static str> {
    let types = &source.sample_types;
    let default = || types.iter().position(|it| it.kind == source.default_sample_type && it.kind != 0);
    default()
        .or_else(|| source.column("alloc_space"))
        .or(types.len().checked_sub(1))
        .ok_or("it does not say what its values are")
}

/// Tells from the values of a stack how many samples are behind them.
fn sample_counter(source: &pprof::Profile, column: usize) -> impl Fn(&[i64]) -> u64 {
    let counts = ["samples", "sample", "calls"].into_iter().find_map(|kind| source.column(kind));
    let kind = source.text(source.sample_types[column].kind).ok();
    let objects = kind.and_then(|kind| source.column(&format!("{}objects", kind.strip_suffix("space")?)));
    let period = source.period.max(1) as f64;
    move |values| match (counts, objects.map(|at| values[at] as f64)) {
        (Some(counts), _) => values[counts] as u64,
        // A heap's sampler sees an object with a chance that grows with its size, and scales its counts up by that.
        (None, Some(objects @ 1.0..)) => {
            (objects * -(-values[column] as f64 / objects / period).exp_m1()).round() as u64
        }
        _ => 0,
    }
}

/// What to call code with no symbol, given the name of its mapping.
pub fn name_for_code_in(mapping: &str) -> String {
    match mapping {
        "" => "[unknown]".to_owned(),
        KERNEL => "[kernel]".to_owned(),
        _ if mapping.starts_with('[') => mapping.to_owned(),
        _ => format!("[{}]", base_name(mapping)),
    }
}

/// The names that functions of different source files have.
pub fn namesakes(source: &pprof::Profile) -> HashSet<&str> {
    let (mut files, mut shared) = (HashMap::new(), HashSet::new());
    for function in &source.functions {
        let (Ok(name), Ok(file)) = (source.text(function.name), source.text(function.filename)) else { continue };
        let (name, file) = (without_clones(name, file), base_name(file));
        if !file.is_empty() && *files.entry(name).or_insert(file) != file {
            shared.insert(name);
        }
    }
    shared
}

/// What to call one of several functions with the same name.
pub fn qualified(name: &str, file: &str) -> String {
    format!("{name} ({})", base_name(file))
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

struct Names<'a> {
    source: &'a pprof::Profile,
    mappings: HashMap<u64, &'a pprof::Mapping>,
    functions: HashMap<u64, &'a pprof::Function>,
    shared: HashSet<&'a str>,
    /// By name, and by whether it is the kernel's, so that a function is the same in two builds of a program.
    listed: IndexMap<(String, bool), Function>,
}

impl<'a> Names<'a> {
    /// The functions at a location, outermost first.
    fn frames(&mut self, location: &pprof::Location, budget: &mut Budget) -> Result<Vec<usize>, String> {
        let binary =
            self.mappings.get(&location.mapping_id).map_or(Ok(""), |mapping| self.source.text(mapping.filename))?;
        if location.lines.is_empty() {
            return Ok(vec![self.position(&name_for_code_in(binary), "", binary, budget)?]);
        }
        let frame = |line: &pprof::Line| {
            let function = *self.functions.get(&line.function_id).ok_or("it refers to a function that it lacks")?;
            let file = self.source.text(function.filename)?;
            match without_clones(self.source.text(function.name)?, file) {
                name if self.shared.contains(name) && !file.is_empty() => {
                    self.position(&qualified(name, file), file, binary, budget)
                }
                name => self.position(name, file, binary, budget),
            }
        };
        location.lines.iter().rev().map(frame).collect()
    }

    fn position(&mut self, name: &str, file: &str, binary: &str, budget: &mut Budget) -> Result<usize, String> {
        let kernel = binary == KERNEL;
        budget.spend(size_of::<usize>() + name.len() + binary.len())?;
        let entry = self.listed.entry((name.to_owned(), kernel));
        let position = entry.index();
        if let indexmap::map::Entry::Vacant(entry) = entry {
            budget.spend(size_of::<Function>() + name.len() + file.len())?;
            let known = |text: &str| (!text.is_empty()).then(|| text.to_owned());
            let binary = known(binary).filter(|_| !kernel);
            entry.insert(Function { name: name.to_owned(), kernel, file: known(file), binary });
        }
        Ok(position)
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self(BUDGET)
    }
}

impl Budget {
    /// The error is a reason.
    pub fn spend(&mut self, bytes: usize) -> Result<(), String> {
        let over = || format!("with it, the record's profiles would take more than the limit of {} MiB", BUDGET >> 20);
        let left = self.0.checked_sub(bytes);
        self.0 = left.unwrap_or(0);
        left.map(drop).ok_or_else(over)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use prost::Message;

    use super::pprof::{Line, Location, Mapping, Sample, ValueType};
    use super::*;

    /// `inner` is inlined in `main`, and calls twice within a library without names, which calls the kernel's `main`.
    fn example() -> pprof::Profile {
        let strings = ["", "samples", "count", "cpu", "nanoseconds", "main", "inner", "/lib/libz.so", KERNEL, "a.c"];
        let location = |id, mapping_id, functions: &[u64]| Location {
            id,
            mapping_id,
            address: id,
            lines: functions.iter().map(|id| Line { function_id: *id, line: 1, column: 0 }).collect(),
            is_folded: false,
        };
        let sample = |ids: &[u64], count| Sample {
            location_ids: ids.into(),
            values: vec![count, count * 1_000_000],
            labels: Vec::new(),
        };
        pprof::Profile {
            sample_types: vec![ValueType { kind: 1, unit: 2 }, ValueType { kind: 3, unit: 4 }],
            samples: vec![sample(&[4, 3, 2, 1], 6), sample(&[4, 2, 1], 2), sample(&[1], 4)],
            mappings: [(1, 7), (2, 8)].map(|(id, filename)| Mapping { id, filename, ..Mapping::default() }).into(),
            locations: vec![location(1, 0, &[2, 1]), location(2, 1, &[]), location(3, 1, &[]), location(4, 2, &[1])],
            functions: [(1, 5), (2, 6)]
                .map(|(id, name)| pprof::Function { id, name, filename: 9, ..Default::default() })
                .into(),
            strings: strings.map(str::to_owned).into(),
            ..pprof::Profile::default()
        }
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut encoder, bytes).unwrap();
        encoder.finish().unwrap()
    }

    fn read(file: &[u8]) -> Result<Profile, String> {
        let mut merger = pprof::Merger::default();
        let source = pprof::Profile::read(file)?;
        let direct = extract(&source, 4, &mut Budget::default());
        merger.add(source).and_then(|()| extract(&merger.finish(), 4, &mut Budget::default())).and(direct)
    }

    #[test]
    fn stacks_are_outermost_first_in_seconds_for_one_execution() {
        let mut file = Vec::new();
        example().write(&mut file).unwrap();
        let profile = read(&file).unwrap();
        let folded = |stack: &Stack| {
            let labels: Vec<_> = stack.frames.iter().map(|at| profile.functions[*at].label()).collect();
            format!("{} {} {}", labels.join(";"), stack.value, stack.samples)
        };
        let stacks: Vec<_> = profile.stacks.iter().map(folded).collect();
        assert_eq!(stacks, ["main;inner;[libz.so];main [kernel] 0.002 8", "main;inner 0.001 4"]);
    }

    #[test]
    fn a_small_file_cannot_take_much_memory() {
        let too_large = |bytes: &[u8], limit| assert!(read(&gzip(bytes)).unwrap_err().contains(limit));
        too_large(&vec![0; pprof::SIZE_LIMIT as usize + 1], "64 MiB after decompression");
        too_large(&[0x12, 0].repeat(5 << 20), "stacks, addresses and names");
        let mut deep = example();
        deep.locations[0].lines = deep.locations[0].lines.repeat(1000);
        deep.samples[0].location_ids = vec![1; 1000];
        assert!(extract(&deep, 1, &mut Budget(1 << 20)).unwrap_err().contains("limit"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(4),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_damaged_profile_is_refused_or_consistent(
            changes in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![0..12u8, any::<u8>()]), 1..4),
            is_before_compression in prop::bool::weighted(0.9),
        ) {
            let damage = |mut bytes: Vec<u8>| {
                changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
                bytes
            };
            let whole = example().encode_to_vec();
            let file = if is_before_compression { gzip(&damage(whole)) } else { damage(gzip(&whole)) };
            for profile in read(&file).iter() {
                for Stack { frames, value, .. } in &profile.stacks {
                    prop_assert!(!frames.is_empty() && frames.iter().all(|at| *at < profile.functions.len()));
                    prop_assert!(value.is_finite() && *value >= 0.0);
                }
            }
        }
    }
}
