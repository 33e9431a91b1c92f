//! Writes a pack. The same files give the same bytes: it holds no time, owner or order of this machine's.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::contents::Contents;
use super::manifest::{self, FILES_PREFIX, MANIFEST_ENTRY, Manifest, ManifestEntry, VERSION};
use crate::host::user::hand_over;
use crate::plan::{FilePath, Paths};
use crate::problem::Problem;

/// Writes the whole pack or nothing, and replaces no file but another pack.
pub fn create(contents: &Contents, output: &Path) -> Result<Manifest> {
    let is_free = |file: std::fs::Metadata| file.is_file() && (file.len() == 0 || super::read::has_manifest(output));
    if !output.symlink_metadata().map_or(true, is_free) {
        let problem = Problem::input(format!("{} exists, and is not a pack", output.display()));
        return Err(problem.help("give `-o` the name of a new file").into());
    }
    let manifest = list(contents)?;
    let cannot_write = format!("cannot write {}", output.display());
    let folder = Path::new(".").join(output.parent().unwrap_or(output));
    folder.metadata().map_err(|error| Problem::of_file(&cannot_write, &error))?;
    let file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder);
    // Its own message would name the temporary file.
    let file = file.map_err(|error| Problem::of_file(&cannot_write, &error.kind().into()))?;
    archive(contents, &manifest, file.as_file()).context(cannot_write.clone())?;
    verify(contents, file.path(), output)?;
    file.persist(output).map_err(|failed| failed.error).context(cannot_write)?;
    hand_over(output);
    Ok(manifest)
}

fn list(contents: &Contents) -> Result<Manifest> {
    let refused = |why: String| {
        Problem::input(format!("cannot make the pack: {why}")).help("narrow `files`, and let `setup` fetch the rest")
    };
    let sizes = contents.files.values().filter_map(|path| Some(path.metadata().ok()?.len()));
    manifest::validate_size(sizes.fold(0, u64::saturating_add)).map_err(refused)?;
    let mut files = Vec::new();
    for (name, path) in &contents.files {
        let listed = describe(name, path);
        files.push(listed.map_err(|error| Problem::of_file(&format!("cannot read {}", path.display()), &error))?);
    }
    let manifest = Manifest { version: VERSION, scenario: contents.scenario.clone(), files };
    manifest.validate().map_err(refused)?;
    Ok(manifest)
}

fn describe(name: &str, path: &Path) -> io::Result<ManifestEntry> {
    let (size, sha256) = manifest::digest(path)?;
    let executable = path.metadata()?.permissions().mode() & 0o100 != 0;
    Ok(ManifestEntry { path: name.to_owned(), size, executable, sha256 })
}

fn archive(contents: &Contents, manifest: &Manifest, output: &File) -> io::Result<()> {
    let header = |size: u64, mode: u32| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(size);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        header
    };
    let mut builder = tar::Builder::new(BufWriter::new(output));
    let json = serde_json::to_string_pretty(manifest)? + "\n";
    builder.append_data(&mut header(json.len() as u64, 0o644), MANIFEST_ENTRY, json.as_bytes())?;
    for (listed, path) in manifest.files.iter().zip(contents.files.values()) {
        let name = format!("{FILES_PREFIX}{}", listed.path);
        builder.append_data(&mut header(listed.size, listed.mode()), name, File::open(path)?.take(listed.size))?;
        if !listed.matches(path)? {
            return Err(io::Error::other(format!("{} changed while it was being packed", path.display())));
        }
    }
    builder.into_inner()?.flush()
}

/// Opens the pack as its receiver will. A path can work here and not there, as `empty/../a.j2` does.
fn verify(contents: &Contents, pack: &Path, shown: &Path) -> Result<()> {
    let opened = super::unpack(pack, shown).context("the pack would not work")?;
    let paths = Paths::new(&opened);
    for named in &opened.named {
        for route in paths.of(named).into_iter().flatten() {
            let path = match route {
                FilePath::Beside(path) => named.path.origin.folder().join(path),
                FilePath::FromScenario(path) => opened.folder.join(path),
                FilePath::Absolute(_) => continue,
            };
            if !path.is_file() && !contents.lacks(named) {
                let message = format!("the pack would not work: `{}` leads to no file in it", named.path.text);
                return Err(named.path.origin.problem(message).help("write the shortest path to the file").into());
            }
        }
    }
    Ok(())
}
