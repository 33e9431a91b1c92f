//! What the record keeps of diagnostics.

use serde::{Deserialize, Serialize};

use super::{Sampling, is_default};

/// A file that a diagnostic produced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Artifact {
    /// The case's name.
    pub case: String,
    /// The variant's name.
    pub variant: String,
    /// The diagnostic's name.
    pub name: String,
    /// The diagnostic's type.
    #[serde(rename = "type")]
    pub kind: String,
    /// The service that it was taken of. One of the workload has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Option<String>,
    /// The file, relative to the result folder. Characters that Linux, macOS or Windows would refuse are
    /// percent-escaped, and names that differ only in case get `~2`. A report follows no link and no `..` in it.
    pub path: String,
    /// The executions that are merged in it. The file holds their sum.
    #[serde(default, skip_serializing_if = "is_default")]
    pub executions: Option<u32>,
    /// For a heap profile, the processes whose memory in use is summed in it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub processes: Option<u32>,
    /// For a profile, how it was sampled and how its executions varied.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sampling: Option<Sampling>,
}
