//! Runs that are split over machines.

use serde::{Deserialize, Serialize};

use super::{Map, is_default};

/// The part of a run that `--shard` chose.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Shard {
    /// Its number, from 1.
    pub index: u32,
    /// The number of shards in the whole run.
    pub count: u32,
    /// What the shards divide among them.
    pub split: Split,
    /// The cases that it is to run, each with its position in the whole run, from 0.
    pub cases: Map<usize>,
}

/// The shards that a record was merged from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Shards {
    /// The number of shards in the whole run.
    pub count: u32,
    /// What they divided among them.
    pub split: Split,
    /// The numbers of those that were missing or unfinished.
    #[serde(skip_serializing_if = "is_default")]
    pub incomplete: Vec<u32>,
}

/// What shards divide among them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Split {
    /// Each has whole cases.
    #[default]
    Cases,
    /// Each has a share of every case's rounds.
    Rounds,
    /// One that is newer than this SDK.
    #[cfg(not(schema))]
    #[serde(other)]
    Unknown,
}

/// Whether the hosts that shared a case's rounds saw the same change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Agreement {
    /// The case's name.
    pub case: String,
    /// The metric's name.
    pub metric: String,
    /// The variant that is compared against.
    pub baseline: String,
    /// The variant that is compared.
    pub variant: String,
    /// False if one host's change differs from the others' by more than noise. It takes a host with two rounds to tell.
    pub agree: Option<bool>,
    /// The change on each host.
    pub hosts: Vec<HostChange>,
}

/// A change as one host saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(schema, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct HostChange {
    /// The host's name. Where one host ran all the shards, they are compared instead, as in `shard 2`.
    pub host: String,
    /// The number of its rounds.
    pub n: usize,
    /// The difference as a fraction of the baseline.
    pub change: Option<f64>,
    /// The lower end of the change's 95% interval.
    pub low: Option<f64>,
    /// The upper end of the change's 95% interval.
    pub high: Option<f64>,
}
