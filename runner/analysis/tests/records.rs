//! What is compared with what. The expected figures are worked out by hand from the values beside them.

use super::{add, around, assert_close, compared, empty, half_width, samples, two};
use crate::analysis::summary::median_half_width;
use crate::analysis::{analyze, median};
use crate::format::{Baseline, Case, Comparison, Method, Order, Record, SEC_PER_OP, Variant, Verdict, WALL_TIME};

fn pairs(comparisons: &[Comparison]) -> Vec<(&str, &str, Method)> {
    comparisons.iter().map(|found| (&*found.baseline, &*found.variant, found.method)).collect()
}

#[test]
fn the_smallest_record_is_summarised() {
    let json = r#"{"version": 1, "status": "complete", "samples": [{"case": "c", "variant": "old", "round": 0,
        "metrics": {"page-faults": 91, "wall-time": 0.0123}, "missing": {"cycles": "no counters"}}]}"#;
    let analysis = analyze(&serde_json::from_str::<Record>(json).unwrap());
    assert_eq!(analysis.cases[0].metrics, ["wall-time", "page-faults", "cycles"]);
    let [time, _, cycles] = &analysis.summaries[..] else { panic!("{analysis:?}") };
    assert_eq!((time.n, time.median, time.low), (1, Some(0.0123), None));
    assert_eq!((cycles.n, cycles.median, cycles.missing.as_deref()), (0, None, Some("no counters")));
    assert_eq!(analyze(&empty()), Default::default());
}

#[test]
fn a_steady_ratio_shows_through_any_drift() {
    let old = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0];
    let found = compared(Order::Interleaved, &old, &old.map(|value| value * 0.9));
    [found.change, found.low, found.high].into_iter().for_each(|figure| assert_close(figure, -0.1));
    assert_close(found.p, 2.0 / 64.0);
    // The 11th of the 21 averages of two differences is that of 0.1 and 1.6.
    assert_close(found.delta, -0.85);
    assert_close(found.delta_low, -3.2);
    assert_close(found.delta_high, -0.1);
    assert_eq!(found.verdict, Some(Verdict::Better));
}

#[test]
fn the_verdict_follows_the_metrics_direction() {
    let verdict = |metric| analyze(&two(Order::Interleaved, metric, &[1.0; 8], &[2.0; 8])).comparisons[0].verdict;
    assert_eq!([WALL_TIME, "rate", "unknown"].map(verdict), [Some(Verdict::Worse), Some(Verdict::Better), None]);
}

#[test]
fn a_rise_from_zero_has_a_delta_and_no_ratio() {
    for order in [Order::Interleaved, Order::Sequential] {
        let found = compared(order, &[0.0; 8], &[3.0; 8]);
        assert_eq!((found.delta, found.change, found.verdict), (Some(3.0), None, Some(Verdict::Worse)));
        assert_eq!(compared(order, &[3.0; 8], &[0.0; 8]).change, Some(-1.0));
        let same = compared(order, &[0.0; 8], &[0.0; 8]);
        assert_eq!((same.change, same.high, same.p), (Some(0.0), Some(0.0), Some(1.0)));
        // From -4 to -3 is a rise, of a quarter of the baseline's size.
        assert_eq!(compared(order, &[-4.0; 8], &[-3.0; 8]).change, Some(0.25));
    }
}

#[test]
fn a_difference_in_a_few_rounds_is_no_verdict() {
    let new = [vec![5.0; 94], vec![6.0; 6]].concat();
    let found = compared(Order::Interleaved, &[5.0; 100], &new);
    assert_close(found.p, 2.0 / 64.0);
    assert_eq!((found.change, found.verdict), (Some(0.0), Some(Verdict::Unclear)));
    assert_eq!(found.notes, ["the samples differ, but not in their typical value"]);
}

#[test]
fn only_rounds_that_both_sides_have_are_paired_and_each_once() {
    let mut record = two(Order::Interleaved, WALL_TIME, &[1.0, 10.0, 100.0, 7.0], &[2.0, 20.0, 200.0]);
    record.samples.remove(0);
    record.samples.extend(samples("case", "new", WALL_TIME, &[2.0, 20.0, 200.0]).into_iter().rev());
    let found = analyze(&record).comparisons.remove(0);
    assert_eq!((found.n, found.baseline_n), (2, 2));
    assert_close(found.change, 1.0);
    assert!(found.notes[0].contains("more than once"));
}

