//! Errors and reasons that several kinds of probe share.

use crate::host;
use crate::problem::Problem;

// Why a probe's links are filtered by pid, so that it does not see the workload's children.
pub const NO_CHILDREN: &str = "the runner's own process starts none, so every other can be left untouched";
pub const ON_RETURN: &str = "a return probe follows them only on Linux 6.13 or later with BTF";
pub const BESIDE_RETURN: &str =
    "it shares an instruction with a return probe, which follows them only on Linux 6.13 or later";

/// Fails if file descriptors have run out, which libbpf mistakes for a kernel that lacks every feature.
pub fn check_spare_files(failed_step: &str) -> Result<(), Problem> {
    /// More than any step takes.
    const ENOUGH: usize = 64;
    let reserved = host::open_files::reserve(ENOUGH);
    reserved.map(drop).map_err(|error| Problem::of_file(&format!("{failed_step} failed"), &error))
}
