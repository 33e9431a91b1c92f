//! Finds the separate files that hold a binary's symbols and DWARF, where gdb would.
//!
//! A file from another build is passed over: its names would be plausible and wrong.

use std::ffi::{CStr, OsStr};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection};

use super::debuginfod;
use super::elf::{Elf, hex};

/// More folders to search, separated by colons.
const SEARCH_PATH: &str = "RUNNER_DEBUG_PATH";
const SYSTEM_FOLDER: &str = "/usr/lib/debug";
/// The most that MiniDebugInfo may take after decompression.
const LARGEST_MINI: u64 = 1 << 30;

/// The debug file, or else the symbols that Fedora and Android leave in a stripped binary.
pub fn find(elf: &Elf) -> Option<Elf> {
    let downloaded = || from_server(elf, &elf.build_id()?, debuginfod::download);
    installed(elf).or_else(downloaded).or_else(|| mini(elf))
}

/// The debug file, if it can be had without waiting for a server.
pub fn at_hand(elf: &Elf) -> Option<Elf> {
    installed(elf).or_else(|| from_server(elf, &elf.build_id()?, debuginfod::downloaded))
}

/// A file that would be the debug file, if it were not from another build.
pub fn stale(elf: &Elf) -> Option<Elf> {
    by_link(elf, false)
}

/// The debug file, if the binary lacks a symbol table of its own.
pub fn for_symbols(elf: &Elf) -> Option<Elf> {
    if elf.has_section(".symtab") { None } else { find(elf) }
}

/// The `.dwp` files that may hold the other half of split DWARF: the binary's, and that of its debug file.
pub fn packages(binary: &Elf, debug: &Elf) -> Vec<Elf> {
    let own = binary.home().with_added_extension("dwp");
    let name = own.file_name().unwrap_or_default();
    let mut paths = vec![own.clone(), debug.home().with_added_extension("dwp"), debug.home().with_file_name(name)];
    paths.extend(folders().iter().map(|folder| folder.join(name)));
    open_all(binary, indexmap::IndexSet::<_>::from_iter(paths)).collect()
}

/// The files that may be the `.dwo` of a unit that was compiled in `folder`. A build's output is often moved as a whole.
pub fn split_units<'a>(binary: &'a Elf, folder: &Path, name: &Path) -> impl Iterator<Item = Elf> + use<'a> {
    let homes = binary.home().parent().map(Path::to_owned).into_iter().chain(folders());
    let moved = homes.flat_map(|home| [home.join(name), home.join(name.file_name().unwrap_or_default())]);
    open_all(binary, Vec::from_iter([folder.join(name)].into_iter().chain(moved)))
}

/// The file to which `dwz -m` has moved the DWARF that several binaries share. The error is the name of a missing one.
pub fn supplement(elf: &Elf) -> Result<Option<Elf>, PathBuf> {
    let link = elf.file().and_then(|file| file.gnu_debugaltlink().ok()?).or_else(|| debug_sup(elf));
    let Some((name, id)) = link else { return Ok(None) };
    let name = Path::new(OsStr::from_bytes(name));
    // Distributions keep them in `.dwz`, and a package may have been unpacked anywhere.
    let packaged = PathBuf::from_iter(name.iter().skip_while(|part| *part != ".dwz"));
    let base = name.file_name().unwrap_or_default();
    let elsewhere = folders().into_iter().flat_map(|folder| [folder.join(&packaged), folder.join(base)]);
    let paths = [elf.home().with_file_name(name), elf.home().with_file_name(base)].into_iter().chain(elsewhere);
    let is_it = |found: &Elf| match debug_sup(found) {
        Some((_, checksum)) => checksum == id,
        None => found.file().is_some_and(|file| file.build_id() == Ok(Some(id))),
    };
    let hex = hex(id);
    let found = open_all(elf, paths).find(is_it).or_else(|| by_build_id(elf, &hex));
    found.or_else(|| from_server(elf, &hex, debuginfod::download)).map(Some).ok_or_else(|| name.to_owned())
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

fn installed(elf: &Elf) -> Option<Elf> {
    elf.build_id().and_then(|id| by_build_id(elf, &id)).or_else(|| by_link(elf, true))
}

fn by_build_id(elf: &Elf, id: &str) -> Option<Elf> {
    let (first, rest) = id.split_at_checked(2)?;
    let paths = folders().into_iter().map(|folder| folder.join(format!(".build-id/{first}/{rest}.debug")));
    open_all(elf, paths).find(|debug| debug.build_id().as_deref() == Some(id))
}

fn from_server(elf: &Elf, id: &str, get: fn(&str) -> Option<PathBuf>) -> Option<Elf> {
    open_all(elf, get(id)).find(|debug| debug.build_id().as_deref() == Some(id))
}

/// The first file with the name that the binary gives its debug file, that is or is not from the same build.
fn by_link(elf: &Elf, is_same_build: bool) -> Option<Elf> {
    let (name, checksum) = elf.file()?.gnu_debuglink().ok()??;
    let binary = elf.home();
    let home = binary.parent()?;
    let under_root = home.strip_prefix("/").ok()?;
    let global = folders().into_iter().flat_map(|folder| [folder.join(under_root), folder]);
    let folders = [home.to_owned(), home.join(".debug")].into_iter().chain(global);
    let paths = folders.map(|folder| folder.join(Path::new(OsStr::from_bytes(name)))).filter(|path| *path != binary);
    let id = elf.build_id();
    // Equal build ids spare reading a file that may be gigabytes.
    let belongs = |debug: &Elf| id.is_some() && debug.build_id() == id || crc32fast::hash(debug.bytes()) == checksum;
    open_all(elf, paths).find(|debug| belongs(debug) == is_same_build)
}

/// MiniDebugInfo is an ELF file, compressed with xz, with the functions that the binary does not export.
fn mini(elf: &Elf) -> Option<Elf> {
    let packed = elf.file()?.section_by_name(".gnu_debugdata")?.data().ok()?.to_vec();
    let mut image = Vec::new();
    let read = xz4rust::XzReader::new(std::io::Cursor::new(packed)).take(LARGEST_MINI).read_to_end(&mut image);
    read.inspect_err(|error| log::debug!("cannot read the MiniDebugInfo of {}: {error}", elf.name)).ok()?;
    elf.embedded(image).inspect_err(|problem| log::debug!("no MiniDebugInfo: {problem}")).ok()
}

/// The ELF files at these paths: here, and in the root that `elf` is from.
fn open_all(elf: &Elf, paths: impl IntoIterator<Item = PathBuf>) -> impl Iterator<Item = Elf> {
    paths.into_iter().flat_map(|path| {
        let name = path.to_string_lossy();
        let there = elf.root.as_ref().and_then(|root| root.open(&path).ok());
        let there = there.map(|file| Elf::of_file(&file, &name, elf.root.clone()));
        let found = [Elf::open_any(&path, &name)].into_iter().chain(there);
        found.filter_map(|found| found.inspect_err(|problem| log::debug!("no debug file: {problem}")).ok())
    })
}
