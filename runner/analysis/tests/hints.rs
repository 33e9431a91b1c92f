//! When the analysis offers `--explain`, and what it says of CPU time.

use super::{analyze, around, empty, samples};
use crate::format::{Baseline, CPU_TIME, Input, Observation, Record, Status, WALL_TIME};

/// Each case has the wall and CPU seconds of `new`. Those of `old` are 1 and 0.5.
fn record(cases: &[(f64, f64)]) -> Record {
    let mut record = empty();
    for (case, new) in cases.iter().enumerate() {
        for (variant, (wall, cpu)) in [("old", (1.0, 0.5)), ("new", *new)] {
            for mut sample in samples(&case.to_string(), variant, WALL_TIME, &around(wall, 10)) {
                sample.metrics.insert(CPU_TIME.to_owned(), around(cpu, 10)[sample.round as usize]);
                record.samples.push(sample);
            }
        }
    }
    record
}

fn hints(record: &Record) -> String {
    analyze(record).hints.join("\n")
}

#[test]
fn the_offer_says_whether_cpu_time_moved() {
    for (cases, finding) in [
        (&[(1.2, 0.7)][..], "moved with the change"),
        (&[(0.8, 0.3)], "moved with the change"),
        (&[(1.2, 0.52)], "moved by less than half of the change"),
        (&[(1.2, 0.5)], "did not move with the change"),
        (&[(1.2, 0.3)], "did not move with the change"),
        (&[(1.2, 0.7), (1.2, 0.5), (1.0, 0.5)], "clearly moved with 1 of the 2 changes"),
    ] {
        let hints = hints(&record(cases));
        assert!(hints.starts_with(&format!("CPU time {finding}; `--explain` finds")), "{cases:?}: {hints}");
    }
    let mut without = record(&[(1.2, 0.7)]);
    without.samples.iter_mut().for_each(|sample| sample.metrics.retain(|metric, _| metric == WALL_TIME));
    assert_eq!(hints(&without), "`--explain` finds the functions behind a change");
}

#[test]
fn there_is_no_offer_where_it_would_not_help() {
    let slower = || record(&[(1.2, 0.7)]);
    let earlier = Baseline { samples: record(&[(1.0, 0.5)]).samples, ..Baseline::default() };
    for record in [
        record(&[(1.0, 0.7)]),
        Record { inputs: vec![Input::default()], ..slower() },
        Record { baseline: Some(earlier), ..slower() },
        Record { status: Status::Interrupted, ..slower() },
        Record { observations: vec![Observation { case: "0".into(), ..Observation::default() }], ..slower() },
    ] {
        assert!(!hints(&record).contains("--explain"), "{}", hints(&record));
    }
}
