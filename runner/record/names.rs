//! Makes a file name of any text, such that Linux, macOS and Windows all take it.

use unicode_width::UnicodeWidthChar;

/// A name has at most 255 bytes, and needs room for a number and an ending.
const LONGEST: usize = 200;

pub fn escape(text: &str) -> String {
    let mut name = String::new();
    for (at, character) in text.char_indices() {
        let is_last = at + character.len_utf8() == text.len();
        let is_refused = match character {
            '%' | '/' | '\\' | ':' | '*' | '?' | '"' | '<' | '>' | '|' => true,
            // Windows drops these at the end, and `.` and `..` are taken.
            '.' | ' ' => is_last,
            // macOS ignores some characters of no width, and takes a letter and its accent for the accented letter.
            _ => character.width().unwrap_or(0) == 0 || at == 0 && is_device(text),
        };
        let piece = if is_refused {
            character.encode_utf8(&mut [0; 4]).bytes().map(|byte| format!("%{byte:02X}")).collect()
        } else {
            character.to_string()
        };
        if name.len() + piece.len() > LONGEST {
            return name + "~";
        }
        name += &piece;
    }
    if name.is_empty() { "~".to_owned() } else { name }
}

/// The same for names that a file system which ignores case takes for the same.
pub fn fold(name: &str) -> String {
    name.to_uppercase().to_lowercase()
}

/// Windows keeps these names for itself, with any extension.
fn is_device(text: &str) -> bool {
    let stem = text.split('.').next().unwrap_or(text).trim_end().to_ascii_uppercase();
    let port = stem.strip_prefix("COM").or_else(|| stem.strip_prefix("LPT"));
    let is_port = port.is_some_and(|number| number.chars().count() == 1 && number.chars().all(char::is_numeric));
    is_port || ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&stem.as_str())
}

#[cfg(test)]
mod tests {
    use super::escape;

    #[test]
    fn only_what_a_file_system_refuses_is_escaped() {
        for (text, name) in [
            ("compress/level=9", "compress%2Flevel=9"),
            ("gzip -9 <a|b> 5%", "gzip -9 %3Ca%7Cb%3E 5%25"),
            ("..", ".%2E"),
            ("v1.2 ", "v1.2%20"),
            ("nul.txt", "%6Eul.txt"),
            ("COM1", "%43OM1"),
            ("common", "common"),
            ("größe\n", "größe%0A"),
            ("e\u{301}", "e%CC%81"),
        ] {
            assert_eq!(escape(text), name);
        }
        assert_eq!(escape(&"é".repeat(300)), "é".repeat(100) + "~");
    }
}
