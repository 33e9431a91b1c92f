//! Writes the files under `artifacts/`. A file has a temporary name while it is written, and gets its own once whole.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::{ARTIFACTS_FOLDER, names};
use crate::host::user::hand_over;

/// The artifacts of one result folder. Its paths start from that folder.
pub struct Store {
    root: PathBuf,
    /// The folder for each name in each parent.
    folders: HashMap<(String, String), String>,
    /// Every path that was given out, folded.
    taken: HashSet<String>,
}

/// An uncommitted file. Dropping it deletes it.
pub struct PendingFile(NamedTempFile);

impl Store {
    pub fn new(result_folder: &Path) -> Self {
        Self { root: result_folder.to_owned(), folders: HashMap::new(), taken: HashSet::new() }
    }

    /// Writes `artifacts/<case>/<variant>/<name>-<ending>`, and returns that path.
    pub fn put(
        &mut self,
        names: [&str; 3],
        ending: &str,
        write: impl FnOnce(&File) -> io::Result<()>,
    ) -> Result<String> {
        let written = PendingFile::new(&self.root).and_then(|pending| write(pending.file()).map(|()| pending));
        let pending = written.with_context(|| format!("cannot write {ending} in {}", self.root.display()))?;
        self.commit(pending, names, ending, None)
    }

    /// Gives a whole file its name, and returns that path. A numbered `part` gets one that no final file has.
    pub fn commit(
        &mut self,
        pending: PendingFile,
        [case, variant, name]: [&str; 3],
        ending: &str,
        part: Option<usize>,
    ) -> Result<String> {
        let of_case = self.folder(ARTIFACTS_FOLDER, case);
        let of_variant = self.folder(&of_case, variant);
        let ending = part.map_or_else(|| format!("-{ending}"), |number| format!("-{ending}.{number}.part"));
        let path = self.claim(&of_variant, name, &ending);
        let whole = self.root.join(&path);
        let committed = || {
            [ARTIFACTS_FOLDER, &of_case, &of_variant].iter().try_for_each(|folder| make(&self.root.join(folder)))?;
            // Waiting for the disk in every round would disturb the next, and gzip's checksum guards a part.
            if part.is_none() {
                pending.file().sync_data()?;
            }
            io::Result::Ok(pending.0.persist_noclobber(&whole)?)
        };
        committed().with_context(|| format!("cannot write {}", whole.display()))?;
        Ok(path)
    }

    /// Deletes a file, and frees its name.
    pub fn remove(&mut self, path: &str) {
        self.taken.remove(&names::fold(path));
        // The record of a resumed run may name any path.
        let whole = self.root.join(path);
        let folders = [whole.parent().unwrap_or(&whole), &self.root].map(|folder| folder.canonicalize().ok());
        if matches!(folders, [Some(own), Some(root)] if own.starts_with(root.join(ARTIFACTS_FOLDER))) {
            let _ = fs::remove_file(whole);
        }
    }

    fn folder(&mut self, parent: &str, name: &str) -> String {
        let key = (parent.to_owned(), name.to_owned());
        let path = self.folders.get(&key).cloned().unwrap_or_else(|| self.claim(parent, name, ""));
        self.folders.insert(key, path.clone());
        path
    }

    /// A new path. Names that differ only in case, or beyond where they are cut, get a number.
    fn claim(&mut self, parent: &str, name: &str, ending: &str) -> String {
        let stem = format!("{parent}/{}", names::escape(name));
        let (mut path, mut number) = (format!("{stem}{ending}"), 1);
        while !self.taken.insert(names::fold(&path)) || self.root.join(&path).symlink_metadata().is_ok() {
            number += 1;
            path = format!("{stem}~{number}{ending}");
        }
        path
    }
}

impl PendingFile {
    pub fn new(result_folder: &Path) -> io::Result<Self> {
        let readable = Permissions::from_mode(0o666);
        let file = tempfile::Builder::new().prefix(".uncommitted-").permissions(readable).tempfile_in(result_folder)?;
        hand_over(file.path());
        Ok(Self(file))
    }

    pub fn file(&self) -> &File {
        self.0.as_file()
    }

    /// Puts it on the disk, in place of any file at `path`.
    pub fn replace(self, path: &Path) -> io::Result<()> {
        self.file().sync_data()?;
        Ok(self.0.persist(path).map(drop)?)
    }
}

/// A link will not do, since it could lead root out of the result folder.
fn make(folder: &Path) -> io::Result<()> {
    match fs::create_dir(folder) {
        Err(_) if folder.symlink_metadata().is_ok_and(|found| found.is_dir()) => Ok(()),
        made => made.inspect(|()| hand_over(folder)),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn names_never_collide_even_where_case_is_ignored() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Store::new(folder.path());
        let long = ["a", "b"].map(|end| "x".repeat(300) + end);
        let cut = "x".repeat(200);
        for (parts, path) in [
            (["sort", "new", "hot"], "sort/new/hot-cpu.prof"),
            (["sort", "new", "HOT"], "sort/new/HOT~2-cpu.prof"),
            (["sort", "New", "hot"], "sort/New~2/hot-cpu.prof"),
            (["sort", "new~2", "hot"], "sort/new~2~2/hot-cpu.prof"),
            (["sort/new", "..", "hot"], "sort%2Fnew/.%2E/hot-cpu.prof"),
            ([&long[0], "v", "hot"], &format!("{cut}~/v/hot-cpu.prof")),
            ([&long[1], "v", "hot"], &format!("{cut}~~2/v/hot-cpu.prof")),
        ] {
            let written = store.put(parts, "cpu.prof", |mut file| file.write_all(path.as_bytes())).unwrap();
            assert_eq!(written, format!("artifacts/{path}"));
            assert_eq!(fs::read_to_string(folder.path().join(written)).unwrap(), path);
        }
    }

    #[test]
    fn a_write_that_fails_leaves_no_file() {
        let folder = tempfile::tempdir().unwrap();
        let half = |mut file: &File| file.write_all(b"half").and(Err(io::ErrorKind::StorageFull.into()));
        assert!(Store::new(folder.path()).put(["c", "v", "hot"], "cpu.prof", half).is_err());
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
