//! What the checks of a run come to: the exit code, and the line that the output ends in.

use super::warnings::warn;
use super::{Exit, console};
use crate::format::{Analysis, CheckStatus, Warning, WarningKind};
use crate::problem::Problem;

pub struct Gate {
    all: usize,
    failed: usize,
    inconclusive: usize,
    is_strict: bool,
}

impl Gate {
    /// Prints each check that has not passed. There is no gate without a check.
    pub fn apply(analysis: &Analysis, is_strict: bool) -> Option<Self> {
        let mut doubts = Vec::new();
        for check in &analysis.checks {
            let about = format!("{} of `{}` in `{}`: {}", check.metric, check.variant, check.case, check.reason);
            // With no figure at all, the reason says what is lacking.
            let has_figure = check.value.is_some() || check.adjusted_p.is_some();
            let remedy = if has_figure { "; more rounds narrow the interval" } else { "" };
            match check.status {
                CheckStatus::Pass => {}
                CheckStatus::Fail => console::error(&Problem::run(format!("check failed: {about}")).into()),
                CheckStatus::Inconclusive if is_strict => {
                    let problem = Problem::run(format!("check inconclusive: {about}"));
                    console::error(&problem.help(format!("--strict counts that as a failure{remedy}")).into());
                }
                CheckStatus::Inconclusive => doubts.push(Warning {
                    case: Some(check.case.clone()),
                    ..Warning::new(WarningKind::InconclusiveCheck, format!("check inconclusive: {about}"))
                        .advice(format!("--strict makes this a failure{remedy}"))
                }),
            }
        }
        warn(doubts.iter());
        let number = |status| analysis.checks.iter().filter(|check| check.status == status).count();
        let (all, failed, inconclusive) =
            (analysis.checks.len(), number(CheckStatus::Fail), number(CheckStatus::Inconclusive));
        (all > 0).then_some(Self { all, failed, inconclusive, is_strict })
    }

    /// Prints whether it has passed.
    pub(super) fn announce(self) -> Exit {
        let Self { all, failed, inconclusive, is_strict } = self;
        let some = |number: usize| if all == 1 { "the check".to_owned() } else { format!("{number} of {all} checks") };
        let open = format!("{} {} inconclusive", some(inconclusive), if inconclusive == 1 { "is" } else { "are" });
        let (has_passed, why) = match (failed, inconclusive) {
            (0, 0) => (true, "all is within its limits".to_owned()),
            (0, _) if is_strict => (false, format!("{open}, and --strict counts that as a failure")),
            (0, _) => (true, format!("nothing is surely past its limit, but {open}")),
            _ => (false, format!("{} failed", some(failed))),
        };
        console::gate(has_passed, &why);
        if has_passed { Exit::Done } else { Exit::CheckFailed }
    }
}
