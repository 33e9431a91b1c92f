//! The main metrics that a scenario or the command line names.

use indexmap::IndexSet;

use super::cases::Case;
use super::overrides::{Overrides, selects};
use super::scope::{Scope, Templates};
use crate::format::{Map, WALL_TIME};
use crate::gobench::lineage;
use crate::problem::Problem;
use crate::scenario::Scenario;

pub struct MainMetrics {
    pub of_scenario: Option<String>,
    /// By case, for the workloads that name their own.
    pub of_cases: Map<String>,
}

impl MainMetrics {
    /// `--main-metric` overrides all that the scenario says.
    pub fn new(
        scenario: &Scenario,
        cases: &[Case<'_>],
        overrides: &Overrides,
        templates: &Templates,
        scope: &Scope<'_>,
    ) -> Result<Self, Problem> {
        let mut of_cases = Map::new();
        for case in cases {
            let own = templates.scope(&case.params, None).optional(&case.workload.main_metric)?;
            of_cases.extend(own.filter(|_| overrides.main_metric.is_none()).map(|name| (case.name.clone(), name)));
        }
        Ok(Self { of_scenario: overrides.main_metric.clone().or(scope.optional(&scenario.main_metric)?), of_cases })
    }

    /// The one that is named for a case.
    pub fn of(&self, case: &str) -> Option<&str> {
        self.of_cases.get(case).or(self.of_scenario.as_ref()).map(String::as_str)
    }

    /// Those of the cases that a check's `case` may select. `wall-time` stands for both defaults, which share a unit.
    pub fn selected_by(&self, glob: Option<&str>, cases: &[Case<'_>]) -> IndexSet<&str> {
        let is_selected =
            |name: &str| glob.is_none_or(|it| selects(it, name, None) || lineage(it).any(|own| own == name));
        let cases = if self.of_cases.is_empty() { &[] } else { cases };
        let selected = cases.iter().filter(|case| is_selected(&case.name));
        let names: IndexSet<&str> = selected.map(|case| self.of(&case.name).unwrap_or(WALL_TIME)).collect();
        if names.is_empty() { [self.of_scenario.as_deref().unwrap_or(WALL_TIME)].into() } else { names }
    }
}
