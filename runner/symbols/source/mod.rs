//! From the source to the code, by DWARF: where a line is, and where a function was inlined.

mod body;
mod inlined;

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use gimli::{AttributeValue, UnitHeader, UnitOffset};

pub use body::{Body, Position};
pub use inlined::{Declaration, Wanted};

use super::sections::{Reader, Sections};

type Unit<'a> = gimli::Unit<Reader<'a>>;

/// The DWARF of one binary. A unit is read when it is first needed.
pub struct DebugInfo<'a> {
    dwarf: gimli::Dwarf<Reader<'a>>,
    units: Vec<LazyUnit<'a>>,
}

struct LazyUnit<'a> {
    header: UnitHeader<Reader<'a>>,
    unit: OnceLock<gimli::Result<Unit<'a>>>,
    parents: OnceLock<gimli::Result<Parents>>,
}

/// Each offset from which the entries of a unit have another parent, and that parent.
type Parents = Vec<(UnitOffset, Option<UnitOffset>)>;

/// An entry's offset in `.debug_info`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryId(usize);

impl<'a> DebugInfo<'a> {
    pub fn new(sections: &'a Sections) -> gimli::Result<Self> {
        let dwarf = sections.dwarf();
        let (mut headers, mut units) = (dwarf.units(), Vec::new());
        while let Some(header) = headers.next()? {
            units.push(LazyUnit { header, unit: OnceLock::new(), parents: OnceLock::new() });
        }
        Ok(Self { dwarf, units })
    }

    /// Each file that the line tables name, with the numbers of the units that name it.
    pub fn files(&self) -> gimli::Result<BTreeMap<PathBuf, Vec<usize>>> {
        // Thousands of units can name one header, and strings are far quicker to tell apart than paths.
        let mut files: HashMap<OsString, Vec<usize>> = HashMap::new();
        for number in 0..self.units.len() {
            for path in self.paths(self.unit(number)?) {
                let units = files.entry(path.into()).or_default();
                units.extend((units.last() != Some(&number)).then_some(number));
            }
        }
        Ok(files.into_iter().map(|(path, units)| (path.into(), units)).collect())
    }

    fn unit(&self, number: usize) -> gimli::Result<&Unit<'a>> {
        let LazyUnit { header, unit, .. } = &self.units[number];
        unit.get_or_init(|| self.dwarf.unit(*header)).as_ref().map_err(|error| *error)
    }

    /// The unit that holds an entry, and where.
    fn locate(&self, id: EntryId) -> gimli::Result<(&Unit<'a>, UnitOffset)> {
        let unit = self.unit(self.unit_number(id))?;
        Ok((unit, UnitOffset(id.0 - unit.header.offset().0)))
    }

    fn unit_number(&self, id: EntryId) -> usize {
        self.units.partition_point(|unit| unit.header.offset().0 <= id.0).saturating_sub(1)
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
