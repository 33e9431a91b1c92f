//! The folders in which revisions are checked out and built.
//!
//! An entry is a folder with a `tree` and a `state.json`. Whoever uses one holds a shared lock on the folder, and whoever
//! fills or removes it an exclusive one, so that any number of runners can share the cache.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::inputs::{Inputs, NAME_LENGTH};
use crate::exec::Interrupt;
use crate::host::user::{self, hand_over};
use crate::problem::Problem;
use crate::units;

const LIMIT_VARIABLE: &str = "RUNNER_CACHE_SIZE";
const DEFAULT_LIMIT: u64 = 10 << 30;
const TREE: &str = "tree";
const STATE: &str = "state.json";
const RETRY_DELAY: Duration = Duration::from_millis(50);

pub struct Cache {
    /// It is valid UTF-8, since it goes into templates.
    pub folder: PathBuf,
    /// In bytes.
    pub limit: u64,
}

/// An entry that stays as it is until this is dropped.
pub struct Entry {
    pub tree: String,
    _lock: File,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    size: u64,
    /// `None` if the build failed.
    inputs: Option<Inputs>,
}

/// An entry as a listing of the cache finds it.
pub struct Listed {
    folder: PathBuf,
    pub size: u64,
    /// `None` until it has been filled, and for good if that was cut short.
    used: Option<SystemTime>,
}

impl Cache {
    /// That of the user who ran the runner, or `sudo runner`.
    pub fn of_user() -> Result<Self, Problem> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let home = user::invoking().map(|user| user.home.into()).or_else(|| variable("HOME"));
        let base = variable("XDG_CACHE_HOME").or(home.map(|home| home.join(".cache")));
        let base = base.filter(|base| base.to_str().is_some()).ok_or_else(|| {
            Problem::input("there is no folder for the cache of builds").help("set XDG_CACHE_HOME to an absolute path")
        })?;
        let limit = std::env::var(LIMIT_VARIABLE).map_or(Ok(DEFAULT_LIMIT), |text| units::parse_size(&text));
        let limit = limit.map_err(|why| Problem::input(format!("{LIMIT_VARIABLE}: {why}")))?;
        Ok(Self { folder: base.join("runner/builds"), limit })
    }

    /// One that belongs to a single run, and removes nothing.
    pub fn unlimited(folder: PathBuf) -> Result<Self, Problem> {
        let problem = Problem::input(format!("{} is not UTF-8", folder.display())).help("name another `--out DIR`");
        if folder.to_str().is_some() { Ok(Self { folder, limit: u64::MAX }) } else { Err(problem) }
    }

    /// The entry of a name. If it is missing or out of date, `fill` makes its tree. `waiting` is called while another
    /// runner is in the way.
    pub fn entry(
        &self,
        name: &str,
        interrupt: &Interrupt,
        waiting: &dyn Fn(),
        fill: impl FnOnce(&str) -> Result<Inputs>,
    ) -> Result<Entry> {
        let folder = self.folder.join(name);
        let tree = folder.join(TREE).to_string_lossy().into_owned();
        let unusable = |error: io::Error| {
            Problem::io(&format!("cannot use {}", folder.display()), &error)
                .help("set XDG_CACHE_HOME to a folder that you can write")
        };
        let is_current = || state(&folder).and_then(|state| state.inputs).is_some_and(|inputs| inputs.are_current());
        let mut fill = Some(fill);
        for attempt in 0.. {
            interrupt.check()?;
            make_all(&folder).map_err(unusable)?;
            if let Some(lock) = lock(&folder, File::try_lock_shared).map_err(unusable)?
                && (is_current() || fill.is_none() && folder.join(STATE).exists())
            {
                let _ = File::open(folder.join(STATE)).and_then(|state| state.set_modified(SystemTime::now()));
                if fill.is_none() {
                    self.remove_oldest(self.limit);
                }
                return Ok(Entry { tree, _lock: lock });
            }
            let Some(_lock) = lock(&folder, File::try_lock).map_err(unusable)? else {
                if attempt == 0 {
                    waiting();
                }
                std::thread::sleep(RETRY_DELAY);
                continue;
            };
            if is_current() {
                continue;
            }
            let Some(fill) = fill.take() else { break };
            empty(&folder).map_err(unusable)?;
            let filled = fill(&tree);
            let state = State { size: size(&folder), inputs: filled.as_ref().ok().cloned() };
            let saved = fs::write(folder.join(STATE), serde_json::to_vec(&state)?);
            hand_over(&folder.join(STATE));
            filled.inspect_err(|_| self.remove_oldest(self.limit))?;
            saved.with_context(|| format!("cannot write in {}", folder.display()))?;
        }
        Err(Problem::run(format!("another runner removed {tree} as soon as it was built")).help("run again").into())
    }

    pub fn list(&self) -> Vec<Listed> {
        let is_entry = |entry: &fs::DirEntry| {
            let name = entry.file_name();
            let is_named = name.len() == NAME_LENGTH && name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit);
            is_named && entry.file_type().is_ok_and(|kind| kind.is_dir())
        };
        let listed = |folder: PathBuf| Listed {
            size: state(&folder).map_or_else(|| size(&folder), |state| state.size),
            used: folder.join(STATE).metadata().and_then(|state| state.modified()).ok(),
            folder,
        };
        self.folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter(is_entry)
            .map(|entry| listed(entry.path()))
            .collect()
    }

    /// Removes the entries that were used longest ago until the rest fit in `limit` bytes. Those in use stay.
    pub fn remove_oldest(&self, limit: u64) {
        let mut entries = self.list();
        entries.sort_by_key(|entry| entry.used);
        let mut total: u64 = entries.iter().map(|entry| entry.size).sum();
        for Listed { folder, size, .. } in entries {
            if total <= limit && limit > 0 {
                break;
            }
            let Ok(Some(_lock)) = lock(&folder, File::try_lock) else { continue };
            match empty(&folder).and_then(|()| fs::remove_dir(&folder)) {
                Ok(()) => total -= size,
                Err(error) => log::debug!("cannot remove {}: {error}", folder.display()),
            }
        }
    }
}

