//! The tables of medians and changes, with each change drawn as an interval around zero.

use std::collections::{HashMap, HashSet};
use std::f64::consts::LN_2;

use plugin_common::cells::{self, Density::Roomy};
use plugin_common::names::{count, line};
use plugin_common::table::{Cell, Note, Notes, Tone};
use plugin_common::view::distinct;
use plugin_common::{probes, verdict};
use runner_sdk::{
    BASELINE_SUFFIX, Better, CaseLayout, CheckKind, CheckResult, Comparison, Map, Method, Statistic, Verdict, figure,
};
use serde::Serialize;

use crate::Source;
use crate::axis::{self, Tick};

/// Past this many rows, only the tables of main metrics are added.
const MOST_ROWS: usize = 2500;
/// The tables that are left out are named up to this many.
const MOST_NAMED: usize = 20;
/// What a row can say of its change, with the bad news first.
const WORDS: [&str; 7] = ["slower", "worse", "faster", "better", "different", "unclear", "same"];

#[derive(Serialize)]
pub struct Sheet {
    /// Its title.
    title: String,
    /// Whether it shows a main metric.
    main: bool,
    /// Whether any change comes from comparing round against round.
    paired: bool,
    /// Whether any row has a `step`.
    ordered: bool,
    /// Such as `1 worse, 2 better`.
    tally: String,
    /// The heading of the labels.
    subject: &'static str,
    /// The heading of the baseline's medians, if anything is compared.
    baseline: Option<String>,
    /// The heading of the variants' medians.
    variant: String,
    /// The axis of the changes.
    ticks: Vec<Tick>,
    /// A row for each case and variant. A baseline has none, since it stands beside the others.
    rows: Vec<Row>,
    /// The rows of geomeans.
    geomeans: Vec<Row>,
    /// Its footnotes.
    notes: Vec<Note>,
}

#[derive(Default, Serialize)]
struct Row {
    /// The name of the case, the variant or the metric, as the table's `subject` says.
    label: String,
    /// The variant's name, unless the label or the heading gives it.
    variant: String,
    /// The baseline's median.
    baseline: Cell,
    /// The variant's median.
    median: Cell,
    /// The change.
    change: Cell,
    /// The verdict in a word, for those who do not see its colour.
    word: &'static str,
    /// The change from the variant before, where they follow each other.
    step: Option<Cell>,
    /// The change as a fraction, whether it is significant or not. One that is withheld has none.
    estimate: Option<f64>,
    /// Its 95% interval.
    interval: String,
    /// The p-value.
    p: String,
    /// The number of samples.
    n: String,
    /// The smallest and the largest sample, in a row that is compared with nothing.
    range: String,
    /// The interval on the axis. A change that is withheld, or is no percentage, has none.
    plot: Option<Plot>,
}

/// Places in percent of the axis. An end that lies beyond it is at 0 or 100.
#[derive(Serialize)]
struct Plot {
    /// The estimate.
    x: f64,
    /// The interval's lower end.
    low: f64,
    /// Its upper end.
    high: f64,
    /// The limit of a `max-regression` check.
    limit: Option<f64>,
}

/// What one row shows.
struct Item<'a> {
    case: &'a CaseLayout,
    metric: &'a str,
    variant: &'a str,
    comparison: Option<&'a Comparison>,
    limit: Option<f64>,
    /// The median whose scale the case's variants share.
    least: Option<f64>,
}

/// Changes by the logarithm of their ratio, so that a halving is as far from zero as a doubling.
struct Scale(f64);

