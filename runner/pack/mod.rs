//! A pack: one tar archive with a scenario and every file that it needs. `docs/reference/pack.md` gives the format.

mod contents;
mod folder;
mod globs;
mod manifest;
mod read;
pub mod whole;
mod write;

use std::ops::Deref;
use std::path::Path;

use anyhow::Result;

pub use contents::Contents;
use folder::Folder;
pub use manifest::Manifest;
pub use read::is_pack;
pub use write::create;

use crate::problem::Problem;
use crate::scenario::{self, Document};

/// A scenario from its own file or from a pack, whose files last as long as this does.
pub struct Opened {
    document: Document,
    pub manifest: Option<Manifest>,
    _folder: Option<Folder>,
}

/// Loads a scenario, or verifies and unpacks a pack.
pub fn open(path: &Path) -> Result<Opened> {
    if let Some(program) = read::decompressor(path) {
        let problem = Problem::input(format!("{} is compressed", path.display()));
        return Err(problem.help(format!("run `{program}` on it first")).into());
    }
    if !is_pack(path) {
        return Ok(Opened { document: scenario::load(path)?, manifest: None, _folder: None });
    }
    unpack(path, path)
}

fn unpack(path: &Path, shown: &Path) -> Result<Opened> {
    let folder = Folder::new()?;
    let manifest = read::unpack(path, shown, folder.path())?;
    let own = &manifest.scenario;
    let document = scenario::load_from(&folder.path().join(own), &shown.join(own), Some(folder.path()))?;
    Ok(Opened { document, manifest: Some(manifest), _folder: Some(folder) })
}

impl Deref for Opened {
    type Target = Document;

    fn deref(&self) -> &Document {
        &self.document
    }
}
