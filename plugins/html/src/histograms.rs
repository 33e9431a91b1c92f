//! Draws the variants of a probe's histogram on one axis.

use plugin_common::cells::rounded;
use plugin_common::histograms::Group;
use plugin_common::names::{count, line};
use plugin_common::table::Table;
use runner_sdk::{Bucket, PooledHistogram};
use serde::Serialize;

use crate::axis::{self, Axis, Tick};
use crate::{Source, UNLIMITED, hue};

/// The height of a lane, as in the template.
const HEIGHT: f64 = 64.0;
const MOST_CHARTS: usize = 100;
/// A floor further below the quickest call than this would leave most of the axis empty.
const FARTHEST_FLOOR: f64 = 16.0;

#[derive(Serialize)]
pub struct Chart {
    /// The case's name.
    case: String,
    /// The histogram's name.
    name: String,
    /// Whether the axis is logarithmic.
    log: bool,
    /// The axis.
    ticks: Vec<Tick>,
    /// One for each variant, on one scale.
    lanes: Vec<Lane>,
    /// The same shares as figures.
    tables: Vec<Table>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Lane {
    /// The variant's name.
    variant: String,
    /// The number of the variant's colour.
    hue: usize,
    /// The number of its values.
    count: u64,
    /// A path in a box 64 high. A bar's area is its share.
    bars: String,
    /// The middle of its highest bar.
    peak: Option<Tick>,
    /// What the probe reads for an empty function.
    floor: Option<String>,
    /// The floor's place, if it is on the axis.
    floor_x: Option<f64>,
}

/// Its sides are shares of the axis.
struct Bar {
    left: f64,
    right: f64,
    density: f64,
    middle: f64,
}

fn total(pooled: &PooledHistogram) -> u64 {
    pooled.histogram.buckets.iter().fold(0, |sum, bucket| bucket.count.saturating_add(sum))
}

pub fn charts(source: &Source, groups: &[Group], left_out: &mut Option<String>) -> Vec<Chart> {
    *left_out = (groups.len() > MOST_CHARTS).then(|| count(groups.len() - MOST_CHARTS, "more histogram"));
    groups.iter().take(MOST_CHARTS).map(|group| chart(source, group)).collect()
}

fn chart(source: &Source, group: &Group) -> Chart {
    let buckets = group.variants.iter().flat_map(|pooled| &pooled.histogram.buckets);
    let least = |values: &mut dyn Iterator<Item = f64>| values.fold(f64::MAX, f64::min);
    let low = least(&mut buckets.clone().map(|it| it.low));
    let high = buckets.clone().map(|it| it.high).fold(f64::MIN, f64::max);
    let narrowest = least(&mut buckets.clone().map(|it| it.high - it.low));
    let widens = buckets.clone().any(|it| it.high - it.low > 1.5 * narrowest);
    // A logarithmic axis has no zero, so a bucket that starts there gets the room of one doubling.
    let low = if low == 0.0 && widens { least(&mut buckets.map(|it| it.high)) / 2.0 } else { low };
    let floor = |pooled: &PooledHistogram| pooled.histogram.floor.filter(|floor| floor * FARTHEST_FLOOR >= low);
    let floors = group.variants.iter().filter_map(|pooled| floor(pooled));
    let axis = Axis::new(floors.clone().fold(low, f64::min), floors.fold(high, f64::max), widens);

    let order =
        source.view.request.analysis.cases.iter().find(|case| case.case == group.case).map(|case| &case.variants);
    // Buckets differ in width, so it is a bar's area that stands for its share of the lane's calls.
    let bars = |pooled: &PooledHistogram| {
        let bar = |bucket: &Bucket| {
            let (left, right) = (axis.share(bucket.low), axis.share(bucket.high));
            let density = bucket.count as f64 / total(pooled) as f64 / (right - left).max(1e-6);
            Bar { left, right, density, middle: bucket.low / 2.0 + bucket.high / 2.0 }
        };
        Vec::from_iter(pooled.histogram.buckets.iter().filter(|bucket| bucket.count > 0).map(bar))
    };
    let highest = group.variants.iter().flat_map(|pooled| bars(pooled)).map(|bar| bar.density).fold(0.0, f64::max);
    let lane = |pooled: &&PooledHistogram| {
        let bars = bars(pooled);
        let peak = bars.iter().max_by(|a, b| a.density.total_cmp(&b.density)).map(|bar| Tick {
            x: axis::percent((bar.left + bar.right) / 2.0),
            text: rounded(bar.middle, group.unit, 3),
        });
        Lane {
            variant: source.names.label(&pooled.variant),
            hue: hue(order.and_then(|all| all.iter().position(|it| *it == pooled.variant)).unwrap_or(0)),
            count: total(pooled),
            bars: axis::bars(bars.iter().map(|it| (it.left, it.right, (HEIGHT - 4.0) * it.density / highest)), HEIGHT),
            peak,
            floor: pooled.histogram.floor.map(|floor| rounded(floor, group.unit, 3)),
            floor_x: floor(pooled).map(|floor| axis.percent(floor)),
        }
    };
    let mut tables = group.tables(source.view, &source.names, UNLIMITED);
    // Their suffixes are bars of text.
    tables.iter_mut().flat_map(|it| &mut it.rows).flat_map(|it| &mut it.cells).for_each(|cell| cell.suffix.clear());
    let (lanes, ticks) = (group.variants.iter().map(lane).collect(), axis.ticks(group.unit));
    Chart { case: line(group.case), name: line(group.name), log: axis.is_log, ticks, lanes, tables }
}
