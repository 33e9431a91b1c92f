//! Finds the separate file that holds a stripped binary's symbols and DWARF, where gdb would.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection};

use super::elf::Elf;

/// More folders to search, separated by colons.
const SEARCH_PATH: &str = "RUNNER_DEBUG_PATH";
const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// A file from another build is passed over: its names would be plausible and wrong.
pub fn find(elf: &Elf) -> Option<Elf> {
    elf.build_id().and_then(|id| by_build_id(&id)).or_else(|| by_link(elf))
}

/// The debug file, if the binary lacks a symbol table of its own.
pub fn for_symbols(elf: &Elf) -> Option<Elf> {
    if elf.has_section(".symtab") { None } else { find(elf) }
}

/// The `.dwp` file that holds the other half of split DWARF.
pub fn package(elf: &Elf) -> Option<Elf> {
    open(elf.path.with_added_extension("dwp"))
}

/// The file to which `dwz -m` has moved the DWARF that several binaries share.
pub fn supplement(elf: &Elf) -> Option<Elf> {
    let (name, id) = elf.file()?.gnu_debugaltlink().ok()?.or_else(|| debug_sup(elf))?;
    let name = Path::new(OsStr::from_bytes(name));
    let beside = elf.path.canonicalize().ok()?.with_file_name(name);
    let elsewhere = folders().into_iter().filter_map(|folder| Some(folder.join(name.file_name()?)));
    let is_it = |found: &Elf| match debug_sup(found) {
        Some((_, checksum)) => checksum == id,
        None => found.file().is_some_and(|file| file.build_id() == Ok(Some(id))),
    };
    let hex = String::from_iter(id.iter().map(|byte| format!("{byte:02x}")));
    [beside].into_iter().chain(elsewhere).filter_map(open).find(is_it).or_else(|| by_build_id(&hex))
}

/// The name and the checksum in DWARF 5's `.debug_sup`. They follow a version and a flag.
fn debug_sup(elf: &Elf) -> Option<(&[u8], &[u8])> {
    let fields = elf.file()?.section_by_name(".debug_sup")?.data().ok()?.get(3..)?;
    let name = CStr::from_bytes_until_nul(fields).ok()?.to_bytes();
    Some((name, fields.get(name.len() + 2..)?))
}

fn folders() -> Vec<PathBuf> {
    let listed = std::env::var_os(SEARCH_PATH).unwrap_or_default();
    std::env::split_paths(&listed)
        .filter(|folder| !folder.as_os_str().is_empty())
        .chain([SYSTEM_FOLDER.into()])
        .collect()
}

fn by_build_id(id: &str) -> Option<Elf> {
    let (first, rest) = id.split_at_checked(2)?;
    let paths = folders().into_iter().map(|folder| folder.join(format!(".build-id/{first}/{rest}.debug")));
    paths.filter_map(open).find(|debug| debug.build_id().as_deref() == Some(id))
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
    Elf::open_any(&path, &path.to_string_lossy()).inspect_err(|problem| log::debug!("no debug file: {problem}")).ok()
}
