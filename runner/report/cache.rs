//! Compiled plugins, kept between runs.
//!
//! What is loaded from here runs as native code, outside the sandbox. So the cache is used only where nobody but
//! the effective user, or root, could have written. Any failure just means compiling again.

use std::fs::{self, DirBuilder, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use wasmtime::{Engine, Module};

use crate::host::user;

/// Each build of a plugin under development adds an entry, so the oldest make way.
const MOST_ENTRIES: usize = 64;
const CHECKSUM_SIZE: usize = 4;
const WRITABLE_BY_OTHERS: u32 = 0o022;
const STICKY: u32 = 0o1000;

/// The place of one plugin's code for one engine. The file holds the code, then a checksum of its name and code.
pub struct Entry {
    folder: PathBuf,
    name: String,
}

impl Entry {
    pub fn find(engine: &Engine, digest: &str) -> Option<Self> {
        Some(Self { folder: folder()?, name: name(engine, digest) })
    }

    pub fn load(&self, engine: &Engine) -> Option<Module> {
        let path = self.folder.join(&self.name);
        fs::symlink_metadata(&path).ok().filter(|file| file.is_file() && is_private(file))?;
        let bytes = fs::read(path).ok()?;
        let (code, checksum) = bytes.split_last_chunk::<CHECKSUM_SIZE>()?;
        if *checksum != self.checksum(code) {
            return None;
        }
        // SAFETY: only this user could have written the file, and the checksum shows that it is still what
        // `store` got from the compiler.
        unsafe { Module::deserialize(engine, code) }.ok()
    }

    pub fn store(&self, code: &[u8]) {
        let _ = self.write(code).and_then(|()| self.prune());
    }

    /// Renames into place, so that a concurrent run sees a whole file or none.
    fn write(&self, code: &[u8]) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(&self.folder)?;
        file.write_all(code)?;
        file.write_all(&self.checksum(code))?;
        file.persist(self.folder.join(&self.name))?;
        Ok(())
    }

    fn prune(&self) -> io::Result<()> {
        let dated = |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
        let mut entries: Vec<_> = fs::read_dir(&self.folder)?.flatten().filter_map(dated).collect();
        entries.sort();
        entries.iter().rev().skip(MOST_ENTRIES).try_for_each(|(_, path)| fs::remove_file(path))
    }

    /// It only has to notice damage: whoever could forge the code could forge any checksum. SHA-256 of these
    /// megabytes took a tenth of a small report's time, even on a CPU that has instructions for it.
    fn checksum(&self, code: &[u8]) -> [u8; CHECKSUM_SIZE] {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(self.name.as_bytes());
        hasher.update(code);
        hasher.finalize().to_le_bytes()
    }
}

fn name(engine: &Engine, digest: &str) -> String {
    let mut hasher = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut hasher);
    format!("{digest}-{:016x}", hasher.finish())
}

fn folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let account = || user::find(&own_id().to_string()).map(|user| Path::new(&user.home).join(".cache"));
    // sudo may keep the user's variables, and root must leave nothing in that user's folders.
    let base = variable("XDG_CACHE_HOME")
        .into_iter()
        .chain(variable("HOME").map(|home| home.join(".cache")))
        .chain(std::iter::once_with(account).flatten())
        .find(|base| {
            base.ancestors().filter_map(|path| path.metadata().ok()).all(|folder| has_trusted_owner(&folder))
        })?;
    let folder = base.join("runner/plugins");
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;

    // Whoever can rename a folder above this one can put another in its place.
    let folder = folder.canonicalize().ok()?;
    let is_fixed = |above: &Path| {
        above.metadata().is_ok_and(|above| {
            has_trusted_owner(&above) && (above.mode() & WRITABLE_BY_OTHERS == 0 || above.mode() & STICKY != 0)
        })
    };
    (is_private(&folder.metadata().ok()?) && folder.ancestors().all(is_fixed)).then_some(folder)
}

fn is_private(file: &Metadata) -> bool {
    file.uid() == own_id() && file.mode() & WRITABLE_BY_OTHERS == 0
}

fn has_trusted_owner(file: &Metadata) -> bool {
    file.uid() == own_id() || file.uid() == 0
}

fn own_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_that_compiles_differently_has_entries_of_its_own() {
        let name = |epochs| name(&Engine::new(wasmtime::Config::new().epoch_interruption(epochs)).unwrap(), "digest");
        assert_eq!(name(true), name(true));
        assert_ne!(name(true), name(false));
    }
}
