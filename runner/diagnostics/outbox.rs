//! Takes the files that another process wrote. Under sudo its user must not get root to read anything for them.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, Mode, OFlags, open, openat, unlinkat};
use rustix::io::Errno;

/// The files whose paths begin with a given one, since some profilers add a process id. Dropping it deletes them.
pub struct Outbox {
    folder: OwnedFd,
    prefix: Vec<u8>,
    /// The writer's user, if it is not the runner's.
    owner: Option<u32>,
}

impl Outbox {
    pub fn at(file: &Path, owner: Option<u32>) -> Result<Self, String> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let folder = open(file.parent().unwrap_or(file), flags, Mode::empty())
            .map_err(|errno| format!("its scratch folder cannot be opened: {}", io::Error::from(errno)))?;
        Ok(Self { folder, prefix: file.file_name().unwrap_or_default().as_bytes().to_vec(), owner })
    }

    /// Opens each that is not empty. The error is a reason.
    pub fn files(&self) -> impl Iterator<Item = Result<File, String>> {
        self.names().into_iter().filter_map(|name| self.open(&name).transpose())
    }

    fn open(&self, name: &CStr) -> Result<Option<File>, String> {
        // Opening a FIFO would wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(openat(&self.folder, name, flags, Mode::empty()).map_err(|errno| match errno {
            Errno::LOOP => "it is a symbolic link".to_owned(),
            _ => format!("it cannot be opened: {}", io::Error::from(errno)),
        })?);
        match file.metadata().ok().filter(|found| found.is_file()) {
            None => Err("it is not a regular file".to_owned()),
            // A hard link can lead to what that user may not read.
            Some(found) if self.owner.is_some_and(|uid| uid != found.uid()) => Err("it belongs to another user".into()),
            Some(found) => Ok((found.len() > 0).then_some(file)),
        }
    }

    fn names(&self) -> Vec<CString> {
        let entries = Dir::read_from(&self.folder).into_iter().flatten().flatten();
        let names = entries.map(|entry| entry.file_name().to_owned());
        let mut names: Vec<CString> = names.filter(|name| name.to_bytes().starts_with(&self.prefix)).collect();
        names.sort();
        names
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        for name in self.names() {
            // What stays is a folder, which `files` refuses.
            let _ = unlinkat(&self.folder, &name, AtFlags::empty());
        }
    }
}
