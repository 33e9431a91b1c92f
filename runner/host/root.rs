//! The file system as another process sees it: in a chroot, a mount namespace or a container.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, StatxFlags};

const ONLY_FIND: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

static FIRST_MOUNTS: LazyLock<HashSet<u64>> = LazyLock::new(|| {
    let table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    String::from_utf8_lossy(&table).lines().filter_map(|line| line.split(' ').next()?.parse().ok()).collect()
});

/// The root folder of a process, where that differs from the runner's. It stays usable after the process has ended.
pub struct Root {
    folder: OwnedFd,
    /// A namespace that nothing refers to loses its mounts.
    _namespace: Option<File>,
    tmp: OnceLock<Option<OwnedFd>>,
    /// The ids of the folder's mount and of the folder.
    id: (u64, u64),
}

impl Root {
    /// `None` for a process that has the runner's root, or has gone, or that this user may not look into.
    pub fn of(pid: u32) -> Option<Self> {
        static OWN: LazyLock<Option<(u64, u64)>> = LazyLock::new(|| id_of(&find(Path::new("/")).ok()?));
        let folder = find(format!("/proc/{pid}/root").as_ref()).ok()?;
        let id = id_of(&folder).filter(|id| Some(*id) != *OWN)?;
        let namespace = File::open(format!("/proc/{pid}/ns/mnt")).ok()?;
        Some(Self { folder, _namespace: Some(namespace), tmp: OnceLock::new(), id })
    }

    /// A folder here that a process has made its root.
    pub fn at(path: &Path) -> Option<Self> {
        let folder = find(path).ok()?;
        Some(Self { id: id_of(&folder)?, folder, _namespace: None, tmp: OnceLock::new() })
    }

    /// The root of the process whose folder in `/proc` holds `path`.
    pub fn behind(path: &Path) -> Option<Self> {
        Self::of(path.strip_prefix("/proc").ok()?.iter().next()?.to_str()?.parse().ok()?)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.id == other.id
    }

    /// Opens a regular file. No link leads out of the root.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        reopen(self.find(path)?)
    }

    /// A path that leads to its `/tmp`, for as long as this value lives.
    pub fn tmp(&self) -> Option<PathBuf> {
        self.tmp.get_or_init(|| self.find(Path::new("/tmp")).ok()).as_ref().map(link_to)
    }

    /// Finds a file or a folder, without opening it.
    pub fn find(&self, path: &Path) -> io::Result<OwnedFd> {
        Ok(rustix::fs::openat2(&self.folder, path, ONLY_FIND, Mode::empty(), ResolveFlags::IN_ROOT)?)
    }
}

/// Opens a regular file, and nothing else: a pipe would wait for a writer, and a device might act.
pub fn open_regular(path: &Path) -> io::Result<File> {
    reopen(find(path)?)
}

/// A path that leads to an open file, whatever has become of its name.
pub fn link_to(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// The name of the file behind one of `/proc`'s links. It may be that in another root, or have gone.
pub fn name_behind(link: &Path) -> io::Result<PathBuf> {
    let name = link.read_link()?;
    Ok(name.to_str().and_then(|name| name.strip_suffix(" (deleted)")).map_or(name.clone(), PathBuf::from))
}

/// Lists the mounts for [`is_on_first_mount`]. Call it before any hook runs.
pub fn note_mounts() {
    LazyLock::force(&FIRST_MOUNTS);
}

/// Whether a file's mount was there before the run. A hook may want to remove any other, which a file in use prevents.
pub fn is_on_first_mount(file: &File) -> bool {
    id_of(file).is_some_and(|(mount, _)| FIRST_MOUNTS.contains(&mount))
}

fn find(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, ONLY_FIND, Mode::empty())?)
}

fn reopen(found: OwnedFd) -> io::Result<File> {
    let link = link_to(&found);
    if link.metadata()?.mode() & libc::S_IFMT != libc::S_IFREG {
        return Err(io::Error::other("it is not a file"));
    }
    File::open(link)
}

fn id_of(file: &impl AsFd) -> Option<(u64, u64)> {
    let found = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID | StatxFlags::INO).ok()?;
    Some((found.stx_mnt_id, found.stx_ino))
}
