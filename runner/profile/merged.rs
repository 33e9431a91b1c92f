//! The executions of one variant as one profile, with names for its addresses.

mod calls;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};
use smallvec::smallvec;

pub use self::calls::Call;
use super::binaries::{Binaries, BinaryId};
use super::finder::Found;
use super::generated::Runtime;
use super::jit_names;
use super::nameless::{Clue, Nameless};
use super::pprof::{self, Function, JIT, KERNEL, Line, Location, Mapping, Strings, ValueType};
use super::processes::Place;
use super::stacks;
use super::sums::{Stack, Sum, Sums};
use super::tally::Tally;
use super::truncation::Truncation;
use super::unnamed::Unnamed;
use crate::format::{self, TRUNCATED};
use crate::symbols::{Frame, Frames, Symbolizer, clones};

/// The most frames that the stacks have together. A compiler is hardly ever in the same stack twice, and reports could
/// not read all those of ten minutes.
const MOST_FRAMES: usize = 4 << 20;
const RARE: &str = "[rare]";

/// An entry's id in the file is its position here, plus one.
#[derive(Default)]
pub struct Merged {
    /// A stack's frames are positions in `locations`.
    sums: Sums,
    locations: IndexMap<Location, Symbolized>,
    /// The locations of a function are one, with no address and no line.
    is_coarse: bool,
    functions: IndexSet<Function>,
    mappings: IndexMap<MappingKey, Mapping>,
    strings: Strings,
    known: HashMap<Place, u32>,
    /// The answers of `callee`.
    callees: HashMap<Place, Option<Place>>,
    /// It is taken when the first address is named.
    symbolizer: Option<Rc<RefCell<Symbolizer>>>,
    /// For each reason that code has no name, the samples that fell in such code.
    pub unnamed: IndexMap<Unnamed, u64>,
    /// For each reason that DWARF cannot be read, the samples that fell in its code.
    pub without_dwarf: IndexMap<String, u64>,
    /// The sum of the values of the stacks that were truncated in each way.
    pub truncated: IndexMap<Truncation, f64>,
    pub nameless: Nameless,
    /// A stack's own function is then the one that entered the kernel, as in reports.
    pub is_of_waits: bool,
}

/// What a mapping stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum MappingKey {
    /// One of a binary's executable segments.
    Binary(BinaryId, usize),
    Kernel,
    Jit,
}

/// What reports call a function, and what they call it if the profile turns out to have a namesake.
pub type Labels = [String; 2];

struct Symbolized {
    /// The labels of the location's innermost function.
    labels: Labels,
    why_unnamed: Option<Unnamed>,
    dwarf_error: Option<String>,
    clue: Clue,
    is_kernel: bool,
}

impl Merged {
    /// Adds an execution, and returns each function's own share of it.
    pub fn add(&mut self, tally: Tally, binaries: &mut Binaries) -> HashMap<Labels, f64> {
        let locations = self.locate(&tally.places, binaries);
        self.add_truncated(&tally, &locations, binaries);
        let mut own = HashMap::<Labels, f64>::new();
        for (stack, Sum { samples, value }) in tally.sums.renumbered(&locations) {
            self.nameless.add(stack.iter().map(|at| self.locations[*at as usize].clue), samples);
            let is_own = |at: &&u32| !(self.is_of_waits && self.locations[**at as usize].is_kernel);
            let Symbolized { labels, why_unnamed, dwarf_error, .. } =
                &self.locations[*stack.iter().find(is_own).unwrap_or(&stack[0]) as usize];
            *own.entry(labels.clone()).or_default() += value;
            if let Some(why) = why_unnamed {
                *self.unnamed.entry(why.clone()).or_default() += samples;
            }
            if let Some(why) = dwarf_error {
                *self.without_dwarf.entry(why.clone()).or_default() += samples;
            }
            self.sums.add(stack, Sum { samples, value });
        }
        if self.sums.frames() > MOST_FRAMES && !self.is_coarse {
            self.coarsen();
        }
        if self.sums.frames() > MOST_FRAMES {
            let rare = self.location(Place::Rare, binaries);
            // The other half is for the executions to come.
            self.sums.shorten(MOST_FRAMES / 2, rare);
        }
        own
    }

    /// The position of the location of each of an execution's places.
    fn locate(&mut self, places: &IndexSet<Place>, binaries: &mut Binaries) -> Vec<u32> {
        // A later process may have the same id, and other code at the same address.
        self.known.retain(|place, _| !matches!(place, Place::Jit(..)));
        let positions = places.iter().map(|place| self.location(*place, binaries)).collect();
        self.end_execution();
        positions
    }

    /// Call it once an execution's places have their locations.
    pub fn end_execution(&mut self) {
        self.symbolizer.iter().for_each(|symbolizer| symbolizer.borrow_mut().end_execution());
    }

