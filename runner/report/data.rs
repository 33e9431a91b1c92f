//! Reads JSON as a template's variables, within a budget of memory.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use minijinja::value::{Enumerator, Object, ObjectExt, Value};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::size;

pub fn parse(json: &str, memory: u64) -> Result<Value, serde_json::Error> {
    let left = Cell::new(memory);
    Reader { memory, left: &left }.deserialize(&mut serde_json::Deserializer::from_str(json))
}

thread_local! {
    static LAST_MISS: RefCell<Option<(String, Arc<Fields>)>> = const { RefCell::new(None) };
}

/// The last key that was not found, and the keys that its object has.
pub fn last_miss() -> Option<(String, Vec<String>)> {
    let (key, fields) = LAST_MISS.take()?;
    Some((key, fields.entries.iter().map(|(known, _)| known.to_string()).collect()))
}

/// A JSON object. Its kebab-case keys can also be written as identifiers: `delta_low` finds `delta-low`.
#[derive(Debug, Default)]
struct Fields {
    /// The keys are text.
    entries: Vec<(Value, Value)>,
    /// Empty while there are few. Most objects are small, and a table for each would triple their cost.
    places: HashMap<String, usize>,
}

impl Fields {
    const FEW: usize = 16;

    fn place(&self, key: &str) -> Option<usize> {
        if self.places.is_empty() {
            self.entries.iter().position(|(known, _)| known.as_str() == Some(key))
        } else {
            self.places.get(key).copied()
        }
    }

    fn insert(&mut self, key: Value, value: Value) {
        match key.as_str().and_then(|key| self.place(key)) {
            Some(place) => self.entries[place].1 = value,
            None => self.entries.push((key, value)),
        }
        if self.entries.len() > Self::FEW {
            for place in self.places.len()..self.entries.len() {
                self.places.insert(self.entries[place].0.to_string(), place);
            }
        }
    }
}

impl Object for Fields {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        let Some(place) = self.place(key).or_else(|| self.place(&key.replace('_', "-"))) else {
            LAST_MISS.set(Some((key.to_owned(), Arc::clone(self))));
            return None;
        };
        Some(self.entries[place].1.clone())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.mapped_rev_enumerator(|fields| Box::new(fields.entries.iter().map(|(key, _)| key.clone())))
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.entries.len())
    }
}

/// Turns control characters into their pictures, such as `␛`, so that only a template can steer a terminal.
fn defuse(text: &str) -> String {
    let mut chars = text.chars().peekable();
    let mut defused = String::with_capacity(text.len());
    while let Some(c) = chars.next() {
        defused.push(match c {
            '\n' | '\t' => c,
            '\r' if chars.peek() == Some(&'\n') => c,
            '\0'..' ' => char::from_u32('␀' as u32 + c as u32).unwrap_or(char::REPLACEMENT_CHARACTER),
            _ if c.is_control() => char::REPLACEMENT_CHARACTER,
            _ => c,
        });
    }
    defused
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    memory: u64,
    left: &'a Cell<u64>,
}

impl Reader<'_> {
    /// Charges for one value or key. Two bytes of JSON can take this much once they are read.
    fn charge<E: Error>(self) -> Result<(), E> {
        const COST: u64 = 64;
        let left = self.left.get().checked_sub(COST);
        self.left.set(left.ok_or_else(|| E::custom(format!("it passes the memory limit of {}", size(self.memory))))?);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.charge()?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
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
        Ok(if text.contains(char::is_control) { defuse(text).into() } else { text.into() })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self)? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut fields = Fields::default();
        while let Some((key, value)) = access.next_entry_seed(self, self)? {
            fields.insert(key, value);
        }
        Ok(Value::from_object(fields))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_and_large_objects_keep_the_order_of_their_keys_and_the_last_of_twins() {
        for count in [1, Fields::FEW, Fields::FEW + 1, 100] {
            let entries: String = (0..count).map(|at| format!(r#""k-{at}": {at}, "#)).collect();
            let object = parse(&format!(r#"{{{entries}"k-0": "last"}}"#), 1 << 20).unwrap();
            let keys = Vec::from_iter(object.try_iter().unwrap().map(|key| key.to_string()));
            assert_eq!(keys, Vec::from_iter((0..count).map(|at| format!("k-{at}"))));
            assert_eq!(object.get_attr("k_0").unwrap(), Value::from("last"));
            assert!((1..count).all(|at| object.get_attr(&format!("k-{at}")).unwrap() == Value::from(at)));
            assert!(object.get_attr("k").unwrap().is_undefined());
        }
    }
}
