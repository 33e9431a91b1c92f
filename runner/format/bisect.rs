//! What `runner bisect` found. Commits are named by their full hashes, and changes are fractions.

use serde::{Deserialize, Serialize};

/// The outcome of a bisection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Bisect {
    /// The older end.
    pub old: String,
    /// The newer end.
    pub new: String,
    /// The smallest change that was looked for.
    pub min_change: f64,
    /// Each commit at which a case moved, the oldest first for each case.
    pub culprits: Vec<Culprit>,
    /// The commits that were tried, and did not build or run.
    pub skipped: Vec<String>,
    /// The stretches that could not be narrowed to one commit.
    pub ranges: Vec<CommitRange>,
}

/// A commit that differs from its parent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Culprit {
    /// The commit.
    pub commit: String,
    /// The parent that it was compared with.
    pub parent: String,
    /// The first line of its message.
    pub subject: String,
    /// The case that moved.
    pub case: String,
    /// The metric that moved.
    pub metric: String,
    /// The change from the parent. One from zero has none.
    pub change: Option<f64>,
    /// The lower end of the change's 95% interval.
    pub low: Option<f64>,
    /// The upper end of the change's 95% interval.
    pub high: Option<f64>,
}

/// Commits among which a case moved, or may have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct CommitRange {
    /// The commit before them.
    pub old: String,
    /// The last of them.
    pub new: String,
    /// How many they are, by first parents.
    pub commits: usize,
    /// Why it was not narrowed further.
    pub reason: RangeReason,
    /// The case.
    pub case: String,
    /// The metric.
    pub metric: String,
    /// The change from `old` to `new`, if it was measured.
    pub change: Option<f64>,
    /// The lower end of the change's 95% interval.
    pub low: Option<f64>,
    /// The upper end of the change's 95% interval.
    pub high: Option<f64>,
}

/// Why a range of commits was not narrowed to one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum RangeReason {
    /// The change is spread over its commits, and none of them has enough of it.
    Creep,
    /// The commits inside it do not build or run.
    Skipped,
    /// Time ran out, the verdict was withheld, or the fresh measurement neither bore the change out nor showed the
    /// commits to be the same.
    #[default]
    Noise,
    /// A signal or an error ended the search. Bisect between the range's ends to go on.
    Unfinished,
    /// One that is newer than this SDK.
    #[cfg(not(schema))]
    #[serde(other)]
    Unknown,
}
