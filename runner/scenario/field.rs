//! The kinds of value in a scenario. Any of them may be a template, so each stays text until it is planned.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Deserialize, Deserializer, Error as _};

use super::de::{Kind, Peek, Peeked};
use super::origin::Origin;
use crate::format::{Better, Order, Statistic, Until};
use crate::problem::Problem;
use crate::units;

/// A scalar that is a `T` once its templates are filled in.
#[derive(Clone, Debug)]
pub struct Field<T> {
    pub text: String,
    pub origin: Origin,
    kind: PhantomData<T>,
}

pub type Text = Field<String>;

/// A key that the user chooses, such as a workload's name.
#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub origin: Origin,
}

/// A scalar, or the longer form that is a list or a mapping.
#[derive(Clone, Debug)]
pub enum Short<S, L> {
    Scalar(S),
    Long(L, Origin),
}

/// A mapping, or else a scalar or a list.
#[derive(Clone, Debug)]
pub enum MapOr<M, O> {
    Map(M, Origin),
    Other(O),
}

/// A mapping and its place, for errors that concern it as a whole.
#[derive(Clone, Debug)]
pub struct Placed<T> {
    pub value: T,
    pub origin: Origin,
}

/// A type that a scalar's text can become.
pub trait FromText: Sized {
    fn from_text(text: &str) -> Result<Self, Problem>;

    /// The schema of the text, templates aside.
    fn schema() -> Schema {
        json_schema!({"type": ["string", "number", "boolean", "null"]})
    }
}

impl Text {
    /// Text that comes from no file.
    pub fn new(text: impl Into<String>) -> Self {
        Self::at(text.into(), Origin::default())
    }

    pub(super) fn at(text: String, origin: Origin) -> Self {
        Self { text, origin, kind: PhantomData }
    }
}

impl<S> Short<S, Vec<S>> {
    /// One item or several.
    pub fn items(&self) -> &[S] {
        match self {
            Self::Scalar(item) => std::slice::from_ref(item),
            Self::Long(items, _) => items,
        }
    }
}

impl<'de, T> Peek<'de> for Field<T> {
    fn read<D: Deserializer<'de>>(peeked: Peeked, deserializer: D) -> Result<Self, D::Error> {
        Ok(Self { text: String::deserialize(deserializer)?, origin: peeked.origin, kind: PhantomData })
    }
}

impl<'de> Peek<'de> for Name {
    fn read<D: Deserializer<'de>>(peeked: Peeked, deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        if text.trim().is_empty() || text.contains(char::is_control) {
            return Err(D::Error::custom("a name must be one line of text, and not empty"));
        }
        Ok(Self { text, origin: peeked.origin })
    }
}

impl<'de, S: Deserialize<'de>, L: Deserialize<'de>> Peek<'de> for Short<S, L> {
    fn read<D: Deserializer<'de>>(peeked: Peeked, deserializer: D) -> Result<Self, D::Error> {
        if peeked.kind == Kind::Scalar {
            S::deserialize(deserializer).map(Self::Scalar)
        } else {
            L::deserialize(deserializer).map(|long| Self::Long(long, peeked.origin))
        }
    }
}

impl<'de, M: Deserialize<'de>, O: Deserialize<'de>> Peek<'de> for MapOr<M, O> {
    fn read<D: Deserializer<'de>>(peeked: Peeked, deserializer: D) -> Result<Self, D::Error> {
        if peeked.kind == Kind::Map {
            M::deserialize(deserializer).map(|map| Self::Map(map, peeked.origin))
        } else {
            O::deserialize(deserializer).map(Self::Other)
        }
    }
}

impl<'de, T: Deserialize<'de>> Peek<'de> for Placed<T> {
    fn read<D: Deserializer<'de>>(peeked: Peeked, deserializer: D) -> Result<Self, D::Error> {
        Ok(Self { value: T::deserialize(deserializer)?, origin: peeked.origin })
    }
}

macro_rules! deserialize_by_peeking {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<'de, $($generics)*> Deserialize<'de> for $type where Self: Peek<'de> {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::peek(deserializer)
            }
        }
    )*};
}

deserialize_by_peeking!([T] Field<T>, [] Name, [S, L] Short<S, L>, [M, O] MapOr<M, O>, [T] Placed<T>);

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Name {}

impl std::hash::Hash for Name {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl std::borrow::Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.text
    }
}

