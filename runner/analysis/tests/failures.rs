//! What samples that failed or timed out do to medians, verdicts and checks.

use super::{around, max_regression, two};
use crate::analysis::analyze;
use crate::format::CheckStatus::{Fail, Inconclusive};
use crate::format::Verdict::{Better, Unclear, Worse};
use crate::format::{Order, Record, WALL_TIME};

/// Has each variant lose its first so many samples.
fn losing(mut record: Record, [old, new]: [u32; 2]) -> Record {
    for sample in record.samples.iter_mut().filter(|it| it.round < if it.variant == "old" { old } else { new }) {
        sample.failure = Some("it timed out".to_owned());
        sample.missing.extend(sample.metrics.drain(..).map(|(name, _)| (name, "it timed out".to_owned())));
    }
    record
}

#[test]
fn only_a_result_against_the_side_that_lost_samples_stands() {
    for (factor, lost, verdict, status) in [
        (0.5, [0, 1], Unclear, Inconclusive),
        (1.0, [0, 1], Unclear, Inconclusive),
        (2.0, [0, 1], Worse, Fail),
        (0.5, [0, 11], Unclear, Fail),
        (0.5, [1, 0], Better, Inconclusive),
        (2.0, [1, 0], Unclear, Inconclusive),
        (2.0, [1, 11], Unclear, Inconclusive),
        (1.0, [0, 18], Unclear, Fail),
    ] {
        let mut record = losing(two(Order::Interleaved, WALL_TIME, &around(1.0, 20), &around(factor, 20)), lost);
        record.scenario.checks = vec![max_regression(0.05)];
        let analysis = analyze(&record);
        let found = (analysis.comparisons[0].verdict, analysis.checks[0].status, analysis.checks_error);
        assert_eq!(found, (Some(verdict), status, None), "{factor} {lost:?}");
    }
}

#[test]
fn a_median_ranks_lost_samples_as_the_worst() {
    let values = [9.0, 9.0, 1.0, 2.0, 3.0];
    for (metric, lost, median) in
        [(WALL_TIME, 2, Some(3.0)), ("rate", 2, Some(1.0)), (WALL_TIME, 3, None), ("rate", 3, None)]
    {
        let analysis = analyze(&losing(two(Order::Interleaved, metric, &values, &values), [0, lost]));
        assert_eq!(analysis.summaries[1].median, median, "{metric} {lost}");
    }
}
