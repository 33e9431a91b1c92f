//! The keys of `source`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Hook, Variant};
use crate::scenario::field::Text;

/// The git repository whose revisions the variants run. Each variant finds its tree at `{{ source_dir }}`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceCode {
    /// A folder of the repository, from the scenario's folder. By default that one, or for a pack the current one.
    pub repo: Option<Text>,
    /// Builds a tree, before anything is measured. `/bin/sh` runs it at the top of each, with the variant's params but
    /// not its `env`. The result is cached. With none, a tree is only checked out.
    pub build: Option<Hook>,
}

impl Variant {
    pub fn sets_only_a_revision(&self) -> bool {
        format!("{self:?}") == format!("{:?}", Self { revision: self.revision.clone(), ..Self::default() })
    }
}
