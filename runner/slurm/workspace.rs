//! The folder `slurm` in a result folder: all that the jobs need, and all that they leave.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::array::Array;
use crate::format::{Revision, Status, Warning};
use crate::host::OWN_EXECUTABLE;
use crate::host::user::hand_over;
use crate::plan::{Lineup, MOST_SHARDS};
use crate::problem::Problem;
use crate::record::{self, PendingFile, RECORD_FILE};
use crate::text;

/// The first argument of the runner in a job.
pub const ARGUMENT: &str = "__slurm-job";
/// The copy of the runner that the jobs run.
const PROGRAM: &str = "runner";
const FOLDER: &str = "slurm";
const ORDER: &str = "order.json";
const ARRAYS: &str = "arrays.json";
const SIZE_LIMIT: u64 = 64 << 20;

pub struct Workspace(PathBuf);

/// What every job is to do.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Order {
    pub shards: u32,
    /// Those of `runner run`.
    pub flags: Vec<String>,
    /// The user's own, for `sbatch`.
    pub arguments: Vec<String>,
    /// The revisions as git resolved them before the jobs were submitted.
    pub lineups: Vec<Lineup>,
    /// The folder and the commit of each tree.
    pub trees: Vec<(String, Option<Revision>)>,
    /// Those of the builds.
    pub warnings: Vec<Warning>,
}

/// How a job's record ends.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Complete,
    Failed,
    CutShort,
}

/// What a job has left. It is read only if it is asked for.
pub trait Traces {
    /// `None` if the job has no record, or if it `is_going` and has no final one.
    fn ending(&self, is_going: bool) -> Option<Ending>;
    /// The end of its log, if it has one.
    fn log(&self) -> Option<String>;
}

struct JobFiles<'w> {
    workspace: &'w Workspace,
    array: u64,
    shard: u32,
}

impl Workspace {
    pub fn create(result_folder: &Path) -> Result<Self> {
        let folder = std::path::absolute(result_folder)?.join(FOLDER);
        fs::create_dir(&folder).map_err(|error| {
            Problem::of_file(&format!("cannot create {}", folder.display()), &error).help("name another `--out DIR`")
        })?;
        hand_over(&folder);
        Ok(Self(folder))
    }

    /// That of a result folder whose jobs have been prepared.
    pub fn find(result_folder: &Path) -> Option<Self> {
        Some(Self(std::path::absolute(result_folder).ok()?.join(FOLDER))).filter(|it| it.0.join(ORDER).is_file())
    }

