//! Checks with their limits in the metric's own unit.

use std::collections::HashMap;

use super::cases::Case;
use super::main_metric::MainMetrics;
use super::metrics::Metrics;
use super::overrides::selects;
use super::scope::Scope;
use crate::format::{CPU_TIME, Check, Map, Metric, Warning, WarningKind};
use crate::gobench::lineage;
use crate::problem::Problem;
use crate::scenario::{self, Origin, Placed, Text};
use crate::units;

pub struct PlannedCheck {
    pub check: Check,
    /// The unit of `max` and `min`.
    pub unit: String,
    pub origin: Origin,
}

/// A check with several limits becomes one for each.
pub fn all(
    checks: &[Placed<scenario::Check>],
    metrics: &Metrics,
    of_probes: &Map<Metric>,
    (main_metrics, cases): (&MainMetrics, &[Case<'_>]),
    scope: &Scope<'_>,
) -> Result<Vec<PlannedCheck>, Problem> {
    let mut planned = Vec::new();
    for Placed { value: check, origin } in checks {
        let base = Check {
            metric: scope.optional(&check.metric)?,
            case: scope.optional(&check.case)?,
            variant: scope.optional(&check.variant)?,
            of: scope.optional(&check.of)?.unwrap_or_default(),
            ..Check::default()
        };
        let names = match &base.metric {
            Some(name) => [name.as_str()].into(),
            None => main_metrics.selected_by(base.case.as_deref(), cases),
        };
        // A plain number may be meant for a `cpu-time` that the workload prints.
        let is_plain = check.max.iter().chain(&check.min).any(|field| limit(field, CPU_TIME, "", scope).is_ok());
        let unit_of = |name: &str| match of_probes.get(name) {
            None if name == CPU_TIME && metrics.known(name).is_none() && !is_plain => "s".to_owned(),
            described => described.cloned().unwrap_or_else(|| metrics.describe(name)).unit,
        };
        let (name, unit) = (names[0], unit_of(names[0]));
        if (check.max.is_some() || check.min.is_some())
            && let Some(other) = names.iter().find(|other| unit_of(other) != unit)
        {
            let problem = origin.problem(format!("this limit is on both `{name}` and `{other}`, whose units differ"));
            return Err(problem.help("give the check a `metric`, or narrow it with `case`"));
        }
        let limit = |field: &Option<Text>| field.as_ref().map(|field| limit(field, name, &unit, scope)).transpose();
        let limits = [
            Check { max_regression: scope.optional(&check.max_regression)?.map(|share| share.0), ..base.clone() },
            Check { max: limit(&check.max)?, ..base.clone() },
            Check { min: limit(&check.min)?, ..base.clone() },
        ];
        if limits.iter().all(|check| *check == base) {
            return Err(origin.problem("this check has no limit").help("add `max-regression: 5%`, `max` or `min`"));
        }
        let limits = limits.into_iter().filter(|check| *check != base);
        planned.extend(limits.map(|check| PlannedCheck { check, unit: unit.clone(), origin: origin.clone() }));
    }
    Ok(planned)
}

fn limit(field: &Text, metric: &str, unit: &str, scope: &Scope<'_>) -> Result<f64, Problem> {
    units::parse_quantity(&scope.get(field)?, unit).map_err(|why| {
        let problem = field.origin.problem(format!("as a limit on `{metric}`, {why}"));
        if unit.is_empty() { problem.help("or give the metric a `unit` under `metrics`") } else { problem }
    })
}

/// For each check, whether its globs select a variant of these cases, or of a Go benchmark that one of them is named to
/// print.
pub fn in_reach(checks: &[PlannedCheck], cases: &[Case<'_>]) -> Vec<bool> {
    let named: HashMap<&str, &Case<'_>> = cases.iter().map(|case| (&*case.name, case)).collect();
    let reaches = |PlannedCheck { check, .. }: &PlannedCheck| {
        let selects_variant = |name: &str| check.variant.as_ref().is_none_or(|glob| selects(glob, name, None));
        let has_variant = |case: &Case<'_>| case.variants.iter().any(|variant| selects_variant(&variant.name));
        let glob = check.case.as_deref().unwrap_or("*");
        // Names come first, since thousands of cases may each have a check that names it.
        lineage(glob).filter_map(|name| named.get(name).copied()).any(has_variant)
            || glob.contains(['*', '?'])
                && cases.iter().any(|case| selects(glob, &case.name, None) && has_variant(case))
    };
    checks.iter().map(reaches).collect()
}

/// Drops the checks whose cases or variants `--case` and `--variant` left out, with a warning for each.
/// If that would leave none they all stay, so that the gate is refused instead of passing unseen.
pub fn drop_narrowed_away(checks: &mut Vec<PlannedCheck>, before: &[bool], cases: &[Case<'_>]) -> Vec<Warning> {
    let lost: Vec<bool> = in_reach(checks, cases).iter().zip(before).map(|(has, had)| *had && !has).collect();
    if lost.iter().all(|lost| *lost) {
        return Vec::new();
    }
    let mut is_lost = lost.into_iter();
    let warning = |PlannedCheck { check, .. }| {
        let globs = Vec::from_iter([check.case, check.variant].into_iter().flatten()).join("`, `");
        let message = format!("the check on `{globs}` is skipped, since `--case` or `--variant` leaves that out");
        Warning::new(WarningKind::CheckSkipped, message)
    };
    checks.extract_if(.., |_| is_lost.next() == Some(true)).map(warning).collect()
}
