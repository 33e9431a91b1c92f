//! Parses YAML into a tree whose scalars are the text that was typed, with merge keys applied.
//!
//! The parser turns `1.10` into 1.1 unless it is asked for a string, and can be asked only by a reader that
//! already knows that a scalar comes next. So a first pass learns the shape, and a second fills in the text.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;
use std::rc::Rc;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::slips;
use super::source::{Origin, Source};
use crate::problem::Problem;

/// The most values in a file, with each use of an alias counted in full.
pub const MOST_NODES: usize = 200_000;
/// The most text in a file's values, counted in the same way.
const MOST_BYTES: usize = 16 << 20;
/// The parser's own limit on nesting.
const DEEPEST: usize = 128;
/// The most `[` and `{` that are open at once, in text too. The parser takes quadratic time in this.
const MOST_BRACKETS: usize = 500;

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

pub fn parse(source: &Rc<Source>) -> Result<Node, Problem> {
    let refuse = |why: String, help: &str| Problem::input(format!("{} {why}", source.file)).help(help);
    let too_deep =
        || refuse(format!("is nested more than {DEEPEST} deep"), "check that this is the file that you meant");
    if has_too_many_brackets(&source.text) {
        return Err(too_deep());
    }
    let seen = Seen { longest_number: longest_number(&source.text), ..Seen::default() };
    let shape = Shape { source, seen: &seen, stop: None }.deserialize(reader(&source.text));
    let explain = |error: serde_yaml::Error| match error.to_string() {
        cause if cause.starts_with("recursion limit") => too_deep(),
        cause if cause.starts_with("repetition limit") || seen.is_too_much() => refuse(
            format!("has more than {MOST_NODES} values or {} MiB once its aliases are expanded", MOST_BYTES >> 20),
            "use params or a `matrix` in place of repeated aliases",
        ),
        _ => slips::syntax_problem(source, &error),
    };
    let mut root = shape.map_err(explain)?;
    if matches!(root.value, Value::Map(_)) {
        seen.bytes.set(0);
        Fill(&mut root, &seen).deserialize(reader(&source.text)).map_err(explain)?;
    }
    merge(&mut root)?;
    Ok(root)
}

/// The line and column of the node with this number.
pub fn position(text: &str, node: usize) -> Option<(usize, usize)> {
    let shape = Shape { source: &Rc::default(), seen: &Seen::default(), stop: Some(node) };
    let at = shape.deserialize(reader(text)).err()?.location()?;
    Some((at.line(), at.column()))
}

/// People also end a file with `---`, which to YAML starts a second document.
fn reader(text: &str) -> serde_yaml::Deserializer<'_> {
    let ended = text.trim_end().strip_suffix("---").filter(|rest| rest.ends_with('\n'));
    serde_yaml::Deserializer::from_str(ended.unwrap_or(text))
}

/// The parser does not tell how long a number is, yet reads it again for each alias. So each counts as the longest.
fn longest_number(text: &str) -> usize {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '+' && c != '-');
    let is_number = |word: &&str| {
        let has_radix = ["0x", "0o", "0b"].iter().any(|radix| word.trim_start_matches(['+', '-']).starts_with(radix));
        has_radix || word.parse::<f64>().is_ok_and(f64::is_finite)
    };
    if text.contains('&') { words.filter(is_number).map(str::len).max().unwrap_or(0) } else { 0 }
}

fn has_too_many_brackets(text: &str) -> bool {
    let mut open = 0_usize;
    text.bytes().any(|byte| {
        match byte {
            b'[' | b'{' => open += 1,
            b']' | b'}' => open = open.saturating_sub(1),
            _ => {}
        }
        open > MOST_BRACKETS
    })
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

/// The first pass: numbers the nodes and leaves the scalars empty.
#[derive(Clone, Copy)]
struct Shape<'a> {
    source: &'a Rc<Source>,
    seen: &'a Seen,
    /// Fail at this node, so that the parser tells its position.
    stop: Option<usize>,
}

/// What a pass has met so far.
#[derive(Default)]
struct Seen {
    nodes: Cell<usize>,
    bytes: Cell<usize>,
    longest_number: usize,
}

impl Seen {
    fn is_too_much(&self) -> bool {
        self.nodes.get() > MOST_NODES || self.bytes.get() > MOST_BYTES
    }
}

impl Shape<'_> {
    fn node<E: de::Error>(self, value: impl FnOnce() -> Result<Value, E>) -> Result<Node, E> {
        let number = self.seen.nodes.replace(self.seen.nodes.get() + 1);
        if self.stop == Some(number) || self.seen.is_too_much() {
            return Err(E::custom("stopped"));
        }
        Ok(Node { value: value()?, origin: Origin::new(self.source, number) })
    }
}

impl<'de> DeserializeSeed<'de> for Shape<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, _: $type) -> Result<Node, E> {
            self.seen.bytes.update(|bytes| bytes + self.seen.longest_number);
            self.node(|| Ok(Value::Scalar(String::new())))
        }
    )*};
}

impl<'de> Visitor<'de> for Shape<'_> {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a value with no tag; quote text that starts with `!`")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_i128: i128, visit_u64: u64, visit_u128: u128);
    visit_scalars!(visit_f64: f64);

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        self.seen.bytes.update(|bytes| bytes + text.len());
        self.node(|| Ok(Value::Scalar(String::new())))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        self.node(|| Ok(Value::Null(String::new())))
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let items = std::iter::from_fn(|| access.next_element_seed(self).transpose());
        self.node(|| items.collect::<Result<_, _>>().map(Value::List))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let entries = std::iter::from_fn(|| access.next_entry_seed(self, self).transpose());
        self.node(|| entries.collect::<Result<_, _>>().map(Value::Map))
    }
}

/// The second pass.
struct Fill<'a>(&'a mut Node, &'a Seen);

impl<'de> DeserializeSeed<'de> for Fill<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match self.0.value {
            Value::Null(_) | Value::Scalar(_) => deserializer.deserialize_str(self),
            Value::List(_) => deserializer.deserialize_seq(self),
            Value::Map(_) => deserializer.deserialize_map(self),
        }
    }
}

impl<'de> Visitor<'de> for Fill<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the shape of the first pass")
    }

    fn visit_str<E: de::Error>(self, typed: &str) -> Result<(), E> {
        self.1.bytes.update(|bytes| bytes + typed.len());
        if self.1.is_too_much() {
            return Err(E::custom("stopped"));
        }
        if let Value::Null(text) | Value::Scalar(text) = &mut self.0.value {
            text.push_str(typed);
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        let Value::List(items) = &mut self.0.value else { return Ok(()) };
        items.iter_mut().try_for_each(|item| access.next_element_seed(Fill(item, self.1)).map(drop))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        let Value::Map(entries) = &mut self.0.value else { return Ok(()) };
        entries
            .iter_mut()
            .try_for_each(|(key, value)| access.next_entry_seed(Fill(key, self.1), Fill(value, self.1)).map(drop))
    }
}
