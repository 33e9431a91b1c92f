//! Writes text so that a POSIX shell reads it back unchanged.

use std::borrow::Cow;

/// As one word.
pub fn quote(word: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_alphanumeric() || "_-./:=,+@%".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) { word.into() } else { format!("'{}'", in_single(word)).into() }
}

/// For between single quotes.
pub fn in_single(text: &str) -> String {
    text.replace('\'', r"'\''")
}

/// For between double quotes.
pub fn in_double(text: &str) -> String {
    text.chars().flat_map(|c| SPECIAL_IN_DOUBLE.contains(c).then_some('\\').into_iter().chain([c])).collect()
}

/// What a backslash escapes between double quotes.
pub const SPECIAL_IN_DOUBLE: &str = "$`\"\\";
