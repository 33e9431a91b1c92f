//! Puts the variants of a histogram in the same few bins, and draws them as bars of text.

use runner_sdk::{Bucket, Map, PooledHistogram};

use crate::names::{Names, line, width};
use crate::table::{Align, Cell, GAP, Notes, Row, Table, Tone};
use crate::view::View;

/// The share at each end that may go into one bin, so that a few outliers do not squeeze the rest.
const TAIL: f64 = 0.02;
/// The bins of a histogram that is drawn as text.
const ROWS: usize = 12;

/// One histogram of one case.
pub struct Group<'a> {
    pub case: &'a str,
    pub name: &'a str,
    pub unit: &'a str,
    /// The variants that have a value in it, in their order.
    pub variants: Vec<&'a PooledHistogram>,
}

/// The values from `low` up to `high`. It never splits a bucket, so its counts are exact.
pub struct Bin {
    pub low: f64,
    pub high: f64,
    /// The share of each variant's values.
    pub shares: Vec<f64>,
}

pub fn groups<'a>(view: &View<'a>) -> Vec<Group<'a>> {
    let mut groups = Map::<Group>::new();
    for pooled in view.request.analysis.histograms.iter().filter(|it| total(it) > 0.0) {
        let (case, name, unit) = (&*pooled.case, &*pooled.name, &*pooled.histogram.unit);
        let group = groups.entry(format!("{case}\0{name}\0{unit}"));
        group.or_insert(Group { case, name, unit, variants: Vec::new() }).variants.push(pooled);
    }
    groups.into_values().collect()
}

impl Group<'_> {
    /// At most `most` bins, or 4. Their widths are even on the buckets' own scale, but for the two at the ends, which
    /// may hold the outer 2%, and for empty ones, which are joined.
    pub fn bins(&self, most: usize) -> Vec<Bin> {
        let ladder = Ladder::of(self);
        let (start, end) = self.body();
        let (first, last) = (ladder.rung(start).floor(), ladder.rung(end).ceil());
        let mut step = 1.0;
        while (last - first) / step > 16.0 * most.max(4) as f64 && step < f64::MAX / 4.0 {
            step *= 2.0;
        }
        for _ in 0..12 {
            let rungs = (first / step).floor() as i64..=(last / step).ceil() as i64;
            let bins = self.cut(rungs.take(16 * most.max(4) + 3).map(|at| ladder.value(at as f64 * step, step)));
            if bins.len() <= most.max(4) {
                return bins;
            }
            step *= 2.0;
        }
        self.cut([].into_iter())
    }

    /// A table for as many variants as fit side by side. All bars have one scale.
    pub fn tables(&self, view: &View, names: &Names, columns: usize) -> Vec<Table> {
        const SHARE: usize = GAP + "100.0% ".len();
        const BARS: std::ops::RangeInclusive<usize> = 10..=40;
        let bins = self.bins(ROWS);
        let labels = labels(&bins, self.unit);
        let room = columns.saturating_sub(labels.iter().map(|label| width(label)).max().unwrap_or(0));
        let headings: Vec<String> = self.variants.iter().map(|pooled| names.heading(&pooled.variant)).collect();
        let narrowest = headings.iter().map(|heading| GAP + width(heading)).fold(SHARE + BARS.start(), usize::max);
        let parts = headings.len().div_ceil((room / narrowest).max(1));
        let across = headings.len().div_ceil(parts);
        let length = (room / across).saturating_sub(SHARE).clamp(1, *BARS.end());
        let largest = bins.iter().flat_map(|bin| &bin.shares).copied().fold(0.0, f64::max);
        let of_case = if view.cases.len() > 1 { format!(" in {}", self.case) } else { String::new() };
        let title = line(&format!("{}{of_case}: histogram", self.name));

        let table = |(part, headings): (usize, &[String])| {
            let cell = |share: &f64| Cell { suffix: bar(share / largest, length), ..percent(*share) };
            let rows = bins.iter().zip(&labels).map(|(bin, label)| Row {
                label: label.clone(),
                cells: bin.shares[part * across..][..headings.len()].iter().map(cell).collect(),
            });
            let mut table = Table::new(title.clone(), headings.into(), rows.collect(), Notes::default());
            for column in &mut table.columns {
                column.align = Align::Left;
                column.width = SHARE - GAP - 1;
                column.suffix_width = (length + 1).max(width(&column.title).saturating_sub(column.width));
            }
            table.narrowed(columns)
        };
        headings.chunks(across).enumerate().map(table).collect()
    }

    fn buckets(&self) -> impl Iterator<Item = &Bucket> + Clone {
        self.variants.iter().flat_map(|pooled| &pooled.histogram.buckets)
    }

    /// Where all but the tails of every variant lie.
    fn body(&self) -> (f64, f64) {
        let past_tail = |pooled: &PooledHistogram, buckets: &mut dyn Iterator<Item = &Bucket>| {
            let mut left = TAIL * total(pooled);
            let mut past = buckets.skip_while(|bucket| {
                left -= bucket.count as f64;
                left >= 0.0
            });
            past.next().copied()
        };
        let starts = self.variants.iter().filter_map(|it| past_tail(it, &mut it.histogram.buckets.iter()));
        let ends = self.variants.iter().filter_map(|it| past_tail(it, &mut it.histogram.buckets.iter().rev()));
        (starts.map(|it| it.low).fold(f64::MAX, f64::min), ends.map(|it| it.high).fold(f64::MIN, f64::max))
    }

    /// The bins between those of the rising `edges` that split no bucket.
    fn cut(&self, edges: impl Iterator<Item = f64>) -> Vec<Bin> {
        let low = self.buckets().map(|bucket| bucket.low).fold(f64::MAX, f64::min);
        let high = self.buckets().map(|bucket| bucket.high).fold(f64::MIN, f64::max);
        let is_below = |a: f64, b: f64| a < b - 1e-9 * b.abs();
        let splits = |edge: f64| self.buckets().any(|it| is_below(it.low, edge) && is_below(edge, it.high));
        let inner = edges.filter(|edge| is_below(low, *edge) && is_below(*edge, high) && !splits(*edge));
        let edges: Vec<f64> = [low].into_iter().chain(inner).chain([high]).collect();
        let empty = |ends: &[f64]| Bin { low: ends[0], high: ends[1], shares: vec![0.0; self.variants.len()] };
        let mut bins: Vec<Bin> = edges.windows(2).map(empty).collect();
        for (variant, pooled) in self.variants.iter().enumerate() {
            let total = total(pooled);
            for bucket in &pooled.histogram.buckets {
                let at = bins.partition_point(|bin| !is_below(bucket.low, bin.low)).saturating_sub(1);
                bins[at].shares[variant] += bucket.count as f64 / total;
            }
        }
        bins.dedup_by(|next, kept| {
            let are_empty = next.shares.iter().chain(&kept.shares).all(|share| *share == 0.0);
            if are_empty {
                kept.high = next.high;
            }
            are_empty
        });
        bins
    }
}

