//! A limit that makes a run a gate.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::is_default;

/// A limit on one metric. Exactly one of `max-regression`, `max` and `min` is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Check {
    /// The metric. By default, each case's main metric.
    #[serde(skip_serializing_if = "is_default")]
    pub metric: Option<String>,
    /// A glob that narrows the check to some cases.
    #[serde(skip_serializing_if = "is_default")]
    pub case: Option<String>,
    /// A glob that narrows the check to some variants.
    #[serde(skip_serializing_if = "is_default")]
    pub variant: Option<String>,
    /// The figure that the limit is on: `median`, the default, `mean`, or a percentile such as `p90`.
    #[serde(skip_serializing_if = "is_default")]
    #[cfg_attr(schema, schemars(with = "String"))]
    pub of: Statistic,
    /// The largest worsening against the baseline, as a fraction.
    #[serde(skip_serializing_if = "is_default")]
    pub max_regression: Option<f64>,
    /// The largest value, in the metric's unit.
    #[serde(skip_serializing_if = "is_default")]
    pub max: Option<f64>,
    /// The smallest value, in the metric's unit.
    #[serde(skip_serializing_if = "is_default")]
    pub min: Option<f64>,
}

/// The figure of a variant's samples that a check goes by. In JSON it is `median`, `mean`, or a percentile such as `p90`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
#[non_exhaustive]
pub enum Statistic {
    /// The typical value.
    #[default]
    Median,
    /// The arithmetic mean.
    Mean,
    /// The value that this many percent of the samples do not exceed. It is above 0 and below 100.
    Percentile(f64),
    /// One that is newer than this SDK.
    Unknown,
}

impl From<String> for Statistic {
    fn from(text: String) -> Self {
        let digits = text.strip_prefix('p').filter(|rest| rest.bytes().all(|it| it.is_ascii_digit() || it == b'.'));
        match (text.as_str(), digits.and_then(|digits| digits.parse().ok())) {
            ("median", _) => Self::Median,
            ("mean", _) => Self::Mean,
            (_, Some(percent)) if 0.0 < percent && percent < 100.0 => Self::Percentile(percent),
            _ => Self::Unknown,
        }
    }
}

impl From<Statistic> for String {
    fn from(statistic: Statistic) -> Self {
        statistic.to_string()
    }
}

impl fmt::Display for Statistic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Median => formatter.write_str("median"),
            Self::Mean => formatter.write_str("mean"),
            Self::Percentile(percent) => write!(formatter, "p{percent}"),
            Self::Unknown => formatter.write_str("unknown"),
        }
    }
}
