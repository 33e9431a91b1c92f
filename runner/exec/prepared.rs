//! Finds a file that each variant's `prepare` sets to its own liking, as `ln -sf old app` does.
//!
//! In a lockstep round all `prepare` hooks run before any workload, so every variant would then run with the last one's.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A larger tree is looked at only this far, from its top down.
const MOST_ENTRIES: usize = 10_000;
/// Two programs differ by their build ids, which are in their first pages.
const MOST_BYTES: u64 = 64 << 10;

/// The inode and the time of change of each file and link under a folder.
pub struct Listing(HashMap<PathBuf, (u64, i64, i64)>);

/// How each file that a hook has written begins, or where each link leads.
#[derive(Default)]
pub struct Written(HashMap<PathBuf, Vec<u8>>);

impl Listing {
    pub fn of(folder: &Path) -> Self {
        let (mut files, mut folders, mut left) = (HashMap::new(), VecDeque::from([folder.to_owned()]), MOST_ENTRIES);
        while let Some(folder) = folders.pop_front().filter(|_| left > 0) {
            for entry in folder.read_dir().into_iter().flatten().flatten().take(left) {
                left -= 1;
                match entry.metadata() {
                    Ok(it) if it.is_dir() => folders.push_back(entry.path()),
                    Ok(it) if it.is_file() || it.is_symlink() => {
                        files.insert(entry.path(), (it.ino(), it.ctime(), it.ctime_nsec()));
                    }
                    _ => {}
                }
            }
        }
        Self(files)
    }

    pub fn written_since(self, earlier: &Self) -> Written {
        let read = |path: PathBuf| {
            let mut start = Vec::new();
            match fs::read_link(&path) {
                Ok(target) => start = [target.into_os_string().into_vec(), vec![0]].concat(),
                Err(_) => drop(File::open(&path).ok()?.take(MOST_BYTES).read_to_end(&mut start).ok()?),
            }
            Some((path, start))
        };
        let changed = self.0.into_iter().filter(|(path, state)| earlier.0.get(path) != Some(state));
        Written(changed.filter_map(|(path, _)| read(path)).collect())
    }
}

/// A file that two hooks have left with different contents. One that they only append to is no such file.
pub fn clash<'w>(all: &[&'w Written]) -> Option<&'w Path> {
    let mut first: HashMap<&Path, &[u8]> = HashMap::new();
    all.iter().flat_map(|written| &written.0).find_map(|(path, own)| {
        let other = *first.entry(path).or_insert(own);
        (!own.starts_with(other) && !other.starts_with(own)).then_some(&**path)
    })
}
