//! Tells spikes from levels. A stretch is a level only if the series' own spikes are unlikely to have made it.

use super::super::math;
use super::segments::{Fitter, SHORTEST_LEVEL, Segment};

/// A spike is further than this many standard deviations from its level.
const SPIKE: f64 = 3.5;
/// The chance that spikes make a level somewhere in a series.
const FALSE_LEVELS: f64 = 0.01;

/// The values, with `None` for each spike, and the places at which their level seems to change.
pub fn remove(values: &[f64], least_noise: f64) -> (Vec<Option<f64>>, Vec<usize>) {
    /// A cut that gains this many variances is worth a closer look.
    const PENALTY: f64 = 20.0;
    let noise = noise_of_neighbours(values).max(least_noise);
    let smooth = |index: usize| {
        let usual = median_around(values, index);
        Some(if (values[index] - usual).abs() > SPIKE * noise { usual } else { values[index] })
    };
    let fitter = Fitter::new((0..values.len()).map(smooth), PENALTY * noise * noise);
    let mut cuts = Vec::from_iter(fitter.partition(&fitter.likely_cuts()).iter().map(|it| it.range.start));
    cuts.push(values.len());
    while merge_doubtful(values, &mut cuts) {}
    let mut levels = levels(values, &cuts);
    for at in 1..levels.len() {
        let (cut, _) = place(values, &levels[at - 1], &levels[at], noise);
        (levels[at - 1].range.end, levels[at].range.start, cuts[at]) = (cut, cut, cut);
    }
    let residuals = residuals(values, &levels);
    let scatter = typical(residuals.iter().copied()).max(noise);
    // Few values give only a rough idea of the noise.
    let limit = SPIKE * scatter * (1.0 + 10.0 / values.len() as f64);
    (values.iter().zip(residuals).map(|(value, off)| (off.abs() <= limit).then_some(*value)).collect(), cuts)
}

/// The standard deviation, from the differences between neighbours, which steps and drift hardly touch.
pub fn noise_of_neighbours(values: &[f64]) -> f64 {
    typical(values.windows(2).map(|pair| pair[1] - pair[0])) / std::f64::consts::SQRT_2
}

fn typical(deviations: impl Iterator<Item = f64>) -> f64 {
    math::MADS_PER_DEVIATION * median(deviations.map(f64::abs))
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    math::middle(&math::sorted(values)).unwrap_or(0.0)
}

/// The median of the five values around one, which follows any level of three or more.
fn median_around(values: &[f64], index: usize) -> f64 {
    const WIDTH: usize = 2 * SHORTEST_LEVEL - 1;
    let start = index.saturating_sub(WIDTH / 2).min(values.len() - WIDTH);
    let mut window: [f64; WIDTH] = std::array::from_fn(|at| values[start + at]);
    window.sort_unstable_by(f64::total_cmp);
    window[WIDTH / 2]
}

fn levels(values: &[f64], cuts: &[usize]) -> Vec<Segment> {
    let level = |ends: &[usize]| Segment::flat(ends[0]..ends[1], median(values[ends[0]..ends[1]].iter().copied()));
    cuts.windows(2).map(level).collect()
}

fn residuals(values: &[f64], levels: &[Segment]) -> Vec<f64> {
    levels.iter().flat_map(|level| level.range.clone().map(|at| values[at] - level.at(at as f64))).collect()
}

/// Removes the cuts that have too little evidence, and less than their neighbours. Returns whether there were any.
fn merge_doubtful(values: &[f64], cuts: &mut Vec<usize>) -> bool {
    if cuts.len() <= 2 {
        return false;
    }
    let levels = levels(values, cuts);
    let residuals = residuals(values, &levels);
    let [up, down] = [1.0, -1.0].map(|sign| Excursions::new(&residuals, sign));
    let of_pair = |pair: &[Segment]| {
        let (short, long) = if pair[0].count < pair[1].count { (&pair[0], &pair[1]) } else { (&pair[1], &pair[0]) };
        if short.at(0.0) > long.at(0.0) { &up } else { &down }.evidence(values, short, long)
    };
    let evidence = Vec::from_iter(levels.windows(2).map(of_pair));
    let enough = (values.len() as f64 / FALSE_LEVELS).ln();
    let is_doubtful = |at: usize| {
        let is_least = evidence.get(at + 1).is_none_or(|next| evidence[at] <= *next)
            && (at == 0 || evidence[at] < evidence[at - 1]);
        evidence[at] < enough && is_least
    };
    let doubtful = Vec::from_iter((0..evidence.len()).filter(|at| is_doubtful(*at)).map(|at| cuts[at + 1]));
    cuts.retain(|cut| doubtful.binary_search(cut).is_err());
    !doubtful.is_empty()
}

