//! How often, in what order and where things run.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Plan;
use super::cases::Case;
use super::overrides::Overrides;
use super::scope::Scope;
use crate::analysis::bisect::Resolution;
use crate::format::{Order, Until};
use crate::problem::Problem;
use crate::scenario::{Cpus, Field, FromText, Observe, OnFailure, OneOrMore, Origin, PageCache, Run, Share};

const DEFAULT_TIME: Duration = Duration::from_secs(3);
const DEFAULT_TIME_FOR_GOAL: Duration = Duration::from_secs(60);

/// The settings that hold for the whole run.
#[derive(Debug)]
pub struct Schedule {
    pub order: Order,
    pub order_origin: Origin,
    pub seed: Option<u64>,
    /// Empty when the workload may run anywhere.
    pub cpus: Vec<usize>,
    pub cpus_origin: Origin,
    pub precision: Option<f64>,
    pub until: Option<Until>,
    /// Bounds on the rounds of a case that has no fixed number.
    pub min_rounds: Option<u32>,
    pub max_rounds: Option<u32>,
    /// In a bisection, what `until` waits for in place of the checks.
    pub resolution: Option<Resolution>,
    /// The cases and benchmarks that must reach the `resolution`. With none, all must.
    pub followed: Vec<String>,
    /// After this time a case adds no rounds beyond those that it needs.
    pub max_time: Duration,
    pub observe: Observe,
    pub page_cache: PageCache,
    /// `--rounds`, which overrides all that the scenario says of rounds.
    forced_rounds: Option<u32>,
    /// `--on-failure`, which overrides that of each workload too.
    pub(super) forced_on_failure: Option<OnFailure>,
}

/// The settings of one case.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The exact number of rounds, or with `precision` or `until` the least.
    pub rounds: Option<u32>,
    pub warmup: u32,
    /// `None` leaves it to the runner.
    pub settle: Option<u32>,
}

impl Schedule {
    pub fn new(run: &Run, overrides: &Overrides, scope: &Scope<'_>) -> Result<Self, Problem> {
        let (order, order_origin) = overridden("--order", &overrides.order, &run.order, scope)?;
        let (until, until_origin) = overridden("--until", &overrides.until, &run.until, scope)?;
        let order = order.unwrap_or_default();
        if until.is_some() && order == Order::Sequential {
            let problem = until_origin.problem("`until` adds whole rounds, which `order: sequential` cannot");
            return Err(problem.help("remove one of the two"));
        }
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
        let has_goal = precision.is_some() || until.is_some();
        if let (Some(field), Some(_), false) = (&run.max_time, &run.rounds, has_goal) {
            let problem = field.origin.problem("`max-time` has no effect on a fixed number of rounds");
            return Err(problem.help("remove `rounds`, or add `precision`; `timeout` limits one execution"));
        }
        let [min_rounds, max_rounds] = round_bounds(run, has_goal, scope)?;
        let (cpus, cpus_origin) = cpus(&run.cpus, scope)?;
        let default_time = if has_goal { DEFAULT_TIME_FOR_GOAL } else { DEFAULT_TIME };
        Ok(Self {
            order,
            order_origin,
            seed: scope.optional(&run.seed)?.map(|seed| seed.0),
            cpus,
            cpus_origin,
            precision: precision.filter(|_| overrides.rounds.is_none()),
            until: until.filter(|_| overrides.rounds.is_none()),
            min_rounds,
            max_rounds,
            resolution: None,
            followed: Vec::new(),
            max_time: scope.optional(&run.max_time)?.unwrap_or(default_time),
            observe: scope.optional(&run.observe)?.unwrap_or(Observe::Apart),
            page_cache: scope.optional(&run.page_cache)?.unwrap_or(PageCache::Level),
            forced_rounds: overrides.rounds,
            forced_on_failure: overridden("--on-failure", &overrides.on_failure, &None, scope)?.0,
        })
    }

    /// Whether a case goes on past its `rounds`, for something that its samples are to show.
    pub fn has_goal(&self) -> bool {
        self.precision.is_some() || self.until.is_some()
    }
}

fn round_bounds(run: &Run, has_goal: bool, scope: &Scope<'_>) -> Result<[Option<u32>; 2], Problem> {
    let [least, most] = [&run.min_rounds, &run.max_rounds].map(|field| scope.optional(field));
    let [least, most] = [least?, most?].map(|count| count.map(|it| it.0 as u32));
    let Some(field) = run.max_rounds.as_ref().or(run.min_rounds.as_ref()) else { return Ok([None; 2]) };
    if run.rounds.is_some() && !has_goal {
        let problem = field.origin.problem("a fixed number of rounds cannot have a minimum or a maximum too");
        return Err(problem.help("remove one of the two"));
    }
    match least.zip(most) {
        Some((least, most)) if least > most => {
            Err(field.origin.problem(format!("the minimum of {least} rounds is more than the maximum of {most}")))
        }
        _ => Ok([least, most]),
    }
}

/// The value of a flag, or else of the field that it overrides, and where that is written.
fn overridden<T: FromText>(
    flag: &str,
    value: &Option<String>,
    field: &Option<Field<T>>,
    scope: &Scope<'_>,
) -> Result<(Option<T>, Origin), Problem> {
    let written = scope.optional(field)?;
    let Some(value) = value else {
        return Ok((written, field.as_ref().map(|it| it.origin.clone()).unwrap_or_default()));
    };
    Ok((Some(T::from_text(value).map_err(|problem| problem.prefixed(&format!("`{flag}`:")))?), Origin::default()))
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
