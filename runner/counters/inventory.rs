//! Every event that this host names, and whether this user can count it.

use serde::Serialize;

use super::catalog::Catalog;
use super::encoding::Encoded;
use super::open::try_out;
use crate::plan::{Event, EventKind, generic};
use crate::problem::Problem;
use crate::scenario::Origin;

/// Stands for all tracepoints where their names cannot be read.
const ANY_TRACEPOINT: &str = "*:*";

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Listed {
    /// As a scenario writes it.
    pub name: String,
    pub aliases: &'static [&'static str],
    pub kind: Section,
    pub available: bool,
    pub user_mode_only: bool,
    pub unit: Option<String>,
    pub reason: Option<String>,
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Section {
    Software,
    Hardware,
    Cache,
    Pmu,
    Tracepoint,
    Simulated,
}

/// The events that have a name which `is_wanted`, in the order of their sections. Each is tried on this thread.
pub fn inventory(is_wanted: impl Fn(&str) -> bool) -> Vec<Listed> {
    let catalog = Catalog::host();
    let generic = generic::EVENTS.iter().map(|(names, kind, _)| {
        let section = if *kind == EventKind::Hardware { Section::Hardware } else { Section::Software };
        (names[0].to_owned(), &names[1..], section)
    });
    let caches = generic::cache_names().map(|name| (name, &[][..], Section::Cache));
    let own = catalog.pmus.iter().flat_map(|pmu| {
        pmu.aliases().into_iter().map(|alias| (format!("{}/{alias}/", pmu.name), &[][..], Section::Pmu))
    });
    // While one software counter is held the others are quick to open.
    let mut held = None;
    let mut attempt = |name: &str| {
        let (event, encoded) = encode(name)?;
        let (mode, counter) = try_out(&event, &encoded)?;
        held.get_or_insert(counter);
        Ok((unit(encoded), mode != event.mode && event.kind != EventKind::Clock))
    };
    let mut listed = Vec::new();
    for (name, aliases, section) in generic.chain(caches).chain(own) {
        if is_wanted(&name) || aliases.iter().any(|alias| is_wanted(alias)) {
            listed.push(Listed { aliases, ..Listed::new(&name, section, attempt(&name)) });
        }
    }
    match catalog.tracefs() {
        Ok(tracefs) => {
            let names: Vec<String> = tracefs.names().into_iter().filter(|name| is_wanted(name)).collect();
            // Closing one takes 60 ms, so the first answers for all: whether they may be counted depends on the user.
            let first = names.first().map_or(Ok(()), |name| attempt(name).map(drop));
            listed.extend(names.iter().map(|name| {
                let outcome = first.clone().and_then(|()| encode(name)).map(|(_, encoded)| (unit(encoded), false));
                Listed::new(name, Section::Tracepoint, outcome)
            }));
        }
        Err(why) if listed.is_empty() || is_wanted(ANY_TRACEPOINT) => {
            listed.push(Listed::new(ANY_TRACEPOINT, Section::Tracepoint, Err(why)));
        }
        Err(_) => {}
    }
    listed
}

impl Listed {
    pub fn new(name: &str, kind: Section, outcome: Result<(Option<String>, bool), Problem>) -> Self {
        let ((unit, user_mode_only), why) = match outcome {
            Ok(counted) => (counted, None),
            Err(why) => ((None, false), Some(why)),
        };
        let (available, remedy) = (why.is_none(), why.as_ref().and_then(|why| why.help.clone()));
        let reason = why.map(|why| why.message);
        Self { name: name.to_owned(), aliases: &[], kind, available, user_mode_only, unit, reason, remedy }
    }
}

fn encode(name: &str) -> Result<(Event, Encoded), Problem> {
    let event = Event::new(name, &Origin::default())?;
    Catalog::host().encode(&event).map(|encoded| (event, encoded))
}

fn unit(encoded: Encoded) -> Option<String> {
    encoded.parts.into_iter().next().map(|part| part.unit)
}
