//! Reduces a stack to the user's own functions, what the last of them has called, and what that is doing.

use super::code::{Code, Owners};
use super::harness;
use super::names::as_called;
use crate::format::ObservedFunction;
use crate::profile::Trace;
use crate::profile::runtimes::ANONYMOUS;

pub const PAGE_FAULTS: &str = "page faults";
pub const ALLOCATIONS: &str = "allocations";

const SYSTEM_CALL_PREFIXES: [&str; 5] = ["__x64_sys_", "__arm64_sys_", "__do_sys_", "__se_sys_", "ksys_"];
const ALLOCATORS: [&str; 7] = ["malloc", "calloc", "realloc", "free", "cfree", "operator new", "operator delete"];
/// Parts of the names of the functions that take a lock in libc, Rust, parking_lot, the JVM and Python, in lower case.
const LOCKS: [&str; 12] = [
    "mutex_lock",
    "lll_lock_wait",
    "rwlock",
    "lock_contended",
    "lock_slow",
    "objectmonitor::enter",
    "objectsynchronizer::enter",
    "reentrantlock",
    "readwritelock",
    "acquire_lock",
    "flock",
    "lockf",
];
/// Python builds these on its locks, and each waits for another thread's work.
const HANDOVERS: [&str; 3] = ["thread.join", "condition.wait", "_wait_for_tstate_lock"];
const SOCKETS: [&str; 6] = ["sock", "tcp_", "poll", "select", "recv", "accept"];

#[derive(Clone, Debug, Default)]
pub struct Site {
    /// Outermost first, each with its line. A recursion appears once.
    pub frames: Vec<(ObservedFunction, u32)>,
    /// The name of the binary that stands for `frames` if there are none.
    pub binary: String,
    pub via: Option<String>,
    pub activity: Option<String>,
    /// What a thread is waiting for, if it waits here.
    pub awaits: Awaited,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Awaited {
    Lock,
    Socket,
    Timer,
    #[default]
    Other,
}

/// The name of the count of a system call.
pub fn calls_of(system_call: &str) -> String {
    format!("{system_call} calls")
}

/// The site of each of a trace's stacks. In a suite, the harness's own work has none of the user's functions.
pub fn all(trace: &Trace, owners: &Owners<'_>, is_suite: bool) -> Vec<Site> {
    let codes = Vec::from_iter(trace.calls.iter().map(|call| match owners.code(call) {
        code if is_suite => harness::as_library(code, &call.binary),
        code => code,
    }));
    let one = |stack: &Vec<usize>| {
        let (mut frames, mut callees) = (Vec::<(ObservedFunction, u32)>::new(), Vec::new());
        for (call, code) in stack.iter().map(|at| (&trace.calls[*at], &codes[*at])) {
            let Code::Own(name) = code else {
                callees.push(code);
                continue;
            };
            // A callback counts for the function that it was called under, as a closure does.
            if name == ANONYMOUS && !frames.is_empty() {
                continue;
            }
            let file = Some(call.file.clone()).filter(|file| !file.is_empty());
            let function = ObservedFunction { name: name.clone(), file };
            frames.truncate(frames.iter().position(|(known, _)| *known == function).unwrap_or(usize::MAX));
            frames.push((function, call.line));
            callees.clear();
        }
        if is_suite && harness::is_overhead(&callees) {
            frames.clear();
        }
        // A thread starts in libc, whatever it runs.
        let binaries = stack.iter().map(|at| &*trace.calls[*at].binary).filter(|binary| !binary.is_empty());
        let binary = binaries.clone().find(|it| it.starts_with('/') && !it.contains("/libc.so"));
        let binary = owners.name_of(binary.or(binaries.clone().next()).unwrap_or_default());
        let activity = activity(&callees);
        Site { via: via(&callees, frames.is_empty()), awaits: awaits(&callees), frames, binary, activity }
    };
    trace.stacks.iter().map(one).collect()
}

/// The first function of a library. In a stack with none of the user's, the first ones only start the thread.
fn via(callees: &[&Code], is_foreign: bool) -> Option<String> {
    let is_named = |name: &&str| !(name.is_empty() || is_foreign && name.starts_with('['));
    let mut libraries = callees.iter().filter_map(|code| match code {
        Code::Library(name) => Some(&**name),
        Code::Runtime(name) if is_foreign => Some(&**name),
        _ => None,
    });
    let library = if is_foreign { libraries.rfind(is_named) } else { libraries.find(is_named) };
    let of_kernel = || system_call(callees).or(is_fault(callees).then_some(PAGE_FAULTS));
    library.map(as_called).or_else(of_kernel).map(str::to_owned)
}

fn activity(callees: &[&Code]) -> Option<String> {
    let allocates =
        || callees.iter().any(|it| matches!(it, Code::Library(name) if ALLOCATORS.contains(&as_called(name))));
    match system_call(callees) {
        Some(name) => Some(calls_of(name)),
        None if is_fault(callees) => Some(PAGE_FAULTS.to_owned()),
        None => allocates().then(|| ALLOCATIONS.to_owned()),
    }
}

fn awaits(callees: &[&Code]) -> Awaited {
    let in_user_mode = callees.iter().filter_map(|code| match code {
        Code::Library(name) | Code::Runtime(name) => Some(name.to_lowercase() + " "),
        _ => None,
    });
    let names = String::from_iter(in_user_mode);
    let has = |names: &str, parts: &[&str]| parts.iter().any(|part| names.contains(part));
    if has(&names, &LOCKS) && !has(&names, &HANDOVERS) {
        Awaited::Lock
    } else if names.contains("sleep") {
        Awaited::Timer
    } else if has(&names, &SOCKETS) || in_kernel(callees).any(|name| has(name, &SOCKETS)) {
        Awaited::Socket
    } else {
        Awaited::Other
    }
}

fn system_call<'c>(callees: &[&'c Code]) -> Option<&'c str> {
    in_kernel(callees).find_map(|name| SYSTEM_CALL_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)))
}

fn is_fault(callees: &[&Code]) -> bool {
    in_kernel(callees).any(|name| name.ends_with("page_fault") || name == "handle_mm_fault")
}

fn in_kernel<'c>(callees: &[&'c Code]) -> impl Iterator<Item = &'c str> {
    callees.iter().filter_map(|code| if let Code::Kernel(name) = code { Some(&**name) } else { None })
}
