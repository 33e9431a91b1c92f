//! Places values along a chart, and marks round ones.

use plugin_common::cells::rounded;
use plugin_common::names::line;
use runner_sdk::figure;
use serde::Serialize;

/// The width of the box that paths are drawn in. The page stretches it to fit.
pub const WIDTH: f64 = 1000.0;
/// The share at each end that stays clear, so that no mark is cut.
const MARGIN: f64 = 0.03;
/// The characters of labels that fit a phone.
const ROOM: usize = 44;
const MOST_TICKS: usize = 7;

pub struct Axis {
    low: f64,
    high: f64,
    pub is_log: bool,
}

/// A label on an axis.
#[derive(Serialize)]
pub struct Tick {
    /// Its place.
    pub x: f64,
    /// The label.
    pub text: String,
}

impl Axis {
    /// It is logarithmic if it `may_bend` and spans more than a factor of ten.
    pub fn new(low: f64, high: f64, may_bend: bool) -> Self {
        Self { low, high, is_log: may_bend && low > 0.0 && high / 10.0 > low }
    }

    /// From 0 to 1. What lies outside is at the nearer end.
    pub fn share(&self, value: f64) -> f64 {
        // The difference of two halves cannot overflow.
        let bend = |value: f64| if self.is_log { value.max(self.low).ln() } else { value / 2.0 };
        let share = (bend(value) - bend(self.low)) / (bend(self.high) - bend(self.low));
        if share.is_finite() { MARGIN + share.clamp(0.0, 1.0) * (1.0 - 2.0 * MARGIN) } else { 0.5 }
    }

    pub fn percent(&self, value: f64) -> f64 {
        percent(self.share(value))
    }

    pub fn ticks(&self, unit: &str) -> Vec<Tick> {
        let mut marks = if self.is_log { self.powers(unit) } else { self.multiples(unit) };
        marks.retain(|(value, _)| (self.low..=self.high).contains(value));
        if marks.is_empty() {
            marks.push((self.low, line(&figure::quantity(self.low, unit))));
        }
        let longest = marks.iter().map(|(_, text)| text.chars().count()).max().unwrap_or(0);
        let every = marks.len().div_ceil((ROOM / (longest + 1)).clamp(2, MOST_TICKS));
        marks.into_iter().step_by(every).map(|(value, text)| Tick { x: self.percent(value), text }).collect()
    }

    fn multiples(&self, unit: &str) -> Vec<(f64, String)> {
        let (size, suffix) = figure::scale(self.low.abs().max(self.high.abs()), unit);
        let (low, high) = (self.low / size, self.high / size);
        let least = (high - low) / MOST_TICKS as f64;
        // Bytes and events come whole.
        let step = round_up(if size == 1.0 && matches!(unit, "B" | "count") && high - low >= 1.0 {
            least.max(1.0)
        } else {
            least
        });
        if !(1e-9..1e9).contains(&step) {
            return Vec::new();
        }
        let decimals = (-step.log10() - 1e-9).ceil().max(0.0) as usize;
        let multiples = (0..=MOST_TICKS).map(|at| ((low / step).ceil() + at as f64) * step + 0.0);
        multiples.map(|it| (it * size, line(&format!("{it:.decimals$}{}", suffix.concat())))).collect()
    }

    fn powers(&self, unit: &str) -> Vec<(f64, String)> {
        let (base, between): (f64, &[f64]) = match unit {
            "B" | "B/s" => (2.0, &[1.0]),
            _ if self.high / self.low < 100.0 => (10.0, &[1.0, 2.0, 5.0]),
            _ => (10.0, &[1.0]),
        };
        let exponents = self.low.log(base).floor() as i32..=self.high.log(base).ceil() as i32;
        let values = exponents.flat_map(|exponent| between.iter().map(move |factor| factor * base.powi(exponent)));
        values.filter(|value| value.is_normal()).map(|value| (value, rounded(value, unit, 1))).collect()
    }
}

/// A share as a percentage that is short to write.
pub fn percent(share: f64) -> f64 {
    (share * 1e4).round() / 100.0
}

/// The next of 1, 2, 5, 10, 20 and so on.
fn round_up(value: f64) -> f64 {
    let power = 10f64.powf(value.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power).find(|round| *round >= value).unwrap_or(10.0 * power)
}

/// An outline of bars that stand on `ground`. Each is its left and right as shares, and its height.
pub fn bars(bars: impl Iterator<Item = (f64, f64, f64)>, ground: f64) -> String {
    let tenths = |value: f64| (value * 10.0).round() / 10.0;
    let (mut path, mut end) = (String::new(), None);
    for (left, right, height) in bars {
        // However rare a value is, it leaves a mark.
        let (left, top) = (tenths(left * WIDTH), (ground - height.max(1.5)).round());
        if end != Some(left) {
            path += &format!("{}M{left} {ground}", end.map_or(String::new(), |_| format!("V{ground}")));
        }
        let right = tenths(right * WIDTH).max(left + 1.0);
        path += &format!("V{top}H{right}");
        end = Some(right);
    }
    path + &end.map_or(String::new(), |_| format!("V{ground}"))
}
