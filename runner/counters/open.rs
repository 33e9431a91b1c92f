//! Opens one event, and explains a refusal.

use std::io;

use perf_event::events::Software;
use perf_event::{Builder, Counter};
use rustix::thread::CapabilitySet;

use super::catalog::{Catalog, no_hardware_counters, one_kind_only};
use super::encoding::{Encoded, Encoding};
use crate::host;
use crate::plan::{Code, Event, EventKind, Mode, generic};
use crate::problem::Problem;
use crate::scenario::{Cpus, FromText};

/// Finds the mode in which this user can count an event, or says why there is none. The counter never starts. While
/// it is held, others of the same event are quick to open and to close.
pub fn check(event: &Event) -> Result<(Mode, Counter), Problem> {
    try_out(event, &encode(event)?)
}

/// An event in the form that this host's PMUs accept.
pub fn encode(event: &Event) -> Result<Encoded, Problem> {
    let mut encoded = Catalog::host().encode(event)?;
    for part in encoded.parts.iter_mut().filter(|_| event.kind == EventKind::Hardware) {
        part.excludes_guests = must_exclude_guests(part, |builder| builder.build().map(drop));
    }
    Ok(encoded)
}

/// Apple's PMUs refuse an event that would count in guests. Others, such as `msr`, refuse one that would not, so it is
/// asked for only after a refusal. User mode is the one that any user may try.
pub fn must_exclude_guests(part: &Encoding, open: impl Fn(&Builder<'_>) -> io::Result<()>) -> bool {
    let with = |excludes_guests| open(&settings(&Encoding { excludes_guests, ..part.clone() }, Mode::User));
    with(false).is_err_and(|error| matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::EINVAL)))
        && with(true).is_ok()
}

/// The settings of an event on one CPU, whose kind of core decides its numbers. It is stopped, and on this thread.
pub fn builder(event: &Event, mode: Mode, cpu: usize) -> io::Result<Builder<'static>> {
    let parts = encode(event).map_err(io::Error::other)?.parts;
    let part = parts.into_iter().find(|part| part.cores.as_ref().is_none_or(|cores| cores.cpus.contains(&cpu)));
    let part = part.ok_or_else(|| io::Error::other(format!("CPU {cpu} is another kind of core")))?;
    Ok(settings(&Encoding { cpu: Some(cpu), ..part }, mode))
}

/// Where the records of one of this host's tracepoints have a field.
pub fn field_offset(system: &str, name: &str, field: &str) -> Result<usize, Problem> {
    let offset = Catalog::host().tracefs()?.offset(system, name, field);
    offset.ok_or_else(|| Problem::run(format!("the tracepoint `{system}:{name}` cannot be read")))
}

/// Every online CPU, since a workload may move itself off the CPUs that it was given.
pub fn online_cpus() -> Vec<usize> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let online = Cpus::from_text(list.trim()).inspect_err(|why| log::debug!("taking our CPUs for all online: {why}"));
    online.map_or_else(|_| host::cpus::current(), |cpus| cpus.0)
}

/// Whether the kernel's number is a plain count, or a clock's nanoseconds.
pub fn is_unscaled(event: &Event) -> bool {
    let is_plain = |encoded: Encoded| encoded.parts.iter().all(|part| part.scale == 1.0 && part.unit == "count");
    event.kind == EventKind::Clock || Catalog::host().encode(event).is_ok_and(is_plain)
}

pub fn settings(part: &Encoding, mode: Mode) -> Builder<'static> {
    let mut builder = Builder::new(Software::DUMMY);
    let attrs = builder.attrs_mut();
    attrs.type_ = part.type_id;
    [attrs.config, attrs.config1, attrs.config2, attrs.config3] = part.config;
    builder.exclude_user(mode == Mode::Kernel).exclude_kernel(mode == Mode::User);
    builder.exclude_hv(matches!(mode, Mode::User | Mode::Kernel));
    builder.exclude_guest(part.excludes_guests);
    if let Some(cpu) = part.cpu {
        builder.one_cpu(cpu);
    }
    builder
}

/// Whether it is for want of privileges that an event cannot be counted.
pub fn is_forbidden(event: &Event) -> bool {
    match encode(event) {
        Ok(encoded) => {
            try_out(event, &encoded).is_err()
                && encoded.parts.iter().any(|part| settings(part, event.mode).build().is_err_and(|it| is_denied(&it)))
        }
        Err(_) => event.kind == EventKind::Tracepoint && Catalog::host().tracefs().is_err(),
    }
}

