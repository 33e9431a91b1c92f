//! The names of an execution's places as text, for those who make no pprof file of them.

use indexmap::IndexSet;

use super::Merged;
use crate::profile::binaries::Binaries;
use crate::profile::finder::Found;
use crate::profile::nameless::Nameless;
use crate::profile::pprof::Line;
use crate::profile::processes::Place;
use crate::profile::sums::Stack;
use crate::symbols::{Symbolizer, clones};

/// One frame of a stack. What is not known is empty, or 0.
#[derive(Clone, Debug, Default)]
pub struct Call {
    pub function: String,
    pub file: String,
    pub line: u32,
    /// The path of its program or library, or `pprof::KERNEL`, or `pprof::JIT`.
    pub binary: String,
}

impl Call {
    pub fn is_in_same_function(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|it| (&it.binary, clones::without_clones(&it.function, &it.file)));
        own == others
    }
}

impl Merged {
    /// The runtimes that gave no names in one execution's `stacks`, whose `places` have been through `calls`.
    pub fn nameless_among(&self, places: &IndexSet<Place>, stacks: &[Stack]) -> Nameless {
        let clues = Vec::from_iter(places.iter().map(|place| self.locations[self.known[place] as usize].clue));
        let mut nameless = Nameless::default();
        stacks.iter().for_each(|stack| nameless.add(stack.iter().map(|at| clues[*at as usize]), 1));
        nameless
    }

    /// The start of the function that a caller's place has called, if the code there names it.
    pub fn callee(&mut self, place: Place, binaries: &mut Binaries) -> Option<Place> {
        let Place::Binary(id, offset) = place else { return None };
        *self.callees.entry(place).or_insert_with(|| {
            let Found { file, root } = binaries.get(id).readable().ok()?;
            let mut symbolizer = self.symbolizer.get_or_insert_with(Symbolizer::shared).borrow_mut();
            Some(Place::Binary(id, symbolizer.image(file, root.as_ref()).ok()?.callee(offset)?))
        })
    }

    /// For each place of one execution its calls, innermost first and never none.
    pub fn calls(&mut self, places: &IndexSet<Place>, binaries: &mut Binaries) -> Vec<Vec<Call>> {
        let positions = self.locate(places, binaries);
        let text = |id: i64| self.strings.0[id as usize].clone();
        let of_location = |position: u32| {
            let Some((location, _)) = self.locations.get_index(position as usize) else { return Vec::new() };
            let mapping = location.mapping_id.checked_sub(1).and_then(|at| self.mappings.get_index(at as usize));
            let binary = mapping.map(|(_, mapping)| text(mapping.filename)).unwrap_or_default();
            let call = |line: &Line| {
                let function = &self.functions[line.function_id as usize - 1];
                let (name, file) = (text(function.name), text(function.filename));
                Call { function: name, file, line: line.line as u32, binary: binary.clone() }
            };
            match location.lines.is_empty() {
                true => vec![Call { binary: binary.clone(), ..Call::default() }],
                false => location.lines.iter().map(call).collect(),
            }
        };
        positions.into_iter().map(of_location).collect()
    }
}
