//! Notices a workload that gives itself a root of its own, so that the names of its files mean others than they do here.

use std::io::Read;

use indexmap::IndexSet;

use crate::host::root::open_regular;
use crate::plan::{Job, Probe, Work};

/// The programs that do so for a command that stays their descendant.
const CHANGE_ROOT: [&str; 10] =
    ["apptainer", "bwrap", "chroot", "crun", "firejail", "nsenter", "runc", "singularity", "systemd-nspawn", "unshare"];
const MOST_SCRIPTS: usize = 16;
const LONGEST_SCRIPT: u64 = 64 << 10;

/// The files that the workload's probes name, if its command or a script that it leads to uses one of those programs.
pub fn files_to_locate(job: &Job) -> Vec<String> {
    let Work::Command(command) = &job.work else { return Vec::new() };
    let probes = job.probes.iter().chain(&job.observers).filter(|probe| probe.target.is_none());
    let names = IndexSet::<&str>::from_iter(probes.flat_map(files));
    let script = |word: &str| {
        let (mut file, mut text) = (open_regular(&job.cwd.join(word)).ok()?, b"??".to_vec());
        file.read_exact(&mut text).ok().filter(|()| text == b"#!")?;
        file.take(LONGEST_SCRIPT).read_to_end(&mut text).ok()?;
        Some(String::from_utf8_lossy(&text).into_owned())
    };
    let changes_root = |text: &String| {
        text.split(|it: char| !it.is_alphanumeric() && !"-_.".contains(it)).any(|word| CHANGE_ROOT.contains(&word))
    };
    let (mut texts, mut next) = (IndexSet::<_>::from_iter(command.words.iter().cloned()), 0);
    while let Some(text) = texts.get_index(next).filter(|_| !names.is_empty()) {
        if changes_root(text) {
            return names.into_iter().map(str::to_owned).collect();
        }
        let words = text.split(|it: char| it.is_whitespace() || ";&|()'\"".contains(it)).filter(|it| !it.is_empty());
        let room = (command.words.len() + MOST_SCRIPTS).saturating_sub(texts.len());
        let scripts = Vec::from_iter(IndexSet::<_>::from_iter(words).into_iter().filter_map(script).take(room));
        texts.extend(scripts);
        next += 1;
    }
    Vec::new()
}

fn files(probe: &Probe) -> impl Iterator<Item = &str> {
    let programs = probe.object.iter().flat_map(|object| &object.programs).flat_map(|program| &program.place);
    let places = programs.chain(probe.object.is_none().then_some(probe)).filter(|place| !place.is_in_kernel());
    places.map(|place| place.parts().0).filter(|file| !["", "self"].contains(file))
}
