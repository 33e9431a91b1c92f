//! Opens the very file that a process has mapped, which need not be at its path here.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use object::read::ReadCache;
use object::read::elf::ElfFile64;
use object::{Endianness, Object};

use super::records::{Identity, Mapped};
use crate::host::root::{self, Root, open_regular};

/// Each root takes up to three descriptors, and a workload may make one for each of its steps.
const MOST_ROOTS: usize = 16;
const MOST_NAMES: usize = 1024;

#[derive(Default)]
pub struct Finder {
    /// Those of this execution's processes that differ from the runner's, the latest last.
    roots: Vec<Arc<Root>>,
    /// Where files have been that were not at their paths, for when their processes end too soon to be asked.
    names: IndexMap<Identity, PathBuf>,
}

pub struct Found {
    pub file: File,
    /// Where its debug files may be.
    pub root: Option<Arc<Root>>,
}

/// Why a file cannot be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    Gone,
    Forbidden,
}

impl Finder {
    pub fn find(&mut self, mapped: &Mapped) -> Result<Found, Absence> {
        let (Mapped { pid, path, identity, addresses: Range { start, end }, .. }, mut absence) =
            (mapped, Absence::Gone);
        let root = self.root_of(*pid);
        // The flag tells that the process itself leads to the file.
        let mut accept = |opened: io::Result<File>, is_own: bool| {
            let is_forbidden = |error: &io::Error| error.raw_os_error() == Some(libc::EACCES);
            if opened.as_ref().is_err_and(is_forbidden) {
                absence = Absence::Forbidden;
            }
            opened.ok().filter(|file| is_it(file, identity, is_own))
        };
        // Only root may follow the first link. The process may have gone on to another program.
        let [mapping, program, in_root] =
            [format!("map_files/{start:x}-{end:x}"), "exe".into(), "root".into()].map(|it| format!("/proc/{pid}/{it}"));
        let is_named_so = |link: &Path| link.read_link().is_ok_and(|name| name.file_name() == path.file_name());
        let mut through = |link: &Path| is_named_so(link).then(|| accept(open_regular(link), true))?;
        let file = through(mapping.as_ref()).or_else(|| through(program.as_ref()));
        let file = file.or_else(|| accept(root.as_ref()?.open(path), true));
        let file = file.or_else(|| accept(open_regular(path), root.is_none() && Path::new(&in_root).exists()));
        let mut found = file.map(|file| Found { file, root });
        if found.is_none() {
            let in_root =
                |root: &Arc<Root>| Some(Found { file: accept(root.open(path), false)?, root: Some(root.clone()) });
            found = self.roots.iter().rev().find_map(in_root);
        }
        let as_before = || Some(Found { file: accept(open_regular(self.names.get(identity)?), false)?, root: None });
        let found = found.or_else(as_before).ok_or(absence);
        match &found {
            Ok(Found { file, root: Some(_) }) if *identity != Identity::Unknown => self.remember(identity, file),
            Ok(_) => {}
            Err(why) => log::debug!("cannot open {} of process {pid}: {why:?}", path.display()),
        }
        found
    }

    /// `None` for a process that has the runner's root, or has gone.
    pub fn root_of(&mut self, pid: u32) -> Option<Arc<Root>> {
        let root = Root::of(pid)?;
        let known = self.roots.iter().position(|known| known.is_same(&root));
        let root = known.map_or_else(|| Arc::new(root), |at| self.roots.remove(at));
        self.roots.drain(..self.roots.len().saturating_sub(MOST_ROOTS - 1));
        self.roots.push(Arc::clone(&root));
        Some(root)
    }

    /// Lets go of the roots, whose mounts a hook may want to remove.
    pub fn end_execution(&mut self) {
        self.roots.clear();
    }

    fn remember(&mut self, identity: &Identity, file: &File) {
        self.names.extend(root::name_behind(&root::link_to(file)).map(|name| (identity.clone(), name)));
        self.names.drain(..self.names.len().saturating_sub(MOST_NAMES));
    }
}

impl Absence {
    /// It follows the file's name.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Gone => "was gone or replaced, or in the root of a process that had ended, before it could be read",
            Self::Forbidden => "may not be read by this user",
        }
    }

    pub fn advice(self) -> &'static str {
        match self {
            Self::Gone => "keep the file in place until the workload ends, or give its process more to do",
            Self::Forbidden => "run under sudo",
        }
    }
}

fn is_it(file: &File, identity: &Identity, is_own: bool) -> bool {
    match identity {
        Identity::BuildId(id) => ElfFile64::<Endianness, _>::parse(&ReadCache::new(file))
            .map_or(is_own, |elf| elf.build_id() == Ok(Some(id))),
        // An overlay file system has devices of its own, and may use the upper bits of an inode's number. The kernel
        // may also tell of the file in the layer below, whose number `stat` hides once the file has been copied up.
        Identity::Inode(inode) => {
            let is_overlay = || rustix::fs::fstatfs(file).is_ok_and(|it| it.f_type == libc::OVERLAYFS_SUPER_MAGIC);
            file.metadata().is_ok_and(|found| found.ino() as u32 == *inode as u32) || is_own && is_overlay()
        }
        Identity::Unknown => true,
    }
}
