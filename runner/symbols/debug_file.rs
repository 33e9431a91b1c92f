//! Finds the separate file that holds a stripped binary's symbols and DWARF, where gdb would.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use super::elf::Elf;

/// More folders to search, separated by colons.
const SEARCH_PATH: &str = "RUNNER_DEBUG_PATH";
const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// A file from another build is passed over: its names would be plausible and wrong.
pub fn find(elf: &Elf) -> Option<Elf> {
    by_build_id(elf).or_else(|| by_link(elf))
}

/// Only for a binary that lacks a symbol table of its own.
pub fn for_symbols(elf: &Elf) -> Option<Elf> {
    if elf.has_section(".symtab") { None } else { find(elf) }
}

pub fn folders() -> Vec<PathBuf> {
    let listed = std::env::var_os(SEARCH_PATH).unwrap_or_default();
    std::env::split_paths(&listed)
        .filter(|folder| !folder.as_os_str().is_empty())
        .chain([SYSTEM_FOLDER.into()])
        .collect()
}

fn by_build_id(elf: &Elf) -> Option<Elf> {
    let id = elf.build_id()?;
    let (first, rest) = id.split_at_checked(2)?;
    let paths = folders().into_iter().map(|folder| folder.join(format!(".build-id/{first}/{rest}.debug")));
    paths.filter_map(open).find(|debug| debug.build_id().as_ref() == Some(&id))
}

fn by_link(elf: &Elf) -> Option<Elf> {
    let (name, checksum) = elf.file()?.gnu_debuglink().ok()??;
    let binary = elf.path.canonicalize().ok()?;
    let home = binary.parent()?;
    let under_root = home.strip_prefix("/").ok()?;
    let global = folders().into_iter().flat_map(|folder| [folder.join(under_root), folder]);
    let folders = [home.to_owned(), home.join(".debug")].into_iter().chain(global);
    let paths = folders.map(|folder| folder.join(Path::new(OsStr::from_bytes(name)))).filter(|path| *path != binary);
    let id = elf.build_id();
    // Equal build ids spare reading a file that may be gigabytes.
    paths
        .filter_map(open)
        .find(|debug| id.is_some() && debug.build_id() == id || crc32fast::hash(debug.bytes()) == checksum)
}

fn open(path: PathBuf) -> Option<Elf> {
    Elf::open(&path, &path.to_string_lossy()).ok()
}
