//! Reads the scenario's types from the tree, and places each error at its node.

use std::cell::RefCell;
use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserializer, IntoDeserializer, Visitor};

use super::origin::Origin;
use super::tree::{Node, Value};
use crate::problem::Problem;

/// What a type can learn of the node that it is about to read.
#[derive(Default)]
pub struct Peeked {
    pub origin: Origin,
    pub kind: Kind,
}

#[derive(Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Scalar,
    List,
    Map,
}

thread_local! {
    /// serde lets a deserializer hand a type only plain data, so an origin travels beside it.
    static PEEKED: RefCell<Peeked> = RefCell::default();
}

/// Lets a type see its node before it reads it.
pub trait Peek<'de>: Sized {
    fn read<D: Deserializer<'de>>(peeked: Peeked, deserializer: D) -> Result<Self, D::Error>;

    fn peek<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Peeker<T>(std::marker::PhantomData<T>);

        impl<'de, T: Peek<'de>> Visitor<'de> for Peeker<T> {
            type Value = T;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a node of a scenario")
            }

            fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
                T::read(PEEKED.take(), deserializer)
            }
        }

        deserializer.deserialize_newtype_struct("Peeked", Peeker(std::marker::PhantomData))
    }
}

impl Node {
    fn mismatch(&self, expected: &str, help: &str) -> Problem {
        let found = match &self.value {
            Value::Null(_) => "nothing".to_owned(),
            Value::Scalar(text) => format!("`{text}`"),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a mapping".to_owned(),
        };
        self.origin.problem(format!("expected {expected}, but found {found}")).help(help)
    }

    /// Places a problem here unless it has a place. The innermost node wins, since it is the first to see the problem.
    fn place(&self, problem: Problem) -> Problem {
        if problem.location.is_some() { problem } else { problem.at(self.origin.location()) }
    }

    fn entries<'de, V: Visitor<'de>>(&'de self, visitor: V, help: &str) -> Result<V::Value, Problem> {
        let entries = match &self.value {
            Value::Map(entries) => entries.as_slice(),
            Value::Null(_) => &[],
            _ => return Err(self.mismatch("a mapping", help)),
        };
        let entries = entries.iter().map(|(key, value)| (key, value));
        visitor.visit_map(MapDeserializer::new(entries)).map_err(|problem| self.place(problem))
    }
}

impl<'de> Deserializer<'de> for &'de Node {
    type Error = Problem;

    /// Everything that is no collection is read as text.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match &self.value {
            Value::Null(text) | Value::Scalar(text) => visitor.visit_str(text).map_err(|problem| self.place(problem)),
            _ => Err(self.mismatch("a single value", "put it in quotes if it is meant as text")),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        if matches!(self.value, Value::Null(_)) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Problem> {
        let kind = match self.value {
            Value::Null(_) | Value::Scalar(_) => Kind::Scalar,
            Value::List(_) => Kind::List,
            Value::Map(_) => Kind::Map,
        };
        PEEKED.set(Peeked { origin: self.origin.clone(), kind });
        visitor.visit_newtype_struct(self).map_err(|problem| self.place(problem))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let items = match &self.value {
            Value::List(items) => items.as_slice(),
            Value::Null(_) => &[],
            _ => return Err(self.mismatch("a list", "put the items between `[` and `]`, or each after a `- `")),
        };
        visitor.visit_seq(SeqDeserializer::new(items.iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.entries(visitor, "write each entry as `name: value`, with a space after the colon and no `- ` before it")
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, keys: &[&str], visitor: V) -> Result<V::Value, Problem> {
        self.entries(visitor, &format!("write `key: value`, where the keys are `{}`", keys.join("`, `")))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct tuple tuple_struct
        enum identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de, Problem> for &'de Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl de::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Problem::input(message.to_string())
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        let problem = Problem::input(format!("unknown key `{key}`"));
        match key.split_once(':') {
            Some((name, _)) if known.contains(&name) => problem.help("put a space after the colon"),
            _ if known.contains(&"event") && key.contains(['=', '/']) => {
                problem.help("inside braces YAML splits an event at its commas, so quote it")
            }
            _ => problem.suggest(key, known),
        }
    }

    fn missing_field(key: &'static str) -> Self {
        let example = if key == "version" { "version: 1".to_owned() } else { key.to_owned() };
        Problem::input(format!("the key `{key}` is missing")).help(format!("add `{example}`"))
    }
}
