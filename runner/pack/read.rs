//! Unpacks a pack, which is not trusted: only the regular files that its manifest lists are written, by the paths
//! that were validated there.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use tar::{Entries, Entry, EntryType};

use super::manifest::{self, FILES_PREFIX, LARGEST_MANIFEST, MANIFEST_ENTRY, Manifest, ManifestEntry, VERSION};
use crate::host::user::hand_over;
use crate::problem::Problem;

const BLOCK: u64 = 512;
/// tar ends an archive with two empty blocks, and may fill a record of this size with more.
const LONGEST_ENDING: u64 = 1 << 20;

/// Whether a file starts as a pack or any other tar archive does. A pipe is never one, and is left unread.
pub fn is_pack(path: &Path) -> bool {
    let start = first_block(path);
    let has_magic = start.get(257..263).is_some_and(|magic| magic == b"ustar\0" || magic == b"ustar ");
    has_manifest(path) || has_magic && start.contains(&0)
}

/// Whether a file starts as only a pack does.
pub fn has_manifest(path: &Path) -> bool {
    first_block(path).starts_with(format!("{MANIFEST_ENTRY}\0").as_bytes())
}

/// The program that undoes a file's compression, which a pack may get on its way.
pub fn decompressor(path: &Path) -> Option<&'static str> {
    let known: [(&[u8], _); 4] =
        [(b"\x1f\x8b", "gunzip"), (b"\x28\xb5\x2f\xfd", "unzstd"), (b"\xfd7zXZ", "unxz"), (b"PK\x03\x04", "unzip")];
    let start = first_block(path);
    known.into_iter().find(|(magic, _)| start.starts_with(magic)).map(|(_, program)| program)
}

/// The start of a file. It is empty if the file cannot be read, which loading it as a scenario then reports.
fn first_block(path: &Path) -> Vec<u8> {
    let mut block = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(BLOCK).read_to_end(&mut block));
    }
    block
}

/// Unpacks into `folder` the pack that messages call `shown`. After a failure, what is in `folder` must not be used.
pub fn unpack(path: &Path, shown: &Path, folder: &Path) -> Result<Manifest> {
    let file = File::open(path).with_context(|| format!("cannot read {}", shown.display()))?;
    let mut pack = Pack { length: file.metadata()?.len(), end: 0, file: &file, shown };
    let mut archive = tar::Archive::new(BufReader::new(&file));
    // Unless it is raw, the reader holds a long name in memory, whatever its size.
    let mut entries = archive.entries()?.raw(true);

    let manifest = match pack.next(&mut entries)? {
        Some((name, entry)) if name == MANIFEST_ENTRY => pack.manifest(entry)?,
        _ => return Err(pack.refused(&format!("its first entry is not {MANIFEST_ENTRY}")).into()),
    };
    let mut expected: HashMap<&str, Option<&ManifestEntry>> =
        manifest.files.iter().map(|it| (&*it.path, Some(it))).collect();
    while let Some((name, entry)) = pack.next(&mut entries)? {
        let listed = match name.strip_prefix(FILES_PREFIX).and_then(|path| expected.get_mut(path)) {
            Some(listed) => listed.take().ok_or_else(|| pack.refused(&format!("it holds {name:?} twice")))?,
            None => return Err(pack.refused(&format!("its manifest does not list {name:?}")).into()),
        };
        let is_intact = extract(entry.take(listed.size + 1), listed, folder).map_err(|error| {
            Problem::io(&format!("cannot unpack {} from {}", listed.path, shown.display()), &error)
                .help("set TMPDIR to a folder with room for the pack")
        })?;
        if !is_intact {
            return Err(pack.damaged(&format!("{} does not match its digest", listed.path)).into());
        }
    }
    if pack.length < pack.end + 2 * BLOCK {
        return Err(pack.damaged("it is cut short").into());
    }
    if let Some(lost) = expected.values().flatten().map(|listed| &listed.path).min() {
        return Err(pack.damaged(&format!("{lost} is missing")).into());
    }
    if pack.length - pack.end > LONGEST_ENDING || !pack.is_blank(pack.end, pack.length) {
        return Err(pack.damaged("something follows its end").into());
    }
    grant_access(&manifest, folder);
    Ok(manifest)
}

struct Pack<'a> {
    file: &'a File,
    length: u64,
    /// The end of the last block that has been read.
    end: u64,
    shown: &'a Path,
}