    /// A job starts in it.
    pub fn current() -> Result<Self> {
        Ok(Self(std::env::current_dir().context("cannot tell the working folder")?))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn result_folder(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    pub fn pack(&self) -> PathBuf {
        self.0.join("scenario.tar")
    }

    pub fn builds(&self) -> PathBuf {
        self.0.join("builds")
    }

    /// A copy of the record that `--baseline` named.
    pub fn baseline(&self) -> PathBuf {
        self.0.join("baseline")
    }

    pub(super) fn script(&self) -> PathBuf {
        self.0.join("job.sh")
    }

    /// Writes what a job executes. The nodes need not have the runner, nor the same release of it.
    ///
    /// The script is the same for every run, and its one argument is this folder. So no user's text is ever shell code.
    pub fn install(&self) -> Result<()> {
        let log = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID.log";
        let script =
            format!("#!/bin/sh\ncd \"$1\" && test -e {ORDER} && exec ./{PROGRAM} {ARGUMENT} >>\"{log}\" 2>&1\n");
        let written = fs::write(self.script(), script).and_then(|()| fs::copy(OWN_EXECUTABLE, self.0.join(PROGRAM)));
        written.with_context(|| format!("cannot write in {}", self.0.display()))?;
        [self.script(), self.0.join(PROGRAM)].iter().for_each(|file| hand_over(file));
        Ok(())
    }

    /// When the builds had ended, since the runner is copied after them.
    pub fn ready_since(&self) -> io::Result<SystemTime> {
        self.0.join(PROGRAM).metadata()?.modified()
    }

    pub fn order(&self) -> Result<Order> {
        let order: Order = self.read(ORDER)?;
        let is_sound = (1..=MOST_SHARDS).contains(&order.shards);
        if is_sound { Ok(order) } else { Err(damaged(&self.0.join(ORDER), "its number of shards cannot be").into()) }
    }

    pub fn save_order(&self, order: &Order) -> Result<()> {
        self.write(ORDER, order)
    }

    pub fn has_submitted(&self) -> bool {
        self.0.join(ARRAYS).exists()
    }

    pub(super) fn arrays(&self) -> Result<Vec<Array>> {
        if self.has_submitted() { self.read(ARRAYS) } else { Ok(Vec::new()) }
    }

    pub(super) fn save_arrays(&self, arrays: &[Array]) -> Result<()> {
        self.write(ARRAYS, &arrays)
    }

    /// The result folders of a shard's jobs, with the id of each one's array. The latest is last.
    fn attempts(&self, shard: u32) -> Vec<(u32, u64, PathBuf)> {
        let entries = self.0.join(format!("shards/{shard}")).read_dir().into_iter().flatten().flatten();
        let attempt = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let (number, array) = name.to_str()?.split_once('-')?;
            Some((number.parse().ok()?, array.parse().ok()?, entry.path()))
        };
        let mut attempts = Vec::from_iter(entries.filter_map(attempt));
        attempts.sort();
        attempts
    }

    /// The latest of a shard's result folders that has a record.
    pub fn latest_result(&self, shard: u32) -> Option<PathBuf> {
        self.attempts(shard).into_iter().map(|(.., folder)| folder).rfind(|folder| record::is_folder(folder))
    }

    /// Each job has a folder of its own, since the one before may live on, on a node that Slurm cannot reach.
    pub fn new_result(&self, shard: u32, array: u64) -> PathBuf {
        let number = self.attempts(shard).last().map_or(1, |(number, ..)| number.saturating_add(1));
        self.0.join(format!("shards/{shard}/{number}-{array}"))
    }

    pub(super) fn traces(&self, array: &Array, shard: u32) -> impl Traces {
        JobFiles { workspace: self, array: array.id, shard }
    }

    /// Keeps only the logs, once the merged record has all the rest.
    pub fn clear(&self) {
        let entries = self.0.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for path in entries.filter(|path| path.extension().is_none_or(|it| it != "log")) {
            let removed = if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
            removed.unwrap_or_else(|error| log::debug!("cannot remove {}: {error}", path.display()));
        }
        let _ = fs::remove_dir(&self.0);
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let path = self.0.join(name);
        Ok(serde_json::from_str(&text::read(&path, SIZE_LIMIT)?).map_err(|error| damaged(&path, error))?)
    }

    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let write = || {
            let pending = PendingFile::new(&self.0)?;
            serde_json::to_writer(pending.file(), value)?;
            pending.replace(&self.0.join(name))
        };
        write().with_context(|| format!("cannot write in {}", self.0.display()))
    }
}

fn damaged(path: &Path, why: impl std::fmt::Display) -> Problem {
    Problem::input(format!("{} is damaged: {why}", path.display())).help("start a new run")
}

/// NFS goes on for up to a minute with what it knew of a folder, unless this host changes that folder itself.
fn refresh(folder: &Path) {
    drop(PendingFile::new(folder));
}

impl Traces for JobFiles<'_> {
    fn ending(&self, is_going: bool) -> Option<Ending> {
        let Self { workspace, array, shard } = *self;
        let folders = [workspace.0.clone(), workspace.0.join("shards"), workspace.0.join(format!("shards/{shard}"))];
        folders.iter().filter(|_| !is_going).for_each(|folder| refresh(folder));
        let (.., folder) = workspace.attempts(shard).into_iter().rfind(|(_, own, _)| *own == array)?;
        if !is_going {
            refresh(&folder);
        }
        if !folder.join(RECORD_FILE).exists() {
            return (!is_going).then_some(Ending::CutShort);
        }
        Some(match record::load(&folder).map(|record| record.status) {
            Ok(Status::Complete) => Ending::Complete,
            Ok(Status::Failed) => Ending::Failed,
            Ok(Status::Interrupted) | Err(_) => Ending::CutShort,
        })
    }

    fn log(&self) -> Option<String> {
        const MOST_BYTES: u64 = 4 << 10;
        const MOST_LINES: usize = 20;
        let path = self.workspace.0.join(format!("{}_{}.log", self.array, self.shard));
        let mut end = Vec::new();
        let read = File::open(&path).and_then(|mut file| {
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MOST_BYTES)))?;
            file.take(MOST_BYTES).read_to_end(&mut end)
        });
        match read {
            Ok(_) => {
                let end = String::from_utf8_lossy(&end);
                let lines = Vec::from_iter(end.lines());
                Some(lines[lines.len().saturating_sub(MOST_LINES)..].join("\n"))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => Some(format!("cannot read {}: {error}", path.display())),
        }
    }
}
