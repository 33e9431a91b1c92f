//! The commit that a variant was built from.

use serde::{Deserialize, Serialize};

/// The git commit that a variant measured. With no `source`, it is the one checked out in the repository of the
/// program, or else of the folder that it runs in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Revision {
    /// The commit's full hash.
    pub commit: String,
    /// The first line of its message.
    pub subject: String,
    /// When it was committed, in RFC 3339 and UTC.
    pub date: String,
    /// The variant ran in a working tree whose tracked files differed from the commit.
    pub dirty: bool,
}
