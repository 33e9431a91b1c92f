//! Opens a saved record, which may come from anywhere.

use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;
use serde::Deserialize;

use super::journal::Replay;
use super::{JOURNAL_FILE, RECORD_FILE, SCENARIO_FILE};
use crate::format::{Record, VERSION};
use crate::problem::Problem;
use crate::text;

const SIZE_LIMIT: u64 = 1 << 30;

/// Whether a path is the result folder of a run, finished or not.
pub fn is_folder(path: &Path) -> bool {
    [RECORD_FILE, JOURNAL_FILE].iter().any(|file| path.join(file).is_file())
}

/// The result folder that a path is, or whose `record.json` it is.
pub fn folder_of(path: &Path) -> &Path {
    if path.is_dir() { path } else { path.parent().unwrap_or(path) }
}

/// When the record of a result folder was last written.
pub fn written(folder: &Path) -> std::io::Result<SystemTime> {
    folder.join(RECORD_FILE).metadata().or_else(|_| folder.join(JOURNAL_FILE).metadata())?.modified()
}

/// The scenario that a result folder keeps, if it has come with it.
pub fn scenario_text(folder: &Path) -> Option<String> {
    let path = folder.join(SCENARIO_FILE);
    path.symlink_metadata().ok().filter(std::fs::Metadata::is_file).and_then(|_| text::read(&path, SIZE_LIMIT).ok())
}

/// Loads the record of a result folder, or a `record.json` itself.
pub fn load(path: &Path) -> Result<Record> {
    if !path.is_dir() {
        return parse(&text::read(path, SIZE_LIMIT)?, path);
    }
    let (record, journal) = (path.join(RECORD_FILE), path.join(JOURNAL_FILE));
    if record.is_file() {
        return parse(&text::read(&record, SIZE_LIMIT)?, &record);
    }
    if journal.is_file() {
        return replay(&text::read(&journal, SIZE_LIMIT)?, &journal);
    }
    let problem = Problem::input(format!("{} holds no record", path.display()));
    Err(problem.help("name the result folder of one run, such as `results/NAME-TIME`").into())
}

/// Reads the journal of a run that was killed or is still going.
fn replay(journal: &str, path: &Path) -> Result<Record> {
    let (head, entries) = journal.split_once('\n').unwrap_or((journal, ""));
    let mut replay = Replay::new(parse(head, path)?);
    // A last line with no end was being written.
    for (line, text) in (2..).zip(entries.split_inclusive('\n').filter(|text| text.ends_with('\n'))) {
        replay.apply(serde_json::from_str(text).map_err(|error| {
            Problem::input(format!("line {line} of {} is damaged: {error}", path.display())).help("delete that line")
        })?);
    }
    replay.record.warnings.append(&mut replay.provisional);
    Ok(replay.record)
}

/// Parses the text of the record at `path`.
pub fn parse(json: &str, path: &Path) -> Result<Record> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    let record = serde_json::from_str::<Record>(json);
    // A newer record may not parse at all, and its version is then the better explanation.
    let version = match &record {
        Ok(record) => Some(record.version),
        Err(_) => serde_json::from_str::<Versioned>(json).ok().map(|head| head.version),
    };
    if let Some(version) = version.filter(|version| *version > VERSION) {
        let message = format!("{} is a version {version} record; this runner reads version {VERSION}", path.display());
        return Err(Problem::input(message).help("upgrade runner").into());
    }
    record.map_err(|error| {
        Problem::input(format!("{} is not a record: {error}", path.display()))
            .help("name the result folder of a run, or the record.json in it")
            .into()
    })
}
