//! Decides when a case has had enough rounds. The decision depends on its arguments alone, and reads no clock.

use std::time::Duration;

use super::bisect::{Resolution, Shift};
use super::grid::{CaseSoFar, Column, Grid, Row};
use super::summary::median_half_width;
use super::{carry_over, comparison, decided, looks, slow_tail};
use crate::format::Comparison;

/// A goal is tested about this many times while the rounds double, since each test takes time in proportion to them.
const LOOKS_PER_DOUBLING: u32 = 50;
/// A shorter `max_time` asks for the fewest rounds, so it gets none to look into a doubt.
const SHORTEST_WITH_DOUBTS: Duration = Duration::from_secs(1);

/// A fixed number of rounds has `least` equal to `most`.
#[derive(Clone, Copy, Debug)]
pub struct StoppingRule {
    pub least: u32,
    pub most: u32,
    /// After this time, no round is added beyond `least`, unless carry-over or a slow tail is suspected.
    pub max_time: Duration,
    pub goal: Option<Goal>,
}

/// What ends a case before its time is up.
#[derive(Clone, Copy, Debug)]
pub enum Goal {
    /// Every interval of the main metric has at most this half-width, as a fraction.
    Precision(f64),
    /// Every check has passed or failed, or with none every verdict is clear.
    Decided {
        /// The rounds that the scenario asks for. A look may come before the rule's `least`, but not before these.
        earliest: u32,
        /// An upper bound on the gated comparisons of the whole run.
        gated: usize,
        /// A precision that must be reached too.
        precision: Option<f64>,
    },
    /// The two commits of a bisection's step are known to be the same or different.
    Resolved(Resolution),
}

impl StoppingRule {
    /// Whether to stop after `rounds` whole rounds, which took `elapsed`.
    pub fn is_met(&self, rounds: u32, elapsed: Duration, case: &CaseSoFar) -> bool {
        let is_suspect = || carry_over::is_suspected(case, rounds) || slow_tail::is_suspected(case, rounds);
        let is_in_doubt = || self.max_time >= SHORTEST_WITH_DOUBTS && is_suspect();
        let is_precise = |most| is_precise(case.grid(), most);
        let has_ended = || rounds >= self.least && (rounds >= self.most || elapsed >= self.max_time && !is_in_doubt());
        match self.goal {
            None => has_ended(),
            Some(Goal::Precision(most)) => has_ended() || rounds >= self.least && is_due(rounds) && is_precise(most),
            // A look has a smaller level than the end, so a case whose time is up at one takes another round.
            Some(Goal::Decided { earliest, gated, precision }) if looks::number(rounds).is_some() => {
                let is_decided = || decided::is_decided(case.grid(), rounds, gated) && precision.is_none_or(is_precise);
                rounds >= self.most || rounds >= earliest && is_decided() && !is_in_doubt()
            }
            Some(Goal::Resolved(Resolution { threshold, earliest })) if looks::number(rounds).is_some() => {
                let is_followed = |it: &Comparison| case.followed.is_empty() || case.followed.contains(&it.case);
                let followed = || decided::main_comparisons(case.grid()).filter(is_followed);
                let is_settled = || followed().all(|it| Shift::of(&it).is_settled(threshold));
                rounds >= self.most || rounds >= earliest && is_settled() && !is_in_doubt()
            }
            Some(Goal::Decided { .. } | Goal::Resolved(_)) => has_ended(),
        }
    }
}

/// Whether a case's samples are to be analysed again after this many rounds.
pub fn is_due(rounds: u32) -> bool {
    rounds.is_multiple_of(1 << (rounds / LOOKS_PER_DOUBLING).max(1).ilog2())
}

/// The widest interval of a change in the main metric of a running case, as fractions.
pub fn widest_interval(case: &CaseSoFar) -> Option<[f64; 2]> {
    let grid = case.grid();
    let intervals = decided::main_comparisons(grid).filter_map(|found| Some([found.low?, found.high?]));
    intervals.max_by(|a, b| (a[1] - a[0]).total_cmp(&(b[1] - b[0])))
}

fn is_precise(grid: &Grid, most: f64) -> bool {
    let mut rows = grid.rows.iter().filter(|row| !row.is_harness());
    rows.all(|row| row.own_columns().all(|column| has_precision(grid, row, column, most)))
}

/// Holds the interval that a report will show against `most`: that of the change from the baseline, or with no baseline
/// that of the median.
fn has_precision(grid: &Grid, row: &Row, column: &Column, most: f64) -> bool {
    let metric = row.main_metric();
    let Some(series) = column.measured(metric) else { return true };
    let is_baseline =
        || row.columns.iter().any(|other| row.baseline_of(other).is_some_and(|it| it.name == column.name));
    let reached = match row.baseline_of(column).and_then(|old| comparison::compare(grid, row, metric, old, column)) {
        Some(comparison) => comparison::half_width(&comparison),
        None if is_baseline() => return true,
        None => median_half_width(&series.values),
    };
    reached.is_some_and(|reached| reached <= most)
}
