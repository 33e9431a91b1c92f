//! Cases whose rounds ran on several hosts: whether those saw the same change.
//!
//! A round never spans hosts, so their speeds cancel in each round's ratio. What can differ is the change itself.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::gates::Gated;
use super::grid::Grid;
use super::paired::{self, Pairs};
use super::series::Series;
use super::words::place;
use super::{ALPHA, math};
use crate::format::{Agreement, Comparison, HostChange, Method, Record, Warning, WarningKind, figure};

/// The chance of finding a disagreement anywhere in a record whose hosts are alike.
const FALSE_ALARMS: f64 = 0.02;
/// Hosts disagree only if their log ratios are this far apart, and by this share of that of all rounds.
const LEAST_GAP: (f64, f64) = (0.01, 0.25);
/// Where one host ran all shards, they are compared in place of hosts. Their names start with this.
const SHARD: &str = "shard ";

/// Rounds in a row that one host took in one shard.
#[derive(Clone, Copy)]
struct Span<'a> {
    first_round: u32,
    host: &'a str,
    shard: Option<u32>,
}

/// The spans of each case that has several.
pub struct Hosts<'a>(HashMap<&'a str, Vec<Span<'a>>>);

impl<'a> Hosts<'a> {
    pub fn new(record: &'a Record) -> Self {
        let mut cases = HashMap::<&str, Vec<Span>>::new();
        for sample in &record.samples {
            let Some(host) = sample.host.as_deref() else { continue };
            let spans = cases.entry(&sample.case).or_default();
            if spans.last().is_none_or(|last| (last.host, last.shard) != (host, sample.shard)) {
                spans.push(Span { first_round: sample.round, host, shard: sample.shard });
            }
        }
        // The inputs of `runner compare` each count their own rounds.
        cases.retain(|_, spans| spans.len() > 1 && spans.is_sorted_by(|a, b| a.first_round < b.first_round));
        Self(cases)
    }

    /// A series with each span scaled to the median of all, so that the hosts' speeds do not pose as drift or outliers.
    pub fn levelled(&self, case: &str, series: &Series) -> Option<Series<'static>> {
        let (spans, median) = (self.0.get(case)?, series.median()?);
        let parts = split(series, |round| position(spans, round));
        let scaled = |part: &Series| {
            let factor = math::median(&part.values).and_then(|own| math::finite(median / own)).unwrap_or(1.0);
            Vec::from_iter(part.values.iter().filter_map(|value| math::finite(value * factor)))
        };
        let values = Vec::from_iter(parts.values().flat_map(scaled));
        (!values.is_empty()).then(|| Series {
            sorted: math::sorted(values.iter().copied()),
            values,
            ..Series::default()
        })
    }

    /// One for each comparison that the verdict or a check goes by.
    pub fn agreements(&self, grid: &Grid, gated: &Gated, comparisons: &[Comparison]) -> Vec<Agreement> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let is_judged = |it: &&Comparison| grid.row(&it.case).is_some_and(|row| gated.is_judged(row, &it.metric));
        let judged = Vec::from_iter(comparisons.iter().filter(|it| self.0.contains_key(&*it.case)).filter(is_judged));
        judged.iter().filter_map(|it| self.agreement(grid, it, FALSE_ALARMS / judged.len() as f64)).collect()
    }

    fn agreement(&self, grid: &Grid, comparison: &Comparison, level: f64) -> Option<Agreement> {
        let Comparison { case, metric, baseline, variant, .. } = comparison.clone();
        let (spans, (_, sides)) = (&self.0[&*case], grid.sides(comparison)?);
        let is_one_host = spans.iter().all(|span| span.host == spans[0].host);
        let group = |round| {
            let span = spans[position(spans, round)];
            (span.host, span.shard.filter(|_| is_one_host))
        };
        let [old, new] = [sides[0].measured(&metric)?, sides[1].measured(&metric)?];
        let (base, is_positive) = (old.median()?.abs(), old.sorted[0].min(new.sorted[0]) > 0.0);
        // An earlier run has no round in common with this one, so each host is held against its median.
        let is_paired = grid.record.baseline.is_none();
        let level_of =
            |median| Series { values: vec![median; new.values.len()], rounds: new.rounds.clone(), ..Series::default() };
        let (old, new) =
            (if is_paired { split(old, group) } else { split(&level_of(old.median()?), group) }, split(new, group));

        let (mut hosts, mut groups) = (Vec::new(), Vec::new());
        for (key @ (host, shard), own) in &new {
            let Some(pairs) = old.get(key).map(|old| Pairs::new(old, own)).filter(|it| !it.variant.is_empty()) else {
                continue;
            };
            let found = paired::difference(&pairs.baseline, &pairs.variant, ALPHA).change;
            let host = shard.map_or_else(|| (*host).to_owned(), |number| format!("{SHARD}{number}"));
            hosts.push(HostChange {
                host,
                n: pairs.variant.len(),
                change: found.value,
                low: found.low.filter(|_| is_paired),
                high: found.high.filter(|_| is_paired),
            });
            let shift = |(old, new): (&f64, &f64)| if is_positive { new.ln() - old.ln() } else { (new - old) / base };
            groups.push(Group::of(&Vec::from_iter(pairs.baseline.iter().zip(&pairs.variant).map(shift))));
        }
        let agree = Option::<Vec<_>>::from_iter(groups).and_then(|all| agree(&all, comparison.method, level));
        (hosts.len() > 1).then_some(Agreement { case, metric, baseline, variant, agree, hosts })
    }
}

