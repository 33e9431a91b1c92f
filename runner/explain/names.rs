//! A function's name as its author would say it, which stays the same when a compiler or a signature changes.

use std::sync::LazyLock;

use regex::Regex;

use crate::symbols::clones::without_clones;

/// What Rust, Go, Python and Java add to a function's name to name its closures, and Go to name its instances.
static CLOSURE: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"(^|::)\{\{?closure.*",
        r"\.(func|gowrap|deferwrap)\d+(\..*)?$",
        r"\.<locals>\.<.*",
        r"\[\.\.\.\]",
        r"\blambda\$|\$\d+$",
    ];
    Regex::new(&patterns.join("|")).expect("the pattern is valid")
});

/// A closure has the name of the function that it is written in. It is empty for one that does not say which.
pub fn plain(function: &str, file: &str) -> String {
    let name = without_clones(function, file).replace("(anonymous namespace)::", "");
    let has_parameters = name.trim_end_matches(['&', ' ']).trim_end_matches(" const").ends_with(')');
    match &*name {
        "operator()" => String::new(),
        _ if has_parameters && !name.starts_with('(') => without_signature(without_decltype(&name)),
        _ => CLOSURE.replace_all(&name, "").into_owned(),
    }
}

/// A library's function by the name that the user calls it by.
pub fn as_called(name: &str) -> &str {
    let name = name.split('@').next().unwrap_or(name).trim_start_matches("__GI_").trim_start_matches("__libc_");
    if name.contains("::") { name } else { name.trim_start_matches('_').trim_end_matches("_chk") }
}

/// A C++ name without a return type such as `decltype(auto)`, whose parentheses would pass for the parameters.
fn without_decltype(name: &str) -> &str {
    let Some(rest) = name.strip_prefix("decltype(").or(name.strip_prefix("decltype (")) else { return name };
    let mut depth = 1;
    let closes = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0
    };
    rest.split_once(closes).map_or(name, |(_, after)| after)
}

/// A C++ name without its return type, template arguments and parameters.
fn without_signature(name: &str) -> String {
    let (mut kept, mut depth) = (String::new(), 0);
    for (at, c) in name.char_indices() {
        if depth == 0 && (kept == "operator" || kept.ends_with("::operator")) && !c.is_alphanumeric() && c != '_' {
            // Its symbol may have any of the brackets.
            let end = name[at + c.len_utf8()..].find('(').map_or(name.len(), |end| at + c.len_utf8() + end);
            return kept + name[at..end].split(" <").next().unwrap_or_default();
        }
        match c {
            '(' if depth == 0 => break,
            ' ' if depth == 0 => kept.clear(),
            '<' | '[' => depth += 1,
            '>' | ']' => depth -= 1,
            _ if depth == 0 => kept.push(c),
            _ => {}
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signatures_and_closures_are_left_out() {
        for (name, expected) in [
            ("Store::save[abi:cxx11](std::string const&) const", "Store::save"),
            ("std::pair<int, int> (anonymous namespace)::split<char, 2>(char*) [clone .isra.0]", "split"),
            ("run(int)::{lambda(int)#1}::operator()(int) const", "run"),
            ("decltype(auto) crunch<long>(long)", "crunch"),
            ("decltype (({parm#1}.size)()) app::length<Key>(Key const&)", "app::length"),
            ("Key::operator<(Key const&) const", "Key::operator<"),
            ("Less::operator()(int, int)", "Less::operator()"),
            ("operator new(unsigned long)", "operator new"),
            ("operators(int)", "operators"),
            ("app::run::{{closure}}::{{closure}}", "app::run"),
            ("{closure#0}", ""),
            ("main.(*Cart).Add.func1.2", "main.(*Cart).Add"),
            ("main.Map[...]", "main.Map"),
            ("load.<locals>.<genexpr>", "load"),
            ("load.<locals>.inner", "load.<locals>.inner"),
        ] {
            assert_eq!(plain(name, ""), expected);
        }
    }

    #[test]
    fn the_aliases_of_libc_are_left_out() {
        let names = ["__GI___libc_malloc", "__sprintf_chk", "fsync@plt", "__gnu_cxx::new_allocator"];
        assert_eq!(names.map(as_called), ["malloc", "sprintf", "fsync", "__gnu_cxx::new_allocator"]);
    }
}
