//! `until: decided`, in seeded simulations: looking early raises no error rate, and a clear case ends early.

use std::time::Duration;

use super::machine::{ALL_NOISE, Machine, Noise, rate};
use super::{empty, max_regression};
use crate::analysis::{ALPHA, CaseSoFar, Goal, StoppingRule, analyze, looks};
use crate::format::CheckStatus::{Fail, Pass};
use crate::format::{Analysis, Check, Record, Statistic, Status, Until, WALL_TIME};

/// The rounds after which a case's time is up.
const TIME_UP: u32 = 70;

/// Runs a case for each factor, by which `new` is slower. It gives the analysis, and the rounds of the last case.
fn run(machine: &mut Machine, factors: &[f64], checks: &[Check]) -> (Analysis, u32) {
    let mut record = Record { status: Status::Interrupted, ..empty() };
    (record.run.until, record.scenario.checks) = (Some(Until::Decided), checks.to_vec());
    let goal = Goal::Decided { earliest: 0, gated: factors.len() * checks.len(), precision: None };
    let rule = StoppingRule { least: 10, most: 1000, max_time: Duration::from_secs(TIME_UP.into()), goal: Some(goal) };
    let mut rounds = 0;
    for (index, factor) in factors.iter().enumerate() {
        let (name, first_sample) = (&format!("case{index}"), record.samples.len());
        machine.add_case(&mut record, name, 2, 2 * TIME_UP, |it| if it.variant == 1 { factor * 1e-3 } else { 1e-3 });
        let mut all = record.samples.split_off(first_sample).into_iter();
        rounds = 0;
        while !rule.is_met(rounds, Duration::from_secs(rounds.into()), &CaseSoFar::new(&record, name, first_sample)) {
            record.samples.extend(all.by_ref().take(2));
            rounds += 1;
        }
    }
    (analyze(&Record { status: Status::Complete, ..record }), rounds)
}

#[test]
fn the_looks_and_the_end_together_spend_no_more_than_the_level() {
    let at_looks = Vec::from_iter((0..1_000_000).filter(|rounds| looks::number(*rounds).is_some()));
    assert_eq!(at_looks[..6], [8, 12, 18, 27, 40, 60]);
    let spent = at_looks.iter().map(|rounds| looks::alpha(*rounds)).sum::<f64>() + looks::alpha(TIME_UP);
    assert!((0.9 * ALPHA..=ALPHA).contains(&spent), "{spent}");
}

#[test]
fn identical_programs_are_seldom_told_apart_however_often_they_are_looked_at() {
    for noise in ALL_NOISE {
        let mut machine = Machine::new(noise);
        let alarms = rate(600, || run(&mut machine, &[1.0], &[]).0.comparisons[0].significant);
        assert!(alarms <= ALPHA, "{noise:?}: {alarms}");
    }
}

#[test]
fn the_interval_at_the_stop_holds_the_true_change() {
    for noise in [Noise::Quiet, Noise::Drift, Noise::Correlated, Noise::Spikes, Noise::Bursts] {
        // Changes that are found at an early look by luck, at a late one, and always.
        for change in [0.01, 0.03, 0.2] {
            let mut machine = Machine::new(noise);
            let coverage = rate(400, || {
                let found = run(&mut machine, &[1.0 + change], &[]).0.comparisons.remove(0);
                (found.low.unwrap()..=found.high.unwrap()).contains(&change)
            });
            assert!(coverage >= 1.0 - ALPHA, "{noise:?}, {change}: {coverage}");
        }
    }
}

#[test]
fn a_gate_over_many_cases_seldom_fails_identical_programs_or_passes_a_change_at_its_limit() {
    for noise in [Noise::Drift, Noise::Spikes] {
        let mut machine = Machine::new(noise);
        let failures = rate(300, || {
            run(&mut machine, &[1.0; 5], &[max_regression(0.0)]).0.checks.iter().any(|it| it.status == Fail)
        });
        let passes = rate(600, || run(&mut machine, &[1.05], &[max_regression(0.05)]).0.checks[0].status == Pass);
        assert!(failures <= ALPHA && passes <= ALPHA / 2.0, "{noise:?}: {failures}, {passes}");
    }
}

#[test]
fn a_check_of_the_mean_or_a_percentile_keeps_its_level_too() {
    for of in [Statistic::Mean, Statistic::Percentile(75.0)] {
        let (mut machine, check) = (Machine::new(Noise::Spikes), Check { of, ..max_regression(0.0) });
        let decided = rate(300, || {
            [Pass, Fail].contains(&run(&mut machine, &[1.0], std::slice::from_ref(&check)).0.checks[0].status)
        });
        assert!(decided <= ALPHA, "{of}: {decided}");
    }
}

#[test]
fn a_regression_of_a_fifth_fails_a_gate_of_a_twentieth_within_twelve_rounds() {
    for noise in [Noise::Quiet, Noise::Drift, Noise::Ramp] {
        let mut machine = Machine::new(noise);
        let early = rate(300, || {
            let (analysis, rounds) = run(&mut machine, &[1.2], &[max_regression(0.05)]);
            analysis.checks[0].status == Fail && analysis.checks_error.is_none() && rounds <= 12
        });
        assert!(early >= 0.97, "{noise:?}: {early}");
    }
}

#[test]
fn a_failure_that_ends_a_case_outlasts_the_correction_for_later_cases() {
    let mut machine = Machine::new(Noise::Quiet);
    let factors = Vec::from_iter([1.2].into_iter().chain([1.0; 24]));
    let (analysis, rounds) = run(&mut machine, &factors, &[max_regression(0.1)]);
    assert_eq!((analysis.checks[0].status, analysis.comparisons[0].n), (Fail, 18));
    assert!(analysis.checks[1..].iter().all(|check| check.status == Pass));
    assert_eq!((rounds, analysis.checks_error), (12, None));
}

#[test]
fn a_change_just_inside_its_limit_fails_no_more_often_for_the_looks() {
    let mut machine = Machine::new(Noise::Correlated);
    let failures = rate(400, || run(&mut machine, &[1.08], &[max_regression(0.1)]).0.checks[0].status == Fail);
    assert!(failures <= ALPHA, "{failures}");
}

#[test]
fn an_absolute_limit_is_decided_once_it_is_outside_the_interval() {
    let limit = |max| [Check { metric: Some(WALL_TIME.into()), max: Some(max), ..Check::default() }];
    let rounds = [0.5e-3, 2e-3, 1e-3].map(|max| run(&mut Machine::new(Noise::Quiet), &[1.0], &limit(max)).1);
    assert_eq!(rounds, [8, 12, TIME_UP]);
}
