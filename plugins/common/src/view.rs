//! Finds the figures of an analysis by case, metric and variant.

use std::collections::HashMap;

use runner_sdk::{Case, CaseLayout, Comparison, Map, Request, Summary};

type Key<'a> = (&'a str, &'a str, &'a str);

pub struct View<'a> {
    pub request: &'a Request,
    /// The cases to show.
    pub cases: Vec<&'a CaseLayout>,
    /// Whether the name of a case, a variant or a metric has one.
    pub has_backticks: bool,
    listed: HashMap<&'a str, &'a Case>,
    summaries: HashMap<Key<'a>, &'a Summary>,
    comparisons: HashMap<Key<'a>, &'a Comparison>,
}

impl<'a> View<'a> {
    /// The processes that ran Go benchmarks are left out, unless `harness` asks for them or there is nothing else.
    pub fn new(request: &'a Request, harness: bool) -> Self {
        let analysis = &request.analysis;
        let harness = harness || analysis.cases.iter().all(|case| case.harness);
        Self {
            request,
            cases: analysis.cases.iter().filter(|case| harness || !case.harness).collect(),
            has_backticks: (analysis.cases.iter())
                .flat_map(|case| case.variants.iter().chain(&case.metrics).chain([&case.case]))
                .any(|name| name.contains('`')),
            listed: request.record.cases.iter().map(|case| (&*case.name, case)).collect(),
            summaries: analysis.summaries.iter().map(|s| ((&*s.case, &*s.metric, &*s.variant), s)).collect(),
            comparisons: index(&analysis.comparisons),
        }
    }

    /// What the record says of a case.
    pub fn listed(&self, case: &str) -> Option<&'a Case> {
        self.listed.get(case).copied()
    }

    pub fn summary(&self, case: &str, metric: &str, variant: &str) -> Option<&'a Summary> {
        self.summaries.get(&(case, metric, variant)).copied()
    }

    pub fn comparison(&self, case: &str, metric: &str, variant: &str) -> Option<&'a Comparison> {
        self.comparisons.get(&(case, metric, variant)).copied()
    }

    /// A Go metric is named for its unit, which need not then follow every figure.
    pub fn unit(&self, metric: &str) -> &'a str {
        let unit = self.request.record.metrics.get(metric).map_or("", |metric| &metric.unit);
        if unit == metric && !matches!(unit, "s" | "B" | "B/s") { "" } else { unit }
    }

    /// Whether any variant of the case has a value of the metric.
    pub fn is_measured(&self, case: &CaseLayout, metric: &str) -> bool {
        case.variants
            .iter()
            .any(|variant| self.summary(&case.case, metric, variant).is_some_and(|s| s.median.is_some()))
    }
}

pub fn index(comparisons: &[Comparison]) -> HashMap<Key<'_>, &Comparison> {
    comparisons.iter().map(|c| ((&*c.case, &*c.metric, &*c.variant), c)).collect()
}

/// The metrics of some cases, each once, with the main ones first.
pub fn metrics<'a>(cases: &[&'a CaseLayout]) -> Vec<&'a str> {
    let main = cases.iter().filter_map(|case| case.metrics.first());
    distinct(main.chain(cases.iter().flat_map(|case| &case.metrics)).map(String::as_str))
}

/// Each name once, in the order in which they first appear.
pub fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = Map::new();
    for name in names {
        if !seen.contains_key(name) {
            seen.insert(name.to_owned(), name);
        }
    }
    seen.into_values().collect()
}
