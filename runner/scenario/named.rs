//! Finds values across a whole tree: templates, and the paths that start from the folder of their own file.

use std::path::Path;

use super::field::Text;
use super::tree::{Node, Value};

/// A value that names a file.
pub struct NamedFile {
    pub kind: FileKind,
    pub path: Text,
    /// The workload and the variant that it stands under, whose params it sees.
    pub workload: Option<String>,
    pub variant: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Plugin,
    Template,
    Object,
}

impl FileKind {
    /// A plugin with a bare name is a built-in.
    pub fn is_a_path(self, text: &str) -> bool {
        self != Self::Plugin || text.contains(['/', '.'])
    }

    /// A plugin or a template sees only the top-level params.
    pub fn sees_variants(self) -> bool {
        self == Self::Object
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plugin => "plugin",
            Self::Template => "template",
            Self::Object => "BPF object",
        }
    }
}

/// The keys that lead to each kind of file. `*` is any key or item.
const KEYS: [(&[&str], FileKind); 6] = [
    (&["reports", "*", "plugin"], FileKind::Plugin),
    (&["reports", "*", "template"], FileKind::Template),
    (&["workloads", "*", "parse", "plugin"], FileKind::Plugin),
    (&["probes", "*", "object"], FileKind::Object),
    (&["variants", "*", "probes", "*", "object"], FileKind::Object),
    (&["workloads", "*", "variants", "*", "probes", "*", "object"], FileKind::Object),
];

/// Lists the named files, and rewrites the tree to name them from the scenario's own folder, as one file must.
pub fn gather(root: &mut Node) -> Vec<NamedFile> {
    let mut named = Vec::new();
    for (keys, kind) in KEYS {
        visit(root, keys, &[], &mut |node, trail| {
            let Value::Scalar(text) = &mut node.value else { return };
            let under = |key: &str| Some(trail[keys.iter().position(|it| *it == key)? + 1].to_owned());
            let path = Text::at(text.clone(), node.origin.clone());
            named.push(NamedFile { kind, path, workload: under("workloads"), variant: under("variants") });
            *text = rerouted(text, kind, node.origin.route());
        });
    }
    named
}

/// Each value that holds a template, with the nearest key above it.
pub fn templates(node: &Node, key: &str) -> Vec<(String, Text)> {
    match &node.value {
        Value::Scalar(text) if is_template(text) => vec![(key.to_owned(), Text::at(text.clone(), node.origin.clone()))],
        Value::Null(_) | Value::Scalar(_) => Vec::new(),
        Value::List(items) => items.iter().flat_map(|item| templates(item, key)).collect(),
        Value::Map(entries) => entries.iter().flat_map(|(key, value)| templates(value, key.text())).collect(),
    }
}

/// Whether text has anything to fill in.
pub fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

fn visit(node: &mut Node, keys: &[&str], trail: &[&str], found: &mut dyn FnMut(&mut Node, &[&str])) {
    let Some((wanted, rest)) = keys.split_first() else { return found(node, trail) };
    let mut enter = |key: &str, value: &mut Node| {
        if *wanted == "*" || *wanted == key {
            visit(value, rest, &[trail, &[key]].concat(), found);
        }
    };
    match &mut node.value {
        Value::Map(entries) => entries.iter_mut().for_each(|(key, value)| enter(key.text(), value)),
        Value::List(items) => items.iter_mut().for_each(|item| enter("", item)),
        Value::Null(_) | Value::Scalar(_) => {}
    }
}

fn rerouted(text: &str, kind: FileKind, route: &Path) -> String {
    if route.as_os_str().is_empty() || !is_template(text) && !kind.is_a_path(text) {
        return text.to_owned();
    }
    if !is_template(text) {
        return route.join(text).to_string_lossy().into_owned();
    }
    // Whether a template is a relative path is known only once it is filled in.
    let is_a_path = if kind == FileKind::Plugin { " and ('/' in _path or '.' in _path)" } else { "" };
    format!(
        "{{% set _path %}}{text}{{% endset %}}{{% if _path[:1] != '/'{is_a_path} %}}{}/{{% endif %}}{{{{ _path }}}}",
        route.display()
    )
}
