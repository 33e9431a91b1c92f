//! C++ and Rust names as their source spells them.

use cpp_demangle::{DemangleOptions, Symbol};

/// With C++'s parameters, and without Rust's hash. Any other name stays as it is.
pub fn full(symbol: &str) -> String {
    rust(symbol).or_else(|| cpp(symbol, DemangleOptions::new())).unwrap_or_else(|| symbol.to_owned())
}

/// Without C++'s parameters, return type and ABI tags, as one names a function in passing.
pub fn short(symbol: &str) -> Option<String> {
    rust(symbol).or_else(|| Some(without_tags(&cpp(symbol, DemangleOptions::new().no_params().no_return_type())?)))
}

/// A compiler adds `[abi:cxx11]` to the name of each function that returns a `std::string`.
pub fn without_tags(name: &str) -> String {
    let mut parts = name.split("[abi:");
    let first = parts.next();
    first.into_iter().chain(parts.map(|part| part.split_once(']').map_or(part, |(_, rest)| rest))).collect()
}

/// `None` unless the symbol is Rust's.
pub fn rust(symbol: &str) -> Option<String> {
    // A C++ name can be a valid Rust one, but does not end in a hash.
    let has_hash = || symbol.rsplit_once("17h").is_some_and(|(_, hash)| hash.as_bytes().get(16) == Some(&b'E'));
    if !(symbol.starts_with("_R") || symbol.starts_with("_ZN") && has_hash()) {
        return None;
    }
    Some(format!("{:#}", rustc_demangle::try_demangle(symbol).ok()?))
}

fn cpp(symbol: &str, options: DemangleOptions) -> Option<String> {
    // Without the prefix, a C function `f` would be read as the type `float`.
    if !symbol.starts_with("_Z") {
        return None;
    }
    Symbol::new(symbol).ok()?.demangle_with_options(&options).ok()
}
