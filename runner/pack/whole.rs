//! All the files of a scenario's folder. A script may read any of them, and do something else if one is missing.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::globs;
use crate::record;

const MOST_FILES: usize = 10_000;
const MOST_BYTES: u64 = 256 << 20;

/// Their paths from `folder`, without result folders and names that start with a dot. The error is a reason.
pub fn files(folder: &Path) -> Result<Vec<PathBuf>, String> {
    let mut routes =
        globs::matches_outside(folder, Path::new("**"), &|path| path != folder && record::is_folder(path))?;
    routes.retain(|route| folder.join(route).is_file());
    if routes.len() > MOST_FILES {
        return Err(format!("it has more than {MOST_FILES} files"));
    }
    let size = |route: &PathBuf| {
        let name = route.to_str().ok_or_else(|| format!("the name of {} is not UTF-8", route.display()))?;
        let file = File::open(folder.join(route)).and_then(|file| file.metadata());
        file.map(|file| file.len()).map_err(|error| format!("cannot read {name}: {error}"))
    };
    match routes.iter().map(size).sum::<Result<u64, String>>()? {
        ..=MOST_BYTES => Ok(routes),
        _ => Err(format!("it holds more than {} MiB", MOST_BYTES >> 20)),
    }
}
