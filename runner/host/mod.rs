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

/// glibc keeps what a thread has freed in that thread's arena, where other threads and plugins do not find it.
pub fn release_free_memory() {
    // SAFETY: it takes no pointer, and frees nothing that is in use.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
