//! Where in its file a value stands.

use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::libyaml::Position;
use crate::problem::{Location, Problem};

#[derive(Default)]
pub struct YamlFile {
    /// What messages call it.
    pub name: String,
    pub text: String,
    /// Whether errors quote its lines. The user has not seen a file that the runner wrote.
    pub is_shown: bool,
    /// The absolute path of the file's folder.
    pub folder: PathBuf,
    /// The path to that folder from the scenario's, as `extends` writes it.
    pub route: PathBuf,
}

/// A node of a YAML file. The default is a value from no file, such as one from `--set`.
#[derive(Clone, Default)]
pub struct Origin(Option<(Rc<YamlFile>, Position)>);

impl Origin {
    pub(super) fn new(file: &Rc<YamlFile>, position: Position) -> Self {
        Self(Some((Rc::clone(file), position)))
    }

    pub fn location(&self) -> Option<Location> {
        let (file, (line, column)) = self.0.as_ref().filter(|(file, _)| file.is_shown)?;
        Some(Location::new(&file.name, &file.text, *line, *column))
    }

    /// The folder of the file that holds the value, which a plugin, a template or a BPF object is found from.
    pub fn folder(&self) -> &Path {
        self.0.as_ref().map_or(Path::new(""), |(file, _)| &file.folder)
    }

    /// The path to that folder from the scenario's. It is empty for the scenario's own file.
    pub fn route(&self) -> &Path {
        self.0.as_ref().map_or(Path::new(""), |(file, _)| &file.route)
    }

    /// A mistake in the scenario, placed here.
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::input(message).at(self.location())
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Origin").field(&self.0.as_ref().map(|(file, at)| (&file.name, at))).finish()
    }
}
