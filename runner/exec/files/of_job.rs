//! The files that a job's commands use, as far as that is known before they run.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::find::{Invocation, Role, Used, is_installed};
use crate::host::Surroundings;
use crate::plan::{Command, Job, Work};

/// The files that a command uses, as far as its words and its programs' headers tell.
pub fn used_files(command: &Command, surroundings: &Surroundings) -> Vec<PathBuf> {
    used(command, surroundings.clone()).into_iter().map(|file| file.path).collect()
}

/// Those of the workload, the services and all their hooks, and standard input.
pub fn files_of(job: &Job) -> Vec<PathBuf> {
    let hooks = &job.hooks;
    let own = [&hooks.setup, &hooks.prepare, &hooks.conclude, &hooks.cleanup].into_iter().flatten();
    let own = own.flat_map(|hook| used(hook, Surroundings::new(&job.cwd, &job.env, None)));
    let of_services = job.services.iter().flat_map(|service| {
        let hooks = service.setup.iter().chain(&service.cleanup);
        hooks.flat_map(|hook| used(hook, Surroundings::new(&service.cwd, &service.env, None)))
    });
    let all = measured(job).into_iter().chain(own).chain(of_services).map(|file| file.path);
    all.chain(job.stdin.clone().filter(|path| path.is_file())).collect()
}

/// The programs, libraries and scripts of the workload and the services that were written or put in place after a time.
/// A file that is only named may well be one that they write.
pub fn newer_code(job: &Job, since: SystemTime) -> Vec<PathBuf> {
    let code = measured(job).into_iter().filter(|file| file.role != Role::Data).map(|file| file.path);
    code.filter(|path| last_change(path).is_some_and(|time| time > since)).collect()
}

/// `mv`, `cp -p` and `tar` keep the time of a file's contents, but not that of its inode. The latter says nothing of the
/// system's own files, since a container gets them anew.
fn last_change(path: &Path) -> Option<SystemTime> {
    let (file, link) = (path.metadata().ok()?, path.symlink_metadata().ok()?);
    let of_inode = |it: &Metadata| Duration::new(it.ctime().unsigned_abs(), it.ctime_nsec() as u32);
    let placed = UNIX_EPOCH.checked_add(of_inode(&file).max(of_inode(&link))).filter(|_| !is_installed(path));
    placed.or(file.modified().ok())
}

fn measured(job: &Job) -> Vec<Used> {
    let own = if let Work::Command(command) = &job.work { Some((command, &job.cwd, &job.env)) } else { None };
    let of_services = job.services.iter().filter_map(|it| Some((it.command()?, &it.cwd, &it.env)));
    let commands = own.into_iter().chain(of_services);
    commands.flat_map(|(command, cwd, env)| used(command, Surroundings::new(cwd, env, None))).collect()
}

fn used(command: &Command, surroundings: Surroundings) -> Vec<Used> {
    Invocation { words: command.words.clone(), surroundings, named: Vec::new(), service: None }.files()
}
