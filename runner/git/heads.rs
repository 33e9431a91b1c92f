//! The commits that working trees are at, for the records of runs that name no revision.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Repository;
use crate::format::Revision;

/// What has been found out, by the top of each working tree. It is `None` where git could not tell.
#[derive(Default)]
pub struct Heads(RefCell<HashMap<PathBuf, Option<Head>>>);

struct Head {
    repository: Repository,
    /// When the files that a checkout or a commit writes were last written. A hook may do either in mid-run.
    written: [Option<SystemTime>; 3],
    revision: Revision,
}

impl Heads {
    /// That of the working tree which holds a program, or else the folder that it runs in. A program on PATH counts as
    /// installed, although version managers keep theirs in a repository.
    pub fn of(&self, program: &Path, cwd: &Path) -> Option<Revision> {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let own = program.parent().filter(|folder| std::env::split_paths(&search_path).all(|it| it != *folder));
        let top = own.and_then(top_of).or_else(|| top_of(cwd))?;
        let mut known = self.0.borrow_mut();
        let head = known.entry(top).or_insert_with_key(|top| {
            Head::read(Repository::find(top).inspect_err(|why| log::debug!("no revision is noted: {why}")).ok()?)
        });
        if let Some(stale) = head.take_if(|head| head.written != written(&head.repository)) {
            *head = Head::read(stale.repository);
        }
        Some(head.as_ref()?.revision.clone())
    }
}

impl Head {
    fn read(repository: Repository) -> Option<Self> {
        let (commit, changes) =
            repository.head().inspect_err(|why| log::debug!("no revision is noted: {why}")).ok()??;
        Some(Self { written: written(&repository), revision: commit.revision(changes > 0), repository })
    }
}

fn top_of(folder: &Path) -> Option<PathBuf> {
    folder.canonicalize().ok()?.ancestors().find(|folder| folder.join(".git").exists()).map(Path::to_owned)
}

fn written(repository: &Repository) -> [Option<SystemTime>; 3] {
    ["HEAD", "index", "logs/HEAD"].map(|file| repository.git_dir.join(file).metadata().ok()?.modified().ok())
}
