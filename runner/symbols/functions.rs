//! The functions that ELF symbol tables list.

use std::cmp::Reverse;

use object::elf::STT_GNU_IFUNC;
use object::{Object, ObjectSymbol, SymbolKind};

use super::demangle;
use super::elf::Elf;

#[derive(Clone, Copy)]
pub struct Function<'a> {
    /// As the linker spells it, without a version.
    pub name: &'a str,
    pub address: u64,
    /// Zero where it was not stated, as is common in assembly.
    pub size: u64,
    /// The code only picks an implementation at load time.
    pub is_indirect: bool,
    pub is_old_version: bool,
    pub is_local: bool,
}

impl Function<'_> {
    pub fn contains(&self, address: u64) -> bool {
        address.checked_sub(self.address).is_some_and(|distance| distance < self.size.max(1))
    }

    pub fn demangled(&self) -> String {
        demangle::full(self.name)
    }
}

/// The functions of both symbol tables, so one may come twice.
pub fn list(elf: &Elf) -> Vec<Function<'_>> {
    let Some(file) = elf.file() else { return Vec::new() };
    let endian = file.endian();
    let versions = file.elf_section_table().versions(endian, elf.bytes()).ok().flatten();
    let is_hidden = |index| versions.as_ref().is_some_and(|table| table.version_index(endian, index).is_hidden());
    let dynamic = file.dynamic_symbols().map(|symbol| (is_hidden(symbol.index()), symbol));
    let symbols = file.symbols().map(|symbol| (false, symbol)).chain(dynamic);
    symbols
        .filter(|(_, symbol)| symbol.kind() == SymbolKind::Text && !symbol.is_undefined())
        .filter_map(|(is_hidden, symbol)| {
            let (name, has_old_suffix) = without_version(symbol.name().ok().filter(|name| !name.is_empty())?);
            Some(Function {
                name,
                address: symbol.address(),
                size: symbol.size(),
                is_indirect: symbol.elf_symbol().st_type() == STT_GNU_IFUNC,
                is_old_version: is_hidden || has_old_suffix,
                is_local: symbol.is_local(),
            })
        })
        .collect()
}

/// `.symtab` spells the default version `name@@V2`, and an old one `name@V1`.
fn without_version(symbol: &str) -> (&str, bool) {
    // A Go name may hold an `@` too, always after a dot.
    match symbol.split_once('@') {
        Some((name, version)) if !name.contains('.') => (name, !version.starts_with('@')),
        _ => (symbol, false),
    }
}

/// Finds the function that contains an address.
pub struct ByAddress(Vec<Span>);

struct Span {
    name: Box<str>,
    start: u64,
    end: u64,
    /// The highest end of this span and those before it, since a function may hold others.
    reach: u64,
}

impl ByAddress {
    /// A function with no size is taken to be its first byte, unless another contains that.
    pub fn new(mut functions: Vec<Function<'_>>) -> Self {
        functions.sort_unstable_by_key(|function| (function.address, Reverse(function.size), preference(function)));
        functions.dedup_by_key(|function| (function.address, function.size));
        let mut reach = 0;
        let spans = functions.iter().filter_map(|function| {
            if function.size == 0 && function.address < reach {
                return None;
            }
            let end = function.address.saturating_add(function.size.max(1));
            reach = reach.max(end);
            Some(Span { name: function.name.into(), start: function.address, end, reach })
        });
        Self(spans.collect())
    }

    pub fn has_start(&self, address: u64) -> bool {
        self.0.binary_search_by_key(&address, |span| span.start).is_ok()
    }

    pub fn find(&self, address: u64) -> Option<&str> {
        let before = &self.0[..self.0.partition_point(|span| span.start <= address)];
        let mut near = before.iter().rev().take_while(|span| address < span.reach);
        near.find(|span| address < span.end).map(|span| &*span.name)
    }
}

/// Of several names for one function, the least is the one that its callers write: `malloc`, not `__libc_malloc`.
fn preference<'a>(function: &Function<'a>) -> impl Ord + use<'a> {
    let Function { name, is_indirect, is_old_version, is_local, .. } = *function;
    (is_indirect, is_old_version, leading_underscores(name), is_local, name.len(), name)
}

pub fn leading_underscores(name: impl AsRef<[u8]>) -> usize {
    name.as_ref().iter().take_while(|byte| **byte == b'_').count()
}
