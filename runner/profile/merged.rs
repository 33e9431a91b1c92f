//! The executions of one variant as one profile, with names for its addresses.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};

use super::binaries::{Binaries, BinaryId};
use super::pprof::{self, Function, JIT, KERNEL, Line, Location, Mapping, Strings, ValueType};
use super::processes::Place;
use super::reader::Tally;
use super::stacks;
use crate::format::{self, Map, TRUNCATED};
use crate::symbols::{Frame, Symbolizer};

/// An entry's id in the file is its position here, plus one.
#[derive(Default)]
pub struct Merged {
    /// The samples and the value of each stack of locations.
    stacks: IndexMap<Vec<u64>, (u64, f64)>,
    locations: IndexMap<Location, Naming>,
    functions: IndexSet<Function>,
    mappings: IndexMap<Home, Mapping>,
    strings: Strings,
    known: HashMap<Place, u64>,
    symbolizer: Symbolizer,
    /// For each reason that code has no name, the samples that fell in such code.
    pub unnamed: Map<u64>,
}

/// What a mapping stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Home {
    /// One of its executable segments.
    Binary(BinaryId, usize),
    Kernel,
    Jit,
}

struct Naming {
    /// That of its innermost function.
    label: String,
    why_unnamed: Option<String>,
}

impl Merged {
    /// Adds an execution in which each event was worth `scale`, and returns each function's own share of it.
    pub fn add(&mut self, tally: Tally, scale: f64, binaries: &mut Binaries) -> HashMap<String, f64> {
        // A later process may have the same id, and other code at the same address.
        self.known.retain(|place, _| !matches!(place, Place::Jit(..)));
        let mut own = HashMap::<String, f64>::new();
        for (places, weight) in tally.stacks {
            let stack: Vec<u64> = places.iter().map(|place| self.location(*place, binaries)).collect();
            let value = weight.events as f64 * scale;
            let Naming { label, why_unnamed } = &self.locations[stack[0] as usize - 1];
            *own.entry(label.clone()).or_default() += value;
            if let Some(why) = why_unnamed {
                *self.unnamed.entry(why.clone()).or_default() += weight.samples;
            }
            let sums = self.stacks.entry(stack).or_default();
            *sums = (sums.0 + weight.samples, sums.1 + value);
        }
        own
    }

    /// `kind` and `unit` say what a value is, such as `cpu` in `nanoseconds`.
    pub fn into_pprof(mut self, (kind, unit): (&str, &str), comment: &str) -> pprof::Profile {
        let mut value_type = |kind, unit| ValueType { kind: self.strings.id(kind), unit: self.strings.id(unit) };
        let sample_types = vec![value_type("samples", "count"), value_type(kind, unit)];
        let (samples, total) = self.stacks.values().fold((0, 0.0), |all, one| (all.0 + one.0, all.1 + one.1));
        let sample = |(location_ids, (samples, value)): (_, (u64, f64))| pprof::Sample {
            location_ids,
            values: vec![samples as i64, value.round() as i64],
            labels: Vec::new(),
        };
        // pprof takes the first mapping for the program's.
        self.mappings.sort_by_key(|home, _| if let Home::Binary(id, _) = home { id.0 } else { u32::MAX });
        pprof::Profile {
            period_type: Some(sample_types[1]),
            period: (total / samples.max(1) as f64).round() as i64,
            default_sample_type: sample_types[1].kind,
            sample_types,
            samples: self.stacks.into_iter().map(sample).collect(),
            mappings: self.mappings.into_values().collect(),
            locations: self.locations.into_keys().zip(1..).map(|(it, id)| Location { id, ..it }).collect(),
            functions: self.functions.into_iter().zip(1..).map(|(it, id)| Function { id, ..it }).collect(),
            comments: vec![self.strings.id(comment)],
            strings: self.strings.0.into_iter().collect(),
            ..pprof::Profile::default()
        }
    }

