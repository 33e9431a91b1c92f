//! Finds the levels of one series, the steps between them, and its drift.
//!
//! 1. A running median of five gives provisional levels, less those that the series' own spikes could have made. Values
//!    far from their level are spikes, and are left out.
//! 2. The rest is cut into flat and sloping stretches by penalized least squares (PELT). The penalty is that of a t-test
//!    which allows for the number of possible cuts, and for correlation between successive runs.
//! 3. Steps become a ramp where that fits better. Each that is left gets its likeliest place under heavy-tailed noise.

use std::ops::Range;

use super::super::{ALPHA, math};
use super::segments::{Fitter, SHORTEST_LEVEL, Segment};
use super::spikes;

/// The fewest values that can show a step.
pub const FEWEST: usize = 2 * SHORTEST_LEVEL;
/// The chance of a false cut in a series of normal noise. It is small, since a history has hundreds of series.
const FALSE_CUTS: f64 = 0.001;

/// What a series is made of, in the units of its values.
pub struct Shape {
    pub segments: Vec<Segment>,
    pub spikes: Vec<usize>,
    /// The standard deviation of the other values around the segments.
    pub scatter: f64,
    pub steps: Vec<Move>,
    pub drifts: Vec<Move>,
}

/// A step or a drift.
#[derive(Clone, Debug)]
pub struct Move {
    /// The first value of a step's new level, or the last of a drift.
    pub at: usize,
    /// The last value that is surely from before it, and the first that is surely from after it.
    pub between: [usize; 2],
    pub from: f64,
    pub amount: f64,
    /// Half the width of the amount's interval.
    pub margin: f64,
}

struct Noise {
    scatter: f64,
    /// The square of `scatter`, or of its floor.
    variance: f64,
    /// How many values tell as much as one independent value would.
    inflation: f64,
    freedom: f64,
}

/// `values` are on a scale where a difference is a relative change. A step or drift of less than `least` is left out.
pub fn shape(values: &[f64], least: f64) -> Option<Shape> {
    /// The most that the first fit takes the noise to be, in variances between neighbours.
    const AT_FIRST: f64 = 6.0;
    /// The variances by which a ramp must fit better than a step.
    const SMOOTHER: f64 = 3.0;
    if values.len() < FEWEST {
        return None;
    }
    // Without a floor, the smallest wobble of a constant series would be a step.
    let least_noise = (least / 10.0).max(1e-6);
    let (kept, mut cuts) = spikes::remove(values, least_noise);
    let mut fitter = Fitter::new(kept.iter().copied(), 0.0);
    let mut segments = Vec::from_iter(cuts.windows(2).map(|ends| fitter.fit(ends[0]..ends[1])));
    let mut noise = Noise::of(&kept, &segments, least_noise);
    fitter.may_slope = true;
    // Until slopes are fitted, drift counts as noise. That between neighbours has none of it.
    let neighbours = spikes::noise_of_neighbours(&Vec::from_iter(kept.iter().flatten().copied())).max(least_noise);
    let mut variance = (noise.variance * noise.inflation).min(AT_FIRST * neighbours * neighbours);
    for _ in 0..3 {
        fitter.penalty = noise.critical(values.len()).powi(2) * variance;
        segments = fitter.smooth(fitter.partition(&cuts), SMOOTHER * variance);
        cuts.extend(segments.iter().map(|segment| segment.range.start));
        noise = Noise::of(&kept, &segments, least_noise);
        variance = noise.variance * noise.inflation;
    }
    let (steps, drifts) = moves(values, &mut segments, &noise, least);
    let spikes = (0..values.len()).filter(|at| kept[*at].is_none()).collect();
    Some(Shape { segments, spikes, scatter: noise.scatter, steps, drifts })
}

