//! Parses YAML into a tree whose scalars are the text that was typed, with merge keys applied.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::libyaml::{self, Event, EventKind};
use super::origin::{Origin, YamlFile};
use super::syntax;
use crate::problem::Problem;

/// The most values in a file, with each use of an alias counted in full.
pub const MOST_NODES: usize = 200_000;
/// The most text in a file's values, counted in the same way.
const MOST_BYTES: usize = 16 << 20;
const DEEPEST: usize = 128;

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// Nothing, `~` or `null`. Where text is expected, it is that text.
    Null(String),
    Scalar(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    /// A scalar's text, or nothing.
    pub fn text(&self) -> &str {
        match &self.value {
            Value::Null(text) | Value::Scalar(text) => text,
            Value::List(_) | Value::Map(_) => "",
        }
    }

    /// The number of nodes from this one down.
    pub fn count(&self) -> usize {
        1 + match &self.value {
            Value::Null(_) | Value::Scalar(_) => 0,
            Value::List(items) => items.iter().map(Self::count).sum(),
            Value::Map(entries) => entries.iter().map(|(_, value)| 1 + value.count()).sum(),
        }
    }

    /// Takes a key's value out of a mapping.
    pub fn remove(&mut self, key: &str) -> Option<Self> {
        let Value::Map(entries) = &mut self.value else { return None };
        let index = entries.iter().position(|(it, _)| it.text() == key)?;
        Some(entries.remove(index).1)
    }
}

pub fn parse(file: &Rc<YamlFile>) -> Result<Node, Problem> {
    let events = libyaml::events(&file.text, DEEPEST).map_err(|(cause, at)| syntax::explain(file, &cause, at))?;
    let (mut anchors, mut targets) = (HashMap::new(), HashMap::new());
    for (index, event) in events.iter().enumerate() {
        anchors.extend(event.anchor.as_ref().map(|name| (name, index)));
        if let EventKind::Alias(name) = &event.kind {
            let target = anchors.get(name).ok_or_else(|| syntax::explain(file, "unknown anchor", event.position))?;
            targets.insert(index, *target);
        }
    }
    if events.is_empty() {
        return Ok(Node { value: Value::Null(String::new()), origin: Origin::default() });
    }
    let mut next = 0;
    let mut root = Composer { file, events: &events, targets, nodes: 0, bytes: 0 }.node(&mut next, 0)?;
    // People also end a file with `---`, which to YAML starts an empty document.
    let is_empty = |event: &&Event| matches!(&event.kind, EventKind::Scalar { text, .. } if text.is_empty());
    if let Some(second) = events[next..].iter().find(|event| !is_empty(event)) {
        let problem = syntax::invalid(file, "it has more than one document", second.position);
        return Err(problem.help("keep one scenario in each file"));
    }
    merge(&mut root)?;
    Ok(root)
}

/// Makes nodes of events, with a copy for each alias.
struct Composer<'a> {
    file: &'a Rc<YamlFile>,
    events: &'a [Event],
    /// For the index of each alias, that of its anchor.
    targets: HashMap<usize, usize>,
    nodes: usize,
    bytes: usize,
}

impl Composer<'_> {
    /// The node that starts at the event `next`, which is moved past its end.
    fn node(&mut self, next: &mut usize, depth: usize) -> Result<Node, Problem> {
        let (file, index) = (self.file, *next);
        let Event { kind, tag, position, .. } = &self.events[index];
        *next += 1;
        if tag.as_ref().is_some_and(|tag| tag.starts_with('!')) {
            return Err(syntax::invalid(file, "a value has a tag", *position).help("quote text that starts with `!`"));
        }
        let value = match kind {
            EventKind::Alias(_) => return self.node(&mut self.targets[&index].clone(), depth),
            EventKind::Scalar { text, is_plain } => {
                self.bytes += text.len();
                let is_null = match tag {
                    Some(tag) => tag == "tag:yaml.org,2002:null",
                    None => *is_plain && matches!(text.as_str(), "" | "~" | "null" | "Null" | "NULL"),
                };
                if is_null { Value::Null(text.clone()) } else { Value::Scalar(text.clone()) }
            }
            _ if depth == DEEPEST => {
                let problem = Problem::input(format!("{} is nested more than {DEEPEST} deep", file.name));
                return Err(problem.help("check that this is the file that you meant"));
            }
            _ => {
                let mut items = Vec::new();
                while !matches!(self.events[*next].kind, EventKind::End) {
                    items.push(self.node(next, depth + 1)?);
                }
                *next += 1;
                let mut items = items.into_iter();
                match kind {
                    EventKind::MapStart => Value::Map(std::iter::from_fn(|| items.next().zip(items.next())).collect()),
                    _ => Value::List(items.collect()),
                }
            }
        };
        self.nodes += 1;
        if self.nodes > MOST_NODES || self.bytes > MOST_BYTES {
            let limits = format!("{MOST_NODES} values or {} MiB", MOST_BYTES >> 20);
            let problem = Problem::input(format!("{} has more than {limits} once its aliases are expanded", file.name));
            return Err(problem.help("use params or a `matrix` in place of repeated aliases"));
        }
        Ok(Node { value, origin: Origin::new(file, *position) })
    }
}

/// Applies `<<`, and refuses keys that are repeated or are not text.
fn merge(node: &mut Node) -> Result<(), Problem> {
    let entries = match &mut node.value {
        Value::Null(_) | Value::Scalar(_) => return Ok(()),
        Value::List(items) => return items.iter_mut().try_for_each(merge),
        Value::Map(entries) => entries,
    };
    let mut seen = HashSet::new();
    for (key, value) in entries.iter_mut() {
        if matches!(key.value, Value::List(_) | Value::Map(_)) {
            return Err(node
                .origin
                .problem("YAML reads this as a mapping inside a key")
                .help("put a value that starts with `{{` in quotes, as in \"{{ name }}\""));
        }
        if !seen.insert(key.text().to_owned()) {
            return Err(key.origin.problem(format!("the key `{}` is given twice", key.text())).help("remove one"));
        }
        merge(value)?;
    }
    let Some(index) = entries.iter().position(|(key, _)| key.text() == "<<") else { return Ok(()) };
    let (_, merged) = entries.remove(index);
    let parents = match merged.value {
        Value::List(parents) => parents,
        _ => vec![merged],
    };
    let mut inherited = Vec::new();
    for parent in parents {
        let Value::Map(parent_entries) = parent.value else {
            return Err(parent.origin.problem("`<<` takes a mapping, or a list of mappings"));
        };
        inherited.extend(parent_entries.into_iter().filter(|(key, _)| seen.insert(key.text().to_owned())));
    }
    // They go where `<<` stood, because the order of variants counts.
    entries.splice(index..index, inherited);
    Ok(())
}
