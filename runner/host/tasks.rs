//! What `/proc` tells of a running process.

use std::fs;
use std::path::Path;
use std::time::Duration;

use rustix::process::Pid;

// Positions in `stat`, from the field after the program's name.
const PARENT: usize = 1;
const FLAGS: usize = 6;
const PENDING_SIGNALS: usize = 28;
/// `PF_EXITING`, `PF_DUMPCORE` and `PF_SIGNALED`.
const LEAVING: u64 = 0x4 | 0x200 | 0x400;

/// The processes of the service that started as `pid`. Its helper adopts the orphans, so they are all below that.
pub fn of_service(pid: Pid) -> Vec<Pid> {
    let with_parent = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        Some((pid, Pid::from_raw(stat(&entry.path(), [PARENT])?[0] as i32)?))
    };
    let mut others = Vec::from_iter(fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(with_parent));
    let Some(&(_, helper)) = others.iter().find(|(other, _)| *other == pid) else { return Vec::new() };
    let (mut found, mut parents) = (Vec::new(), vec![helper]);
    while let Some(next) = parents.pop() {
        for (child, _) in others.extract_if(.., |(_, parent)| *parent == next) {
            found.push(child);
            parents.push(child);
        }
    }
    found
}

/// Whether every thread has exited or is bound to.
pub fn is_dying(pid: Pid) -> bool {
    // The kernel ends the threads of a process by making SIGKILL pending for each.
    let is_leaving = |task: &Path| match stat(task, [FLAGS, PENDING_SIGNALS]) {
        Some([flags, pending]) => flags & LEAVING != 0 || pending & 1 << (libc::SIGKILL - 1) != 0,
        None => Path::new("/proc/self").exists() && !task.exists(),
    };
    let process = Path::new("/proc").join(pid.to_string());
    is_leaving(&process)
        && process.join("task").read_dir().into_iter().flatten().flatten().all(|it| is_leaving(&it.path()))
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

fn stat<const N: usize>(task: &Path, positions: [usize; N]) -> Option<[u64; N]> {
    let bytes = fs::read(task.join("stat")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let fields = Vec::from_iter(text.rsplit_once(')')?.1.split_whitespace());
    let numbers: Option<Vec<u64>> = positions.iter().map(|at| fields.get(*at)?.parse().ok()).collect();
    numbers?.try_into().ok()
}
