//! Reads the small text files of `/proc` and `/sys`, any of which a kernel or a container may lack.

use std::io::ErrorKind;
use std::path::Path;

pub fn read(path: impl AsRef<Path>) -> Option<String> {
    match std::fs::read(&path) {
        Ok(bytes) => return Some(String::from_utf8_lossy(&bytes).trim().to_owned()),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => log::debug!("cannot read {}: {error}", path.as_ref().display()),
    }
    None
}

/// The number that follows the first `key` in `text`.
pub fn number_after(text: &str, key: &str) -> Option<f64> {
    text.split_once(key)?.1.split_whitespace().next()?.parse().ok()
}

/// A folder with these files, which a test gives in place of `/`.
#[cfg(test)]
pub fn made_up_root(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    root
}