/// How far values stray from their levels in one direction: alone, and two in a row. Both are in order.
struct Excursions {
    sign: f64,
    alone: Vec<f64>,
    in_a_row: Vec<f64>,
}

impl Excursions {
    fn new(residuals: &[f64], sign: f64) -> Self {
        let alone = math::sorted(residuals.iter().map(|off| sign * off));
        let in_a_row = math::sorted(residuals.windows(2).map(|pair| (sign * pair[0]).min(sign * pair[1])));
        Self { sign, alone, in_a_row }
    }

    /// Minus the logarithm of the chance that so many values of `short` are nearer to it than to `long` by accident,
    /// by Chernoff's bound. Where values stray in bursts, a burst counts once.
    fn evidence(&self, values: &[f64], short: &Segment, long: &Segment) -> f64 {
        let halfway = (short.at(0.0) - long.at(0.0)).abs() / 2.0;
        let beyond = |sorted: &[f64]| {
            (sorted.len() - sorted.partition_point(|off| *off <= halfway)) as f64 / sorted.len() as f64
        };
        let share = |level: &Segment| {
            let own = values[level.range.clone()].iter();
            own.filter(|value| self.sign * (**value - long.at(0.0)) > halfway).count() as f64 / level.count
        };
        let (seen, anywhere) = (share(short), beyond(&self.alone));
        let usual = anywhere.max(share(long));
        if seen <= usual {
            return 0.0;
        }
        let correlation = ((beyond(&self.in_a_row) / anywhere - anywhere) / (1.0 - anywhere)).clamp(0.0, 0.9);
        let burst = if anywhere > 0.0 { (1.0 + correlation) / (1.0 - correlation) } else { 1.0 };
        let term = |seen: f64, usual: f64| if seen > 0.0 { seen * (seen / usual).ln() } else { 0.0 };
        short.count / burst * (term(seen, usual) + term(1.0 - seen, 1.0 - usual))
    }
}

/// The likeliest place for the cut between two segments, and the first and last that are plausible. It takes the noise
/// to have heavy tails, so that a spike has little say.
pub fn place(values: &[f64], before: &Segment, after: &Segment, noise: f64) -> (usize, [usize; 2]) {
    /// The degrees of freedom of Student's t.
    const FREEDOM: f64 = 4.0;
    /// The logarithm of how many times less likely than the best a plausible place may be.
    const PLAUSIBLE: f64 = 4.0;
    let loss = |segment: &Segment, at: usize| {
        let off = (values[at] - segment.at(at as f64)) / noise;
        (FREEDOM + 1.0) / 2.0 * (off * off / FREEDOM).ln_1p()
    };
    let mut total = 0.0;
    let costs = Vec::from_iter((before.range.start + 1..after.range.end).map(|cut| {
        total += loss(before, cut - 1) - loss(after, cut - 1);
        (cut, total)
    }));
    let leaves_levels = |it: &&(usize, f64)| (it.0 - before.range.start).min(after.range.end - it.0) >= SHORTEST_LEVEL;
    let best = costs.iter().filter(leaves_levels).min_by(|a, b| a.1.total_cmp(&b.1));
    let Some(&(cut, least)) = best else { return (after.range.start, [after.range.start; 2]) };
    let mut plausible = costs.iter().filter(|(_, cost)| *cost <= least + PLAUSIBLE).map(|(cut, _)| *cut);
    (cut, [plausible.next().unwrap_or(cut), plausible.next_back().unwrap_or(cut)])
}
