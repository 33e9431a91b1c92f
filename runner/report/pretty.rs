//! Indents JSON without parsing it into a tree, which for a large record would take many times its size.

use std::io::{self, Write};

use jsonformat::Indentation;

/// Indents valid JSON by two spaces, and keeps each number's text. Gives `None` if that would pass `limit` bytes.
pub fn indent(json: &str, limit: usize) -> Option<String> {
    let mut text = Bounded { bytes: Vec::with_capacity(json.len()), limit };
    jsonformat::format_reader_writer(json.as_bytes(), &mut text, Indentation::TwoSpace).ok()?;
    // JSON lets these control characters stand as they are in a string, and terminals obey them.
    let controls = regex::Regex::new(r"[\x7f-\x9f]").expect("the pattern is valid");
    let escape =
        |found: &regex::Captures<'_>| String::from_iter(found[0].chars().map(|c| format!("\\u{:04x}", c as u32)));
    Some(controls.replace_all(str::from_utf8(&text.bytes).ok()?, escape).into_owned()).filter(|it| it.len() <= limit)
}

struct Bounded {
    bytes: Vec<u8>,
    limit: usize,
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(&bytes[..bytes.len().min(self.limit - self.bytes.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::indent;

    #[test]
    fn agrees_with_serde_json() {
        let json = r#" {"a": [ ], "b":{}, "c":[1,[2.5,null],{"d":"\"{[,: \\"}], "é":true}"#;
        let value: serde_json::Value = serde_json::from_str(json).unwrap();
        assert_eq!(indent(json, 1000).unwrap(), format!("{value:#}\n"));
    }

    #[test]
    fn numbers_keep_their_text_and_control_characters_are_escaped() {
        let text = indent("[1.50,123456789012345678901234,\"\u{9b}\"]", 1000).unwrap();
        assert_eq!(text, "[\n  1.50,\n  123456789012345678901234,\n  \"\\u009b\"\n]\n");
    }

    #[test]
    fn deep_nesting_stops_at_the_limit() {
        assert_eq!(indent(&("[".repeat(100) + &"]".repeat(100)), 1000), None);
    }
}
