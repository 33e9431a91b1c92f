//! Decides when a case has had enough rounds. The decision depends on its arguments alone, and reads no clock.

use std::time::Duration;

use super::grid::{CaseSoFar, Column, Grid, Row};
use super::summary::median_half_width;
use super::{carry_over, comparison, slow_tail};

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
}

impl StoppingRule {
    /// Whether to stop after `rounds` whole rounds, which took `elapsed`.
    pub fn is_met(&self, rounds: u32, elapsed: Duration, case: CaseSoFar) -> bool {
        let is_look = rounds.is_multiple_of(1 << (rounds / LOOKS_PER_DOUBLING).max(1).ilog2());
        let has_reached = |goal: Goal| is_look && goal.is_reached(&case.grid());
        let is_suspect = || carry_over::is_suspected(case, rounds) || slow_tail::is_suspected(case, rounds);
        let is_in_doubt = || self.max_time >= SHORTEST_WITH_DOUBTS && is_suspect();
        let is_out_of_time = || elapsed >= self.max_time && !is_in_doubt();
        rounds >= self.least && (rounds >= self.most || is_out_of_time() || self.goal.is_some_and(has_reached))
    }
}

impl Goal {
    fn is_reached(self, grid: &Grid) -> bool {
        let mut rows = grid.rows.iter().filter(|row| !row.is_harness());
        match self {
            Self::Precision(most) => {
                rows.all(|row| row.own_columns().all(|column| is_precise(grid, row, column, most)))
            }
        }
    }
}

/// Holds the interval that a report will show against `most`: that of the change from the baseline, or with no baseline
/// that of the median.
fn is_precise(grid: &Grid, row: &Row, column: &Column, most: f64) -> bool {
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
