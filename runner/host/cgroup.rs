//! The control groups that the runner is in, and that its workloads inherit: their CPU quota and memory pressure.

use std::path::{Component, Path, PathBuf};

use super::files::{number_after, read};

/// A cgroup may use `time` seconds of CPU in each `period`, and is then stopped until the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quota {
    pub time: f64,
    pub period: f64,
}

impl Quota {
    /// The number of CPUs that the quota can keep busy.
    pub fn cpus(self) -> f64 {
        (self.time / self.period * 1e6).round() / 1e6
    }

    fn of(cgroup: &Path) -> Option<Self> {
        let version_1 = || Some([read(cgroup.join("cpu.cfs_quota_us"))?, read(cgroup.join("cpu.cfs_period_us"))?]);
        let text = read(cgroup.join("cpu.max")).or_else(|| Some(version_1()?.join(" ")))?;
        // With no quota, the first word is `max` or `-1`.
        let mut seconds = text.split_whitespace().map(|word| Some(word.parse::<u64>().ok()? as f64 / 1e6));
        Some(Self { time: seconds.next()??, period: seconds.next()?? })
    }
}

/// The folders of a process's cgroup and of its ancestors, innermost first, as far up as they are mounted.
#[derive(Debug, Default)]
pub struct Cgroups {
    cpu: Vec<PathBuf>,
    unified: Vec<PathBuf>,
}

impl Cgroups {
    /// Finds the cgroups of this process. Tests give a made-up `root`.
    pub fn find(root: &Path) -> Self {
        let unified = ancestry(root, None).unwrap_or_default();
        let cpu = ancestry(root, Some("cpu")).unwrap_or_else(|| unified.clone());
        log::debug!("the cgroups of the CPU controller are {cpu:?}");
        Self { cpu, unified }
    }

    /// The tightest quota that can be seen.
    pub fn quota(&self) -> Option<Quota> {
        self.cpu.iter().filter_map(|cgroup| Quota::of(cgroup)).min_by(|a, b| a.cpus().total_cmp(&b.cpus()))
    }

    /// The files that count the time for which a quota has stopped this process. Empty if none can stop it.
    pub fn throttle_counters(&self) -> Vec<PathBuf> {
        let limited = self.cpu.iter().filter(|cgroup| Quota::of(cgroup).is_some());
        let mut files = Vec::from_iter(limited.map(|cgroup| cgroup.join("cpu.stat")));
        // A container cannot see its pod's quota. Since Linux 6.6 this file counts what any ancestor's has cost.
        if self.cpu.last().is_some_and(|outermost| !is_root(outermost)) {
            let mut local = self.cpu.iter().map(|cgroup| cgroup.join("cpu.stat.local"));
            files.extend(local.find(|file| throttled_seconds(file).is_some()));
        }
        files
    }

    /// The file with the memory pressure of this process's own cgroup, unless that is the whole host.
    pub fn memory_pressure(&self) -> Option<PathBuf> {
        let own = self.unified.first().filter(|cgroup| !is_root(cgroup))?;
        Some(own.join("memory.pressure")).filter(|file| file.exists())
    }
}

/// Reads one of the [`Cgroups::throttle_counters`]. The time is summed over the CPUs.
pub fn throttled_seconds(file: &Path) -> Option<f64> {
    let text = read(file)?;
    let version_2 = number_after(&text, "throttled_usec ").map(|microseconds| microseconds / 1e6);
    version_2.or_else(|| Some(number_after(&text, "throttled_time ")? / 1e9))
}

/// Whether a cgroup is the root of the host's hierarchy, and not only of a namespace or a mount.
fn is_root(cgroup: &Path) -> bool {
    let has = |name| cgroup.join(name).exists();
    has("release_agent") || has("cgroup.controllers") && !has("cgroup.type")
}

/// The cgroup and its ancestors in the version 1 hierarchy of `controller`, or with none in that of version 2.
fn ancestry(root: &Path, controller: Option<&str>) -> Option<Vec<PathBuf>> {
    let lists = |names: &str| names.split(',').any(|name| name == controller.unwrap_or_default());
    let memberships = read(root.join("proc/self/cgroup"))?;
    let (_, path) =
        memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')).find(|it| lists(it.0))?;
    let through_mount = |line: &str| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let is_wanted = match Vec::from_iter(filesystem.split(' '))[..] {
            ["cgroup", _, options] => controller.is_some() && lists(options),
            ["cgroup2", ..] => controller.is_none(),
            _ => false,
        };
        let mut paths = mount.split(' ').skip(3).map(unescape).filter(|_| is_wanted);
        let (mounted, mount_point) = (paths.next()?, root.join(paths.next()?.trim_start_matches('/')));
        let own = own_folder(&mount_point, Path::new(&mounted), Path::new(path))?;
        Some(Vec::from_iter(own.ancestors().take_while(|it| it.starts_with(&mount_point)).map(Path::to_owned)))
    };
    read(root.join("proc/self/mountinfo"))?.lines().filter_map(through_mount).max_by_key(Vec::len)
}

