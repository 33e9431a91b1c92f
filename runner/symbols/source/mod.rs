//! From the source to the code, by DWARF: where a line is, and where a function was inlined.

mod body;
mod inlined;
mod sections;

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use gimli::{AttributeValue, EndianSlice, NativeEndian, UnitHeader, UnitOffset};
use rayon::prelude::*;

pub use body::{Body, Position};
pub use inlined::{Declaration, Wanted};
pub use sections::Sections;

type Reader<'a> = EndianSlice<'a, NativeEndian>;
type Unit<'a> = gimli::Unit<Reader<'a>>;

/// The DWARF of one binary. A unit is read when it is first needed.
pub struct Source<'a> {
    dwarf: gimli::Dwarf<Reader<'a>>,
    units: Vec<(UnitHeader<Reader<'a>>, OnceLock<gimli::Result<Unit<'a>>>)>,
}

/// An entry's offset in `.debug_info`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryId(usize);

impl<'a> Source<'a> {
    pub fn new(sections: &'a Sections) -> gimli::Result<Self> {
        let dwarf = gimli::Dwarf::load(|id| gimli::Result::Ok(EndianSlice::new(sections.get(id), NativeEndian)))?;
        let (mut headers, mut units) = (dwarf.units(), Vec::new());
        while let Some(header) = headers.next()? {
            units.push((header, OnceLock::new()));
        }
        Ok(Self { dwarf, units })
    }

    /// Each file that the line tables name, with the number of a unit that names it.
    pub fn files(&self) -> gimli::Result<BTreeSet<(PathBuf, usize)>> {
        let of_unit = |number| Ok(self.paths(self.unit(number)?).into_iter().map(|path| (path, number)).collect());
        let all: gimli::Result<Vec<Vec<_>>> = (0..self.units.len()).into_par_iter().map(of_unit).collect();
        Ok(all?.into_iter().flatten().collect())
    }

    fn unit(&self, number: usize) -> gimli::Result<&Unit<'a>> {
        let (header, unit) = &self.units[number];
        unit.get_or_init(|| self.dwarf.unit(*header)).as_ref().map_err(|error| *error)
    }

    /// The unit that holds an entry, and where.
    fn locate(&self, id: EntryId) -> gimli::Result<(&Unit<'a>, UnitOffset)> {
        let unit = self.unit(self.units.partition_point(|(header, _)| header.offset().0 <= id.0).saturating_sub(1))?;
        Ok((unit, UnitOffset(id.0 - unit.header.offset().0)))
    }

    /// A unit's files, by the numbers that it gives them.
    fn paths(&self, unit: &Unit<'a>) -> Vec<PathBuf> {
        let count = unit.line_program.as_ref().map_or(0, |program| program.header().file_names().len());
        (0..=count as u64).map(|number| self.path(unit, number).unwrap_or_default()).collect()
    }

    fn path(&self, unit: &Unit<'a>, number: u64) -> Option<PathBuf> {
        let header = unit.line_program.as_ref()?.header();
        let file = header.file(number)?;
        let mut path = PathBuf::from_iter(unit.comp_dir.map(|folder| folder.to_string_lossy().into_owned()));
        // Folder 0 is the one in which the compiler ran.
        path.extend(file.directory(header).filter(|_| file.directory_index() != 0).and_then(|it| self.text(unit, it)));
        path.push(self.text(unit, file.path_name())?);
        Some(without_dots(&path))
    }

    fn text(&self, unit: &Unit<'a>, value: AttributeValue<Reader<'a>>) -> Option<String> {
        Some(self.dwarf.attr_string(unit, value).ok()?.to_string_lossy().into_owned())
    }
}

/// One spelling for a path, however a unit came by it.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(plain.pop()),
            _ => plain.push(part),
        }
    }
    plain
}

/// The entry that an attribute refers to, if it is in this file.
fn referent(unit: &Unit<'_>, value: AttributeValue<Reader<'_>>) -> Option<EntryId> {
    match value {
        AttributeValue::UnitRef(offset) => unit.header.offset().0.checked_add(offset.0).map(EntryId),
        AttributeValue::DebugInfoRef(offset) => Some(EntryId(offset.0)),
        _ => None,
    }
}

/// A line, a column or a file's number, or else 0.
fn number(value: Option<AttributeValue<Reader<'_>>>) -> u64 {
    match value {
        Some(AttributeValue::FileIndex(number)) => number,
        other => other.and_then(|value| value.udata_value()).unwrap_or(0),
    }
}
