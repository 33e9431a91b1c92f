//! Attaches BPF programs to one execution at a time.
//!
//! `place` finds where a probe goes, and `bpf` loads and attaches programs there. `prober` picks the program that this
//! kernel can run, and `set` and `object` join the two for the runner's own actions and for a user's BPF.

mod abi;
mod bpf;
mod errors;
mod health;
mod instrument;
mod object;
mod place;
mod prober;
mod set;

pub use abi::sum;
pub use bpf::libbpf::capture;
pub use errors::refused;
pub use instrument::instruments;
pub use prober::Prober;
