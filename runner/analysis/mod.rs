//! The statistics of a record, with no I/O. `docs/statistics.md` outlines them, and each module gives its own method.
//!
//! A record may come from anywhere, so nothing here panics or yields NaN or infinity, whatever its numbers.

pub mod bisect;
mod carry_over;
mod caveats;
mod checks;
mod comparison;
mod decided;
mod design;
mod estimate;
pub mod explanation;
mod failures;
mod gates;
mod geomean;
mod globs;
mod grid;
mod hints;
mod histograms;
pub mod history;
mod hosts;
mod lockstep;
mod looks;
mod main_metric;
mod math;
mod mean;
mod metrics;
mod mismatch;
mod mixing;
mod moments;
mod noise;
mod notable;
mod paired;
mod pairwise;
mod percentile;
mod profiles;
mod rank_sum;
mod sequence;
mod series;
mod signed_rank;
mod simulated;
mod slow_tail;
mod stopping;
mod summary;
#[cfg(test)]
mod tests;
mod unpaired;
mod validate;
mod warnings;
mod words;

pub use carry_over::{carry_over, record_carry_over};
pub use caveats::can_withhold;
pub use design::{method, rounds_needed};
pub use failures::LEFT_OUT;
pub use grid::CaseSoFar;
pub use lockstep::warning as lockstep_unfit;
pub use looks::AT_THE_END;
pub use main_metric::{set_main_metric, validate_main_metrics};
pub use math::median;
pub use mismatch::facts as host_facts;
pub use mixing::{Mix, RoundKind};
pub use moments::Moments;
pub use percentile::samples_needed;
pub use profiles::compare_profiles;
pub use simulated::repeats;
pub use stopping::{Goal, StoppingRule, is_due, widest_interval};
pub use validate::{PLENTY, check_validator, validate_checks};
pub use words::some_of;

use rayon::prelude::*;

use crate::format::{Analysis, Record, Shard, Status};
use caveats::Caveats;
use gates::Gated;
use grid::{Grid, Row};

/// The significance level of every test. Every interval has the confidence `1 - ALPHA`.
const ALPHA: f64 = 0.05;
const ROWS_WORTH_A_THREAD: usize = 50;
/// The threads' results are joined after so many rows, so that the next batch can use their memory.
const ROWS_IN_A_BATCH: usize = 1000;
/// A bound on the room reserved for results, since variants with metrics of their own leave most cells empty.
const MOST_RESERVED: usize = 100_000;

/// Everything that reports and checks know of a record beyond its samples.
pub fn analyze(record: &Record) -> Analysis {
    let grid = Grid::new(record);
    let mut analysis = Analysis::default();
    let parts = |batch: &[Row]| -> Vec<_> {
        batch.par_chunks(ROWS_WORTH_A_THREAD).map(|rows| analyze_rows(&grid, rows)).collect()
    };
    for mut part in grid.rows.chunks(ROWS_IN_A_BATCH).flat_map(parts) {
        analysis.cases.append(&mut part.cases);
        analysis.summaries.append(&mut part.summaries);
        analysis.comparisons.append(&mut part.comparisons);
        analysis.steps.append(&mut part.steps);
        analysis.histograms.append(&mut part.histograms);
    }
    let gated = Gated::new(&grid);
    let hosts = hosts::Hosts::new(record);
    analysis.agreements = hosts.agreements(&grid, &gated, &analysis.comparisons);
    let warnings = warnings::collect(&grid, &analysis, &gated, &hosts);
    let between_runs = sequence::warnings(&grid);
    let caveats = Caveats::new(&grid, record.warnings.iter().chain(&warnings.scoped).chain(&between_runs));
    let caveats = caveats.with_agreements(&analysis.agreements);
    caveats.apply(&mut analysis);
    // A change that is withheld is no regression, so these come after the other caveats.
    notable::mark(&grid, &mut analysis.comparisons);
    let carried = carry_over::behind_notable(&grid, &gated, &analysis.comparisons);
    Caveats::new(&grid, &carried).apply(&mut analysis);
    let ungated = notable::ungated(&analysis.comparisons, &gated);
    Caveats::new(&grid, &ungated).apply(&mut analysis);
    analysis.warnings = [warnings.shown, carried, ungated].concat();
    analysis.explanations = explanation::all(&grid, &analysis.comparisons);
    analysis.hints = hints::collect(&grid, &analysis.comparisons);
    analysis.hints.extend(sequence::hint(record));
    analysis.ordered = sequence::is_ordered(record);
    // The cases of a bisection are different pairs of commits, whose changes do not average.
    if record.bisect.is_none() {
        analysis.geomeans = geomean::geomeans(&analysis);
    }
    if let Some(Shard { index, count, .. }) = &record.shard {
        let why = format!("this is shard {index} of {count}, and `runner merge` applies them to all");
        analysis.checks_error = (!record.scenario.checks.is_empty()).then_some(why);
        return analysis;
    }
    analysis.checks = checks::evaluate(&grid, &gated.gates, &caveats);
    if record.status == Status::Complete {
        analysis.checks_error = validate::validate(&grid, &record.scenario.checks).err().map(|problem| problem.message);
    }
    analysis
}

fn analyze_rows(grid: &Grid, rows: &[Row]) -> Analysis {
    let mut analysis = Analysis::default();
    let cells = |skipped: usize| -> usize {
        rows.iter().map(|row| row.metrics.len() * row.columns.len().saturating_sub(skipped)).sum()
    };
    analysis.summaries.reserve(cells(0).min(MOST_RESERVED));
    analysis.comparisons.reserve(cells(1).min(MOST_RESERVED));
    analysis.steps.reserve(cells(1).min(MOST_RESERVED));
    for row in rows {
        analysis.cases.push(row.layout());
        analysis.histograms.extend(row.columns.iter().flat_map(|column| histograms::pool(row, column)));
        for metric in &row.metrics {
            add_metric(grid, row, metric, &mut analysis);
        }
    }
    analysis
}

fn add_metric(grid: &Grid, row: &Row, metric: &str, analysis: &mut Analysis) {
    let mut previous = None;
    for column in &row.columns {
        analysis.summaries.extend(summary::summarize(grid, row, column, metric));
        if column.earlier {
            continue;
        }
        let against = |other| comparison::compare(grid, row, metric, other, column);
        let comparison = row.baseline_of(column).and_then(against);
        let step = match previous.replace(column) {
            Some(previous) if row.baseline_of(column).is_some_and(|baseline| std::ptr::eq(baseline, previous)) => {
                comparison.clone()
            }
            previous => previous.and_then(against),
        };
        analysis.comparisons.extend(comparison);
        analysis.steps.extend(step);
    }
}
