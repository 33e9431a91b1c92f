//! How often, in what order and where things run.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Plan;
use super::cases::Case;
use super::overrides::Overrides;
use super::scope::Scope;
use crate::format::Order;
use crate::problem::Problem;
use crate::scenario::{Cpus, Field, FromText, Observe, OneOrMore, Origin, PageCache, Run, Share};

const DEFAULT_TIME: Duration = Duration::from_secs(3);
const DEFAULT_TIME_FOR_PRECISION: Duration = Duration::from_secs(60);

/// The settings that hold for the whole run.
#[derive(Debug)]
pub struct Schedule {
    pub order: Order,
    pub seed: Option<u64>,
    /// Empty when the workload may run anywhere.
    pub cpus: Vec<usize>,
    pub cpus_origin: Origin,
    pub precision: Option<f64>,
    /// After this time a case adds no rounds beyond those that it needs.
    pub max_time: Duration,
    pub observe: Observe,
    pub page_cache: PageCache,
    /// `--rounds`, which overrides all that the scenario says of rounds.
    forced_rounds: Option<u32>,
}

/// The settings of one case.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The exact number of rounds, or with `precision` the least.
    pub rounds: Option<u32>,
    pub warmup: u32,
    /// `None` leaves it to the runner.
    pub settle: Option<u32>,
}

impl Schedule {
    pub fn new(run: &Run, overrides: &Overrides, scope: &Scope<'_>) -> Result<Self, Problem> {
        let order = scope.optional(&run.order)?.unwrap_or_default();
        let precision = scope.optional(&run.precision)?.map(|Share(share)| share);
        if let Some(field) = &run.precision {
            if precision == Some(0.0) {
                return Err(field.origin.problem("no run can reach a precision of 0%").help("try `1%`"));
            }
            if order == Order::Sequential {
                let problem = field.origin.problem("`precision` adds whole rounds, which `order: sequential` cannot");
                return Err(problem.help("remove one of the two"));
            }
        }
        if let (Some(field), Some(_), None) = (&run.max_time, &run.rounds, precision) {
            let problem = field.origin.problem("`max-time` has no effect on a fixed number of rounds");
            return Err(problem.help("remove `rounds`, or add `precision`; `timeout` limits one execution"));
        }
        let (cpus, cpus_origin) = cpus(&run.cpus, scope)?;
        let default_time = if precision.is_some() { DEFAULT_TIME_FOR_PRECISION } else { DEFAULT_TIME };
        Ok(Self {
            order,
            seed: scope.optional(&run.seed)?.map(|seed| seed.0),
            cpus,
            cpus_origin,
            precision: precision.filter(|_| overrides.rounds.is_none()),
            max_time: scope.optional(&run.max_time)?.unwrap_or(default_time),
            observe: scope.optional(&run.observe)?.unwrap_or(Observe::Apart),
            page_cache: scope.optional(&run.page_cache)?.unwrap_or(PageCache::Level),
            forced_rounds: overrides.rounds,
        })
    }
}

impl Plan<'_> {
    pub fn pace(&self, case: &Case<'_>) -> Result<Pace, Problem> {
        let scope = self.templates.scope(&case.params, None);
        let (own, top) = (&case.workload.run, &self.document.scenario.run);
        let rounds = either(&own.rounds, &top.rounds, &scope)?.map(|rounds| rounds.0 as u32);
        Ok(Pace {
            rounds: self.schedule.forced_rounds.or(rounds),
            warmup: either(&own.warmup, &top.warmup, &scope)?.map_or(1, |warmup| warmup.0 as u32),
            settle: either(&own.settle, &top.settle, &scope)?.map(|settle| settle.0 as u32),
        })
    }
}

/// The CPUs of one list or several, in order, and where they are written.
pub fn cpus(field: &Option<OneOrMore<Field<Cpus>>>, scope: &Scope<'_>) -> Result<(Vec<usize>, Origin), Problem> {
    let lists = field.as_ref().map_or(&[][..], |cpus| cpus.items());
    let mut cpus = BTreeSet::new();
    for list in lists {
        cpus.extend(scope.get(list)?.0);
    }
    Ok((Vec::from_iter(cpus), lists.first().map(|list| list.origin.clone()).unwrap_or_default()))
}

/// A workload's own setting, or else the top-level one.
pub fn either<T: FromText>(
    own: &Option<Field<T>>,
    top: &Option<Field<T>>,
    scope: &Scope<'_>,
) -> Result<Option<T>, Problem> {
    scope.optional(if own.is_some() { own } else { top })
}
