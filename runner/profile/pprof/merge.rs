//! Sums pprof profiles of any producer's.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};

use super::{Function, LACKS_NAME, Label, Location, Mapping, Profile, Sample, Strings, ValueType};

/// A loader may round the size of one mapping up to this.
const PAGE: u64 = 4096;

/// An entry's id in the result is its position here, plus one.
#[derive(Default)]
pub struct Merger {
    /// All but the tables. It has no sample types until a profile has been added.
    head: Profile,
    strings: Strings,
    /// By build id or else file, by offset, and by pages: each process has the same code at its own addresses.
    mappings: IndexMap<(i64, u64, u64), Mapping>,
    functions: IndexSet<Function>,
    locations: IndexSet<Location>,
    samples: IndexMap<(Vec<u64>, Vec<Label>), Vec<i64>>,
    /// For each sample type, the sum of the sizes of all values. While that fits, no value can overflow.
    sizes: Vec<i64>,
}

/// What the ids of one table stand for.
type Ids<T> = HashMap<u64, T>;

impl Merger {
    /// The error is a reason. A profile that is refused changes no value.
    pub fn add(&mut self, profile: Profile) -> Result<(), String> {
        self.add_weighted(profile, |_| 1)
    }

    /// Multiplies the values by the weight of their type's name: 1, 0 or -1.
    pub fn add_weighted(&mut self, mut profile: Profile, weight: impl Fn(&str) -> i64) -> Result<(), String> {
        if profile.sample_types.is_empty() || profile.text(0) != Ok("") {
            return Err("it is not a pprof profile: it does not say what its values are".to_owned());
        }
        let texts = Texts(profile.strings.iter().map(|text| self.strings.id(text)).collect());
        texts.translate_head(&mut profile)?;
        self.check_types(&profile)?;
        let locations = self.unify(&mut profile, &texts)?;

        let weights: Vec<i64> =
            profile.sample_types.iter().map(|it| weight(&self.strings.0[it.kind as usize])).collect();
        let mut sizes = self.sizes.clone();
        sizes.resize(weights.len(), 0);
        for sample in &mut profile.samples {
            if sample.values.len() != weights.len() {
                return Err("a sample does not have one value of each type".to_owned());
            }
            for ((value, size), weight) in sample.values.iter_mut().zip(&mut sizes).zip(&weights) {
                *size = value.checked_abs().and_then(|own| size.checked_add(own)).ok_or("its values are too large")?;
                *value *= weight;
            }
            for id in &mut sample.location_ids {
                *id = *locations.get(id).ok_or("a sample refers to a location that it lacks")?;
            }
            for Label { key, text, unit, .. } in &mut sample.labels {
                texts.translate([key, text, unit])?;
            }
            // Only the order of one key's values means anything.
            sample.labels.sort_by_key(|label| label.key);
        }

        self.sizes = sizes;
        for Sample { location_ids, values, labels } in std::mem::take(&mut profile.samples) {
            let add = |sums: &mut Vec<i64>| sums.iter_mut().zip(&values).for_each(|(sum, value)| *sum += value);
            self.samples.entry((location_ids, labels)).and_modify(add).or_insert(values);
        }
        self.add_head(profile);
        Ok(())
    }

    pub fn finish(self) -> Profile {
        let samples = self.samples.into_iter().filter(|(_, values)| values.iter().any(|value| *value != 0));
        Profile {
            samples: samples.map(|((location_ids, labels), values)| Sample { location_ids, values, labels }).collect(),
            mappings: self.mappings.into_values().collect(),
            locations: self.locations.into_iter().zip(1..).map(|(it, id)| Location { id, ..it }).collect(),
            functions: self.functions.into_iter().zip(1..).map(|(it, id)| Function { id, ..it }).collect(),
            strings: self.strings.0.into_iter().collect(),
            ..self.head
        }
    }