    fn location(&mut self, place: Place, binaries: &mut Binaries) -> u64 {
        if let Some(id) = self.known.get(&place) {
            return *id;
        }
        let (frames, why_unnamed) = match self.resolve(place, binaries) {
            Ok(frames) => (frames, None),
            Err(why) => (Vec::new(), Some(why)),
        };
        let (mapping, address) = self.mapping(place, binaries);
        let file = mapping.as_ref().map_or("", |mapping| &self.strings.0[mapping.filename as usize]);
        let name = frames.first().map_or_else(
            || stacks::name_for_code_in(file),
            |frame| stacks::without_clones(&frame.function, frame.file.as_deref().unwrap_or_default()).to_owned(),
        );
        let label = format::Function { name, kernel: file == KERNEL, ..Default::default() }.label();
        let lines = frames.iter().map(|frame| self.line(frame)).collect();
        let mapping_id = mapping.map_or(0, |mapping| mapping.id);
        let location = Location { mapping_id, address, lines, ..Location::default() };
        let id = self.locations.insert_full(location, Naming { label, why_unnamed }).0 as u64 + 1;
        self.known.insert(place, id);
        id
    }

    fn resolve(&mut self, place: Place, binaries: &mut Binaries) -> Result<Vec<Frame>, String> {
        let symbolizer = &mut self.symbolizer;
        match place {
            Place::Truncated | Place::TooDeep => {
                Ok(vec![Frame { function: TRUNCATED.to_owned(), file: None, line: None }])
            }
            Place::Unknown => Err("the kernel told of no code at their addresses".to_owned()),
            Place::Kernel(address) => symbolizer.kernel(address).map_err(|why| format!("in the kernel, {why}")),
            Place::Jit(pid, address) => symbolizer.jit(pid, address).map_err(|why| format!("in generated code, {why}")),
            Place::Binary(id, offset) => {
                let binary = binaries.get(id);
                let resolved = if binary.is_vdso() {
                    symbolizer.vdso(offset)
                } else {
                    let gone = || format!("{} was deleted or replaced too soon", binary.path.display());
                    symbolizer.file_offset(&binary.readable_path().ok_or_else(gone)?, offset)
                };
                resolved.map_err(|why| format!("in {}, {why}", binary.path.display()))
            }
        }
    }

    /// A binary's addresses are those of link time, which every process and round agrees on.
    fn mapping(&mut self, place: Place, binaries: &mut Binaries) -> (Option<Mapping>, u64) {
        let mut mapping = Mapping { memory_limit: u64::MAX, has_functions: true, ..Mapping::default() };
        let (home, name, address) = match place {
            Place::Truncated | Place::TooDeep | Place::Unknown => return (None, 0),
            Place::Kernel(address) => (Home::Kernel, KERNEL.to_owned(), address),
            Place::Jit(..) => (Home::Jit, JIT.to_owned(), 0),
            Place::Binary(id, offset) => {
                let binary = binaries.get(id);
                let (name, mut home) = (binary.path.to_string_lossy().into_owned(), Home::Binary(id, usize::MAX));
                if let Some(code) = binary.code()
                    && let Some(segment) = code.segments.iter().position(|(offsets, _)| offsets.contains(&offset))
                {
                    let (offsets, start) = &code.segments[segment];
                    (mapping.memory_start, mapping.file_offset) = (*start, offsets.start);
                    mapping.memory_limit = start.saturating_add(offsets.end - offsets.start);
                    mapping.build_id = self.strings.id(&code.build_id);
                    home = Home::Binary(id, segment);
                }
                (home, name, mapping.memory_start.saturating_add(offset - mapping.file_offset))
            }
        };
        (mapping.id, mapping.filename) = (self.mappings.len() as u64 + 1, self.strings.id(&name));
        (Some(self.mappings.entry(home).or_insert(mapping).clone()), address)
    }

    fn line(&mut self, frame: &Frame) -> Line {
        let (name, filename) = (self.strings.id(&frame.function), self.strings.id(frame.file.as_deref().unwrap_or("")));
        let function_id = self.functions.insert_full(Function { name, filename, ..Function::default() }).0 as u64 + 1;
        Line { function_id, line: frame.line.unwrap_or(0).into(), column: 0 }
    }
}
