//! Gates. Each expected status follows from the rules in `docs/statistics.md` and the values beside it.

use super::{add, around, assert_close, empty, max_regression, samples, two};
use crate::analysis::{analyze, validate_checks};
use crate::format::CheckStatus::{self, Fail, Inconclusive, Pass};
use crate::format::{Baseline, Case, Check, Order, Record, SEC_PER_OP, WALL_TIME};

fn with(mut record: Record, check: Check) -> Record {
    record.scenario.checks.push(check);
    record
}

fn on(metric: &str, check: Check) -> Check {
    Check { metric: Some(metric.to_owned()), ..check }
}

fn in_case(glob: &str, check: Check) -> Check {
    Check { case: Some(glob.to_owned()), ..check }
}

fn steady(n: usize) -> Record {
    two(Order::Interleaved, WALL_TIME, &around(1.0, n), &around(1.0, n))
}

fn statuses(record: &Record) -> Vec<CheckStatus> {
    analyze(record).checks.iter().map(|check| check.status).collect()
}

#[track_caller]
fn assert_refused(record: &Record, message: &str, help: &str) {
    let problem = validate_checks(record).unwrap_err();
    assert!(problem.message.contains(message) && problem.help.as_ref().unwrap().contains(help), "{problem:?}");
}

#[test]
fn max_regression_fails_passes_or_cannot_tell() {
    let scattered = [0.7, 1.5, 0.8, 1.4, 0.9, 1.3, 1.2, 1.1];
    let straddling = [1.01, 1.02, 1.03, 1.035, 1.04, 1.06, 1.07, 1.08];
    let cases: [(&str, f64, &[f64], CheckStatus, &str); 12] = [
        (WALL_TIME, 1.0, &[1.1; 8], Fail, "10% worse than `old`, past the limit of 5%"),
        (WALL_TIME, 1.0, &[1.04; 8], Pass, "4% worse than `old`: inside the limit of 5%"),
        (WALL_TIME, 1.0, &[1.05; 8], Pass, "5% worse"),
        (WALL_TIME, 1.0, &[0.5; 8], Pass, "50% better"),
        (WALL_TIME, 1.0, &scattered, Inconclusive, "may be noise"),
        (WALL_TIME, 1.0, &straddling, Inconclusive, "may be up to"),
        (WALL_TIME, 0.0, &[0.002; 8], Fail, "2.000 ms worse than `old`, which is at zero"),
        (WALL_TIME, 0.0, &[0.0; 8], Pass, "the same as `old`"),
        ("rate", 100.0, &[90.0; 8], Fail, "10% worse"),
        ("rate", 0.0, &[90.0; 8], Pass, "better"),
        ("size", 100.0, &[106.0], Fail, "6% worse"),
        ("size", 100.0, &[105.0], Pass, "5% worse"),
    ];
    for (metric, old, new, status, reason) in cases {
        for order in [Order::Interleaved, Order::Sequential] {
            let record = with(two(order, metric, &vec![old; new.len()], new), max_regression(0.05));
            let check = analyze(&record).checks.remove(0);
            assert!(check.status == status && check.reason.contains(reason), "{order:?} {new:?}: {check:?}");
            validate_checks(&record).unwrap();
        }
    }
}

#[test]
fn holm_counts_each_comparison_once() {
    let mut record = empty();
    for (case, rounds) in [("a", 6), ("b", 6), ("c", 8)] {
        add(&mut record, case, WALL_TIME, &vec![1.0; rounds], &vec![2.0; rounds]);
    }
    let record = with(with(record, max_regression(0.05)), in_case("c", max_regression(0.5)));
    // The p-values are 1/32, 1/32 and 1/128: the least is tripled, the next doubled, and the last no less than that.
    for (check, p) in analyze(&record).checks.iter().zip([1.0 / 16.0, 1.0 / 16.0, 3.0 / 128.0, 3.0 / 128.0]) {
        assert_close(check.adjusted_p, p);
    }
    assert_eq!(statuses(&record), [Inconclusive, Inconclusive, Fail, Fail]);
    assert_refused(&record, "(6 rounds), and significance among 3 gated comparisons takes 7 rounds", "--rounds 7");
}

