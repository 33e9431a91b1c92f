//! Valgrind's count of instructions: exact where it repeats, and tested where it does not.

use super::{around, max_regression, samples, two};
use crate::analysis::analyze;
use crate::format::CheckStatus::{self, Fail, Inconclusive, Pass};
use crate::format::Metric;
use crate::format::{
    Baseline, Method, Order, Record, SIMULATED_INSTRUCTIONS, Simulation, WALL_TIME, Warning, WarningKind,
};

fn counted(old: &[f64], new: &[f64]) -> Record {
    let mut record = two(Order::Interleaved, SIMULATED_INSTRUCTIONS, old, new);
    let metric = Metric { unit: "count".into(), ..record.metrics[WALL_TIME].clone() };
    record.metrics.insert(SIMULATED_INSTRUCTIONS.into(), metric);
    record.scenario.counters = Some(vec![SIMULATED_INSTRUCTIONS.into()]);
    record.scenario.checks = vec![max_regression(0.001)];
    record
}

fn outcome(record: &Record) -> (Method, bool, CheckStatus) {
    let analysis = analyze(record);
    (analysis.comparisons[0].method, analysis.comparisons[0].significant, analysis.checks[0].status)
}

#[test]
fn a_count_that_repeats_is_gated_at_a_thousandth_with_two_values() {
    assert_eq!(outcome(&counted(&[1e8, 1e8], &[1.002e8, 1.002e8])), (Method::Exact, true, Fail));
    assert_eq!(outcome(&counted(&[1e8, 1e8], &[1.0005e8, 1.0005e8])), (Method::Exact, true, Pass));
    assert_eq!(outcome(&counted(&[1e8, 1e8 + 40.0], &[1e8 + 300.0, 1e8 + 200.0])), (Method::Exact, false, Pass));
}

#[test]
fn a_count_that_varies_is_tested() {
    let shifted = Vec::from_iter(around(1e8, 11).into_iter().rev().take(10));
    assert_eq!(outcome(&counted(&around(1e8, 10), &shifted)), (Method::Paired, false, Pass));
}

#[test]
fn a_lone_value_of_a_count_that_is_known_to_vary_gets_no_verdict() {
    let mut record = counted(&[1e8], &[1.01e8]);
    assert_eq!(outcome(&record), (Method::Exact, true, Fail));
    let metric = Some(SIMULATED_INSTRUCTIONS.to_owned());
    record.warnings.push(Warning { metric, ..Warning::new(WarningKind::UnsteadyCount, "") });
    assert_eq!(outcome(&record), (Method::Exact, false, Inconclusive));
}

fn against_run(then: &[f64], now: &[f64]) -> Record {
    let samples = samples("case", "old", SIMULATED_INSTRUCTIONS, then);
    Record { baseline: Some(Baseline { samples, ..Baseline::default() }), ..counted(now, &[]) }
}

#[test]
fn another_run_is_allowed_only_what_its_environment_could_cost() {
    let with = |variables, now: f64| {
        let mut record = against_run(&[3.5e7; 2], &[now; 2]);
        let simulation = |variables| Some(Simulation { programs: 4, variables, environment_size: 900 });
        record.baseline.as_mut().unwrap().samples[0].simulation = simulation(30);
        record.samples[0].simulation = simulation(variables);
        outcome(&record).2
    };
    assert_eq!(
        [with(40, 3.5066e7), with(30, 3.5066e7), with(30, 3.500_001e7), with(40, 3.6e7)],
        [Inconclusive, Fail, Pass, Fail]
    );
}

#[test]
fn a_steady_baseline_gates_a_count_that_has_begun_to_vary() {
    let status = |level| outcome(&against_run(&[1e8; 2], &around(level, 10)));
    assert_eq!([status(1.9e8), status(0.9e8)], [(Method::Exact, true, Fail), (Method::Exact, true, Pass)]);
    assert!(!status(1.0003e8).1);
}

#[test]
fn a_parsed_metric_of_that_name_is_like_any_other() {
    let mut record = counted(&[1e8; 2], &[2e8; 2]);
    record.scenario.counters = Some(Vec::new());
    assert_eq!(outcome(&record), (Method::Paired, false, Inconclusive));
}
