//! The kernel's tracepoints and their numbers.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::pmu::names_in;
use crate::host::user;
use crate::problem::{Problem, closest};

/// The tracer's own kinds of record, which are no tracepoints.
const INTERNAL: &str = "ftrace";

pub struct Tracefs {
    events: PathBuf,
    /// A mount that is attached nowhere, so that nobody else sees it, and that ends with this descriptor.
    _mount: Option<OwnedFd>,
}

impl Tracefs {
    /// Only the table of mounts is searched, since a look into debugfs would mount tracefs there for good.
    pub fn open(root: &Path) -> Result<Self, Problem> {
        let mounts = std::fs::read(root.join("proc/mounts")).unwrap_or_default();
        let mounted = String::from_utf8_lossy(&mounts).lines().find_map(|line| {
            let [_, folder, "tracefs", ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            Some(root.join(folder.trim_start_matches('/')).join("events")).filter(|events| events.read_dir().is_ok())
        });
        if let Some(events) = mounted {
            return Ok(Self { events, _mount: None });
        }
        let mount = mount().map_err(|error| match error {
            Errno::NODEV => Problem::run("this kernel was built without tracepoints"),
            _ if !user::is_root() => needs_root(),
            _ => Problem::io("tracefs is not mounted, and mounting it failed", &error.into())
                .help("in a container, bind the host's /sys/kernel/tracing into it"),
        })?;
        Ok(Self { events: format!("/proc/self/fd/{}/events", mount.as_raw_fd()).into(), _mount: Some(mount) })
    }

    pub fn id(&self, system: &str, name: &str) -> Result<u64, Problem> {
        match std::fs::read_to_string(self.events.join(system).join(name).join("id")).map(|id| id.trim().parse()) {
            Ok(Ok(id)) if system != INTERNAL => Ok(id),
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => Err(needs_root()),
            _ => {
                let (typed, known) = (format!("{system}:{name}"), self.names());
                Err(Problem::run(format!("this kernel has no tracepoint `{typed}`"))
                    .help("`runner list --events '*:*'` shows those that it has")
                    .did_you_mean(closest(&typed, known.iter().map(String::as_str))))
            }
        }
    }

    /// Whether there is such a tracepoint, even if this user may not have its number.
    pub fn has(&self, system: &str, name: &str) -> bool {
        system != INTERNAL && !matches!(self.events.join(system).join(name).join("id").try_exists(), Ok(false))
    }

    /// Where the records of a tracepoint have a field.
    pub fn offset(&self, system: &str, name: &str, field: &str) -> Option<usize> {
        let format = std::fs::read_to_string(self.events.join(system).join(name).join("format")).ok()?;
        format.split_once(&format!(" {field};\toffset:"))?.1.split(';').next()?.parse().ok()
    }

    /// Each as `system:name`, sorted.
    pub fn names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for system in names_in(&self.events).into_iter().filter(|system| system != INTERNAL) {
            let folder = self.events.join(&system);
            let events = names_in(&folder).into_iter().filter(|name| folder.join(name).is_dir());
            names.extend(events.map(|name| format!("{system}:{name}")));
        }
        names
    }
}

fn mount() -> Result<OwnedFd, Errno> {
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)
}

fn needs_root() -> Problem {
    Problem::run("only root may look up tracepoints here").help("run under sudo")
}
