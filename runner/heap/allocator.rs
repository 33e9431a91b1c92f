//! Tells from a program's file whether its allocations can reach a preloaded `malloc`.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use memchr::memmem;
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol};

use crate::host::Surroundings;
use crate::problem::Problem;
use crate::symbols::{Elf, Stamp};

pub const USE_MALLOC: &str = "to count its allocations, build it with the C library's `malloc`";
const WRITE_PROFILE: &str = "have it write a pprof profile with `args`, or fetch one with `http`";

/// Why a program's allocations cannot be seen, and what to do.
type Obstacle = (String, &'static str);

/// What is known of each file so far.
pub struct Allocators {
    obstacles: HashMap<Stamp, Option<Obstacle>>,
    python_uses_malloc: bool,
}

impl Allocators {
    pub fn new(around: &Surroundings) -> Self {
        let chosen = around.env.get(OsStr::new("PYTHONMALLOC"));
        Self { obstacles: HashMap::new(), python_uses_malloc: chosen.is_some_and(|it| it == "malloc") }
    }

    /// A file that is no 64-bit program, such as a script, passes. The error's message is a reason.
    pub fn check(&mut self, program: &Path) -> Result<(), Problem> {
        let Some(stamp) = Stamp::at(program) else { return Ok(()) };
        let known = self.obstacles.entry(stamp).or_insert_with(|| obstacle(program, self.python_uses_malloc));
        let Some((why, help)) = known else { return Ok(()) };
        let name = Path::new(program.file_name().unwrap_or_default());
        Err(Problem::run(format!("`{}` {why}", name.display())).help(*help))
    }
}

fn obstacle(program: &Path, python_uses_malloc: bool) -> Option<Obstacle> {
    let elf = Elf::open(program, "").ok()?;
    let file = elf.file()?;
    let constants = file.section_by_name(".rodata").and_then(|section| section.data().ok()).unwrap_or_default();
    // A text is given in parts, so that the runner's own file does not hold it.
    let says = |parts: &[&str]| memmem::find(constants, parts.concat().as_bytes()).is_some();
    let own = |what: &str| Some((format!("allocates with {what}"), USE_MALLOC));
    // A runtime's program either has its entry point or imports it.
    let has_entry = |names: &[&str]| file.dynamic_symbols().any(|it| it.name().is_ok_and(|it| names.contains(&it)));
    let runtime = |name: &str, help| Some((format!("is {name}, which keeps its objects in a heap of its own"), help));

    if elf.is_go() {
        runtime("a Go program", WRITE_PROFILE)
    } else if elf.interpreter().is_none() {
        Some(("is linked statically".to_owned(), "to count its allocations, link it dynamically"))
    } else if program.metadata().is_ok_and(|it| changes_identity(&it)) {
        Some(("is setuid or setgid, so it ignores LD_PRELOAD".to_owned(), "measure a copy without that bit"))
    } else if !python_uses_malloc && has_entry(&["Py_BytesMain", "Py_Main"]) {
        runtime("Python", "to count them, set `PYTHONMALLOC: malloc` in the workload's `env`")
    } else if has_entry(&["_ZN4node5StartEiPPc"]) {
        runtime("Node", WRITE_PROFILE)
    } else if has_entry(&["JLI_Launch"]) {
        runtime("a JVM", WRITE_PROFILE)
    } else if let Some(name) = ["jemalloc", "mimalloc"].into_iter().find(|it| says(&[it, ": "]) || says(&[it, ">: "])) {
        own(name)
    } else if imports(&file, "__asan_init") {
        own("AddressSanitizer")
    } else if file.dynamic_symbols().any(|it| it.is_definition() && it.name() == Ok("malloc")) {
        own("a `malloc` of its own")
    } else if says(&["/rustc", "/"]) && lacks_rusts_allocator(&file) {
        own("a `#[global_allocator]` of its own")
    } else {
        None
    }
}

/// The linker drops Rust's default allocator, `__rdl_alloc`, from a program that has another.
fn lacks_rusts_allocator(file: &ElfFile64<'_>) -> bool {
    let symbol = |end| file.symbols().find(|it| it.is_definition() && it.name().is_ok_and(|name| name.ends_with(end)));
    // Link-time optimization makes this function local, and inlines the allocator. Then, or with no symbols, only what
    // the allocator imports shows it: `std` calls `posix_memalign` for threads too, but never `calloc`. With a shared
    // `std`, the allocator is imported itself.
    if symbol("rust_begin_unwind").is_some_and(|it| it.is_global()) {
        symbol("__rdl_alloc").is_none()
    } else {
        let is_imported = |end| imports(file, end);
        !["posix_memalign", "calloc"].into_iter().all(is_imported)
            && !["__rdl_alloc", "__rust_alloc"].into_iter().any(is_imported)
    }
}

fn imports(file: &ElfFile64<'_>, end: &str) -> bool {
    file.dynamic_symbols().any(|it| it.is_undefined() && it.name().is_ok_and(|name| name.ends_with(end)))
}

fn changes_identity(file: &std::fs::Metadata) -> bool {
    file.permissions().mode() & (libc::S_ISUID | libc::S_ISGID) != 0
}
