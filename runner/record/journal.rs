//! Writes a record as it grows, one JSON line at a time, so that a run that is killed loses no finished sample.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::store::{PendingFile, Store};
use super::{JOURNAL_FILE, RECORD_FILE, SCENARIO_FILE};
use crate::format::{Artifact, Case, Conditions, Map, Metric, Observation, Record, Sample, Status, Warning};

/// A line after the first, which is the record as it was when the run began or was resumed.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[expect(clippy::large_enum_variant, reason = "there is one at a time, and it is mostly a sample")]
pub enum Entry {
    /// A new case, or news of some of a known one's variants.
    Case(Case),
    Metric(String, Metric),
    Sample(Sample),
    /// The samples from this position on are spoiled, and leave the record.
    Discard(usize),
    /// The same for artifacts.
    DiscardArtifacts(usize),
    /// The metric of this name leaves the record and every sample so far.
    Withdraw(String),
    Artifact(Artifact),
    /// The sum of a diagnostic's artifacts so far, which takes their place.
    Merged(Artifact),
    Conditions(Conditions),
    /// It takes the place of an earlier one of its case and variant.
    Observation(Observation),
    Warning(Warning),
    /// Warnings that count only if the journal ends before the next such entry.
    Provisional(Vec<Warning>),
}

pub struct Journal {
    pub store: Store,
    /// The folder's scenario was written for this journal.
    pub(super) has_own_scenario: bool,
    folder: PathBuf,
    file: File,
    /// The bytes of the whole lines in the file.
    length: u64,
    replay: Replay,
}

/// A record in the making.
pub(super) struct Replay {
    pub record: Record,
    pub provisional: Vec<Warning>,
    case_positions: Map<usize>,
    /// The number of artifacts from before the run was resumed. No later sum holds them.
    inherited: usize,
}

impl Journal {
    /// `file` is the new, empty journal of `folder`.
    pub(super) fn start(folder: &Path, file: File, head: Record) -> Result<Self> {
        // If the run is killed, this is the last word on it.
        let head = Record { status: Status::Interrupted, ..head };
        let line = serde_json::to_vec(&head)?;
        // The lock tells `--resume` that the run is still going.
        file.try_lock().unwrap_or_else(|error| log::debug!("cannot lock the journal: {error}"));
        let (store, folder, replay) = (Store::new(folder), folder.to_owned(), Replay::new(head));
        let mut journal = Self { store, has_own_scenario: false, folder, file, length: 0, replay };
        journal.write(line).map(|()| journal)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn record(&self) -> &Record {
        &self.replay.record
    }

    pub fn add(&mut self, entry: Entry) -> Result<()> {
        let written = self.write(serde_json::to_vec(&entry)?);
        self.replay.apply(entry);
        written
    }

    /// Takes the artifacts from this position on out of the record, and deletes their files.
    pub fn discard_artifacts(&mut self, first: usize) -> Result<()> {
        let spoiled = self.record().artifacts[first..].to_vec();
        self.add(Entry::DiscardArtifacts(first))?;
        spoiled.iter().for_each(|artifact| self.store.remove(&artifact.path));
        Ok(())
    }

    /// A line that a full disk cut short is taken back, since `cleanup` may make room for more after it.
    fn write(&mut self, mut line: Vec<u8>) -> Result<()> {
        line.push(b'\n');
        let written = self.file.write_all_at(&line, self.length);
        match written {
            Ok(()) => self.length += line.len() as u64,
            Err(_) => drop(self.file.set_len(self.length)),
        }
        written.with_context(|| format!("cannot write {}", self.folder.join(JOURNAL_FILE).display()))
    }

    /// Leaves no trace of a run that has not begun.
    pub fn abandon(self) {
        let own = [JOURNAL_FILE].into_iter().chain(self.has_own_scenario.then_some(SCENARIO_FILE));
        own.for_each(|file| drop(fs::remove_file(self.folder.join(file))));
        let _ = fs::remove_dir(&self.folder);
    }

    /// Replaces the journal with `record.json`. If that fails the journal stays, and the record is still returned.
    pub fn finish(self, end: impl FnOnce(&mut Record)) -> (Record, Result<()>) {
        let mut record = self.replay.record;
        end(&mut record);
        let saved = replace(&record, &self.folder);
        if saved.is_ok() {
            let _ = fs::remove_file(self.folder.join(JOURNAL_FILE));
        }
        (record, saved)
    }
}

impl Replay {
    pub fn new(record: Record) -> Self {
        let case_positions = record.cases.iter().map(|case| case.name.clone()).zip(0..).collect();
        Self { case_positions, inherited: record.artifacts.len(), record, provisional: Vec::new() }
    }

