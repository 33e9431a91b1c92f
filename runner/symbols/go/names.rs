//! How Go names generics, methods and closures.
//!
//! It compiles a generic once for each shape of its type arguments, as `main.Keep[go.shape.int]`. A name with the types
//! themselves, `main.Keep[int]`, is a wrapper for calls through a value. Go 1.18 to 1.20 write `[...]` in their tables.

const SHAPE: &str = "go.shape.";

/// A name without its type arguments.
pub fn generic(name: &str) -> String {
    split(name).map_or_else(|| name.to_owned(), |(before, _, after)| format!("{before}{after}"))
}

/// Whether a name has type arguments that are types, and not shapes.
pub fn has_types(name: &str) -> bool {
    split(name).is_some_and(|(_, arguments, _)| arguments != "..." && !arguments.starts_with(SHAPE))
}

/// Whether `symbol` is an instance that `name` asks for: any if that has no arguments, or else the one of their shape.
/// The name does not tell the shape of a type that the program declares.
pub fn is_instance(symbol: &str, name: &str) -> bool {
    let Some((_, shapes, _)) = split(symbol).filter(|_| generic(symbol) == generic(name)) else { return false };
    let Some((_, types, _)) = split(name).filter(|(_, types, _)| *types != "...") else { return true };
    let has_shape = |(shape, argument): (&str, &str)| {
        let Some(shape) = shape.strip_prefix(SHAPE) else { return false };
        // Before Go 1.20, the argument's position follows.
        let shape = shape.rsplit_once('_').filter(|(_, at)| at.parse::<u8>().is_ok()).map_or(shape, |(shape, _)| shape);
        match argument.trim().trim_start_matches(SHAPE) {
            "byte" => shape == "uint8",
            "rune" => shape == "int32",
            "any" => shape == "interface {}",
            argument => shape == argument || shape == "*uint8" && argument.starts_with('*'),
        }
    };
    shapes.split(',').count() == types.split(',').count() && shapes.split(',').zip(types.split(',')).all(has_shape)
}

/// The last word of a function's name, which it shares with its wrappers.
pub fn identifier(name: &str) -> String {
    generic(name).trim_end_matches(".abi0").rsplit('.').next().unwrap_or_default().to_owned()
}

/// Whether two names are of one function, or of one method with either kind of receiver.
pub fn is_same_function(a: &str, b: &str) -> bool {
    let plain = |name| generic(name).trim_end_matches(".abi0").replace(['(', '*', ')'], "");
    plain(a) == plain(b)
}

/// The function that holds a closure, as `main.main` for `main.main.func1`.
pub fn enclosing(name: &str) -> Option<&str> {
    let (outer, number) = name.rsplit_once(".func")?;
    number.parse::<u32>().is_ok().then_some(outer)
}

fn split(name: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = name.split_once('[')?;
    let (arguments, after) = rest.rsplit_once(']')?;
    Some((before, arguments, after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_types_stands_for_their_shape() {
        for (symbol, name, expected) in [
            ("main.(*Box[go.shape.[]int]).Put", "main.(*Box).Put", true),
            ("main.Keep[go.shape.int]", "main.Keep[...]", true),
            ("main.Map[go.shape.int_0,go.shape.*uint8_1]", "main.Map[int, *main.Node]", true),
            ("main.Keep[go.shape.int]", "main.Keep[int64]", false),
            ("main.Keep[go.shape.int].func1", "main.Keep", false),
            ("main.Keep[...]", "main.Keep[int]", false),
        ] {
            assert_eq!(is_instance(symbol, name), expected, "{symbol}, {name}");
        }
    }
}