    fn check_types(&self, profile: &Profile) -> Result<(), String> {
        let types = |of: &Profile| (of.sample_types.clone(), of.period_type.unwrap_or_default());
        if self.head.sample_types.is_empty() || types(profile) == types(&self.head) {
            return Ok(());
        }
        let name = |it: &ValueType| {
            let text = |id: i64| &self.strings.0[id as usize];
            format!("{:.40}/{:.40}", text(it.kind), text(it.unit)).escape_debug().to_string()
        };
        let describe = |(values, period): (Vec<ValueType>, ValueType)| {
            format!("{} sampled by {}", Vec::from_iter(values.iter().take(8).map(name)).join(" and "), name(&period))
        };
        Err(format!("it holds {}, but an earlier one {}", describe(types(profile)), describe(types(&self.head))))
    }

    /// Takes over the mappings, functions and locations, and tells what has become of the locations' ids.
    fn unify(&mut self, profile: &mut Profile, texts: &Texts) -> Result<Ids<u64>, &'static str> {
        let (mut mappings, mut functions, mut locations) = (Ids::default(), Ids::default(), Ids::default());
        for mut mapping in std::mem::take(&mut profile.mappings) {
            texts.translate([&mut mapping.filename, &mut mapping.build_id])?;
            let Mapping { id, memory_start, memory_limit, file_offset, filename, build_id, .. } = mapping;
            let pages = memory_limit.wrapping_sub(memory_start).div_ceil(PAGE);
            mapping.id = self.mappings.len() as u64 + 1;
            let key = (if build_id != 0 { build_id } else { filename }, file_offset, pages);
            let kept = self.mappings.entry(key).or_insert(mapping);
            define(&mut mappings, id, (kept.id, kept.memory_start.wrapping_sub(memory_start)))?;
        }
        for mut function in std::mem::take(&mut profile.functions) {
            texts.translate([&mut function.name, &mut function.system_name, &mut function.filename])?;
            let id = std::mem::take(&mut function.id);
            define(&mut functions, id, self.functions.insert_full(function).0 as u64 + 1)?;
        }
        for mut location in std::mem::take(&mut profile.locations) {
            let (mapping_id, shift) = mappings.get(&location.mapping_id).copied().unwrap_or_default();
            (location.mapping_id, location.address) = (mapping_id, location.address.wrapping_add(shift));
            for line in &mut location.lines {
                line.function_id = *functions.get(&line.function_id).ok_or("it refers to a function that it lacks")?;
            }
            let id = std::mem::take(&mut location.id);
            define(&mut locations, id, self.locations.insert_full(location).0 as u64 + 1)?;
        }
        Ok(locations)
    }

    fn add_head(&mut self, profile: Profile) {
        let head = &mut self.head;
        if head.sample_types.is_empty() {
            *head = profile;
            return;
        }
        head.time_nanos = [head.time_nanos, profile.time_nanos].into_iter().filter(|it| *it != 0).min().unwrap_or(0);
        head.duration_nanos = head.duration_nanos.saturating_add(profile.duration_nanos);
        head.period = head.period.max(profile.period);
        head.comments =
            IndexSet::<i64>::from_iter(head.comments.drain(..).chain(profile.comments)).into_iter().collect();
    }
}

/// For each text of one profile, its id in the result.
struct Texts(Vec<i64>);

impl Texts {
    fn translate<'a>(&self, ids: impl IntoIterator<Item = &'a mut i64>) -> Result<(), &'static str> {
        for id in ids {
            *id = *usize::try_from(*id).ok().and_then(|id| self.0.get(id)).ok_or(LACKS_NAME)?;
        }
        Ok(())
    }

    fn translate_head(&self, head: &mut Profile) -> Result<(), &'static str> {
        let types = head.sample_types.iter_mut().chain(&mut head.period_type);
        self.translate(types.flat_map(|it| [&mut it.kind, &mut it.unit]))?;
        self.translate(&mut head.comments)?;
        self.translate([&mut head.drop_frames, &mut head.keep_frames, &mut head.default_sample_type, &mut head.doc_url])
    }
}

