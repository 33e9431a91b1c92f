//! Puts in `OUT_DIR` what the runner embeds: the compiled BPF programs with their types in Rust, the library that it
//! preloads, and lists of source files and system calls.

use std::collections::BTreeMap;
use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

use libbpf_cargo::SkeletonBuilder;

/// The shipped scenarios with their subjects, and the types in a new plugin's copy of the SDK.
const LISTS: [(&str, &[&str], &str); 2] = [
    ("scenarios", &["*.yaml", "subjects/**/*.[ch]", "subjects/**/*.go", "subjects/**/go.mod"], "scenarios.rs"),
    ("runner/format", &["**/*.rs"], "format.rs"),
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rustc-cfg=schema");
    println!("cargo::rerun-if-changed=bpf");
    println!("cargo::rerun-if-env-changed=CLANG");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for (folder, patterns, output) in LISTS {
        list(folder, patterns, &out.join(output)).map_err(|error| format!("cannot list {folder}/: {error}"))?;
    }
    for name in ["probes", "syscalls"] {
        // Naming no real formatter skips formatting, which would fail where rustup has only a stub of rustfmt.
        SkeletonBuilder::new()
            .obj(compile(name, &out)?)
            .reference_obj(true)
            .rustfmt(out.join("no-rustfmt"))
            .generate(out.join(format!("{name}.skel.rs")))?;
    }
    compile("adopt", &out)?;
    compile("hidden", &out)?;
    list_syscalls(&out)?;
    compile_preload(&out)
}

/// The target's C compiler, which is the one that links for it.
fn c_compiler() -> Command {
    Command::new(env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into()))
}

/// Writes a Rust list of the system calls in the kernel's headers, each as its number and its name.
fn list_syscalls(out: &Path) -> Result<(), Box<dyn Error>> {
    let output = c_compiler().args(["-E", "-dM", "-include", "asm/unistd.h", "-x", "c", "/dev/null"]).output()?;
    let text = String::from_utf8(output.stdout)?;
    let macros: BTreeMap<_, _> = text.lines().filter_map(|it| it.strip_prefix("#define ")?.split_once(' ')).collect();
    let entry = |(name, value): (&&str, &&str)| {
        // Some are defined as another macro.
        let number: u32 = macros.get(value).unwrap_or(value).parse().ok()?;
        Some(format!("({number}, {:?}),\n", name.strip_prefix("__NR_").filter(|name| *name != "syscalls")?))
    };
    match String::from_iter(macros.iter().filter_map(entry)) {
        list if list.is_empty() => Err("the C compiler finds no asm/unistd.h; install the kernel's headers".into()),
        list => Ok(std::fs::write(out.join("syscalls.rs"), format!("&[{list}]"))?),
    }
}

/// Compiles the library that counts allocations.
fn compile_preload(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=preload");
    let status = c_compiler()
        .args(["-shared", "-fPIC", "-O2", "-s", "-Wall", "-Wextra", "-fasynchronous-unwind-tables", "-Wl,-z,now"])
        // The compiler must assume nothing of the functions that are defined here.
        .args(["-fno-builtin", "preload/heap.c", "-ldl", "-o"])
        .arg(out.join("heap.so"))
        .status()?;
    if status.success() { Ok(()) } else { Err("could not compile preload/heap.c".into()) }
}

/// Compiles `bpf/NAME.bpf.c` into the folder `out`, and returns the object's path.
fn compile(name: &str, out: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let (source, object) = (format!("bpf/{name}.bpf.c"), out.join(format!("{name}.bpf.o")));
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".to_owned());
    let status = Command::new(&clang)
        .args(["-target", "bpf", "-O2", "-g", "-Wall", "-Wextra", "-Werror", "-fdebug-compilation-dir=."])
        // Later releases of clang default to instructions that older kernels lack.
        .arg("-mcpu=v1")
        .arg(format!("-DTARGET_{}", env::var("CARGO_CFG_TARGET_ARCH")?))
        .args(["-c", &source, "-o"])
        .arg(&object)
        .status()
        .map_err(|error| {
            format!("cannot run {clang}, which compiles the BPF programs: {error}; install it, or set CLANG")
        })?;
    if !status.success() {
        return Err(format!("{clang} could not compile {source}").into());
    }
    Ok(object)
}

/// Writes a Rust list of the files in `folder` that match a pattern, each as its path and its text.
fn list(folder: &str, patterns: &[&str], output: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={folder}");
    let mut list = String::new();
    for pattern in patterns {
        for path in glob::glob(&format!("{folder}/{pattern}"))? {
            let path = path?;
            list += &format!("({:?}, {:?}),\n", path.strip_prefix(folder)?, std::fs::read_to_string(&path)?);
        }
    }
    Ok(std::fs::write(output, format!("&[{list}]"))?)
}
