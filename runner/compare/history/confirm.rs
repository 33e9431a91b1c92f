//! What else changed with a shift, and the command that would confirm it.

use std::path::Path;
use std::sync::Arc;

use super::super::differences::{self, Pair};
use super::entry::{COMMIT, COMMIT_TIME, DATE, Entry};
use super::order::is_hash;
use crate::format::{Case, InputFormat, Revision, ScenarioInfo, Shift, WarningKind};
use crate::record::SCENARIO_FILE;
use crate::shell::quote;

/// The digits of a commit that a command shows.
const ABBREVIATED: usize = 12;
/// `bisect` is sure to find a change of twice its usual `--min-change`. A smaller one needs that flag.
const SMALL: f64 = 0.04;

pub fn describe(shift: &mut Shift, entries: &[Entry], ignored: &[String]) {
    let [old, new] = shift.between.map(|position| &entries[position]);
    let case = new
        .setup
        .cases
        .iter()
        .find(|case| shift.case == case.name || shift.case == format!("{}/{}", new.setup.scenario.name, case.name));
    let counts = |key: &str| ![COMMIT, COMMIT_TIME, DATE].contains(&key) && !ignored.iter().any(|it| it == key);
    let differs =
        |(key, value): (&String, &String)| counts(key) && old.info.config.get(key).is_some_and(|it| it != value);
    let revisions = revision(old, &shift.variant).zip(revision(new, &shift.variant));
    let is_same = revisions.is_some_and(|(old, new)| old.commit == new.commit && !old.dirty && !new.dirty);
    let found = [
        (WarningKind::InputsDiffer, case.is_some_and(|case| inputs_differ(old, new, case, &shift.variant))),
        (WarningKind::ConfigDiffers, new.info.config.iter().any(differs)),
        (WarningKind::SameRevision, is_same),
    ];
    shift.bisect = revisions.and_then(|(from, to)| command(shift, new, case, [&from.commit, &to.commit]));
    shift.caveats.extend(found.into_iter().filter(|(_, holds)| *holds).map(|(kind, _)| kind));
}

fn revision<'a>(entry: &'a Entry, variant: &str) -> Option<&'a Revision> {
    entry.revisions.get(variant).or(entry.info.revision.as_ref())
}

fn inputs_differ(old: &Entry, new: &Entry, case: &Case, variant: &str) -> bool {
    if Arc::ptr_eq(&old.setup, &new.setup) {
        return false;
    }
    let is_of_case = |name: &String| *name == case.name || Some(name) == case.parent.as_ref();
    let sides = differences::sides(&old.setup, &new.setup).into_iter();
    let own = sides
        .filter(|[_, it]| is_of_case(&it.case.name) && (it.case.variants.len() == 1 || it.variant.name == variant));
    let pair = |sides| Pair { sides, are_different_variants: false, case: String::new(), variant: String::new() };
    !differences::warnings("", &Vec::from_iter(own.map(pair))).is_empty()
}

fn command(shift: &Shift, entry: &Entry, case: Option<&Case>, commits: [&str; 2]) -> Option<String> {
    if commits[0] == commits[1] || !commits.into_iter().all(is_hash) {
        return None;
    }
    let path = Path::new(&entry.info.path);
    let saved = if path.is_dir() { path.join(SCENARIO_FILE) } else { path.with_file_name(SCENARIO_FILE) };
    let is_record = entry.info.format == InputFormat::Record;
    let file = match &entry.setup.scenario.file {
        Some(file) => file.clone(),
        None if is_record => saved.display().to_string(),
        None => "SCENARIO".to_owned(),
    };
    let [old, new] = commits.map(|commit| &commit[..commit.len().min(ABBREVIATED)]);
    let file = if file.starts_with('-') { format!("./{file}") } else { file };
    let mut command = format!("runner bisect {} {old} {new}", quote(&file));
    let mut add = |flag: &str, value: &str| {
        command += &format!(" --{flag}{}{}", if value.starts_with('-') { '=' } else { ' ' }, quote(value));
    };
    add("metric", &shift.metric);
    // A benchmark of a suite is run by its parent.
    let case = case.filter(|_| is_record);
    let case = case.map(|own| entry.setup.cases.iter().find(|it| Some(&it.name) == own.parent.as_ref()).unwrap_or(own));
    if let Some(case) = case.filter(|_| entry.setup.cases.len() > 1) {
        add("case", &case.name);
    }
    let ScenarioInfo { set, variant_globs, .. } = &entry.setup.scenario;
    match case.filter(|case| variants_differ(case)) {
        Some(_) => add("variant", &shift.variant),
        None => variant_globs.iter().for_each(|glob| add("variant", glob)),
    }
    set.iter().for_each(|setting| add("set", setting));
    if let Some(size) = shift.change.map(f64::abs).filter(|size| *size < SMALL) {
        add("min-change", &format!("{}%", (size / 2.0 * 1e4).ceil() / 1e2));
    }
    Some(command)
}

/// Whether they differ in more than their revisions, so that `bisect` must be told which one to run.
fn variants_differ(case: &Case) -> bool {
    let mut runs = case.variants.iter().map(|variant| (&variant.command, &variant.params, &variant.settings));
    runs.next().is_some_and(|first| runs.any(|other| other != first))
}
