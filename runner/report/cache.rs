//! Compiled plugins, kept between runs.
//!
//! What is loaded from here runs as native code, outside the sandbox. So the cache is used only where nobody but
//! the effective user, or root, could have written. Any failure just means compiling again.

use std::fs::{self, DirBuilder, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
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
        let folder = folder().inspect_err(|error| log::debug!("compiled plugins are not cached: {error:#}")).ok()?;
        Some(Self { folder, name: name(engine, digest) })
    }

    pub fn load(&self, engine: &Engine) -> Option<Module> {
        self.read(engine).inspect_err(|error| log::debug!("no cached code for {}: {error:#}", self.name)).ok()
    }

    pub fn store(&self, code: &[u8]) {
        if let Err(error) = self.write(code).and_then(|()| self.prune()) {
            log::debug!("cannot cache a plugin's code in {}: {error}", self.folder.display());
        }
    }

    fn read(&self, engine: &Engine) -> Result<Module> {
        let path = self.folder.join(&self.name);
        let file = fs::symlink_metadata(&path)?;
        ensure!(file.is_file() && is_private(&file), "it is not a private file");
        let bytes = fs::read(path)?;
        let (code, checksum) = bytes.split_last_chunk::<CHECKSUM_SIZE>().context("it is truncated")?;
        ensure!(*checksum == self.checksum(code), "its checksum is wrong");
        // SAFETY: only this user could have written the file, and the checksum shows that it is still what
        // `store` got from the compiler.
        Ok(unsafe { Module::deserialize(engine, code) }?)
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

    /// The checksum only has to notice damage: whoever could forge the code could forge any checksum. SHA-256 of these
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

fn folder() -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let account = || user::find(&own_id().to_string()).map(|user| Path::new(&user.home).join(".cache"));
    // sudo may keep the user's variables, and root must leave nothing in that user's folders.
    let base = variable("XDG_CACHE_HOME")
        .into_iter()
        .chain(variable("HOME").map(|home| home.join(".cache")))
        .chain(std::iter::once_with(account).flatten())
        .find(|base| base.ancestors().filter_map(|path| path.metadata().ok()).all(|folder| has_trusted_owner(&folder)))
        .context("each cache folder belongs to another user")?;
    let folder = base.join("runner/plugins");
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;

    // Whoever can rename a folder above this one can put another in its place.
    let folder = folder.canonicalize()?;
    let is_fixed = |above: &Path| {
        above.metadata().is_ok_and(|above| {
            has_trusted_owner(&above) && (above.mode() & WRITABLE_BY_OTHERS == 0 || above.mode() & STICKY != 0)
        })
    };
    let is_safe = is_private(&folder.metadata()?) && folder.ancestors().all(is_fixed);
    ensure!(is_safe, "another user could write to {}", folder.display());
    Ok(folder)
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