/// Many cases get a table for each metric. A lone case gets one for its main metric, and one for the others.
pub fn sheets(source: &Source, left_out: &mut Option<String>) -> Vec<Sheet> {
    let (view, limits) = (source.view, limits(source));
    let (mut by_metric, mut mains) = (Map::<Vec<Item>>::new(), Vec::new());
    for case in &view.cases {
        let in_rows = if source.chosen.is_empty() { probes::metrics(view, case) } else { Vec::new() };
        let metrics = source.metrics(case).into_iter().filter(|metric| !in_rows.contains(metric));
        for (at, metric) in metrics.enumerate() {
            mains.extend((at == 0).then_some(metric));
            by_metric.entry(metric.to_owned()).or_default().extend(items(source, case, metric, &limits));
        }
    }
    let has_geomeans = are_alike(&view.cases);
    let sheet = |items: &[Item], main| sheet(source, items, main, has_geomeans);
    let take = |main: &str| sheet(&std::mem::take(&mut by_metric[main]), true);
    let mut sheets: Vec<_> = distinct(mains.into_iter()).into_iter().map(take).collect();
    by_metric.retain(|_, items| !items.is_empty());
    if view.cases.len() == 1 {
        let others = Vec::from_iter(by_metric.into_values().flatten());
        sheets.extend((!others.is_empty()).then(|| sheet(&others, false)));
        return sheets;
    }
    let (mut rows, mut dropped) = (sheets.iter().map(|sheet| sheet.rows.len()).sum::<usize>(), Vec::new());
    for (metric, items) in &by_metric {
        if rows + items.len() > MOST_ROWS {
            dropped.push(line(metric));
        } else {
            rows += items.len();
            sheets.push(sheet(items, false));
        }
    }
    *left_out = (!dropped.is_empty()).then(|| {
        let named = dropped[..dropped.len().min(MOST_NAMED)].join(", ");
        let others = if dropped.len() > MOST_NAMED { ", …" } else { "" };
        format!("{} ({named}{others}); the option metrics chooses others", count(dropped.len(), "table"))
    });
    sheets
}

/// The change that each gated comparison may reach, by case, metric and variant.
fn limits<'a>(source: &Source<'a>) -> HashMap<[&'a str; 3], f64> {
    let request = source.view.request;
    let mut limits = HashMap::new();
    let is_applied = source.view.applies_checks();
    // The plot is of the median's change, so a limit on another figure has no place on it.
    let is_plotted = |check: &&CheckResult| check.kind == CheckKind::MaxRegression && check.of == Statistic::Median;
    for check in request.analysis.checks.iter().filter(|_| is_applied).filter(is_plotted) {
        let falls = request.record.metrics.get(&check.metric).is_some_and(|it| it.better == Some(Better::Higher));
        let limit = if falls { -check.limit } else { check.limit };
        let tightest = limits.entry([&*check.case, &*check.metric, &*check.variant]).or_insert(limit);
        *tightest = if limit.abs() < f64::abs(*tightest) { limit } else { *tightest };
    }
    limits
}

/// One for each variant but a baseline, which stands beside those that are compared with it.
fn items<'a>(
    source: &Source<'a>,
    case: &'a CaseLayout,
    metric: &'a str,
    limits: &HashMap<[&str; 3], f64>,
) -> Vec<Item<'a>> {
    let least = cells::least(case.variants.iter().filter_map(|it| source.view.summary(&case.case, metric, it)?.median));
    let item = |variant: &'a String| {
        let limit = limits.get(&[&*case.case, metric, variant]).copied();
        Item { case, metric, variant, comparison: source.view.comparison(&case.case, metric, variant), limit, least }
    };
    let mut items: Vec<Item> = case.variants.iter().map(item).collect();
    let baselines: HashSet<&str> = items.iter().filter_map(|item| Some(&*item.comparison?.baseline)).collect();
    items.retain(|item| item.comparison.is_some() || !baselines.contains(item.variant));
    items
}

