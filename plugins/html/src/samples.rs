//! Draws the samples of each variant twice: by their size, and in the order in which they ran.

use std::collections::HashMap;

use plugin_common::cells::{self, Density::Roomy};
use plugin_common::names::{count, line};
use plugin_common::table::{Cell, Note, Notes};
use runner_sdk::{BASELINE_SUFFIX, CaseLayout, Sample, Summary, figure};
use serde::Serialize;

use crate::axis::{self, Axis, Tick, WIDTH};
use crate::{Source, hue};

/// The height of a lane, as in the template.
const HEIGHT: f64 = 48.0;
/// Other metrics are drawn while the page has fewer lanes than this, and main ones up to three times as many.
const MOST_LANES: usize = 500;
/// The samples that all lanes together may draw one by one.
const MOST_DOTS: usize = 24_000;
const DOTS_IN_A_LANE: std::ops::RangeInclusive<usize> = 20..=150;

#[derive(Serialize)]
pub struct Case {
    /// The case's name.
    name: String,
    /// One for the main metric, and then one for each other that varies.
    charts: Vec<Chart>,
}

#[derive(Serialize)]
struct Chart {
    /// The metric's name.
    metric: String,
    /// Whether the axis is logarithmic.
    log: bool,
    /// The axis of the values.
    ticks: Vec<Tick>,
    /// The most samples that a variant has.
    rounds: usize,
    /// How far a lane's lower and upper edges are from its median, in run order. Constant samples have none.
    reach: Option<[String; 2]>,
    /// The samples that lie further out, and are drawn at the edge.
    clipped: usize,
    /// One for each variant.
    lanes: Vec<Lane>,
    /// Its footnotes.
    notes: Vec<Note>,
}

/// One variant's samples. Its paths are in a box 48 high.
#[derive(Serialize)]
struct Lane {
    /// The variant's name.
    variant: String,
    /// The number of the variant's colour.
    hue: usize,
    /// Its median.
    median: Cell,
    /// The smallest and the largest sample.
    range: String,
    /// The number of samples.
    n: usize,
    /// The median's place.
    x: Option<f64>,
    /// The place of its interval's lower end.
    low: Option<f64>,
    /// That of the upper end.
    high: Option<f64>,
    /// Whether there are too many samples to draw one by one: over 150, or fewer on a full page.
    dense: bool,
    /// A path of dots, or if it is dense of bars.
    spread: String,
    /// The points of a line through the samples, or if it is dense through the medians of stretches of them.
    trend: String,
    /// If it is dense, the points of an outline around all samples.
    band: String,
}

/// The values of one metric of one variant, each with the position of its sample.
struct Series<'a> {
    summary: Option<&'a Summary>,
    values: Vec<(usize, f64)>,
}

/// Distances from a variant's own median, so that drift shows however far apart the variants are.
struct Drift {
    /// Whether a distance is the logarithm of a ratio, and not a difference.
    is_relative: bool,
    reach: f64,
    rounds: usize,
}

type Samples<'a> = HashMap<(&'a str, &'a str, bool), Vec<&'a Sample>>;

