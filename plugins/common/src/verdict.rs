//! The one sentence that a report ends in. It speaks of the main metric and of notable changes in others, and claims
//! no more than the tests found.

use std::cmp::Ordering;
use std::collections::HashSet;

use runner_sdk::{
    BASELINE_SUFFIX, CPU_TIME, CaseLayout, CheckStatus, Comparison, Method, SEC_PER_OP, Status, Verdict, WALL_TIME,
    WarningKind, figure,
};

use crate::cells::{self, Density};
use crate::history;
use crate::names::{Names, count, line, quoted};
use crate::view::{View, distinct};

/// More metrics than this, or variants of one case, are counted and not named.
const MOST_NAMED: usize = 3;
/// The notable changes of more metrics than this are counted and not named.
const MOST_NOTABLE: usize = 6;

/// `metric` stands in for each case's main one.
pub fn verdict(view: &View, metric: Option<&str>) -> String {
    if history::is_history(view) {
        return format!("{}{}.", history::finding(view), checks(view));
    }
    let cells = cells_of(view, metric);
    let comparisons = comparisons(view, &cells);
    let wording = Wording { view, names: Names::new(view) };
    let (withheld, stated): (Vec<_>, Vec<_>) = comparisons.iter().copied().partition(|it| it.withheld.is_some());
    let finding = match &stated[..] {
        [] if !withheld.is_empty() => String::new(),
        [] => wording.alone(&cells),
        [comparison] if view.cases.len() > 1 => format!("in {}, {}", quoted(&comparison.case), wording.one(comparison)),
        [comparison] => wording.one(comparison),
        _ => wording.many(&stated),
    };
    let finding = match wording.withheld(&withheld) {
        Some(reason) if stated.is_empty() => reason,
        Some(reason) => format!("{reason}; for the rest, {finding}"),
        None => finding,
    };
    let is_unpaired = stated.iter().any(|comparison| comparison.method == Method::Unpaired);
    let drift = if is_unpaired { "; the sides were measured apart, so this includes any drift" } else { "" };
    let finding = line(&format!(
        "{finding}{}{}{}{drift}",
        wording.largest_step(&cells).unwrap_or_default(),
        wording.understated(&stated).unwrap_or_default(),
        wording.notable(metric).unwrap_or_default()
    ));
    match view.request.record.status {
        Status::Complete => format!("{finding}{}.", checks(view)),
        Status::Interrupted => format!("up to the interruption, {finding}."),
        Status::Failed => format!("up to the failure, {finding}."),
    }
}

/// What bears on the comparisons behind a `verdict`, unless that says it.
pub fn caveats(view: &View, metric: Option<&str>, verdict: &str) -> Vec<String> {
    let all = comparisons(view, &cells_of(view, metric));
    let kinds = distinct(all.iter().flat_map(|comparison| &comparison.caveats).map(String::as_str));
    kinds.into_iter().map(|kind| line(&view.caveat(kind))).filter(|caveat| !verdict.contains(caveat)).collect()
}

/// The case, the metric and the variant of each figure that the verdict speaks of.
fn cells_of<'a>(view: &'a View, metric: Option<&'a str>) -> Vec<(&'a str, &'a str, &'a str)> {
    let has_others = view.cases.iter().any(|case| !case.harness);
    let cases = view.cases.iter().filter(|case| !(case.harness && has_others));
    let of_case = |case: &&'a CaseLayout| {
        let (name, metric) = (&*case.case, metric.unwrap_or(&case.main_metric));
        case.variants.iter().map(move |variant| (name, metric, &**variant))
    };
    cases.flat_map(of_case).collect()
}