fn sheet(source: &Source, items: &[Item], main: bool, has_geomeans: bool) -> Sheet {
    let Source { view, names, .. } = source;
    let comparisons: Vec<_> = items.iter().filter_map(|item| item.comparison).collect();
    let metrics = distinct(items.iter().map(|item| item.metric));
    let variants = distinct(items.iter().map(|item| item.variant));
    let baselines = distinct(comparisons.iter().map(|comparison| &*comparison.baseline));
    let subject = match (view.cases.len(), main) {
        (1, true) => "variant",
        (1, false) => "metric",
        _ => "case",
    };
    let is_headed = variants.len() == 1 && subject != "variant";
    let (scale, mut notes) = (Scale::new(items), Notes::default());
    let mut labelled = |item: &Item| {
        let label = match subject {
            "variant" => names.label(item.variant),
            "metric" => line(item.metric),
            _ => line(&item.case.case),
        };
        let variant = if is_headed || subject == "variant" { String::new() } else { names.heading(item.variant) };
        let mut row = Row { label, variant, ..row(source, item, &scale, &mut notes) };
        let step = view.step(&item.case.case, item.metric, item.variant);
        row.step = step.map(|step| cells::change(view, step, view.unit(item.metric), &mut notes));
        let baseline = item.comparison.map(|comparison| &comparison.baseline);
        if let Some(baseline) = baseline.filter(|name| baselines.len() > 1 && !name.ends_with(BASELINE_SUFFIX)) {
            row.baseline = row.baseline.noted([format!("the baseline is {}", names.mention(baseline))], &mut notes);
        }
        row
    };
    let rows: Vec<Row> = items.iter().map(&mut labelled).collect();
    let geomeans = if subject == "case" && has_geomeans {
        geomeans(source, metrics[0], is_headed, &mut notes)
    } else {
        Vec::new()
    };
    let tally = WORDS.iter().filter_map(|word| {
        let number = rows.iter().filter(|row| row.word == *word).count();
        (number > 0).then(|| format!("{number} {word}"))
    });
    let withheld = comparisons.iter().filter(|comparison| comparison.withheld.is_some()).count();
    let tally = tally.chain((withheld > 0).then(|| format!("{withheld} withheld")));
    let title = if subject == "metric" { "other metrics" } else { metrics[0] };
    let is_in_head = view.cases.len() > 1 || view.cases[0].case == view.request.record.scenario.name;
    Sheet {
        title: if is_in_head { line(title) } else { line(&format!("{}: {title}", view.cases[0].case)) },
        main,
        paired: comparisons.iter().any(|comparison| comparison.method == Method::Paired),
        ordered: rows.iter().any(|row| row.step.is_some()),
        tally: tally.collect::<Vec<_>>().join(", "),
        subject,
        baseline: baselines.first().map(|it| if baselines.len() == 1 { names.heading(it) } else { "baseline".into() }),
        variant: if variants.len() == 1 && !baselines.is_empty() {
            names.heading(variants[0])
        } else {
            "median".into()
        },
        ticks: if rows.iter().any(|row| row.plot.is_some()) { scale.ticks() } else { Vec::new() },
        rows,
        geomeans,
        notes: notes.into_list(),
    }
}

fn row(source: &Source, item: &Item, scale: &Scale, notes: &mut Notes) -> Row {
    let (view, unit) = (source.view, source.view.unit(item.metric));
    let summary = |variant: &str| view.summary(&item.case.case, item.metric, variant);
    let (own, least) = (summary(item.variant), item.least);
    let Some(comparison) = item.comparison else {
        let n = own.filter(|own| own.n > 0).map_or(String::new(), |own| own.n.to_string());
        let range = own.and_then(|own| cells::range(own, unit)).unwrap_or_default();
        return Row { median: cells::median(own, unit, least, Roomy, notes), n, range, ..Row::default() };
    };
    let (better, worse) = verdict::words(&[comparison]);
    Row {
        baseline: cells::median(summary(&comparison.baseline), unit, least, Roomy, notes),
        median: cells::median(own, unit, least, Roomy, notes),
        change: cells::change(view, comparison, unit, notes),
        word: match comparison.verdict {
            _ if comparison.change.is_none() && comparison.delta.is_none() => "",
            _ if comparison.withheld.is_some() => "",
            _ if verdict::is_same(comparison) => "same",
            _ if !comparison.significant => "unclear",
            Some(Verdict::Better) => better,
            Some(Verdict::Worse) => worse,
            _ => "different",
        },
        estimate: comparison.change.filter(|_| comparison.withheld.is_none()),
        interval: cells::interval(comparison, unit, Roomy).text,
        p: cells::p_value(comparison, Roomy).text,
        n: cells::sizes(comparison),
        plot: scale.plot(comparison, item.limit),
        ..Row::default()
    }
}

/// Means over cases with unlike variants would stand side by side and not compare.
fn are_alike(cases: &[&CaseLayout]) -> bool {
    let widest = cases.iter().map(|case| &case.variants).max_by_key(|variants| variants.len());
    let all: HashSet<&String> = widest.into_iter().flatten().collect();
    cases.iter().all(|case| !case.harness && case.variants.iter().all(|variant| all.contains(variant)))
}