pub fn cases(source: &Source, left_out: &mut Option<String>) -> Vec<Case> {
    let (view, record) = (source.view, &source.view.request.record);
    let mut samples = Samples::new();
    let earlier = record.baseline.iter().flat_map(|baseline| &baseline.samples).map(|sample| (sample, true));
    for (sample, is_earlier) in record.samples.iter().map(|sample| (sample, false)).chain(earlier) {
        samples.entry((&sample.case, &sample.variant, is_earlier)).or_default().push(sample);
    }

    let varies = |case: &CaseLayout, metric: &str| {
        case.variants.iter().filter_map(|it| view.summary(&case.case, metric, it)).any(|it| it.min != it.max)
    };
    let mut wanted: Vec<(&CaseLayout, Vec<&str>)> = view.cases.iter().map(|it| (*it, source.metrics(it))).collect();
    wanted.retain(|(_, metrics)| !metrics.is_empty());
    for (case, metrics) in &mut wanted {
        let main = metrics[0];
        metrics.retain(|metric| *metric == main || varies(case, metric));
    }
    let all: usize = wanted.iter().map(|(_, metrics)| metrics.len()).sum();
    let mut lanes = 0;
    wanted.retain(|(case, _)| {
        lanes += case.variants.len();
        lanes <= 3 * MOST_LANES
    });
    // Every case gives up as many metrics as any other.
    let lanes = |depth: usize| wanted.iter().map(|(case, it)| case.variants.len() * it.len().min(depth)).sum::<usize>();
    let deepest = wanted.iter().map(|(_, metrics)| metrics.len()).max().unwrap_or(1);
    let depth = (2..=deepest).take_while(|depth| lanes(*depth) <= MOST_LANES).last().unwrap_or(1);
    let dots = (MOST_DOTS / lanes(depth).max(1)).clamp(*DOTS_IN_A_LANE.start(), *DOTS_IN_A_LANE.end());

    let case = |(case, metrics): &(&CaseLayout, Vec<&str>)| Case {
        name: line(&case.case),
        charts: metrics.iter().take(depth).map(|metric| chart(source, &samples, case, metric, dots)).collect(),
    };
    let cases: Vec<Case> = wanted.iter().map(case).collect();
    let more = all - cases.iter().map(|case| case.charts.len()).sum::<usize>();
    *left_out = (more > 0).then(|| format!("{}; the option metrics chooses others", count(more, "more chart")));
    cases
}

fn chart(source: &Source, samples: &Samples, case: &CaseLayout, metric: &str, dots: usize) -> Chart {
    let (view, unit) = (source.view, source.view.unit(metric));
    let mut rounds = 0;
    let series = |variant: &String| {
        let earlier = || samples.get(&(&*case.case, variant.strip_suffix(BASELINE_SUFFIX)?, true));
        let own = samples.get(&(&*case.case, &**variant, false)).or_else(earlier).map_or(&[][..], |own| own);
        rounds = rounds.max(own.len());
        let summary = view.summary(&case.case, metric, variant);
        let used =
            own.iter().enumerate().filter(|(_, sample)| sample.lockstep == summary.is_some_and(|it| it.lockstep));
        Series { summary, values: used.filter_map(|(at, sample)| Some((at, *sample.metrics.get(metric)?))).collect() }
    };
    let all: Vec<Series> = case.variants.iter().map(series).collect();
    let values = all.iter().flat_map(|series| &series.values).map(|(_, value)| *value);
    let axis = Axis::new(values.clone().fold(f64::MAX, f64::min), values.fold(f64::MIN, f64::max), true);
    let (drift, clipped) = Drift::new(&all, rounds);
    let (least, mut notes) = (cells::least(all.iter().filter_map(Series::median)), Notes::default());

    // The share of a lane's values in each bin. All lanes have one scale.
    let bins = |series: &Series| {
        let mut bins = vec![0.0; (2 * dots).min(100)];
        let (count, weight) = (bins.len() as f64, 1.0 / series.values.len() as f64);
        series.values.iter().for_each(|(_, value)| bins[(axis.share(*value) * count) as usize] += weight);
        bins
    };
    let fullest = all.iter().filter(|series| series.values.len() > dots).flat_map(bins).fold(0.0, f64::max);

    let lane = |(at, (variant, series)): (usize, (&String, &Series))| {
        let place = |end: fn(&Summary) -> Option<f64>| series.summary.and_then(end).map(|value| axis.percent(value));
        let dense = series.values.len() > dots;
        let shares = series.values.iter().map(|(_, value)| axis.share(*value));
        let (trend, band) = drift.outline(series, if dense { series.values.len().div_ceil(dots / 2) } else { 1 });
        Lane {
            variant: source.names.label(variant),
            hue: hue(at),
            median: cells::median(series.summary, unit, least, Roomy, &mut notes),
            range: series.summary.and_then(|summary| cells::range(summary, unit)).unwrap_or_default(),
            n: series.values.len(),
            x: place(|it| it.median),
            low: place(|it| it.low),
            high: place(|it| it.high),
            dense,
            spread: if dense { histogram(&bins(series), fullest) } else { swarm(shares) },
            trend,
            band,
        }
    };
    let lanes = case.variants.iter().zip(&all).enumerate().map(lane).collect();
    let (reach, ticks) = (drift.edges(unit), axis.ticks(unit));
    Chart { metric: line(metric), log: axis.is_log, ticks, rounds, reach, clipped, lanes, notes: notes.into_list() }
}

