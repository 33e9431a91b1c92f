//! Reads a scenario's file and the files that it extends, and merges them into one tree.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};

use super::origin::{Origin, YamlFile};
use super::tree::{MOST_NODES, Node, Value};
use super::{SIZE_LIMIT, confine, top_level};
use crate::problem::{Problem, closest};
use crate::text;

const MOST_FILES: usize = 64;

/// One of the files that a scenario is made of.
pub struct Part {
    /// Where it is, with no link in its folder.
    pub path: PathBuf,
    /// The path to it from the scenario's folder, as `extends` writes it.
    pub route: PathBuf,
    /// Where it was named.
    pub origin: Origin,
    pub(super) file: Rc<YamlFile>,
}

/// Gives the merged tree, and its files in the order in which they override one another: the scenario's own is last.
pub fn load(path: &Path, shown: &Path, pack: Option<&Path>) -> Result<(Node, Vec<Part>)> {
    let mut reader = Reader { pack, open: Vec::new(), done: Vec::new(), merged: None, bytes: 0, nodes: 0 };
    let route = PathBuf::from(path.file_name().unwrap_or_default());
    reader.read(path, shown, route, Origin::default())?;
    Ok((reader.merged.context("no file was read")?, reader.done))
}

struct Reader<'a> {
    pack: Option<&'a Path>,
    /// The files that lead to the one being read, with the names that messages give them.
    open: Vec<(PathBuf, String)>,
    done: Vec<Part>,
    merged: Option<Node>,
    bytes: usize,
    nodes: usize,
}

