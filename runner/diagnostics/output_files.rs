//! Takes the files that another process wrote. Under sudo its user must not get root to read anything for them.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, Mode, OFlags, open, openat, unlinkat};
use rustix::io::Errno;

use crate::problem::Problem;

/// The files whose paths begin with a given one, since some profilers add a process id. Dropping it deletes them.
pub struct OutputFiles {
    folder: OwnedFd,
    prefix: Vec<u8>,
    /// The writer's user, if it is not the runner's.
    owner: Option<u32>,
}

impl OutputFiles {
    pub fn at(file: &Path, owner: Option<u32>) -> Result<Self, Problem> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let folder = open(file.parent().unwrap_or(file), flags, Mode::empty())
            .map_err(|errno| Problem::io("its scratch folder cannot be opened", &errno.into()))?;
        Ok(Self { folder, prefix: file.file_name().unwrap_or_default().as_bytes().to_vec(), owner })
    }

    /// Opens each file that is not empty. An error's message is a reason.
    pub fn files(&self) -> impl Iterator<Item = Result<File, Problem>> {
        self.names().into_iter().filter_map(|name| self.open(&name).transpose())
    }

    fn open(&self, name: &CStr) -> Result<Option<File>, Problem> {
        // Opening a FIFO would wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(openat(&self.folder, name, flags, Mode::empty()).map_err(|errno| match errno {
            Errno::LOOP => Problem::run("it is a symbolic link"),
            _ => Problem::io("it cannot be opened", &errno.into()),
        })?);
        match file.metadata().ok().filter(|found| found.is_file()) {
            None => Err(Problem::run("it is not a regular file")),
            // A hard link can lead to what that user may not read.
            Some(found) if self.owner.is_some_and(|uid| uid != found.uid()) => {
                Err(Problem::run("it belongs to another user"))
            }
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

impl Drop for OutputFiles {
    fn drop(&mut self) {
        for name in self.names() {
            // What stays is a folder, which `files` refuses.
            let _ = unlinkat(&self.folder, &name, AtFlags::empty());
        }
    }
}
