//! The list of what this host lacks for a plan.

use std::path::{Path, PathBuf};

use crate::format::{Map, Warning};
use crate::plan::{NO_SCRATCH, NO_SOURCE};
use crate::problem::Problem;

#[derive(Default)]
pub struct Vetting {
    /// Whether programs that the scenario chooses may be started to find out, as they may before a run.
    pub is_trusted: bool,
    /// A hook that has run by this point of the plan may have made any file.
    pub files_may_change: bool,
    /// Whether something was refused that privileges could allow.
    pub lacks_privileges: bool,
    /// By their messages, in the order in which they were found.
    pub lacks: Map<(Effect, Problem)>,
    /// The first reason for which a run does not start.
    pub refusal: Option<Problem>,
    /// What the record is to say of the things that a run goes without.
    pub warnings: Vec<Warning>,
}

/// What a lack does to a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// It does not start.
    Refused,
    /// It fails when it gets there.
    Fails,
    /// It fails, unless a hook provides the thing.
    UnlessMade,
    /// It goes on with less.
    Missing,
}

impl Vetting {
    pub fn note(&mut self, effect: Effect, why: Problem) {
        if effect == Effect::Refused {
            self.refusal.get_or_insert_with(|| why.clone());
        }
        if self.lacks.get(&why.message).is_none_or(|(known, _)| effect < *known) {
            log::debug!("this host lacks something ({effect:?}): {why}");
            self.lacks.insert(why.message.clone(), (effect, why));
        }
    }

    /// Notes the failure of something that a run cannot start without.
    pub fn need<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|why| self.note(Effect::Refused, why)).ok()
    }

    pub fn go_without(&mut self, warning: Warning) {
        self.note(Effect::Missing, Problem { help: warning.advice.clone(), ..Problem::run(&warning.message) });
        self.warn(warning);
    }

    pub fn warn(&mut self, warning: Warning) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Looks for a file that a job needs. `what` says what it is for.
    pub fn file(&mut self, what: &str, path: &Path) {
        if self.lacks(path) {
            let path: PathBuf = path.components().collect();
            self.note(self.of_a_missing_file(), Problem::run(format!("there is no {what} {}", path.display())));
        }
    }

    /// Whether a file is missing, and is not in a folder that the run has yet to make.
    pub fn lacks(&self, path: &Path) -> bool {
        let is_to_be_made = path.starts_with(NO_SCRATCH) && (self.files_may_change || path == Path::new(NO_SCRATCH));
        !path.exists() && !is_to_be_made && !path.starts_with(NO_SOURCE)
    }

    pub fn of_a_missing_file(&self) -> Effect {
        if self.files_may_change { Effect::UnlessMade } else { Effect::Fails }
    }
}