/// The span that holds a round.
fn position(spans: &[Span], round: u32) -> usize {
    spans.partition_point(|span| span.first_round <= round).saturating_sub(1)
}

fn split<K: Eq + std::hash::Hash>(series: &Series, key: impl Fn(u32) -> K) -> IndexMap<K, Series<'static>> {
    let mut parts = IndexMap::<K, Series>::new();
    for (value, round) in series.values.iter().zip(&series.rounds) {
        let part = parts.entry(key(*round)).or_default();
        part.values.push(*value);
        part.rounds.push(*round);
    }
    parts
}

/// The log ratios of one host's rounds.
struct Group {
    n: f64,
    mean: f64,
    /// The sum of the squares of their distances from `mean`.
    squares: f64,
}

impl Group {
    fn of(values: &[f64]) -> Option<Self> {
        let mean = math::mean(values)?;
        let squares = math::finite(values.iter().map(|value| (value - mean).powi(2)).sum())?;
        Some(Self { n: values.len() as f64, mean, squares })
    }
}

/// Holds each host against all the others with Student's test. Neither side is taken to be quieter than the hosts are
/// together, since a few rounds can be close by chance.
fn agree(groups: &[Group], method: Method, level: f64) -> Option<bool> {
    let total = |part: fn(&Group) -> f64| groups.iter().map(part).sum::<f64>();
    let (n, sum, squares) = (total(|it| it.n), total(|it| it.n * it.mean), total(|it| it.squares));
    let (freedom, tests) = (n - groups.len() as f64, if groups.len() == 2 { 1.0 } else { groups.len() as f64 });
    if freedom < 1.0 && method != Method::Exact {
        return None;
    }
    let variance = |own: f64, own_freedom: f64| (own / own_freedom.max(1.0)).max(squares / freedom.max(1.0));
    let stands_out = |own: &Group| {
        let gap = (own.mean - (sum - own.n * own.mean) / (n - own.n)).abs();
        let of_others = variance(squares - own.squares, freedom - (own.n - 1.0)) / (n - own.n);
        let error = (variance(own.squares, own.n - 1.0) / own.n + of_others).sqrt();
        gap > LEAST_GAP.0.max(LEAST_GAP.1 * (sum / n).abs()) && math::t_tail(gap / error, freedom) * tests <= level
    };
    Some(!groups.iter().any(stands_out))
}

/// The hosts with the lowest and the highest change, if they disagree.
pub fn extremes(agreement: &Agreement) -> Option<[(&str, f64); 2]> {
    let changes = || agreement.hosts.iter().filter_map(|it| Some((&*it.host, it.change?)));
    let ends = [changes().min_by(|a, b| a.1.total_cmp(&b.1))?, changes().max_by(|a, b| a.1.total_cmp(&b.1))?];
    (agreement.agree == Some(false)).then_some(ends)
}

pub fn warning(agreement: &Agreement) -> Option<Warning> {
    let [low, high] = extremes(agreement)?.map(|(host, change)| format!("{} on `{host}`", figure::change(change, 1)));
    let Agreement { case, metric, variant, .. } = agreement.clone();
    let message =
        format!("the hosts disagree on the change in {metric} of {}: {low}, but {high}", place(&case, &variant));
    let advice = if agreement.hosts.iter().all(|it| it.host.starts_with(SHARD)) {
        "one host ran them all, so it or the programs changed in between: run again"
    } else {
        "the change depends on the machine: measure on hosts like those that matter to you"
    };
    let warning = Warning::new(WarningKind::HostsDisagree, message).advice(advice);
    Some(Warning { case: Some(case), variant: Some(variant), metric: Some(metric), ..warning })
}
