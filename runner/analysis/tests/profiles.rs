//! Which functions of two profiles are found to differ.

use indexmap::IndexSet;

use super::normal;
use crate::analysis::compare_profiles;
use crate::format::{Function, Profile, Sampling, Stack};

const EXECUTIONS: u32 = 10;

/// Each stack is written `outer;inner`, with its samples of a millisecond in all executions. `k_` marks the kernel.
fn profile(stacks: &[(&str, u64)], unsampled: f64) -> Profile {
    let mut names = IndexSet::new();
    let stacks = Vec::from_iter(stacks.iter().filter(|(_, samples)| *samples > 0).map(|&(stack, samples)| Stack {
        frames: stack.split(';').map(|name| names.insert_full(name).0).collect(),
        value: samples as f64 * 1e-3 / f64::from(EXECUTIONS),
        samples,
    }));
    let function = |name: &str| Function { name: name.into(), kernel: name.starts_with("k_"), ..Function::default() };
    let sampling = Sampling { frequency: 1000, unsampled: Some(unsampled), ..Sampling::default() };
    let (functions, sampling) = (names.into_iter().map(function).collect(), Some(sampling));
    Profile { unit: "s".into(), executions: EXECUTIONS, sampling, functions, stacks, ..Profile::default() }
}

/// The names of those whose own value differs, and of those whose inclusive value does.
fn changed(mut profiles: [Profile; 2]) -> [String; 2] {
    compare_profiles(&mut profiles);
    [false, true].map(|is_inclusive| {
        let mut names = Vec::from_iter(profiles.iter().flat_map(|profile| {
            let found = &profile.comparisons[0];
            let positions = if is_inclusive { &found.inclusive } else { &found.functions };
            positions.iter().map(|at| &*profile.functions[*at].name)
        }));
        names.sort_unstable();
        names.dedup();
        names.join(" ")
    })
}

#[test]
fn a_caller_differs_where_none_of_its_callees_does() {
    let side = |each| profile(&[("f;a", each), ("f;b", each), ("f;c", each), ("f;d", each), ("g", 900)], 0.0);
    assert_eq!(changed([side(100), side(140)]), ["", "f"]);
}

#[test]
fn a_deeper_recursion_is_no_change() {
    assert_eq!(changed([profile(&[("f;g;f", 900)], 0.0), profile(&[("f;g;f;g;f;f", 900)], 0.0)]), ["", ""]);
}

#[test]
fn a_caller_is_as_noisy_as_its_callee() {
    let side = |samples, deviation| {
        let mut side = profile(&[("f;moody", samples)], 0.0);
        side.sampling.as_mut().unwrap().function_deviations.insert("moody".into(), deviation);
        side
    };
    assert_eq!(changed([side(1000, 0.1), side(1500, 0.1)]), ["", ""]);
    assert_eq!(changed([side(1000, 0.01), side(1500, 0.01)]), ["moody", "f moody"]);
}

#[test]
fn time_that_both_profiles_miss_hides_no_new_function() {
    let (old, new) = ([("work", 1000), ("nap", 200)], [("work", 1000), ("nap", 200), ("added", 270)]);
    assert_eq!(changed([profile(&old, 0.06), profile(&new, 0.055)])[0], "added");
    assert_eq!(changed([profile(&new, 0.055), profile(&old, 0.06)])[0], "added");
    // Here the function may have run in threads that ended before their first sample.
    assert_eq!(changed([profile(&old, 0.06), profile(&new, 0.033)])[0], "");
}

#[test]
fn identical_programs_seldom_differ_however_much_of_them_is_missed() {
    const TRIALS: usize = 400;
    let mut random = fastrand::Rng::with_seed(1);
    let mut side = || {
        // Of 100 ms in threads that often sleep, a profile sees 5% to 60%.
        let seen = 0.05 + 0.55 * random.f64();
        let means = [("work", 1000.0), ("nap;k_switch", 800.0 * seen), ("nap", 200.0 * seen)];
        let stacks = means.map(|(stack, mean): (_, f64)| (stack, (mean + mean.sqrt() * normal(&mut random)) as u64));
        profile(&stacks, 0.1 * (1.0 - seen))
    };
    let alarms = (0..TRIALS).filter(|_| changed([side(), side()]) != ["", ""]).count();
    assert!(alarms <= TRIALS / 20, "{alarms}");
}

#[test]
fn a_wait_belongs_to_the_function_that_entered_the_kernel() {
    let side = |asleep, deviation| {
        let mut side = profile(&[("nap;sleep;k_schedule", 10), ("nap;k_schedule;[waiting for a CPU]", 30)], 0.0);
        (side.kind, side.stacks[0].value) = ("wait".into(), asleep);
        side.sampling.as_mut().unwrap().deviation = Some(deviation);
        side
    };
    assert_eq!(changed([side(0.010, 0.001), side(0.015, 0.001)]), ["sleep", "nap sleep"]);
    assert_eq!(changed([side(0.010, 0.001), side(0.015, 0.020)]), ["", ""]);

    let on_a_busy_host = |asleep| {
        let mut side = side(asleep, 0.1);
        side.sampling.as_mut().unwrap().function_deviations.insert("sleep".into(), 0.001);
        side
    };
    assert_eq!(changed([on_a_busy_host(0.010), on_a_busy_host(0.015)]), ["sleep", "nap sleep"]);
}
