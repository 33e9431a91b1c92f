//! Cuts a series into the flat or sloping stretches that fit it best, by least squares with a penalty for each.

use std::ops::Range;

/// Fewer values than this make no level.
pub const SHORTEST_LEVEL: usize = 3;
/// With fewer values than this, a slope cannot be told from a step.
const SHORTEST_SLOPE: f64 = 10.0;

/// A line through a stretch of values, by their indexes.
#[derive(Clone, Debug)]
pub struct Segment {
    pub range: Range<usize>,
    pub slope: f64,
    /// The values that it was fitted to.
    pub count: f64,
    mean: f64,
    center: f64,
    /// The sum of the squared distances of the indexes from `center`. It is infinite for a flat segment.
    leverage: f64,
    cost: f64,
}

impl Segment {
    pub fn flat(range: Range<usize>, level: f64) -> Self {
        let count = range.len() as f64;
        Self { range, slope: 0.0, count, mean: level, center: 0.0, leverage: f64::INFINITY, cost: 0.0 }
    }

    pub fn at(&self, index: f64) -> f64 {
        self.mean + self.slope * (index - self.center)
    }

    /// The variance of [`Self::at`], in units of the noise's.
    pub fn variance_at(&self, index: f64) -> f64 {
        self.count.recip() + (index - self.center).powi(2) / self.leverage
    }

    /// The numbers that were fitted.
    pub fn parameters(&self) -> f64 {
        if self.leverage.is_finite() { 2.0 } else { 1.0 }
    }
}

/// Fits any stretch in constant time.
pub struct Fitter {
    /// The running totals of 1, x, x², y, xy and y².
    totals: Vec<[f64; 6]>,
    /// By how much a cut or a slope must lower the sum of squares.
    pub penalty: f64,
    pub may_slope: bool,
}

impl Fitter {
    /// It fits flat segments to the values that are `Some`.
    pub fn new(values: impl Iterator<Item = Option<f64>>, penalty: f64) -> Self {
        let mut totals = vec![[0.0; 6]];
        for (index, value) in values.enumerate() {
            let x = index as f64;
            let terms = value.map_or([0.0; 6], |y| [1.0, x, x * x, y, x * y, y * y]);
            totals.push(std::array::from_fn(|term| totals[index][term] + terms[term]));
        }
        Self { totals, penalty, may_slope: false }
    }

    /// The sums of 1, x, x², y, xy and y² over a stretch.
    fn sums(&self, range: &Range<usize>) -> [f64; 6] {
        std::array::from_fn(|term| self.totals[range.end][term] - self.totals[range.start][term])
    }

    pub fn fit(&self, range: Range<usize>) -> Segment {
        self.fit_with(range, if self.may_slope { self.penalty } else { f64::INFINITY })
    }

    /// It slopes if that gains more than `penalty`.
    fn fit_with(&self, range: Range<usize>, penalty: f64) -> Segment {
        let [count, x, xx, y, xy, yy] = self.sums(&range);
        let (center, mean) = (x / count.max(1.0), y / count.max(1.0));
        let (leverage, covariance) = (xx - x * center, xy - x * mean);
        let cost = if count < SHORTEST_LEVEL as f64 { f64::INFINITY } else { yy - y * mean };
        let flat = Segment { count, center, cost, ..Segment::flat(range, mean) };
        let gain = covariance * covariance / leverage - penalty;
        if count >= SHORTEST_SLOPE && gain > 0.0 {
            Segment { slope: covariance / leverage, leverage, cost: cost - gain, ..flat }
        } else {
            flat
        }
    }

    /// Replaces neighbours by a ramp between two levels wherever that fits better by `margin`. A ramp takes two cuts
    /// and a slope, so the penalties alone would make stairs of it.
    pub fn smooth(&self, segments: Vec<Segment>, margin: f64) -> Vec<Segment> {
        const MOST_STAIRS: usize = 5;
        /// The share of the penalty that each segment past two must gain.
        const PER_STAIR: f64 = 0.6;
        let mut done: Vec<Segment> = Vec::new();
        for next in segments {
            done.push(next);
            let gain = |first: usize| {
                let whole = done[first].range.start..done[done.len() - 1].range.end;
                let (ramp, cost) = self.best_ramp(&whole)?;
                let stairs: f64 = done[first..].iter().map(|it| it.cost + PER_STAIR * self.penalty).sum();
                Some((stairs - 2.0 * PER_STAIR * self.penalty - cost - margin, first, whole, ramp))
            };
            let gains = (done.len().saturating_sub(MOST_STAIRS)..done.len() - 1).filter_map(gain);
            let Some((_, first, whole, ramp)) = gains.filter(|it| it.0 > 0.0).max_by(|a, b| a.0.total_cmp(&b.0)) else {
                continue;
            };
            done.truncate(first);
            let [before, after] = [whole.start..ramp.start, ramp.end..whole.end].map(|it| self.fit(it));
            let [before, after] = [before, after].map(|it| Some(it).filter(|it| it.cost.is_finite()));
            let start = if before.is_some() { ramp.start } else { whole.start };
            let end = if after.is_some() { ramp.end } else { whole.end };
            done.extend(before.into_iter().chain([self.fit_with(start..end, 0.0)]).chain(after));
        }
        done
    }

