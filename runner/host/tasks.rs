//! What `/proc` tells of a running process.

use std::ffi::CStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use indexmap::IndexSet;
use rustix::process::{Pid, getpid};

use super::files::{number_after, read};
use super::root::name_behind;

/// What a helper calls itself once it runs a service.
pub const SERVICE_HELPER: &CStr = c"spawner-service";

// Positions in `stat`, from the field after the program's name.
const PARENT: usize = 1;
const FLAGS: usize = 6;
/// Its major faults and its children's, then its user and system time and its children's.
const USAGE: [usize; 6] = [9, 10, 11, 12, 13, 14];
const START_TIME: usize = 19;
const PENDING_SIGNALS: usize = 28;
const IGNORED_SIGNALS: usize = 30;
/// `PF_EXITING`, `PF_DUMPCORE` and `PF_SIGNALED`.
const LEAVING: u64 = 0x4 | 0x200 | 0x400;

/// The processes of a service: `pid` and its descendants. If this runner started it, they include the orphans that its
/// helper has adopted.
pub fn of_service(pid: Pid) -> Vec<Pid> {
    let is_ours = |helper: &Pid| is_named(*helper, SERVICE_HELPER.to_bytes()) && parent(*helper) == Some(getpid());
    let helper = parent(pid).filter(is_ours);
    // A list of children can skip one if another ends while it is read.
    let twice = (0..2).flat_map(|_| trees(helper.map_or_else(|| vec![pid], children)));
    IndexSet::<Pid>::from_iter(twice).into_iter().collect()
}

/// `None` for the first process of a PID namespace, and for one that has gone.
pub fn parent(pid: Pid) -> Option<Pid> {
    Pid::from_raw(stat(&folder(pid), [PARENT])?[0] as i32)
}

/// The process that a thread is part of.
pub fn process_of(thread: Pid) -> Option<Pid> {
    Pid::from_raw(number_after(&read(folder(thread).join("status"))?, "\nTgid:")? as i32)
}

/// Its id in its own PID namespace, where that is not the runner's.
pub fn innermost_id(pid: u32) -> Option<u32> {
    let namespace = |task: &str| fs::read_link(format!("/proc/{task}/ns/pid")).ok();
    namespace(&pid.to_string()).filter(|own| Some(own) != namespace("self").as_ref())?;
    let status = read(format!("/proc/{pid}/status"))?;
    status.lines().find_map(|line| line.strip_prefix("NSpid:"))?.split_whitespace().next_back()?.parse().ok()
}

pub fn thread_ids(pid: Pid) -> Vec<Pid> {
    threads(pid).filter_map(|task| Pid::from_raw(task.file_name()?.to_str()?.parse().ok()?)).collect()
}

/// The time since boot at which it started, rounded down to a clock tick.
pub fn started(pid: Pid) -> Option<Duration> {
    let [ticks] = stat(&folder(pid), [START_TIME])?;
    Some(Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32)
}

/// What `ps` shows it by.
pub fn name(pid: Pid) -> Option<String> {
    read(folder(pid).join("comm"))
}

/// A thread whose folder in `/proc` tells of the process's memory. The first one's no longer does once it has ended.
pub fn live_thread(pid: Pid) -> Pid {
    let has_memory = |thread: &Pid| folder(*thread).join("exe").exists();
    Some(pid).filter(has_memory).or_else(|| thread_ids(pid).into_iter().find(has_memory)).unwrap_or(pid)
}

/// A path that leads to the file that it runs.
pub fn program(pid: Pid) -> io::Result<PathBuf> {
    let link = folder(live_thread(pid)).join("exe");
    Ok(reachable(&link, &link.read_link()?))
}

/// Each file that it maps: the name that it opened, and a path that leads to that very file. The two differ for a file
/// that has been replaced since, or is in a container, and the second then needs root.
pub fn mapped_files(pid: Pid) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    folder(live_thread(pid)).join("map_files").read_dir().into_iter().flatten().flatten().filter_map(|entry| {
        let name = name_behind(&entry.path()).ok()?;
        let path = reachable(&entry.path(), &name);
        Some((name, path))
    })
}

/// The `name` of the file behind one of `/proc`'s links if it still leads there, or else the link.
fn reachable(link: &Path, name: &Path) -> PathBuf {
    let id = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    if id(link).is_none_or(|file| id(name) == Some(file)) { name } else { link }.to_owned()
}

/// The children of a process, theirs, and so on.
pub fn descendants(ancestor: Pid) -> Vec<Pid> {
    let (mut others, mut found, mut parents) = (all_with_parents(), Vec::new(), vec![ancestor]);
    while let Some(next) = parents.pop() {
        for (child, _) in others.extract_if(.., |(_, parent)| *parent == next) {
            found.push(child);
            parents.push(child);
        }
    }
    found
}

/// How long its first thread has been ready to run with no CPU to run on. A zombie still tells.
pub fn run_delay(pid: Pid) -> Option<Duration> {
    let figures = fs::read_to_string(folder(pid).join("schedstat")).ok()?;
    figures.split_whitespace().nth(1)?.parse().ok().map(Duration::from_nanos)
}

