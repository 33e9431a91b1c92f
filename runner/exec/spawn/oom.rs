//! Tells a kill for want of memory from any other SIGKILL, by the kernel's counts of such kills.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::protocol::OomKill;

/// How old the counts may be at the start of an execution. To read them each time would slow short ones down.
const MAX_AGE: Duration = Duration::from_millis(50);
/// How long after a kill was noticed it can still be the cause of a failure.
const AFTERMATH: Duration = Duration::from_secs(3);

pub struct OomWatch {
    /// Each file with a count, and the count as last read. That of our memory cgroup is first, if we have one.
    counts: Vec<(OomKill, PathBuf, Option<u64>)>,
    read_at: Instant,
    last_kill: Option<(OomKill, Instant)>,
}

impl OomWatch {
    pub fn new() -> Self {
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let of_cgroup = cgroup_file(Path::new("/sys/fs/cgroup"), &memberships).map(|file| (OomKill::InCgroup, file));
        let files = of_cgroup.into_iter().chain([(OomKill::OnHost, "/proc/vmstat".into())]);
        let counts = files.map(|(scope, file)| (scope, file.clone(), count(&file))).collect();
        Self { counts, read_at: Instant::now(), last_kill: None }
    }

    /// Forgets the kills so far, at the start of an execution.
    pub fn reset(&mut self) {
        if self.read_at.elapsed() > MAX_AGE {
            self.recent_kill();
        }
        self.last_kill = None;
    }

    /// Reads the counts. During a long execution it must be called now and then, so that an old kill is known as old.
    pub fn recent_kill(&mut self) -> Option<OomKill> {
        self.read_at = Instant::now();
        for (scope, file, known) in self.counts.iter_mut().rev() {
            let Some(now) = count(file) else { continue };
            if known.replace(now).is_some_and(|before| now > before) {
                self.last_kill = Some((*scope, self.read_at));
            }
        }
        self.last_kill.filter(|(_, at)| at.elapsed() < AFTERMATH).map(|(scope, _)| scope)
    }
}

fn count(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

/// The file of the nearest cgroup that counts kills. A container may see its own cgroup as the root of the `mount`.
fn cgroup_file(mount: &Path, memberships: &str) -> Option<PathBuf> {
    memberships.lines().find_map(|line| {
        let (controllers, cgroup) = line.split_once(':')?.1.split_once(":/")?;
        let (root, name) = match controllers {
            "" => (mount.to_owned(), "memory.events"),
            _ if controllers.split(',').any(|it| it == "memory") => (mount.join(controllers), "memory.oom_control"),
            _ => return None,
        };
        Path::new(cgroup).ancestors().map(|cgroup| root.join(cgroup).join(name)).find(|file| file.exists())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_is_that_of_the_nearest_memory_cgroup_of_either_version() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("user.slice/memory.events", "low 0\nhigh 0\nmax 9\noom 4\noom_kill 2\noom_group_kill 1\n"),
            ("memory/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 5\n"),
            ("memory/job/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 7\n"),
        ] {
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        let kills = |memberships| cgroup_file(mount.path(), memberships).and_then(|file| count(&file));
        assert_eq!(kills("0::/user.slice/with-no-controller.scope\n"), Some(2));
        assert_eq!(kills("5:cpu,cpuacct:/user.slice\n4:memory:/job\n0::/\n"), Some(7));
        assert_eq!(kills("4:memory:/docker/as-the-host-names-it\n"), Some(5));
        assert_eq!(kills("0::/\n"), None);
    }
}
