//! The keys of a diagnostic.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::scenario::field::{Count, Field, Text, keywords};

/// Something that shows where a workload's time goes, and is kept as a file.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Diagnostic {
    /// `cpu` samples the stacks of the workload's threads and children.
    #[serde(rename = "type")]
    pub kind: Field<DiagnosticType>,
    /// What to sample by, named as a counter is. By default `cycles`, else `cpu-clock`.
    pub event: Option<Text>,
    /// The samples in each second on a CPU. By default, 999.
    pub frequency: Option<Field<Count<1, 100_000>>>,
    /// How much of the stack a sample copies, from 1KiB to 62KiB. By default all 62, if memory can be locked for it.
    pub stack_size: Option<Text>,
    /// A service to observe in place of the workload, while the workload drives it.
    pub target: Option<Text>,
    /// Stop before anything runs if this host cannot collect it.
    pub required: Option<Field<bool>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiagnosticType {
    Cpu,
}

keywords!(DiagnosticType, "a type of diagnostic", {"cpu" => Self::Cpu});