/// The children of all its threads.
pub fn children(pid: Pid) -> Vec<Pid> {
    // That file is optional in a kernel's configuration.
    if !Path::new("/proc/thread-self/children").exists() {
        return all_with_parents().into_iter().filter(|(_, parent)| *parent == pid).map(|(child, _)| child).collect();
    }
    let lists = String::from_iter(threads(pid).filter_map(|task| fs::read_to_string(task.join("children")).ok()));
    lists.split_whitespace().filter_map(|child| Pid::from_raw(child.parse().ok()?)).collect()
}

/// These processes and their descendants. Unlike [`descendants`], it reads nothing of other processes.
pub fn trees(roots: Vec<Pid>) -> Vec<Pid> {
    let (mut found, mut visited) = (roots, 0);
    while let Some(&pid) = found.get(visited) {
        found.extend(children(pid));
        visited += 1;
    }
    found
}

/// Whether `ps` shows it by this name.
pub fn is_named(pid: Pid, name: &[u8]) -> bool {
    fs::read(folder(pid).join("comm")).is_ok_and(|own| own.strip_suffix(b"\n") == Some(name))
}

/// Whether its first thread is in `nanosleep`.
pub fn is_asleep(pid: Pid) -> bool {
    fs::read(folder(pid).join("wchan")).is_ok_and(|function| function.ends_with(b"nanosleep"))
}

/// Whether one of its threads runs, waits for a CPU, or waits for a disk.
pub fn is_working(pid: Pid) -> bool {
    threads(pid).filter_map(|task| stat_fields(&task)).any(|it| it.starts_with(" R ") || it.starts_with(" D "))
}

/// Whether a signal has stopped it. A debugger's stop does not count.
pub fn is_stopped(pid: Pid) -> bool {
    stat_fields(&folder(pid)).is_some_and(|fields| fields.starts_with(" T "))
}

/// Whether each of its threads is blocked in `wait`.
pub fn awaits_child(pid: Pid) -> bool {
    threads(pid).all(|task| fs::read(task.join("wchan")).is_ok_and(|function| function == b"do_wait"))
}

/// Whether it ignores SIGCHLD, which makes the kernel reap its children.
pub fn ignores_sigchld(pid: Pid) -> bool {
    stat(&folder(pid), [IGNORED_SIGNALS]).is_some_and(|[ignored]| ignored & 1 << (libc::SIGCHLD - 1) != 0)
}

/// How long to wait for a server's exit: `usual`, or longer if the exit has begun. A client sees its connection close
/// before the exit is complete, and writing a core file takes time.
pub fn exit_timeout(pid: Pid, usual: Duration) -> Duration {
    const WHILE_DYING: Duration = Duration::from_secs(30);
    if is_dying(pid) { WHILE_DYING } else { usual }
}

/// Whether every thread has exited or is bound to.
pub fn is_dying(pid: Pid) -> bool {
    is_leaving(pid) && thread_ids(pid).into_iter().all(is_leaving)
}

/// Whether one thread has exited or is bound to.
pub fn is_leaving(thread: Pid) -> bool {
    // The kernel ends the threads of a process by making SIGKILL pending for each.
    match stat(&folder(thread), [FLAGS, PENDING_SIGNALS]) {
        Some([flags, pending]) => flags & LEAVING != 0 || pending & 1 << (libc::SIGKILL - 1) != 0,
        None => Path::new("/proc/self").exists() && !folder(thread).exists(),
    }
}

/// The clock ticks of CPU time and the major faults of a process, with those of the children that it has waited for.
pub fn ticks_and_faults(pid: Pid) -> Option<(u64, u64)> {
    let [faults, childrens_faults, ticks @ ..] = stat(&folder(pid), USAGE)?;
    Some((ticks.iter().sum(), faults + childrens_faults))
}

/// The time that its threads have had on a CPU. That of its children is not in it.
pub fn cpu_time(pid: Pid) -> Option<Duration> {
    let (mut clock, mut time) = (0, libc::timespec::default());
    // SAFETY: each call writes only the value that it is pointed to.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid.as_raw_pid(), &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0
    };
    is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

fn all_with_parents() -> Vec<(Pid, Pid)> {
    let with_parent = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        Some((pid, Pid::from_raw(stat(&entry.path(), [PARENT])?[0] as i32)?))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(with_parent).collect()
}

fn folder(pid: Pid) -> PathBuf {
    Path::new("/proc").join(pid.to_string())
}

fn threads(pid: Pid) -> impl Iterator<Item = PathBuf> {
    folder(pid).join("task").read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// What follows the program's name in `stat`.
fn stat_fields(task: &Path) -> Option<String> {
    let bytes = fs::read(task.join("stat")).ok()?;
    Some(String::from_utf8_lossy(&bytes).rsplit_once(')')?.1.to_owned())
}

fn stat<const N: usize>(task: &Path, positions: [usize; N]) -> Option<[u64; N]> {
    let text = stat_fields(task)?;
    let fields = Vec::from_iter(text.split_whitespace());
    let numbers: Option<Vec<u64>> = positions.iter().map(|at| fields.get(*at)?.parse().ok()).collect();
    numbers?.try_into().ok()
}