fn state(entry: &Path) -> Option<State> {
    serde_json::from_slice(&fs::read(entry.join(STATE)).ok()?).ok()
}

/// `None` if another process holds the entry, or has just removed it.
fn lock(entry: &Path, take: fn(&File) -> Result<(), TryLockError>) -> io::Result<Option<File>> {
    let file = match File::open(entry) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    match take(&file) {
        Ok(()) => Ok((entry.metadata().ok().map(|it| it.ino()) == Some(file.metadata()?.ino())).then_some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn make_all(folder: &Path) -> io::Result<()> {
    let missing = Vec::from_iter(folder.ancestors().take_while(|path| !path.exists()));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    missing.into_iter().for_each(hand_over);
    Ok(())
}

/// The state goes first, so that a tree which is half removed never passes for a built one. No link is followed.
fn empty(entry: &Path) -> io::Result<()> {
    let allow_missing =
        |result: io::Result<()>| result.or_else(|it| if it.kind() == ErrorKind::NotFound { Ok(()) } else { Err(it) });
    allow_missing(fs::remove_file(entry.join(STATE)))?;
    // A build may leave folders that their owner cannot write, as Go does.
    walk(entry, &mut |path, file| {
        if file.is_dir() && file.mode() & 0o700 != 0o700 && !user::is_root() {
            let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
        }
    });
    for left in entry.read_dir()? {
        let left = left?;
        if left.file_type()?.is_dir() { fs::remove_dir_all(left.path()) } else { fs::remove_file(left.path()) }?;
    }
    Ok(())
}

/// The bytes that it takes on the disk.
fn size(entry: &Path) -> u64 {
    let mut blocks = 0;
    walk(entry, &mut |_, file| blocks += file.blocks());
    blocks * 512
}

fn walk(folder: &Path, visit: &mut dyn FnMut(&Path, &fs::Metadata)) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let Ok(file) = entry.metadata() else { continue };
        visit(&entry.path(), &file);
        if file.is_dir() {
            walk(&entry.path(), visit);
        }
    }
}
