//! Claims a result folder. One that holds a record, or another run's journal, is never taken.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{JOURNAL_FILE, Journal, PendingFile, RECORD_FILE, SCENARIO_FILE};
use crate::format::Record;
use crate::host::user::hand_over;
use crate::problem::Problem;

/// Starts a run's journal in `out`, or else in a new folder under `results/`.
pub fn create(out: Option<&Path>, head: Record, scenario: &str) -> Result<Journal> {
    let folder = match out {
        Some(folder) => make_folders(folder).map(|()| folder.to_owned()),
        None => make_new(&head.scenario.name),
    };
    let folder = folder.map_err(|error| {
        let shown = out.unwrap_or(Path::new("results")).display();
        Problem::of_file(&format!("cannot create the folder {shown}"), &error).help("name another with `--out DIR`")
    })?;
    let taken = |what: &str| {
        Problem::input(format!("{} already holds {what}", folder.display()))
            .help("name a new folder with `--out DIR`, or remove that one; `--resume DIR` finishes a run")
    };
    let saved_scenario = folder.join(SCENARIO_FILE);
    if folder.join(RECORD_FILE).symlink_metadata().is_ok() || folder.join(JOURNAL_FILE).exists() {
        return Err(taken("a record").into());
    }
    // With `--out .`, that file may be the scenario that is being run.
    let has_scenario = saved_scenario.symlink_metadata().is_ok();
    if has_scenario && !fs::read(&saved_scenario).is_ok_and(|bytes| crate::text::decode(bytes) == scenario) {
        return Err(taken(&format!("another {SCENARIO_FILE}")).into());
    }
    let journal = create_file(&folder.join(JOURNAL_FILE)).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => taken("a record"),
        _ => {
            Problem::of_file(&format!("cannot write in {}", folder.display()), &error).help("name another `--out DIR`")
        }
    })?;
    let started = Journal::start(&folder, journal, head).and_then(|mut journal| {
        journal.has_own_scenario = !has_scenario;
        if !has_scenario {
            create_file(&saved_scenario)
                .and_then(|mut file| file.write_all(scenario.as_bytes()))
                .with_context(|| format!("cannot write {}", saved_scenario.display()))?;
        }
        Ok(journal)
    });
    // Nothing has run, so the folder stays free for another try.
    started.inspect_err(|_| {
        let _ = fs::remove_file(folder.join(JOURNAL_FILE));
        if !has_scenario {
            let _ = fs::remove_file(&saved_scenario);
        }
    })
}

/// The folder of a run that was cut short, which no other runner is writing.
pub struct Claim {
    folder: PathBuf,
    _lock: File,
}

impl Claim {
    pub fn new(folder: &Path) -> Result<Self> {
        let lock =
            File::open(folder).map_err(|it| Problem::of_file(&format!("cannot open {}", folder.display()), &it))?;
        // Some network file systems have no locks.
        let is_held = |file: &File| matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        let journal = File::options().write(true).open(folder.join(JOURNAL_FILE));
        if is_held(&lock) || journal.is_ok_and(|journal| is_held(&journal)) {
            let problem = Problem::input(format!("the run in {} is still going", folder.display()));
            return Err(problem.help("wait for it, or stop it first").into());
        }
        Ok(Self { folder: folder.to_owned(), _lock: lock })
    }

    /// Starts a journal from `head`, in place of the folder's journal or record. A crash leaves one of them whole.
    pub fn reopen(self, head: Record) -> Result<Journal> {
        let reopen = || {
            let pending = PendingFile::new(&self.folder)?;
            let journal = Journal::start(&self.folder, pending.file().try_clone()?, head)?;
            pending.replace(&self.folder.join(JOURNAL_FILE))?;
            let record = self.folder.join(RECORD_FILE);
            if record.exists() {
                fs::remove_file(record)?;
            }
            anyhow::Ok(journal)
        };
        reopen().with_context(|| format!("cannot write in {}", self.folder.display()))
    }
}

fn create_file(path: &Path) -> std::io::Result<File> {
    File::create_new(path).inspect(|_| hand_over(path))
}

fn make_new(name: &str) -> std::io::Result<PathBuf> {
    const LONGEST_NAME: usize = 60;
    let is_safe = |c: &char| c.is_alphanumeric() || "-_.".contains(*c);
    let name: String = name.chars().map(|c| Some(c).filter(is_safe).unwrap_or('-')).take(LONGEST_NAME).collect();
    let stem =
        format!("results/{}-{}", name.trim_start_matches('.'), jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
    make_folders(Path::new("results"))?;
    let mut folder = PathBuf::from(&stem);
    for attempt in 2.. {
        match make(&folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => folder = format!("{stem}-{attempt}").into(),
            Err(error) => return Err(error),
            Ok(()) => break,
        }
    }
    Ok(folder)
}

/// Like `create_dir_all`, but for the user who ran `sudo runner`.
pub fn make_folders(folder: &Path) -> std::io::Result<()> {
    let missing: Vec<&Path> =
        folder.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.is_dir()).collect();
    // Another run may be making the same folders.
    missing
        .into_iter()
        .rev()
        .try_for_each(|path| make(path).or_else(|error| if path.is_dir() { Ok(()) } else { Err(error) }))
}

fn make(folder: &Path) -> std::io::Result<()> {
    fs::create_dir(folder).inspect(|()| hand_over(folder))
}
