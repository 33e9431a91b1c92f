//! Order statistics of pairwise sums, which are too many to list for a large sample.

use std::ops::Range;

/// Up to this many sums, listing them is quicker than searching.
const MOST_LISTED: u64 = 4096;
const SMALLEST_SAMPLE: u64 = 128;

/// Every sum of one value from each of two sorted, finite lists.
pub struct PairwiseSums<'a> {
    left: &'a [f64],
    right: &'a [f64],
    /// The two lists are one, and each pair counts once.
    triangle: bool,
    listed: Option<Vec<f64>>,
}

impl<'a> PairwiseSums<'a> {
    pub fn across(left: &'a [f64], right: &'a [f64]) -> Self {
        Self::new(left, right, false)
    }

    /// The sums of every two values of one list, and of each value with itself.
    pub fn within(values: &'a [f64]) -> Self {
        Self::new(values, values, true)
    }

    fn new(left: &'a [f64], right: &'a [f64], triangle: bool) -> Self {
        let mut sums = Self { left, right, triangle, listed: None };
        if sums.count() <= MOST_LISTED {
            let mut listed = Vec::with_capacity(sums.count() as usize);
            for (index, value) in left.iter().enumerate() {
                listed.extend(right[sums.first_partner(index)..].iter().map(|other| value + other));
            }
            sums.listed = Some(listed);
        }
        sums
    }

    fn count(&self) -> u64 {
        let (left, right) = (self.left.len() as u64, self.right.len() as u64);
        if self.triangle { left * (left + 1) / 2 } else { left * right }
    }

    fn first_partner(&self, index: usize) -> usize {
        if self.triangle { index } else { 0 }
    }

    pub fn median(&mut self) -> Option<f64> {
        let (lower, upper) = self.ends(self.count().div_ceil(2))?;
        Some(lower.midpoint(upper))
    }

    /// The sums that have this rank from the bottom and from the top. Ranks start at 1.
    pub fn ends(&mut self, rank: u64) -> Option<(f64, f64)> {
        let count = self.count();
        (1..=count).contains(&rank).then(|| (self.select(rank), self.select(count + 1 - rank)))
    }

    fn select(&mut self, rank: u64) -> f64 {
        match &mut self.listed {
            // Counts such as those of allocations are mostly constant.
            _ if [self.left, self.right].iter().all(|side| side.first() == side.last()) => self.left[0] + self.right[0],
            Some(listed) => nth(listed, rank - 1),
            None => self.search(rank - 1),
        }
    }

    /// Finds the sum that has `before` others before it, by Floyd and Rivest's method: a sample of the candidates gives a
    /// pivot on each side of it, and those rule most of them out. Chance decides how long that takes, and not the result.
    fn search(&self, mut before: u64) -> f64 {
        let mut random = fastrand::Rng::with_seed(0);
        let row = |(index, value): (usize, &f64)| Row {
            value: *value,
            partners: self.first_partner(index)..self.right.len(),
        };
        let mut rows: Vec<Row> = self.left.iter().enumerate().map(row).collect();
        // A larger sample saves passes over the rows, so it may cost as much as one.
        let size = (rows.len() as u64).clamp(SMALLEST_SAMPLE, MOST_LISTED);
        loop {
            let count: u64 = rows.iter().map(|row| row.partners.len() as u64).sum();
            let stride = count.div_ceil(size);
            let mut sample = self.sample(&rows, stride, &mut random);
            if stride == 1 {
                return nth(&mut sample, before);
            }
            // The margin is about two standard deviations of the place.
            let (place, margin) = (before / stride, (2 * before.min(count - before) / stride).isqrt() + 1);
            let last = sample.len() as u64 - 1;
            for (place, is_above) in [(place + margin, true), (place.saturating_sub(margin), false)] {
                let pivot = nth(&mut sample, place.min(last));
                let mut narrow = |is_above| self.narrow(&mut rows, &mut before, pivot, is_above);
                if !narrow(is_above) && !narrow(!is_above) {
                    return pivot;
                }
            }
        }
    }

    /// If the pivot is above the wanted sum, or else below it, rules out the candidates from the pivot on and tells so.
    fn narrow(&self, rows: &mut Vec<Row>, before: &mut u64, pivot: f64, is_above: bool) -> bool {
        let cuts = if is_above { self.cuts(rows, |sum| sum < pivot) } else { self.cuts(rows, |sum| sum <= pivot) };
        let passed: u64 = rows.iter().zip(&cuts).map(|(row, cut)| (cut - row.partners.start) as u64).sum();
        if (*before < passed) != is_above {
            return false;
        }
        if is_above {
            rows.iter_mut().zip(cuts).for_each(|(row, cut)| row.partners.end = cut);
        } else {
            *before -= passed;
            rows.iter_mut().zip(cuts).for_each(|(row, cut)| row.partners.start = cut);
        }
        rows.retain(|row| !row.partners.is_empty());
        true
    }

    /// One sum at random from each run of `stride` candidates.
    fn sample(&self, rows: &[Row], stride: u64, random: &mut fastrand::Rng) -> Vec<f64> {
        let (mut sample, mut passed, mut next) = (Vec::new(), 0, random.u64(..stride));
        for Row { value, partners } in rows {
            while next < passed + partners.len() as u64 {
                sample.push(value + self.right[partners.start + (next - passed) as usize]);
                next = sample.len() as u64 * stride + random.u64(..stride);
            }
            passed += partners.len() as u64;
        }
        sample
    }

    /// For each row, its first partner whose sum is not low. Rounding never reverses the order of sums, so the boundary
    /// moves one way.
    fn cuts(&self, rows: &[Row], is_low: impl Fn(f64) -> bool) -> Vec<usize> {
        let mut end = self.right.len();
        let cut = |Row { value, partners }: &Row| {
            end = end.min(partners.end);
            while end > partners.start && !is_low(value + self.right[end - 1]) {
                end -= 1;
            }
            end.max(partners.start)
        };
        rows.iter().map(cut).collect()
    }
}

/// A value of the left list, and the places in the right one whose sums with it are still candidates.
struct Row {
    value: f64,
    partners: Range<usize>,
}

fn nth(values: &mut [f64], before: u64) -> f64 {
    *values.select_nth_unstable_by(before as usize, f64::total_cmp).1
}
