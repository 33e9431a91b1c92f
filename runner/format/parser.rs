//! What a parser plugin reads on standard input and writes on standard output.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{Map, Metric, VERSION, is_default};

/// The one JSON document that a parser reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ParserRequest {
    /// The version of this protocol.
    pub version: u32,
    /// The `options` of `parse`, or those of `--parser-option`.
    #[serde(default)]
    pub options: Map<Value>,
    /// Standard output, one file, or the files of a folder in the order of their names, less hidden ones, `.html` and
    /// `.svg`.
    pub files: Vec<ParserFile>,
}

/// Some text to read results from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ParserFile {
    /// `-` for standard output, a file's own name, or its path inside the folder that was named.
    pub name: String,
    /// Its content, with no CRLF, byte-order mark or colour code.
    pub text: String,
}

/// The one JSON document that a parser writes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ParserResponse {
    /// The version of this protocol.
    pub version: u32,
    /// The name of the format that was found, which the record keeps.
    #[serde(default, skip_serializing_if = "is_default")]
    pub format: Option<String>,
    /// What each metric means. Values in a unit such as `ms` or `KiB` are stored as seconds or bytes.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub metrics: Map<Metric>,
    /// The figures. Those that share a `name` and a `process` are repeats, and count as their median.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub results: Vec<ParserResult>,
    /// Facts that bear on speed, such as the processor. `runner compare` warns if they differ between its inputs.
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "is_default")]
    pub config: Map<String>,
    /// What the user should know about the input.
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
}

/// What one process measured of one benchmark.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct ParserResult {
    /// The benchmark, which becomes a case. A result with no name belongs to the workload's own case.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// Tells apart the forks of a harness. In `compare` each process is a sample. In a run, an execution's sample is
    /// the median of its processes.
    pub process: u32,
    /// The value of each metric, which must be finite.
    #[serde(deserialize_with = "null_as_empty")]
    pub metrics: Map<f64>,
    /// The metrics that could not be measured, each with the reason. That outweighs the values of the sample's other
    /// repeats.
    #[serde(deserialize_with = "null_as_empty", skip_serializing_if = "is_default")]
    pub missing: Map<String>,
}

impl Default for ParserResponse {
    fn default() -> Self {
        Self {
            version: VERSION,
            format: None,
            metrics: Map::new(),
            results: Vec::new(),
            config: Map::new(),
            warnings: Vec::new(),
        }
    }
}

/// Go writes a map or a slice that was never added to as `null`.
fn null_as_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
