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

#[cfg(schema)]
impl Binary {
    /// The same source gives another build id in another folder, so only binaries with one path can tell.
    pub fn is_other_build_of(&self, other: &Self) -> bool {
        self.path == other.path && self.build_id.as_ref().zip(other.build_id.as_ref()).is_some_and(|(a, b)| a != b)
    }
}
