//! What a comparison, or a move in a history, comes to.

use serde::{Deserialize, Serialize};

/// What a difference means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// A significant improvement.
    Better,
    /// A significant worsening.
    Worse,
    /// No difference stands out from the noise, or the verdict is withheld.
    Unclear,
}
