//! What the warnings of a run do to its verdicts and checks.

use std::time::Duration;

use super::{add, around, empty, max_regression, samples};
use crate::analysis::{CaseSoFar, StoppingRule, analyze};
use crate::format::CheckStatus::{self, Fail, Inconclusive, Pass};
use crate::format::Verdict::{self, Better, Unclear, Worse};
use crate::format::WarningKind::{self, BinaryChanged, BusyHost, CpuThrottled, MissingCounter, UnwaitedChildren};
use crate::format::{Baseline, CPU_TIME, Case, Check, Order, Record, Statistic, USER_TIME, WALL_TIME, Warning};

/// The cases `a` and `b` with a gate, in which `new` takes `factor` times as much of the metric.
fn record(metric: &str, factor: f64, warning: Warning) -> Record {
    let mut record = empty();
    record.metrics.insert(metric.into(), record.metrics[WALL_TIME].clone());
    for case in ["a", "b"] {
        add(&mut record, case, metric, &around(1.0, 10), &around(factor, 10));
    }
    (record.scenario.checks, record.warnings) = (vec![max_regression(0.05)], vec![warning]);
    record
}

/// The verdict of the case `a`, whether it is withheld, and the status of its check.
fn outcome(metric: &str, factor: f64, kind: WarningKind) -> (Verdict, bool, CheckStatus) {
    let analysis = analyze(&record(metric, factor, Warning::new(kind, "")));
    let found = &analysis.comparisons[0];
    (found.verdict.unwrap(), found.withheld.is_some(), analysis.checks[0].status)
}

#[test]
fn each_kind_has_its_effect() {
    for factor in [0.5, 1.0, 2.0] {
        assert_eq!(outcome(WALL_TIME, factor, BinaryChanged), (Unclear, true, Inconclusive));
        assert_eq!(outcome(USER_TIME, factor, UnwaitedChildren), (Unclear, true, Inconclusive));
    }
    assert_eq!(outcome(WALL_TIME, 1.0, CpuThrottled), (Unclear, true, Inconclusive));
    assert_eq!(outcome(WALL_TIME, 1.036, CpuThrottled), (Worse, false, Inconclusive));
    assert_eq!(outcome(WALL_TIME, 2.0, CpuThrottled), (Worse, false, Fail));
    assert_eq!(outcome("cpu-time", 1.0, CpuThrottled), (Unclear, false, Pass));
    assert_eq!(outcome("cpu-time", 0.5, UnwaitedChildren), (Better, false, Pass));
    assert_eq!(outcome(WALL_TIME, 0.5, BusyHost), (Better, false, Pass));
}

/// The same of variants that ran one after the other, of which the warning names those in `met`.
fn apart(factor: f64, kind: &WarningKind, met: &[&str]) -> Record {
    let mut record = record(WALL_TIME, factor, Warning::default());
    let warning = |name: &&str| Warning { variant: Some((*name).into()), ..Warning::new(kind.clone(), "") };
    (record.run.order, record.warnings) = (Order::Sequential, met.iter().map(warning).collect());
    record
}

fn first(record: &Record) -> (Option<Verdict>, CheckStatus) {
    let analysis = analyze(record);
    (analysis.comparisons[0].verdict.filter(|_| analysis.comparisons[0].withheld.is_none()), analysis.checks[0].status)
}

#[test]
fn what_slowed_one_unpaired_side_withholds_the_results_that_it_could_have_caused() {
    const WITHHELD: (Option<Verdict>, CheckStatus) = (None, Inconclusive);
    let (better, worse) = ((Some(Better), Pass), (Some(Worse), Fail));
    let outcomes = |kind, met: &[&str]| [0.5, 1.0, 2.0].map(|factor| first(&apart(factor, kind, met)));
    for kind in &[BusyHost, CpuThrottled, WarningKind::ThermalThrottled] {
        assert_eq!(outcomes(kind, &["new"]), [better, (None, Pass), WITHHELD], "{kind}");
        assert_eq!(outcomes(kind, &["old"]), [WITHHELD, WITHHELD, worse], "{kind}");
    }
    assert_eq!(outcomes(&BusyHost, &["old", "new"]), [better, (Some(Unclear), Pass), worse]);
}