/// A dot for each value. Those that would cover each other spread out from the middle.
fn swarm(shares: impl Iterator<Item = f64>) -> String {
    const DOT: f64 = 12.0;
    let mut places: Vec<f64> = shares.map(|share| (share * WIDTH).round()).collect();
    places.sort_by(f64::total_cmp);
    let mut path = String::new();
    for pile in places.chunk_by(|a, b| (a / DOT).floor() == (b / DOT).floor()) {
        let step = (0.8 * HEIGHT / pile.len() as f64).min(6.0);
        for (at, x) in pile.iter().enumerate() {
            let offset = at.div_ceil(2) as f64 * if at % 2 == 0 { step } else { -step };
            path += &format!("M{x} {}h0", (HEIGHT / 2.0 + offset).round());
        }
    }
    path
}

fn histogram(bins: &[f64], most: f64) -> String {
    let edge = |at: usize| at as f64 / bins.len() as f64;
    let filled = bins.iter().enumerate().filter(|(_, count)| **count > 0.0);
    axis::bars(filled.map(|(at, count)| (edge(at), edge(at + 1), (HEIGHT - 4.0) * count / most)), HEIGHT)
}

impl Series<'_> {
    fn median(&self) -> Option<f64> {
        self.summary?.median
    }
}

impl Drift {
    /// A few far outliers would flatten the rest, so they are left beyond the reach, and counted.
    fn new(all: &[Series], rounds: usize) -> (Self, usize) {
        let is_relative = all.iter().flat_map(|series| &series.values).all(|(_, value)| *value > 0.0);
        let mut drift = Self { is_relative, reach: 0.0, rounds };
        let mut distances = Vec::new();
        for series in all {
            distances.extend(series.values.iter().map(|(_, value)| drift.distance(*value, series).abs()));
        }
        distances.sort_unstable_by(f64::total_cmp);
        let usual = distances.get(distances.len().saturating_sub(1) * 9 / 10).copied().unwrap_or(0.0);
        let held = distances.partition_point(|distance| usual == 0.0 || *distance <= 4.0 * usual);
        drift.reach = distances[..held].last().copied().unwrap_or(0.0);
        (drift, distances.len() - held)
    }

    fn edges(&self, unit: &str) -> Option<[String; 2]> {
        let decimals = (-self.reach.log10() - 0.5).clamp(0.0, 6.0) as usize;
        let edges = [-self.reach, self.reach];
        (self.reach > 0.0).then(|| match self.is_relative {
            true => cells::alike(edges.map(|it| it.min(700.0).exp_m1()), |change| figure::change(change, decimals)),
            false => edges.map(|it| cells::signed(it, unit)),
        })
    }

    fn distance(&self, value: f64, series: &Series) -> f64 {
        let median = series.median().unwrap_or(value);
        (if self.is_relative { value.ln() - median.ln() } else { value - median }).clamp(-1e300, 1e300)
    }

    /// The points of a line through the medians of stretches of `length` samples, and of a band around longer ones.
    fn outline(&self, series: &Series, length: usize) -> (String, String) {
        let along = Axis::new(0.0, self.rounds.saturating_sub(1) as f64, false);
        let (mut trend, mut above, mut below) = (Vec::new(), Vec::new(), Vec::new());
        for stretch in series.values.chunks(length) {
            let x = (along.share((stretch[0].0 + stretch[stretch.len() - 1].0) as f64 / 2.0) * WIDTH).round();
            let point = |value: f64| {
                let share = if self.reach > 0.0 { self.distance(value, series) / self.reach } else { 0.0 };
                format!("{x},{}", (HEIGHT / 2.0 - share.clamp(-1.0, 1.0) * (HEIGHT / 2.0 - 3.0)).round())
            };
            let mut values: Vec<f64> = stretch.iter().map(|(_, value)| *value).collect();
            values.sort_unstable_by(f64::total_cmp);
            trend.push(point(values[(values.len() - 1) / 2] / 2.0 + values[values.len() / 2] / 2.0));
            if length > 1 {
                above.push(point(values[values.len() - 1]));
                below.push(point(values[0]));
            }
        }
        above.extend(below.into_iter().rev());
        (trend.join(" "), above.join(" "))
    }
}
