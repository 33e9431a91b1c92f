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

    /// Explains why the text is not YAML, naming the usual causes.
    pub(super) fn syntax_problem(&self, error: &serde_yaml::Error) -> Problem {
        let location = error.location().map(|at| self.location(at.line(), at.column()));
        let line = location.as_ref().map_or("", |location| &location.text);
        let described = error.to_string();
        let cause = described.split(" at line ").next().unwrap_or_default();
        let help = if line.chars().take_while(|c| c.is_whitespace()).any(|c| c == '\t') {
            "this line is indented with a tab; YAML takes only spaces"
        } else if line.contains(['“', '”', '‘', '’']) {
            "this line has curly quotes; YAML takes only straight ones"
        } else if line.contains("{{") {
            "put a value that holds `{{ }}` in quotes"
        } else if cause.contains("more than one document") {
            "keep one scenario in each file"
        } else if cause.contains("unknown escape") {
            "put text with backslashes in single quotes"
        } else {
            "check the indentation and brackets here and just above, and quote a value that holds `: ` or ` #`"
        };
        Problem::input(format!("{} is not valid YAML: {cause}", self.file)).at(location).help(help)
    }
}