#[test]
fn other_work_does_not_explain_a_long_sleep() {
    let status = |factor, cpu_time| {
        let mut record = apart(factor, &BusyHost, &["new"]);
        record.samples.iter_mut().for_each(|sample| _ = sample.metrics.insert(CPU_TIME.into(), cpu_time));
        first(&record).1
    };
    assert_eq!([status(50.0, 0.001), status(2.0, 0.001), status(50.0, 1.0)], [Fail, Inconclusive, Inconclusive]);
}

#[test]
fn what_differs_from_the_baseline_run_is_no_caveat_between_a_runs_own_variants() {
    let mut record = record(WALL_TIME, 1.0, Warning::new(WarningKind::InputsDiffer, ""));
    let samples = samples("a", "new", WALL_TIME, &around(1.0, 10));
    record.baseline = Some(Baseline { samples, ..Baseline::default() });
    let analysis = analyze(&record);
    assert_eq!([&analysis.comparisons[0], &analysis.steps[0]].map(|it| it.caveats.len()), [1, 0]);
}

#[test]
fn five_very_slow_runs_pass_no_gate_unless_the_other_side_has_slow_runs_too() {
    let status = |slowest_old: f64| {
        let (mut old, mut new, mut record) = (around(1.0, 60), around(1.0, 60), empty());
        new.iter_mut().step_by(12).for_each(|time| *time *= 10.0);
        old[5] = slowest_old;
        add(&mut record, "a", WALL_TIME, &old, &new);
        record.scenario.checks = vec![max_regression(0.05)];
        first(&record)
    };
    assert_eq!(
        [2.0, 4.0, 8.0].map(status),
        [(None, Inconclusive), (Some(Unclear), Inconclusive), (Some(Unclear), Pass)]
    );
}

/// `new` takes ten times as long in `slow` of the rounds.
fn with_slow_runs(time: f64, slow: usize, rounds: usize) -> Record {
    let (mut new, mut record) = (around(time, rounds), empty());
    new.iter_mut().skip(1).step_by(3).take(slow).for_each(|time| *time *= 10.0);
    add(&mut record, "a", WALL_TIME, &around(time, rounds), &new);
    record
}

#[test]
fn a_few_long_stalls_keep_a_median_from_passing_a_limit_that_they_put_the_mean_past() {
    let status = |time, slow, rounds, limit| {
        let mut record = with_slow_runs(time, slow, rounds);
        record.scenario.checks = vec![max_regression(limit)];
        first(&record).1
    };
    for (slow, rounds) in [(1, 12), (2, 20), (4, 35)] {
        assert_eq!([status(0.01, slow, rounds, 0.05), status(0.001, slow, rounds, 0.05)], [Inconclusive, Pass]);
    }
    assert_eq!([status(1.0, 2, 20, 2.0), status(1.0, 1, 100, 0.05)], [Pass; 2]);
}

#[test]
fn a_case_goes_on_past_its_time_until_a_hint_of_a_tail_is_proved_or_old() {
    let rule = StoppingRule { least: 10, most: 1000, max_time: Duration::from_secs(3), goal: None };
    let stops = |(slow, rounds)| {
        let record = &with_slow_runs(1.0, slow, rounds);
        rule.is_met(rounds as u32, Duration::from_secs(60), &CaseSoFar::new(record, "a", 0))
    };
    assert_eq!([(0, 10), (2, 10), (4, 30), (5, 30), (4, 40)].map(stops), [true, false, false, true, true]);
}

