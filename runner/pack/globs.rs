//! Finds the files that a glob of `files` matches.
//!
//! The glob crate's own walk would follow a loop of links, and takes only a folder whose path is UTF-8.

use std::fs;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::manifest::MOST_PATHS;

/// As in a shell, a wildcard passes over a name that starts with a dot.
const OPTIONS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };
const MOST_VISITS: usize = 20 * MOST_PATHS;

/// The paths from `folder` of what matches, other than folders. A folder stands for all that is in it.
pub fn matches(folder: &Path, glob: &Path) -> Result<Vec<PathBuf>, String> {
    matches_outside(folder, glob, &|_| false)
}

/// The same, without looking into any folder that `is_skipped`.
pub fn matches_outside(folder: &Path, glob: &Path, is_skipped: &dyn Fn(&Path) -> bool) -> Result<Vec<PathBuf>, String> {
    let parts: Vec<String> = glob.iter().map(|part| part.to_string_lossy().into_owned()).collect();
    let mut walk = Walk { folder, is_skipped, open: Vec::new(), found: Vec::new(), visits: 0 };
    walk.visit(PathBuf::new(), &Vec::from_iter(parts.iter().map(String::as_str)))?;
    Ok(walk.found)
}

struct Walk<'a> {
    folder: &'a Path,
    is_skipped: &'a dyn Fn(&Path) -> bool,
    /// The real paths of the folders that `**` is inside.
    open: Vec<PathBuf>,
    found: Vec<PathBuf>,
    visits: usize,
}

impl Walk<'_> {
    fn visit(&mut self, route: PathBuf, parts: &[&str]) -> Result<(), String> {
        self.visits += 1;
        if self.visits > MOST_VISITS {
            return Err("it leads through too many files".to_owned());
        }
        let path = self.folder.join(&route);
        if !path.is_dir() {
            let is_match = matches!(parts, [] | ["**"]) && path.symlink_metadata().is_ok();
            self.found.extend(is_match.then_some(route));
            return Ok(());
        }
        match parts {
            _ if (self.is_skipped)(&path) => Ok(()),
            [] => self.visit(route, &["**"]),
            ["**", rest @ ..] => {
                let real = path.canonicalize().unwrap_or(path);
                if self.open.contains(&real) {
                    return Ok(());
                }
                if !rest.is_empty() {
                    self.visit(route.clone(), rest)?;
                }
                self.open.push(real);
                let visited = self.children(&route, "*", parts);
                self.open.pop();
                visited
            }
            // A name that exists is taken as it stands, brackets and all.
            [name, rest @ ..] if path.join(name).symlink_metadata().is_ok() && !name.contains(['*', '?']) => {
                self.visit(route.join(name), rest)
            }
            [pattern, rest @ ..] => self.children(&route, pattern, rest),
        }
    }

    fn children(&mut self, route: &Path, pattern: &str, rest: &[&str]) -> Result<(), String> {
        let pattern = Pattern::new(pattern).map_err(|error| error.msg.to_owned())?;
        let unreadable = |error| format!("cannot list {}: {error}", Path::new(".").join(route).display());
        for entry in fs::read_dir(self.folder.join(route)).map_err(unreadable)? {
            let name = entry.map_err(unreadable)?.file_name();
            if pattern.matches_with(&name.to_string_lossy(), OPTIONS) {
                self.visit(route.join(name), rest)?;
            }
        }
        Ok(())
    }
}