/// Implements `JsonSchema` for a type whose schema is written in place.
macro_rules! inline_schema {
    ([$($generics:tt)*] $type:ty, |$generator:pat_param| $schema:expr) => {
        impl<$($generics)*> JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

inline_schema!([T: JsonSchema] Placed<T>, |generator| generator.subschema_for::<T>());
inline_schema!([] Name, |_| json_schema!({"type": "string"}));
inline_schema!([S: JsonSchema, L: JsonSchema] Short<S, L>, |generator| {
    json_schema!({"anyOf": [generator.subschema_for::<S>(), generator.subschema_for::<L>()]})
});
inline_schema!([M: JsonSchema, O: JsonSchema] MapOr<M, O>, |generator| generator.subschema_for::<Short<O, M>>());
inline_schema!([T: FromText] Field<T>, |_| {
    let plain = T::schema();
    if plain == String::schema() {
        return plain;
    }
    json_schema!({"anyOf": [plain, {"type": "string", "pattern": "\\{[{%]"}]})
});

impl FromText for String {
    fn from_text(text: &str) -> Result<Self, Problem> {
        Ok(text.to_owned())
    }
}

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug)]
pub struct Count<const MIN: u64, const MAX: u64>(pub u64);

impl<const MIN: u64, const MAX: u64> FromText for Count<MIN, MAX> {
    fn from_text(text: &str) -> Result<Self, Problem> {
        // A division in a template gives `500.0`.
        let digits = text.trim().trim_end_matches(".0").replace('_', "");
        let count = digits.parse().ok().filter(|count| (MIN..=MAX).contains(count));
        count.map(Self).ok_or_else(|| Problem::input(format!("`{text}` is not a whole number from {MIN} to {MAX}")))
    }

    fn schema() -> Schema {
        json_schema!({"type": "integer", "minimum": MIN, "maximum": MAX})
    }
}

impl FromText for Duration {
    fn from_text(text: &str) -> Result<Self, Problem> {
        units::parse_duration(text).map_err(Problem::input)
    }

    fn schema() -> Schema {
        json_schema!({"type": "string", "pattern": "^[0-9.e+-]+ *(ns|[uµμ]s|ms|s|m|min|h)$"})
    }
}

/// A fraction that is written as a percentage.
#[derive(Clone, Copy, Debug)]
pub struct Share(pub f64);

impl FromText for Share {
    fn from_text(text: &str) -> Result<Self, Problem> {
        units::parse_share(text).map(Self).map_err(Problem::input)
    }

    fn schema() -> Schema {
        json_schema!({"type": "string", "pattern": "^[0-9.e+-]+ *%$"})
    }
}

impl FromText for Statistic {
    fn from_text(text: &str) -> Result<Self, Problem> {
        match Self::from(text.to_owned()) {
            Self::Unknown => Err(Problem::input(format!("`{text}` is not a figure that a check can go by"))
                .help("write `median`, `mean`, or a percentile between p0 and p100, such as `p90`")),
            statistic => Ok(statistic),
        }
    }

    fn schema() -> Schema {
        json_schema!({"type": "string", "pattern": "^(median|mean|p[0-9.]+)$"})
    }
}

/// CPU numbers as the kernel lists them: `0-3,6`.
#[derive(Clone, Debug)]
pub struct Cpus(pub Vec<usize>);

impl FromText for Cpus {
    fn from_text(text: &str) -> Result<Self, Problem> {
        let number = |text: &str| text.trim().parse::<u16>().ok().map(usize::from);
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        // A list with more than there can be repeats itself, and could fill the memory.
        let ranges = ranges.filter(|ranges| ranges.iter().map(|range| range.size_hint().0).sum::<usize>() <= 1 << 16);
        ranges.map(|ranges| Self(ranges.into_iter().flatten().collect())).ok_or_else(|| {
            Problem::input(format!("`{text}` is not a list of CPUs")).help("write `2`, `[2, 3]` or `2-5`")
        })
    }
}

/// Implements `FromText` for a type that is one of a few words.
macro_rules! keywords {
    ($type:ty, $what:literal, {$($word:literal => $value:expr),* $(,)?}) => {
        impl $crate::scenario::FromText for $type {
            fn from_text(text: &str) -> Result<Self, $crate::problem::Problem> {
                match text {
                    $($word => Ok($value),)*
                    _ => Err($crate::problem::Problem::input(format!("`{text}` is not {}", $what))
                        .suggest(text, [$($word),*])),
                }
            }

            fn schema() -> schemars::Schema {
                schemars::json_schema!({"enum": [$($crate::units::typed($word)),*]})
            }
        }
    };
}
pub(super) use keywords;

impl FromText for bool {
    fn from_text(text: &str) -> Result<Self, Problem> {
        match text {
            "true" | "True" | "TRUE" => Ok(true),
            "false" | "False" | "FALSE" => Ok(false),
            _ => Err(Problem::input(format!("`{text}` is not true or false")).suggest(text, ["true", "false"])),
        }
    }

    fn schema() -> Schema {
        json_schema!({"enum": [true, false]})
    }
}

keywords!(Order, "an order", {
    "interleaved" => Order::Interleaved,
    "sequential" => Order::Sequential,
    "lockstep" => Order::Lockstep
});
keywords!(Until, "a goal", {"decided" => Until::Decided});
keywords!(Better, "a direction", {"lower" => Better::Lower, "higher" => Better::Higher});