#[test]
fn an_unlevelled_page_cache_withholds_what_lies_within_its_bias() {
    let outcome = |time: f64, factor| {
        let mut record = record(WALL_TIME, factor, Warning::new(WarningKind::PageCache, ""));
        record.samples.iter_mut().for_each(|sample| sample.metrics[WALL_TIME] *= time);
        let analysis = analyze(&record);
        (analysis.comparisons[0].verdict.unwrap(), analysis.checks[0].status)
    };
    assert_eq!([0.8, 1.0, 1.2].map(|factor| outcome(0.001, factor)), [(Unclear, Inconclusive); 3]);
    assert_eq!([0.5, 2.0].map(|factor| outcome(0.001, factor)), [(Better, Pass), (Worse, Fail)]);
    assert_eq!([0.8, 1.0, 1.2].map(|factor| outcome(1.0, factor)), [(Better, Pass), (Unclear, Pass), (Worse, Fail)]);
}

#[test]
fn a_geomean_has_no_change_that_rests_on_a_withheld_one() {
    let warning = |kind| Warning { case: Some("a".into()), ..Warning::new(kind, "") };
    let change = |kind| analyze(&record(WALL_TIME, 2.0, warning(kind))).geomeans[1].change;
    assert!(change(BusyHost).is_some() && change(BinaryChanged).is_none());
}

#[test]
fn a_warning_bears_on_its_own_case_variant_and_metric() {
    let reached = |kind, case: Option<&str>, variant: Option<&str>, metric: Option<&str>| {
        let [case, variant, metric] = [case, variant, metric].map(|name| name.map(str::to_owned));
        let mut record = record(WALL_TIME, 1.0, Warning { case, variant, metric, ..Warning::new(kind, "") });
        let case = |name: &str, parent: Option<&str>| Case {
            name: name.into(),
            parent: parent.map(Into::into),
            ..Case::default()
        };
        record.cases = vec![case("a", None), case("go", None), case("b", Some("go"))];
        Vec::from_iter(analyze(&record).comparisons.iter().map(|found| !found.caveats.is_empty()))
    };
    assert_eq!(reached(BusyHost, None, None, None), [true, true]);
    assert_eq!(reached(BusyHost, Some("a"), Some("old"), None), [true, false]);
    assert_eq!(reached(BusyHost, Some("go"), None, None), [false, true]);
    assert_eq!(reached(BusyHost, None, Some("third"), None), [false, false]);
    assert_eq!(reached(BusyHost, None, None, Some("rate")), [false, false]);
    assert_eq!(reached(MissingCounter, None, None, None), [false, false]);
}

#[test]
fn a_warning_that_counts_other_cases_is_a_caveat_of_those_alone() {
    let mut record = empty();
    for (case, rounds) in [("a", 5), ("b", 6), ("c", 5)] {
        add(&mut record, case, WALL_TIME, &around(1.0, rounds), &around(1.0, rounds));
    }
    let analysis = analyze(&record);
    assert_eq!(Vec::from_iter(analysis.comparisons.iter().map(|found| found.caveats.len())), [1, 0, 1]);
    assert_eq!(Vec::from_iter(analysis.caveats.keys()), ["few-samples"]);
}

#[test]
fn an_absolute_limit_is_withheld_too_but_a_constant_metric_was_not_disturbed() {
    let mut record = record(WALL_TIME, 1.0, Warning::new(CpuThrottled, ""));
    record.scenario.checks = vec![Check { max: Some(2.0), ..Check::default() }];
    assert!(analyze(&record).checks.iter().all(|check| check.reason.ends_with("(cpu-throttled)")));
    record.scenario.checks[0].of = Statistic::Mean;
    assert!(analyze(&record).checks[0].reason.starts_with("its mean is withheld, since"));
    record.samples.iter_mut().for_each(|sample| sample.metrics[WALL_TIME] = 1.0);
    assert!(analyze(&record).checks.iter().all(|check| check.status == Pass && check.caveats.is_empty()));
}
