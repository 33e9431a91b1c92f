//! The detector on series whose answer is known.

use std::f64::consts::TAU;

use fastrand::Rng;

use super::detect::{Shape, shape};

const TRIALS: usize = 100;

/// How many of the trials `holds` for. Each has `truth`, noise of 1% with an autocorrelation of 0.3, and the share
/// `spiky` of values that are 30% too high.
fn passes(length: usize, spiky: f64, truth: impl Fn(usize) -> f64, holds: impl Fn(&Shape) -> bool) -> usize {
    let mut random = Rng::with_seed(7);
    let trial = |_: &usize| {
        let mut last = 0.0;
        let values = Vec::from_iter((0..length).map(|at| {
            last = 0.3 * last + 0.0095 * (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos();
            truth(at) + last + if random.f64() < spiky { 0.3 } else { 0.0 }
        }));
        holds(&shape(&values, 0.01).unwrap())
    };
    (0..TRIALS).filter(trial).count()
}

fn step(at: usize, size: f64) -> impl Fn(usize) -> f64 {
    move |index| if index >= at { size } else { 0.0 }
}

#[test]
fn noise_and_spikes_are_no_shift() {
    for (length, spiky) in [(6, 0.0), (12, 0.0), (30, 0.03), (200, 0.03), (200, 0.25)] {
        let quiet = passes(length, spiky, |_| 0.0, |it| it.steps.is_empty() && it.drifts.is_empty());
        assert!(quiet >= 95, "{quiet} with {length} values and {spiky} spikes");
    }
}

#[test]
fn a_step_is_found_at_its_place_and_its_interval_holds_its_size() {
    let is_found = |it: &Shape| matches!(&it.steps[..], [step] if step.at.abs_diff(60) <= 2);
    assert!(passes(100, 0.03, step(60, 0.05), is_found) >= 95);
    let holds_size = |it: &Shape| it.steps.iter().any(|step| (step.amount - 0.05).abs() <= step.margin);
    assert!(passes(100, 0.03, step(60, 0.05), holds_size) >= 88);
    let holds_place = |it: &Shape| it.steps.iter().any(|step| step.between[0] < 60 && 60 <= step.between[1]);
    assert!(passes(100, 0.03, step(60, -0.03), holds_place) >= 92);
}

#[test]
fn three_values_make_a_new_level_and_two_do_not() {
    assert!(passes(30, 0.0, step(27, 0.1), |it| matches!(&it.steps[..], [step] if step.at == 27)) >= 95);
    assert!(passes(30, 0.0, step(28, 0.1), |it| it.steps.is_empty() && it.spikes.ends_with(&[28, 29])) >= 95);
}

#[test]
fn a_slow_creep_is_drift_and_no_step() {
    let creep = |at: usize| 0.1 * (at.clamp(50, 150) - 50) as f64 / 100.0;
    let is_drift = |it: &Shape| it.steps.is_empty() && matches!(&it.drifts[..], [it] if (it.amount - 0.1).abs() < 0.03);
    assert!(passes(200, 0.03, creep, is_drift) >= 90);
    let both = |it: &Shape| !it.drifts.is_empty() && matches!(&it.steps[..], [step] if step.at.abs_diff(100) <= 2);
    assert!(passes(200, 0.03, |at| creep(at) + step(100, -0.1)(at), both) >= 90);
}

#[test]
fn steps_that_are_each_too_small_add_up_to_drift() {
    let found = shape(&Vec::from_iter((0..100).map(|at| f64::from(at / 20) * 0.008)), 0.01).unwrap();
    assert!(found.steps.is_empty(), "{:?}", found.steps);
    assert!(matches!(&found.drifts[..], [drift] if (drift.amount - 0.032).abs() < 0.008), "{:?}", found.drifts);
}

#[test]
fn any_values_give_segments_that_cover_them() {
    let mut random = Rng::with_seed(1);
    for _ in 0..2000 {
        let (length, choices) = (random.usize(6..40), random.usize(1..=6));
        let mut last = 0.0;
        let values = Vec::from_iter((0..length).map(|_| {
            last = if random.bool() { last } else { [0.0, 1.0, 1e5, -1e5, 1e-9, 0.02][random.usize(..choices)] };
            last
        }));
        let found = shape(&values, [0.0, 0.01][random.usize(..2)]).unwrap();
        assert!(found.segments.iter().flat_map(|it| it.range.clone()).eq(0..length), "{values:?}");
        assert!(found.segments.iter().all(|it| !it.range.is_empty() && it.at(0.0).is_finite()), "{values:?}");
        assert!(found.steps.iter().chain(&found.drifts).all(|it| it.margin.is_finite()), "{values:?}");
    }
}
