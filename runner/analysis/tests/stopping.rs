//! The stopping rule.

use std::time::Duration;

use super::{around, samples, two};
use crate::analysis::{CaseSoFar, Goal, StoppingRule, analyze};
use crate::format::{Baseline, Case, Order, Record, SEC_PER_OP, Status, WALL_TIME};

const SECOND: Duration = Duration::from_secs(1);
const TIMED: StoppingRule = StoppingRule { least: 10, most: 1000, max_time: Duration::from_secs(3), goal: None };
const PRECISE: StoppingRule = StoppingRule { goal: Some(Goal::Precision(0.01)), ..TIMED };

fn stops(rule: StoppingRule, rounds: u32, elapsed: Duration, record: &Record) -> bool {
    rule.is_met(rounds, elapsed, &CaseSoFar::new(record, "case", 0))
}

/// `n` values between 1 and 2.
fn noisy(n: usize) -> Vec<f64> {
    around(1.0, n).iter().map(|value| 1.5 + (value - 1.0) * 1e3).collect()
}

fn running(old: &[f64], new: &[f64]) -> Record {
    Record { status: Status::Interrupted, ..two(Order::Interleaved, WALL_TIME, old, new) }
}

#[test]
fn time_ends_a_case_only_between_its_least_and_most_rounds() {
    let record = running(&[], &[]);
    assert!(!stops(TIMED, 9, 100 * SECOND, &record));
    assert!(stops(TIMED, 10, 3 * SECOND, &record));
    assert!(!stops(TIMED, 999, 2 * SECOND, &record));
    assert!(stops(TIMED, 1000, Duration::ZERO, &record));
}

#[test]
fn precision_is_that_of_the_change_or_of_a_lone_median() {
    let (steady, noisy) = (around(1.0, 12), noisy(12));
    assert!(stops(PRECISE, 12, SECOND, &running(&steady, &steady)));
    assert!(!stops(PRECISE, 9, SECOND, &running(&steady[..9], &steady[..9])));
    assert!(!stops(PRECISE, 12, SECOND, &running(&steady, &noisy)));
    assert!(stops(PRECISE, 12, 3 * SECOND, &running(&steady, &noisy)));
    // Noise that both variants share cancels in a round.
    assert!(stops(PRECISE, 12, SECOND, &running(&noisy, &noisy)));
    assert!(stops(PRECISE, 12, SECOND, &running(&steady, &[])));
    assert!(!stops(PRECISE, 12, SECOND, &running(&noisy, &[])));
}

#[test]
fn a_long_case_is_looked_at_within_two_percent_of_its_rounds() {
    let record = running(&around(1.0, 12), &around(1.0, 12));
    for rounds in 10..900 {
        assert!((rounds..=rounds + rounds / 50).any(|rounds| stops(PRECISE, rounds, SECOND, &record)), "{rounds}");
    }
}

#[test]
fn earlier_cases_and_the_process_around_go_benchmarks_do_not_count() {
    let mut record = running(&around(1.0, 12), &noisy(12));
    record.samples.splice(..0, samples("before", "old", WALL_TIME, &noisy(12)));
    record.samples.extend(samples("case/Sort", "old", SEC_PER_OP, &around(1.0, 12)));
    let case = |name: &str, parent: Option<&str>| Case {
        name: name.into(),
        parent: parent.map(Into::into),
        ..Case::default()
    };
    record.cases = vec![case("before", None), case("case", None), case("case/Sort", Some("case"))];
    let stops = |first_sample| PRECISE.is_met(12, SECOND, &CaseSoFar::new(&record, "case", first_sample));
    assert!(stops(12) && !stops(0));
}

#[test]
fn a_case_that_gained_ops_goes_by_the_metric_that_the_report_compares() {
    for (before, is_precise) in [(noisy(12), false), (around(1.0, 12), true)] {
        let mut record = running(&around(1.0, 12), &[]);
        for sample in &mut record.samples {
            sample.metrics.insert(SEC_PER_OP.into(), sample.metrics[WALL_TIME] / 1000.0);
        }
        record.baseline = Some(Baseline { samples: samples("case", "old", WALL_TIME, &before), ..Baseline::default() });
        assert_eq!(analyze(&record).cases[0].main_metric, WALL_TIME);
        assert_eq!(stops(PRECISE, 12, SECOND, &record), is_precise);
    }
}