impl Pack<'_> {
    /// The next file and its name.
    fn next<'a, R: Read>(&mut self, entries: &mut Entries<'a, R>) -> Result<Option<(String, Entry<'a, R>)>, Problem> {
        let mut long_name = None;
        loop {
            let mut entry = match entries.next() {
                None => return Ok(None),
                Some(Ok(entry)) => entry,
                Some(Err(_)) if self.length < self.end + BLOCK => return Err(self.damaged("it is cut short")),
                Some(Err(_)) => return Err(self.damaged(&format!("the header at byte {} cannot be read", self.end))),
            };
            let data_end = entry.raw_file_position().saturating_add(entry.size());
            self.end = data_end.checked_next_multiple_of(BLOCK).unwrap_or(u64::MAX);
            if self.end > self.length {
                return Err(self.damaged("it is cut short"));
            }
            if !self.is_blank(data_end, self.end) {
                return Err(self.damaged(&format!("the padding at byte {data_end} is not blank")));
            }
            let kind = entry.header().entry_type();
            if kind == EntryType::GNULongName && long_name.is_none() {
                let mut name = Vec::new();
                let read = (&mut entry).take(2 * manifest::LONGEST_PATH as u64).read_to_end(&mut name);
                read.map_err(|error| self.damaged(&error.to_string()))?;
                name.pop_if(|last| *last == 0);
                long_name = Some(name);
                continue;
            }
            let name = long_name.unwrap_or_else(|| entry.header().path_bytes().into_owned());
            let name = String::from_utf8(name).map_err(|_| self.refused("an entry's name is not UTF-8"))?;
            if kind != EntryType::Regular {
                return Err(self.refused(&format!("{name:?} is {}, and a pack holds only files", describe(kind))));
            }
            manifest::validate_path(name.strip_prefix(FILES_PREFIX).unwrap_or(&name))
                .map_err(|why| self.refused(&why))?;
            return Ok(Some((name, entry)));
        }
    }

    fn manifest(&self, mut entry: Entry<'_, impl Read>) -> Result<Manifest, Problem> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }

        if entry.size() > LARGEST_MANIFEST {
            let limit = LARGEST_MANIFEST >> 20;
            return Err(self.refused(&format!("its manifest is larger than the limit of {limit} MiB")));
        }
        let mut json = Vec::new();
        entry.read_to_end(&mut json).map_err(|error| self.damaged(&error.to_string()))?;
        let unreadable = |error: serde_json::Error| self.damaged(&format!("its manifest cannot be read: {error:.200}"));
        // A newer manifest may have another shape, so its version comes first.
        match serde_json::from_slice::<Versioned>(&json).map_err(unreadable)?.version {
            VERSION => {}
            0 => return Err(self.damaged("there is no version 0")),
            newer => {
                let shown = self.shown.display();
                let message = format!("{shown} is a version {newer} pack; this runner reads version {VERSION}");
                return Err(Problem::input(message).help("upgrade runner"));
            }
        }
        let manifest: Manifest = serde_json::from_slice(&json).map_err(unreadable)?;
        manifest.validate().map_err(|why| self.refused(&why))?;
        Ok(manifest)
    }

    fn is_blank(&self, start: u64, end: u64) -> bool {
        let mut bytes = vec![0; (end - start) as usize];
        self.file.read_exact_at(&mut bytes, start).is_ok() && bytes.iter().all(|byte| *byte == 0)
    }

    fn damaged(&self, why: &str) -> Problem {
        Problem::input(format!("the pack {} is damaged: {why}", self.shown.display()))
            .help("copy it again, or have it packed again")
    }

    fn refused(&self, why: &str) -> Problem {
        Problem::input(format!("{} is not a valid pack: {why}", self.shown.display()))
            .help("ask for one that `runner pack` made")
    }
}

fn describe(kind: EntryType) -> &'static str {
    match kind {
        EntryType::Link | EntryType::Symlink | EntryType::GNULongLink => "a link",
        EntryType::Char | EntryType::Block => "a device",
        EntryType::Fifo => "a pipe",
        EntryType::Directory => "a folder",
        _ => "an extension of tar",
    }
}

/// Returns whether the file that it wrote matches its digest.
fn extract(mut content: impl Read, listed: &ManifestEntry, folder: &Path) -> io::Result<bool> {
    let path = folder.join(&listed.path);
    fs::create_dir_all(path.parent().unwrap_or(folder))?;
    let mut file = File::create_new(&path)?;
    io::copy(&mut content, &mut file)?;
    file.set_permissions(Permissions::from_mode(listed.mode()))?;
    listed.matches(&path)
}

/// Opens the files to the commands, whichever user they run as. The top folder comes last: until then nobody else
/// can reach into it, and swap a file for a link.
fn grant_access(manifest: &Manifest, folder: &Path) {
    let folders = manifest.files.iter().flat_map(|listed| Path::new(&listed.path).ancestors().skip(1));
    let folders: std::collections::BTreeSet<&Path> = folders.collect();
    manifest.files.iter().for_each(|listed| hand_over(&folder.join(&listed.path)));
    for path in folders.into_iter().rev().map(|path| folder.join(path)) {
        // Some file systems have no modes.
        if let Err(error) = fs::set_permissions(&path, Permissions::from_mode(0o755)) {
            log::debug!("cannot set the mode of {}: {error}", path.display());
        }
        hand_over(&path);
    }
}
