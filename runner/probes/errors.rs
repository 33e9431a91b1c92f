//! Errors and reasons that several kinds of probe share.

use libbpf_rs::ErrorKind::PermissionDenied;
use rustix::thread::CapabilitySet;

use super::bpf::libbpf::Failure;
use crate::counters;
use crate::host::{self, user};
use crate::plan::Event;
use crate::problem::Problem;
use crate::scenario::Origin;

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

/// Fails if this user may not open the perf events by which programs are attached to places in the kernel.
pub fn check_perf_events() -> Result<(), Problem> {
    counters::check(&Event::new("context-switches", &Origin::default())?).map(drop)
}

/// Explains why the kernel refused the step `what`.
pub fn refused(what: &str) -> impl Fn(Failure) -> Problem {
    move |failure| {
        check_spare_files(what).err().or_else(|| forbidden(what, &failure)).unwrap_or_else(|| {
            let problem = failure.problem(&format!("{what} failed"));
            problem.help("probes need Linux 5.15 or later, with CONFIG_BPF_SYSCALL and CONFIG_UPROBE_EVENTS")
        })
    }
}

/// Who has forbidden the step `what`, if that is why it failed.
pub fn forbidden(what: &str, failure: &Failure) -> Option<Problem> {
    let how_to_get = |capabilities| {
        if user::is_root() {
            user::how_to_get(capabilities)
        } else {
            format!("run `{}`", user::sudo_command_for_another_run())
        }
    };
    let (why, help) = if failure.error.kind() != PermissionDenied {
        return None;
    } else if !user::may_trace() {
        let why = if user::is_root() { "is forbidden here, even to root" } else { "needs root" };
        (why, how_to_get("the capabilities BPF and PERFMON"))
    } else if failure.refused_program().is_some() {
        let help = "if `runner doctor` finds that BPF works, the fault is the runner's: report it with that output";
        ("was refused by this kernel's verifier", help.to_owned())
    } else if !user::is_capable(CapabilitySet::SYS_ADMIN) && failure.errno.raw_os_error() == Some(libc::EACCES) {
        // Recent kernels ask it for a uprobe's perf event, and Debian's and Ubuntu's by default for any perf event.
        ("needs the capability SYS_ADMIN on this host", how_to_get("the capability SYS_ADMIN"))
    } else {
        let help = "allow `bpf` and `perf_event_open` in the seccomp profile or the security module's rules";
        ("is forbidden by a security policy", help.to_owned())
    };
    Some(Problem::run(format!("{what} {why}")).help(help))
}
