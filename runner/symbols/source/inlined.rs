//! Finds the functions of a name that were inlined somewhere, and the units in which.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use gimli::{UnitOffset, constants as dw};
use rayon::prelude::*;

use super::{DebugInfo, EntryId, Parents, Unit, number};
use crate::symbols::{Glob, demangle, names};

/// How many entries may each complete the one before. Compilers make three.
const MOST_LINKS: usize = 8;

/// The functions that a name or a glob stands for.
pub struct Wanted<'a> {
    name: &'a str,
    glob: Option<Glob>,
    /// The symbols that it is known to stand for.
    symbols: BTreeSet<&'a str>,
    /// Their names, where they are mangled.
    names: BTreeSet<String>,
}

/// A function of the source.
pub struct Declaration {
    /// The function's name, with its namespaces.
    pub name: String,
    pub symbol: Option<String>,
    /// Its name without its namespaces. rustc calls the body of an `async fn` `{async_fn#0}`.
    pub identifier: String,
    /// The compiler made it up.
    pub is_artificial: bool,
    pub file: PathBuf,
    pub line: u64,
    pub column: u64,
}

/// The attributes of an entry and of those that it completes.
#[derive(Default)]
struct Attributes<'s, 'a> {
    name: Option<(String, EntryId)>,
    symbol: Option<String>,
    is_artificial: bool,
    file: Option<(&'s Unit<'a>, u64)>,
    line: u64,
    column: u64,
}

impl<'a> Wanted<'a> {
    pub fn new(name: &'a str, is_glob: bool, symbols: impl IntoIterator<Item = &'a str>) -> Self {
        let symbols = BTreeSet::from_iter(symbols);
        let names = symbols.iter().filter_map(|symbol| demangle::short(symbol)).collect();
        Self { name, glob: is_glob.then(|| Glob::new(name)), symbols, names }
    }

    pub fn has(&self, symbol: &str) -> bool {
        self.symbols.contains(symbol)
            || match &self.glob {
                Some(glob) => glob.matches(symbol),
                None => {
                    symbol.contains(names::plain_word(self.name).unwrap_or_default())
                        && names::is_spelled(symbol, self.name)
                }
            }
    }

    /// Whether a function with this name, in some namespace, could be among them.
    fn may_have(&self, name: &str) -> bool {
        let last = self.name.rsplit("::").next().unwrap_or_default();
        self.has(name)
            || self.name.contains(name)
            || self.glob.is_some() && Glob::new(last).matches(name)
            || self.names.iter().any(|whole| whole.ends_with(name))
    }

    /// Matches by name a function whose symbol DWARF omits, as gcc does for static ones in C++.
    fn has_named(&self, name: &str) -> bool {
        self.has(name) || self.names.contains(name)
    }
}

impl Declaration {
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.file, self.line) == (&other.file, other.line)
    }
}

impl<'a> DebugInfo<'a> {
    /// The wanted functions that were inlined, each with the units in which.
    pub fn inlined(&self, wanted: &Wanted<'_>) -> gimli::Result<BTreeMap<EntryId, (Declaration, Vec<usize>)>> {
        let origins: gimli::Result<Vec<_>> = (0..self.own_units).into_par_iter().map(|it| self.origins(it)).collect();
        let mut users: BTreeMap<EntryId, Vec<usize>> = BTreeMap::new();
        for (unit, origins) in origins?.into_iter().enumerate() {
            origins.into_iter().for_each(|origin| users.entry(origin).or_default().push(unit));
        }
        let if_wanted = |origin: EntryId| {
            let attributes = self.attributes(origin)?;
            let has_symbol = attributes.symbol.is_some();
            let may_be = match (&attributes.symbol, &attributes.name) {
                (Some(symbol), _) => wanted.has(symbol),
                (None, name) => name.as_ref().is_some_and(|(name, _)| wanted.may_have(name)),
            };
            let declaration = may_be.then(|| self.declare(attributes)).transpose()?;
            Ok(declaration.filter(|declaration| has_symbol || wanted.has_named(&declaration.name)))
        };
        let with_users = |(origin, units)| Some(if_wanted(origin).transpose()?.map(|found| (origin, (found, units))));
        users.into_par_iter().filter_map(with_users).collect()
    }

    /// Whether each address is in code that was compiled with debug information.
    pub fn describes(&self, addresses: &BTreeSet<u64>) -> gimli::Result<bool> {
        let mut left = addresses.clone();
        for number in 0..self.own_units {
            self.in_unit(number, addresses)?.iter().for_each(|address| _ = left.remove(address));
        }
        Ok(left.is_empty())
    }

    /// The function whose own code starts at each address, where its line is known.
    pub fn declarations_at(&self, addresses: &BTreeSet<u64>) -> gimli::Result<BTreeMap<u64, Declaration>> {
        let mut origins = BTreeMap::new();
        for number in 0..self.own_units {
            if self.in_unit(number, addresses)?.iter().all(|address| origins.contains_key(address)) {
                continue;
            }
            for scopes in self.functions(self.unit(number)?, |_| 0)? {
                let Some(origin) = scopes[0].origin else { continue };
                for address in scopes[0].ranges.iter().flat_map(|range| addresses.range(range.clone())) {
                    origins.entry(*address).or_insert(origin);
                }
            }
        }
        let declared = origins.into_iter().map(|(address, origin)| Ok((address, self.declaration(origin)?)));
        declared.filter(|found| !matches!(found, Ok((_, Declaration { line: 0, .. })))).collect()
    }

