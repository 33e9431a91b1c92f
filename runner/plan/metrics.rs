//! What each metric means, as far as the scenario tells.

use super::builtin::PARSE_SEC_PER_OP;
use super::scope::Scope;
use crate::format::{Better, Map, Metric, SEC_PER_OP, SYSTEM_TIME, USER_TIME, WALL_TIME};
use crate::problem::Problem;
use crate::scenario::{self, Named};
use crate::units;

pub const MAX_RSS: &str = "max-rss";
/// The metrics that every process gives, with their units. `cpu-time` is not here, since a scenario may take its name.
pub const PROCESS_METRICS: [(&str, &str); 4] = [(WALL_TIME, "s"), (USER_TIME, "s"), (SYSTEM_TIME, "s"), (MAX_RSS, "B")];

pub struct Metrics {
    /// What the runner measures itself.
    measured: Map<Metric>,
    /// What `metrics` describes, with the unit that the workload prints it in.
    declared: Map<(Metric, String)>,
}

/// A metric of which less is better.
pub fn cost(unit: &str) -> Metric {
    Metric { unit: unit.to_owned(), better: Some(Better::Lower), exact: false }
}

impl Metrics {
    pub fn new(
        declarations: &Named<scenario::Metric>,
        of_counters: Map<Metric>,
        scope: &Scope<'_>,
    ) -> Result<Self, Problem> {
        let mut measured: Map<Metric> = PROCESS_METRICS.map(|(name, unit)| (name.to_owned(), cost(unit))).into();
        measured.extend(of_counters);
        let mut declared = Map::new();
        for (name, metric) in declarations {
            if measured.contains_key(&name.text) {
                let problem = name.origin.problem(format!("the runner measures `{}` itself", name.text));
                return Err(problem.help("`metrics` describes what `parse` finds; give that metric another name"));
            }
            let usual = usual(&name.text);
            let printed = scope.optional(&metric.unit)?.unwrap_or(usual.unit);
            let unit = units::parse_any_quantity(&format!("1 {printed}")).and_then(|(_, unit)| unit);
            let better = scope.optional(&metric.better)?.or(usual.better);
            let metric = Metric { unit: unit.unwrap_or(&printed).to_owned(), better, exact: false };
            declared.insert(name.text.clone(), (metric, printed));
        }
        Ok(Self { measured, declared })
    }

    pub fn add_measured(&mut self, name: &str, metric: Metric) {
        self.measured.insert(name.to_owned(), metric);
    }

    /// What the runner measures in every job, on a host that lacks nothing.
    pub fn measured(&self) -> &Map<Metric> {
        &self.measured
    }

    /// Whether the runner measures a metric of this name, so that no parsed one may take it.
    pub fn is_measured(&self, name: &str) -> bool {
        self.measured.contains_key(name)
    }

    /// A metric that the runner measures or the scenario describes.
    pub fn known(&self, name: &str) -> Option<Metric> {
        self.measured.get(name).or_else(|| Some(&self.declared.get(name)?.0)).cloned()
    }

    pub fn describe(&self, name: &str) -> Metric {
        self.known(name).unwrap_or_else(|| usual(name))
    }

    /// The names under `metrics`.
    pub fn declared(&self) -> impl Iterator<Item = &str> {
        self.declared.keys().map(String::as_str)
    }

    /// The unit of a plain number that the workload prints for a metric. It is empty if none is known.
    pub fn printed_unit(&self, name: &str) -> String {
        self.declared.get(name).map_or_else(|| usual(name).unit, |(_, printed)| printed.clone())
    }

    /// Converts a value as the workload printed it to seconds or bytes.
    pub fn normalize(&self, name: &str, value: f64) -> f64 {
        let printed = self.declared.get(name).filter(|(metric, printed)| metric.unit != *printed);
        printed
            .and_then(|(_, printed)| units::parse_any_quantity(&format!("{value} {printed}")))
            .map_or(value, |(converted, _)| converted)
    }
}

/// What a name means when nothing describes it.
pub fn usual(name: &str) -> Metric {
    match name {
        SEC_PER_OP | PARSE_SEC_PER_OP => cost("s"),
        "B/op" => cost("B"),
        "allocs/op" => cost("count"),
        "B/s" => Metric { better: Some(Better::Higher), ..cost("B/s") },
        _ => Metric::default(),
    }
}
