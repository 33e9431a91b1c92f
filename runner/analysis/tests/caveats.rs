//! Comparisons that would mislead if they stood alone.

use super::{add, around, assert_close, compared, empty, max_regression, two};
use crate::analysis::analyze;
use crate::format::{Better, CheckStatus, Metric, Order, Record, SYSTEM_TIME, USER_TIME, Verdict, WALL_TIME};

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

#[test]
fn delta_points_the_way_of_change() {
    // Three quick rounds halve and three slow ones gain a tenth. The middle pairs have one of each, whose mean
    // difference is +4.75 and whose mean ratio is the root of 0.55.
    let (old, new) = ([1.0, 1.0, 1.0, 100.0, 100.0, 100.0], [0.5, 0.5, 0.5, 110.0, 110.0, 110.0]);
    let found = compared(Order::Interleaved, &old, &new);
    let ratio = 0.55_f64.sqrt();
    assert_close(found.change, ratio - 1.0);
    // At the level of the medians, 50.5 and 55.25, that ratio would be -15.9. No round gained more than 0.5.
    assert_close(found.delta, -0.5);
    assert_close(found.delta_high, (50.5 * 55.25_f64).sqrt() * (1.1_f64.sqrt() - 1.0 / 1.1_f64.sqrt()));
}

#[test]
fn a_geomean_whose_change_is_against_its_figures_says_so() {
    for (middle, is_noted) in [(19.0, true), (21.0, false)] {
        let mut record = empty();
        for case in ["a", "b"] {
            add(&mut record, case, WALL_TIME, &[1.0, 2.0, 20.0, 40.0, 50.0], &[1.1, 2.2, middle, 44.0, 55.0]);
        }
        let found = analyze(&record).geomeans.remove(1);
        assert_close(found.change, 0.1);
        assert_close(found.value, middle);
        assert_eq!(found.notes.iter().any(|note| note.contains("medians")), is_noted, "{found:?}");
    }
    let mut record = empty();
    for case in ["a", "b"] {
        add(&mut record, case, WALL_TIME, &[1.0, 2.0, 20.0, 40.0, 50.0], &[1.001, 2.002, 19.99, 40.04, 50.05]);
    }
    assert_eq!(analyze(&record).geomeans[1].notes, [""; 0], "+0.1% against -0.05% is noise");
}