#[test]
fn unlisted_cases_share_one_baseline_and_listed_ones_keep_their_own() {
    let mut record = empty();
    for (case, variant) in [("a", "old"), ("a", "new"), ("b", "new"), ("b", "old"), ("c", "x"), ("c", "y")] {
        record.samples.extend(samples(case, variant, WALL_TIME, &[1.0]));
    }
    let variants = ["y", "x"].map(|name| Variant { name: name.into(), ..Variant::default() }).into();
    record.cases.push(Case { name: "c".into(), variants, ..Case::default() });
    let (listed, unlisted) = (("y", "x", Method::Paired), ("old", "new", Method::Paired));
    assert_eq!(pairs(&analyze(&record).comparisons), [listed, unlisted, unlisted]);
}

#[test]
fn steps_compare_neighbours() {
    let mut record = two(Order::Interleaved, WALL_TIME, &[1.0; 6], &[2.0; 6]);
    record.samples.extend(samples("case", "newest", WALL_TIME, &[3.0; 6]));
    let analysis = analyze(&record);
    assert_eq!(pairs(&analysis.steps), [("old", "new", Method::Paired), ("new", "newest", Method::Paired)]);
    assert_close(analysis.steps[1].change, 0.5);
    assert_close(analysis.comparisons[1].change, 2.0);
}

#[test]
fn a_baseline_run_takes_the_place_of_the_first_variant() {
    let mut record = two(Order::Interleaved, WALL_TIME, &[2.0; 6], &[6.0; 6]);
    let samples = two(Order::Interleaved, WALL_TIME, &[1.0; 9], &[4.0; 9]).samples;
    record.baseline = Some(Baseline { samples, ..Baseline::default() });
    let analysis = analyze(&record);
    assert_eq!(analysis.cases[0].variants, ["old@baseline", "old", "new@baseline", "new"]);
    let expected = [("old@baseline", "old", Method::Unpaired), ("new@baseline", "new", Method::Unpaired)];
    assert_eq!(pairs(&analysis.comparisons), expected);
    assert_eq!(analysis.comparisons.iter().map(|found| found.change.unwrap()).collect::<Vec<_>>(), [1.0, 0.5]);
    assert_eq!(pairs(&analysis.steps), [("old", "new", Method::Paired)]);
}

#[test]
fn the_geomean_leaves_out_a_harness_and_changes_over_shared_cases() {
    let mut record = empty();
    add(&mut record, "go", WALL_TIME, &[1.0], &[50.0]);
    add(&mut record, "go/Sort", SEC_PER_OP, &[1.0], &[1.0]);
    add(&mut record, "a", WALL_TIME, &[1.0], &[2.0]);
    add(&mut record, "b", WALL_TIME, &[4.0], &[32.0]);
    record.samples.extend(samples("c", "new", WALL_TIME, &[1.0]));
    record.cases.push(Case { name: "go/Sort".into(), parent: Some("go".into()), ..Case::default() });
    let analysis = analyze(&record);
    let [old, new] = &analysis.geomeans[..] else { panic!("{analysis:?}") };
    assert_close(old.value, 2.0);
    assert_close(new.value, 4.0);
    // The ratios are 2 and 8.
    assert_close(new.change, 3.0);
    assert!(old.notes.is_empty() && new.notes[0].contains("different cases"));
}

#[test]
fn half_widths_are_those_of_the_intervals() {
    // With six values an interval runs from the least to the greatest.
    let values = [1.0, 1.1, 1.2, 1.3, 1.4, 1.5];
    assert_close(half_width(&[1.0; 6], &values.map(|value| value + 1.0)), 0.25);
    assert_close(median_half_width(&values), 0.25 / 1.25);
    assert_eq!((half_width(&[1.0; 5], &values[..5]), median_half_width(&values[..5])), (None, None));
    assert_eq!((median(&[3.0, f64::NAN, 1.0]), median(&[])), (Some(2.0), None));
}

#[test]
fn a_hundred_thousand_samples_are_analysed_without_listing_their_pairs() {
    // Listing them would take 10 GB and more.
    let old = around(1.0, 50_000);
    let new: Vec<f64> = old.iter().rev().map(|value| value * 1.01).collect();
    for order in [Order::Interleaved, Order::Sequential] {
        let found = compared(order, &old, &new);
        assert!(0.0099 < found.low.unwrap() && found.high.unwrap() < 0.0101, "{found:?}");
    }
}

#[test]
fn cpu_time_is_shown_before_user_and_system_time() {
    let mut record = empty();
    for metric in [WALL_TIME, "user-time", "system-time", "max-rss", "cpu-time"] {
        record.metrics.insert(metric.into(), record.metrics[WALL_TIME].clone());
        add(&mut record, "case", metric, &[1.0], &[1.0]);
    }
    assert_eq!(analyze(&record).cases[0].metrics, [WALL_TIME, "cpu-time", "user-time", "system-time", "max-rss"]);
}
