//! Loads a scenario file into types. Every value keeps the text that was typed, its templates, and its place.

mod de;
mod extends;
mod field;
mod libyaml;
mod model;
mod named;
mod origin;
mod pasted;
mod syntax;
mod tree;
mod write;

use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use serde::Deserialize;

use extends::Part;
pub use field::{Count, Cpus, Field, FromText, MapOr, Name, Placed, Share, Short, Text};
pub use model::*;
pub use named::{FileKind, NamedFile, is_template};
pub use origin::Origin;
use origin::YamlFile;
use tree::{Node, Value};

use crate::format::VERSION;
use crate::problem::Problem;

const SIZE_LIMIT: u64 = 1 << 20;

/// A scenario and where it came from.
pub struct Document {
    pub scenario: Scenario,
    /// What the result folder keeps: the text as it was written, or with `extends` the files merged into one.
    pub text: String,
    /// The absolute path of the folder that its commands start from.
    pub folder: PathBuf,
    /// The name of a scenario that does not give one.
    pub stem: String,
    /// The files that it extends, and last its own.
    pub parts: Vec<Part>,
    /// Its plugins, templates and BPF objects.
    pub named: Vec<NamedFile>,
    /// Each value that holds a template, with its key.
    pub templates: Vec<(String, Text)>,
    /// The folder that its pack was unpacked into.
    pub pack: Option<PathBuf>,
}

impl Document {
    /// Its path as it was given, unless the runner wrote it or it came from a pack.
    pub fn shown_path(&self) -> Option<&str> {
        self.parts.last().filter(|_| self.pack.is_none()).map(|own| &*own.file.name)
    }
}

pub fn load(path: &Path) -> Result<Document> {
    load_from(path, path, None)
}

/// Loads a scenario that messages call `shown`. One that came from a pack can extend only what is in that folder.
pub fn load_from(path: &Path, shown: &Path, pack: Option<&Path>) -> Result<Document> {
    let (mut root, parts) = extends::load(path, shown, pack)?;
    let scenario = Scenario::deserialize(&root)?;
    let (templates, named) = (named::templates(&root, ""), named::gather(&mut root));
    let own = &parts.last().context("no file was read")?.file;
    let text = if parts.len() == 1 { Some(own.text.clone()) } else { write::yaml(&root, SIZE_LIMIT as usize) };
    let text = text.ok_or_else(|| {
        let limit = SIZE_LIMIT >> 20;
        Problem::input(format!("{} is larger than the limit of {limit} MiB once it is merged", shown.display()))
            .help("use params in place of repeated aliases")
    })?;
    let (folder, stem) = (own.folder.clone(), path.file_stem().unwrap_or_default().to_string_lossy().into_owned());
    Ok(Document { scenario, text, folder, stem, parts, named, templates, pack: pack.map(Path::to_owned) })
}

/// A scenario that the runner wrote. The user has not seen its text, so errors show none of it.
pub fn generated(text: String, folder: PathBuf, stem: &str) -> Result<Document, Problem> {
    let file =
        YamlFile { name: "the scenario".into(), text: text.clone(), folder: folder.clone(), ..YamlFile::default() };
    let root = top_level(&Rc::new(file))?;
    let scenario = Scenario::deserialize(&root)?;
    let (parts, named, templates) = (Vec::new(), Vec::new(), named::templates(&root, ""));
    Ok(Document { scenario, text, folder, stem: stem.to_owned(), parts, named, templates, pack: None })
}

/// Refuses a path that leads out of a pack, since whoever wrote the pack may not read this host's files.
pub fn confine(pack: Option<&Path>, path: &Path, origin: &Origin) -> Result<(), Problem> {
    let Some(pack) = pack else { return Ok(()) };
    // A pack holds no links, so the text of a path tells where it leads.
    let mut reached = PathBuf::new();
    for part in origin.folder().join(path).components() {
        if part == Component::ParentDir {
            reached.pop();
        } else {
            reached.push(part);
        }
        if !pack.starts_with(&reached) && !reached.starts_with(pack) {
            break;
        }
    }
    if reached.starts_with(pack) {
        return Ok(());
    }
    let problem = origin.problem(format!("{} is outside the pack", path.display()));
    Err(problem.help("a pack can use only the plugins, templates and scenarios that it holds"))
}

/// One file's tree, which is a mapping, without its `x-` keys.
fn top_level(file: &Rc<YamlFile>) -> Result<Node, Problem> {
    let mut root = tree::parse(file)?;
    let Value::Map(entries) = &mut root.value else {
        return Err(Problem::input(format!("{} is not a scenario", file.name))
            .help("a scenario is a YAML mapping with at least `version: 1` and `workloads`"));
    };
    entries.retain(|(key, _)| !key.text().starts_with("x-"));
    check_version(entries)?;
    pasted::check(&root)?;
    Ok(root)
}

/// The version is checked before any other key, since a newer scenario's unknown keys are not the user's mistake.
fn check_version(entries: &[(Node, Node)]) -> Result<(), Problem> {
    let Some((_, node)) = entries.iter().find(|(key, _)| key.text() == "version") else { return Ok(()) };
    match node.text().parse::<u64>() {
        Ok(version) if version == u64::from(VERSION) => Ok(()),
        Ok(version) if version > u64::from(VERSION) => Err(node
            .origin
            .problem(format!("this is a version {version} scenario; this runner reads version {VERSION}"))
            .help("upgrade runner")),
        _ => Err(node.origin.problem("there is no such version").help(format!("write `version: {VERSION}`"))),
    }
}
