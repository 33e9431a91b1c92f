//! Tells the user's own code from that of libraries, runtimes and the kernel.

use std::collections::HashSet;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::names;
use crate::profile::pprof::{JIT, KERNEL};
use crate::profile::stacks::name_for_code_in;
use crate::profile::{Call, runtimes};

/// The code with no symbol in the workload's program, whose file may have another name in each variant.
const PROGRAM: &str = "[program]";

/// Programs that run the user's code, and are not it.
static RUNTIME: LazyLock<Regex> = LazyLock::new(|| {
    let names = r"python[0-9.]*[a-z]?|node(js)?|java|jvm|perl[0-9.]*|ruby[0-9.]*|(ba|da|z)?sh";
    Regex::new(&format!(r"/(lib)?({names})(\.so[0-9.]*)?$")).expect("the pattern is valid")
});

const SYSTEM_FOLDERS: [&str; 9] =
    ["/usr/lib", "/usr/bin/", "/usr/sbin/", "/usr/local/lib", "/lib/", "/lib64/", "/bin/", "/sbin/", "/nix/store/"];
/// Parts of the paths of installed packages, and of the sources that toolchains bring.
const PACKAGE_FOLDERS: [&str; 13] = [
    "/site-packages/",
    "/dist-packages/",
    "/node_modules/",
    "/usr/include/",
    "/include/c++/",
    "/lib/gcc/",
    "/rustc/",
    "/rust/deps/",
    "/lib/rustlib/",
    "cargo/registry/",
    "cargo/git/",
    "/pkg/mod/",
    "/vendor/",
];
const LIBRARY_PREFIXES: [&str; 9] =
    ["_", "std::", "core::", "alloc::", "hashbrown::", "rust_", "operator new", "operator delete", "start_thread"];
/// The first parts of the import paths of Go's standard library.
const GO_PACKAGES: &str = "archive bufio bytes cmp compress container context crypto database debug embed encoding errors \
    expvar flag fmt go hash html image index internal io iter log maps math mime net os path reflect regexp runtime slices \
    sort strconv strings sync syscall testing text time type: unicode unique vendor weak";

/// Whose code a frame is in, with the name that a reader knows it by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Code {
    Own(String),
    Library(String),
    /// An interpreter or a virtual machine. Its time is that of the function that it runs.
    Runtime(String),
    Kernel(String),
    Unknown,
}

/// What one execution shows of its binaries.
pub struct Owners<'a> {
    program: &'a Path,
    /// The folders in which runtimes are installed.
    prefixes: HashSet<&'a str>,
    /// The binaries in which the user's code has source files, so that code without one was linked in from elsewhere.
    with_sources: HashSet<&'a str>,
}

impl<'a> Owners<'a> {
    /// `program` is what the workload or the service runs, with no link in its path.
    pub fn new(program: &'a Path, calls: &'a [Call]) -> Self {
        let binaries: HashSet<&str> = calls.iter().map(|call| &*call.binary).collect();
        let prefix = |binary: &'a str| Some(&binary[..=binary.rfind("/bin/").or(binary.rfind("/lib/"))?]);
        let runtimes = binaries.into_iter().filter(|binary| RUNTIME.is_match(binary));
        let has_own_source = |call: &&Call| !call.file.is_empty() && !is_library(call);
        Self {
            program,
            prefixes: runtimes.filter_map(prefix).collect(),
            with_sources: calls.iter().filter(has_own_source).map(|call| &*call.binary).collect(),
        }
    }

    pub fn code(&self, call: &Call) -> Code {
        let Call { function, file, binary, .. } = call;
        let function = function.strip_prefix(runtimes::PYTHON_TAG).filter(|_| binary == JIT).unwrap_or(function);
        let name = if function.is_empty() { self.name_of(binary) } else { names::plain(function, file) };
        match &**binary {
            "" => Code::Unknown,
            KERNEL => Code::Kernel(name),
            JIT if function.is_empty() => Code::Unknown,
            JIT if function.starts_with('[') => Code::Runtime(name),
            JIT if runtimes::is_library(function, file) => Code::Library(name),
            JIT => Code::Own(name),
            _ if RUNTIME.is_match(binary) => Code::Runtime(name),
            _ if !self.is_own(binary) || is_library(call) => Code::Library(name),
            _ if file.is_empty() && self.with_sources.contains(&**binary) => Code::Library(name),
            _ if name.is_empty() => Code::Unknown,
            _ => Code::Own(name),
        }
    }

