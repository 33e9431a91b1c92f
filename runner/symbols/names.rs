//! From a function's name to its place in the file.

use std::collections::BTreeMap;

use object::{Object, ObjectSymbol, SymbolKind};

use super::elf::Elf;
use super::functions::{self, Function};
use super::{clones, debug_file, demangle, go, rust};
use crate::problem::{Problem, closest};

impl Elf {
    /// Where in the file a function starts. It is named by its symbol, as C++, Rust or Go source would name it, or by
    /// its address in hex. The name may come from a separate debug file; the offset is always in this one.
    pub fn function_offset(&self, function: &str) -> Result<u64, Problem> {
        let binary = &self.name;
        let debug_file = debug_file::for_symbols(self);
        let mut functions: Vec<_> = [self].into_iter().chain(&debug_file).flat_map(functions::list).collect();
        let address = function.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let mut matches = select(&functions, function, address);
        let go = go::usable_header(self);
        if let (true, Some(header)) = (matches.is_empty(), &go) {
            functions.extend(go::Table::new(self, header).functions());
            matches = select(&functions, function, address);
        }
        if address.is_none() && matches.iter().any(|found| found.is_indirect) {
            return Err(Problem::input(format!("`{function}` in {binary} only picks an implementation at load time"))
                .help("probe the implementation, or a caller"));
        }
        let places: BTreeMap<u64, &str> = matches.iter().map(|found| (found.address, found.name)).collect();
        match Vec::from_iter(places).as_slice() {
            [(only, _)] => self.offset_of(*only).ok_or_else(|| {
                Problem::input(format!("{binary} names `{function}` but does not hold its code"))
                    .help("probe the program itself, not its debug file")
            }),
            [] if address.is_some() => Err(Problem::input(format!("no function of {binary} starts at {function}"))
                .help("a probe inside an instruction would corrupt the program; take an address from `nm`")),
            [] => Err(self.no_such_function(function, &functions, debug_file.is_some() || go.is_some())),
            several => Err(self.ambiguous(function, several)),
        }
    }

    fn ambiguous(&self, function: &str, places: &[(u64, &str)]) -> Problem {
        const MOST_LISTED: usize = 20;
        let binary = &self.name;
        let choice = |(address, symbol): &(u64, &str)| match demangle::full(symbol) {
            name if name == function => format!("`{binary}:{address:#x}`"),
            // A virtual destructor has a second symbol, for `delete`.
            name if name.contains("::~") && symbol.ends_with("D0Ev") => {
                format!("`{binary}:{address:#x}` for `delete` with `{name}`")
            }
            name => format!("`{binary}:{address:#x}` for `{name}`"),
        };
        let choices: Vec<String> = places.iter().take(MOST_LISTED).map(choice).collect();
        let more = if places.len() > MOST_LISTED { ", …" } else { "" };
        Problem::input(format!("{binary} has {} functions named `{function}`", places.len()))
            .help(format!("name one by its address: {}{more}; a glob takes them all", choices.join(", ")))
    }

