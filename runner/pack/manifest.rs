//! The first entry of a pack, which lists the others.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub const VERSION: u64 = 1;
pub const MANIFEST_ENTRY: &str = "manifest.json";
/// What the name of every other entry starts with.
pub const FILES_PREFIX: &str = "files/";

pub const MOST_BYTES: u64 = 1 << 30;
/// Files and their folders together.
pub const MOST_PATHS: usize = 50_000;
pub const LONGEST_PATH: usize = 1024;
pub const LARGEST_MANIFEST: u64 = 16 << 20;

/// A pack is an uncompressed tar archive. Its first entry is this `manifest.json`, and each other is `files/<path>`.
/// The runner writes GNU headers with time and owner 0, and sorts the files by the bytes of their paths. It also reads
/// ustar headers, and files in any order. It refuses a pack that is cut short or has data in its padding or after its
/// end; a file that is missing, unlisted, repeated or unlike its digest; and any link, device, pipe, folder or pax
/// header.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    /// 1. A later one is refused with advice to upgrade. Readers ignore fields that they do not know.
    pub version: u64,
    /// The `path` of the file to run.
    pub scenario: String,
    /// Every other entry.
    pub files: Vec<ManifestEntry>,
}

/// One file of a pack.
#[derive(Serialize, Deserialize)]
pub struct ManifestEntry {
    /// UTF-8 names between `/`, from the highest folder that any file needs. No name is empty, `.` or `..`, or has a
    /// control character.
    pub path: String,
    /// The bytes of its contents.
    pub size: u64,
    /// Whether it is unpacked with mode 755 or 644. The entry's own mode, owner and time are ignored.
    pub executable: bool,
    /// The digest of its contents, in lower-case hex.
    pub sha256: String,
}

impl Manifest {
    /// Says why no pack may hold these files.
    pub fn validate(&self) -> Result<(), String> {
        let (mut files, mut folders) = (HashSet::new(), HashSet::new());
        for ManifestEntry { path, .. } in &self.files {
            validate_path(path)?;
            if !files.insert(Path::new(path)) {
                return Err(format!("it lists {path:?} twice"));
            }
            folders.extend(Path::new(path).ancestors().skip(1));
            if files.len() + folders.len() > MOST_PATHS {
                return Err(format!("it has more than {MOST_PATHS} files and folders"));
            }
        }
        if let Some(both) = files.intersection(&folders).min() {
            return Err(format!("{both:?} is both a file and a folder"));
        }
        if !self.files.iter().any(|file| file.path == self.scenario) {
            return Err(format!("the scenario {:?} is not among its files", self.scenario));
        }
        validate_size(self.size())
    }

    pub fn size(&self) -> u64 {
        self.files.iter().fold(0, |sum, file| sum.saturating_add(file.size))
    }
}

impl ManifestEntry {
    pub fn mode(&self) -> u32 {
        if self.executable { 0o755 } else { 0o644 }
    }

    /// Whether a file has the content that this entry lists.
    pub fn matches(&self, path: &Path) -> io::Result<bool> {
        Ok(digest(path)? == (self.size, self.sha256.clone()))
    }
}

pub fn validate_size(bytes: u64) -> Result<(), String> {
    if bytes > MOST_BYTES {
        return Err(format!("its files are larger than the limit of {} GiB", MOST_BYTES >> 30));
    }
    Ok(())
}

pub fn validate_path(path: &str) -> Result<(), String> {
    const LONGEST_NAME: usize = 255;
    if path.len() > LONGEST_PATH || path.split('/').any(|name| name.len() > LONGEST_NAME) {
        Err(format!("the path that starts {:?} is too long", &path[..path.floor_char_boundary(60)]))
    } else if path.starts_with('/') || path.split('/').any(|name| name == "..") {
        Err(format!("{path:?} points outside the pack"))
    } else if path.split('/').any(|name| matches!(name, "" | ".")) || path.contains(char::is_control) {
        Err(format!("{path:?} is not a plain path"))
    } else {
        Ok(())
    }
}

/// The size and the digest of a file, or of its first bytes if it is larger than any in a pack.
pub fn digest(path: &Path) -> io::Result<(u64, String)> {
    let mut hasher = Sha256::new();
    let size = io::copy(&mut File::open(path)?.take(MOST_BYTES + 1), &mut hasher)?;
    Ok((size, format!("{:x}", hasher.finalize())))
}
