//! The source position and the inlined scope of each instruction of one compiled function.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gimli::{DebuggingInformationEntry, constants as dw};

use super::{DebugInfo, EntryId, Reader, Unit, number};
use crate::symbols::Code;

pub struct Body {
    pub entry: u64,
    /// The function itself, then the calls that were inlined into it, each after its parent.
    pub scopes: Vec<Scope>,
    /// By address.
    pub rows: Vec<Row>,
    /// Whether `is_statement` marks where a statement begins. LLVM sets it wherever the line changes.
    pub marks_statements: bool,
    /// The unit's files, each with the first of the numbers that it gives it.
    files: Rc<HashMap<PathBuf, usize>>,
}

#[derive(Default)]
pub struct Scope {
    /// The function whose code it is.
    pub origin: Option<EntryId>,
    /// In the order given, and some may be empty.
    pub ranges: Vec<Range<u64>>,
    pub entry: Option<u64>,
    /// Where its parent calls it.
    pub call: Position,
    pub parent: Option<usize>,
    children: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub address: u64,
    pub position: Position,
    pub is_statement: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Position {
    /// The file's number, for [`Body::file`].
    pub file: usize,
    /// 0 for code that belongs to no line.
    pub line: u64,
    pub column: u64,
}

impl Body {
    pub fn file(&self, path: &Path) -> Option<usize> {
        self.files.get(path).copied()
    }

    /// Where an instruction is in a scope's own source: code that it inlines is at the call. `None` outside the scope.
    pub fn position_in(&self, scope: usize, address: u64) -> Option<Position> {
        let scope = Some(&self.scopes[scope]).filter(|scope| scope.holds(address))?;
        let child = scope.children.iter().map(|child| &self.scopes[*child]).find(|child| child.holds(address));
        Some(child.map_or_else(|| self.position(address), |child| child.call))
    }

    /// Where an instruction is in the innermost function's source.
    pub fn position(&self, address: u64) -> Position {
        let before = &self.rows[..self.rows.partition_point(|row| row.address <= address)];
        before.last().map(|row| row.position).unwrap_or_default()
    }

    /// Of several scopes, the one that a row most likely belongs to. One for a statement with no instruction of its own
    /// can lie outside them all.
    pub fn nearest(&self, scopes: &[usize], address: u64) -> Option<usize> {
        let distance = |scope: &usize| {
            let scope = &self.scopes[*scope];
            let gap = |range: &Range<u64>| range.start.saturating_sub(address).max(address.saturating_sub(range.end));
            (
                scope.entry != Some(address),
                !scope.holds(address),
                scope.ranges.iter().map(gap).min().unwrap_or(u64::MAX),
            )
        };
        scopes.iter().rev().copied().min_by_key(distance)
    }

    /// The lines of a file that have code here.
    pub fn lines(&self, file: usize) -> impl Iterator<Item = u64> {
        let positions = self.rows.iter().map(|row| row.position).chain(self.scopes.iter().map(|scope| scope.call));
        positions.filter(move |position| position.file == file && position.line != 0).map(|position| position.line)
    }
}

impl Scope {
    pub fn holds(&self, address: u64) -> bool {
        self.ranges.iter().any(|range| range.contains(&address))
    }
}

impl<'a> DebugInfo<'a> {
    /// The functions that a unit has code for.
    pub fn bodies(&self, unit_number: usize, code: &Code) -> gimli::Result<Vec<Body>> {
        let unit = self.unit(unit_number)?;
        let mut files = HashMap::new();
        let numbered = self.paths(unit).into_iter().enumerate();
        let firsts = Vec::from_iter(numbered.map(|(number, path)| *files.entry(path).or_insert(number)));
        let files = Rc::new(files);
        let file = |number: u64| firsts.get(number as usize).copied().unwrap_or(usize::MAX);
        let rows = rows(&self.skeleton(unit), file)?;
        let producer = unit.entry(unit.header.root_offset())?.attr_value(dw::DW_AT_producer);
        let producer = producer.and_then(|value| self.text(unit, value)).unwrap_or_default();
        let marks_statements = producer.starts_with("GNU ") || producer.starts_with("Go ");

        let mut is_taken = vec![false; rows.len()];
        let body = |scopes: Vec<Scope>, is_taken: &mut [bool]| {
            let mut own = Vec::new();
            for range in &scopes[0].ranges {
                let [start, end] = [range.start, range.end].map(|at| rows.partition_point(|row| row.address < at));
                own.extend_from_slice(&rows[start..end]);
                is_taken[start..end].fill(true);
            }
            own.sort_by_key(|row| row.address);
            Body { entry: scopes[0].ranges[0].start, scopes, rows: own, marks_statements, files: Rc::clone(&files) }
        };
        let mut bodies = Vec::from_iter(self.functions(unit, file)?.into_iter().map(|it| body(it, &mut is_taken)));
        // With `-gline-tables-only`, a function that inlines nothing has lines and no entry.
        for (at, row) in rows.iter().enumerate() {
            if let Some(extent) = (!is_taken[at]).then(|| code.extent(row.address)).flatten() {
                bodies.push(body(vec![Scope { ranges: vec![extent], ..Scope::default() }], &mut is_taken));
            }
        }
        Ok(bodies)
    }