fn geomeans(source: &Source, metric: &str, is_headed: bool, notes: &mut Notes) -> Vec<Row> {
    let (all, unit) = (source.view.geomeans(metric), source.view.unit(metric));
    let mut cell = |variant: &str| match all.iter().find(|geomean| geomean.variant == variant) {
        Some(geomean) => cells::geomean(geomean, all, unit, Roomy, notes),
        None => Cell::new("–", Tone::Quiet),
    };
    let compared = all.iter().filter(|geomean| !all.iter().any(|it| it.baseline.as_ref() == Some(&geomean.variant)));
    let rows = compared.map(|geomean| Row {
        label: "geomean".into(),
        variant: if is_headed { String::new() } else { source.names.heading(&geomean.variant) },
        baseline: geomean.baseline.as_deref().map(&mut cell).unwrap_or_default(),
        median: cell(&geomean.variant),
        change: cells::geomean_change(geomean),
        ..Row::default()
    });
    rows.collect()
}

impl Scale {
    /// The half of the axis that holds values, in percent. The rest is for the arrows of what goes beyond.
    const HALF: f64 = 46.0;

    /// It holds every limit and significant change, and most intervals: one noisy metric must not squeeze the rest.
    fn new(items: &[Item]) -> Self {
        let reach = |change: Option<f64>| change.map(|change| change.ln_1p().abs()).filter(|it| it.is_finite());
        let (mut sure, mut noisy) = (vec![0.01], Vec::new());
        for (comparison, limit) in
            items.iter().filter_map(|item| Some((item.comparison.filter(|it| it.withheld.is_none())?, item.limit)))
        {
            let ends = [comparison.change, comparison.low, comparison.high].into_iter().filter_map(reach);
            if comparison.significant { &mut sure } else { &mut noisy }.extend(ends.reduce(f64::max));
            sure.extend(reach(limit));
        }
        noisy.sort_by(f64::total_cmp);
        let typical = noisy.get(noisy.len().saturating_sub(1) / 2).copied().unwrap_or(0.0);
        let sure = sure.into_iter().fold(0.0, f64::max);
        Self(noisy.into_iter().filter(|reach| *reach <= 3.0 * typical.max(sure)).fold(sure, f64::max))
    }

    fn place(&self, change: f64) -> f64 {
        match change.max(-1.0).ln_1p() / self.0 {
            ..-1.001 => 0.0,
            1.001.. => 100.0,
            share => axis::percent((50.0 + Self::HALF * share) / 100.0),
        }
    }

    fn plot(&self, comparison: &Comparison, limit: Option<f64>) -> Option<Plot> {
        let x = self.place(comparison.change.filter(|_| comparison.withheld.is_none())?);
        // A test that gives no interval leaves any change possible. An exact metric needs none.
        let (low, high) = match (comparison.p, comparison.low.zip(comparison.high)) {
            (None, _) => (x, x),
            (_, Some((low, high))) => (self.place(low), self.place(high)),
            // The interval is in the metric's unit, which has no place on this axis.
            (_, None) if comparison.delta_low.is_some() && comparison.delta_high.is_some() => return None,
            (_, None) => (0.0, 100.0),
        };
        Some(Plot { x, low, high, limit: limit.map(|limit| self.place(limit)) })
    }

    fn ticks(&self) -> Vec<Tick> {
        let round_down = |value: f64| {
            let power = 10f64.powf(value.log10().floor());
            [5.0, 3.0, 2.0].into_iter().map(|factor| factor * power).find(|round| *round <= value).unwrap_or(power)
        };
        let changes = if self.0 < LN_2 {
            let change = round_down(-(-self.0).exp_m1());
            [-change, 0.0, change]
        } else {
            let factor = round_down(self.0.exp().min(1e6));
            [1.0 / factor - 1.0, 0.0, factor - 1.0]
        };
        let text = |change: f64| figure::change(change, usize::from(change != 0.0 && change.abs() < 0.009));
        changes.map(|change| Tick { x: self.place(change), text: text(change) }).into()
    }
}
