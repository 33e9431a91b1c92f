//! How often a variant runs unrecorded right before each of its samples.

use crate::format::words::count;
use crate::format::{Warning, WarningKind};

/// What the runner tries by itself, one after the other, while the samples show carry-over.
const STEPS: [u32; 2] = [1, 4];

pub struct Settling {
    pub executions: u32,
    /// The scenario fixes neither `settle` nor the rounds, so the runner may spend more executions than it names.
    is_automatic: bool,
    /// The carry-over that first made the runner raise `executions`.
    cause: Option<Warning>,
}

impl Settling {
    pub fn new(settle: Option<u32>, has_fixed_rounds: bool) -> Self {
        Self { executions: settle.unwrap_or(0), is_automatic: settle.is_none() && !has_fixed_rounds, cause: None }
    }

    /// Takes the next step if there is one and `find` finds carry-over. The case must then start again.
    pub fn raise(&mut self, find: impl FnOnce() -> Option<Warning>) -> bool {
        let next = STEPS.into_iter().find(|step| self.is_automatic && *step > self.executions);
        let Some((next, found)) = next.and_then(|next| Some((next, find()?))) else { return false };
        log::debug!("{}; starting again with `settle: {next}`", found.message);
        self.executions = next;
        self.cause.get_or_insert(found);
        true
    }

    /// Says that the runner has settled the case by itself, if it has.
    pub fn warning(&self) -> Option<Warning> {
        let cause = self.cause.as_ref()?;
        let message = format!(
            "{}. So the case was started again, with {} of a variant right before each of its samples",
            cause.message,
            count(self.executions as usize, "unrecorded execution")
        );
        let advice =
            format!("`run.settle: {}` saves the first try; or reset what they share in `prepare`", self.executions);
        Some(Warning { case: cause.case.clone(), ..Warning::new(WarningKind::CarryOver, message).advice(advice) })
    }
}
