//! Finds a library as a program's own dynamic loader would, by asking that loader.
//!
//! Only it knows the program's run paths, the cache, and the folders for this processor's features.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use super::elf::Elf;
use crate::host::Surroundings;

/// Stands in for a script or a static program, which has no loader of its own.
const ANY_PROGRAM: &str = "/bin/sh";

/// `name` is a file name such as `libc.so.6`, or for a library that the program links, its start: `libc`.
pub fn find_library(name: &str, program: &Path, surroundings: &Surroundings) -> Option<PathBuf> {
    let with_loader =
        |program: &Path| Some((Elf::open(program, "").ok()?.interpreter()?, program.canonicalize().ok()?));
    let (loader, program) = with_loader(program).or_else(|| with_loader(Path::new(ANY_PROGRAM)))?;
    let list = |preload: Option<&str>| {
        // With `--list` the loader maps the libraries and runs none of their code.
        let mut command = surroundings.command(&loader);
        command.arg("--list").arg(&program).envs(preload.map(|name| ("LD_PRELOAD", name)));
        let found = listed(&String::from_utf8_lossy(&ask(&mut command)?.stdout), name)?;
        Some(surroundings.cwd.join(found))
    };
    // A library that the program would open later is searched for just as a preloaded one is.
    list(None).or_else(|| list(Some(name)))
}

/// The libraries that `loader` maps before `program` starts.
pub fn linked_libraries(loader: &Path, program: &Path, surroundings: &Surroundings) -> Option<Vec<PathBuf>> {
    let output = ask(surroundings.command(loader).arg("--list").arg(program.canonicalize().ok()?))?;
    let listing = String::from_utf8_lossy(&output.stdout);
    let paths = listing.lines().filter_map(|line| line.trim().rsplit_once(" (0x")?.0.rsplit(" => ").next());
    output.status.success().then(|| paths.filter(|it| it.contains('/')).map(|it| surroundings.cwd.join(it)).collect())
}

fn ask(loader: &mut Command) -> Option<Output> {
    loader.output().inspect_err(|error| log::debug!("cannot run {:?}: {error}", loader.get_program())).ok()
}

/// Reads lines such as `libc.so.6 => /lib/libc.so.6 (0x7f00)` and `/lib/ld.so (0x7f00)`.
fn listed(listing: &str, wanted: &str) -> Option<PathBuf> {
    listing.lines().find_map(|line| {
        let (entry, _) = line.trim().rsplit_once(" (0x")?;
        let (name, path) = entry.split_once(" => ").unwrap_or((entry, entry));
        is_library_named(name.rsplit('/').next()?, wanted).then(|| path.into())
    })
}

/// Whether `wanted` is a library's file name, or that name without its version or its `.so`.
pub fn is_library_named(file: &str, wanted: &str) -> bool {
    let is_left_out =
        |rest: &str| rest.is_empty() || rest.starts_with(".so") || wanted.contains(".so") && rest.starts_with('.');
    file.strip_prefix(wanted).is_some_and(is_left_out)
}
