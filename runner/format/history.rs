//! What `runner history` finds. A position is an index into the record's `inputs`.

use serde::{Deserialize, Serialize};

use super::warning::Kind;
use super::{Verdict, is_default};

/// One metric of one case and variant on one kind of host, through the inputs that have it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Series {
    /// The case's name.
    pub case: String,
    /// The variant's name.
    pub variant: String,
    /// The metric's name.
    pub metric: String,
    /// What tells its host from the others, if there are several.
    #[serde(skip_serializing_if = "is_default")]
    pub host: Option<String>,
    /// Whether the verdict and `--max-regression` go by it.
    pub main: bool,
    /// The inputs that have it, in order.
    pub positions: Vec<usize>,
    /// The median in each of those inputs.
    pub values: Vec<f64>,
    /// The flat or sloping stretches that it is made of. There are none if it is too short to judge.
    pub levels: Vec<Level>,
    /// The positions of the values that are far from their level, and so were left out of it.
    pub spikes: Vec<usize>,
}

/// A stretch of a series that is flat, or that drifts evenly.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Level {
    /// The position of its first value.
    pub first: usize,
    /// The position of its last value.
    pub last: usize,
    /// The level at `first`, in the metric's unit.
    pub start: f64,
    /// The level at `last`.
    pub end: f64,
    /// The noise between runs, in the metric's unit: about 95% of the values but spikes are this near the level.
    pub spread: f64,
}

/// A move of a series to a new level, at once or by drift.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Shift {
    /// The case's name.
    pub case: String,
    /// The variant's name.
    pub variant: String,
    /// The metric's name.
    pub metric: String,
    /// The `host` of its series.
    #[serde(skip_serializing_if = "is_default")]
    pub host: Option<String>,
    /// The first input at the new level.
    pub position: usize,
    /// That input's label.
    pub label: String,
    /// The last position that is surely from before the move, and the first that is surely from after it.
    pub between: [usize; 2],
    /// The old level, in the metric's unit.
    pub before: f64,
    /// The new level.
    pub after: f64,
    /// The move as a fraction of the old level. There is none from zero.
    pub change: Option<f64>,
    /// The lower end of the change's 95% interval, which goes by the noise between runs.
    pub low: Option<f64>,
    /// The upper end of the change's 95% interval.
    pub high: Option<f64>,
    /// What the move means. It is `unclear` if it is withheld, and a metric with no direction has none.
    pub verdict: Option<Verdict>,
    /// The kinds of the warnings that bear on it. The analysis's `caveats` say what they mean.
    #[cfg_attr(schema, schemars(with = "Vec<String>"))]
    pub caveats: Vec<Kind>,
    /// The shell command that would confirm it and find its commit, if the inputs have revisions.
    #[serde(skip_serializing_if = "is_default")]
    pub bisect: Option<String>,
}
