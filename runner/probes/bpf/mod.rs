//! Loads BPF programs, attaches them to places, and reads their maps.

pub mod adopt;
mod detach;
pub mod events;
pub mod latency;
pub mod libbpf;
pub mod link;
pub mod program;

pub use detach::LinkCloser;
