//! Whether changes are to be explained, and for how long.

use std::time::Duration;

use super::overrides::Overrides;
use super::schedule::Schedule;
use super::scope::Scope;
use crate::format::Order;
use crate::problem::Problem;
use crate::scenario::{Scenario, Short};

const DEFAULT_TIME: Duration = Duration::from_secs(10);

/// The time that each case's explanation may take, if there is to be one.
pub fn max_time(
    scenario: &Scenario,
    overrides: &Overrides,
    schedule: &Schedule,
    scope: &Scope<'_>,
) -> Result<Option<Duration>, Problem> {
    let written = match &scenario.explain {
        None => None,
        Some(Short::Scalar(is_wanted)) => scope.get(is_wanted)?.then_some(DEFAULT_TIME),
        Some(Short::Long(explain, _)) => Some(scope.optional(&explain.max_time)?.unwrap_or(DEFAULT_TIME)),
    };
    let max_time = written.or(overrides.explain.then_some(DEFAULT_TIME));
    if max_time.is_some() && schedule.order == Order::Sequential {
        let problem = schedule
            .order_origin
            .problem("`explain` observes the variants in turns, which `order: sequential` forbids");
        return Err(problem.help("remove one of the two"));
    }
    Ok(max_time)
}