    /// The scopes of each function that has code.
    pub(super) fn functions(&self, unit: &Unit<'a>, file: impl Fn(u64) -> usize) -> gimli::Result<Vec<Vec<Scope>>> {
        let mut functions: Vec<Vec<Scope>> = Vec::new();
        // For each entry around the current one: its depth, its function and its scope.
        let mut around: Vec<(isize, usize, usize)> = Vec::new();
        let (mut entries, mut entry) = (unit.entries_raw(None)?, DebuggingInformationEntry::null());
        while !entries.is_empty() {
            let (depth, offset) = (entries.next_depth(), entries.next_offset());
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            entries.skip_attributes(abbreviation.attributes())?;
            around.truncate(around.partition_point(|(outer, ..)| *outer < depth));
            let is_function = abbreviation.tag() == dw::DW_TAG_subprogram;
            if !is_function && abbreviation.tag() != dw::DW_TAG_inlined_subroutine {
                continue;
            }
            unit.entries_raw(Some(offset))?.read_entry(&mut entry)?;
            let mut scope = self.scope(unit, &entry, &file)?;
            if is_function {
                scope.origin = scope.origin.or(Some(EntryId(unit.number, offset)));
                around.push((depth, functions.len(), 0));
                functions.push(vec![scope]);
            } else if let Some(&(_, function, parent)) = around.last() {
                let scopes = &mut functions[function];
                let own = scopes.len();
                scopes[parent].children.push(own);
                scopes.push(Scope { parent: Some(parent), ..scope });
                around.push((depth, function, own));
            }
        }
        functions.retain(|scopes| !scopes[0].ranges.is_empty());
        Ok(functions)
    }

    fn scope(
        &self,
        unit: &Unit<'a>,
        entry: &DebuggingInformationEntry<Reader<'a>>,
        file: impl Fn(u64) -> usize,
    ) -> gimli::Result<Scope> {
        let (mut listed, mut ranges) = (unit.dwarf.die_ranges(unit, entry)?, Vec::new());
        while let Some(range) = listed.next()? {
            ranges.extend(Some(range.begin..range.end).filter(|it| is_linked(it.start) && it.start <= it.end));
        }
        let [call_file, line, column] =
            [dw::DW_AT_call_file, dw::DW_AT_call_line, dw::DW_AT_call_column].map(|it| number(entry.attr_value(it)));
        Ok(Scope {
            origin: entry.attr_value(dw::DW_AT_abstract_origin).and_then(|value| self.referent(unit, value)),
            ranges,
            entry: entry.attr_value(dw::DW_AT_entry_pc).and_then(|value| unit.dwarf.attr_address(unit, value).ok()?),
            call: Position { file: file(call_file), line, column },
            ..Scope::default()
        })
    }
}

pub(super) fn rows(unit: &gimli::Unit<Reader<'_>>, file: impl Fn(u64) -> usize) -> gimli::Result<Vec<Row>> {
    let Some(program) = unit.line_program.clone() else { return Ok(Vec::new()) };
    let (mut listed, mut rows, mut sequence) = (program.rows(), Vec::new(), Vec::<Row>::new());
    while let Some((_, row)) = listed.next_row()? {
        if row.end_sequence() {
            let is_kept = sequence.first().is_some_and(|first| is_linked(first.address));
            // A row at the very end stands for no instruction, and would be taken for the next function's.
            rows.extend(sequence.drain(..).filter(|it| is_kept && it.address < row.address()));
            continue;
        }
        let column = if let gimli::ColumnType::Column(column) = row.column() { column.get() } else { 0 };
        let position = Position { file: file(row.file_index()), line: row.line().map_or(0, u64::from), column };
        sequence.push(Row { address: row.address(), position, is_statement: row.is_stmt() });
    }
    rows.sort_by_key(|row| row.address);
    Ok(rows)
}

/// What the linker discarded stays in DWARF, at address 0 or 1.
fn is_linked(address: u64) -> bool {
    address > 1
}