fn comparisons<'a>(view: &'a View, cells: &[(&'a str, &'a str, &'a str)]) -> Vec<&'a Comparison> {
    cells.iter().filter_map(|(case, metric, variant)| view.comparison(case, metric, variant)).collect()
}

struct Wording<'a> {
    view: &'a View<'a>,
    names: Names,
}

impl Wording<'_> {
    fn alone(&self, cells: &[(&str, &str, &str)]) -> String {
        let summaries = cells.iter().filter_map(|(case, metric, variant)| self.view.summary(case, metric, variant));
        match &summaries.filter_map(|summary| Some((summary, summary.median?))).collect::<Vec<_>>()[..] {
            [] => "nothing was measured".to_owned(),
            [(summary, median)] => {
                let unit = self.view.unit(&summary.metric);
                let spread = cells::spread(summary, *median, unit, Density::Roomy).unwrap_or_default();
                format!(
                    "{} is {}{spread}, with nothing to compare it with",
                    summary.metric,
                    figure::quantity(*median, unit)
                )
            }
            measured => {
                let cases = distinct(measured.iter().map(|(summary, _)| &*summary.case)).len();
                format!("no case of the {cases} measured has two variants to compare")
            }
        }
    }

    fn one(&self, comparison: &Comparison) -> String {
        let (variant, baseline) = (self.names.mention(&comparison.variant), self.names.mention(&comparison.baseline));
        let (metric, unit) = (&comparison.metric, self.view.unit(&comparison.metric));
        if !comparison.significant {
            let between = format!("{variant} and {baseline}");
            return match cells::ends(comparison, unit) {
                _ if is_same(comparison) => {
                    format!("{between} have the same {metric}")
                }
                Some([low, high]) => {
                    format!("no clear difference between {between}: {metric} could differ by {low} to {high}")
                }
                None => format!("no clear difference between {between}: there are too few samples to tell"),
            };
        }
        let (better, worse) = words(&[comparison]);
        let relation = match comparison.verdict {
            Some(Verdict::Better) => format!("is {better} than"),
            Some(Verdict::Worse) => format!("is {worse} than"),
            _ => "differs from".to_owned(),
        };
        let interval = cells::ends(comparison, unit)
            .filter(|_| comparison.low != comparison.high || comparison.delta_low != comparison.delta_high);
        let interval = interval.map_or(String::new(), |[low, high]| format!(" ({low} to {high})"));
        let amount = match (comparison.change, comparison.low.zip(comparison.high)) {
            // Far from the baseline, a factor says more than a percentage.
            (Some(change), Some((low, high))) if is_time(metric) && low > -1.0 && !(-0.5..1.0).contains(&change) => {
                let factor = |end: f64| figure::digits(if change < 0.0 { 1.0 / (1.0 + end) } else { 1.0 + end }, 3);
                let (least, most) = if change < 0.0 { (high, low) } else { (low, high) };
                format!("by a factor of {} ({} to {})", factor(change), factor(least), factor(most))
            }
            (Some(_), _) => format!("{metric} {}{interval}", size(comparison).unwrap_or_default()),
            (None, _) => {
                format!("{metric} {}{interval}", comparison.delta.map_or("changed".into(), |d| cells::signed(d, unit)))
            }
        };
        format!("{variant} {relation} {baseline}{} {amount}", if amount.starts_with("by ") { "" } else { ":" })
    }

    fn many(&self, comparisons: &[&Comparison]) -> String {
        let all = |field: fn(&Comparison) -> &str| distinct(comparisons.iter().map(|comparison| field(comparison)));
        let (variants, baselines, cases) = (all(|c| &c.variant), all(|c| &c.baseline), all(|c| &c.case));
        let against = match baselines[..] {
            [baseline] => self.names.mention(baseline),
            _ if baselines.iter().all(|name| name.ends_with(BASELINE_SUFFIX)) => "the baseline run".to_owned(),
            _ => "their baselines".to_owned(),
        };
        let (better, worse) = words(comparisons);
        let unclear: Vec<_> = comparisons.iter().copied().filter(|comparison| !comparison.significant).collect();
        let number = |verdict| comparisons.iter().filter(|c| c.significant && c.verdict == verdict).count();
        let tallies = [
            (number(Some(Verdict::Better)), better),
            (number(Some(Verdict::Worse)), worse),
            (number(None), "different"),
            (unclear.len(), if unclear.iter().all(|c| is_same(c)) { "the same" } else { "not clearly different" }),
        ];
        let tallies: Vec<_> = tallies.into_iter().filter(|(number, _)| *number > 0).collect();
        let total = comparisons.len();

        if unclear.len() == total {
            let metrics = all(|c| &c.metric);
            let metrics =
                if metrics.len() > MOST_NAMED { count(metrics.len(), "metric") } else { metrics.join(" or ") };
            return format!("no clear difference from {against} in {metrics}{}", hidden(&unclear));
        }
        if let ([_], ..=MOST_NAMED) = (&cases[..], total) {
            let parts = comparisons.iter().map(|comparison| {
                let word = match comparison.verdict {
                    _ if is_same(comparison) => "the same".to_owned(),
                    _ if !comparison.significant => format!("not clearly different{}", hidden(&[comparison])),
                    Some(Verdict::Better) => better.to_owned(),
                    Some(Verdict::Worse) => worse.to_owned(),
                    _ => "different".to_owned(),
                };
                let change = size(comparison).filter(|_| comparison.significant);
                let change = change.map_or(String::new(), |change| format!(" ({change})"));
                format!("{} is {word}{change}", self.names.mention(&comparison.variant))
            });
            return format!("against {against}, {}", join(parts));
        }
        let counted = if let [variant] = variants[..] {
            let parts = tallies.iter().enumerate().map(|(at, (number, word))| match at {
                0 if *number == total && total == 2 => format!("{word} in both cases"),
                0 if *number == total => format!("{word} in all {total} cases"),
                0 => format!("{word} in {number} of {total} cases"),
                _ => format!("{word} in {number}"),
            });
            format!("{} is {}", self.names.mention(variant), join(parts))
        } else {
            let noun = if cases.len() == 1 { "variants" } else { "results" };
            join(tallies.iter().enumerate().map(|(at, (number, word))| {
                let verb = if *number == 1 { "is" } else { "are" };
                match at {
                    0 if *number == total => format!("all {total} {noun} are {word}"),
                    0 => format!("{number} of {total} {noun} {verb} {word}"),
                    _ => format!("{number} {word}"),
                }
            }))
        };
        let overall = match (&variants[..], &all(|c| &c.metric)[..], &baselines[..]) {
            ([variant], [metric], [_]) => self.geomean(variant, metric),
            (_, _, [_]) if cases.len() == 1 => self.largest_gain(comparisons),
            _ => None,
        };
        format!("against {against}, {counted}{}{}", hidden(&unclear), overall.unwrap_or_default())
    }

    /// The first comparison that is withheld, the number of the others, and the reasons.
    fn withheld(&self, withheld: &[&Comparison]) -> Option<String> {
        let (first, others) = withheld.split_first()?;
        let (variant, baseline) = (self.names.mention(&first.variant), self.names.mention(&first.baseline));
        let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        let kinds = distinct(withheld.iter().filter_map(|comparison| comparison.withheld.as_deref()));
        let reasons = join(kinds.into_iter().map(|kind| self.view.caveat(kind)));
        Some(format!("withheld for {variant} against {baseline}{}{others}, since {reasons}", self.in_case(first)))
    }

    /// The first verdict that stands although the size of its change is in doubt.
    fn understated(&self, stated: &[&Comparison]) -> Option<String> {
        let kinds = [WarningKind::SlowTail, WarningKind::CpuThrottled, WarningKind::MissingSamples];
        stated.iter().find_map(|comparison| {
            let kind = comparison.caveats.iter().find(|own| kinds.iter().any(|kind| *own == kind))?;
            Some(format!("; but{} {}", self.in_case(comparison), self.view.caveat(kind)))
        })
    }

    /// For each metric but `spoken_of` that has notable changes, the worst or else the largest of them.
    fn notable(&self, spoken_of: Option<&str>) -> Option<String> {
        let all = self.view.request.analysis.comparisons.iter();
        let mut notable = Vec::from_iter(all.filter(|it| it.notable && Some(&*it.metric) != spoken_of));
        let rank = |it: &Comparison| (it.verdict == Some(Verdict::Worse), cells::size(it));
        notable.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(Ordering::Equal));
        let mut metrics = HashSet::new();
        let named = Vec::from_iter(notable.iter().filter(|it| metrics.insert(&it.metric)).take(MOST_NOTABLE));
        let describe = |it: &&&Comparison| {
            let word = match it.verdict {
                Some(Verdict::Better) => "better",
                Some(Verdict::Worse) => "worse",
                _ => "different",
            };
            let in_units = || it.delta.map(|delta| cells::signed(delta, self.view.unit(&it.metric)));
            let amount = size(it).or_else(in_units).unwrap_or_default();
            format!("{} of {}{} is {word} ({amount})", it.metric, self.names.mention(&it.variant), self.in_case(it))
        };
        let others = notable.len() - named.len();
        let others = if others > 0 { format!(", with {}", count(others, "more large change")) } else { String::new() };
        (!named.is_empty()).then(|| format!("; {}{others}", join(named.iter().map(describe))))
    }

    /// Where the variants follow each other, the one that differs most from the one before it.
    fn largest_step(&self, cells: &[(&str, &str, &str)]) -> Option<String> {
        let steps = cells.iter().filter_map(|(case, metric, variant)| self.view.step(case, metric, variant));
        let step = steps.filter(|it| it.significant).max_by(|a, b| cells::size(a).total_cmp(&cells::size(b)))?;
        let at = self.names.mention(&step.variant);
        Some(format!("; the largest step is {} at {at}{}", size(step)?, self.in_case(step)))
    }

    fn in_case(&self, comparison: &Comparison) -> String {
        if self.view.cases.len() > 1 { format!(" in {}", quoted(&comparison.case)) } else { String::new() }
    }

    fn geomean(&self, variant: &str, metric: &str) -> Option<String> {
        let geomean = self.view.geomeans(metric).iter().find(|geomean| geomean.variant == variant)?;
        let change = geomean.value.and(geomean.change)?;
        Some(format!("; geomean {}", percent(change)))
    }

    fn largest_gain(&self, comparisons: &[&Comparison]) -> Option<String> {
        let gains = comparisons.iter().filter(|comparison| comparison.verdict == Some(Verdict::Better));
        let gains = gains.filter_map(|comparison| Some((comparison, comparison.change?)));
        let (best, _) = gains.max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()))?;
        Some(format!("; the largest gain seen is {} for {}", size(best)?, self.names.mention(&best.variant)))
    }
}

