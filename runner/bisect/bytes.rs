//! A digest of the files in a tree that a case runs and reads, which tells builds that need no comparing.

use std::path::Path;

use object::{Object, ObjectSection, SectionFlags};
use sha2::{Digest, Sha256};

use crate::exec::used_files;
use crate::host::Surroundings;
use crate::plan::{Job, Service, Work};

/// A tree that has a larger file among them is taken to be like no other.
const LARGEST_FILE: u64 = 1 << 30;

pub type Fingerprint = [u8; 32];

/// There is none unless the workload or a service names a file of the tree.
pub fn fingerprint(job: &Job, tree: &str) -> Option<Fingerprint> {
    let around = Surroundings::new(&job.cwd, &job.env, None);
    let own = if let Work::Command(command) = &job.work { used_files(command, &around) } else { Vec::new() };
    let of_service = |it: &Service| Some(used_files(it.command()?, &Surroundings::new(&it.cwd, &it.env, None)));
    let of_services = job.services.iter().filter_map(of_service).flatten();
    let mut files = Vec::from_iter(own.into_iter().chain(of_services).filter(|path| path.starts_with(tree)));
    files.first()?;
    let of_hooks = job.hooks.setup.iter().chain(&job.hooks.prepare).flat_map(|hook| used_files(hook, &around));
    files.extend(of_hooks.chain(job.stdin.clone()).filter(|path| path.starts_with(tree)));
    let mut digest = Sha256::new();
    for path in files {
        digest.update(path.strip_prefix(tree).ok()?.as_os_str().as_encoded_bytes());
        add_file(&mut digest, &path, tree)?;
    }
    Some(digest.finalize().into())
}

/// Each tree has another path, which a build writes into its programs. So that is left out, and with it all of a program
/// that is not loaded, and the notes that hold its build id.
fn add_file(digest: &mut Sha256, path: &Path, tree: &str) -> Option<()> {
    path.metadata().ok().filter(|file| file.len() <= LARGEST_FILE)?;
    let bytes = std::fs::read(path).ok()?;
    let mut add = |bytes: &[u8]| {
        let mut start = 0;
        for found in memchr::memmem::find_iter(bytes, tree) {
            digest.update(&bytes[start..found]);
            start = found + tree.len();
        }
        digest.update(&bytes[start..]);
        digest.update(bytes.len().to_le_bytes());
    };
    let Some(program) = object::File::parse(&*bytes).ok().filter(|file| file.sections().next().is_some()) else {
        add(&bytes);
        return Some(());
    };
    for section in program.sections() {
        let is_loaded = matches!(section.flags(), SectionFlags::Elf { sh_flags } if sh_flags & u64::from(object::elf::SHF_ALLOC) != 0);
        if is_loaded && !section.name().ok()?.starts_with(".note") {
            add(&[section.address(), section.size()].map(u64::to_le_bytes).concat());
            add(section.data().ok()?);
        }
    }
    Some(())
}
