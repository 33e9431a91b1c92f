//! Tests whether the samples of a case depend on their predecessors.
//!
//! The order of each round was drawn at random, so drawing it again shows what chance alone does with these very
//! samples. That holds under any drift, autocorrelation or outliers, since none of them knows the order.

use indexmap::IndexSet;

use crate::analysis::{ALPHA, math, paired};
use crate::format::Sample;

const FEWEST_ROUNDS: usize = 8;
/// Drift is taken out with a running median over this many rounds.
const WINDOW: usize = 9;
/// The orders that are drawn to find the mean and the variance of a statistic.
const SHUFFLES: usize = 400;
/// The least dependence on one variant that matters, as a log ratio.
const LEAST_BIAS: f64 = 0.02;
/// The least that matters of a dependence that is the same for all variants, as warm CPU caches are. It leaves their
/// comparison fair, until it is so large that they are no longer measured as they would run alone.
const LEAST_SHARED: f64 = 0.25;
/// A large dependence, as a log ratio.
const LARGE: f64 = 0.2;
/// A dependence could account for a difference if it is this share of it.
const MOST: f64 = 0.8;
/// A dependence matters only from this share on of the difference between the variants.
const SHARE_OF_DIFFERENCE: f64 = 1.0 / 3.0;

/// The executions of a case's whole rounds, in the order in which they ran.
pub struct Sequence<'a> {
    pub variants: IndexSet<&'a str>,
    /// The variant of each execution.
    order: Vec<usize>,
    /// For each execution, the logarithm of its value over that of its variant at about that time.
    residuals: Vec<f64>,
    /// For each variant, the logarithm of its median.
    levels: Vec<f64>,
    /// For each variant, the logarithm of its value in each round.
    series: Vec<Vec<f64>>,
}

#[derive(Clone, Copy)]
pub enum Predecessor {
    Variant(usize),
    Itself,
}

#[derive(Clone, Copy)]
pub struct Dependence {
    pub predecessor: Predecessor,
    /// A sample with that predecessor against one of the same variant without.
    pub log_ratio: f64,
}

impl<'a> Sequence<'a> {
    /// There is none unless the samples are in run order, and enough rounds have a positive value of every variant.
    pub fn new(samples: &[&'a Sample], metric: &str) -> Option<Self> {
        if !samples.is_sorted_by_key(|sample| sample.round) {
            return None;
        }
        let log = |sample: &Sample| math::finite(sample.metrics.get(metric)?.ln());
        let variants: IndexSet<&str> = samples.iter().filter(|it| log(it).is_some()).map(|it| &*it.variant).collect();
        let (mut order, mut series) = (Vec::new(), vec![Vec::new(); variants.len()]);
        for round in samples.chunk_by(|a, b| a.round == b.round) {
            let found =
                Vec::from_iter(round.iter().filter_map(|it| Some((variants.get_index_of(&*it.variant)?, log(it)?))));
            let distinct: IndexSet<usize> = found.iter().map(|(variant, _)| *variant).collect();
            if [found.len(), distinct.len()] == [variants.len(); 2] {
                order.extend(distinct);
                found.into_iter().for_each(|(variant, log)| series[variant].push(log));
            }
        }
        let rounds = series.get(1).map(Vec::len).filter(|rounds| *rounds >= FEWEST_ROUNDS)?;
        let residual = |(at, variant): (usize, &usize)| {
            let (round, own) = (at / variants.len(), &series[*variant]);
            let start = round.saturating_sub(WINDOW / 2).min(rounds.saturating_sub(WINDOW));
            Some(own[round] - math::median(&own[start..rounds.min(start + WINDOW)])?)
        };
        let residuals = order.iter().enumerate().map(residual).collect::<Option<_>>()?;
        let levels = series.iter().map(|own| math::median(own)).collect::<Option<_>>()?;
        Some(Self { variants, order, residuals, levels, series })
    }

    /// A dependence that is significant at `level`, and large enough to matter.
    pub fn dependence(&self, level: f64) -> Option<Dependence> {
        let count = self.variants.len();
        // Of two variants, following one is not following the other, so those are one test.
        let level = level / if count == 2 { 2.0 } else { count as f64 + 1.0 };
        let mut residuals = self.residuals.clone();
        let mut scores = self.scores(&residuals);
        let shared = self.test(Predecessor::Itself, &residuals, &scores, level);
        if let Some(Dependence { log_ratio, .. }) = shared {
            // With that taken out, ranks can show what is left.
            let follows_itself = (1..self.order.len()).filter(|at| self.order[at - 1] == self.order[*at]);
            follows_itself.for_each(|at| residuals[at] -= log_ratio);
            scores = self.scores(&residuals);
        }
        let of_variants = (0..count).filter_map(|at| self.test(Predecessor::Variant(at), &residuals, &scores, level));
        of_variants.chain(shared).filter(|found| self.matters(*found)).max_by(|a, b| {
            let rank = |it: &Dependence| (matches!(it.predecessor, Predecessor::Variant(_)), it.log_ratio);
            rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal)
        })
    }

    pub fn rounds(&self) -> usize {
        self.series[0].len()
    }

