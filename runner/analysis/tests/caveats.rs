//! Comparisons that would mislead if they stood alone.

use super::{around, assert_close, compared, max_regression, two};
use crate::analysis::analyze;
use crate::format::{Better, CheckStatus, Metric, Order, Record, SYSTEM_TIME, USER_TIME, Verdict};

/// In milliseconds, on a host whose tick is 4 ms.
fn cpu_times(metric: &str, old: &[f64], new: &[f64]) -> Record {
    let seconds = |values: &[f64]| Vec::from_iter(values.iter().map(|value| value / 1e3));
    let mut record = two(Order::Interleaved, metric, &seconds(old), &seconds(new));
    record
        .metrics
        .insert(metric.to_owned(), Metric { unit: "s".to_owned(), better: Some(Better::Lower), exact: false });
    record.host.tick = Some(0.004);
    record
}

#[test]
fn a_split_of_few_ticks_is_no_finding() {
    // A process of 7 ms has no user time, half or all, by where its two ticks fell.
    let new = [0.0, 0.0, 0.0, 0.0, 0.0, 3.5, 3.5, 7.0, 7.0].repeat(20);
    for metric in [USER_TIME, SYSTEM_TIME] {
        let mut record = cpu_times(metric, &around(0.9, new.len()), &new);
        record.scenario.checks.push(max_regression(0.05));
        record.scenario.checks[0].metric = Some(metric.to_owned());
        let analysis = analyze(&record);
        let found = &analysis.comparisons[0];
        assert_eq!((found.change, found.delta, found.p, found.verdict), (None, None, None, Some(Verdict::Unclear)));
        assert!(found.notes[0].contains("ticks of 4 ms"), "{found:?}");
        assert_eq!(analysis.checks[0].status, CheckStatus::Inconclusive);
        assert!(analysis.checks[0].reason.contains("task-clock"), "{:?}", analysis.checks);
    }
}

#[test]
fn a_split_counts_where_ticks_cannot_explain_it() {
    let found = |old: f64, new: f64| analyze(&cpu_times(USER_TIME, &[old; 8], &[new; 8])).comparisons.remove(0);
    assert_close(found(25.0, 26.0).change, 0.04);
    assert_close(found(10.0, 30.0).change, 2.0);
    let from_little = found(0.7, 50.0);
    assert_eq!((from_little.change, from_little.verdict), (None, Some(Verdict::Worse)));
    assert_close(from_little.delta, 0.0493);

    let mut of_unknown_host = cpu_times(USER_TIME, &[25.0; 8], &[26.0; 8]);
    of_unknown_host.host.tick = None;
    assert!(analyze(&of_unknown_host).comparisons[0].notes[0].contains("ticks of 10 ms"));
}

#[test]
fn a_change_that_the_medians_contradict_says_so() {
    // Every round but the middle one is a tenth slower, and the medians are both in that one.
    let old = [10.0, 11.0, 12.0, 13.0, 14.0, 50.0, 90.0, 91.0, 92.0, 93.0, 94.0];
    for (middle, is_noted) in [(49.0, true), (50.0, true), (50.5, true), (54.0, false), (80.0, true)] {
        let mut new = old.map(|value| value * 1.1);
        new[5] = middle;
        let found = compared(Order::Interleaved, &old, &new);
        assert_close(found.change, 0.1);
        assert_eq!(found.notes.iter().any(|note| note.contains("medians")), is_noted, "{middle}: {found:?}");
    }
}