    fn add_truncated(&mut self, tally: &Tally, locations: &[u32], binaries: &mut Binaries) {
        for (stack, sum) in tally.sums.iter() {
            let [.., last, end] = stack[..] else { continue };
            let Place::Truncated(cause) = tally.places[end as usize] else { continue };
            let binary = match tally.places[last as usize] {
                Place::Binary(id, _) => binaries.get(id).path.to_string_lossy().into_owned(),
                _ => String::new(),
            };
            let [function, _] = self.locations[locations[last as usize] as usize].labels.clone();
            *self.truncated.entry(Truncation { cause, function, binary }).or_default() += sum.value;
        }
    }

    /// The sum of all values.
    pub fn total(&self) -> f64 {
        self.sums.iter().map(|(_, sum)| sum.value).sum()
    }

    /// The samples that have `[rare]` for their inner callers.
    pub fn rare_samples(&self) -> u64 {
        let Some(rare) = self.known.get(&Place::Rare) else { return 0 };
        self.sums.iter().filter(|(stack, _)| stack.get(1) == Some(rare)).map(|(_, sum)| sum.samples).sum()
    }

    /// `kind` and `unit` say what a value is, such as `cpu` in `nanoseconds`.
    pub fn into_pprof(mut self, (kind, unit): (&str, &str), comment: &str) -> pprof::Profile {
        let mut value_type = |kind, unit| ValueType { kind: self.strings.id(kind), unit: self.strings.id(unit) };
        let sample_types = vec![value_type("samples", "count"), value_type(kind, unit)];
        let (samples, total) = (self.sums.iter().map(|(_, sum)| sum.samples).sum::<u64>(), self.total());
        let sample = |(stack, sum): (&Stack, &Sum)| pprof::Sample {
            location_ids: stack.iter().map(|position| u64::from(*position) + 1).collect(),
            values: vec![sum.samples as i64, sum.value.round() as i64],
            labels: Vec::new(),
        };
        let coarse = self.is_coarse.then_some("Addresses and lines are left out, to keep it small enough to read");
        // pprof takes the first mapping for the program's.
        self.mappings.sort_by_key(|key, _| if let MappingKey::Binary(id, _) = key { id.0 } else { u32::MAX });
        pprof::Profile {
            period_type: Some(sample_types[1]),
            period: (total / samples.max(1) as f64).round() as i64,
            default_sample_type: sample_types[1].kind,
            sample_types,
            samples: self.sums.iter().map(sample).collect(),
            mappings: self.mappings.into_values().collect(),
            locations: self.locations.into_keys().zip(1..).map(|(it, id)| Location { id, ..it }).collect(),
            functions: self.functions.into_iter().zip(1..).map(|(it, id)| Function { id, ..it }).collect(),
            comments: [comment].into_iter().chain(coarse).map(|text| self.strings.id(text)).collect(),
            strings: self.strings.0.into_iter().collect(),
            ..pprof::Profile::default()
        }
    }

    /// Takes all that has been added, and keeps the symbols that have been read.
    pub fn take(&mut self) -> Self {
        let symbolizer = std::mem::take(&mut self.symbolizer);
        std::mem::replace(self, Self { symbolizer, ..Self::default() })
    }

    /// Drops addresses and lines, which only other tools show, so that stacks of the same functions become one.
    fn coarsen(&mut self) {
        self.is_coarse = true;
        let locations = std::mem::take(&mut self.locations).into_iter();
        let positions = Vec::from_iter(locations.map(|(location, symbolized)| self.position(location, symbolized)));
        self.known.values_mut().for_each(|position| *position = positions[*position as usize]);
        let sums = std::mem::take(&mut self.sums);
        sums.renumbered(&positions).for_each(|(stack, sum)| self.sums.add(stack, sum));
    }

    fn position(&mut self, mut location: Location, symbolized: Symbolized) -> u32 {
        if self.is_coarse {
            location.address = 0;
            location.lines.iter_mut().for_each(|line| line.line = 0);
        }
        self.locations.insert_full(location, symbolized).0 as u32
    }

