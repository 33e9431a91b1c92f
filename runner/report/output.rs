//! Writes reports and their files: whole or not at all, never over the record, and never through a link that
//! the user did not name.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};

use super::Rendered;
use crate::host::user::hand_over;
use crate::problem::Problem;
use crate::record::{ARTIFACTS_FOLDER, JOURNAL_FILE, RECORD_FILE, SCENARIO_FILE};

/// What the runner itself keeps in a result folder.
const RESERVED: [&str; 4] = [RECORD_FILE, SCENARIO_FILE, JOURNAL_FILE, ARTIFACTS_FOLDER];

/// Where a report goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Stdout,
    /// A scenario's `output`: plain names, from the result folder down.
    InFolder(PathBuf),
    /// `--output`.
    Anywhere(PathBuf),
}

impl Destination {
    pub(super) fn in_folder(output: &Path) -> Result<Self, Problem> {
        let refuse = |why: &str| {
            Problem::input(format!("a report cannot be written to `{}`: {why}", output.display()))
                .help("name a file in the result folder, such as `report.md`")
        };
        let path: PathBuf = output.components().filter(|part| *part != Component::CurDir).collect();
        if !path.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(refuse("that is outside the result folder"));
        }
        if path.file_name().is_none() || output.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(refuse("that is a folder"));
        }
        if is_reserved(&path) {
            return Err(refuse("that name belongs to the record"));
        }
        Ok(Self::InFolder(path))
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Stdout => None,
            Self::InFolder(path) | Self::Anywhere(path) => Some(path),
        }
    }
}

/// Says why a plugin may not write a file of this name.
pub(super) fn check_name(name: &str) -> Result<(), &'static str> {
    if name.is_empty() || name.starts_with('.') || name.contains(|c: char| matches!(c, '/' | '\\') || c.is_control()) {
        Err("`files` takes plain names, with no folder and no leading dot")
    } else if is_reserved(Path::new(name)) {
        Err("that name belongs to the record")
    } else {
        Ok(())
    }
}

/// Takes a path from the result folder. Some file systems ignore case.
fn is_reserved(path: &Path) -> bool {
    path.iter().next().is_some_and(|first| RESERVED.iter().any(|name| first.eq_ignore_ascii_case(name)))
}

/// Writes the files of all the reports of one record.
pub struct Writer<'a> {
    folder: Option<&'a Path>,
    destinations: Vec<&'a Destination>,
    written: Vec<PathBuf>,
}

impl<'a> Writer<'a> {
    /// `folder` is the result folder, if there is one.
    pub fn new(folder: Option<&'a Path>) -> Self {
        Self { folder, destinations: Vec::new(), written: Vec::new() }
    }

    /// Keeps the places of all the reports free of other files.
    pub fn reserve(self, destinations: impl Iterator<Item = &'a Destination>) -> Self {
        Self { destinations: destinations.collect(), ..self }
    }

    /// The files so far, in order.
    pub fn written(&self) -> &[PathBuf] {
        &self.written
    }

    /// Writes the report, unless it is for standard output, and the files beside it.
    pub fn write(&mut self, destination: &Destination, rendered: &Rendered) -> Result<()> {
        self.keep_off_other_reports(destination, rendered)?;
        let beside = match destination {
            Destination::Stdout if rendered.files.is_empty() => return Ok(()),
            Destination::Stdout => self.result_folder()?.to_owned(),
            Destination::InFolder(name) => {
                let folder = make_folders(self.result_folder()?, parent(name), false)?;
                self.put(folder.join(name.file_name().unwrap_or_default()), &rendered.text, replace)?;
                folder
            }
            Destination::Anywhere(path) => {
                keep_off_records(path)?;
                let folder = make_folders(Path::new(""), parent(path), true)?;
                // The user may well mean /dev/stdout or a pipe, which a rename would destroy.
                let is_special = fs::symlink_metadata(path).is_ok_and(|file| !file.is_file());
                self.put(path.clone(), &rendered.text, if is_special { write_through } else { replace })?;
                folder
            }
        };
        rendered.files.iter().try_for_each(|(name, text)| self.put(beside.join(name), text, replace))
    }

    /// Refuses a file that would take the place of another report or of its folder, whichever is written first.
    fn keep_off_other_reports(&self, destination: &Destination, rendered: &Rendered) -> Result<(), Problem> {
        let beside = destination.path().map_or(Path::new(""), parent);
        let others = || self.destinations.iter().filter(|it| **it != destination).filter_map(|it| it.path());
        let Some(name) = rendered.files.keys().find(|name| others().any(|it| it.starts_with(beside.join(name)))) else {
            return Ok(());
        };
        let message =
            format!("plugin `{}` may not write the file {name:?}: another report goes there", rendered.plugin);
        Err(Problem::run(message).help("give that report another `output`"))
    }

    fn result_folder(&self) -> Result<&'a Path, Problem> {
        self.folder.ok_or_else(|| {
            Problem::run("the report comes with files, and there is no result folder for them")
                .help("name a file with --output, and they are written beside it")
        })
    }

    fn put(&mut self, path: PathBuf, text: &str, write: fn(&Path, &str) -> io::Result<()>) -> Result<()> {
        if self.written.contains(&path) {
            let message = format!("{} has just been written, and would be overwritten", path.display());
            return Err(Problem::run(message).help("give each report an `output` of its own").into());
        }
        write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        self.written.push(path);
        Ok(())
    }
}

/// Refuses a path that is part of any record: this one, or an input of `runner compare`.
fn keep_off_records(path: &Path) -> Result<(), Problem> {
    // A killed run has no record.json yet, and a report of that name would be taken for one.
    let to_be = || Some(Path::new(".").join(parent(path)).canonicalize().ok()?.join(path.file_name()?));
    let Some(real) = path.canonicalize().ok().or_else(to_be) else { return Ok(()) };
    let holds_record = |folder: &Path| folder.join(RECORD_FILE).exists() || folder.join(JOURNAL_FILE).exists();
    if real.ancestors().any(|folder| real.strip_prefix(folder).is_ok_and(is_reserved) && holds_record(folder)) {
        let message = format!("{} belongs to a record, and is never overwritten", path.display());
        return Err(Problem::input(message).help("give --output another name"));
    }
    Ok(())
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

/// Makes each folder from `base` down to `base/path`, and returns the last.
fn make_folders(base: &Path, path: &Path, follow_links: bool) -> Result<PathBuf> {
    let mut folder = base.to_owned();
    for part in path {
        folder.push(part);
        match fs::symlink_metadata(&folder) {
            Ok(found) if found.is_symlink() && !follow_links => {
                let message = format!("{} is a symbolic link, which a report does not follow", folder.display());
                return Err(Problem::run(message).help("remove the link, or choose another `output`").into());
            }
            Ok(_) => {}
            Err(_) => {
                fs::create_dir(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
                hand_over(&folder);
            }
        }
    }
    Ok(folder)
}

/// A rename replaces a symbolic link itself, and not what it points to.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(parent(path))?;
    file.write_all(text.as_bytes())?;
    file.persist(path)?;
    hand_over(path);
    Ok(())
}

fn write_through(path: &Path, text: &str) -> io::Result<()> {
    fs::write(path, text)
}