/// The steps, whose cuts it moves to their likeliest places, and the drifts. A drift is made of the slopes and the
/// small steps that go one way.
fn moves(values: &[f64], segments: &mut [Segment], noise: &Noise, least: f64) -> (Vec<Move>, Vec<Move>) {
    /// The standard errors by which two segments must miss each other. The cut has passed a stricter test, but where
    /// one of them slopes it may be only a bend.
    const APART: f64 = 4.0;
    let error = |variance: f64| (variance * noise.variance * noise.inflation).sqrt();
    let critical = math::t_critical(noise.freedom, ALPHA);
    let (mut steps, mut drifts, mut is_drifting) = (Vec::new(), Vec::<Move>::new(), false);
    let mut creep = |found: Move, is_drifting: &mut bool| match drifts.last_mut() {
        Some(drift) if *is_drifting && drift.amount * found.amount > 0.0 => {
            (drift.at, drift.between[1]) = (found.at, found.between[1]);
            (drift.amount, drift.margin) = (found.from + found.amount - drift.from, drift.margin.hypot(found.margin));
        }
        _ => {
            drifts.push(found);
            *is_drifting = true;
        }
    };
    for at in 0..segments.len() {
        let Range { start, end } = segments[at].range;
        if segments[at].slope != 0.0 {
            let (segment, [first, last]) = (&segments[at], [start, end - 1].map(|index| index as f64));
            let (from, amount) = (segment.at(first), segment.slope * (last - first));
            let variance = 2.0 * (segment.variance_at(first) + segment.variance_at(last) - 2.0 / segment.count);
            let margin = critical * error(variance);
            creep(Move { at: end - 1, between: [start, end - 1], from, amount, margin }, &mut is_drifting);
        }
        let Ok([before, after]) = segments.get_disjoint_mut([at, at + 1]) else { break };
        let middle = end as f64 - 0.5;
        let (from, amount) = (before.at(middle), after.at(middle) - before.at(middle));
        let error = error(before.variance_at(middle) + after.variance_at(middle));
        let slopes = [before.slope, after.slope];
        if amount.abs() < APART * error || slopes != [0.0; 2] && amount.abs() < 2.0 * noise.variance.sqrt() {
            continue;
        }
        let (cut, [earliest, latest]) = spikes::place(values, before, after, noise.variance.sqrt());
        (before.range.end, after.range.start) = (cut, cut);
        let found = Move { at: cut, between: [earliest - 1, latest], from, amount, margin: critical * error };
        // A small step that goes the way of a slope beside it cannot be told from a bend in that slope.
        let is_bend = slopes.iter().any(|slope| slope * amount > 0.0) && amount.abs() < APART * noise.variance.sqrt();
        if is_bend || amount.abs() < least {
            creep(found, &mut is_drifting);
        } else {
            steps.push(found);
            is_drifting = false;
        }
    }
    drifts.retain(|drift| drift.amount.abs() >= least.max(drift.margin));
    (steps, drifts)
}

impl Noise {
    fn of(kept: &[Option<f64>], segments: &[Segment], least: f64) -> Self {
        let of_segment =
            |it: &Segment| Vec::from_iter(it.range.clone().filter_map(|at| Some(kept[at]? - it.at(at as f64))));
        let residuals = Vec::from_iter(segments.iter().flat_map(of_segment));
        let (count, fitted) = (residuals.len() as f64, segments.iter().map(Segment::parameters).sum::<f64>());
        let freedom = (count - fitted).max(1.0);
        let squares: f64 = residuals.iter().map(|off| off * off).sum();
        let products: f64 = residuals.windows(2).map(|pair| pair[0] * pair[1]).sum();
        let scatter = (squares / freedom).sqrt();
        if scatter <= least {
            return Self { scatter, variance: least * least, inflation: 1.0, freedom };
        }
        // Runs that follow each other are alike. Fitting hides some of that, and slow moods show only in longer sums.
        let correlation = (products / squares + fitted / count).clamp(0.0, 0.9);
        let width = (residuals.len() / 12).clamp(1, 32);
        let sums = residuals.windows(width).map(|window| window.iter().sum::<f64>().powi(2));
        let of_sums = sums.sum::<f64>() / (count + 1.0 - width as f64) / width as f64 / (squares / count);
        let inflation = ((1.0 + correlation) / (1.0 - correlation)).max(of_sums);
        Self { scatter, variance: squares / freedom, inflation, freedom }
    }

    /// The value of Student's t that the best of all the cuts must reach.
    fn critical(&self, length: usize) -> f64 {
        math::t_critical(self.freedom, FALSE_CUTS / (length + 1 - FEWEST) as f64)
    }
}
