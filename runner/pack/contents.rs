//! Works out which files a pack holds, and where.
//!
//! A file goes where the text of its path leads, whatever links that path passes here. The top of the pack is the
//! highest folder that a `..` reaches, so it holds no more of this machine's folder names than it must.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use path_clean::clean;

use super::globs;
use crate::format::{Warning, WarningKind};
use crate::plan::{FilePath, Paths};
use crate::problem::Problem;
use crate::scenario::{Document, FileKind, NamedFile, Origin};

#[derive(Default)]
pub struct Contents {
    /// Each file by its path in the pack.
    pub(super) files: BTreeMap<String, PathBuf>,
    pub(super) scenario: String,
    /// The device and inode of each file.
    identities: HashSet<(u64, u64)>,
    /// The values whose files are left out, as they are written.
    left_out: HashSet<String>,
    /// What the scenario names and the pack lacks.
    pub warnings: Vec<Warning>,
}

struct FoundFile {
    /// From the scenario's folder, with `..` only at its start.
    route: PathBuf,
    path: PathBuf,
    origin: Origin,
}

impl Contents {
    /// `output` is left out if a glob matches it. `more` are further files, from the scenario's folder.
    pub fn of(document: &Document, output: &Path, more: &[PathBuf]) -> Result<Self> {
        let mut contents = Self::default();
        let mut found = Vec::new();
        for part in &document.parts {
            if part.route.is_absolute() {
                return Err(not_portable(&part.route, &part.origin).into());
            }
            found.push(FoundFile { route: clean(&part.route), path: part.path.clone(), origin: part.origin.clone() });
        }
        let own = found.len() - 1;
        let (paths, output) = (Paths::new(document), identity(output));
        for named in &document.named {
            for route in paths.of(named) {
                found.extend(contents.locate(document, named, route)?);
            }
        }
        for glob in document.scenario.files.iter().flat_map(|files| files.items()) {
            let origin = &glob.origin;
            let pattern = match paths.top_level(glob)? {
                FilePath::Absolute(path) => return Err(not_portable(&path, origin).into()),
                FilePath::Beside(path) | FilePath::FromScenario(path) => path,
            };
            let wrong = |why: &str| origin.problem(format!("cannot pack `{}`: {why}", pattern.display()));
            let mut routes = globs::matches(&document.folder, &pattern).map_err(|why| wrong(&why))?;
            routes.retain(|route| output.is_none() || output != identity(&document.folder.join(route)));
            if routes.is_empty() || glob.text.is_empty() {
                let help = "`files` starts from the scenario's folder, and `*` passes over names that start with a dot";
                return Err(wrong("it matches no file").help(help).into());
            }
            let at = |route: PathBuf| FoundFile {
                route: clean(&route),
                path: document.folder.join(route),
                origin: origin.clone(),
            };
            found.extend(routes.into_iter().map(at));
        }
        let at =
            |route| FoundFile { route: clean(route), path: document.folder.join(route), origin: Origin::default() };
        found.extend(more.iter().map(at));
        contents.arrange(&document.folder, &found, own)?;
        Ok(contents)
    }

    pub fn holds(&self, path: &Path) -> bool {
        identity(path).is_some_and(|identity| self.identities.contains(&identity))
    }

    pub(super) fn lacks(&self, named: &NamedFile) -> bool {
        self.left_out.contains(&named.path.text)
    }

    fn locate(
        &mut self,
        document: &Document,
        named: &NamedFile,
        route: Result<FilePath, Problem>,
    ) -> Result<Option<FoundFile>, Problem> {
        let (origin, is_object) = (&named.path.origin, named.kind == FileKind::Object);
        let (route, path) = match route {
            Ok(FilePath::Beside(path)) => (origin.route().join(&path), origin.folder().join(path)),
            Ok(FilePath::FromScenario(path)) => (path.clone(), document.folder.join(path)),
            Ok(FilePath::Absolute(path)) if !is_object => return Err(not_portable(&path, origin)),
            Ok(FilePath::Absolute(_)) => return Ok(self.leave_out(named, "its path is absolute")),
            Err(_) => return Ok(self.leave_out(named, "its path depends on `--set` or the environment")),
        };
        let workloads = || document.scenario.workloads.values();
        let variants = workloads().flat_map(|it| it.variants.values()).chain(document.scenario.variants.values());
        let may_be_built = workloads().any(|it| it.setup.is_some() || it.prepare.is_some())
            || variants.flatten().any(|it| it.setup.is_some() || it.prepare.is_some());
        if is_object && may_be_built && !path.exists() {
            return Ok(self.leave_out(named, "it does not exist, so a hook must build it"));
        }
        Ok(Some(FoundFile { route: clean(&route), path, origin: origin.clone() }))
    }

    fn leave_out(&mut self, named: &NamedFile, why: &str) -> Option<FoundFile> {
        let message = format!("the {} `{}` is not packed: {why}", named.kind.name(), named.path.text);
        if self.left_out.insert(named.path.text.clone()) {
            self.warnings
                .push(Warning::new(WarningKind::NotPacked, message).advice("list under `files` whatever it needs"));
        }
        None
    }

    fn arrange(&mut self, folder: &Path, found: &[FoundFile], own: usize) -> Result<(), Problem> {
        let climb = |file: &FoundFile| file.route.components().take_while(|part| *part == Component::ParentDir).count();
        let height = found.iter().map(climb).max().unwrap_or(0);
        let names: Vec<&OsStr> = folder.iter().skip(1).collect();
        let inside: PathBuf = names[names.len().saturating_sub(height)..].iter().collect();
        for (index, file) in found.iter().enumerate() {
            let wrong = |why: &str| file.origin.problem(format!("cannot pack {}: {why}", file.route.display()));
            let metadata = file.path.metadata().map_err(|error| wrong(&error.to_string()))?;
            if !metadata.is_file() {
                return Err(wrong("it is not a regular file"));
            }
            let name = clean(inside.join(&file.route)).into_os_string().into_string();
            let name = name.map_err(|_| wrong("its path is not UTF-8").help("rename it"))?;
            if index == own {
                self.scenario.clone_from(&name);
            }
            self.identities.extend(identity(&file.path));
            if let Some(other) = self.files.insert(name, file.path.clone())
                && identity(&other) != identity(&file.path)
            {
                let problem = wrong(&format!("{} would have the same place in the pack", other.display()));
                return Err(problem.help("write its path without `..` after a symbolic link"));
            }
        }
        Ok(())
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

fn not_portable(path: &Path, origin: &Origin) -> Problem {
    let problem = origin.problem(format!("cannot pack {}: another machine has no such path", path.display()));
    problem.help("write a relative path, to the file or to a symbolic link to it")
}