fn define<T>(ids: &mut Ids<T>, id: u64, meaning: T) -> Result<(), &'static str> {
    if id == 0 || ids.insert(id, meaning).is_some() {
        return Err("an entry has no id, or that of another");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::super::Line;
    use super::*;

    /// One process's `work`, at an address in a library that is loaded at `base`, with a sample for each label.
    fn process(base: u64, first_id: u64, labels: &[&str]) -> Profile {
        let mut strings = Strings::default();
        let labels: Vec<i64> = labels.iter().map(|text| strings.id(text)).collect();
        let [kind, unit, name, filename, key] = ["cpu", "seconds", "work", "lib.so", "user"].map(|it| strings.id(it));
        let (id, lines) = (first_id, vec![Line { function_id: first_id, line: 3, column: 0 }]);
        let sample = |text| Sample {
            location_ids: vec![id],
            values: vec![10],
            labels: vec![Label { key, text, ..Label::default() }],
        };
        Profile {
            sample_types: vec![ValueType { kind, unit }],
            samples: labels.into_iter().map(sample).collect(),
            mappings: vec![Mapping {
                id,
                memory_start: base,
                memory_limit: base + PAGE,
                filename,
                ..Mapping::default()
            }],
            locations: vec![Location { id, mapping_id: id, address: base + 16, lines, is_folded: false }],
            functions: vec![Function { id, name, start_line: 2, ..Function::default() }],
            strings: strings.0.into_iter().collect(),
            duration_nanos: 5,
            ..Profile::default()
        }
    }

    fn by_label(profile: &Profile) -> Vec<(&str, i64)> {
        profile.samples.iter().map(|it| (profile.text(it.labels[0].text).unwrap(), it.values[0])).collect()
    }

    #[test]
    fn the_same_code_in_two_processes_is_one_location_and_labels_stay_apart() {
        let mut merger = Merger::default();
        merger.add(process(0x7000, 1, &["ann", "bob"])).unwrap();
        merger.add(process(0x2000, 900, &["cy", "bob"])).unwrap();
        let merged = merger.finish();
        assert_eq!(by_label(&merged), [("ann", 10), ("bob", 20), ("cy", 10)]);
        assert_eq!([merged.mappings.len(), merged.locations.len(), merged.functions.len()], [1; 3]);
        assert_eq!((merged.locations[0].address, merged.functions[0].start_line), (0x7010, 2));
        assert_eq!(merged.duration_nanos, 10);
    }

    #[test]
    fn a_profile_that_is_refused_changes_no_value() {
        type Damage = fn(&mut Profile);
        let damages: [(Damage, &str); 6] = [
            (|it| it.strings[3] = "wall".into(), "it holds wall/seconds sampled by /, but an earlier one cpu/seconds"),
            (|it| it.samples[1].location_ids[0] = 2, "location that it lacks"),
            (|it| it.samples[1].labels[0].text = 99, "name that it lacks"),
            (|it| it.samples[1].values.push(1), "one value of each type"),
            (|it| it.samples[1].values[0] = i64::MAX - 15, "too large"),
            (|it| it.functions.push(it.functions[0]), "that of another"),
        ];
        let mut merger = Merger::default();
        merger.add(process(0, 1, &["ann"])).unwrap();
        for (damage, reason) in damages {
            let mut profile = process(0, 1, &["ann", "bob"]);
            damage(&mut profile);
            let refused = merger.add(profile).unwrap_err();
            assert!(refused.contains(reason), "{refused}");
        }
        assert_eq!(by_label(&merger.finish()), [("ann", 10)]);
    }

    #[test]
    fn a_file_needs_neither_gzip_nor_utf_8() {
        let mut bytes = process(0, 1, &["a~"]).encode_to_vec();
        *bytes.iter_mut().find(|byte| **byte == b'~').unwrap() = 0xff;
        assert_eq!(by_label(&Profile::read(bytes.as_slice()).unwrap()), [("a\u{fffd}", 10)]);
    }
}