impl Reader<'_> {
    fn read(&mut self, path: &Path, shown: &Path, route: PathBuf, origin: Origin) -> Result<()> {
        let absolute = std::path::absolute(path).with_context(|| format!("cannot locate {}", shown.display()))?;
        let folder = parent(&absolute).canonicalize().unwrap_or_else(|_| parent(&absolute).to_owned());
        let (given, path, name) =
            (path, folder.join(absolute.file_name().unwrap_or_default()), shown.display().to_string());
        if let Some(start) = self.open.iter().position(|(open, _)| *open == path) {
            let cycle: Vec<&str> = self.open[start..].iter().chain([&self.open[start]]).map(|it| &*it.1).collect();
            let problem = origin.problem(format!("`extends` goes in a cycle: {}", cycle.join(" → ")));
            return Err(problem.help("move what they share into a file that extends none of them").into());
        }
        // A file that two others extend counts once, or the second would undo what the first overrides.
        if self.done.iter().any(|part| part.path == path) {
            return Ok(());
        }
        if self.open.len() + self.done.len() >= MOST_FILES {
            return Err(origin.problem(format!("the scenario is made of more than {MOST_FILES} files")).into());
        }
        let text = text::read(given, SIZE_LIMIT)?;
        self.bytes += text.len();
        let file = Rc::new(YamlFile { name, text, is_shown: true, folder, route: parent(&route).to_owned() });
        let mut root = top_level(&file)?;
        self.nodes += root.count();
        if !self.open.is_empty() && (self.bytes as u64 > SIZE_LIMIT || self.nodes > MOST_NODES) {
            let limits = format!("{} MiB of text or {MOST_NODES} values", SIZE_LIMIT >> 20);
            return Err(origin.problem(format!("with this file the scenario has more than {limits}")).into());
        }

        self.open.push((path.clone(), file.name.clone()));
        for base in root.remove("extends").map_or(Ok(Vec::new()), paths)? {
            let from = |folder: &Path| folder.join(base.text()).components().filter(is_not_dot).collect::<PathBuf>();
            let shown = from(parent(shown));
            self.check_readable(&base, &from(&file.folder), &shown)?;
            self.read(&from(&file.folder), &shown, from(&file.route), base.origin.clone())?;
        }
        self.open.pop();

        match &mut self.merged {
            None => self.merged = Some(root),
            Some(merged) => merge(merged, root, "")?,
        }
        self.done.push(Part { path, route, origin, file });
        Ok(())
    }

    /// Refuses a base that could not be read, so that the error has a place, and a pipe cannot block the runner.
    fn check_readable(&self, base: &Node, path: &Path, shown: &Path) -> Result<(), Problem> {
        confine(self.pack, Path::new(base.text()), &base.origin)?;
        let what = format!("cannot read {}", shown.display());
        let problem =
            match path.metadata().and_then(|file| file.is_file().then(|| std::fs::File::open(path)).transpose()) {
                Ok(Some(_)) => return Ok(()),
                Ok(None) => Problem::input(format!("{what}: it is not a file")),
                Err(error) => Problem::of_file(&what, &error),
            };
        let help = if base.text().contains("{{") {
            "`extends` is read before there are params, so it takes no `{{ }}`"
        } else {
            "`extends` starts from the folder of the file that it stands in"
        };
        Err(problem.at(base.origin.location()).help(help))
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn is_not_dot(part: &Component<'_>) -> bool {
    *part != Component::CurDir
}

fn paths(extends: Node) -> Result<Vec<Node>, Problem> {
    let paths = match extends.value {
        Value::Null(_) => Vec::new(),
        Value::List(items) => items,
        _ => vec![extends],
    };
    match paths.iter().find(|path| !matches!(&path.value, Value::Scalar(text) if !text.is_empty())) {
        Some(wrong) => Err(wrong
            .origin
            .problem("`extends` takes a path, or a list of paths")
            .help("write `extends: common.yaml`, or `extends: [first.yaml, second.yaml]`")),
        None => Ok(paths),
    }
}

/// Lays `over` on `base`, which are the values of the key `name`. An inherited key keeps its position, since the
/// order of variants counts.
fn merge(base: &mut Node, over: Node, name: &str) -> Result<(), Problem> {
    let Value::Map(changes) = over.value else {
        *base = over;
        return Ok(());
    };
    let inherited = match std::mem::replace(&mut base.value, Value::Map(Vec::new())) {
        Value::Map(entries) => entries,
        _ => Vec::new(),
    };
    let positions: HashMap<String, usize> = inherited.iter().map(|(key, _)| key.text().to_owned()).zip(0..).collect();
    let mut entries: Vec<Option<(Node, Node)>> = inherited.into_iter().map(Some).collect();
    for (key, value) in changes {
        let position = positions.get(key.text()).copied();
        match (&value.value, position) {
            (Value::Null(_), Some(position)) => entries[position] = None,
            // A key with nothing after it, such as a variant with no settings, means what it would in a file alone.
            (Value::Null(written), None) if !written.is_empty() => {
                let inherited = entries.iter().take(positions.len().min(MOST_SUGGESTIONS)).flatten();
                check_unmatched_null(&key, name, inherited.map(|(key, _)| key.text()))?;
            }
            _ => {
                let old = position.and_then(|position| entries[position].take());
                let mut merged =
                    old.map_or(Node { value: Value::Map(Vec::new()), origin: Origin::default() }, |it| it.1);
                merge(&mut merged, value, key.text())?;
                match position {
                    Some(position) => entries[position] = Some((key, merged)),
                    None => entries.push(Some((key, merged))),
                }
            }
        }
    }
    *base = Node { value: Value::Map(entries.into_iter().flatten().collect()), origin: over.origin };
    Ok(())
}

/// The most inherited keys that a null is compared with, which keeps a file of nulls from taking quadratic time.
const MOST_SUGGESTIONS: usize = 100;

/// A null with nothing to delete is harmless, unless it is a typo, or could as well be meant to add a variant.
fn check_unmatched_null<'a>(key: &Node, within: &str, inherited: impl Iterator<Item = &'a str>) -> Result<(), Problem> {
    let help = match closest(key.text(), inherited) {
        Some(meant) => format!("did you mean `{meant}`? If not, remove this key"),
        None if within == "variants" => format!("for a variant with no settings, write `{}: {{}}`", key.text()),
        None => return Ok(()),
    };
    Err(key.origin.problem(format!("null deletes a key, and no `{}` is inherited", key.text())).help(help))
}