    pub fn apply(&mut self, entry: Entry) {
        let record = &mut self.record;
        match entry {
            Entry::Case(case) => match self.case_positions.get(&case.name) {
                Some(position) => {
                    for known in &mut record.cases[*position].variants {
                        if let Some(news) = case.variants.iter().find(|variant| variant.name == known.name) {
                            known.clone_from(news);
                        }
                    }
                }
                None => {
                    self.case_positions.insert(case.name.clone(), record.cases.len());
                    record.cases.push(case);
                }
            },
            Entry::Metric(name, metric) => drop(record.metrics.insert(name, metric)),
            Entry::Sample(sample) => record.samples.push(sample),
            Entry::Discard(first) => record.samples.truncate(first),
            Entry::DiscardArtifacts(first) => record.artifacts.truncate(first),
            Entry::Withdraw(name) => {
                record.metrics.shift_remove(&name);
                for sample in &mut record.samples {
                    sample.metrics.shift_remove(&name);
                    sample.missing.shift_remove(&name);
                }
            }
            Entry::Artifact(artifact) => record.artifacts.push(artifact),
            Entry::Merged(sum) => {
                // Cases run one after the other, so those of this one are the last.
                let start = record.artifacts.iter().rposition(|other| other.case != sum.case).map_or(0, |at| at + 1);
                let is_part =
                    |it: &mut Artifact| [&it.variant, &it.name, &it.kind] == [&sum.variant, &sum.name, &sum.kind];
                let start = start.max(self.inherited).min(record.artifacts.len());
                record.artifacts.extract_if(start.., is_part).for_each(drop);
                record.artifacts.push(sum);
            }
            Entry::Conditions(conditions) => record.conditions.push(conditions),
            Entry::Observation(new) => {
                record.observations.retain(|old| [&old.case, &old.variant] != [&new.case, &new.variant]);
                record.observations.push(new);
            }
            Entry::Warning(warning) => record.warnings.push(warning),
            Entry::Provisional(warnings) => self.provisional = warnings,
        }
    }
}

/// Writes the `record.json` of a folder, in place of any that is there.
pub fn replace(record: &Record, folder: &Path) -> Result<()> {
    let path = folder.join(RECORD_FILE);
    save(record, folder, &path).with_context(|| format!("cannot write {}", path.display()))
}

/// Deletes a record and its artifacts from its folder, which another run can then take.
pub fn remove(record: &mut Record, folder: &Path) -> Result<()> {
    let mut store = Store::new(folder);
    record.artifacts.drain(..).for_each(|artifact| store.remove(&artifact.path));
    fs::remove_file(folder.join(RECORD_FILE))
        .with_context(|| format!("cannot replace the record in {}", folder.display()))
}

fn save(record: &Record, folder: &Path, path: &Path) -> Result<()> {
    let pending = PendingFile::new(folder)?;
    let mut writer = BufWriter::new(pending.file());
    serde_json::to_writer_pretty(&mut writer, record)?;
    writer.write_all(b"\n")?;
    writer.into_inner().map_err(|error| error.into_error())?;
    Ok(pending.replace(path)?)
}