/// The edges that a histogram's buckets may have, numbered.
enum Ladder {
    Linear {
        origin: f64,
        width: f64,
    },
    /// Each doubling from `origin` has 16 even steps, as a `latency` probe's buckets do.
    Doubling {
        origin: f64,
    },
}

impl Ladder {
    const STEPS: f64 = 16.0;

    fn of(group: &Group) -> Self {
        let least = |values: &mut dyn Iterator<Item = f64>| values.filter(|it| *it > 0.0).reduce(f64::min);
        let width = least(&mut group.buckets().map(|it| it.high - it.low)).unwrap_or(1.0);
        let origin = group.buckets().map(|it| it.low).fold(f64::MAX, f64::min);
        // A linear histogram's first and last buckets may be open, and so wider.
        let even = group.buckets().filter(|it| it.high - it.low < 1.001 * width).map(|it| it.low);
        let is_even = even.clone().count() == group.buckets().count();
        let (first, last) = (even.clone().fold(f64::MAX, f64::min), even.fold(f64::MIN, f64::max));
        if is_even || origin < 0.0 || last > 2.0 * first.max(width) {
            return Self::Linear { origin: first, width };
        }
        // Such buckets are a power of two wide, in whatever unit they were counted.
        Self::Doubling { origin: width }
    }

    fn rung(&self, value: f64) -> f64 {
        let rung = match *self {
            Self::Linear { origin, width } => (value - origin) / width,
            Self::Doubling { origin } => {
                let ratio = (value / origin).max(1.0);
                let doublings = ratio.log2().floor();
                Self::STEPS * (doublings + ratio / doublings.exp2() - 1.0)
            }
        };
        // Seconds are inexact, and a hair past a rung must not count as the next.
        (rung * 1e6).round() / 1e6
    }

    /// The edge at or near a rung, where only every `step`th is used.
    fn value(&self, rung: f64, step: f64) -> f64 {
        match *self {
            Self::Linear { origin, width } => origin + rung * width,
            Self::Doubling { origin } => {
                let doublings = (rung / Self::STEPS).floor();
                let part = rung / Self::STEPS - doublings;
                // Even ratios keep a smooth distribution from looking jagged, where the buckets are fine enough.
                let factor = if step < 4.0 { 1.0 + part } else { (part.exp2() * Self::STEPS).round() / Self::STEPS };
                origin * doublings.exp2() * factor
            }
        }
    }
}

fn total(pooled: &PooledHistogram) -> f64 {
    pooled.histogram.buckets.iter().map(|bucket| bucket.count as f64).sum()
}

/// `1.02 µs … 1.28 µs`, aligned, with as many digits as tell the ends apart.
fn labels(bins: &[Bin], unit: &str) -> Vec<String> {
    let ends = |digits| -> Vec<[String; 2]> {
        bins.iter().map(|bin| [bin.low, bin.high].map(|end| crate::cells::rounded(end, unit, digits))).collect()
    };
    let ends = (3..12).map(ends).find(|all| all.iter().all(|[low, high]| low != high)).unwrap_or_else(|| ends(3));
    let widest = |side: usize| ends.iter().map(|pair| width(&pair[side])).max().unwrap_or(0);
    let pad = |text: &str, columns: usize| " ".repeat(columns - width(text)) + text;
    ends.iter().map(|[low, high]| format!("{} … {}", pad(low, widest(0)), pad(high, widest(1)))).collect()
}

fn percent(share: f64) -> Cell {
    match 100.0 * share {
        0.0 => Cell::default(),
        ..0.05 => Cell::new("<0.1%", Tone::Quiet),
        percent => Cell::new(format!("{percent:.1}%"), Tone::Plain),
    }
}

/// A space and a bar, to an eighth of a column.
fn bar(share: f64, columns: usize) -> String {
    const PARTS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    match (share * 8.0 * columns as f64).round() as usize {
        0 => String::new(),
        eighths => format!(" {}{}", "█".repeat(eighths / 8), PARTS[eighths % 8]),
    }
}
