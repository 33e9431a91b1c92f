//! The keys of `source`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Hook, Variant};
use crate::scenario::field::Text;

/// The git repository whose revisions the variants run. Each variant finds its tree at `{{ source_dir }}`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceCode {
    /// A folder of the repository, from the scenario's folder. By default, that one.
    pub repo: Option<Text>,
    /// Builds a tree. It runs with `/bin/sh` at the top of each, before anything is measured, and its result is cached.
    pub build: Option<Hook>,
}

impl Variant {
    pub fn sets_only_a_revision(&self) -> bool {
        format!("{self:?}") == format!("{:?}", Self { revision: self.revision.clone(), ..Self::default() })
    }
}
