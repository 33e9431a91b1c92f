//! Decides whether a function's return address may be rewritten, as a return probe does.
//!
//! Whatever walks the stack or moves it then meets an address that it does not know, and most often aborts. So the
//! answer is yes only if the function can reach no such code, or the process holds none.

use std::collections::BTreeSet;
use std::path::Path;

use super::x86;
use crate::instrument::Target;
use crate::symbols::{Code, Elf, linked_libraries};

/// Functions that return twice, or on another stack, or that look at who called them. Without leading underscores.
const USE_THEIR_RETURN_ADDRESS: &[&str] = &[
    "setjmp",
    "sigsetjmp",
    "vfork",
    "clone",
    "clone3",
    "getcontext",
    "swapcontext",
    "dlopen",
    "dlmopen",
    "dlsym",
    "dlvsym",
    "backtrace",
    "mcount",
    "fentry__",
    "start",
];
const JUMPS: &[&str] = &["longjmp", "_longjmp", "siglongjmp", "__longjmp_chk"];
const STARTS_PROGRAMS: &[&str] = &[
    "execl",
    "execle",
    "execlp",
    "execv",
    "execve",
    "execveat",
    "execvp",
    "execvpe",
    "fexecve",
    "popen",
    "posix_spawn",
    "posix_spawnp",
    "system",
];

/// What the processes that run a probed file can do to their stacks.
#[derive(Default)]
pub struct Hazards {
    /// Why a return probe could break them, such as "./app can throw C++ exceptions".
    unwinding: Option<String>,
    /// It already runs, with any library and under any seccomp filter. Some filters kill it at a return probe.
    is_running: bool,
    /// A signal handler may run on another stack, and the kernel then loses the returns that it interrupted.
    has_signal_stack: bool,
    /// They can leave a function by `longjmp`. A return probe survives that, but is not told of it.
    pub has_long_jumps: bool,
}

impl Hazards {
    pub fn of(code: &Code, process: &Target) -> Self {
        let mut hazards = Self::default();
        // A built-in neither unwinds nor starts a program.
        if process.builtin.is_some() {
            return hazards;
        }
        if process.running.is_some() {
            return Self { is_running: true, ..hazards };
        }
        hazards.add(code, false);
        // Any program that the workload starts could use a library.
        let (program, is_shared) = if code.is_program() { (&code.elf.path, false) } else { (&process.program, true) };
        let Some(main) = open(program) else {
            hazards.note(program, "is a script, which may run programs that throw exceptions");
            return hazards;
        };
        hazards.add(&main, is_shared);
        let Some(loader) = main.elf.interpreter() else { return hazards };
        match linked_libraries(&loader, program, &process.surroundings) {
            Some(libraries) => {
                libraries.iter().filter_map(|path| open(path)).for_each(|it| hazards.add(&it, is_shared))
            }
            None => hazards.note(program, "needs libraries that cannot be listed, and may throw exceptions"),
        }
        hazards
    }

    pub fn can_skip_returns(&self) -> bool {
        self.is_running || self.unwinding.is_some() || self.has_long_jumps
    }

    /// Why one of the functions at `entries` must keep its return address.
    pub fn forbids_return_probe(&self, code: &Code, entries: &BTreeSet<u64>) -> Option<String> {
        if self.is_running {
            return Some("the process already runs, so what it has loaded and may do is unknown".to_owned());
        }
        if code.elf.is_go() {
            return Some("it is in a Go program, whose stacks move".to_owned());
        }
        let is_special = |name: &str| {
            USE_THEIR_RETURN_ADDRESS.contains(&name.trim_start_matches('_'))
                // `start` and `clone` are ordinary names too, and only the C library's functions are meant.
                && (name == "_start" || is_c_library(code))
        };
        if code.names_among(entries).any(|(_, name)| is_special(name)) {
            return Some("it makes its own use of its return address".to_owned());
        }
        if self.has_signal_stack {
            return Some("the program handles signals on a stack of their own".to_owned());
        }
        if x86::reaches_stack_switch(code, entries) {
            return Some("it can reach code that switches stacks".to_owned());
        }
        self.unwinding.clone().filter(|_| !x86::is_self_contained(code, entries))
    }

    fn add(&mut self, code: &Code, is_shared: bool) {
        let path = &code.elf.path;
        if code.elf.is_go() {
            return self.note(path, "is a Go program, whose stacks move");
        }
        // The shared C library defines most of the names below, and calls none unless asked to.
        if is_c_library(code) && code.elf.path.file_name().is_some_and(|it| it.to_string_lossy().contains(".so")) {
            return;
        }
        for (name, is_import) in code.symbols() {
            self.has_long_jumps |= JUMPS.contains(&name);
            self.has_signal_stack |= name == "sigaltstack";
            let why = match name {
                "__cxa_throw" | "__gxx_personality_v0" => "can throw C++ exceptions",
                "rust_eh_personality" => "can unwind a Rust panic",
                "_Unwind_RaiseException" | "_Unwind_Resume" if is_import => "can unwind for an exception or a panic",
                "_Unwind_Backtrace" | "backtrace" if is_import => "walks its own stack",
                "swapcontext" | "setcontext" | "jump_fcontext" => "switches stacks",
                "dlopen" | "dlmopen" if is_import => "loads libraries, which may throw exceptions",
                _ if is_shared && is_import && STARTS_PROGRAMS.contains(&name) => {
                    "starts other programs, which may throw exceptions"
                }
                _ => continue,
            };
            self.note(path, why);
        }
        if code.has_unnamed_handlers() {
            self.note(path, "can unwind for an exception or a panic");
        }
    }

    fn note(&mut self, file: &Path, why: &str) {
        self.unwinding.get_or_insert_with(|| format!("{} {why}", file.file_name().unwrap_or_default().display()));
    }
}

fn open(path: &Path) -> Option<Code> {
    Elf::open(path, "")
        .inspect_err(|error| log::debug!("cannot read {} as ELF: {error}", path.display()))
        .ok()
        .map(Code::new)
}

/// Whether the file holds the C library or its loader, as a static program does too.
fn is_c_library(code: &Code) -> bool {
    code.symbols().iter().any(|(name, is_import)| !is_import && matches!(*name, "__libc_start_main" | "_rtld_global"))
}
