//! Reads a text file as people save it: UTF-8 or UTF-16, with or without a byte-order mark, LF or CRLF.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

use crate::problem::Problem;

/// Reads at most `limit` bytes. Bytes that are no text become U+FFFD.
pub fn read(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    // A pipe or a device tells its size only by being read.
    let size = File::open(path)
        .and_then(|file| match file.metadata()?.len() {
            size if size > limit => Ok(size),
            size => {
                bytes.reserve_exact(size as usize + 1);
                file.take(limit + 1).read_to_end(&mut bytes).map(|size| size as u64)
            }
        })
        .map_err(|error| Problem::of_file(&format!("cannot read {}", path.display()), &error))?;
    if size > limit {
        let message = format!("{} is larger than the limit of {} MiB", path.display(), limit >> 20);
        return Err(Problem::input(message).help("check that this is the file that you meant").into());
    }
    Ok(decode(bytes))
}

/// A byte-order mark decides the encoding. With none, two ASCII characters in UTF-16 do, and else it is UTF-8.
pub fn decode(bytes: Vec<u8>) -> String {
    let unmarked = match bytes[..] {
        [1..=0x7f, 0, 1..=0x7f, 0, ..] => UTF_16LE,
        [0, 1..=0x7f, 0, 1..=0x7f, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, encoding, _) = unmarked.decode(&bytes);
    // A shell that adds a newline to UTF-16 leaves half a character.
    let has_half = encoding != UTF_8 && bytes.len() % 2 == 1;
    let text = text.strip_suffix(char::REPLACEMENT_CHARACTER).filter(|_| has_half).unwrap_or(&text);
    if text.contains('\r') { text.replace("\r\n", "\n") } else { text.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn every_way_to_save_gives_the_same_text() {
        let saved = "a: é\r\nb\r\n";
        let marked = format!("\u{feff}{saved}");
        for text in [saved, &marked] {
            let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [text.as_bytes().to_vec(), [&little[..], b"\n"].concat(), little, big] {
                assert_eq!(decode(bytes), "a: é\nb\n");
            }
        }
    }
}