#[test]
fn max_and_min_hold_every_variant_of_this_run() {
    let mut record = two(Order::Interleaved, WALL_TIME, &[0.001], &[0.003]);
    record.baseline = Some(Baseline { samples: samples("case", "old", WALL_TIME, &[9.0]), ..Baseline::default() });
    let max = with(record.clone(), Check { max: Some(0.002), ..Check::default() });
    assert_eq!(statuses(&max), [Pass, Fail]);
    assert_eq!(analyze(&max).checks[1].reason, "the median is 3.000 ms, above the maximum of 2.000 ms");
    assert_eq!(statuses(&with(record.clone(), Check { min: Some(0.003), ..Check::default() })), [Fail, Pass]);
    assert_eq!(
        statuses(&with(record, Check { variant: Some("n*".into()), max: Some(0.002), ..Check::default() })),
        [Fail]
    );
}

#[test]
fn a_harness_is_gated_only_when_asked_for() {
    let mut record = empty();
    record.metrics.insert(SEC_PER_OP.into(), record.metrics[WALL_TIME].clone());
    add(&mut record, "go", WALL_TIME, &[1.0; 8], &[2.0; 8]);
    add(&mut record, "go/Sort/size=9", SEC_PER_OP, &[1.0; 8], &[1.0; 8]);
    record.cases.push(Case { name: "go/Sort/size=9".into(), parent: Some("go".into()), ..Case::default() });
    let gated = |check| analyze(&with(record.clone(), check)).checks.into_iter().map(|c| c.case).collect::<Vec<_>>();
    assert_eq!(gated(max_regression(0.05)), ["go/Sort/size=9"]);
    assert_eq!(gated(in_case("go*", max_regression(0.05))), ["go/Sort/size=9"]);
    assert_eq!(gated(in_case("go", max_regression(0.05))), ["go"]);
    assert_eq!(gated(on(WALL_TIME, max_regression(0.05))), ["go"]);
    assert_refused(&with(record, in_case("g?", max_regression(0.05))), "runs the benchmarks", "`case: go/*`");
}

#[test]
fn a_named_metric_skips_the_cases_that_lack_it() {
    let mut record = with(steady(8), on("rate", max_regression(0.05)));
    add(&mut record, "server", "rate", &[5.0; 8], &[4.0; 8]);
    assert_eq!(statuses(&record), [Fail]);
    validate_checks(&record).unwrap();
}

#[test]
fn a_gate_that_could_not_fail_is_refused() {
    let limit = || max_regression(0.05);
    let variant = |glob: &str| Check { variant: Some(glob.into()), ..limit() };
    assert_refused(&with(steady(8), in_case("cse", limit())), "matches no case", "did you mean `case`?");
    assert_refused(&with(steady(8), variant("z*")), "matches no variant", "`old`, `new`");
    assert_refused(&with(steady(8), variant("old")), "nothing to compare against", "the first variant is the baseline");
    assert_refused(&with(steady(8), on("wall_time", limit())), "no case has that metric", "did you mean `wall-time`?");
    assert_refused(&with(steady(8), Check::default()), "no limit", "`max-regression`");
    assert_refused(&with(steady(5), limit()), "takes 6 rounds", "--rounds 6");
    assert_refused(&with(empty(), limit()), "no samples", "measure");
    assert_refused(&with(two(Order::Sequential, WALL_TIME, &[1.0; 3], &[2.0; 3]), limit()), "4 samples a side", "4");
    assert_refused(
        &with(two(Order::Interleaved, WALL_TIME, &[1.0; 8], &[]), limit()),
        "nothing to compare",
        "--baseline",
    );
    assert_refused(
        &with(two(Order::Interleaved, "rps", &[1.0; 8], &[2.0; 8]), limit()),
        "no direction",
        "better: lower",
    );

    let mut record = with(steady(8), on("cycles", Check { max: Some(1.0), ..Check::default() }));
    for sample in &mut record.samples {
        sample.missing.insert("cycles".into(), "this host has no hardware counters".into());
    }
    assert_refused(&record, "this host has no hardware counters", "another");
    assert_eq!(statuses(&record), [Inconclusive, Inconclusive]);
}
