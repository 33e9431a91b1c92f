//! What this machine is and allows.

mod aligned;
pub mod cgroup;
pub mod cpus;
mod facts;
mod files;
pub mod isolate;
pub mod keeper;
pub mod open_files;
pub mod page_cache;
pub mod root;
pub mod scout;
mod scratch;
mod surroundings;
pub mod tasks;
pub mod usage;
pub mod user;
pub mod worker;

pub use aligned::Aligned;
pub use facts::{facts, perf_event_paranoid};
pub use scratch::Scratch;
pub use surroundings::Surroundings;

/// The running binary, even after its file has been replaced.
pub const OWN_EXECUTABLE: &str = "/proc/self/exe";
