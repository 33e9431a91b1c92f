//! Finds the figures of an analysis by case, metric and variant.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use runner_sdk::{
    CPU_TIME, Case, CaseLayout, Comparison, Geomean, PooledHistogram, Request, Result, SYSTEM_TIME, Status, Summary,
    USER_TIME,
};

use crate::options::require;

pub struct View<'a> {
    pub request: &'a Request,
    /// The cases to show.
    pub cases: Vec<&'a CaseLayout>,
    /// Whether the name of a case, a variant or a metric has a backtick.
    pub has_backticks: bool,
    listed: HashMap<&'a str, &'a Case>,
    summaries: Index<'a, Summary>,
    comparisons: Index<'a, Comparison>,
    steps: Index<'a, Comparison>,
    histograms: Index<'a, PooledHistogram>,
    /// By metric.
    geomeans: HashMap<&'a str, Vec<&'a Geomean>>,
}

impl<'a> View<'a> {
    /// The processes that ran a suite are left out, unless `harness` asks for them or there is nothing else.
    pub fn new(request: &'a Request, harness: bool) -> Self {
        let analysis = &request.analysis;
        let harness = harness || analysis.cases.iter().all(|case| case.harness);
        let mut geomeans = HashMap::<_, Vec<_>>::new();
        analysis.geomeans.iter().for_each(|it| geomeans.entry(&*it.metric).or_default().push(it));
        Self {
            request,
            geomeans,
            cases: analysis.cases.iter().filter(|case| harness || !case.harness).collect(),
            has_backticks: (analysis.cases.iter())
                .flat_map(|case| case.variants.iter().chain(&case.metrics).chain([&case.case]))
                .any(|name| name.contains('`')),
            listed: request.record.cases.iter().map(|case| (&*case.name, case)).collect(),
            summaries: Index::new(&analysis.summaries, |it| (&it.case, &it.metric, &it.variant)),
            comparisons: index(&analysis.comparisons),
            steps: index(if analysis.ordered { &analysis.steps } else { &[] }),
            histograms: Index::new(&analysis.histograms, |it| (&it.case, &it.name, &it.variant)),
        }
    }

    /// What the record says of a case.
    pub fn listed(&self, case: &str) -> Option<&'a Case> {
        self.listed.get(case).copied()
    }

    /// The operations in one execution.
    pub fn ops(&self, case: &str, variant: &str) -> Option<u64> {
        self.listed(case)?.variants.iter().find(|listed| listed.name == variant)?.ops
    }

    pub fn summary(&self, case: &str, metric: &str, variant: &str) -> Option<&'a Summary> {
        self.summaries.get(case, metric, variant)
    }

    pub fn comparison(&self, case: &str, metric: &str, variant: &str) -> Option<&'a Comparison> {
        self.comparisons.get(case, metric, variant)
    }

    /// A variant's change from the one before it, where they follow each other.
    pub fn step(&self, case: &str, metric: &str, variant: &str) -> Option<&'a Comparison> {
        self.steps.get(case, metric, variant)
    }

    pub fn histogram(&self, case: &str, name: &str, variant: &str) -> Option<&'a PooledHistogram> {
        self.histograms.get(case, name, variant)
    }

    pub fn geomeans(&self, metric: &str) -> &[&'a Geomean] {
        self.geomeans.get(metric).map_or(&[], Vec::as_slice)
    }

    /// What a kind of caveat means, and the kind: `a program changed during the run (binary-changed)`.
    pub fn caveat(&self, kind: &str) -> String {
        let meaning = self.request.analysis.caveats.get(kind);
        meaning.map_or_else(|| kind.to_owned(), |meaning| format!("{} ({kind})", meaning.replace('`', "")))
    }

    /// Whether it is a part of `cpu-time` that was too short to compare, so that only their sum is worth a row.
    pub fn is_below_ticks(&self, case: &CaseLayout, metric: &str) -> bool {
        let comparisons = || case.variants.iter().filter_map(|variant| self.comparison(&case.case, metric, variant));
        [USER_TIME, SYSTEM_TIME].contains(&metric)
            && self.is_measured(case, CPU_TIME)
            && comparisons().any(|comparison| comparison.delta.is_none())
    }

    /// Whether the runner applied the checks. If not, showing one as passed would mislead.
    pub fn applies_checks(&self) -> bool {
        self.request.record.status == Status::Complete && self.request.analysis.checks_error.is_none()
    }

    /// Refuses a metric that an option names and no case has.
    pub fn require_metrics(&self, chosen: &[String]) -> Result<()> {
        chosen.iter().try_for_each(|metric| require("metric", metric, &metrics(&self.cases)))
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

/// Summaries, comparisons or histograms. The analysis lists those of a case together.
pub struct Index<'a, T> {
    key: fn(&T) -> Key<'_>,
    /// Those of each case that has few, which are quicker to go through than to hash.
    few: Vec<(&'a str, &'a [T])>,
    /// The place of each case in `few`, and of the last that was found. Reports mostly go through them in order.
    places: HashMap<&'a str, usize>,
    last: Cell<usize>,
    others: HashMap<Key<'a>, &'a T>,
}