/// The folder of this process's cgroup, `path`, where the cgroup `mounted` is at `mount_point`.
fn own_folder(mount_point: &Path, mounted: &Path, path: &Path) -> Option<PathBuf> {
    // A mount from outside our cgroup namespace has a `..` for each level whose name we are not told.
    let unnamed = mounted.components().filter(|part| *part == Component::ParentDir).count();
    let below = path.strip_prefix(if unnamed > 0 { Path::new("/") } else { mounted }).ok()?;
    let escaped = |path: &Path| path.to_str().map(glob::Pattern::escape);
    let pattern =
        format!("{}/{}{}", escaped(mount_point)?, "*/".repeat(unnamed), escaped(&below.join("cgroup.procs"))?);
    let pid = std::process::id().to_string();
    let lists_us = |file: &PathBuf| read(file).is_some_and(|pids| pids.lines().any(|line| line == pid));
    Some(glob::glob(&pattern).ok()?.flatten().find(lists_us)?.parent()?.to_owned())
}

/// Undoes the escapes in a path of `mountinfo`.
fn unescape(path: &str) -> String {
    path.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::files::made_up_root;

    /// The quota in CPUs, and each throttle counter in seconds, of a process in the folder `own` below `/cg`.
    fn seen(membership: &str, mounts: &str, own: &str, files: &[(&str, &str)]) -> (Option<f64>, Vec<f64>) {
        let (procs, pids) = (format!("cg/{own}/cgroup.procs"), format!("1\n{}\n", std::process::id()));
        let basics = [("proc/self/cgroup", membership), ("proc/self/mountinfo", mounts), (&procs, &pids)];
        let root = made_up_root(&[&basics, files].concat());
        let cgroups = Cgroups::find(root.path());
        let counters = cgroups.throttle_counters().into_iter().map(|file| throttled_seconds(&file).unwrap());
        (cgroups.quota().map(Quota::cpus), counters.collect())
    }

    const UNIFIED: &str = "30 24 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";

    #[test]
    fn version_2_gives_the_tightest_quota_among_the_ancestors() {
        let files = [
            ("cg/cgroup.controllers", "cpu"),
            ("cg/a/cpu.max", "50000 100000\n"),
            ("cg/a/cpu.stat", "usage_usec 9\nnr_periods 4\nnr_throttled 3\nthrottled_usec 2500000\n"),
            ("cg/a/b/cpu.max", "max 100000\n"),
            ("cg/a/b/c:d/cpu.max", "20000 10000\n"),
            ("cg/a/b/c:d/cpu.stat", "throttled_usec 0\n"),
            ("cg/a/b/c:d/cpu.stat.local", "throttled_usec 7\n"),
        ];
        assert_eq!(seen("0::/a/b/c:d", UNIFIED, "a/b/c:d", &files), (Some(0.5), vec![0.0, 2.5]));
        assert_eq!(seen("0::/other", UNIFIED, "other", &files), (None, vec![]));
    }

    #[test]
    fn version_1_is_found_beside_other_hierarchies_and_through_a_containers_mount() {
        let mounts = "1 0 0:1 / /cg/cpuset rw - cgroup cgroup rw,cpuset
2 0 0:2 /docker/x\\134x2dy /cg/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct
3 0 0:3 / /cg/unified rw - cgroup2 cgroup2 rw";
        let membership = "3:cpuset:/\n2:cpu,cpuacct:/docker/x\\x2dy/job\n0::/";
        let files = [
            ("cg/cpu,cpuacct/cpu.cfs_quota_us", "150000\n"),
            ("cg/cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
            ("cg/cpu,cpuacct/cpu.stat", "nr_periods 4\nnr_throttled 3\nthrottled_time 2000000000\n"),
            ("cg/cpu,cpuacct/job/cpu.cfs_quota_us", "-1\n"),
            ("cg/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n"),
        ];
        assert_eq!(seen(membership, mounts, "cpu,cpuacct/job", &files), (Some(1.5), vec![2.0]));
    }

    #[test]
    fn a_namespace_hides_an_ancestors_quota_but_not_its_cost() {
        let files = [
            ("cg/cgroup.controllers", "cpu"),
            ("cg/cgroup.type", "domain"),
            ("cg/cpu.max", "max 100000\n"),
            ("cg/cpu.stat.local", "throttled_usec 1000000\n"),
            ("cg/job/cpu.stat.local", ""),
        ];
        assert_eq!(seen("0::/job", UNIFIED, "job", &files), (None, vec![1.0]));
    }

    #[test]
    fn a_host_without_cgroups_has_no_quota() {
        assert_eq!(seen("", "", "", &[]), (None, vec![]));
    }
}
