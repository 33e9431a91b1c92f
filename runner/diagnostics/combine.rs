//! Brings the artifacts of several result folders into one. The profiles of a case and variant become their sum.

use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;

use super::load::{open_inside, sum_up};
use super::sum::Summed;
use crate::format::{Artifact, Warning, WarningKind};
use crate::profile::sparse_warning;
use crate::record::Store;
use crate::scenario::{DiagnosticType, FromText};

/// Each of the `artifacts` comes with its folder, which may be from anywhere.
pub fn combine<'a>(
    artifacts: impl Iterator<Item = (&'a Path, &'a Artifact)>,
    store: &mut Store,
    warnings: &mut Vec<Warning>,
) -> Result<Vec<Artifact>> {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for file @ (_, Artifact { case, variant, name, kind, .. }) in artifacts {
        groups.entry([case, variant, name, kind].map(String::as_str)).or_default().push(file);
    }
    let mut combined = Vec::new();
    for ([case, variant, name, kind], files) in groups {
        let (kind, title) = (DiagnosticType::from_text(kind).ok(), format!("`{name}` of `{case}` ({variant})"));
        let ending = kind.map_or("service.log", DiagnosticType::file);
        let mut warn = |it| warnings.push(Warning { case: Some(case.into()), variant: Some(variant.into()), ..it });
        let unusable =
            |what: &str, why: &str| Warning::new(WarningKind::UnreadableProfile, format!("{title} {what}: {why}"));
        let is_summed = kind.is_some_and(DiagnosticType::merges) && files.len() > 1;
        match is_summed.then(|| sum_up(&files, None)) {
            Some(Ok(Summed { profile, executions, processes, sampling })) => {
                let samples = sampling.as_ref().map(|it| it.samples).filter(|_| kind == Some(DiagnosticType::Cpu));
                let advice = "raise `rounds`, or give the workload more to do";
                samples.and_then(|it| sparse_warning(&format!("the profile {title}"), it, advice)).map(&mut warn);
                let path = store.put([case, variant, name], ending, |file| profile.write(file))?;
                combined.push(Artifact {
                    path,
                    executions: Some(executions),
                    processes,
                    sampling,
                    ..files[0].1.clone()
                });
                continue;
            }
            Some(Err((_, why))) => warn(unusable("is not merged", &why).advice("each shard's own file is kept")),
            None => {}
        }
        for (folder, artifact) in files {
            match open_inside(folder, artifact.path.as_ref()) {
                Ok(mut source) => {
                    let copy = |mut file: &std::fs::File| std::io::copy(&mut source, &mut file).map(drop);
                    combined
                        .push(Artifact { path: store.put([case, variant, name], ending, copy)?, ..artifact.clone() });
                }
                Err(why) => {
                    let what = format!("in {} is left out", folder.display());
                    warn(unusable(&what, &why).advice("copy the whole result folder"));
                }
            }
        }
    }
    Ok(combined)
}
