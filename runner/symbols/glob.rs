//! Patterns for the names of functions.

use wildmatch::WildMatch;

use super::{demangle, rust};

/// What follows a function's name in the names of the closures and lambdas within it.
const NESTED: [&str; 6] = [".func", ".gowrap", ".deferwrap", "::{", "::$_", "("];
/// Go compiles the body of a loop over a function as a function, with this in its name.
const LOOP_BODY: &str = "-range";

pub struct Glob {
    /// As it was written, and as a Rust path.
    patterns: [WildMatch; 2],
    /// For `put<*` or `Map[*`, the function whose instances it takes.
    generic: Option<String>,
    takes_loop_bodies: bool,
}

impl Glob {
    pub fn new(pattern: &str) -> Self {
        let path = rust::normalized(pattern);
        Self {
            patterns: [pattern, &path].map(|it| WildMatch::new(&with_literal_star(it))),
            generic: path.strip_suffix("<*").or_else(|| path.strip_suffix("[*")).map(str::to_owned),
            takes_loop_bodies: pattern.contains(LOOP_BODY),
        }
    }

    /// Whether any spelling of a symbol matches. C++'s are without parameters.
    pub fn matches(&self, symbol: &str) -> bool {
        let (spellings, is_rust) = match rust::spellings(symbol) {
            Some(spellings) => (spellings, true),
            None => (vec![demangle::short(symbol).unwrap_or_else(|| symbol.to_owned())], false),
        };
        let is_match = |name: &String| {
            let text = with_literal_star(name);
            // Rust's legacy mangling shows no arguments.
            self.patterns[..=usize::from(is_rust)].iter().any(|pattern| pattern.matches(&text))
                || is_rust && self.generic.as_ref() == Some(name)
        };
        spellings.iter().any(is_match) && !spellings.iter().any(|name| self.is_only_part(name))
    }

    /// Whether a name is that of code within a function that was asked for.
    fn is_only_part(&self, name: &str) -> bool {
        let arguments = self.generic.as_ref().and_then(|generic| rust::group(name.strip_prefix(generic)?));
        let is_numbered = |(_, rest): (&str, &str)| rest.bytes().all(|byte| byte.is_ascii_digit());
        arguments.is_some_and(|(_, rest)| NESTED.iter().any(|start| rest.starts_with(start)))
            || !self.takes_loop_bodies && name.rsplit_once(LOOP_BODY).is_some_and(is_numbered)
    }
}

/// The star in Go's `(*T).Method` is part of the name.
fn with_literal_star(text: &str) -> String {
    text.replace("(*", "(\0")
}
