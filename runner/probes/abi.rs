//! The structs and enums of `bpf/`, which `build.rs` generates from the compiled object's BTF.

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/probes.skel.rs"));
}

pub use skeleton::types::{call, caller, config, cookie, counts, limit, registers, session_answer, totals};

const _: () = assert!(limit::MOST_COUNTERS.0 as usize == crate::plan::MOST_COUNTERS);
const _: () = assert!(limit::SLOTS.0 as usize == crate::plan::MOST_PROBES);
const _: () = assert!(limit::LATENCY_SLOTS.0 as usize == crate::plan::MOST_LATENCY_PROBES);

/// The 64-bit field at `offset` in the bytes of one of these structs.
pub fn field(bytes: &[u8], offset: usize) -> u64 {
    u64::from_ne_bytes(*bytes[offset..].first_chunk().expect("the map's type is that struct"))
}

/// The sum of a field over each CPU's copy of a struct.
pub fn sum(cpus: &[Vec<u8>], offset: usize) -> u64 {
    cpus.iter().map(|cpu| field(cpu, offset)).fold(0, u64::wrapping_add)
}