    /// A large dependence on one variant, significant at `level`, that could account for a significant difference
    /// between that variant and another.
    pub fn behind_a_difference(&self, level: f64) -> Option<Dependence> {
        let found = self.dependence(level).filter(|found| found.log_ratio.abs() >= LARGE)?;
        let Predecessor::Variant(own) = found.predecessor else { return None };
        let values = |logs: &[f64]| Vec::from_iter(logs.iter().map(|log| log.exp()));
        let differences =
            self.series.iter().map(|other| paired::difference(&values(other), &values(&self.series[own]), ALPHA));
        let mut changes = differences.filter(|it| it.significant).filter_map(|it| it.change.value);
        changes.any(|change| found.log_ratio.abs() >= MOST * change.ln_1p().abs()).then_some(found)
    }

    fn matters(&self, Dependence { predecessor, log_ratio }: Dependence) -> bool {
        let nearest = |own: usize| {
            let others = self.levels.iter().enumerate().filter(|(at, _)| *at != own);
            others.map(|(_, level)| (level - self.levels[own]).abs()).fold(f64::INFINITY, f64::min)
        };
        let (least, difference) = match predecessor {
            Predecessor::Variant(at) => (LEAST_BIAS, nearest(at)),
            Predecessor::Itself => (LEAST_SHARED, (0..self.levels.len()).map(nearest).fold(f64::INFINITY, f64::min)),
        };
        log_ratio.abs() >= least.max(SHARE_OF_DIFFERENCE * difference)
    }

    /// The rank of each residual among those of its variant, centred on zero.
    fn scores(&self, residuals: &[f64]) -> Vec<f64> {
        let mut sorted = vec![Vec::new(); self.variants.len()];
        self.order.iter().zip(residuals).for_each(|(variant, residual)| sorted[*variant].push(*residual));
        sorted.iter_mut().for_each(|own| own.sort_unstable_by(f64::total_cmp));
        let score = |(variant, residual): (&usize, &f64)| {
            let own = &sorted[*variant];
            (own.partition_point(|it| it < residual) + own.partition_point(|it| it <= residual)) as f64
                - own.len() as f64
        };
        self.order.iter().zip(residuals).map(score).collect()
    }

    /// A stratified rank-sum test, whose mean and variance come from shuffling the rounds again.
    fn test(&self, predecessor: Predecessor, residuals: &[f64], scores: &[f64], level: f64) -> Option<Dependence> {
        let count = self.variants.len();
        let repeats = 1.0 / (count * count) as f64;
        let term = |(pair, score): (&[usize], &f64)| {
            let wanted = predecessor.of(pair[1]);
            let chance = if wanted == pair[1] { repeats } else { (1.0 - repeats) / (count - 1) as f64 };
            score * (f64::from(pair[0] == wanted) - chance)
        };
        let statistic = |order: &[usize]| order.windows(2).zip(&scores[1..]).map(term).sum::<f64>();
        let p_value = |distance: f64, variance: f64| 2.0 * math::normal_cdf(-distance.abs() / variance.sqrt());
        let observed = statistic(&self.order);
        // A rough variance spares nearly every case the shuffling.
        let rough: f64 = self.order.windows(2).zip(&scores[1..]).map(|it| term(it).powi(2)).sum();
        if rough == 0.0 || p_value(observed, rough / 2.0) > level {
            return None;
        }
        let (mut random, mut order) = (fastrand::Rng::with_seed(0), self.order.clone());
        let draw = |_| {
            order.chunks_mut(count).for_each(|round| random.shuffle(round));
            statistic(&order)
        };
        let drawn = Vec::from_iter((0..SHUFFLES).map(draw));
        let mean = math::mean(&drawn)?;
        let variance = math::mean(&Vec::from_iter(drawn.iter().map(|it| (it - mean).powi(2))))?;
        let log_ratio = self.effect(predecessor, residuals).filter(|_| p_value(observed - mean, variance) <= level)?;
        Some(Dependence { predecessor, log_ratio })
    }

    /// The mean over the variants of how far a sample with this predecessor lies from one without.
    fn effect(&self, predecessor: Predecessor, residuals: &[f64]) -> Option<f64> {
        let mut groups = vec![[Vec::new(), Vec::new()]; self.variants.len()];
        for (pair, residual) in self.order.windows(2).zip(&residuals[1..]) {
            groups[pair[1]][usize::from(pair[0] == predecessor.of(pair[1]))].push(*residual);
        }
        let (mut sum, mut weights) = (0.0, 0.0);
        for [without, with] in groups.iter().filter(|group| group.iter().all(|side| !side.is_empty())) {
            let weight = (with.len() * without.len()) as f64 / (with.len() + without.len()) as f64;
            sum += weight * (trimmed_mean(with)? - trimmed_mean(without)?);
            weights += weight;
        }
        math::finite(sum / weights)
    }
}

impl Predecessor {
    /// The variant that this stands for, before a sample of `variant`.
    fn of(self, variant: usize) -> usize {
        if let Self::Variant(other) = self { other } else { variant }
    }
}

/// The mean without the lowest and the highest fifth.
fn trimmed_mean(values: &[f64]) -> Option<f64> {
    let cut = values.len() / 5;
    math::mean(&math::sorted(values.iter().copied())[cut..values.len() - cut])
}
