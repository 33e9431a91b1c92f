//! Reads a text file as people save it: UTF-8 or UTF-16, with or without a byte-order mark, LF or CRLF.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;

use crate::problem::Problem;

/// Reads at most `limit` bytes. Bytes that are no text become U+FFFD.
pub fn read(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    // A pipe or a device tells its size only by being read.
    let size = File::open(path)
        .and_then(|file| match file.metadata()?.len() {
            size if size > limit => Ok(size),
            _ => file.take(limit + 1).read_to_end(&mut bytes).map(|size| size as u64),
        })
        .map_err(|error| Problem::input(format!("cannot read {}: {error}", path.display())))?;
    if size > limit {
        let message = format!("{} is larger than the limit of {} MiB", path.display(), limit >> 20);
        return Err(Problem::input(message).help("check that this is the file that you meant").into());
    }
    Ok(decode(bytes))
}

pub fn decode(bytes: Vec<u8>) -> String {
    let text = match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] => String::from_utf8_lossy(rest).into_owned(),
        [1..=0x7f, 0, 1..=0x7f, 0, ..] => utf16(&bytes, u16::from_le_bytes),
        [0, 1..=0x7f, 0, 1..=0x7f, ..] => utf16(&bytes, u16::from_be_bytes),
        _ => String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()),
    };
    if text.contains('\r') { text.replace("\r\n", "\n") } else { text }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16_lossy(&units)
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn every_way_to_save_gives_the_same_text() {
        let saved = "a: é\r\nb\r\n";
        let marked = format!("\u{feff}{saved}");
        for text in [saved, &marked] {
            let little = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [text.as_bytes().to_vec(), little, big] {
                assert_eq!(decode(bytes), "a: é\nb\n");
            }
        }
    }
}
