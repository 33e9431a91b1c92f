//! The several symbols that a compiler makes of one function of the source.

use std::collections::{BTreeMap, BTreeSet};

use super::code::Code;
use super::functions::Function;
use super::{clones, demangle, go, names, rust, thunks};

/// Symbols, by their addresses.
type Symbols = BTreeMap<u64, String>;

impl Code {
    /// All that a name selects, if that is one function: the variants of a constructor or destructor, the instances of
    /// a generic in Rust or Go, or Go's entries for its two calling conventions. Otherwise it is empty.
    pub fn variants(&self, name: &str) -> Symbols {
        let mut selected = names::select(&Vec::from_iter(self.functions()), name, None);
        selected.retain(|it| !it.is_indirect && self.elf.offset_of(it.address).is_some());
        // The first name of an address is from the symbol table, and Go's own table may have shortened it.
        let found = Symbols::from_iter(selected.iter().rev().map(|it| (it.address, it.name.to_owned())));
        let distinct = |name: fn(&str) -> Option<String>| BTreeSet::from_iter(found.values().map(|it| name(it)));
        let is_one = |names: BTreeSet<Option<String>>| names.len() == 1 && !names.contains(&None);
        let is_go = found.keys().all(|address| self.go_source(*address).is_some());
        // Closures have no names to tell them apart.
        let is_rust = !name.contains("{closure}") && is_one(distinct(|it| rust::spellings(it)?.pop()));
        // Static functions of different files have the same symbol.
        let is_cpp = is_one(distinct(|it| demangle::rust(it).is_none().then(|| demangle::full(it))))
            && distinct(|it| Some(clones::original(it).to_owned())).len() == found.len()
            && found.values().all(|symbol| !symbol.contains('.'));
        if is_go || is_rust || is_cpp { found } else { Symbols::new() }
    }

    /// The C++ thunks that lead to the functions at some addresses.
    pub fn thunks_of(&self, addresses: &BTreeSet<u64>) -> Symbols {
        let symbols = BTreeSet::from_iter(self.names_among(addresses).map(|(_, symbol)| clones::original(symbol)));
        let is_thunk = |it: &Function<'_>| thunks::target(it.name).is_some_and(|target| symbols.contains(&*target));
        self.functions().filter(is_thunk).map(|it| (it.address, it.name.to_owned())).collect()
    }

    /// The copies of the Go closure at an address, which each place that inlines the function around it may get.
    pub fn go_closure_copies(&self, address: u64) -> Symbols {
        let closure = |address| {
            let frame = self.go_frames(address).pop()?;
            Some((go::names::generic(go::names::enclosing(&frame.function)?), frame.file, frame.line))
        };
        let Some((outer, file, line)) = closure(address) else { return Symbols::new() };
        let is_nested =
            |a: &str, b: &str| a.strip_prefix(b).is_some_and(|rest| rest.is_empty() || rest.starts_with(".func"));
        let is_copy = |it: &Function<'_>| {
            closure(it.address).is_some_and(|(other, other_file, other_line)| {
                (&other_file, other_line) == (&file, line) && !is_nested(&outer, &other) && !is_nested(&other, &outer)
            })
        };
        let all = self.go_table().into_iter().flat_map(go::Table::functions);
        all.filter(|it| it.name.contains(".func") && is_copy(it)).map(|it| (it.address, it.name.to_owned())).collect()
    }

    /// The code that Go's compiler generated to pass calls on.
    pub fn go_wrappers(&self) -> go::Wrappers<'_> {
        self.go_table().map(go::Table::wrappers).unwrap_or_default()
    }

    /// The symbols of what runs when a C++ coroutine is resumed.
    pub fn coroutines(&self) -> Vec<&str> {
        // That of an `extern "C"` one has no mangled name to know it by.
        let is_body = |symbol: &&str| clones::is_resumed(symbol) || symbol.ends_with(".resume");
        self.functions().map(|it| it.name).filter(is_body).collect()
    }

    /// The start and the size of each function.
    pub fn sizes(&self) -> impl Iterator<Item = (u64, u64)> {
        self.functions().map(|it| (it.address, it.size))
    }
}
