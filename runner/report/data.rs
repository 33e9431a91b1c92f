//! Reads JSON as a template's variables, within a budget of memory.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::value::{Enumerator, Object, ObjectExt, Value};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::size;

/// The bytes that a list or an object takes beside its items, and that a key takes beside its text.
const OVERHEAD: usize = 64;

pub fn parse(json: &str, memory: u64) -> Result<Value, serde_json::Error> {
    let mut reader = Reader { memory, spent: 0, layouts: HashMap::new() };
    reader.deserialize(&mut serde_json::Deserializer::from_str(json))
}

thread_local! {
    static LAST_MISS: RefCell<Option<(String, Arc<Keys>)>> = const { RefCell::new(None) };
}

/// The last key that was not found, and the keys that its object has.
pub fn last_miss() -> Option<(String, Vec<String>)> {
    let (key, keys) = LAST_MISS.take()?;
    Some((key, keys.keys().cloned().collect()))
}

/// A JSON object. Its kebab-case keys can also be written as identifiers: `delta_low` finds `delta-low`.
#[derive(Debug)]
struct Fields {
    keys: Arc<Keys>,
    values: Box<[Value]>,
}

/// The place of each key's value. The rows of a table all have the same, and share them.
type Keys = IndexMap<String, usize>;

impl Object for Fields {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        let Some(&place) = self.keys.get(key).or_else(|| self.keys.get(&key.replace('_', "-"))) else {
            LAST_MISS.set(Some((key.to_owned(), Arc::clone(&self.keys))));
            return None;
        };
        Some(self.values[place].clone())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.mapped_rev_enumerator(|fields| Box::new(fields.keys.keys().map(Value::from)))
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.keys.len())
    }
}

/// Turns control characters into their pictures, such as `␛`, so that only a template can steer a terminal.
fn escape_controls(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let mut chars = text.chars().peekable();
    let mut escaped = String::with_capacity(text.len());
    while let Some(c) = chars.next() {
        escaped.push(match c {
            '\n' | '\t' => c,
            '\r' if chars.peek() == Some(&'\n') => c,
            '\0'..' ' => char::from_u32('␀' as u32 + c as u32).unwrap_or(char::REPLACEMENT_CHARACTER),
            _ if c.is_control() => char::REPLACEMENT_CHARACTER,
            _ => c,
        });
    }
    escaped.into()
}

struct Reader<'de> {
    memory: u64,
    spent: u64,
    /// Each list of keys that an object has had, as it was written.
    layouts: HashMap<Vec<Key<'de>>, Arc<Keys>>,
}

#[derive(PartialEq, Eq, Hash, Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Reader<'de> {
    /// Two bytes of JSON can take dozens once they are read.
    fn charge<E: Error>(&mut self, bytes: usize) -> Result<(), E> {
        self.spent += bytes as u64;
        if self.spent > self.memory {
            return Err(E::custom(format!("it passes the memory limit of {}", size(self.memory))));
        }
        Ok(())
    }

    fn shared_keys<E: Error>(&mut self, written: Vec<Key<'de>>) -> Result<Arc<Keys>, E> {
        if let Some(known) = self.layouts.get(&written) {
            return Ok(Arc::clone(known));
        }
        let keys: Arc<Keys> =
            Arc::new(written.iter().map(|key| escape_controls(&key.0).into_owned()).zip(0..).collect());
        self.charge(OVERHEAD + keys.keys().map(|key| OVERHEAD + key.len()).sum::<usize>())?;
        self.layouts.insert(written, Arc::clone(&keys));
        Ok(keys)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Reader<'de> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.charge(size_of::<Value>())?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Reader<'de> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::from(()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::from(&*escape_controls(text)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        self.charge(OVERHEAD)?;
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(&mut *self)? {
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(Value::from_object(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        self.charge(OVERHEAD)?;
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        while let Some(key) = access.next_key()? {
            keys.push(key);
            values.push(access.next_value_seed(&mut *self)?);
        }
        Ok(Value::from_object(Fields { keys: self.shared_keys(keys)?, values: values.into() }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_and_large_objects_keep_the_order_of_their_keys_and_the_last_of_duplicates() {
        for count in [1, 16, 17, 100] {
            let entries: String = (0..count).map(|at| format!(r#""k-{at}": {at}, "#)).collect();
            let object = parse(&format!(r#"{{{entries}"k-0": "last"}}"#), 1 << 20).unwrap();
            let keys = Vec::from_iter(object.try_iter().unwrap().map(|key| key.to_string()));
            assert_eq!(keys, Vec::from_iter((0..count).map(|at| format!("k-{at}"))));
            assert_eq!(object.get_attr("k_0").unwrap(), Value::from("last"));
            assert!((1..count).all(|at| object.get_attr(&format!("k-{at}")).unwrap() == Value::from(at)));
            assert!(object.get_attr("k").unwrap().is_undefined());
        }
    }

    #[test]
    fn objects_share_their_keys_only_if_all_are_the_same() {
        let json =
            r#"[{"a": 1, "a": 2}, {"a": 3}, {"a": 4, "b": {"b": 5, "\u0061": 6}}, {"b": 7, "a": 8}, {}, {"a": 9}]"#;
        let expected: serde_json::Value = serde_json::from_str(json).unwrap();
        assert_eq!(serde_json::to_string(&parse(json, 1 << 20).unwrap()).unwrap(), expected.to_string());
    }

    #[test]
    fn keys_are_escaped_as_values_are() {
        let object = parse(r#"{"a\u001b": "\u009b\u007f µ"}"#, 1 << 20).unwrap();
        assert_eq!(object.get_attr("a␛").unwrap(), Value::from("\u{fffd}\u{fffd} µ"));
    }
}
