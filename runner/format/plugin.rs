//! What a plugin reads on standard input and writes on standard output.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Analysis, Map, Profile, Record};

/// The one JSON document that a plugin reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Request {
    /// The version of this protocol.
    pub version: u32,
    /// The report's `options`, and those of `--option`. `true`, `false` and numbers are typed if they print back the
    /// same: `2.5` is a number, and `2.50` text.
    #[serde(default)]
    pub options: Map<Value>,
    /// Where the report will be shown.
    #[serde(default)]
    pub terminal: Terminal,
    /// What was measured, less its `observations`.
    pub record: Record,
    /// What the runner concludes from it.
    pub analysis: Analysis,
    /// The symbolized stacks of each pprof artifact.
    #[serde(default)]
    pub profiles: Vec<Profile>,
}

/// What a report may assume of the place where it is shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Terminal {
    /// Whether to use colour. It follows `NO_COLOR` and `CLICOLOR_FORCE`, and is never set for a file.
    pub color: bool,
    /// The number of columns. A file or a pipe has none.
    pub width: Option<usize>,
}

/// The one JSON document that a plugin writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[cfg_attr(schema, schemars(bound = "Data: schemars::JsonSchema + Default"))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Response<Data = Value> {
    /// The version of this protocol.
    pub version: u32,
    /// The template's variables. With no template, it is printed as JSON.
    #[serde(default)]
    pub data: Data,
    /// A minijinja template, which the user's own replaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    /// More files, by name. They go beside the report, or into the result folder, and replace files of the same name. A
    /// name has no folder and no leading dot, and is not that of the run's own files or of another report.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub files: Map<String>,
}
