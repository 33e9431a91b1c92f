//! The spellings of a Rust function, which must not depend on how the binary was mangled.
//!
//! The legacy scheme gives `app::Stack<T>::push` for every instance, and v0 gives `<app::Stack<u8>>::push::<i32>`.

use super::demangle;

/// The names that stand for a symbol, from the demangled one to that with no generic arguments. `None` if it is not Rust's.
pub fn spellings(symbol: &str) -> Option<Vec<String>> {
    let demangled = demangle::rust(symbol)?;
    let instance = normalized(&demangled);
    let generic = generic(&instance);
    // v0 names a trait's own method, which it tags `Y`, after the type that it was compiled for.
    let is_provided = symbol.starts_with("_RNvY") || symbol.starts_with("_RINvY");
    let provided = generic.split_once(" as ").filter(|_| is_provided).map(|(_, rest)| rest.replacen('>', "", 1));
    let mut own_arguments = instance.match_indices('<').map(|(at, _)| at);
    let own_arguments = own_arguments.find(|at| group(&instance[*at..]).is_some_and(|(_, rest)| rest.is_empty()));
    let of_type = own_arguments.map(|at| instance[..at].to_owned());
    let mut all =
        Vec::from_iter([Some(demangled), Some(instance), of_type, provided, Some(generic)].into_iter().flatten());
    all.dedup();
    Some(all)
}

/// A name as a path, with generic arguments only where they are types and not parameters such as `T`.
pub fn normalized(name: &str) -> String {
    let is_parameter = |text: &str| match text.trim().as_bytes() {
        [b'_'] | [b'A'..=b'Z'] | [b'A'..=b'Z', b'0'..=b'9'] => true,
        other => other.starts_with(b"'"),
    };
    without_arguments(&as_path(name), |arguments| arguments.split(',').all(is_parameter))
}

/// The name that all instances of a function share. Like the legacy scheme, it does not number closures.
pub fn generic(name: &str) -> String {
    let plain = without_arguments(&as_path(name), |_| true);
    let mut parts = plain.split("{closure#");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |name, part| name + "{closure}" + part.split_once('}').map_or(part, |(_, rest)| rest))
}

/// Whether a name picks some instances of a generic function.
pub fn has_arguments(name: &str) -> bool {
    normalized(name) != without_arguments(&as_path(name), |_| true)
}

/// The function for which the compiler made a shim, such as one to call it through a pointer.
pub fn shimmed(name: &str) -> Option<&str> {
    let legacy = || name.strip_suffix(".shim}}")?.rsplit_once("{{");
    name.rsplit_once("::{shim:").or_else(legacy).map(|(function, _)| function)
}

/// What is between the bracket that `text` starts with and its partner, and what follows that.
pub fn group(text: &str) -> Option<(&str, &str)> {
    let mut depth = 0_usize;
    for (at, character) in text.char_indices() {
        match character {
            '<' | '[' => depth += 1,
            '>' if text[..at].ends_with('-') => {}
            '>' | ']' => depth = depth.checked_sub(1)?,
            _ => {}
        }
        if depth == 0 {
            return (at > 0).then(|| (&text[1..at], &text[at + 1..]));
        }
    }
    None
}

/// Writes `<Type>::method` and `module::<impl Type>::method` as `Type::method`, and `f::<u8>` as `f<u8>`.
fn as_path(name: &str) -> String {
    let qualified = name.find("::<impl ").map_or(name, |at| &name[at + 2..]);
    let path = match group(qualified).filter(|_| qualified.starts_with('<')) {
        Some((owner, rest)) => match owner.strip_prefix("impl ").map(|it| it.split_once(" for ").ok_or(it)) {
            Some(Ok((implemented, owner))) => format!("<{owner} as {implemented}>{rest}"),
            Some(Err(owner)) => format!("{owner}{rest}"),
            None if owner.contains(" as ") => qualified.to_owned(),
            None => format!("{owner}{rest}"),
        },
        None => name.to_owned(),
    };
    // A scenario would take double braces for a template.
    path.replace("::<", "<").replace("{{closure}}", "{closure}")
}

fn without_arguments(mut name: &str, is_dropped: impl Fn(&str) -> bool) -> String {
    let mut kept = String::new();
    while let Some(at) = name.find('<') {
        kept += &name[..at];
        let follows_name = kept.ends_with(|it: char| it.is_alphanumeric() || it == '_');
        name = match group(&name[at..]).filter(|(arguments, _)| follows_name && is_dropped(arguments)) {
            Some((_, rest)) => rest,
            None => {
                kept.push('<');
                &name[at + 1..]
            }
        };
    }
    kept + name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_manglings_have_one_generic_name() {
        for (legacy, v0, expected) in [
            ("app::Stack<T>::push", "<app::Stack<alloc::vec::Vec<u8>>>::push::<[u8; 2]>", "app::Stack::push"),
            ("app::run", "app::run::<fn() -> u8>", "app::run"),
            ("app::far::<impl app::Stack<u8>>::top", "<app::Stack<u8>>::top", "app::Stack::top"),
            (
                "app::far::<impl app::Job for app::Stack<T>>::go",
                "<app::Stack<u8> as app::Job>::go",
                "<app::Stack as app::Job>::go",
            ),
            ("app::run::{{closure}}", "app::run::<u8>::{closure#12}", "app::run::{closure}"),
        ] {
            assert_eq!([generic(legacy), generic(v0)], [expected; 2]);
        }
    }

    #[test]
    fn brackets_that_do_not_pair_are_left_as_they_are() {
        for name in ["app::run<*", "<", ">", "<é", "a<b>>", "[", ""] {
            assert_eq!(normalized(name), name);
        }
    }
}