/// A case, a metric and a variant.
type Key<'a> = (&'a str, &'a str, &'a str);

pub fn index(comparisons: &[Comparison]) -> Index<'_, Comparison> {
    Index::new(comparisons, |it| (&it.case, &it.metric, &it.variant))
}

impl<'a, T> Index<'a, T> {
    fn new(all: &'a [T], key: fn(&T) -> Key<'_>) -> Self {
        const FEW: usize = 16;
        let (mut few, mut places, mut others) = (Vec::new(), HashMap::new(), HashMap::new());
        for stretch in all.chunk_by(|a, b| key(a).0 == key(b).0) {
            let case = key(&stretch[0]).0;
            if stretch.len() <= FEW && *places.entry(case).or_insert(few.len()) == few.len() {
                few.push((case, stretch));
            } else {
                others.extend(stretch.iter().map(|it| (key(it), it)));
            }
        }
        Self { key, few, places, last: Cell::new(0), others }
    }

    pub fn get(&self, case: &str, metric: &str, variant: &str) -> Option<&'a T> {
        let near = (self.last.get()..self.few.len()).take(2).find(|at| self.few[*at].0 == case);
        let place = near.or_else(|| self.places.get(case).copied()).inspect(|at| self.last.set(*at));
        let is_it = |it: &&T| matches!((self.key)(it), (_, its, of) if its == metric && of == variant);
        let listed = place.and_then(|at| self.few[at].1.iter().find(is_it));
        listed.or_else(|| self.others.get(&(case, metric, variant)).copied())
    }
}

/// The metrics of some cases, each once, with the main ones first.
pub fn metrics<'a>(cases: &[&'a CaseLayout]) -> Vec<&'a str> {
    let main = cases.iter().filter_map(|case| case.metrics.first());
    distinct(main.chain(cases.iter().flat_map(|case| &case.metrics)).map(String::as_str))
}

/// Each name once, in the order in which they first appear.
pub fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    names.filter(|name| seen.insert(*name)).collect()
}

#[cfg(test)]
mod tests {
    use super::Index;

    #[test]
    fn an_index_finds_those_of_small_large_and_scattered_cases() {
        let of = |case: &'static str, count: usize, variant: &'static str| {
            (0..count).map(move |metric| (case, metric.to_string(), variant))
        };
        let all = Vec::from_iter(of("a", 2, "old").chain(of("b", 100, "old")).chain(of("a", 2, "new")));
        let index = Index::new(&all, |it| (it.0, &it.1, it.2));
        assert!(all.iter().all(|it| index.get(it.0, &it.1, it.2) == Some(it)));
        assert_eq!([index.get("a", "2", "old"), index.get("b", "0", "new"), index.get("c", "0", "old")], [None; 3]);
    }
}
