//! The suffixes that compilers add to the symbols of what they make of a function, as in `parse.constprop.0`.
//!
//! Go's compiler and the runtimes add none, and their names have dots of their own, so they are not to be asked about.

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    /// All of the function, changed to take other arguments. Some of the calls go to it.
    Copy,
    /// The rest of the function, which its start may call.
    Rest,
    /// The part of a function that seldom runs. The function jumps to it, and nothing calls it.
    Cold,
    /// What runs when a C++ coroutine is resumed or destroyed.
    Resumed,
    /// A static function that optimization at link time has kept apart from its namesakes.
    Renamed,
}

const MARKS: [(&str, Mark); 19] = [
    ("constprop", Mark::Copy),
    ("isra", Mark::Copy),
    ("specialized", Mark::Copy),
    ("argprom", Mark::Copy),
    ("argelim", Mark::Copy),
    ("memprof", Mark::Copy),
    ("part", Mark::Rest),
    ("_omp_fn", Mark::Rest),
    ("omp_outlined", Mark::Rest),
    ("cold", Mark::Cold),
    ("__part", Mark::Cold),
    ("actor", Mark::Resumed),
    ("resume", Mark::Resumed),
    ("destroy", Mark::Resumed),
    ("cleanup", Mark::Resumed),
    ("__uniq", Mark::Renamed),
    ("localalias", Mark::Renamed),
    ("llvm", Mark::Renamed),
    ("lto_priv", Mark::Renamed),
];

/// The name of a function, less what a compiler adds to its copies and parts of it, which differ between builds.
pub fn without_clones<'a>(name: &'a str, file: &str) -> &'a str {
    let has_own_dots =
        [".go", ".py", ".js", ".mjs", ".cjs", ".java", ".kt", ".scala"].iter().any(|it| file.ends_with(it));
    if has_own_dots { name } else { original(name.split(" [clone ").next().unwrap_or(name)) }
}

/// The symbol without its suffixes.
pub fn original(symbol: &str) -> &str {
    marks(symbol).next().map_or(symbol, |(at, _)| &symbol[..at])
}

/// Whether a symbol was split off its function, so that its start is not that of a call.
pub fn is_part(symbol: &str) -> bool {
    marks(symbol).any(|(_, mark)| matches!(mark, Mark::Rest | Mark::Cold | Mark::Resumed))
}

pub fn is_resumed(symbol: &str) -> bool {
    marks(symbol).any(|(_, mark)| mark == Mark::Resumed)
}

/// The symbol without its suffixes, or the number that tells it from a namesake, as `step` for `step.5`.
pub fn unnumbered(symbol: &str) -> &str {
    let symbol = original(symbol);
    symbol.rsplit_once('.').filter(|(_, number)| number.parse::<u32>().is_ok()).map_or(symbol, |(name, _)| name)
}

/// The function that has a version for each kind of processor, if `symbol` is the code that picks one.
pub fn multiversioned(symbol: &str) -> Option<&str> {
    symbol.strip_suffix(".resolver")
}

/// The function that `symbol` is a vector version of, as `_ZGVbN4v_f` is of `f`.
pub fn scalar(symbol: &str) -> Option<&str> {
    // The guard of a C++ static variable has a capital there, where this has the instruction set.
    let (_, name) = symbol.strip_prefix("_ZGV")?.strip_prefix(|it: char| it.is_ascii_lowercase())?.split_once('_')?;
    Some(original(name))
}

pub fn is_cold(symbol: &str) -> bool {
    marks(symbol).any(|(_, mark)| mark == Mark::Cold)
}

/// Whether a symbol is a copy or a part, which sees only some of the calls, and not with the source's arguments.
pub fn is_changed(symbol: &str) -> bool {
    marks(symbol).any(|(_, mark)| mark != Mark::Renamed)
}

/// A symbol's suffixes, each with the position of its dot.
fn marks(symbol: &str) -> impl Iterator<Item = (usize, Mark)> {
    // Rust's symbols spell `::` as two dots.
    let dots = symbol.match_indices('.').map(|(at, _)| at).filter(|at| !symbol[..*at].ends_with('.'));
    dots.filter_map(|at| {
        let word = symbol[at + 1..].split('.').next()?;
        let (_, mark) = MARKS.iter().find(|(known, _)| *known == word)?;
        // Those are everyday names of methods too.
        (*mark != Mark::Resumed || symbol.starts_with("_Z")).then_some((at, *mark))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compilers_copies_take_the_name_of_the_original() {
        for (name, file, expected) in [
            ("work.constprop.0.isra.0", "a.c", "work"),
            ("work.cold", "", "work"),
            ("f(int) [clone .part.0]", "a.cc", "f(int)"),
            ("Stream.destroy", "", "Stream.destroy"),
            ("work.partial", "", "work.partial"),
            ("main.cold", "a.go", "main.cold"),
            ("Form.part", "a.py", "Form.part"),
        ] {
            assert_eq!(without_clones(name, file), expected);
        }
    }

    #[test]
    fn a_module_of_rust_is_no_suffix() {
        let symbol = "_ZN55_$LT$app..cold..part..S$u20$as$u20$core..ops..Drop$GT$4drop17h0123456789abcdefE";
        assert!(!is_changed(symbol) && is_cold(&format!("{symbol}.cold.1")));
        assert_eq!(original(&format!("{symbol}.llvm.42")), symbol);
    }
}
