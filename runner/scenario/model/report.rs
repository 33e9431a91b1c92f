//! The keys of a report.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::Named;
use crate::scenario::de::{Kind, Peek, Peeked};
use crate::scenario::field::Text;

/// A report to render from the record.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Report {
    /// A built-in's name, or the path of a `.wasm` file from the folder of the file that names it.
    pub plugin: Option<Text>,
    /// The digest that the plugin must have.
    pub sha256: Option<Text>,
    /// The plugin's options.
    #[serde(default)]
    pub options: Named<OptionValue>,
    /// A template in place of the plugin's own. With no plugin, it is given the request.
    pub template: Option<Text>,
    /// A file in the result folder. By default, standard output.
    pub output: Option<Text>,
}

/// Any value.
#[derive(Debug, JsonSchema)]
#[serde(untagged)]
pub enum OptionValue {
    Scalar(Text),
    List(Vec<OptionValue>),
    Map(Named<OptionValue>),
}

impl<'de> Peek<'de> for OptionValue {
    fn read<D: Deserializer<'de>>(peeked: Peeked, deserializer: D) -> Result<Self, D::Error> {
        match peeked.kind {
            Kind::Scalar => Deserialize::deserialize(deserializer).map(Self::Scalar),
            Kind::List => Deserialize::deserialize(deserializer).map(Self::List),
            Kind::Map => Deserialize::deserialize(deserializer).map(Self::Map),
        }
    }
}

impl<'de> Deserialize<'de> for OptionValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::peek(deserializer)
    }
}
