//! pprof's file format: the messages of its `profile.proto`, compressed with gzip.

mod merge;
mod sample_type;

use std::io::{self, Read, Write};
use std::string::FromUtf8Error;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use indexmap::IndexSet;
use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};

pub use merge::Merger;

/// The most that a profile may take after decompression.
pub const SIZE_LIMIT: u64 = 64 << 20;
/// An entry of two bytes takes up to eighty in memory, so their number needs a limit of its own.
const MOST_ENTRIES: usize = 4 << 20;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const LACKS_NAME: &str = "it refers to a name that it lacks";

/// The names of mappings that are no files. The kernel's is the one that pprof knows from perf.
pub const KERNEL: &str = "[kernel.kallsyms]";
pub const JIT: &str = "[jit]";

/// Every text is a position in `strings`, whose first is empty. An id is never 0, which stands for none.
#[derive(Clone, PartialEq, Message)]
pub struct Profile {
    #[prost(message, repeated, tag = "1")]
    pub sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    pub locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    pub functions: Vec<Function>,
    /// Some producers write bytes that are not UTF-8. `parse` replaces those.
    #[prost(string, repeated, tag = "6")]
    pub strings: Vec<String>,
    #[prost(int64, tag = "7")]
    pub drop_frames: i64,
    #[prost(int64, tag = "8")]
    pub keep_frames: i64,
    #[prost(int64, tag = "9")]
    pub time_nanos: i64,
    #[prost(int64, tag = "10")]
    pub duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    pub period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    pub period: i64,
    #[prost(int64, repeated, tag = "13")]
    pub comments: Vec<i64>,
    #[prost(int64, tag = "14")]
    pub default_sample_type: i64,
    #[prost(int64, tag = "15")]
    pub doc_url: i64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct ValueType {
    #[prost(int64, tag = "1")]
    pub kind: i64,
    #[prost(int64, tag = "2")]
    pub unit: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    pub location_ids: Vec<u64>,
    /// One for each sample type.
    #[prost(int64, repeated, tag = "2")]
    pub values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub labels: Vec<Label>,
}

/// A label has a text or a number.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Label {
    #[prost(int64, tag = "1")]
    pub key: i64,
    #[prost(int64, tag = "2")]
    pub text: i64,
    #[prost(int64, tag = "3")]
    pub number: i64,
    #[prost(int64, tag = "4")]
    pub unit: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub memory_start: u64,
    #[prost(uint64, tag = "3")]
    pub memory_limit: u64,
    #[prost(uint64, tag = "4")]
    pub file_offset: u64,
    #[prost(int64, tag = "5")]
    pub filename: i64,
    #[prost(int64, tag = "6")]
    pub build_id: i64,
    /// This flag keeps pprof from looking for the binary to name the addresses again.
    #[prost(bool, tag = "7")]
    pub has_functions: bool,
    #[prost(bool, tag = "8")]
    pub has_filenames: bool,
    #[prost(bool, tag = "9")]
    pub has_line_numbers: bool,
    #[prost(bool, tag = "10")]
    pub has_inline_frames: bool,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Location {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub mapping_id: u64,
    #[prost(uint64, tag = "3")]
    pub address: u64,
    /// Innermost first: all but the last were inlined.
    #[prost(message, repeated, tag = "4")]
    pub lines: Vec<Line>,
    #[prost(bool, tag = "5")]
    pub is_folded: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Line {
    #[prost(uint64, tag = "1")]
    pub function_id: u64,
    #[prost(int64, tag = "2")]
    pub line: i64,
    #[prost(int64, tag = "3")]
    pub column: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Function {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(int64, tag = "2")]
    pub name: i64,
    #[prost(int64, tag = "3")]
    pub system_name: i64,
    #[prost(int64, tag = "4")]
    pub filename: i64,
    /// Go's profile-guided optimization needs it.
    #[prost(int64, tag = "5")]
    pub start_line: i64,
}

/// The texts of a profile in the making.
pub struct Strings(pub IndexSet<String>);

impl Profile {
    pub fn write(&self, file: impl Write) -> io::Result<()> {
        /// Higher ones take much longer, and gain little on tables of numbers.
        const LEVEL: u32 = 2;
        let mut gzip = GzEncoder::new(file, Compression::new(LEVEL));
        gzip.write_all(&self.encode_to_vec())?;
        gzip.finish().map(drop)
    }

    /// Reads a file of any producer's, compressed or not. The error is a reason.
    pub fn read(file: impl Read) -> Result<Self, String> {
        let (mut raw, mut bytes) = (Vec::new(), Vec::new());
        file.take(SIZE_LIMIT + 1).read_to_end(&mut raw).map_err(|error| format!("it cannot be read: {error}"))?;
        if raw.len() as u64 > SIZE_LIMIT {
            return Err(too_large());
        }
        if !raw.starts_with(GZIP_MAGIC) {
            return Self::parse(&raw);
        }
        inflate(raw.as_slice(), &mut bytes).and_then(|()| Self::parse(&bytes))
    }

    /// The bytes may come from anywhere. The error is a reason.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        const STRINGS: u32 = 6;
        let corrupt = |error| format!("it is not a pprof profile: {error}");
        let (mut rest, mut entries) = (bytes, 0);
        while !rest.is_empty() {
            let (tag, kind) = decode_key(&mut rest).map_err(corrupt)?;
            skip_field(kind, tag, &mut rest, DecodeContext::default()).map_err(corrupt)?;
            entries += 1;
        }
        if entries > MOST_ENTRIES {
            return Err(format!("it has more than the limit of {MOST_ENTRIES} stacks, addresses and names"));
        }
        let (mut rest, mut profile) = (bytes, Self::default());
        while !rest.is_empty() {
            let (tag, kind) = decode_key(&mut rest).map_err(corrupt)?;
            if tag == STRINGS {
                let mut text = Vec::new();
                prost::encoding::bytes::merge(kind, &mut text, &mut rest, DecodeContext::default()).map_err(corrupt)?;
                let lossy = |error: FromUtf8Error| String::from_utf8_lossy(error.as_bytes()).into_owned();
                profile.strings.push(String::from_utf8(text).unwrap_or_else(lossy));
            } else {
                profile.merge_field(tag, kind, &mut rest, DecodeContext::default()).map_err(corrupt)?;
            }
        }
        Ok(profile)
    }

    /// The error is a reason.
    pub fn text(&self, id: i64) -> Result<&str, &'static str> {
        let text = usize::try_from(id).ok().and_then(|id| self.strings.get(id));
        text.map(String::as_str).ok_or(LACKS_NAME)
    }

    /// The position of the values of one type, such as `alloc_space`.
    pub fn column(&self, kind: &str) -> Option<usize> {
        self.sample_types.iter().position(|it| self.text(it.kind) == Ok(kind))
    }
}

/// Decompresses a file into `bytes`, as far as it can. The error is a reason.
pub fn inflate(file: impl Read, bytes: &mut Vec<u8>) -> Result<(), String> {
    let read = MultiGzDecoder::new(file.take(SIZE_LIMIT)).take(SIZE_LIMIT + 1).read_to_end(bytes);
    let size = read.map_err(|error| format!("it is not a whole gzip file: {error}"))?;
    if size as u64 > SIZE_LIMIT { Err(too_large()) } else { Ok(()) }
}

fn too_large() -> String {
    format!("it is larger than the limit of {} MiB after decompression", SIZE_LIMIT >> 20)
}

impl Strings {
    pub fn id(&mut self, text: &str) -> i64 {
        self.0.get_index_of(text).unwrap_or_else(|| self.0.insert_full(text.to_owned()).0) as i64
    }
}

impl Default for Strings {
    fn default() -> Self {
        Self(IndexSet::from([String::new()]))
    }
}
