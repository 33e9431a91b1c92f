//! Finds the files that a parser is given, and reads them as plain text.

use std::fs::{File, Metadata};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use flate2::read::MultiGzDecoder;

use crate::format::ParserFile;
use crate::problem::Problem;
use crate::text;

/// The name of standard output, and of standard input.
pub const STREAM: &str = "-";

const SIZE_LIMIT: u64 = 1 << 30;
const MOST_ENTRIES: usize = 200_000;
/// criterion draws many pages and plots for each benchmark, which hold no results.
const DRAWINGS: [&str; 2] = ["html", "svg"];

/// A regular file that may hold results.
pub struct Found {
    /// What the parser knows it by.
    pub name: String,
    pub path: PathBuf,
    pub metadata: Metadata,
}

/// The file at a path, or those in the folder there, but for hidden ones. With nothing there, it finds none.
pub fn find(path: &Path) -> Result<Vec<Found>, Problem> {
    if !path.is_dir() {
        let metadata = path.metadata().ok().filter(Metadata::is_file);
        return Ok(Vec::from_iter(metadata.map(|metadata| Found { name: name(path), path: path.into(), metadata })));
    }
    let (mut found, mut folders, mut entries, mut size) = (Vec::new(), vec![path.to_owned()], 0, 0);
    while let Some(folder) = folders.pop() {
        let unreadable = |error| Problem::of_file(&format!("cannot read {}", folder.display()), &error);
        for entry in folder.read_dir().map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let own = entry.path();
            let is_drawing = own.extension().is_some_and(|it| DRAWINGS.iter().any(|drawing| it == *drawing));
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            } else if entry.file_type().map_err(unreadable)?.is_dir() {
                folders.push(own);
            } else if let Some(metadata) = own.metadata().ok().filter(|it| it.is_file() && !is_drawing) {
                size += metadata.len();
                let name = own.strip_prefix(path).unwrap_or(&own).to_string_lossy().into_owned();
                found.push(Found { name, path: own, metadata });
            }
            entries += 1;
            if entries > MOST_ENTRIES || size > SIZE_LIMIT {
                return Err(too_large(path));
            }
        }
    }
    found.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(found)
}

pub fn read_all(found: &[Found]) -> Result<Vec<ParserFile>> {
    let mut size = 0;
    let read = |file: &Found| {
        let text = read_text(&file.path)?;
        size += text.len() as u64;
        if size > SIZE_LIMIT { Err(too_large(&file.path).into()) } else { Ok(plain(&file.name, text)) }
    };
    found.iter().map(read).collect()
}

/// A file whose name ends in `.gz` is unpacked, since pyperf packs those.
pub fn read_text(path: &Path) -> Result<String> {
    if path.extension().is_none_or(|it| it != "gz") {
        return text::read(path, SIZE_LIMIT);
    }
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| MultiGzDecoder::new(file).take(SIZE_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|error| Problem::of_file(&format!("cannot read {}", path.display()), &error))?;
    if bytes.len() as u64 > SIZE_LIMIT { Err(too_large(path).into()) } else { Ok(text::decode(bytes)) }
}

/// Takes out colour codes, CRLF, and the byte-order marks that joined files keep.
pub fn plain(name: &str, mut text: String) -> ParserFile {
    if text.contains('\x1b') {
        text = anstream::adapter::strip_str(&text).to_string();
    }
    if text.contains('\r') || text.contains('\u{feff}') {
        text = text.replace("\r\n", "\n").replace('\u{feff}', "");
    }
    ParserFile { name: name.to_owned(), text }
}

pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

fn too_large(path: &Path) -> Problem {
    let limits = format!("{} MiB and {MOST_ENTRIES} files", SIZE_LIMIT >> 20);
    Problem::input(format!("{} is past the limit for results, which is {limits}", path.display()))
        .help("name only the harness's own file or folder")
}
