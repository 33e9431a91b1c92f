//! Reads a program's source, for what the optimizer has left no trace of in the binary.

use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::text;

const LARGEST: u64 = 16 << 20;

/// A file of C, C++ or Rust, with spaces in place of its comments and strings.
pub fn read(path: &Path) -> Option<String> {
    static NO_CODE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"//.*|/\*(?s:.*?)\*/|"(?s:\\.|[^"\\])*"|'(?:\\.|[^'\\])'"#).expect("the pattern is valid")
    });
    // Reading a pipe would wait for a writer.
    let text = path.is_file().then(|| text::read(path, LARGEST).ok())??;
    let blank = |found: &Captures<'_>| String::from_iter(found[0].chars().map(|it| if it == '\n' { it } else { ' ' }));
    Some(NO_CODE.replace_all(&text, blank).into_owned())
}

/// Where the function ends whose parameters `text` starts with. `None` if it has no body, as in a declaration.
pub fn body_end(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'(' | b'[' | b'{' => depth += 1,
            b'}' if depth == 1 => return Some(at),
            b')' | b']' | b'}' => depth = depth.checked_sub(1)?,
            b';' if depth == 0 => return None,
            _ => {}
        }
    }
    None
}
