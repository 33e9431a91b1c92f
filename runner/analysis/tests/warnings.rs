//! Each warning appears when its cause is plain, and stays away from a lesser form of it.

use super::{add, around, empty, samples, two};
use crate::analysis::analyze;
use crate::format::{Baseline, Host, Input, Order, Record, WALL_TIME, Warning};

fn with_new(new: &[f64]) -> Record {
    two(Order::Interleaved, WALL_TIME, &around(1.0, new.len()), new)
}

fn spiked(n: usize, at: usize, value: f64) -> Record {
    let mut values = around(1.0, n);
    values[at] = value;
    with_new(&values)
}

#[track_caller]
fn only(record: &Record, kind: &str, message: &str, advice: &str) -> Warning {
    let [warning] = <[Warning; 1]>::try_from(analyze(record).warnings).unwrap();
    assert!(warning.kind.to_string() == kind && warning.message.contains(message), "{warning:?}");
    assert!(warning.advice.as_ref().unwrap().contains(advice), "{warning:?}");
    warning
}

#[track_caller]
fn quiet(record: &Record) {
    assert_eq!(analyze(record).warnings, []);
}

#[test]
fn few_samples_fold_into_one_warning_with_the_right_tools_option() {
    quiet(&with_new(&around(1.0, 6)));
    let mut record = empty();
    for case in ["a", "b", "c"] {
        add(&mut record, case, WALL_TIME, &[1.0; 5], &[1.0; 5]);
    }
    let warning =
        only(&record, "few-samples", "`a` (old) has 5 samples, too few for an interval; likewise 5 more", "--rounds 6");
    assert_eq!((warning.case, warning.metric.as_deref()), (None, Some(WALL_TIME)));
    record.inputs.push(Input { format: crate::format::InputFormat::Gobench, ..Input::default() });
    only(&record, "few-samples", "5 samples", "go test -count 6");
}

#[test]
fn outliers_matter_by_their_weight() {
    quiet(&spiked(10, 4, 2.5));
    quiet(&spiked(500, 4, 20.0));
    let warning = only(&spiked(10, 4, 20.0), "outliers", "1 outlier in 10 samples, of up to 20.0 times", "doctor");
    assert_eq!((warning.case.as_deref(), warning.variant.as_deref()), (Some("case"), Some("new")));
}

#[test]
fn a_slow_first_run_is_advised_by_the_warmup_in_use() {
    quiet(&spiked(10, 0, 1.5));
    let mut record = spiked(10, 0, 20.0);
    record.run.warmup = Some(0);
    only(&record, "slow-first-run", "20.0 times the median", "set `run.warmup`");
    record.run.warmup = Some(1);
    only(&record, "slow-first-run", "20.0 times the median", "raise `run.warmup`");
}

#[test]
fn drift_warns_sooner_where_it_does_not_cancel() {
    let rising = |step: f64| (0..12).map(|round| 1.0 + step * f64::from(round)).collect::<Vec<_>>();
    let mut record = with_new(&rising(0.04));
    quiet(&record);
    // The medians of the first and last four are 1.06 and 1.38.
    (record.run.order, record.inputs) = (Order::Sequential, vec![Input::default(); 2]);
    only(&record, "drift", "wall-time rose by 30.2%", "interleaved");
    only(&with_new(&rising(0.2)), "drift", "rose by", "cancel");
}

#[test]
fn a_long_series_is_held_to_less_drift() {
    let rising = |by: f64, n: u32| with_new(&Vec::from_iter((0..n).map(|at| 1.0 + by * f64::from(at) / f64::from(n))));
    quiet(&rising(0.1, 1000));
    quiet(&rising(0.05, 50_000));
    // The thirds' medians are at 1/6 and 5/6 of the way.
    only(&rising(0.1, 50_000), "drift", "rose by 6.56%", "cancel");
}

#[test]
fn a_sequential_run_warns_only_if_it_compares() {
    only(&two(Order::Sequential, WALL_TIME, &[1.0; 6], &[1.0; 6]), "sequential", "one after the other", "order");
    quiet(&two(Order::Sequential, WALL_TIME, &[1.0; 6], &[]));
}

#[test]
fn precision_is_that_of_the_change_or_of_a_lone_median() {
    let values = [1.0, 1.2, 0.9, 1.1, 0.8, 1.0];
    for mut record in
        [two(Order::Interleaved, WALL_TIME, &[1.0; 6], &values), two(Order::Interleaved, WALL_TIME, &values, &[])]
    {
        record.run.precision = Some(0.21);
        quiet(&record);
        record.run.precision = Some(0.01);
        only(&record, "precision", "±20%, not the ±1%", "max-time");
    }
}

#[test]
fn a_baseline_from_another_host_or_with_other_cases_warns() {
    let mut record = with_new(&[1.0; 6]);
    record.host = Host { name: Some("a".into()), kernel: Some("6.1".into()), cpu_count: Some(2), ..Host::default() };
    let host = Host { name: Some("b".into()), load: Some(3.0), cpu_count: None, ..record.host.clone() };
    let baseline = Baseline { host, samples: record.samples.clone(), ..Baseline::default() };
    record.baseline = Some(baseline.clone());
    quiet(&record);

    record.baseline.as_mut().unwrap().host.kernel = Some("6.8".into());
    only(&record, "hosts-differ", "kernel `6.8` against `6.1`", "one");

    record.baseline = Some(baseline);
    record.baseline.as_mut().unwrap().samples.extend(samples("gone", "old", WALL_TIME, &[1.0; 6]));
    record.samples.extend(samples("case", "added", WALL_TIME, &[1.0; 6]));
    only(&record, "one-sided", "the baseline lacks 1 variant (`added`); this run lacks 1 case (`gone`)", "same name");
}