    fn no_such_function(&self, function: &str, functions: &[Function<'_>], has_other_names: bool) -> Problem {
        let is_import = self.file().is_some_and(|file| {
            file.dynamic_symbols().filter_map(|symbol| symbol.name().ok()).any(|symbol| is_spelled(symbol, function))
        });
        let is_label = self.file().is_some_and(|file| {
            file.symbols().any(|it| it.kind() == SymbolKind::Unknown && !it.is_undefined() && it.name() == Ok(function))
        });
        let spelling = |symbol: &str| match demangle::rust(symbol) {
            Some(name) => rust::normalized(&name),
            None => demangle::short(symbol).unwrap_or_else(|| symbol.to_owned()),
        };
        let spellings = Vec::from_iter(functions.iter().map(|found| spelling(found.name)));
        let is_in_scope = |name: &&String| name.strip_suffix(function).is_some_and(|scope| scope.ends_with([':', '.']));
        // Rust names a trait's method `<Type as Trait>::method`.
        let is_of_trait = |name: &&String| {
            let (owner, method) = function.rsplit_once("::").unwrap_or_default();
            name.starts_with(&format!("<{owner} as ")) && name.ends_with(&format!(">::{method}"))
        };
        let is_go = self.is_go();
        let generic = |name: &str| if is_go { go::names::generic(name) } else { rust::generic(name) };
        let whole = generic(function);
        let instance = functions.iter().zip(&spellings).find_map(|(found, name)| {
            let is_cpp = !is_go && demangle::rust(found.name).is_none();
            let is_instance =
                if is_cpp { name.strip_prefix(function)?.starts_with('<') } else { generic(name) == whole };
            is_instance.then(|| (name, if is_cpp { format!("{function}<*") } else { whole.clone() }))
        });
        let closure = format!("{function}::{{closure}}");
        let is_rust = functions.iter().any(|found| demangle::rust(found.name).is_some());
        let is_copy = |symbol: &&str| symbol.split_once('.').is_some_and(|(name, _)| is_spelled(name, function));
        let help = if is_import {
            "it comes from a library; probe it there, as in `libc.so.6:malloc`".to_owned()
        } else if is_label {
            format!("that label may be data; if it is a function, give it `.type {function}, @function`")
        } else if let Some(copy) = functions.iter().map(|found| found.name).find(|name| !is_go && is_copy(name)) {
            format!("the optimizer left only a changed copy of it, `{copy}`")
        } else if let Some((name, all)) = instance {
            format!("name one instance, such as `{name}`, or all of them as `{all}`")
        } else if is_rust && !select(functions, &closure, None).is_empty() {
            format!("it was inlined; if it is an `async fn`, `{closure}` is what runs each time that it is polled")
        } else if let Some(name) = (spellings.iter().find(|it| is_in_scope(it) || is_of_trait(it)).map(String::as_str))
            .or_else(|| closest(function, spellings.iter().map(String::as_str)))
        {
            format!("did you mean `{name}`?")
        } else if !self.has_section(".symtab") && !has_other_names {
            "the file is stripped, so only the functions that it exports have names".to_owned()
        } else if is_rust {
            "name it as `nm -C` does; rustc leaves no name for a function that it merged with an identical one, nor \
             without `-g` for one that is always inlined"
                .to_owned()
        } else {
            "name it as `nm -C` does; a function that is always inlined is found only with `-g`".to_owned()
        };
        Problem::input(format!("{} has no function `{function}`", self.name)).help(help)
    }
}

pub(super) fn select<'a>(functions: &[Function<'a>], name: &str, address: Option<u64>) -> Vec<Function<'a>> {
    let is_exact = |function: &Function<'_>| function.name == name || Some(function.address) == address;
    let mut matches: Vec<_> = functions.iter().copied().filter(is_exact).collect();
    if matches.is_empty() && address.is_none() {
        // Demangling all of a large program takes seconds.
        let word = plain_word(name).unwrap_or_default();
        matches.extend(functions.iter().filter(|it| it.name.contains(word) && is_spelled(it.name, name)));
    }
    // New programs link to a symbol's default version.
    let has_current = matches.iter().any(|found| !found.is_old_version);
    matches.retain(|found| found.is_old_version != has_current);
    matches
}

/// A part of a name that mangling leaves as it is. It does shorten operators, and some of the standard library's types.
pub(super) fn plain_word(name: &str) -> Option<&str> {
    let word = name.split(['(', '<', '[']).next()?.rsplit([':', ' ']).next()?;
    let is_plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    (is_plain && !name.contains("operator") && !name.contains("std::")).then_some(word)
}

/// Whether `name` is how source code spells a symbol, with its parameters or without.
pub(super) fn is_spelled(symbol: &str, name: &str) -> bool {
    let plain = |spelling: &str| demangle::without_tags(spelling).replace(' ', "");
    let same = |spelling: String| plain(&spelling) == plain(name);
    let is_demangled = || match rust::spellings(symbol) {
        Some(spellings) => {
            let path = plain(&rust::normalized(name));
            spellings.into_iter().any(|spelling| plain(&spelling) == path || same(spelling))
        }
        None => demangle::short(symbol).is_some_and(|short| same(short) || same(demangle::full(symbol))),
    };
    symbol == name || go::names::is_instance(symbol, name) || !clones::is_changed(symbol) && is_demangled()
}
