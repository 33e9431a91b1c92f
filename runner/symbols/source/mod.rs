//! From the source to the code, by DWARF: where a line is, and where a function was inlined.

mod body;
mod index;
mod inlined;

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::ops::Deref;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use gimli::{AttributeValue, UnitHeader, UnitOffset};

pub use body::{Body, Position};
pub use inlined::{Declaration, Wanted};

use super::section::Reader;
use super::sections::Sections;

type Dwarf<'a> = Arc<gimli::Dwarf<Reader<'a>>>;

/// The DWARF of one binary. A unit is read when it is first needed.
pub struct DebugInfo<'a> {
    sections: &'a Sections,
    /// The binary's own, then those that `dwz` has moved to a supplementary file.
    units: Vec<LazyUnit<'a>>,
    pub own_units: usize,
}

struct LazyUnit<'a> {
    dwarf: Dwarf<'a>,
    header: UnitHeader<Reader<'a>>,
    unit: OnceLock<gimli::Result<Unit<'a>>>,
    parents: OnceLock<gimli::Result<Parents>>,
}

/// A unit's entries, which for split DWARF are not in the same file as its lines.
struct Unit<'a> {
    number: usize,
    dwarf: Dwarf<'a>,
    entries: gimli::Unit<Reader<'a>>,
    skeleton: Option<Box<gimli::Unit<Reader<'a>>>>,
}

/// Each offset from which the entries of a unit have another parent, and that parent.
type Parents = Vec<(UnitOffset, Option<UnitOffset>)>;

/// The number of an entry's unit, and its offset there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryId(usize, UnitOffset);

impl<'a> Deref for Unit<'a> {
    type Target = gimli::Unit<Reader<'a>>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

impl<'a> DebugInfo<'a> {
    pub fn new(sections: &'a Sections) -> gimli::Result<Self> {
        let of = |dwarf: &Dwarf<'a>| {
            let (mut headers, mut units) = (dwarf.units(), Vec::new());
            while let Some(header) = headers.next()? {
                units.push(LazyUnit { dwarf: dwarf.clone(), header, unit: OnceLock::new(), parents: OnceLock::new() });
            }
            gimli::Result::Ok(units)
        };
        let dwarf = Arc::new(sections.dwarf());
        let mut units = of(&dwarf)?;
        let own_units = units.len();
        units.extend(dwarf.sup.as_ref().map(of).transpose()?.unwrap_or_default());
        Ok(Self { sections, units, own_units })
    }

    /// Each file that the line tables name, with the numbers of the units that name it.
    pub fn files(&self) -> gimli::Result<BTreeMap<PathBuf, Vec<usize>>> {
        // Thousands of units can name one header, and strings are far quicker to tell apart than paths.
        let mut files: HashMap<OsString, Vec<usize>> = HashMap::new();
        for number in 0..self.own_units {
            for path in self.paths(self.unit(number)?) {
                let units = files.entry(path.into()).or_default();
                units.extend((units.last() != Some(&number)).then_some(number));
            }
        }
        Ok(files.into_iter().map(|(path, units)| (path.into(), units)).collect())
    }

    fn unit(&self, number: usize) -> gimli::Result<&Unit<'a>> {
        let LazyUnit { dwarf, header, unit, .. } = &self.units[number];
        let read = || {
            let own = dwarf.unit(*header)?;
            let Some(half) = self.sections.split_half_of(dwarf, &own) else {
                return Ok(Unit { number, dwarf: dwarf.clone(), entries: own, skeleton: None });
            };
            let mut entries = half.unit(half.units().next()?.ok_or(gimli::Error::MissingUnitDie)?)?;
            entries.copy_relocated_attributes(&own);
            Ok(Unit { number, dwarf: Arc::new(half), entries, skeleton: Some(Box::new(own)) })
        };
        unit.get_or_init(read).as_ref().map_err(|error| *error)
    }

    /// The part of a unit that has its lines and its addresses.
    fn skeleton<'u>(&'u self, unit: &'u Unit<'a>) -> gimli::UnitRef<'u, Reader<'a>> {
        unit.skeleton.as_deref().unwrap_or(&unit.entries).unit_ref(&self.units[unit.number].dwarf)
    }

    /// The unit that holds an entry, and where.
    fn locate(&self, EntryId(number, offset): EntryId) -> gimli::Result<(&Unit<'a>, UnitOffset)> {
        Ok((self.unit(number)?, offset))
    }

    /// The entry that an attribute refers to.
    fn referent(&self, unit: &Unit<'a>, value: AttributeValue<Reader<'a>>) -> Option<EntryId> {
        let (own, shared) = (0..self.own_units, self.own_units..self.units.len());
        let (numbers, offset) = match value {
            AttributeValue::UnitRef(offset) => return Some(EntryId(unit.number, offset)),
            AttributeValue::DebugInfoRef(offset) if unit.skeleton.is_none() => {
                (if own.contains(&unit.number) { own } else { shared }, offset.0)
            }
            AttributeValue::DebugInfoRefSup(offset) => (shared, offset.0),
            _ => return None,
        };
        let units = &self.units[numbers.clone()];
        let at = units.partition_point(|unit| unit.header.offset().0 <= offset).checked_sub(1)?;
        Some(EntryId(numbers.start + at, UnitOffset(offset - units[at].header.offset().0)))
    }

    /// A unit's files, by the numbers that it gives them.
    fn paths(&self, unit: &Unit<'a>) -> Vec<PathBuf> {
        let count = self.skeleton(unit).line_program.as_ref().map_or(0, |program| program.header().file_names().len());
        (0..=count as u64).map(|number| self.path(unit, number).unwrap_or_default()).collect()
    }

    fn path(&self, unit: &Unit<'a>, number: u64) -> Option<PathBuf> {
        let unit = self.skeleton(unit);
        let text = |value| Some(unit.attr_string(value).ok()?.to_string_lossy().into_owned());
        let header = unit.line_program.as_ref()?.header();
        let file = header.file(number)?;
        let mut path = PathBuf::from_iter(unit.comp_dir.map(|folder| folder.to_string_lossy().into_owned()));
        // Folder 0 is the one in which the compiler ran.
        path.extend(file.directory(header).filter(|_| file.directory_index() != 0).and_then(text));
        path.push(text(file.path_name())?);
        Some(without_dots(&path))
    }

    fn text(&self, unit: &Unit<'a>, value: AttributeValue<Reader<'a>>) -> Option<String> {
        Some(unit.dwarf.attr_string(unit, value).ok()?.to_string_lossy().into_owned())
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

/// A line, a column or a file's number, or else 0.
fn number(value: Option<AttributeValue<Reader<'_>>>) -> u64 {
    match value {
        Some(AttributeValue::FileIndex(number)) => number,
        other => other.and_then(|value| value.udata_value()).unwrap_or(0),
    }
}
