//! One figure for all the cases of a metric and variant.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::comparison::MEDIANS_DISAGREE;
use super::math;
use crate::format::{Analysis, Comparison, Geomean};

/// Two changes of opposite sign do not count as a contradiction if both are smaller than this.
const NOISE: f64 = 0.01;

/// What one variant has of one metric, over the cases.
#[derive(Default)]
struct Cells<'a> {
    medians: Vec<f64>,
    comparisons: Vec<&'a Comparison>,
}

pub fn geomeans(analysis: &Analysis) -> Vec<Geomean> {
    let harnesses: HashSet<&str> =
        analysis.cases.iter().filter(|case| case.harness).map(|case| case.case.as_str()).collect();
    let mut metrics: IndexMap<&str, IndexMap<&str, Cells>> = IndexMap::new();
    for summary in analysis.summaries.iter().filter(|summary| !harnesses.contains(summary.case.as_str())) {
        slot(slot(&mut metrics, &summary.metric), &summary.variant).medians.extend(summary.median);
    }
    for comparison in analysis.comparisons.iter().filter(|comparison| !harnesses.contains(comparison.case.as_str())) {
        let cells = slot(slot(&mut metrics, &comparison.metric), &comparison.variant);
        // Workloads with variants of their own may give one name different baselines, which do not average.
        if cells.comparisons.first().is_none_or(|first| first.baseline == comparison.baseline) {
            cells.comparisons.push(comparison);
        }
    }
    let mut geomeans = Vec::new();
    for (metric, variants) in &metrics {
        for (variant, cells) in variants.iter().filter(|(_, cells)| cells.medians.len() >= 2) {
            geomeans.push(Geomean {
                metric: (*metric).to_owned(),
                variant: (*variant).to_owned(),
                ..of(cells, variants)
            });
        }
    }
    geomeans
}

/// The entry for `name`, added if need be. There are usually so few names that a search is quicker than a hash.
fn slot<'m, 'a, V: Default>(map: &'m mut IndexMap<&'a str, V>, name: &'a str) -> &'m mut V {
    const FEW: usize = 8;
    let place = map.keys().take(FEW).position(|known| *known == name);
    match place {
        Some(place) => &mut map[place],
        None => map.entry(name).or_default(),
    }
}

fn of(cells: &Cells, variants: &IndexMap<&str, Cells>) -> Geomean {
    let mut notes = Vec::new();
    let value = of_medians(cells);
    if value.is_none() {
        notes.push("a geometric mean takes medians above zero".to_owned());
    }
    let baseline = cells.comparisons.first().map(|comparison| comparison.baseline.clone());
    // The mean of the rows' own changes, so that it cannot contradict them.
    let logs = cells
        .comparisons
        .iter()
        .map(|comparison| comparison.change.filter(|_| comparison.withheld.is_none()).map_or(f64::NAN, f64::ln_1p));
    let change = math::mean(&Vec::from_iter(logs)).and_then(|log| math::finite(log.exp_m1()));
    if let Some(base) = baseline.as_deref().and_then(|baseline| variants.get(baseline)) {
        if [base.medians.len(), cells.medians.len()] != [cells.comparisons.len(); 2] {
            notes.push("the two sides have different cases; the change is over those that they share".to_owned());
        } else if let (Some(change), Some(old), Some(new)) = (change, of_medians(base), value)
            && let of_means = new / old - 1.0
            && change * of_means < 0.0
            && change.abs().max(of_means.abs()) >= NOISE
        {
            notes.push(MEDIANS_DISAGREE.to_owned());
        }
        if cells.comparisons.iter().any(|comparison| comparison.withheld.is_some()) {
            notes.push("the change of some case is withheld".to_owned());
        } else if cells.comparisons.iter().any(|comparison| comparison.delta.is_none()) {
            notes.push("not every case can be compared".to_owned());
        } else if change.is_none() && value.is_some() {
            notes.push("a change from zero or below has no ratio to average".to_owned());
        }
    }
    Geomean { value, baseline, change, notes, ..Geomean::default() }
}

fn of_medians(cells: &Cells) -> Option<f64> {
    math::finite(math::mean(&Vec::from_iter(cells.medians.iter().map(|median| median.ln())))?.exp())
}
