//! Job arrays and their jobs, as Slurm tells of them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::format::words::count;

/// The states after which a job does nothing more. In any other, known or not, it may yet.
const ENDED: [&str; 10] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "LAUNCH_FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
];

/// A job array, whose indices are the numbers of shards.
#[derive(Clone, Serialize, Deserialize)]
pub struct Array {
    pub id: u64,
    /// Where `--clusters` has sent it.
    pub cluster: Option<String>,
    pub shards: Vec<u32>,
}

/// One job of an array.
#[derive(Default)]
pub struct Task {
    pub state: String,
    pub node: String,
    /// Why it is in that state.
    pub reason: String,
}

impl Task {
    pub fn has_ended(&self) -> bool {
        ENDED.contains(&&*self.state)
    }
}

impl fmt::Display for Array {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} as the job array {}", count(self.shards.len(), "shard"), self.id)
    }
}