    /// Where an even rise or fall between two levels fits best, and its sum of squares.
    fn best_ramp(&self, whole: &Range<usize>) -> Option<(Range<usize>, f64)> {
        const PARTS: usize = 16;
        let [count, .., y, _, yy] = self.sums(whole);
        let cost = |ramp: Range<usize>| {
            let ([inside, x, xx, y_inside, xy, _], after) = (self.sums(&ramp), self.sums(&(ramp.end..whole.end)));
            // The sums of z, z² and zy, where z is 0 before the ramp and 1 after it.
            let (start, width) = (ramp.start as f64 - 0.5, ramp.len() as f64);
            let z = (x - start * inside) / width + after[0];
            let zz = (xx - 2.0 * start * x + start * start * inside) / (width * width) + after[0];
            let zy = (xy - start * y_inside) / width + after[3];
            let gain = (zy - z * y / count).powi(2) / (zz - z * z / count);
            (inside >= SHORTEST_SLOPE).then_some((ramp, yy - y * y / count - gain))
        };
        let mut stride = whole.len().div_ceil(PARTS);
        let (mut starts, mut ends, mut best) = (whole.clone(), whole.clone(), None::<(Range<usize>, f64)>);
        loop {
            let places = |range: &Range<usize>| range.clone().step_by(stride).chain([range.end]);
            let ramps = places(&starts)
                .flat_map(|start| places(&ends).filter(move |end| *end > start).map(move |end| start..end));
            let (ramp, least) = ramps.filter_map(cost).chain(best).min_by(|a, b| a.1.total_cmp(&b.1))?;
            if stride == 1 {
                return Some((ramp, least));
            }
            let around = |at: usize| at.saturating_sub(stride).max(whole.start)..(at + stride).min(whole.end);
            (starts, ends, best) = (around(ramp.start), around(ramp.end), Some((ramp, least)));
            stride = stride.div_ceil(4);
        }
    }

    /// The best segments. Trying every cut would take quadratic time, so it tries the likely ones and moves those that
    /// it takes.
    pub fn partition(&self, likely: &[usize]) -> Vec<Segment> {
        const EVEN_CUTS: usize = 32;
        let length = self.totals.len() - 1;
        let mut cuts = Vec::from_iter((0..=EVEN_CUTS).map(|part| part * length / EVEN_CUTS));
        let mut chosen = likely.to_vec();
        for _ in 0..3 {
            cuts.append(&mut chosen);
            cuts.sort_unstable();
            cuts.dedup();
            chosen = self.choose(&cuts);
            for at in 1..chosen.len() - 1 {
                let (start, end) = (chosen[at - 1], chosen[at + 1]);
                let costs = (start..end).map(|cut| (cut, self.fit(start..cut).cost + self.fit(cut..end).cost));
                chosen[at] = costs.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(chosen[at], |(cut, _)| cut);
            }
            if chosen.iter().all(|cut| cuts.binary_search(cut).is_ok()) {
                break;
            }
        }
        chosen.windows(2).map(|ends| self.fit(ends[0]..ends[1])).collect()
    }

    /// The best of the cuts, with both ends: optimal partitioning, which drops the starts that can no longer win (PELT).
    fn choose(&self, cuts: &[usize]) -> Vec<usize> {
        // For each cut, the least cost of all that is before it, and the cut at which the last segment then starts.
        let mut best = vec![(0.0, 0)];
        let mut starts = vec![(0, 0.0)];
        for (end, cut) in cuts.iter().enumerate().skip(1) {
            for (start, cost) in &mut starts {
                *cost = best[*start].0 + self.fit(cuts[*start]..*cut).cost;
            }
            let (start, least) = starts.iter().copied().fold((0, f64::INFINITY), |a, b| if b.1 < a.1 { b } else { a });
            best.push((least + self.penalty, start));
            starts.retain(|(_, cost)| cost.is_infinite() || *cost <= least + 3.0 * self.penalty);
            starts.extend(least.is_finite().then_some((end, 0.0)));
        }
        let backwards = std::iter::successors(Some(cuts.len() - 1), |at| (*at > 0).then(|| best[*at].1));
        let mut chosen = Vec::from_iter(backwards.map(|at| cuts[at]));
        chosen.reverse();
        chosen
    }

    /// The places at which the means of the values on either side differ most, in windows of every size.
    pub fn likely_cuts(&self) -> Vec<usize> {
        let (length, mut cuts) = (self.totals.len() - 1, Vec::new());
        let sum = |start: usize, end: usize| self.totals[end][3] - self.totals[start][3];
        for width in (0..).map(|power| SHORTEST_LEVEL << power).take_while(|width| 2 * width <= length) {
            let least = (self.penalty * width as f64).sqrt();
            let rises = (width..=length - width).map(|at| (at, sum(at, at + width) - sum(at - width, at)));
            let large = Vec::from_iter(rises.filter(|(_, rise)| rise.abs() > least));
            for stretch in large.chunk_by(|a, b| a.0 + 1 == b.0 && a.1 * b.1 > 0.0 && b.0 % (4 * width) != 0) {
                cuts.extend(stretch.iter().max_by(|a, b| a.1.abs().total_cmp(&b.1.abs())).map(|(at, _)| *at));
            }
        }
        cuts
    }
}