/// How large a difference the unclear comparisons could hide.
fn hidden(unclear: &[&Comparison]) -> String {
    // Where both sides are constant at zero, there is no ratio and nothing to hide.
    let open = unclear.iter().filter(|c| (c.delta_low, c.delta_high) != (Some(0.0), Some(0.0)));
    let reaches: Option<Vec<f64>> = open.clone().map(|c| Some(c.low?.abs().max(c.high?.abs()))).collect();
    match reaches.map(|reaches| reaches.into_iter().reduce(f64::max)) {
        Some(None) => String::new(),
        Some(Some(reach)) => format!(" (up to {} could hide)", percent(reach).trim_start_matches('+')),
        None if open.clone().any(|c| c.delta_low.is_none()) => " (too few samples: any amount could hide)".to_owned(),
        None => " (a change from zero could hide)".to_owned(),
    }
}

fn size(comparison: &Comparison) -> Option<String> {
    Some(cells::write_change(comparison, comparison.change?, 1))
}

pub fn percent(fraction: f64) -> String {
    figure::change(fraction, 1 + usize::from(fraction.abs() < 0.001))
}

/// What to call a better and a worse result.
pub fn words(comparisons: &[&Comparison]) -> (&'static str, &'static str) {
    if comparisons.iter().all(|it| is_time(&it.metric) || it.lockstep && it.metric == CPU_TIME) {
        ("faster", "slower")
    } else {
        ("better", "worse")
    }
}

/// Only a metric that shows no noise can be called the same.
pub fn is_same(comparison: &Comparison) -> bool {
    [comparison.delta_low, comparison.delta_high] == [Some(0.0); 2]
}

fn is_time(metric: &str) -> bool {
    matches!(metric, WALL_TIME | SEC_PER_OP)
}

fn checks(view: &View) -> String {
    let number = |status| view.request.analysis.checks.iter().filter(|check| check.status == status).count();
    let strict = if view.request.record.run.strict { ", which --strict counts as a failure" } else { "" };
    match (number(CheckStatus::Fail), number(CheckStatus::Inconclusive)) {
        _ if view.request.analysis.checks_error.is_some() => "; no check is applied".to_owned(),
        (0, 0) => String::new(),
        (0, 1) => format!("; 1 check is inconclusive{strict}"),
        (0, open) => format!("; {open} checks are inconclusive{strict}"),
        (failed, _) => format!("; {} failed", count(failed, "check")),
    }
}

/// `a, b and c`.
fn join(parts: impl Iterator<Item = String>) -> String {
    let mut parts: Vec<String> = parts.collect();
    let last = parts.pop().unwrap_or_default();
    if parts.is_empty() { last } else { format!("{} and {last}", parts.join(", ")) }
}
