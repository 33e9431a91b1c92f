//! A parser's response, checked and in base units, and its results reduced to one for each process.

use indexmap::IndexMap;

use crate::analysis::median;
use crate::format::{Map, Metric, ParserResponse, ParserResult};
use crate::problem::Problem;
use crate::units;

pub struct Suite {
    /// The format that the parser found, if it says.
    pub format: Option<String>,
    /// What each metric of the results means.
    pub metrics: Map<Metric>,
    pub results: Vec<ParserResult>,
    pub config: Map<String>,
    pub warnings: Vec<String>,
}

impl Suite {
    /// An error lacks its subject, which is the plugin.
    pub(super) fn new(response: ParserResponse) -> Result<Self, Problem> {
        let ParserResponse { format, mut metrics, mut results, config, warnings, .. } = response;
        let written = metrics.clone();
        for metric in metrics.values_mut() {
            if let Some((_, Some(base))) = units::parse_any_quantity(&format!("1 {}", metric.unit)) {
                base.clone_into(&mut metric.unit);
            }
        }
        for result in &mut results {
            result.name.take_if(|name| name.is_empty());
            let subject = result.name.as_ref().map_or("a result".to_owned(), |name| format!("`{name}`"));
            if result.metrics.is_empty() && result.missing.is_empty() {
                let help = "a result has numbers under `metrics`, or reasons under `missing`";
                return Err(Problem::run(format!("gave {subject} no metric")).help(help));
            }
            for name in result.metrics.keys().chain(result.missing.keys()) {
                if name.is_empty() {
                    return Err(Problem::run(format!("gave {subject} a metric with no name")));
                }
                metrics.entry(name.clone()).or_insert_with(|| crate::plan::usual(name));
            }
            for (name, value) in &mut result.metrics {
                let Some(unit) = written.get(name).map(|it| &it.unit).filter(|it| **it != metrics[name].unit) else {
                    continue;
                };
                (*value, _) = units::parse_any_quantity(&format!("{value} {unit}"))
                    .ok_or_else(|| Problem::run(format!("gave {subject} a `{name}` that is not a finite number")))?;
            }
        }
        Ok(Self { format, metrics, results, config, warnings })
    }

    /// For each name, one result for each process that measured it.
    pub fn by_process(&self) -> IndexMap<Option<&str>, Vec<ParserResult>> {
        let mut repeats: IndexMap<Option<&str>, IndexMap<u32, Vec<&ParserResult>>> = IndexMap::new();
        for result in &self.results {
            repeats.entry(result.name.as_deref()).or_default().entry(result.process).or_default().push(result);
        }
        repeats.into_iter().map(|(name, processes)| (name, processes.into_values().map(combine).collect())).collect()
    }
}

/// The median of each metric. One that any of the results lacks for a reason is missing, since the others are only the
/// ones that went well.
pub fn combine<'r>(results: impl IntoIterator<Item = &'r ParserResult>) -> ParserResult {
    let (mut values, mut missing) = (IndexMap::<&str, Vec<f64>>::new(), Map::new());
    for result in results {
        result.metrics.iter().for_each(|(name, value)| values.entry(name).or_default().push(*value));
        missing.extend(result.missing.clone());
    }
    values.retain(|name, _| !missing.contains_key(*name));
    let metrics = values.into_iter().filter_map(|(name, values)| Some((name.to_owned(), median(&values)?))).collect();
    ParserResult { metrics, missing, ..ParserResult::default() }
}
