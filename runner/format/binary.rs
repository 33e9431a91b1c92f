//! A program or library, as the record names it.

use serde::{Deserialize, Serialize};

use super::is_default;

/// A measured or probed file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Binary {
    /// Where it was.
    pub path: String,
    /// Its GNU build id, in hex.
    #[serde(skip_serializing_if = "is_default")]
    pub build_id: Option<String>,
}
