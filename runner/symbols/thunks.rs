//! The symbols of C++ and Rust whose code passes a call on to the function that the source defines.

use super::{clones, demangle, rust};

/// The symbol that a thunk calls once it has adjusted `this`, as `_ZN1D1gEv` for `_ZThn16_N1D1gEv`.
pub fn target(symbol: &str) -> Option<String> {
    fn after_offset(text: &str) -> Option<&str> {
        let numbers = match text.bytes().next()? {
            b'h' => 1,
            b'v' => 2,
            _ => return None,
        };
        text.splitn(numbers + 1, '_').nth(numbers)
    }
    let rest = symbol.strip_prefix("_ZT")?;
    // A covariant thunk adjusts the result too.
    let rest = rest.strip_prefix('c').map_or(Some(rest), after_offset)?;
    Some(format!("_Z{}", after_offset(rest)?))
}

/// The name, with C++'s parameters, of the source's function that a symbol is code for.
pub fn source_name(symbol: &str) -> String {
    of_source(symbol, demangle::full)
}

/// The same without the parameters.
pub fn short_source_name(symbol: &str) -> String {
    of_source(symbol, |symbol| demangle::short(symbol).unwrap_or_else(|| symbol.to_owned()))
}

fn of_source(symbol: &str, demangled: fn(&str) -> String) -> String {
    let symbol = clones::original(symbol);
    let name = demangled(target(symbol).as_deref().unwrap_or(symbol));
    rust::shimmed(&name).map(str::to_owned).unwrap_or(name)
}

/// Whether a symbol's code only leads to that of its function, unless the optimizer has inlined that.
pub fn is_forwarder(symbol: &str) -> bool {
    let is_shim = || demangle::rust(symbol).is_some_and(|name| rust::shimmed(&name).is_some());
    target(symbol).is_some() || destructor(symbol) == Some(Destructor::Deleting) || is_shim()
}

/// The variants that the ABI has of a destructor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destructor {
    Deleting,
    /// Destroys the virtual bases too. LLVM's calls the base variant, and gcc's repeats its code.
    Complete,
    Base,
}

pub fn destructor(symbol: &str) -> Option<Destructor> {
    let symbol = clones::original(symbol).strip_suffix("Ev")?;
    // ABI tags may follow the variant.
    let is_variant = |rest: &&[u8]| matches!(rest, [b'D', b'0'..=b'4'] | [b'D', b'0'..=b'4', b'B', b'1'..=b'9', ..]);
    let variant = (0..symbol.len()).rev().map(|at| &symbol.as_bytes()[at..]).find(is_variant)?;
    demangle::short(&format!("{symbol}Ev"))?.rsplit_once("::~").filter(|(_, class)| !class.contains("::"))?;
    Some(match variant[1] {
        b'0' => Destructor::Deleting,
        b'1' => Destructor::Complete,
        _ => Destructor::Base,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thunks_and_destructors_are_told_by_their_symbols() {
        for (symbol, forwards, name) in [
            ("_ZThn16_N1D1gEv", true, "D::g()"),
            ("_ZTv0_n24_N1V1fEv", true, "V::f()"),
            ("_ZTchn16_h16_N1D2clEv.cold", true, "D::cl()"),
            ("_ZN1DD0B8ne180100Ev", true, "D::~D[abi:ne180100]()"),
            ("_ZN1DD2Ev", false, "D::~D()"),
            ("_ZN4Leds2D0Ev", false, "Leds::D0()"),
            ("_ZTh", false, "_ZTh"),
        ] {
            assert_eq!(
                (is_forwarder(symbol), demangle::without_tags(&source_name(symbol))),
                (forwards, demangle::without_tags(name))
            );
        }
    }
}
