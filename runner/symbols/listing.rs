//! Every function of a binary, under a name that finds it again.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;

use super::elf::Elf;
use super::functions::{self, Function};
use super::{clones, debug_file, demangle, go};

pub struct Named {
    /// The shortest spelling that means only this function. Where there is none, it is the address in hex.
    pub spelling: String,
    /// Demangled, with C++'s parameters.
    pub name: String,
    pub symbol: String,
    pub address: u64,
    pub size: u64,
    pub is_indirect: bool,
}

impl Elf {
    /// The functions whose code is in this file, sorted by name. One with several names comes under each.
    pub fn named_functions(&self) -> Vec<Named> {
        let debug_file = debug_file::for_symbols(self);
        let mut all: Vec<Function<'_>> = [self].into_iter().chain(&debug_file).flat_map(functions::list).collect();
        let go = go::usable_header(self);
        if let Some(header) = &go {
            let known: HashSet<u64> = all.iter().map(|function| function.address).collect();
            all.extend(go::Table::new(self, header).functions().filter(|it| !known.contains(&it.address)));
        }
        // New programs link to a symbol's default version.
        let current: HashSet<&str> = all.iter().filter(|it| !it.is_old_version).map(|it| it.name).collect();
        all.retain(|it| !it.is_old_version || !current.contains(it.name));
        // A cold part is entered by a jump from the middle of its function, and is never called.
        all.retain(|it| self.offset_of(it.address).is_some() && (go.is_some() || !clones::is_cold(it.name)));
        all.sort_unstable_by_key(|function| (function.name, function.address));
        all.dedup_by_key(|function| (function.name, function.address));

        let spellings: Vec<Vec<String>> = all.par_iter().map(|function| spellings(function.name)).collect();
        // Each spelling's address, or none if it has several.
        let mut meanings: HashMap<&str, Option<u64>> = HashMap::new();
        for (function, own) in all.iter().zip(&spellings) {
            for spelling in own {
                let meaning = meanings.entry(spelling).or_insert(Some(function.address));
                *meaning = meaning.filter(|address| *address == function.address);
            }
        }
        let named = all.iter().zip(&spellings).map(|(function, own)| {
            let unique = own.iter().find(|spelling| meanings[spelling.as_str()].is_some());
            Named {
                spelling: unique.cloned().unwrap_or_else(|| format!("{:#x}", function.address)),
                name: own.get(1).map_or_else(|| function.demangled(), String::clone),
                symbol: function.name.to_owned(),
                address: function.address,
                size: function.size,
                is_indirect: function.is_indirect,
            }
        });
        let mut named: Vec<Named> = named.collect();
        named.sort_by(|a, b| (&a.name, a.address).cmp(&(&b.name, b.address)));
        // C++ has two symbols for most constructors.
        named.dedup_by(|a, b| (&a.name, a.address) == (&b.name, b.address));
        named
    }
}

/// The short and the full name and the symbol, or only the symbol where no other name finds it.
fn spellings(symbol: &str) -> Vec<String> {
    match demangle::short(symbol).filter(|_| !clones::is_changed(symbol)) {
        // A scenario would take double braces for a template.
        Some(short) => vec![short.replace("{{closure}}", "{closure}"), demangle::full(symbol), symbol.to_owned()],
        None => vec![symbol.to_owned()],
    }
}