    /// The `addresses` at which a unit has code.
    pub(super) fn in_unit(&self, number: usize, addresses: &BTreeSet<u64>) -> gimli::Result<Vec<u64>> {
        let (mut ranges, mut found) = (self.skeleton(self.unit(number)?).unit_ranges()?, Vec::new());
        while let Some(range) = ranges.next()? {
            if range.begin != 0 && range.begin < range.end {
                found.extend(addresses.range(range.begin..range.end));
            }
        }
        Ok(found)
    }

    pub fn declaration(&self, id: EntryId) -> gimli::Result<Declaration> {
        self.declare(self.attributes(id)?)
    }

    /// The functions that were inlined in a unit. This reads all of a large binary, so it skips all else.
    fn origins(&self, unit: usize) -> gimli::Result<Vec<EntryId>> {
        let unit = self.unit(unit)?;
        let (mut entries, mut origins) = (unit.entries_raw(None)?, Vec::new());
        while !entries.is_empty() {
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let mut rest = abbreviation.attributes();
            if abbreviation.tag() == dw::DW_TAG_inlined_subroutine
                && let Some(at) = rest.iter().position(|it| it.name() == dw::DW_AT_abstract_origin)
            {
                entries.skip_attributes(&rest[..at])?;
                origins.extend(self.referent(unit, entries.read_attribute(rest[at])?.value()));
                rest = &rest[at + 1..];
            }
            entries.skip_attributes(rest)?;
        }
        origins.sort_unstable();
        origins.dedup();
        Ok(origins)
    }

    fn attributes(&self, first: EntryId) -> gimli::Result<Attributes<'_, 'a>> {
        let (mut found, mut next) = (Attributes::default(), Some(first));
        for _ in 0..MOST_LINKS {
            let Some(id) = next.take() else { break };
            let (unit, offset) = self.locate(id)?;
            for attribute in unit.entry(offset)?.attrs() {
                let value = attribute.value();
                match attribute.name() {
                    dw::DW_AT_abstract_origin | dw::DW_AT_specification => next = self.referent(unit, value),
                    dw::DW_AT_name => found.name = self.text(unit, value).map(|name| (name, id)),
                    dw::DW_AT_linkage_name | dw::DW_AT_MIPS_linkage_name if found.symbol.is_none() => {
                        found.symbol = self.text(unit, value);
                    }
                    dw::DW_AT_artificial => found.is_artificial = true,
                    dw::DW_AT_decl_file if found.file.is_none() => found.file = Some((unit, number(Some(value)))),
                    dw::DW_AT_decl_line if found.line == 0 => found.line = number(Some(value)),
                    dw::DW_AT_decl_column if found.column == 0 => found.column = number(Some(value)),
                    _ => {}
                }
            }
        }
        Ok(found)
    }

    fn declare(
        &self,
        Attributes { name, symbol, is_artificial, file, line, column }: Attributes<'_, 'a>,
    ) -> gimli::Result<Declaration> {
        let identifier = name.as_ref().map(|(name, _)| name.clone()).unwrap_or_default();
        let name = match (&symbol, name) {
            (Some(symbol), _) => demangle::short(symbol).unwrap_or_else(|| symbol.clone()),
            (None, Some((name, id))) => self.namespaces(id)? + &name,
            (None, None) => String::new(),
        };
        let file = file.and_then(|(unit, number)| self.path(unit, number)).unwrap_or_default();
        Ok(Declaration { name, symbol, identifier, is_artificial, file, line, column })
    }

    /// What comes before an entry's name, such as `json::Parser::`.
    fn namespaces(&self, id: EntryId) -> gimli::Result<String> {
        let (unit, sought) = self.locate(id)?;
        let changes = self.units[unit.number].parents.get_or_init(|| parents(unit));
        let changes = changes.as_ref().map_err(|error| *error)?;
        let parent = |of: &UnitOffset| changes[..changes.partition_point(|(from, _)| from <= of)].last()?.1;
        let around = Vec::from_iter(std::iter::successors(parent(&sought), parent));
        let name = |offset: &UnitOffset| {
            let name = unit.entry(*offset)?.attr_value(dw::DW_AT_name).and_then(|value| self.text(unit, value));
            Ok(format!("{}::", name.as_deref().unwrap_or("(anonymous namespace)")))
        };
        // The outermost is the unit itself.
        around.iter().rev().skip(1).map(name).collect()
    }
}

fn parents(unit: &Unit<'_>) -> gimli::Result<Parents> {
    let (mut entries, mut around, mut changes) = (unit.entries_raw(None)?, Vec::new(), Vec::new());
    while !entries.is_empty() {
        let offset = entries.next_offset();
        match entries.read_abbreviation()? {
            Some(abbreviation) => {
                entries.skip_attributes(abbreviation.attributes())?;
                if !abbreviation.has_children() {
                    continue;
                }
                around.push(offset);
            }
            None => drop(around.pop()),
        }
        changes.push((entries.next_offset(), around.last().copied()));
    }
    Ok(changes)
}
