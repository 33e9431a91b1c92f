//! Checks of the mean and of percentiles: known answers, and seeded simulations of their coverage and false alarms.

use super::machine::{Machine, Noise, rate};
use super::{around, assert_close, max_regression, two};
use crate::analysis::{ALPHA, analyze, math, mean, percentile, samples_needed};
use crate::format::{Check, CheckResult, CheckStatus, Order, Statistic, WALL_TIME};

const P90: Statistic = Statistic::Percentile(90.0);

fn checked(order: Order, check: Check, old: &[f64], new: &[f64]) -> CheckResult {
    let mut record = two(order, WALL_TIME, old, new);
    record.scenario.checks = vec![check];
    analyze(&record).checks.pop().unwrap()
}

#[test]
fn names_of_statistics_are_read_strictly() {
    for name in ["median", "mean", "p90", "p99.9", "p0.1"] {
        assert_eq!(Statistic::from(name.to_owned()).to_string(), name);
    }
    for name in ["p0", "p100", "p", "p-5", "p1e1", "pNaN", "90", "P90", "average"] {
        assert_eq!(Statistic::from(name.to_owned()), Statistic::Unknown, "{name}");
    }
}

#[test]
fn the_mean_has_students_interval() {
    // The differences are 1 to 6: their mean is 3.5, its variance 3.5 / 6, and the tables give t = 2.5706 for 5 degrees.
    let found = mean::difference(&[10.0; 6], &[11.0, 12.0, 13.0, 14.0, 15.0, 16.0], true, 0.03125, ALPHA);
    assert_close(found.change.value, 0.35);
    assert!((found.delta.high.unwrap() - (3.5 + 2.5706 * (3.5_f64 / 6.0).sqrt())).abs() < 1e-3, "{found:?}");
    assert_eq!((found.p, found.significant), (Some(0.03125), true));
}

#[test]
fn a_percentiles_interval_ends_at_the_samples_that_the_binomial_tables_give() {
    // Of 100 samples, the 84th and the 96th enclose the 90th percentile, with under 2.5% beyond each.
    let found = percentile::difference(&[0.0; 100], &Vec::from_iter((1..=100).map(f64::from)), false, 90.0, ALPHA);
    assert_close(found.delta.value, 90.1);
    assert_close(found.delta.low, 84.0);
    assert_close(found.delta.high, 96.0);
}

#[test]
fn a_percentile_of_too_few_samples_is_inconclusive_and_enough_of_them_can_fail() {
    assert_eq!(
        [(50.0, 1), (90.0, 1), (10.0, 1), (90.0, 6), (99.0, 1)].map(|(p, gated)| samples_needed(p, gated)),
        [6, 36, 36, 53, 368]
    );
    for order in [Order::Interleaved, Order::Sequential] {
        let check =
            |n, factor| checked(order, Check { of: P90, ..max_regression(0.1) }, &around(1.0, n), &around(factor, n));
        let short = check(35, 2.0);
        assert_eq!(
            (short.status, &*short.reason),
            (CheckStatus::Inconclusive, "p90 takes at least 36 samples, and there are 35")
        );
        assert_eq!([check(36, 2.0).status, check(36, 1.0).status], [CheckStatus::Fail, CheckStatus::Pass]);
    }
}

#[test]
fn an_absolute_limit_goes_by_its_statistic() {
    let values = Vec::from_iter((0..50).map(|at| if at % 5 == 0 { 11.0 } else { 1.0 }));
    for (of, value) in [(Statistic::Median, 1.0), (Statistic::Mean, 3.0), (P90, 11.0)] {
        let check = checked(Order::Interleaved, Check { of, max: Some(2.0), ..Check::default() }, &[], &values);
        assert_eq!((check.value, check.status == CheckStatus::Fail), (Some(value), value > 2.0));
    }
}

#[test]
fn intervals_cover_the_true_change_and_tests_keep_their_level() {
    const TRIALS: usize = 500;
    let slack = 3.0 * (ALPHA * (1.0 - ALPHA) / TRIALS as f64).sqrt();
    for noise in [Noise::Quiet, Noise::Spikes, Noise::Drift, Noise::Correlated, Noise::Bursts] {
        // No test of separate samples can allow for noise that lasts.
        let designs = if matches!(noise, Noise::Quiet | Noise::Spikes) { &[true, false][..] } else { &[true] };
        for (&is_paired, rounds) in designs.iter().flat_map(|it| [10, 40, 200].map(|rounds| (it, rounds))) {
            for percent in [None, Some(50.0), Some(90.0)].into_iter().filter(|it| rounds > 10 || *it != Some(90.0)) {
                let mut machine = Machine::new(noise);
                let mut trial = |change: f64| {
                    let samples = machine.run(2, rounds, |it| [1.0, 1.0 + change][it.variant]).samples;
                    let side = |name| {
                        Vec::from_iter(samples.iter().filter(|it| it.variant == name).map(|it| it.metrics[WALL_TIME]))
                    };
                    match percent {
                        None => mean::difference(&side("old"), &side("new"), is_paired, 0.0, ALPHA),
                        Some(percent) => percentile::difference(&side("old"), &side("new"), is_paired, percent, ALPHA),
                    }
                };
                let alarms = rate(TRIALS, || trial(0.0).significant);
                let misses = rate(
                    TRIALS,
                    || matches!(trial(0.2).change, found if found.low > Some(0.2) || found.high.is_some_and(|high| high < 0.2)),
                );
                assert!(
                    alarms.max(misses) <= ALPHA + slack,
                    "{noise:?} {is_paired} {rounds} {percent:?}: {alarms}, {misses}"
                );
            }
        }
    }
}

#[test]
fn intervals_cover_the_change_when_only_one_side_has_a_tail() {
    let mut random = fastrand::Rng::with_seed(1);
    // `old` is 1 and `new` exponential, so its mean is 1 and its 90th percentile ln 10.
    for is_paired in [true, false] {
        let mut new = || Vec::from_iter((0..100).map(|_| -(1.0 - random.f64()).ln()));
        let covers = |found: crate::analysis::estimate::Estimate, truth: f64| {
            found.low <= Some(truth) && Some(truth) <= found.high
        };
        let of_mean =
            rate(1000, || covers(mean::difference(&around(1.0, 100), &new(), is_paired, 0.0, ALPHA).change, 0.0));
        let of_p90 = rate(1000, || {
            covers(percentile::difference(&around(1.0, 100), &new(), is_paired, 90.0, ALPHA).change, 10f64.ln() - 1.0)
        });
        assert!(of_mean.min(of_p90) >= 0.93, "{of_mean}, {of_p90}");
    }
}

#[test]
fn no_values_make_a_figure_that_is_no_number() {
    let extremes = [0.0, -1.0, 5e-324, 1.0, 1e308, -1e308];
    for (a, b, c) in extremes.iter().flat_map(|a| extremes.iter().flat_map(move |b| extremes.map(|c| (*a, *b, c)))) {
        for (order, of) in
            [Order::Interleaved, Order::Sequential].into_iter().flat_map(|it| [(it, Statistic::Mean), (it, P90)])
        {
            let check = checked(order, Check { of, ..max_regression(0.1) }, &[a, b].repeat(20), &[c, a].repeat(20));
            assert!(
                [check.value, check.adjusted_p].into_iter().flatten().all(|it| math::finite(it).is_some()),
                "{check:?}"
            );
            assert!(!check.reason.contains("NaN") && !check.reason.contains("inf"), "{check:?}");
        }
    }
}
