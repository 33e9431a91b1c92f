//! Which functions and lines the debug information knows, with or without code for them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use gimli::{DebuggingInformationEntry, constants as dw};
use rayon::prelude::*;

use super::DebugInfo;
use super::body::{Body, Row, rows};
use crate::symbols::Code;

impl DebugInfo<'_> {
    /// Those of `names` that the source defines as functions. An alias is none.
    pub fn defined(&self, names: &BTreeSet<&str>) -> gimli::Result<BTreeSet<String>> {
        let in_unit = |number| {
            let (unit, mut found) = (self.unit(number)?, Vec::new());
            let (mut entries, mut entry) = (unit.entries_raw(None)?, DebuggingInformationEntry::null());
            while !entries.is_empty() {
                let offset = entries.next_offset();
                let Some(abbreviation) = entries.read_abbreviation()? else { continue };
                entries.skip_attributes(abbreviation.attributes())?;
                let is_declaration = abbreviation.attributes().iter().any(|it| it.name() == dw::DW_AT_declaration);
                if abbreviation.tag() == dw::DW_TAG_subprogram && !is_declaration {
                    unit.entries_raw(Some(offset))?.read_entry(&mut entry)?;
                    let name = entry.attr_value(dw::DW_AT_name).and_then(|value| self.text(unit, value));
                    found.extend(name.filter(|name| names.contains(name.as_str())));
                }
            }
            Ok(found)
        };
        let found: gimli::Result<Vec<_>> = (0..self.units.len()).into_par_iter().map(in_unit).collect();
        Ok(found?.into_iter().flatten().collect())
    }

    /// The function whose code starts at an address.
    pub fn body_at(&self, entry: u64, code: &Code) -> gimli::Result<Option<Body>> {
        for unit in 0..self.own_units {
            if !self.in_unit(unit, &[entry].into())?.is_empty() {
                return Ok(self.bodies(unit, code)?.into_iter().find(|body| body.scopes[0].holds(entry)));
            }
        }
        Ok(None)
    }

    /// A unit's files, and its line table by address. Each row has its file's position among them.
    pub fn line_table(&self, unit: usize) -> gimli::Result<(Vec<PathBuf>, Vec<Row>)> {
        let unit = self.unit(unit)?;
        Ok((self.paths(unit), rows(&self.skeleton(unit), |number| number as usize)?))
    }
}
