//! Finds the inputs in the folders that were named.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::super::distinct;
use super::super::spec::{self, Spec};
use crate::parser::files;
use crate::problem::Problem;
use crate::record;

/// How far below a folder its result folders may lie, as in `results/2026/05/nightly`.
const DEEPEST: usize = 4;

/// A folder stands for its entries if it holds result folders, or is all that was named. Any other is one input, as
/// criterion's is.
pub fn specs(arguments: &[String]) -> Result<Vec<Spec>, Problem> {
    let mut specs = Vec::new();
    for spec in spec::parse_all(arguments)? {
        let folder = Path::new(&spec.path);
        if spec.path != files::STREAM {
            folder.metadata().map_err(|error| Problem::of_file(&format!("cannot read {}", spec.path), &error))?;
        }
        let is_alone = arguments.len() == 1;
        if !(is_alone && folder.is_dir() && !record::is_folder(folder) || holds_records(folder, DEEPEST)) {
            specs.push(spec);
            continue;
        }
        let mut found = Vec::new();
        gather(folder, DEEPEST, &mut found)?;
        // A link such as `latest` is no further run.
        let targets: HashSet<PathBuf> =
            found.iter().filter(|path| !path.is_symlink()).filter_map(|path| path.canonicalize().ok()).collect();
        found.retain(|path| !path.is_symlink() || !path.canonicalize().is_ok_and(|it| targets.contains(&it)));
        if found.is_empty() {
            return Err(Problem::input(format!("{} is empty", spec.path)).help("name a folder of results"));
        }
        specs.extend(found.iter().map(|path| {
            let name = if is_alone { path.strip_prefix(folder).unwrap_or(path) } else { path };
            let (label, path) = (name.display().to_string(), path.display().to_string());
            Spec { label, labelled: false, path, variant: spec.variant.clone() }
        }));
    }
    let labels = distinct(specs.iter().map(|spec| spec.label.clone()).collect());
    Ok(specs.into_iter().zip(labels).map(|(spec, label)| Spec { label, ..spec }).collect())
}

fn gather(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<(), Problem> {
    let unreadable = |error| Problem::of_file(&format!("cannot read {}", folder.display()), &error);
    let mut paths = entries(folder).map_err(unreadable)?;
    paths.sort_by_cached_key(|path| natural(&files::name(path)));
    for path in paths {
        if holds_records(&path, depth - 1) { gather(&path, depth - 1, found)? } else { found.push(path) }
    }
    Ok(())
}

/// All but what is hidden, and pipes and devices, which reading could wait on for ever.
fn entries(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| !files::name(path).starts_with('.') && (path.is_dir() || path.is_file() || !path.exists()));
    Ok(paths)
}

fn holds_records(folder: &Path, depth: usize) -> bool {
    let leads_to_one = |path: &PathBuf| record::is_folder(path) || !path.is_symlink() && holds_records(path, depth - 1);
    depth > 0 && !record::is_folder(folder) && entries(folder).is_ok_and(|paths| paths.iter().any(leads_to_one))
}

/// Sorts `night-9` before `night-10`.
fn natural(name: &str) -> Vec<(usize, Vec<u8>)> {
    let part = |part: &[u8]| match part.iter().position(|byte| *byte != b'0') {
        start if part[0].is_ascii_digit() => {
            (part.len() - start.unwrap_or(part.len()), part[start.unwrap_or(0)..].into())
        }
        _ => (usize::MAX, part.into()),
    };
    name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(part).collect()
}