    /// What to call a binary's code as a whole.
    pub fn name_of(&self, binary: &str) -> String {
        let is_program = Path::new(binary) == self.program && !RUNTIME.is_match(binary);
        if is_program { PROGRAM.to_owned() } else { name_for_code_in(binary) }
    }

    fn is_own(&self, binary: &str) -> bool {
        let is_under = |folder: &&str| binary.starts_with(folder);
        let is_of_runtime = |prefix: &&str| binary.strip_prefix(prefix).is_some_and(|rest| rest.starts_with("lib"));
        let is_installed = SYSTEM_FOLDERS.iter().any(is_under) || self.prefixes.iter().any(is_of_runtime);
        Path::new(binary) == self.program || binary.starts_with('/') && !is_installed && !is_in_package(binary)
    }
}

/// Whether a function that was compiled into the user's binary comes from a library.
fn is_library(Call { function, file, .. }: &Call) -> bool {
    if file.ends_with(".go") || file.ends_with(".s") || file == "<autogenerated>" {
        let package = function.split_once(['/', '.']).map(|(first, _)| first);
        let is_standard = package.is_none_or(|package| GO_PACKAGES.split_whitespace().any(|it| it == package));
        // Under `-trimpath` a dependency's files are named by its version.
        return is_standard || is_in_package(file) || file.contains("@v");
    }
    let name = names::plain(function, file);
    let has_prefix = |name: &str| LIBRARY_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    // Rust names a trait's method `<Type as Trait>::method`. It is the user's if either of the two is.
    let paths = || name.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
    let is_foreign = |path: &str| path.starts_with(':') || !path.contains("::") || has_prefix(path);
    let is_foreign_method = name.starts_with('<') && paths().all(is_foreign);
    let is_named_so = has_prefix(&name) && (file.is_empty() || name.contains("::")) || is_foreign_method;
    is_in_package(file) || function.ends_with("@plt") || is_named_so
}

fn is_in_package(path: &str) -> bool {
    PACKAGE_FOLDERS.iter().any(|folder| path.contains(folder))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is a function, its file and its binary. Gives the functions that are the user's.
    fn own(program: &str, lines: &[[&str; 3]]) -> Vec<String> {
        let call = |line: &[&str; 3]| {
            let [function, file, binary] = line.map(str::to_owned);
            Call { function, file, binary, line: 1 }
        };
        let calls = Vec::from_iter(lines.iter().map(call));
        let owners = Owners::new(Path::new(program), &calls);
        let name = |call| if let Code::Own(name) = owners.code(call) { Some(name) } else { None };
        calls.iter().filter_map(name).collect()
    }

    #[test]
    fn what_a_toolchain_compiles_into_a_program_is_not_the_users() {
        let lines = [
            ["_parse", "/usr/src/app/a.c", "/app"],
            ["memcpy", "", "/app"],
            ["void std::sort<int*>(int*, int*)", "/opt/gcc/include/c++/12/algorithm", "/app"],
            ["<app::Key as core::hash::Hash>::hash", "src/main.rs", "/app"],
            ["serde::de::parse", "/home/a/.cargo/registry/src/serde/de.rs", "/app"],
            ["sort.Slice", "sort/slice.go", "/app"],
            ["aeshashbody", "runtime/asm_amd64.s", "/app"],
            ["example.com/dep.Run", "example.com/dep@v1.0.0/run.go", "/app"],
            ["shop/store.(*Cart).Add", "shop/store/cart.go", "/app"],
            ["deflate", "", "/usr/lib/libz.so.1"],
            ["print_number", "", "/home/a/libcjson.so"],
        ];
        let expected = ["_parse", "<app::Key as core::hash::Hash>::hash", "shop/store.(*Cart).Add", "print_number"];
        assert_eq!(own("/app", &lines), expected);
    }

    #[test]
    fn without_debug_information_names_decide() {
        let names =
            ["_start", "std::rt::lang_start", "<alloc::vec::Vec<T> as core::clone::Clone>::clone", "app::run", ""];
        assert_eq!(own("/usr/bin/app", &names.map(|name| [name, "", "/usr/bin/app"])), ["app::run", PROGRAM]);
    }

    #[test]
    fn a_runtime_and_its_libraries_are_not_the_users_wherever_they_are_installed() {
        let lines = [
            ["Py_RunMain", "main.c", "/home/a/env/bin/python3.12"],
            ["inflate", "", "/home/a/env/lib/libz.so.1"],
            ["kernel", "fast.c", "/home/a/project/fast.so"],
            ["py::load", "/home/a/project/app.py", JIT],
        ];
        assert_eq!(own("/home/a/env/bin/python3.12", &lines), ["kernel", "load"]);
    }
}
