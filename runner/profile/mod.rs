//! The profiler of time on and off the CPU, and the pprof format.
//!
//! While a workload runs, the `reader` takes the kernel's `records` from the `rings` of a sampler's `events`. The `tally`
//! follows each of the `processes` and its `waits`, and counts the stacks that `unwind` finds. When the execution has
//! ended, `merged` names its addresses and adds it to the earlier ones.

mod binaries;
mod budget;
mod cfi;
mod code;
mod copied;
mod events;
mod finder;
mod generated;
mod hotspot;
mod jit_names;
mod long_waits;
mod machine;
mod merged;
mod nameless;
mod periodic;
pub mod pprof;
mod processes;
mod reader;
mod recorder;
mod records;
mod rings;
mod running;
pub mod runtimes;
pub mod stacks;
mod sums;
mod tally;
pub mod timeline;
mod tracer;
mod truncation;
mod unnamed;
mod unwind;
mod uprobes;
mod variation;
mod waits;
mod warnings;

pub use copied::CopiedStacks;
pub use events::Sampler;
pub use machine::Registers;
pub use merged::Call;
pub use recorder::Recorder;
pub use tracer::{Trace, Tracer};
pub use uprobes::HiddenAddresses;
pub use variation::Variation;
pub use warnings::sparse as sparse_warning;
