//! Puts in `OUT_DIR` what the runner embeds: the compiled BPF programs, and lists of source files.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

/// The shipped scenarios with their subjects, and the types in a new plugin's copy of the SDK.
const LISTS: [(&str, &[&str], &str); 2] = [
    ("scenarios", &["*.yaml", "subjects/**/*.[ch]", "subjects/**/*.go", "subjects/**/go.mod"], "scenarios.rs"),
    ("runner/format", &["**/*.rs"], "format.rs"),
];

fn main() -> ExitCode {
    println!("cargo::rustc-cfg=schema");
    println!("cargo::rerun-if-changed=bpf");
    println!("cargo::rerun-if-env-changed=CLANG");
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".to_owned());
    let cargo = |name| env::var(name).expect("cargo sets this for a build script");
    for (folder, patterns, output) in LISTS {
        if let Err(error) = list(folder, patterns, &PathBuf::from(cargo("OUT_DIR")).join(output)) {
            eprintln!("cannot list the files under {folder}/: {error}");
            return ExitCode::FAILURE;
        }
    }
    let status = Command::new(&clang)
        .args(["-target", "bpf", "-O2", "-g", "-Wall", "-Wextra", "-Werror", "-fdebug-compilation-dir=."])
        // Later releases of clang default to instructions that older kernels lack.
        .arg("-mcpu=v1")
        .arg(format!("-DTARGET_{}", cargo("CARGO_CFG_TARGET_ARCH")))
        .args(["-c", "bpf/probes.bpf.c", "-o"])
        .arg(PathBuf::from(cargo("OUT_DIR")).join("probes.bpf.o"))
        .status();
    match status {
        Ok(status) if status.success() => return ExitCode::SUCCESS,
        Ok(_) => eprintln!("{clang} could not compile bpf/probes.bpf.c"),
        Err(error) => {
            eprintln!("cannot run {clang}, which compiles the BPF programs: {error}; install it, or set CLANG")
        }
    }
    ExitCode::FAILURE
}

/// Writes a Rust list of the files in `folder` that match a pattern, each as its path and its text.
fn list(folder: &str, patterns: &[&str], output: &Path) -> Result<(), Box<dyn std::error::Error>> {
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
