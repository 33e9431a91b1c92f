//! The CPU profiler, and the pprof format.
//!
//! While a workload runs, a thread takes the kernel's `records` from the rings of `events`, follows each of the
//! `processes`, and counts the stacks that `unwind` finds. When the execution has ended, `merged` names its addresses
//! and adds it to the earlier ones.

mod binaries;
mod events;
mod machine;
mod merged;
pub mod pprof;
mod processes;
mod reader;
mod recorder;
mod records;
pub mod stacks;
mod sums;
mod unwind;
mod variation;
mod warnings;

pub use events::Sampler;
pub use recorder::Recorder;
pub use variation::Variation;
pub use warnings::sparse as sparse_warning;
