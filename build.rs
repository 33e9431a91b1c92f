//! Puts in `OUT_DIR` what the runner embeds: the compiled BPF programs with their types in Rust, and lists of source files.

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
    let (clang, object) = (env::var("CLANG").unwrap_or_else(|_| "clang".to_owned()), out.join("probes.bpf.o"));
    let status = Command::new(&clang)
        .args(["-target", "bpf", "-O2", "-g", "-Wall", "-Wextra", "-Werror", "-fdebug-compilation-dir=."])
        // Later releases of clang default to instructions that older kernels lack.
        .arg("-mcpu=v1")
        .arg(format!("-DTARGET_{}", env::var("CARGO_CFG_TARGET_ARCH")?))
        .args(["-c", "bpf/probes.bpf.c", "-o"])
        .arg(&object)
        .status()
        .map_err(|error| {
            format!("cannot run {clang}, which compiles the BPF programs: {error}; install it, or set CLANG")
        })?;
    if !status.success() {
        return Err(format!("{clang} could not compile bpf/probes.bpf.c").into());
    }
    // Naming no real formatter skips formatting, which would fail where rustup has only a stub of rustfmt.
    let no_formatter = out.join("no-rustfmt");
    Ok(SkeletonBuilder::new()
        .obj(&object)
        .reference_obj(true)
        .rustfmt(no_formatter)
        .generate(out.join("probes.skel.rs"))?)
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
