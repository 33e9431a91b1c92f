//! Tells the compiler's clones of a function from those of a static function with the same name in another file.

use std::collections::{BTreeMap, BTreeSet};

use crate::format::{Warning, WarningKind};
use crate::problem::{Problem, listed};
use crate::symbols::{Code, DebugInfo, Declaration, Sections, clones};

/// Symbols such as `parse.constprop.0`, by their addresses.
type Symbols = BTreeMap<u64, String>;

/// Removes the clones of other functions than the one at `own`. The caveat names those whose origin is unknown.
pub fn keep_own(code: &Code, own: u64, copies: &mut Symbols) -> Option<Warning> {
    if !copies.values().any(|symbol| may_be_shared(symbol)) {
        return None;
    }
    let declared = declarations(code, copies.keys().copied().chain([own]).collect());
    let is_own = |address: &u64| Some(declared.get(address)?.is_same(declared.get(&own)?));
    // A symbol that was only renamed clashed with the function at `own`, so it is another function.
    copies.retain(|address, symbol| is_own(address).unwrap_or_else(|| clones::is_changed(symbol)));
    ambiguity_caveat(copies.iter().filter(|(address, _)| is_own(address).is_none()).map(|(_, symbol)| symbol))
}

/// Checks a name of which only clones are left. Fails if they come from several functions, and warns if they may.
pub fn check_one(code: &Code, binary: &str, name: &str, copies: &Symbols) -> Result<Option<Warning>, Problem> {
    let is_one_symbol = BTreeSet::from_iter(copies.values().map(|symbol| clones::unnumbered(symbol))).len() == 1;
    if copies.len() == 1 || is_one_symbol && !copies.values().any(|symbol| may_be_shared(symbol)) {
        return Ok(None);
    }
    let declared = declarations(code, copies.keys().copied().collect());
    let is_one_source = declared.values().zip(declared.values().skip(1)).all(|(a, b)| a.is_same(b));
    if is_one_symbol && is_one_source {
        if declared.len() == copies.len() {
            return Ok(None);
        }
        // One file has no symbol twice, and one function is renamed once.
        let renamed = copies.values().filter(|symbol| !clones::is_changed(symbol)).count();
        if BTreeSet::from_iter(copies.values()).len() == copies.len() && renamed <= 1 {
            return Ok(ambiguity_caveat(copies.values()));
        }
    }
    let choice = |(address, symbol): (&u64, &String)| {
        let place = declared.get(address).map(|it| format!(" of {}:{}", it.file.display(), it.line));
        format!("`{binary}:{address:#x}` for `{symbol}`{}", place.unwrap_or_default())
    };
    Err(Problem::input(format!("{binary} has copies of several functions named `{name}`"))
        .help(format!("name one by its address: {}; a glob takes them all", listed(copies.iter().map(choice)))))
}

/// C++ and Rust give no two functions one symbol, unless that marks them as private to their files.
fn may_be_shared(symbol: &str) -> bool {
    let is_static = symbol.as_bytes().windows(2).any(|pair| pair[0] == b'L' && pair[1].is_ascii_digit());
    !symbol.starts_with("_Z") && !symbol.starts_with("_R") || is_static || symbol.contains("_GLOBAL__N")
}

fn ambiguity_caveat<'a>(symbols: impl Iterator<Item = &'a String>) -> Option<Warning> {
    let names = Vec::from_iter(BTreeSet::from_iter(symbols).into_iter().map(|symbol| format!("`{symbol}`")));
    let what = format!("sees the calls of {}, which may stand for a namesake in another file", names.join(", "));
    let advice = "build with `-g`, which tells whose copy each is and does not change the code";
    (!names.is_empty()).then(|| Warning::new(WarningKind::ProbeSharesCode, what).advice(advice))
}

/// Where each function is declared. Empty where the debug information cannot be read; `inlined` warns of that.
pub fn declarations(code: &Code, addresses: BTreeSet<u64>) -> BTreeMap<u64, Declaration> {
    let sections = Sections::of(&code.elf).ok().flatten();
    sections.and_then(|sections| DebugInfo::new(&sections).ok()?.declarations_at(&addresses).ok()).unwrap_or_default()
}
