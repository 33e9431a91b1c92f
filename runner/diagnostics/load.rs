//! Reads the profiles that a record lists. The record and its folder may come from anywhere.

use std::fs::File;
use std::path::{Component, Path};

use indexmap::{IndexMap, IndexSet};
use rustix::fs::{Mode, OFlags, open, openat};
use rustix::io::Errno;

use super::sum::{Part, Sum, Summed};
use crate::format::{Artifact, Profile, Record, Warning, WarningKind};
use crate::profile::pprof;
use crate::profile::stacks::{self, Budget};
use crate::scenario::{DiagnosticType, FromText};

/// The stacks of each pprof artifact. One that cannot be read becomes a warning of the record.
pub fn profiles(record: &mut Record, folder: &Path) -> Vec<Profile> {
    let (mut profiles, mut budget, mut warnings) = (Vec::new(), Budget::default(), Vec::new());
    for artifacts in groups(record) {
        match profile(&artifacts, folder, &mut budget) {
            Ok(profile) => profiles.push(profile),
            Err((artifact, why)) => warnings.push(Warning {
                case: Some(artifact.case.clone()),
                variant: Some(artifact.variant.clone()),
                ..Warning::new(
                    WarningKind::UnreadableProfile,
                    format!("the profile {:?} is left out: {why}", artifact.path),
                )
                .advice("copy the whole result folder, or run again with a lower `frequency`")
            }),
        }
    }
    record.warnings.append(&mut warnings);
    super::align(&mut profiles, record);
    crate::analysis::compare_profiles(&mut profiles);
    profiles
}

/// The files of each profile: one, or the parts that a killed or resumed run left. The baseline's come first.
fn groups(record: &Record) -> Vec<Vec<&Artifact>> {
    let is_profile = |it: &&Artifact| DiagnosticType::from_text(&it.kind).is_ok_and(DiagnosticType::merges);
    let mut groups = IndexMap::<_, Vec<&Artifact>>::new();
    for artifact in record.artifacts.iter().filter(is_profile) {
        groups.entry((&artifact.case, &artifact.variant, &artifact.name)).or_default().push(artifact);
    }
    let variants = record.cases.iter().flat_map(|case| case.variants.iter().map(|it| (&case.name, &it.name)));
    let order: IndexSet<_> = variants.collect();
    groups.sort_by_cached_key(|(case, variant, _), _| order.get_index_of(&(*case, *variant)).unwrap_or(usize::MAX));
    groups.into_values().collect()
}

/// The error is a reason, with the file that it concerns.
fn profile<'a>(
    artifacts: &[&'a Artifact],
    folder: &Path,
    budget: &mut Budget,
) -> Result<Profile, (&'a Artifact, String)> {
    let of_first = |why| (artifacts[0], why);
    let Artifact { case, variant, name, kind, target, executions, sampling, .. } = artifacts[0].clone();
    let (source, executions, sampling) = if artifacts.len() == 1 && sampling.is_some() {
        (read(artifacts[0], folder, budget).map_err(of_first)?, executions.unwrap_or(1), sampling)
    } else {
        let summed = sum_up(&Vec::from_iter(artifacts.iter().map(|artifact| (folder, *artifact))), Some(budget))?;
        (summed.profile, summed.executions.max(executions.unwrap_or(1)), summed.sampling)
    };
    let stacks = stacks::extract(&source, executions, budget).map_err(of_first)?;
    let samples = stacks::samples(&stacks);
    if let Some(sampling) = sampling.as_ref().filter(|sampling| ![0, samples].contains(&sampling.samples)) {
        return Err(of_first(format!("it has {samples} samples, and the record says {}", sampling.samples)));
    }
    let is_table = kind == DiagnosticType::Syscalls.name();
    let syscalls =
        if is_table { crate::syscalls::from_pprof(&source, executions).map_err(of_first)? } else { Vec::new() };
    Ok(Profile { case, variant, name, kind, target, sampling, syscalls, ..stacks })
}

/// The sum of some profiles, each with its result folder. With no `budget` for them all, each has one of its own. The
/// error is a reason, with the file that it concerns.
pub(super) fn sum_up<'a>(
    files: &[(&Path, &'a Artifact)],
    mut budget: Option<&mut Budget>,
) -> Result<Summed, (&'a Artifact, String)> {
    let mut sum = Sum::default();
    for &(folder, artifact @ &Artifact { executions, processes, .. }) in files {
        let mut own = Budget::default();
        let budget = budget.as_deref_mut().unwrap_or(&mut own);
        let added = read(artifact, folder, budget).and_then(|profile| match &artifact.sampling {
            Some(sampling) => sum.add_sum(Part { profile, processes }, executions.unwrap_or(1), sampling, budget),
            None => sum.add(Part { profile, processes }, budget),
        });
        added.map_err(|why| (artifact, why))?;
    }
    sum.finish(1.0).map_err(|why| (files[0].1, why))
}

fn read(artifact: &Artifact, folder: &Path, budget: &mut Budget) -> Result<pprof::Profile, String> {
    let file = open_inside(folder, Path::new(&artifact.path))?;
    // A record can list one large file many times, so reading is charged too.
    budget.spend(1)?;
    let mut bytes = Vec::new();
    let inflated = pprof::inflate(file, &mut bytes);
    budget.spend(bytes.len())?;
    let mut profile = inflated.and_then(|()| pprof::Profile::parse(&bytes))?;
    // The figures of `sampling` are those of its event, which need not be the default in an older record's file.
    if let Some(sampling) = artifact.sampling.as_ref().filter(|it| profile.column(&it.event).is_some()) {
        profile.show(&sampling.event)?;
    }
    Ok(profile)
}

/// Goes down one name at a time and follows no link, so that nothing can lead out of the folder.
pub(super) fn open_inside(folder: &Path, path: &Path) -> Result<File, String> {
    if !path.components().all(|part| matches!(part, Component::Normal(_))) {
        return Err("its path leads out of the result folder".to_owned());
    }
    // Opening a FIFO would wait for a writer.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let root = open(Path::new(".").join(folder), flags, Mode::empty());
    let opened = path.iter().fold(root, |parent, name| openat(parent?, name, flags | OFlags::NOFOLLOW, Mode::empty()));
    let file = File::from(opened.map_err(|errno| match errno {
        Errno::LOOP => "its path goes through a symbolic link".to_owned(),
        _ => std::io::Error::from(errno).to_string(),
    })?);
    if file.metadata().is_ok_and(|found| found.is_file()) { Ok(file) } else { Err("it is not a file".to_owned()) }
}
