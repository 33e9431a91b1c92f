//! What this machine is and allows.

pub mod cpus;
mod facts;
pub mod open_files;
mod surroundings;
pub mod user;

pub use facts::{facts, perf_event_paranoid};
pub use surroundings::Surroundings;
