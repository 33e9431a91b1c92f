//! Errors and reasons that several kinds of probe share.

use crate::host;
use crate::plan::Probe;
use crate::problem::Problem;

// Why a probe does not see the workload's children.
pub const ON_RETURN: &str = "a return probe follows them only on Linux 6.13 or later with BTF";
pub const BESIDE_RETURN: &str =
    "it shares an instruction with a return probe, which follows them only on Linux 6.13 or later";

/// The error for a file that a hook has rebuilt under a running service, which still has the old one.
pub fn replaced(probe: &Probe) -> Problem {
    Problem::run(format!("the file of the probe `{}` has changed since its service started", probe.name))
        .at(probe.origin.location())
        .help("build it in the service's `setup`, into `{{ tmp }}`")
}

/// Fails if file descriptors have run out, which libbpf mistakes for a kernel that lacks every feature.
pub fn check_spare_files(failed_step: &str) -> Result<(), Problem> {
    /// More than any step takes.
    const ENOUGH: usize = 64;
    let reserved = host::open_files::reserve(ENOUGH);
    reserved.map(drop).map_err(|error| Problem::of_file(&format!("{failed_step} failed"), &error))
}
