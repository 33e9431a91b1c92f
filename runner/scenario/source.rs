//! Where in its file a value stands.

use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::problem::{Location, Problem};

#[derive(Default)]
pub struct Source {
    pub file: String,
    pub text: String,
    pub is_shown: bool,
    /// The absolute path of the file's folder.
    pub folder: PathBuf,
    /// The way to that folder from the scenario's, as `extends` writes it.
    pub route: PathBuf,
}

/// A node of a YAML file. The default is a value from no file, such as one from `--set`.
///
/// The YAML parser gives positions only with errors, so this holds the node's number, and finds the line by
/// parsing again when an error needs it.
#[derive(Clone, Default)]
pub struct Origin(Option<(Rc<Source>, usize)>);

impl Origin {
    pub(super) fn new(source: &Rc<Source>, node: usize) -> Self {
        Self(Some((Rc::clone(source), node)))
    }

    pub fn location(&self) -> Option<Location> {
        let (source, node) = self.0.as_ref().filter(|(source, _)| source.is_shown)?;
        let (line, column) = super::tree::position(&source.text, *node)?;
        Some(source.location(line, column))
    }

    /// The folder of the file that holds the value, which a plugin, a template or a BPF object is found from.
    pub fn folder(&self) -> &Path {
        self.0.as_ref().map_or(Path::new(""), |(source, _)| &source.folder)
    }

    /// The way to that folder from the scenario's. It is empty for the scenario's own file.
    pub fn route(&self) -> &Path {
        self.0.as_ref().map_or(Path::new(""), |(source, _)| &source.route)
    }

    /// A mistake in the scenario, placed here.
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::input(message).at(self.location())
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Origin").field(&self.0.as_ref().map(|(source, node)| (&source.file, node))).finish()
    }
}

impl Source {
    pub(super) fn location(&self, line: usize, column: usize) -> Location {
        Location::new(&self.file, &self.text, line, column)
    }
}