/// [`check`], for an event that is already encoded.
pub fn try_out(event: &Event, encoded: &Encoded) -> Result<(Mode, Counter), Problem> {
    match (event.kind, event.mode) {
        (EventKind::Clock, Mode::User | Mode::Kernel) => {
            return Err(Problem::run("the kernel's clocks do not tell user mode from kernel mode")
                .help("every sample has `user-time` and `system-time`"));
        }
        (EventKind::Scheduler, Mode::User) => {
            return Err(Problem::run("it happens only in kernel mode").help("remove the `:u`"));
        }
        _ => {}
    }
    let open = |mode| {
        let mut counters = encoded.parts.iter().map(|part| settings(part, mode).build());
        let first = counters.next().unwrap_or_else(|| Err(io::ErrorKind::NotFound.into()));
        counters.fold(first, |first, next| first.and_then(|first| next.map(|_| first)))
    };
    let may_narrow = event.mode == Mode::Widest && !matches!(event.kind, EventKind::Scheduler | EventKind::Tracepoint);
    let (mode, opened) = match open(event.mode) {
        Err(error) if is_denied(&error) && may_narrow => (Mode::User, open(Mode::User)),
        opened => (event.mode, opened),
    };
    let error = match opened {
        Ok(counter) => return Ok((mode, counter)),
        Err(error) if is_denied(&error) => return Err(denied(mode)),
        Err(error) => error,
    };
    // A PMU that cannot leave out a mode calls the whole event invalid.
    if error.raw_os_error() == Some(libc::EINVAL) && matches!(mode, Mode::User | Mode::Kernel) {
        match open(Mode::Both) {
            Ok(_) => {
                return Err(
                    Problem::run("its PMU does not tell user mode from kernel mode").help("remove the modifier")
                );
            }
            Err(error) if is_denied(&error) && !matches!(event.code, Code::Fixed(..)) => {
                return Err(denied(Mode::Both));
            }
            Err(_) => {}
        }
    }
    Err(refused(event, encoded, mode, &error))
}

fn refused(event: &Event, encoded: &Encoded, mode: Mode, error: &io::Error) -> Problem {
    let opens = |part: &Encoding, mode| settings(part, mode).build().is_ok();
    if let Some(cores) = encoded.parts.iter().find_map(|part| part.cores.as_ref().filter(|_| opens(part, mode))) {
        return one_kind_only(&cores.pmu, event.name.split(':').next().unwrap_or_default());
    }
    let is_generic = matches!(event.code, Code::Fixed(..)) && event.kind == EventKind::Hardware;
    match error.raw_os_error() {
        Some(libc::ENOSYS) => Problem::run("this kernel was built without perf events"),
        Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP | libc::EINVAL) if is_generic => {
            let cycles = |excludes_guests| Encoding { excludes_guests, ..Encoding::new(generic::HARDWARE, 0) };
            if opens(&cycles(false), Mode::User) || opens(&cycles(true), Mode::User) {
                return Problem::run("this processor has no such counter");
            }
            no_hardware_counters()
        }
        _ => Problem::io("the kernel refused it", error),
    }
}

fn is_denied(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
}

fn denied(mode: Mode) -> Problem {
    let (needed, (capability, name)) = (if mode == Mode::User { 2 } else { 1 }, needed_capability());
    let forbidden = Problem::run("a security policy forbids perf events here");
    match host::perf_event_paranoid() {
        _ if host::user::is_capable(capability) => {
            forbidden.help("allow `perf_event_open` in the seccomp profile or the security module's rules")
        }
        Some(level) if level > needed => {
            let what = if mode == Mode::User { "events" } else { "in kernel mode" };
            Problem::run(format!("kernel.perf_event_paranoid is {level}, so this user may not count {what}"))
                .help(how_to_allow(needed))
        }
        _ => forbidden.help(format!("in a container, add {name}")),
    }
}

/// What lifts `kernel.perf_event_paranoid`. The levels above 2 are Debian's and Ubuntu's, which ignore PERFMON.
fn needed_capability() -> (CapabilitySet, &'static str) {
    match host::perf_event_paranoid() {
        Some(3..) => (CapabilitySet::SYS_ADMIN, "the capability SYS_ADMIN"),
        _ => (CapabilitySet::PERFMON, "the capability PERFMON"),
    }
}

pub fn how_to_allow(level: i32) -> String {
    let (privileges, sysctl) = (host::user::how_to_get(needed_capability().1), "sysctl kernel.perf_event_paranoid");
    if host::user::is_root() {
        format!("{privileges}; or on the host, run `{sysctl}={level}`")
    } else {
        format!("{privileges}, or allow it with `sudo {sysctl}={level}`")
    }
}