    pub fn location(&mut self, place: Place, binaries: &mut Binaries) -> u32 {
        if let Some(position) = self.known.get(&place) {
            return *position;
        }
        let (mapping, address) = self.mapping(place, binaries);
        let symbolizer = Rc::clone(self.symbolizer.get_or_insert_with(Symbolizer::shared));
        let (mut symbolizer, mut dwarf_error) = (symbolizer.borrow_mut(), None);
        let (frames, why_unnamed) = match Self::resolve(&mut symbolizer, place, binaries, &mut dwarf_error) {
            Ok(frames) => (frames, None),
            Err(why) => (Frames::new(), Some(why)),
        };
        let file = mapping.as_ref().map_or("", |mapping| &self.strings.0[mapping.filename as usize]);
        let name = frames.first().map_or_else(
            || stacks::name_for_code_in(file),
            |frame| clones::without_clones(&frame.function, frame.file.as_deref().unwrap_or_default()).to_owned(),
        );
        let clue = match place {
            Place::Binary(id, _) => Clue::of_native(binaries.get(id).runtime, &name),
            Place::Jit(..) | Place::Generated(_) => Clue::Generated(why_unnamed.is_none() && name != "[Interpreter]"),
            _ => Clue::Nothing,
        };
        let label = format::Function { name, kernel: file == KERNEL, ..Default::default() }.label();
        let source = frames.first().and_then(|frame| frame.file.as_deref()).filter(|source| !source.is_empty());
        let labels = [label.clone(), source.map(|source| stacks::qualified(&label, source)).unwrap_or(label)];
        let line = |frame: Frame<'_>| {
            let [name, filename] = [&frame.function, frame.file.as_deref().unwrap_or("")].map(|it| self.strings.id(it));
            let function = self.functions.insert_full(Function { name, filename, ..Function::default() }).0;
            Line { function_id: function as u64 + 1, line: frame.line.unwrap_or(0).into(), column: 0 }
        };
        let lines = frames.into_iter().map(line).collect();
        let mapping_id = mapping.map_or(0, |mapping| mapping.id);
        let location = Location { mapping_id, address, lines, ..Location::default() };
        let is_kernel = matches!(place, Place::Kernel(_));
        let position = self.position(location, Symbolized { labels, why_unnamed, dwarf_error, clue, is_kernel });
        self.known.insert(place, position);
        position
    }

    fn resolve<'s>(
        symbolizer: &'s mut Symbolizer,
        place: Place,
        binaries: &mut Binaries,
        dwarf_error: &mut Option<String>,
    ) -> Result<Frames<'s>, Unnamed> {
        match place {
            Place::Truncated(_) => Ok(Frame::alone(TRUNCATED)),
            Place::Uprobe => Ok(Frame::alone("[uprobes]")),
            Place::Rare => Ok(Frame::alone(RARE)),
            Place::Runnable => Ok(Frame::alone(format::WAITING_FOR_CPU)),
            Place::Earlier => Ok(Frame::alone("[waiting since before the profile]")),
            Place::Unknown => Err(Unnamed::unmapped()),
            Place::Kernel(address) => symbolizer.kernel(address).map_err(Unnamed::in_kernel),
            Place::Generated(id) => Ok(smallvec![binaries.generated.frame(id).clone()]),
            Place::Jit(pid, address) => {
                let listed = symbolizer.jit(binaries.perf_map(pid), address).map_err(Unnamed::generated)?;
                let is_jvm = binaries.generated.processes.get(&pid) == Some(&Some(Runtime::Jvm));
                let frame = if is_jvm { jit_names::listed_by_jvm } else { jit_names::listed };
                Ok(listed.iter().map(|it| frame(&it.function)).collect())
            }
            Place::Binary(id, offset) => {
                let binary = binaries.get(id);
                let in_binary = |why| Unnamed::in_binary(&binary.path, why);
                if binary.is_vdso() {
                    return symbolizer.vdso(offset).map_err(in_binary);
                }
                let Found { file, root } = binary.readable().map_err(|why| Unnamed::absent(&binary.path, why))?;
                let image = symbolizer.image(file, root.as_ref()).map_err(in_binary)?;
                let frames = image.resolve_offset(offset).map_err(in_binary);
                let has_line = frames.as_ref().is_ok_and(|frames| frames[0].line.is_some());
                let error = (!has_line).then(|| image.dwarf_error()).flatten();
                *dwarf_error = error.map(|why| format!("the DWARF of {} cannot be read: {why}", binary.path.display()));
                frames
            }
        }
    }

    /// A binary's addresses are those of link time, which every process and round agrees on.
    fn mapping(&mut self, place: Place, binaries: &mut Binaries) -> (Option<Mapping>, u64) {
        let mut mapping = Mapping { memory_limit: u64::MAX, has_functions: true, ..Mapping::default() };
        let (key, name, address) = match place {
            Place::Truncated(_) | Place::Uprobe | Place::Rare | Place::Unknown => return (None, 0),
            Place::Runnable | Place::Earlier => return (None, 0),
            Place::Kernel(address) => (MappingKey::Kernel, KERNEL.to_owned(), address),
            Place::Jit(..) | Place::Generated(_) => (MappingKey::Jit, JIT.to_owned(), 0),
            Place::Binary(id, offset) => {
                let binary = binaries.get(id);
                let (name, mut key) = (binary.path.to_string_lossy().into_owned(), MappingKey::Binary(id, usize::MAX));
                if let Some(code) = binary.code()
                    && let Some(segment) = code.segments.iter().position(|(offsets, _)| offsets.contains(&offset))
                {
                    let (offsets, start) = &code.segments[segment];
                    (mapping.memory_start, mapping.file_offset) = (*start, offsets.start);
                    mapping.memory_limit = start.saturating_add(offsets.end - offsets.start);
                    mapping.build_id = self.strings.id(&code.build_id);
                    key = MappingKey::Binary(id, segment);
                }
                (key, name, mapping.memory_start.saturating_add(offset - mapping.file_offset))
            }
        };
        (mapping.id, mapping.filename) = (self.mappings.len() as u64 + 1, self.strings.id(&name));
        (Some(self.mappings.entry(key).or_insert(mapping).clone()), address)
    }
}
