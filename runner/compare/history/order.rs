//! Puts the inputs in order: by their revisions, else by their dates, else as they were given.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::entry::Entry;
use crate::git::Repository;

/// Returns a sentence that says which order it is.
pub fn sort(entries: &mut [Entry]) -> &'static str {
    let started = |entry: &Entry| entry.info.started.as_ref()?.parse::<Timestamp>().ok();
    let committed = |entry: &Entry| entry.info.revision.as_ref()?.date.parse::<Timestamp>().ok();
    let are_dated = entries.iter().all(|entry| started(entry).is_some());
    // The sorts are stable, so that the runs of one revision stay in the order of their dates.
    if are_dated {
        entries.sort_by_cached_key(started);
    }
    let oldest = entries.iter().map(committed).min().flatten();
    if let Some(places) = ancestry(entries, oldest) {
        entries.sort_by_cached_key(|entry| std::cmp::Reverse(commit(entry).and_then(|it| places.get(it).copied())));
    } else if oldest.is_some() {
        entries.sort_by_cached_key(committed);
    } else {
        return if are_dated { "In the order of their dates." } else { "In the order in which they were given." };
    }
    "In the order of their revisions."
}

fn commit(entry: &Entry) -> Option<&str> {
    entry.info.revision.as_ref().map(|revision| &*revision.commit).filter(|commit| is_hash(commit))
}

/// Whether text from a record is safe to give to git as a commit.
pub fn is_hash(text: &str) -> bool {
    (7..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The place of each commit, from the newest, if the repository of the current folder has them all. Dates alone can
/// mislead, since a rebase gives many commits the same one.
fn ancestry(entries: &[Entry], oldest: Option<Timestamp>) -> Option<HashMap<String, usize>> {
    let commits = entries.iter().map(commit).collect::<Option<Vec<_>>>()?;
    let repository = Repository::find(&std::env::current_dir().ok()?).ok()?;
    let listed = repository.newest_first(&commits, oldest).inspect_err(|why| log::debug!("{why:#}")).ok()?;
    // A commit may be abbreviated.
    let lengths = HashSet::<usize>::from_iter(commits.iter().map(|commit| commit.len()));
    let names =
        listed.iter().zip(0..).flat_map(|(hash, at)| lengths.iter().map(move |length| (hash.get(..*length), at)));
    let places = HashMap::<_, _>::from_iter(names);
    commits.into_iter().map(|commit| Some((commit.to_owned(), *places.get(&Some(commit))?))).collect()
}
